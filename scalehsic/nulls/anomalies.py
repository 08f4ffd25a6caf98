"""Taking the trend and the seasons out of series, given as rows of an array.

Trends and seasons line up at zero shift in unrelated series, so a null made of shifts misjudges
them unless they are removed first. That is done twice: from a column's values, where they add up,
and then from its factor, where what is left is the trend and season of its spread.
"""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.polynomial.legendre import legvander
from numpy.typing import NDArray

from scalehsic.arrays import Codes, Floats, Groups, Indices, Mask, Singles
from scalehsic.native.jit import compiled
from scalehsic.nulls.atoms import LUMP

_DEGREE, _SEASONS, _FEW_VALUES = 10, 3, 10
# A season's harmonics, each times a power of time, so that it may grow or drift. Likeliest first.
_WAVES = np.array(sorted(np.ndindex(6, 3), key=lambda wave: wave[0] + 2.6 * wave[1]))
_NEIGHBOURS = 12  # frequencies on each side that a peak is compared with
_ROWS = 8192  # of the regressors, held at a time


def anomalies(levels: Singles, starts: Indices, present: Mask) -> Singles:
    """Variable v has the rows starts[v] : starts[v + 1] of `levels`, and is 0 where missing."""
    from scipy.fft import rfft

    m, spans = levels.shape[1], list(map(slice, starts[:-1], starts[1:]))
    rest = levels - (levels @ _trend(m).T) @ _trend(m)
    seasons: list[list[float]] = [[] for _ in spans]
    for v in np.flatnonzero(~present.all(1)):
        rest[spans[v]] = _residual(levels[spans[v]], present[v], [])
    seasonal = np.arange(len(spans))
    for _ in range(_SEASONS):
        # A factor's first axis follows the mean, and its second the spread.
        axes = np.minimum(starts[seasonal, None] + [0, 1], starts[seasonal + 1, None] - 1)
        frequencies = _peaks(rfft(rest[axes]), m)
        seasonal, frequencies = seasonal[frequencies > 0], frequencies[frequencies > 0]
        for v, frequency in zip(seasonal, frequencies, strict=True):
            seasons[v].append(frequency)
            rest[spans[v]] = _residual(levels[spans[v]], present[v], seasons[v])
    return rest


@compiled("f4[:, ::1](f8[:, :], i8[:, :])")
def adjustable_values(values: Floats, counts: Indices) -> Singles:
    """Columns × codes: the values in a unit of their own, or all 0 if too few to adjust."""
    out = np.zeros(values.shape, np.float32)
    for f in range(len(values)):
        n = distinct = usual = seen = 0
        for count in counts[f, 1:]:
            n, distinct, usual = n + count, distinct + (count > 0), max(usual, count)
        if distinct < _FEW_VALUES or usual >= LUMP * n:
            continue
        low = high = 0.0
        for code in range(1, values.shape[1]):
            low = values[f, code] if seen <= 0.02 * n else low
            high = values[f, code] if seen <= 0.98 * n else high
            seen += counts[f, code]
        for code in range(1, values.shape[1]):  # outliers are drawn in
            out[f, code] = min(max((values[f, code] - low) / (high - low), -1.0), 2.0)
    return out


def adjusted_codes(codes: Codes, values: Singles, groups: Groups) -> Codes:
    """Each column's own codes, rearranged into the order of its values' anomalies."""
    present = codes > 0
    levels = np.take_along_axis(values, codes, axis=1)
    starts = np.arange(len(codes) + 1)
    levels -= present * (levels.sum(1) / np.maximum(present.sum(1), 1))[:, None]
    rest = anomalies(inside_groups(levels, starts, present, groups), starts, present)
    # A fit that explains little is mostly noise, which it would spread over the quietest rows.
    needed = (groups is not None) | (np.vecdot(rest, rest) < 0.75 * np.vecdot(levels, levels))
    rest[~present] = -np.inf  # as code 0 sorts first
    out = np.empty_like(codes)
    np.put_along_axis(out, rest.argsort(axis=1), np.sort(codes, axis=1), axis=1)
    return np.where(needed[:, None], out, codes)


