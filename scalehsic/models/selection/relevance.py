"""Normalized HSIC of every column with a target or with some of the columns, out of core.

Each score is less its mean over all permutations, so that columns with many levels get no head
start. The scores are then cosines between trace-free Gram matrices. A column's factor is 0 where
its value is missing, so a column with few values scores little, and costs the others no rows.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from scalehsic.arrays import Floats, Indices, Singles, cut, run_sums
from scalehsic.engine.job import Job, State
from scalehsic.features.factor import PRODUCT_ROWS, Factor, condition
from scalehsic.features.mapped import Mapped
from scalehsic.features.nuisance import Nuisance
from scalehsic.features.sweeps import READ_ROWS
from scalehsic.features.views import View
from scalehsic.nulls.invariants import NORM, TRACE
from scalehsic.nulls.mixture import KERNEL
from scalehsic.screening.columns import Columns


@dataclass(frozen=True)
class Target:
    """The leading axes of y's factor, stored because every block of columns needs them."""

    values: Any  # axes × rows
    profile: Floats  # as `nulls.invariants` describes it

    def blocks(self) -> Iterator[Singles]:
        for rows in cut(self.values.shape[1], READ_ROWS):
            values = self.values[:, rows]
            yield from (values[:, run] for run in cut(values.shape[1], PRODUCT_ROWS))


def target_of(job: Job, view: View, model: Nuisance) -> Target | None:
    """y's factor less the nuisance model's fit, or None if nothing of it is left."""
    features = Mapped.of(view, None, None, view.rank)
    shape = len(features.origin), model.m
    if not shape[0]:
        return None
    values = job.array("target", shape, np.float32, (shape[0], min(model.m, READ_ROWS)))
    profile = job.fold("Factoring y", partial(_store, features, model, values), [0])["profile"]
    return Target(values, profile) if profile[NORM] > 0 else None


def factors_of(
    table: Columns, columns: Sequence[int] | Indices
) -> Iterator[tuple[Indices, Factor]]:
    """Some columns and their factor, in ascending runs that each lie in one block."""
    wanted = np.sort(columns)
    for block in np.unique(wanted // table.size).tolist():
        places = wanted[wanted // table.size == block]
        yield places, table.factor(block).take(places % table.size)


def with_target(job: Job, table: Columns, target: Target) -> Floats:
    """A score for each column, and 0 for those that were left out."""
    return _scores(job, "Scoring columns", table, target).ravel().astype(np.float64)


def with_columns(job: Job, table: Columns, columns: Sequence[int]) -> dict[int, Floats]:
    """For each of `columns`, its score with every column."""
    others = [factor for _, factor in factors_of(table, columns)]
    return dict(zip(sorted(columns), _scores(job, "Comparing columns", table, others), strict=True))


def _store(features: Mapped, model: Nuisance, values: Any, _: int) -> State:
    factor = condition(features, model)
    for rows, block in zip(cut(model.m, READ_ROWS), factor.blocks(READ_ROWS), strict=True):
        values[:, rows] = block.values
    return {"profile": factor.side.summary.profile[KERNEL, 0]}


def _scores(job: Job, label: str, table: Columns, others: Target | list[Factor]) -> Floats:
    parts = job.collect(label, partial(_block, table, others), range(table.blocks))
    return np.hstack([part["scores"] for part in parts])


def _kernel_blocks(factor: Factor) -> Iterator[Singles]:
    return (block.values[factor.part(KERNEL)] for block in factor.blocks())


def _block(table: Columns, others: Target | list[Factor], block: int) -> State:
    factor, m = table.factor(block), table.nuisance.m
    if isinstance(others, Target):
        rights, profiles = others.blocks(), others.profile[None]
        ranks = np.array(others.values.shape[:1])
    else:
        rights = map(np.vstack, zip(*map(_kernel_blocks, others), strict=True))
        ranks = np.concatenate([other.features.rank[KERNEL] for other in others])
        profiles = np.vstack([other.side.summary.profile[KERNEL] for other in others])
    cross = np.zeros(())
    for left, right in zip(_kernel_blocks(factor), rights, strict=True):
        cross = cross + np.float64(right @ left.T)
    own = factor.side.summary.profile[KERNEL]
    t = run_sums(run_sums(np.square(cross), ranks).T, factor.features.rank[KERNEL]).T
    t /= np.outer(profiles[:, NORM], own[:, NORM]) + 1e-300
    t -= np.outer(profiles[:, TRACE], own[:, TRACE]) / (m - 1)
    lengths = [np.sqrt((1 - each[:, TRACE] ** 2 / (m - 1)).clip(1e-6)) for each in (profiles, own)]
    return {"scores": np.float32((t / np.outer(*lengths)).clip(-1, 1) * (own[:, NORM] > 0))}
