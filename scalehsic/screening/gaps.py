"""Pairs with missing values, each of which is tested on the rows that both variables have.

Matrix products give every pair its exact statistic and variances on those rows. Where the rows are
typical of both variables, the null's higher moments are the variables' own. The other pairs are
worked out afresh, as new variables that have only the shared rows.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from scalehsic.arrays import Codes, Floats, Indices, Mask, Singles, cut, run_sums, singles
from scalehsic.features.coded import Coded
from scalehsic.features.factor import Factor, condition, owners
from scalehsic.native.jit import compiled
from scalehsic.nulls.invariants import T1
from scalehsic.nulls.mixture import KERNEL
from scalehsic.screening.products import SQUARED_AXES, Products, SharedSums, squared_axes

# Shared rows are typical if there are this many, and if the factor's variance and norm on them are
# within this factor of its own.
_MANY_ROWS, _TYPICAL = 60, 1.15
_FAR_OFF = 2.0  # beyond this factor, even a large p-value is not to be trusted
_BATCH = 32  # pairs worked out at once, as the diagonal of a block


class OnSharedRows(NamedTuple):
    """One side's factors on the rows shared with each variable of the other side."""

    spreads: Floats  # parts × variables × the other's variables: their variances, over their own
    norms: Floats  # ‖HKH‖
    departure: Floats  # the largest factor by which any of those differs from what is typical


BothSides = tuple[OnSharedRows, OnSharedRows]


def recentre(x: Factor, y: Factor, products: Products) -> BothSides:
    """Centre the cross products on each pair's shared rows, in place, and describe those rows."""
    assert products.shared is not None and products.x is not None and products.y is not None
    n = singles(np.maximum(products.shared, 2))
    for (down, across), cross in products.cross.items():
        a, b = x.part(down), y.part(across)
        of_x, of_y = owners(x.features.rank)[a], owners(y.features.rank)[b]
        means = singles(products.x.first[a] / n[of_x])
        cross -= means.take(of_y, axis=1) * singles(products.y.first[b].T).take(of_x, axis=0)
    left, right = _describe(x, products.x, n), _describe(y, products.y, n.T)
    return left, OnSharedRows(right.spreads.transpose(0, 2, 1), right.norms.T, right.departure.T)


def unsure(x: Factor, y: Factor, shared: BothSides, n: Floats, notable: Mask) -> Mask:
    """The pairs to work out afresh. Those that are `notable` have a small p-value so far."""
    differs = (n < x.rows[:, None]) | (n < y.rows)
    if x.nuisance.groups is not None:  # each group has its own mean on the shared rows
        return np.asarray(differs)
    departure = np.maximum(shared[0].departure, shared[1].departure)
    dominated = np.outer(x.side.counts.unusual.any(axis=1), y.side.counts.unusual.any(axis=1))
    # A category's levels all matter equally, so its leading axes do not stand for it.
    many_levels = np.logical_or.outer(*(_has_many_levels(factor) for factor in (x, y)))
    doubtful = (departure > _TYPICAL) | (n < _MANY_ROWS) | dominated
    return np.asarray(differs & (many_levels | (departure > _FAR_OFF) | (notable & doubtful)))


def on_shared_rows(
    x: Factor, y: Factor, wanted: Mask, budget: int
) -> Iterator[tuple[Indices, Factor, Factor]]:
    """Batches of wanted pairs (k × 2), with k variables a side that have only the shared rows."""
    for pairs, left, right, codes in _whole_columns(x, y, wanted, budget, _BATCH):
        both = (codes[0][: len(pairs)] > 0) & (codes[1][: len(pairs)] > 0)
        for side in codes:
            side[: len(pairs)] *= both
        features = left.holding(codes[0]), right.holding(codes[1])
        yield pairs, condition(features[0], x.nuisance), condition(features[1], x.nuisance)


def rank_shared_rows(x: Factor, y: Factor, wanted: Mask, budget: int, out: Floats) -> None:
    """Write Spearman's correlation of the wanted pairs, each ranked afresh on its shared rows."""
    for pairs, left, right, codes in _whole_columns(x, y, wanted, budget, 2**12):
        own = codes[0][: len(pairs)], codes[1][: len(pairs)]
        out[*pairs.T] = _spearman(*own, max(left.table.shape[1], right.table.shape[1]))


def _whole_columns(
    x: Factor, y: Factor, wanted: Mask, budget: int, most: int
) -> Iterator[tuple[Indices, Coded, Coded, tuple[Codes, Codes]]]:
    pairs, size = np.argwhere(wanted), max(1, min(most, budget // (32 * x.nuisance.m)))
    for some in cut(len(pairs), size):
        assert isinstance(x.features, Coded) and isinstance(y.features, Coded)
        left, right = x.features.take(pairs[some, 0]), y.features.take(pairs[some, 1])
        yield pairs[some], left, right, (left.fetch(), right.fetch())


def _has_many_levels(factor: Factor) -> Mask:
    spectrum, rank = factor.side.summary.spectrum[KERNEL], factor.features.rank[KERNEL]
    return np.asarray((rank > SQUARED_AXES) & (spectrum[:, -1] > 0.2 * spectrum[:, 0]))


def _describe(factor: Factor, sums: SharedSums, n: Singles) -> OnSharedRows:
    rank, emphasis = factor.features.rank, factor.features.emphasis
    (left, right), owner = squared_axes(rank), owners(rank)
    covariances = sums.second - sums.first[left] * (sums.first / n[owner])[right]
    traces = run_sums(covariances[: len(owner)], rank.ravel()).reshape(len(rank), *n.shape)
    own = factor.side.summary.sums[..., T1] / np.maximum(factor.rows - 1, 1)
    spreads = np.where(own[..., None] > 0, traces / (n - 1) / (own[..., None] + 1e-300), 1.0)
    covariances *= covariances
    covariances *= singles(emphasis[left] * emphasis[right])[:, None]
    mixed = np.bincount(owner[left[len(owner) :]], minlength=len(factor))
    squares = run_sums(covariances[: rank[KERNEL].sum()], rank[KERNEL])
    norms = np.sqrt(squares + 2 * run_sums(covariances[len(owner) :], mixed))
    growth = norms / (n - 1) * (np.maximum(factor.rows - 1, 1) / (factor.norms + 1e-300))[:, None]
    high, low = np.maximum(spreads.max(axis=0), growth), np.minimum(spreads.min(axis=0), growth)
    return OnSharedRows(spreads, norms.astype(float), np.maximum(high, 1 / np.maximum(low, 1e-9)))


@compiled("f8[::1](u2[:, ::1], u2[:, ::1], i8)")
def _spearman(codes_x: Codes, codes_y: Codes, size: int) -> Floats:
    out, ranks = np.empty(len(codes_x)), np.empty((2, size))
    for pair in range(len(out)):
        cx, cy, n = codes_x[pair], codes_y[pair], 0.0
        ranks[:] = 0.0
        for i in range(len(cx)):
            shared = 1.0 if cx[i] and cy[i] else 0.0
            ranks[0, cx[i]] += shared
            ranks[1, cy[i]] += shared
            n += shared
        norms = 1.0
        for side in range(2):
            below = squares = 0.0
            for code in range(1, size):
                count = ranks[side, code]
                ranks[side, code] = centred = below + (count - n) / 2
                below, squares = below + count, squares + count * centred * centred
            norms *= squares
        total = 0.0
        for i in range(len(cx)):
            total += ranks[0, cx[i]] * ranks[1, cy[i]]
        out[pair] = total / np.sqrt(norms)
    return out
