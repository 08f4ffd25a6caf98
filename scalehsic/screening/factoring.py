"""A screen's first pass: each block of columns becomes codes and a factor."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from scalehsic.arrays import Floats, Indices, Mask, cut, pack, starts_of
from scalehsic.data.source import Source
from scalehsic.engine.blockstore import BlockStore
from scalehsic.engine.job import Job, State
from scalehsic.errors import InputError
from scalehsic.features import bins, sets, sweeps
from scalehsic.features.coded import Batch, Coded, factor_by_counts
from scalehsic.features.coding import code_columns
from scalehsic.features.complete import retiled
from scalehsic.features.empty import filled_columns
from scalehsic.features.factor import axes_of, condition
from scalehsic.features.nuisance import Nuisance
from scalehsic.features.residuals import like
from scalehsic.features.sets import Grouping, SetMap
from scalehsic.features.sweeps import IN_ONE_PIECE, READ_ROWS, Sweep
from scalehsic.features.tables import MAX_LEVELS, column_tables, is_batched
from scalehsic.kernels.scaling import resolve_scale
from scalehsic.nulls.invariants import MIN_ROWS
from scalehsic.nulls.mixture import KERNEL
from scalehsic.screening import columns
from scalehsic.screening.columns import KEPT, Columns, Facts, Plan
from scalehsic.specs import AnyKernel, Delta

_REPEATED = 0.1  # the share of a category's rows that must repeat a level, if it has many levels
_NARROW = 64  # columns in a chunk of a copy
_BATCH_VALUES = 2**14  # of the columns that are factored at once, so that they stay in the cache


def by_columns(job: Job, source: Source) -> Source:
    """The table, or a copy in narrow chunks if each block of columns would decode all of it."""
    if source.in_memory or source.sparse or source.chunks[1] <= 64 * _NARROW:
        return source
    copy = retiled(job, source, (min(source.shape[0], 2**20 // _NARROW), _NARROW))
    return like(source, copy).described(labels=source.labels, grid=source.grid)


def prepare(
    job: Job,
    source: Source,
    name: str,
    kernels: Sequence[AnyKernel],
    plan: Plan,
    model: Nuisance,
    determined: Mask,
    shares: Floats | None = None,
    grouping: Grouping | None = None,
) -> Columns:
    """Code and factor every variable, but for those that the covariates have `determined`.

    `kernels`, `determined` and `shares` (of a depth that is among the covariates) go by column.
    Without a `grouping`, each column is a variable.
    """
    grouping = grouping or sets.group([source], None)[0]
    m, p, size = source.shape[0], len(grouping.heads), plan.size
    chunks = size if size % 16 or size * m <= 2**22 else 16, min(m, READ_ROWS)
    # The lines of each block's sets follow those of all the variables, in chunks of their own.
    lines = np.zeros(1 + -(-p // size), np.int64)
    lines[0] = p
    for variable, members in grouping.members.items():
        lines[1 + variable // size] += sets.most_axes(len(members), m, plan.multipliers)
    ends = np.cumsum(-(-lines // chunks[0]) * chunks[0] if grouping.members else lines)
    codes = job.array(f"{name}-codes", (ends[-1], m), np.uint16, chunks, compress=source.sparse)
    store = BlockStore(job, f"{name}-factors", 4 * p * min(m, bins.EXACT_ROWS) * (plan.rank + 4))
    shares = np.zeros(source.shape[1]) if shares is None else shares
    by_column = source, kernels, determined, shares
    task = _Task(*by_column, grouping, plan, model, codes, ends, store, job.budget)
    parts = sweeps.collect(job, f"Factoring {name}", task, range(len(lines) - 1), m)
    facts = Facts(*(np.concatenate([part[key] for part in parts]) for key in Facts._fields))
    return Columns(size, codes, store, model, facts)


@dataclass(frozen=True)
class _Task:
    source: Source
    kernels: Sequence[AnyKernel]
    determined: Mask
    shares: Floats
    grouping: Grouping
    plan: Plan
    model: Nuisance
    codes: Any
    first_lines: Indices  # of each block's sets
    store: BlockStore
    budget: int

    def __call__(self, block: int, sweep: Sweep = IN_ONE_PIECE) -> State:
        span = cut(len(self.grouping.heads), self.plan.size)[block]
        heads, variables = self.grouping.heads[span], range(span.start, span.stop)
        in_sets = np.isin(variables, list(self.grouping.members))
        source = self.source.select(columns=heads if self.plan.has_sets else span)
        categories = np.zeros(len(heads), np.int64)
        for j in np.flatnonzero(source.categorical).tolist():
            categories[j] = len(source.levels(j))
        numbers, kernels = columns.distinct_kernels(self.kernels, heads)
        on_ranks = [isinstance(k, Delta) or resolve_scale(k, "rank") == "rank" for k in numbers]
        by_value = ~np.array(on_ranks)[kernels]
        seed = self.plan.seed
        levels = code_columns(source, categories, list(by_value), seed, self.codes, span, sweep)
        reason = _reasons(
            levels.counts, categories, np.array([k == Delta() for k in numbers])[kernels]
        )
        reason[self.determined[heads] & (reason != columns.EMPTY)] = columns.DETERMINED

        # On ranks a column's tables depend on its ties alone, so most columns share a pattern.
        kinds, alone = 2 * kernels + (categories > 0), by_value | in_sets | (reason != KEPT)
        firsts, which = _patterns(levels, kinds, alone)
        own = bins.Levels._make(array[firsts] for array in levels)
        wanted = np.where((reason == KEPT) & ~in_sets, kinds, -1)[firsts]
        batches = list(self._batches(own, wanted, numbers))
        maps = self._fit_sets([v for v in variables if v in self.grouping.members])
        batches += [(which[[v - span.start]], found.tables()) for v, found in maps.items()]
        patterns = Coded.of(batches, own.counts, self.plan.mixture.parts)
        features = replace(patterns.take(which), codes=self.codes, places=np.array(variables))
        if maps:
            self._encode_sets(maps, features, self.first_lines[block], sweep)
        if self.model.plain and not maps:
            factor = factor_by_counts(patterns, own.counts, self.model).take(which)
            factor = replace(factor, features=features)
        else:
            factor = condition(features, self.model, sweep)
        shares = self.shares[heads]
        shares[in_sets] = [
            self.shares[self.grouping.members[v]].sum() for v in features.places[in_sets]
        ]
        factor.side.summary.leftover[:] += shares
        self.store.put((block, "factor"), columns.as_arrays(factor))

        rank, (bandwidth, unit) = (
            features.rank[KERNEL],
            np.full((2, len(firsts)), [[math.nan], [0]]),
        )
        for some, found in batches:
            bandwidth[some], unit[some] = found.kernel.bandwidth, found.kernel.unit
        reason[in_sets] = [KEPT if v in maps else columns.SHORT for v in features.places[in_sets]]
        reason[(reason == KEPT) & (rank == 0)] = columns.CONSTANT
        explained = columns.DETERMINED if self.model.basis else columns.CONSTANT_WITHIN
        reason[(reason == KEPT) & (factor.norms == 0)] = explained
        facts = bandwidth[which], unit[which], factor.norms * unit[which], reason
        return Facts(
            factor.rows.astype(np.int64), rank, *facts, in_sets | (categories == 0)
        )._asdict()

    def _batches(self, levels: bins.Levels, kinds: Indices, kernels: list[Any]) -> Iterator[Batch]:
        """The tables of columns, in batches of one kind: a kernel, on numbers or on categories."""
        for kind in np.unique(kinds[kinds >= 0]).tolist():
            kernel, alike = kernels[kind // 2], np.flatnonzero(kinds == kind)
            alike = alike[np.argsort(levels.sizes[alike], kind="stable")]
            for run in pack(levels.sizes[alike], _BATCH_VALUES * is_batched(kernel)):
                some = alike[run]
                used = slice(1, levels.sizes[some].max())
                values, counts = levels.values[some, used], levels.counts[some, used].astype(float)
                settings = self.plan.tolerance, self.plan.multipliers, self.model.covariate_count
                yield some, column_tables(values, counts, kernel, kind % 2 == 0, *settings)

    def _fit_sets(self, variables: list[int]) -> dict[int, SetMap]:
        """The maps of those sets that have enough complete rows."""
        maps = {}
        for v in variables:
            members = self.grouping.members[v]
            members = members[~self.determined[members]]
            members = members[filled_columns(self.source.select(columns=members))]
            given = [self.kernels[j] for j in members]
            kernel = next((k for k in given if not isinstance(k, Delta)), Delta())
            with suppress(InputError), sweeps.inner_job(self.budget) as job:
                source = self.source.select(columns=members)
                maps[v] = SetMap.of(job, source, kernel, self.plan.multipliers, self.plan.seed)
        return maps

    def _encode_sets(self, maps: dict[int, SetMap], coded: Coded, first: int, sweep: Sweep) -> None:
        """Write the sets' codes from line `first` on, and tell `coded` where they are."""
        starts = first + starts_of([sum(found.rank) for found in maps.values()])
        for v, start, stop in zip(maps, starts[:-1], starts[1:], strict=True):
            place = np.flatnonzero(coded.places == v)
            coded.lines[axes_of(coded.rank, place)] = np.arange(start, stop)
            coded.log_floor[place] = maps[v].kernels[0].log_floor
        sweep(partial(_write_sets, maps, starts, self.codes), self.model.m)


