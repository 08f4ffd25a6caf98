"""Counting the rows on which variables lack their dominant value, as sparse counts lack 0."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from scalehsic.arrays import Floats
from scalehsic.engine.job import Job, State
from scalehsic.features.mapped import dominant_point, is_unusual
from scalehsic.features.variables import Variable
from scalehsic.features.views import row_blocks


def unusual_counts(job: Job, variables: Sequence[Variable]) -> Floats:
    """For each pair of variables, how many rows are unusual in both.

    Every row of a variable that has no dominant value is unusual.
    """
    points: list[Floats | None] = []
    for variable in variables:
        points.append(dominant_point(variable))
        if sum(point is None for point in points) > len(variables) - 2:  # no pair can have two
            return np.full((len(variables), len(variables)), float(variables[0].m))
    blocks = row_blocks(job, variables, 1000)
    counts: Floats = job.fold("Counting", partial(_count, variables, points), blocks)["counts"]
    return counts


def _count(variables: Sequence[Variable], points: list[Floats | None], rows: slice) -> State:
    unusual = np.ones((len(variables), rows.stop - rows.start))
    for k, point in enumerate(points):
        if point is not None:
            unusual[k] = is_unusual(variables[k].block(rows), point)
    return {"counts": unusual @ unusual.T}
