"""The tail of T = tr(AB) under permutations of the rows, where A = HKH and B = HLH.

A Pearson curve with T's exact mean, variance and skewness places T on the scale of its limit law,
Σ λₖμₗχ²₁, and a saddlepoint gives that law's tail. The curve is right for few rows, and the limit
law is right far out, so this hybrid holds in both. Variables enter as `invariants` profiles.
"""

import math

import numpy as np

from scalehsic.arrays import Floats
from scalehsic.native.jit import compiled, lean
from scalehsic.nulls import tails
from scalehsic.nulls.invariants import CUBES, NORM, S2, S3, SPECTRUM, T2, T3, TRACE, B, R, U

# A central moment is a sum over the ways in which the indices of three entries of A can coincide.
# Each row: distinct indices, how many ways give this shape, and its sum in (T3, S3, U, R, B).
_PATTERNS = np.array([
    (1, 1, 0, 1, 0, 0, 0), (2, 4, 0, 1, -1, 0, 0), (2, 12, 0, 1, 0, -1, 0),
    (2, 6, 0, 1, 0, 0, -1), (2, 9, 0, 1, 0, 0, 0), (3, 24, 0, 1, 0, -1, 0),
    (3, 16, 0, 1, 0, 0, 0), (3, 24, 0, 2, -1, -1, 0), (3, 24, 0, 2, 0, -1, -1),
    (3, 12, 0, 2, 0, -1, 0), (3, 12, 0, 2, 0, 0, -1), (3, 8, 1, 2, 0, -3, 0),
    (4, 24, 0, 3, -1, -2, 0), (4, 48, 0, 3, 0, -1, -1), (4, 12, 0, 3, 0, 0, -1),
    (4, 8, 0, 6, -2, -3, 0), (4, 12, 0, 6, 0, -3, -2), (4, 24, 1, 6, -1, -5, -1),
    (5, 192, 0, 3, 0, -1, -1), (5, 48, 1, 12, -2, -8, -2), (6, 64, 1, 15, -2, -9, -3),
], np.float64)  # fmt: skip
# The same as one bilinear form for each count of distinct indices.
_THIRD = np.array([
    sum(row[1] * np.outer(row[2:], row[2:]) for row in _PATTERNS if row[0] == k)
    for k in range(1, 7)
])  # fmt: skip

LEAST_SKEWNESS = 0.02  # a Pearson III curve needs some, and with this it is all but normal
# Past this skewness a Pearson III curve is mostly a spike, and would call a value just beyond the
# spike rare. The p-value at the mean is then held at _AT_MEAN.
_SPIKED, _AT_MEAN = 10 / 3, math.log(0.3)
# Above the first p-value the Pearson curve is used alone, and below the second the limit law.
_BODY, _TAIL = math.log(0.1), math.log(0.05)


def null_moments(m: float, x: Floats, y: Floats) -> tuple[float, float, float]:
    """The mean, standard deviation and skewness of T over all permutations of m rows."""
    mean, variance, third = _moments(m, x, y)
    deviation, norm = math.sqrt(max(variance, 0.0)), float(x[NORM] * y[NORM])
    return mean * norm, deviation * norm, third / deviation**3 if deviation > 1e-30 else 0.0


def log_mixture_tail(t: float, weights: Floats) -> float:
    """log P(Σ w χ²₁ > t)."""
    weights = np.ravel(weights).astype(np.float64)
    return _log_mixture_tail(t, weights, np.ones(1)) if weights.max() > 0 else 0.0


