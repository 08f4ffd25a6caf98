"""The steps that fitting any model takes: its variables, their maps, and a sample to plot."""

from collections.abc import Sequence
from typing import Any, TypedDict

import numpy as np

from scalehsic import specs
from scalehsic.arrays import Floats, Indices, Rows
from scalehsic.data.source import Source
from scalehsic.engine.job import Job
from scalehsic.errors import InputError
from scalehsic.features import fitting
from scalehsic.features.empty import filled_columns
from scalehsic.features.variables import Variable, one_each, prepare
from scalehsic.features.views import View
from scalehsic.independence.estimate import refuse_multiscale
from scalehsic.models.projection import Projection

PLOTTED = 2000  # rows kept with a result, about as many as a scatter plot can show
LARGEST = 1e150  # the square of anything larger is near the end of double precision
_RANK = 512  # the most that "auto" gives a model's features, unless the model sets its own


class PlotSample(TypedDict):
    """Some rows of a model's scores, with what to colour them by."""

    points: Floats  # rows × components
    colour: Floats | None  # a number, or the code of a level, for each row
    levels: list[str] | None
    label: str


def variables_of(
    job: Job, sources: Sequence[Source], kernel: Any, seed: int, least: int = 4
) -> list[Variable]:
    """A variable for each source, less its empty columns. `least` complete rows must exist."""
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
    job: Job,
    variables: Sequence[Variable],
    method: Any,
    seed: int,
    exact_rows: int,
    rank: int = _RANK,
) -> list[View]:
    """Each variable's features. "auto" is exact up to `exact_rows`, and then of at most `rank`."""
    auto: specs.AnyMethod = (
        "exact" if variables[0].m <= exact_rows else specs.Cholesky(max_rank=rank)
    )
    methods = one_each(method, len(variables), "method")
    return [
        fitting.fit(job, variable, auto if each == "auto" else each, seed, k)
        for k, (variable, each) in enumerate(zip(variables, methods, strict=True))
    ]


def method_name(views: Sequence[View]) -> str:
    rough = [view.method for view in views if not view.precise]
    return " and ".join(dict.fromkeys(rough)) or "exact"


def plotted(view: View, projection: Projection, seed: int) -> tuple[Indices, Floats]:
    """A sample of the fitted rows, and their scores, rows × components."""
    rows = view.variable.sample(PLOTTED, seed)
    return rows, view.along(projection.weights, rows) - projection.origin


def uncoloured(points: Floats) -> PlotSample:
    return PlotSample(points=points, colour=None, levels=None, label="")


def coloured(points: Floats, source: Source, variable: Variable, rows: Rows) -> PlotSample:
    """The points of some of a variable's rows, to be coloured by its first column."""
    j, scaler = int(variable.order[0]), variable.scaler
    return PlotSample(
        points=points,
        colour=variable.block(rows)[:, :1][:, 0] * scaler.spread[0] + scaler.centre[0],
        levels=list(source.levels(j)) if source.categorical[j] else None,
        label=source.name if source.table.names is None else source.columns[j],
    )
