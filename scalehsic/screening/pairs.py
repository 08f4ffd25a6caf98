"""Two tables that are ready to be compared, tile by tile."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np

from scalehsic.arrays import Indices, Mask
from scalehsic.data.source import Source
from scalehsic.engine.job import Job
from scalehsic.features import aspects, sets
from scalehsic.features.blocks import BlockPairs
from scalehsic.features.design import Design
from scalehsic.features.sets import Grouping
from scalehsic.features.sweeps import IN_ONE_PIECE, TALL, Sweep
from scalehsic.native import gpu
from scalehsic.native.pairs import AllPairs, Pairs, SomePairs
from scalehsic.nulls.mixture import CURVED, MONOTONE
from scalehsic.nulls.order import CLOCK, SERIAL, UNORDERED, Kinds, needs_series
from scalehsic.screening import columns, correlation, factoring, glance
from scalehsic.screening.columns import Columns, Facts, Plan
from scalehsic.screening.compare import Comparison, Scores, Variables
from scalehsic.specs import AnyKernel

Tile = tuple[int, int]

# A first look pays with so many pairs, and so many variables a side. It needs so many rows.
_MANY_PAIRS, _WIDE, _LEAST_ROWS = 2**17, 32, 50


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
        factor = cache(lambda k: self.aspects[k].factor(block))
        return Variables(factor, self.kinds[self.columns.span(block)])


@dataclass(frozen=True)
class Pairing:
    """Two prepared tables, or one against itself."""

    x: Prepared
    y: Prepared
    comparison: Comparison
    same_columns: bool  # whether x and y are one table, if perhaps on different rows
    glances: bool  # whether a screen takes a first look, and scores only some pairs in full

    @property
    def symmetric(self) -> bool:
        return self.x is self.y

    @property
    def tiles(self) -> BlockPairs:
        return BlockPairs(self.x.columns.blocks, None if self.symmetric else self.y.columns.blocks)

    def is_series(self, a: Indices, b: Indices) -> Any:
        """Whether pairs of columns take a null for series."""
        return needs_series(self.x.kinds[a], self.y.kinds[b]) & (not self.comparison.by_units)

    def score(self, tile: Tile) -> Scores:
        """One tile, with NaN where a pair is not tested. A diagonal tile has its upper triangle."""
        with gpu.turn(self.comparison.device):
            opened = OpenTile(self, tile)
            pairs = SomePairs.where(opened.wanted)
            found = Scores.untested(opened.wanted.shape)
            found.put((pairs.a, pairs.b), opened.score(pairs))
            return found


class OpenTile:
    """A tile's two blocks of variables, while they are being compared."""

    def __init__(self, pairing: Pairing, tile: Tile, sweep: Sweep = IN_ONE_PIECE) -> None:
        self.comparison = replace(pairing.comparison, sweep=sweep)
        self.grid = grid = AllPairs(gpu.namespace(self.comparison.device))
        self.down, self.across = pairing.x.columns.span(tile[0]), pairing.y.columns.span(tile[1])
        self.x = Facts._make(array[self.down] for array in pairing.x.columns.facts)
        self.y = Facts._make(array[self.across] for array in pairing.y.columns.facts)
        self.diagonal = pairing.symmetric and tile[0] == tile[1]
        self.left = pairing.x.variables(tile[0])
        self.right = self.left if self.diagonal else pairing.y.variables(tile[1])
        self.apart: Any = True  # variables that have a column in common are not compared
        if pairing.same_columns:
            self.apart = ~_overlapping(grid, pairing.x.grouping, self.down, self.across)
        wanted = grid.x(self.x.reason == columns.KEPT) & grid.y(self.y.reason == columns.KEPT)
        self.wanted: Mask = wanted & self.apart  # on the device
        if self.diagonal:
            self.wanted &= grid.x(order := np.arange(len(wanted))) < grid.y(order)

    def look(self, with_hsic: bool) -> glance.Look:
        with np.errstate(all="ignore"):  # it also goes over the pairs that are not wanted
            found = glance.look(self.comparison, self.left, self.right, with_hsic)
        self._drop_correlations(self.grid, found.spearman)
        return found

    def score(self, pairs: SomePairs, level: float = -math.inf) -> Scores:
        """Some of the pairs in full, in the units of their kernels."""
        found, x, y = self.comparison.score(self.left, self.right, pairs, level), self.x, self.y
        found.statistic[:] *= pairs.x(x.unit) * pairs.y(y.unit) / np.maximum(found.n - 1, 1) ** 2
        if not self.comparison.aspects[0].mixture.extremes:
            found.kind[correlation.accounts_for(found.spearman, found.n, found.log_p)] = MONOTONE
        self._drop_correlations(pairs, found.spearman)
        # Three or more categories have no order in which anything could be monotone.
        unordered = pairs.x(~x.numeric & (x.rank > 1)) | pairs.y(~y.numeric & (y.rank > 1))
        found.kind[unordered & (found.kind == MONOTONE)] = CURVED
        return found

    def _drop_correlations(self, pairs: Pairs, spearman: Any) -> None:
        if not (self.x.numeric.all() and self.y.numeric.all()):
            spearman[~(pairs.x(self.x.numeric) & pairs.y(self.y.numeric))] = np.nan


