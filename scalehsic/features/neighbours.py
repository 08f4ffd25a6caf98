"""How much of a residual is still a function of the covariates.

No regression follows every function. What it misses in two variables can look like dependence
between them. It shows as a likeness between rows whose covariates are nearest to each other.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from scalehsic.arrays import Floats, Indices, run_sums, singles

_COUNT = 6  # neighbours of each row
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

    averaging: Any  # a sparse rows × rows matrix that gives each row the mean of its neighbours
    chance: float  # the likeness of pure noise, which the regression makes negative
    covariates: int

    @classmethod
    def of(
        cls, points: Floats, groups: NDArray[np.int32], shares: Floats, basis: Floats
    ) -> "Neighbours":
        """For rows × covariates, each row's group and share of it, and an orthonormal basis of
        the regression (terms × rows).
        """
        from scipy.sparse import csr_array
        from scipy.spatial import KDTree

        n, count = len(points), min(_COUNT, len(points) - 1)
        apart = np.column_stack([points, 100.0 * groups]) if groups.any() else points
        near = np.asarray(KDTree(apart).query(apart, count + 1, eps=0.5)[1])
        own = near == np.arange(n)[:, None]  # among equal points, a row need not come first
        own[:, -1] |= ~own.any(axis=1)
        near = near[~own].reshape(n, count)
        weights = singles(groups[near] == groups[:, None]) / count
        averaging = csr_array((weights.ravel(), near.ravel(), count * np.arange(n + 1)), (n, n))
        fitted = np.vdot(basis.T, averaging @ basis.T) + shares @ weights.sum(axis=1)
        free = max(n - np.vdot(basis, basis) - shares.sum(), 1)
        return cls(averaging, -float(fitted / free), points.shape[1])

    @property
    def rows(self) -> slice:
        return slice(0, self.averaging.shape[0])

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
        products = run_sums(residuals * (self.averaging @ residuals.T).T, lengths)
        squares = run_sums(np.vecdot(residuals, residuals), lengths) + 1e-30
        found = products.sum(axis=1) / squares - self.chance
        error = np.sqrt(2 * np.vecdot(products, products)) / squares
        return np.where((found > _SURE * error) & (error > 0), found / (1 - self.chance), 0.0)

    def leftover(self, residuals: NDArray[Any], lengths: Indices) -> Floats:
        """A cautious guess at the share of their variance that the covariates still explain."""
        return np.minimum(self.likeness(residuals, lengths) * (1 + _GROWTH * self.covariates), 1.0)
