"""Exact p-values for how many rows two sets of rows share, which is hypergeometric.

They serve twice. Rows that are extreme in both variables are evidence that a smooth statistic
barely sees. And where both variables mostly take one *dominant* value, the null of a smooth
statistic is a few spikes, one for each count of rows that are unusual in both.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scalehsic.arrays import Floats, Indices, Memo, Singles
from scalehsic.native.cells import each_cell
from scalehsic.native.gpu import namespace_of, on_gpu, to_host
from scalehsic.native.jit import compiled, inner, lean
from scalehsic.native.pairs import SomePairs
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


def count_extremes(x: Singles, y: Singles, memo: Memo | None = None) -> NDArray[np.uint16]:
    """The rows that lie in a tail of both, as depths × 2 sides × x's × 2 sides × y's variables.

    x and y are variables × rows of signed depths: 0 outside the tails, and negative in the lower.
    """
    xp = namespace_of(x)
    counts: NDArray[np.uint16] = xp.zeros((DEPTHS, 2, len(x), 2 * len(y)), np.uint16)
    if on_gpu(x):
        for depth in range(DEPTHS):
            down, across = (xp.vstack([v < -depth, v > depth]).astype(np.float16) for v in (x, y))
            counts[depth] = (down @ across.T).reshape(counts.shape[1:])
    else:
        memo = memo or Memo()
        starts, rows, signed = memo(_in_tails, x)
        _count_by_row(starts, rows, signed, memo(_marks, y), counts)
    return counts.reshape(DEPTHS, 2, len(x), 2, len(y))


def count_extremes_of(pairs: SomePairs, x: Singles, y: Singles) -> NDArray[np.uint16]:
    """`count_extremes` for a list of pairs, as pairs × `CORNERS`."""
    xp = namespace_of(x)
    counts = xp.zeros((len(pairs), CORNERS), np.uint16)
    _count_by_pair(xp.asarray(pairs.a[None]), pairs.b, *_in_tails(x), y.astype(np.int8), counts)
    return np.asarray(to_host(counts))


def _in_tails(depths: Singles) -> tuple[Indices, Indices, Any]:
    """The rows in any tail: where each variable's start in the list, their numbers and depths."""
    places, xp = (depths != 0).ravel().nonzero()[0], namespace_of(depths)
    starts = xp.searchsorted(places, xp.arange(len(depths) + 1) * depths.shape[1])
    return starts, places % depths.shape[1], depths.take(places).astype(np.int8)


_LISTED = "i8[::1], i8[::1], i1[::1]"


def _marks(depths: Singles) -> Any:
    """Depths × rows × 2 sides of each variable: 1 where it is in that tail."""
    starts, rows, signed = _in_tails(depths)
    columns = np.arange(len(depths)).repeat(np.diff(starts)) + len(depths) * (signed > 0)
    marks = np.zeros((DEPTHS, depths.shape[1], 2 * len(depths)), np.uint8)
    marks[:, rows, columns] = np.abs(signed) > np.arange(DEPTHS)[:, None]
    return marks


@compiled(f"void({_LISTED}, u1[:, :, ::1], u2[:, :, :, ::1])")
def _count_by_row(starts_x: Indices, rows_x: Indices, x: Any, marks: Any, counts: Any) -> None:
    """Marks are first added as bytes, which is twice as quick, 255 rows at a time."""
    few = np.empty((DEPTHS, 2, marks.shape[2]), np.uint8)
    for a in range(len(starts_x) - 1):
        for first in range(starts_x[a], starts_x[a + 1], 255):
            few[:] = 0
            for k in range(first, min(first + 255, starts_x[a + 1])):
                for depth in range(abs(x[k])):
                    row, marked = few[depth, int(x[k] > 0)], marks[depth, rows_x[k]]
                    for b in range(len(row)):
                        row[b] += marked[b]
            for depth in range(DEPTHS):
                for side in range(2):
                    total, row = counts[depth, side, a], few[depth, side]
                    for b in range(len(row)):
                        total[b] += row[b]


