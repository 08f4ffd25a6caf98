"""What the order of the rows means for each column: nothing, a series, or a clock.

A *clock* is a column that only tells the time: it is sorted, constant in runs, or counts up and
restarts. A table sorted by class is not a series, though every column shifts with the class.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.polynomial.legendre import legvander
from numpy.typing import NDArray

from scalehsic.arrays import Floats, Indices, Mask, Singles, cut

Kinds = NDArray[np.int8]

# A column's kind. One that is doubtful counts as serial beside a partner that is surely so.
UNORDERED, DOUBTFUL, SERIAL, CLOCK = range(4)
KIND_NAMES = "none", "weak", "series", "clock"
NO_ORDER = "the order of the rows says nothing"
OUTLINE = 1024  # a column's outline is its mean in this many runs of rows
DOUBT = math.log(0.2)  # with weaker evidence of order than this, a column is no series
_CLEAR = math.log(0.005)
_EXAMINED = 24  # columns whose outlines are searched for the steps between sorted classes
_TOGETHER = 1.5  # times the bias of centring in groups whose rows are in no order
_GLANCE, _TURNS = 128, 8  # a column with so many turns in its first rows is no clock
_CACHED = 2**15  # values that are summed at once
_LEVEL, _SPREAD, _NEARNESS = range(3)


class Verdict(NamedTuple):
    kinds: Kinds
    reason: str


@dataclass(frozen=True)
class OrderSums:
    """Sums over runs of consecutive rows of some bounded, centred columns."""

    # Columns × 3 × 3. For the level and for the spread: squares, cubes and lag-one products. Last,
    # how much more rows four apart differ than neighbours do: its sum, and its sum of squares.
    lags: Floats
    outlines: Floats  # columns × runs
    run_rows: Floats

    @classmethod
    def of(cls, values: Singles, first: int, m: int) -> "OrderSums":
        """From columns × rows that are 0 where missing, and start at row `first` of m."""
        runs = np.arange(first, first + values.shape[1]) * min(m, OUTLINE) // m
        outlines = np.zeros((len(values), min(m, OUTLINE)))
        starts, span = np.flatnonzero(np.diff(runs, prepend=-1)), slice(runs[0], runs[-1] + 1)
        outlines[:, span] = values if m <= OUTLINE else np.add.reduceat(values, starts, axis=1)
        lags = np.vstack(
            [_lags(values[some]) for some in cut(len(values), 1 + _CACHED // len(runs))]
        )
        return cls(lags, outlines, np.bincount(runs, minlength=outlines.shape[1]).astype(float))


class OrderEvidence(NamedTuple):
    """The evidence that each of some columns depends on the order of the rows."""

    log_p: Floats  # against any order; NaN for a column that does not vary
    log_p_local: Floats  # against order other than a few shifts of level
    clock: Mask
    periodograms: Floats  # each of mean 1, summed over the clearly ordered columns and the rest


def evidence(sums: OrderSums, head: Singles, bias: float) -> OrderEvidence:
    """From sums over all the rows, and the first run of them, in which cycles are sought.

    Centring gives neighbouring rows a correlation of −`bias`.
    """
    from scipy.fft import rfft
    from scipy.special import log_ndtr

    m, outlines = sums.run_rows.sum(), sums.outlines / sums.run_rows
    outlines -= outlines.mean(axis=1, keepdims=True)
    squares, cubes, product = np.moveaxis(sums.lags[:, :_NEARNESS], 2, 0) + 1e-100
    z = (product / squares + [bias, 1 / m]) * math.sqrt(m)
    # Rare values give the lag-one product a long tail, like that of a Poisson count as skewed.
    mean = 1 / np.maximum((cubes / squares * cubes / squares / squares) ** 2 * m, 1e-8)
    count = mean + np.maximum(z, 0) * np.sqrt(mean)
    deviance = np.maximum(2 * (count * np.log(count / mean) - count + mean), 0)
    tests = list(log_ndtr(-np.where(z > 0, np.sqrt(deviance), -z)).T + math.log(2))
    if bias * m > _TOGETHER:  # groups that lie together differ in spread, which is then no order
        tests[_SPREAD] = np.zeros(len(z))
    along = np.linspace(-1, 1, outlines.shape[1])
    slope = sums.outlines @ along / np.sqrt(squares[:, _LEVEL] * (along @ along) / len(along))
    tests.append(log_ndtr(-np.abs(slope)) + math.log(2))
    power = np.abs(rfft(head)) ** 2 / (np.vecdot(head, head)[:, None] + 1e-30)
    tests.append(math.log(head.shape[1] / 2) - power.max(axis=1))
    if m > head.shape[1]:  # a slow drift shows only in the outline
        neighbours = np.vecdot(outlines[:, 1:], outlines[:, :-1])
        tests.append(
            log_ndtr(-neighbours / (np.vecdot(outlines, outlines) + 1e-300) * OUTLINE**0.5)
        )
    log_p = np.minimum(np.min(tests, axis=0) + math.log(len(tests)), 0)
    log_p[squares[:, _LEVEL] < 1e-10 * m] = np.nan
    local = log_ndtr(-sums.lags[:, _NEARNESS, 0] / np.sqrt(sums.lags[:, _NEARNESS, 1] + 1e-300))
    periodograms = np.array([log_p < _CLEAR, log_p >= _CLEAR], np.float32) @ power
    clock = np.zeros(len(log_p), bool)
    return OrderEvidence(log_p, local, clock, periodograms.astype(float))


def are_clocks(table: Floats, times: Indices | None) -> Mask:
    """`is_clock` of each column. One that turns often among distinct values is passed over."""
    head = table[:_GLANCE]
    steps, distinct = np.diff(head, axis=0), (np.diff(np.sort(head, axis=0), axis=0) > 0).mean(0)
    turns = (steps[1:] * steps[:-1] < 0).sum(axis=0)
    likely = np.flatnonzero((turns < _TURNS) | (distinct < 0.9))
    found = np.zeros(table.shape[1], bool)
    found[likely] = [is_clock(table[:, j], times) for j in likely]
    return found


def is_clock(values: Floats, times: Indices | None = None) -> bool:
    """Whether a column is sorted, is a label that is constant in runs, or counts up and restarts.

    Where the rows' `times` are known, a column that only rises is a series unless it rises evenly.
    """
    present = ~np.isnan(values)
    values, n = values[present], int(present.sum())
    runs = values[np.flatnonzero(np.diff(values, prepend=np.nan))]
    levels, codes, counts = np.unique(runs, return_inverse=True, return_counts=True)
    commonest = np.bincount(levels.searchsorted(values), minlength=1).max()
    if n - commonest < 3:
        return False  # one or two stray values at an end are no sort
    if len(levels) == len(runs) and 4 * len(levels) <= n:
        return True
    if len(np.unique(np.sign(np.diff(runs)))) == 1:
        return times is None or abs(np.corrcoef(values, times[present])[0, 1]) > 0.9999
    if 2 * commonest > n:
        return False  # sparse counts also keep going back to 0, and from there to 1
    # A count that restarts nearly always goes on from a value as it did the last time.
    order = np.argsort(codes[:-1], kind="stable")
    again = codes[order][1:] == codes[order][:-1]
    alike = (codes[order + 1][1:] == codes[order + 1][:-1])[again]
    return bool(len(levels) > 2 and 2 * counts.max() < len(runs) and len(alike) >= 6) and (
        bool(alike.mean() >= 0.9)
    )


def needs_series(x: Kinds, y: Kinds) -> Mask:
    """Which pairs take a null for series, element by element. Two clocks do not."""
    low, high = np.minimum(x, y), np.maximum(x, y)
    needed: Mask = (low >= DOUBTFUL) & (low < CLOCK) & (high >= SERIAL)
    return needed


def judge(found: OrderEvidence, timed: bool, outlines: Callable[[Indices], Floats]) -> Verdict:
    """Each column's kind, from its own evidence and that of the table's other columns.

    `timed` says that the rows have dates, which lowers the bar. `outlines` fetches those of some
    columns, which would be too much to hold for all.
    """
    free = ~found.clock & ~np.isnan(found.log_p)
    count = max(1, int(free.sum()))
    examined = np.flatnonzero(free & (found.log_p < math.log(min(0.05, 0.1 / count))))
    examined = examined[:: -(-len(examined) // _EXAMINED) or 1]
    grouped = len(examined) > 0 and not timed and _is_grouped(outlines(examined))
    log_p = np.where(free, found.log_p_local if grouped else found.log_p, np.nan)
    clear = int((log_p < _CLEAR).sum())
    sure, doubtful = min(_CLEAR, math.log(0.01 / count)), DOUBT
    if timed and count < 10:
        sure, doubtful = math.log(0.05), math.log(0.5)
    elif count >= 10 and clear >= (0.25 if timed else 0.75) * count:
        sure = doubtful = math.inf
    elif clear >= 3 + 0.02 * count:
        sure = doubtful = math.inf if not grouped and _is_shared(found.periodograms) else DOUBT
    kinds = (log_p < doubtful).astype(np.int8) + (log_p < sure)
    kinds[found.clock] = CLOCK
    serial = int((kinds == SERIAL).sum())
    if serial == 0:
        why = "the rows are in sorted groups" if grouped else NO_ORDER
    elif math.isinf(sure):
        why = f"{clear:,} of {count:,} columns depend on the order of the rows, so all may"
    else:
        why = f"{serial:,} of {len(kinds):,} columns depend on the order of the rows"
    if serial and not timed:
        why += "; a smooth drift is taken as a trend in time, though a sort looks the same"
    if found.clock.any():
        why += f"; {found.clock.sum():,} sorted or cyclic, taken as a clock"
    return Verdict(kinds, why)


def _is_shared(periodograms: Floats) -> bool:
    """Do the other columns, taken together, peak where the clearly ordered ones do?"""
    count = periodograms[1].mean()
    return bool(periodograms[1, periodograms[0].argmax()] > count + 3 * math.sqrt(count))


def _is_grouped(outlines: Floats) -> bool:
    """Do a few shared level shifts explain the columns better than a drift or an autoregression?"""
    x = outlines - outlines.mean(1, keepdims=True)
    count, n = x.shape
    x /= np.sqrt((x * x).mean(1, keepdims=True)) + 1e-300

    def cost(squares: Floats, parameters: int) -> float:  # the Bayesian information criterion
        return float(n * np.log(np.maximum(squares, 1e-6)).sum() + count * parameters * math.log(n))

    rivals = []
    basis = np.linalg.qr(legvander(np.linspace(-1, 1, n), min(12, n // 4)))[0]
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


def _lags(x: Singles) -> Floats:
    """`OrderSums.lags` of some columns."""
    lags, spread, present = np.zeros((len(x), 3, 3)), np.abs(x), x != 0
    sizes = np.count_nonzero(present, axis=1, keepdims=True).clip(1).astype(np.float32)
    spread -= spread.sum(axis=1, keepdims=True) / sizes
    spread *= present
    for kind, f in ((_LEVEL, x), (_SPREAD, spread)):
        lags[:, kind].T[:] = np.vecdot(f, f), np.vecdot(f * f, f), np.vecdot(f[:, 1:], f[:, :-1])
    growth = np.square(x[:, 4:] - x[:, :-4]) - np.square(x[:, 1:-3] - x[:, :-4])
    lags[:, _NEARNESS, :2].T[:] = growth.sum(axis=1), np.vecdot(growth, growth)
    return lags
