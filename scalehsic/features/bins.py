"""A column as small integer codes: one a distinct value, or one a narrow quantile in tall tables.

Everything else that a screen knows of a column is a table indexed by these codes, so it does not
grow with the rows. Code 0 is a missing value.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from scalehsic.arrays import Codes, Floats, Indices, transposed
from scalehsic.native.jit import compiled, helper

EXACT_ROWS = 16_384  # up to here every distinct value has a code of its own
_QUANTILES = 4096  # moves a rank by about 1e-4, and a statistic by about the square of that
_LADDER = 1.02 ** np.arange(-500, 1500)  # from 5e-5 to 1e13 times the spread


class Bins(NamedTuple):
    edges: Floats  # where each bin but the first begins
    values: Floats  # the value that stands for each bin


class Levels(NamedTuple):
    """What some columns' codes stand for. The first two are columns × codes, padded."""

    values: Floats
    counts: Indices
    sizes: Indices  # each column's number of codes, 0 included


def exact_codes(block: Floats) -> tuple[Codes, Levels]:
    """The codes (columns × rows) of a whole table's columns, with one for each distinct value."""
    columns, (m, width) = transposed(block), block.shape
    codes, sizes = np.empty(columns.shape, np.uint16), np.empty(width, np.int64)
    levels = Levels(np.zeros((width, m + 1)), np.zeros((width, m + 1), np.int64), sizes)
    _exact_codes(columns, np.sort(columns, axis=1), codes, *levels)
    return codes, Levels(levels.values[:, : sizes.max()], levels.counts[:, : sizes.max()], sizes)


def sampled_bins(sample: Floats, keep_distances: bool) -> Bins:
    """Quantile bins, in which a value that the sample repeats, or one of few, has its own bin.

    With `keep_distances`, no bin is wider than 2% of its distance from the median, so that
    outliers and rare values stay where they are.
    """
    if not len(sample):
        return Bins(sample, np.zeros(1))
    values, counts = np.unique(sample, return_counts=True)
    knots = np.unique(np.sort(sample)[:: -(-len(sample) // _QUANTILES)])
    tied = values if len(values) <= _QUANTILES else values[counts > 1]
    tied = tied if len(tied) <= _QUANTILES else np.intersect1d(tied, knots)
    parts = [knots, tied, np.nextafter(tied, np.inf), np.nextafter(values[-1:], np.inf)]
    if keep_distances:
        centre = np.median(sample)
        spread = np.median(np.abs(values - centre)) or 1.0
        parts += [centre - spread * _LADDER, centre + spread * _LADDER]
    edges = np.unique(np.concatenate(parts))
    middles = np.where(np.isin(edges[:-1], tied), edges[:-1], edges[:-1] + np.diff(edges) / 2)
    return Bins(edges, np.concatenate([np.nextafter(edges[:1], -np.inf), middles, edges[-1:]]))


def encode_sparse(
    stored: Floats, rows: NDArray[np.int32], edges: Floats, codes: Codes, counts: Indices
) -> None:
    """`encode` for a column that is 0 but for the values stored at `rows`."""
    zero, found = np.searchsorted(edges, 0, side="right") + 1, np.empty(len(rows), np.uint16)
    encode(stored, edges, found, counts)
    codes[:] = zero
    codes[rows] = found
    counts[zero] += len(codes) - len(rows)


@compiled("void(f8[::1], f8[::1], u2[::1], i8[::1])")
def encode(column: Floats, edges: Floats, codes: Codes, counts: Indices) -> None:
    """Write each value's code, and add to that code's count."""
    _encode(column, edges, codes, counts)


@compiled("void(f8[:, ::1], f8[:, ::1], u2[:, ::1], f8[:, ::1], i8[:, ::1], i8[::1])")
def _exact_codes(
    columns: Floats, ordered: Floats, codes: Codes, values: Floats, counts: Any, sizes: Any
) -> None:
    for f in range(len(columns)):
        size = 1
        for value in ordered[f]:
            if not np.isnan(value) and (size == 1 or value != values[f, size - 1]):
                values[f, size] = value
                size += 1
        sizes[f] = max(size, 2)
        _encode(columns[f], values[f, 2 : sizes[f]], codes[f], counts[f])


@helper
def _encode(column: Floats, edges: Floats, codes: Codes, counts: Indices) -> None:
    # Searching for many values in step, without branches, hides the latency of each probe.
    place = np.zeros(64, np.uint64)
    for start in range(0, len(column), 64):
        part, span = column[start : start + 64], len(edges) + 1
        place[:] = 0
        while span > 1:
            half = np.uint64(span // 2)
            for i in range(len(part)):
                place[i] += half * np.uint64(edges[place[i] + half - np.uint64(1)] <= part[i])
            span -= span // 2
        for i in range(len(part)):
            code = 0 if np.isnan(part[i]) else np.int64(place[i]) + 1
            codes[start + i] = code
            counts[code] += 1
