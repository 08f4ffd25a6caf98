"""Columns' features, as tables with an entry for each of a column's distinct values.

Columns are handled in batches. Their arrays are padded with values that occur 0 times.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from scalehsic import specs
from scalehsic.arrays import Floats, Indices
from scalehsic.features.shapes import shapes_of
from scalehsic.kernels.cholesky import pivoted
from scalehsic.kernels.gram import Form, diagonal
from scalehsic.kernels.median import median_gaps
from scalehsic.kernels.scaling import resolve_scale
from scalehsic.nulls import overlaps

_MAX_PIVOTS = 400  # past this, what the rough kernels leave is spread too thin to matter
# A category with more levels than the first number is hashed onto the second number of axes.
MAX_LEVELS, _HASHED_AXES = 1000, 512
# The default test divides each of the kernel's axes by the root of its eigenvalue plus this share
# of the largest, as in the normalised HSIC of Fukumizu et al. (2008). The first four axes of the
# Gaussian kernel then count almost equally, so that a parabola is found as easily as a line.
RIDGE = 0.02
_CATEGORY_RIDGE = 0.25  # with less, two rare levels that meet would count for too much
_WAVE_VALUES = 12  # the fewest distinct values among which waves and other shapes are sought
_SERIES_BANDWIDTH = 0.14  # on ranks, a Gaussian at least this wide has a short Taylor series


class KernelAxes(NamedTuple):
    """For each column, HKH ≈ unit · Σ emphasis · axis axisᵀ over its first `rank` axes.

    The axes are orthogonal, with the largest first.
    """

    table: Floats  # columns × axes × values, with entries of order 1
    rank: Indices
    emphasis: Floats  # columns × axes
    unit: Floats
    bandwidth: Floats


class ColumnTables(NamedTuple):
    kernel: KernelAxes
    parts: list[Floats]  # those after the kernel's, in the order of `nulls.mixture`
    rank: Indices  # those parts × columns: how many of the axes each column has
    unusual: Floats  # columns × values: 1 for each value but a dominant one; all 0 if none is
    depths: Floats  # in the tails, as `overlaps.count_extremes` takes them
    tilted: int = 0  # the first axes of the waves' part, which covariates are to multiply


def is_batched(kernel: specs.AnyKernel) -> bool:
    """Whether a kernel has so few axes that many columns may be factored at once."""
    few = isinstance(kernel, specs.Gaussian) and kernel.bandwidth != "multiscale"
    return few and resolve_scale(kernel, "rank") == "rank"


def column_tables(
    values: Floats,
    counts: Floats,
    kernel: specs.AnyKernel,
    ordered: bool,
    tolerance: float,
    multipliers: Sequence[float] | None,
    covariates: int = 0,
) -> ColumnTables:
    """The centred features of columns that have two or more sorted `values`, so many times each.

    Both arrays are columns × values. `ordered` is false for categories. `multipliers` of the
    bandwidth are for a named kernel; with None, the features are those of the default test.
    """
    from scipy.special import ndtri

    n, distinct = counts.sum(axis=1, keepdims=True), np.count_nonzero(counts, axis=1)
    up_to, shares = np.cumsum(counts, axis=1), counts / n
    places, depths = (up_to - counts / 2) / n, np.zeros(counts.shape)
    scale = resolve_scale(kernel, "rank")
    points = places + 0.5 / n if scale == "rank" else values
    if scale == "standard":
        points = np.array([_standardised(*column) for column in zip(values, counts, strict=True)])
    ridge = None if multipliers else RIDGE if ordered else _CATEGORY_RIDGE
    first = _kernel_axes(points, counts, kernel, tolerance, 1.0, ridge)
    ranks, every, tilted = places[:, None], np.ones(len(counts), np.int64), 0
    if multipliers is not None:
        finer = [_kernel_axes(points, counts, kernel, tolerance, k, None) for k in multipliers[1:]]
        parts = [(ranks, ordered * every), *((axes.table, axes.rank) for axes in finer)]
    elif not ordered:  # against the other column's ranks, this is the Kruskal-Wallis test
        parts = [(first.table, first.rank), (first.table, 1 * (distinct == 2)), (ranks, 0 * every)]
    else:
        scores = ndtri(np.where(counts, places, 0.5))
        shapes, tilted = shapes_of(places, scores, covariates)
        waves = shapes, shapes.shape[1] * (distinct >= _WAVE_VALUES)
        parts = [(ranks, every), (scores[:, None], every), waves]
        for size in overlaps.tail_sizes(n[:, 0]).T[..., None] * (distinct > 2)[:, None]:
            depths += 1.0 * (n - up_to + counts <= size) - (up_to <= size)
    dominant = shares.max(axis=1, keepdims=True) >= overlaps.DOMINANT
    unusual = (np.arange(counts.shape[1]) != counts.argmax(axis=1)[:, None]) * (1.0 * dominant)
    centred = [table - table @ shares[..., None] for table, _ in parts]
    rank = np.array([rank for _, rank in parts])
    return ColumnTables(first, centred, rank, unusual, depths * (counts > 0), tilted)


def _standardised(values: Floats, counts: Floats) -> Floats:
    centred = values - _median(values, counts)
    order = np.argsort(np.abs(centred))
    order = order[(centred[order] != 0) & (counts[order] > 0)]
    return centred / _median(np.abs(centred[order]), counts[order])


def _kernel_axes(
    points: Floats,
    counts: Floats,
    kernel: specs.AnyKernel,
    tolerance: float,
    multiplier: float,
    ridge: float | None,
) -> KernelAxes:
    """Factor to a relative Frobenius error of `tolerance`, at a multiple of the bandwidth."""
    asked = getattr(kernel, "bandwidth", math.nan)
    if isinstance(asked, str):
        bandwidth = median_gaps(points, counts) * (multiplier if asked == "multiscale" else 1)
    else:
        bandwidth = np.full(len(counts), asked)
    shares, tolerance = counts / counts.sum(axis=1, keepdims=True), max(tolerance, 1e-7)
    unit = np.zeros(len(counts))
    for _ in range(2):  # again if a centred matrix turns out far smaller than its kernel
        raw, residual = _any_factors(kernel, bandwidth, points, shares, tolerance, unit)
        raw -= raw @ shares[..., None]
        size = np.maximum(raw.max(axis=(1, 2)), -raw.min(axis=(1, 2)))
        raw /= size[:, None, None] + 1e-300
        spectrum, axes = np.linalg.eigh((raw * shares[:, None]) @ raw.mT)
        left_out = np.sqrt(np.cumsum(spectrum**2, axis=1))
        unit = left_out[:, -1] * size**2
        if (residual <= 0.1 * tolerance * unit).all() or raw.shape[1] == _MAX_PIVOTS:
            break
    rank = (left_out > tolerance * left_out[:, -1:]).sum(axis=1)
    kept, norm = slice(None, -max(int(rank.max()), 1) - 1, -1), left_out[:, -1:] + 1e-300
    spectrum = spectrum[:, kept].clip(0)
    emphasis = spectrum / (spectrum[:, :1] + 1e-300) + ridge if ridge else np.ones(spectrum.shape)
    table = (axes[..., kept] / np.sqrt(norm * emphasis)[:, None]).mT @ raw
    table *= ((shares > 0)[:, None]) & (np.arange(table.shape[1]) < rank[:, None])[..., None]
    return KernelAxes(table, rank, emphasis, unit, bandwidth)


def _any_factors(
    kernel: Any, bandwidth: Floats, points: Floats, shares: Floats, tolerance: float, norms: Floats
) -> tuple[Floats, Floats]:
    """Any factor of each column's kernel, and the mean of the diagonal that it leaves."""
    if is_batched(kernel) and bandwidth.min() >= _SERIES_BANDWIDTH:
        return _taylor_series((points - 0.5) / bandwidth[:, None], tolerance), np.zeros(len(points))
    found = []
    for width, z, weights, norm in zip(bandwidth, points, shares, norms, strict=True):
        z, weights = z[weights > 0], weights[weights > 0]
        if kernel.ignores_shifts:
            z = z - z[len(z) // 2]
        form = Form(kernel if math.isnan(width) else replace(kernel, bandwidth=float(width)), 1)
        found.append(_any_factor(form, z, weights, tolerance, norm))
    raw = np.zeros((len(found), max(1, *(len(factor) for factor, _ in found)), points.shape[1]))
    for target, (factor, _), weights in zip(raw, found, shares, strict=True):
        target[: len(factor), weights > 0] = factor
    return raw, np.array([residual for _, residual in found])


def _taylor_series(z: Floats, tolerance: float) -> Floats:
    """exp(−z²/2) zᵏ/√k!, whose products add up to a Gaussian kernel (Cotter et al. 2011)."""
    from scipy.special import pdtrik

    # The squares of the terms are Poisson probabilities with the mean z².
    count = math.ceil(pdtrik(1 - 0.01 * tolerance, np.square(z).max())) + 1
    terms = np.empty((len(z), count, z.shape[1]))
    terms[:, 0] = np.exp(-z * z / 2)
    for k in range(1, count):
        np.multiply(terms[:, k - 1], z / math.sqrt(k), out=terms[:, k])
    return terms


def _any_factor(
    form: Form, z: Floats, shares: Floats, tolerance: float, norm: float
) -> tuple[Floats, float]:
    if (exact := form.kernel.column_features(z)) is not None:
        return np.array(exact), 0.0
    if isinstance(form.kernel, specs.Delta):
        return np.eye(len(z)) if len(z) <= MAX_LEVELS else _hashed(len(z)), 0.0
    lengths = diagonal(form, z[:, None])
    target = 0.05 * tolerance * (norm or 0.05 * float(shares @ lengths))
    found = pivoted(form, z[:, None], lengths, shares, target, _MAX_PIVOTS, seed=0)
    return found[0], found[3]


def _hashed(levels: int) -> Floats:
    """Random signs keep the statistic unbiased (Weinberger et al. 2009)."""
    rng, hashed = np.random.default_rng(0), np.zeros((_HASHED_AXES, levels))
    hashed[rng.permutation(levels) % _HASHED_AXES, range(levels)] = rng.choice([-1, 1], levels)
    return hashed


def _median(ordered: Floats, counts: Floats) -> float:
    total = np.cumsum(counts)
    low, high = ordered[np.searchsorted(total, [(total[-1] + 1) // 2, total[-1] // 2 + 1])]
    return float(low + (high - low) / 2)
