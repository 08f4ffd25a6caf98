"""What the order of the rows means: nothing, a series, sorted groups, or a clock."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from scalehsic.arrays import Codes, Floats, Indices, Mask
from scalehsic.native.jit import compiled, helper
from scalehsic.nulls import tails

Kinds = NDArray[np.int8]

# A column's kind. One that is doubtful counts as serial beside a partner that is surely so.
UNORDERED, DOUBTFUL, SERIAL, CLOCK = range(4)
# A column's evidence: log p against any order, log p against order other than level shifts,
# and whether it is a clock.
ANY, LOCAL, IS_CLOCK = range(3)

HEAD = 65_536  # the consecutive rows that are looked at one by one
OUTLINE = 1024  # the whole table is looked at as this many block means
NO_ORDER = "the order of the rows says nothing"
_CLEAR, _DOUBT = math.log(0.005), 0.2


class Verdict(NamedTuple):
    kinds: Kinds
    reason: str


def needs_series(x: Kinds, y: Kinds) -> Mask:
    """Which pairs take the series null. Of two clocks, neither has anything left to be serial."""
    low, high = np.minimum.outer(x, y), np.maximum.outer(x, y)
    needed: Mask = (low >= DOUBTFUL) & (low < CLOCK) & (high >= SERIAL)
    return needed


_EVERY_KIND = np.arange(CLOCK + 1, dtype=np.int8)
SERIES_BY_KINDS = needs_series(_EVERY_KIND, _EVERY_KIND)


@compiled("f8[:, ::1](u2[:, ::1], i4[::1], f8[:, ::1], i8[::1], f8[:, ::1])", fastmath=False)
def deviations(
    codes: Codes,
    groups: NDArray[np.int32],
    means: Floats,
    points: Indices,
    outlines: Floats,
) -> Floats:
    """Codes less their groups' means, and 0 where missing; also added to `outlines` at `points`.

    A mean that is still NaN is taken from these rows. With several groups all of them are, since
    an error in a group's mean would look like order.
    """
    centred = np.zeros(codes.shape)
    totals, counts = np.empty(means.shape[1]), np.empty(means.shape[1])
    for f in range(len(codes)):
        totals[:] = counts[:] = 0.0
        for i in range(len(groups)):
            totals[groups[i]] += codes[f, i]
            counts[groups[i]] += codes[f, i] > 0
        for g in range(len(totals)):
            if np.isnan(means[f, g]) or len(totals) > 1:
                means[f, g] = totals[g] / counts[g]
        for i in range(len(groups)):
            if codes[f, i]:
                centred[f, i] = codes[f, i] - means[f, groups[i]]
                outlines[f, points[i]] += centred[f, i]
    return centred


def evidence(centred: Floats) -> tuple[Floats, Floats]:
    """Each feature's evidence, from its `deviations` over consecutive rows.

    Also the periodograms, each of mean 1, summed over the clearly ordered features and the rest.
    """
    transform = np.fft.rfft(centred)
    found, pooled = np.empty((len(centred), 3)), np.zeros((2, transform.shape[1]))
    _evidence(centred, transform, found, pooled)
    return found, pooled


def judge(found: Floats, pooled: Floats | None, outlines: Floats | None, timed: bool) -> Verdict:
    """Each column's kind, from its own evidence and that of the table's other columns.

    `outlines` are those of the columns that `witnesses` names.
    """
    clock = found[:, IS_CLOCK] > 0
    grouped = outlines is not None and not timed and is_grouped(outlines)
    log_p = found[:, LOCAL if grouped else ANY]
    count = max(1, int((~clock).sum()))
    clear = int((log_p[~clock] < _CLEAR).sum())
    sure, doubtful = min(0.005, 0.01 / count), _DOUBT
    if timed and count < 10:
        sure, doubtful = 0.05, 0.5
    elif count >= 10 and clear >= (0.25 if timed else 0.75) * count:
        sure = doubtful = math.inf
    elif clear >= 3 + 0.02 * count:
        if pooled is not None and not grouped and _is_shared(pooled):
            doubtful = math.inf
        sure = doubtful
    kinds = (log_p < math.log(doubtful)).astype(np.int8) + (log_p < math.log(sure))
    kinds[clock] = CLOCK
    serial = int((kinds == SERIAL).sum())
    if serial == 0:
        why = "the rows are in sorted groups" if grouped else NO_ORDER
    elif math.isinf(sure):
        why = f"{clear:,} of {count:,} columns depend on the order of the rows, so all may"
    else:
        why = f"{serial:,} of {len(kinds):,} columns depend on the order of the rows"
    if serial and not timed:
        why += "; a smooth drift is taken as a trend in time, though a sort looks the same"
    if clock.any():
        why += f"; {clock.sum():,} sorted or cyclic, taken as a clock"
    return Verdict(kinds, why)


def is_unordered(found: Sequence[float]) -> bool:
    """Whether one variable's evidence is too weak for any partner to make a series of it."""
    return not found[IS_CLOCK] and found[ANY] >= math.log(_DOUBT)


