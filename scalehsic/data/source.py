"""Labelled rows, read by block. Every kind of input becomes a `Source`."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scalehsic.arrays import Floats, Indices, Mask
from scalehsic.data.labels import LABELS, Grid, Labels, Names, Text
from scalehsic.data.positions import ALL, Index, Key, as_indexer, narrow, runs
from scalehsic.errors import InputError

PIECE = 2**20  # cells asked of a store at a time, unless one of its chunks is larger: 8 MB
EXACT = 2**52  # integers beyond this lose their differences as float64
_CACHED = "row_labels", "annotations"  # which are not sent to workers


@dataclass(frozen=True, eq=False)
class Table:
    """All that is known of one input. Columns are counted as they lie in `values`."""

    # A 2-D array or a CSC array in memory, or a reader with shape, dtype, chunks and 2-D slicing.
    values: Any
    names: Sequence[str] | None = None
    levels: Mapping[int, Sequence[str]] = field(default_factory=dict)  # of categorical columns
    # For categories that are stored as arbitrary numbers, these are the numbers, sorted.
    codes: Mapping[int, Floats] = field(default_factory=dict)
    labels: Labels | None = None
    grid: Grid | None = None
    sparse: bool = False
    identity: Callable[[], str] | None = None  # stands for content that is not in memory
    origin: str | None = None  # the path that it was opened from, or several, one a line
    aside: Mapping[int, str] = field(default_factory=dict)  # why a column is not picked by default
    faults: Mapping[int, str] = field(default_factory=dict)  # why a column cannot be picked
    notes: tuple[str, ...] = ()  # how the input was read, where that was a choice
    picked: bool = False  # whether the user named the columns, so that the rest need no remark
    default_index: bool = False  # whether it is a pandas object whose index counts from 0
    annotations: Callable[[], Source] | None = None  # opens a table about its rows, such as obs
    expression: bool = False  # whether the values measure genes, so that sequencing depth matters
    units: tuple[str, ...] = ()  # the annotations that name each row's unit, such as its member


class Source:
    """An immutable view of some rows and columns of a table."""

    def __init__(
        self, name: str, table: Table, rows: Index | None = None, columns: Index | None = None
    ) -> None:
        self.name, self.table = name, table
        m, d = table.values.shape
        self._rows = range(m) if rows is None else rows
        self._columns = range(d) if columns is None else columns
        self.shape = (len(self._rows), len(self._columns))
        self.sparse = table.sparse
        self.in_memory = not hasattr(table.values, "chunks")
        self._offsets = self._integer_offsets() if rows is None and columns is None else None

    def __repr__(self) -> str:
        return f"<Source {self.name}: {self.shape[0]:,} rows × {self.shape[1]:,} columns>"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.read(), dtype=dtype, copy=copy)

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key not in _CACHED}

    @property
    def chunks(self) -> tuple[int, int]:
        """The (rows, columns) that the store reads at once. For data in memory, that is all."""
        rows, columns = self.shape if self.in_memory else self.table.values.chunks
        return max(1, min(rows, self.shape[0])), max(1, min(columns, self.shape[1]))

    @property
    def origin(self) -> str | None:
        """The path or URL that it was opened from, if any."""
        return self.table.origin

    @property
    def positions(self) -> Index:
        """Where this view's columns lie in the table."""
        return self._columns

    @property
    def columns(self) -> Sequence[str]:
        names = self.table.names
        return Names(str if names is None else names.__getitem__, self._columns)

    @cached_property
    def categorical(self) -> Mask:
        """Whether each column holds categories."""
        if not self.table.levels:
            return np.zeros(self.shape[1], dtype=bool)
        mask = np.zeros(self.table.values.shape[1], dtype=bool)
        mask[list(self.table.levels)] = True
        return mask[as_indexer(self._columns)]

    def levels(self, column: int) -> Sequence[str]:
        """The names of a categorical column's codes."""
        return self.table.levels[int(self._columns[column])]

    @property
    def labels(self) -> Labels | None:
        """The row labels, not yet loaded."""
        labels = self.table.labels
        return labels if labels is None or self.has_all_rows else labels.select(self._rows)

    @property
    def has_all_rows(self) -> bool:
        """Whether its rows are the table's, in their order."""
        return isinstance(self._rows, range) and len(self._rows) == self.table.values.shape[0]

    @cached_property
    def row_labels(self) -> Text | None:
        """The row labels as text, (rows,)."""
        labels = self.labels
        return None if labels is None else labels.load()

    @cached_property
    def annotations(self) -> Source | None:
        """What the input says of these rows outside its matrix, with every column."""
        opener = self.table.annotations
        return None if opener is None else opener().widened().select(self._rows)

    @property
    def timed(self) -> bool:
        """Whether the row labels are dates or times, in order."""
        labels = self.labels
        return labels is not None and labels.timed

    @property
    def grid(self) -> Grid | None:
        """The grid that the columns lie on, if they are the cells of a field."""
        grid = self.table.grid
        return grid and replace(grid, cells=narrow(grid.cells, as_indexer(self._columns)))

    def remarks(self) -> list[str]:
        """Sentences on how the input was read, and on the columns that were not taken as data."""
        aside = {j: why for j, why in self.table.aside.items() if j not in self._columns}
        aside = {j: why for j, why in aside.items() if why == LABELS or not self.table.picked}
        return [*self.table.notes, *aside_remarks(self.table.names or (), aside)]

    def select(self, rows: Key | None = None, columns: Key | None = None) -> Source:
        """A lazy view of some rows and columns."""
        picked = narrow(self._rows, rows), narrow(self._columns, columns)
        return self._view(self.name, self.table, *picked)

    def widened(self) -> Source:
        """The same rows, with every column of the table."""
        return self._view(self.name, self.table, self._rows, None)

    def described(self, name: str | None = None, **changes: Any) -> Source:
        """The same cells under another name, or with fields of the table replaced."""
        table = replace(self.table, **changes) if changes else self.table
        return self._view(name or self.name, table, self._rows, self._columns)

    def _view(self, name: str, table: Table, rows: Index, columns: Index | None) -> Source:
        view = Source(name, table, rows, columns)
        view._offsets = self._offsets  # finding them again would read the whole table
        return view

    def read(self, rows: Key = ALL, columns: Key = ALL) -> Floats:
        """A float64 block, (rows, columns), in which gaps are NaN and categories count from 0.

        It may be a view of the user's own array, so never write to it.
        """
        row_index, column_index = narrow(self._rows, rows), narrow(self._columns, columns)
        if self.sparse:
            block = self._read_sparse(row_index, column_index).toarray()
        else:
            block = self._as_float(self._gather(row_index, column_index), column_index)
            if self.table.values.dtype.kind == "f" and np.count_nonzero(np.isinf(block)):
                row, column = np.argwhere(np.isinf(block))[0]
                raise self._infinite(row_index[row], column_index[column])
        return self._recoded(block, column_index) if self.table.codes else block

    def values_of(self, column: int) -> NDArray[Any]:
        """One column's numbers or, if it holds categories, their names, (rows,)."""
        values = self.read(columns=[column])[:, 0]
        if not self.categorical[column]:
            return values
        codes = np.nan_to_num(values, nan=-1).astype(int)
        return np.array([*self.levels(column), ""], dtype=object).take(codes)

    def read_sparse(self, rows: Key = ALL, columns: Key = ALL) -> Any:
        """A block of a sparse source as a float64 `csc_array` with sorted indices."""
        if self.table.codes:
            from scipy.sparse import csc_array

            return csc_array(self.read(rows, columns))
        return self._read_sparse(narrow(self._rows, rows), narrow(self._columns, columns))

    def nonzeros(self) -> Indices:
        """For a sparse source, each column's stored entries, over all the table's rows."""
        values = self.table.values
        counts: Indices = np.diff(values.indptr) if self.in_memory else values.counts()
        return counts[as_indexer(self._columns)]

    def fingerprint(self) -> str:
        """A digest that changes with the content. A store's is taken without reading it all."""
        table, values = self.table, self.table.values
        identity = table.identity and table.identity()
        digest = hashlib.sha256(repr((values.shape, identity, sorted(table.levels))).encode())
        for index in (self._rows, self._columns):
            digest.update(repr(index).encode() if isinstance(index, range) else index.tobytes())
        if identity is None:
            parts = (values.data, values.indices, values.indptr) if self.sparse else (values,)
            for part in parts:
                step = max(1, PIECE * len(part) // max(1, part.size))
                for start in range(0, len(part), step):
                    digest.update(part[start : start + step].tobytes())
            labels: Any = table.labels and table.labels.key
            labels = (
                table.labels.load().tolist()
                if table.labels and not isinstance(labels, str)
                else labels
            )
            names = table.names and list(table.names)
            digest.update(repr((str(values.dtype), names, labels)).encode())
            for j in sorted(table.levels):
                digest.update(repr(list(table.levels[j])).encode())
        return digest.hexdigest()[:32]

    def _gather(self, rows: Index, columns: Index) -> NDArray[Any]:
        """The cells as they are stored, fetched in pieces that follow the store's chunks."""
        values = self.table.values
        if self.in_memory:
            return _pick(values, as_indexer(rows), as_indexer(columns))
        chunk_rows, chunk_columns = values.chunks
        width = chunk_columns * max(1, PIECE // (chunk_rows * chunk_columns))
        width = min(width, chunk_columns * -(-max(1, len(columns)) // chunk_columns))
        height = chunk_rows * max(1, PIECE // (chunk_rows * width))
        # Casting piece by piece keeps one copy of the block in memory, not two.
        dtype = values.dtype if self._offsets is not None else np.float64
        block = np.empty((len(rows), len(columns)), dtype)
        column_runs = list(runs(columns, width))
        for row_span, row_picks, row_places in runs(rows, height):
            for column_span, column_picks, column_places in column_runs:
                piece = _pick(values[row_span, column_span], row_picks, column_picks)
                if isinstance(row_places, slice) or isinstance(column_places, slice):
                    block[row_places, column_places] = piece
                else:
                    block[np.ix_(row_places, column_places)] = piece
        return block

    def _read_sparse(self, rows: Index, columns: Index) -> Any:
        values = self.table.values
        if not self.in_memory:
            block = values.block(rows, columns)
        elif isinstance(rows, range) and isinstance(columns, range):
            block = values[as_indexer(rows), as_indexer(columns)]
        else:
            block = values[:, as_indexer(columns)][as_indexer(rows), :]
        block = block.astype(np.float64, copy=False)
        block.sort_indices()
        if np.isinf(block.data).any():
            cell = np.flatnonzero(np.isinf(block.data))[0]
            column = np.searchsorted(block.indptr, cell, side="right") - 1
            raise self._infinite(rows[block.indices[cell]], columns[column])
        return block

    def _integer_offsets(self) -> NDArray[np.uint64] | None:
        """The least value of each column of huge integers, and 0 for the others."""
        values = self.table.values
        if values.dtype.kind not in "iu" or values.dtype.itemsize < 8 or self.sparse:
            return None
        if 0 in values.shape:
            return None
        huge = np.abs(np.asarray(values[:1, :])[0].astype(np.float64)) > EXACT
        if not huge.any():
            return None
        step = max(1, PIECE // values.shape[1])
        starts = range(0, values.shape[0], step)
        least = np.min([values[start : start + step, :].min(axis=0) for start in starts], axis=0)
        return np.where(huge, least, 0).astype(np.uint64)

    def _as_float(self, block: NDArray[Any], columns: Index) -> Floats:
        if self._offsets is None:
            return block.astype(np.float64, copy=False)
        offsets = self._offsets[as_indexer(columns)]
        # Unsigned differences wrap, and so are exact even across the whole range of int64.
        return np.where(offsets != 0, block.astype(np.uint64) - offsets, block.astype(np.float64))

    def _recoded(self, block: Floats, columns: Index) -> Floats:
        block = block.copy()
        for place in np.flatnonzero(np.isin(columns, list(self.table.codes))):
            column = block[:, place]
            codes = np.searchsorted(self.table.codes[int(columns[place])], column)
            block[:, place] = np.where(np.isnan(column), np.nan, codes)
        return block

    def _infinite(self, row: Any, column: Any) -> InputError:
        name = str(column) if self.table.names is None else self.table.names[int(column)]
        return InputError(
            f"{self.name}: column {name!r} is infinite in row {row} (counting from 0). "
            "Replace it with a number, or with NaN or an empty cell to leave the row out."
        )


def remarks_on(sources: Sequence[Source]) -> list[str]:
    """The remarks on a task's inputs, each under its input's name if there are several."""
    if len(sources) == 1:
        return sources[0].remarks()
    return [f"{source.name}: {remark}" for source in sources for remark in source.remarks()]


def aside_remarks(names: Sequence[str], aside: Mapping[int, str]) -> list[str]:
    """Sentences that name every column in `aside`, one sentence for each reason."""
    sentences = []
    for why in dict.fromkeys(aside.values()):
        first, *more = (repr(names[j]) for j in aside if aside[j] == why)
        subject = "The first column" if first == "'unnamed 1'" else f"Column {first}"
        if why == LABELS:
            sentences.append(f"{subject} labels the rows.")
        else:
            others = f" So {'are' if more[1:] else 'is'} {', '.join(more)}." if more else ""
            sentences.append(f"{subject} is left out: {why}.{others}")
    return sentences


def _pick(array: Any, rows: Any, columns: Any) -> NDArray[Any]:
    both = not isinstance(rows, slice) and not isinstance(columns, slice)
    picked: NDArray[Any] = array[np.ix_(rows, columns)] if both else array[rows, columns]
    return picked
