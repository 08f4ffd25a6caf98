"""The one way from two factors' cross products to a p-value, for a block of pairs at once.

Each component's statistic is referred to its permutation null (`hybrid`). What is known of the
rows can only make that null wider, in these steps:

1. In a series, each cross product is scaled by Bartlett's variance, from the two periodograms.
2. With cells, the null mean is summed cell by cell, and so is the variance in the direction that
   was observed. Variables whose spread is large in the same cells rest on fewer rows.
3. What the regression may have left of the covariates in both is taken off the statistic.
4. With units, the statistic must also stand out against its own spread from unit to unit.

The components are then combined. Dominant values get their exact correction, and no p-value is
smaller than the number of distinct permutations allows.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from scalehsic.arrays import Floats, Indices, Mask, Singles, cut, singles, starts_of
from scalehsic.native.jit import compiled, helper
from scalehsic.nulls import combine, hybrid, overlaps
from scalehsic.nulls.invariants import CUBES, MIN_ROWS, PROFILE, T1, TRACE, fill_profile
from scalehsic.nulls.mixture import EXTREMES, MONOTONE, RANKS, Component, Mixture
from scalehsic.nulls.summary import Counts, Summary, band_edges

# A component that cannot bring the p-value below this is read from a table of its limit law.
_UNREMARKABLE = 0.2
# A lone component is read from that table only with this many rows for each effective axis.
_ROWS_AN_AXIS = 50
# The table is by the root of the gamma's shape, and by the statistic up to _TOP_Z standard units.
_LEAST_ROOT, _ROOT_STEP, _ROOTS, _STEPS, _TOP_Z = 0.7, 0.02, 220, 255, 6.0
# No limit law is more skewed than √8. Past this, a few close pairs of rows decide the statistic.
_SPIKY = 4.5
# Up to this multiple of its null mean, the direction of a statistic is noise and is not examined.
_DIRECTED = 1.5
# Bartlett's factor assumes stationary series and unrelated axes, and both trend removal and ranking
# spoil that. Past what chance gives to white noise, it is raised by this margin, with which the
# persistent series of the calibration table hold.
_MARGIN, _BY_CHANCE = 0.5, 1.3
_NAMED, _MOST_GAIN = 0.06, 20  # a larger p-value gets no kind of its own; and see `_kinds`
_CHECKED_BY_UNIT = math.log(0.3)  # larger p-values are left as the rows give them
# Among many covariates, what is left of them in two variables is seldom alike, but is hard to see.
# So only evidence beyond this log p must also outweigh an unseen leftover, and this share more of
# the one that was seen.
_TRUSTED, _UNSURE = math.log(1e-4), 0.4
_SHARES = 2**22  # of units in pairs, held at once


class Side(NamedTuple):
    """Some variables, as the null sees them."""

    summary: Summary
    counts: Counts
    log_floor: Floats  # the log p below which each variable has too few distinct permutations


class Cells(NamedTuple):
    """What the null needs to know of the rows."""

    sizes: Floats  # the rows in each cell
    freedom: Floats  # those rows, less the degrees of freedom that conditioning took from them
    band_rows: int = 0  # for a series, the length of its periodograms
    unseen: float = 0.0  # the share of any axis that the covariates may explain unnoticed
    graded: bool = False  # whether cells are ranges of numbers, whose rows are only nearly alike


# Given a component, pairs (k × 2) and their cross products: the statistic's share from
# each unit (k × units), and whether each pair is made of series.
ByUnit = Callable[[Component, Indices, Singles], tuple[Floats, Mask]]


@dataclass
class Cross:
    """Sums over the rows for every pair of two sides. Lists have an entry for each component."""

    products: Sequence[Singles | None]  # FₓFᵧᵀ, which rows in one cell and no order do not need
    statistics: Sequence[Floats]  # their squared norms, pair by pair
    unusual: Singles | None = None  # the rows that lack the dominant value in both
    extremes: NDArray[np.uint16] | None = None  # from `overlaps.count_extremes`
    shared: Floats | None = None  # with missing values, the rows that both have
    spreads: Sequence[Floats] | None = None  # and the variances on those, over the variables' own
    by_unit: ByUnit | None = None


class Evidence(NamedTuple):
    log_p: Floats  # NaN where a pair was not tested
    kind: NDArray[np.int8]  # the entry of `mixture.KINDS` that carried it


def log_pvalues(
    cross: Cross, x: Side, y: Side, cells: Cells, mixture: Mixture, wanted: Mask
) -> Evidence:
    """The evidence against independence for the `wanted` pairs of x's variables and y's."""
    components = mixture.components
    weights = [component.weight for component in components]
    each = [_component(k, cross, x, y, cells, mixture, wanted) for k in range(len(components))]
    log_p = combine.log_harmonic_mean(each, weights)
    if mixture.independence:
        log_p = combine.corrected(log_p, mixture.independence)
    if cross.unusual is not None:
        _correct_for_dominant_values(log_p, cross, x, y, cells)
    kind, notable = np.zeros(wanted.shape, np.int8), np.flatnonzero(log_p < math.log(_NAMED))
    kind.flat[notable] = _kinds([p.take(notable) for p in each], components, cells.sizes.sum())
    if cross.extremes is not None and cross.by_unit is None:
        n = np.full(wanted.shape, cells.sizes.sum()) if cross.shared is None else cross.shared
        tails = x.counts.tails, y.counts.tails
        left = [side.summary.leftover[RANKS] + cells.unseen for side in (x, y)]
        if left[0].any() and left[1].any():
            # A correlation r makes tails of 1/√m of the rows overlap about mʳ times as often.
            n = n ** (1 - np.sqrt(np.outer(*left)).clip(max=1))
        applies = np.outer(tails[0].any(axis=(1, 2, 3)), tails[1].any(axis=(1, 2, 3)))
        extreme = overlaps.log_extremes(
            cross.extremes, *tails, cells.sizes, n, cells.graded, wanted
        )
        extreme += np.where(applies, -math.log(mixture.extremes), np.inf)
        log_p -= np.where(applies, math.log1p(-mixture.extremes), 0.0)
        kind[extreme < log_p] = EXTREMES
        log_p = np.minimum(np.minimum(log_p, extreme), 0.0)
    return Evidence(np.maximum(log_p, np.maximum.outer(x.log_floor, y.log_floor)), kind)


def _kinds(each: Sequence[Floats], components: Sequence[Component], m: float) -> NDArray[np.int8]:
    """The kind of the component that carried each pair's evidence.

    A tight line also lines up the kernel's later axes, which multiplies that component's log p by
    about 1/(1 − r²). So a curve must do better than that.
    """
    carried = np.nan_to_num(each, nan=1e9)
    for log_p, component in zip(carried, components, strict=True):
        if component.kind == MONOTONE:
            log_p *= np.exp(np.clip(-2 * log_p / m, 0, math.log(_MOST_GAIN)))
        log_p -= math.log(component.weight)
    kinds = np.array([component.kind for component in components], np.int8)
    return np.asarray(kinds[carried.argmin(axis=0)])


@compiled("f8[:, ::1](f4[:, ::1], i8[::1], i8[::1], f8[::1], f8[::1])")
def squared_norms(
    products: Singles, starts_x: Indices, starts_y: Indices, weights_x: Floats, weights_y: Floats
) -> Floats:
    """Each pair's weighted sum of squares, given where each variable's axes start."""
    t, squares = np.empty((len(starts_x) - 1, len(starts_y) - 1)), np.empty(products.shape[1])
    for a in range(t.shape[0]):
        squares[:] = 0.0
        for k in range(starts_x[a], starts_x[a + 1]):
            row = products[k]
            for j in range(len(squares)):
                squares[j] += np.float64(row[j]) * row[j] * weights_x[k] * weights_y[j]
        for b in range(t.shape[1]):
            total = 0.0
            for j in range(starts_y[b], starts_y[b + 1]):
                total += squares[j]
            t[a, b] = total
    return t


def _component(
    number: int, cross: Cross, left: Side, right: Side, cells: Cells, mixture: Mixture, wanted: Mask
) -> Floats:
    """One component's log p, and NaN for a pair that lacks its parts."""
    component, products = mixture.components[number], cross.products[number]
    x, y = left.summary.part(component.x), right.summary.part(component.y)
    starts, t = (starts_of(x.rank), starts_of(y.rank)), cross.statistics[number]
    own = left.counts.rows.sum(axis=1), right.counts.rows.sum(axis=1)
    level = math.log(_UNREMARKABLE * component.weight / sum(c.weight for c in mixture.components))
    taken = cells.sizes - cells.freedom
    roots = [np.sqrt(np.maximum(side.counts.rows - taken, 0.5)) for side in (left, right)]
    mean = (x.traces / roots[0]) @ (y.traces / roots[1]).T
    rows: Floats = np.empty((0, 0))
    effective = rows  # the profiles hold as they are, unless these two are set
    if cross.shared is not None or cells.band_rows or taken.sum() > 1:
        rows = np.full(t.shape, cells.sizes.sum()) if cross.shared is None else cross.shared
        mean *= rows / (np.sqrt(left.counts.rows) @ np.sqrt(right.counts.rows).T + 1e-300)
        alike = [
            s.sums[:, T1] / np.sqrt(n * (n - 1)).clip(1) for s, n in ((x, own[0]), (y, own[1]))
        ]
        evenness = np.outer(*alike) * rows / (mean + 1e-300)
        if cross.spreads is not None:
            mean *= cross.spreads[number]
        scaled = products
        if cells.band_rows and products is not None:
            scaled = _allow_for_autocorrelation(products, x, y, cells)
            t = squared_norms(scaled, *starts, *(np.ones(s[-1]) for s in starts))
        effective = np.maximum(1 + (rows - 1) * evenness, MIN_ROWS)
        if len(cells.sizes) > 1 and scaled is not None and scaled.size > t.size:
            t = t.copy()
            sides = x.cell_covariances, y.cell_covariances
            notable = wanted & (t > mean * _least_ratio(x, y, level))
            _allow_for_cells(t, mean, scaled, *starts, *sides, cells.freedom, notable)
        if x.leftover.any() and y.leftover.any():
            t = _less_bias(t, x.leftover * x.sums[:, T1], y.leftover * y.sums[:, T1], mean)
        if cells.unseen:
            left_x, left_y = (
                s.sums[:, T1] * (s.leftover * _UNSURE + cells.unseen / s.profile[:, TRACE].clip(1))
                for s in (x, y)
            )
            t = _less_bias(t, left_x, left_y, mean * _least_ratio(x, y, _TRUSTED))
    if len(mixture.components) == 1:
        axes = max(x.profile[:, TRACE].max(), y.profile[:, TRACE].max()) ** 2
        level *= cells.sizes.sum() > _ROWS_AN_AXIS * axes
    dominant = _is_dominated(left.counts), _is_dominated(right.counts)
    log_p = _refer(
        t, mean, rows, effective, level, _limit_law(), wanted,
        (x.sums, x.spectrum, x.profile, own[0], dominant[0]),
        (y.sums, y.spectrum, y.profile, own[1], dominant[1]),
    )  # fmt: skip
    if cross.by_unit is not None and products is not None:
        pairs = np.argwhere(log_p < _CHECKED_BY_UNIT)
        for some in cut(len(pairs), max(1, _SHARES // len(cells.sizes))):
            (a, b), found = pairs[some].T, cross.by_unit(component, pairs[some], products)
            log_p[a, b] = np.maximum(log_p[a, b], _by_unit(*found, x.profile[a], y.profile[b]))
    return log_p


def _less_bias(t: Floats, x: Floats, y: Floats, trusted: Floats) -> Floats:
    """t less what leftovers with these sums of squares can add, but for its `trusted` part."""
    rest = np.maximum(np.sqrt(t) - np.sqrt(np.outer(x, y)), 0)
    return np.asarray(np.maximum(rest * rest, np.minimum(t, trusted)))


def _least_ratio(x: Summary, y: Summary, level: float) -> Floats:
    """Roughly how many times its mean a statistic must be for its log p to reach `level`."""
    from scipy.special import ndtri_exp

    # By Wilson and Hilferty's approximation. A profile's trace is the root of its effective axes.
    spread = np.outer(
        math.sqrt(2 / 9) / x.profile[:, TRACE].clip(1), 1 / y.profile[:, TRACE].clip(1)
    )
    root = 1 - spread * (spread + ndtri_exp(level))
    return np.asarray(np.maximum(root * root * root, _DIRECTED))


def _allow_for_autocorrelation(products: Singles, x: Summary, y: Summary, cells: Cells) -> Singles:
    """The products, each shrunk by how much more it varies in series than in independent rows."""
    widths = np.diff(band_edges(cells.band_rows))
    weights = widths.sum() / widths
    # Power in the lowest band of a long series may last from one periodogram to the next.
    weights[0] *= cells.sizes.sum() / cells.band_rows
    left, right = (s.bands / (s.bands.sum(axis=1, keepdims=True) + 1e-300) for s in (x, y))
    factor = singles(left * weights) @ singles(right.T)
    _shrink(products, factor)
    return factor


@compiled("void(f4[:, ::1], f4[:, ::1])")
def _shrink(products: Singles, factor: Singles) -> None:
    """Replace each of Bartlett's factors by its product, divided by the factor's root."""
    slope, shift = np.float32(1 + _MARGIN), np.float32(_MARGIN * _BY_CHANCE)
    for k in range(len(factor)):
        row, own = factor[k], products[k]
        for j in range(len(row)):
            row[j] = own[j] / np.sqrt(max(row[j], np.float32(1), row[j] * slope - shift))


def _correct_for_dominant_values(
    log_p: Floats, cross: Cross, x: Side, y: Side, cells: Cells
) -> None:
    assert cross.unusual is not None
    both, (own_x, own_y) = cross.unusual.astype(np.float64), (s.counts.rows for s in (x, y))
    n = np.full(both.shape, cells.sizes.sum()) if cross.shared is None else cross.shared
    # With missing values, the shared rows are taken to have their share of the unusual ones.
    a = n * (x.counts.unusual.sum(axis=1) / own_x.sum(axis=1).clip(1))[:, None]
    b = n * (y.counts.unusual.sum(axis=1) / own_y.sum(axis=1).clip(1))
    if len(cells.sizes) > 1:
        # As many rows as would give, in one cell, the overlap that the cells lead to.
        present, rare = own_x / cells.sizes, x.counts.unusual / cells.sizes
        expected = (rare @ y.counts.unusual.T) * (present @ own_y.T)
        apart = (rare @ own_y.T) * (present @ y.counts.unusual.T)
        n = n * np.minimum(apart / (expected + 1e-300), 1e3)
    a = np.maximum(a.round(), both) * _is_dominated(x.counts)[:, None]
    b = np.maximum(b.round(), both) * _is_dominated(y.counts)
    overlaps.correct_for_dominant_values(log_p, both, a, b, n)


def _is_dominated(counts: Counts) -> Mask:
    unusual, rows = counts.unusual.sum(axis=1), counts.rows.sum(axis=1)
    return np.asarray((unusual > 0) & (unusual <= (1 - overlaps.DOMINANT) * rows))


def _by_unit(shares: Floats, serial: Mask, x: Floats, y: Floats) -> Floats:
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


@helper
def _variance_along(direction: Singles, cov_x: Any, cov_y: Any) -> float:
    """tr(Dᵀ Σx D Σy), over the axes that the covariances have."""
    p, q = min(direction.shape[0], len(cov_x)), min(direction.shape[1], len(cov_y))
    total = 0.0
    for k in range(p):
        for j in range(q):
            left = right = 0.0
            for i in range(p):
                left += cov_x[k, i] * direction[i, j]
            for i in range(q):
                right += direction[k, i] * cov_y[i, j]
            total += left * right
    return total


@compiled(
    "void(f8[:, ::1], f8[:, ::1], f4[:, ::1], i8[::1], i8[::1], f4[:, :, :, ::1], "
    "f4[:, :, :, ::1], f8[::1], b1[:, ::1])"
)
def _allow_for_cells(
    t: Floats,
    mean: Floats,
    products: Singles,
    starts_x: Indices,
    starts_y: Indices,
    x: Singles,
    y: Singles,
    freedom: Floats,
    wanted: Mask,
) -> None:
    """Shrink t where the cells make its direction vary more than the pooled covariances say."""
    pooled_x, pooled_y = _pooled(x), _pooled(y)
    for a in range(len(x)):
        for b in range(len(y)):
            direction = products[starts_x[a] : starts_x[a + 1], starts_y[b] : starts_y[b + 1]]
            if not (wanted[a, b] and direction.size > 1 and t[a, b] > _DIRECTED * mean[a, b]):
                continue
            actual = local = trace_x = trace_y = 0.0
            for c in range(len(freedom)):
                here_x = here_y = 0.0
                for k in range(x.shape[2]):
                    here_x += x[a, c, k, k]
                for k in range(y.shape[2]):
                    here_y += y[b, c, k, k]
                weight = 1 / max(freedom[c], 0.5)
                actual += _variance_along(direction, x[a, c], y[b, c]) * weight
                local += here_x * here_y * weight
                trace_x, trace_y = trace_x + here_x, trace_y + here_y
            assumed = _variance_along(direction, pooled_x[a], pooled_y[b])
            assumed *= local / (trace_x * trace_y)
            if actual > assumed:
                base = _DIRECTED * mean[a, b]
                t[a, b] = base + (t[a, b] - base) * assumed / actual


@helper
def _pooled(covariances: Singles) -> Singles:
    total = np.zeros((len(covariances), *covariances.shape[2:]), np.float32)
    for v, cell, k, j in np.ndindex(covariances.shape):
        total[v, k, j] += covariances[v, cell, k, j]
    return total


@cache
def _limit_law() -> Singles:
    """log p of the Pearson III curve that has the limit law's moments."""
    from scipy.special import gammaincc

    roots = _LEAST_ROOT + _ROOT_STEP * np.arange(_ROOTS + 2)[:, None]
    x = roots * (roots + _TOP_Z) * (np.arange(_STEPS + 2) / _STEPS) ** 2
    return singles(np.log(gammaincc(roots * roots, x)))


_Part = tuple[Floats, Floats, Floats, Floats, Mask]
_PART = "Tuple((f8[:, ::1], f8[:, ::1], f8[:, ::1], f8[::1], b1[::1]))"
_MATRIX = "f8[:, ::1]"


@compiled(f"{_MATRIX}({f'{_MATRIX}, ' * 4}f8, f4[:, ::1], b1[:, ::1], {_PART}, {_PART})")
def _refer(
    t: Floats,
    mean: Floats,
    rows: Floats,
    effective: Floats,
    level: float,
    table: Singles,
    wanted: Mask,
    x: _Part,
    y: _Part,
) -> Floats:
    """log p of each t, given its null mean. Above `level` the limit law's table is close enough.

    A pair rests on `rows` of its variables' rows, and behaves as if on `effective` rows that are
    all alike. Where those arrays are empty, both are all the rows.
    """
    sums_x, spectrum_x, profile_x, own_x, dominant_x = x
    sums_y, spectrum_y, profile_y, own_y, dominant_y = y
    log_p, thinned = np.full(t.shape, np.nan), np.empty((2, PROFILE))
    for a in range(t.shape[0]):
        for b in range(t.shape[1]):
            traces = profile_x[a, TRACE] * profile_y[b, TRACE]
            if not (wanted[a, b] and traces > 0):
                continue
            ratio = t[a, b] / mean[a, b] if mean[a, b] > 0 else 0.0
            root = math.sqrt(0.5) / (profile_x[a, CUBES] * profile_y[b, CUBES])
            z, row = (ratio - 1) * traces * math.sqrt(0.5), (root - _LEAST_ROOT) / _ROOT_STEP
            if 0 <= row < _ROOTS and z < _TOP_Z:
                column = _STEPS * math.sqrt(max(root + z, 0.0) / (root + _TOP_Z))
                i, j = np.uint32(row), np.uint32(column)
                low = table[i, j] + (column - j) * (table[i, j + 1] - table[i, j])
                high = table[i + 1, j] + (column - j) * (table[i + 1, j + 1] - table[i + 1, j])
                log_p[a, b] = low + (row - i) * (high - low)
                if log_p[a, b] > level:
                    continue
            m, left, right = own_x[a], profile_x[a], profile_y[b]
            if len(rows):
                m, left, right = effective[a, b], thinned[0], thinned[1]
                fill_profile(sums_x[a], spectrum_x[a], m, rows[a, b] / own_x[a], left)
                fill_profile(sums_y[b], spectrum_y[b], m, rows[a, b] / own_y[b], right)
            found, z, skewness = hybrid.log_tail(ratio, m, left, right)
            if skewness > _SPIKY and not (dominant_x[a] and dominant_y[b]):
                # Cantelli's bound is exact for one spike, at z = skewness. Further out it is made
                # to decay as Pearson III does.
                z = max(z, 0.0)
                found = max(found, -math.log1p(z * z) - 2 * max(z / skewness - 1, 0.0))
            log_p[a, b] = found
    return log_p
