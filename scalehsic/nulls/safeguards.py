"""How what is known of the rows widens the null of a component's statistic.

Each step serves any `Pairs`, so that a first look and the full p-value share it.
"""

import math
from typing import Any

import numpy as np

from scalehsic.arrays import Floats, Indices, Mask, Singles, singles, starts_of
from scalehsic.native import lanes
from scalehsic.native.cells import each_cell
from scalehsic.native.jit import compiled
from scalehsic.native.pairs import Pairs, SomePairs
from scalehsic.nulls import overlaps
from scalehsic.nulls.invariants import T1, TRACE
from scalehsic.nulls.summary import Cells, Counts, Side, Summary, band_edges

# Up to this multiple of its null mean, the direction of a statistic is noise and is not examined.
_DIRECTED = 1.5
# Bartlett's factor assumes stationary series and unrelated axes, and both trend removal and ranking
# spoil that. Past what chance gives to white noise, it is raised by this margin, with which the
# persistent series of the calibration table hold.
_MARGIN, _BY_CHANCE = 0.5, 1.3
# Among many covariates, what is left of them in two variables is seldom alike, but is hard to see.
# So only evidence beyond this log p must also outweigh an unseen leftover, and this share more of
# the one that was seen.
_TRUSTED, _UNSURE = math.log(1e-4), 0.4


def null_mean(
    pairs: Pairs, x: Summary, y: Summary, counts: tuple[Counts, Counts], cells: Cells, shared: Any
) -> Floats:
    """The statistic's mean, summed cell by cell. With gaps, a pair has only its `shared` rows."""
    taken = cells.sizes - cells.freedom
    roots = [np.sqrt(np.maximum(own.rows - taken, 0.5)) for own in counts]
    mean = pairs.inner(x.traces / roots[0], y.traces / roots[1])
    if shared is not None:
        mean *= shared / (pairs.inner(*(np.sqrt(own.rows) for own in counts)) + 1e-30)
    return mean


def for_autocorrelation(
    pairs: Pairs, products: Singles, x: Summary, y: Summary, cells: Cells
) -> Singles:
    """The products, each shrunk by how much more it varies in series than in independent rows."""
    widths = np.diff(band_edges(cells.band_rows))
    weights = widths.sum() / widths
    # Power in the lowest band of a long series may last from one periodogram to the next.
    weights[0] *= cells.sizes.sum() / cells.band_rows
    left, right = (s.bands / (s.bands.sum(axis=1, keepdims=True) + 1e-300) for s in (x, y))
    factor = pairs.products(singles(left * weights), singles(right), x.rank, y.rank)
    _shrink(factor.reshape(1, -1), products.reshape(1, -1))
    return factor


@each_cell("f4[:, ::1], f4[:, ::1]")
def _shrink(i: int, j: int, factor: Singles, products: Singles) -> None:
    """Replace Bartlett's factor by its product, divided by the factor's root."""
    raised = factor[i, j] * np.float32(1 + _MARGIN) - np.float32(_MARGIN * _BY_CHANCE)
    factor[i, j] = products[i, j] / math.sqrt(max(factor[i, j], np.float32(1), raised))


def for_leftovers(pairs: Pairs, t: Floats, mean: Floats, x: Summary, y: Summary) -> Floats:
    """t less what the regression is seen to have left of the covariates in both variables."""
    if not (x.leftover.any() and y.leftover.any()):
        return t
    return _less_bias(pairs, t, x.leftover * x.sums[:, T1], y.leftover * y.sums[:, T1], mean)


def for_unseen(
    pairs: SomePairs, t: Floats, mean: Floats, x: Summary, y: Summary, unseen: float
) -> Floats:
    """A large t, less what many covariates may have left unnoticed."""
    left, right = (
        s.sums[:, T1] * (s.leftover * _UNSURE + unseen / s.profile[:, TRACE].clip(1))
        for s in (x, y)
    )
    return _less_bias(pairs, t, left, right, mean * _least_ratio(pairs, x, y, _TRUSTED))


def _less_bias(pairs: Pairs, t: Any, x: Floats, y: Floats, trusted: Floats) -> Any:
    """t less what leftovers with these sums of squares can add, but for its `trusted` part."""
    rest = np.maximum(np.sqrt(t) - pairs.x(np.sqrt(x)) * pairs.y(np.sqrt(y)), 0)
    return np.maximum(rest * rest, np.minimum(t, trusted))


def _least_ratio(pairs: SomePairs, x: Summary, y: Summary, level: float) -> Floats:
    """Roughly how many times its mean a statistic must be for its log p to reach `level`."""
    from scipy.special import ndtri_exp

    # By Wilson and Hilferty's approximation. A profile's trace is the root of its effective axes.
    traces = pairs.x(x.profile[:, TRACE].clip(1)) * pairs.y(y.profile[:, TRACE].clip(1))
    spread = math.sqrt(2 / 9) / traces
    root = 1 - spread * (spread + ndtri_exp(level))
    return np.asarray(np.maximum(root * root * root, _DIRECTED))


