"""From an estimate to a p-value, under each null."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np

from scalehsic import specs
from scalehsic.arrays import Floats, Groups, Rows
from scalehsic.data.source import Source
from scalehsic.engine.job import Job
from scalehsic.errors import InputError
from scalehsic.features import fitting
from scalehsic.features.order import judge_order
from scalehsic.independence import lumps, profiles
from scalehsic.independence.estimate import Estimate
from scalehsic.independence.factored import Factored, factored
from scalehsic.independence.outcome import Shape
from scalehsic.independence.permutations import centred, permuted
from scalehsic.independence.statistic import Sums, gamma_moments
from scalehsic.nulls import atoms, hybrid, order, series, shuffles
from scalehsic.nulls.combine import log_combined
from scalehsic.nulls.summary import log_pvalue_within

PERMUTATIONS = 999
SKETCH = specs.Cholesky(tolerance=1e-5, max_rank=128)  # enough for a factor's leading axes
_SPIKY = 4.5  # a skewness well past any limit law's, which is at most √8


class Ordering(NamedTuple):
    rows: str  # "independent" or "series"
    kinds: order.Kinds
    reason: str


class Null(NamedTuple):
    """One estimate's log p. Its null is known by its shape, by permuted values, or not at all."""

    log_p: float
    shape: Shape | None = None
    draws: Floats | None = None  # the observed value first


@dataclass(frozen=True)
class Calibration:
    name: str  # "analytic", "gamma" or "permutation"
    permutations: int | None
    groups: Groups
    ordered: Ordering
    seed: int

    @property
    def structured(self) -> bool:
        """Whether it is the analytic null for groups or a series."""
        return not self.permutations and (self.groups is not None or self.ordered.rows == "series")

    def null(self, job: Job, found: Estimate) -> Null:
        if self.permutations:
            draws = permuted(job, found, self.groups, self.permutations, self.seed)
            scale = math.sqrt(np.diagonal(found.sums.products).prod())
            return Null(math.log(shuffles.pvalue(draws, 1e-12 * scale)), draws=draws)
        if self.name == "gamma":
            return _gamma(found.sums)
        return _structured(job, found, self) if self.structured else _analytic(job, found)


def ordering(sources: Sequence[Source], rows: str, groups: Groups = None) -> Ordering:
    """Whether the rows must be taken as a series: they must if two variables are serial."""
    if rows == "independent":
        return Ordering(rows, np.zeros(len(sources), np.int8), "as asked")
    kinds, reason = judge_order(sources, groups)
    if rows == "series":
        return Ordering(rows, np.maximum(kinds, np.int8(order.SERIAL)), "as asked")
    serial = any(order.SERIES_BY_KINDS[pair] for pair in combinations(kinds.tolist(), 2))
    return Ordering("series" if serial else "independent", kinds, reason)


def informative(sums: Sums) -> bool:
    """Whether permuting rows can change tr(AB). It cannot if a kernel sees all rows as unalike."""
    free, whole = sums.trace_free, sums.products
    return bool(free[0, 0] > 1e-8 * whole[0, 0] and free[1, 1] > 1e-8 * whole[1, 1])


def choose_calibration(asked: str, count: int | None, ordered: Ordering) -> str:
    """The calibration that the arguments imply. On a series only the analytic one is valid."""
    if count is not None and asked not in ("auto", "permutation"):
        raise InputError(f"permutations has no meaning with calibration={asked!r}.")
    asked = "permutation" if count else asked
    if ordered.rows == "series" and asked in ("permutation", "gamma"):
        raise InputError(
            f"The {asked} null needs independent rows, and these are a series ({ordered.reason}). "
            "Leave out calibration and permutations to get the series null, or pass "
            "rows='independent' if their order means nothing."
        )
    return "analytic" if ordered.rows == "series" else asked


def combined(found: Sequence[Null]) -> float:
    """One log p for all bandwidths. They share permutations, so their largest score has a null."""
    draws = [null.draws for null in found if null.draws is not None]
    if len(found) < 2:
        return found[0].log_p if found else 0.0
    if not draws:
        return float(log_combined(np.array([null.log_p for null in found])))
    scores = [(d - d.mean()) / (d.std() + 1e-9 * np.abs(d).max() + 1e-300) for d in draws]
    return math.log(shuffles.pvalue(np.max(scores, axis=0), 1e-6))


def as_pvalue(log_p: float, permutations: int | None) -> float:
    """Never 0, and from permutations an exact fraction."""
    if permutations:
        return round(math.exp(log_p) * (permutations + 1)) / (permutations + 1)
    return max(math.exp(log_p), math.ulp(0.0))


def _analytic(job: Job, found: Estimate) -> Null:
    """The hybrid null, made safe where the true one is a few atoms and no smooth curve fits it."""
    m, t, (x, y) = found.sums.m, found.sums.products[0, 1], found.profiles(job)
    log_p, shape = hybrid.log_profiles(t, m, x, y), profiles.null_moments(m, x, y)
    mean, deviation, skewness = shape
    if log_p < math.log(0.25):
        counts = lumps.unusual_counts(job, found.variables)
        if max(counts[0, 0], counts[1, 1]) <= (1 - atoms.LUMP) * m:
            return Null(lumps.corrected(log_p, counts, m), shape)
    if skewness > _SPIKY:
        # Under a narrow kernel a few close pairs of rows decide everything. Cantelli's bound is
        # exact for one atom, at z = skewness; further out it is made to decay as Pearson III does.
        z = max(t - mean, 0.0) / deviation
        log_p = max(log_p, -math.log1p(z * z) - 2 * max(z / skewness - 1, 0.0))
    return Null(log_p, shape)


def _gamma(sums: Sums) -> Null:
    from scipy.special import gammaincc

    mean, variance = gamma_moments(sums)
    shape, x = mean * mean / variance, max(float(sums.products[0, 1]), 0.0) * mean / variance
    p = gammaincc(shape, x)
    # Where that underflows, the density's own logarithm is within a percent of the tail's.
    log_p = math.log(p) if p > 1e-300 else (shape - 1) * math.log(x) - x - math.lgamma(shape)
    return Null(log_p, (mean, math.sqrt(variance), 2 / math.sqrt(shape)))


def _structured(job: Job, found: Estimate, how: Calibration) -> Null:
    """The null for groups, a series or both, on the factors' leading axes."""
    m, groups, ordered, seed = found.sums.m, how.groups, how.ordered, how.seed
    serial = ordered.rows == "series"
    log_p = _analytic(job, found).log_p if groups is None else 0.0
    if not isinstance(found, Factored):
        views = [fitting.fit(job, v, SKETCH, seed, k) for k, v in enumerate(found.variables)]
        found = factored(job, views, seed)
    window = slice(0, min(m, series.WINDOW))
    rows = window if serial or m <= series.WINDOW else np.arange(window.stop) * m // window.stop
    factors = [_leading(found, side, rows, window.stop) for side in (0, 1)]
    if groups is not None:
        labels = np.unique(groups[rows], return_inverse=True)[1].astype(np.int32)
        log_p = log_pvalue_within(factors[0], factors[1], labels)
        factors = [centred(factor, labels) for factor in factors]
    return Null(
        series.log_pvalue(factors[0], factors[1], ordered.kinds, log_p) if serial else log_p
    )


def _leading(found: Factored, side: int, rows: Rows, count: int) -> Floats:
    """Factor rows along the largest axes: fewer of them for more rows, to bound the memory."""
    return found.along(side, found.axes(side, 1e-4)[:, : max(4, min(64, 2**21 // count))], rows)
