"""The sums over rows for every pair of two factors' variables: a few float32 matrix products."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain, combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from scalehsic.arrays import Floats, Indices, Singles, cut, singles, starts_of
from scalehsic.engine.job import State, add
from scalehsic.features.factor import PRODUCT_ROWS, Factor, Features, owners
from scalehsic.features.sweeps import IN_ONE_PIECE, Sweep
from scalehsic.native.jit import compiled
from scalehsic.native.multiply import multiples, round_again
from scalehsic.nulls.mixture import KERNEL
from scalehsic.nulls.overlaps import count_extremes

Parts = tuple[int, int]  # a part of x's factor, and one of y's
Multiply = Callable[[Singles, Singles], Singles]

GRAM_TILE = 128
SQUARED_AXES = 12  # with missing values, the kernel's FFᵀ on shared rows is summed for so many axes
_SPARSE = 0.08  # below this share of unusual rows, skipping the others beats BLAS
_SHORT_SUM = 16 * PRODUCT_ROWS  # a longer sum of float32 products would lose digits


class SharedSums(NamedTuple):
    """Sums of one side's features over the rows that each variable of the other side has."""

    first: Singles  # axes × the other's variables
    second: Singles  # the same for the products of the axes in `squared_axes`


class Products(NamedTuple):
    cross: dict[Parts, Singles]  # FₓFᵧᵀ
    unusual: Singles | None  # the rows that lack the dominant value in both
    extremes: NDArray[np.uint16] | None
    shared: Singles | None  # with missing values: the rows that both have,
    x: SharedSums | None  # and each side's sums on those
    y: SharedSums | None


def multiply_out(
    x: Factor,
    y: Factor,
    parts: Sequence[Parts],
    tested: bool,
    gaps: bool,
    device: str = "cpu",
    sweep: Sweep = IN_ONE_PIECE,
) -> Products:
    """The products of some parts. If `y is x`, only pairs above the diagonal are sure to be filled.

    Unusual and extreme rows are counted if the pairs are to be `tested`.
    """
    total = sweep(partial(_add_up, x, y, parts, tested, gaps, device), x.nuisance.m)
    of_x, of_y = (
        SharedSums(total[f"first {side}"], total[f"second {side}"]) if gaps else None
        for side in ("x", "x" if y is x else "y")
    )
    cross = {each: singles(total[str(each)]) for each in parts}
    unusual = singles(total["unusual"]) if "unusual" in total else None
    return Products(cross, unusual, total.get("extremes"), total.get("shared"), of_x, of_y)


def _add_up(
    x: Factor, y: Factor, parts: Sequence[Parts], tested: bool, gaps: bool, device: str, rows: slice
) -> State:
    multiply: Multiply = _product
    if device == "gpu":
        from scalehsic.native.cuda import product as multiply
    total: State = {}
    rights = None if y is x else y.blocks(rows=rows)
    for left in x.blocks(rows=rows):
        right = left if rights is None else next(rights)
        part = _block(x, y, left, right, parts, tested, gaps, multiply)
        if not total and x.nuisance.m > _SHORT_SUM:
            part = {k: v.astype(float) if v.dtype == np.float32 else v for k, v in part.items()}
        total = add(total, part)
    return total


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
        t += _product(flat[0], flat[-1]) * (1 if a == b else 2)
    return t.clip(0)


def squared_axes(rank: Indices) -> tuple[Indices, Indices]:
    """Pairs of axes: every axis with itself, and then the kernel's leading axes with each other."""
    every, starts = np.arange(rank.sum()), starts_of(rank[KERNEL])[:-1]
    high, low = np.tril_indices(SQUARED_AXES, -1)
    variable, pair = np.nonzero(high < rank[KERNEL, :, None])
    return np.r_[every, starts[variable] + high[pair]], np.r_[every, starts[variable] + low[pair]]


def _block(
    x: Factor,
    y: Factor,
    left: Features,
    right: Features,
    parts: Sequence[Parts],
    tested: bool,
    gaps: bool,
    multiply: Multiply,
) -> State:
    on_cpu, found = multiply is _product, dict[str, Any]()
    usual = _usual_values(x, left) if on_cpu and x.fit is None and left.present is None else None
    steps = _rounded(x, left)
    steps_y = steps if right is left else _rounded(y, right)
    for down, across in parts:
        a, b = x.part(down), y.part(across)
        f = left.values[a]
        g = f if right is left and down == across else right.values[b]
        if usual is not None:
            product = _sparse_product(f - usual[a], g) + usual[a] * g.sum(axis=1)
        else:
            product = multiples(f, steps[a], g, steps_y[b]) if on_cpu else multiply(f, g)
        found[str((down, across))] = product
    if tested and left.unusual is not None and right.unusual is not None:
        by_rows = multiply if usual is None else _sparse_product
        found["unusual"] = by_rows(left.unusual, right.unusual)
    if tested and left.depths is not None and right.depths is not None:
        found["extremes"] = count_extremes(left.depths, right.depths)
    if gaps:
        present = _present(x, left), _present(y, right)
        found["shared"] = multiply(*present)
        sides = ("x", x, left, present[1]), ("y", y, right, present[0])
        for side, factor, block, others in sides[: 2 - (y is x)]:
            first, second = squared_axes(factor.features.rank)
            found[f"first {side}"] = multiply(block.values, others)
            found[f"second {side}"] = multiply(block.values[first] * block.values[second], others)
    return found


def _rounded(factor: Factor, block: Features) -> Floats:
    """The axes' steps. A regression spoils their rounding, so it is then done again, in place."""
    steps = factor.features.steps
    return steps if factor.fit is None else round_again(block.values, steps)


def _present(factor: Factor, block: Features) -> Singles:
    shape = len(factor), block.values.shape[1]
    return np.ones(shape, np.float32) if block.present is None else singles(block.present)


def _usual_values(factor: Factor, block: Features) -> Singles | None:
    """Each axis at its variable's dominant value, as a column, if nearly all rows have that."""
    if block.unusual is None:
        return None
    owner, counts = owners(factor.features.rank), factor.side.counts
    unusual = np.where(counts.unusual > 0, counts.unusual, counts.rows).sum(axis=1)
    if unusual[owner].mean() >= _SPARSE * factor.nuisance.m:
        return None
    return np.take_along_axis(block.values, block.unusual.argmin(axis=1)[owner, None], axis=1)


def _product(left: Singles, right: Singles) -> Singles:
    return left @ right.T


@compiled("f4[:, ::1](f4[:, ::1], f4[:, ::1])")
def _sparse_product(left: Singles, right: Singles) -> Singles:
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
