"""Gram tiles on a GPU. Each thread keeps a 4 × 4 patch in registers, from differences to sums."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import cupy as cp
import numpy as np

from scalehsic import specs
from scalehsic.arrays import Floats
from scalehsic.errors import InputError
from scalehsic.kernels.gram import (
    Form,
    Points,
    panels,
)
from scalehsic.native.cuda import jit, launch, own_stream, thread
from scalehsic.native.lanes import EXP2
from scalehsic.specs import DELTA, DISTANCE, GAUSSIAN, LAPLACE, POLYNOMIAL

_WARP, _WARPS = 32, 4
_ROWS = 4 * _WARP  # of one warp's patch
_SLAB = 16_384  # rows in one launch, which bounds the partial sums kept for each column
_COLUMNS = 512  # that one warp goes through
_FETCHED = 32  # with at most so many columns, a warp's next points fit in the cache
_UNROLLED = 16  # columns
_REGISTERS = 168

# A Gaussian's exponent costs half as much as x·y − |x|²/2 − |y|²/2. That cancels for far outliers,
# so it is used only if no point's own term is beyond _NEAR.
_EXPANDED, _NEAR = POLYNOMIAL + 1, 250.0
_ROUNDER = 1.5 * 2.0**52  # adding this leaves the nearest integer in a double's low bits


class _Points(NamedTuple):
    """Columns × rows on the device, padded with zeros, then a row of each point's own term."""

    values: Any
    n: int

    def in_runs(self) -> Any:
        """Flat, in runs of `_ROWS` points, so that a kernel finds each column at a fixed offset."""
        return self.values.reshape(len(self.values), -1, _ROWS).transpose(1, 0, 2).ravel()


