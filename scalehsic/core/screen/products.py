"""The sums over rows for a block of pairs: a few float32 matrix products."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from scalehsic.arrays import Codes, Groups, Singles
from scalehsic.core.jit import compiled
from scalehsic.core.screen.panel import RANKS, UNUSUAL, Panel

Sums = dict[str, NDArray[Any]]

ROWS = 2048  # rows in one product: few enough for float32 sums to keep six digits
_SPARSE = 0.08  # below this share of unusual rows, skipping the others beats BLAS


def products(x: Panel, y: Panel, cx: Codes, cy: Codes, groups: Groups, gaps: bool) -> Sums:
    """For these rows: FxᵀFy, the ranks' products, and what atoms and missing values need."""
    share = (np.where(x.usual > 0, x.unusual.sum(1), x.rows.sum(1)) @ x.rank) / x.rank.sum()
    sparse = x.skips_zeros and not gaps and groups is None and share < _SPARSE * x.rows.max()
    fx = x.factors(cx, groups, sparse)
    # NumPy halves the work when both operands are one array.
    same = x is y and not sparse
    fy = fx if same else y.factors(cy, groups)
    multiply = _sparse_product if sparse else _product
    sums = {"cross": multiply(fx, fy), "ranks": _product(x.extra(cx, RANKS), y.extra(cy, RANKS))}
    if lumps := x.usual.any() and y.usual.any():
        ux, uy = x.extra(cx, UNUSUAL), y.extra(cy, UNUSUAL)
        sums["unusual"] = multiply(ux, uy)
    if gaps:
        px, py = x.present(cx), y.present(cy)
        sums["rows"] = _product(px, py)
        sums["moments_x"] = _product(py, x.moments(fx))
        sums["moments_y"] = _product(px, y.moments(fy))
        if lumps:
            sums["unusual_x"], sums["unusual_y"] = _product(ux, py), _product(px, uy)
    return sums


def _product(left: Singles, right: Singles) -> Singles:
    return left @ right.T


def _sparse_product(left: Singles, right: Singles) -> Singles:
    """Right is centred, or is itself 0 at its usual value, so left's shift changes nothing."""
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
