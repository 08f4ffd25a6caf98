"""One p-value from several dependent ones."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from scalehsic.arrays import Floats


def log_harmonic_mean(log_ps: Sequence[Floats], weights: Sequence[float]) -> Floats:
    """The weighted harmonic mean of p-values, in logarithms. A NaN gives its weight to the rest.

    In the tail this mean is a p-value whether the tests are independent, identical or in between
    (Wilson 2019).
    """
    if len(log_ps) == 1:
        return log_ps[0]
    least = np.fmin(log_ps[0], log_ps[1])
    for log_p in log_ps[2:]:
        np.fmin(least, log_p, out=least)
    total, present = np.zeros((2, *least.shape), np.float32)
    for log_p, weight in zip(log_ps, weights, strict=True):
        term = np.exp((least - log_p).astype(np.float32))
        present += np.float32(weight) * (term == term)
        total += np.float32(weight) * np.fmax(term, 0)
    with np.errstate(invalid="ignore"):
        combined: Floats = least - np.log(total / present)
    return combined


def corrected(log_mean: Floats, independence: float) -> Floats:
    """A harmonic mean h as a p-value. Near 0.05 that of independent tests lacks h² log(1/h).

    `independence` is 1 for many independent tests, and 0 for tests that are all the same.
    """
    small = log_mean.astype(np.float32)
    log_p: Floats = np.minimum(log_mean + np.log(1 - independence * small * np.exp(small)), 0)
    return log_p


def log_combined(log_ps: ArrayLike) -> float:
    """One log p for a few tests of equal weight."""
    each = list(np.reshape(np.asarray(log_ps, np.float64), (-1, 1)))
    return float(corrected(log_harmonic_mean(each, [1.0] * len(each)), len(each) > 1)[0])
