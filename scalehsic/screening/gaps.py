"""Pairs with missing values, each tested on the rows that both features have.

Matrix products give every pair its exact statistic and mean. The higher moments are first
scaled from each feature's own, and worked out from the shared rows for the pairs that matter.
"""

import math
from typing import Any

import numpy as np

from scalehsic.arrays import Codes, Floats, Indices, Mask, Singles
from scalehsic.native.jit import compiled, helper
from scalehsic.nulls import hybrid, summary
from scalehsic.nulls.hybrid import NORM, PROFILE, S2, S3, T1, T2, T3, B, R, U
from scalehsic.screening.panel import SQUARED_AXES, Panel, moment_rows
from scalehsic.screening.products import Sums

_MATTERS = math.log(0.08)
_FEW_ROWS = 100
_VANISHED = 1e-5  # a factor with this share of its variance left is constant, up to rounding


def estimate(
    sums: Sums, x: Panel, y: Panel, wanted: Mask, out: tuple[Floats, Floats, Floats]
) -> Mask:
    """Fill t, the normalized score and log p; return the pairs that need `refine`."""
    sides = []
    for panel, moments in ((x, sums["moments_x"]), (y, sums["moments_y"])):
        first = np.cumsum(moment_rows(panel.rank)) - moment_rows(panel.rank)
        own = panel.sums, panel.spectrum, panel.rest, panel.rows.sum(1)
        sides.append((panel.starts, first, moments.astype(np.float32, copy=False), *own))
    unsure = np.zeros_like(wanted)
    _estimate(
        sums["cross"], sums["rows"].astype(np.float64), sides[0], sides[1], wanted, *out, unsure
    )
    # A category's levels all matter equally, so its leading axes do not stand for it.
    many_levels = [(p.rank > SQUARED_AXES) & (p.size < 2 * p.rank) for p in (x, y)]
    return unsure | (wanted & np.logical_or.outer(*many_levels))


def refine(
    cross: Singles,
    pairs: Indices,
    x: tuple[Panel, Codes, int],
    y: tuple[Panel, Codes, int],
    groups: summary.Grouping,
    out: tuple[Floats, Floats, Floats],
) -> None:
    """Work the listed pairs out from their shared rows. Codes start at the given feature."""
    left, right = (
        (p.tables, p.offset, p.size, p.starts, p.means, p.axis, p.sums, codes, first)
        for p, codes, first in (x, y)
    )
    _refine(cross, pairs, left, right, *groups, *out)


@helper
def _shared_profile(
    moments: Singles,
    rank: int,
    n: float,
    own: Floats,
    spectrum: Floats,
    rest: float,
    work: Floats,
    out: Floats,
) -> float:
    """Fill a profile for the shared rows, and return the share of the variance left in them."""
    t1, t2, row = np.float64(moments[0]), 0.0, 1 + rank
    for k in range(rank):
        t1 -= np.float64(moments[1 + k]) ** 2 / n
        for j in range(k + 1 if k < SQUARED_AXES else 0):
            cov = moments[row] - np.float64(moments[1 + k]) * moments[1 + j] / n
            t2, row = t2 + (1 if j == k else 2) * cov * cov, row + 1
    share = t1 / own[T1]
    t2 += rest * share * share
    growth = math.sqrt(t2 / own[T2])
    work[T1], work[T2], work[T3] = t1, t2, own[T3] * growth**3
    work[S2], work[S3] = own[S2] * share, own[S3] * share
    work[U], work[R], work[B] = own[U] * share**2, own[R] * share**2, own[B] * share**2
    for k in range(hybrid.LEADING):
        work[8 + k] = spectrum[k] * growth
    hybrid.fill_profile(work, work[8:], n, out)
    return float(share)


_SIDE = "Tuple((i8[::1], i8[::1], f4[:, ::1], f8[:, ::1], f8[:, ::1], f8[::1], f8[::1]))"
_OUT = "f8[:, ::1], f8[:, ::1], f8[:, ::1]"


