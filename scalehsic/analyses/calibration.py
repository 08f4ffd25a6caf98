"""From an estimate to a p-value, under each null."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from scalehsic import specs
from scalehsic.analyses.estimate import Estimate
from scalehsic.core import nulls, order, profiles, series
from scalehsic.core.kernels import Floats
from scalehsic.core.screen.summary import log_pvalue_within
from scalehsic.core.statistic import Sums, gamma_moments
from scalehsic.data.source import Source
from scalehsic.engine.job import Job
from scalehsic.passes import features
from scalehsic.passes.complete import Rows
from scalehsic.passes.factored import Factored, factored
from scalehsic.passes.order import judge_order
from scalehsic.passes.permutations import Groups, centred

SKETCH = specs.Cholesky(tolerance=1e-5, max_rank=128)  # enough for a factor's leading axes


class Ordering(NamedTuple):
    rows: str  # "independent" or "series"
    kinds: order.Kinds
    reason: str


class Null(NamedTuple):
    """log p, with the mean, standard deviation and skewness of tr(AB) where they are known."""

    log_p: float
    shape: tuple[float, float, float] | None = None


def ordering(sources: Sequence[Source], rows: str, groups: Groups = None) -> Ordering:
    """Whether the rows must be taken as a series: they must if two variables are serial."""
    if rows == "independent":
        return Ordering(rows, np.zeros(len(sources), np.int8), "as asked")
    kinds, reason = judge_order(sources, groups)
    if rows == "series":
        return Ordering(rows, np.maximum(kinds, np.int8(order.SERIAL)), "as asked")
    pairs = order.needs_series(kinds, kinds)
    np.fill_diagonal(pairs, False)
    return Ordering("series" if pairs.any() else "independent", kinds, reason)


def informative(sums: Sums) -> bool:
    """Whether permuting rows can change tr(AB). It cannot if a kernel sees all rows as unalike."""
    return bool((np.diagonal(sums.trace_free()) > 1e-8 * np.diagonal(sums.products)).all())


def analytic(job: Job, found: Estimate) -> Null:
    m, (x, y) = found.sums.m, found.profiles(job)
    log_p = nulls.log_profiles(found.sums.products[0, 1], m, x, y)
    return Null(log_p, profiles.null_moments(m, x, y))


def gamma(sums: Sums) -> Null:
    from scipy.special import gammaincc

    mean, variance = gamma_moments(sums)
    shape, x = mean * mean / variance, max(float(sums.products[0, 1]), 0.0) * mean / variance
    p = gammaincc(shape, x)
    # Where that underflows, the density's own logarithm is within a percent of the tail's.
    log_p = math.log(p) if p > 1e-300 else (shape - 1) * math.log(x) - x - math.lgamma(shape)
    return Null(log_p, (mean, math.sqrt(variance), 2 / math.sqrt(shape)))


def tail_curve(
    shape: tuple[float, float, float] | None, draws: Floats | None
) -> tuple[Floats, Floats] | None:
    """For a plot: the bulk of a null, from its permuted values or its Pearson III curve."""
    if draws is not None:
        grid = np.linspace(draws.min(), draws.max(), 200)
        return grid, 1 - np.sort(draws).searchsorted(grid) / len(draws)
    if shape is None:
        return None
    from scipy.special import gammainccinv

    (mean, deviation, skewness), tail = shape, np.geomspace(0.9999, 1e-4, 200)
    root = 2 / max(skewness, 0.02)
    return mean + deviation * (gammainccinv(root * root, tail) / root - root), tail


def structured(job: Job, found: Estimate, groups: Groups, ordered: Ordering, seed: int) -> Null:
    """The null for groups, a series or both, on the factors' leading axes."""
    m, serial = found.sums.m, ordered.rows == "series"
    log_p = analytic(job, found).log_p if groups is None else 0.0
    if not isinstance(found, Factored):
        views = [features.fit(job, variable, SKETCH, seed) for variable in found.variables]
        found = factored(job, views, seed)
    window = slice(0, min(m, series.WINDOW))
    rows = window if serial or m <= series.WINDOW else np.arange(window.stop) * m // window.stop
    factors = [leading(found, side, rows, window.stop) for side in (0, 1)]
    if groups is not None:
        labels = np.unique(groups[rows], return_inverse=True)[1].astype(np.int32)
        log_p = log_pvalue_within(factors[0], factors[1], labels)
        factors = [centred(factor, labels) for factor in factors]
    return Null(
        series.log_pvalue(factors[0], factors[1], ordered.kinds, log_p) if serial else log_p
    )


def leading(found: Factored, side: int, rows: Rows, count: int) -> Floats:
    """Factor rows along the largest axes: fewer of them for more rows, to bound the memory."""
    return found.along(side, found.axes(side, 1e-4)[:, : max(4, min(64, 2**21 // count))], rows)
