"""How much of a residual is still a function of the covariates.

No regression follows every function. What it misses in two variables can look like dependence
between them. It shows as a likeness between rows whose covariates are nearest to each other.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from scalehsic.arrays import Floats, Indices, Singles
from scalehsic.native.jit import compiled

_COUNT = 6  # neighbours of each row
_APART = 100.0  # the distance between groups, beside covariates whose spread is about 1
_SURE = 2.5  # standard errors by which a likeness must pass what chance gives
# Among more covariates the neighbours are further off, and show a smaller share of what is left.
_GROWTH = 0.25
# From this many covariates on, neighbours can miss a leftover that matters: this much for each, up
# to the last number. Set on the interacting covariates of `benchmarks/conditional_tables.py`.
_MANY, _UNSEEN, _MOST_UNSEEN = 4, 0.007, 0.1
_UNSEEN_IF_TALL = 0.003  # with fewer, once the test has more rows to go on than the neighbours have


@dataclass(frozen=True)
class Neighbours:
    ROWS: ClassVar[int] = 8192  # the first rows of the table, among which neighbours are found

    near: NDArray[np.uint16]  # rows × _COUNT. A row that has fewer gets the number after the last
    chance: float  # the likeness of pure noise, which the regression makes negative
    covariates: int

    @classmethod
    def of(
        cls, points: Floats, groups: NDArray[np.int32], shares: Floats, basis: Floats
    ) -> "Neighbours":
        """For rows × covariates, each row's group and share of it, and an orthonormal basis of
        the regression (terms × rows).
        """
        n = len(points)
        if points.shape[1] == 1:
            found = _along_a_line(points[:, 0] + _APART * groups)
        else:
            found = _in_space(np.c_[points, _APART * groups] if groups.any() else points)
        alike = np.append(groups, -1)[found] == groups[:, None]
        near = np.where(alike, found, n).astype(np.uint16)
        fitted, _, squares = _products(
            np.ascontiguousarray(basis, np.float32), np.array([len(basis)]), near
        )[:, 0]
        fitted += (shares @ alike).sum() / _COUNT
        return cls(near, -float(fitted / max(n - squares - shares.sum(), 1)), points.shape[1])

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

        It is 0 unless it is surely more than chance.
        """
        values, near = np.ascontiguousarray(residuals, np.float32), np.array(self.near)
        products, variance, squares = _products(values, lengths, near)
        found = products / (squares + 1e-300) - self.chance
        error = np.sqrt(2 * variance) / (squares + 1e-300)
        return np.where((found > _SURE * error) & (error > 0), found / (1 - self.chance), 0.0)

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


@compiled("f8[:, ::1](f4[:, ::1], i8[::1], u2[:, ::1])")
def _products(values: Singles, lengths: Indices, near: NDArray[np.uint16]) -> Floats:
    """Three sums over the rows for each run of axes: of a row's product with its neighbours' mean,
    of that product's square, and of the row's own square.
    """
    n, first, sums = len(near), 0, np.zeros((3, len(lengths)))
    axis, products = np.zeros(n + 1, np.float32), np.empty(n, np.float32)
    for run in range(len(lengths)):
        products[:] = 0.0
        total = variance = squares = 0.0
        for k in range(first, first + lengths[run]):
            for i in range(n):
                axis[i] = values[k, i]
                squares += np.float64(axis[i]) ** 2
            for i in range(n):
                around = np.float32(0.0)
                for j in range(_COUNT):
                    around += axis[near[i, j]]
                products[i] += axis[i] * around
        for i in range(n):
            total, variance = total + products[i], variance + np.float64(products[i]) ** 2
        sums[0, run], sums[1, run], sums[2, run] = total / _COUNT, variance / _COUNT**2, squares
        first += lengths[run]
    return sums
