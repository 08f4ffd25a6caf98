"""How much of a residual is still a function of the covariates.

No regression follows every function. What it misses in two variables can look like dependence
between them. It shows as a likeness between rows whose covariates are nearest to each other.
"""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from scalehsic.arrays import Floats, Indices, Singles, run_sums, starts_of
from scalehsic.native.jit import compiled

_COUNT = 6  # neighbours of each row
_APART = 100.0  # the distance between groups, beside covariates whose spread is about 1
# Standard errors by which a likeness must pass what chance gives: on all the rows, and in one cell
# beyond the largest that so many cells would show. A false alarm costs little, since a pair loses
# evidence only if both its variables raise one.
_SURE, _SURE_IN_A_CELL = 2.0, 0.5
# Two rare counts that meet are no evidence, so a standard error allows for this share of the
# products' own spread. All of it would let a large leftover hide itself.
_OWN_SPREAD = 0.4
# Where a count is always 0, its residual is the fit's own noise, which is smooth but harmless. So
# a cell's variance is taken to be at least this share of the average.
_QUIETEST = 0.2
# Among more covariates the neighbours are further off, and show a smaller share of what is left.
_GROWTH = 0.25
# From this many covariates on, neighbours can miss a leftover that matters: this much for each, up
# to the last number. Set on the interacting covariates of `benchmarks/conditional_tables.py`.
_MANY, _UNSEEN, _MOST_UNSEEN = 4, 0.007, 0.1
_UNSEEN_IF_TALL = 0.003  # with fewer, once the test has more rows to go on than the neighbours have


@dataclass(frozen=True)
class Neighbours:
    ROWS: ClassVar[int] = 2**15  # the first rows of the table, among which neighbours are found

    order: NDArray[np.uint16]  # of those rows, by cell
    ends: Indices  # of the cells, in that order
    near: NDArray[np.uint16]  # rows × _COUNT. A row that has fewer gets the number after the last
    chance: Floats  # in each cell, the likeness of pure noise, which the regression makes negative
    covariates: int

    @classmethod
    def of(
        cls,
        points: Floats,
        groups: NDArray[Any],
        cells: NDArray[Any],
        shares: Floats,
        basis: Singles,
    ) -> "Neighbours":
        """For rows × covariates, each row's group, cell and share of its group, and an orthonormal
        basis of the regression (terms × rows).
        """
        n, order = len(points), np.argsort(cells, kind="stable").astype(np.uint16)
        points, groups, shares = points[order], groups[order], shares[order]
        if points.shape[1] == 1:
            found = _along_a_line(points[:, 0] + _APART * groups)
        else:
            found = _in_space(np.c_[points, _APART * groups] if groups.any() else points)
        alike = np.append(groups, -1)[found] == groups[:, None]
        near, sizes = np.where(alike, found, n).astype(np.uint16), np.bincount(cells)
        sizes, axes = sizes[sizes > 0], np.array([len(basis)])
        ends = starts_of(sizes)
        fitted, squares, _ = _products(basis, axes, order, ends, near)[:, 0]
        fitted += run_sums(shares * alike.mean(axis=1), sizes)
        freedom = sizes - squares - run_sums(shares, sizes)
        return cls(order, ends, near, -fitted / freedom.clip(1), points.shape[1])

    @property
    def rows(self) -> slice:
        return slice(0, len(self.near))

    @property
    def unseen(self) -> float:
        """The share of a residual that may be a function of the covariates, and yet not show."""
        if self.covariates >= _MANY:
            return min(_UNSEEN * self.covariates, _MOST_UNSEEN)
        return _UNSEEN_IF_TALL if self.rows.stop == self.ROWS else 0.0

    def likeness(self, residuals: NDArray[Any], lengths: Indices) -> Floats:
        """For runs of axes (× the first rows), their correlation with their neighbours' mean.

        It is 0 unless it is surely more than chance, on the whole or in some cells. A regression
        often misses only where rows are sparse, and the rest of the rows would hide that.
        """
        values = np.ascontiguousarray(residuals, np.float32)
        layout = map(np.array, (self.order, self.ends, self.near))  # numba wants them writable
        products, squares, variances = _products(values, lengths, *layout)
        excess = (products - self.chance * squares) / (1 - self.chance)
        whole, least = excess.sum(axis=1), math.sqrt(2 * math.log(len(self.chance)))
        whole *= whole > _SURE * np.sqrt(variance := variances.sum(axis=1))
        shares = np.diff(self.ends) / len(self.near)
        variances = np.maximum(variances, _QUIETEST * np.outer(variance, shares))
        excess *= excess > max(least + _SURE_IN_A_CELL, _SURE) * np.sqrt(variances)
        return np.asarray(np.maximum(whole, excess.sum(axis=1)) / (squares.sum(axis=1) + 1e-300))

    def leftover(self, residuals: NDArray[Any], lengths: Indices) -> Floats:
        """A cautious guess at the share of their variance that the covariates still explain."""
        return np.minimum(self.likeness(residuals, lengths) * (1 + _GROWTH * self.covariates), 1.0)


def _along_a_line(places: Floats) -> Indices:
    """The rows on either side of each row, in the order of their places."""
    # Equal values are shuffled. In their own order they would be alike in any series.
    n, half = len(places), _COUNT // 2
    order = np.argsort(places + 1e-9 * np.random.default_rng(0).random(n))
    line, near = np.r_[[n] * half, order, [n] * half], np.empty((n, _COUNT), np.int64)
    near[order] = line[np.arange(n)[:, None] + np.delete(np.arange(_COUNT + 1), half)]
    return near


def _in_space(points: Floats) -> Indices:
    from scipy.spatial import KDTree

    near = np.asarray(KDTree(points).query(points, _COUNT + 1, eps=0.5)[1])
    own = near == np.arange(len(near))[:, None]  # among equal points, a row need not come first
    own[:, -1] |= ~own.any(axis=1)
    return np.reshape(near[~own], (-1, _COUNT))


@compiled("f8[:, :, ::1](f4[:, ::1], i8[::1], u2[::1], i8[::1], u2[:, ::1])")
def _products(values: Singles, lengths: Indices, order: Any, ends: Indices, near: Any) -> Floats:
    """For each run of axes and each cell: the sum of the rows' products with their neighbours'
    mean, the sum of their squares, and the first sum's variance if they are noise.
    """
    n, first, sums = len(near), 0, np.zeros((3, len(lengths), len(ends) - 1))
    axis = np.zeros(n + 1, np.float32)
    for run in range(len(lengths)):
        for k in range(first, first + lengths[run]):
            for i in range(n):
                axis[i] = values[k, order[i]]
            for c in range(len(ends) - 1):
                total = spread = squares = 0.0
                for i in range(np.uint64(ends[c]), np.uint64(ends[c + 1])):
                    around = np.float32(0.0)
                    for j in range(_COUNT):
                        around += axis[near[i, j]]
                    product, squares = axis[i] * around / _COUNT, squares + axis[i] * axis[i]
                    total, spread = total + product, spread + product * product
                even = squares * squares / (_COUNT * (ends[c + 1] - ends[c]))
                sums[0, run, c] += total
                sums[1, run, c] += squares
                sums[2, run, c] += 2 * max(even, _OWN_SPREAD * spread)
        first += lengths[run]
    return sums
