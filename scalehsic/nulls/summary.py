"""One feature's moments on a chosen set of rows, centred inside groups, and the null they give."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from scalehsic.arrays import Codes, Floats, Indices, Singles
from scalehsic.native.jit import compiled, helper
from scalehsic.nulls import hybrid
from scalehsic.nulls.hybrid import LEADING, MIN_ROWS, NORM, PROFILE, T1

Side = tuple[Floats, Floats, Floats, Floats]

AXES = 8  # how many of a factor's axes have their covariance kept for each group
SCRATCH = 2 * PROFILE


class Grouping(NamedTuple):
    """Group g holds rows order[bounds[g] : bounds[g + 1]]. An empty order is the rows' own."""

    order: NDArray[np.int32]
    bounds: Indices


def group_rows(labels: NDArray[np.int32] | None, m: int) -> Grouping:
    if labels is None:
        return Grouping(np.empty(0, np.int32), np.array([0, m]))
    order = np.argsort(labels, kind="stable").astype(np.int32)
    return Grouping(order, np.concatenate([[0], np.cumsum(np.bincount(labels))]))


@helper
def fill_spectrum(cov: Floats, out: Floats) -> None:
    """The leading eigenvalues, by power iteration: enough for shaping a tail. Overwrites cov."""
    rank = len(cov)
    v, w = np.empty(rank), np.empty(rank)
    for k in range(len(out)):
        top = 0
        for i in range(rank):
            v[i] = 0.0
            top = i if cov[i, i] > cov[top, top] else top
        out[k] = 0.0
        if k >= rank or not cov[top, top] > 0:
            continue
        v[top] = 1.0
        for _ in range(40):
            length = 0.0
            for i in range(rank):
                w[i] = 0.0
                for j in range(rank):
                    w[i] += cov[i, j] * v[j]
                length += w[i] * w[i]
            length, before = math.sqrt(length), out[k]
            out[k] = length
            for i in range(rank):
                v[i] = w[i] / length
            if length - before < 1e-4 * length:
                break
        for i in range(rank):
            for j in range(rank):
                cov[i, j] -= out[k] * v[i] * v[j]


@helper
def summarise(
    table: Singles,
    rank: int,
    size: int,
    codes: Codes,
    other: Codes,
    order: NDArray[np.int32],
    bounds: Indices,
) -> tuple[Floats, Floats, Floats, Floats, Floats, Floats]:
    """The factor, a flat rank × size table, on the rows where `other` too is present.

    It is centred inside each group. Returns its eight sums and its spectrum, then by group its
    rows, mean, trace and covariance.
    """
    groups = len(bounds) - 1
    axes, capacity = min(rank, AXES), min(len(codes), size * groups)
    tally, seen = np.zeros(size, np.int64), np.empty(size + 1, np.int64)
    cells, weights, used = np.empty((rank, capacity)), np.zeros(capacity), 0
    rows, traces = np.zeros(groups), np.zeros(groups)
    means, covs = np.zeros((groups, rank)), np.zeros((groups, AXES, AXES))
    for g in range(groups):
        distinct = 0
        for place in range(bounds[g], bounds[g + 1]):
            i = np.int64(order[place]) if len(order) else place
            if codes[i] and other[i]:
                seen[distinct] = codes[i]
                distinct += tally[codes[i]] == 0
                tally[codes[i]] += 1
        w = weights[used : used + distinct]
        for c in range(distinct):
            w[c], tally[seen[c]] = tally[seen[c]], 0
            rows[g] += w[c]
        for k in range(rank if distinct else 0):
            f, total, squares = cells[k, used : used + distinct], 0.0, 0.0
            for c in range(distinct):
                f[c] = table[k * size + seen[c]]
                total += w[c] * f[c]
            means[g, k] = mean = total / rows[g] if distinct > 1 else f[0]
            for c in range(distinct):
                f[c] -= mean
                squares += w[c] * f[c] * f[c]
            traces[g] += squares
            for j in range(k + 1 if k < axes and groups > 1 else 0):
                total = 0.0
                for c in range(distinct):
                    total += w[c] * f[c] * cells[j, used + c]
                covs[g, k, j] = covs[g, j, k] = total
        used += distinct
    sums, cov, spectrum = np.empty(8), np.empty((rank, rank)), np.empty(LEADING)
    hybrid.fill_invariants(cells, weights[:used], sums, cov)
    fill_spectrum(cov, spectrum)
    return sums, spectrum, rows, means, traces, covs


