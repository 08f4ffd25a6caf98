"""What the readers of text, Parquet and frames share: the roles of columns, and where rows go.

Such a reader is a function of a `Sink`. It appends blocks of float64 rows, closes the sink, and
then tells it what it has learnt of each column.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from enum import IntEnum, auto
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
from upath import UPath

from scalehsic.arrays import Floats
from scalehsic.data import deferred, saved
from scalehsic.data.labels import LABELS, Labels, is_id_name
from scalehsic.data.readers import Flattened, renumber
from scalehsic.data.source import EXACT, Source, Table
from scalehsic.data.store import GrowingArray, open_array
from scalehsic.data.totals import refuse_totals
from scalehsic.data.work import Changed, Work
from scalehsic.files import remove, write_whole

Arrow = Any  # an Arrow array or table. pyarrow has no type annotations.

# A file's column with more different values than this is an identifier. They take about 30 MB.
MAX_LEVELS = 250_000


class Claim(IntEnum):
    """A column's claim to label the rows. The first here is the strongest."""

    CHOSEN = auto()  # by the user, or by having no name
    DATES = auto()
    REPEATED_DATES = auto()
    TEXT = auto()
    NUMBERS = auto()


@dataclass(frozen=True)
class ColumnInfo:
    """What reading showed of a column. A column of plain numbers leaves all of it unset."""

    levels: Sequence[str] | None = None  # if it holds categories
    aside: str | None = None  # why it is data only when it is picked by name
    fault: str | None = None  # why it cannot be picked
    claim: Claim | None = None


def too_many_levels() -> str:
    return f"it has over {MAX_LEVELS:,} different values, so it is an identifier"


def not_data(name: str, column: str, why: str) -> str:
    """The fault of a column whose values were not kept."""
    return (
        f"{name}: column {column!r} is not data: {why}. "
        "To use it as categories, name it in categorical (--categorical)."
    )


def are_ids(numbers: Arrow) -> bool:
    """Whether the numbers at the top of a column are whole, are mostly there, and never repeat."""
    numbers = numbers[:MAX_LEVELS]
    present = numbers.drop_null().to_numpy()
    if present.dtype.kind == "f":
        present = present[~np.isnan(present)]
        if ((present != present.round()) | (abs(present) > EXACT)).any():
            return False
    return len(np.unique(present)) == len(present) > max(1, len(numbers) / 2)


def label_column(names: Sequence[str], infos: Mapping[int, ColumnInfo]) -> int | None:
    """The column with the best claim to label the rows. Of equals, it is the first."""
    claims = [(info.claim, j) for j, info in infos.items() if info.claim]
    if any(claim >= Claim.TEXT and is_id_name(names[j]) for claim, j in claims):
        claims = [(claim, j) for claim, j in claims if claim != Claim.REPEATED_DATES]
    return min(claims)[1] if claims else None


def table_of(
    values: Any, names: Sequence[str], infos: Mapping[int, ColumnInfo], label: int | None
) -> Table:
    """The table with these columns, of which the one at `label` labels the rows."""
    ordered = sorted(infos.items())
    aside = {j: info.aside for j, info in ordered if info.aside}
    return Table(
        values,
        names,
        {j: info.levels for j, info in ordered if info.levels is not None},
        aside=aside if label is None else aside | {label: LABELS},
        faults={j: info.fault for j, info in ordered if info.fault},
    )


class Sink(Protocol):
    """Where a reader puts the rows of a table."""

    def append(self, block: Floats) -> None:
        """Take the next rows, (rows, columns)."""

    def close(self) -> Any:
        """All the rows, as a NumPy or zarr array that the reader may still correct."""

    def finish(self, name: str, table: Table, labels: Iterable[Labels]) -> Source:
        """The finished source. `labels` are those of consecutive runs of rows, if it has any."""


class TooLarge(Exception):
    """A `MemorySink` is full."""


class MemorySink:
    """A sink that holds up to `limit` cells in memory."""

    def __init__(self, limit: float = np.inf) -> None:
        self.blocks: list[Floats] = []
        self.room = limit

    def append(self, block: Floats) -> None:
        self.blocks.append(block)
        self.room -= block.size
        if self.room < 0:
            raise TooLarge

    def close(self) -> Floats:
        return self.blocks[0] if len(self.blocks) == 1 else np.concatenate(self.blocks)

    def finish(self, name: str, table: Table, labels: Iterable[Labels]) -> Source:
        parts = list(labels)
        table = replace(table, labels=Labels.joined(parts) if parts else None)
        refuse_totals(name, table)
        return Source(name, table)