@each_cell(f"i8[:, ::1], i8[::1], {_LISTED}, i1[:, ::1], u2[:, ::1]")
def _count_by_pair(
    _: int, n: int, a: Indices, b: Indices, starts: Indices, rows: Indices, x: Any, y: Any,
    counts: Any,
) -> None:  # fmt: skip
    other = y[b[n]]
    for k in range(np.uint64(starts[a[0, n]]), np.uint64(starts[a[0, n] + 1])):
        signed = other[np.uint64(rows[k])]
        if signed:
            for depth in range(min(abs(x[k]), abs(signed))):
                counts[n, 4 * depth + 2 * (x[k] > 0) + (signed > 0)] += 1


@inner
def is_crowded(both: Any, root: Any) -> Any:
    """Whether a corner's p-value may be below 0.003, given the root of its expected count."""
    return (both >= 2) & (both >= root * (root + np.float32(2.5)) + np.float32(1.5))


def log_extremes(
    pairs: SomePairs, counts: Any, x: Floats, y: Floats, sizes: Floats, n: Floats, graded: bool
) -> Floats:
    """log p of each pair's fullest corner, with Bonferroni's correction.

    x and y are the `Counts.tails` of cells that have `sizes` rows, and n the rows that each pair
    shares. Tails that crowd into the same cells are treated as if there were fewer rows. If
    the cells are `graded` ranges of numbers, tails that crowd into one may crowd as much inside it.
    """
    log_p, whole = np.zeros(len(n)), (x.sum(axis=3), y.sum(axis=3))
    _fullest(pairs.a, pairs.b, counts, x, y, *whole, sizes, sizes.sum(), n, graded, log_p)
    return log_p


@compiled(
    f"void({'i8[::1], ' * 2}u2[:, ::1], {'f8[:, :, :, ::1], ' * 2}{'f8[:, :, ::1], ' * 2}"
    "f8[::1], f8, f8[::1], b1, f8[::1])"
)
def _fullest(
    down: Indices, across: Indices, counts: Any, x: Floats, y: Floats, whole_x: Floats,
    whole_y: Floats, sizes: Floats, rows: float, n: Floats, graded: bool, log_p: Floats,
) -> None:  # fmt: skip
    for k in range(len(log_p)):
        for corner in range(CORNERS):
            a, b, both = down[k], across[k], 1.0 * counts[k, corner]
            depth, side_x, side_y = corner >> 2, corner >> 1 & 1, corner & 1
            p, q = whole_x[a, side_x, depth], whole_y[b, side_y, depth]
            expected = p * q / n[k]
            if both < 2 or not is_crowded(both, math.sqrt(expected)):
                continue
            crowded = 0.0
            for c in range(len(sizes)):
                i, j, size = x[a, side_x, depth, c], y[b, side_y, depth, c], sizes[c]
                if graded and min(i, j) > 1:
                    inside = math.sqrt(p * q / (i - 1) / (j - 1)) * size * size / rows
                    size = min(size, max(i, j, inside))
                crowded += i * j / size
            m = max(np.floor(p * q / max(crowded, expected) + 0.5), p + q - both)
            log_p[k] = min(log_p[k], _log_side(both, 1.0, p, q, m) + math.log(CORNERS))


@compiled("void(f8[::1], f8[::1], f8[::1], f8[::1], f8[::1])")
def correct_for_dominant_values(
    log_p: Floats, both: Floats, a: Floats, b: Floats, m: Floats
) -> None:
    """Raise smooth p-values in place. Of m rows, a are unusual in x, b in y and `both` in both.

    Each is multiplied by the factor by which the smooth null falls short of the exact one on the
    two indicators of unusual rows.
    """
    x, y, sums = np.empty(PROFILE), np.empty(PROFILE), np.empty(8)
    for k in range(len(log_p)):
        found, p, q, shared = log_p[k], a[k], b[k], both[k]
        if not (found < _WORTH_CORRECTING and p > 0 and q > 0):
            continue
        rows = max(np.floor(m[k] + 0.5), p + q - shared, MIN_ROWS)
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
        log_p[k] = min(found + shortfall * (found / smooth if smooth < found else 1.0), 0.0)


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
