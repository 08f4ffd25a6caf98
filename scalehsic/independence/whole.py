"""Gram matrices small enough to hold whole, as the trace-free W = HKH − cH with padded rows."""

import math

import numpy as np

from scalehsic.arrays import Floats
from scalehsic.native import lanes
from scalehsic.native.jit import compiled, lean
from scalehsic.native.lanes import WIDTH


@compiled("UniTuple(f8, 2)(f8[:, ::1])")
def make_trace_free(gram: Floats) -> tuple[float, float]:
    """Turn K into W in place, and return tr HKH and the sum of K's squares."""
    m = len(gram)
    margins, grand, trace, squares = np.empty(m), 0.0, 0.0, 0.0
    for i in range(m):
        row, total = gram[i], 0.0
        for j in range(m):
            total, squares = total + row[j], squares + row[j] * row[j]
        margins[i], grand, trace = total / m, grand + total / m / m, trace + row[i]
    trace -= m * grand
    for i in range(m):
        row, own = gram[i], margins[i] - grand - trace / (m * (m - 1))
        for j in range(m):
            row[j] -= margins[j] + own
        row[i] -= trace / (m - 1)
        row[m:] = 0.0
    return trace, squares


@compiled("void(f8[:, ::1], f8[:, ::1], f8[:, :, ::1], f8[:, ::1])")
def row_products(a: Floats, b: Floats, off: Floats, diagonals: Floats) -> None:
    """Fill each row's 2 × 2 products of the two matrices off the diagonal, and the diagonals."""
    for i in range(len(a)):
        diagonals[0, i], diagonals[1, i], a[i, i], b[i, i] = a[i, i], b[i, i], 0.0, 0.0
        aa = ab = bb = lanes.splat(0.0)
        for j in range(0, a.shape[1], WIDTH):
            u, v = lanes.load(a, i, j), lanes.load(b, i, j)
            aa, ab, bb = aa + u * u, ab + u * v, bb + v * v
        off[0, 0, i], off[1, 1, i] = lanes.total(aa), lanes.total(bb)
        off[0, 1, i] = off[1, 0, i] = lanes.total(ab)
        a[i, i], b[i, i] = diagonals[0, i], diagonals[1, i]


@compiled("UniTuple(f8, 3)(f8[:, ::1], f8[::1], f8[:, ::1])")
def third_sums(w: Floats, delta: Floats, lower: Floats) -> tuple[float, float, float]:
    """tr O³, Σ Oᵢⱼ³ and δᵀOδ for the off-diagonal O of W. `lower` is square, padded scratch."""
    m, cubes, weighted = len(w), 0.0, 0.0
    for i in range(len(lower)):
        row, source = lower[i], w[min(i, m - 1)]
        row[:] = 0.0
        along = 0.0
        for j in range(i if i < m else 0):
            row[j] = value = source[j]
            cubes, along = cubes + value * value * value, along + value * delta[j]
        weighted += along * delta[min(i, m - 1)]
    cycles = lanes.splat(0.0)
    for k in range(0, m, WIDTH):  # each triangle i > j > k once, four rows at a time in registers
        for i in range(k, m, 4):
            a = b = c = d = lanes.splat(0.0)
            for j in range(k, i + 4):
                path = lanes.load(lower, j, k)
                a, b = a + path * lower[i, j], b + path * lower[i + 1, j]
                c, d = c + path * lower[i + 2, j], d + path * lower[i + 3, j]
            cycles = cycles + a * lanes.load(lower, i, k) + b * lanes.load(lower, i + 1, k)
            cycles = cycles + c * lanes.load(lower, i + 2, k) + d * lanes.load(lower, i + 3, k)
    return 6 * lanes.total(cycles), 2 * cubes, 2 * weighted


@compiled("f8[:, ::1](f8[:, ::1], f8[::1], i8)")
def leading_block(w: Floats, lengths: Floats, count: int) -> Floats:
    """QWQᵀ for `count` orthonormal rows Q that nearly span the leading eigenvectors.

    Each starts as the row of W that has the most left of its squared length, so that repeated rows
    and equal eigenvalues do no harm, and then takes a step of power iteration.
    """
    m = len(w)
    basis, image, left = np.zeros((count, m)), np.empty(m), np.empty(m)
    block, floor = np.zeros((count, count)), 0.0
    for i in range(m):
        left[i], floor = lengths[i], floor + 1e-12 * lengths[i]
    for k in range(count):
        top, q = 0, basis[k]
        for i in range(m):
            top = i if left[i] > left[top] else top
        if not left[top] > floor:
            break
        for i in range(m):
            image[i] = w[top, i]
        for _ in range(2):
            for j in range(k):
                along = _dot(basis[j], image)
                for i in range(m):
                    image[i] -= along * basis[j, i]
            unit = 1 / math.sqrt(_dot(image, image) + 1e-300)
            for i in range(m):
                q[i] = image[i] * unit
            for i in range(m):
                image[i] = _dot(q, w[i])
        for j in range(k + 1):
            block[j, k] = block[k, j] = _dot(basis[j], image)
        for i in range(m):
            left[i] -= image[i] * image[i]
    return block


@lean
def _dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total
