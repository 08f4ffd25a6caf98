"""Sparse tables in zarr, as bands of rows that are each compressed by column.

Bands can be written in one pass over a row-compressed file, and a block of columns is then one
short run of each band.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from upath import UPath

from scalehsic.arrays import Indices, pack
from scalehsic.data.positions import Index, runs
from scalehsic.data.store import GrowingArray, create_array, open_array
from scalehsic.errors import InputError

CHUNK = 2**17  # entries in a chunk: 1 MB at most, and far more than the cost of opening it
_RUN = 64  # scattered columns this close together are fetched in one read


class Bands:
    """A stored sparse table. `edges` are the rows at which its bands start and end."""

    def __init__(self, path: UPath, edges: list[int]) -> None:
        self.data, self.indices, self.indptr = (
            open_array(path / name) for name in ("data", "indices", "indptr")
        )
        self.edges = np.array(edges)
        self.shape = (edges[-1], self.indptr.shape[1] - 1)
        self.dtype = self.data.dtype
        width = CHUNK * self.shape[1] * (len(edges) - 1) // max(1, self.data.shape[0])
        self.chunks = (int(np.diff(edges).max()), max(1, width))

    def counts(self) -> Indices:
        """The number of stored entries in each column."""
        return np.asarray(np.diff(self.indptr[...]).sum(axis=0))

    def block(self, rows: Index, columns: Index) -> Any:
        """These rows and columns as a `csc_array`."""
        if not len(rows) or not len(columns):
            return sparse.csc_array((len(rows), len(columns)), dtype=self.dtype)
        wanted = np.arange(rows.start, rows.stop) if isinstance(rows, range) else np.sort(rows)
        cuts = np.searchsorted(wanted, self.edges)
        pointers = self.indptr[:, _ends(columns)[0] : _ends(columns)[1] + 2]
        parts = []
        for band in np.flatnonzero(np.diff(cuts)).tolist():
            picks = wanted[cuts[band] : cuts[band + 1]] - self.edges[band]
            parts.append(self._band(band, pointers[band], picks, columns))
        block = parts[0] if len(parts) == 1 else sparse.vstack(parts, format="csc")
        return block if isinstance(rows, range) else block[np.searchsorted(wanted, rows), :]

    def _band(self, band: int, pointers: NDArray[Any], rows: NDArray[Any], columns: Index) -> Any:
        height, first = self.edges[band + 1] - self.edges[band], _ends(columns)[0]
        parts, places = [], []
        for span, picks, place in runs(columns, max(_RUN, 8 * self.chunks[1])):
            indptr = pointers[span.start - first : span.stop - first + 1]
            entries = slice(int(indptr[0]), int(indptr[-1]))
            part = sparse.csc_array(
                (self.data[entries], self.indices[entries], (indptr - indptr[0]).astype(np.int32)),
                shape=(height, len(indptr) - 1),
            )
            part = part if isinstance(picks, slice) else part[:, picks]
            parts.append(part if np.array_equal(rows, np.arange(height)) else part[rows, :])
            places.append(place)
        block = parts[0] if len(parts) == 1 else sparse.hstack(parts, format="csc")
        return block if isinstance(columns, range) else block[:, np.argsort(np.hstack(places))]


class Compressed:
    """A CSR or CSC matrix whose three arrays lie in a file. It is only ever copied."""

    def __init__(self, arrays: Any, shape: tuple[int, int], by_row: bool) -> None:
        self.data, self.indices = arrays["data"], arrays["indices"]
        self.indptr = np.asarray(arrays["indptr"][...], dtype=np.int64)
        self.shape, self.chunks, self.by_row, self.dtype = shape, shape, by_row, self.data.dtype

    def bands(self, entries: int) -> Iterable[Iterable[Any]]:
        """The matrix in the form that `write_bands` takes, `entries` values at a time."""
        parts = (self._part(span) for span in pack(np.diff(self.indptr), entries))
        return ([part] for part in parts) if self.by_row else [parts]

    def whole(self) -> Any:
        """The matrix in memory, as a `csc_array`."""
        return self._part(slice(0, len(self.indptr) - 1))

    def _part(self, span: slice) -> Any:
        indptr = self.indptr[span.start : span.stop + 1]
        entries = slice(int(indptr[0]), int(indptr[-1]))
        arrays = (self.data[entries], self.indices[entries], indptr - indptr[0])
        part: Any
        if self.by_row:
            part = sparse.csr_array(arrays, shape=(len(indptr) - 1, self.shape[1]))
        else:
            part = sparse.csc_array(arrays, shape=(self.shape[0], len(indptr) - 1))
        try:
            part.check_format(full_check=True)  # a stray index would corrupt memory below
        except ValueError as error:
            raise InputError(f"The sparse matrix is damaged: {error}") from error
        part = part.tocsc()
        part.sum_duplicates()
        return part


def write_bands(path: UPath, bands: Iterable[Iterable[Any]], dtype: Any) -> list[int]:
    """Store bands, each given as CSC blocks from left to right. Returns their edges."""
    data = GrowingArray(path / "data", dtype, (CHUNK,), dimension_names=["entry"])
    indices = GrowingArray(path / "indices", np.int32, (CHUNK,), dimension_names=["entry"])
    edges, pointers, stored = [0], [], 0
    for band in bands:
        starts = [np.array([stored])]
        for block in band:
            data.append(block.data.astype(dtype, copy=False))
            indices.append(block.indices.astype(np.int32, copy=False))
            starts.append(stored + block.indptr[1:].astype(np.int64))
            stored += block.nnz
        pointers.append(np.concatenate(starts))
        edges.append(edges[-1] + int(block.shape[0]))
    data.close()
    indices.close()
    table = np.array(pointers)
    chunks = (len(table), min(table.shape[1], CHUNK // len(table)))
    names = ["band", "edge"]
    create_array(path / "indptr", table.shape, np.int64, chunks, dimension_names=names)[...] = table
    return edges


def _ends(index: Index) -> tuple[int, int]:
    return (index[0], index[-1]) if isinstance(index, range) else (index.min(), index.max())
