"""The eight sums of a centred Gram matrix that fix the moments of a permutation test.

For T = tr(AB), the mean, variance and skewness over all permutations of the rows follow exactly
from eight sums of A and eight of B (Kazi-Aoual et al. 1995). A variable's *profile* is those sums,
rescaled so that they keep their digits, together with the leading eigenvalues of A.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scalehsic.arrays import Floats
from scalehsic.native.jit import compiled, helper, lean

MIN_ROWS = 6  # the third moment needs six distinct rows

# The eight sums: tr A, tr A², tr A³, Σ aᵢᵢ², Σ aᵢᵢ³, Σ aᵢⱼ³, diag A · diag A², diag Aᵀ A diag A.
T1, T2, T3, S2, S3, U, R, B = range(8)
# A profile starts with the eight sums of the trace-free A − cH. Then come ‖A‖, tr A, tr A³ and the
# LEADING eigenvalues. All but ‖A‖ are in units of ‖A‖.
NORM, TRACE, CUBES, SPECTRUM, LEADING = 8, 9, 10, 11, 4
PROFILE = SPECTRUM + LEADING

EXACT_AXES = 32  # Σ aᵢⱼ³ costs the cube of the rank, so it is exact only for this many axes


def profile(sums: Floats | list[float], spectrum: Floats, m: float) -> Floats:
    """A variable's profile, from its eight sums on m rows and its eigenvalues in any order."""
    return np.asarray(profiles(np.array([sums]), np.sort(spectrum)[None, ::-1], np.array([m]))[0])


def profiles(sums: Floats, spectra: Floats, m: Floats) -> Floats:
    """The profiles of several variables, whose largest eigenvalues come first."""
    sums, spectra, m = (np.array(a, np.float64, order="C") for a in (sums, spectra, m))
    _profiles(sums, spectra, m, out := np.empty((len(m), PROFILE)))
    return out


def of_factor(f: Floats, weights: Floats) -> Floats:
    """The eight sums of A = FᵀF for a centred factor (axes × rows) whose rows have weights."""
    sums, cov = np.empty(8), np.empty((len(f), len(f)))
    _row_sums(np.array(f, np.float64, order="C"), weights, sums, cov)
    sums[:S2] = traces_of(np.linalg.eigvalsh(cov))
    return sums


def traces_of(spectrum: NDArray[Any]) -> Floats:
    """tr A, tr A² and tr A³ along the last axis, from all the eigenvalues."""
    squares = spectrum * spectrum
    return np.asarray(np.stack([spectrum, squares, squares * spectrum], axis=-2).sum(axis=-1))


@helper
def fill_row_sums(f: Floats, weights: Floats, sums: Floats, cov: Floats) -> None:
    """Write the five sums from S2 on, and FFᵀ, for a centred factor of axes × weighted rows.

    The largest axes must come first: past EXACT_AXES, Σ aᵢⱼ³ counts only each row with itself.
    """
    rank, rows = len(f), len(weights)
    d, leading, pair = np.zeros(rows), np.zeros(rows), np.empty(rows)
    for k in range(rank):
        for i in range(rows):
            d[i] += f[k, i] * f[k, i]
        if k == min(rank, EXACT_AXES) - 1:
            for i in range(rows):
                leading[i] = d[i]
    s2 = s3 = u = r = b = 0.0
    for i in range(rows):
        s2 += weights[i] * d[i] * d[i]
        s3 += weights[i] * d[i] ** 3
        u += weights[i] * weights[i] * (d[i] ** 3 - leading[i] ** 3)
    for k in range(rank):
        skew = 0.0
        for i in range(rows):
            skew += weights[i] * d[i] * f[k, i]
        b += skew * skew
        for j in range(k + 1):
            plain = weighted = 0.0
            for i in range(rows):
                pair[i] = weights[i] * f[k, i] * f[j, i]
                plain += pair[i]
                weighted += pair[i] * d[i]
            cov[k, j] = cov[j, k] = plain
            r += (1 if j == k else 2) * plain * weighted
            for h in range(j + 1 if k < EXACT_AXES else 0):
                third = 0.0
                for i in range(rows):
                    third += pair[i] * f[h, i]
                u += (1 if h == k else 3 if h == j or j == k else 6) * third * third
    sums[S2], sums[S3], sums[U], sums[R], sums[B] = s2, s3, u, r, b


@lean
def fill_profile(sums: Floats, spectrum: Floats, m: float, share: float, out: Floats) -> None:
    """Write the profile on m rows of a variable of which only a `share` of the rows count.

    Taking the trace out first leaves central moments that do not cancel, however large m is.
    """
    norm = math.sqrt(max(sums[T2], 0.0))
    unit = 1 / norm if norm > 0 else 0.0
    cube = unit * unit * unit
    t1, t3 = sums[T1] * unit, sums[T3] * cube
    s2, s3 = sums[S2] * unit * unit / share, sums[S3] * cube / (share * share)
    u, r, b = sums[U] * cube / share, sums[R] * cube / share, sums[B] * cube / share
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
    out[B] = b - c * out[S2]
    out[NORM], out[TRACE], out[CUBES] = norm, t1, t3
    for k in range(LEADING):
        out[SPECTRUM + k] = max(spectrum[k], 0.0) * unit if k < len(spectrum) else 0.0


@compiled("void(f8[:, ::1], f8[::1], f8[::1], f8[:, ::1])")
def _row_sums(f: Floats, weights: Floats, sums: Floats, cov: Floats) -> None:
    fill_row_sums(f, weights, sums, cov)


@compiled("void(f8[:, ::1], f8[:, ::1], f8[::1], f8[:, ::1])")
def _profiles(sums: Floats, spectra: Floats, m: Floats, out: Floats) -> None:
    for v in range(len(out)):
        fill_profile(sums[v], spectra[v], m[v], 1.0, out[v])
