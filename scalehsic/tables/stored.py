"""Results that are themselves a stored table, and `ingest`, which makes one from a file."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

from upath import UPath

from scalehsic.data.deferred import Deferred
from scalehsic.data.open import opened
from scalehsic.data.request import Request, pick
from scalehsic.data.saved import SCRATCH, open_saved, record_of, save_source, save_sources
from scalehsic.data.source import Source
from scalehsic.data.work import BUDGET
from scalehsic.engine.job import Job
from scalehsic.files import locate, names_in, remove
from scalehsic.results.base import Result, load


@dataclass(frozen=True, eq=False)
class StoredTable(Result):
    """A result whose folder is a zarr group, so that its path can be given as data."""

    rows: int
    columns: int
    data: Source = field(metadata={"stored": False})

    def write(self, folder: UPath) -> None:
        if record_of(folder) is None:
            save_source(self.data, folder, BUDGET)
        super().write(folder)

    @classmethod
    def read(cls, folder: UPath, **extra: Any) -> Self:
        return super().read(folder, data=pick(Request(), open_saved(folder)), **extra)


@dataclass(frozen=True, eq=False)
class Ingested(StoredTable):
    """A copy of an input. `data` reads it."""

    kind = "ingest"

    def describe(self) -> list[Any]:
        return [f"Stored {self.rows:,} rows × {self.columns:,} columns in {self.data.name}."]


def as_frame(source: Source) -> Any:
    """A small numeric source as a DataFrame, with any row labels as its first column."""
    import pandas as pd

    frame = pd.DataFrame(source.read(), columns=list(source.columns))
    if source.labels is not None:
        frame.insert(0, source.labels.name or "row", source.row_labels, allow_duplicates=True)
    return frame


def store(job: Job, data: Any, out: Any) -> Ingested:
    """Copy `data` to a stored table at `out`."""
    source = opened(data, "x")
    direct = isinstance(source, Deferred) and source.request.takes_all  # then one copy is enough
    if direct:
        job.call.inputs["x"] = source
    else:
        (source,) = job.open({"x": source})
    job.expect(0.0)
    with job.output(out) as folder:
        for left in names_in(folder):  # by an interrupted copy, which cannot be continued
            remove(folder / left)
        work = job.lend()
        if job.runtime.workdir is None:  # a temporary folder may be small, or on this machine only
            work = replace(work, workdir=lambda: folder / SCRATCH)
        if isinstance(source, Deferred):
            copy = source.view(source.ingestion.write(folder, work, locate(out)))
        else:
            (copy,) = save_sources([(source, folder)], work)
        remove(folder / SCRATCH)
        Ingested(*copy.shape, copy, remarks=job.call.remarks or copy.remarks()).write(folder)
    result: Ingested = load(out)
    return result
