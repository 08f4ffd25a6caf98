"""Which pairs a screen tests, and under which kernels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

from scalehsic.data.source import Source
from scalehsic.engine.job import Job
from scalehsic.errors import InputError
from scalehsic.features import lags as lagging
from scalehsic.features import sets
from scalehsic.features.blocks import BlockPairs
from scalehsic.features.design import Design, Known
from scalehsic.features.sets import Grouping
from scalehsic.nulls.invariants import MIN_ROWS
from scalehsic.screening import columns
from scalehsic.screening.pairs import FirstPass
from scalehsic.specs import AnyKernel, Delta, Gaussian, Kernel

# For the estimate of time: a pair, a term of its products, and reading and coding a value.
_PAIR_SECONDS, _TERM_SECONDS, _CELL_SECONDS = 2e-7, 5e-12, 4e-8
_DEFAULT_TERMS = 31  # in the products of the default test, for each row


@dataclass(frozen=True)
class Question:
    """Which pairs a screen tests, and how."""

    sources: list[Source]
    known: Known
    groupings: list[Grouping]
    kernels: list[list[AnyKernel]]  # for each column
    named: set[AnyKernel] | None  # all those kernels, unless the test is the default one
    lags: list[int] | None
    tolerance: float
    seed: int

    @classmethod
    def of(
        cls,
        sources: Sequence[Source],
        known: Known,
        kernel: Any,
        tolerance: float,
        seed: int,
        lags: Any = None,
        named_sets: Any = None,
    ) -> "Question":
        groupings, kernels = sets.group(sources, named_sets), column_kernels(kernel, sources)
        _check_shapes(sources, len(groupings[0].heads))
        named = set(chain(*kernels)) if is_named(kernel) else None
        lags = None if lags is None else lagging.distinct(lags, len(sources) == 1)
        return cls(list(sources), known, groupings, kernels, named, lags, tolerance, seed)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.groupings[0].heads), len(self.groupings[-1].heads)

    @property
    def pairs(self) -> int:
        """How many there are to test, at all lags."""
        (down, across), lags = self.shape, self.lags or [0]
        if len(self.sources) == 2:
            return down * across * len(lags)
        return down * (down - 1) * (2 * len(lags) - (0 in lags)) // 2

    def plan(self, job: Job, design: Design | None = None) -> columns.Plan:
        shape = design.m if design else self.sources[0].shape[0], max(self.shape)
        widths = [len(members) for g in self.groupings for members in g.members.values()]
        return columns.Plan.of(job, shape, self.named, self.tolerance, self.seed, design, widths)

    def announce(self, job: Job, dense: bool) -> None:
        """Tell the job what the screen will cost."""
        m, plan, lags = self.sources[0].shape[0], self.plan(job), len(self.lags or [0])
        down, across = (-(-count // plan.size) for count in self.shape)
        terms = min(plan.rank**2, 2 * m) if self.named else _DEFAULT_TERMS
        cells = lags * m * sum(source.shape[1] for source in self.sources)
        job.expect(
            self.pairs * (_PAIR_SECONDS + _TERM_SECONDS * m * terms) + _CELL_SECONDS * cells,
            method=f"{self.pairs:,} pairs of factors",
            blocks=lags * len(BlockPairs(down, across if self.sources[1:] else None)),
            memory=plan.memory,
            disk=2 * cells + (56 * dense + 2) * self.pairs,
        )

    def first_pass(self, job: Job, design: Design, size: int = 0) -> FirstPass:
        """On a design of these tables or of lagged views of them, in blocks of any given `size`."""
        copies, plan = len(design.sources) // len(self.sources), self.plan(job, design)
        plan = replace(plan, size=size or plan.size)
        return FirstPass(
            job, design, self.kernels * copies, plan, self.groupings * copies, copies > 1
        )


def is_named(kernel: Any) -> bool:
    """Whether a task's argument names any kernel, which is then tested alone."""
    return any(kernel) if isinstance(kernel, Sequence) else bool(kernel)


def _check_shapes(sources: Sequence[Source], variables: int) -> None:
    first = sources[0]
    if first.shape[0] < MIN_ROWS:
        raise InputError(
            f"A screen needs at least {MIN_ROWS} rows, and {first.name} has "
            f"{first.shape[0]}. Rows are samples: if yours are columns, transpose the table."
        )
    if len(sources) == 1 and variables < 2:
        raise InputError(
            f"{first.name} has {variables} column or set, so it has no pairs. "
            "Give a table of two or more columns, or a second table to screen it against."
        )


def column_kernels(kernel: Any, sources: Sequence[Source]) -> list[list[AnyKernel]]:
    """A kernel for every column. Categories always take Delta."""
    by_name = {str(k): v for k, v in kernel.items()} if isinstance(kernel, Mapping) else {}
    by_side = [None] * len(sources) if isinstance(kernel, Mapping) else kernel
    by_side = by_side if isinstance(by_side, Sequence) else [kernel] * len(sources)
    if len(by_side) != len(sources):
        raise InputError(
            f"kernel lists {len(by_side)} kernels for {len(sources)} table(s). Give one kernel, "
            "one for each table, or a mapping from column names to kernels."
        )
    if by_name and (unknown := by_name.keys() - {c for s in sources for c in s.columns}):
        raise InputError(f"kernel names the column {min(unknown)!r}, which is not in the data.")
    for given in (*by_side, *by_name.values()):
        if isinstance(given, Kernel):
            raise InputError("A screen takes only the built-in kernels. Use independence_test.")
        if not isinstance(getattr(given, "bandwidth", ""), str) and given.scale is None:
            raise InputError(
                f"One bandwidth ({given.bandwidth:g}) cannot suit columns in different units, so "
                "say what it applies to: scale='rank', 'standard' or 'none'."
            )
    kernels, delta = [], Delta()
    for source, given in zip(sources, by_side, strict=True):
        usual = given or Gaussian()
        named = [by_name.get(c, usual) for c in source.columns] if by_name else None
        chosen = zip(named or [usual] * source.shape[1], source.categorical, strict=True)
        kernels.append([delta if category else k for k, category in chosen])
    return kernels
