"""A p-value for CCA, from rows that neither fitted the model nor chose its ridge."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import combinations

import numpy as np

from scalehsic.arrays import Floats, cut
from scalehsic.engine.job import Job, State
from scalehsic.features.moments import Folds
from scalehsic.features.views import View, flops, row_blocks
from scalehsic.independence.calibration import Ordering
from scalehsic.kernels.maps import STRIDE
from scalehsic.nulls import hybrid, order, series
from scalehsic.nulls.combine import log_combined
from scalehsic.nulls.shuffles import Shuffler, pvalue, strip_products

FEW = 200  # below this, a fold is too small to test
_RIDGE = 0.03  # of each view's total variance
_SMOOTH_ROWS = 20  # fewer rows than this are always permuted
_PERMUTED_ROWS = 2000
_PERMUTATIONS = 999


def log_pvalue(
    job: Job,
    views: Sequence[View],
    weights: Sequence[Floats],
    folds: Folds,
    fold: int,
    ordered: Ordering,
) -> float:
    """Test the first component's scores on a fold's rows, or on the first `WINDOW` of them."""
    first = fold * folds.m // folds.count if folds.contiguous else 0
    length = -(-folds.m // folds.count) + 1 if folds.contiguous else folds.m
    last = first + min(length, series.WINDOW * (1 if folds.contiguous else folds.count))
    blocks = row_blocks(job, [view.variable for view in views], flops(views) / 16)
    blocks = [rows for rows in blocks if rows.stop > first and rows.start < last]
    task = partial(_scores, views, [w[:, :1] for w in weights], folds, fold, last)
    scores = np.hstack([part["scores"] for part in job.collect("Testing", task, blocks)])
    return _any_pair([score[:, None] for score in scores], ordered, folds.seed)


def log_pvalue_of_few(views: Sequence[View], ordered: Ordering, seed: int) -> float:
    """For rows too few to hold any out: test Σρ² on them all, at a fixed ridge."""
    factors = []
    for view in views:
        factor = view.factor(slice(0, view.variable.m)).T
        factor = factor - factor.mean(axis=0)
        spectrum, axes = np.linalg.eigh(factor.T @ factor)
        factors.append((factor @ axes / np.sqrt(spectrum + _RIDGE * spectrum.sum()))[:, ::-1])
    return _any_pair(factors, ordered, seed)


def log_fisher(log_ps: Sequence[float]) -> float:
    """Fisher's combination. Each test is valid given all the rows before it, which is enough."""
    total = -sum(log_ps)
    if not total > 0:
        return 0.0
    terms = [k * math.log(total) - math.lgamma(k + 1) for k in range(len(log_ps))]
    return min(float(np.logaddexp.reduce(terms)) - total, 0.0)


def _scores(
    views: Sequence[View], weights: list[Floats], folds: Folds, fold: int, last: int, block: slice
) -> State:
    strides = [stride for stride in cut(block, STRIDE) if stride.start < last]
    rows = np.concatenate([s.start + np.flatnonzero(folds.of(s) == fold) for s in strides])
    if not len(rows):
        return {"scores": np.empty((len(views), 0))}
    found = [view.along(w, rows)[:, 0] for view, w in zip(views, weights, strict=True)]
    return {"scores": np.array(found)}


def _any_pair(factors: Sequence[Floats], ordered: Ordering, seed: int) -> float:
    serial = order.needs_series(ordered.kinds, ordered.kinds)
    log_ps = [
        _pair(factors[a], factors[b], ordered.kinds[[a, b]] if serial[a, b] else None, seed)
        for a, b in combinations(range(len(factors)), 2)
    ]
    return log_ps[0] if len(log_ps) == 1 else float(log_combined(np.array(log_ps)))


def _pair(f: Floats, g: Floats, kinds: order.Kinds | None, seed: int) -> float:
    """Squared covariances are HSIC with linear kernels, and so have its nulls."""
    m, f, g = len(f), f - f.mean(axis=0), g - g.mean(axis=0)
    squares = [np.einsum("ij,ij->j", factor, factor) for factor in (f, g)]
    if min(each.max() for each in squares) < 1e-18:  # scores are of order 1, unless constant
        return 0.0
    t, (x, y) = float(np.square(f.T @ g).sum()), map(hybrid.invariants, (f, g))
    log_p = hybrid.log_pvalue(t, m, x, squares[0], y, squares[1])
    # Scores fitted to noise can rest on a few rows, and a smooth curve misses their null's body.
    if m < _SMOOTH_ROWS or (m <= _PERMUTED_ROWS and log_p > math.log(5 / _PERMUTATIONS)):
        orders = Shuffler(m, [seed])(range(_PERMUTATIONS + 1))
        if f.shape[1] == g.shape[1] == 1:
            draws = (g[:, 0].take(orders) @ f[:, 0]) ** 2
        else:
            draws = strip_products(f @ f.T, 0, g @ g.T, 0, orders)
        log_p = math.log(pvalue(draws, 1e-10 * squares[0].max() * squares[1].max()))
    return log_p if kinds is None else series.log_pvalue(f, g, kinds, log_p)
