"""The low-rank factor of one column's centred Gram matrix, on its distinct values."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from scalehsic import specs
from scalehsic.core.median import median_gap

Floats = NDArray[np.float64]

_MAX_PIVOTS = 400  # past this, what the rough kernels leave is spread too thin to matter


class Factor(NamedTuple):
    """HKH ≈ unit · tableᵀtable. Rows are orthogonal, largest first, with entries of order 1."""

    table: Floats  # rank × values
    unit: float
    bandwidth: float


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
    shares = counts / counts.sum()
    raw = _features(points, shares, kernel, bandwidth, tolerance)
    raw -= (raw @ shares)[:, None]
    size = np.abs(raw).max(initial=0.0)
    if size == 0:
        return Factor(raw[:0], 0.0, bandwidth)
    raw /= size
    spectrum, axes = np.linalg.eigh((raw * shares) @ raw.T)
    left_out = np.sqrt(np.cumsum(spectrum**2))
    kept = axes[:, left_out > max(tolerance, 1e-7) * left_out[-1]][:, ::-1]
    return Factor(kept.T @ raw / math.sqrt(left_out[-1]), left_out[-1] * size**2, bandwidth)


def _features(
    z: Floats, shares: Floats, kernel: specs.AnyKernel, bandwidth: float, tolerance: float
) -> Floats:
    """Any factor of the kernel on the points z."""
    ones, origin = np.ones(len(z)), z[np.searchsorted(np.cumsum(shares), 0.5)]
    match kernel:
        case specs.Delta():
            return np.eye(len(z))
        case specs.Linear():
            return np.array([z - origin])
        case specs.Polynomial(degree=d):
            return np.array([math.sqrt(math.comb(d, k)) * z**k for k in range(1, d + 1)])
        case specs.Gaussian():
            diagonal, column = ones, lambda i: np.exp(-0.5 * ((z - z[i]) / bandwidth) ** 2)
        case specs.Laplace():
            diagonal, column = ones, lambda i: np.exp(-np.abs(z - z[i]) / bandwidth)
        case specs.Distance():
            far = np.abs(z - origin)
            diagonal, column = far.copy(), lambda i: (far + far[i] - np.abs(z - z[i])) / 2
        case specs.Kernel(function=function):
            parts = np.array_split(z[:, None], -(-len(z) // 64))
            diagonal = np.concatenate([np.diagonal(function(p, p)) for p in parts]).astype(float)
            column = lambda i: np.ravel(function(z[:, None], z[i : i + 1, None]))  # noqa: E731
    return _cholesky(diagonal, column, shares, tolerance)


def _cholesky(
    residual: Floats, column: Callable[[int], Floats], shares: Floats, tolerance: float
) -> Floats:
    rows = np.empty((min(len(shares), _MAX_PIVOTS), len(shares)))
    floor, variance = 1e-15 * float(shares @ residual), 0.0
    for k in range(len(rows)):
        weighted = shares * residual
        # variance/√k is at most the Frobenius norm of what has been found so far.
        if weighted.sum() <= max(floor, 0.1 * tolerance * variance / math.sqrt(k or 1)):
            return rows[:k]
        pivot = int(weighted.argmax())
        rows[k] = new = (column(pivot) - rows[:k, pivot] @ rows[:k]) / math.sqrt(residual[pivot])
        residual -= new * new
        variance += float(shares @ (new - shares @ new) ** 2)
    return rows


def _median(ordered: Floats, counts: Floats) -> float:
    total = np.cumsum(counts)
    low, high = ordered[np.searchsorted(total, [(total[-1] + 1) // 2, total[-1] // 2 + 1])]
    return float(low + (high - low) / 2)
