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
_COLUMNS = 256  # that one warp goes through

# A Gaussian's exponent costs half as much as x·y − |x|²/2 − |y|²/2. That cancels for far outliers,
# so it is used only if no point's own term is beyond _NEAR.
_EXPANDED, _NEAR = POLYNOMIAL + 1, 250.0
_ROUNDER = 1.5 * 2.0**52  # adding this leaves the nearest integer in a double's low bits


class _Points(NamedTuple):
    """Columns × rows on the device, padded with zeros, then a row of each point's own term."""

    values: Any
    n: int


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
    launch(kernel, grid, (_WARP, _WARPS), b.values, a.values, form.kernel.recipe()[1], out)
    return out[: a.n, : b.n] - cp.asarray(offsets)[:, None]


def block_sums(
    forms: Sequence[Form], offsets: Sequence[float], a: Sequence[Points], b: Sequence[Points]
) -> tuple[Floats, Floats, Floats]:
    """The same sums as `kernels.tiles.block_sums`."""
    with own_stream():
        left = list(map(upload, forms, a))
        right = left if b is a else list(map(upload, forms, b))
        kernel = _summer(*map(_expand, forms, left, right))
        points, height, width = [side.values for side in (*left, *right)], left[0].n, right[0].n
        settings = tuple(form.kernel.recipe()[1] for form in forms), tuple(map(float, offsets))
        products, down, across = cp.zeros(3), cp.zeros((2, height)), cp.zeros((2, width))
        for top in range(0, height, _SLAB):
            end = min(top + _SLAB, height)
            # On the diagonal, the slab's own square counts once and what lies right of it twice.
            for first, last in ((top, end), (end, width)) if b is a else ((0, width),):
                if first == last:
                    continue
                grid = -(-(end - top) // _ROWS), -(-(last - first) // (_COLUMNS * _WARPS))
                by_row = cp.empty((grid[1] * _WARPS, 5, grid[0] * _ROWS))
                by_column = cp.empty((grid[0], 2, last - first))
                spans = top, end, first, by_row, by_column
                launch(kernel, grid, (_WARP, _WARPS), *points, *settings, *spans)
                sums, own = by_row.sum(axis=0)[:, : end - top], b is a and first == top
                down[:, top:end] += sums[:2]
                products += sums[2:].sum(axis=1) * (1 if own else 2)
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
def _four_rows(values: Any, c: int, i: int) -> Any:
    return values[c, i], values[c, i + _WARP], values[c, i + 2 * _WARP], values[c, i + 3 * _WARP]


@_inlined
def _add(a: Any, b: Any) -> Any:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2], a[3] + b[3]


@_inlined
def _shift(a: Any, by: float) -> Any:
    return a[0] + by, a[1] + by, a[2] + by, a[3] + by


@_inlined
def _add_products(total: Any, a: Any, b: Any) -> Any:
    return _add(total, (a[0] * b[0], a[1] * b[1], a[2] * b[2], a[3] * b[3]))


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
def _patch(kind: int, numbers: int, columns: int) -> Any:
    """A device function that gives four columns of four kernel values each, less an offset."""

    @_inlined
    def compare(total: Any, x: Any, y: float, differences: bool) -> Any:
        if differences:
            gaps = x[0] - y, x[1] - y, x[2] - y, x[3] - y
            return _add_products(total, gaps, gaps)
        return _add_products(total, x, (y, y, y, y))

    @_inlined
    def sums(start: Any, a: Any, b: Any, i: int, j: int, span: Any, differences: bool) -> Any:
        p, q, r, s = start
        for c in range(span[0], span[1]):
            x = _four_rows(a, c, i)
            p, q = compare(p, x, b[c, j], differences), compare(q, x, b[c, j + 1], differences)
            r, s = compare(r, x, b[c, j + 2], differences), compare(s, x, b[c, j + 3], differences)
        return p, q, r, s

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
        zero, x = (0.0, 0.0, 0.0, 0.0), _four_rows(a, columns, i)
        own = (
            _shift(x, b[columns, j]), _shift(x, b[columns, j + 1]),
            _shift(x, b[columns, j + 2]), _shift(x, b[columns, j + 3]),
        )  # fmt: skip
        zeros = zero, zero, zero, zero
        t = sums(own if kind == _EXPANDED else zeros, a, b, i, j, (0, numbers), kind <= DELTA)
        codes = sums(zeros, a, b, i, j, (numbers, columns), True)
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
def _down_the_warp(values: Any, real: Any) -> float:
    total = values[0] * real[0] + values[1] * real[1] + values[2] * real[2] + values[3] * real[3]
    for step in (16, 8, 4, 2, 1):
        total += thread.shfl_xor_sync(0xFFFFFFFF, total, step)
    return float(total)


@_inlined
def _take(u: Any, v: Any, real: Any, sums: Any, out: Any, j: int) -> Any:
    """Add one column of both kernels to the sums by row, and write its own sums."""
    if j >= out.shape[1]:
        return sums
    by_column = _down_the_warp(u, real), _down_the_warp(v, real)
    if thread.threadIdx.x == 0:
        out[0, j], out[1, j] = by_column
    squares = _add_products(sums[2], u, u), _add_products(sums[4], v, v)
    return _add(sums[0], u), _add(sums[1], v), squares[0], _add_products(sums[3], u, v), squares[1]


@cache
def _summer(shape_x: tuple[int, int, int], shape_y: tuple[int, int, int]) -> Any:
    """Partial sums go to places of their own, not through atomics, so that reruns are identical."""
    patch_x, patch_y = _patch(*shape_x), _patch(*shape_y)

    def sweep(
        xa: Any, ya: Any, xb: Any, yb: Any, parameters: Any, offsets: Any,
        top: int, end: int, first: int, by_row: Any, by_column: Any,
    ) -> None:  # fmt: skip
        row = thread.blockIdx.x * _ROWS + thread.threadIdx.x
        warp, out = thread.blockIdx.y * _WARPS + thread.threadIdx.y, by_column[thread.blockIdx.x]
        i, zero = top + row, (0.0, 0.0, 0.0, 0.0)
        left, sums = end - i, (zero, zero, zero, zero, zero)
        real = 1.0 * (left > 0), 1.0 * (left > 32), 1.0 * (left > 64), 1.0 * (left > 96)
        for place in range(warp * _COLUMNS, min((warp + 1) * _COLUMNS, out.shape[1]), 4):
            # Masking shows the compiler that no index is negative, so it adds no wrap-around.
            at, j = i & 0x3FFFFFFF, (first + place) & 0x3FFFFFFC
            u = patch_x(xa, xb, at, j, parameters[0], offsets[0])
            v = patch_y(ya, yb, at, j, parameters[1], offsets[1])
            sums = _take(u[0], v[0], real, sums, out, place)
            sums = _take(u[1], v[1], real, sums, out, place + 1)
            sums = _take(u[2], v[2], real, sums, out, place + 2)
            sums = _take(u[3], v[3], real, sums, out, place + 3)
        for n in range(5):
            _store(by_row[warp], n, row, sums[n])

    return jit(sweep)
