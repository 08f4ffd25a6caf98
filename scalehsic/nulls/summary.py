"""What a p-value needs to know of each variable's factor, gathered over ranges of rows.

A factor has one or more *parts*, each a set of axes that a test looks at. All the axes of some
variables are stacked in one array: every variable's first part, then every variable's second, and
so on. `rank` (parts × variables) says how many axes each has.

Rows fall into *cells*, inside which they are taken to be alike: the groups, or narrow ranges of
the covariates. Without those, all rows are one cell.
"""

from dataclasses import dataclass, fields
from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from scalehsic.arrays import Floats, Indices, Singles, starts_of
from scalehsic.native.jit import compiled
from scalehsic.nulls.invariants import LEADING, MIN_ROWS, S2, U, fill_row_sums, profiles, traces_of

CELL_AXES = 8  # leading axes whose covariance is kept for each cell. Later ones weigh little
# A band of the periodogram is at least this many frequencies wide, and this share of its own
# frequency. Narrower bands of two dependent series rise and fall together, which costs power.
_BAND_WIDTH, _BAND_SHARE = 3, 1 / 16


class Additive:
    """A dataclass of sums over rows, so that those of two ranges of rows can be added."""

    def __add__(self, other: Self) -> Self:
        names = [field.name for field in fields(self)]  # type: ignore[arg-type]
        return type(self)(*(getattr(self, name) + getattr(other, name) for name in names))


@dataclass(frozen=True)
class Counts:
    """How many rows of each kind every variable has in each cell."""

    rows: Floats  # variables × cells: those with a value
    unusual: Floats  # variables × cells: those without the dominant value, if there is one
    tails: Floats  # variables × 2 sides × 3 depths × cells: those in each tail


@dataclass(frozen=True)
class Totals:
    """Sums over rows of a centred factor. `summarise` turns them into a `Summary`."""

    # The sums from S2 on, for each part and variable. U, R and B are squared lengths of sums over
    # rows, so their roots are kept: adding those gives a close upper bound.
    sums: Floats
    covariances: Floats  # each part and variable's FFᵀ, flattened, one after another
    traces: Floats  # as in `Summary`
    cell_covariances: Singles
    bands: Floats


class Summary(NamedTuple):
    """Each array starts with the dimensions parts × variables, except for `bands`."""

    rank: Indices
    sums: Floats  # the eight of `invariants`
    spectrum: Floats  # the leading eigenvalues
    profile: Floats  # on all of the variable's rows
    traces: Floats  # the factor's sum of squares in each cell
    cell_covariances: Singles  # FFᵀ of its leading axes in each cell, if there are several cells
    leftover: Floats  # the share of its variance that may be a function of the covariates still
    bands: Floats  # for a series, axes × bands: each axis's sum of squares by frequency

    def part(self, number: int) -> "Summary":
        """One part, without the first dimension."""
        first, last = starts_of(self.rank.sum(axis=1))[number : number + 2]
        arrays: list[Any] = [array[number] for array in self[:-1]]
        return Summary(*arrays, self.bands[first:last])  # type: ignore[call-arg]

    def take(self, variables: Indices, axes: Indices) -> "Summary":
        """Some of the variables, whose axes are `axes`."""
        arrays: list[Any] = [array.take(variables, axis=1) for array in self[:-1]]
        return Summary(*arrays, self.bands[axes])  # type: ignore[call-arg]


class Side(NamedTuple):
    """Some variables, as the null sees them."""

    summary: Summary
    counts: Counts
    log_floor: Floats  # the log p below which each variable has too few distinct permutations


class Cells(NamedTuple):
    """What the null needs to know of the rows."""

    sizes: Floats  # the rows in each cell
    freedom: Floats  # those rows, less the degrees of freedom that conditioning took from them
    band_rows: int = 0  # for a series, the length of its periodograms
    unseen: float = 0.0  # the share of any axis that the covariates may explain unnoticed
    graded: bool = False  # whether cells are ranges of numbers, whose rows are only nearly alike


