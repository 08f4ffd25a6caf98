"""The p-value for rows that are a series.

Each entry of FxᵀFy is scaled down by how much more it varies over circular shifts than over
permutations, which is a product of periodograms, and the hybrid null then applies. In the tail
the variance in the observed direction is also measured from the rows themselves, in blocks: that
catches bursts and seasonal variance that fall together. All this is done once on the factors'
anomalies and once on their autoregressive innovations, and the smaller p-value is doubled. A shared
trend or season is thus no evidence of dependence, while shared anomalies are.
"""

import math
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from scalehsic.arrays import Floats, Indices, Mask, Singles
from scalehsic.native.jit import compiled, helper, inlined
from scalehsic.nulls import autoregression, clocks, hybrid, order
from scalehsic.nulls.anomalies import anomalies
from scalehsic.nulls.summary import fill_spectrum, variance_along

WINDOW = 2**19  # a longer series is tested on this many consecutive rows
AXES = 64  # and a longer factor on this many leading axes
_CHECKED = math.log(0.1)  # below this p-value, the variance is measured from the rows too


class _View(NamedTuple):
    """Factors side by side, with what the null needs of each."""

    values: Singles  # axes × rows
    power: Singles  # axes × frequencies
    covs: Floats  # each factor's own axes × axes, as axes × the largest rank
    profiles: Floats


class Series:
    """Centred factors of some variables over the same consecutive rows, 0 where missing.

    Variable v has the rows starts[v] : starts[v + 1] of `levels`, and likewise of `adjusted`: its
    factor once the trend and seasons are out of its values, where that could be done.
    """

    def __init__(
        self,
        levels: Singles,
        adjusted: Singles,
        starts: Indices,
        present: Mask,
        kinds: order.Kinds,
    ) -> None:
        self.starts, self.present, self.kinds = starts, present, kinds
        self._levels, self._adjusted = levels, adjusted

    @cached_property
    def levels(self) -> _View:
        return self.view(self._levels)

    @cached_property
    def anomalies(self) -> _View:
        return self.view(anomalies(self._adjusted, self.starts, self.present))

    @cached_property
    def innovations(self) -> _View:
        rest = np.empty_like(self._levels)
        for v, (low, high) in enumerate(pairwise(self.starts)):
            autoregression.whiten(self.anomalies.values[low:high], self.present[v], rest[low:high])
        return self.view(rest)

    def view(self, values: Singles) -> _View:
        covs = np.zeros((len(values), np.diff(self.starts).max()))
        profiles = np.empty((len(self.kinds), hybrid.PROFILE))
        _describe(values, self.starts, covs, profiles)
        return _View(values, _periodogram(values), covs, profiles)


def log_pvalues(x: Series, y: Series, wanted: Mask, floor: Floats) -> Floats:
    """log p for the wanted pairs. The anomalies cannot beat `floor`, their log p with no order."""
    log_p = np.zeros(wanted.shape)
    # Gaps that fall together leave more shared rows than shifted copies would have.
    overlap = np.ones(wanted.shape)
    if not (x.present.all() or y.present.all()):
        left, right = x.present.astype(np.float32), y.present.astype(np.float32)
        chance = np.outer(left.mean(1), right.sum(1)) + 1e-9
        overlap = np.maximum(left @ right.T / chance, 1.0).astype(np.float64)
    timed = np.logical_or.outer(x.kinds == order.CLOCK, y.kinds == order.CLOCK)
    if (both := wanted & ~timed).any():
        for a, b, block in ((x.anomalies, y.anomalies, 4), (x.innovations, y.innovations, 1)):
            products = a.values @ b.values.T, a.power @ b.power.T
            sides = (
                (a.values, a.covs, a.profiles, x.starts),
                (b.values, b.covs, b.profiles, y.starts),
            )
            # Where the floor is above 1/2, doubling leaves nothing to gain.
            asked = both & (floor < -math.log(2)) if a is x.anomalies else both
            _lower(log_p, asked, overlap, block, *products, *sides)
            if a is x.anomalies:
                np.maximum(log_p, floor, out=log_p, where=both)
        log_p = np.minimum(log_p + math.log(2), 0.0)
    for i, j in np.argwhere(wanted & timed):
        pair = (x, i, y, j) if x.kinds[i] == order.CLOCK else (y, j, x, i)
        log_p[i, j] = max(_against_clock(*pair, overlap[i, j]), floor[i, j])
    return log_p


