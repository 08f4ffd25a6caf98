"""Logarithms of far tail probabilities, as scalar code that compiled loops can call."""

import math

from scalehsic.arrays import Floats
from scalehsic.native.jit import lean

_PRECISION = 1e-7


@lean
def log_normal_tail(z: float) -> float:
    if z < 25:
        return math.log(0.5 * math.erfc(z / math.sqrt(2)))
    return -0.5 * z * z - math.log(z * math.sqrt(2 * math.pi)) - 1 / (z * z)


@lean
def _gamma_tail(shape: float, log_gamma: float, x: float) -> tuple[float, float]:
    """log P(Gamma(shape) > x), and the logarithm of x times the density there."""
    log_front = shape * math.log(x) - x - log_gamma
    if x < shape + 3:
        # The lower tail's series, kept as a fraction to spare a division a term.
        top, bottom, power, n = 1.0, shape, 1.0, shape
        while power > _PRECISION * 1e-2 * top:
            n += 1
            power *= x
            top, bottom = top * n + power, bottom * n
            if bottom > 1e200:
                top, bottom, power = top * 1e-200, bottom * 1e-200, power * 1e-200
        return math.log(max(1 - math.exp(log_front) * top / bottom, 1e-300)), log_front
    # Legendre's continued fraction, by the forward recurrence.
    b = x + 1 - shape
    top_before, top, bottom_before, bottom, k = 0.0, 1.0, 1.0, b, 0.0
    while abs(top * bottom_before - top_before * bottom) > _PRECISION * abs(top * bottom_before):
        k += 1
        a, b = k * (shape - k), b + 2
        top_before, top = top, b * top + a * top_before
        bottom_before, bottom = bottom, b * bottom + a * bottom_before
        if bottom > 1e100:
            top, top_before = top * 1e-100, top_before * 1e-100
            bottom, bottom_before = bottom * 1e-100, bottom_before * 1e-100
    return log_front + math.log(top / bottom), log_front


@lean
def log_gamma_tail(shape: float, x: float) -> float:
    """log P(Gamma(shape) > x)."""
    return _gamma_tail(shape, math.lgamma(shape), x)[0] if x > 0 else 0.0


@lean
def gamma_quantile(shape: float, log_p: float, guess: float) -> float:
    """The x at which `log_gamma_tail` is `log_p`, for shape ≥ 1/2 and x above the mean."""
    x, log_gamma = max(guess, shape), math.lgamma(shape)
    for _ in range(50):
        log_tail, log_front = _gamma_tail(shape, log_gamma, x)
        miss = log_tail - log_p
        x = max(x + miss * x * math.exp(log_tail - log_front), x / 2)
        if abs(miss) < 1e-2:  # the step just taken squares what is left
            break
    return x


@lean
def log_mixture_tail(t: float, left: Floats, right: Floats, total: float, squares: float) -> float:
    """log P(Σ w χ²₁ > t), by the saddlepoint of Lugannani and Rice.

    The leading weights are the products leftₖ rightₗ. All the weights sum to `total` and
    their squares to `squares`; those not listed are pooled into one scaled χ².
    """
    if not t > 0:
        return 0.0
    top, rest, rest_squares = 0.0, total, squares
    for k in range(len(left)):
        for j in range(len(right)):
            w = left[k] * right[j]
            top, rest, rest_squares = max(top, w), rest - w, rest_squares - w * w
    rest = max(rest, 0.0)
    pooled = min(max(rest_squares / (rest + 1e-300), 1e-9 * top), top)
    # The formula is 0/0 at the mean, so a t too near it is moved just below.
    if abs(t - total) < 1e-2 * math.sqrt(squares):
        t = total - 1e-2 * math.sqrt(squares)
    # Newton's method on 1/K′, which is linear in s when all the weights are equal.
    s = (1 - total / t) / (2 * top)
    curve = 1.0
    for _ in range(100):
        slope = rest / (1 - 2 * s * pooled)
        curve = 2 * slope * pooled / (1 - 2 * s * pooled)
        for k in range(len(left)):
            for j in range(len(right)):
                w = left[k] * right[j]
                tilted = w / (1 - 2 * s * w)
                slope, curve = slope + tilted, curve + 2 * tilted * tilted
        if abs(slope - t) < 1e-5 * abs(t - total):
            break
        s = min(s + slope * (t - slope) / (t * curve), (s + 0.5 / top) / 2)
    logs, product = rest / pooled * math.log1p(-2 * s * pooled), 1.0
    for k in range(len(left)):
        for j in range(len(right)):
            product *= 1 - 2 * s * left[k] * right[j]
        if not 1e-100 < product < 1e100:
            logs, product = logs + math.log(product), 1.0
    r = math.copysign(math.sqrt(max(2 * s * t + logs + math.log(product), 1e-300)), s)
    return log_normal_tail(r + math.log(s * math.sqrt(curve) / r) / r)
