"""One autoregressive filter for all the axes of a factor, given as axes × rows."""

import math

import numpy as np

from scalehsic.arrays import Floats, Mask, Singles
from scalehsic.native.jit import compiled, helper

_MAX_LAGS = 26  # two years of months, and a little over
_FITTED_ROWS = 32_768


def spectrum(f: Singles, present: Mask, most: int) -> Floats:
    """The fitted process's spectrum at the frequencies of `rfft`, with mean 1."""
    density: Floats = 1 / (
        np.abs(np.fft.rfft(_filter(f, present, most), len(present))) ** 2 + 1e-12
    )
    return density * len(present) / float(2 * density.sum() - density[0])


@helper
def _bridged(f: Singles, present: Mask) -> Floats:
    """The rows from the first that is present, with straight lines across the gaps."""
    first, stop = 0, len(present)
    while first < stop and not present[first]:
        first += 1
    stop = min(stop, first + _FITTED_ROWS)
    while stop > first and not present[stop - 1]:
        stop -= 1
    out = np.empty((len(f), stop - first))
    for k in range(len(f)):
        last = 0
        for i in range(stop - first):
            if present[first + i]:
                out[k, i] = f[k, first + i]
                for gap in range(last + 1, i):
                    out[k, gap] = out[k, last] + (out[k, i] - out[k, last]) * (gap - last) / (
                        i - last
                    )
                last = i
    return out


@helper
def _burg(f: Singles, present: Mask, most: int) -> Floats:
    """The filter (1, a₁, a₂, ...) by Burg's method, cut where Akaike's criterion is least."""
    forward, backward = _bridged(f, present), _bridged(f, present)
    n = forward.shape[1]
    filters = np.zeros((_MAX_LAGS + 1, _MAX_LAGS + 1))
    filters[0, 0], log_error, least, best = 1.0, 0.0, 0.0, 0
    for lags in range(1, min(most, _MAX_LAGS, n // 4) + 1):
        product, squares = 0.0, 1e-300
        for k in range(len(f)):
            ahead, behind = forward[k, lags:], backward[k]
            for i in range(n - lags):
                product += ahead[i] * behind[i]
                squares += ahead[i] * ahead[i] + behind[i] * behind[i]
        reflection = -2 * product / squares
        for k in range(len(f)):
            ahead, behind = forward[k, lags:], backward[k]
            for i in range(n - lags):
                a, b = ahead[i], behind[i]
                ahead[i], behind[i] = a + reflection * b, b + reflection * a
        for j in range(lags + 1):
            filters[lags, j] = filters[lags - 1, j] + reflection * filters[lags - 1, lags - j]
        log_error += math.log(max(1 - reflection * reflection, 1e-300))
        if n * log_error + 2 * lags < least:
            least, best = n * log_error + 2 * lags, lags
        if log_error < -20:  # what is left is float32 rounding
            break
    return filters[best, : best + 1]


@compiled("f8[::1](f4[:, ::1], b1[::1], i8)")
def _filter(f: Singles, present: Mask, most: int) -> Floats:
    return _burg(f, present, most)


@compiled("void(f4[:, ::1], b1[::1], f4[:, ::1])")
def whiten(f: Singles, present: Mask, out: Singles) -> None:
    """What earlier rows do not predict, centred; 0 where missing or too early to say."""
    taps, m = _burg(f, present, _MAX_LAGS), len(present)
    lags, first = len(taps) - 1, 0
    while first < m and not present[first]:
        first += 1
    start, filled, rest = min(first + lags, m), np.empty(m), np.empty(m)
    for k in range(len(f)):
        for i in range(m):
            filled[i], rest[i] = f[k, i], 0.0
        for i in range(first, m):
            if not present[i]:  # a gap takes its forecast, and so has no innovation
                for j in range(1, min(lags, i - first) + 1):
                    filled[i] -= taps[j] * filled[i - j]
        for j in range(lags + 1):
            target, lagged = rest[start:], filled[start - j :]
            for i in range(m - start):
                target[i] += taps[j] * lagged[i]
        total, count = 0.0, 1e-300
        for i in range(start, m):
            total, count = total + rest[i] * present[i], count + present[i]
        for i in range(m):
            out[k, i] = rest[i] - total / count if i >= start and present[i] else 0.0
