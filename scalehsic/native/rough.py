"""A rough matrix product of some variables' axes with any other rows.

A variable's axes are all functions of its code. So its terms are put in order of their codes and
cut into groups, inside which no axis changes much. The other side is rounded to bytes and summed in
each group, and only those few sums are multiplied. That takes one addition for each term, however
many axes the variable has. A GPU simply multiplies in half precision.
"""

# mypy: disable-error-code="no-untyped-call, import-untyped"
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from scalehsic.arrays import Codes, Floats, Indices, Memo, Singles, starts_of
from scalehsic.native import lanes
from scalehsic.native.gpu import on_gpu
from scalehsic.native.jit import compiled

STRIP = 128  # rows of the right side that are summed at once, in registers
_WORDS, _HALF = STRIP // 4, STRIP // 2
_MOST_TERMS = 256  # whose bytes can be added in 16 bits
_BATCH = 8  # groups whose sums are held at once


class Steps(NamedTuple):
    """The left side's rows, or axes, as functions of their variables' codes."""

    codes: Codes  # variables × terms
    table: Singles  # functions × codes, of which the last function is all 0
    rows: Indices  # each axis's function. One that has none gets -1, and is multiplied in full
    rank: Indices  # each variable's axes
    lost: Floats  # each variable's variance that may lie inside its groups, summed over its axes


class _Groups(NamedTuple):
    """Each variable's terms, but for those of its commonest code."""

    order: Codes  # variables × terms, by code
    ends: Indices  # variables × groups, in that order, after a 0
    counts: Indices  # of each variable's groups
    starts: Indices  # of each variable's axes
    weights: Singles  # axes × groups: the mean there, less the value at the commonest code
    totals: Singles  # 2 × axes: the weights' sum over the terms, and that value


def product(
    a: Singles, steps: Callable[[], Steps], b: Singles, memo: Memo, norms: bool = False
) -> Singles:
    """About abᵀ. If `b is a`, the entries below the diagonal may be left as 0.

    The `memo` keeps both sides as they were prepared, for later products. With `norms`, which is
    for the CPU, each variable gets a single row: the root of its axes' sum of squares.
    """
    if on_gpu(a):  # scaled, so that a sum of squares does not overflow
        half = (a / 8).astype(np.float16) @ (b / 8).astype(np.float16).T
        return np.multiply(half, 64, dtype=np.float32)  # type: ignore[no-any-return]
    (groups, rest), (strips, scales) = memo(_grouped, a, steps), memo(_rounded, b)
    out = (np.zeros if b is a else np.empty)((len(groups.order if norms else a), len(b)), "f4")
    space = lanes.aligned((_BATCH + np.diff(groups.starts).max(), STRIP), np.float32)
    places = np.full(len(a), -1)
    places[rest] = np.arange(len(rest))
    right = strips, scales, places, a[rest] @ b.T
    _multiply(*groups, *right, space[:_BATCH], space[_BATCH:], b is a, norms, out)
    return np.sqrt(out, out=out) if norms else out


def _grouped(a: Singles, steps: Callable[[], Steps]) -> tuple[_Groups, Indices]:
    """The groups, and the axes that they leave out."""
    codes, table, rows, rank, lost = steps()
    (count, terms), width = codes.shape, table.shape[1]
    found = _Groups(
        np.empty((count, terms), np.uint16), np.empty((count, min(terms, width) + 1), np.int64),
        np.empty(count, np.int64), starts_of(rank), np.empty((len(a), min(terms, width)), "f4"),
        np.zeros((2, len(a)), np.float32),
    )  # fmt: skip
    # Values that are spread evenly over a range have a twelfth of its square as their variance.
    reach, space = np.sqrt(12 * lost), np.empty((4, width + 1), np.float32)
    _group(codes, table, rows, reach, space[:2].view(np.int32), space[2:], *found)
    used = found.counts.max()
    ends, weights = found.ends[:, : used + 1].copy(), found.weights[:, :used].copy()
    return found._replace(ends=ends, weights=weights), np.flatnonzero(rows < 0)


_GROUPS = "u2[:, ::1], i8[:, ::1], i8[::1], i8[::1], f4[:, ::1], f4[:, ::1]"


