"""Numeric covariates as regressors: smooth functions of each one, and of them together."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from scalehsic import specs
from scalehsic.arrays import Floats, Indices
from scalehsic.kernels.gram import Form, fill_gram, median_distance
from scalehsic.native.jit import compiled
from scalehsic.native.lanes import padded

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
        ordered = np.sort(sample.T)
        low, centre, high = _quantiles(ordered, np.array([0.16, 0.5, 0.84]))
        spread = np.where(high > low, (high - low) / 2, ordered.std(axis=1) + 1e-300)
        count = min(_KNOTS_A_CUBE_ROOT * free ** (1 / 3) / d**0.5, _MOST_KNOTS, free / (4 * d) - 2)
        knots = [_knots((ordered[j] - centre[j]) / spread[j], int(count)) for j in range(d)]
        bumps = _bump_centres((sample - centre) / spread, m, free) if d > 1 else sample[:0]
        width = _BUMP_WIDTH * median_distance(bumps, d) if len(bumps) > 1 else 1.0
        narrow = min(1, _WIDE_BUMPS / max(len(bumps), 1)) ** (1 / d) if d <= _FINE_UP_TO else 1
        largest = np.argsort(-group_sizes, kind="stable")[:_OWN_SLOPE_GROUPS]
        sloped = largest[(group_sizes[largest] >= _OWN_SLOPE_ROWS * d) & (len(group_sizes) > 1)]
        return cls(centre, spread, knots, bumps, (width, narrow * width), sloped)

    def standardised(self, covariates: Floats) -> Floats:
        standard: Floats = (covariates - self.centre) / self.spread
        return standard

    def compressed(self, covariates: Floats) -> Floats:
        """Standardised covariates whose tails are drawn in, for measuring distances."""
        return _compress(self.standardised(covariates))

    def terms(self, covariates: Floats, groups: NDArray[np.int32] | None) -> Floats:
        """The regressors (terms × rows) at some rows of covariates."""
        (n, d), standard = covariates.shape, self.standardised(covariates)
        sloped = () if groups is None else self.sloped
        degrees = np.arange(1, 5 if d == 1 else 2)[:, None, None]  # of a group's own curve
        splines = [len(knots[4:]) for knots in self.knots]
        terms = padded(d + sum(splines) + len(self.bumps) + len(sloped) * len(degrees) * d, n)
        terms[:d, :n], first = standard.T, d
        for line, knots, count in zip(terms, self.knots, splines, strict=False):
            if count:
                _fill_splines(line[:n], knots, terms[first : first + count])
            first += count
        points = _compress(standard) if len(self.bumps) or len(sloped) else standard
        by_width = self.bumps[:_WIDE_BUMPS], self.bumps[_WIDE_BUMPS:]
        for centres, width in zip(by_width, self.widths, strict=True):
            if count := len(centres):
                form = Form(specs.Gaussian(width), d)
                fill_gram(form, centres, points, 0.0, terms[first : first + count])
            first += count
        if len(sloped):
            curves = (points.T**degrees).reshape(-1, n)
            for group in sloped:
                np.multiply(curves, groups == group, out=terms[first : first + len(curves), :n])
                first += len(curves)
        return terms[:, :n]


def region_centres(points: Floats, rows: float) -> Floats:
    """Centres that split some compressed covariates into as many regions as `rows` can fill.

    k-means makes the regions in the tails narrow.
    """
    points = _distinct(points)
    count = int(np.clip(rows / ROWS_A_CELL, 1, min(_MOST_CELLS, len(points))))
    centres = points[(2 * np.arange(count) + 1) * len(points) // (2 * count)]
    for _ in range(4):
        regions = nearest(points, centres)
        sums = np.column_stack([np.bincount(regions, column, count) for column in points.T])
        centres = sums / np.bincount(regions, minlength=count).clip(1)[:, None]
    return centres


def nearest(points: Floats, centres: Floats) -> Indices:
    """The number of each point's nearest centre."""
    return _nearest(np.ascontiguousarray(points.T), centres)


@compiled("i8[::1](f8[:, ::1], f8[:, ::1])")
def _nearest(columns: Floats, centres: Floats) -> Indices:
    n = columns.shape[1]
    best, least, squares = np.zeros(n, np.int64), np.full(n, np.inf), np.empty(n)
    for c in range(len(centres)):
        squares[:] = 0.0
        for j in range(len(columns)):
            column, centre = columns[j], centres[c, j]
            for i in range(n):
                squares[i] += (column[i] - centre) ** 2
        for i in range(n):
            best[i] = c if squares[i] < least[i] else best[i]
            least[i] = squares[i] if squares[i] < least[i] else least[i]
    return best


def _compress(standard: Floats) -> Floats:
    return np.asarray(3 * np.arcsinh(standard / 3))


def _quantiles(ordered: Floats, shares: Floats) -> Floats:
    """Shares × covariates, from each covariate's sorted values."""
    places = np.arange(ordered.shape[1])
    return np.column_stack([np.interp(shares * places[-1], places, each) for each in ordered])


def _distinct(points: Floats) -> Floats:
    """`np.unique(points, axis=0)`, which takes several times as long."""
    points = points[np.lexsort(points.T[::-1])] if points.shape[1] > 1 else np.sort(points, axis=0)
    return np.asarray(points[np.r_[True, (points[1:] != points[:-1]).any(axis=1)]])


def _bump_centres(standard: Floats, m: int, free: int) -> Floats:
    points, most = _distinct(_compress(standard)), max(_LEAST_BUMPS, _BUMP_ENTRIES / m)
    count = min(free / _ROWS_A_BUMP, _BUMPS_A_ROOT * math.sqrt(free), most, _MOST_BUMPS)
    return points[np.random.default_rng(0).permutation(len(points))[: int(count)]]


def _knots(ordered: Floats, count: int) -> Floats:
    """Knots halfway between even in rank and even in value, since the tails need theirs too."""
    if np.count_nonzero(np.diff(ordered)) < 2 or count < 2:
        return np.empty(0)
    drawn = _compress(ordered)
    place = np.linspace(0, 1, len(ordered)) + (drawn - drawn[0]) / (drawn[-1] - drawn[0])
    knots = np.unique(np.interp(np.linspace(0, 2, count), place, ordered))
    return np.concatenate([knots[[0, 0, 0]], knots, knots[[-1, -1, -1]]])


@compiled("void(f8[::1], f8[::1], f8[:, ::1])")
def _fill_splines(values: Floats, knots: Floats, out: Floats) -> None:
    """Cubic B-splines by de Boor's recursion, level beyond the knots.

    SciPy's design matrix has the same entries, and takes ten times as long to make dense.
    """
    out[:] = 0.0
    heights = np.empty(4)
    for i in range(len(values)):
        x, span, length = min(max(values[i], knots[0]), knots[-1]), 3, len(out) - 3
        while length > 1:  # the last of the inner knots that is not above x
            half = length // 2
            span, length = span + half * (knots[span + half] <= x), length - half
        heights[0] = 1.0
        for degree in range(1, 4):
            carried = 0.0
            for k in range(degree):
                left, right = knots[span + k + 1 - degree], knots[span + k + 1]
                share = heights[k] / (right - left)
                heights[k], carried = carried + (right - x) * share, (x - left) * share
            heights[degree] = carried
        for k in range(4):
            out[span - 3 + k, i] = heights[k]
