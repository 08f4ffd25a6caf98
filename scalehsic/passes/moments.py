"""One pass that streams several views' factors into their moments."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from scalehsic.core import maps
from scalehsic.core.kernels import Floats, diagonal
from scalehsic.core.moments import Moments
from scalehsic.engine.job import Job, State
from scalehsic.passes.views import (
    View,
    flops,
    require_memory,
    row_blocks,
    stacks,
    working_memory,
)

FLOPS = 4e10  # a core's usual rate, for estimates


@dataclass(frozen=True)
class Folds:
    """A split of m rows into `count` equal folds: at random, or into runs for serial rows."""

    count: int
    m: int
    contiguous: bool = False
    seed: int = 0

    def of(self, stride: slice) -> Any:
        """The fold of each row of one of the strides that `stacks` yields."""
        rows = np.arange(stride.start, stride.stop)
        if self.contiguous:
            return rows * self.count // self.m
        return np.random.default_rng([self.seed, stride.start]).permutation(rows) % self.count


def expect(job: Job, views: Sequence[View], times: float = 1.0) -> None:
    """Announce `times` passes over the views. A task does so once, before its heavy work."""
    variables = [view.variable for view in views]
    job.expect(
        variables[0].m * flops(views) / FLOPS * times,
        method=", ".join(dict.fromkeys(view.method for view in views)),
        blocks=len(row_blocks(job, variables, flops(views))),
        memory=working_memory(views),
    )


def moments(job: Job, views: Sequence[View]) -> tuple[Moments, Floats]:
    """The moments of all rows, and each view's residual trace: that of K − FᵀF, or 0 if unknown."""
    (total,), residuals = fold_moments(job, views, None)
    return total, residuals


def fold_moments(
    job: Job, views: Sequence[View], folds: Folds | None
) -> tuple[list[Moments], Floats]:
    """The moments of each fold, and the residual traces over all rows."""
    ranks, count = tuple(view.rank for view in views), folds.count if folds else 1
    require_memory(job, working_memory(views, 2 * count), f"A total rank of {sum(ranks):,}")
    blocks = row_blocks(job, [view.variable for view in views], flops(views))
    state = job.fold("Summing features", partial(_block, views, folds), blocks)
    total = state["products"].sum(axis=0)
    residuals = np.zeros(len(views))
    for k, view in enumerate(views):
        if isinstance(view.features, maps.Landmarks):
            origin, sums = view.features.origin, total[-1, Moments(ranks, total).span(k)]
            explained = total[-1, sum(ranks) + k] + origin @ (2 * sums + total[-1, -1] * origin)
            rounding = (2e-7 if _single(views) else 1e-14) * state["traces"][k]
            residuals[k] = max(state["traces"][k] - explained, 0.0) + rounding
    return [Moments(ranks, products) for products in state["products"]], residuals


def _single(views: Sequence[View]) -> bool:
    return all(view.single for view in views) and not all(view.precise for view in views)


def _block(views: Sequence[View], folds: Folds | None, rows: slice) -> State:
    size = sum(view.rank for view in views) + len(views) + 1
    products = np.zeros((folds.count if folds else 1, size, size))
    for stride, stack in stacks(views, rows, np.float32 if _single(views) else np.float64):
        if folds is None:
            products[0] += stack @ stack.T
            continue
        assert isinstance(stride, slice)
        labels = folds.of(stride)
        for fold in np.unique(labels):
            part = stack.compress(labels == fold, axis=1)
            products[fold] += part @ part.T
    return {"products": products, "traces": np.array([_trace(view, rows) for view in views])}


def _trace(view: View, rows: slice) -> float:
    form = view.variable.form
    if form.bounded or not isinstance(view.features, maps.Landmarks):
        return float(rows.stop - rows.start)
    return float(diagonal(form, view.variable.block(rows)).sum())