def add_up(
    values: Singles,
    rank: Indices,
    weights: Floats,
    cells: NDArray[np.int32] | None = None,
    cell_count: int = 1,
) -> Totals:
    """The totals of a centred factor (axes × rows), with no bands.

    `weights` gives the rows' multiplicities, in one row for all variables or in one for each.
    """
    starts, squares = starts_of(rank.ravel()), starts_of(rank.ravel() ** 2)
    sums, covariances = np.zeros((rank.size, 8)), np.zeros(squares[-1])
    axes = min(int(rank.max()), CELL_AXES) if cell_count > 1 else 0
    traces = np.zeros((*rank.shape, cell_count))
    by_cell = np.zeros((*rank.shape, cell_count, axes, axes), np.float32)
    _add_rows(values, starts, weights, squares, sums, covariances)
    if cells is not None and cell_count > 1:
        flat = traces.reshape(rank.size, -1), by_cell.reshape(rank.size, cell_count, axes, axes)
        order, ends = (
            np.argsort(cells, kind="stable"),
            starts_of(np.bincount(cells, None, cell_count)),
        )
        _add_cells(values, starts, order, ends, np.empty((axes + 1, len(cells)), np.float32), *flat)
    sums[:, U:] = np.sqrt(sums[:, U:].clip(0))
    return Totals(sums, covariances, traces, by_cell, np.zeros((len(values), 0)))


def summarise(totals: Totals, rank: Indices, rows: Floats) -> Summary:
    """The summary of variables that have so many `rows` each."""
    sums, ranks = totals.sums.copy(), rank.ravel()
    sums[:, U:] **= 2
    spectrum, starts = np.zeros((rank.size, LEADING)), starts_of(ranks**2)
    for size in np.unique(ranks[ranks > 0]).tolist():
        alike = np.flatnonzero(ranks == size)
        covariances = totals.covariances[starts[alike, None] + np.arange(size * size)]
        values = np.linalg.eigvalsh(covariances.reshape(-1, size, size))[:, ::-1]
        sums[alike, :S2], spectrum[alike, :size] = traces_of(values), values[:, :LEADING]
    profile = profiles(sums, spectrum, np.tile(np.maximum(rows, MIN_ROWS), len(rank)))
    sums, spectrum, profile = (a.reshape(*rank.shape, -1) for a in (sums, spectrum, profile))
    traces = totals.traces if totals.traces.shape[2] > 1 else sums[..., :1]
    return Summary(
        rank,
        sums,
        spectrum,
        profile,
        traces,
        totals.cell_covariances,
        np.zeros(rank.shape),
        totals.bands,
    )


@cache
def band_edges(length: int) -> Indices:
    """Where each band starts among the frequencies of `length` rows, and where the last ends."""
    edges, count = [0], length // 2 + 1
    while edges[-1] + 2 * _BAND_WIDTH <= count:
        edges.append(edges[-1] + max(_BAND_WIDTH, int(_BAND_SHARE * edges[-1])))
    return np.array([*edges[: max(len(edges) - (edges[-1] + _BAND_WIDTH > count), 1)], count])


def band_power(values: Singles, length: int) -> Floats:
    """Each axis's periodogram over at most `length` rows, summed in bands."""
    from scipy.fft import rfft

    transform = rfft(values, length)
    power = np.square(transform.real) + np.square(transform.imag)
    return np.add.reduceat(power, band_edges(length)[:-1], axis=1).astype(np.float64)


@compiled("void(f4[:, ::1], i8[::1], f8[:, ::1], i8[::1], f8[:, ::1], f8[::1])")
def _add_rows(
    values: Singles, starts: Indices, weights: Floats, squares: Indices, sums: Floats, covs: Floats
) -> None:
    for v in range(len(starts) - 1):
        rank, w = starts[v + 1] - starts[v], weights[v % len(weights)]
        used = len(w)
        while used and w[used - 1] == 0:
            used -= 1
        f = np.empty((rank, used))
        for k in range(rank):
            for i in range(used):
                f[k, i] = values[starts[v] + k, i]
        fill_row_sums(f, w[:used], sums[v], covs[squares[v] : squares[v + 1]].reshape(rank, rank))


@compiled("void(f4[:, ::1], i8[::1], i8[::1], i8[::1], f4[:, ::1], f8[:, ::1], f4[:, :, :, ::1])")
def _add_cells(
    values: Singles, starts: Indices, order: Indices, ends: Indices, space: Singles,
    traces: Floats, covs: Singles,
) -> None:  # fmt: skip
    """In that `order`, each cell's rows lie between two `ends`. `space` holds the leading axes."""
    leading = covs.shape[2]
    for v in range(len(starts) - 1):
        for k in range(starts[v + 1] - starts[v]):
            source, f = values[starts[v] + k], space[min(k, leading)]
            for i in range(len(f)):
                f[i] = source[np.uint64(order[i])]
            for j in range(k + 1) if k < leading else range(leading, leading + 1):
                g = space[j]
                for c in range(len(ends) - 1):
                    total = np.float32(0)
                    for i in range(np.uint64(ends[c]), np.uint64(ends[c + 1])):
                        total += f[i] * g[i]
                    if k < leading:
                        covs[v, c, k, j] = covs[v, c, j, k] = total
                    if j == min(k, leading):
                        traces[v, c] += total
