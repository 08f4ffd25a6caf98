"""How an input will be read."""

from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from scalehsic.arrays import pack
from scalehsic.data.gaps import telling_gaps
from scalehsic.data.labels import LABELS
from scalehsic.data.source import Source
from scalehsic.data.store import tiles
from scalehsic.engine.job import Job, State
from scalehsic.results.base import Result

_SHOWN = 20  # columns that are printed
_BLOCK_BYTES, _BLOCK_ENTRIES = 2**27, 2**22  # of a dense and a sparse block: within any budget
_SECONDS_A_CELL = 5e-9


@dataclass(frozen=True, eq=False)
class Inspection(Result):
    """`features` has a row for each column: its kind, missing values, range and levels."""

    kind = "inspect"

    name: str
    rows: int
    columns: int
    categorical: int
    missing: int
    empty: int
    constant: int
    sparse: bool
    timed: bool
    labels: list[str] | None  # the first two and the last
    grid: dict[str, int] | None
    notes: list[str]
    features: pd.DataFrame

    def describe(self) -> list[Any]:
        labels = "none: rows are matched by position"
        if self.labels:
            labels = f"{', '.join(self.labels[:-1])} ... {self.labels[-1]}"
            labels += " (times, in order)" if self.timed else ""
        missing = f"{self.missing:,} cells ({self.missing / max(1, self.rows * self.columns):.1%})"
        kinds = f"{self.columns - self.categorical:,} numeric, {self.categorical:,} categorical"
        facts = [
            ("Rows (samples)", f"{self.rows:,}"),
            ("Columns (features)", f"{self.columns:,}: {kinds}{'; sparse' if self.sparse else ''}"),
            ("Row labels", labels),
            ("Missing", missing if self.missing else "none"),
        ]
        if self.grid:
            facts.append(("Grid", " × ".join(f"{n:,} {dim}" for dim, n in self.grid.items())))
        if self.empty or self.constant:
            facts.append(("Uninformative", f"{self.empty:,} empty, {self.constant:,} constant"))
        shown = self.features.head(_SHOWN).copy()
        for bound in ("least", "most"):
            shown[bound] = ["" if np.isnan(value) else f"{value:.6g}" for value in shown[bound]]
        more = [f"... and {self.columns - _SHOWN:,} more columns."] if self.columns > _SHOWN else []
        shown = shown if shown["levels"].any() else shown.drop(columns="levels")
        return [self.name, *facts, *self.notes, shown, *more]


def survey(job: Job, source: Source) -> Inspection:
    """Count each column's missing values and find its range, in one pass over the source."""
    m, d = source.shape
    unit = (1, 1) if source.in_memory else source.chunks
    blocks = list(tiles((m, d), source.chunks, unit, _BLOCK_BYTES))
    if source.sparse:
        blocks = [(slice(None), span) for span in pack(source.nonzeros(), _BLOCK_ENTRIES)]
    job.expect(m * d * _SECONDS_A_CELL, blocks=len(blocks))
    found = {"missing": np.zeros(d, int), "least": np.full(d, np.nan), "most": np.full(d, np.nan)}
    runs = job.fold("inspect", partial(_measure, source), blocks if m else [], _merge)
    for first, run in runs.items():
        for column, values in zip(found.values(), run, strict=True):
            column[int(first) :][: len(values)] = values
    coded = source.categorical
    features = pd.DataFrame(
        {
            "column": list(source.columns),
            "kind": np.where(coded, "category", "number").astype(object),
            "missing": found["missing"],
            "least": np.where(coded, np.nan, found["least"]),
            "most": np.where(coded, np.nan, found["most"]),
            "levels": [_levels(source, j) if coded[j] else "" for j in range(d)],
        }
    )
    ends = source.select(sorted({0, min(1, m - 1), m - 1}) if m else []).row_labels
    grid = source.grid
    return Inspection(
        source.name,
        m,
        d,
        categorical=int(coded.sum()),
        missing=int(found["missing"].sum()),
        empty=int((found["missing"] == m).sum()),
        constant=int((found["least"] == found["most"]).sum()),
        sparse=source.sparse,
        timed=source.timed,
        labels=None if ends is None else ends.tolist(),
        grid=dict(zip(grid.dims, grid.shape, strict=True)) if grid else None,
        notes=source.remarks() + telling_gaps([source]) + _advice(source),
        remarks=[],  # they are among the notes
        features=features,
    )


def _advice(source: Source) -> list[str]:
    """A hint for a tall table of numbers with named rows, which is how genes are often saved."""
    m, d = source.shape
    genes_as_rows = source.labels and not source.timed and not source.categorical.any()
    if genes_as_rows and m > 1000 and m > 20 * d > 100 and LABELS in source.table.aside.values():
        return ["If the rows are features, such as genes, open it with transpose (--transpose)."]
    return []


def _levels(source: Source, j: int) -> str:
    levels = source.levels(j)
    shown = ", ".join(level[:16] for level in islice(levels, 3))
    return f"{len(levels):,}: {shown}{', ...' if len(levels) > 3 else ''}"


def _measure(source: Source, block: tuple[slice, slice]) -> State:
    """The missing values, least and most of each column of a block, under its first column."""
    if source.sparse:
        cells = source.read_sparse(*block)
        counted = np.concatenate([[0], np.cumsum(np.isnan(cells.data))])
        missing = np.diff(counted[cells.indptr])
        least, most = (bound(axis=0).toarray() for bound in (cells.nanmin, cells.nanmax))
    else:
        cells = source.read(*block)
        missing = np.isnan(cells).sum(axis=0)
        least, most = np.fmin.reduce(cells, axis=0), np.fmax.reduce(cells, axis=0)
    return {str(block[1].start): np.array([missing, least, most])}


def _merge(total: State, part: State) -> State:
    for first, new in part.items():
        if (old := total.get(first)) is not None:
            new = np.array([old[0] + new[0], np.fmin(old[1], new[1]), np.fmax(old[2], new[2])])
        total[first] = new
    return total