def inside_groups(levels: Singles, starts: Indices, present: Mask, groups: Groups) -> Singles:
    """`levels`, centred in place inside each group."""
    if groups is not None:
        for low, high, rows in zip(starts, starts[1:], present, strict=False):
            counts = np.maximum(np.bincount(groups, rows), 1)
            for axis in levels[low:high]:
                axis -= (np.bincount(groups, axis) / counts)[groups] * rows
    return levels


@lru_cache(maxsize=2)
def _trend(m: int) -> Singles:
    """Orthonormal polynomials."""
    basis = np.linalg.qr(legvander(np.linspace(-1, 1, m), min(_DEGREE, m // 15)))[0]
    return np.ascontiguousarray(basis.T, np.float32)


def _residual(f: Singles, present: Mask, seasons: Sequence[float]) -> Singles:
    """Least squares on the rows that are present, with at most a fifth as many regressors."""
    m, most = len(present), max(1, int(present.sum()) // 5)

    @lru_cache(maxsize=1)
    def regressors(first: int) -> Floats:
        rows = slice(first, first + _ROWS)
        trend = _trend(m)[:, rows] * math.sqrt(m)
        waves = _waves(np.array(seasons, np.float64), first, trend.shape[1], m)
        return np.array(np.vstack([trend, waves])[:most] * present[rows], np.float64)

    gram, moments, rest = np.zeros(()), np.zeros(()), np.empty_like(f)
    for first in range(0, m, _ROWS):
        part = regressors(first)
        gram, moments = gram + part @ part.T, moments + part @ f[:, first : first + _ROWS].T
    # The ridge is for harmonics that alias onto each other.
    weights = np.linalg.solve(gram + 1e-7 * m * np.eye(len(gram)), moments)
    for first in range(0, m, _ROWS):
        rest[:, first : first + _ROWS] = f[:, first : first + _ROWS] - weights.T @ regressors(first)
    return rest


@compiled("f8[:, ::1](f8[::1], i8, i8, i8)")
def _waves(seasons: Floats, first: int, count: int, m: int) -> Floats:
    out, turns = np.empty((2 * len(_WAVES) * len(seasons), count)), np.empty(6, np.complex128)
    for s in range(len(seasons)):
        for i in range(count):
            time, angle = 2 * (first + i) / m - 1, seasons[s] * (first + i)
            turns[0] = complex(math.cos(angle), math.sin(angle))
            for h in range(1, len(turns)):
                turns[h] = turns[h - 1] * turns[0]
            for w in range(len(_WAVES)):
                wave, row = turns[_WAVES[w, 0]] * time ** _WAVES[w, 1], 2 * (w * len(seasons) + s)
                out[row, i], out[row + 1, i] = wave.real, wave.imag
    return out


@compiled("f8[::1](c8[:, :, ::1], i8)")
def _peaks(transforms: NDArray[np.complex64], m: int) -> Floats:
    """The angular frequency of each variable's strongest spectral line, or 0 if it has none."""
    size = transforms.shape[2]
    found, power, total = np.zeros(len(transforms)), np.empty(size), np.zeros(size + 1)
    for v in range(len(transforms)):
        for axis in range(2):
            x, best = transforms[v, axis], 0.0
            for k in range(size):
                power[k] = x[k].real ** 2 + x[k].imag ** 2
                total[k + 1] = total[k] + power[k]
            for k in range(3, size):
                low, high = max(k - _NEIGHBOURS, 1), min(k + _NEIGHBOURS + 1, size)
                near = min(k + 2, size)
                around = total[high] - total[low] - total[near] + total[k - 1]
                ratio = power[k] * (high - low - near + k - 1) / (around + 1e-9 * total[size])
                clear = ratio > 1.5 * math.log(size) + 2
                if clear and power[k] >= max(best, power[k - 1], power[near - 1]):
                    best, offset = power[k], 0.0
                    if k + 1 < size:  # Jacobsen's interpolation between frequencies
                        offset = ((x[k - 1] - x[k + 1]) / (2 * x[k] - x[k - 1] - x[k + 1])).real
                    found[v] = 2 * math.pi * (k + max(-0.6, min(offset, 0.6))) / m
            if found[v]:
                break
    return found