@compiled(f"void(f4[:, ::1], f8[:, ::1], {_SIDE}, {_SIDE}, b1[:, ::1], {_OUT}, b1[:, ::1])")
def _estimate(
    cross: Singles,
    rows: Floats,
    x: Any,
    y: Any,
    wanted: Mask,
    t: Floats,
    score: Floats,
    log_p: Floats,
    unsure: Mask,
) -> None:
    starts_x, first_x, moments_x, sums_x, spectrum_x, rest_x, rows_x = x
    starts_y, first_y, moments_y, sums_y, spectrum_y, rest_y, rows_y = y
    left, right, work = np.empty(PROFILE), np.empty(PROFILE), np.empty(PROFILE)
    for a in range(rows.shape[0]):
        for b in range(rows.shape[1]):
            if not wanted[a, b]:
                continue
            n, p, q = rows[a, b], starts_x[a + 1] - starts_x[a], starts_y[b + 1] - starts_y[b]
            mx, my = moments_x[b, first_x[a] :], moments_y[a, first_y[b] :]
            share_x = _shared_profile(mx, p, n, sums_x[a], spectrum_x[a], rest_x[a], work, left)
            share_y = _shared_profile(my, q, n, sums_y[b], spectrum_y[b], rest_y[b], work, right)
            typical = 0.8 < share_x * rows_x[a] / n < 1.25 and 0.8 < share_y * rows_y[b] / n < 1.25
            if n < _FEW_ROWS or not typical:
                unsure[a, b] = True
                continue
            total = 0.0
            for k in range(p):
                for j in range(q):
                    c = cross[starts_x[a] + k, starts_y[b] + j] - mx[1 + k] / n * my[1 + j]
                    total += c * c
            t[a, b], score[a, b] = total, total / (left[NORM] * right[NORM])
            log_p[a, b] = hybrid.log_hybrid(score[a, b], n, left, right, hybrid.third_form(n, left))
            unsure[a, b] = log_p[a, b] < _MATTERS


_CODED = (
    "Tuple((f4[::1], i8[::1], i8[::1], i8[::1], f4[:, ::1], i8[::1], f8[:, ::1], u2[:, ::1], i8))"
)


@compiled(f"void(f4[:, ::1], i8[:, ::1], {_CODED}, {_CODED}, i4[::1], i8[::1], {_OUT})")
def _refine(
    cross: Singles,
    pairs: Indices,
    x: Any,
    y: Any,
    order: Any,
    bounds: Indices,
    t: Floats,
    score: Floats,
    log_p: Floats,
) -> None:
    tables_x, offset_x, size_x, starts_x, means_x, axis_x, own_x, codes_x, first_x = x
    tables_y, offset_y, size_y, starts_y, means_y, axis_y, own_y, codes_y, first_y = y
    scratch = np.empty(summary.SCRATCH)
    for pair in range(len(pairs)):
        a, b = pairs[pair, 0], pairs[pair, 1]
        p, q = starts_x[a + 1] - starts_x[a], starts_y[b + 1] - starts_y[b]
        cx, cy = codes_x[a - first_x], codes_y[b - first_y]
        sums_x, spectrum_x, rows, mx, traces_x, covs_x = summary.summarise(
            tables_x[offset_x[a] :], p, size_x[a], cx, cy, order, bounds
        )
        sums_y, spectrum_y, _, my, traces_y, covs_y = summary.summarise(
            tables_y[offset_y[b] :], q, size_y[b], cy, cx, order, bounds
        )
        t[a, b] = score[a, b] = log_p[a, b] = 0.0
        if min(sums_x[T1] / own_x[a, T1], sums_y[T1] / own_y[b, T1]) < _VANISHED / len(cx):
            continue
        block = np.empty((p, q))
        for k in range(p):
            for j in range(q):
                c = np.float64(cross[starts_x[a] + k, starts_y[b] + j])
                for g in range(len(rows)):
                    moved_x = mx[g, k] - means_x[axis_x[a] + k, g]
                    c -= rows[g] * moved_x * (my[g, j] - means_y[axis_y[b] + j, g])
                block[k, j] = c
                t[a, b] += c * c
        score[a, b] = t[a, b] / math.sqrt(sums_x[T2] * sums_y[T2])
        left, right = (sums_x, spectrum_x, traces_x, covs_x), (sums_y, spectrum_y, traces_y, covs_y)
        log_p[a, b] = summary.log_within(block, rows, left, right, scratch)


@compiled("f8[::1](i8[:, ::1], u2[:, ::1], u2[:, ::1], i8)")
def spearman(pairs: Indices, codes_x: Codes, codes_y: Codes, size: int) -> Floats:
    """Spearman's correlation, with each pair ranked afresh on its shared rows."""
    out, ranks = np.empty(len(pairs)), np.empty((2, size))
    for pair in range(len(pairs)):
        cx, cy, n = codes_x[pairs[pair, 0]], codes_y[pairs[pair, 1]], 0.0
        ranks[:] = 0.0
        for i in range(len(cx)):
            shared = 1.0 if cx[i] and cy[i] else 0.0
            ranks[0, cx[i]] += shared
            ranks[1, cy[i]] += shared
            n += shared
        norms = 1.0
        for side in range(2):
            below = squares = 0.0
            for code in range(1, size):
                count = ranks[side, code]
                ranks[side, code] = centred = below + (count - n) / 2
                below, squares = below + count, squares + count * centred * centred
            norms *= squares
        total = 0.0
        for i in range(len(cx)):
            total += ranks[0, cx[i]] * ranks[1, cy[i]]
        out[pair] = total / math.sqrt(norms)
    return out
