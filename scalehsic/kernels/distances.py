"""Sums of |xᵢ − xⱼ| for single columns, by sorting (Huo and Székely 2016)."""

import numpy as np

from scalehsic.arrays import Floats, Indices
from scalehsic.native.jit import compiled


def distance_sums(x: Floats, y: Floats) -> tuple[Floats, Floats]:
    """For K = −|xᵢ − xⱼ|/2 and L likewise: Σ K², Σ KL and Σ L², and both row sums. O(m log m)."""
    m, orders = len(x), (np.argsort(x), np.argsort(y))
    rows, places, ranks = np.empty((2, m)), np.arange(m), np.empty(m, np.int64)
    for sums, values, order in zip(rows, (x, y), orders, strict=True):
        ordered = values[order]
        sums[order] = np.cumsum(ordered) - ordered.sum() / 2 - (places + 1 - m / 2) * ordered
    ranks[orders[1]] = places
    between = _products(x[orders[0]], y[orders[0]], ranks[orders[0]]).sum() / 2
    return np.array([m * m * x.var() / 2, between, m * m * y.var() / 2]), rows


@compiled("f8[::1](f8[::1], f8[::1], i8[::1])")
def _products(x: Floats, y: Floats, ranks: Indices) -> Floats:
    """Σ (xᵢ − xⱼ)|yᵢ − yⱼ| over j < i for sorted x, with a Fenwick tree of 1, x, y and xy."""
    m = len(x)
    tree, totals = np.zeros((m + 1, 4)), np.empty(m)
    all_x = all_y = all_xy = 0.0
    for i in range(m):
        # Rows below yᵢ count with a plus sign and the others with a minus: twice those, less all.
        n, sum_x, sum_y, sum_xy, node = -i / 2, -all_x / 2, -all_y / 2, -all_xy / 2, ranks[i]
        while node:
            n, sum_x = n + tree[node, 0], sum_x + tree[node, 1]
            sum_y, sum_xy = sum_y + tree[node, 2], sum_xy + tree[node, 3]
            node &= node - 1
        totals[i] = 2 * (n * x[i] * y[i] - x[i] * sum_y - y[i] * sum_x + sum_xy)
        node = ranks[i] + 1
        while node <= m:
            tree[node, 0] += 1
            tree[node, 1] += x[i]
            tree[node, 2] += y[i]
            tree[node, 3] += x[i] * y[i]
            node += node & -node
        all_x, all_y, all_xy = all_x + x[i], all_y + y[i], all_xy + x[i] * y[i]
    return totals
