"""Sparse tables in zarr, as bands of rows that are each compressed by column.

Bands can be written in one pass over a row-compressed file, and a block of columns is then one
short run of each band.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from upath import UPath

from scalehsic.arrays import Indices, cut, pack
from scalehsic.data.positions import ALL, Index, runs
from scalehsic.data.source import Source
from scalehsic.data.store import GrowingArray, create_array, open_array
from scalehsic.data.work import Work
from scalehsic.errors import InputError

CHUNK = 2**17  # entries in a chunk: 1 MB at most, and far more than the cost of opening it
_BYTES_AN_ENTRY = 64  # with its copies while it is sorted by column
_BAND_ENTRIES = 2**24  # the most in one band, however large the budget
_TALLEST = 2**20  # rows in one band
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


class StackedBands:
    """Stored sparse tables, one below another."""

    def __init__(self, parts: Sequence[Bands]) -> None:
        self.parts, self.edges = parts, np.cumsum([0, *(part.shape[0] for part in parts)])
        self.shape, self.chunks = (int(self.edges[-1]), parts[0].shape[1]), parts[0].chunks
        self.dtype = np.result_type(*(part.dtype for part in parts))

    def counts(self) -> Indices:
        return np.asarray(sum(part.counts() for part in self.parts))

    def block(self, rows: Index, columns: Index) -> Any:
        wanted = np.sort(rows) if not isinstance(rows, range) else np.arange(rows.start, rows.stop)
        each = np.split(wanted, np.searchsorted(wanted, self.edges[1:-1]))
        triples = zip(self.parts, each, self.edges, strict=False)
        block = sparse.vstack([p.block(own - at, columns) for p, own, at in triples], format="csc")
        return block if isinstance(rows, range) else block[np.searchsorted(wanted, rows), :]


class Compressed:
    """A CSR or CSC matrix whose three arrays lie in a file. It is only ever copied."""

    def __init__(self, arrays: Any, shape: tuple[int, int], by_row: bool) -> None:
        self.data, self.indices = arrays["data"], arrays["indices"]
        self.indptr = arrays["indptr"]
        self.shape, self.chunks, self.by_row, self.dtype = shape, shape, by_row, self.data.dtype

    def spans(self, entries: int) -> list[tuple[slice, int]]:
        """Runs of its rows, or columns, that hold up to `entries` values, and how many each has."""
        found = []
        for lines in cut(self.indptr.shape[0] - 1, _TALLEST):
            counts = np.diff(self.indptr[lines.start : lines.stop + 1])
            for span in pack(counts, entries):
                shifted = slice(lines.start + span.start, lines.start + span.stop)
                found.append((shifted, int(counts[span].sum())))
        return found

    def whole(self) -> Any:
        """The matrix in memory, as a `csc_array`."""
        return self.part(slice(0, self.indptr.shape[0] - 1))

    def part(self, span: slice) -> Any:
        """A run of its rows, or columns, as a `csc_array`."""
        indptr = np.asarray(self.indptr[span.start : span.stop + 1], np.int64)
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


def save_bands(source: Source, path: UPath, dtype: Any, work: Work) -> list[int]:
    """Store a sparse source, and return its bands' edges. A task writes each band of a CSR file."""
    values, entries = (
        source.table.values,
        min(max(1, work.budget // _BYTES_AN_ENTRY), _BAND_ENTRIES),
    )
    edges, bands = [0, source.shape[0]], list[tuple[Callable[[slice], Any], list[slice], int]]()
    if not isinstance(values, Compressed):
        counts = source.nonzeros()
        bands = [(partial(source.read_sparse, ALL), pack(counts, entries), int(counts.sum()))]
    elif values.by_row:
        spans = values.spans(entries)
        edges = [0, *(span.stop for span, _ in spans)]
        bands = [(values.part, [span], count) for span, count in spans]
    else:
        bands = [(values.part, [span for span, _ in values.spans(entries)], values.data.shape[0])]
    # Each band starts a chunk, so that no two tasks write to the same one.
    starts = np.cumsum([0, *(-(-count // CHUNK) * CHUNK for *_, count in bands)]).tolist()
    for name, kind in (("data", dtype), ("indices", np.int32)):
        create_array(path / name, (starts[-1],), kind, (CHUNK,), dimension_names=["entry"])
    task = partial(_write_band, path, bands[0][0])
    keys = [(spans, start) for (_, spans, _), start in zip(bands, starts, strict=False)]
    table = np.array(work.map("Ingesting", task, keys))
    chunks = (len(table), min(table.shape[1], CHUNK // len(table)))
    names = ["band", "edge"]
    create_array(path / "indptr", table.shape, np.int64, chunks, dimension_names=names)[...] = table
    return edges


def _write_band(
    path: UPath, read: Callable[[slice], Any], band: tuple[Sequence[slice], int]
) -> Indices:
    """Store the CSC blocks of a band, from left to right. Returns where each column starts."""
    spans, stored = band
    data, indices = (GrowingArray.at(path / name, stored) for name in ("data", "indices"))
    starts = [np.array([stored])]
    for block in map(read, spans):
        data.append(block.data.astype(data.dtype, copy=False))
        indices.append(block.indices.astype(np.int32, copy=False))
        starts.append(stored + block.indptr[1:].astype(np.int64))
        stored += block.nnz
    data.close()
    indices.close()
    return np.concatenate(starts)


def _ends(index: Index) -> tuple[int, int]:
    return (index[0], index[-1]) if isinstance(index, range) else (index.min(), index.max())
