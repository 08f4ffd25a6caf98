"""The one way from two factors' cross products to a p-value, for a list of pairs at once.

Each component's statistic is referred to its permutation null (`hybrid`). What is known of the
rows can only make that null wider, in these steps (`safeguards`):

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
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from scalehsic.arrays import Floats, Indices, Mask, Singles, cut, singles
from scalehsic.native.jit import compiled
from scalehsic.native.pairs import SomePairs
from scalehsic.nulls import combine, hybrid, overlaps, safeguards
from scalehsic.nulls.invariants import CUBES, MIN_ROWS, PROFILE, T1, TRACE, fill_profile
from scalehsic.nulls.mixture import EXTREMES, MONOTONE, RANKS, Component, Mixture
from scalehsic.nulls.summary import Cells, Side

# A component that cannot bring the p-value below this is read from a table of its limit law.
_UNREMARKABLE = 0.2
# A lone component is read from that table only with this many rows for each effective axis.
_ROWS_AN_AXIS = 50
# The table is by the root of the gamma's shape, and by the statistic up to _TOP_Z standard units.
_LEAST_ROOT, _ROOT_STEP, _ROOTS, _STEPS, _TOP_Z = 0.7, 0.02, 220, 255, 6.0
# No limit law is more skewed than √8. Past this, a few close pairs of rows decide the statistic.
_SPIKY = 4.5
_NAMED, _MOST_GAIN = 0.06, 20  # a larger p-value gets no kind of its own; and see `_kinds`
_CHECKED_BY_UNIT = math.log(0.3)  # larger p-values are left as the rows give them
_SHARES = 2**22  # of units in pairs, held at once

# Given a component, the places of some pairs in the list, and the cross products: the statistic's
# share from each unit (pairs × units), and whether each pair is made of series.
ByUnit = Callable[[Component, Indices, Singles], tuple[Floats, Mask]]


@dataclass
class Cross:
    """Sums over the rows for some pairs of two sides. Lists have an entry for each component."""

    pairs: SomePairs
    products: Sequence[Singles | None]  # FₓFᵧᵀ, which rows in one cell and no order do not need
    statistics: Sequence[Floats]  # their squared norms, pair by pair
    unusual: Floats | None = None  # the rows that lack the dominant value in both
    extremes: NDArray[np.uint16] | None = None  # pairs × corners, from `overlaps.count_extremes`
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
    pairs, components, m = cross.pairs, mixture.components, cells.sizes.sum()
    n = np.full(len(wanted), m) if cross.shared is None else cross.shared
    each = [_component(k, cross, x, y, cells, mixture, wanted) for k in range(len(components))]
    log_p = combine.log_harmonic_mean(each, [component.weight for component in components])
    if mixture.independence:
        log_p = combine.corrected(log_p, mixture.independence)
    if cross.unusual is not None:
        safeguards.for_dominant_values(pairs, log_p, cross.unusual, n, x, y, cells)
    kind, notable = np.zeros(len(wanted), np.int8), np.flatnonzero(log_p < math.log(_NAMED))
    kind[notable] = _kinds([p[notable] for p in each], components, m)
    if cross.extremes is not None and cross.by_unit is None:
        tails = x.counts.tails, y.counts.tails
        left = [side.summary.leftover[RANKS] + cells.unseen for side in (x, y)]
        if left[0].any() and left[1].any():
            # A correlation r makes tails of 1/√m of the rows overlap about mʳ times as often.
            n = n ** (1 - np.sqrt(pairs.x(left[0]) * pairs.y(left[1])).clip(max=1))
        applies = pairs.x(tails[0].any(axis=(1, 2, 3))) & pairs.y(tails[1].any(axis=(1, 2, 3)))
        extreme = overlaps.log_extremes(pairs, cross.extremes, *tails, cells.sizes, n, cells.graded)
        extreme += np.where(applies, -math.log(mixture.extremes), np.inf)
        log_p -= np.where(applies, math.log1p(-mixture.extremes), 0.0)
        kind[extreme < log_p] = EXTREMES
        log_p = np.minimum(np.minimum(log_p, extreme), 0.0)
    return Evidence(np.maximum(log_p, np.maximum(pairs.x(x.log_floor), pairs.y(y.log_floor))), kind)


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


def _component(
    number: int, cross: Cross, left: Side, right: Side, cells: Cells, mixture: Mixture, wanted: Mask
) -> Floats:
    """One component's log p, and NaN for a pair that lacks its parts."""
    component, products, pairs = mixture.components[number], cross.products[number], cross.pairs
    x, y = left.summary.part(component.x), right.summary.part(component.y)
    t, counts, m = cross.statistics[number], (left.counts, right.counts), cells.sizes.sum()
    own = left.counts.rows.sum(axis=1), right.counts.rows.sum(axis=1)
    level = math.log(_UNREMARKABLE * component.weight / sum(c.weight for c in mixture.components))
    mean = safeguards.null_mean(pairs, x, y, counts, cells, cross.shared)
    rows = effective = np.empty(0)  # the profiles hold as they are, unless these two are set
    if cross.shared is not None or cells.band_rows or m - cells.freedom.sum() > 1:
        rows = np.full(len(t), m) if cross.shared is None else cross.shared
        alike = [
            s.sums[:, T1] / np.sqrt(n * (n - 1)).clip(1) for s, n in zip((x, y), own, strict=True)
        ]
        evenness = pairs.x(alike[0]) * pairs.y(alike[1]) * rows / (mean + 1e-300)
        effective = np.maximum(1 + (rows - 1) * evenness, MIN_ROWS)
        if cross.spreads is not None:
            mean *= cross.spreads[number]
        scaled = products
        if cells.band_rows and products is not None:
            scaled = safeguards.for_autocorrelation(pairs, products, x, y, cells)
            t = pairs.squared_norms(scaled, x.rank, y.rank)
        if len(cells.sizes) > 1 and scaled is not None:
            t = safeguards.for_cells(pairs, t, mean, scaled, x, y, cells, level)
        t = safeguards.for_leftovers(pairs, t, mean, x, y)
        if cells.unseen:
            t = safeguards.for_unseen(pairs, t, mean, x, y, cells.unseen)
    if len(mixture.components) == 1:
        level *= m > _ROWS_AN_AXIS * max(x.profile[:, TRACE].max(), y.profile[:, TRACE].max()) ** 2
    log_p = np.full(len(t), np.nan)
    _refer(
        t, mean, rows, effective, level, _limit_law(), wanted, np.empty((2, PROFILE)), log_p,
        (pairs.a, x.sums, x.spectrum, x.profile, own[0], safeguards.is_dominated(counts[0])),
        (pairs.b, y.sums, y.spectrum, y.profile, own[1], safeguards.is_dominated(counts[1])),
    )  # fmt: skip
    if cross.by_unit is not None and products is not None:
        checked = np.flatnonzero(log_p < _CHECKED_BY_UNIT)
        for some in (
            checked[run] for run in cut(len(checked), max(1, _SHARES // len(cells.sizes)))
        ):
            profiles = x.profile[pairs.a[some]], y.profile[pairs.b[some]]
            floor = safeguards.by_unit(*cross.by_unit(component, some, products), *profiles)
            log_p[some] = np.maximum(log_p[some], floor)
    return log_p


@cache
def _limit_law() -> Singles:
    """log p of the Pearson III curve that has the limit law's moments."""
    from scipy.special import gammaincc

    roots = _LEAST_ROOT + _ROOT_STEP * np.arange(_ROOTS + 2)[:, None]
    x = roots * (roots + _TOP_Z) * (np.arange(_STEPS + 2) / _STEPS) ** 2
    return singles(np.log(gammaincc(roots * roots, x)))


_Part = tuple[Indices, Floats, Floats, Floats, Floats, Mask]
_PART = "Tuple((i8[::1], f8[:, ::1], f8[:, ::1], f8[:, ::1], f8[::1], b1[::1]))"


@compiled(f"void({'f8[::1], ' * 4}f8, f4[:, ::1], b1[::1], f8[:, ::1], f8[::1], {_PART}, {_PART})")
def _refer(
    t: Floats, mean: Floats, rows: Floats, effective: Floats, level: float, table: Singles,
    wanted: Mask, thinned: Floats, log_p: Floats, x: _Part, y: _Part,
) -> None:  # fmt: skip
    """Write log p of each t, given its null mean. Above `level` the limit law's table will do.

    A pair rests on `rows` of its variables' rows, and behaves as if on `effective` rows that are
    all alike. Where those arrays are empty, both are all the rows. `thinned` is working space.
    """
    down, sums_x, spectrum_x, profile_x, own_x, dominant_x = x
    across, sums_y, spectrum_y, profile_y, own_y, dominant_y = y
    for k in range(len(t)):
        a, b = np.uint64(down[k]), np.uint64(across[k])
        traces = profile_x[a, TRACE] * profile_y[b, TRACE]
        if not (wanted[k] and traces > 0):
            continue
        ratio = t[k] / mean[k] if mean[k] > 0 else 0.0
        root = math.sqrt(0.5) / (profile_x[a, CUBES] * profile_y[b, CUBES])
        z, row = (ratio - 1) * traces * math.sqrt(0.5), (root - _LEAST_ROOT) / _ROOT_STEP
        if 0 <= row < _ROOTS and z < _TOP_Z:
            column = _STEPS * math.sqrt(max(root + z, 0.0) / (root + _TOP_Z))
            i, j = np.uint32(row), np.uint32(column)
            low = table[i, j] + (column - j) * (table[i, j + 1] - table[i, j])
            high = table[i + 1, j] + (column - j) * (table[i + 1, j + 1] - table[i + 1, j])
            log_p[k] = low + (row - i) * (high - low)
            if log_p[k] > level:
                continue
        m, left, right = own_x[a], profile_x[a], profile_y[b]
        if len(rows):
            m, left, right = effective[k], thinned[0], thinned[1]
            fill_profile(sums_x[a], spectrum_x[a], m, rows[k] / own_x[a], left)
            fill_profile(sums_y[b], spectrum_y[b], m, rows[k] / own_y[b], right)
        found, z, skewness = hybrid.log_tail(ratio, m, left, right)
        if skewness > _SPIKY and not (dominant_x[a] and dominant_y[b]):
            # Cantelli's bound is exact for one spike, at z = skewness. Further out it is made to
            # decay as Pearson III does.
            z = max(z, 0.0)
            found = max(found, -math.log1p(z * z) - 2 * max(z / skewness - 1, 0.0))
        log_p[k] = found
