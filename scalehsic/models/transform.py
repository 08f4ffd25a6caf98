"""Scoring any number of new rows with a saved model, into a stored table."""

from dataclasses import dataclass
from typing import Any

from scalehsic.data import saved
from scalehsic.engine.job import Job
from scalehsic.errors import InputError
from scalehsic.models.model import Model, new_scores
from scalehsic.models.projection import project
from scalehsic.results.base import Result, load
from scalehsic.tables.stored import StoredTable, as_frame

_CSV_CELLS = 10**6  # up to which scores.csv is written too: about what a spreadsheet opens


@dataclass(frozen=True, eq=False)
class ScoredRows(StoredTable):
    """A model's scores of new rows. `data` reads them."""

    kind = "transform"
    model: str

    def describe(self) -> list[Any]:
        first = self.data.select(slice(0, 5), slice(0, 8))
        return [
            f"Scored {self.rows:,} rows with a {self.model} model. The first {first.shape[0]}:",
            as_frame(first),
        ]


def as_model(model: Any) -> Model:
    found = model if isinstance(model, Result) else load(model)
    if not isinstance(found, Model):
        raise InputError(
            f"The result of {found.kind} cannot score new rows. Give a model from kernel_cca, "
            "coco, supervised_pca or kernel_ica."
        )
    return found


def apply(job: Job, model: Model, views: Any, view: int | None, align: Any, out: Any) -> ScoredRows:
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
        project(job, pairs, new_scores(folder, m, len(names)))
        data = saved.finish(folder, "scores", names, [labels] if labels else [])
        if m * len(names) <= _CSV_CELLS:
            from scalehsic.data.tables import write_csv

            write_csv(as_frame(data), folder / "scores.csv")
        ScoredRows(m, len(names), data, model.kind).write(folder)
    result: ScoredRows = load(folder if out is None else out)
    return result
