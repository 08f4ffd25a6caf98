"""The correction for pairs in which both variables mostly take one value.

Their null is a few atoms, set by how many rows are unusual in both, and no smooth curve fits it.
That count is hypergeometric. So a p-value is multiplied by the factor by which the smooth null
falls short of the exact one on the two usual-or-not indicators.
"""

import math

import numpy as np

from scalehsic.arrays import Floats
from scalehsic.native.jit import compiled, lean
from scalehsic.nulls import hybrid

LUMP = 0.4  # a value is the usual one if this share of the rows have it
# The correction fades in between these two p-values, so that it makes no jump.
_WORTH_CORRECTING, _IN_FULL = math.log(0.12), math.log(0.06)


@lean
def _indicator_profile(ones: float, m: float, sums: Floats, out: Floats) -> None:
    high, low = 1 - ones / m, -ones / m
    t1 = ones * high
    s2 = ones * high**4 + (m - ones) * low**4
    skew = (ones * high**3 + (m - ones) * low**3) ** 2
    sums[hybrid.T1], sums[hybrid.T2], sums[hybrid.T3] = t1, t1 * t1, t1 * t1 * t1
    sums[hybrid.S2], sums[hybrid.S3] = s2, ones * high**6 + (m - ones) * low**6
    sums[hybrid.U], sums[hybrid.R], sums[hybrid.B] = skew, t1 * s2, skew
    hybrid.fill_profile(sums, sums[:1], m, out)


@lean
def _log_side(count: float, step: float, a: float, b: float, m: float) -> float:
    """log P(overlap ≥ count) for step 1, or ≤ for step −1, less the constant of `_log_overlap`."""
    lowest, highest = max(0.0, a + b - m), min(a, b)
    if not lowest <= count <= highest:
        return -1e300
    first = math.lgamma(count + 1) + math.lgamma(a - count + 1) + math.lgamma(b - count + 1)
    first += math.lgamma(m - a - b + count + 1)
    term = total = 1.0
    while term > 1e-4 * total and lowest <= count + step <= highest:
        c = min(count, count + step)
        ratio = (a - c) * (b - c) / ((c + 1) * (m - a - b + c + 1))
        term *= ratio if step > 0 else 1 / ratio
        total, count = total + term, count + step
    return math.log(total) - first


@lean
def _log_overlap(overlap: float, a: float, b: float, m: float) -> float:
    """log P(the overlap of a and b rows among m is at least this far from its mean)."""
    mean = a * b / m
    gap = abs(overlap - mean) - 1e-6
    above = _log_side(float(math.ceil(mean + gap)), 1.0, a, b, m)
    below = _log_side(float(math.floor(mean - gap)), -1.0, a, b, m)
    constant = math.lgamma(a + 1) + math.lgamma(b + 1) - math.lgamma(m + 1)
    constant += math.lgamma(m - a + 1) + math.lgamma(m - b + 1)
    return constant + max(above, below) + math.log1p(math.exp(-abs(above - below)))


@lean
def corrected(log_p: float, both: float, a: float, b: float, m: float, scratch: Floats) -> float:
    """Of m rows, a are unusual in x, b in y, and `both` in both. `scratch` is 3 × PROFILE."""
    if not (log_p < _WORTH_CORRECTING and a > 0 and b > 0):
        return log_p
    m = max(float(math.floor(m + 0.5)), a + b - both, hybrid.MIN_ROWS)
    if a >= m or b >= m:
        return log_p
    x, y = scratch[0], scratch[1]
    _indicator_profile(a, m, scratch[2], x)
    _indicator_profile(b, m, scratch[2], y)
    score = (both - a * b / m) ** 2 / (x[hybrid.NORM] * y[hybrid.NORM])
    smooth = hybrid.log_hybrid(score, m, x, y, hybrid.third_form(m, x))
    shortfall = max(min(_log_overlap(both, a, b, m), 0.0) - smooth, 0.0)
    shortfall *= min((_WORTH_CORRECTING - log_p) / (_WORTH_CORRECTING - _IN_FULL), 1.0)
    # Indicators that say far more than the variables do must not cancel what those say.
    return min(log_p + shortfall * (log_p / smooth if smooth < log_p else 1.0), 0.0)


@compiled("void(f8[:, ::1], f8[:, ::1], f8[:, :], f8[:, :], f8[:, :])")
def correct(log_p: Floats, both: Floats, a: Floats, b: Floats, m: Floats) -> None:
    """`corrected`, in place, for a block of pairs."""
    scratch = np.empty((3, hybrid.PROFILE))
    for i in range(log_p.shape[0]):
        for j in range(log_p.shape[1]):
            if log_p[i, j] < _WORTH_CORRECTING:
                log_p[i, j] = corrected(log_p[i, j], both[i, j], a[i, j], b[i, j], m[i, j], scratch)
