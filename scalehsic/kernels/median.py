"""The exact median bandwidth of one column, without forming its pairwise distances."""

import numpy as np
from numpy.typing import NDArray

from scalehsic.arrays import Floats
from scalehsic.native.jit import compiled, strict


def median_gap(ordered: Floats, counts: NDArray[np.integer] | Floats | None = None) -> float:
    """The median non-zero distance between rows, from sorted values and perhaps their counts.

    It takes about a dozen linear sweeps. A constant column has no such distance, and gets 1.
    """
    weights = np.ones(len(ordered)) if counts is None else counts
    return float(median_gaps(ordered[None], weights[None])[0])


def median_gaps(ordered: Floats, counts: NDArray[np.integer] | Floats) -> Floats:
    """`median_gap` for each of columns × values, among which some may occur 0 times."""
    values, weights = (np.array(a, np.float64, order="C") for a in (ordered, counts))
    _median_gaps(values, weights, np.zeros(values.shape[1] + 1), out := np.empty(len(values)))
    return out


@compiled("void(f8[:, ::1], f8[:, ::1], f8[::1], f8[::1])", fastmath=False)
def _median_gaps(values: Floats, counts: Floats, before: Floats, out: Floats) -> None:
    for j in range(len(out)):
        out[j] = _median_gap(values[j], counts[j], before)


@strict
def _median_gap(values: Floats, counts: Floats, before: Floats) -> float:
    """`before` starts with 0, and comes to count the rows below each distinct value."""
    total, size = 0.0, 0
    for i in range(len(values)):  # equal values become one
        if counts[i] == 0:
            continue
        if size == 0 or values[i] != values[size - 1]:
            values[size], before[size + 1], size = values[i], before[size], size + 1
        before[size] += counts[i]
        total += before[size - 1] * counts[i]
    if size < 2:
        return 1.0
    wanted, after = (total + 1) // 2, 0.0  # `after` is the next distance above `high`
    low, high, fewer, more, step = 0.0, values[size - 1] - values[0], 0.0, total, 0
    while low < high:
        # Interpolation is quick on smooth columns; halving now and then bounds the worst case.
        share = 0.5 if step % 3 == 2 else (wanted - fewer) / (more - fewer + 1)
        guess = low + share * (high - low)
        guess = guess if guess < high else low
        # Count the distances up to the guess, and find the nearest one on each side of it.
        pairs, below, above, i = 0.0, 0.0, np.inf, 0
        for j in range(1, size):
            while values[j] - values[i] > guess:
                i += 1
            pairs += (before[j + 1] - before[j]) * (before[j] - before[i])
            below = max(below, values[j] - values[i])
            if i:
                above = min(above, values[j] - values[i - 1])
        if pairs >= wanted:
            high, more, after = below, pairs, above
        else:
            low, fewer = above, pairs
        step += 1
    return float(high if total % 2 or more > wanted else high + (after - high) / 2)
