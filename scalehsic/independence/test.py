"""A test of independence between two variables."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from scalehsic import specs
from scalehsic.arrays import Groups
from scalehsic.data.source import Source
from scalehsic.engine.job import Job
from scalehsic.errors import InputError
from scalehsic.features import fitting
from scalehsic.features.groups import read_groups
from scalehsic.features.variables import Variable, one_each, prepare
from scalehsic.features.views import View
from scalehsic.independence import calibration as calibrate
from scalehsic.independence.calibration import Calibration, Null, Ordering
from scalehsic.independence.estimate import (
    Estimate,
    announce,
    choose,
    estimate,
    method_of,
    ranks_of,
    without_empty_columns,
)
from scalehsic.independence.factored import Factored
from scalehsic.independence.outcome import Outcome
from scalehsic.independence.statistic import normalized
from scalehsic.independence.within import within_products
from scalehsic.kernels.scaling import MULTISCALE, is_multiscale
from scalehsic.nulls import hybrid, series
from scalehsic.report import wording

_SMOOTH_ROWS = 20  # below this, there are too few distinct permutations for a smooth null


@dataclass(frozen=True, eq=False)
class IndependenceResult(Outcome):
    """`statistic` is the biased HSIC; with "multiscale", at the median bandwidth.

    `scales` then maps each multiple of the median bandwidth to its own log10 p.
    """

    kind: ClassVar[str] = "independence_test"
    normalized: float
    unbiased_normalized: float | None
    groups: int | None
    ranks: tuple[int, ...] | None
    error: float
    scales: dict[float, float] | None = field(repr=False)

    def describe(self) -> list[Any]:
        inside = f" inside {self.groups:,} groups" if self.groups else ""
        score = f"{self.normalized:.4g}"
        if self.unbiased_normalized is not None:
            score += f" (unbiased: {self.unbiased_normalized:.2g})"
        parts = [
            wording.verdict(self.log10_pvalue, f"the variables are dependent{inside}"),
            ("HSIC", f"{self.statistic:.6g}"),
            ("normalized", score),
            *self._basis(),
            wording.method_used(self.method, self.ranks, self.error),
        ]
        for zoom, log10_p in (self.scales or {}).items():
            parts.append((f"median × {zoom:g}", f"p = {wording.pvalue_text(log10_p)}"))
        if warning := wording.error_warning(self.statistic, self.error):
            parts.append(f"{warning[0]} The p-value is valid at any rank.")
        return parts


def test(
    job: Job,
    sources: Sequence[Source],
    kernel: Any,
    method: Any,
    calibration: str,
    permutations: int | None,
    rows: str,
    seed: int,
) -> IndependenceResult:
    """`sources` are x, y and, if there is one, the column of groups."""
    total, groups, kernels = sources[0].shape[0], None, one_each(kernel, 2, "kernel")
    if len(sources) == 3:
        sources, groups = read_groups(sources[2], sources[:2])
    sources, empty = without_empty_columns(sources)
    smooth = calibration in ("analytic", "gamma") or rows == "series"
    variables = prepare(job, sources, kernel, seed, hybrid.MIN_ROWS if smooth else 4)
    m = variables[0].m
    ordered = calibrate.ordering(sources, rows if m >= hybrid.MIN_ROWS else "independent", groups)
    how = _calibration(calibration, permutations, ordered, groups, variables[0], seed)

    zooms = MULTISCALE if any(map(is_multiscale, kernels)) else (1.0,)
    views = _views(job, variables, method, how)
    announce(job, variables, views, len(zooms) * (1 + (how.permutations or 0) / 2))
    first = estimate(job, variables, views, seed)
    sums = first.debiased()
    products = sums.products
    if how.groups is not None and isinstance(first, Factored):
        products = within_products(job, first, how.groups)

    used, reason, by_zoom = _kernels(variables, kernels), ordered.reason, {}
    log_p = None if products[0, 0] * products[1, 1] > 0 else 0.0
    if log_p is None and how.structured:
        log_p = _from_screen(job, sources, used, ordered.rows, groups)
    if log_p is None:
        by_zoom = _by_zoom(job, first, kernels, zooms, method, how)
        log_p = calibrate.combined(list(by_zoom.values()))
        if how.structured and m > series.WINDOW:
            reason += f"; the p-value rests on {series.WINDOW:,} of the rows"

    unit, (_, shape, draws) = (m - 1) ** -2, by_zoom.get(1.0, Null(0.0))
    scales = {zoom: null.log_p / math.log(10) for zoom, null in by_zoom.items()}
    return IndependenceResult(
        statistic=max(float(products[0, 1]) * unit, 0.0),
        normalized=max(normalized(products), 0.0),
        pvalue=calibrate.as_pvalue(log_p, how.permutations),
        log10_pvalue=log_p / math.log(10),
        m=m,
        dropped=total - m,
        empty_columns=empty,
        calibration=how.name,
        permutations=how.permutations,
        rows=ordered.rows,
        reason=reason,
        groups=None if how.groups is None else int(how.groups.max()) + 1,
        method=method_of(first),
        ranks=ranks_of(first),
        error=first.error[0],
        kernels=used,
        unbiased_normalized=normalized(sums.unbiased()) if groups is None else None,
        scales=scales if len(scales) > 1 else None,
        null_shape=shape and (shape[0] * unit, shape[1] * unit, shape[2]),
        null_draws=None if draws is None else draws[1:] * unit,
    )


def _calibration(
    asked: str, count: int | None, ordered: Ordering, groups: Groups, variable: Variable, seed: int
) -> Calibration:
    name = calibrate.choose_calibration(asked, count, ordered)
    if name == "gamma" and groups is not None:
        raise InputError("The gamma null knows nothing of groups. Leave out calibration or within.")
    if name == "auto":
        name = "permutation" if variable.m < _SMOOTH_ROWS else "analytic"
    if groups is not None and variable.kept is not None:
        complete = groups[variable.kept.positions(slice(None))]
        groups = np.unique(complete, return_inverse=True)[1].astype(np.int32)
    count = (count or calibrate.PERMUTATIONS) if name == "permutation" else None
    return Calibration(name, count, groups, ordered, seed)


def _by_zoom(
    job: Job,
    first: Estimate,
    asked: list[Any],
    zooms: Sequence[float],
    method: Any,
    how: Calibration,
) -> dict[float, Null]:
    """The null at each multiple of the bandwidth, from the widest down to the last that is useful.

    That is judged on each variable alone, so leaving the others out does not bias the test.
    """
    by_zoom: dict[float, Null] = {}
    for zoom in zooms:
        found = first
        if zoom != 1:
            zoomed = [_zoomed(v, k, zoom) for v, k in zip(first.variables, asked, strict=True)]
            found = estimate(job, zoomed, _views(job, zoomed, method, how), how.seed)
        if not calibrate.informative(found.sums):
            break
        null = how.null(job, found)
        widest = by_zoom.get(1.0, null).shape
        if null.shape and widest and null.shape[2] > max(2.5, 1.5 * widest[2]):
            break  # only a few pairs of rows are still close
        by_zoom[zoom] = null
    return by_zoom


def _views(
    job: Job, variables: Sequence[Variable], method: Any, how: Calibration
) -> list[View] | None:
    views = choose(job, variables, method, how.seed)
    if views or how.groups is None:
        return views
    # Centring inside groups is done on factors, which reach any precision at full rank.
    methods = one_each("exact" if variables[0].m <= 1024 else method, 2, "method")
    return [fitting.fit(job, v, methods[k], how.seed, k) for k, v in enumerate(variables)]


def _zoomed(variable: Variable, asked: Any, zoom: float) -> Variable:
    kernel = variable.form.kernel
    if not (is_multiscale(asked) and isinstance(kernel, specs.Gaussian)):
        return variable
    return variable.with_bandwidth(float(kernel.bandwidth) * zoom)


def _kernels(variables: Sequence[Variable], asked: Sequence[Any]) -> tuple[specs.AnyKernel, ...]:
    """The kernels that give the same test again."""
    used: list[Any] = [variable.form.kernel for variable in variables]
    return tuple(
        replace(given, scale=kernel.scale)
        if is_multiscale(given) and kernel.name != "delta"
        else kernel
        for given, kernel in zip(asked, used, strict=True)
    )


def _from_screen(
    job: Job,
    sources: Sequence[Source],
    kernels: Sequence[specs.AnyKernel],
    rows: str,
    groups: Groups,
) -> float | None:
    """For two single columns, the screen's own log p, so that the two tasks agree."""
    if any(s.shape[1] > 1 for s in sources) or any(isinstance(k, specs.Kernel) for k in kernels):
        return None
    from scalehsic.screening.pairs import single_pair

    return single_pair(job, sources[0], sources[1], kernels, rows, groups)
