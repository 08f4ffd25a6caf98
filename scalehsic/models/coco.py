"""The constrained covariance: the largest covariance of any two functions of unit norm."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from scalehsic import specs
from scalehsic.arrays import Floats
from scalehsic.data.source import Source
from scalehsic.engine.job import Job
from scalehsic.features import moments
from scalehsic.features.design import Known, describe
from scalehsic.independence import calibration, pair
from scalehsic.independence.estimate import estimate
from scalehsic.independence.factored import Factored
from scalehsic.independence.permutations import cost, permuted
from scalehsic.models.eigen import signs
from scalehsic.models.fitting import filled, fit_views, method_name, plotted, variables_of
from scalehsic.models.model import Model
from scalehsic.models.projection import Projection
from scalehsic.nulls import shuffles
from scalehsic.nulls.invariants import MIN_ROWS
from scalehsic.report import wording

WHOLE = 1024  # "auto" is exact up to so many rows
_AXES = 32  # of each factor, for the permutation test


@dataclass(frozen=True, eq=False)
class COCOResult(Model):
    """`spectrum` holds every singular value of the cross-covariance; their squares sum to `hsic`.

    `transform` evaluates the witness functions, and `sample` holds their values on some rows.
    `error` bounds how far `hsic` and the square of `statistic` are below their exact values.
    """

    kind: ClassVar[str] = "coco"
    statistic: float
    spectrum: Floats
    hsic: float
    pvalue: float
    log10_pvalue: float
    m: int
    dropped: int
    permutations: int | None
    rows: str
    reason: str
    method: str
    ranks: tuple[int, ...]
    error: float
    kernels: tuple[specs.AnyKernel, ...]
    sample: list[Floats] = field(repr=False)

    def describe(self) -> list[Any]:
        null = f"{self.permutations:,} permutations" if self.permutations else "analytic"
        share = f", {self.statistic**2 / self.hsic:.0%} of it from COCO" if self.hsic else ""
        return [
            wording.verdict(self.log10_pvalue, "the variables are dependent"),
            ("COCO", f"{self.statistic:.6g}"),
            ("next values", ", ".join(f"{value:.3g}" for value in self.spectrum[1:6]) or "none"),
            ("HSIC", f"{self.hsic:.6g}{share}"),
            ("null", f"{null}, for {wording.ROWS[self.rows]} ({self.reason})"),
            wording.rows_used(self.m, self.dropped, self.empty_columns),
            wording.method_used(self.method, self.ranks, self.error),
            wording.kernels_used(self.kernels),
        ]


def measure(
    job: Job,
    sources: Sequence[Source],
    kernel: Any,
    method: Any,
    count: int,
    permutations: int | None,
    rows: str,
    seed: int,
) -> COCOResult:
    total, design = sources[0].shape[0], describe(job, sources, Known(rows))
    sources = design.sources
    variables = variables_of(job, sources, kernel, seed, MIN_ROWS if design.rows == "series" else 4)
    m = variables[0].m
    permutations = None if design.rows == "series" else permutations or calibration.PERMUTATIONS
    views = fit_views(job, variables, method, seed, WHOLE)
    ranks = [min(view.rank, _AXES) for view in views]
    moments.expect(job, views, more=cost(m, ranks, permutations) if permutations else (0.0, 0))
    found = estimate(job, variables, views, seed)
    assert isinstance(found, Factored)
    cross = found.moments.cross(0, 1) * (not found.sums.constant) / (m - 1)
    left, spectrum, right = np.linalg.svd(cross, full_matrices=False)

    log_p = 0.0
    if calibration.informative(found.sums) and permutations:
        draws = permuted(job, found, None, permutations, seed, measure=_top, most=_AXES)
        log_p = math.log(shuffles.pvalue(draws, 1e-10 * draws[0]))
    elif calibration.informative(found.sums):
        kernels = [variable.form.kernel for variable in variables]
        log_p = pair.of_variables(
            job, replace(design, sources=filled(sources, variables)), kernels, seed
        ).log_p

    flips = signs(left[:, :count])
    projections = [
        Projection.of(job, sources[k], views[k], axes[:, :count] * flips, found.moments.mean(k))
        for k, axes in enumerate((left, right.T))
    ]
    return COCOResult(
        projections,
        statistic=float(spectrum[0]),
        spectrum=spectrum,
        hsic=float(spectrum @ spectrum),
        pvalue=calibration.as_pvalue(log_p, permutations),
        log10_pvalue=log_p / math.log(10),
        m=m,
        dropped=total - m,
        permutations=permutations,
        rows=design.rows,
        reason=design.reason,
        method=method_name(views),
        ranks=found.moments.ranks,
        error=found.error[0],
        kernels=tuple(variable.form.kernel for variable in variables),
        sample=[plotted(v, p, seed)[1] for v, p in zip(views, projections, strict=True)],
    )


def _top(cross: Floats) -> float:
    """The square of the largest singular value."""
    return float(np.linalg.eigvalsh(cross @ cross.T)[-1])
