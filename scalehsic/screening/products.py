"""The sums over rows for every pair of two factors' variables: a few float32 matrix products."""

from collections.abc import Callable, Sequence
from itertools import chain, combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from scalehsic.arrays import Floats, Indices, Singles, cut, singles, starts_of
from scalehsic.features.factor import PRODUCT_ROWS, Factor, Features, owners
from scalehsic.native.jit import compiled
from scalehsic.native.multiply import multiples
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
    x: Factor, y: Factor, parts: Sequence[Parts], tested: bool, gaps: bool, device: str = "cpu"
) -> Products:
    """The products of some parts. If `y is x`, only pairs above the diagonal are sure to be filled.

    Unusual and extreme rows are counted if the pairs are to be `tested`.
    """
    multiply: Multiply = _product
    if device == "gpu":
        from scalehsic.native.cuda import product as multiply
    total: Any = None
    blocks = (
        ((block, block) for block in x.blocks())
        if y is x
        else zip(x.blocks(), y.blocks(), strict=True)
    )
    for left, right in blocks:
        part = _block(x, y, left, right, parts, tested, gaps, multiply)
        if total is not None:
            total = _each(_accumulate, total, part)
        else:
            total = _each(_widen, part) if x.nuisance.m > _SHORT_SUM else part
    return total._replace(cross=_each(singles, total.cross))  # type: ignore[no-any-return]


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
) -> Products:
    as_coded = x.fit is None and multiply is _product
    usual = _usual_values(x, left) if as_coded and left.present is None else None
    cross = {}
    for down, across in parts:
        a, b = x.part(down), y.part(across)
        f = left.values[a]
        g = f if right is left and down == across else right.values[b]
        if usual is not None:
            cross[down, across] = _sparse_product(f - usual[a], g) + usual[a] * g.sum(axis=1)
        elif as_coded:
            cross[down, across] = multiples(f, x.features.steps[a], g, y.features.steps[b])
        else:
            cross[down, across] = multiply(f, g)
    found = Products(cross, None, None, None, None, None)
    if tested and left.unusual is not None and right.unusual is not None:
        by_rows = multiply if usual is None else _sparse_product
        found = found._replace(unusual=by_rows(left.unusual, right.unusual))
    if tested and left.depths is not None and right.depths is not None:
        found = found._replace(extremes=count_extremes(left.depths, right.depths))
    if not gaps:
        return found
    present = [
        np.ones((len(f), b.values.shape[1]), np.float32)
        if b.present is None
        else singles(b.present)
        for f, b in ((x, left), (y, right))
    ]
    of_x = _shared_sums(x, left, present[1], multiply)
    of_y = of_x if y is x else _shared_sums(y, right, present[0], multiply)
    return found._replace(shared=multiply(*present), x=of_x, y=of_y)


def _shared_sums(factor: Factor, block: Features, present: Any, multiply: Multiply) -> SharedSums:
    left, right = squared_axes(factor.features.rank)
    squares = block.values[left] * block.values[right]
    return SharedSums(multiply(block.values, present), multiply(squares, present))


def _usual_values(factor: Factor, block: Features) -> Singles | None:
    """Each axis at its variable's dominant value, as a column, if nearly all rows have that."""
    if block.unusual is None:
        return None
    owner, counts = owners(factor.features.rank), factor.side.counts
    unusual = np.where(counts.unusual > 0, counts.unusual, counts.rows).sum(axis=1)
    if unusual[owner].mean() >= _SPARSE * factor.nuisance.m:
        return None
    return np.take_along_axis(block.values, block.unusual.argmin(axis=1)[owner, None], axis=1)


def _each(function: Callable[..., Any], *values: Any) -> Any:
    """Apply a function to the arrays at each place in like dictionaries and named tuples."""
    first = values[0]
    if isinstance(first, dict):
        return {key: _each(function, *(value[key] for value in values)) for key in first}
    if isinstance(first, tuple):
        return type(first)(*(_each(function, *each) for each in zip(*values, strict=True)))
    return None if first is None else function(*values)


def _accumulate(total: NDArray[Any], part: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(total + part)


def _widen(array: NDArray[Any]) -> NDArray[Any]:
    return array.astype(np.float64) if array.dtype == np.float32 else array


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