def _is_shared(pooled: Floats) -> bool:
    """Do the other columns, taken together, peak where the clearly ordered ones do?"""
    count = pooled[1].mean()
    return bool(pooled[1, pooled[0].argmax()] > count + 3 * math.sqrt(count))


def witnesses(found: Floats, most: int = 24) -> NDArray[np.intp]:
    """The columns to look for sorted groups in: a spread of those that are clearly ordered."""
    level = math.log(min(0.05, 0.1 / len(found)))
    ordered = np.flatnonzero((found[:, ANY] < level) & (found[:, IS_CLOCK] == 0))
    return ordered[:: -(-len(ordered) // most) or 1]


def is_grouped(outlines: Floats) -> bool:
    """Do a few shared level shifts explain the columns better than a drift or an autoregression?"""
    x = outlines - outlines.mean(1, keepdims=True)
    count, n = x.shape
    x /= np.sqrt((x * x).mean(1, keepdims=True)) + 1e-300

    def cost(squares: Floats, parameters: int) -> float:  # the Bayesian information criterion
        return float(n * np.log(np.maximum(squares, 1e-6)).sum() + count * parameters * math.log(n))

    rivals = []
    basis = np.linalg.qr(np.polynomial.legendre.legvander(np.linspace(-1, 1, n), min(12, n // 4)))[
        0
    ]
    for degree, fitted in enumerate(np.cumsum((x @ basis) ** 2, axis=1).T):
        rivals.append(cost(n - fitted, degree))
    for lags in {1, 2, min(12, n // 6)}:
        windows = np.lib.stride_tricks.sliding_window_view(x, lags + 1, axis=1)
        rest = np.asarray(np.linalg.qr(windows, mode="r"))[:, -1, -1] ** 2
        rivals.append(cost(rest * n / (n - lags), lags))

    sums = np.concatenate([np.zeros((count, 1)), np.cumsum(x, axis=1)], axis=1)
    cuts, squares, best, places = np.array([0, n]), np.full(count, float(n)), math.inf, np.arange(n)
    for shifts in range(1, min(40, n // 12) + 1):
        segment = np.searchsorted(cuts, places, side="right")
        low, high = cuts[segment - 1], cuts[segment]
        before, after = places - low, high - places
        lead = sums[:, :n] - sums[:, low] - (sums[:, high] - sums[:, low]) * before / (high - low)
        gains = lead**2 * (high - low) / np.maximum(before * after, 1)
        at = int(np.log(np.maximum(squares[:, None] - gains, 1e-6)).sum(0).argmin())
        cuts, squares = np.union1d(cuts, [at]), squares - gains[:, at]
        # Where to cut is one more parameter, shared between the columns.
        best = min(best, cost(squares, shifts) + shifts * math.log(n))
    return best < min(rivals)


@helper
def _log_lagged(x: Floats) -> float:
    """log p of the lag-one product, allowing for the long tail that rare values give it."""
    n, squares, cubes, product = len(x), 0.0, 0.0, 0.0
    for i in range(n):
        squares, cubes = squares + x[i] * x[i], cubes + x[i] * x[i] * x[i]
    for i in range(n - 1):
        product += x[i] * x[i + 1]
    if not squares > 0:
        return 0.0
    z = (product / squares + 1 / n) * math.sqrt(n)
    if z > 0:  # as a Poisson count with the same skewness
        mean = 1 / max((cubes * cubes / squares**3) ** 2 * n, 1e-8)
        count = mean + z * math.sqrt(mean)
        z = math.sqrt(max(2 * (count * math.log(count / mean) - count + mean), 0.0))
    return tails.log_normal_tail(abs(z)) + math.log(2)


@helper
def _log_local(x: Floats) -> float:
    """Do neighbours differ less than rows four apart? A few level shifts barely move this."""
    total = squares = 0.0
    for i in range(len(x) - 4):
        growth = (x[i + 4] - x[i]) ** 2 - (x[i + 1] - x[i]) ** 2
        total, squares = total + growth, squares + growth * growth
    return tails.log_normal_tail(total / math.sqrt(squares)) if squares > 0 else 0.0


@compiled("void(f8[:, ::1], c16[:, ::1], f8[:, ::1], f8[:, ::1])")
def _evidence(
    centred: Floats, transform: NDArray[np.complex128], found: Floats, pooled: Floats
) -> None:
    n = centred.shape[1]
    size, power = np.empty(n), np.empty(transform.shape[1])
    for f in range(len(centred)):
        x, squares, slope, mean, present = centred[f], 1e-300, 0.0, 0.0, 1e-300
        for i in range(n):
            squares, slope = squares + x[i] * x[i], slope + x[i] * (i - (n - 1) / 2)
            mean, present = mean + abs(x[i]), present + (x[i] != 0)
        for i in range(n):
            size[i] = abs(x[i]) - mean / present if x[i] != 0 else 0.0
        trend = tails.log_normal_tail(abs(slope) / math.sqrt(squares * n * n / 12)) + math.log(2)
        peak = 0.0
        for k in range(len(power)):
            power[k] = (transform[f, k].real ** 2 + transform[f, k].imag ** 2) / squares
            peak = max(peak, power[k])
        cycle = math.log(n / 2) - peak
        found[f, ANY] = min(min(_log_lagged(x), _log_lagged(size), trend, cycle) + math.log(4), 0.0)
        found[f, LOCAL], found[f, IS_CLOCK] = _log_local(x), 0.0
        side = 0 if found[f, ANY] < _CLEAR else 1
        for k in range(len(power)):
            pooled[side, k] += power[k]


@compiled("b1[::1](u2[:, ::1])")
def clocks(codes: Codes) -> Mask:
    found = np.empty(len(codes), np.bool_)
    for f in range(len(codes)):
        found[f] = _is_clock(codes[f])
    return found


@helper
def _is_clock(codes: Codes) -> bool:
    """Is the column sorted, a label that is constant in runs, or a count that restarts?"""
    top = 0
    for code in codes:
        top = max(top, code)
    follower, tally = np.zeros(top + 1, np.int64), np.zeros(top + 1, np.int64)
    last = rises = falls = expected = repeats = levels = n = usual = 0
    for code in codes:
        if code == 0:
            continue
        n, levels = n + 1, levels + (tally[code] == 0)
        tally[code] += 1
        usual = max(usual, tally[code])
        if last and code != last:
            rises, falls = rises + (code > last), falls + (code < last)
            repeats += follower[last] > 0
            expected += follower[last] == code
            follower[last] = code
        last = int(code)
    if n - usual < 3:  # one or two stray values at an end are no sort
        return False
    if min(rises, falls) == 0 or (rises + falls == levels - 1 and 4 * levels <= n):
        return True
    return bool(levels > 2 and 2 * usual <= n and repeats >= 6 and expected >= 0.9 * repeats)
