"""The screen that Spearman's correlation would make of the same pairs, to say what it misses.

Its p-values are those of Student's t on the pair's rows, put on the scale of a normal deviate.
"""

import math
from typing import Any

import numpy as np

from scalehsic.arrays import Floats, Indices, Mask
from scalehsic.native.jit import compiled, helper

_STEP, _LARGEST = 1e-3, 10.0  # of the deviates' histogram. No screen has a stricter threshold


@compiled("i8[::1](f8[:, ::1], f8[:, ::1], b1[:, ::1])")
def histogram(spearman: Floats, n: Floats, tested: Mask) -> Indices:
    """How many tested pairs of numbers have each deviate. Those below 1 all count as 0."""
    counts = np.zeros(int(_LARGEST / _STEP) + 1, np.int64)
    for a in range(len(n)):
        for b in range(n.shape[1]):
            square = spearman[a, b] ** 2
            if tested[a, b] and not np.isnan(square):
                z = _deviate(square, n[a, b]) if square * n[a, b] > 1 else 0.0
                counts[int(min(z, _LARGEST) / _STEP)] += 1
    return counts


def threshold(counts: Indices, rate: float) -> float:
    """The least deviate that is a discovery by Benjamini and Hochberg's procedure."""
    from scipy.special import ndtr

    deviates = np.arange(len(counts)) * _STEP
    passes = 2 * ndtr(-deviates) * counts.sum() <= rate * np.cumsum(counts[::-1])[::-1]
    return float(deviates[passes.argmax()]) if passes.any() else math.inf


def is_missed(spearman: Floats, n: Floats, least: float) -> Mask:
    """Which pairs fall short of the `least` deviate. A pair with a category has no correlation."""
    return np.asarray(_formula(np.square(spearman), n) < least)


def accounts_for(spearman: Floats, n: Floats, log_p: Floats) -> Mask:
    """Where the correlation alone gives about half of a named kernel's log p, or more."""
    return np.asarray(n * spearman * spearman >= -log_p)


def _formula(square: Any, n: Any) -> Any:
    """Wallace's (1959) approximation, which is within 0.01 of the deviate from 20 rows up."""
    return np.sqrt(-(n - 2.5) * np.log1p(-np.minimum(square, 1 - 1e-15)))


_deviate = helper(_formula)
