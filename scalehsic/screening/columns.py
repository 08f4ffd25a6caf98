"""A screen's first pass: each block of columns becomes codes and a factor."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from scalehsic.arrays import Codes, Floats, Indices, Mask
from scalehsic.data.source import Source
from scalehsic.data.store import retile
from scalehsic.engine.blockstore import Arrays, BlockStore
from scalehsic.engine.job import Job, State
from scalehsic.features import bins
from scalehsic.features.coded import Coded, coded_factor
from scalehsic.features.coding import code_columns
from scalehsic.features.design import Design
from scalehsic.features.factor import Factor
from scalehsic.features.nuisance import READ_ROWS, Nuisance, Regression
from scalehsic.features.residuals import like
from scalehsic.features.tables import ColumnTables, column_tables
from scalehsic.kernels.scaling import MULTISCALE, is_multiscale, resolve_scale
from scalehsic.nulls import mixture
from scalehsic.nulls.invariants import MIN_ROWS
from scalehsic.nulls.pvalue import Side
from scalehsic.nulls.summary import Counts, Summary
from scalehsic.specs import AnyKernel, Delta, Distance, Gaussian, Laplace

# Why a column is left out.
REASONS = (
    "",
    "empty",
    f"fewer than {MIN_ROWS} values",
    "constant",
    "an identifier: its values seldom repeat",
    "constant inside every group",
    "determined by the covariates",
    "constant inside units, of which there are too few",
)
KEPT, _EMPTY, _SHORT, CONSTANT, _IDENTIFIER, CONSTANT_WITHIN, DETERMINED, FEW_UNITS = range(8)
_REPEATED = 0.1  # the share of a category's rows that must repeat a level, if it has many levels
_MANY_LEVELS = 1000
_ENOUGH_WORK = 2e9  # pairs × rows that make a tile worth a task


class Facts(NamedTuple):
    """What the first pass learnt of each column."""

    rows: Indices
    rank: Indices
    bandwidth: Floats
    unit: Floats  # its Gram matrix is this times that of its factor
    norm: Floats  # ‖HKH‖
    reason: Indices  # of REASONS
    numeric: Mask


@dataclass(frozen=True)
class Columns:
    """A table that is ready to be paired. It is cheap to send to a worker."""

    size: int  # columns in a block
    codes: Any  # columns × rows
    store: BlockStore
    nuisance: Nuisance
    facts: Facts

    @property
    def blocks(self) -> int:
        return -(-len(self.facts.rows) // self.size)

    def span(self, block: int) -> slice:
        return slice(block * self.size, min((block + 1) * self.size, len(self.facts.rows)))

    def factor(self, block: int) -> Factor:
        arrays = self.store.get((block, "factor"))

        def record(kind: Any, prefix: str) -> Any:
            return kind(
                **{k.split(".")[1]: v for k, v in arrays.items() if k.split(".")[0] == prefix}
            )

        features = record(partial(Coded, self.codes), "features")
        side = Side(record(Summary, "summary"), record(Counts, "counts"), features.log_floor)
        fit = None if self.nuisance.plain else record(Regression, "fit")
        return Factor(features, self.nuisance, fit, side, arrays["norms"])


def _arrays(factor: Factor) -> Arrays:
    """What `Columns.factor` reads back."""
    records = {
        "features": {f.name: getattr(factor.features, f.name) for f in fields(Coded)[1:]},
        "summary": factor.side.summary._asdict(),
        "counts": vars(factor.side.counts),
        "fit": factor.fit._asdict() if factor.fit else {},
    }
    named = {f"{prefix}.{k}": v for prefix, record in records.items() for k, v in record.items()}
    return named | {"norms": factor.norms}


@dataclass(frozen=True)
class Plan:
    """How columns are to be factored, and in what blocks."""

    multipliers: Sequence[float] | None  # of a named kernel's bandwidth; None for the default test
    tolerance: float
    seed: int
    rank: int  # a generous guess at a column's axes
    size: int  # columns in a block: enough to be worth a task, and few enough to fit
    memory: int  # about the most bytes that a task holds

    @classmethod
    def of(
        cls,
        job: Job,
        shape: tuple[int, int],
        kernels: set[AnyKernel] | None,
        tolerance: float,
        seed: int,
        design: Design | None = None,
    ) -> "Plan":
        """For a table of that shape under some named kernels, or with None the default test."""
        m, multipliers, rank = shape[0], None, 9
        if kernels is not None:
            multipliers = MULTISCALE if any(map(is_multiscale, kernels)) else (1.0,)
            rank = max(_likely_rank(kernel, m) for kernel in kernels)
        levels = m if m <= bins.EXACT_ROWS else 10_000
        column = 20 * min(m, READ_ROWS) + 16 * levels * (
            rank + 4
        )  # its rows as read, and its tables
        if design is not None:
            column += 1000 * (len(design.nuisance.cells.sizes) + (design.unit_count or 0))
            column += 16 * len(design.nuisance.whitener) ** 2  # its own equations, if it has gaps
            column += 16 * rank * min(m, READ_ROWS) * design.has_series
        wanted = min(512, max(64, int(math.sqrt(_ENOUGH_WORK / m)))) * (
            2 if job.device == "gpu" else 1
        )
        size = min(wanted, job.budget // (2 * column), int(math.sqrt(job.budget / 800)))
        size = size // 16 * 16 or max(1, size)
        held = min(size, shape[1])
        return cls(multipliers, tolerance, seed, rank, size, held * column + 400 * held**2)

    @property
    def mixture(self) -> mixture.Mixture:
        if self.multipliers is None:
            return mixture.DEFAULT
        return (
            mixture.multiscale(len(self.multipliers))
            if self.multipliers[1:]
            else mixture.ONE_KERNEL
        )


def _likely_rank(kernel: AnyKernel, m: int) -> int:
    rank = 128 if isinstance(kernel, Laplace | Distance) else 6
    if isinstance(kernel, Gaussian) and resolve_scale(kernel, "rank") != "rank":
        rank = 24
    return min(rank, m) * (20 if is_multiscale(kernel) else 1)


def by_columns(job: Job, source: Source) -> Source:
    """The table, or a copy in narrow chunks if each block of columns would decode all of it."""
    (m, p), width = source.shape, 64
    if source.in_memory or source.sparse or source.chunks[1] <= 64 * width:
        return source
    copy = job.array("columns", (m, p), np.float64, (min(m, 2**20 // width), width))
    job.run(f"Retiling {source.name}", partial(_retile, source, copy, job.budget), [0])
    return like(source, copy).described(labels=source.labels, grid=source.grid)


def _retile(source: Source, target: Any, budget: int, _: int) -> None:
    retile(source, target, budget)


def prepare(
    job: Job,
    source: Source,
    name: str,
    kernels: Sequence[AnyKernel],
    plan: Plan,
    model: Nuisance,
    determined: Mask,
    shares: Floats | None = None,
) -> Columns:
    """Code and factor every column, but for those that the covariates have `determined`.

    `shares` are the columns' shares of a depth that is among the covariates.
    """
    (m, p), size = source.shape, plan.size
    categories = np.zeros(p, np.int64)
    categories[source.categorical] = [
        len(source.levels(j)) for j in np.flatnonzero(source.categorical).tolist()
    ]
    chunks = size if size % 16 or size * m <= 2**22 else 16, min(m, READ_ROWS)
    codes = job.array(f"{name}-codes", (p, m), np.uint16, chunks, compress=source.sparse)
    store = BlockStore(job, f"{name}-factors", 4 * p * min(m, bins.EXACT_ROWS) * (plan.rank + 4))
    shares = np.zeros(p) if shares is None else shares
    task = _Task(source, categories, kernels, determined, shares, plan, model, codes, store)
    parts = job.collect(f"Factoring {name}", task, range(-(-p // size)))
    facts = Facts(*(np.concatenate([part[key] for part in parts]) for key in Facts._fields))
    return Columns(size, codes, store, model, facts)


@dataclass(frozen=True)
class _Task:
    source: Source
    categories: Indices  # each column's number of levels, or 0 for numbers
    kernels: Sequence[AnyKernel]
    determined: Mask
    shares: Floats
    plan: Plan
    model: Nuisance
    codes: Any
    store: BlockStore

    def __call__(self, block: int) -> State:
        (m, p), plan = self.source.shape, self.plan
        span = slice(block * plan.size, min((block + 1) * plan.size, p))

        def take(rows: slice, codes: Codes) -> None:
            self.codes[span, rows] = codes

        kernels, categories = self.kernels[span], self.categories[span]
        by_value = {
            k: not isinstance(k, Delta) and resolve_scale(k, "rank") != "rank" for k in {*kernels}
        }
        source = self.source.select(columns=span)
        levels = code_columns(source, categories, [by_value[k] for k in kernels], plan.seed, take)
        # On ranks a column's tables depend on its ties alone, so most columns share a pattern.
        keys = [
            j
            if by_value[kernel] or self.determined[span][j]
            else (kernel, not categories[j], counts.tobytes())
            for j, (kernel, counts) in enumerate(zip(kernels, levels.counts, strict=True))
        ]
        numbers: dict[Any, int] = {}
        which = np.array([numbers.setdefault(key, len(numbers)) for key in keys])
        firsts = np.unique(which, return_index=True)[1]
        found = [self._tables(span.start + j, levels.values[j], levels.counts[j]) for j in firsts]
        tables, counts = [each for _, each in found], levels.counts[firsts]
        patterns = Coded.of(tables, counts, len(plan.multipliers or range(3)) + 1)
        places = np.arange(span.start, span.stop)
        factor = coded_factor(patterns, counts, which, self.codes, places, self.model)
        factor.side.summary.leftover[:] += self.shares[span]
        self.store.put((block, "factor"), _arrays(factor))

        reason = np.array([why for why, _ in found])[which]
        reason[(reason == KEPT) & (factor.norms == 0)] = (
            DETERMINED if self.model.basis else CONSTANT_WITHIN
        )
        bandwidth = np.array([each.kernel.bandwidth if each else math.nan for each in tables])[
            which
        ]
        unit = np.array([each.kernel.unit if each else 0.0 for each in tables])[which]
        rows, rank = m - levels.counts[:, 0], factor.features.rank[mixture.KERNEL]
        return Facts(
            rows, rank, bandwidth, unit, factor.norms * unit, reason, categories == 0
        )._asdict()

    def _tables(self, j: int, values: Floats, counts: Indices) -> tuple[int, ColumnTables | None]:
        """Column j's tables, or the reason that it has none."""
        used, kernel, plan = np.flatnonzero(counts[1:]) + 1, self.kernels[j], self.plan
        n, repeats = (
            counts[used].sum(),
            counts[used].sum() - max(len(used), self.categories[j] * (len(used) > _MANY_LEVELS)),
        )
        if n < MIN_ROWS:
            return _SHORT if n else _EMPTY, None
        if self.determined[j]:
            return DETERMINED, None
        if isinstance(kernel, Delta) and repeats <= _REPEATED * n * (len(used) > _MANY_LEVELS):
            return _IDENTIFIER, None
        if len(used) < 2:
            return CONSTANT, None
        weights, ordered = counts[used].astype(np.float64), not self.categories[j]
        found = column_tables(
            values[used], weights, kernel, ordered, plan.tolerance, plan.multipliers
        )
        return (KEPT, found) if len(found.kernel.table) else (CONSTANT, None)
