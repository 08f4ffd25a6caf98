"""Two-dimensional faces for arrays that are not in memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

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
                part = np.asarray(self.array[(*box[: self.axis], rows, *box[self.axis :])])
            except (RuntimeError, ValueError, EOFError) as error:  # what the codecs raise
                raise InputError(f"{self.name} is damaged and cannot be read: {error}") from error
            part = np.moveaxis(part, self.axis, 0)
            parts.append(part.reshape(len(part), -1))
        return parts[0] if len(parts) == 1 else np.hstack(parts)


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


class Turned:
    """A source with its rows and columns exchanged."""

    dtype = np.dtype(np.float64)

    def __init__(self, source: Any) -> None:
        self.source, self.shape, self.chunks = source, source.shape[::-1], source.chunks[::-1]

    def __getitem__(self, key: tuple[slice, slice]) -> Any:
        return self.source.read(key[1], key[0]).T


class NpyFile:
    """A .npy file, mapped anew for each block so that its pages do not pile up in memory."""

    def __init__(self, path: str) -> None:
        self.path = path
        array = np.load(path, mmap_mode="r", allow_pickle=False)
        self.shape, self.dtype, self.fortran = array.shape, array.dtype, np.isfortran(array)

    def __getitem__(self, key: tuple[slice, ...]) -> NDArray[Any]:
        return np.array(np.load(self.path, mmap_mode="r", allow_pickle=False)[key])
