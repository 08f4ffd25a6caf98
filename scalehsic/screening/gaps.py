"""Pairs with missing values, each of which is tested on the rows that both variables have.

Sums of products give every pair its exact statistic and variances on those rows. Where the rows are
typical of both variables, the null's higher moments are the variables' own. The other pairs are
worked out afresh, as new variables that have only the shared rows.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from scalehsic.arrays import Codes, Floats, Indices, Mask, Singles, cut, starts_of
from scalehsic.features.coded import Coded
from scalehsic.features.factor import Factor, Features, condition, owners
from scalehsic.native.gpu import to_host
from scalehsic.native.jit import compiled
from scalehsic.native.pairs import SomePairs
from scalehsic.nulls.invariants import T1
from scalehsic.nulls.mixture import KERNEL
from scalehsic.screening.products import Parts

# Shared rows are typical if there are this many, and if the factor's variance and norm on them are
# within this factor of its own.
MANY_ROWS, _TYPICAL = 60, 1.15
_FAR_OFF = 2.0  # beyond this factor, even a large p-value is not to be trusted
_MIXED_AXES = 12  # the kernel's FFᵀ on shared rows is summed in full for so many axes
_BATCH = 64  # pairs worked out afresh at once


class OnSharedRows(NamedTuple):
    """One side's factor on each pair's shared rows."""

    sums: Singles  # from `shared_sums`
    starts: Indices  # parts × pairs: where the sums of each part's axes lie in those
    spreads: Floats  # parts × pairs: the variances, over the variable's own
    norms: Floats  # ‖HKH‖
    departure: Floats  # the largest factor by which any of those differs from what is typical

    @classmethod
    def of(cls, factor: Factor, variables: Indices, sums: Singles, n: Floats) -> "OnSharedRows":
        rank, rows = factor.features.rank, np.maximum(factor.rows - 1, 1)[variables]
        starts = (rank.cumsum(axis=0) - rank).take(variables, axis=1)
        starts += starts_of(_sizes(rank)[variables])[:-1]
        traces, norms, n = np.empty(starts.shape), np.empty(len(n)), np.maximum(n, 2)
        kernel = starts_of(rank[KERNEL]), factor.features.emphasis
        _describe(variables, rank, *kernel, sums, n, traces, norms)
        own = factor.side.summary.sums[..., T1].take(variables, axis=1) / rows
        spreads = np.where(own > 0, traces / (n - 1) / (own + 1e-300), 1.0)
        growth = norms / (n - 1) * rows / (factor.norms[variables] + 1e-300)
        high, low = np.maximum(spreads.max(axis=0), growth), np.minimum(spreads.min(axis=0), growth)
        return cls(sums, starts, spreads, norms, np.maximum(high, 1 / np.maximum(low, 1e-9)))


BothSides = tuple[OnSharedRows, OnSharedRows]


def shared_sums(
    factor: Factor, block: Features, variables: Indices, others: Indices, present: Mask | None
) -> Singles:
    """For each of a list of variables, sums over the rows on which one of `others` is `present`.

    They are those of each axis, of its square, and of the products of the kernel's leading axes.
    """
    rank, values = factor.features.rank, to_host(block.values)
    axes, sizes = np.argsort(owners(rank), kind="stable"), _sizes(rank)
    layout = values, axes, starts_of(rank.sum(axis=0)), rank[KERNEL].clip(max=_MIXED_AXES)

    def over(marks: Mask, variables: Indices, lines: Indices) -> Singles:
        rows = np.flatnonzero(marks) % marks.shape[1], starts_of(marks.sum(axis=1))
        places = starts_of(sizes[variables])
        out = np.empty(places[-1], np.float32)
        space = np.empty((rank.sum(axis=0).max(), marks.shape[1]), np.float32)
        order = np.argsort(variables, kind="stable")  # so that a variable stays in the cache
        _sum_over(order, variables, lines, *layout, *rows, places, space, out)
        return out

    # Few rows are missing as a rule, so their sums are taken from those of all the rows.
    every = np.arange(len(factor))
    totals = over(np.ones((1, values.shape[1]), bool), every, 0 * every)
    lengths = sizes[variables]
    shifts = np.repeat(starts_of(sizes)[variables] - starts_of(lengths)[:-1], lengths)
    sums: Singles = totals[shifts + np.arange(len(shifts))]
    return sums if present is None else sums - over(~to_host(present), variables, others)


def recentre(
    pairs: SomePairs, x: Factor, y: Factor, shared: BothSides, n: Floats, parts: Parts,
    products: Singles,
) -> None:  # fmt: skip
    """Centre the products of two parts on each pair's n shared rows, in place."""
    heights, widths = pairs.x(x.features.rank[parts[0]]), pairs.y(y.features.rank[parts[1]])
    starts = shared[0].starts[parts[0]], shared[1].starts[parts[1]]
    _recentre(heights, widths, *starts, shared[0].sums, shared[1].sums, n.clip(2), products)


