"""Pairs of variables from two sides, and the sums of products that each pair needs.

A variable has some consecutive rows of its side's array, as many as its rank. A pair's *block* is
the products of those rows. `AllPairs` is a grid, in single precision on the CPU or a GPU.
`SomePairs` is a list, whose values are in double precision on the CPU.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from scalehsic.arrays import Floats, Indices, Singles, singles, starts_of
from scalehsic.native.cells import each_cell
from scalehsic.native.gpu import namespace_of, on_gpu, to_host
from scalehsic.native.jit import compiled, inner

Multiply = Callable[[Singles, Singles], Singles]
Weights = tuple[Floats, Floats]  # for each row of the two sides

# With this share of all its entries wanted, or so few in all, one whole product is the quicker way.
_DENSE, _SMALL = 0.35, 2**10


def multiply(left: Any, right: Any) -> Any:
    return left @ right.T


class Pairs(Protocol):
    def x(self, values: Any) -> Any:
        """Values by variable of the first side, arranged by pair."""

    def y(self, values: Any) -> Any:
        """The same for the second side."""

    def inner(self, left: Floats, right: Floats) -> Floats:
        """Each pair's sum of products, where every variable has one row."""

    def products(
        self, left: Singles, right: Singles, down: Indices, across: Indices, by: Multiply = multiply
    ) -> Singles:
        """The blocks of variables of those ranks. `by` multiplies two whole sides."""

    def squared_norms(
        self, blocks: Singles, down: Indices, across: Indices, weights: Weights | None = None
    ) -> Floats:
        """Each block's sum of squares, in which each row of either side may have a weight."""

    def first(self, blocks: Singles, down: Indices, across: Indices) -> Singles:
        """The first entry of each block, or any number for a block that has none."""


@dataclass(frozen=True)
class AllPairs:
    """Every pair. The blocks lie in one matrix."""

    xp: Any  # NumPy or CuPy

    def x(self, values: Any) -> Any:
        return self.y(values)[:, None]

    def y(self, values: Any) -> Any:
        return self.xp.asarray(singles(values) if values.dtype == float else values)

    def inner(self, left: Floats, right: Floats) -> Any:
        if left.shape[1] == 1:
            return self.y(left) * self.y(right).T
        return multiply(self.y(left), self.y(right))

    def products(
        self, left: Singles, right: Singles, down: Indices, across: Indices, by: Multiply = multiply
    ) -> Singles:
        return by(self.y(left), self.y(right)) if left is not right else by(*[self.y(left)] * 2)

    def squared_norms(
        self, blocks: Singles, down: Indices, across: Indices, weights: Weights | None = None
    ) -> Any:
        if weights is None and (down == 1).all() and (across == 1).all():
            return blocks * blocks
        out = (self.xp.empty if blocks.size else self.xp.zeros)((len(down), len(across)), "f4")
        if blocks.size:
            scales = [singles(w) for w in weights or map(np.ones, blocks.shape)]
            loop: Any = _norms_by_cell if on_gpu(blocks) else _norms_by_row
            loop(out, blocks, starts_of(down), starts_of(across), *scales)
        return out

    def first(self, blocks: Singles, down: Indices, across: Indices) -> Singles:
        for axis, rank in enumerate((down, across)):
            if (rank != 1).any():
                blocks = blocks.take(self.y(starts_of(rank)[:-1].clip(max=rank.sum() - 1)), axis)
        return blocks


@dataclass(frozen=True)
class SomePairs:
    """A list of pairs. Their blocks lie one after another, each row by row."""

    a: Indices
    b: Indices

    @classmethod
    def only(cls) -> "SomePairs":
        """The one pair of two variables."""
        return cls(np.zeros(1, np.int64), np.zeros(1, np.int64))

    @classmethod
    def where(cls, wanted: Any) -> "SomePairs":
        return cls(*np.divmod(to_host(wanted.ravel().nonzero()[0]), wanted.shape[1]))

    def __len__(self) -> int:
        return len(self.a)

    def __getitem__(self, some: Any) -> "SomePairs":
        return SomePairs(self.a[some], self.b[some])

    def x(self, values: Any) -> Any:
        return values.take(self.a, axis=0)

    def y(self, values: Any) -> Any:
        return values.take(self.b, axis=0)

    def inner(self, left: Floats, right: Floats) -> Floats:
        if left.shape[1] == 1:
            return np.asarray(self.x(left[:, 0]) * self.y(right[:, 0]), float)
        ones = np.ones(len(left), np.int64), np.ones(len(right), np.int64)
        return self.products(singles(left), singles(right), *ones).astype(float)

    def products(
        self, left: Singles, right: Singles, down: Indices, across: Indices, by: Multiply = multiply
    ) -> Singles:
        starts, places = (starts_of(down), starts_of(across)), self.places(down, across)
        if not places[-1]:
            return np.empty(0, np.float32)
        out = namespace_of(left).empty((1, int(places[-1])), np.float32)
        entries = len(left) * len(right) // (1 + (left is right))
        if on_gpu(left) or entries <= _SMALL or places[-1] >= _DENSE * entries:
            pairs = namespace_of(left).asarray(self.a[None])
            _copy_block(pairs, self.b, *starts, places, by(left, right), out)
        else:
            _blocks(self.a, self.b, *starts, places, left, right, out[0])
        return np.asarray(to_host(out)[0])

    def squared_norms(
        self, blocks: Singles, down: Indices, across: Indices, weights: Weights | None = None
    ) -> Floats:
        if weights is None and (down == 1).all() and (across == 1).all():
            return np.square(blocks, dtype=float)
        out, starts = np.empty(len(self)), (starts_of(down), starts_of(across))
        x, y = weights or (np.ones(s[-1]) for s in starts)
        _norms(self.a, self.b, *starts, blocks, x, y, out)
        return out

    def first(self, blocks: Singles, down: Indices, across: Indices) -> Singles:
        return blocks.take(self.places(down, across)[:-1], mode="clip")

    def places(self, down: Indices, across: Indices) -> Indices:
        """Where each pair's block starts, and last where they all end."""
        return starts_of(self.x(down) * self.y(across))


