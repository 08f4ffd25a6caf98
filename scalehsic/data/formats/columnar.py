"""What the readers of text, Parquet and frames share: the roles of columns, and where rows go.

Such a reader is a function of a `Sink`. It appends blocks of float64 rows, closes the sink, and
then tells it what it has learnt of each column.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import IntEnum, auto
from typing import Any, Protocol

import numpy as np
from upath import UPath

from scalehsic.arrays import Floats
from scalehsic.data import deferred, saved
from scalehsic.data.labels import LABELS, Labels, is_id_name
from scalehsic.data.source import EXACT, Source, Table
from scalehsic.data.store import GrowingArray
from scalehsic.data.totals import refuse_totals
from scalehsic.data.work import Changed, Work
from scalehsic.files import remove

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


class _TooLarge(Exception):
    pass


class MemorySink:
    """A sink that holds up to `limit` cells in memory."""

    def __init__(self, limit: float = np.inf) -> None:
        self.blocks: list[Floats] = []
        self.room = limit

    def append(self, block: Floats) -> None:
        self.blocks.append(block)
        self.room -= block.size
        if self.room < 0:
            raise _TooLarge

    def close(self) -> Floats:
        return self.blocks[0] if len(self.blocks) == 1 else np.concatenate(self.blocks)

    def finish(self, name: str, table: Table, labels: Iterable[Labels]) -> Source:
        parts = list(labels)
        table = replace(table, labels=Labels.joined(parts) if parts else None)
        refuse_totals(name, table)
        return Source(name, table)


class _ZarrSink:
    """A sink that writes one block to a stored table while the next is being parsed."""

    def __init__(self, path: UPath, width: int, budget: int, writer: ThreadPoolExecutor) -> None:
        self.path, self.writer = path, writer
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


def gather(
    name: str, width: int, read: Callable[[Sink], Source], small: bool, key: Callable[[], str]
) -> Source:
    """Read a file of `width` columns into memory or, if it is large, arrange to copy it to zarr.

    A file that seems `small` is tried in memory first. `key` gives the name of the copy.
    """
    if small:
        with suppress(_TooLarge):
            return read(MemorySink(deferred.SMALL))
    return deferred.Deferred(_Stream(name, width, read, key))


class _Stream(deferred.Ingestion):
    """The ingestion of files that can only be read from the top."""

    def __init__(
        self, name: str, width: int, read: Callable[[Sink], Source], key: Callable[[], str]
    ) -> None:
        super().__init__(name, key())
        self.width, self.read, self.current_key = width, read, key

    def write(self, path: UPath, work: Work, earlier: UPath | None = None) -> Source:
        with ThreadPoolExecutor(1) as writer:
            source = self.read(_ZarrSink(path, self.width, work.budget, writer))
        if self.current_key() != self.key:
            remove(path)
            raise Changed.file(self.name)
        return source
