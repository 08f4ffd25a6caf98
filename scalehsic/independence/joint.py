"""A test of the mutual independence of several variables."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np

from scalehsic import specs
from scalehsic.arrays import Floats, Rows, cut
from scalehsic.data.source import Source
from scalehsic.engine.job import Job
from scalehsic.errors import InputError
from scalehsic.features import fitting
from scalehsic.features.design import Known, describe
from scalehsic.features.mapped import SKETCH
from scalehsic.features.sweeps import READ_ROWS
from scalehsic.features.variables import Variable, prepare
from scalehsic.features.views import View
from scalehsic.independence import joint_sums as joint
from scalehsic.independence import pair
from scalehsic.independence.calibration import PERMUTATIONS, as_pvalue, choose_calibration
from scalehsic.independence.dominant import unusual_counts
from scalehsic.independence.estimate import EXACT_ROWS, refuse_multiscale, without_empty_columns
from scalehsic.independence.outcome import Outcome
from scalehsic.nulls import hybrid, order, shuffles
from scalehsic.nulls.invariants import MIN_ROWS
from scalehsic.report import wording

_PERMUTED_ROWS = 1000  # up to here "auto" permutes
_DENSE_ROWS = 2500  # and up to here permutations are of the exact statistic
# Of a series: the axes kept of each factor, and those that are multiplied with another variable's.
_AXES, _CROSSED = 24, 6

_Turn = tuple[Floats, Floats]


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
    total, design = sources[0].shape[0], describe(job, sources, Known(rows))
    variables = prepare(job, design.sources, kernel, seed, max(MIN_ROWS, 2 * len(sources)))
    m = variables[0].m
    exact = method == "exact" or (method == "auto" and m <= EXACT_ROWS)
    rank = (method if isinstance(method, specs.Nystrom) else specs.Nystrom()).rank
    calibration = choose_calibration(calibration, permutations, design)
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
        if not (exact or count or design.rows == "series") and log_p < 0:
            deviation = math.sqrt(2 * weights @ weights)
            shape = float(weights.sum()), deviation, float(8 * (weights**3).sum() / deviation**3)
        statistic = joint.exact(job, variables) if exact else statistic
    if draws is not None:
        log_p = math.log(shuffles.pvalue(draws, 1e-13 + 1e-10 * np.abs(draws).max()))
    if design.rows == "series":
        log_p = max(log_p, _serial(job, variables, design.kinds, seed))
    return JointResult(
        statistic=max(statistic, 0.0),
        pvalue=as_pvalue(log_p, count),
        log10_pvalue=log_p / math.log(10),
        m=m,
        dropped=total - m - design.copies,
        copies=design.copies,
        empty_columns=empty,
        calibration=calibration,
        permutations=count,
        rows=design.rows,
        reason=design.reason,
        method="exact" if exact else "nystrom",
        kernels=tuple(variable.form.kernel for variable in variables),
        null_shape=shape,
        null_draws=draws[1:] if draws is not None and (whole or not exact) else None,
    )


def _rare(job: Job, variables: Sequence[Variable]) -> bool:
    """Whether two variables are so seldom unusual together that the limit law is far off."""
    unusual = np.sort(np.diagonal(unusual_counts(job, variables)))
    unusual = unusual[unusual > 0]
    return len(unusual) > 1 and bool(unusual[0] * unusual[1] < 20 * variables[0].m)


def _serial(job: Job, variables: Sequence[Variable], kinds: order.Kinds, seed: int) -> float:
    """Mutual independence is each variable's independence of all those before it, taken together.

    Each of those gets the series null, and the smallest p-value Bonferroni's correction.
    """
    views = [fitting.fit(job, v, SKETCH, seed, k) for k, v in enumerate(variables)]
    m, least = variables[0].m, 0.0
    turns: list[Any] = []
    shapes = [(m, f.shape[1]) for f in _in_turn(views, turns, variables[0].pool)]
    factors = [
        job.array("factor", shape, np.float64, (min(m, READ_ROWS), shape[1])) for shape in shapes
    ]
    job.run("Storing factors", partial(_store, views, turns, factors), cut(m, READ_ROWS))
    for k in range(1, len(views)):
        before = min(kinds[:k].max(), order.SERIAL) if k > 1 else kinds[0]  # two are no clock
        both = np.array([before, kinds[k]], np.int8)
        least = min(least, pair.of_series(job, factors[2 * k - 2 : 2 * k], both, seed))
    return min(least + math.log(len(variables) - 1), 0.0)


def _store(views: list[View], turns: list[_Turn], factors: list[Any], rows: slice) -> None:
    for target, values in zip(factors, _in_turn(views, turns, rows), strict=True):
        target[rows] = values


def _in_turn(views: list[View], turns: list[_Turn], rows: Rows) -> list[Floats]:
    """For each variable after the first, the factor of those before it and then its own.

    Each is cut to its largest axes. If `turns` is empty, it is filled with those of these rows.
    """
    fitted = iter(turns[:])
    found: list[Any] = []

    def largest(factor: Floats) -> Floats:
        if (turn := next(fitted, None)) is None:
            turns.append(turn := _largest_axes(factor))
        return (factor - turn[0]) @ turn[1]

    for view in views:
        own = largest(view.factor(rows).T)
        if len(found) > 1:
            before, last = found[-2:]
            products = before[:, :_CROSSED, None] * last[:, None, :_CROSSED]
            found.append(largest(np.hstack([before, last, products.reshape(len(own), -1)])))
        found.append(own)
    return found


def _largest_axes(factor: Floats) -> _Turn:
    """A factor's mean, and its leading axes scaled so that its rows have mean square 1."""
    spectrum, axes = np.linalg.eigh(np.atleast_2d(np.cov(factor.T)))
    kept = np.flatnonzero(spectrum >= 1e-4 * spectrum[-1])[: -_AXES - 1 : -1]
    varies = spectrum[-1] > 1e-24
    return factor.mean(axis=0), axes[:, kept] * (spectrum[kept].sum() ** -0.5 if varies else 0)
