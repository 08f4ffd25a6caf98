"""One column's features, as tables with an entry for each of its distinct values."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from scalehsic import specs
from scalehsic.arrays import Floats
from scalehsic.kernels.cholesky import pivoted
from scalehsic.kernels.gram import Form, diagonal
from scalehsic.kernels.median import median_gap
from scalehsic.kernels.scaling import resolve_scale
from scalehsic.native.multiply import LARGEST
from scalehsic.nulls import overlaps

_RARE = 0.05  # if no value has a larger share of the rows, the kernel's axes are rounded to 12 bits
_MAX_PIVOTS = 400  # past this, what the rough kernels leave is spread too thin to matter
# A category with more levels than the first number is hashed onto the second number of axes.
MAX_LEVELS, _HASHED_AXES = 1000, 512
# The default test divides each of the kernel's axes by the root of its eigenvalue plus this share
# of the largest, as in the normalised HSIC of Fukumizu et al. (2008). The first four axes of the
# Gaussian kernel then count almost equally, so that a parabola is found as easily as a line.
_RIDGE = 0.02
_RARE_ROWS = 30  # a level with fewer rows counts less, since its null is far from normal
_WAVE_PERIODS, _WAVE_VALUES = 3, 12  # the kernel's own axes reach two periods


class KernelAxes(NamedTuple):
    """HKH ≈ unit · Σ emphasis · axis axisᵀ. The axes are orthogonal, with the largest first."""

    table: Floats  # axes × values, with entries of order 1
    emphasis: Floats
    steps: Floats  # of which each axis's entries are whole multiples, or 0
    unit: float
    bandwidth: float


class ColumnTables(NamedTuple):
    kernel: KernelAxes
    parts: list[Floats]  # those after the kernel's, in the order of `nulls.mixture`
    unusual: Floats  # 1 for each value but a dominant one; all 0 if none is
    depths: Floats  # in the tails, as `overlaps.count_extremes` takes them


def column_tables(
    values: Floats,
    counts: Floats,
    kernel: specs.AnyKernel,
    ordered: bool,
    tolerance: float,
    multipliers: Sequence[float] | None,
) -> ColumnTables:
    """The centred features of a column that has two or more sorted `values`, so many times each.

    `ordered` is false for a category. `multipliers` of the bandwidth are for a named kernel; with
    None, the features are those of the default test.
    """
    from scipy.special import ndtri

    n, none = counts.sum(), np.empty((0, len(counts)))
    points = _scaled(values, counts, resolve_scale(kernel, "rank"))
    first = _kernel_axes(points, counts, kernel, tolerance, 1.0, multipliers is None)
    places, depths = (np.cumsum(counts) - counts / 2) / n, np.zeros(len(counts))
    ranks = places[None] if ordered else none
    if multipliers is not None:
        finer = [_kernel_axes(points, counts, kernel, tolerance, k, False) for k in multipliers[1:]]
        parts = [ranks, *(axes.table for axes in finer)]
    elif not ordered:  # against the other column's ranks, this is the Kruskal-Wallis test
        parts = [first.table, first.table if len(counts) == 2 else none, none]
    else:
        angles = 2 * math.pi * _WAVE_PERIODS * places
        waves = np.array([np.cos(angles), np.sin(angles)]) if len(counts) >= _WAVE_VALUES else none
        parts = [ranks, ndtri(places)[None], waves]
        for size in overlaps.tail_sizes(np.array([n]))[0] if len(counts) > 2 else ():
            depths += 1.0 * (np.cumsum(counts[::-1])[::-1] <= size) - (np.cumsum(counts) <= size)
    dominant = counts.max() >= overlaps.DOMINANT * n
    unusual = (np.arange(len(counts)) != counts.argmax()) * float(dominant)
    return ColumnTables(
        first, [part - (part @ counts / n)[:, None] for part in parts], unusual, depths
    )


def _scaled(values: Floats, counts: Floats, scale: specs.Scale) -> Floats:
    if scale == "rank":
        return np.asarray((np.cumsum(counts) - (counts - 1) / 2) / counts.sum())
    if scale == "none":
        return values
    centred = values - _median(values, counts)
    order = np.argsort(np.abs(centred))
    order = order[centred[order] != 0]
    return centred / _median(np.abs(centred[order]), counts[order])


def _kernel_axes(
    points: Floats,
    counts: Floats,
    kernel: specs.AnyKernel,
    tolerance: float,
    multiplier: float,
    whiten: bool,
) -> KernelAxes:
    """Factor to a relative Frobenius error of `tolerance`, at a multiple of the bandwidth."""
    bandwidth = getattr(kernel, "bandwidth", math.nan)
    if isinstance(bandwidth, str):
        bandwidth = median_gap(points, counts) * (multiplier if bandwidth == "multiscale" else 1)
        kernel = replace(kernel, bandwidth=bandwidth)  # type: ignore[arg-type]
    shares, tolerance = counts / counts.sum(), max(tolerance, 1e-7)
    if not isinstance(kernel, specs.Polynomial):  # the others' centred matrices ignore the origin
        points = points - points[len(points) // 2]
    form, norm = Form(kernel, 1), 0.0
    for _ in range(2):  # again if the centred matrix turns out far smaller than the kernel
        raw, residual = _any_factor(form, points, shares, tolerance, norm)
        raw = raw - (raw @ shares)[:, None]
        size = np.abs(raw).max(initial=0.0)
        if size == 0:
            return KernelAxes(raw[:0], np.empty(0), np.empty(0), 0.0, bandwidth)
        raw /= size
        spectrum, axes = np.linalg.eigh((raw * shares) @ raw.T)
        left_out = np.sqrt(np.cumsum(spectrum**2))
        norm = left_out[-1] * size**2
        if residual <= 0.1 * tolerance * norm or len(raw) == _MAX_PIVOTS:
            break
    kept = np.flatnonzero(left_out > tolerance * left_out[-1])[::-1]
    ridge = _RIDGE + isinstance(kernel, specs.Delta) * _RARE_ROWS / counts.max()
    emphasis = spectrum[kept] / spectrum[-1] + ridge if whiten else np.ones(len(kept))
    table = axes[:, kept].T @ raw / np.sqrt(left_out[-1] * emphasis)[:, None]
    # Among many values, rounding is a little white noise, which no other column follows.
    steps = np.abs(table).max(axis=1) / LARGEST
    if shares.max() > _RARE or math.sqrt(emphasis @ steps**2 / 12) > 0.7 * tolerance:
        return KernelAxes(table, emphasis, 0 * steps, norm, bandwidth)
    table = np.rint(table / steps[:, None]) * steps[:, None]
    return KernelAxes(table, emphasis, steps, norm, bandwidth)


def _any_factor(
    form: Form, z: Floats, shares: Floats, tolerance: float, norm: float
) -> tuple[Floats, float]:
    """Any factor of the kernel on the points z, and the mean of the diagonal that it leaves."""
    match form.kernel:
        case specs.Delta() if len(z) <= MAX_LEVELS:
            return np.eye(len(z)), 0.0
        case specs.Delta():  # random signs keep the statistic unbiased (Weinberger et al. 2009)
            rng, hashed = np.random.default_rng(0), np.zeros((_HASHED_AXES, len(z)))
            hashed[rng.permutation(len(z)) % _HASHED_AXES, range(len(z))] = rng.choice(
                [-1, 1], len(z)
            )
            return hashed, 0.0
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
