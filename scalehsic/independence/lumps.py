"""Variables that mostly take one value, such as sparse counts. Their null is a few atoms."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from scalehsic.arrays import Floats
from scalehsic.engine.job import Job, State
from scalehsic.features.variables import Variable
from scalehsic.features.views import row_blocks
from scalehsic.nulls import atoms


def usual_point(variable: Variable) -> Floats | None:
    """The point that a good share of a sample has, if there is one."""
    if variable.wide:
        return None
    points = variable.block(variable.pool[:: -(-len(variable.pool) // 128)])
    first, run = np.sort(points[:, 0]), len(points) // 4
    if not (first[run:] == first[: len(first) - run]).any():
        return None
    distinct, counts = np.unique(points, axis=0, return_counts=True)
    return distinct[counts.argmax()] if counts.max() > run else None


def unusual_counts(job: Job, variables: Sequence[Variable]) -> Floats:
    """How many rows are unusual in both of each pair of variables. Without a lump, all are."""
    usual: list[Floats | None] = []
    for variable in variables:
        usual.append(usual_point(variable))
        if sum(point is None for point in usual) > len(variables) - 2:  # no pair can have two
            return np.full((len(variables), len(variables)), float(variable.m))
    blocks = row_blocks(job, variables, 1000)
    counts: Floats = job.fold("Counting", partial(_count, variables, usual), blocks)["counts"]
    return counts


def corrected(log_p: float, counts: Floats, m: int) -> float:
    """The smooth null's log p for two lumpy variables, corrected."""
    facts = log_p, counts[0, 1], counts[0, 0], counts[1, 1], m
    block, *others = (np.full((1, 1), float(fact)) for fact in facts)
    atoms.correct(block, *others)
    return float(block[0, 0])


def _count(variables: Sequence[Variable], usual: list[Floats | None], rows: slice) -> State:
    unusual = np.ones((len(variables), rows.stop - rows.start))
    for k, point in enumerate(usual):
        if point is not None:
            unusual[k] = (variables[k].block(rows) != point).any(axis=1)
    return {"counts": unusual @ unusual.T}
