"""Some features' factors, as tables indexed by their codes, and the rows that they expand to."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from scalehsic.arrays import Codes, Floats, Groups, Indices, Singles
from scalehsic.native.jit import compiled
from scalehsic.nulls import atoms, hybrid, summary
from scalehsic.screening import factor

# A feature's table has a column for each code, and these two rows after its factor's.
RANKS, UNUSUAL = 0, 1
SQUARED_AXES = 12  # with missing values, FᵀF on the shared rows is summed for this many axes


class Feature(NamedTuple):
    """One row of a panel, as `Panel` describes it, with a table of its own."""

    table: Singles
    means: Singles
    unit: float
    step: float
    usual: int
    rest: float
    sums: Floats
    spectrum: Floats
    profile: Floats
    rows: Floats
    unusual: Floats
    traces: Floats
    covs: Floats


def feature(fitted: factor.Factor, counts: Indices, ordered: bool = True) -> Feature:
    """A feature on all its rows. `counts` is by code, and the factor is on the codes in use."""
    used = np.flatnonzero(counts[1:]) + 1
    weights, rank = counts[used].astype(np.float64), len(fitted.table)
    n, table = weights.sum(), np.zeros((rank + 2, len(counts)), np.float32)
    sums, spectrum, usual, unusual = np.zeros(8), np.zeros(hybrid.LEADING), 0, 0.0
    if rank:
        ranks = factor.mid_ranks(weights) - (n + 1) / (2 * n)
        table[:rank, used] = fitted.table
        table[rank + RANKS, used] = ranks / np.sqrt(weights @ ranks**2) if ordered else 0
        if weights.max() >= atoms.LUMP * n:
            usual, unusual = int(used[weights.argmax()]), n - weights.max()
            table[rank + UNUSUAL, used] = used != usual
        sums = hybrid.invariants(fitted.table.T, weights)
        spectrum[:rank] = fitted.table[: hybrid.LEADING] ** 2 @ weights
    rest = float(((fitted.table[SQUARED_AXES:] ** 2 @ weights) ** 2).sum()) if rank else 0.0
    profile = hybrid.profile(sums, spectrum, max(n, hybrid.MIN_ROWS))
    by_group = np.array([n]), np.array([unusual]), sums[:1], np.zeros((1, 0, 0))
    means = np.zeros((rank, 1), np.float32)
    return Feature(
        table, means, fitted.unit, fitted.step, usual, rest, sums, spectrum, profile, *by_group
    )


def within(whole: Feature, codes: Codes, groups: summary.Grouping) -> Feature:
    """The feature centred inside each group."""
    sums, spectrum, rows, means, traces, covs = summary.summarise_column(
        whole.table[:-2], codes, *groups
    )
    unusual = np.zeros(len(rows))
    if whole.usual:
        flags = whole.table[UNUSUAL - 2].take(codes.take(groups.order))
        unusual = np.add.reduceat(flags, groups.bounds[:-1], dtype=np.float64)
    return whole._replace(
        means=np.ascontiguousarray(means.T, np.float32),
        sums=sums,
        spectrum=spectrum,
        profile=hybrid.profile(sums, spectrum, len(codes)),
        rows=rows,
        unusual=unusual,
        traces=traces,
        covs=covs,
    )


@dataclass(frozen=True)
class Panel:
    """Features side by side. One of rank 0 has been left out."""

    skips_zeros: ClassVar[bool] = True  # whether the CPU's own products apply, or only BLAS's

    tables: Singles  # every table, flattened; features with the same ties share one
    means: Singles  # every factor's axes × groups
    # The rest have a row for each feature.
    offset: Indices  # where its table starts
    size: Indices  # its table's columns
    rank: Indices
    axis: Indices  # where its rows of `means` start
    unit: Floats  # HKH = unit · FFᵀ
    step: Floats  # of which its factor's entries are multiples, or 0
    usual: Indices  # the code that most rows have, or 0
    rest: Floats  # the part of tr A² that lies past the SQUARED_AXES
    sums: Floats
    spectrum: Floats
    profile: Floats
    rows: Floats  # from here on, by group: rows present,
    unusual: Floats  # those without the usual code,
    traces: Floats  # the factor's sum of squares,
    covs: Floats  # and FᵀF of its leading axes

    @classmethod
    def of(cls, features: Sequence[Feature]) -> Self:
        tables = {id(f.table): f.table for f in features}
        places = dict(zip(tables, _starts([t.size for t in tables.values()]), strict=False))
        rank = np.array([len(f.table) - 2 for f in features])
        return cls(
            np.concatenate([table.ravel() for table in tables.values()]),
            np.concatenate([f.means for f in features]),
            np.array([places[id(f.table)] for f in features]),
            np.array([f.table.shape[1] for f in features]),
            rank,
            _starts(rank)[:-1],
            *map(np.array, list(zip(*features, strict=True))[2:]),
        )

    def __len__(self) -> int:
        return len(self.rank)

    def __getitem__(self, features: slice | Indices) -> Self:
        each = {k: v[features] for k, v in vars(self).items() if k not in ("tables", "means")}
        return replace(self, **each)

    @property
    def starts(self) -> Indices:
        """Where each feature's axes begin among the expanded rows."""
        return _starts(self.rank)

    def factors(self, codes: Codes, groups: Groups = None) -> Singles:
        """Axes × rows, centred and 0 where missing."""
        owner, axis, places = self._axes()
        values = self._gather(places, owner, codes)
        if groups is not None:
            self._centre(values, self.means[self.axis[owner] + axis], owner, codes, groups)
        return values

    def usual_values(self) -> Singles:
        """Each axis at its feature's usual code."""
        owner, _, places = self._axes()
        return self.tables.take(places + self.usual[owner])

    def extra(self, codes: Codes, row: int) -> Singles:
        """Features × rows of RANKS (centred, of unit length) or UNUSUAL (0 or 1)."""
        places = self.offset + (self.rank + row) * self.size
        return self._gather(places, np.arange(len(self)), codes)

    def present(self, codes: Codes) -> Singles:
        return (codes > 0).astype(np.float32)

    def moments(self, factors: Singles) -> Singles:
        """For each feature: the sum of its squares, its axes, and its leading axes' products."""
        out = np.empty((moment_rows(self.rank).sum(), factors.shape[1]), np.float32)
        _fill_moments(factors, self.starts, out)
        return out

    def _axes(self) -> tuple[Indices, Indices, Indices]:
        """Each axis's feature, its number in that feature, and where its row of the table is."""
        owner = np.repeat(np.arange(len(self)), self.rank)
        axis = np.arange(len(owner)) - self.starts[owner]
        return owner, axis, self.offset[owner] + axis * self.size[owner]

    def _centre(self, values: Any, means: Any, owner: Indices, codes: Codes, groups: Any) -> None:
        _centre(values, means, owner, codes, groups)

    def _gather(self, places: Indices, owner: Indices, codes: Codes) -> Singles:
        values = np.empty((len(places), codes.shape[1]), np.float32)
        _gather(self.tables, places, owner, codes, values)
        return values


