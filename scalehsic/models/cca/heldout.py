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
from scalehsic.independence import pair
from scalehsic.kernels.maps import STRIDE
from scalehsic.nulls import single
from scalehsic.nulls.combine import log_combined
from scalehsic.nulls.order import Kinds, needs_series
from scalehsic.nulls.shuffles import Shuffler, pvalue, strip_products

FEW = 200  # below this, a fold is too small to test
_RIDGE = 0.03  # of each view's total variance
_SMOOTH_ROWS = 20  # fewer rows than this are always permuted
_PERMUTED_ROWS = 2000
_PERMUTATIONS = 999
_MOST_ROWS = 2**20  # of a fold, whose scores are held in memory


def log_pvalue(
    job: Job,
    views: Sequence[View],
    weights: Sequence[Floats],
    folds: Folds,
    fold: int,
    kinds: Kinds,
) -> float:
    """Test the first component's scores on a fold's rows, or on the first `_MOST_ROWS` of them."""
    first = fold * folds.m // folds.count if folds.contiguous else 0
    length = -(-folds.m // folds.count) + 1 if folds.contiguous else folds.m
    last = first + min(length, _MOST_ROWS * (1 if folds.contiguous else folds.count))
    blocks = row_blocks(job, [view.variable for view in views], flops(views) / 16)
    blocks = [rows for rows in blocks if rows.stop > first and rows.start < last]
    task = partial(_scores, views, [w[:, :1] for w in weights], folds, fold, last)
    scores = np.hstack([part["scores"] for part in job.collect("Testing", task, blocks)])
    return _any_pair(job, [score[:, None] for score in scores], kinds, folds.seed)


def log_pvalue_of_few(job: Job, views: Sequence[View], kinds: Kinds, seed: int) -> float:
    """For rows too few to hold any out: test Σρ² on them all, at a fixed ridge."""
    factors = []
    for view in views:
        factor = view.factor(slice(0, view.variable.m)).T
        factor = factor - factor.mean(axis=0)
        spectrum, axes = np.linalg.eigh(factor.T @ factor)
        factors.append((factor @ axes / np.sqrt(spectrum + _RIDGE * spectrum.sum()))[:, ::-1])
    return _any_pair(job, factors, kinds, seed)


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


def _any_pair(job: Job, factors: Sequence[Floats], kinds: Kinds, seed: int) -> float:
    return log_combined([
        pair.of_series(job, [factors[a], factors[b]], kinds[[a, b]], seed)
        if needs_series(kinds[a], kinds[b]) and len(factors[a]) >= _SMOOTH_ROWS
        else _on_independent_rows(factors[a], factors[b], seed)
        for a, b in combinations(range(len(factors)), 2)
    ])  # fmt: skip


def _on_independent_rows(f: Floats, g: Floats, seed: int) -> float:
    """Squared covariances are HSIC with linear kernels, and so have its nulls."""
    m, f, g = len(f), f - f.mean(axis=0), g - g.mean(axis=0)
    squares = [np.einsum("ij,ij->j", factor, factor) for factor in (f, g)]
    if min(each.max() for each in squares) < 1e-18:  # scores are of order 1, unless constant
        return 0.0
    log_p = single.of_factors(f, g)
    # Scores fitted to noise can rest on a few rows, and a smooth curve misses their null's body.
    if m < _SMOOTH_ROWS or (m <= _PERMUTED_ROWS and log_p > math.log(5 / _PERMUTATIONS)):
        orders = Shuffler(m, [seed])(range(_PERMUTATIONS + 1))
        if f.shape[1] == g.shape[1] == 1:
            draws = (g[:, 0].take(orders) @ f[:, 0]) ** 2
        else:
            draws = strip_products(f @ f.T, 0, g @ g.T, 0, orders)
        log_p = math.log(pvalue(draws, 1e-10 * squares[0].max() * squares[1].max()))
    return log_p