@compiled(f"void(u2[:, ::1], f4[:, ::1], i8[::1], f8[::1], i4[:, ::1], f4[:, ::1], {_GROUPS})")
def _group(
    codes: Codes, table: Singles, rows: Indices, reach: Floats, whole: Any, space: Singles,
    order: Codes, ends: Indices, counts: Indices, starts: Indices,
    weights: Singles, totals: Singles,
) -> None:  # fmt: skip
    """From code to code, a variable's axes trace a path. A group holds up to its `reach` of it."""
    places, firsts, sizes, strides, width = whole[0], whole[1], space[0], space[1], table.shape[1]
    for v in range(len(codes)):
        own, cuts, top = codes[v], ends[v], 0
        for code in range(width):
            places[code] = strides[code] = 0
        for i in range(len(own)):
            places[own[i]] += 1
        for k in range(starts[v], starts[v + 1]):
            f = table[rows[k]]
            for code in range(width - 1):
                strides[code] += (f[code + 1] - f[code]) ** 2
        for code in range(width):
            sizes[code], strides[code] = places[code], np.sqrt(strides[code])
            top = max(top, places[code] * 2**16 + code)
        usual, filled, g, gone = top % 2**16, 0, 0, np.float32(1e30)
        sizes[usual] = places[usual] = 0
        for code in range(width):
            count = places[code]
            if count > 0 and gone > reach[v]:
                firsts[g], cuts[g], g, gone = code, filled, g + 1, np.float32(0)
            places[code], filled, gone = filled, filled + count, gone + strides[code]
        counts[v], firsts[g], cuts[g] = g, width, filled
        for i in range(len(own)):
            if own[i] != usual:
                order[v, np.uint32(places[own[i]])] = i
                places[own[i]] += 1
        for k in range(starts[v], starts[v + 1]):
            f = table[rows[k]]
            totals[1, k] = f[usual]
            for group in range(g):
                total = np.float32(0)
                for c in range(np.uint64(firsts[group]), np.uint64(firsts[group + 1])):
                    total += sizes[c] * (f[c] - f[usual])
                weights[k, group] = total / (cuts[group + 1] - cuts[group])
                totals[0, k] += total


