"""Rough p-values for a whole grid of pairs, each with the least that its true value can be.

A component's statistic is referred to the gamma curve that has its limit law's moments. The
formulas are short enough to vectorise, and run on a GPU as they are.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from scalehsic.arrays import Floats, Mask, Singles, singles
from scalehsic.native.cells import each_cell
from scalehsic.native.gpu import namespace_of, to_host
from scalehsic.native.jit import inner
from scalehsic.native.pairs import SomePairs
from scalehsic.nulls.invariants import CUBES, S2, TRACE
from scalehsic.nulls.overlaps import CORNERS, DEPTHS, is_crowded, log_extremes
from scalehsic.nulls.summary import Cells, Summary

f4 = np.float32
# 1/erfc(u) is the 16th power of a polynomial in u (Abramowitz and Stegun, 7.1.28).
_ERFC = (4.30638e-5, 2.765672e-4, 1.520143e-4, 9.2705272e-3, 0.0422820123, 0.0705230784, 1.0)
# Where a few rows carry both variables, the true law is spiked, and its p-value may be that of a
# larger deviate: by this multiple of the product of their kurtoses over the rows, up to a limit.
_SPIKES, _MOST_SPIKED = 3.0, 0.8
# Rough p-values leave extremes out. With this factor, any that count at all are below 0.05.
_EXTREMES = 0.05


class Odds(NamedTuple):
    """Sums of weight / p over some components."""

    likely: Singles
    most: Singles


def add_component(
    odds: Odds, t: Singles, mean: Singles, x: Summary, y: Summary,
    rows: tuple[Floats, Floats], margins: tuple[Floats, Floats], weight: float,
) -> None:  # fmt: skip
    """Add one component. Each variable has so many rows, and a margin for its normal deviates."""
    sides = []
    for side, n, margin in zip((x, y), rows, margins, strict=True):
        trace, cubes, n = side.profile[:, TRACE], side.profile[:, CUBES].clip(1e-9), n.clip(1)
        spikes = np.sqrt(_SPIKES * n) * side.profile[:, S2].clip(0)
        sides.append(singles([trace, cubes, 1 / cubes, spikes, margin, trace**2 / n, 0.25 / n]))
    _add_component(*odds, t, mean, *sides, f4(weight))


@each_cell(f"{'f4[:, ::1], ' * 6}f4")
def _add_component(
    a: int, b: int, likely: Singles, most: Singles, t: Singles, mean: Singles,
    x: Singles, y: Singles, weight: Any,
) -> None:  # fmt: skip
    traces, cubes = x[0, a] * y[0, b], x[1, a] * y[1, b]
    ratio = t[a, b] / max(mean[a, b], f4(1e-30))
    # By Wilson and Hilferty, the cube root of a gamma is normal. It is found by a step of Newton's.
    gamma = max(f4(1) + (ratio - f4(1)) * traces * cubes, f4(1e-9))
    root: Any = math.sqrt(math.sqrt(gamma))
    root *= math.sqrt(math.sqrt(root))
    root = (root + root + gamma / (root * root)) * f4(1 / 3)
    z = (root - f4(1) + f4(2 / 9) * cubes * cubes) * x[2, a] * y[2, b] * f4(2.1213203)  # √(9/2)
    squared = traces < f4(1.001)  # with one axis a side, the statistic is a squared normal
    z = math.sqrt(ratio) if squared else z
    # On few rows the true law has less spread, and a shorter tail.
    further = z + abs(z) * (x[5, a] + y[5, b] + z * z * (x[6, a] + y[6, b]))
    further += x[4, a] + y[4, b] + min(x[3, a] * y[3, b], f4(_MOST_SPIKED))
    share = weight if traces > 0 else f4(0)
    likely[a, b] += share * _one_over_p(z, squared)
    most[a, b] += share * _one_over_p(further, squared)


@inner
def _one_over_p(z: Any, both_tails: bool) -> Any:
    u, total = min(abs(z), f4(12)) * f4(0.70710678), f4(0)
    for coefficient in _ERFC:
        total = total * u + f4(coefficient)
    for _ in range(4):
        total *= total
    return total / (f4(1) if both_tails else f4(0.5) if z > 0 else total - f4(0.5))


def allow_for_extremes(
    least: Singles, counts: Any, x: Floats, y: Floats, cells: Cells, weight: float
) -> None:
    """Lower the least p-values, given `count_extremes` and each side's `Counts.tails`."""
    xp, m = namespace_of(counts), cells.sizes.sum()
    sizes = (tails.sum(axis=3).T for tails in (x, y))  # one of 0 is not searched
    roots = (np.sqrt(np.where(n, n, m * m) / math.sqrt(m)).astype(f4, "C") for n in sizes)
    _crowded(crowded := xp.empty(least.shape, bool), counts, *roots)
    pairs = SomePairs.where(crowded)
    a, b = xp.asarray(pairs.a), xp.asarray(pairs.b)
    own = np.ascontiguousarray(to_host(counts[:, :, a, :, b].reshape(len(pairs), CORNERS)))
    log_p = log_extremes(pairs, own, x, y, cells.sizes, np.full(len(pairs), m), cells.graded)
    least[a, b] = np.minimum(least[a, b], xp.asarray(singles(np.exp(log_p) / weight * _EXTREMES)))


@each_cell("b1[:, ::1], u2[:, :, :, :, ::1], f4[:, :, ::1], f4[:, :, ::1]")
def _crowded(a: int, b: int, out: Mask, counts: Any, x: Singles, y: Singles) -> None:
    found = False
    for depth in range(DEPTHS):
        for i in range(2):
            for j in range(2):
                found |= is_crowded(f4(counts[depth, i, a, j, b]), x[depth, i, a] * y[depth, j, b])
    out[a, b] = found
