"""A screen's second pass: every block of columns against every other."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from scalehsic.arrays import Indices, singles
from scalehsic.engine.blockstore import BlockStore
from scalehsic.engine.job import Job, State
from scalehsic.features import aspects
from scalehsic.features.blocks import BlockPairs
from scalehsic.features.design import Design
from scalehsic.nulls.mixture import CURVED, MONOTONE
from scalehsic.nulls.order import Kinds, needs_series
from scalehsic.screening import columns, correlation, fdr
from scalehsic.screening.columns import Columns, Plan
from scalehsic.screening.compare import Comparison, Scores, Variables
from scalehsic.specs import AnyKernel

Tile = tuple[int, int]

# A pair that may turn out to be a discovery, once all the p-values have been counted.
CANDIDATE = np.dtype([
    ("bin", "u4"), ("a", "i4"), ("b", "i4"), ("normalized", "f4"),
    ("statistic", "f8"), ("spearman", "f4"), ("n", "u4"), ("kind", "i1"),
])  # fmt: skip
_DEFINED = columns.KEPT, columns.CONSTANT, columns.CONSTANT_WITHIN  # a constant's statistic is 0


@dataclass(frozen=True)
class Table:
    """One table's columns in every aspect, of which the first is the data as they are."""

    aspects: Sequence[Columns]
    kinds: Kinds

    @property
    def columns(self) -> Columns:
        return self.aspects[0]

    def variables(self, block: int) -> Variables:
        return Variables(
            lambda k: self.aspects[k].factor(block), self.kinds[self.columns.span(block)]
        )


@dataclass(frozen=True)
class Pairing:
    """Two prepared tables, or one against itself."""

    x: Table
    y: Table
    comparison: Comparison

    @property
    def symmetric(self) -> bool:
        return self.x is self.y

    @property
    def tiles(self) -> BlockPairs:
        return BlockPairs(self.x.columns.blocks, None if self.symmetric else self.y.columns.blocks)

    def spans(self, tile: Tile) -> tuple[slice, slice]:
        return self.x.columns.span(tile[0]), self.y.columns.span(tile[1])

    def is_series(self, a: Indices, b: Indices) -> Any:
        """Whether pairs of columns take a null for series."""
        return needs_series(self.x.kinds[a], self.y.kinds[b]) & (not self.comparison.by_units)

    def score(self, tile: Tile, level: float = -math.inf) -> Scores:
        """One tile, with NaN where a pair is not tested. A diagonal tile has its upper triangle."""
        (a, b), x, y = self.spans(tile), self.x.columns.facts, self.y.columns.facts
        left, diagonal = self.x.variables(tile[0]), self.symmetric and tile[0] == tile[1]
        wanted = np.outer(x.reason[a] == columns.KEPT, y.reason[b] == columns.KEPT)
        right = left if diagonal else self.y.variables(tile[1])
        found = self.comparison.score(
            left, right, np.triu(wanted, 1) if diagonal else wanted, level
        )
        found.statistic[:] *= np.outer(x.unit[a], y.unit[b]) / np.maximum(found.n - 1, 1) ** 2
        if not wanted.all():
            defined = np.outer(np.isin(x.reason[a], _DEFINED), np.isin(y.reason[b], _DEFINED))
            for values in (found.statistic, found.normalized):
                values[~wanted] = np.where(defined, 0, np.nan)[~wanted]
            found.n[~wanted] = 0
        if not self.comparison.aspects[0].mixture.extremes:
            found.kind[correlation.accounts_for(found.spearman, found.n, found.log_p)] = MONOTONE
        if not (x.numeric[a].all() and y.numeric[b].all()):
            found.spearman[~x.numeric[a]] = found.spearman[:, ~y.numeric[b]] = np.nan
            # Three or more categories have no order in which anything could be monotone.
            unordered = [~f.numeric[span] & (f.rank[span] > 1) for f, span in ((x, a), (y, b))]
            found.kind[np.logical_or.outer(*unordered) & (found.kind == MONOTONE)] = CURVED
        return found


def pair_up(
    job: Job, design: Design, kernels: Sequence[Sequence[AnyKernel]], plan: Plan
) -> Pairing:
    """Run the first pass on the design's tables, in each aspect that its rows call for."""
    kinds = np.split(design.verdict.kinds, [design.sources[0].shape[1]])
    forms = aspects.of(job, design, plan.mixture)
    tables = []
    for side, name in enumerate("xy"[: len(design.sources)]):
        prepared = [
            columns.prepare(
                job,
                form.sources[side],
                f"{name}{form.label}",
                kernels[side],
                plan,
                form.nuisance,
                design.determined[side],
                design.known.shares_of(side),
            )
            for form in forms
        ]
        if design.units is not None:
            reason = prepared[0].facts.reason
            untested = np.all(
                [reason == columns.KEPT, *(c.facts.reason for c in prepared[1:])], axis=0
            )
            reason[untested] = columns.FEW_UNITS
        tables.append(Table(prepared, kinds[side]))
    light = [form._replace(sources=[]) for form in forms]  # tasks need the codes, not the values
    comparison = Comparison(light, design.units is not None, job.budget, job.device)
    return Pairing(tables[0], tables[-1], comparison)


@dataclass(frozen=True)
class ScoreTile:
    """Scores a tile and stores its candidates and cells.

    It returns the count of pairs in each p-value bin, and the same for their correlations.
    """

    pairing: Pairing
    level: float  # the p-value above which no pair can be a discovery
    candidates: BlockStore
    cells: BlockStore | None

    def __call__(self, tile: Tile) -> State:
        found = self.pairing.score(tile, math.log(self.level))
        bins = fdr.to_bins(found.log_p)
        flat, spans = bins.ravel(), self.pairing.spans(tile)
        places = np.flatnonzero(flat >= fdr.to_bins(np.log([self.level]))[0])
        places = places[np.argsort(flat[places])]
        records = np.empty(len(places), CANDIDATE)
        a, b = np.divmod(places, bins.shape[1])
        records["bin"], records["a"], records["b"] = (
            flat[places],
            a + spans[0].start,
            b + spans[1].start,
        )
        for name in ("normalized", "statistic", "spearman", "n", "kind"):
            records[name] = getattr(found, name).take(places)
        self.candidates.put_sorted(tile, records)
        if self.cells is not None:
            cells: dict[str, Any] = {"bin": bins, "statistic": found.statistic}
            cells |= {name: singles(getattr(found, name)) for name in ("normalized", "spearman")}
            self.cells.put(tile, cells | {"n": np.nan_to_num(found.n).astype(np.uint32)})
        return {
            "counts": np.bincount(flat),
            "correlations": correlation.histogram(found.spearman, found.n, bins > 0),
        }


def add_counts(total: State, part: State) -> State:
    """Add histograms that end at their last bin in use."""
    for name, counts in part.items():
        longer, shorter = sorted((total[name], counts), key=len, reverse=True)
        total[name] = longer = longer.copy()
        longer[: len(shorter)] += shorter
    return total