def log_pvalue(fx: Floats, fy: Floats, kinds: order.Kinds, floor: float = -math.inf) -> float:
    """One pair's log p, from centred factors (rows × rank, largest axes first) in row order."""
    sides = []
    for f, kind in zip((fx, fy), kinds, strict=True):
        kept = f[:WINDOW, :AXES] - f[:WINDOW, :AXES].mean(0)
        levels = np.array(kept.T / (np.abs(kept).max() or 1.0), np.float32, order="C")
        present = np.ones((1, len(kept)), bool)
        sides.append(
            Series(levels, levels, np.array([0, len(levels)]), present, np.array([kind], np.int8))
        )
    return float(
        log_pvalues(sides[0], sides[1], np.ones((1, 1), bool), np.full((1, 1), floor))[0, 0]
    )


def _periodogram(values: Singles) -> Singles:
    """Scaled so that the product of two is the mean square of a cross product over all shifts."""
    from scipy.fft import rfft

    m, transform = values.shape[1], rfft(values)
    power: Singles = (transform.real**2 + transform.imag**2) * np.float32(math.sqrt(2) / m)
    power[:, 0] /= math.sqrt(2)
    if m % 2 == 0:
        power[:, -1] /= math.sqrt(2)
    return power


def _against_clock(timed: Series, i: int, others: Series, j: int, overlap: float) -> float:
    mine, theirs = slice(*timed.starts[i : i + 2]), slice(*others.starts[j : j + 2])
    a, b, present = timed.levels, others.levels, timed.present[i] & others.present[j]
    profiles = a.profiles[i], b.profiles[j]
    return clocks.log_pvalue(
        a.values[mine], a.power[mine], b.values[theirs], present, overlap, profiles
    )


@compiled("void(f4[:, ::1], i8[::1], f8[:, ::1], f8[:, ::1])")
def _describe(values: Singles, starts: Indices, covs: Floats, profiles: Floats) -> None:
    m = values.shape[1]
    ones, sums, spectrum = np.ones(m), np.empty(8), np.empty(hybrid.LEADING)
    for v in range(len(starts) - 1):
        rank = starts[v + 1] - starts[v]
        f, cov = np.empty((rank, m)), np.empty((rank, rank))
        for k in range(rank):
            for i in range(m):
                f[k, i] = values[starts[v] + k, i]
        hybrid.fill_invariants(f, ones, sums, cov)
        for k in range(rank):
            for j in range(rank):
                covs[starts[v] + k, j] = cov[k, j]
        fill_spectrum(cov, spectrum)
        hybrid.fill_profile(sums, spectrum, float(m), profiles[v])


@helper
def _block_variance(fx: Singles, fy: Singles, weights: Floats, block: int, work: Singles) -> float:
    """Σ over blocks of rows of (Σ fxᵀ W fy)²."""
    m = fx.shape[1]
    terms, mixed = work[0], work[1]
    for i in range(m):
        terms[i] = 0.0
    for k in range(len(fx)):
        for i in range(m):
            mixed[i] = 0.0
        for j in range(len(fy)):
            w = np.float32(weights[k, j])
            for i in range(m):
                mixed[i] += w * fy[j, i]
        for i in range(m):
            terms[i] += mixed[i] * fx[k, i]
    total = 0.0
    # Every window counts, so that no burst is cut in two by a block's edge.
    if block <= 8:  # short windows are quicker summed side by side
        for i in range(m):
            mixed[i] = terms[i]
        for lag in range(1, block):
            later = mixed[lag:]
            for i in range(m - lag):
                later[i] += terms[i]
        for i in range(m):
            total += np.float64(mixed[i]) ** 2
    else:
        window = 0.0
        for i in range(m):
            window += terms[i] - (terms[i - block] if i >= block else 0.0)
            total += window * window
    window = 0.0
    for i in range(m - 1, m - block, -1):  # the windows that overhang the end
        window += terms[i]
        total += window * window
    return total / block


