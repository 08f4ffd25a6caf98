"""Choose a method for two variables, and run it."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from scalehsic import specs
from scalehsic.data.source import Source
from scalehsic.engine.job import Job
from scalehsic.errors import InputError
from scalehsic.features import fitting, moments
from scalehsic.features.empty import filled_columns
from scalehsic.features.variables import Variable, one_each
from scalehsic.features.views import View
from scalehsic.independence.exact import Exact, exact, sortable, triangle
from scalehsic.independence.factored import Factored, factored
from scalehsic.kernels.scaling import is_multiscale

EXACT_ROWS = 20_000  # up to here, "auto" is exact

_UNFACTORED = 256  # and up to here, looking for a low rank would cost more than it saves
Estimate = Exact | Factored


def without_empty_columns(sources: Sequence[Source]) -> tuple[list[Source], int]:
    """Columns with no value, such as land in a sea field, would leave no row complete."""
    kept = [
        source.select(columns=filled)
        if source.shape[1] > 1 and len(filled := filled_columns(source)) < source.shape[1]
        else source
        for source in sources
    ]
    return kept, sum(a.shape[1] - b.shape[1] for a, b in zip(sources, kept, strict=True))


def refuse_multiscale(kernel: Any) -> None:
    if any(map(is_multiscale, kernel if isinstance(kernel, tuple) else [kernel])):
        raise InputError(
            "bandwidth='multiscale' combines p-values, so it is for independence_test and screen. "
            "Use 'median' or a number here."
        )


def choose(job: Job, variables: Sequence[Variable], method: Any, seed: int) -> list[View] | None:
    """The variables' views, or None for the exact pass. It depends on the data and kernel alone."""
    methods, m = one_each(method, len(variables), "method"), variables[0].m
    if (m <= _UNFACTORED or sortable(variables)) and all(isinstance(each, str) for each in methods):
        return None
    if all(each == "exact" for each in methods):
        finite = [fitting.finite(variable) for variable in variables]
        return [view for view in finite if view] if all(v and v.rank < m for v in finite) else None
    if m > EXACT_ROWS or any(not isinstance(each, str) for each in methods):
        return [fitting.fit(job, v, methods[k], seed, k) for k, v in enumerate(variables)]
    views: list[View] = []
    for variable in variables:  # past this rank, a factor costs more than the tiles
        view = fitting.low_rank(job, variable, max(64, 2 * math.isqrt(m)), seed)
        if view is None:
            return None
        views.append(view)
    return views


def announce(
    job: Job, variables: Sequence[Variable], views: list[View] | None, times: float = 1.0
) -> None:
    """Say what the work will cost, if it is `times` one estimate's."""
    if views:
        moments.expect(job, views, times)
    elif sortable(variables):
        job.expect(2e-6 * variables[0].m * times, method="exact", memory=128 * variables[0].m)
    else:
        keys, seconds, memory = triangle(job, variables)
        job.expect(seconds * times, method="exact", blocks=len(keys), memory=memory)


def estimate(
    job: Job, variables: Sequence[Variable], views: list[View] | None, seed: int
) -> Estimate:
    with np.errstate(over="ignore", invalid="ignore"):
        found = factored(job, views, seed) if views else exact(job, variables, seed)
    for k, variable in enumerate(variables):
        if not found.sums.products[k, k] < 1e150:
            raise InputError(
                f"The {variable.form.kernel.name} kernel overflows on {variable.name}, whose "
                "values are too far apart. Use scale='rank', or a bounded kernel."
            )
        if isinstance(variable.form.kernel, specs.Kernel) and found.sums.traces[k] < 0:
            raise InputError(f"The kernel on {variable.name} is not positive definite.")
    return found


def method_of(found: Estimate) -> str:
    """What ran. A finite map is exact, so the other side names the method."""
    views = found.views if isinstance(found, Factored) else []
    return " and ".join(dict.fromkeys(v.method for v in views if v.method != "exact")) or "exact"


def ranks_of(found: Estimate) -> tuple[int, ...] | None:
    return found.moments.ranks if isinstance(found, Factored) else None
