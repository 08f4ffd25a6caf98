"""The rows that every variable has, in tables that are cheap to read by block."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scalehsic.arrays import Floats, Indices, Mask, Rows, cut
from scalehsic.data.source import Source, Table
from scalehsic.data.store import tiles
from scalehsic.engine.job import Job, State
from scalehsic.errors import InputError
from scalehsic.kernels.gram import PANEL

_RUN = 2**16  # rows between the running counts of a `Kept`
_SCANNED = 2**19  # cells that are searched for gaps at a time


def cells(job: Job) -> int:
    """How many cells to read at once. Decoding, checking and scaling each make a copy."""
    return job.budget // 48


@dataclass(frozen=True)
class Kept:
    """Which rows are complete, at a bit a row."""

    bits: NDArray[np.uint8]
    before: Indices  # how many are kept before each run of rows, and in all

    @classmethod
    def of(cls, bits: NDArray[np.uint8]) -> "Kept":
        runs = range(0, len(bits), _RUN // 8)
        counts = [np.count_nonzero(np.unpackbits(bits[i : i + _RUN // 8])) for i in runs]
        return cls(bits, np.cumsum([0, *counts]))

    def __len__(self) -> int:
        return int(self.before[-1])

    def within(self, rows: slice) -> tuple[Mask, slice]:
        """Which of some rows are complete, and their numbers among the complete ones.

        The rows must start at a multiple of 65,536.
        """
        marks = np.unpackbits(self.bits[rows.start // 8 :], count=rows.stop - rows.start) > 0
        first = int(self.before[rows.start // _RUN])
        return marks, slice(first, first + int(marks.sum()))

    def positions(self, rows: Rows) -> Indices:
        """Where the given complete rows lie among all rows."""
        wanted = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else rows
        runs, found = np.searchsorted(self.before, wanted, "right") - 1, np.empty_like(wanted)
        for run in np.unique(runs):
            kept = np.flatnonzero(np.unpackbits(self.bits[run * _RUN // 8 :][: _RUN // 8]))
            found[runs == run] = run * _RUN + kept[wanted[runs == run] - self.before[run]]
        return found


@dataclass(frozen=True)
class Complete:
    """A source's complete rows, indexed like an array."""

    source: Source
    kept: Kept | None

    @property
    def shape(self) -> tuple[int, int]:
        rows, columns = self.source.shape
        return rows if self.kept is None else len(self.kept), columns

    def __getitem__(self, key: Rows | tuple[Rows, slice]) -> Floats:
        rows, columns = key if isinstance(key, tuple) else (key, slice(None))
        return self.source.read(rows if self.kept is None else self.kept.positions(rows), columns)


def complete_rows(job: Job, sources: Sequence[Source], least: int) -> tuple[list[Any], Kept | None]:
    """Each source's complete rows, as an array if it is small, and which rows those are."""
    total = sources[0].shape[0]
    for source in sources:
        if source.shape[1] == 0:
            raise InputError(f"{source.name} has no columns.")
    small = min(2**22, cells(job) // len(sources))
    tables = [s.read() if total * s.shape[1] <= small else _staged(job, s) for s in sources]
    missing = [_missing(job, table) for table in tables]
    kept = None
    if any(bits is not None for bits in missing):
        bits = ~np.bitwise_or.reduce([bits for bits in missing if bits is not None])
        bits[-1] &= 0xFF << -total % 8 & 0xFF
        kept = Kept.of(bits)
    if (m := total if kept is None else len(kept)) < least:
        raise InputError(_too_few(sources, m, least))
    picks = slice(None) if kept is None or total > small else kept.positions(slice(None))
    return [Complete(t, kept) if isinstance(t, Source) else t[picks] for t in tables], kept


def _too_few(sources: Sequence[Source], m: int, least: int) -> str:
    names, total = " and ".join(source.name for source in sources), sources[0].shape[0]
    if m == total:
        return f"At least {least} rows are needed, and {names} have {m}."
    message = (
        f"At least {least} rows are needed, and only {m} of the {total:,} rows of {names} have no "
        "missing value."
    )
    for source in sources:
        share = np.isnan(source.read(slice(0, max(1, 2**20 // source.shape[1])))).mean(axis=0)
        if share.max() > 0.5:
            column = source.columns[int(share.argmax())]
            return f"{message} Drop the emptiest columns, such as {column!r} of {source.name}."
    return message


def _staged(job: Job, source: Source) -> Source:
    """The source, or a copy if its chunks would be decoded many times over, or are tiny."""
    (m, d), (height, width) = source.shape, source.chunks
    wasteful = width > 2 * PANEL or height * min(d, PANEL) > cells(job)
    if source.in_memory or not (wasteful or height * width < 2**10):
        return source
    width = min(d, PANEL)
    return Source(source.name, Table(retiled(job, source, (min(m, 2**18 // width), width))))


def retiled(job: Job, source: Source, chunks: tuple[int, int]) -> Any:
    """A scratch copy of a table's values, in other chunks."""
    copy = job.array("retiled", source.shape, np.float64, chunks)
    blocks = list(tiles(source.shape, source.chunks, chunks, job.budget))
    job.run(f"Retiling {source.name}", partial(_copy, source, copy), blocks)
    return copy


def _copy(source: Source, target: Any, block: tuple[slice, slice]) -> None:
    target[block] = source.read(*block)


def _missing(job: Job, table: Source | Floats) -> NDArray[np.uint8] | None:
    """A bit for each row that lacks a value, or None if none does."""
    if isinstance(table, np.ndarray):
        gaps = np.isnan(table)
        return np.packbits(gaps.any(axis=1)) if np.count_nonzero(gaps) else None
    chunks = (1, 1) if table.in_memory else table.chunks
    unit = (chunks[0] if chunks[0] % 8 == 0 else 8, chunks[1])  # so that blocks start on a byte
    blocks = list(tiles(table.shape, chunks, unit, min(job.budget, 2**28)))
    runs = job.fold(f"Checking {table.name}", partial(_scan, table), blocks, _either)
    if not runs:
        return None
    bits = np.zeros(-(-table.shape[0] // 8), np.uint8)
    for first, run in runs.items():
        bits[int(first) :][: len(run)] = run
    return bits


def _scan(source: Source, block: tuple[slice, slice]) -> State:
    """A block's bits, if it has any gap, under the number of their first byte."""
    part, height = source.select(*block), 1 if source.in_memory else source.chunks[0]
    runs = cut(part.shape[0], height * max(1, _SCANNED // (height * part.shape[1])))
    gaps = np.concatenate([_has_gap(part.read(rows)) for rows in runs])
    return {str(block[0].start // 8): np.packbits(gaps)} if gaps.any() else {}


def _has_gap(values: Floats) -> Mask:
    gaps = np.isnan(values)
    return np.asarray(gaps.any(axis=1)) if gaps.any() else np.zeros(len(gaps), bool)


def _either(total: State, part: State) -> State:
    return total | {first: bits | total.get(first, 0) for first, bits in part.items()}