def _overlapping(grid: AllPairs, grouping: Grouping, a: slice, b: slice) -> Any:
    """The pairs of a tile whose variables have a column in common."""
    if not grouping.members:
        return grid.x(grouping.heads[a]) == grid.y(grouping.heads[b])
    down, across = ([{*grouping.columns(v)} for v in range(s.start, s.stop)] for s in (a, b))
    return grid.xp.array([[not own.isdisjoint(other) for other in across] for own in down])


class FirstPass:
    """Codes and factors a design's tables, in each aspect that its rows call for."""

    def __init__(
        self,
        job: Job,
        design: Design,
        kernels: Sequence[Sequence[AnyKernel]],
        plan: Plan,
        groupings: Sequence[Grouping] = (),
        same_columns: bool = False,
    ) -> None:
        self.job, self.kernels, self.plan = job, kernels, plan
        self.groupings = groupings or sets.group(design.sources, None)
        self.same_columns = same_columns or len(design.sources) == 1
        by_column = np.split(design.verdict.kinds.copy(), [design.sources[0].shape[1]])
        self.kinds = list(map(partial(_kinds, timed=design.timed), by_column, self.groupings))
        verdict = design.verdict._replace(kinds=np.concatenate(by_column))
        self.design = replace(design, verdict=verdict)
        self.aspects = aspects.of(job, self.design, plan.mixture)

    def table(self, side: int, change: Callable[[Source], Source] = lambda s: s) -> Prepared:
        """One of the tables, after any `change` to each of its aspects."""
        design, grouping, prepared = self.design, self.groupings[side], []
        known = design.determined[side], design.known.shares_of(side), grouping
        for aspect in self.aspects:
            source, name = change(aspect.sources[side]), "xy"[side] + aspect.label
            how = self.kernels[side], self.plan, aspect.nuisance
            prepared.append(factoring.prepare(self.job, source, name, *how, *known))
        if design.units is not None:
            reason = prepared[0].facts.reason
            untested = np.all([c.facts.reason for c in prepared[1:]], axis=0)
            reason[(reason == columns.KEPT) & untested] = columns.FEW_UNITS
        return Prepared(prepared, self.kinds[side], grouping)

    def pairing(self) -> Pairing:
        job, design = self.job, self.design
        tables = [self.table(side) for side in range(len(design.sources))]
        light = [a._replace(sources=[]) for a in self.aspects]  # tasks need only the codes
        comparison = Comparison(light, design.units is not None, job.budget, job.device)
        down, across = (len(table.kinds) for table in (tables[0], tables[-1]))
        many = down * across >= _MANY_PAIRS * (1 + (len(tables) == 1))
        suited = self.plan.may_be_rough and design.units is None and _LEAST_ROWS <= design.m < TALL
        glances = many and min(down, across) >= _WIDE and suited
        return Pairing(tables[0], tables[-1], comparison, self.same_columns, glances)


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
