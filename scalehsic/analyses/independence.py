"""A test of independence between two variables."""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from scalehsic import specs
from scalehsic.analyses import calibration as calibrate
from scalehsic.analyses import wording
from scalehsic.analyses.calibration import Null, Ordering
from scalehsic.analyses.estimate import (
    Estimate,
    announce,
    choose,
    estimate,
    is_multiscale,
    method_of,
    ranks_of,
)
from scalehsic.core import nulls, series, shuffles
from scalehsic.core.combine import log_combined
from scalehsic.core.kernels import Floats
from scalehsic.core.scaling import MULTISCALE
from scalehsic.core.statistic import normalized
from scalehsic.data.source import Source
from scalehsic.engine.job import Job
from scalehsic.errors import InputError
from scalehsic.passes import features, lumps
from scalehsic.passes.factored import Factored
from scalehsic.passes.groups import read_groups
from scalehsic.passes.permutations import Groups, permuted
from scalehsic.passes.variables import Variable, one_each, prepare
from scalehsic.passes.views import View
from scalehsic.passes.within import within_products
from scalehsic.results.base import Result

PERMUTATIONS = 999
_SMOOTH_ROWS = 20  # below this, there are too few distinct permutations for a smooth null


@dataclass(frozen=True, eq=False)
class IndependenceResult(Result):
    """A test's outcome. `statistic` is the biased HSIC; with "multiscale", at the median bandwidth.

    `null_shape` is the statistic's mean, standard deviation and skewness under independence, and
    `null_draws` its permuted values. `scales` maps multiples of the median bandwidth to log10 p.
    """

    kind: ClassVar[str] = "independence_test"
    statistic: float
    normalized: float
    pvalue: float
    log10_pvalue: float
    m: int
    dropped: int
    calibration: str
    permutations: int | None
    rows: str
    reason: str
    groups: int | None
    method: str
    ranks: tuple[int, ...] | None
    error: float
    kernels: tuple[specs.AnyKernel, ...]
    unbiased_normalized: float | None
    scales: dict[float, float] | None = field(repr=False)
    null_shape: tuple[float, float, float] | None = field(repr=False)
    null_draws: Floats | None = field(repr=False)

    @property
    def null_tail(self) -> tuple[Floats, Floats] | None:
        """Values of the statistic, and the chance of one as large under independence."""
        return calibrate.tail_curve(self.null_shape, self.null_draws)

    def describe(self) -> list[Any]:
        inside = f" inside {self.groups:,} groups" if self.groups else ""
        score = f"{self.normalized:.4g}"
        if self.unbiased_normalized is not None:
            score += f" (unbiased: {self.unbiased_normalized:.2g})"
        null = f"{self.permutations:,} permutations" if self.permutations else self.calibration
        parts = [
            wording.verdict(self.log10_pvalue, f"the variables are dependent{inside}"),
            ("HSIC", f"{self.statistic:.6g}"),
            ("normalized", score),
            ("null", f"{null}, for {wording.ROWS[self.rows]} ({self.reason})"),
            wording.rows_used(self.m, self.dropped),
            wording.method_used(self.method, self.ranks, self.error),
            wording.kernels_used(self.kernels),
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
    smooth = calibration in ("analytic", "gamma") or rows == "series"
    variables = prepare(job, sources, kernel, seed, nulls.MIN_ROWS if smooth else 4)
    m, labels = variables[0].m, groups
    if groups is not None and (kept := variables[0].kept) is not None:
        labels = np.unique(groups[kept.positions(slice(0, m))], return_inverse=True)[1].astype("i4")
    ordered = calibrate.ordering(sources, rows if m >= nulls.MIN_ROWS else "independent", groups)
    calibration = check_permutations(calibration, permutations, ordered)
    if calibration == "gamma" and groups is not None:
        raise InputError("The gamma null knows nothing of groups. Leave out calibration or within.")
    if calibration == "auto":
        calibration = "permutation" if m < _SMOOTH_ROWS else "analytic"
    count = (permutations or PERMUTATIONS) if calibration == "permutation" else None

    zooms = MULTISCALE if any(map(is_multiscale, kernels)) else (1.0,)
    views = _views(job, variables, method, labels, seed)
    announce(job, variables, views, len(zooms) * (1 + (count or 0) / 2))
    first = estimate(job, variables, views, seed)
    sums = first.debiased()
    products = sums.products
    if labels is not None and isinstance(first, Factored):
        products = within_products(job, first, labels)

    by_zoom: dict[float, Null] = {}
    draws: list[Floats] = []
    screened = _from_screen(job, sources, variables, kernels, ordered, groups, count)
    for zoom in zooms if screened is None and products[0, 0] * products[1, 1] > 0 else ():
        found = first
        if zoom != 1:
            zoomed = [_zoomed(v, k, zoom) for v, k in zip(variables, kernels, strict=True)]
            found = estimate(job, zoomed, _views(job, zoomed, method, labels, seed), seed)
        if not calibrate.informative(found.sums):
            continue
        if count:
            draws.append(permuted(job, found, labels, count, seed))
            scale = math.sqrt(np.diagonal(found.sums.products).prod())
            by_zoom[zoom] = Null(math.log(shuffles.pvalue(draws[-1], 0.01 * scale)))
        else:
            by_zoom[zoom] = _smooth(job, found, calibration, labels, ordered, seed)
    log_ps = np.array([null.log_p for null in by_zoom.values()])
    if calibration == "analytic" and labels is None and (log_ps < math.log(0.25)).any():
        log_ps = lumps.corrected(log_ps, lumps.unusual_counts(job, variables), m)
    log_p = _overall(log_ps, draws) if screened is None else screened

    unit, shape, reason = (m - 1) ** -2, by_zoom.get(1.0, Null(0.0)).shape, ordered.reason
    if m > series.WINDOW and not count and (ordered.rows == "series" or labels is not None):
        reason += f"; the p-value rests on {series.WINDOW:,} of the rows" * (screened is None)
    scales = dict(zip(by_zoom, (log_ps / math.log(10)).tolist(), strict=True))
    return IndependenceResult(
        statistic=max(float(products[0, 1]) * unit, 0.0),
        normalized=max(normalized(products), 0.0),
        pvalue=as_pvalue(log_p, count),
        log10_pvalue=log_p / math.log(10),
        m=m,
        dropped=total - m,
        calibration=calibration,
        permutations=count,
        rows=ordered.rows,
        reason=reason,
        groups=None if labels is None else int(labels.max()) + 1,
        method=method_of(first),
        ranks=ranks_of(first),
        error=first.error[0],
        kernels=_kernels(variables, kernels),
        unbiased_normalized=normalized(sums.unbiased()) if labels is None else None,
        scales=scales if len(scales) > 1 else None,
        null_shape=shape and (shape[0] * unit, shape[1] * unit, shape[2]),
        null_draws=draws[0][1:] * unit if draws and 1.0 in by_zoom else None,
    )


def check_permutations(asked: str, count: int | None, ordered: Ordering) -> str:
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


def _views(
    job: Job, variables: Sequence[Variable], method: Any, groups: Groups, seed: int
) -> list[View] | None:
    views = choose(job, variables, method, seed)
    if views or groups is None:
        return views
    # Centring inside groups is done on factors, which reach any precision at full rank.
    full = "exact" if variables[0].m <= 1024 else method
    methods = one_each(full, 2, "method")
    return [features.fit(job, v, methods[k], seed, k) for k, v in enumerate(variables)]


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
    variables: Sequence[Variable],
    asked: Sequence[Any],
    ordered: Ordering,
    groups: Groups,
    permutations: int | None,
) -> float | None:
    """For two single columns in groups or in series, the screen's own log p."""
    kernels = _kernels(variables, asked)
    if permutations or (groups is None and ordered.rows != "series"):
        return None
    if any(v.d > 1 or isinstance(v.form.kernel, specs.Kernel) for v in variables):
        return None
    from scalehsic.passes.pairs import single_pair

    rows = ordered.rows if ordered.reason == "as asked" else "auto"
    return single_pair(job, sources[0], sources[1], kernels, rows, groups)[0]


def _smooth(
    job: Job, found: Estimate, calibration: str, groups: Groups, ordered: Ordering, seed: int
) -> Null:
    if calibration == "gamma":
        return calibrate.gamma(found.sums)
    if groups is None and ordered.rows == "independent":
        return calibrate.analytic(job, found)
    return calibrate.structured(job, found, groups, ordered, seed)


def _overall(log_ps: Floats, draws: list[Floats]) -> float:
    """One log p for all bandwidths. They share permutations, so their largest score has a null."""
    if len(log_ps) < 2:
        return float(log_ps.sum())
    if not draws:
        return float(log_combined(log_ps))
    scores = [(d - d.mean()) / (d.std() + 1e-9 * np.abs(d).max() + 1e-300) for d in draws]
    return math.log(shuffles.pvalue(np.max(scores, axis=0), 1e4))


def as_pvalue(log_p: float, permutations: int | None) -> float:
    """Never 0, and from permutations an exact fraction."""
    if permutations:
        return round(math.exp(log_p) * (permutations + 1)) / (permutations + 1)
    return max(math.exp(log_p), sys.float_info.min * sys.float_info.epsilon)
