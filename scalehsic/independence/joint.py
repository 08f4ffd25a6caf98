"""A test of the mutual independence of several variables."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from scalehsic import specs
from scalehsic.arrays import Floats
from scalehsic.data.source import Source
from scalehsic.engine.job import Job
from scalehsic.errors import InputError
from scalehsic.features import fitting
from scalehsic.features.variables import Variable, prepare
from scalehsic.independence import joint_sums as joint
from scalehsic.independence import lumps
from scalehsic.independence.calibration import (
    PERMUTATIONS,
    SKETCH,
    Ordering,
    as_pvalue,
    choose_calibration,
    ordering,
)
from scalehsic.independence.estimate import EXACT_ROWS, refuse_multiscale, without_empty_columns
from scalehsic.independence.outcome import Outcome
from scalehsic.nulls import hybrid, order, series, shuffles
from scalehsic.report import wording

_PERMUTED_ROWS = 1000  # up to here "auto" permutes
_DENSE_ROWS = 2500  # and up to here permutations are of the exact statistic
_SERIES_ROWS = 2**16


@dataclass(frozen=True, eq=False)
class JointResult(Outcome):
    """`statistic` is dHSIC, a V-statistic. By the Nyström method it is a lower bound on that."""

    kind: ClassVar[str] = "joint_test"

    def describe(self) -> list[Any]:
        claim = f"the {len(self.kernels)} variables are not mutually independent"
        bound = "" if self.method == "exact" else "at least "
        return [
            wording.verdict(self.log10_pvalue, claim),
            ("dHSIC", f"{bound}{self.statistic:.6g}"),
            *self._basis(),
            ("method", self.method),
        ]


def test(
    job: Job,
    sources: Sequence[Source],
    kernel: Any,
    method: Any,
    calibration: str,
    permutations: int | None,
    rows: str,
    seed: int,
) -> JointResult:
    refuse_multiscale(kernel)
    if not isinstance(method, str | specs.Nystrom):
        raise InputError("joint_test takes one method for all: 'auto', 'exact' or Nystrom(rank).")
    sources, empty = without_empty_columns(sources)
    variables = prepare(job, sources, kernel, seed, max(hybrid.MIN_ROWS, 2 * len(sources)))
    m, ordered = variables[0].m, ordering(sources, rows)
    exact = method == "exact" or (method == "auto" and m <= EXACT_ROWS)
    rank = (method if isinstance(method, specs.Nystrom) else specs.Nystrom()).rank
    calibration = choose_calibration(calibration, permutations, ordered)
    if calibration == "auto":
        calibration = "permutation" if m <= _PERMUTED_ROWS or _rare(job, variables) else "analytic"
    count = (permutations or PERMUTATIONS) if calibration == "permutation" else None
    whole = bool(count and exact and m <= _DENSE_ROWS)
    seconds, memory = joint.cost(job, variables, rank, count or 0, exact, whole)
    job.expect(seconds, method="exact" if exact else "nystrom", memory=memory)
    draws = shape = None
    if count and whole:
        draws = joint.exact_permuted(job, variables, count, seed)
        statistic = float(draws[0])
    else:
        fit = joint.projected(job, variables, rank, seed)
        statistic, weights = fit.run(job)
        draws = fit.permuted(job, count, seed) if count else None
        log_p = hybrid.log_mixture_tail(statistic, weights) if weights.sum() * m > 1e-9 else 0.0
        if not (exact or count or ordered.rows == "series") and log_p < 0:
            deviation = math.sqrt(2 * weights @ weights)
            shape = float(weights.sum()), deviation, float(8 * (weights**3).sum() / deviation**3)
        statistic = joint.exact(job, variables) if exact else statistic
    if draws is not None:
        log_p = math.log(shuffles.pvalue(draws, 1e-13 + 1e-10 * np.abs(draws).max()))
    if ordered.rows == "series":
        log_p = max(log_p, _serial(job, variables, ordered, seed))
    return JointResult(
        statistic=max(statistic, 0.0),
        pvalue=as_pvalue(log_p, count),
        log10_pvalue=log_p / math.log(10),
        m=m,
        dropped=sources[0].shape[0] - m,
        empty_columns=empty,
        calibration=calibration,
        permutations=count,
        rows=ordered.rows,
        reason=ordered.reason,
        method="exact" if exact else "nystrom",
        kernels=tuple(variable.form.kernel for variable in variables),
        null_shape=shape,
        null_draws=draws[1:] if draws is not None and (whole or not exact) else None,
    )


def _rare(job: Job, variables: Sequence[Variable]) -> bool:
    """Whether two variables are so seldom unusual together that the limit law is far off."""
    unusual = np.sort(np.diagonal(lumps.unusual_counts(job, variables)))
    unusual = unusual[unusual > 0]
    return len(unusual) > 1 and bool(unusual[0] * unusual[1] < 20 * variables[0].m)


def _serial(job: Job, variables: Sequence[Variable], ordered: Ordering, seed: int) -> float:
    """Mutual independence is each variable's independence of all those before it, taken together.

    Each of those gets the series null, and the smallest p-value Bonferroni's correction.
    """
    rows, least = slice(0, min(variables[0].m, _SERIES_ROWS)), 0.0
    factors = (fitting.fit(job, v, SKETCH, seed, k).factor(rows).T for k, v in enumerate(variables))
    together, kind = _largest_axes(next(factors)), ordered.kinds[0]
    for factor, other in zip(map(_largest_axes, factors), ordered.kinds[1:], strict=True):
        if together.any() and factor.any():
            t, kinds = np.square(together.T @ factor).sum(), np.array([kind, other], np.int8)
            x, y = ((hybrid.invariants(f), (f * f).sum(axis=0)) for f in (together, factor))
            log_p = hybrid.log_pvalue(t, len(factor), *x, *y)
            if order.needs_series(kinds[:1], kinds[1:])[0, 0]:
                log_p = series.log_pvalue(together, factor, kinds, log_p)
            least = min(least, log_p)
        pairs = (together[:, :6, None] * factor[:, None, :6]).reshape(len(factor), -1)
        together = _largest_axes(np.hstack([together, factor, pairs]))
        kind = min(max(kind, other), np.int8(order.SERIAL))
    return min(least + math.log(len(variables) - 1), 0.0)


def _largest_axes(factor: Floats) -> Floats:
    """A centred factor on at most 24 axes, scaled so that its rows have mean square 1."""
    factor = factor - factor.mean(axis=0)
    spectrum, axes = np.linalg.eigh(factor.T @ factor / len(factor))
    if spectrum[-1] < 1e-24:
        return np.zeros((len(factor), 1))
    kept = np.flatnonzero(spectrum > 1e-4 * spectrum[-1])[:-25:-1]
    return np.asarray(factor @ axes[:, kept] / math.sqrt(spectrum[kept].sum()))
