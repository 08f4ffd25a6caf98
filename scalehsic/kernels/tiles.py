"""The inner loop of exact HSIC: a pair of row blocks to partial sums, with no Gram matrix kept."""

from collections.abc import Iterator, Sequence

import numpy as np

from scalehsic.arrays import Floats
from scalehsic.kernels.gram import OPERANDS, Form, Operands, Points, entries, operands
from scalehsic.native import lanes
from scalehsic.native.jit import compiled
from scalehsic.native.lanes import WIDTH, padded

TILE = 480  # rows of a cache tile: whole lanes, and no power of two, which would alias in the cache


def tile_pairs(
    a: Sequence[Points], b: Sequence[Points]
) -> Iterator[tuple[slice, slice, Sequence[Points], Sequence[Points]]]:
    """A pair of blocks, each a list of the variables' points, cut into cache tiles.

    `b is a` marks a block on the diagonal. Only its upper tiles come out, and those on the diagonal
    are marked in the same way.
    """
    height, width = a[0].shape[0], b[0].shape[0]
    # Points left in a store are read for every tile, so there the block is one tile.
    step = TILE if all(isinstance(points, np.ndarray) for points in a) else max(height, width)
    for top in range(0, height, step):
        down = slice(top, top + step)
        rows = [points[down] for points in a]
        for left in range(top if b is a else 0, width, step):
            across = slice(left, left + step)
            yield down, across, rows, rows if b is a and left == top else [p[across] for p in b]


def block_sums(
    forms: Sequence[Form], offsets: Sequence[float], a: Sequence[Points], b: Sequence[Points]
) -> tuple[Floats, Floats, Floats]:
    """Σ K², Σ KL and Σ L² over a block and its mirror image, and the sums of K and L by row.

    The row sums are for the rows of `a`, then of `b`. Each kernel is taken less its offset.
    """
    products = np.zeros(3)
    a_sums, b_sums = np.zeros((2, a[0].shape[0])), np.zeros((2, b[0].shape[0]))
    for down, across, rows, columns in tile_pairs(a, b):
        width = columns[0].shape[0]
        by_row, by_column = np.zeros((2, rows[0].shape[0])), padded(3, width)
        by_column[2, :width] = 1
        x, y = map(operands, forms, rows, columns, offsets)
        products += np.multiply(_sweep(x, y, by_row, by_column), 1 if columns is rows else 2)
        a_sums[:, down] += by_row
        if columns is not rows:
            b_sums[:, across] += by_column[:2, :width]
    return products, a_sums, b_sums


@compiled(f"UniTuple(f8, 3)({OPERANDS}, {OPERANDS}, f8[:, ::1], f8[:, ::1])")
def _sweep(x: Operands, y: Operands, by_row: Floats, by_column: Floats) -> tuple[float, ...]:
    """Both kernels and all sums in registers. The last row of `by_column` is 0 at the padding."""
    xx = xy = yy = lanes.splat(0.0)
    for j in range(0, by_column.shape[1], WIDTH):
        x_sum = y_sum = lanes.splat(0.0)
        ragged = by_column[2, j + WIDTH - 1] == 0
        for i in range(by_row.shape[1]):
            u, v = entries(x, i, j), entries(y, i, j)
            if ragged:
                real = lanes.load(by_column, 2, j)
                u, v = u * real, v * real
            xx, xy, yy = xx + u * u, xy + u * v, yy + v * v
            x_sum, y_sum = x_sum + u, y_sum + v
            by_row[0, i] += lanes.total(u)
            by_row[1, i] += lanes.total(v)
        lanes.store(by_column, 0, j, x_sum)
        lanes.store(by_column, 1, j, y_sum)
    return lanes.total(xx), lanes.total(xy), lanes.total(yy)
