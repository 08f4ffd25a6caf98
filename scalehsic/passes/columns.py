"""A screen's first pass: each block of columns becomes codes and a panel of factors."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scalehsic.core import nulls, order
from scalehsic.core.scaling import MULTISCALE, resolve_scale
from scalehsic.core.screen import bins, factor, panel, summary
from scalehsic.core.screen.bins import Bins, Codes
from scalehsic.core.screen.block import READ_ROWS, Side
from scalehsic.core.screen.panel import Feature, Floats, Indices, Labels, Panel
from scalehsic.data.open import open_data
from scalehsic.data.source import Source
from scalehsic.data.store import retile
from scalehsic.engine.job import Job, State
from scalehsic.engine.shelf import Shelf
from scalehsic.passes.order import OrderTally
from scalehsic.specs import AnyKernel, Delta, Distance, Gaussian, Laplace

MAX_LEVELS = 1000
_MAX_CODE = 60_000
REASONS = (
    "",
    "empty",
    f"fewer than {nulls.MIN_ROWS} values",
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
    shelf: Shelf
    facts: State  # by feature: rows, rank, bandwidth, self, reason, ordered, and order's evidence
    pooled: Any  # the periodograms of `order.evidence`
    kinds: order.Kinds

    @property
    def blocks(self) -> int:
        return -(-len(self.kinds) // self.size)

    def span(self, block: int) -> slice:
        return slice(block * self.size, min((block + 1) * self.size, len(self.kinds)))

    def side(self, block: int, scale: int) -> Side:
        """The block's features that were not left out."""
        span = self.span(block)
        whole = Panel(**self.shelf.get(f"{block}.{scale}"))
        side = Side(whole, self.kinds[span], np.arange(span.start, span.stop), self._read)
        return side[np.flatnonzero(self.facts["reason"][span] == _KEPT)]

    def outlines(self, features: NDArray[np.intp]) -> list[Floats]:
        return [self.shelf.get(f"{f // self.size}.order")["all"][f % self.size] for f in features]

    def _read(self, features: slice, rows: slice) -> Codes:
        codes: Codes = self.codes[features, rows]
        return codes


def zooms(kernels: Sequence[AnyKernel]) -> Sequence[float]:
    """The multiples of the bandwidth that the screen goes through."""
    return MULTISCALE if any(map(_is_multiscale, set(kernels))) else (1.0,)


def likely_rank(kernel: AnyKernel, m: int) -> int:
    """A generous guess at a factor's rank, summed over its bandwidths, for planning."""
    rank = 128 if isinstance(kernel, Laplace | Distance) else 6
    if isinstance(kernel, Gaussian) and resolve_scale(kernel, "rank") != "rank":
        rank = 24
    return min(rank, m) * (20 if _is_multiscale(kernel) else 1)


