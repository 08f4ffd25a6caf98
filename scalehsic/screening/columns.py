"""A screen's first pass: each block of columns becomes codes and a panel of factors."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scalehsic.arrays import Codes, Floats, Groups, Indices
from scalehsic.data.open import open_data
from scalehsic.data.source import Source
from scalehsic.data.store import retile
from scalehsic.engine.blockstore import BlockStore
from scalehsic.engine.job import Job, State
from scalehsic.features import bins
from scalehsic.features.order import OrderTally
from scalehsic.kernels.scaling import MULTISCALE, is_multiscale, resolve_scale
from scalehsic.nulls import hybrid, order, summary
from scalehsic.nulls.anomalies import adjustable_values
from scalehsic.screening import factor, panel
from scalehsic.screening.block import READ_ROWS, Side
from scalehsic.screening.coding import MAX_CODE, code_columns
from scalehsic.screening.panel import Feature, Panel
from scalehsic.specs import AnyKernel, Delta, Distance, Gaussian, Laplace

MAX_LEVELS = 1000
REASONS = (
    "",
    "empty",
    f"fewer than {hybrid.MIN_ROWS} values",
    "constant",
    f"an identifier: its values never repeat, or number more than {MAX_LEVELS:,}",
    "constant inside every group",
)
_KEPT, _EMPTY, _SHORT, _CONSTANT, _IDENTIFIER, _CONSTANT_WITHIN = range(len(REASONS))
DEFINED = (_KEPT, _CONSTANT, _CONSTANT_WITHIN)  # a constant has a statistic, which is 0
_NO_FACTOR = factor.Factor(np.zeros((0, 0)), 0.0, math.nan)


@dataclass(frozen=True)
class Columns:
    """A table that is ready to be paired. It is cheap to send to a worker."""

    size: int  # features in a block
    codes: Any  # features × rows
    store: BlockStore
    facts: State  # by feature: rows, rank, bandwidth, self, reason, numeric, and order's evidence
    pooled: Any  # the periodograms of `order.evidence`
    kinds: order.Kinds
    adjusted: Any = None  # for series: the codes without their trend and seasons

    @property
    def blocks(self) -> int:
        return -(-len(self.kinds) // self.size)

    def span(self, block: int) -> slice:
        return slice(block * self.size, min((block + 1) * self.size, len(self.kinds)))

    def side(self, block: int, scale: int) -> Side:
        """The block's features that were not left out."""
        span = self.span(block)
        whole = Panel(**self.store.get((block, scale)))
        side = Side(
            whole, self.kinds[span], np.arange(span.start, span.stop), self.codes, self.adjusted
        )
        return side[np.flatnonzero(self.facts["reason"][span] == _KEPT)]

    def outlines(self, features: NDArray[np.intp]) -> list[Floats]:
        return [self.store.get((f // self.size, "order"))["all"][f % self.size] for f in features]


def _likely_rank(kernel: AnyKernel, m: int) -> int:
    rank = 128 if isinstance(kernel, Laplace | Distance) else 6
    if isinstance(kernel, Gaussian) and resolve_scale(kernel, "rank") != "rank":
        rank = 24
    return min(rank, m) * (20 if is_multiscale(kernel) else 1)


@dataclass(frozen=True)
class Plan:
    """How columns are to be factored, and in what blocks."""

    zooms: Sequence[float]  # the multiples of the bandwidth
    tolerance: float
    seed: int
    ordered: bool  # whether to gather evidence on the order of the rows
    rank: int  # a generous guess, summed over the zooms
    size: int  # features in a block: enough to be worth a task, and few enough to fit
    memory: int  # about the most bytes that a task holds

    @classmethod
    def of(
        cls,
        job: Job,
        shape: tuple[int, int],
        kernels: set[AnyKernel],
        tolerance: float,
        seed: int,
        ordered: bool = False,
        groups: Groups = None,
    ) -> "Plan":
        m, count = shape[0], 1 if groups is None else int(groups.max()) + 1
        rank = max(_likely_rank(kernel, m) for kernel in kernels)
        levels = m if m <= bins.EXACT_ROWS else 10_000
        # A feature's rows as read, and its tables.
        feature = 20 * min(m, READ_ROWS) + 16 * levels * (rank + 4) + 2000 * count
        wanted = min(512, max(64, int(math.sqrt(2e9 / m)))) * (2 if job.device == "gpu" else 1)
        size = min(wanted, job.budget // (2 * feature), int(math.sqrt(job.budget / 600)))
        size = size // 16 * 16 or max(1, size)
        held = min(size, shape[1])
        zooms = MULTISCALE if any(map(is_multiscale, kernels)) else (1.0,)
        return cls(zooms, tolerance, seed, ordered, rank, size, held * feature + 300 * held**2)


def prepare(
    job: Job,
    source: Source,
    name: str,
    kernels: Sequence[AnyKernel],
    plan: Plan,
    groups: Any = None,
) -> Columns:
    """Code and factor every column. `groups` is an array, perhaps stored, of each row's group."""
    (m, p), size = source.shape, plan.size
    categories = np.zeros(p, np.int64)
    categories[source.categorical] = [
        len(source.levels(j)) for j in np.flatnonzero(source.categorical).tolist()
    ]
    if not (source.in_memory or source.sparse) and source.chunks[1] > 8 * size:
        # Every block of columns would otherwise decode the whole store.
        copy = job.array(f"{name}-columns", (m, p), np.float64, (min(m, 2**20 // size), size))
        job.run(f"Retiling {name}", partial(_retile, source, copy, job.budget), [0])
        source = open_data(copy)
    chunks = size if size % 16 or size * m <= 2**22 else 16, min(m, READ_ROWS)
    codes = job.array(f"{name}-codes", (p, m), np.uint16, chunks, compress=source.sparse)
    store = BlockStore(job, f"{name}-panels", 4 * p * min(m, bins.EXACT_ROWS) * (plan.rank + 4))
    task = _Task(source, categories, kernels, plan, groups, codes, store)
    parts = job.collect(f"Factoring {name}", task, range(-(-p // size)))
    pooled = sum(part.pop("pooled") for part in parts)
    facts = {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
    return Columns(size, codes, store, facts, pooled, np.zeros(p, np.int8))


def _retile(source: Source, target: Any, budget: int, _: int) -> None:
    retile(source, target, budget)


@dataclass(frozen=True)
class _Task:
    source: Source
    categories: Indices  # each column's number of levels, or 0 for numbers
    kernels: Sequence[AnyKernel]
    plan: Plan
    groups: Any
    codes: Any
    store: BlockStore

    def __call__(self, block: int) -> State:
        (m, p), plan = self.source.shape, self.plan
        span = slice(block * plan.size, min((block + 1) * plan.size, p))
        labels: Groups = None if self.groups is None else self.groups[:]
        tally = OrderTally(span.stop - span.start, m, labels)

        def take(rows: slice, codes: Codes) -> None:
            self.codes[span, rows] = codes
            if plan.ordered:
                tally.add(rows, codes)

        # On ranks a factor depends on the ties alone, so most columns share one.
        ties_only = {
            kernel: isinstance(kernel, Delta) or resolve_scale(kernel, "rank") == "rank"
            for kernel in set(self.kernels[span])
        }
        far = [resolve_scale(kernel, "rank") != "rank" for kernel in self.kernels[span]]
        source, categories = self.source.select(columns=span), self.categories[span]
        levels = code_columns(source, categories, far, plan.seed, take)
        groups = summary.group_rows(labels, m)
        known: dict[Any, tuple[int, float, list[Feature]]] = {}
        found = []
        for j, values, counts, size in zip(range(span.start, span.stop), *levels, strict=True):
            kernel, ordered, count = self.kernels[j], not self.categories[j], counts[:size]
            key = (kernel, ordered, count.tobytes()) if ties_only[kernel] else j
            if key not in known:
                known[key] = self._fit(values[1:size], count, kernel, ordered)
            reason, bandwidth, features = known[key]
            if self.categories[j] > MAX_CODE and m > bins.EXACT_ROWS:
                reason = _IDENTIFIER
            if labels is not None:
                whole, codes = features[0], np.ascontiguousarray(self.codes[j])
                features = [panel.within(feature, codes, groups) for feature in features]
                if not reason and features[0].sums[hybrid.T1] < 1e-9 * whole.sums[hybrid.T1]:
                    reason = _CONSTANT_WITHIN
            found.append((reason, bandwidth, features))
        reasons, bandwidths, by_feature = zip(*found, strict=True)
        panels = [Panel.of(features) for features in zip(*by_feature, strict=True)]
        for scale, each in enumerate(panels):
            self.store.put((block, scale), vars(each))
        if plan.ordered:
            self.store.put((block, "order"), {"all": tally.finish()[1].astype(np.float32)})
            values = adjustable_values(levels.values, levels.counts)
            self.store.put((block, "values"), {"all": values})
        rows = m - levels.counts[:, 0]
        return {
            "rows": rows,
            "rank": panels[0].rank,
            "bandwidth": np.array(bandwidths),
            "self": panels[0].sums[:, hybrid.T2] * (panels[0].unit / np.maximum(rows - 1, 1)) ** 2,
            "reason": np.array(reasons),
            "numeric": self.categories[span] == 0,
            "evidence": tally.found,
            "pooled": tally.pooled,
        }

    def _fit(
        self, values: Floats, counts: Indices, kernel: AnyKernel, ordered: bool
    ) -> tuple[int, float, list[Feature]]:
        used = np.flatnonzero(counts[1:])
        weights = counts[1:][used].astype(np.float64)
        n, reason, fits = weights.sum(), _KEPT, [_NO_FACTOR]
        if n < hybrid.MIN_ROWS:
            reason = _SHORT if n else _EMPTY
        elif isinstance(kernel, Delta) and (len(used) == n or len(used) > MAX_LEVELS):
            reason = _IDENTIFIER
        elif len(used) > 1:
            points = factor.scaled(values[used], weights, resolve_scale(kernel, "rank"))
            zooms = self.plan.zooms if is_multiscale(kernel) else (1.0,)
            fits = [factor.fit(points, weights, kernel, self.plan.tolerance, z) for z in zooms]
        if not reason and not len(fits[0].table):
            reason = _CONSTANT
        features = [panel.feature(fitted, counts, ordered) for fitted in fits]
        return reason, fits[0].bandwidth, features * (len(self.plan.zooms) // len(features))
