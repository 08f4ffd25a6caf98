"""A matrix product in 16-bit integers, which x86 processors multiply faster than float32."""

# mypy: disable-error-code="no-untyped-call, import-untyped"
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, config
from numba.core.codegen import get_host_cpu_features

from scalehsic.arrays import Floats, Singles
from scalehsic.native import lanes
from scalehsic.native.jit import compiled

# numba's own view of the processor, so that NUMBA_CPU_FEATURES is respected.
_ASKED = vars(config)["CPU_FEATURES"]
_FEATURES = get_host_cpu_features() if _ASKED is None else _ASKED
SHORT_PRODUCTS = "+avx2" in _FEATURES
_LANES = 16 if "+avx512bw" in _FEATURES else 8  # sums in a register
# A block of the result fills 24 of AVX-512's 32 registers, or 12 of AVX2's 16.
_DOWN, _ACROSS = 6, _LANES**2 // 4
_PAIRS = 256  # of 16-bit terms, summed in 32 bits before they go into a float
LARGEST = 2047  # so that such a sum cannot overflow


def multiples(a: Singles, a_steps: Floats, b: Singles, b_steps: Floats) -> Singles:
    """abᵀ, where each row holds whole multiples of its step, of at most `LARGEST` in size.

    Those are multiplied as 16-bit integers, at twice the rate of float32 and with no rounding. A
    row of step 0 may hold anything. If `b is a`, only the upper triangle is sure to be filled.
    """
    down, across = np.flatnonzero(a_steps == 0), np.flatnonzero(b_steps == 0)
    few = min(len(a), len(b)) >= 64 and len(down) / len(a) + len(across) / len(b) < 0.25
    if not (SHORT_PRODUCTS and few):
        return a @ b.T
    left = _integers(a, a_steps)
    right = left if b is a else _integers(b, b_steps)
    out = np.zeros((len(a), len(b)), np.float32)
    steps = a_steps.astype(np.float32), b_steps.astype(np.float32)
    _multiples(left, right, *steps, np.empty((left.shape[1], _ACROSS), np.int32), b is a, out)
    out[down], out[:, across] = a[down] @ b.T, a @ b[across].T
    return out


@compiled("f8[::1](f4[:, ::1], f8[::1])")
def round_again(a: Singles, before: Floats) -> Floats:
    """Round the rows that had a step `before` to whole multiples of new steps, and return those."""
    steps = np.zeros(len(a))
    for i in range(len(a)):
        row, largest = a[i], np.uint32(0)
        bits = row.view(np.uint32)  # the sizes of floats are ordered as their bits are
        for k in range(len(row) if before[i] else 0):
            largest = max(largest, np.uint32(bits[k] & np.uint32(0x7FFFFFFF)))
        size = np.uint32(largest).view(np.float32)
        if size > 1e-20:
            steps[i] = step = size / np.float32(LARGEST)
            for k in range(len(row)):
                row[k] = np.rint(row[k] / step) * step
    return steps


def _integers(a: Singles, steps: Floats) -> Any:
    """Pairs of 16-bit integers, with spare rows of zeros."""
    out = np.zeros((len(a) + _ACROSS, -(-a.shape[1] // 2) * 2), np.int16)
    _round(a, steps, out)
    return out.view(np.int32)


@compiled("void(f4[:, ::1], f8[::1], i2[:, ::1])")
def _round(a: Singles, steps: Floats, out: Any) -> None:
    for i in range(len(a)):
        row, target, scale = a[i], out[i], np.float32(1 / steps[i] if steps[i] else 0.0)
        for k in range(len(row)):
            target[k] = np.int32(np.rint(row[k] * scale))


@lanes.instruction
def _block(_: Any, a: Any, i: Any, strip: Any, start: Any, stop: Any, out: Any) -> Any:
    """out = a[i : i + 6, start:stop] @ strip[start:stop], each entry a pair of 16-bit terms."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        int32, number = ir.IntType(32), ir.IntType(64)
        sums, terms = ir.VectorType(int32, _LANES), ir.VectorType(int32, 2 * _LANES)

        def place(argument: int, row: Any, column: Any, kind: Any) -> Any:
            array = context.make_array(signature.args[argument])(context, builder, values[argument])
            at = cgutils.get_item_pointer(
                context, builder, signature.args[argument], array, [row, column]
            )
            return builder.bitcast(at, kind.as_pointer())

        def widen(pairs: Any) -> Any:
            return builder.sext(
                builder.bitcast(pairs, ir.VectorType(ir.IntType(16), 2 * _LANES)), terms
            )

        even, odd = (sums([*range(first, 2 * _LANES, 2)]) for first in (0, 1))
        cells = [(r, c) for r in range(_DOWN) for c in range(0, _ACROSS, _LANES)]
        totals = {cell: cgutils.alloca_once_value(builder, sums(None)) for cell in cells}
        with cgutils.for_range(builder, values[4], values[3]) as loop:
            for r, c in cells:
                pair = builder.load(place(0, builder.add(values[1], number(r)), loop.index, int32))
                pair = builder.insert_element(sums(ir.Undefined), pair, int32(0))
                left = widen(builder.shuffle_vector(pair, pair, sums(None)))
                right = widen(builder.load(place(2, loop.index, number(c), sums), align=4))
                # LLVM makes vpmaddwd and an addition, or one vpdpwssd, of the next three lines.
                both = builder.mul(left, right)
                halves = (builder.shuffle_vector(both, both, every) for every in (even, odd))
                total = builder.add(builder.load(totals[r, c]), builder.add(*halves))
                builder.store(total, totals[r, c])
        for r, c in cells:
            builder.store(builder.load(totals[r, c]), place(5, number(r), number(c), sums), align=4)

    return types.void(a, types.intp, strip, types.intp, types.intp, out), generate


@compiled("void(i4[:, ::1], i4[:, ::1], f4[::1], f4[::1], i4[:, ::1], b1, f4[:, ::1])")
def _multiples(
    a: Any, b: Any, a_steps: Singles, b_steps: Singles, strip: Any, upper: bool, out: Singles
) -> None:
    sums, (height, width) = np.empty((_DOWN, _ACROSS), np.int32), out.shape
    totals = np.empty((_DOWN, _ACROSS), np.float32)
    for j in range(0, width, _ACROSS):
        for first in range(0, len(strip), 16):  # a cache line of each row at a time
            for k in range(_ACROSS):
                for c in range(first, min(first + 16, len(strip))):
                    strip[c, k] = b[j + k, c]
        steps = b_steps[j : j + _ACROSS]
        for i in range(0, min(j + _ACROSS, height) if upper else height, _DOWN):
            for start in range(0, len(strip), _PAIRS):
                _block(a, i, strip, start, min(start + _PAIRS, len(strip)), sums)
                for r in range(_DOWN):
                    for k in range(_ACROSS):
                        before = totals[r, k] if start else np.float32(0)
                        totals[r, k] = before + np.float32(sums[r, k])
            for r in range(min(_DOWN, height - i)):
                row, step = out[i + r, j:], a_steps[i + r]
                for k in range(len(steps)):
                    row[k] = totals[r, k] * step * steps[k]