@lean
def moments(m: float, x: Floats, y: Floats) -> tuple[float, float, float]:
    """The mean, variance and third central moment of the score T/(‖A‖‖B‖), given two profiles."""
    diagonal = x[S2] * y[S2]
    variance = 4 * (x[T2] - 3 * x[S2]) * (y[T2] - 3 * y[S2]) / (m - 3)
    variance = (variance + 8 * diagonal + 4 * (x[T2] - 2 * x[S2]) * (y[T2] - 2 * y[S2])) / (m - 2)
    variance = (variance + 5 * diagonal + 2 * (x[T2] - x[S2]) * (y[T2] - y[S2])) / (m - 1)
    third, share = 0.0, 1.0
    for k in range(6):
        share /= m - k
        for row, index in enumerate((T3, S3, U, R, B)):
            form = _THIRD[k, row, 0] * y[T3] + _THIRD[k, row, 1] * y[S3] + _THIRD[k, row, 2] * y[U]
            third += share * x[index] * (form + _THIRD[k, row, 3] * y[R] + _THIRD[k, row, 4] * y[B])
    return x[TRACE] * y[TRACE] / (m - 1), (variance + diagonal) / m, third


@lean
def log_tail(ratio: float, m: float, x: Floats, y: Floats) -> tuple[float, float, float]:
    """log p of a statistic that is `ratio` times its null mean, on m rows with profiles x and y.

    Also returns the statistic in standard units, and the skewness of its null.
    """
    mean, variance, third = moments(m, x, y)
    if not (min(x[T2], y[T2]) > 1e-9 and variance > 1e-24 * mean * mean):
        return 0.0, 0.0, 0.0  # every permutation gives the same statistic
    deviation = math.sqrt(variance)
    z, skewness = (ratio - 1) * mean / deviation, third / (variance * deviation)
    log_p = _log_pearson(z, mean, deviation, max(skewness, LEAST_SKEWNESS), m)
    if log_p > _BODY or x[TRACE] * y[TRACE] < 1 + 1e-6:  # the limit law of rank one is a gamma
        return log_p, z, skewness
    total, root = x[TRACE] * y[TRACE], 1 / (math.sqrt(2) * x[CUBES] * y[CUBES])
    quantile = tails.gamma_quantile(root * root, log_p, root * (root + z))
    t = total + (quantile / root - root) * math.sqrt(2)
    tail = tails.log_mixture_tail(t, x[SPECTRUM:], y[SPECTRUM:], total, 1.0)
    return log_p + (tail - log_p) * min((_BODY - log_p) / (_BODY - _TAIL), 1.0), z, skewness


@lean
def _log_pearson(z: float, mean: float, deviation: float, skewness: float, m: float) -> float:
    """The tail at z of a beta curve if the null is lighter than a gamma, and else of a gamma.

    A squared correlation follows a beta law, and a gamma would double its p-value on 100 rows.
    """
    spread = deviation / mean
    if spread * spread < 2 and skewness < 1.999 * spread:
        v, k = spread * spread, skewness * spread
        size = (2 * k + 2 - 2 * v) / (2 * v - k)  # the sum of the beta's two shapes
        end = max(mean * (1 + v * (size + 1)), 1.0)  # the score can reach 1, so the curve must too
        size = (end / mean - 1) / v - 1
        a = size * mean / end
        b = size - a
        if b > 2 * a + 1:  # Bartlett's transformation then makes it a gamma
            x = min((mean + z * deviation) / end, 1 - 1 / (m * m))
            return tails.log_gamma_tail(a, -(b + (a - 1) / 2) * math.log1p(-x))
    root = 2 / skewness
    log_p = tails.log_gamma_tail(root * root, root * (root + z))
    if skewness > _SPIKED:
        return max(log_p, _AT_MEAN - z if z > 0 else _AT_MEAN * max(1 + z / root, 0.0))
    return log_p


@compiled("UniTuple(f8, 3)(f8, f8[::1], f8[::1])")
def _moments(m: float, x: Floats, y: Floats) -> tuple[float, float, float]:
    return moments(m, x, y)


@compiled("f8(f8, f8[::1], f8[::1])")
def _log_mixture_tail(t: float, weights: Floats, one: Floats) -> float:
    total = squares = 0.0
    for w in weights:
        total, squares = total + w, squares + w * w
    return tails.log_mixture_tail(t, weights, one, total, squares)
