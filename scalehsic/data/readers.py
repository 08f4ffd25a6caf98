"""Adapters that show an array outside memory as a table of (rows, columns).

Each has `shape`, `dtype` and `chunks`, and gives a NumPy block for a pair of slices.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scalehsic.arrays import Floats, Mask
from scalehsic.data.positions import overlaps
from scalehsic.data.source import Source, Table
from scalehsic.errors import InputError

_HOLLOW_SIZE = 2**30  # bytes. Less than this is quickly read, even if it is all fill values.
_HOLLOW_RATIO = 10**5  # Zstandard shrinks even a constant array only about 30,000 times.
_ANY_BUDGET = 2**26  # bytes that can be spared whatever the memory setting


class Flattened:
    """An array of any rank as rows along some axes, with the others flattened in C order."""

    def __init__(
        self, array: Any, axes: int | Sequence[int], chunks: Sequence[int] | None, name: str
    ) -> None:
        """Without `chunks`, the array is contiguous in C order."""
        self.array, self.name, self.dtype = array, name, np.dtype(array.dtype)
        rows = [axes] if isinstance(axes, int) else list(axes)
        sides = rows, [k for k in range(len(array.shape)) if k not in rows]
        self.order = [*sides[0], *sides[1]]
        self.shapes = [tuple(array.shape[k] for k in side) for side in sides]
        self.shape = (prod(self.shapes[0]), prod(self.shapes[1]))
        self.chunk_bytes = self.dtype.itemsize * prod(chunks) if chunks else 0
        chunks = chunks or (1, *array.shape[1:])
        height, width = (_span([chunks[k] for k in s], [array.shape[k] for k in s]) for s in sides)
        self.chunks = (height, width)

    def __getitem__(self, key: tuple[slice, slice]) -> NDArray[Any]:
        rows, columns = (
            list(_boxes(shape, *part.indices(prod(shape))[:2]))
            for shape, part in zip(self.shapes, key, strict=True)
        )
        parts = [[self._box(down, across) for across in columns] for down in rows]
        return parts[0][0] if len(rows) == len(columns) == 1 else np.block(parts)

    def _box(self, down: tuple[slice, ...], across: tuple[slice, ...]) -> NDArray[Any]:
        box = dict(zip(self.order, (*down, *across), strict=True))
        try:
            part = as_numpy(self.array[tuple(box[k] for k in sorted(box))]).transpose(self.order)
        except InputError:
            raise
        except (RuntimeError, ValueError, EOFError) as error:  # what the codecs raise
            raise InputError(f"{self.name} is damaged and cannot be read: {error}") from error
        return part.reshape(prod(part.shape[: len(down)]), -1)


def _span(chunks: Sequence[int], shape: Sequence[int]) -> int:
    """A chunk's cells are consecutive only up to the first axis that it spans in part."""
    first = next((k for k, n in enumerate(chunks) if n > 1), len(chunks) - 1)
    return max(1, chunks[first] * prod(shape[first + 1 :])) if chunks else 1


def refuse_hollow(name: str, declared: int, stored: Callable[[], int]) -> None:
    """Refuse an input that declares far more bytes than the `stored()` ones can stand for."""
    if declared > _HOLLOW_SIZE and declared > _HOLLOW_RATIO * (size := stored()):
        raise InputError(
            f"{name} declares {declared / 1e9:,.0f} GB of values but holds only {size:,} bytes. "
            "Its chunks were never written, or were lost: write or copy it again."
        )


def refuse_large_chunks(source: Source, budget: int) -> None:
    """Refuse a source whose chunks cannot be decoded in `budget` bytes, before one is read."""
    size = getattr(source.table.values, "chunk_bytes", 0)
    if 2 * size > max(budget, _ANY_BUDGET):  # as it is stored, and as it is decoded
        raise InputError(
            f"{source.name} has chunks of {size / 1e6:,.0f} MB, and reading one takes twice that. "
            f"The memory setting leaves {budget / 1e6:,.0f} MB. Raise memory, or store it in "
            "smaller chunks."
        )


def as_numpy(array: Any) -> NDArray[Any]:
    """The values of a NumPy, xarray or Dask array in memory, with NaN where they are masked."""
    array = array.data if hasattr(array, "isel") else array
    if hasattr(array, "compute"):
        array = array.compute(scheduler="synchronous" if _in_a_task() else None)
    if np.ma.is_masked(array):
        wider = np.result_type(array, np.float32) if array.dtype.kind in "fiub" else object
        array = array.astype(wider).filled(np.nan)
    return np.asarray(array)


