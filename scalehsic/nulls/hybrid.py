"""The hybrid p-value of T = tr(AB) for independent rows, with A = HKH and B = HLH.

The mean, variance and skewness of T over all permutations follow exactly from eight sums of each
matrix. A Pearson III curve with those moments places T on the scale of its limit law,
Σ λₖμₗχ²₁, and a saddlepoint gives that law's tail.
"""

import math

import numpy as np

from scalehsic.arrays import Floats
from scalehsic.native.jit import compiled, helper, lean
from scalehsic.nulls import tails

# The third moment needs six distinct rows.
MIN_ROWS = 6

# The eight sums: tr A, tr A², tr A³, Σ aᵢᵢ², Σ aᵢᵢ³, Σ aᵢⱼ³, diag A · diag A², diag Aᵀ A diag A.
T1, T2, T3, S2, S3, U, R, B = range(8)
# A variable's profile is all that a p-value needs of it: the eight sums of the trace-free
# A − cH, three power sums of the spectrum, and the leading eigenvalues, all in units of ‖A‖.
NORM, TRACE, CUBES, SPECTRUM, LEADING = 8, 9, 10, 11, 4
PROFILE = SPECTRUM + LEADING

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

_EXACT_AXES = 32
_SPIKE, _AT_MEAN = 0.6, math.log(0.3)

# Above the first p-value Pearson III is used alone, and below the second the limit law's tail.
BODY, _TAIL = math.log(0.1), math.log(0.05)


def invariants(f: Floats, counts: Floats | None = None) -> Floats:
    """The eight sums of A = ffᵀ for a centred factor, in O(min(mr³, m²r)).

    `counts` repeats the rows, and then the factor's largest axes must come first.
    """
    if counts is None and f.shape[1] > _EXACT_AXES:
        if len(f) <= 2000:
            return gram_invariants(f @ f.T)
        f = f @ np.linalg.eigh(f.T @ f)[1][:, ::-1]
    counts = np.ones(len(f)) if counts is None else counts
    return _invariants(np.array(f.T, np.float64, order="C"), counts)


def gram_invariants(a: Floats) -> Floats:
    """The eight sums of a centred Gram matrix."""
    d, square = np.diagonal(a), a @ a
    cubes = np.vdot(a * a, a)
    traces = d.sum(), np.trace(square), np.vdot(square, a)
    return np.array([*traces, d @ d, (d * d) @ d, cubes, d @ np.diagonal(square), d @ a @ d])


def log_pvalue(
    t: float, m: float, sums_x: Floats, spectrum_x: Floats, sums_y: Floats, spectrum_y: Floats
) -> float:
    """The natural logarithm of the p-value of t = tr(KHLH) on m rows."""
    return log_profiles(t, m, profile(sums_x, spectrum_x, m), profile(sums_y, spectrum_y, m))


def profile(sums: Floats | list[float], spectrum: Floats, m: float) -> Floats:
    out, ordered = np.empty(PROFILE), np.array(spectrum, np.float64)
    ordered[::-1].sort()
    _profile(np.array(sums, np.float64), ordered, m, out)
    return out


def log_mixture_tail(t: float, weights: Floats) -> float:
    """log P(Σ w χ²₁ > t)."""
    weights = np.ravel(weights).astype(np.float64)
    return _log_mixture_tail(t, weights, np.ones(1)) if weights.max() > 0 else 0.0


@helper
def fill_invariants(f: Floats, counts: Floats, sums: Floats, cov: Floats) -> None:
    """The sums and fᵀf of a centred factor, given as rank × rows with each row's multiplicity.

    U costs rank³, so past the leading axes it counts only each row with itself and its copies.
    """
    rank, rows = len(f), len(counts)
    d, leading, pair = np.zeros(rows), np.zeros(rows), np.empty(rows)
    for k in range(rank):
        for i in range(rows):
            d[i] += f[k, i] * f[k, i]
        if k == min(rank, _EXACT_AXES) - 1:
            for i in range(rows):
                leading[i] = d[i]
    s2 = s3 = u = r = b = 0.0
    for i in range(rows):
        s2 += counts[i] * d[i] * d[i]
        s3 += counts[i] * d[i] ** 3
        u += counts[i] * counts[i] * (d[i] ** 3 - leading[i] ** 3)
    for k in range(rank):
        skew = 0.0
        for i in range(rows):
            skew += counts[i] * d[i] * f[k, i]
        b += skew * skew
        for j in range(k + 1):
            plain = weighted = 0.0
            for i in range(rows):
                pair[i] = counts[i] * f[k, i] * f[j, i]
                plain += pair[i]
                weighted += pair[i] * d[i]
            cov[k, j] = cov[j, k] = plain
            r += (1 if j == k else 2) * plain * weighted
            for h in range(j + 1 if k < _EXACT_AXES else 0):
                third = 0.0
                for i in range(rows):
                    third += pair[i] * f[h, i]
                u += (1 if h == k else 3 if h == j or j == k else 6) * third * third
    t1 = t2 = t3 = 0.0
    for k in range(rank):
        t1 += cov[k, k]
        for j in range(rank):
            t2 += cov[k, j] * cov[k, j]
            for h in range(rank):
                t3 += cov[k, j] * cov[j, h] * cov[k, h]
    sums[T1], sums[T2], sums[T3], sums[S2], sums[S3] = t1, t2, t3, s2, s3
    sums[U], sums[R], sums[B] = u, r, b