@each_cell(f"i8[:, ::1], {'i8[::1], ' * 4}f4[:, ::1], f4[:, ::1]")
def _copy_block(
    _: int, n: int, a: Indices, b: Indices, down: Indices, across: Indices,
    places: Indices, matrix: Singles, out: Singles,
) -> None:  # fmt: skip
    at = places[n]
    for k in range(down[a[0, n]], down[a[0, n] + 1]):
        for j in range(across[b[n]], across[b[n] + 1]):
            out[0, np.uint64(at)] = matrix[np.uint64(k), np.uint64(j)]
            at += 1


@compiled(f"void({'i8[::1], ' * 5}f4[:, ::1], f4[:, ::1], f4[::1])")
def _blocks(
    a: Indices, b: Indices, down: Indices, across: Indices, places: Indices,
    left: Singles, right: Singles, out: Singles,
) -> None:  # fmt: skip
    for n in range(len(a)):
        x, y = left[down[a[n]] : down[a[n] + 1]], right[across[b[n]] : across[b[n] + 1]]
        block = out[places[n] :]
        if min(len(x), len(y)) >= 3:
            for k in range(0, len(x), 3):
                for j in range(0, len(y), 3):
                    _three_by_three(x, min(k, len(x) - 3), y, min(j, len(y) - 3), block)
            continue
        for k in range(len(x)):
            for j in range(len(y)):
                f, g, total = x[k], y[j], np.float32(0)
                for i in range(len(f)):
                    total += f[i] * g[i]
                block[k * len(y) + j] = total


@inner
def _three_by_three(x: Singles, k: int, y: Singles, j: int, block: Singles) -> None:
    """Nine sums from six rows, which is as many as the registers hold."""
    f, g, h, u, v, w = x[k], x[k + 1], x[k + 2], y[j], y[j + 1], y[j + 2]
    fu = fv = fw = gu = gv = gw = hu = hv = hw = np.float32(0)
    for i in range(len(f)):
        fu, fv, fw = fu + f[i] * u[i], fv + f[i] * v[i], fw + f[i] * w[i]
        gu, gv, gw = gu + g[i] * u[i], gv + g[i] * v[i], gw + g[i] * w[i]
        hu, hv, hw = hu + h[i] * u[i], hv + h[i] * v[i], hw + h[i] * w[i]
    for row, sums in enumerate(((fu, fv, fw), (gu, gv, gw), (hu, hv, hw))):
        at = (k + row) * len(y) + j
        block[at], block[at + 1], block[at + 2] = sums


@compiled(f"void({'i8[::1], ' * 4}f4[::1], f8[::1], f8[::1], f8[::1])")
def _norms(
    a: Indices, b: Indices, down: Indices, across: Indices,
    blocks: Singles, x: Floats, y: Floats, out: Floats,
) -> None:  # fmt: skip
    at = np.uint64(0)
    for n in range(len(a)):
        total = 0.0
        for k in range(down[a[n]], down[a[n] + 1]):
            for j in range(across[b[n]], across[b[n] + 1]):
                total += np.float64(blocks[at]) * blocks[at] * x[k] * y[np.uint64(j)]
                at += np.uint64(1)
        out[n] = total


_OF_MATRIX = "f4[:, ::1], f4[:, ::1], i8[::1], i8[::1], f4[::1], f4[::1]"


@each_cell(_OF_MATRIX)
def _norms_by_cell(
    a: int, b: int, out: Singles,
    blocks: Singles, down: Indices, across: Indices, x: Singles, y: Singles,
) -> None:  # fmt: skip
    total = np.float32(0)
    for k in range(down[a], down[a + 1]):
        for j in range(across[b], across[b + 1]):
            total += blocks[k, j] * blocks[k, j] * x[k] * y[j]
    out[a, b] = total


@compiled(f"void({_OF_MATRIX})")
def _norms_by_row(
    out: Singles, blocks: Singles, down: Indices, across: Indices, x: Singles, y: Singles
) -> None:
    """The same as `_norms_by_cell`, adding whole rows first so that the loop vectorises."""
    line, single = np.empty(len(y), np.float32), True
    for b in range(len(across)):
        single &= across[b] == b
    for a in range(len(out)):
        sums = out[a] if single else line
        for j in range(len(y)):
            sums[j] = 0
        for k in range(down[a], down[a + 1]):
            row, weight = blocks[k], x[k]
            for j in range(len(y)):
                sums[j] += row[j] * row[j] * weight * y[j]
        at = np.uint64(0)
        for b in range(0 if single else out.shape[1]):
            total = np.float32(0)
            while at < np.uint64(across[b + 1]):
                total, at = total + line[at], at + np.uint64(1)
            out[a, b] = total
