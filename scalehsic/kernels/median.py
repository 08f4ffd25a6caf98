"""The exact median bandwidth of one column, without forming its pairwise distances."""

import numpy as np
from numpy.typing import NDArray

from scalehsic.arrays import Floats
from scalehsic.native.jit import compiled, helper


def median_gap(ordered: Floats, counts: NDArray[np.integer] | Floats | None = None) -> float:
    """The median non-zero distance between rows, from sorted values and perhaps their counts.

    It takes about a dozen linear sweeps. A constant column has no such distance, and gets 1.
    """
    weights = np.ones(len(ordered)) if counts is None else np.array(counts, np.float64)
    return _median_gap(np.array(ordered, np.float64), weights)


@helper
def _sweep(values: Floats, before: Floats, limit: float) -> tuple[float, float, float]:
    """How many distances are at most `limit`, and the nearest distance on each side of it."""
    pairs, below, above, i = 0.0, 0.0, np.inf, 0
    for j in range(1, len(values)):
        while values[j] - values[i] > limit:
            i += 1
        pairs += (before[j + 1] - before[j]) * (before[j] - before[i])
        below = max(below, values[j] - values[i])
        if i:
            above = min(above, values[j] - values[i - 1])
    return pairs, below, above


@compiled("f8(f8[::1], f8[::1])", fastmath=False)
def _median_gap(values: Floats, counts: Floats) -> float:
    before, total, size = np.zeros(len(values) + 1), 0.0, 0
    for i in range(len(values)):  # equal values become one
        if size == 0 or values[i] != values[size - 1]:
            values[size], before[size + 1], size = values[i], before[size], size + 1
        before[size] += counts[i]
        total += before[size - 1] * counts[i]
    if size < 2:
        return 1.0
    values = values[:size]
    wanted = np.ceil(total / 2)
    low, high, fewer, more, step = 0.0, values[-1] - values[0], 0.0, total, 0
    while low < high:
        # Interpolation is quick on smooth columns; halving now and then bounds the worst case.
        share = 0.5 if step % 3 == 2 else (wanted - fewer) / (more - fewer + 1)
        guess = low + share * (high - low)
        pairs, below, above = _sweep(values, before, guess if guess < high else low)
        if pairs >= wanted:
            high, more = below, pairs
        else:
            low, fewer = above, pairs
        step += 1
    if total % 2 or more > wanted:
        return float(high)
    return float(high + (_sweep(values, before, high)[2] - high) / 2)
