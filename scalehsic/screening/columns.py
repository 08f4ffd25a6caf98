"""A table whose columns have been coded and factored in blocks, and the plan of those blocks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from scalehsic.arrays import Floats, Indices, Mask
from scalehsic.engine.blockstore import Arrays, BlockStore
from scalehsic.engine.job import Job
from scalehsic.features import bins, sets
from scalehsic.features.coded import Coded
from scalehsic.features.design import Design
from scalehsic.features.factor import PRODUCT_ROWS, Factor
from scalehsic.features.nuisance import Nuisance, Regression
from scalehsic.features.sweeps import READ_ROWS
from scalehsic.kernels.scaling import MULTISCALE, is_multiscale, resolve_scale
from scalehsic.nulls import mixture
from scalehsic.nulls.invariants import MIN_ROWS
from scalehsic.nulls.summary import Counts, Side, Summary
from scalehsic.specs import AnyKernel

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
KEPT, EMPTY, SHORT, CONSTANT, IDENTIFIER, CONSTANT_WITHIN, DETERMINED, FEW_UNITS = range(8)
_ENOUGH_WORK = 2e9  # pairs × rows that make a tile worth a task
_BLOCKS = 10  # that make enough tiles to occupy many cores
_ROUGH_TOLERANCE, _FEW_AXES = 1e-3, 16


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
        fit = record(Regression, "fit") if "fit.means" in arrays else None
        return Factor(features, self.nuisance, fit, side, arrays["norms"])


def distinct_kernels(
    kernels: Sequence[AnyKernel], columns: Indices
) -> tuple[list[AnyKernel], Indices]:
    """The different kernels of some columns, and each column's number among those."""
    # Most columns share one object, which is far quicker to tell by its identity than by its hash.
    identities = [id(kernels[j]) for j in columns.tolist()]
    _, firsts, which = np.unique(identities, return_index=True, return_inverse=True)
    numbers: dict[AnyKernel, int] = {}
    own = np.empty(len(firsts), np.int64)
    for k in np.argsort(firsts):
        own[k] = numbers.setdefault(kernels[columns[firsts[k]]], len(numbers))
    return list(numbers), own[which]


def as_arrays(factor: Factor) -> Arrays:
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
    has_sets: bool
    has_covariates: bool

    @classmethod
    def of(
        cls,
        job: Job,
        shape: tuple[int, int],
        kernels: set[AnyKernel] | None,
        tolerance: float,
        seed: int,
        design: Design | None = None,
        set_widths: Sequence[int] = (),
    ) -> "Plan":
        """For a table of that shape under some named kernels, or with None the default test."""
        m, multipliers, rank = shape[0], None, 9
        if kernels is not None:
            multipliers = MULTISCALE if any(map(is_multiscale, kernels)) else (1.0,)
            rank = max(_likely_rank(kernel, m) for kernel in kernels)
        levels = m if m <= bins.EXACT_ROWS else 10_000
        # A column's rows as they are read, and its tables.
        column = 20 * min(m, READ_ROWS) + 16 * levels * (rank + 4)
        if design is not None:
            column += 1000 * (len(design.nuisance.cells.sizes) + (design.unit_count or 0))
            column += 16 * rank * design.nuisance.terms  # its regression
            column += 16 * rank * min(m, READ_ROWS) * design.has_series
        wanted = min(512, max(64, int(math.sqrt(_ENOUGH_WORK / m))))
        # Larger blocks are expanded less often, where there are enough of them to go round.
        grown = 5 * wanted if job.device == "gpu" else min(shape[1] // _BLOCKS, 4 * wanted)
        most = math.isqrt(job.budget // (200 if job.device == "gpu" else 400))
        size = min(max(wanted, grown), job.budget // (2 * column), most)
        axes = sorted((sets.most_axes(d, m, multipliers) for d in set_widths), reverse=True)
        of_sets = np.cumsum(axes) * (4 * min(m, READ_ROWS) + 24 * PRODUCT_ROWS)
        if len(axes) and of_sets[:size].max() > job.budget // 2:
            size = int(of_sets.searchsorted(job.budget // 2))
        size = size // 16 * 16 or max(1, size)
        held = min(size, shape[1])
        memory = held * column + 400 * held**2 + int(of_sets[:size].max(initial=0))
        covariates = design is not None and design.nuisance.basis is not None
        return cls(multipliers, tolerance, seed, rank, size, memory, bool(axes), covariates)

    @property
    def may_be_rough(self) -> bool:
        """Whether the tolerance and the kernels allow a first look."""
        return self.tolerance >= _ROUGH_TOLERANCE and self.rank <= _FEW_AXES

    @property
    def mixture(self) -> mixture.Mixture:
        if self.multipliers is None:
            return mixture.default(self.has_covariates, self.has_sets)
        count = len(self.multipliers)
        return mixture.multiscale(count) if count > 1 else mixture.ONE_KERNEL


def _likely_rank(kernel: AnyKernel, m: int) -> int:
    rank = kernel.column_axes[resolve_scale(kernel, "rank") != "rank"]
    return min(rank, m) * (20 if is_multiscale(kernel) else 1)
