"""Single columns as a feature map: each value's code looks its features up in a small table.

This is the fast form of a factor. A cell takes two bytes, and columns that have the same ties, as
all columns without ties do, share one table and one summary. A set of columns has a line of
codes for each of its axes, as `sets` describes.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from scalehsic.arrays import Codes, Floats, Indices, Singles, cut, starts_of
from scalehsic.features.factor import (
    Factor,
    Features,
    assemble,
    axes_of,
    count_rows,
    owners,
)
from scalehsic.features.nuisance import Block, Nuisance
from scalehsic.features.tables import ColumnTables
from scalehsic.native.cells import each_cell
from scalehsic.native.gpu import namespace_of, on_gpu
from scalehsic.native.lanes import aligned
from scalehsic.nulls import summary
from scalehsic.nulls.mixture import WAVES

Batch = tuple[Indices, ColumnTables]  # some columns, and their tables


@dataclass(frozen=True)
class Coded:
    """A `FeatureSource` of some columns of a table. One that was left out has no axes."""

    codes: Any  # the whole table's columns × rows, in memory or not; 0 is a missing value
    places: Indices  # where these columns lie in it
    table: Singles  # a column for each code, and a row for each distinct axis and set of marks
    rank: Indices
    # For each axis:
    table_rows: Indices
    lines: Indices  # where its own codes lie, if it belongs to a set; and otherwise -1
    emphasis: Floats
    tilts: Indices
    # For each column:
    marks: Indices  # its row of unusual values, or -1 for the last row, which is all 0
    depth_marks: Indices  # and likewise its row of depths in the tails
    log_floor: Floats

    @classmethod
    def of(cls, batches: Sequence[Batch], counts: Indices, parts: int) -> "Coded":
        """The map, without codes, of columns that have `counts` (columns × codes) of each code."""
        from scipy.special import gammaln

        rank, marks = np.zeros((parts, len(counts)), np.int64), np.full((2, len(counts)), -1)
        for columns, found in batches:
            rank[0, columns], rank[1 : len(found.parts) + 1, columns] = (
                found.kernel.rank,
                found.rank,
            )
        axes, starts = int(rank.sum()), starts_of(rank.ravel())[:-1].reshape(rank.shape)
        width = 1 + max((found.unusual.shape[1] for _, found in batches), default=0)
        table = np.zeros((axes + 2 * len(counts) + 1, max(width, counts.shape[1])), np.float32)
        emphasis, tilts = np.ones(axes), np.full(axes, -1)
        for columns, found in batches:
            codes = slice(1, 1 + found.unusual.shape[1])
            for part, values in reversed(list(enumerate([found.kernel.table, *found.parts]))):
                held = np.arange(values.shape[1]) < rank[part, columns, None]
                rows = (starts[part, columns, None] + np.arange(values.shape[1]))[held]
                table[rows, codes] = values[held]
            emphasis[rows] = found.kernel.emphasis[held]
            for k in range(found.tilted):
                tilts[starts[WAVES, columns[rank[WAVES, columns] > 0]] + k] = k
            for k, values in enumerate((found.unusual, found.depths)):
                marks[k, columns] = np.where(values.any(axis=1), axes + 2 * columns + k, -1)
                table[axes + 2 * columns + k, codes] = values
        # The tests are two-sided, so an ordering and its reverse give the same statistic.
        ties = gammaln(counts[:, 1:] + 1.0).sum(axis=1)
        floor = np.minimum(ties - gammaln(counts[:, 1:].sum(axis=1) + 1.0) + math.log(2), 0)
        by_axis = np.arange(axes), np.full(axes, -1), emphasis, tilts
        return cls(None, np.arange(len(counts)), table, rank, *by_axis, marks[0], marks[1], floor)

    def take(self, variables: Indices) -> "Coded":
        axes = axes_of(self.rank, variables)
        by_axis = "table_rows", "lines", "emphasis", "tilts"
        taken: dict[str, Any] = {"rank": self.rank.take(variables, axis=1)}
        taken |= {name: getattr(self, name)[axes] for name in by_axis}
        by_column = "places", "marks", "depth_marks", "log_floor"
        return replace(self, **taken, **{n: getattr(self, n)[variables] for n in by_column})

    def fetch(self, rows: slice = slice(None)) -> Codes:
        """These columns' codes, as columns × rows, followed by the lines of the sets' axes."""
        own, lines = self._lines(self.places, rows), self.lines[self.lines >= 0]
        return np.vstack([own, self._lines(lines, rows)]) if len(lines) else own

    def _lines(self, places: Indices, rows: slice) -> Codes:
        first, last = places.min(), places.max()
        if last - first > 16 * len(places):
            return np.array([self.codes[place, rows] for place in places])
        codes: Codes = self.codes[first : last + 1, rows][places - first]
        return codes

    def holding(self, codes: Codes | None) -> "Coded":
        """The same map on other codes, which are laid out as `fetch` gives them."""
        count, in_sets = len(self.places), self.lines >= 0
        lines = np.where(in_sets, count + np.cumsum(in_sets) - 1, -1)
        return replace(self, codes=codes, places=np.arange(count), lines=lines)

    def read(self, rows: slice, step: int) -> Iterator[Features]:
        codes = self.fetch(rows)
        return (self.expand(np.ascontiguousarray(codes[:, r])) for r in cut(codes.shape[1], step))

    def expand(self, codes: Codes) -> Features:
        """The features of some fetched codes."""
        owner, own, in_sets = owners(self.rank), codes[: len(self.places)], self.lines >= 0
        lines = np.where(in_sets, self.holding(None).lines, owner) if in_sets.any() else owner
        values, present = _gather(self.table, self.table_rows, lines, codes), own > 0
        if in_sets.any():
            values[in_sets] *= present[owner[in_sets]]
        unusual, depths = (
            _gather(self.table, rows, np.arange(len(own)), own) if rows.max() >= 0 else None
            for rows in (self.marks, self.depth_marks)
        )
        return Features(values, None if present.all() else present, unusual, depths, own)


def factor_by_counts(patterns: Coded, counts: Indices, model: Nuisance) -> Factor:
    """The factor of columns on rows that are all alike, from the `counts` of their codes alone."""
    every_code = np.tile(np.arange(counts.shape[1], dtype=np.uint16), (len(counts), 1))
    block, weights = patterns.expand(every_code), (counts * (every_code > 0)).astype(float)
    totals = summary.add_up(block.values, patterns.rank, weights)
    return assemble(patterns, model, None, totals, count_rows(block, weights, None, 1))


def values_at(factor: Factor, rows: Indices) -> Singles:
    """A factor of coded columns on scattered rows of a table short enough to read whole."""
    assert isinstance(factor.features, Coded)
    block = factor.features.expand(factor.features.fetch().take(rows, axis=1))
    if factor.fit is not None:
        stretch = factor.nuisance.at(slice(0, factor.nuisance.m))[rows]
        factor.fit.subtract(
            Block(block.values, block.present, stretch), owners(factor.features.rank)
        )
    return block.values


def _gather(table: Singles, rows: Indices, owner: Indices, codes: Codes) -> Singles:
    empty = namespace_of(table).empty if on_gpu(table) else aligned
    out: Singles = empty((len(rows), codes.shape[1]), np.float32)
    _look_up(out, table, rows % len(table), owner, codes)
    return out


@each_cell("f4[:, ::1], f4[:, ::1], i8[::1], i8[::1], u2[:, ::1]")
def _look_up(
    k: int, i: int, out: Singles, table: Singles, rows: Indices, owner: Indices, codes: Codes
) -> None:
    out[k, i] = table[np.uint64(rows[k]), codes[np.uint64(owner[k]), i]]
