"""A screen's second pass: every block of columns against every other."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from scalehsic.arrays import Indices, Mask, singles
from scalehsic.engine.blockstore import Arrays, BlockStore, Key
from scalehsic.engine.job import Job, State
from scalehsic.features import aspects, sets
from scalehsic.features.blocks import BlockPairs
from scalehsic.features.design import Design
from scalehsic.features.sets import Grouping
from scalehsic.features.sweeps import IN_ONE_PIECE, Sweep, splits_rows
from scalehsic.nulls.mixture import CURVED, MONOTONE
from scalehsic.nulls.order import CLOCK, SERIAL, UNORDERED, Kinds, needs_series
from scalehsic.screening import columns, correlation, factoring, fdr
from scalehsic.screening.columns import Columns, Facts, Plan
from scalehsic.screening.compare import Comparison, Scores, Variables
from scalehsic.specs import AnyKernel

Tile = tuple[int, int]

# A pair that may turn out to be a discovery, once all the p-values have been counted.
CANDIDATE = np.dtype([
    ("bin", "u4"), ("a", "i4"), ("b", "i4"), ("normalized", "f4"),
    ("statistic", "f8"), ("spearman", "f4"), ("n", "u4"), ("kind", "i1"),
    ("series", "i1"), ("lag", "i4"),
])  # fmt: skip
_DEFINED = columns.KEPT, columns.CONSTANT, columns.CONSTANT_WITHIN  # a constant's statistic is 0


@dataclass(frozen=True)
class Prepared:
    """One table's columns in every aspect, of which the first is the data as they are."""

    aspects: Sequence[Columns]
    kinds: Kinds
    grouping: Grouping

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

    x: Prepared
    y: Prepared
    comparison: Comparison
    same_columns: bool  # whether x and y are one table, if perhaps on different rows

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

    def score(self, tile: Tile, level: float = -math.inf, sweep: Sweep = IN_ONE_PIECE) -> Scores:
        """One tile, with NaN where a pair is not tested. A diagonal tile has its upper triangle."""
        (a, b), x, y = self.spans(tile), self.x.columns.facts, self.y.columns.facts
        left, diagonal = self.x.variables(tile[0]), self.symmetric and tile[0] == tile[1]
        wanted = np.outer(x.reason[a] == columns.KEPT, y.reason[b] == columns.KEPT)
        right = left if diagonal else self.y.variables(tile[1])
        apart = ~_overlapping(self.x.grouping, a, b) if self.same_columns else np.True_
        wanted &= apart
        comparison = replace(self.comparison, sweep=sweep)
        found = comparison.score(left, right, np.triu(wanted, 1) if diagonal else wanted, level)
        found.statistic[:] *= np.outer(x.unit[a], y.unit[b]) / np.maximum(found.n - 1, 1) ** 2
        if not wanted.all():
            defined = np.outer(np.isin(x.reason[a], _DEFINED), np.isin(y.reason[b], _DEFINED))
            for values in (found.statistic, found.normalized):
                values[~wanted] = np.where(defined & apart, 0, np.nan)[~wanted]
            found.n[~wanted], found.spearman[~wanted] = 0, np.nan
        if not self.comparison.aspects[0].mixture.extremes:
            found.kind[correlation.accounts_for(found.spearman, found.n, found.log_p)] = MONOTONE
        if not (x.numeric[a].all() and y.numeric[b].all()):
            found.spearman[~x.numeric[a]] = found.spearman[:, ~y.numeric[b]] = np.nan
            # Three or more categories have no order in which anything could be monotone.
            unordered = [~f.numeric[span] & (f.rank[span] > 1) for f, span in ((x, a), (y, b))]
            found.kind[np.logical_or.outer(*unordered) & (found.kind == MONOTONE)] = CURVED
        return found


def _overlapping(grouping: Grouping, a: slice, b: slice) -> Mask:
    """The pairs of a tile whose variables have a column in common."""
    if not grouping.members:
        return np.asarray(grouping.heads[a, None] == grouping.heads[b])
    down, across = ([{*grouping.columns(v)} for v in range(s.start, s.stop)] for s in (a, b))
    return np.array([[not own.isdisjoint(other) for other in across] for own in down])


