"""Products with a table that is too wide for its covariance to be held."""

from functools import partial

import numpy as np

from scalehsic.arrays import Floats, cut
from scalehsic.engine.job import Job, State
from scalehsic.features.variables import Variable
from scalehsic.features.views import View, row_blocks
from scalehsic.kernels.gram import Points, panels
from scalehsic.kernels.maps import Coordinates

_PANELS_A_BLOCK = 64  # enough work to outweigh sending the weights to a worker


def as_it_is(x: Variable) -> View:
    """The view whose features are x's own scaled columns."""
    return View(x, Coordinates(np.zeros(x.d)), "exact")


def covariance_with(job: Job, x: Variable, y: View) -> tuple[Floats, Floats]:
    """The means of x's d columns, and their covariances with y's features, d × rank."""
    blocks = row_blocks(job, [x, y.variable], 2 * x.d * (y.rank + 100))
    sums = job.fold(f"Multiplying {x.name}", partial(_with_factor, x, y), blocks)
    centre = sums["products"][:, -1] / x.m
    return centre, (sums["products"][:, :-1] - np.outer(centre, sums["factor"])) / (x.m - 1)


def mean(job: Job, x: Variable) -> Floats:
    blocks = row_blocks(job, [x], 200 * x.d)
    sums: Floats = job.fold(f"Centring {x.name}", partial(_sums, x), blocks)["sums"]
    return sums / x.m


def covariance_times(job: Job, x: Variable, centre: Floats, axes: Floats) -> Floats:
    """Cov(x) @ axes, for axes of d × k and the columns' means in `centre`."""
    blocks = row_blocks(job, [x], 4 * x.d * (axes.shape[1] + 100))
    task = partial(_with_scores, x, axes, centre @ axes)
    products: Floats = job.fold(f"Multiplying {x.name}", task, blocks)["products"]
    return products / (x.m - 1)


def combined(job: Job, points: Points, weights: Floats) -> Floats:
    """pointsᵀ @ weights, for points of n × d and weights of n × k."""
    columns = panels(points.shape[1])
    groups = [columns[run] for run in cut(len(columns), _PANELS_A_BLOCK)]
    parts = job.collect("Combining rows", partial(_combine, points, weights), groups)
    return np.vstack([part["products"] for part in parts])


def _transposed(points: Points, weights: Floats, columns: list[slice] | None = None) -> Floats:
    return np.vstack([points[:, panel].T @ weights for panel in columns or panels(points.shape[1])])


def _sums(x: Variable, rows: slice) -> State:
    return {"sums": _transposed(x.block(rows), np.ones((rows.stop - rows.start, 1)))[:, 0]}


def _with_factor(x: Variable, y: View, rows: slice) -> State:
    factor = y.factor(rows).T
    products = _transposed(x.block(rows), np.c_[factor, np.ones(len(factor))])
    return {"products": products, "factor": factor.sum(axis=0)}


def _with_scores(x: Variable, axes: Floats, origin: Floats, rows: slice) -> State:
    points = x.block(rows)
    scores = sum((points[:, panel] @ axes[panel] for panel in panels(x.d)), -origin)
    return {"products": _transposed(points, scores)}


def _combine(points: Points, weights: Floats, columns: list[slice]) -> State:
    return {"products": _transposed(points, weights, columns)}
