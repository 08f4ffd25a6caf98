"""The p-value of a series against a clock: a column that is sorted, or counts up and restarts.

A clock asks about the trend or season itself, so only what it leaves of the series can be the
noise. The series is regressed on the clock's factor with AR(1) errors. A short series says little
about their coefficient, so the F-test's p-value is averaged over all coefficients, each weighted
by its restricted likelihood.
"""

import math
from dataclasses import dataclass

import numpy as np

from scalehsic.arrays import Floats, Mask
from scalehsic.native.pairs import multiply
from scalehsic.nulls import combine
from scalehsic.nulls.summary import Additive

# Noise that is not AR(1) may have more power at low frequencies than its first lag shows. So a
# slow clock is also tested on this many block means, in which short memory is AR(1) or white.
BLOCKS = 96
_SLOW = 0.9  # the share of a clock's variance that block means must keep for that
_SURE = 2.0  # standard errors of autocorrelation, below which the noise is taken to have no memory
_COEFFICIENTS = np.sin(np.linspace(-1, 1, 129)[1::2] * math.pi / 2)  # even under Jeffreys' prior
_WEIGHTS = 0.45, 0.4, 0.15  # of a monotone trend, any change of level, and a change of spread


@dataclass(frozen=True)
class Lagged(Additive):
    """Products at lags 0 and 1 of a constant and a clock's k axes, and of series (s of them).

    The first dimension holds the three terms of an AR(1) filter's products, by the power of its
    coefficient.
    """

    rows: int
    clock: Floats  # 3 × (k + 1) × (k + 1)
    cross: Floats  # 3 × (k + 1) × s
    own: Floats  # 3 × s

    @classmethod
    def of(cls, clock: Floats, series: Floats) -> "Lagged":
        """From consecutive rows of the clock's factor and of the series, both as axes × rows."""
        design = np.vstack([np.ones(clock.shape[1]), clock])
        ends = np.unique([0, clock.shape[1] - 1])[: clock.shape[1]]
        terms = [
            np.stack([
                whole := product(a, b),
                -product(a[:, 1:], b[:, :-1]) - product(a[:, :-1], b[:, 1:]),
                whole - product(a[:, ends], b[:, ends]),
            ])
            for product, a, b in (
                (multiply, design, design), (multiply, design, series), (np.vecdot, series, series)
            )
        ]  # fmt: skip
        return cls(clock.shape[1], *terms)


def log_pvalues(every_row: Lagged, block_means: Lagged, axes: int) -> Floats:
    """log p for variables whose level and spread are consecutive pairs of the series.

    The clock's first `axes` are tested. Any others only keep a curve out of the noise.
    """
    each, own = _log_tests(every_row, axes), slice(1, axes + 1)
    kept = np.trace(block_means.clock[0, own, own]) / block_means.rows
    slow = kept > _SLOW * np.trace(every_row.clock[0, own, own]) / every_row.rows
    if slow and every_row.rows > 2 * block_means.rows:
        # The spread always takes both, since its memory is too faint to be seen reliably.
        both = np.ones(each.shape, bool)
        both[:2] = (_has_memory(every_row) | _has_memory(block_means))[::2]
        np.maximum(each, _log_tests(block_means, axes), out=each, where=both)
    return combine.corrected(combine.log_harmonic_mean(list(each), _WEIGHTS), 0.5)


def _has_memory(sums: Lagged) -> Mask:
    """Whether what the clock leaves of each series is autocorrelated. After a sort it is not."""
    slopes = np.linalg.lstsq(sums.clock[0], sums.cross[0], rcond=1e-9)[0]
    rest = sums.own + (slopes * (sums.clock @ slopes - 2 * sums.cross)).sum(axis=1)
    correlation = len(slopes) / sums.rows - rest[1] / (2 * rest[0] + 1e-300)
    return np.asarray(correlation * math.sqrt(sums.rows) > _SURE)


def _log_tests(sums: Lagged, axes: int) -> Floats:
    """log p of the three tests that `_WEIGHTS` lists, as 3 × variables."""
    fitted = max(1, min(sums.clock.shape[1] - 1, sums.rows // 6))
    line, curve = _log_f_test(sums, 1, fitted), _log_f_test(sums, min(axes, fitted), fitted)
    return np.array([line[::2], curve[::2], curve[1::2]])


def _log_f_test(sums: Lagged, tested: int, fitted: int) -> Floats:
    """log p of the clock's first `tested` axes, with the noise judged after `fitted` of them."""
    from scipy.special import betainc, logsumexp

    powers, k = _COEFFICIENTS[:, None] ** np.arange(3), fitted + 1
    gram = np.tensordot(powers, sums.clock[:, :k, :k], 1)
    lower = np.linalg.cholesky(gram + 1e-9 * np.diag(np.diagonal(sums.clock[0])[:k] + 1e-30))
    explained = np.linalg.solve(lower, np.tensordot(powers, sums.cross[:, :k], 1)) ** 2
    total, freedom = powers @ sums.own, sums.rows - k
    rest = np.maximum(total - explained.sum(axis=1), 1e-12 * total + 1e-300)
    determinants = np.log(np.diagonal(lower, axis1=1, axis2=2)).sum(axis=1)
    # Leaving out the likelihood's √(1 − φ²) leans towards persistence, which ranks hide.
    log_weights = -determinants[:, None] - freedom / 2 * np.log(rest)
    share = rest / (rest + explained[:, 1 : tested + 1].sum(axis=1))
    with np.errstate(divide="ignore"):
        log_p = np.log(betainc(freedom / 2, tested / 2, share))
    log_p = np.where(log_p > -700, log_p, np.minimum(freedom / 2 * np.log(share), -700))
    found: Floats = logsumexp(log_weights + log_p, axis=0) - logsumexp(log_weights, axis=0)
    return np.where(sums.own[0] > 0, found, np.nan)
