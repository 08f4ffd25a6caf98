"""A test of independence between two variables."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from scalehsic import specs
from scalehsic.arrays import Mask
from scalehsic.data.source import Source
from scalehsic.engine.job import Job
from scalehsic.errors import DeterminedError, InputError
from scalehsic.features import fitting
from scalehsic.features.design import Design, Known, describe
from scalehsic.features.given import numbered
from scalehsic.features.variables import Variable, one_each, prepare
from scalehsic.features.views import View
from scalehsic.independence import calibration as calibrate
from scalehsic.independence import pair
from scalehsic.independence.calibration import Calibration, Null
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
from scalehsic.independence.within import residual_products
from scalehsic.kernels.scaling import MULTISCALE, is_multiscale
from scalehsic.nulls.invariants import MIN_ROWS
from scalehsic.report import wording

_SMOOTH_ROWS = 20  # below this, there are too few distinct permutations for a smooth null
_NARROW = 3  # columns, up to which a kernel has few axes that matter
_FULL_RANK_ROWS = 1024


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
    # The defaults are for results in which these were not stored.
    dependence: str | None = None  # what carried the default test's evidence, as in a screen's kind
    given: list[str] = field(default_factory=list)  # the names of what was conditioned on
    units: int | None = None

    def describe(self) -> list[Any]:
        inside = (
            f" inside {self.groups:,} groups" if self.groups else wording.given_clause(self.given)
        )
        score = f"{self.normalized:.4g}"
        if self.unbiased_normalized is not None:
            score += f" (unbiased: {self.unbiased_normalized:.2g})"
        parts = [
            wording.verdict(self.log10_pvalue, f"the variables are dependent{inside}"),
            *([("kind", self.dependence)] if self.dependence and self.pvalue <= 0.05 else []),
            ("HSIC", f"{self.statistic:.6g}"),
            ("normalized", score),
            *self._basis(),
            *wording.conditions(self.given, self.units, 0),
            wording.method_used(self.method, self.ranks, self.error),
        ]
        for multiplier, log10_p in (self.scales or {}).items():
            parts.append((f"median × {multiplier:g}", f"p = {wording.pvalue_text(log10_p)}"))
        if warning := wording.error_warning(self.statistic, self.error):
            parts.append(f"{warning[0]} The p-value is valid at any rank.")
        return parts


def test(
    job: Job,
    sources: Sequence[Source],
    known: Known,
    kernel: Any,
    method: Any,
    calibration: str,
    permutations: int | None,
    seed: int,
) -> IndependenceResult:
    """Test x against y. The rest is as `tasks.hsic.independence_test` says."""
    total, asked = sources[0].shape[0], one_each(kernel, 2, "kernel")
    sources, empty = without_empty_columns(sources)
    design = _without_determined(describe(job, sources, known))
    smooth = calibration in ("analytic", "gamma") or design.rows == "series"
    variables = prepare(job, design.sources, kernel, seed, MIN_ROWS if smooth else 4)
    m, how = variables[0].m, _calibration(calibration, permutations, design, variables[0], seed)

    multipliers = MULTISCALE if any(map(is_multiscale, asked)) else (1.0,)
    views = _views(job, variables, method, seed, not design.nuisance.plain)
    announce(job, variables, views, len(multipliers) * (1 + (how.permutations or 0) / 2))
    first = estimate(job, variables, views, seed)
    sums = first.debiased()
    products = sums.products
    if isinstance(first, Factored) and not design.nuisance.plain:
        products = residual_products(job, first, design.nuisance)
        _refuse_explained(design, np.diagonal(sums.products) > 0, np.diagonal(products) > 0)

    alike = design.nuisance.plain and design.rows == "independent" and design.units is None
    found, nulls = pair.Finding(0.0), {}
    if not sums.constant and (alike or how.permutations):
        nulls = _by_multiplier(job, first, asked, multipliers, method, how)
        found = pair.Finding(calibrate.combined(list(nulls.values())))
    if not sums.constant and how.name == "analytic":
        found = _as_a_screen(job, design, variables, asked, alike, seed) or found

    unit, (_, shape, draws) = (m - 1) ** -2, nulls.get(1.0, Null(0.0))
    scales = {multiplier: null.log_p / math.log(10) for multiplier, null in nulls.items()}
    return IndependenceResult(
        statistic=max(float(products[0, 1]) * unit, 0.0),
        normalized=max(normalized(products), 0.0),
        pvalue=calibrate.as_pvalue(found.log_p, how.permutations),
        log10_pvalue=found.log_p / math.log(10),
        m=m,
        dropped=total - m - design.copies,
        empty_columns=empty,
        calibration=how.name,
        permutations=how.permutations,
        rows=design.rows,
        reason=design.reason,
        groups=design.groups,
        method=method_of(first),
        ranks=ranks_of(first),
        error=first.error[0],
        kernels=_kernels(variables, asked),
        unbiased_normalized=normalized(sums.unbiased()) if design.nuisance.plain else None,
        scales=scales if len(scales) > 1 else None,
        null_shape=shape and (shape[0] * unit, shape[1] * unit, shape[2]),
        null_draws=None if draws is None else draws[1:] * unit,
        dependence=found.kind,
        given=design.given,
        units=design.unit_count,
        copies=design.copies,
    )


def _as_a_screen(
    job: Job,
    design: Design,
    variables: Sequence[Variable],
    asked: list[Any],
    alike: bool,
    seed: int,
) -> pair.Finding | None:
    """The p-value as a screen of one pair finds it, or None to keep the estimate's own.

    That is kept for a test of one kernel on rows that are all `alike`, where a screen would say the
    same. With gaps it would not, since a screen scales each variable on its own rows. Narrow
    variables then follow the screen, as a few leading axes hold their whole kernel.
    """
    single = all(v.d == 1 and not isinstance(v.form.kernel, specs.Kernel) for v in variables)
    refitted = variables[0].kept is not None and all(v.d <= _NARROW for v in variables)
    named = any(asked)
    if alike and not refitted and (named or not single):
        return None
    kernels: list[Any] = []
    for variable, given in zip(variables, asked, strict=True):
        used = variable.form.kernel
        if not isinstance(used, specs.Delta):  # the default test of single columns is on ranks
            used = replace(
                given or specs.Gaussian(), scale=used.scale if named or not single else None
            )
        kernels.append(used)
    if single:
        found = pair.of_columns(job, design, kernels, named)
    else:
        found = pair.of_variables(job, design, kernels, seed)
    if not math.isnan(found.log_p):
        return found
    if design.units is not None:
        raise InputError(
            f"{' or '.join(v.name for v in variables)} varies only between units, and the "
            f"{design.unit_count} units are too few to test that. At least {MIN_ROWS} are needed."
        )
    return None


def _without_determined(design: Design) -> Design:
    """Columns that the covariates determine say nothing more, and are left out of a variable."""
    _refuse_explained(design, np.ones(2, bool), np.array([not d.all() for d in design.determined]))
    sides = zip(design.sources, design.determined, strict=True)
    sources = [
        source.select(columns=np.flatnonzero(~d)) if d.any() else source for source, d in sides
    ]
    shares = zip(design.known.shares, design.determined, strict=False)
    known = design.known._replace(shares=[s if s is None else s[~d] for s, d in shares])
    return replace(
        design, sources=sources, known=known, determined=[d[~d] for d in design.determined]
    )


def _refuse_explained(design: Design, before: Mask, after: Mask) -> None:
    """Refuse if a variable that varies `before` conditioning does not `after`."""
    if before.all() and not after.all():
        raise DeterminedError(
            f"{design.sources[after.argmin()].name} is determined by {' and '.join(design.given)}, "
            "so nothing of it is left to test. Leave out the covariate that determines it. If it "
            "is a label of donors or patients, pass those as units, not as within or given."
        )


def _calibration(
    asked: str, count: int | None, design: Design, variable: Variable, seed: int
) -> Calibration:
    name, groups = calibrate.choose_calibration(asked, count, design), None
    if name == "auto":
        name = "permutation" if variable.m < _SMOOTH_ROWS else "analytic"
    if name != "permutation":
        return Calibration(name, None, None, seed)
    if design.nuisance.groups is not None:
        rows = slice(None) if variable.kept is None else variable.kept.positions(slice(None))
        groups = numbered(design.nuisance.groups[:][rows])
    return Calibration(name, count or calibrate.PERMUTATIONS, groups, seed)


def _by_multiplier(
    job: Job,
    first: Estimate,
    asked: list[Any],
    multipliers: Sequence[float],
    method: Any,
    how: Calibration,
) -> dict[float, Null]:
    """The null at each multiple of the bandwidth, from the widest down to the last that is useful.

    That is judged on each variable alone, so leaving the others out does not bias the test.
    """
    nulls: dict[float, Null] = {}
    for multiplier in multipliers:
        found = first
        if multiplier != 1:
            narrow = [
                v.narrowed(k, multiplier) for v, k in zip(first.variables, asked, strict=True)
            ]
            views = _views(job, narrow, method, how.seed, how.groups is not None)
            found = estimate(job, narrow, views, how.seed)
        if not calibrate.informative(found.sums):
            break
        null = how.null(job, found)
        widest = nulls.get(1.0, null).shape
        if null.shape and widest and null.shape[2] > max(2.5, 1.5 * widest[2]):
            break  # only a few pairs of rows are still close
        nulls[multiplier] = null
    return nulls


def _views(
    job: Job, variables: Sequence[Variable], method: Any, seed: int, conditioned: bool
) -> list[View] | None:
    views = choose(job, variables, method, seed)
    if views or not conditioned:
        return views
    # Conditioning is done on factors, which reach any precision at full rank.
    methods = one_each("exact" if variables[0].m <= _FULL_RANK_ROWS else method, 2, "method")
    return [fitting.fit(job, v, methods[k], seed, k) for k, v in enumerate(variables)]


def _kernels(variables: Sequence[Variable], asked: Sequence[Any]) -> tuple[specs.AnyKernel, ...]:
    """The kernels that give the same test again."""
    used: list[Any] = [variable.form.kernel for variable in variables]
    return tuple(
        replace(given, scale=kernel.scale)
        if is_multiscale(given) and kernel.name != "delta"
        else kernel
        for given, kernel in zip(asked, used, strict=True)
    )
