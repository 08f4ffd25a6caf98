"""A rough matrix product, whose entries are each off by about a tenth of their null spread.

On x86 the operands are rounded to five bits and multiplied as bytes, at three times the rate of
float32. Each side is dithered by noise of its own, so the errors have mean 0 and are independent of
each other whatever the data. A GPU multiplies in half precision.
"""

# mypy: disable-error-code="no-untyped-call, import-untyped"
import math
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from scalehsic.arrays import Indices, Memo, Singles
from scalehsic.native import lanes
from scalehsic.native.gpu import on_gpu
from scalehsic.native.jit import compiled

_LANES = 16 if "+avx512bw" in lanes.FEATURES else 8  # words in a register. A word is four terms
_DOWN, _ACROSS = 5, 2 * _LANES  # a block of the result, which stays in registers
# The words of a row, and of the right side, that stay in the first and the second cache.
_RUN, _BAND = 1024 // _LANES, 2**16
# Values become whole numbers up to this size. The processor wants one side unsigned, so that side
# is shifted, and a 16-bit sum then has room for so many steps of two products.
_LARGEST, _STEPS = 15, 32
_COARSEST = 0.25  # of a row's root mean square. A row whose step would be larger is not rounded


def product(a: Singles, b: Singles, memo: Memo | None = None) -> Singles:
    """About abᵀ. If `b is a`, the entries below the diagonal may be left as 0.

    A `memo` keeps the rounded operands for later products.
    """
    if on_gpu(a):  # scaled, so that a sum of squares does not overflow
        half = (a / 8).astype(np.float16) @ (b / 8).astype(np.float16).T
        return np.multiply(half, 64, dtype=np.float32)  # type: ignore[no-any-return]
    if "+avx2" not in lanes.FEATURES:
        return a @ b.T
    memo = memo or Memo()
    (left, a_steps, down), (panels, b_steps, across) = memo(_rounded, a), memo(_in_panels, b)
    words, out = left.shape[1], (np.zeros if b is a else np.empty)((len(a), len(b)), np.float32)
    copies = _aligned(_RUN, _DOWN, _LANES)
    sums = _aligned(_DOWN, (1 + _BAND // (words * _ACROSS)) * _ACROSS)
    _multiply(left, panels, a_steps, b_steps, down, across, copies, sums, b is a, out)
    if len(down) < len(a):
        rest = np.delete(np.arange(len(a)), down)
        out[rest] = a[rest] @ b.T
    if len(across) < len(b) and len(down):
        others = np.delete(np.arange(len(b)), across)
        _scatter((a if len(down) == len(a) else a[down]) @ b[others].T, down, others, out)
    return out


@compiled("void(f4[:, ::1], i8[::1], i8[::1], f4[:, ::1])")
def _scatter(values: Singles, rows: Indices, columns: Indices, out: Singles) -> None:
    for i in range(len(rows)):
        source, target = values[i], out[rows[i]]
        for j in range(len(columns)):
            target[np.uint64(columns[j])] = source[j]


def _rounded(a: Singles, shift: int = _LARGEST) -> tuple[Any, Singles, Indices]:
    """The rows that can be rounded: their words, their steps and sums, and their numbers."""
    rows, words = -(-(len(a) + _DOWN) // _ACROSS) * _ACROSS, -(-a.shape[1] // (4 * _STEPS)) * _STEPS
    out, scales = np.zeros((rows, 4 * words), np.int8), np.zeros((2, rows), np.float32)
    kept = np.empty(len(a), bool)
    _round(a, a.view(np.uint32), _dither(shift, a.shape[1]), shift, out, scales, kept)
    return out.view(np.int32), scales, np.flatnonzero(kept)


def _in_panels(b: Singles) -> tuple[Any, Singles, Indices]:
    """`_rounded` for the right side, whose words are laid out as panels × words × rows."""
    words, scales, kept = _rounded(b, 0)
    panels = _aligned(len(words) // _ACROSS, words.shape[1], _ACROSS)
    panels[:] = words.reshape(-1, _ACROSS, words.shape[1]).mT
    return panels, scales, kept


def _aligned(*shape: int) -> Any:
    return lanes.padded(1, math.prod(shape), np.int32)[0, : math.prod(shape)].reshape(shape)


@cache
def _dither(seed: int, length: int) -> Singles:
    return np.random.default_rng(seed).uniform(0.001, 0.999, length).astype(np.float32)


@compiled("void(f4[:, ::1], u4[:, ::1], f4[::1], i8, i1[:, ::1], f4[:, ::1], b1[::1])")
def _round(
    a: Singles, bits: Any, dither: Singles, shift: int, out: Any, scales: Singles, kept: Any
) -> None:
    count = 0
    for i in range(len(a)):
        row, sizes, largest, squares = a[i], bits[i], np.int32(0), np.float32(0)
        for k in range(len(row)):  # the sizes of floats are ordered as their bits are
            largest = max(largest, np.int32(sizes[k] & 0x7FFFFFFF))
            squares += row[k] * row[k]
        step = np.int32(largest).view(np.float32) / np.float32(_LARGEST)
        kept[i] = step * step * len(row) <= _COARSEST**2 * squares
        if kept[i]:
            target, scale, total = (
                out[count],
                np.float32(1 / max(float(step), 1e-30)),
                np.float32(0),
            )
            for k in range(len(row)):
                whole = np.floor(row[k] * scale + dither[k])
                target[k], total = np.int32(whole) + np.int32(shift), total + whole
            scales[0, count], scales[1, count], count = step, total, count + 1


def _register(context: Any, builder: Any, kind: Any, array: Any, at: Any, bits: int = 32) -> Any:
    """A pointer to the register's worth of an array that starts at word `at` of it."""
    first = builder.gep(context.make_array(kind)(context, builder, array).data, [at])
    return builder.bitcast(first, ir.VectorType(ir.IntType(bits), _LANES * 32 // bits).as_pointer())


@lanes.instruction
def _fill(_: Any, array: Any, at: Any, word: Any) -> Any:
    """Write a register's worth of copies of a word."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        target = _register(context, builder, array, *values[:2])
        one = builder.insert_element(target.type.pointee(None), values[2], ir.IntType(32)(0))
        builder.store(builder.shuffle_vector(one, one, one.type(None)), target, align=4)

    return types.void(array, types.intp, word), generate


@lanes.instruction
def _add_steps(_: Any, a: Any, i: Any, b: Any, j: Any, out: Any, k: Any, width: Any) -> Any:
    """Add `_STEPS` words' products to a block. Each array is entered at the word given after it."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        number = ir.IntType(64)
        words, halves = (ir.VectorType(ir.IntType(bits), _LANES * 32 // bits) for bits in (32, 16))

        def register(argument: int, row: Any, width: Any, column: int, bits: int) -> Any:
            at = builder.add(builder.mul(row, width), values[argument + 1])
            at = builder.add(at, number(column * _LANES))
            return _register(context, builder, signature.args[argument], values[argument], at, bits)

        names = ("avx2.pmadd.ub.sw", "avx2.pmadd.wd")
        names = names if _LANES == 8 else ("avx512.pmaddubs.w.512", "avx512.pmaddw.d.512")
        of_bytes, of_halves = (f"llvm.x86.{name}" for name in names)
        cells = [(r, c) for r in range(_DOWN) for c in range(_ACROSS // _LANES)]
        totals = {cell: cgutils.alloca_once_value(builder, halves(None)) for cell in cells}
        with cgutils.for_range(builder, number(_STEPS)) as loop:
            for r, c in cells:
                left = builder.load(register(0, loop.index, number(_DOWN * _LANES), r, 8), align=4)
                right = builder.load(register(2, loop.index, number(_ACROSS), c, 8), align=4)
                pairs = lanes.call(builder, of_bytes, halves, left, right)
                builder.store(builder.add(builder.load(totals[r, c]), pairs), totals[r, c])
        for r, c in cells:
            at = register(4, number(r), values[6], c, 32)
            wide = lanes.call(builder, of_halves, words, builder.load(totals[r, c]), halves(1))
            builder.store(builder.add(builder.load(at, align=4), wide), at, align=4)

    return types.void(a, types.intp, b, types.intp, out, types.intp, types.intp), generate


@compiled(
    "void(i4[:, ::1], i4[:, :, ::1], f4[:, ::1], f4[:, ::1], i8[::1], i8[::1], i4[:, :, ::1], "
    "i4[:, ::1], b1, f4[:, ::1])"
)
def _multiply(
    a: Any, b: Any, a_scales: Singles, b_scales: Singles, down: Indices, across: Indices,
    copies: Any, sums: Any, upper: bool, out: Singles,
) -> None:  # fmt: skip
    """Write the products of a's words and b's panels to the rows `down` and columns `across`."""
    height, width, words, band = len(down), len(across), a.shape[1], sums.shape[1]
    line = np.empty(band, np.float32)
    for left in range(0, width, band):
        count = min(band, width - left)
        steps, shifts = b_scales[0, left:], b_scales[1, left:]
        for i in range(0, min(left + count, height) if upper else height, _DOWN):
            for r in range(_DOWN):
                for j in range(0, band, _LANES):
                    _fill(sums, r * band + j, np.int32(0))
            for start in range(0, words, _RUN):
                run = min(_RUN, words - start)
                for r in range(_DOWN):  # loading a whole register is quicker than filling one
                    row = a[i + r, start:]
                    for k in range(run):
                        _fill(copies, (k * _DOWN + r) * _LANES, row[k])
                for j in range(0, count, _ACROSS):
                    for k in range(0, run, _STEPS):
                        at = (left + j) * words + (start + k) * _ACROSS
                        _add_steps(copies, k * _DOWN * _LANES, b, at, sums, j, band)
            for r in range(min(_DOWN, height - i)):
                target, own, step = out[down[i + r]], sums[r], a_scales[0, i + r]
                run_of = target[left:] if width == len(target) else line
                for j in range(count):
                    whole = np.float32(own[j]) - np.float32(_LARGEST) * shifts[j]
                    run_of[j] = whole * step * steps[j]
                for j in range(count if width < len(target) else 0):
                    target[np.uint64(across[left + j])] = line[j]
