"""Numeric covariates as regressors: smooth functions of each one, and of them together."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scalehsic import specs
from scalehsic.arrays import Floats
from scalehsic.kernels.gram import Form, gram, median_distance

SAMPLE = 2**14  # rows from which knots, centres and cells are placed
# The sizes below grow with the rows, so that the bias of what the regressors miss stays under the
# noise. They were set on the tables of `benchmarks/conditional_tables.py`.
_KNOTS_A_CUBE_ROOT, _MOST_KNOTS = 3, 100
_BUMPS_A_ROOT, _ROWS_A_BUMP = 4, 8
_BUMP_ENTRIES, _LEAST_BUMPS, _MOST_BUMPS = 2e7, 200, 500  # a tall table affords fewer
_BUMP_WIDTH = 0.8  # of the median distance between centres
# Among so few covariates, bumps past this many would be alike, and so are made narrower.
_FINE_UP_TO, _WIDE_BUMPS = 3, 48
_OWN_SLOPE_ROWS, _OWN_SLOPE_GROUPS = 40, 32  # groups this large get their own curve, up to so many
ROWS_A_CELL, _MOST_CELLS = 20, 32


@dataclass(frozen=True)
class Basis:
    """B-splines of each covariate, Gaussian bumps for their interactions, and curves by group."""

    centre: Floats
    spread: Floats
    knots: list[Floats]  # empty for a covariate of two values, which needs only its line
    bumps: Floats  # their centres × covariates, in the units of `compressed`
    widths: tuple[float, float]  # of the first _WIDE_BUMPS, and of the rest
    sloped: NDArray[np.intp]  # the groups that have curves of their own

    @classmethod
    def fit(cls, sample: Floats, m: int, group_sizes: NDArray[np.intp]) -> "Basis":
        """From a sample of the covariates' m rows, and the rows in each group."""
        free, d = m - len(group_sizes), sample.shape[1]
        low, centre, high = np.quantile(sample, [0.16, 0.5, 0.84], axis=0)
        spread = np.where(high > low, (high - low) / 2, sample.std(axis=0) + 1e-300)
        count = min(_KNOTS_A_CUBE_ROOT * free ** (1 / 3) / d**0.5, _MOST_KNOTS, free / (4 * d) - 2)
        knots = [_knots(column, int(count)) for column in ((sample - centre) / spread).T]
        points = np.unique(_compress((sample - centre) / spread), axis=0)
        most = np.clip(_BUMP_ENTRIES / m, _LEAST_BUMPS, _MOST_BUMPS)
        count = min(free / _ROWS_A_BUMP, _BUMPS_A_ROOT * math.sqrt(free), most) if d > 1 else 0
        bumps = points[np.random.default_rng(0).permutation(len(points))[: int(count)]]
        width = _BUMP_WIDTH * median_distance(bumps, d) if len(bumps) > 1 else 1.0
        largest = np.argsort(-group_sizes, kind="stable")[
            : _OWN_SLOPE_GROUPS * (len(group_sizes) > 1)
        ]
        sloped = largest[group_sizes[largest] >= _OWN_SLOPE_ROWS * d]
        narrow = min(1, _WIDE_BUMPS / max(len(bumps), 1)) ** (1 / d) if d <= _FINE_UP_TO else 1
        return cls(centre, spread, knots, bumps, (width, narrow * width), sloped)

    def standardised(self, covariates: Floats) -> Floats:
        standard: Floats = (covariates - self.centre) / self.spread
        return standard

    def compressed(self, covariates: Floats) -> Floats:
        """Standardised covariates whose tails are drawn in, for measuring distances."""
        return _compress(self.standardised(covariates))

    def terms(self, covariates: Floats, groups: NDArray[np.int32] | None) -> Floats:
        """The regressors (terms × rows) at some rows of covariates."""
        from scipy.interpolate import BSpline

        standard = self.standardised(covariates)
        terms, points = [standard.T], _compress(standard)
        for column, knots in zip(standard.T, self.knots, strict=True):
            if len(knots):
                inside = column.clip(knots[0], knots[-1])
                terms.append(BSpline.design_matrix(inside, knots, 3, True).toarray().T)
        for centres, width in zip(np.split(self.bumps, [_WIDE_BUMPS]), self.widths, strict=True):
            if len(centres):
                terms.append(gram(Form(specs.Gaussian(width), points.shape[1]), centres, points))
        if groups is not None and len(self.sloped):
            degrees = np.arange(1, 5 if points.shape[1] == 1 else 2)[:, None, None]
            curves = (points.T**degrees).reshape(-1, len(points))
            terms += [curves * (groups == group) for group in self.sloped]
        return np.vstack(terms)


@dataclass(frozen=True)
class Regions:
    """A split of the covariates' space, in which each row belongs to the nearest centre."""

    basis: Basis
    centres: Floats

    @classmethod
    def fit(cls, basis: Basis, sample: Floats, rows: float) -> "Regions":
        """As many regions as `rows` can fill. k-means makes those in the tails narrow."""
        points = np.unique(basis.compressed(sample), axis=0)
        count = int(np.clip(rows / ROWS_A_CELL, 1, min(_MOST_CELLS, len(points))))
        regions = cls(basis, points[(2 * np.arange(count) + 1) * len(points) // (2 * count)])
        for _ in range(4):
            members = regions._nearest(points) == np.arange(count)[:, None]
            regions = cls(basis, members @ points / members.sum(axis=1, keepdims=True).clip(1))
        return regions

    def __call__(self, covariates: Floats) -> NDArray[np.intp]:
        return np.asarray(self._nearest(self.basis.compressed(covariates)))

    def _nearest(self, points: Floats) -> Any:
        return (points @ self.centres.T - np.vecdot(self.centres, self.centres) / 2).argmax(axis=1)


def _compress(standard: Floats) -> Floats:
    return np.asarray(3 * np.arcsinh(standard / 3))


def _knots(column: Floats, count: int) -> Floats:
    """Knots halfway between even in rank and even in value, since the tails need theirs too."""
    values = np.sort(column)
    if len(np.unique(values)) <= 2 or count < 2:
        return np.empty(0)
    drawn = _compress(values)
    place = np.linspace(0, 1, len(values)) + (drawn - drawn[0]) / (drawn[-1] - drawn[0])
    knots = np.unique(np.interp(np.linspace(0, 2, count), place, values))
    return np.pad(knots, 3, mode="edge")
