"""The p-value of a series against a clock: a column that is sorted, or counts up and restarts.

A clock asks about the trend or season itself, so only what it leaves can be the noise. A short
series says little of that noise's autocorrelation, and fitting the clock hides part of it. So the
p-value is averaged over every AR(1) coefficient, each weighted by its restricted likelihood.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from scalehsic.arrays import Floats, Mask, Singles
from scalehsic.nulls import autoregression, hybrid

_SHORT, _FEW_AXES = 2000, 32  # a longer series can tell which one model fits
_LAGS = np.sin(np.linspace(-1, 1, 129)[1::2] * math.pi / 2)  # evenly spread under Jeffreys' prior


class Noise(NamedTuple):
    """Models of the noise, a row each."""

    log_weights: Floats
    gains: Floats  # a clock axis's product with the noise varies by this times the noise's squares
    freedom: float  # as in Student's t


def log_pvalue(
    clock: Singles,
    power: Singles,
    other: Singles,
    present: Mask,
    overlap: float,
    profiles: tuple[Floats, Floats],
) -> float:
    """For factors as axes × rows, given the clock's periodograms and the rows that both have."""
    m, n = len(present), int(present.sum())
    # Where rows allow, twice the degree is fitted, lest a curve's own detail pass for slow noise.
    finer = [clock * clock[-1]] if len(clock) <= min(n / 20, _FEW_AXES / 2) else []
    design = np.vstack([clock, *finer, np.ones(m)]) * present
    fit = np.linalg.lstsq(design @ design.T, design @ other.T, rcond=1e-9)[0]
    rest = np.ascontiguousarray(other * present - fit.T @ design, np.float32)
    squares = [np.einsum("ij,ij->i", f, f, dtype=np.float64) for f in (clock, other, rest)]
    noise = _noise(design, power, rest[:1], present)
    cross = np.square(clock @ other.T, dtype=np.float64)
    plain, total = np.outer(squares[0], squares[1]) / (m - 1), -math.inf
    for k in np.argsort(-noise.log_weights):
        if noise.log_weights[k] < total - 7:  # the others cannot add 1%
            break
        shifted = np.outer(noise.gains[k], squares[2]) * overlap**2 * noise.freedom + 1e-300
        t = np.minimum(cross / overlap, plain * noise.freedom * np.log1p(cross / shifted)).sum()
        total = np.logaddexp(total, noise.log_weights[k] + hybrid.log_profiles(t, m, *profiles))
    return min(float(total), 0.0)


def _noise(design: Floats, power: Singles, rest: Singles, present: Mask) -> Noise:
    """The models that suit what the design leaves of the other factor's first axis."""
    rows = np.vstack([design, rest])[:, present]
    n, step = rows.shape[1], -(-rows.shape[1] // _SHORT)
    few = len(design) <= min(_FEW_AXES + 1, n / 2)
    if few and step == 1:
        return _every_lag(rows, len(power), 1.0)
    one = _one_model(power, rows[0] @ rows[0], rest, present)
    if not few or one.freedom > _SHORT / 10:
        return one
    # So slow a noise loses nothing by averaging runs of rows, which makes it a short series.
    runs = rows[:, : n // step * step].reshape(len(rows), -1, step).mean(axis=2)
    kept = step * np.vecdot(runs, runs) / (np.vecdot(rows, rows) + 1e-300)
    return _every_lag(runs, len(power), step * kept[-1]) if kept[0] > 0.9 else one


def _every_lag(rows: Floats, axes: int, scale: float) -> Noise:
    """From the clock's `axes`, the rest of the design, and last what the design leaves."""
    k, n, lags = len(rows) - 1, rows.shape[1], _LAGS[:, None, None]
    z = rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-300)
    lagged, inner = z[:, 1:] @ z[:, :-1].T, z[:, 1:-1] @ z[:, 1:-1].T
    # Products of the whitened rows. Their last pivot is the root of what the design leaves.
    whitened = z @ z.T - lags * (lagged + lagged.T) + lags**2 * inner + 1e-9 * np.eye(k + 1)
    pivots = np.diagonal(np.linalg.cholesky(whitened), axis1=1, axis2=2)
    log_weights = np.log1p(-(_LAGS**2)) / 2 - np.log(pivots) @ [*[1] * k, n - k]
    variances = pivots[:, -1] ** 2 / ((n - k) * (1 - _LAGS**2))
    # A bounded function of a slow series has a longer memory than its first lag shows.
    variances *= scale * (1 + 0.2 * _LAGS**2)
    clock = rows[:axes] - rows[:axes].mean(axis=1, keepdims=True)
    covariances = np.fft.irfft(np.abs(np.fft.rfft(clock, 2 * n)) ** 2)[:, :n]
    gains = (2 * _powers()[:, :n] @ covariances.T - covariances[:, 0]) * variances[:, None]
    return Noise(log_weights - np.logaddexp.reduce(log_weights), gains, n - k)


@lru_cache(maxsize=1)
def _powers() -> Floats:
    powers: Floats = _LAGS[:, None] ** np.arange(_SHORT)
    return np.where(np.abs(powers) > 1e-30, powers, 0.0)


def _one_model(power: Singles, first_squares: float, rest: Singles, present: Mask) -> Noise:
    m, n = len(present), int(present.sum())
    # The fit has emptied the clock's own frequencies, so a short model's spectrum fills them in.
    gain = power @ autoregression.spectrum(rest, present, 1 + n // 1000) * math.sqrt(2) / m
    # With few effective rows that spectrum is too low, and uncertain.
    rows = n / max(1.0, gain[0] * m / (first_squares + 1e-300))
    bias = max(1 - 2.5 * (len(power) + 1) / rows, 0.15) ** 2
    return Noise(np.zeros(1), gain[None] / bias, rows)
