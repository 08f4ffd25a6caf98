"""A variable of any width as a source of features: the leading axes of its feature map."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from scalehsic import specs
from scalehsic.arrays import Floats, Indices, cut
from scalehsic.features.complete import Kept
from scalehsic.features.factor import Features
from scalehsic.features.variables import Variable
from scalehsic.features.views import View
from scalehsic.kernels.gram import Points

SKETCH = specs.Cholesky(tolerance=1e-5, max_rank=128)  # enough for a factor's leading axes
AXES = 64  # the most that are kept
_LEAST_VARIANCE = 1e-4  # of an axis that is kept, as a share of the first one's
_SAMPLE = 2048  # rows from which the axes are found
_COUNTED_ROWS = 40  # on more rows than this, the number of permutations is no limit


@dataclass(frozen=True)
class Mapped:
    """A `FeatureSource` of one variable, on the rows that it shares with another."""

    view: View
    axes: Floats  # the map's rank × the axes kept
    origin: Floats  # the axes' rough means
    dominant: Floats | None  # the point that most rows have, if there is one
    shared: Kept | None  # the rows that both variables have, if that is not all
    log_floor: Floats
    spectrum: Floats  # each axis's variance
    unit: float  # the kernel's centred Gram matrix is this times that of the axes

    @classmethod
    def of(
        cls, view: View, dominant: Floats | None, shared: Kept | None, axes: int = AXES
    ) -> "Mapped":
        variable = view.variable
        sample = view.factor(variable.sample(_SAMPLE, 0))
        if dominant is not None and variable.m > _SAMPLE and view.landmarks is not None:
            sample = np.hstack([sample, view.factor(np.sort(view.landmarks))])  # rare values too
        mean = sample.mean(axis=1)
        spectrum, vectors = np.linalg.eigh(np.atleast_2d(np.cov(sample)))
        unit = max(spectrum[-1], 1e-24)
        kept = np.flatnonzero(spectrum > max(_LEAST_VARIANCE * unit, 1e-24))[: -axes - 1 : -1]
        weights, floor = vectors[:, kept] / math.sqrt(unit), np.array([_log_floor(variable)])
        facts = floor, spectrum[kept] / unit, unit
        return cls(view, weights, mean @ weights, dominant, shared, *facts)

    @property
    def rank(self) -> Indices:
        return np.array([[self.axes.shape[1]], [0]])

    @property
    def emphasis(self) -> Floats:
        return np.ones(self.axes.shape[1])

    @property
    def tilts(self) -> Indices:
        return np.full(self.axes.shape[1], -1)

    def take(self, variables: Indices) -> "Mapped":
        return self

    def read(self, rows: slice, step: int) -> Iterator[Features]:
        variable, n = self.view.variable, rows.stop - rows.start
        own, among = (
            (np.ones(n, bool), rows) if variable.kept is None else variable.kept.within(rows)
        )
        present = own if self.shared is None else self.shared.within(rows)[0]
        values, unusual = np.zeros((len(self.origin), n), np.float32), None
        if own.any():
            values[:, own] = (self.view.along(self.axes, among) - self.origin).T
        if self.dominant is not None:
            unusual = np.zeros((1, n), np.float32)
            unusual[0, own] = is_unusual(variable.block(among), self.dominant)
            unusual *= present
        values *= present
        for run in cut(n, step):
            gaps = None if present[run].all() else present[None, run]
            marks = None if unusual is None else unusual[:, run].copy()
            yield Features(values[:, run].copy(), gaps, marks, None)


def dominant_point(variable: Variable) -> Floats | None:
    """The point that a good share of a sample has, if there is one."""
    if variable.wide:
        return None
    points = variable.block(variable.pool[:: -(-len(variable.pool) // 128)])
    first, run = np.sort(points[:, 0]), len(points) // 4
    if not (first[run:] == first[: len(first) - run]).any():
        return None
    distinct, counts = np.unique(points, axis=0, return_counts=True)
    return distinct[counts.argmax()] if counts.max() > run else None


def is_unusual(points: Points, dominant: Floats) -> Indices:
    return np.asarray((points != dominant).any(axis=1))


def _log_floor(variable: Variable) -> float:
    if variable.m > _COUNTED_ROWS or variable.wide:
        return -math.inf
    ties = np.unique(variable.block(slice(0, variable.m)), axis=0, return_counts=True)[1]
    return min(sum(map(math.lgamma, ties + 1)) - math.lgamma(variable.m + 1) + math.log(2), 0.0)
