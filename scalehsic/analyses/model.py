"""What fitted models share: scoring new rows, and being saved with their feature maps."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from upath import UPath

from scalehsic import specs
from scalehsic.analyses.estimate import refuse_multiscale
from scalehsic.analyses.stored import StoredTable
from scalehsic.core.kernels import Floats
from scalehsic.data import saved
from scalehsic.data.deferred import BUDGET
from scalehsic.data.source import Source
from scalehsic.data.store import create_array, open_array
from scalehsic.engine.files import remove
from scalehsic.engine.job import Job, start
from scalehsic.engine.runtime import Runtime
from scalehsic.errors import InputError
from scalehsic.passes import features
from scalehsic.passes.empty import filled_columns
from scalehsic.passes.models.projection import Projection, fitted_scores, on_disk, project
from scalehsic.passes.points import Lazy
from scalehsic.passes.variables import Variable, one_each, prepare
from scalehsic.passes.views import View
from scalehsic.results.base import Result, load

_PLOTTED = 2000
_CSV_CELLS = 10**6


@dataclass(frozen=True, eq=False)
class Model(Result):
    """A result that can score new rows. It has a projection for each of its views."""

    _projections: list[Projection]

    @property
    def empty_columns(self) -> int:
        """How many columns were left out for having no value in any row."""
        return sum(p.width - len(p.used) for p in self._projections)

    def transform(
        self,
        views: Any,
        view: int | None = None,
        *,
        align: Any = None,
        runtime: Runtime | None = None,
    ) -> Any:
        """The scores of new rows: a list with an array for each view, or one view's array.

        `views` is a list with each view's data; or one table, if the model has one view or `view`
        numbers it from 0. Columns are matched by name, and a row with a missing value gets NaN.
        Scores too large for memory come as zarr arrays in the runtime's `workdir`.
        """
        single = view is not None or len(self._projections) == 1
        with start(runtime) as job:
            pairs = self.matched(job, [views] if single else views, view, align)
            found = [_array(job, pair) for pair in pairs]
        return found[0] if single else found

    def matched(
        self, job: Job, views: Any, view: int | None, align: Any
    ) -> list[tuple[Projection, Source]]:
        """Open new data, and pair it with the projections that it is for."""
        projections, total = self._projections, len(self._projections)
        if view is not None:
            if not isinstance(view, int | np.integer) or not 0 <= view < total:
                raise InputError(f"view must be a number from 0 to {total - 1}, not {view!r}.")
            projections = [projections[view]]
        if not isinstance(views, list | tuple) or len(views) != len(projections):
            raise InputError(
                "Give one table."
                if len(projections) == 1
                else f"The model has {total} views, so give a list of {total} tables. "
                "To score one table alone, say which view it is, counting from 0."
            )
        sources = open_views(job, views, align, view or 0)
        return [(p, p.match(source)) for p, source in zip(projections, sources, strict=True)]

    def tables(self) -> dict[str, Any]:
        """DataFrames, whole or in parts, to save as CSV beside the model, by name."""
        return {}

    def write(self, folder: UPath) -> None:
        from scalehsic.data.tables import write_csv

        light = list(self._projections)
        for k, projection in enumerate(light):
            if isinstance(points := getattr(projection.map.features, "points", None), Lazy):
                saved.save_source(points.table.source, folder / f"landmarks.{k}", BUDGET)
                light[k] = _with_points(projection, None)
        Result.write(replace(self, _projections=light), folder)
        for name, table in self.tables().items():
            write_csv(table, folder / f"{name}.csv")

    @classmethod
    def read(cls, folder: UPath, **extra: Any) -> Self:
        model = super().read(folder, **extra)
        for k, projection in enumerate(model._projections):
            if getattr(projection.map.features, "points", ...) is None:
                points = on_disk(saved.open_saved(folder / f"landmarks.{k}"))
                model._projections[k] = _with_points(projection, points)
        return model


@dataclass(frozen=True, eq=False)
class Scores(StoredTable):
    """A model's scores of new rows. `data` reads them."""

    kind = "transform"
    model: str

    def describe(self) -> list[Any]:
        first = self.data.select(slice(0, 5), slice(0, 8))
        return [
            f"Scored {self.rows:,} rows with a {self.model} model. The first {first.shape[0]}:",
            as_frame(first),
        ]


def as_frame(source: Source) -> Any:
    """A small numeric source as a DataFrame, with any row labels as its first column."""
    import pandas as pd

    frame = pd.DataFrame(source.read(), columns=list(source.columns))
    if source.labels is not None:
        frame.insert(0, source.labels.name or "row", source.row_labels, allow_duplicates=True)
    return frame