@compiled(
    "Tuple((f8[::1], f8[::1], f8[::1], f8[:, ::1], f8[::1], f8[:, :, ::1]))"
    "(f4[:, ::1], u2[::1], i4[::1], i8[::1])"
)
def summarise_column(
    table: Singles, codes: Codes, order: NDArray[np.int32], bounds: Indices
) -> tuple[Floats, Floats, Floats, Floats, Floats, Floats]:
    return summarise(table.ravel(), len(table), table.shape[1], codes, codes, order, bounds)


@helper
def variance_along(direction: Floats, cov_x: Floats, cov_y: Floats) -> float:
    """tr(Dᵀ Σx D Σy), over the leading axes."""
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


@helper
def log_within(
    cross: Floats,
    rows: Floats,
    x: Side,
    y: Side,
    scratch: Floats,
) -> float:
    """log p of FxᵀFy under permutations inside groups.

    x and y hold sums, spectrum, and traces and covariances by group. The hybrid null is taken at
    the number of rows that gives the exact mean. Where the groups' covariances make the observed
    direction vary more than the pooled ones say, the excess over the mean is scaled down to match.
    """
    mean = t = 0.0
    for g in range(len(rows)):
        if rows[g] > 1:
            mean += x[2][g] * y[2][g] / (rows[g] - 1)
    traces = x[0][T1] * y[0][T1]
    if not mean > 1e-15 * traces:
        return 0.0
    for k in range(cross.shape[0]):
        for j in range(cross.shape[1]):
            t += cross[k, j] * cross[k, j]
    m = max(1 + traces / mean, MIN_ROWS)
    excess = t - mean
    if len(rows) > 1 and excess > 0.5 * mean:
        actual, pooled = 0.0, np.zeros((2, AXES, AXES))
        for g in range(len(rows)):
            if rows[g] > 1:
                actual += variance_along(cross, x[3][g], y[3][g]) / (rows[g] - 1)
                for k in range(AXES):
                    for j in range(AXES):
                        pooled[0, k, j] += x[3][g, k, j]
                        pooled[1, k, j] += y[3][g, k, j]
        assumed = variance_along(cross, pooled[0], pooled[1]) * mean / traces
        if actual > assumed:
            excess = 0.5 * mean + (excess - 0.5 * mean) * assumed / actual
    left, right = scratch[:PROFILE], scratch[PROFILE:]
    hybrid.fill_profile(x[0], x[1], m, left)
    hybrid.fill_profile(y[0], y[1], m, right)
    score = (1 + excess / mean) * traces / (m - 1) / (left[NORM] * right[NORM])
    return hybrid.log_hybrid(score, m, left, right, hybrid.third_form(m, left))


def log_pvalue_within(fx: Floats, fy: Floats, labels: NDArray[np.int32]) -> float:
    """One pair's log p, from factors (rows × rank, largest axes first) and each row's group."""
    order, bounds = group_rows(labels, len(labels))
    sides, centred = [], []
    for f in (fx, fy):
        parts = [part - part.mean(0) for part in np.split(f[order], bounds[1:-1]) if len(part)]
        whole, covs = np.concatenate(parts), np.zeros((len(parts), AXES, AXES))
        covs[:, : f.shape[1], : f.shape[1]] = [p[:, :AXES].T @ p[:, :AXES] for p in parts]
        spectrum = np.linalg.eigvalsh(whole.T @ whole)[::-1].copy()
        traces = np.array([np.vdot(part, part) for part in parts])
        sides.append((hybrid.invariants(whole), spectrum, traces, covs))
        centred.append(whole)
    rows = np.array([len(part) for part in parts], np.float64)
    return _log_within(centred[0].T @ centred[1], rows, sides[0], sides[1])


_SIDE = "Tuple((f8[::1], f8[::1], f8[::1], f8[:, :, ::1]))"


@compiled(f"f8(f8[:, ::1], f8[::1], {_SIDE}, {_SIDE})")
def _log_within(cross: Floats, rows: Floats, x: Side, y: Side) -> float:
    return log_within(cross, rows, x, y, np.empty(SCRATCH))
