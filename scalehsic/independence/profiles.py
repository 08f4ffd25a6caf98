"""A variable's profile for `nulls.invariants`, from a factor, a Gram matrix or some rows.

The mean and variance of the null are always exact. Only its skewness rests on a sample of rows,
each weighted by the rows it stands for; where the sample is every row, so is that.
"""

import math

import numpy as np

from scalehsic.arrays import Floats, Indices
from scalehsic.independence.statistic import Sums
from scalehsic.nulls import invariants

PROBES = 256  # rows of a Gram matrix that are looked at in full
_AXES = 12


def of_factor(
    sums: Sums, side: int, covariance: Floats, weighted: Floats, sample: Floats, weights: Floats
) -> Floats:
    """From FᵀF, Σ δᵢfᵢ (δ is the diagonal less its mean) and a sample of F, as rank × rows."""
    m, t1, t2 = sums.m, sums.traces[side], sums.products[side, side]
    spectrum, axes = np.linalg.eigh(covariance)
    turned = axes.T @ sample
    squares, mean, spread = turned * turned, t1 / m, sums.diagonals[side, side]
    delta = squares.sum(axis=0) - mean
    s3 = weights @ delta**3 + 3 * mean * spread + m * mean**3
    r = mean * t2 + (weights * delta) @ (spectrum @ squares - t2 / m)
    totals = [t1, t2, (spectrum**3).sum(), spread + mean * t1, s3, s3, r, weighted @ weighted]
    free, rest = sums.trace_free[side, side], spectrum[:-_AXES]
    if rest @ rest < 1e-3 * free:  # Σ aᵢⱼ³ costs the cube of the rank, so take the leading axes
        leading, own = turned[: -_AXES - 1 : -1].T, squares[-_AXES:].sum(axis=0)
        totals[invariants.U] += (
            invariants.of_factor(leading.T, weights)[invariants.U] - weights**2 @ own**3
        )
        return invariants.profile(np.array(totals), spectrum, m)
    rows = np.arange(0, len(weights), -(-len(weights) // PROBES))
    strip = sample[:, rows].T @ sample + mean / (m - 1)
    strip[np.arange(len(rows)), rows] = 0.0
    stands = weights[rows] * len(weights) / len(rows)
    seen, cubes = (stands @ (strip**2 * power) @ weights for power in (1, strip))
    profile = invariants.profile(np.array(totals), spectrum, m)
    profile[invariants.U] = profile[invariants.S3] + _cubes(free - spread, seen, cubes) / t2**1.5
    return profile


def _cubes(squares: float, seen: float, cubes: float) -> float:
    """Σ O³, given Σ O² and a sample's estimates of both. Their ratio cancels most of the error.

    What the sample plainly missed is taken at its most skewed: all in one pair of rows.
    """
    scale = min(squares / seen, 2.0) if seen > 0 else 0.0
    return float(scale * cubes + 2 * (max(squares - scale * seen, 0.0) / 2) ** 1.5)


def of_probes(
    sums: Sums,
    side: int,
    delta: Floats,
    rows: Indices,
    weights: Floats,
    probes: dict[str, Floats],
) -> Floats:
    """From some `rows` of O, the part of the trace-free A − cH that is off the diagonal δ.

    `probes` holds those rows' OOᵀ, their sums of cubes, Oδ, and their own columns of O.
    """
    off = max(sums.trace_free[side, side] - sums.diagonals[side, side], 0.0)
    own, square, corner = delta[rows], probes["square"][side], probes["corner"][side]
    lengths, pairs, roots = np.diagonal(square), weights[:, None] * corner * weights, weights**0.5
    seen = weights @ lengths
    cycles = np.vdot(pairs, square) * off / (np.vdot(pairs, corner) or 1.0)
    thirds = (
        min(max(cycles, -(off**1.5)), off**1.5),
        _cubes(off, seen, weights @ probes["cubes"][side]),
        (weights * own) @ probes["weighted"][side],
        (weights * own) @ lengths * (min(off / seen, 2.0) if seen > 0 else 0.0),
    )
    sample = roots[:, None] * corner * roots + np.diag(own)
    return _of_thirds(sums, side, delta, thirds, _leading(sample))


def _of_thirds(
    sums: Sums, side: int, delta: Floats, thirds: tuple[float, ...], spectrum: Floats
) -> Floats:
    """From tr O³, Σ Oᵢⱼ³, δᵀOδ and Σ δᵢOᵢⱼ², and the leading eigenvalues of A − cH."""
    m, t1, t2 = sums.m, float(sums.traces[side]), float(sums.products[side, side])
    (cycles, u, b, r), c, s3 = thirds, t1 / (m - 1), float(delta * delta @ delta)
    t3, s2, unit = cycles + 3 * r + s3, sums.diagonals[side, side] + t1 * t1 / m, t2**-1.5
    cubes = max(t3 + 3 * c * (t2 - c * t1) + c * c * t1, t2 * t2 / t1)
    spectrum = np.minimum(spectrum + c, math.cbrt(cubes))
    profile = invariants.profile([t1, t2, cubes, s2, 0, 0, 0, 0], spectrum, m)
    places = [invariants.T3, invariants.S3, invariants.U, invariants.R, invariants.B]
    profile[places] = np.array([t3, s3, u + s3, r + s3, b + s3]) * unit
    return profile


def _leading(matrix: Floats) -> Floats:
    """The largest few eigenvalues by subspace iteration, closely enough to shape a tail."""
    block = matrix @ np.random.default_rng(0).standard_normal((len(matrix), 3 * invariants.LEADING))
    for _ in range(2):
        basis = np.linalg.qr(block)[0]
        block = matrix @ basis
    return np.linalg.eigvalsh(basis.T @ block)