def block_size(m: int, rank: int, groups: int, job: Job) -> int:
    """Features in a block: enough for a pair block to be worth a task, and few enough to fit."""
    levels = m if m <= bins.EXACT_ROWS else 10_000
    feature = 20 * min(m, READ_ROWS) + 16 * levels * (rank + 4) + 2000 * groups
    wanted = min(512, max(64, int(math.sqrt(2e9 / m)))) * (2 if job.device == "gpu" else 1)
    size = min(wanted, job.budget // (2 * feature), int(math.sqrt(job.budget / 600)))
    return size // 16 * 16 or max(1, size)


def prepare(
    job: Job,
    source: Source,
    name: str,
    kernels: Sequence[AnyKernel],
    scales: Sequence[float],
    tolerance: float,
    groups: Any,
    size: int,
    seed: int,
) -> Columns:
    """Code and factor every column. `groups` is None or an array of each row's group."""
    m, p = source.shape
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
    rank = max(likely_rank(kernel, m) for kernel in set(kernels))
    shelf = Shelf(job, f"{name}-panels", 4 * p * min(m, bins.EXACT_ROWS) * (rank + 3))
    task = _Task(source, categories, kernels, scales, tolerance, groups, size, seed, codes, shelf)
    parts = job.collect(f"Factoring {name}", task, range(-(-p // size)))
    pooled = sum(part.pop("pooled") for part in parts)
    facts = {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
    return Columns(size, codes, shelf, facts, pooled, np.zeros(p, np.int8))


def _retile(source: Source, target: Any, budget: int, _: int) -> None:
    retile(source, target, budget)


def _is_multiscale(kernel: AnyKernel) -> bool:
    return isinstance(kernel, Gaussian) and kernel.bandwidth == "multiscale"


@dataclass(frozen=True)
class _Task:
    source: Source
    categories: Indices  # each column's number of levels, or 0 for numbers
    kernels: Sequence[AnyKernel]
    scales: Sequence[float]
    tolerance: float
    groups: Any
    size: int
    seed: int
    codes: Any
    shelf: Shelf

    def __call__(self, block: int) -> State:
        m, p = self.source.shape
        span = slice(block * self.size, min((block + 1) * self.size, p))
        labels: Labels = None if self.groups is None else self.groups[:]
        binned, counts, tally = self._encode(span, labels)
        groups = summary.group_rows(labels, m)
        known: dict[Any, tuple[int, float, list[Feature]]] = {}
        found = []
        for j, column, count in zip(range(span.start, span.stop), binned, counts, strict=True):
            kernel, ordered = self.kernels[j], not self.categories[j]
            # On ranks a factor depends on the ties alone, so most columns share one.
            shared = isinstance(kernel, Delta) or resolve_scale(kernel, "rank") == "rank"
            key = (kernel, ordered, count.tobytes()) if shared else j
            if key not in known:
                known[key] = self._fit(column.values, count, kernel, ordered)
            reason, bandwidth, features = known[key]
            if self.categories[j] > _MAX_CODE:
                reason = _IDENTIFIER
            if labels is not None:
                whole, codes = features[0], np.ascontiguousarray(self.codes[j])
                features = [panel.within(feature, codes, groups) for feature in features]
                if not reason and features[0].sums[nulls.T1] < 1e-9 * whole.sums[nulls.T1]:
                    reason = _CONSTANT_WITHIN
            found.append((reason, bandwidth, features))
        reasons, bandwidths, by_feature = zip(*found, strict=True)
        panels = [Panel.of(features) for features in zip(*by_feature, strict=True)]
        for scale, each in enumerate(panels):
            self.shelf.put(f"{block}.{scale}", vars(each))
        evidence, outlines = tally.finish()
        self.shelf.put(f"{block}.order", {"all": outlines.astype(np.float32)})
        rows = np.array([count[1:].sum() for count in counts])
        return {
            "rows": rows,
            "rank": panels[0].rank,
            "bandwidth": np.array(bandwidths),
            "self": panels[0].sums[:, nulls.T2] * (panels[0].unit / np.maximum(rows - 1, 1)) ** 2,
            "reason": np.array(reasons),
            "ordered": self.categories[span] == 0,
            "evidence": evidence,
            "pooled": tally.pooled,
        }

    def _columns(self, rows: slice, span: slice) -> Iterator[tuple[Floats, Any]]:
        """Each column's values; of a sparse one, those that are stored and their rows."""
        if self.source.sparse:
            block = self.source.read_sparse(rows, span)
            for low, high in zip(block.indptr[:-1], block.indptr[1:], strict=True):
                yield block.data[low:high].copy(), block.indices[low:high]
        else:
            for column in np.array(self.source.read(rows, span).T, order="C"):
                yield column, None

    def _bins(self, span: slice, blocks: list[slice]) -> list[Bins]:
        """Bins for a tall table, from a sample of every block of rows."""
        samples: list[list[Floats]] = [
            [np.zeros(2 * self.source.sparse)] for _ in self.kernels[span]
        ]
        quota = max(16, bins.EXACT_ROWS // len(blocks))
        for rows in blocks:
            picks: dict[int, Indices] = {}
            for sample, (values, _) in zip(samples, self._columns(rows, span), strict=True):
                values = values[~np.isnan(values)]
                if len(values) > quota:
                    if len(values) not in picks:
                        own = np.random.default_rng([self.seed, rows.start, len(values)])
                        picks[len(values)] = own.choice(len(values), quota, replace=False)
                    values = values[picks[len(values)]]
                sample.append(values)
        return [
            bins.sampled_bins(np.concatenate(sample), resolve_scale(kernel, "rank") != "rank")
            for sample, kernel in zip(samples, self.kernels[span], strict=True)
        ]

    def _encode(self, span: slice, labels: Labels) -> tuple[list[Bins], list[Indices], OrderTally]:
        m, width = self.source.shape[0], span.stop - span.start
        blocks = [slice(first, min(first + READ_ROWS, m)) for first in range(0, m, READ_ROWS)]
        binned = self._bins(span, blocks) if m > bins.EXACT_ROWS else []
        counts: list[Indices] = []
        tally = OrderTally(width, m, labels)
        for rows in blocks:
            codes = np.empty((width, rows.stop - rows.start), np.uint16)
            for f, (values, places) in enumerate(self._columns(rows, span)):
                if rows.start == 0:
                    if m <= bins.EXACT_ROWS:
                        binned.append(
                            bins.exact_bins(values if places is None else np.r_[values, 0])
                        )
                    if levels := min(self.categories[span.start + f], _MAX_CODE):
                        binned[f] = bins.exact_bins(np.arange(float(levels)))
                    counts.append(np.zeros(len(binned[f].values) + 1, np.int64))
                if places is None:
                    bins.encode(values, binned[f].edges, codes[f], counts[f])
                else:
                    bins.encode_sparse(values, places, binned[f].edges, codes[f], counts[f])
            self.codes[span, rows] = codes
            tally.add(rows, codes)
        return binned, counts, tally

    def _fit(
        self, values: Floats, counts: Indices, kernel: AnyKernel, ordered: bool
    ) -> tuple[int, float, list[Feature]]:
        used = np.flatnonzero(counts[1:])
        weights = counts[1:][used].astype(np.float64)
        n, reason, fits = weights.sum(), _KEPT, [_NO_FACTOR]
        if n < nulls.MIN_ROWS:
            reason = _SHORT if n else _EMPTY
        elif isinstance(kernel, Delta) and (len(used) == n or len(used) > MAX_LEVELS):
            reason = _IDENTIFIER
        elif len(used) > 1:
            points = factor.scaled(values[used], weights, resolve_scale(kernel, "rank"))
            scales = self.scales if _is_multiscale(kernel) else (1.0,)
            fits = [factor.fit(points, weights, kernel, self.tolerance, zoom) for zoom in scales]
        if not reason and not len(fits[0].table):
            reason = _CONSTANT
        features = [panel.feature(fitted, counts, ordered) for fitted in fits]
        return reason, fits[0].bandwidth, features * (len(self.scales) // len(features))