@inlined
def _share(cross: float, shifted: float, plain: float, overlap: float, m: int) -> float:
    """One entry's variance over permutations, as a share of that over shifts other than none."""
    return plain / (max((shifted - cross * cross / m) * overlap, plain) * overlap + 1e-300)


_SIDE = "Tuple((f4[:, ::1], f8[:, ::1], f8[:, ::1], i8[::1]))"


@compiled(f"void(f8[:, ::1], b1[:, ::1], f8[:, ::1], i8, f4[:, ::1], f4[:, ::1], {_SIDE}, {_SIDE})")
def _lower(
    log_p: Floats,
    wanted: Mask,
    overlap: Floats,
    block: int,
    cross: Singles,
    shifted: Singles,
    x: tuple[Singles, Floats, Floats, Indices],
    y: tuple[Singles, Floats, Floats, Indices],
) -> None:
    """Lower log_p to this view's p-values where they are smaller."""
    (fx, covs_x, profiles_x, starts_x), (fy, covs_y, profiles_y, starts_y) = x, y
    m = fx.shape[1]
    work = np.empty((2, m), np.float32)
    shape = covs_x.shape[1], covs_y.shape[1]
    scaled, weights = np.empty(shape), np.empty(shape)
    variances, overlaps, totals = np.empty(len(fy)), np.empty(len(fy)), np.empty(len(fy))
    for b in range(log_p.shape[1]):
        for j in range(starts_y[b], starts_y[b + 1]):
            variances[j] = covs_y[j, j - starts_y[b]] / (m - 1)
    for a in range(log_p.shape[0]):
        top, p, left = starts_x[a], starts_x[a + 1] - starts_x[a], profiles_x[a]
        form = hybrid.third_form(float(m), left)
        for b in range(log_p.shape[1]):
            for j in range(starts_y[b], starts_y[b + 1]):
                overlaps[j], totals[j] = overlap[a, b], 0.0
        for k in range(p):
            row, moved, own = cross[top + k], shifted[top + k], covs_x[top + k, k]
            for j in range(len(totals)):
                c = np.float64(row[j])
                totals[j] += c * c * _share(c, moved[j], own * variances[j], overlaps[j], m)
        for b in range(log_p.shape[1]):
            norm = left[hybrid.NORM] * profiles_y[b, hybrid.NORM]
            side, q, t = starts_y[b], starts_y[b + 1] - starts_y[b], 0.0
            for j in range(side, side + q):
                t += totals[j]
            mean = norm * left[hybrid.TRACE] * profiles_y[b, hybrid.TRACE] / (m - 1)
            if not (wanted[a, b] and t > 0.8 * mean):  # below this, p is about 1 once doubled
                continue
            found = hybrid.log_hybrid(t / norm, float(m), left, profiles_y[b], form)
            if found < min(_CHECKED, log_p[a, b]):
                raw = 0.0
                for k in range(p):
                    for j in range(q):
                        c = np.float64(cross[top + k, side + j])
                        plain = covs_x[top + k, k] * variances[side + j]
                        share = _share(c, shifted[top + k, side + j], plain, overlap[a, b], m)
                        scaled[k, j], weights[k, j] = c * math.sqrt(share), c * share
                        raw += c * c
                size = 1 if block == 1 else min(max(block, int(2 * raw / t)), m // 4)
                f, g = fx[top : top + p], fy[side : side + q]
                measured = _block_variance(f, g, weights, size, work)
                assumed = variance_along(scaled, covs_x[top : top + p], covs_y[side : side + q])
                assumed /= m - 1
                # The dependence itself adds to the sum. Allowing for all of that would let
                # through noise that is only uneven, so it is allowed for as it grows strong.
                strength = min(t * t / (m * assumed), 1.0) ** 2
                measured -= t * t * (size - 1 + 2 * strength) / m
                # Blocks miss the slight, long correlation that fitting a season leaves behind.
                measured *= min(raw / t, 1.15)
                if measured > assumed:
                    t *= assumed / measured
                    found = hybrid.log_hybrid(t / norm, float(m), left, profiles_y[b], form)
            log_p[a, b] = min(log_p[a, b], found)