def _in_a_task() -> bool:
    """Whether this is a Dask worker, where waiting on other tasks could take the last thread."""
    with suppress(KeyError, ValueError):
        return sys.modules["distributed"].get_worker() is not None
    return False


def _boxes(shape: tuple[int, ...], start: int, stop: int) -> Iterator[tuple[slice, ...]]:
    """The few boxes that cover the flat positions from `start` to `stop`, in order."""
    if not shape:
        yield ()
        return
    inner = prod(shape[1:])
    while start < stop:
        slab, offset = divmod(start, inner)
        whole = 0 if offset else (stop - start) // inner
        if whole:
            yield (slice(slab, slab + whole), *(slice(None) for _ in shape[1:]))
            start += whole * inner
        else:
            end = min(inner, offset + stop - start)
            yield from ((slice(slab, slab + 1), *box) for box in _boxes(shape[1:], offset, end))
            start += end - offset


def condensed(source: Source, values: Any) -> Table:
    """A table of `values`, which hold just a view's cells, with the view's names and labels."""
    table = source.table

    def moved(entries: Mapping[int, Any]) -> dict[int, Any]:
        found = np.flatnonzero(np.isin(source.positions, list(entries))) if entries else ()
        return {int(j): entries[int(source.positions[j])] for j in found}

    return replace(
        table,
        values=values,
        names=None if table.names is None else source.columns,
        levels=moved(table.levels),
        codes={},
        labels=source.labels,
        grid=source.grid,
        aside={} if table.picked else moved(table.aside),  # lest a picked column be set aside again
        faults=moved(table.faults),
        annotations=table.annotations and partial(getattr, source, "annotations"),
    )


class View:
    """A source as the values of another table."""

    def __init__(self, source: Source) -> None:
        self.source, self.shape, self.chunks = source, source.shape, source.chunks
        self.dtype = np.result_type(source.table.values.dtype, np.float32)
        self.chunk_bytes = getattr(source.table.values, "chunk_bytes", 0)

    def __getitem__(self, key: tuple[slice, slice]) -> NDArray[Any]:
        return self.source.read(*key)


class Transposed(View):
    """A source with its rows and columns exchanged."""

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.shape, self.chunks = self.shape[::-1], self.chunks[::-1]

    def __getitem__(self, key: tuple[slice, slice]) -> Floats:
        return self.source.read(key[1], key[0]).T


class Stacked:
    """Readers one below another or, along `axis` 1, side by side."""

    def __init__(self, parts: Sequence[Any], axis: int = 0) -> None:
        self.parts, self.axis = parts, axis
        self.edges = np.cumsum([0, *(part.shape[axis] for part in parts)]).tolist()
        m, d = parts[0].shape
        self.shape = (m, self.edges[-1]) if axis else (self.edges[-1], d)
        self.dtype = np.result_type(*{part.dtype for part in parts})
        self.chunks = parts[0].chunks
        self.chunk_bytes = max(getattr(part, "chunk_bytes", 0) for part in parts)

    def __getitem__(self, key: tuple[slice, slice]) -> NDArray[Any]:
        blocks = [
            self.parts[k][(key[0], span) if self.axis else (span, key[1])]
            for k, span in overlaps(self.edges, key[self.axis])
        ]
        return np.asarray(blocks[0]) if len(blocks) == 1 else np.concatenate(blocks, self.axis)


class Corrected:
    """A table's values, with some categories renumbered and some numbers made missing."""

    def __init__(self, values: Any, renumbered: Mapping[int, Any] | None = None) -> None:
        self.values, self.shape = values, values.shape
        self.chunks = getattr(values, "chunks", self.shape)
        self.dtype = np.result_type(values.dtype, np.float32)
        self.chunk_bytes = getattr(values, "chunk_bytes", 0)
        self.renumbered = dict(renumbered or {})  # for a column, the new code of each old one
        self.missing: dict[float, Mask] = {}  # for a number, the columns in which it means that

    def __getitem__(self, key: tuple[slice, slice]) -> Floats:
        block, columns = np.array(self.values[key], self.dtype), range(self.shape[1])[key[1]]
        for number, where in self.missing.items():
            block[(block == np.float64(number)) & where[key[1]]] = np.nan
        for j in filter(columns.__contains__, self.renumbered):
            renumber(block[:, j - columns.start], self.renumbered[j])
        return block


def renumber(column: Floats, codes: Any) -> None:
    """Replace each code of a categorical column by its entry in `codes`. Gaps stay."""
    column[:] = np.append(codes, np.nan)[np.nan_to_num(column, nan=-1).astype(np.intp)]