def for_cells(
    pairs: SomePairs, t: Floats, mean: Floats, products: Singles,
    x: Summary, y: Summary, cells: Cells, level: float,
) -> Floats:  # fmt: skip
    """t, shrunk where the cells make its direction vary more than the pooled covariances say.

    Only pairs whose log p may reach `level` are examined.
    """
    sizes = pairs.x(x.rank) * pairs.y(y.rank)
    notable = np.flatnonzero((sizes > 1) & (t > mean * _least_ratio(pairs, x, y, level)))
    if not len(notable):
        return t
    (a, left, pooled_x), (b, right, pooled_y) = (
        _by_cell(side.cell_covariances, own[notable], cells.freedom)
        for side, own in ((x, pairs.a), (y, pairs.b))
    )
    ranks = x.rank[pairs.a[notable]], y.rank[pairs.b[notable]]
    jobs = np.stack([a, b, starts_of(sizes)[notable], *ranks], axis=1)
    actual, assumed = np.empty((2, len(notable)))
    _variances(jobs, products, left, right, actual)
    _variances(jobs, products, pooled_x, pooled_y, assumed)
    (local_x, whole_x), (local_y, whole_y) = (
        (np.einsum("vkkc->vc", side)[own], np.einsum("vkk->v", pooled[..., 0])[own])
        for side, pooled, own in ((left, pooled_x, a), (right, pooled_y, b))
    )
    assumed *= np.vecdot(local_x, local_y) / (whole_x * whole_y)
    t, base = t.copy(), _DIRECTED * mean[notable]
    t[notable] = base + (t[notable] - base) * np.minimum((assumed + 1e-300) / (actual + 1e-300), 1)
    return t


def _by_cell(covariances: Singles, variables: Indices, freedom: Floats) -> tuple[Indices, Any, Any]:
    """Some variables' covariances with the cells last, in whole lanes: weighted, and pooled.

    They come after each variable's place among them.
    """
    used, places = np.unique(variables, return_inverse=True)
    own, found = np.moveaxis(covariances[used], 1, -1), []
    for values in (own / np.sqrt(freedom.clip(0.5)), own.sum(axis=-1, keepdims=True)):
        padded = lanes.padded(values[..., 0].size, values.shape[-1])
        padded[:, : values.shape[-1]] = values.reshape(len(padded), -1)
        found.append(padded.reshape(*values.shape[:-1], -1))
    return places, found[0], found[1]


@compiled("void(i8[:, ::1], f4[::1], f8[:, :, :, ::1], f8[:, :, :, ::1], f8[::1])")
def _variances(jobs: Indices, products: Singles, x: Floats, y: Floats, out: Floats) -> None:
    """Σ tr(Dᵀ Σx D Σy) over the cells, on the axes that the covariances have.

    A job is two variables, where their cross product D starts, and its shape.
    """
    for n in range(len(jobs)):
        a, b, first, height, width = jobs[n, 0], jobs[n, 1], jobs[n, 2], jobs[n, 3], jobs[n, 4]
        p, q, out[n] = min(height, x.shape[1]), min(width, y.shape[1]), 0.0
        for c in range(0, x.shape[3], lanes.WIDTH):
            total = lanes.splat(0.0)
            for k in range(p):
                for j in range(q):
                    left = right = lanes.splat(0.0)
                    for i in range(p):
                        left = left + lanes.load(x[a, k], i, c) * products[first + i * width + j]
                    for i in range(q):
                        right = right + lanes.load(y[b, j], i, c) * products[first + k * width + i]
                    total = total + left * right
            out[n] += lanes.total(total)


def for_dominant_values(
    pairs: SomePairs, log_p: Floats, both: Floats, n: Floats, x: Side, y: Side, cells: Cells
) -> None:
    """Correct log p in place, where `both` of a pair's n rows lack the two dominant values."""
    own_x, own_y = x.counts.rows, y.counts.rows
    # With missing values, the shared rows are taken to have their share of the unusual ones.
    a = n * pairs.x(x.counts.unusual.sum(axis=1) / own_x.sum(axis=1).clip(1))
    b = n * pairs.y(y.counts.unusual.sum(axis=1) / own_y.sum(axis=1).clip(1))
    if len(cells.sizes) > 1:
        # As many rows as would give, in one cell, the overlap that the cells lead to.
        present, rare = own_x / cells.sizes, x.counts.unusual / cells.sizes
        expected = pairs.inner(rare, y.counts.unusual) * pairs.inner(present, own_y)
        apart = pairs.inner(rare, own_y) * pairs.inner(present, y.counts.unusual)
        n = n * np.minimum(apart / (expected + 1e-300), 1e3)
    a = np.maximum(a.round(), both) * pairs.x(is_dominated(x.counts))
    b = np.maximum(b.round(), both) * pairs.y(is_dominated(y.counts))
    overlaps.correct_for_dominant_values(log_p, both, a, b, n)


def is_dominated(counts: Counts) -> Mask:
    unusual, rows = counts.unusual.sum(axis=1), counts.rows.sum(axis=1)
    return np.asarray((unusual > 0) & (unusual <= (1 - overlaps.DOMINANT) * rows))


def by_unit(shares: Floats, serial: Mask, x: Floats, y: Floats) -> Floats:
    """log p when only units are independent, from each unit's share of the statistic.

    Student's t tests whether the shares' mean is 0 (Ibragimov and Müller 2010). Between series a
    share is far from normal, so those get the bound that holds for any shares of random sign.
    """
    from scipy.special import gammaincc

    units = np.count_nonzero(shares, axis=1).clip(2)
    total, squares = shares.sum(axis=1) ** 2, np.square(shares).sum(axis=1) + 1e-300
    explained = np.minimum(total / (units * squares), 1 - 1e-12)
    # Student's t on the scale of a squared normal, by Wallace's (1959) approximation.
    z2 = np.where(serial, units * explained, -(units - 1.5) * np.log1p(-explained))
    shape = 0.5 * (x[:, TRACE] * y[:, TRACE]) ** 2
    with np.errstate(divide="ignore"):
        log_p = np.maximum(np.log(gammaincc(shape, z2 / 2)), np.minimum(-z2 / 2, -700))
    orders = np.log(np.arange(1, shares.shape[1] + 1)).cumsum()[
        np.minimum(units, shares.shape[1]) - 1
    ]
    floor: Floats = np.maximum(log_p, -np.where(serial, (units - 1) * math.log(2), orders))
    return floor
