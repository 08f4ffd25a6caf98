"""Pivoted incomplete Cholesky of the Gram matrix of a pool of points."""

import math
from typing import Any

import numpy as np

from scalehsic.arrays import Floats, Indices
from scalehsic.kernels.gram import OPERANDS, Form, Operands, Points, fill_rows, operands
from scalehsic.native import lanes
from scalehsic.native.jit import compiled
from scalehsic.native.lanes import WIDTH, padded

# Added to each pivot, as a share of its kernel value. It outweighs rounding, so that the factor
# never explains more than the kernel holds, even at rows far from the pool.
JITTER = 1e-14
# Pivots are drawn in proportion to their residual, because always taking the largest would spend
# the whole rank on outliers. Smaller residuals than this go largest first, which is stable.
_DRAWN = 1e-5


def pivoted(
    form: Form, pool: Points, diagonal: Floats, weights: Floats, target: float, rank: int, seed: Any
) -> tuple[Floats, Indices, Floats, float]:
    """Add pivots until the weighted residual trace is at most `target`, or there are `rank`.

    Returns the factor (pivots × pool), the pivots, the lower Cholesky factor of their own Gram
    matrix, and the weighted residual trace. It costs O(pool × rank²).
    """
    n = pool.shape[0]
    rank = min(rank, n)
    draws = np.random.default_rng(seed).random(rank)
    factor, pivots, roots = padded(rank, n), np.empty(rank, np.int64), np.empty(rank)
    tile, residual = operands(form, pool, pool, 0.0), diagonal.copy()
    rank = _eliminate(tile, diagonal, weights, target, draws, residual, factor, pivots, roots)
    lower = np.tril(factor[:rank, pivots[:rank]].T)
    np.fill_diagonal(lower, roots[:rank])
    return factor[:rank, :n], pivots[:rank], lower, float(weights @ residual)


@compiled(
    f"i8({OPERANDS}, f8[::1], f8[::1], f8, f8[::1], f8[::1], f8[:, ::1], i8[::1], f8[::1])",
)
def _eliminate(
    tile: Operands,
    diagonal: Floats,
    weights: Floats,
    target: float,
    draws: Floats,
    residual: Floats,
    factor: Floats,
    pivots: Indices,
    roots: Floats,
) -> int:
    n = len(residual)
    for k in range(len(factor)):
        left = drawable = largest = 0.0
        pivot = -1
        for i in range(n):
            left += weights[i] * residual[i]
            drawable += weights[i] * residual[i] if residual[i] > _DRAWN * diagonal[i] else 0.0
        if left <= target:
            return k
        if drawable > 0:
            drawable *= draws[k]
            for i in range(n):
                if residual[i] > _DRAWN * diagonal[i]:
                    pivot, drawable = i, drawable - weights[i] * residual[i]
                    if drawable <= 0:
                        break
        else:
            for i in range(n):
                if residual[i] > largest and residual[i] > 3 * JITTER * diagonal[i]:
                    pivot, largest = i, residual[i]
        if pivot < 0:
            return k
        pivots[k], roots[k] = pivot, math.sqrt(residual[pivot] + JITTER * diagonal[pivot])
        fill_rows(tile, pivot, factor[k : k + 1])
        for first in range(0, max(k, 1), 16):  # few rows at a time, so that prefetching keeps up
            last = min(first + 16, k)
            scale = 1 / roots[k] if last == k else 1.0
            for j in range(0, factor.shape[1], WIDTH):
                column = lanes.load(factor, k, j)
                for earlier in range(first, last):
                    column = column - lanes.load(factor, earlier, j) * factor[earlier, pivot]
                lanes.store(factor, k, j, column * scale)
        for i in range(n):
            residual[i] -= factor[k, i] * factor[k, i]
    return len(factor)
