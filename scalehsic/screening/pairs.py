"""A screen's second pass: every block of features against every other."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from scalehsic.arrays import Groups
from scalehsic.data.source import Source
from scalehsic.engine.blockstore import BlockStore
from scalehsic.engine.job import Job, State
from scalehsic.features.blocks import BlockPairs
from scalehsic.nulls import order
from scalehsic.nulls.combine import log_combined
from scalehsic.screening import block, columns, fdr
from scalehsic.screening.block import Frame, Scores
from scalehsic.screening.columns import Columns, Plan
from scalehsic.screening.seasons import adjust
from scalehsic.specs import AnyKernel

Tile = tuple[int, int]

# A pair that may turn out to be a discovery, once all the p-values have been counted.
CANDIDATE = np.dtype([
    ("grade", "u4"), ("a", "i4"), ("b", "i4"), ("normalized", "f4"),
    ("statistic", "f8"), ("spearman", "f4"), ("n", "u4"),
])  # fmt: skip


@dataclass(frozen=True)
class Pairing:
    """Two prepared tables, or one against itself, with what is known of the rows."""

    x: Columns
    y: Columns
    m: int
    groups: Any
    scales: int
    budget: int
    device: str
    reason: str  # why the rows are taken as they are

    @property
    def symmetric(self) -> bool:
        return self.x is self.y

    @property
    def tiles(self) -> BlockPairs:
        return BlockPairs(self.x.blocks, None if self.symmetric else self.y.blocks)

    def score(self, tile: Tile, level: float) -> Scores:
        """One tile, with NaN where a pair is not tested. A diagonal tile has its upper triangle."""
        spans = self.x.span(tile[0]), self.y.span(tile[1])
        facts = [
            {name: values[span] for name, values in table.facts.items()}
            for table, span in zip((self.x, self.y), spans, strict=True)
        ]
        kept = [fact["reason"] == 0 for fact in facts]
        found = self._score_kept(tile, level) if all(k.any() for k in kept) else None
        if found is None or not all(k.all() for k in kept):
            whole = Scores(*np.full((5, len(kept[0]), len(kept[1])), np.nan))
            whole.n[:] = 0
            usable = np.logical_and.outer(*(np.isin(f["reason"], columns.DEFINED) for f in facts))
            whole.statistic[usable] = whole.normalized[usable] = 0
            for target, values in zip(whole, found or (), strict=False):
                target[np.ix_(*kept)] = values
            found = whole
        found.spearman[~facts[0]["numeric"]] = found.spearman[:, ~facts[1]["numeric"]] = np.nan
        return found

    def _score_kept(self, tile: Tile, level: float) -> Scores:
        rows = Frame(
            self.m, None if self.groups is None else self.groups[:], self.budget, self.device
        )
        diagonal, by_scale = self.symmetric and tile[0] == tile[1], []
        for scale in range(self.scales):
            left = self.x.side(tile[0], scale)
            right = left if diagonal else self.y.side(tile[1], scale)
            wanted = np.ones((len(left.places), len(right.places)), bool)
            wanted = np.triu(wanted, 1) if diagonal else wanted
            by_scale.append(block.score(left, right, wanted, rows, 0 if self.scales > 1 else level))
        if self.scales == 1:
            return by_scale[0]
        log_p = np.array([scores.log_p for scores in by_scale])
        combined = log_combined(np.nan_to_num(log_p))
        return by_scale[0]._replace(log_p=np.where(np.isnan(log_p[0]), np.nan, combined))


def pair_up(
    job: Job,
    sources: Sequence[Source],
    kernels: Sequence[Sequence[AnyKernel]],
    rows: str,
    labels: Groups,
    plan: Plan,
) -> Pairing:
    """Run the first pass on one table or two, and judge the order of their rows."""
    m, groups = sources[0].shape[0], None
    if labels is not None:
        groups = job.array("groups", (m,), np.int32, (min(m, 2**22),))
        groups[:] = labels
    tables = [
        columns.prepare(job, source, name, side, plan, groups)
        for source, name, side in zip(sources, "xy", kernels, strict=False)
    ]
    kinds, reason = _judge(tables, rows, any(source.timed for source in sources))
    parts = np.split(kinds, [len(tables[0].kinds)])
    tables = [replace(table, kinds=part) for table, part in zip(tables, parts, strict=False)]
    if order.needs_series(np.unique(tables[0].kinds), np.unique(tables[-1].kinds)).any():
        tables = [
            adjust(job, table, name, groups) for table, name in zip(tables, "xy", strict=False)
        ]
    return Pairing(
        tables[0], tables[-1], m, groups, len(plan.zooms), job.budget, job.device, reason
    )


def single_pair(
    job: Job, x: Source, y: Source, kernels: Sequence[AnyKernel], rows: str, groups: Any
) -> float | None:
    """A screen's log p for two single columns, or None if it would leave the pair out."""
    plan = Plan.of(job, x.shape, set(kernels), 1e-3, 0, rows != "independent", groups)
    pairing = pair_up(job, [x, y], [[k] for k in kernels], rows, groups, plan)
    log_p = float(pairing.score((0, 0), -math.inf).log_p[0, 0])
    return None if math.isnan(log_p) else log_p


