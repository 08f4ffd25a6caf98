"""The sums over rows for pairs of two factors' variables: a few float32 matrix products."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, combinations_with_replacement

import numpy as np

from scalehsic.arrays import Floats, Memo, Singles, cut, singles, starts_of, transposed
from scalehsic.engine.job import State, add
from scalehsic.features.coded import Coded
from scalehsic.features.factor import PRODUCT_ROWS, Factor, Features, owners
from scalehsic.features.sweeps import IN_ONE_PIECE, Sweep
from scalehsic.native import rough
from scalehsic.native.gpu import namespace, namespace_of, on_gpu
from scalehsic.native.jit import compiled
from scalehsic.native.pairs import AllPairs, Multiply, Pairs, multiply
from scalehsic.nulls.invariants import T1

Parts = tuple[int, int]  # a part of x's factor, and one of y's
OfBlocks = Callable[[Features, Features], State]  # sums over the same rows of both factors

GRAM_TILE = 128
_SPARSE = 0.08  # below this share of unusual rows, skipping the others beats BLAS
_SHORT_SUM = 16 * PRODUCT_ROWS  # a longer sum of float32 products would lose digits


def add_up(
    x: Factor, y: Factor, function: OfBlocks, device: str, sweep: Sweep = IN_ONE_PIECE
) -> State:
    """The total of a function over all the factors' rows, whose features it gets on the device."""
    total = sweep(partial(_add_up, x, y, function, device), x.nuisance.m)
    return {k: v.astype(np.float32) if v.dtype == float else v for k, v in total.items()}


def _add_up(x: Factor, y: Factor, function: OfBlocks, device: str, rows: slice) -> State:
    total: State = {}
    rights = None if y is x else blocks(y, device, rows)
    for left in blocks(x, device, rows):
        part = function(left, left if rights is None else next(rights))
        if not total and x.nuisance.m > _SHORT_SUM:
            part = {k: v.astype(float) if v.dtype == np.float32 else v for k, v in part.items()}
        total = add(total, part)
    return total


def blocks(factor: Factor, device: str, rows: slice | None = None) -> Iterator[Features]:
    """The factor's blocks on the device. It holds on to them if there is only one."""
    if factor.held:
        return iter(factor.held)
    xp, source = namespace(device), factor
    if factor.fit is None and isinstance(coded := factor.features, Coded):  # then only codes travel
        source = replace(factor, features=replace(coded, table=xp.asarray(coded.table)))
    found = (
        Features._make([*(None if a is None else xp.asarray(a) for a in block[:-1]), block.codes])
        for block in source.blocks(rows=rows)
    )
    if factor.nuisance.m > PRODUCT_ROWS:
        return found
    factor.held.extend(found)
    return iter(factor.held)


def cross(
    pairs: Pairs, x: Factor, y: Factor, left: Features, right: Features, parts: Parts,
    by: Multiply = multiply,
) -> Singles:  # fmt: skip
    """FₓFᵧᵀ of two parts. If `y is x`, only pairs above the diagonal are sure to be filled."""
    f, g = _operands(x, y, left, right, parts)
    if is_sparse(x, left):
        assert left.unusual is not None
        usual = left.unusual.argmin(axis=1)[owners(x.features.rank)[x.part(parts[0])], None]
        by = partial(_product_but_for, np.take_along_axis(f, usual, axis=1))
    return pairs.products(f, g, x.features.rank[parts[0]], y.features.rank[parts[1]], by)


def _operands(
    x: Factor, y: Factor, left: Features, right: Features, parts: Parts
) -> tuple[Singles, Singles]:
    """The two parts' axes, as one object if they are the same."""
    a, b = x.part(parts[0]), y.part(parts[1])
    f = left.values[a]
    return f, f if right is left and a == b else right.values[b]


def rough_cross(
    x: Factor, y: Factor, left: Features, right: Features, parts: Parts,
    error: float, memo: Memo, norms: bool = False,
) -> Singles:  # fmt: skip
    """`cross` for all pairs, with about this error as a share of each entry's null spread.

    With `norms`, it gives only each block's squared norm, and the entries never leave the cache.
    """
    if parts[0] < parts[1] and not on_gpu(left.values):  # the shapes' side is the one to group
        turned = rough_cross(y, x, right, left, parts[::-1], error, memo, norms)
        return transposed(turned, np.float32)
    f, g = _operands(x, y, left, right, parts)
    found = rough.product(f, partial(_steps, x, left, parts[0], error**2), g, memo, norms)
    ranks = np.ones(len(x), np.int64), y.features.rank[parts[1]]
    return AllPairs(np).squared_norms(found, *ranks) if norms else found


