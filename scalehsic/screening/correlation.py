"""The screen that Spearman's correlation would make of the same pairs, to say what it misses.

Its p-values are those of Student's t on the pair's rows, put on the scale of a normal deviate.
"""

import math
from typing import Any

import numpy as np

from scalehsic.arrays import Floats, Indices, Mask
from scalehsic.native import gpu

_STEP, _LARGEST = 1e-3, 10.0  # of the deviates' histogram. No screen has a stricter threshold


def histogram(spearman: Any, n: Any, tested: Mask) -> Indices:
    """How many tested pairs of numbers have each deviate. The arrays may be on a GPU."""
    steps = np.fmin(_deviate(spearman, n), _LARGEST) * (1 / _STEP) + 1
    counts: Indices = gpu.bincount(steps.astype(np.uint16) * (tested & (spearman == spearman)))
    return counts[1:]


def threshold(counts: Indices, rate: float) -> float:
    """The least deviate that is a discovery by Benjamini and Hochberg's procedure."""
    from scipy.special import ndtr

    deviates = np.arange(len(counts)) * _STEP
    passes = 2 * ndtr(-deviates) * counts.sum() <= rate * np.cumsum(counts[::-1])[::-1]
    return float(deviates[passes.argmax()]) if passes.any() else math.inf


def is_missed(spearman: Floats, n: Floats, least: float) -> Mask:
    """Which pairs fall short of the `least` deviate. A pair with a category has no correlation."""
    return np.asarray(_deviate(spearman, n) < least)


def accounts_for(spearman: Floats, n: Floats, log_p: Floats) -> Mask:
    """Where the correlation alone gives about half of a named kernel's log p, or more."""
    return np.asarray(n * spearman * spearman >= -log_p)


def _deviate(spearman: Any, n: Any) -> Any:
    """Wallace's (1959) approximation, which is within 0.01 of the deviate from 20 rows up."""
    square = spearman * spearman
    # The series keeps the digits that single precision loses in the logarithm of nearly 1.
    log = np.maximum(-np.log(np.maximum(1 - square, 1e-15)) - 1e-7, square * (1 + square / 2))
    return np.sqrt(np.maximum(n - 2.5, 0) * log)
