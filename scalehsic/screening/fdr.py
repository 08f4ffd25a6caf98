"""Benjamini and Hochberg's procedure, from a histogram.

A screen rounds each p-value up to the edge of a bin, whose width is 6e-5 of 1 − log p. The count in
each bin then gives the exact q-values of the reported p-values, however many there are.
"""

import math
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scalehsic.arrays import Floats, Indices

Bins = NDArray[np.uint32]

# A bin is numbered by the leading bits of the float32 1 − log p. Bin 0 holds untested pairs.
_ONE, _DROPPED = np.float32(1).view(np.uint32), 9
BINS = (32 << (23 - _DROPPED)) + 2
SMALLEST = math.ulp(0.0)


def to_bins(log_p: NDArray[Any]) -> Bins:
    """On the CPU or a GPU."""
    bits = (1 - log_p).clip(1, 2.0**32).astype(np.float32, copy=False).view(np.uint32)
    bins: Bins = (((bits - _ONE) >> _DROPPED) + 1) * (log_p == log_p)
    return bins


def log_pvalues(bins: NDArray[np.integer[Any]]) -> Floats:
    bits = ((np.maximum(bins, 1).astype(np.uint32) - 1) << _DROPPED) + _ONE
    return np.where(bins == 0, math.nan, 1 - bits.view(np.float32).astype(np.float64))


@cache
def pvalues() -> Floats:
    """The p-value of every bin."""
    return np.maximum(np.exp(log_pvalues(np.arange(BINS))), SMALLEST)


def qvalues(counts: Indices) -> Floats:
    """The q-value of each bin, from how many pairs are in it."""
    held = np.flatnonzero(counts[1:]) + 1
    rank = np.cumsum(counts[held][::-1])[::-1]
    q = np.full(len(counts), math.nan)
    q[held] = np.minimum.accumulate(np.minimum(pvalues()[held] * (counts[1:].sum() / rank), 1))
    return q


def cutoff(counts: Indices, rate: float) -> float:
    """The largest p-value of any discovery at that rate, or 0."""
    return float(pvalues()[: len(counts)][qvalues(counts) <= rate].max(initial=0))
