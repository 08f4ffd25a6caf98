"""From an estimate to a p-value, under each null."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from scalehsic.arrays import Floats, Groups
from scalehsic.engine.job import Job
from scalehsic.errors import InputError
from scalehsic.features.design import Design
from scalehsic.independence.dominant import unusual_counts
from scalehsic.independence.estimate import Estimate
from scalehsic.independence.outcome import Shape
from scalehsic.independence.permutations import permuted
from scalehsic.independence.statistic import Sums, gamma_moments
from scalehsic.nulls import hybrid, shuffles, single
from scalehsic.nulls.combine import log_combined

PERMUTATIONS = 999


class Null(NamedTuple):
    """One estimate's log p. Its null is known by its shape, by permuted values, or not at all."""

    log_p: float
    shape: Shape | None = None
    draws: Floats | None = None  # the observed value first


@dataclass(frozen=True)
class Calibration:
    """How an estimate on rows that are exchangeable, perhaps inside groups, gets its p-value."""

    name: str  # "analytic", "gamma" or "permutation"
    permutations: int | None
    groups: Groups
    seed: int

    def null(self, job: Job, found: Estimate) -> Null:
        if self.permutations:
            draws = permuted(job, found, self.groups, self.permutations, self.seed)
            scale = math.sqrt(np.diagonal(found.sums.products).prod())
            return Null(math.log(shuffles.pvalue(draws, 1e-12 * scale)), draws=draws)
        return _gamma(found.sums) if self.name == "gamma" else _analytic(job, found)


def informative(sums: Sums) -> bool:
    """Whether permuting rows can change tr(AB). It cannot if a kernel sees all rows as unalike."""
    free, whole = sums.trace_free, sums.products
    return bool(free[0, 0] > 1e-8 * whole[0, 0] and free[1, 1] > 1e-8 * whole[1, 1])


def choose_calibration(asked: str, count: int | None, design: Design) -> str:
    """The calibration that the arguments imply. For most designs only the analytic one is valid."""
    if count is not None and asked not in ("auto", "permutation"):
        raise InputError(f"permutations has no meaning with calibration={asked!r}.")
    asked, chosen = "permutation" if count else asked, count or asked in ("permutation", "gamma")
    if design.rows == "series" and chosen:
        raise InputError(
            f"The {asked} null needs independent rows, and these are a series ({design.reason}). "
            "Leave out calibration and permutations to get the series null, or pass "
            "rows='independent' if their order means nothing."
        )
    conditional = design.units is not None or design.nuisance.basis is not None
    if (conditional and chosen) or (asked == "gamma" and not design.nuisance.plain):
        unknown = "covariates or units" if conditional else "groups"
        raise InputError(
            f"The {asked} null knows nothing of {unknown}. Leave out calibration and permutations."
            + " Or pass given=None, to ignore sequencing depth." * ("depth" in design.given)
        )
    return "analytic" if conditional or design.rows == "series" else asked


def combined(found: Sequence[Null]) -> float:
    """One log p for all bandwidths. They share permutations, so their largest score has a null."""
    draws = [null.draws for null in found if null.draws is not None]
    if len(found) < 2:
        return found[0].log_p if found else 0.0
    if not draws:
        return log_combined([null.log_p for null in found])
    scores = [(d - d.mean()) / (d.std() + 1e-9 * np.abs(d).max() + 1e-300) for d in draws]
    return math.log(shuffles.pvalue(np.max(scores, axis=0), 1e-6))


def as_pvalue(log_p: float, permutations: int | None) -> float:
    """Never 0, and from permutations an exact fraction."""
    if permutations:
        return round(math.exp(log_p) * (permutations + 1)) / (permutations + 1)
    return max(math.exp(log_p), math.ulp(0.0))


def _analytic(job: Job, found: Estimate) -> Null:
    m, (x, y) = found.sums.m, found.profiles(job)
    unusual = unusual_counts(job, found.variables)
    log_p = single.of_profiles(float(found.sums.products[0, 1]), m, x, y, unusual)
    return Null(log_p, hybrid.null_moments(m, x, y))


def _gamma(sums: Sums) -> Null:
    from scipy.special import gammaincc

    mean, variance = gamma_moments(sums)
    shape, x = mean * mean / variance, max(float(sums.products[0, 1]), 0.0) * mean / variance
    p = gammaincc(shape, x)
    # Where that underflows, the density's own logarithm is within a percent of the tail's.
    log_p = math.log(p) if p > 1e-300 else (shape - 1) * math.log(x) - x - math.lgamma(shape)
    return Null(log_p, (mean, math.sqrt(variance), 2 / math.sqrt(shape)))
