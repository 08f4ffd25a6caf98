"""Column scales and row samples, shared by every task so that their answers agree."""

from dataclasses import dataclass

import numpy as np

from scalehsic.arrays import Floats, Indices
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
    known = (ordered == ordered).sum(axis=1)  # NaN sorts last
    centre = _median(ordered, 0, known, empty=0.0)
    ordered -= centre[:, None]
    np.abs(ordered, out=ordered).sort(axis=1)
    return centre, _median(ordered, (ordered == 0).sum(axis=1), known, empty=1.0)


def _median(ordered: Floats, start: Indices | int, stop: Indices, empty: float) -> Floats:
    """The median of each sorted row's entries from `start` to `stop`."""
    if not ordered.size:
        return np.full(len(ordered), empty)
    rows, last = np.arange(len(ordered)), start + stop - 1
    low, high = ordered[rows, last // 2], ordered[rows, np.minimum((last + 1) // 2, stop - 1)]
    return np.where(start < stop, low + (high - low) / 2, empty)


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
