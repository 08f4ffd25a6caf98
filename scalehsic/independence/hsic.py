"""HSIC between two variables, and how far it can be from the truth."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import NormalDist
from typing import Any, ClassVar

from scalehsic import specs
from scalehsic.data.source import Source
from scalehsic.engine.job import Job
from scalehsic.errors import InputError
from scalehsic.features.design import Known, describe
from scalehsic.features.variables import prepare
from scalehsic.independence.estimate import (
    announce,
    choose,
    estimate,
    method_of,
    ranks_of,
    refuse_multiscale,
    without_empty_columns,
)
from scalehsic.independence.statistic import normalized
from scalehsic.report import wording
from scalehsic.results.base import Result


@dataclass(frozen=True, eq=False)
class HSICResult(Result):
    """HSIC, with what is needed to judge it.

    `error` is how far `statistic` can be from the exact method's: a certified bound for Nyström
    and Cholesky, and a standard error for random Fourier features. `standard_error` is the sampling
    error of `unbiased` on independent rows.
    """

    kind: ClassVar[str] = "hsic"
    statistic: float
    normalized: float
    estimator: str
    m: int
    dropped: int
    empty_columns: int
    method: str
    ranks: tuple[int, ...] | None
    error: float
    kernels: tuple[specs.AnyKernel, ...]
    biased: float
    unbiased: float
    unbiased_normalized: float
    standard_error: float
    rows: str
    unbiased_error: float = field(repr=False)

    def confidence_interval(self, level: float = 0.95, rows: str = "auto") -> tuple[float, float]:
        """An asymptotic interval for the population HSIC, centred on the unbiased estimate.

        It includes the approximation error. It is not a test: near zero, use `independence_test`.
        """
        self._check("level", level, rows, "A confidence interval")
        z = NormalDist().inv_cdf((1 + level) / 2)
        half = z * self.standard_error + self.unbiased_error
        if "fourier" in self.method:
            half = z * math.hypot(self.standard_error, self.unbiased_error)
        return self.unbiased - half, self.unbiased + half

    def deviation_bound(self, delta: float = 0.05, rows: str = "auto") -> float:
        """With probability 1 − delta, `statistic` is within this of the population HSIC.

        It holds for any distribution (Gretton et al. 2005), and so is very wide.
        """
        self._check("delta", delta, rows, "The deviation bound")
        for kernel in self.kernels:
            if not kernel.bounded:
                raise InputError(
                    f"The deviation bound needs kernels with values in [0, 1], and a {kernel.name} "
                    "kernel is not known to be bounded. Use confidence_interval."
                )
        spread = math.sqrt(math.log(6 / delta) / (0.24**2 * self.m))
        return spread + abs(self.biased - self.unbiased) + self.error

    def _check(self, name: str, chance: Any, rows: str, what: str) -> None:
        if not (isinstance(chance, float) and 0 < chance < 1):
            raise InputError(f"{name} must be a number between 0 and 1, not {chance!r}.")
        if rows not in ("auto", "independent", "series"):
            raise InputError(f"rows must be 'auto', 'independent' or 'series', not {rows!r}.")
        if (self.rows if rows == "auto" else rows) == "series":
            raise InputError(
                f"{what} needs independent rows, and these are a series, for which it would be too "
                "narrow. independence_test is valid for series. If the rows are independent "
                "samples in a sorted table, pass rows='independent'."
            )

    def summary(self) -> dict[str, Any]:
        interval = list(self.confidence_interval()) if self.rows == "independent" else None
        return super().summary() | {"confidence_interval": interval}

    def describe(self) -> list[Any]:
        score = f"{self.normalized:.4g}"
        inflated = self.normalized - self.unbiased_normalized > max(0.02, self.normalized / 5)
        if inflated:
            score += f" (unbiased: {self.unbiased_normalized:.2g})"
        parts: list[Any] = [
            (f"HSIC ({self.estimator})", f"{self.statistic:.6g}"),
            ("normalized", score),
            ("95% interval", "none, as the rows are a series"),
            wording.rows_used(self.m, self.dropped, self.empty_columns),
            wording.method_used(self.method, self.ranks, self.error),
            wording.kernels_used(self.kernels),
        ]
        if self.rows == "independent":
            parts[2] = "95% interval", "{:.4g} to {:.4g}".format(*self.confidence_interval())
        if inflated:
            parts.append(
                "Much of the biased score is what independent data would give on so few rows, and "
                "is no evidence of dependence. Go by the unbiased score, or by independence_test."
            )
        return parts + wording.error_warning(self.statistic, self.error)


def measure(
    job: Job,
    sources: Sequence[Source],
    kernel: Any,
    estimator: str,
    method: Any,
    rows: str,
    seed: int,
) -> HSICResult:
    refuse_multiscale(kernel)
    sources, empty = without_empty_columns(sources)
    design = describe(job, sources, Known(rows), keep_copies=True)
    variables = prepare(job, sources, kernel, seed)
    views = choose(job, variables, method, seed)
    announce(job, variables, views)
    found = estimate(job, variables, views, seed)
    sums, errors = found.debiased(), found.error
    biased, unbiased = sums.biased(), sums.unbiased()
    biased[0, 1] = max(biased[0, 1], 0.0)  # a squared norm, below zero only by rounding
    chosen = biased if estimator == "biased" else unbiased
    return HSICResult(
        statistic=float(chosen[0, 1]),
        normalized=normalized(chosen),
        estimator=estimator,
        m=sums.m,
        dropped=sources[0].shape[0] - sums.m,
        empty_columns=empty,
        method=method_of(found),
        ranks=ranks_of(found),
        error=errors[estimator != "biased"],
        kernels=tuple(variable.form.kernel for variable in variables),
        biased=float(biased[0, 1]),
        unbiased=float(unbiased[0, 1]),
        unbiased_normalized=normalized(unbiased),
        standard_error=0.0 if sums.constant else math.sqrt(found.variance(job)),
        rows=design.rows,
        unbiased_error=errors[1],
    )