def as_model(model: Any) -> Model:
    found = model if isinstance(model, Result) else load(model)
    if not isinstance(found, Model):
        raise InputError(
            f"The result of {found.kind} cannot score new rows. Give a model from kernel_cca, "
            "coco, supervised_pca or kernel_ica."
        )
    return found


def apply(job: Job, model: Model, views: Any, view: int | None, align: Any, out: Any) -> Scores:
    """Store all the scores as one table, whose columns are named view1.1, view1.2, view2.1, ..."""
    pairs = model.matched(job, views, view, align)
    names = [
        f"view{k}.{j + 1}" if len(model._projections) > 1 else f"component{j + 1}"
        for k, (projection, _) in enumerate(pairs, 1 + (view or 0))
        for j in range(projection.weights.shape[1])
    ]
    m = pairs[0][1].shape[0]
    labels = next((s.labels for _, s in pairs if s.labels is not None), None)
    if m == 0:
        raise InputError(f"{pairs[0][1].name} has no rows.")
    with job.output(out) as folder:
        project(job, pairs, _target(folder / "values", m, len(names)))
        for part in ("row", "column"):  # an interrupted run may have begun them
            remove(folder / part)
        record = labels and saved.write_labels(folder, [labels.load()], labels.timed, labels.name)
        data = saved.finish(folder, "scores", names, labels=record)
        if m * len(names) <= _CSV_CELLS:
            from scalehsic.data.tables import write_csv

            write_csv(as_frame(data), folder / "scores.csv")
        Scores(m, len(names), data, model.kind).write(folder)
    result: Scores = load(folder if out is None else out)
    return result


def open_views(job: Job, views: Sequence[Any], align: Any, first: int = 0) -> list[Source]:
    return job.open({f"view {k}": view for k, view in enumerate(views, first + 1)}, align)


def variables_of(
    job: Job, sources: Sequence[Source], kernel: Any, seed: int, least: int = 4
) -> list[Variable]:
    """The variables, less any columns that are wholly empty."""
    refuse_multiscale(kernel)
    used = [filled_columns(source) for source in sources]
    filled = [source.select(columns=columns) for source, columns in zip(sources, used, strict=True)]
    variables = prepare(job, filled, kernel, seed, least)
    return [replace(v, order=columns[v.order]) for v, columns in zip(variables, used, strict=True)]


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
        features.fit(job, variable, auto if each == "auto" else each, seed, k)
        for k, (variable, each) in enumerate(zip(variables, methods, strict=True))
    ]


def method_name(views: Sequence[View]) -> str:
    rough = [view.method for view in views if not view.precise]
    return " and ".join(dict.fromkeys(rough)) or "exact"


def plotted(view: View, projection: Projection, seed: int) -> tuple[Any, Floats]:
    """A sample of the fitted rows, and their scores."""
    rows = view.variable.sample(_PLOTTED, seed)
    return rows, fitted_scores(view, projection.weights, rows) - projection.origin


def colouring(source: Source, variable: Variable, rows: Any) -> dict[str, Any]:
    """What a plot needs to colour some rows by a variable's first column."""
    j, scaler = int(variable.order[0]), variable.scaler
    values = variable.block(rows)[:, :1][:, 0] * scaler.spread[0] + scaler.centre[0]
    levels = list(source.levels(j)) if source.categorical[j] else None
    label = source.name if source.table.names is None else source.columns[j]
    return {"colour": values, "levels": levels, "label": label}


def _array(job: Job, pair: tuple[Projection, Source]) -> Any:
    shape = pair[1].shape[0], pair[0].weights.shape[1]
    if 8 * shape[0] * shape[1] <= job.budget // 8:
        project(job, [pair], scores := np.empty(shape))
        return scores
    with job.output(None) as folder:
        project(job, [pair], _target(folder / "values", *shape))
    return open_array(folder / "values")


def _target(path: UPath, m: int, width: int) -> Any:
    if (path / "zarr.json").exists():  # a resumed run keeps the chunks that it has written
        return open_array(path, writable=True)
    chunks = min(m, max(1, saved.CHUNK // width)), width
    return create_array(path, (m, width), "f8", chunks, compress=False, dimension_names=saved.DIMS)


def _with_points(projection: Projection, points: Any) -> Projection:
    landmarks: Any = projection.map.features
    fitted = replace(projection.map, features=replace(landmarks, points=points))
    return replace(projection, map=fitted)
