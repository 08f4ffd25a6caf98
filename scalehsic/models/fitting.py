"""The steps that fitting any model takes: its variables, their maps, and a sample to plot."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from scalehsic import specs
from scalehsic.arrays import Floats
from scalehsic.data.source import Source
from scalehsic.engine.job import Job
from scalehsic.errors import InputError
from scalehsic.features import fitting
from scalehsic.features.empty import filled_columns
from scalehsic.features.variables import Variable, one_each, prepare
from scalehsic.features.views import View
from scalehsic.independence.estimate import refuse_multiscale
from scalehsic.models.projection import Projection

PLOTTED = 2000  # rows


def variables_of(
    job: Job, sources: Sequence[Source], kernel: Any, seed: int, least: int = 4
) -> list[Variable]:
    """The variables, less any columns that are wholly empty."""
    refuse_multiscale(kernel)
    used = [filled_columns(source) for source in sources]
    filled = [source.select(columns=columns) for source, columns in zip(sources, used, strict=True)]
    variables = prepare(job, filled, kernel, seed, least)
    return [v._replace(order=columns[v.order]) for v, columns in zip(variables, used, strict=True)]


def require_numbers(source: Source, why: str) -> None:
    if source.categorical.any():
        column = source.columns[int(source.categorical.argmax())]
        raise InputError(f"{why}, and column {column!r} of {source.name} is a category. Drop it.")


def filled(sources: Sequence[Source], variables: Sequence[Variable]) -> list[Source]:
    """The columns of each source that its variable took."""
    return [s.select(columns=np.sort(v.order)) for s, v in zip(sources, variables, strict=True)]


def fit_views(
    job: Job, variables: Sequence[Variable], method: Any, seed: int, whole: int, rank: int = 512
) -> list[View]:
    """Each variable's map. "auto" is exact up to `whole` rows, and of at most `rank` beyond."""
    auto: specs.AnyMethod = "exact" if variables[0].m <= whole else specs.Cholesky(max_rank=rank)
    methods = one_each(method, len(variables), "method")
    return [
        fitting.fit(job, variable, auto if each == "auto" else each, seed, k)
        for k, (variable, each) in enumerate(zip(variables, methods, strict=True))
    ]


def method_name(views: Sequence[View]) -> str:
    rough = [view.method for view in views if not view.precise]
    return " and ".join(dict.fromkeys(rough)) or "exact"


def plotted(view: View, projection: Projection, seed: int) -> tuple[Any, Floats]:
    """A sample of the fitted rows, and their scores."""
    rows = view.variable.sample(PLOTTED, seed)
    return rows, view.along(projection.weights, rows) - projection.origin


def colouring(source: Source, variable: Variable, rows: Any) -> dict[str, Any]:
    """What a plot needs to colour some rows by a variable's first column."""
    j, scaler = int(variable.order[0]), variable.scaler
    values = variable.block(rows)[:, :1][:, 0] * scaler.spread[0] + scaler.centre[0]
    levels = list(source.levels(j)) if source.categorical[j] else None
    label = source.name if source.table.names is None else source.columns[j]
    return {"colour": values, "levels": levels, "label": label}
