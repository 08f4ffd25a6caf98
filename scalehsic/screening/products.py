"""The sums over rows for a block of pairs: a few float32 matrix products."""

from itertools import chain, combinations_with_replacement
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scalehsic.arrays import Codes, Groups, Singles, cut
from scalehsic.native.jit import compiled
from scalehsic.native.multiply import multiples
from scalehsic.screening.panel import RANKS, UNUSUAL, Panel

Sums = dict[str, NDArray[Any]]

ROWS = 2048  # rows in one product: few enough for float32 sums to keep six digits
GRAM_TILE = 128
_SPARSE = 0.08  # below this share of unusual rows, skipping the others beats BLAS


def products(x: Panel, y: Panel, cx: Codes, cy: Codes, groups: Groups, gaps: bool) -> Sums:
    """For these rows: FxᵀFy, the ranks' products, and what atoms and missing values need.

    If `y is x`, only the pairs above the diagonal are sure to be filled.
    """
    share = (np.where(x.usual > 0, x.unusual.sum(1), x.rows.sum(1)) @ x.rank) / x.rank.sum()
    plain = x.skips_zeros and groups is None
    sparse = plain and not gaps and share < _SPARSE * x.rows.max()
    fx = x.factors(cx, groups)
    fy = fx if x is y else y.factors(cy, groups)
    sums = _of_codes(x, y, cx, cy, _sparse_product if sparse else _product)
    if sparse:
        usual = x.usual_values()[:, None]
        sums["cross"] = _sparse_product(fx - usual, fy)
        sums["cross"] += usual * fy.sum(axis=1)
    elif plain:
        sums["cross"] = multiples(fx, np.repeat(x.step, x.rank), fy, np.repeat(y.step, y.rank))
    else:
        sums["cross"] = _product(fx, fy)
    if gaps:
        px, py = x.present(cx), y.present(cy)
        sums["rows"] = _product(px, py)
        sums["moments_x"] = _product(py, x.moments(fx))
        sums["moments_y"] = _product(px, y.moments(fy))
        if "unusual" in sums:
            sums["unusual_x"] = _product(x.extra(cx, UNUSUAL), py)
            sums["unusual_y"] = _product(px, y.extra(cy, UNUSUAL))
    return sums


def gram_products(x: Panel, y: Panel, cx: Codes, cy: Codes) -> Sums:
    """Like `products` for all the rows, but with tr(KHLH) itself, from tiles of Gram matrices.

    A pair costs m²/2 and not m rank², which is less for the rough kernels on a few thousand rows.
    """
    sides = [np.split(p.factors(c), p.starts[1:-1]) for p, c in [(x, cx), (y, cy)][: 2 - (x is y)]]
    t, runs = np.zeros((len(x), len(y))), cut(cx.shape[1], GRAM_TILE)
    for a, b in combinations_with_replacement(runs, 2):
        shape = a.stop - a.start, b.stop - b.start
        tiles = [np.empty((len(side), *shape), np.float32) for side in sides]
        for factor, tile in zip(chain(*sides), chain(*tiles), strict=True):
            np.matmul(factor[:, a].T, factor[:, b], out=tile)
        flat = [each.reshape(len(each), -1) for each in tiles]
        t += _product(flat[0], flat[-1]) * (1 if a == b else 2)
    return _of_codes(x, y, cx, cy, _product) | {"t": t.clip(0)}


def _of_codes(x: Panel, y: Panel, cx: Codes, cy: Codes, multiply: Any) -> Sums:
    """The ranks' products, and how many rows are unusual in both features."""
    sums = {"ranks": _product(x.extra(cx, RANKS), y.extra(cy, RANKS))}
    if x.usual.any() and y.usual.any():
        sums["unusual"] = multiply(x.extra(cx, UNUSUAL), y.extra(cy, UNUSUAL))
    return sums


def _product(left: Singles, right: Singles) -> Singles:
    return left @ right.T


def _sparse_product(left: Singles, right: Singles) -> Singles:
    """For a left side that is mostly zeros."""
    out = np.zeros((len(left), len(right)), np.float32)
    _add_rows(left, right, out)
    return out


@compiled("void(f4[:, ::1], f4[:, ::1], f4[:, ::1])")
def _add_rows(left: Singles, right: Singles, out: Singles) -> None:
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
