"""The innovations of series: what an autoregression on each one's own past does not predict."""

import math

import numpy as np

from scalehsic.arrays import Floats
from scalehsic.native.jit import compiled, helper

MAX_LAGS = 26  # two years of months, and a little over
# For each lag. With Akaike's 2, long filters would chase holes that seasons leave in a spectrum.
_PENALTY = 4


@compiled("f8[:, ::1](f8[:, ::1])")
def innovations(series: Floats) -> Floats:
    """For centred series as variables × time steps, with NaN for gaps, which stay NaN.

    Each innovation is divided by its own standard deviation. That is larger in the first steps,
    which have less past to go on, and after a gap, which is filled with its forecast.
    """
    m, out = series.shape[1], np.full(series.shape, np.nan)
    filled, response = np.empty(m), np.empty(m)
    for v in range(len(series)):
        x = series[v]
        filters, errors = _burg(x)
        lags, seen, gap, growth = len(errors) - 1, 0, 0, 1.0
        for i in range(m):
            order, forecast = min(seen, lags), 0.0
            for j in range(1, order + 1):
                forecast -= filters[order, j] * filled[i - j]
            if not np.isnan(x[i]):
                out[v, i] = (x[i] - forecast) / math.sqrt(errors[order] * growth)
                filled[i], seen, gap, growth = x[i], seen + 1, 0, 1.0
            elif seen:  # the forecast's error grows by the square of the impulse response
                filled[i], gap, response[0] = forecast, gap + 1, 1.0
                response[gap] = 0.0
                for j in range(1, min(gap, order) + 1):
                    response[gap] -= filters[order, j] * response[gap - j]
                growth += response[gap] ** 2
    return out


@helper
def _burg(x: Floats) -> tuple[Floats, Floats]:
    """Burg's filters (1, a₁, a₂, ...) and their errors, up to the order that fits best.

    Each order is fitted on the runs of steps that have no gap.
    """
    m = len(x)
    forward, backward, whole = np.empty(m), np.empty(m), np.empty(m)
    for i in range(m):
        whole[i] = not np.isnan(x[i])
        forward[i] = backward[i] = x[i] if whole[i] else 0.0
    filters, errors = np.zeros((MAX_LAGS + 1, MAX_LAGS + 1)), np.ones(MAX_LAGS + 1)
    filters[0, 0], criterion, least, best = 1.0, 0.0, 0.0, 0
    for lags in range(1, MAX_LAGS + 1):
        ahead, product, squares, n = forward[lags:], 0.0, 1e-300, 0.0
        for i in range(m - lags):
            whole[i] *= whole[i + 1]
        for i in range(m - lags):
            product += whole[i] * ahead[i] * backward[i]
            squares += whole[i] * (ahead[i] * ahead[i] + backward[i] * backward[i])
            n += whole[i]
        if n < 8 * lags or errors[lags - 1] < 1e-12:
            break
        reflection = -2 * product / squares
        for i in range(m - lags):
            a, b = ahead[i], backward[i]
            ahead[i], backward[i] = a + reflection * b, b + reflection * a
        for j in range(lags + 1):
            filters[lags, j] = filters[lags - 1, j] + reflection * filters[lags - 1, lags - j]
        left = max(1 - reflection * reflection, 1e-14)
        errors[lags], criterion = errors[lags - 1] * left, criterion + n * math.log(left) + _PENALTY
        if criterion < least:
            least, best = criterion, lags
    return filters, errors[: best + 1]
