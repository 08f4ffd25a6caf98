"""Normalized HSIC of every column with a target or with some of the columns, out of core.

Each score is less its mean over all permutations, so that columns with many levels get no head
start. The scores are then cosines between trace-free Gram matrices.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from scalehsic.arrays import Floats, Indices, cut, pack
from scalehsic.engine.job import Job, State
from scalehsic.features.moments import moments
from scalehsic.features.views import View
from scalehsic.nulls import hybrid
from scalehsic.screening.block import READ_ROWS, Side
from scalehsic.screening.columns import Columns
from scalehsic.screening.products import ROWS

_TOLERANCE = 1e-3  # of the target's factor, as for a screen's
_AXES = 512  # multiplied at once


@dataclass(frozen=True)
class Target:
    """The leading axes of y's centred factor, scaled so that FFᵀ has unit norm."""

    factor: Any  # axes × rows
    trace: float


def target_of(job: Job, view: View) -> Target | None:
    """None if y does not vary."""
    total = moments(job, [view])[0]
    spectrum, axes = np.linalg.eigh(total.cross(0, 0))
    if not spectrum[-1] > 1e-10 * total.products[-1, -2]:
        return None
    left_out = np.sqrt(np.cumsum(spectrum**2))
    kept = left_out > _TOLERANCE * left_out[-1]
    norm = np.linalg.norm(spectrum[kept])
    axes = axes[:, kept][:, ::-1] / np.sqrt(norm)
    step = READ_ROWS * max(1, 16 // axes.shape[1])
    blocks = cut(total.m, step)
    factor = job.array(
        "target", (axes.shape[1], total.m), np.float32, (axes.shape[1], blocks[0].stop)
    )
    job.run("Factoring y", partial(_store, view, axes, total.mean(0) @ axes, factor), blocks)
    return Target(factor, float(spectrum[kept].sum() / norm))


def sides(table: Columns, features: Sequence[int] | Indices) -> Iterator[Side]:
    """Some features in ascending order, in runs that each lie in one block."""
    wanted = np.sort(features)
    for block in np.unique(wanted // table.size).tolist():
        side = table.side(block, 0)
        yield side[np.flatnonzero(np.isin(side.places, wanted))]


def with_target(job: Job, table: Columns, target: Target, m: int) -> Floats:
    """A score for each column, and 0 for those that were left out."""
    return _scores(job, "Scoring columns", table, target, m).ravel().astype(np.float64)


def with_columns(job: Job, table: Columns, features: Sequence[int], m: int) -> dict[int, Floats]:
    """For each of `features`, its score with every column."""
    # One feature at a time reads only its own codes, however far apart they lie.
    each = [side[k : k + 1] for side in sides(table, features) for k in range(len(side.places))]
    rows = _scores(job, "Comparing columns", table, each, m)
    return dict(zip(sorted(features), rows, strict=True))


def _store(view: View, axes: Floats, origin: Floats, factor: Any, rows: slice) -> None:
    factor[:, rows] = (view.along(axes, rows) - origin).T


def _scores(job: Job, label: str, table: Columns, others: Target | list[Side], m: int) -> Floats:
    parts = job.collect(label, partial(_block, table, others, m), range(table.blocks))
    return np.hstack([part["scores"] for part in parts])


def _block(table: Columns, others: Target | list[Side], m: int, block: int) -> State:
    span, side = table.span(block), table.side(block, 0)
    if isinstance(others, Target):
        starts, norms, traces = np.array([0]), np.ones(1), np.array([others.trace])
    else:
        starts = np.cumsum([0, *(other.panel.rank[0] for other in others)])[:-1]
        profiles = np.vstack([other.panel.profile for other in others])
        norms, traces = profiles[:, hybrid.NORM], profiles[:, hybrid.TRACE]
    scores = np.zeros((len(starts), span.stop - span.start), np.float32)
    if len(side.places):
        cross = sum(_cross(side, others, rows) for rows in cut(m, READ_ROWS))
        t = np.add.reduceat(
            np.add.reduceat(np.square(cross), side.panel.starts[:-1]), starts, axis=1
        )
        own = side.panel.profile[:, hybrid.TRACE]
        t = t.T / np.outer(norms, side.panel.profile[:, hybrid.NORM]) - np.outer(traces, own) / (
            m - 1
        )
        lengths = [np.sqrt((1 - trace**2 / (m - 1)).clip(1e-6)) for trace in (traces, own)]
        scores[:, side.places - span.start] = (t / np.outer(*lengths)).clip(-1, 1)
    return {"scores": scores}


def _cross(side: Side, others: Target | list[Side], rows: slice) -> Floats:
    codes = side.codes(rows)
    if isinstance(others, Target):
        right = others.factor[:, rows]
    else:
        right = np.vstack([other.panel.factors(other.codes(rows)) for other in others])
    total, starts = np.zeros((side.panel.starts[-1], len(right))), side.panel.starts
    for some in pack(side.panel.rank, _AXES):
        panel, out = side.panel[some], total[starts[some.start] : starts[some.stop]]
        for first in range(0, codes.shape[1], ROWS):
            left = panel.factors(np.ascontiguousarray(codes[some, first : first + ROWS]))
            out += left @ right[:, first : first + ROWS].T
    return total
