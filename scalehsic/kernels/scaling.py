"""Column scales and row samples, shared by every task so that their answers agree."""

from dataclasses import dataclass

import numpy as np

from scalehsic.arrays import Floats, Indices
from scalehsic.native.jit import compiled, helper
from scalehsic.specs import AnyKernel, Delta, Scale

# Multiples of the median bandwidth that "multiscale" tries. The narrowest resolves about ten
# oscillations across a variable's range.
MULTISCALE = (1.0, 1 / 2, 1 / 4, 1 / 8, 1 / 16)


def is_multiscale(kernel: object) -> bool:
    return getattr(kernel, "bandwidth", None) == "multiscale"


def resolve_scale(kernel: AnyKernel, default: Scale = "standard") -> Scale:
    """The kernel's scale. A numeric bandwidth and a distance are in the data's own units."""
    if isinstance(kernel, Delta):
        return "none"
    if kernel.scale is not None:
        return kernel.scale
    return "none" if kernel.in_own_units else default


def standard(values: Floats) -> tuple[Floats, Floats]:
    """Each column's median and median non-zero absolute deviation, passing over NaN.

    A constant column has spread 1, and an empty one centre 0 too.
    """
    ordered = np.array(values.T, dtype=np.float64, order="C")
    ordered.sort(axis=1)
    centre, spread = np.zeros(len(ordered)), np.ones(len(ordered))
    _standard(ordered, centre, spread)
    return centre, spread


def sample_rows(m: int, size: int, seed: int) -> Indices:
    """`size` distinct rows from the whole table, in order; every row if there are no more."""
    if m <= size:
        return np.arange(m)
    return np.sort(np.random.default_rng(seed).choice(m, size, replace=False, shuffle=False))


def mid_ranks(ordered: Floats, values: Floats) -> Floats:
    """Mid-rank / m of `values` among the m sorted ones. NaN stays NaN."""
    twice = np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right")
    return np.where(np.isnan(values), np.nan, (twice + 1) / (2 * len(ordered)))


@dataclass(frozen=True)
class Scaler:
    """A fitted scale. The first len(`knots`) columns are ranked among their sorted knots."""

    centre: Floats
    spread: Floats
    knots: Floats

    def apply(self, block: Floats, columns: slice = slice(None)) -> Floats:
        """Scale a block that holds the given run of columns."""
        scaled: Floats = np.subtract(block, self.centre[columns], order="C")
        scaled /= self.spread[columns]
        for j, ordered in enumerate(self.knots[columns]):
            scaled[:, j] = mid_ranks(ordered, block[:, j])
        return scaled


@helper
def _deviation(below: Floats, above: Floats, centre: float, k: int) -> float:
    """The k-th smallest, from 1, of the distances from the centre to sorted values around it."""
    low, high = max(0, k - len(above)), min(k, len(below))
    while low < high:  # bisect on how many of the k lie below
        taken = (low + high) // 2
        if centre - below[len(below) - 1 - taken] < above[k - taken - 1] - centre:
            low = taken + 1
        else:
            high = taken
    left = centre - below[len(below) - low] if low else 0.0
    return max(left, above[k - low - 1] - centre if low < k else 0.0)


@compiled("void(f8[:, ::1], f8[::1], f8[::1])", fastmath=False)
def _standard(ordered: Floats, centre: Floats, spread: Floats) -> None:
    for j in range(len(ordered)):
        n = ordered.shape[1]
        while n and np.isnan(ordered[j, n - 1]):
            n -= 1
        if n:
            low, high = ordered[j, (n - 1) // 2], ordered[j, n // 2]
            centre[j] = low + (high - low) / 2
            first = last = n // 2
            while first and ordered[j, first - 1] == centre[j]:
                first -= 1
            while last < n and ordered[j, last] == centre[j]:
                last += 1
            below, above, count = ordered[j, :first], ordered[j, last:n], first + n - last
            if count:
                low = _deviation(below, above, centre[j], (count + 1) // 2)
                high = _deviation(below, above, centre[j], count // 2 + 1)
                spread[j] = low + (high - low) / 2