def _steps(factor: Factor, block: Features, part: int, lost: float) -> rough.Steps:
    """One part's axes as they were before the regression, of whose variance a share may be `lost`.

    Against residuals those give the same products, since the fit is orthogonal to them. That does
    not hold for a tilted axis, or for the fit on the rows that a variable lacks.
    """
    coded, axes = factor.features, factor.part(part)
    assert isinstance(coded, Coded) and block.codes is not None
    other = (coded.lines >= 0) | (coded.tilts >= 0)
    if factor.fit and factor.has_gaps and (equations := factor.nuisance.equations):
        other |= factor.fit.in_gaps(equations) > lost * factor.fit.unexplained
    variance = factor.side.summary.sums[part, :, T1] / factor.rows.clip(1)
    rows = np.where(other, -1, coded.table_rows)[axes]
    return rough.Steps(block.codes, coded.table, rows, coded.rank[part], lost * variance)


def rough_sums(factor: Factor, block: Features, values: Singles, memo: Memo) -> Singles:
    """Variables × axes: about each axis's sum over the rows that each variable has."""

    def steps() -> rough.Steps:
        assert block.codes is not None
        count, table = len(factor), singles([[0, 1], [0, 0]])
        zeros = np.zeros(count, np.int64)
        return rough.Steps(block.codes.clip(max=1), table, zeros, zeros + 1, np.zeros(count))

    return rough.product(presence(factor, block), steps, values, memo)


def overlap(pairs: Pairs, left: Singles, right: Singles, by: Multiply = multiply) -> Singles:
    """How many rows are marked in both, given one row of marks for each variable."""
    down, across = (np.ones(len(side), np.int64) for side in (left, right))
    return pairs.products(left, right, down, across, by)


def presence(factor: Factor, block: Features) -> Singles:
    """Variables × rows: 1 for a value, and 0 for a missing one."""
    if block.present is not None:
        return block.present.astype(np.float32)
    ones: Singles = namespace_of(block.values).ones((len(factor), block.values.shape[1]), "f4")
    return ones


def gram_statistics(x: Factor, y: Factor, part: int) -> Floats:
    """‖FₓFᵧᵀ‖² of one part for every pair, from tiles of their Gram matrices.

    A pair costs m²/2 and not m rank², which is less for the rough kernels on a few thousand rows.
    """
    sides = []
    for factor in (x, y)[: 2 - (x is y)]:
        values = np.hstack([block.values[factor.part(part)] for block in factor.blocks()])
        sides.append(np.split(values, starts_of(factor.features.rank[part])[1:-1]))
    t = np.zeros((len(x), len(y)))
    for a, b in combinations_with_replacement(cut(x.nuisance.m, GRAM_TILE), 2):
        tiles = [np.empty((len(s), a.stop - a.start, b.stop - b.start), np.float32) for s in sides]
        for values, tile in zip(chain(*sides), chain(*tiles), strict=True):
            np.matmul(values[:, a].T, values[:, b], out=tile)
        flat = [each.reshape(len(each), -1) for each in tiles]
        t += multiply(flat[0], flat[-1]) * (1 if a == b else 2)
    return t.clip(0)


def is_sparse(factor: Factor, block: Features) -> bool:
    """Whether nearly all rows have their variable's dominant value, and so the same features."""
    if block.unusual is None or block.present is not None or factor.fit or on_gpu(block.values):
        return False
    counts = factor.side.counts
    unusual = np.where(counts.unusual > 0, counts.unusual, counts.rows).sum(axis=1)
    return bool(unusual[owners(factor.features.rank)].mean() < _SPARSE * factor.nuisance.m)


def _product_but_for(usual: Singles, left: Singles, right: Singles) -> Singles:
    """left @ right.T, where each row on the left mostly has its `usual` value."""
    return np.asarray(sparse_product(left - usual, right) + usual * right.sum(axis=1))


@compiled("f4[:, ::1](f4[:, ::1], f4[:, ::1])")
def sparse_product(left: Singles, right: Singles) -> Singles:
    """left @ right.T, for a left side that is mostly zeros."""
    out = np.zeros((len(left), len(right)), np.float32)
    rows, width = left.shape[1], 256  # a band of the right side that stays in cache
    band, places = np.empty((min(rows, 512), width), np.float32), np.empty(516, np.uint64)
    for first in range(0, rows, 512):
        height = min(512, rows - first)
        for side in range(0, len(right), width):
            columns = min(width, len(right) - side)
            for j in range(columns):
                for i in range(height):
                    band[i, j] = right[side + j, first + i]
            for k in range(len(left)):
                f, target, found = left[k, first:], out[k, side:], 0
                for i in range(height):
                    places[found] = i
                    found += f[i] != 0
                for n in range(found):
                    weight, source = f[places[n]], band[places[n]]
                    for j in range(columns):
                        target[j] += weight * source[j]
    return out
