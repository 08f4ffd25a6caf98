"""Kernels as they are computed: tiles of Gram matrices from scaled points.

Points are rows with their numbers first and their category codes after. Anything with a `shape`
and column slices will do, so points with very many columns can stay in a store.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scalehsic import specs
from scalehsic.arrays import Floats, Singles, cut
from scalehsic.errors import InputError
from scalehsic.native import lanes
from scalehsic.native.jit import compiled, helper
from scalehsic.native.lanes import WIDTH, Lanes, lanewise, padded
from scalehsic.specs import DELTA, DISTANCE, GAUSSIAN, LAPLACE, PLAIN

Points = Any
# All that a compiled loop needs to give entries of a tile: see `operands`.
Operands = tuple[Any, ...]
OPERANDS = "Tuple((f8[:, ::1], f8[:, ::1], f8[:, ::1], f8[::1], f8[:, ::1], f8[::1], i8, i8, f8))"

DIRECT = 16  # up to this many columns, differences in registers beat a matrix product
PANEL = 1024  # the most columns held at a time

_NONE = np.empty((0, 0))


@dataclass(frozen=True)
class Form:
    """A kernel with a numeric bandwidth on the first `numbers` columns, times Delta on the rest."""

    kernel: specs.AnyKernel
    numbers: int

    @property
    def direct(self) -> bool:
        """Whether entries come straight from the points, with no matrix product for the tile."""
        return self.numbers <= DIRECT and not isinstance(self.kernel, specs.Kernel)


def panels(columns: int) -> list[slice]:
    return cut(columns, PANEL)


def gram(form: Form, a: Points, b: Points, offset: Floats | float = 0.0) -> Floats:
    """The len(a) × len(b) tile of kernel values, less an offset that may differ by row."""
    out = padded(a.shape[0], b.shape[0])
    fill_gram(form, a, b, offset, out)
    return out[:, : b.shape[0]]


def fill_gram(form: Form, a: Points, b: Points, offset: Floats | float, out: NDArray[Any]) -> None:
    """`gram` into a padded array of either precision."""
    (_fill_double if out.itemsize == 8 else _fill_single)(operands(form, a, b, offset), out)


def diagonal(form: Form, a: Points) -> Floats:
    """k(x, x) for each point."""
    if form.kernel.bounded:
        return np.ones(a.shape[0])
    if isinstance(form.kernel, specs.Kernel):
        runs = (a[start : start + 64] for start in range(0, len(a), 64))
        return np.concatenate([np.diagonal(gram(form, run, run)) for run in runs])
    squares: Any = sum(_squares(a[:, panel]) for panel in panels(form.numbers))
    return np.asarray(form.kernel.diagonal(squares, form.numbers))


def median_distance(a: Points, numbers: int) -> float:
    """The median non-zero distance between rows, on the first `numbers` columns; 0 if none."""
    n = a.shape[0]
    squares = np.empty(n * (n - 1) // 2)
    zeros = _upper(operands(Form(specs.Delta(), numbers), a, a, 0.0), padded(1, n), squares)
    if zeros == len(squares):
        return 0.0
    middle, odd = divmod(len(squares) + zeros, 2)
    squares.partition(middle)
    lower = squares[middle] if odd else squares[:middle].max()
    return (math.sqrt(lower) + math.sqrt(squares[middle])) / 2


def operands(form: Form, a: Points, b: Points, offset: Floats | float) -> Operands:
    """What `entries` needs for the tile of a against b, in this order.

    left, right: the columns of a, and the rows of bᵀ, that the loop compares itself.
    ahead: the tile's products, squared distances or values, if they were worked out beforehand.
    lengths, across: the lengths of a's and of b's points for Distance, or their squares for a
        Gaussian whose `ahead` holds products.
    offsets: what to subtract from each row.
    numbers, kind, parameter: as in `Form` and the kernel's `recipe`.
    """
    (kind, parameter), numbers, n = form.kernel.recipe(), form.numbers, b.shape[0]
    ahead, skip, near = _NONE, 0 if form.direct else numbers, False
    if isinstance(form.kernel, specs.Kernel):
        ahead = _custom(form.kernel, a[:, :numbers], b[:, :numbers])
    elif skip:
        near = kind == GAUSSIAN and numbers <= PANEL and isinstance(b, np.ndarray)
        if near:
            lengths, across = _lengths(a, b, numbers)
            # Rounding in |a|² + |b|² − 2a·b cannot show in so small an exponent: no guard needed.
            near = (lengths.max() + across.max()) * parameter > -100
        ahead, *squares = _products(a, b, numbers, distances=kind <= DELTA and not near)
    left = _plain(a[:, skip:])
    right = padded(left.shape[1], n)
    right[:, :n] = (left if b is a else b[:, skip:]).T
    offsets = np.empty(len(left))
    offsets[:] = offset
    if kind == DISTANCE:
        lengths, across = (squares[0], _row(squares[1])) if skip else _lengths(a, b, numbers)
        lengths, across = np.sqrt(lengths), np.sqrt(across)
    elif not near:
        lengths, across = offsets, _NONE
    return left, right, ahead, lengths, across, offsets, numbers, kind, parameter


def _lengths(a: Floats, b: Floats, numbers: int) -> tuple[Floats, Floats]:
    return _squares(a[:, :numbers]), _row(_squares(b[:, :numbers]))


def _row(values: Floats) -> Floats:
    row = padded(1, len(values))
    row[0, : len(values)] = values
    return row


def _plain(a: Floats) -> Floats:
    """A contiguous, writable array, as compiled loops want. Those sent to workers are read-only."""
    return a if a.flags.carray else np.array(a, order="C")


def _squares(a: Floats) -> Floats:
    squares: Floats = np.vecdot(a, a)
    return squares


def _products(a: Points, b: Points, numbers: int, distances: bool) -> tuple[Floats, Floats, Floats]:
    """Products or squared distances, summed over panels, and both sets of squared lengths."""
    n = b.shape[0]
    total, a_squares, b_squares = _NONE, np.zeros(a.shape[0]), np.zeros(n)
    for panel in panels(numbers):
        left = _plain(a[:, panel])
        right = left if b is a else _plain(b[:, panel])
        part = padded(len(left), n)
        np.matmul(left, right.T, out=part[:, :n])
        if distances:
            own, other = _squares(left), _squares(right)
            _to_distances(part, left, right, own, other)
            a_squares, b_squares = a_squares + own, b_squares + other
        total = part if total is _NONE else np.add(total, part, out=total)
    return total, a_squares, b_squares


def _custom(kernel: specs.Kernel, a: Floats, b: Floats) -> Floats:
    tile = np.asarray(kernel.function(np.array(a), np.array(b)))
    if tile.shape != (len(a), len(b)):
        raise InputError(
            f"Your kernel function returned shape {tile.shape} for {len(a)} rows against "
            f"{len(b)}. It must return one value for each pair: shape {(len(a), len(b))}."
        )
    if tile.dtype.kind not in "biuf" or not np.isfinite(tile).all():
        raise InputError("Your kernel function must return finite real numbers.")
    out = padded(*tile.shape)
    out[:, : len(b)] = tile
    return out


@compiled("void(f8[:, ::1], f8[:, ::1], f8[:, ::1], f8[::1], f8[::1])")
def _to_distances(tile: Floats, a: Floats, b: Floats, a_squares: Floats, b_squares: Floats) -> None:
    """|a|² + |b|² − 2a·b, and direct differences wherever that would lose four digits."""
    for i in range(len(a)):
        row, own, doubtful = tile[i], a_squares[i], 0
        for j in range(len(b)):
            both = own + b_squares[j]
            square = both - 2 * row[j]
            row[j] = square
            doubtful += square < 1e-4 * both
        for j in range(len(b) if doubtful else 0):
            if row[j] < 1e-4 * (own + b_squares[j]):
                square = 0.0
                for c in range(a.shape[1]):
                    square += (a[i, c] - b[j, c]) ** 2
                row[j] = square


@lanewise
def _differences(left: Floats, right: Floats, i: int, j: int, start: int, stop: int) -> Lanes:
    squares = lanes.splat(0.0)
    for c in range(start, stop):
        gap = lanes.load(right, c, j) - left[i, c]
        squares = squares + gap * gap
    return squares


@lanewise
def entries(tile: Operands, i: int, j: int) -> Lanes:
    """Kernel values of point i against the points from j on, less the offset."""
    left, right, ahead, lengths, across, offsets, numbers, kind, parameter = tile
    first_code, offset = 0 if len(ahead) else numbers, offsets[i]
    if len(ahead):
        value = lanes.load(ahead, i, j)
        if kind == GAUSSIAN and len(across):
            value = lanes.load(across, 0, j) + lengths[i] - value * 2.0
    elif kind <= DELTA:
        value = _differences(left, right, i, j, 0, numbers)
    else:
        value = lanes.splat(0.0)
        for c in range(numbers):
            value = value + lanes.load(right, c, j) * left[i, c]
    if kind in (LAPLACE, DISTANCE):
        value = lanes.sqrt(value)
    if kind <= LAPLACE:
        value = lanes.exp2_less(value * parameter, offset)
    elif kind == DISTANCE:
        value = (lanes.load(across, 0, j) + lengths[i] - value) * 0.5 - offset
    elif kind == DELTA:
        value = lanes.if_zero(value, 1 - offset, -offset)
    elif kind == PLAIN:
        value = value - offset
    else:
        step = value = value * (1 / numbers)
        # (1 + step)^degree − 1, which keeps a small step's digits
        for _ in range(1, int(parameter)):
            value = value * step + value + step
        value = value + (1 - offset)
    if first_code < len(right):
        mismatch = _differences(left, right, i, j, first_code, len(right))
        value = lanes.if_zero(mismatch, value, -offset)
    return value


@helper
def fill_rows(tile: Operands, first: int, out: NDArray[Any]) -> None:
    """As many rows of the tile as `out` has, from row `first`."""
    for strip in range(0, out.shape[1], 4 * WIDTH):  # a strip of points stays in the L1 cache
        for i in range(len(out)):
            for j in range(strip, min(strip + 4 * WIDTH, out.shape[1]), WIDTH):
                lanes.store(out, i, j, entries(tile, first + i, j))


@compiled(f"void({OPERANDS}, f8[:, ::1])")
def _fill_double(tile: Operands, out: Floats) -> None:
    fill_rows(tile, 0, out)


@compiled(f"void({OPERANDS}, f4[:, ::1])")
def _fill_single(tile: Operands, out: Singles) -> None:
    fill_rows(tile, 0, out)


@compiled(f"i8({OPERANDS}, f8[:, ::1], f8[::1])")
def _upper(tile: Operands, scratch: Floats, out: Floats) -> int:
    """Write the squared distances above the diagonal, and count the zeros among them."""
    left, right, ahead, numbers = tile[0], tile[1], tile[2], tile[6]
    done = zeros = 0
    for i in range(len(left)):
        for j in range(i - i % WIDTH, 0 if len(ahead) else scratch.shape[1], WIDTH):
            lanes.store(scratch, 0, j, _differences(left, right, i, j, 0, numbers))
        row, target = (ahead[i] if len(ahead) else scratch[0])[i + 1 : len(left)], out[done:]
        for j in range(len(row)):
            target[j] = row[j]
            zeros += row[j] <= 0
        done += len(row)
    return zeros
