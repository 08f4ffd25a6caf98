"""The low-rank factor of one column's centred Gram matrix, on its distinct values."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from scalehsic import specs
from scalehsic.arrays import Floats
from scalehsic.kernels.cholesky import pivoted
from scalehsic.kernels.gram import Form, diagonal
from scalehsic.kernels.median import median_gap
from scalehsic.native.multiply import LARGEST

_RARE = 0.05  # if no value has a larger share of the rows, the factor is rounded to 12 bits
_MAX_PIVOTS = 400  # past this, what the rough kernels leave is spread too thin to matter


class Factor(NamedTuple):
    """HKH ≈ unit · tableᵀtable. Rows are orthogonal, largest first, with entries of order 1."""

    table: Floats  # rank × values
    unit: float
    bandwidth: float
    step: float = 0.0  # if not 0, every entry is a whole multiple of it


def mid_ranks(counts: Floats) -> Floats:
    ranks: Floats = (np.cumsum(counts) - (counts - 1) / 2) / counts.sum()
    return ranks


def scaled(values: Floats, counts: Floats, scale: specs.Scale) -> Floats:
    if scale != "standard":
        return mid_ranks(counts) if scale == "rank" else values
    centred = values - _median(values, counts)
    order = np.argsort(np.abs(centred))
    order = order[centred[order] != 0]
    return centred / _median(np.abs(centred[order]), counts[order])


def fit(
    points: Floats, counts: Floats, kernel: specs.AnyKernel, tolerance: float, zoom: float = 1.0
) -> Factor:
    """Factor to a relative Frobenius error of `tolerance`, with the bandwidth times `zoom`."""
    bandwidth = getattr(kernel, "bandwidth", math.nan)
    bandwidth = zoom * (median_gap(points, counts) if isinstance(bandwidth, str) else bandwidth)
    if isinstance(kernel, specs.Gaussian | specs.Laplace):
        kernel = replace(kernel, bandwidth=bandwidth)
    shares, tolerance = counts / counts.sum(), max(tolerance, 1e-7)
    if not isinstance(kernel, specs.Polynomial):  # the others' centred matrices ignore the origin
        points = points - points[len(points) // 2]
    form, norm = Form(kernel, 1), 0.0
    for _ in range(2):  # again if the centred matrix turns out far smaller than the kernel
        raw, residual = _features(form, points, shares, tolerance, norm)
        raw = raw - (raw @ shares)[:, None]
        size = np.abs(raw).max(initial=0.0)
        if size == 0:
            return Factor(raw[:0], 0.0, bandwidth)
        raw /= size
        spectrum, axes = np.linalg.eigh((raw * shares) @ raw.T)
        left_out = np.sqrt(np.cumsum(spectrum**2))
        norm = left_out[-1] * size**2
        if residual <= 0.1 * tolerance * norm or len(raw) == _MAX_PIVOTS:
            break
    kept = axes[:, left_out > tolerance * left_out[-1]][:, ::-1]
    table = kept.T @ raw / math.sqrt(left_out[-1])
    # Among many values, rounding is a little white noise, which no other column follows.
    step = float(np.abs(table).max(initial=0.0)) / LARGEST
    if shares.max() > _RARE or step * math.sqrt(len(table) / 12) > 0.7 * tolerance:
        return Factor(table, norm, bandwidth)
    return Factor(np.rint(table / step) * step, norm, bandwidth, step)


def _features(
    form: Form, z: Floats, shares: Floats, tolerance: float, norm: float
) -> tuple[Floats, float]:
    """Any factor of the kernel on the points z, and the mean of the diagonal that it leaves."""
    match form.kernel:
        case specs.Delta():
            return np.eye(len(z)), 0.0
        case specs.Linear():
            return z[None], 0.0
        case specs.Polynomial(degree=d):
            return np.array([math.sqrt(math.comb(d, k)) * z**k for k in range(1, d + 1)]), 0.0
    lengths = diagonal(form, z[:, None])
    target = 0.05 * tolerance * (norm or 0.05 * float(shares @ lengths))
    found = pivoted(form, z[:, None], lengths, shares, target, _MAX_PIVOTS, seed=0)
    return found[0], found[3]


def _median(ordered: Floats, counts: Floats) -> float:
    total = np.cumsum(counts)
    low, high = ordered[np.searchsorted(total, [(total[-1] + 1) // 2, total[-1] // 2 + 1])]
    return float(low + (high - low) / 2)
