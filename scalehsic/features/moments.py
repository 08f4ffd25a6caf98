"""One pass that streams several views' factors into their moments."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import numpy as np

from scalehsic.arrays import Floats, cut
from scalehsic.engine.job import Job, State, add
from scalehsic.features import bulk
from scalehsic.features.points import Fetched
from scalehsic.features.summary import Moments
from scalehsic.features.variables import Variable
from scalehsic.features.views import View, flops, row_blocks, stacks, working_memory
from scalehsic.kernels import maps
from scalehsic.kernels.gram import diagonal
from scalehsic.kernels.maps import STRIDE

_BULK = 4  # about how many times quicker the short cut for heavy tails is
FLOPS = 4e10  # a core's usual rate, for estimates

Note = Callable[[Sequence[Variable], slice], Any]  # of a block of rows: a small array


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


def expect(
    job: Job, views: Sequence[View], times: float = 1.0, more: tuple[float, int] = (0.0, 0)
) -> None:
    """Announce `times` passes over the views, and the seconds and bytes of `more` work.

    A task does so once, before its heavy work.
    """
    variables = [view.variable for view in views]
    job.expect(
        variables[0].m * flops(views) / FLOPS * times / (_BULK if bulk.applies(views) else 1)
        + more[0],
        method=", ".join(dict.fromkeys(view.method for view in views)),
        blocks=len(row_blocks(job, variables, flops(views))),
        memory=max(working_memory(views), more[1]),
    )


def moments(job: Job, views: Sequence[View], rough: bool = False) -> tuple[Moments, Floats]:
    """The moments of all rows, and each view's residual trace: that of K − FᵀF, or 0 if unknown.

    `rough` lets a coarse map be whitened after summing. That saves a third of the time and squares
    the condition number, which suits norms of the moments but not their inverses.
    """
    (total,), residuals, _ = fold_moments(job, views, None, rough)
    return total, residuals


def fold_moments(
    job: Job,
    views: Sequence[View],
    folds: Folds | None,
    rough: bool = False,
    note: Note | None = None,
) -> tuple[list[Moments], Floats, Any]:
    """The moments of each fold, the residual traces over all rows, and the blocks' notes, stacked.

    `note` is shown each block of rows, and so needs no pass of its own.
    """
    ranks, count = tuple(view.rank for view in views), folds.count if folds else 1
    job.require(working_memory(views, 2 * count), f"A total rank of {sum(ranks):,}")
    gpu = job.device == "gpu"
    short = folds is None and not gpu and bulk.applies(views)
    quicker = 16 if gpu else _BULK if short else 1
    blocks = row_blocks(job, [view.variable for view in views], flops(views) / quicker)
    single = _single(views) and not (gpu or short)
    late = [rough and single and _can_wait(view) for view in views]
    summed = [
        replace(view, features=maps.Unwhitened(cast(maps.Landmarks, view.features)))
        if waits
        else view
        for view, waits in zip(views, late, strict=True)
    ]
    products = partial(_on_gpu, job.budget, folds) if gpu else partial(_on_cpu, single, folds)
    products = partial(bulk.products, products) if short else products
    state = job.fold("Summing features", partial(_block, products, note, summed), blocks, _merge)
    parts, residuals = [Moments(ranks, each) for each in state["products"]], np.zeros(len(views))
    for k, (view, trace) in enumerate(zip(views, state["traces"], strict=True)):
        if isinstance(view.features, maps.Landmarks):
            origin = view.features.origin
            if late[k]:
                parts = [part.whitened(k, view.features.whitening, origin) for part in parts]
            missed = trace - sum(part.squares(k, origin) for part in parts)
            double = bulk.ROUNDING if short else 1e-14
            rounding = view.features.rounding(late[k]) if single else double
            residuals[k] = max(missed, 0.0) + rounding * trace
    return parts, residuals, state.get("notes")


def _can_wait(view: View) -> bool:
    """Whether a map is coarse enough to be whitened after summing."""
    features = view.features
    return isinstance(features, maps.Landmarks) and features.rounding(True) < view.residual / 30


def _single(views: Sequence[View]) -> bool:
    return all(view.single for view in views) and not all(view.precise for view in views)


def _block(
    products: Callable[..., Floats], note: Note | None, views: Sequence[View], rows: slice
) -> State:
    notes = {}
    if note:
        views = [replace(view, variable=_fetched(view.variable, rows)) for view in views]
        notes["notes"] = note([view.variable for view in views], rows)
    traces = np.array([_trace(view, rows) for view in views])
    return {"products": products(views, rows), "traces": traces, **notes}


def _fetched(variable: Variable, rows: slice) -> Variable:
    if variable.wide or isinstance(variable.points, np.ndarray):
        return variable
    values = variable.points[rows, :]
    return variable._replace(points=Fetched(variable.points.shape, rows.start, values))


def _merge(total: State, part: State) -> State:
    if "notes" in part:
        total["notes"] = np.concatenate([total["notes"], part.pop("notes")])
    return add(total, part)


def _on_gpu(budget: int, folds: Folds | None, views: Sequence[View], rows: slice) -> Floats:
    from scalehsic.features import gpu as moments
    from scalehsic.native.gpu import task_memory

    labels = np.zeros(rows.stop - rows.start, np.int64)
    if folds:
        labels = np.concatenate([folds.of(stride) for stride in cut(rows, STRIDE)])
    features, blocks = [v.features for v in views], [v.variable.block(rows) for v in views]
    count = folds.count if folds else 1
    return moments.products(features, blocks, labels, count, min(budget, task_memory()))


def _on_cpu(single: bool, folds: Folds | None, views: Sequence[View], rows: slice) -> Floats:
    size = sum(view.rank for view in views) + len(views) + 1
    products = np.zeros((folds.count if folds else 1, size, size))
    for stride, stack in stacks(views, rows, np.float32 if single else np.float64):
        if folds is None:
            products[0] += stack @ stack.T
            continue
        assert isinstance(stride, slice)
        labels = folds.of(stride)
        for fold in np.unique(labels):
            part = stack.compress(labels == fold, axis=1)
            products[fold] += part @ part.T
    return products


def _trace(view: View, rows: slice) -> float:
    form = view.variable.form
    if form.kernel.bounded or not isinstance(view.features, maps.Landmarks):
        return float(rows.stop - rows.start)
    return float(diagonal(form, view.variable.block(rows)).sum())
