"""From a block's cross products to each pair's statistic and p-value, with no missing values."""

import math
from functools import cache, lru_cache

import numpy as np

from scalehsic.arrays import Floats, Indices, Mask, Singles
from scalehsic.native.jit import compiled
from scalehsic.nulls import hybrid, summary, tails
from scalehsic.screening.panel import Panel

_NODES, _TABULATED_ROWS = 2**15, 10_000  # so that interpolation moves log p by about 1e-6
_LEAST_ROOT, _ROOT_STEP, _ROOTS, _STEPS, _TOP_Z = 0.65, 0.01, 256, 512, 1.4  # and here by 2e-5


def squared_norms(cross: Singles, x: Panel, y: Panel) -> Floats:
    """tr(KHLH) of every pair, in the panels' units."""
    t = np.empty((len(x), len(y)))
    _squared_norms(cross, x.starts, y.starts, t)
    return t


def ungrouped(score: Floats, m: int, x: Panel, y: Panel, wanted: Mask, log_p: Floats) -> None:
    """Columns without ties all have one profile, and so their pairs have one null: a table."""
    common = x.profile[x.size.argmax()]
    rows, columns = ((panel.profile == common).all(1) for panel in (x, y))
    alike = wanted & np.outer(rows, columns)
    if m <= _TABULATED_ROWS and alike.sum() > _NODES:
        _interpolate(score, _table(m, common.tobytes()), alike, log_p)
        wanted = wanted & ~alike
    if wanted.any():
        _ungrouped(score, m, x.profile, y.profile, _body(), wanted, log_p)


@lru_cache(maxsize=8)
def _table(m: int, profile: bytes) -> Floats:
    """log p at evenly spaced square roots of the score."""
    side, nodes = np.tile(np.frombuffer(profile), (_NODES + 2, 1)), np.arange(_NODES + 2) / _NODES
    log_p = np.empty((1, len(nodes)))
    _ungrouped(nodes[None] ** 2, m, side[:1], side, _body(), np.ones(log_p.shape, bool), log_p)
    return log_p.ravel()


@compiled("void(f8[:, ::1], f8[::1], b1[:, ::1], f8[:, ::1])")
def _interpolate(score: Floats, table: Floats, wanted: Mask, log_p: Floats) -> None:
    for a in range(score.shape[0]):
        for b in range(score.shape[1]):
            if wanted[a, b]:
                place = np.sqrt(min(score[a, b], 1.0)) * _NODES
                node = int(place)
                log_p[a, b] = table[node] + (place - node) * (table[node + 1] - table[node])


def grouped(cross: Singles, x: Panel, y: Panel, wanted: Mask, log_p: Floats) -> None:
    left, right = ((p.starts, p.sums, p.spectrum, p.traces, p.covs) for p in (x, y))
    _grouped(cross, x.rows, left, right, wanted, log_p)


@compiled("void(f4[:, ::1], i8[::1], i8[::1], f8[:, ::1])")
def _squared_norms(cross: Singles, starts_x: Indices, starts_y: Indices, t: Floats) -> None:
    squares = np.empty(cross.shape[1])
    for a in range(t.shape[0]):
        squares[:] = 0.0
        for k in range(starts_x[a], starts_x[a + 1]):
            row = cross[k]
            for j in range(len(squares)):
                squares[j] += np.float64(row[j]) * row[j]
        for b in range(t.shape[1]):
            total = 0.0
            for j in range(starts_y[b], starts_y[b + 1]):
                total += squares[j]
            t[a, b] = total


@cache
def _body() -> Floats:
    """Pearson III's log p by the root of its shape, and by the root of x up to `_TOP_Z`."""
    table = np.empty((_ROOTS + 2, _STEPS + 2))
    _fill_body(table)
    return table


@compiled("void(f8[:, ::1])")
def _fill_body(table: Floats) -> None:
    for i in range(len(table)):
        root = _LEAST_ROOT + i * _ROOT_STEP
        for j in range(table.shape[1]):
            x = root * (root + _TOP_Z) * (j / _STEPS) ** 2
            table[i, j] = tails.log_gamma_tail(root * root, x)


@compiled("void(f8[:, ::1], f8, f8[:, ::1], f8[:, ::1], f8[:, ::1], b1[:, ::1], f8[:, ::1])")
def _ungrouped(
    score: Floats, m: float, x: Floats, y: Floats, body: Floats, wanted: Mask, log_p: Floats
) -> None:
    """Nine pairs in ten have p above 0.1, which is read from the `body` table."""
    for a in range(len(x)):
        left = x[a]
        form = hybrid.third_form(m, left)
        for b in range(len(y)):
            if not wanted[a, b]:
                continue
            z, root = hybrid.pearson(score[a, b], m, left, y[b], form)
            row, found = (root - _LEAST_ROOT) / _ROOT_STEP, -np.inf
            if 0 <= row < _ROOTS and z < _TOP_Z:
                column = _STEPS * math.sqrt(max(root + z, 0.0) / (root + _TOP_Z))
                i, j = int(row), int(column)
                low = body[i, j] + (column - j) * (body[i, j + 1] - body[i, j])
                high = body[i + 1, j] + (column - j) * (body[i + 1, j + 1] - body[i + 1, j])
                found = low + (row - i) * (high - low)
            if not found > hybrid.BODY:
                found = hybrid.log_hybrid(score[a, b], m, left, y[b], form)
            log_p[a, b] = found


_Side = tuple[Indices, Floats, Floats, Floats, Floats]
_SIDE = "Tuple((i8[::1], f8[:, ::1], f8[:, ::1], f8[:, ::1], f8[:, :, :, ::1]))"


@compiled(f"void(f4[:, ::1], f8[:, ::1], {_SIDE}, {_SIDE}, b1[:, ::1], f8[:, ::1])")
def _grouped(cross: Singles, rows: Floats, x: _Side, y: _Side, wanted: Mask, log_p: Floats) -> None:
    scratch = np.empty(summary.SCRATCH)
    for a in range(len(rows)):
        left = x[1][a], x[2][a], x[3][a], x[4][a]
        for b in range(len(y[1])):
            if wanted[a, b]:
                block = cross[x[0][a] : x[0][a + 1], y[0][b] : y[0][b + 1]].astype(np.float64)
                right = y[1][b], y[2][b], y[3][b], y[4][b]
                log_p[a, b] = summary.log_within(block, rows[a], left, right, scratch)
