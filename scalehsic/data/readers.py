"""Adapters that show an array outside memory as a table of (rows, columns).

Each has `shape`, `dtype` and `chunks`, and gives a NumPy block for a pair of slices.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scalehsic.arrays import Floats
from scalehsic.data.source import Source, Table
from scalehsic.errors import InputError


class Flattened:
    """An array of any rank as rows along one axis, with the other axes flattened in C order."""

    def __init__(self, array: Any, axis: int, chunks: Sequence[int], name: str) -> None:
        self.array, self.axis, self.name = array, axis, name
        self.cell_shape = tuple(n for k, n in enumerate(array.shape) if k != axis)
        self.shape = (array.shape[axis], prod(self.cell_shape))
        self.dtype = np.dtype(array.dtype)
        # A chunk's cells are consecutive columns only up to the first axis that it spans in part.
        others = [n for k, n in enumerate(chunks) if k != axis]
        first = next((k for k, n in enumerate(others) if n > 1), len(others) - 1)
        width = others[first] * prod(self.cell_shape[first + 1 :]) if others else 1
        self.chunks = (max(1, chunks[axis]), max(1, width))

    def __getitem__(self, key: tuple[slice, slice]) -> NDArray[Any]:
        rows, columns = key
        start, stop, _ = columns.indices(self.shape[1])
        parts = []
        for box in _boxes(self.cell_shape, start, stop):
            try:
                part = as_numpy(self.array[(*box[: self.axis], rows, *box[self.axis :])])
            except (RuntimeError, ValueError, EOFError) as error:  # what the codecs raise
                raise InputError(f"{self.name} is damaged and cannot be read: {error}") from error
            part = np.moveaxis(part, self.axis, 0)
            parts.append(part.reshape(len(part), -1))
        return parts[0] if len(parts) == 1 else np.hstack(parts)


def as_numpy(array: Any) -> NDArray[Any]:
    """The values of a NumPy, xarray or Dask array in memory, with NaN where they are masked."""
    array = array.data if hasattr(array, "dims") else array
    array = array.compute() if hasattr(array, "compute") else array
    if np.ma.is_masked(array):
        wider = np.result_type(array, np.float32) if array.dtype.kind in "fiub" else object
        array = array.astype(wider).filled(np.nan)
    return np.asarray(array)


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


class Transposed:
    """A source with its rows and columns exchanged."""

    dtype = np.dtype(np.float64)

    def __init__(self, source: Source) -> None:
        self.source, self.shape, self.chunks = source, source.shape[::-1], source.chunks[::-1]

    def __getitem__(self, key: tuple[slice, slice]) -> Floats:
        return self.source.read(key[1], key[0]).T


class Masked:
    """A table's values, with NaN in place of the given numbers and of the levels named `marks`."""

    def __init__(self, table: Table, numbers: Sequence[float], marks: Sequence[str]) -> None:
        self.values, self.shape = table.values, table.values.shape
        self.chunks = getattr(self.values, "chunks", self.shape)
        self.dtype = np.result_type(self.values.dtype, np.float32)
        with np.errstate(over="ignore"):  # -99.99 is another number in a column of float32
            self.numbers = [*numbers, *np.array(numbers, np.float32).tolist()]
        # Categories and dates are held as numbers of our own making, which `numbers` do not mean.
        self.codes = {
            j: [code for code, level in enumerate(table.levels.get(j, ())) if level in marks]
            for j in {*table.levels, *table.aside}
        }

    def __getitem__(self, key: tuple[slice, slice]) -> NDArray[Any]:
        block = np.array(self.values[key], self.dtype)
        missing, columns = np.isin(block, self.numbers), range(self.shape[1])[key[1]]
        for j in filter(columns.__contains__, self.codes):
            missing[:, j - columns.start] = np.isin(block[:, j - columns.start], self.codes[j])
        block[missing] = np.nan
        return block