def unsure(
    pairs: SomePairs, x: Factor, y: Factor, shared: BothSides, n: Floats, notable: Mask
) -> Mask:
    """The pairs to work out afresh. Those that are `notable` have a small p-value so far."""
    differs: Mask = (n < pairs.x(x.rows)) | (n < pairs.y(y.rows))
    departure = np.maximum(shared[0].departure, shared[1].departure)
    left, right = (factor.side.counts.unusual.any(axis=1) for factor in (x, y))
    doubtful = (departure > _TYPICAL) | (n < MANY_ROWS) | pairs.x(left) & pairs.y(right)
    always = pairs.x(never_typical(x)) | pairs.y(never_typical(y))
    return np.asarray(differs & (always | (departure > _FAR_OFF) | (notable & doubtful)))


def never_typical(factor: Factor) -> Mask:
    """The variables whose sums on shared rows cannot tell whether those rows are typical.

    In groups, each has its own mean there. A category's levels all matter equally, so if it has
    many, its leading axes do not stand for it.
    """
    spectrum, rank = factor.side.summary.spectrum[KERNEL], factor.features.rank[KERNEL]
    many_levels = (rank > _MIXED_AXES) & (spectrum[:, -1] > 0.2 * spectrum[:, 0])
    return np.asarray(many_levels | (factor.nuisance.groups is not None))


def on_shared_rows(
    x: Factor, y: Factor, pairs: SomePairs, budget: int
) -> Iterator[tuple[slice, Factor, Factor]]:
    """Runs of the pairs, with a variable for each on either side that has only the shared rows."""
    for run, left, right, codes in _whole_columns(x, y, pairs, budget, _BATCH):
        count = run.stop - run.start
        both = (codes[0][:count] > 0) & (codes[1][:count] > 0)
        for side in codes:
            side[:count] *= both
        features = left.holding(codes[0]), right.holding(codes[1])
        yield run, condition(features[0], x.nuisance), condition(features[1], x.nuisance)


def rank_shared_rows(x: Factor, y: Factor, pairs: SomePairs, budget: int) -> Floats:
    """Spearman's correlation of the pairs, each ranked afresh on its shared rows."""
    out = np.empty(len(pairs))
    for run, left, right, codes in _whole_columns(x, y, pairs, budget, 2**10):
        _spearman(*codes, np.empty((2, max(left.table.shape[1], right.table.shape[1]))), out[run])
    return out