def _patterns(levels: bins.Levels, kinds: Indices, alone: Mask) -> tuple[Indices, Indices]:
    """The first column with each kind and pattern of ties, and each column's number among those."""
    keys, known = np.where(alone, -1 - np.arange(len(kinds)), levels.sizes), dict[bytes, int]()
    # Without ties, the number of values says it all.
    for j in np.flatnonzero(~alone & (levels.counts[:, 1:].max(axis=1) > 1)):
        keys[j] = known.setdefault(levels.counts[j].tobytes(), 2**16 + int(j))
    _, firsts, which = np.unique(keys * (1 + kinds.max()) + kinds, True, True)
    return firsts, which


def _write_sets(maps: dict[int, SetMap], starts: Indices, codes: Any, among: slice) -> State:
    span, places = slice(min(maps), max(maps) + 1), starts - starts[0]
    for rows in cut(among, READ_ROWS):
        own = np.array(codes[span, rows])
        axes = np.zeros((places[-1], own.shape[1]), np.uint16)
        for k, (v, found) in enumerate(maps.items()):
            found.encode(rows, own[v - span.start], axes[places[k] : places[k + 1]])
        codes[span, rows], codes[starts[0] : starts[-1], rows] = own, axes
    return {}


def _reasons(counts: Indices, categories: Indices, unordered: Mask) -> Indices:
    """Why each column is left out, given how many times it has each code."""
    n, distinct = counts[:, 1:].sum(axis=1), np.count_nonzero(counts[:, 1:], axis=1)
    many = distinct > MAX_LEVELS
    repeats = n - np.maximum(distinct, categories * many)
    faults = n == 0, n < MIN_ROWS, unordered & (repeats <= _REPEATED * n * many), distinct < 2
    reasons = columns.EMPTY, columns.SHORT, columns.IDENTIFIER, columns.CONSTANT
    return np.select(faults, reasons, KEPT).astype(np.int64)