def moment_rows(rank: Indices) -> Indices:
    """How many rows `Panel.moments` gives each feature."""
    axes = np.minimum(rank, SQUARED_AXES)
    rows: Indices = rank + axes * (axes + 1) // 2 + 1
    return rows


def _starts(lengths: Any) -> Indices:
    return np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64)


@compiled("void(f4[::1], i8[::1], i8[::1], u2[:, ::1], f4[:, ::1])")
def _gather(tables: Singles, places: Indices, owner: Indices, codes: Codes, out: Singles) -> None:
    for k in range(len(out)):
        table, column, row = tables[places[k] :], codes[owner[k]], out[k]
        for i in range(len(row)):
            row[i] = table[column[i]]


@compiled("void(f4[:, ::1], f4[:, ::1], i8[::1], u2[:, ::1], i4[::1])")
def _centre(values: Singles, means: Singles, owner: Indices, codes: Codes, groups: Any) -> None:
    for k in range(len(values)):
        for i in range(len(groups)):
            if codes[owner[k], i]:
                values[k, i] -= means[k, groups[i]]


@compiled("void(f4[:, ::1], i8[::1], f4[:, ::1])")
def _fill_moments(factors: Singles, starts: Indices, out: Singles) -> None:
    row, n = 0, factors.shape[1]
    for v in range(len(starts) - 1):
        f, squares = factors[starts[v] : starts[v + 1]], out[row]
        squares[:] = 0
        for k in range(len(f)):
            for i in range(n):
                squares[i] += f[k, i] * f[k, i]
                out[row + 1 + k, i] = f[k, i]
        row += 1 + len(f)
        for k in range(min(len(f), SQUARED_AXES)):
            for j in range(k + 1):
                for i in range(n):
                    out[row, i] = f[k, i] * f[j, i]
                row += 1
