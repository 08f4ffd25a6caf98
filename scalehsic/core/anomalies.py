"""Taking the trend and the seasons out of a factor, given as axes × rows.

Trends and seasons line up at zero shift in unrelated series, so a null made of shifts misjudges
them unless they are removed first.
"""

import math
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from scalehsic.core.jit import compiled, helper

Singles = NDArray[np.float32]
Indices = NDArray[np.int64]
Mask = NDArray[np.bool_]

_DEGREE, _HARMONICS, _SEASONS = 5, 6, 3
_NEIGHBOURS = 12  # frequencies on each side that a peak is compared with


def anomalies(levels: Singles, starts: Indices, present: Mask) -> Singles:
    """Variable v has the axes starts[v] : starts[v + 1], and the rows present[v]."""
    from scipy.fft import rfft

    rest = levels.copy()
    factors = [rest[low:high] for low, high in pairwise(starts)]
    for f, rows in zip(factors, present, strict=True):
        _remove_trend(f, rows)
    seasonal = np.arange(len(factors))
    for _ in range(_SEASONS):
        # The first axis follows the mean and the second the spread.
        axes = np.minimum(starts[seasonal, None] + [0, 1], starts[seasonal + 1, None] - 1)
        frequencies = _peaks(rfft(rest[axes]), levels.shape[1])
        seasonal, frequencies = seasonal[frequencies > 0], frequencies[frequencies > 0]
        for v, frequency in zip(seasonal, frequencies, strict=True):
            _remove_season(factors[v], present[v], frequency)
    return rest


@helper
def _project_out(f: Singles, present: Mask, basis: Singles) -> None:
    m = len(present)
    for c in range(len(basis)):
        new, length = basis[c], np.float32(0)
        for i in range(m):
            new[i] *= present[i]
        for earlier in range(c):
            _subtract(new, basis[earlier])
        for i in range(m):
            length += new[i] * new[i]
        unit = np.float32(1 / math.sqrt(length) if length > 1e-6 * m else 0)
        for i in range(m):
            new[i] *= unit
        for k in range(len(f)):
            _subtract(f[k], new)


@helper
def _subtract(target: Singles, unit: Singles) -> None:
    along = np.float32(0)
    for i in range(len(unit)):
        along += target[i] * unit[i]
    for i in range(len(unit)):
        target[i] -= along * unit[i]


@compiled("void(f4[:, ::1], b1[::1])")
def _remove_trend(f: Singles, present: Mask) -> None:
    m, n = len(present), 0
    for i in range(m):
        n += present[i]
    basis = np.ones((1 + min(_DEGREE, n // 20), m), np.float32)
    for c in range(1, len(basis)):  # Chebyshev's polynomials
        for i in range(m):
            t = np.float32(2 * i / m - 1)
            basis[c, i] = t if c == 1 else 2 * t * basis[c - 1, i] - basis[c - 2, i]
    _project_out(f, present, basis)


@compiled("void(f4[:, ::1], b1[::1], f8)")
def _remove_season(f: Singles, present: Mask, frequency: float) -> None:
    m = len(present)
    harmonics = max(1, min(_HARMONICS, m // 12))
    basis = np.ones((1 + 2 * harmonics, m), np.float32)
    step, turn = complex(math.cos(frequency), math.sin(frequency)), 1 + 0j
    for i in range(m):
        turn, wave = turn * step, 1 + 0j
        for h in range(harmonics):
            wave *= turn
            basis[1 + 2 * h, i], basis[2 + 2 * h, i] = wave.real, wave.imag
    _project_out(f, present, basis)


@compiled("f8[::1](c8[:, :, ::1], i8)")
def _peaks(transforms: NDArray[np.complex64], m: int) -> NDArray[np.float64]:
    """The angular frequency of each variable's clearest spectral line, or 0 if it has none."""
    size = transforms.shape[2]
    found, power, total = np.zeros(len(transforms)), np.empty(size), np.zeros(size + 1)
    for v in range(len(transforms)):
        for axis in range(2):
            x, best = transforms[v, axis], 1.5 * math.log(size) + 2
            for k in range(size):
                power[k] = x[k].real ** 2 + x[k].imag ** 2
                total[k + 1] = total[k] + power[k]
            for k in range(3, size):
                low, high = max(k - _NEIGHBOURS, 1), min(k + _NEIGHBOURS + 1, size)
                near = min(k + 2, size)
                around = total[high] - total[low] - total[near] + total[k - 1]
                ratio = power[k] * (high - low - near + k - 1) / (around + 1e-9 * total[size])
                if ratio > best and power[k] >= max(power[k - 1], power[near - 1]):
                    best, offset = ratio, 0.0
                    if k + 1 < size:  # Jacobsen's interpolation between frequencies
                        offset = ((x[k - 1] - x[k + 1]) / (2 * x[k] - x[k - 1] - x[k + 1])).real
                    found[v] = 2 * math.pi * (k + max(-0.6, min(offset, 0.6))) / m
            if found[v]:
                break
    return found
