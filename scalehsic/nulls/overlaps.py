"""Exact p-values for how many rows two sets of rows share, which is hypergeometric.

They serve twice. Rows that are extreme in both variables are evidence that a smooth statistic
barely sees. And where both variables mostly take one *dominant* value, the null of a smooth
statistic is a few spikes, one for each count of rows that are unusual in both.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scalehsic.arrays import Floats, Mask, Singles
from scalehsic.native.jit import compiled, helper, lean
from scalehsic.nulls import hybrid
from scalehsic.nulls.invariants import MIN_ROWS, PROFILE, S2, S3, T1, T2, T3, B, R, U, fill_profile

DOMINANT = 0.4  # a value is dominant if this share of the rows have it, as in any binary column
DEPTHS = 3  # of the tails on each side, each inside the one before
CORNERS = 4 * DEPTHS
# The correction for dominant values fades in between these two p-values, and so makes no jump.
_WORTH_CORRECTING, _IN_FULL = math.log(0.12), math.log(0.06)


def tail_sizes(rows: Floats) -> Floats:
    """The rows in a tail at each depth, as variables × depths.

    More than about √m rows that are extreme in both show in a correlation of normal scores.
    """
    sizes = np.floor(np.sqrt(rows)[:, None] * [1.3, 0.42, 0.13])
    return np.asarray(np.minimum(np.maximum(sizes, [8, 5, 3]), rows[:, None] // 5))


@compiled("u2[:, :, ::1](f4[:, ::1], f4[:, ::1])")
def count_extremes(x: Singles, y: Singles) -> NDArray[np.uint16]:
    """For every pair, the rows in each corner whose shallower tail has each depth.

    x and y are variables × rows of signed depths: 0 outside the tails, and negative in the lower.
    """
    ends = np.zeros(y.shape[1] + 2, np.int64)
    for b in range(len(y)):
        for i in range(y.shape[1]):
            ends[i + 2] += y[b, i] != 0
    for i in range(y.shape[1]):
        ends[i + 2] += ends[i + 1]
    places, depths = np.empty(ends[-1], np.uint32), np.empty(ends[-1], np.uint32)
    for b in range(len(y)):  # for each row, list the variables of y that are extreme in it
        for i in range(y.shape[1]):
            if y[b, i] != 0:
                places[ends[i + 1]] = b * CORNERS + DEPTHS * (y[b, i] > 0)
                depths[ends[i + 1]] = abs(y[b, i]) - 1
                ends[i + 1] += 1
    counts = np.zeros((len(x), len(y) * CORNERS), np.uint16)
    for a in range(len(x)):
        for i in range(x.shape[1]):
            if x[a, i] != 0:
                row, depth = counts[a, 2 * DEPTHS * (x[a, i] > 0) :], np.uint32(abs(x[a, i]) - 1)
                for k in range(ends[i], ends[i + 1]):
                    row[places[k] + min(depth, depths[k])] += 1
    return counts.reshape(len(x), len(y), CORNERS)


@compiled(
    "f8[:, ::1](u2[:, :, ::1], f8[:, :, :, ::1], f8[:, :, :, ::1], f8[::1], f8[:, :], b1, "
    "b1[:, ::1])"
)
def log_extremes(
    counts: Any, x: Floats, y: Floats, sizes: Floats, n: Floats, graded: bool, wanted: Mask
) -> Floats:
    """log p of the fullest corner, with Bonferroni's correction.

    x and y are the `Counts.tails` of cells that have `sizes` rows, and n the rows that each pair
    shares. Tails that crowd into the same cells are treated as if there were fewer rows. If
    the cells are `graded` ranges of numbers, tails that crowd into one may crowd as much inside it.
    """
    log_p, whole_x, whole_y = np.zeros(wanted.shape), _over_cells(x), _over_cells(y)
    rows = sizes.sum()
    for a in range(len(x)):
        for b in range(len(y)):
            for corner in range(4 if wanted[a, b] else 0):
                both = 0.0
                for depth in range(DEPTHS - 1, -1, -1):
                    both += counts[a, b, corner * DEPTHS + depth]
                    if both < 2:
                        continue
                    p, q = whole_x[a, corner // 2, depth], whole_y[b, corner % 2, depth]
                    expected = p * q / n[a, b]
                    if (both - expected - 1.5) < 2.5 * math.sqrt(expected):  # p is above 0.003
                        continue
                    crowded = 0.0
                    for c in range(len(sizes)):
                        i, j, size = (
                            x[a, corner // 2, depth, c],
                            y[b, corner % 2, depth, c],
                            sizes[c],
                        )
                        if graded and min(i, j) > 1:
                            size = min(
                                size,
                                max(i, j, math.sqrt(p * q / (i - 1) / (j - 1)) * size**2 / rows),
                            )
                        crowded += i * j / size
                    m = max(np.floor(p * q / max(crowded, expected) + 0.5), p + q - both)
                    log_p[a, b] = min(
                        log_p[a, b], _log_side(both, 1.0, p, q, m) + math.log(CORNERS)
                    )
    return log_p


@helper
def _over_cells(tails: Floats) -> Floats:
    total = np.zeros(tails.shape[:3])
    for v, side, depth, cell in np.ndindex(tails.shape):
        total[v, side, depth] += tails[v, side, depth, cell]
    return total


@compiled("void(f8[:, ::1], f8[:, ::1], f8[:, ::1], f8[:, ::1], f8[:, ::1])")
def correct_for_dominant_values(
    log_p: Floats, both: Floats, a: Floats, b: Floats, m: Floats
) -> None:
    """Raise smooth p-values in place. Of m rows, a are unusual in x, b in y and `both` in both.

    Each is multiplied by the factor by which the smooth null falls short of the exact one on the
    two indicators of unusual rows.
    """
    x, y, sums = np.empty(PROFILE), np.empty(PROFILE), np.empty(8)
    for i in range(log_p.shape[0]):
        for j in range(log_p.shape[1]):
            found, p, q, shared = log_p[i, j], a[i, j], b[i, j], both[i, j]
            if not (found < _WORTH_CORRECTING and p > 0 and q > 0):
                continue
            rows = max(np.floor(m[i, j] + 0.5), p + q - shared, MIN_ROWS)
            if p >= rows or q >= rows:
                continue
            _fill_indicator_profile(p, rows, sums, x)
            _fill_indicator_profile(q, rows, sums, y)
            mean = p * q / rows
            ratio = (shared - mean) ** 2 * (rows - 1) / (mean * (rows - p) * (rows - q) / rows)
            smooth = hybrid.log_tail(ratio, rows, x, y)[0]
            gap = abs(shared - mean) - 1e-6
            above = _log_side(np.ceil(mean + gap), 1.0, p, q, rows)
            below = _log_side(np.floor(mean - gap), -1.0, p, q, rows)
            exact = min(max(above, below) + math.log1p(math.exp(-abs(above - below))), 0.0)
            shortfall = max(exact - smooth, 0.0)
            shortfall *= min((_WORTH_CORRECTING - found) / (_WORTH_CORRECTING - _IN_FULL), 1.0)
            # Indicators that say far more than the variables do must not cancel what those say.
            log_p[i, j] = min(found + shortfall * (found / smooth if smooth < found else 1.0), 0.0)


@lean
def _fill_indicator_profile(ones: float, m: float, sums: Floats, out: Floats) -> None:
    high, low = 1 - ones / m, -ones / m
    t1 = ones * high
    s2 = ones * high**4 + (m - ones) * low**4
    skew = (ones * high**3 + (m - ones) * low**3) ** 2
    sums[T1], sums[T2], sums[T3] = t1, t1 * t1, t1 * t1 * t1
    sums[S2], sums[S3] = s2, ones * high**6 + (m - ones) * low**6
    sums[U], sums[R], sums[B] = skew, t1 * s2, skew
    fill_profile(sums, sums[:1], m, 1.0, out)


@lean
def _log_side(count: float, step: float, a: float, b: float, m: float) -> float:
    """log P(sets of a and b among m rows share `count` or more), or with step −1, or fewer."""
    lowest, highest = max(0.0, a + b - m), min(a, b)
    if not lowest <= count <= highest:
        return -1e300
    first = math.lgamma(a + 1) + math.lgamma(b + 1) - math.lgamma(m + 1)
    first += math.lgamma(m - a + 1) + math.lgamma(m - b + 1) - math.lgamma(m - a - b + count + 1)
    first -= math.lgamma(count + 1) + math.lgamma(a - count + 1) + math.lgamma(b - count + 1)
    term = total = 1.0
    while term > 1e-4 * total and lowest <= count + step <= highest:
        c = min(count, count + step)
        ratio = (a - c) * (b - c) / ((c + 1) * (m - a - b + c + 1))
        term *= ratio if step > 0 else 1 / ratio
        total, count = total + term, count + step
    return first + math.log(total)