def _rounded(b: Singles) -> tuple[Any, Singles]:
    """Strips × terms × bytes; and each row's step, least value and sum."""
    strips = -(-len(b) // STRIP)
    words, scales = np.zeros((strips, _WORDS, b.shape[1]), np.int32), np.empty((3, len(b)), "f4")
    _round(b, b.view(np.int32), _dither(b.shape[1]), words, scales)
    found = lanes.aligned((strips, b.shape[1], _WORDS), np.int32)
    found[:] = words.mT
    return found, scales


@cache
def _dither(length: int) -> Singles:
    """Noise that gives rounding errors a mean of 0, whatever the values."""
    return np.random.default_rng(0).uniform(0.001, 0.999, length).astype(np.float32)


@compiled("void(f4[:, ::1], i4[:, ::1], f4[::1], i4[:, :, ::1], f4[:, ::1])")
def _round(b: Singles, bits: Any, dither: Singles, words: Any, scales: Singles) -> None:
    """A word holds a byte from each quarter of a strip."""
    for j in range(len(b)):
        row, own, above, below, total = b[j], bits[j], np.int32(0), np.int32(0), np.float32(0)
        for i in range(len(row)):  # the sizes of floats are ordered as their bits are
            above, below = max(above, own[i]), max(below, np.int32(own[i] ^ -(2**31)))
            total += row[i]
        least = -np.int32(below).view(np.float32)
        step = (np.int32(above).view(np.float32) - least) / np.float32(255)
        scale, shift = np.float32(1) / max(step, np.float32(1e-30)), j % STRIP // _WORDS * 8
        target = words[j // STRIP, j % _WORDS]
        for i in range(len(row)):
            target[i] |= np.int32(np.int32((row[i] - least) * scale + dither[i]) << np.int32(shift))
        scales[0, j], scales[1, j], scales[2, j] = step, least, total


def _vector(context: Any, builder: Any, kind: Any, array: Any, at: Any, count: int) -> Any:
    """A pointer to so many entries of an array, from the start of row `at[0]` plus `at[1]`."""
    found = context.make_array(kind)(context, builder, array)
    width = builder.extract_value(found.shape, kind.ndim - 1)
    first = builder.gep(found.data, [builder.add(builder.mul(at[0], width), width.type(at[1]))])
    return builder.bitcast(first, ir.VectorType(first.type.pointee, count).as_pointer())


@lanes.instruction
def _add_terms(_: Any, strip: Any, order: Any, start: Any, stop: Any, sums: Any, g: Any) -> Any:
    """Set `sums[g]` to the sum of the strip's terms `order[start:stop]`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        # Bytes are added two at a time, as 16-bit numbers, and the upper ones also on their own.
        halves, words = ir.VectorType(ir.IntType(16), _HALF), ir.VectorType(ir.IntType(32), _WORDS)
        both, upper = (cgutils.alloca_once_value(builder, halves(None)) for _ in range(2))
        terms, listed = (
            context.make_array(kind)(context, builder, array).data
            for kind, array in ((strip, values[0]), (order, values[1]))
        )
        with cgutils.for_range(builder, values[3], values[2]) as loop:
            term = builder.zext(builder.load(builder.gep(listed, [loop.index])), loop.index.type)
            at = builder.gep(terms, [builder.mul(term, term.type(_WORDS))])
            pairs = builder.load(builder.bitcast(at, halves.as_pointer()), align=4)
            builder.store(builder.add(builder.load(both), pairs), both)
            builder.store(builder.add(builder.load(upper), builder.lshr(pairs, halves(8))), upper)
        odd = builder.load(upper)
        even = builder.sub(builder.load(both), builder.shl(odd, halves(8)))
        for quarter, half in enumerate((even, odd) * 2):
            whole = builder.lshr(builder.bitcast(half, words), words(16 * (quarter // 2)))
            target = _vector(
                context, builder, sums, values[4], (values[5], quarter * _WORDS), _WORDS
            )
            whole = builder.sitofp(builder.and_(whole, words(0xFFFF)), target.type.pointee)
            builder.store(whole, target, align=4)

    return types.void(strip, order, types.intp, types.intp, sums, types.intp), generate


@lanes.instruction
def _add_weighted(_: Any, sums: Any, weights: Any, first: Any, count: Any, out: Any, k: Any) -> Any:
    """Add `weights[first : first + count] @ sums[:count]` to `out[k]`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        listed = context.make_array(weights)(context, builder, values[1]).data
        for column in 0, _HALF:
            target = _vector(context, builder, out, values[4], (values[5], column), _HALF)
            total = cgutils.alloca_once_value(builder, builder.load(target, align=4))
            with cgutils.for_range(builder, values[3]) as loop:
                weight = builder.load(builder.gep(listed, [builder.add(values[2], loop.index)]))
                source = _vector(context, builder, sums, values[0], (loop.index, column), _HALF)
                factors = builder.load(source, align=4), lanes.broadcast(builder, weight, _HALF)
                term = builder.fmul(*factors, flags=["contract"])
                builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)
            builder.store(builder.load(total), target, align=4)

    return types.void(sums, weights, types.intp, types.intp, out, types.intp), generate


@compiled(
    f"void({_GROUPS}, i4[:, :, ::1], f4[:, ::1], i8[::1], {'f4[:, ::1], ' * 3}b1, b1, f4[:, ::1])"
)
def _multiply(
    order: Codes, ends: Indices, counts: Indices, starts: Indices, weights: Singles,
    totals: Singles, strips: Any, scales: Singles, places: Indices, exact: Singles,
    sums: Singles, block: Singles, upper: bool, norms: bool, out: Singles,
) -> None:  # fmt: skip
    """An axis that has a place among the `exact` products takes them from there."""
    for s in range(len(strips)):
        left, width = s * STRIP, min(STRIP, out.shape[1] - s * STRIP)
        strip, steps, least, whole = strips[s], scales[0, left:], scales[1, left:], scales[2, left:]
        for v in range(len(order)):
            first, rank, own = starts[v], starts[v + 1] - starts[v], order[v]
            if upper and first >= left + STRIP:
                break
            for k in range(rank):
                for j in range(STRIP):
                    block[k, j] = 0
            for group in range(0, counts[v], _BATCH):
                count = min(_BATCH, counts[v] - group)
                for g in range(count):
                    start, stop = ends[v, group + g], ends[v, group + g + 1]
                    while stop - start > _MOST_TERMS:  # too many for one sum
                        _add_terms(strip, own, stop - _MOST_TERMS, stop, sums, g)
                        stop -= _MOST_TERMS
                        for k in range(rank):
                            _add_weighted(sums[g:], weights[first + k], group + g, 1, block, k)
                    _add_terms(strip, own, start, stop, sums, g)
                for k in range(rank):
                    _add_weighted(sums, weights[first + k], group, count, block, k)
            target = out[v * norms, left:]
            for j in range(width * norms):
                target[j] = 0
            for k in range(rank):
                axis, found = first + k, block[k]
                total, usual = totals[0, axis], totals[1, axis]
                for j in range(width):
                    found[j] = found[j] * steps[j] + total * least[j] + usual * whole[j]
                if places[axis] >= 0:
                    found = exact[places[axis], left:]
                target = out[v if norms else axis, left:]
                for j in range(width):
                    target[j] = target[j] + found[j] * found[j] if norms else found[j]