def _whole_columns(
    x: Factor, y: Factor, pairs: SomePairs, budget: int, most: int
) -> Iterator[tuple[slice, Coded, Coded, tuple[Codes, Codes]]]:
    for run in cut(len(pairs), max(1, min(most, budget // (32 * x.nuisance.m)))):
        assert isinstance(x.features, Coded) and isinstance(y.features, Coded)
        left, right = x.features.take(pairs.a[run]), y.features.take(pairs.b[run])
        yield run, left, right, (left.fetch(), right.fetch())


def _sizes(rank: Indices) -> Indices:
    """How many `shared_sums` each variable has."""
    mixed = rank[KERNEL].clip(max=_MIXED_AXES)
    return np.asarray(2 * rank.sum(axis=0) + mixed * (mixed - 1) // 2)


@compiled(f"void({'i8[::1], ' * 3}f4[:, ::1], {'i8[::1], ' * 6}f4[:, ::1], f4[::1])")
def _sum_over(
    order: Indices, variables: Indices, lines: Indices, values: Singles, axes: Indices,
    axis_starts: Indices, mixed: Indices, rows: Indices, row_starts: Indices, places: Indices,
    space: Singles, out: Singles,
) -> None:  # fmt: skip
    """Write the sums of each variable over the rows that are listed in its line."""
    for n in order:
        v, some = variables[n], rows[row_starts[lines[n]] : row_starts[lines[n] + 1]]
        at, count = places[n], axis_starts[v + 1] - axis_starts[v]
        mixed_at = at + 2 * count
        for k in range(count):
            source, f = values[axes[axis_starts[v] + k]], space[k]
            first = second = np.float32(0)
            for i in range(len(some)):
                f[i] = source[np.uint64(some[i])]
            for i in range(len(some)):
                first, second = first + f[i], second + f[i] * f[i]
            out[at + k], out[at + count + k] = first, second
            for j in range(k if k < mixed[v] else 0):
                g, total = space[j], np.float32(0)
                for i in range(len(some)):
                    total += f[i] * g[i]
                out[mixed_at], mixed_at = total, mixed_at + 1


@compiled("void(i8[::1], i8[:, ::1], i8[::1], f8[::1], f4[::1], f8[::1], f8[:, ::1], f8[::1])")
def _describe(
    variables: Indices, rank: Indices, starts: Indices, emphasis: Floats,
    sums: Singles, n: Floats, traces: Floats, norms: Floats,
) -> None:  # fmt: skip
    """Write each part's sum of squares about its mean, and the norm of the kernel's FFᵀ."""
    at = 0
    for pair in range(len(n)):
        v, count, squares = variables[pair], 0, 0.0
        for part in range(len(rank)):
            count += rank[part, v]
        own, weights, k, at = sums[at:], emphasis[starts[v] :], 0, at + 2 * count
        for part in range(len(rank)):
            traces[part, pair] = 0.0
            for _ in range(rank[part, v]):
                variance = own[count + k] - own[k] * (own[k] / n[pair])
                traces[part, pair] += variance
                squares += (variance * weights[k]) ** 2 if part == KERNEL else 0.0
                for j in range(k if part == KERNEL and k < _MIXED_AXES else 0):
                    covariance, at = sums[at] - own[k] * (own[j] / n[pair]), at + 1
                    squares += 2 * covariance * covariance * weights[k] * weights[j]
                k += 1
        norms[pair] = np.sqrt(squares)


@compiled(f"void({'i8[::1], ' * 4}f4[::1], f4[::1], f8[::1], f4[::1])")
def _recentre(
    heights: Indices, widths: Indices, down: Indices, across: Indices,
    x: Singles, y: Singles, n: Floats, products: Singles,
) -> None:  # fmt: skip
    at = 0
    for pair in range(len(n)):
        for k in range(down[pair], down[pair] + heights[pair]):
            for j in range(across[pair], across[pair] + widths[pair]):
                products[at] -= x[k] / n[pair] * y[j]
                at += 1


@compiled("void(u2[:, ::1], u2[:, ::1], f8[:, ::1], f8[::1])")
def _spearman(codes_x: Codes, codes_y: Codes, ranks: Floats, out: Floats) -> None:
    """`ranks` is working space, with a place for each code of either side."""
    u, v = ranks[0], ranks[1]
    for pair in range(len(out)):
        cx, cy, n = codes_x[pair], codes_y[pair], 0
        for code in range(len(u)):
            u[code] = v[code] = 0.0
        for i in range(len(cx)):
            shared = (cx[i] > 0) & (cy[i] > 0)
            u[cx[i]] += shared
            v[cy[i]] += shared
            n += shared
        below_x = below_y = -n / 2
        squares_x = squares_y = total = 0.0
        for code in range(1, len(u)):
            j, k = u[code], v[code]
            u[code], v[code] = below_x + j / 2, below_y + k / 2
            below_x, squares_x = below_x + j, squares_x + j * u[code] * u[code]
            below_y, squares_y = below_y + k, squares_y + k * v[code] * v[code]
        for i in range(len(cx)):
            total += u[cx[i]] * v[cy[i]]
        out[pair] = total / np.sqrt(squares_x * squares_y)