@lean
def fill_profile(sums: Floats, spectrum: Floats, m: float, out: Floats) -> None:
    """Taking the trace out first leaves central moments that do not cancel, however large m is."""
    norm = math.sqrt(max(sums[T2], 0.0))
    unit = 1 / norm if norm > 0 else 0.0
    t1, s2 = sums[T1] * unit, sums[S2] * unit * unit
    t3, s3 = sums[T3] * unit * unit * unit, sums[S3] * unit * unit * unit
    u, r = sums[U] * unit * unit * unit, sums[R] * unit * unit * unit
    c, mean = t1 / (m - 1), t1 / m
    e = c / m
    out[T1] = 0.0
    out[T2] = 1 - c * t1
    out[T3] = t3 - 3 * c + 2 * c * c * t1
    out[S2] = s2 - mean * t1
    out[S3] = s3 - 3 * mean * s2 + 2 * mean * mean * t1
    diagonal = s3 + 3 * e * s2 + 3 * e * e * t1 + m * e**3
    out[U] = u + 3 * e + m * m * e**3 - diagonal + out[S3]
    out[R] = r - mean - 2 * c * out[S2]
    out[B] = sums[B] * unit * unit * unit - c * out[S2]
    out[NORM], out[TRACE], out[CUBES] = norm, t1, t3
    for k in range(LEADING):
        out[SPECTRUM + k] = max(spectrum[k], 0.0) * unit if k < len(spectrum) else 0.0


@lean
def third_form(m: float, x: Floats) -> tuple[float, float, float, float, float]:
    """The coefficients of y's (T3, S3, U, R, B) in the third central moment."""
    c0 = c1 = c2 = c3 = c4 = 0.0
    share = 1.0
    for k in range(6):
        share /= m - k
        for row, index in enumerate((T3, S3, U, R, B)):
            w = share * x[index]
            c0, c1 = c0 + w * _THIRD[k, row, 0], c1 + w * _THIRD[k, row, 1]
            c2, c3 = c2 + w * _THIRD[k, row, 2], c3 + w * _THIRD[k, row, 3]
            c4 += w * _THIRD[k, row, 4]
    return c0, c1, c2, c3, c4


@lean
def moments(
    m: float, x: Floats, y: Floats, form: tuple[float, float, float, float, float]
) -> tuple[float, float, float]:
    """The mean, variance and third central moment of T/(‖A‖‖B‖) over all permutations."""
    diagonal = x[S2] * y[S2]
    variance = 4 * (x[T2] - 3 * x[S2]) * (y[T2] - 3 * y[S2]) / (m - 3)
    variance = (variance + 8 * diagonal + 4 * (x[T2] - 2 * x[S2]) * (y[T2] - 2 * y[S2])) / (m - 2)
    variance = (variance + 5 * diagonal + 2 * (x[T2] - x[S2]) * (y[T2] - y[S2])) / (m - 1)
    third = form[0] * y[T3] + form[1] * y[S3] + form[2] * y[U] + form[3] * y[R] + form[4] * y[B]
    return x[TRACE] * y[TRACE] / (m - 1), (variance + diagonal) / m, third


@lean
def pearson(
    score: float, m: float, x: Floats, y: Floats, form: tuple[float, float, float, float, float]
) -> tuple[float, float]:
    """The score in standard units, and the root of its null's Pearson III shape.

    The root is 0 if every permutation gives the same score.
    """
    mean, variance, third = moments(m, x, y, form)
    if not (min(x[T2], y[T2]) > 1e-9 and variance > 1e-24 * mean * mean):
        return 0.0, 0.0
    deviation = math.sqrt(variance)
    return (score - mean) / deviation, 2 / max(third / (variance * deviation), 0.02)


@lean
def log_hybrid(
    score: float, m: float, x: Floats, y: Floats, form: tuple[float, float, float, float, float]
) -> float:
    """log p of the normalized score T/(‖A‖‖B‖), given both profiles and `third_form(m, x)`."""
    z, root = pearson(score, m, x, y, form)
    if root == 0:
        return 0.0
    log_p = tails.log_gamma_tail(root * root, root * (root + z))
    if root < _SPIKE:
        # So skewed a curve has nearly all its mass in a spike, and would call a value just past
        # the spike rare. Nothing near the mean is.
        log_p = max(log_p, _AT_MEAN - z if z > 0 else _AT_MEAN * max(1 + z / root, 0.0))
    if log_p > BODY:
        return log_p
    total, root = x[TRACE] * y[TRACE], 1 / (math.sqrt(2) * x[CUBES] * y[CUBES])
    quantile = tails.gamma_quantile(root * root, log_p, root * (root + z))
    t = total + (quantile / root - root) * math.sqrt(2)
    tail = tails.log_mixture_tail(t, x[SPECTRUM:], y[SPECTRUM:], total, 1.0)
    return log_p + (tail - log_p) * min((BODY - log_p) / (BODY - _TAIL), 1.0)


@compiled("f8[::1](f8[:, ::1], f8[::1])")
def _invariants(f: Floats, counts: Floats) -> Floats:
    sums = np.empty(8)
    fill_invariants(f, counts, sums, np.empty((len(f), len(f))))
    return sums


@compiled("void(f8[::1], f8[::1], f8, f8[::1])")
def _profile(sums: Floats, spectrum: Floats, m: float, out: Floats) -> None:
    fill_profile(sums, spectrum, m, out)


@compiled("f8(f8, f8, f8[::1], f8[::1])")
def log_profiles(t: float, m: float, x: Floats, y: Floats) -> float:
    """`log_pvalue`, from the two profiles."""
    norm = x[NORM] * y[NORM]
    return log_hybrid(t / norm, m, x, y, third_form(m, x)) if norm > 0 else 0.0


@compiled("f8(f8, f8[::1], f8[::1])")
def _log_mixture_tail(t: float, weights: Floats, one: Floats) -> float:
    total = squares = 0.0
    for w in weights:
        total, squares = total + w, squares + w * w
    return tails.log_mixture_tail(t, weights, one, total, squares)
