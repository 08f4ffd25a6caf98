"""What fitted models share: scoring new rows, and being saved with their feature maps."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from upath import UPath

from scalehsic.data import saved
from scalehsic.data.source import Source
from scalehsic.data.store import open_array
from scalehsic.data.work import BUDGET
from scalehsic.engine.job import Job, start
from scalehsic.engine.runtime import Runtime
from scalehsic.errors import InputError
from scalehsic.features.points import Lazy
from scalehsic.models.projection import Projection, on_disk, project
from scalehsic.results.base import Result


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
        labelled: bool = False,
        align: Any = None,
        runtime: Runtime | None = None,
    ) -> Any:
        """The scores of new rows: a list with an array for each view, or one view's array.

        `views` is a list with each view's data; or one table, if the model has one view or `view`
        numbers it from 0. Columns are matched by name, and a row with a missing value gets NaN.
        Scores too large for memory come as zarr arrays in the runtime's `workdir`. With
        `labelled`, each comes as a DataFrame whose index holds the rows' labels.
        """
        single = view is not None or len(self._projections) == 1
        with start(runtime) as job:
            pairs = self.matched(job, [views] if single else views, view, align)
            found = [_array(job, pair) for pair in pairs]
            if labelled:
                found = [_frame(each, pair[1]) for each, pair in zip(found, pairs, strict=True)]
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


def open_views(job: Job, views: Sequence[Any], align: Any, first: int = 0) -> list[Source]:
    return job.open({f"view {k}": view for k, view in enumerate(views, first + 1)}, align)


def _array(job: Job, pair: tuple[Projection, Source]) -> Any:
    """One view's scores, rows × components: in NumPy if they fit, and otherwise in zarr."""
    shape = pair[1].shape[0], pair[0].weights.shape[1]
    if job.fits_in_memory(8 * shape[0] * shape[1], share=1 / 8, gathered=True):
        project(job, [pair], scores := np.empty(shape))
        return scores
    with job.output(None) as folder:
        project(job, [pair], new_scores(folder, *shape))
    return open_array(folder / "values")


def _frame(scores: Any, source: Source) -> Any:
    import pandas as pd

    labels, names = source.labels, [f"component{k + 1}" for k in range(scores.shape[1])]
    if labels is None:
        return pd.DataFrame(scores[:], columns=names)
    return pd.DataFrame(
        scores[:], labels.key if isinstance(labels.key, np.ndarray) else labels.load(), names
    )


def new_scores(folder: UPath, m: int, width: int) -> Any:
    return saved.new_values(folder, (m, width), (min(m, max(1, saved.CHUNK // width)), width))


def _with_points(projection: Projection, points: Any) -> Projection:
    landmarks: Any = projection.map.features
    fitted = replace(projection.map, features=replace(landmarks, points=points))
    return replace(projection, map=fitted)