def upload(form: Form, points: Points) -> _Points:
    if isinstance(form.kernel, specs.Kernel):
        raise InputError("Your own kernel function runs on the CPU. Use device='cpu' with it.")
    n, width = points.shape
    values = cp.zeros((width + 1, -(-n // _ROWS) * _ROWS))
    for panel in panels(width):
        values[panel, :n] = cp.asarray(np.asarray(points[:, panel])).T
    if isinstance(form.kernel, specs.Distance):
        values[-1] = cp.linalg.norm(values[: form.numbers], axis=0)
    return _Points(values, n)


def gram(form: Form, a: _Points, b: _Points, offsets: Floats) -> Any:
    """The tile of a against b on the device, less an offset for each point of a."""
    out, kernel = cp.empty((a.values.shape[1], b.values.shape[1])), _filler(_shape(form, a))
    grid = out.shape[1] // _ROWS, -(-a.n // (4 * _WARPS))
    launch(kernel, grid, (_WARP, _WARPS), b.in_runs(), a.in_runs(), form.kernel.recipe()[1], out)
    return out[: a.n, : b.n] - cp.asarray(offsets)[:, None]


def block_sums(
    forms: Sequence[Form], offsets: Sequence[float], a: Sequence[Points], b: Sequence[Points]
) -> tuple[Floats, Floats, Floats]:
    """The same sums as `kernels.tiles.block_sums`."""
    with own_stream():
        left = list(map(upload, forms, a))
        right = left if b is a else list(map(upload, forms, b))
        kernel = _summer(*map(_expand, forms, left, right))
        points, height, width = [side.in_runs() for side in (*left, *right)], left[0].n, right[0].n
        settings = tuple(form.kernel.recipe()[1] for form in forms), tuple(map(float, offsets))
        products, down, across = cp.zeros(3), cp.zeros((2, height)), cp.zeros((2, width))
        for top in range(0, height, _SLAB):
            end = min(top + _SLAB, height)
            # On the diagonal, the slab's own square counts once and what lies right of it twice.
            for first, last in ((top, end), (end, width)) if b is a else ((0, width),):
                if first == last:
                    continue
                grid = -(-(end - top) // _ROWS), -(-(last - first) // (_COLUMNS * _WARPS))
                by_row = cp.empty((grid[1] * _WARPS, 2, grid[0] * _ROWS))
                by_thread = cp.empty((3, grid[0], grid[1] * _WARPS, _WARP))
                by_column = cp.empty((grid[0], 2, last - first))
                spans = top, end, first, by_row, by_column, by_thread
                launch(kernel, grid, (_WARP, _WARPS), *points, *settings, *spans)
                own = b is a and first == top
                down[:, top:end] += by_row.sum(axis=0)[:, : end - top]
                products += by_thread.reshape(3, -1).sum(axis=1) * (1 if own else 2)
                if not own:
                    across[:, first:last] += by_column.sum(axis=0)
        return products.get(), down.get(), across.get()


def _shape(form: Form, points: _Points) -> tuple[int, int, int]:
    """What a kernel is compiled for: its kind, the columns of numbers, and all the columns."""
    return form.kernel.recipe()[0], form.numbers, len(points.values) - 1


def _expand(form: Form, a: _Points, b: _Points) -> tuple[int, int, int]:
    """`_shape`, having rescaled both sets of points for the expanded form if it is safe."""
    (kind, parameter), shape = form.kernel.recipe(), _shape(form, a)
    sides = [a.values] if b is a else [a.values, b.values]
    if kind != GAUSSIAN:
        return shape
    terms = [parameter * (values[: form.numbers] ** 2).sum(axis=0) for values in sides]
    if not all(float(term.min()) > -_NEAR for term in terms):
        return shape
    for values, term in zip(sides, terms, strict=True):
        values[: form.numbers] *= math.sqrt(-2 * parameter)
        values[-1] = term
    return _EXPANDED, *shape[1:]


def _inlined(function: Any) -> Any:
    return jit(device=True, forceinline=True)(function)


@_inlined
def _place(point: int, columns: int) -> int:
    """Where a point's first column lies among `_Points.in_runs`."""
    return (point >> 7) * (columns + 1) * _ROWS + (point & _ROWS - 1)


@_inlined
def _four(values: Any, at: int, step: int) -> Any:
    """A column of four points. Unsigned indices spare the check for negative ones."""
    u8 = np.uint64
    return (
        values[u8(at)],
        values[u8(at + step)],
        values[u8(at + 2 * step)],
        values[u8(at + 3 * step)],
    )


@_inlined
def _add(a: Any, b: Any) -> Any:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2], a[3] + b[3]


@_inlined
def _shift(a: Any, by: float) -> Any:
    return a[0] + by, a[1] + by, a[2] + by, a[3] + by


@_inlined
def _add_multiples(total: Any, x: Any, y: float) -> Any:
    return _add(total, (x[0] * y, x[1] * y, x[2] * y, x[3] * y))


@_inlined
def _add_squared_gaps(total: Any, x: Any, y: float) -> Any:
    p, q, r, s = _shift(x, -y)
    return _add(total, (p * p, q * q, r * r, s * s))


@_inlined
def _exp2_less(x: float, offset: float) -> float:
    """As `lanes.exp2_less`, for x above −1022. CUDA's own branches, which halves its speed."""
    rounded = x + _ROUNDER
    fraction, series = x - (rounded - _ROUNDER), EXP2[0]
    for k in range(1, len(EXP2)):
        series = series * fraction + EXP2[k]
    power = np.int64((np.float64(rounded).view(np.int64) + 1023) << 52).view(np.float64)
    return float(power * (series * fraction) + (power - offset))


@cache
def _sums(count: int, differences: bool) -> Any:
    """A device function that adds to a patch the products or squared gaps of `count` columns.

    It is made of two halves, because the compiler would not unroll a loop this long.
    """
    if count > _UNROLLED:
        run, rest = _sums(_UNROLLED, differences), _sums(count % _UNROLLED, differences)

        def loop(patch: Any, a: Any, b: Any, i: int, j: int) -> Any:
            for _ in range(count // _UNROLLED):
                patch, i, j = run(patch, a, b, i, j), i + _UNROLLED * _ROWS, j + _UNROLLED * _ROWS
            return rest(patch, a, b, i, j)

        return _inlined(loop)
    if count > 1:
        first, second = _sums(count // 2, differences), _sums(count - count // 2, differences)
        half = count // 2 * _ROWS
        return _inlined(
            lambda t, a, b, i, j: second(first(t, a, b, i, j), a, b, i + half, j + half)
        )
    add = _add_squared_gaps if differences else _add_multiples

    def one(t: Any, a: Any, b: Any, i: int, j: int) -> Any:
        if count == 0:
            return t
        x, y = _four(a, i, _WARP), _four(b, j, 1)
        return add(t[0], x, y[0]), add(t[1], x, y[1]), add(t[2], x, y[2]), add(t[3], x, y[3])

    return _inlined(one)


@cache
def _patch(kind: int, numbers: int, columns: int) -> Any:
    """A device function that gives four columns of four kernel values each, less an offset."""
    of_numbers, of_codes = _sums(numbers, kind <= DELTA), _sums(columns - numbers, True)

    @_inlined
    def value(t: float, mismatch: float, own: float, parameter: float, offset: float) -> float:
        if kind == _EXPANDED:
            t = _exp2_less(t, offset)
        elif kind <= LAPLACE:
            t = _exp2_less(
                max(parameter * (t if kind == GAUSSIAN else math.sqrt(t)), -400.0), offset
            )
        elif kind == DISTANCE:
            t = (own - math.sqrt(t)) / 2 - offset
        elif kind == DELTA:
            t = (1.0 if t == 0 else 0.0) - offset
        else:
            t = ((1 + t / numbers) ** int(parameter) if kind == POLYNOMIAL else t) - offset
        return t if mismatch == 0 else -offset

    @_inlined
    def column(t: Any, codes: Any, own: Any, parameter: float, offset: float) -> Any:
        return (
            value(t[0], codes[0], own[0], parameter, offset),
            value(t[1], codes[1], own[1], parameter, offset),
            value(t[2], codes[2], own[2], parameter, offset),
            value(t[3], codes[3], own[3], parameter, offset),
        )

    @_inlined
    def patch(a: Any, b: Any, i: int, j: int, parameter: float, offset: float) -> Any:
        zero, i, j = (0.0, 0.0, 0.0, 0.0), _place(i, columns), _place(j, columns)
        x, y = _four(a, i + columns * _ROWS, _WARP), _four(b, j + columns * _ROWS, 1)
        own = _shift(x, y[0]), _shift(x, y[1]), _shift(x, y[2]), _shift(x, y[3])
        zeros = zero, zero, zero, zero
        t = of_numbers(own if kind == _EXPANDED else zeros, a, b, i, j)
        codes = of_codes(zeros, a, b, i + numbers * _ROWS, j + numbers * _ROWS)
        return (
            column(t[0], codes[0], own[0], parameter, offset),
            column(t[1], codes[1], own[1], parameter, offset),
            column(t[2], codes[2], own[2], parameter, offset),
            column(t[3], codes[3], own[3], parameter, offset),
        )

    return patch


@_inlined
def _store(out: Any, j: int, i: int, values: Any) -> None:
    out[j, i], out[j, i + _WARP], out[j, i + 2 * _WARP], out[j, i + 3 * _WARP] = values


@cache
def _filler(shape: tuple[int, int, int]) -> Any:
    patch = _patch(*shape)

    def fill(a: Any, b: Any, parameter: float, out: Any) -> None:
        i = thread.blockIdx.x * _ROWS + thread.threadIdx.x
        j = 4 * (thread.blockIdx.y * _WARPS + thread.threadIdx.y)
        values = patch(a, b, i, j, parameter, 0.0)
        for k in range(4):
            _store(out, j + k, i, values[k])

    return jit(fill)


@_inlined
def _inside(values: Any, rows: int, columns: int) -> Any:
    """A patch with 0 past the edges, from which the thread is so many rows and columns away."""
    zero, p, q, r, s = (0.0, 0.0, 0.0, 0.0), values[0], values[1], values[2], values[3]
    return (
        _above(p, rows),
        _above(q, rows) if columns > 1 else zero,
        _above(r, rows) if columns > 2 else zero,
        _above(s, rows) if columns > 3 else zero,
    )


@_inlined
def _above(v: Any, rows: int) -> Any:
    return (
        v[0] if rows > 0 else 0.0, v[1] if rows > _WARP else 0.0,
        v[2] if rows > 2 * _WARP else 0.0, v[3] if rows > 3 * _WARP else 0.0,
    )  # fmt: skip


@_inlined
def _dot(total: float, u: Any, v: Any) -> float:
    for p, q in ((u[0], v[0]), (u[1], v[1]), (u[2], v[2]), (u[3], v[3])):
        total = total + p[0] * q[0] + p[1] * q[1] + p[2] * q[2] + p[3] * q[3]
    return total


@_inlined
def _trade(low: float, high: float, step: int) -> float:
    """Of two threads `step` apart, the lower gets both's `low`, and the upper both's `high`."""
    upper = thread.threadIdx.x & step
    sent: float = thread.shfl_xor_sync(0xFFFFFFFF, low if upper else high, step)
    return sent + (high if upper else low)


@_inlined
def _down_the_warp(v: Any) -> float:
    """Each column's sum over the four threads that are 8 apart. Thread t has column t ÷ 8."""
    p, q = v[0][0] + v[0][1] + v[0][2] + v[0][3], v[1][0] + v[1][1] + v[1][2] + v[1][3]
    r, s = v[2][0] + v[2][1] + v[2][2] + v[2][3], v[3][0] + v[3][1] + v[3][2] + v[3][3]
    return float(_trade(_trade(p, r, 16), _trade(q, s, 16), 8))


@_inlined
def _fetch(values: Any, point: int, columns: int) -> float:
    """Bring a point into the cache. The caller must use the result, or the loads are dropped."""
    total, place = 0.0, _place(point, columns)
    for c in range(columns + 1 if columns <= _FETCHED else 0):
        total += values[np.uint64(place + c * _ROWS)]
    return total


@cache
def _summer(shape_x: tuple[int, int, int], shape_y: tuple[int, int, int]) -> Any:
    """Partial sums go to places of their own, not through atomics, so that reruns are identical."""
    patch_x, patch_y, width_x, width_y = _patch(*shape_x), _patch(*shape_y), shape_x[2], shape_y[2]

    def sweep(
        xa: Any, ya: Any, xb: Any, yb: Any, parameters: Any, offsets: Any,
        top: int, end: int, first: int, by_row: Any, by_column: Any, by_thread: Any,
    ) -> None:  # fmt: skip
        lane, block = thread.threadIdx.x, thread.blockIdx.x
        warp, out = thread.blockIdx.y * _WARPS + thread.threadIdx.y, by_column[block]
        i, width, ragged = top + block * _ROWS + lane, out.shape[1], top + (block + 1) * _ROWS > end
        down_x = down_y = 0.0, 0.0, 0.0, 0.0
        xx = xy = yy = 0.0
        for place in range(warp * _COLUMNS, min((warp + 1) * _COLUMNS, width), 4):
            j = first + place
            if place & _WARP - 1 == 0:  # one wait for 32 points, and not one for each column
                fetched = _fetch(xb, j + lane, width_x), _fetch(yb, j + lane, width_y)
                xx = math.nan if math.isnan(fetched[0]) or math.isnan(fetched[1]) else xx
            u = patch_x(xa, xb, i, j, parameters[0], offsets[0])
            v = patch_y(ya, yb, i, j, parameters[1], offsets[1])
            if ragged or place + 4 > width:
                u, v = _inside(u, end - i, width - place), _inside(v, end - i, width - place)
            xx, xy, yy = _dot(xx, u, u), _dot(xy, u, v), _dot(yy, v, v)
            down_x = _add(down_x, _add(_add(u[0], u[1]), _add(u[2], u[3])))
            down_y = _add(down_y, _add(_add(v[0], v[1]), _add(v[2], v[3])))
            total = _trade(_down_the_warp(u), _down_the_warp(v), 4)
            total += thread.shfl_xor_sync(0xFFFFFFFF, total, 2)
            total += thread.shfl_xor_sync(0xFFFFFFFF, total, 1)
            if lane & 3 == 0 and place + (lane >> 3) < width:
                out[lane >> 2 & 1, place + (lane >> 3)] = total
        _store(by_row[warp], 0, i - top, down_x)
        _store(by_row[warp], 1, i - top, down_y)
        by_thread[0, block, warp, lane], by_thread[1, block, warp, lane] = xx, xy
        by_thread[2, block, warp, lane] = yy

    return jit(sweep, max_registers=_REGISTERS)
