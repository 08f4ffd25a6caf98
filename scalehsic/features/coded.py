"""Single columns as a feature map: each value's code looks its features up in a small table.

This is the fast form of a factor. A cell takes two bytes, and columns that have the same ties, as
all columns without ties do, share one table and one summary.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from scalehsic.arrays import Codes, Floats, Indices, Singles, cut
from scalehsic.features.factor import (
    Factor,
    Features,
    assemble,
    axes_of,
    condition,
    count_rows,
    owners,
)
from scalehsic.features.nuisance import Block, Nuisance
from scalehsic.features.tables import ColumnTables
from scalehsic.native.jit import compiled
from scalehsic.nulls import summary


@dataclass(frozen=True)
class Coded:
    """A `FeatureSource` of some columns of a table. One that was left out has no axes."""

    codes: Any  # the whole table's columns × rows, in memory or not; 0 is a missing value
    places: Indices  # where these columns lie in it
    table: Singles  # a column for each code, and a row for each distinct axis and set of marks
    rank: Indices
    # For each axis:
    table_rows: Indices
    emphasis: Floats
    steps: Floats
    # For each column:
    marks: Indices  # its row of unusual values, or -1 for the last row, which is all 0
    depth_marks: Indices  # and likewise its row of depths in the tails
    log_floor: Floats

    @classmethod
    def of(cls, columns: Sequence[ColumnTables | None], counts: Indices, parts: int) -> "Coded":
        """The map, without codes, of columns that have `counts` (columns × codes) of each code."""
        from scipy.special import gammaln

        tables = [[c.kernel.table, *c.parts] if c else [np.empty((0, 0))] * parts for c in columns]
        rank = np.array([[len(table) for table in each] for each in tables]).T.copy()
        table = np.zeros((rank.sum() + 2 * len(columns) + 1, counts.shape[1]), np.float32)
        emphasis, steps, marks = (
            np.ones(rank.sum()),
            np.zeros(rank.sum()),
            np.full((2, len(columns)), -1),
        )
        starts = (np.cumsum(rank) - rank.ravel()).reshape(rank.shape)
        for v, column in enumerate(columns):
            if column is None:
                continue
            used = np.flatnonzero(counts[v, 1:]) + 1
            for start, values in zip(starts[:, v], tables[v], strict=True):
                table[start : start + len(values), used] = values
            first = slice(starts[0, v], starts[0, v] + rank[0, v])
            emphasis[first], steps[first] = column.kernel.emphasis, column.kernel.steps
            for k, values in enumerate((column.unusual, column.depths)):
                if values.any():
                    marks[k, v] = rank.sum() + 2 * v + k
                    table[marks[k, v], used] = values
        # The tests are two-sided, so an ordering and its reverse give the same statistic.
        ties = gammaln(counts[:, 1:] + 1.0).sum(axis=1)
        floor = np.minimum(ties - gammaln(counts[:, 1:].sum(axis=1) + 1.0) + math.log(2), 0)
        places, rows = np.arange(len(columns)), np.arange(rank.sum())
        return cls(None, places, table, rank, rows, emphasis, steps, marks[0], marks[1], floor)

    def take(self, variables: Indices) -> "Coded":
        axes = axes_of(self.rank, variables)
        taken: dict[str, Any] = {"rank": self.rank.take(variables, axis=1)}
        taken |= {name: getattr(self, name)[axes] for name in ("table_rows", "emphasis", "steps")}
        by_column = "places", "marks", "depth_marks", "log_floor"
        return replace(self, **taken, **{n: getattr(self, n)[variables] for n in by_column})

    def fetch(self, rows: slice = slice(None)) -> Codes:
        """These columns' codes, as columns × rows."""
        first, last = self.places.min(), self.places.max()
        if last - first > 16 * len(self.places):
            return np.array([self.codes[place, rows] for place in self.places])
        codes: Codes = self.codes[first : last + 1, rows][self.places - first]
        return codes

    def holding(self, codes: Codes) -> "Coded":
        """The same map on other codes, which have a row for each of these columns."""
        return replace(self, codes=codes, places=np.arange(len(codes)))

    def read(self, rows: slice, step: int) -> Iterator[Features]:
        codes = self.fetch(rows)
        return (self.expand(np.ascontiguousarray(codes[:, r])) for r in cut(codes.shape[1], step))

    def expand(self, codes: Codes) -> Features:
        """The features of some codes."""
        values, columns = (
            _gather(self.table, self.table_rows, owners(self.rank), codes),
            np.arange(len(codes)),
        )
        unusual, depths = (
            _gather(self.table, rows, columns, codes) if rows.max() >= 0 else None
            for rows in (self.marks, self.depth_marks)
        )
        return Features(values, None if codes.all() else codes > 0, unusual, depths)


def coded_factor(
    patterns: Coded, counts: Indices, which: Indices, codes: Any, places: Indices, model: Nuisance
) -> Factor:
    """The factor of the columns at `places` in `codes`, each of which has one of the `patterns`.

    If the rows are all alike, the summaries follow from the `counts` of the patterns' codes alone.
    """
    if not model.plain:
        return condition(replace(patterns.take(which), codes=codes, places=places), model)
    every_code = np.tile(np.arange(counts.shape[1], dtype=np.uint16), (len(counts), 1))
    block, weights = patterns.expand(every_code), (counts * (every_code > 0)).astype(float)
    totals = summary.add_up(block.values, patterns.rank, weights)
    counted = count_rows(block, weights, None, 1)
    factor = assemble(patterns, model, None, totals, counted).take(which)
    return replace(factor, features=replace(patterns.take(which), codes=codes, places=places))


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


@compiled("f4[:, ::1](f4[:, ::1], i8[::1], i8[::1], u2[:, ::1])")
def _gather(table: Singles, rows: Indices, owner: Indices, codes: Codes) -> Singles:
    out = np.empty((len(rows), codes.shape[1]), np.float32)
    for k in range(len(out)):
        entries, column, row = table[rows[k]], codes[owner[k]], out[k]
        for i in range(len(row)):
            row[i] = entries[column[i]]
    return out