class ZarrSink:
    """A sink that writes one block to a stored table while the next is being parsed."""

    def __init__(self, path: UPath, width: int, budget: int) -> None:
        self.path, self.writer = path, ThreadPoolExecutor(1)
        self.writing: Future[None] | None = None
        chunks, options = saved.column_chunks(width, budget), saved.by_column()
        self.values = GrowingArray(path / "values", np.float64, chunks, **options)

    def append(self, block: Floats) -> None:
        self._wait()
        self.writing = self.writer.submit(self.values.append, block)

    def close(self) -> Any:
        self._wait()
        self.values.close()
        return self.values.array

    def finish(self, name: str, table: Table, labels: Iterable[Labels]) -> Source:
        return saved.finish(self.path, name, table.names, labels, table)

    def _wait(self) -> None:
        if self.writing:
            self.writing.result()


class Stream(deferred.Ingestion):
    """The ingestion of a table of `width` columns that can only be read from the top."""

    def __init__(
        self, name: str, width: int, read: Callable[[Sink], Source], key: Callable[[], str]
    ) -> None:
        super().__init__(name, key())
        self.width, self.read, self.current_key = width, read, key

    def write(self, path: UPath, work: Work, earlier: UPath | None = None) -> Source:
        sink = ZarrSink(path, self.width, work.budget)
        with sink.writer:
            source = self.read(sink)
        if self.current_key() != self.key:
            remove(path)
            raise Changed.file(self.name)
        return source


@dataclass(frozen=True)
class Whole:
    """What the stored pieces of one table have in common."""

    name: str
    fields: Sequence[str]
    chunks: tuple[int, int]
    codes: Mapping[str, Callable[[Arrow], Floats]]  # of some of a categorical field's levels


@dataclass(frozen=True)
class StoredPiece:
    """A run of rows that was stored with its own columns and levels, read with the whole's."""

    whole: Whole
    path: UPath
    rows: int
    fields: Sequence[str]
    levels: Callable[[], Mapping[str, Arrow]]

    dtype = np.dtype(np.float64)

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows, len(self.whole.fields)

    @property
    def chunks(self) -> tuple[int, int]:
        return self.whole.chunks

    def __getitem__(self, key: tuple[slice, slice]) -> Floats:
        rows, fields = key[0], self.whole.fields[key[1]]
        own = {field: j for j, field in enumerate(self.fields)}
        places = {k: own[field] for k, field in enumerate(fields) if field in own}
        shape = len(range(self.rows)[rows]), len(fields)
        if not places:
            return np.full(shape, np.nan)
        first, last = min(places.values()), max(places.values())
        array = open_array(self.path / "values")  # each time, so that a lost piece is an error
        block: Floats = Flattened(array, 0, array.chunks, self.whole.name)[rows, first : last + 1]
        if list(self.fields[first : last + 1]) != list(fields):
            stored, block = block, np.full(shape, np.nan)
            block[:, list(places)] = stored[:, [j - first for j in places.values()]]
        coded = [k for k in places if fields[k] in self.whole.codes]
        levels = self.levels() if coded else {}
        for k in coded:
            if fields[k] in levels:  # or else it has no value here
                renumber(block[:, k], self.whole.codes[fields[k]](levels[fields[k]]))
        return block


def write_lists(path: UPath, lists: Mapping[str, Arrow], facts: object) -> None:
    """Store some arrays of any lengths, and some plain values, in one file."""
    columns = {name: pa.ListArray.from_arrays([0, len(a)], a) for name, a in lists.items()}
    table, sink = pa.table(columns, metadata={"facts": json.dumps(facts)}), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    write_whole(path, sink.getvalue().to_pybytes())


def read_lists(path: UPath) -> tuple[dict[str, Arrow], Any]:
    table = pa.ipc.open_stream(path.read_bytes()).read_all()
    lists = {name: table[name].chunk(0).values for name in table.schema.names}
    return lists, json.loads(table.schema.metadata[b"facts"])