def pair_up(
    job: Job,
    design: Design,
    kernels: Sequence[Sequence[AnyKernel]],
    plan: Plan,
    groupings: Sequence[Grouping] = (),
    same_columns: bool = False,
) -> Pairing:
    """Run the first pass on the design's tables, in each aspect that its rows call for."""
    groupings = groupings or sets.group(design.sources, None)
    by_column = np.split(design.verdict.kinds.copy(), [design.sources[0].shape[1]])
    kinds = [_kinds(own, g, design.timed) for own, g in zip(by_column, groupings, strict=False)]
    design = replace(design, verdict=design.verdict._replace(kinds=np.concatenate(by_column)))
    forms, tables = aspects.of(job, design, plan.mixture), []
    for side, name in enumerate("xy"[: len(design.sources)]):
        known = design.determined[side], design.known.shares_of(side), groupings[side]
        prepared = [
            factoring.prepare(
                job, a.sources[side], name + a.label, kernels[side], plan, a.nuisance, *known
            )
            for a in forms
        ]
        if design.units is not None:
            reason = prepared[0].facts.reason
            untested = np.all([c.facts.reason for c in prepared[1:]], axis=0)
            reason[(reason == columns.KEPT) & untested] = columns.FEW_UNITS
        tables.append(Prepared(prepared, kinds[side], groupings[side]))
    light = [form._replace(sources=[]) for form in forms]  # tasks need the codes, not the values
    comparison = Comparison(light, design.units is not None, job.budget, job.device)
    return Pairing(tables[0], tables[-1], comparison, same_columns or len(tables) == 1)


def _kinds(by_column: Kinds, grouping: Grouping, timed: bool) -> Kinds:
    """Each variable's kind. A set is as ordered as its columns, unless it is a grid's position.

    The order of such rows is no nuisance but the very question, so `by_column` is changed too.
    """
    kinds = by_column[grouping.heads]
    for variable, members in grouping.members.items():
        own = by_column[members]
        if not timed and len(members) <= sets.POSITION and (own == CLOCK).any():
            by_column[members] = own[:] = UNORDERED
        kinds[variable] = CLOCK if (own == CLOCK).all() else min(own.max(), SERIAL)
    return kinds


@dataclass(frozen=True)
class ScoreTile:
    """Scores a tile and stores its candidates and cells.

    It returns the count of pairs in each p-value bin, and the same for their correlations.
    """

    pairing: Pairing
    level: float  # the p-value above which no pair can be a discovery
    candidates: BlockStore
    cells: BlockStore | None = None
    lag: int = 0

    def __call__(self, tile: Tile, sweep: Sweep = IN_ONE_PIECE) -> State:
        found = self.pairing.score(tile, math.log(self.level), sweep)
        bins, (down, across) = fdr.to_bins(found.log_p), self.pairing.spans(tile)
        flat = bins.ravel()
        places = np.flatnonzero(flat >= fdr.to_bins(np.log([self.level]))[0])
        places = places[np.argsort(flat[places])]
        records, (a, b) = np.empty(len(places), CANDIDATE), np.divmod(places, bins.shape[1])
        records["bin"], records["lag"] = flat[places], self.lag
        records["a"], records["b"] = a + down.start, b + across.start
        records["series"] = self.pairing.is_series(records["a"], records["b"])
        for name in ("normalized", "statistic", "spearman", "n", "kind"):
            records[name] = getattr(found, name).take(places)
        self.candidates.put_sorted(key_of(tile, self.lag), records)
        if self.cells is not None:
            self.cells.put(key_of(tile, self.lag), self._cells(tile, found, bins))
        correlations = correlation.histogram(found.spearman, found.n, bins > 0)
        return {"counts": np.bincount(flat), "correlations": correlations}

    def _cells(self, tile: Tile, found: Scores, bins: fdr.Bins) -> Arrays:
        """The tile as the matrix holds it. On the diagonal, it is mirrored and filled in."""
        cells: Arrays = {"bin": bins, "statistic": found.statistic, "n": found.n}
        cells |= {"normalized": singles(found.normalized), "spearman": singles(found.spearman)}
        if self.pairing.symmetric and tile[0] == tile[1]:
            facts = Facts._make(
                array[self.pairing.spans(tile)[0]] for array in self.pairing.x.columns.facts
            )
            kept, upper = facts.reason == columns.KEPT, np.triu(np.ones(bins.shape, bool), 1)
            own = {"bin": 0, "n": facts.rows, "normalized": kept}
            own["spearman"] = np.where(kept & facts.numeric, 1, np.nan)
            own["statistic"] = (facts.norm / np.maximum(facts.rows - 1, 1)) ** 2
            for name, values in cells.items():
                cells[name] = np.where(upper, values, values.T)
                np.fill_diagonal(cells[name], own[name])
        return cells | {"n": np.fmax(cells["n"], 0).astype(np.uint32)}

    def run(self, job: Job, label: str) -> State:
        """Score every tile, and return the sum of their histograms."""
        tiles = self.pairing.tiles
        if splits_rows(self.pairing.x.columns.nuisance.m, len(tiles)):
            return reduce(add_counts, (self(tile, Sweep(job, label)) for tile in tiles))
        return job.fold(label, self, tiles, add_counts)


def key_of(tile: Tile, lag: int) -> Key:
    """A tile's key in a block store."""
    return tile[0], f"{tile[1]}at{lag}"


def add_counts(total: State, part: State) -> State:
    """Add histograms that end at their last bin in use."""
    for name, counts in part.items():
        longer, shorter = sorted((total[name], counts), key=len, reverse=True)
        total[name] = longer = longer.copy()
        longer[: len(shorter)] += shorter
    return total