def _judge(tables: Sequence[Columns], rows: str, timed: bool) -> order.Verdict:
    kept = np.concatenate([table.facts["reason"] == 0 for table in tables])
    found = np.concatenate([table.facts["evidence"] for table in tables])[kept]
    kinds = np.zeros(len(kept), np.int8)
    if rows == "independent" or not kept.any():
        return order.Verdict(kinds, "as asked")
    if rows == "series":
        kinds[kept] = np.where(found[:, order.IS_CLOCK] > 0, order.CLOCK, order.SERIAL)
        return order.Verdict(kinds, "as asked")
    asked, split = np.flatnonzero(kept)[order.witnesses(found)], len(tables[0].kinds)
    outlines = tables[0].outlines(asked[asked < split])
    outlines += tables[-1].outlines(asked[asked >= split] - split)
    pooled: Any = sum(table.pooled for table in tables)
    kinds[kept], reason = order.judge(
        found, pooled, np.array(outlines, float) if outlines else None, timed
    )
    return order.Verdict(kinds, reason)


@dataclass(frozen=True)
class ScoreTile:
    """Scores a tile, shelves its candidates and cells, and returns the count at each grade."""

    pairing: Pairing
    level: float  # the p-value above which no pair can be a discovery
    candidates: BlockStore
    cells: BlockStore | None

    def __call__(self, tile: Tile) -> State:
        found = self.pairing.score(tile, math.log(self.level))
        grades = fdr.grade(found.log_p)
        flat = grades.ravel()
        places = np.flatnonzero(flat >= fdr.grade(np.log([self.level]))[0])
        places = places[np.argsort(flat[places])]
        records = np.empty(len(places), CANDIDATE)
        a, b = np.divmod(places, grades.shape[1])
        records["grade"] = flat[places]
        records["a"] = a + self.pairing.x.span(tile[0]).start
        records["b"] = b + self.pairing.y.span(tile[1]).start
        for name in ("normalized", "statistic", "spearman", "n"):
            records[name] = getattr(found, name)[a, b]
        self.candidates.put_sorted(tile, records)
        if self.cells is not None:
            cells: dict[str, Any] = {"grade": grades, "statistic": found.statistic.copy()}
            cells["normalized"] = found.normalized.astype(np.float32)
            self.cells.put(tile, cells | {"n": np.nan_to_num(found.n).astype(np.uint32)})
        return {"counts": np.bincount(flat)}


def add_counts(total: State, part: State) -> State:
    longer, shorter = sorted((total["counts"], part["counts"]), key=len, reverse=True)
    longer[: len(shorter)] += shorter
    return {"counts": longer}
