"""All that is known of the rows, worked out once for a call."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

from scalehsic.arrays import Floats, Indices, Mask
from scalehsic.data.source import Source
from scalehsic.engine.job import Job
from scalehsic.features import copies, dates
from scalehsic.features.complete import complete_rows
from scalehsic.features.given import labels_of, nuisance_of, numbered
from scalehsic.features.nuisance import Labels, Nuisance, count_of, shared
from scalehsic.features.order import judge_columns, judge_variables
from scalehsic.features.residuals import residuals
from scalehsic.nulls import order
from scalehsic.nulls.invariants import MIN_ROWS
from scalehsic.nulls.order import Kinds, Verdict


class Known(NamedTuple):
    """What the user says of the rows. Each table's rows match those of the data."""

    rows: str = "auto"  # or "independent", or "series"
    within: Sequence[Source] = ()
    given: Sequence[Source] = ()
    units: Sequence[Source] = ()
    # If depth is given: for each table of data, its columns' `depth.Depth.shares` or None.
    shares: Sequence[Floats | None] = ()

    def select(self, rows: Indices | slice) -> "Known":
        within, given, units = ([table.select(rows) for table in each] for each in self[1:4])
        return self._replace(within=within, given=given, units=units)

    def shares_of(self, side: int) -> Floats | None:
        return self.shares[side] if self.shares else None


@dataclass(frozen=True)
class Design:
    """The rows that count, in the order in which they count, and what is known of them."""

    raw: list[Source]  # the data on those rows
    sources: list[Source]  # the same, less the covariates' fit where `residuals` takes that out
    known: Known
    nuisance: Nuisance
    determined: list[Mask]  # for each table, the columns that the covariates determine
    verdict: Verdict  # on the order of the rows, for each column or for each table as a whole
    units: Labels | None = None
    groups: int | None = None  # that `within` makes
    copies: int = 0  # rows that were left out as copies of others
    date_order: Indices | None = None  # the order that the rows were put in, if they had another
    timed: bool = False  # whether the rows have dates, or were said to be a series
    by_column: bool = False  # whether each column is a variable of its own

    @property
    def m(self) -> int:
        return self.nuisance.m

    @property
    def given(self) -> list[str]:
        """The names of what is conditioned on."""
        each: list[str] = []
        for table in (*self.known.given, *self.known.within):
            if table.table.names:
                each += table.columns
            elif table.shape[1] == 1:
                each.append(table.name)
            else:
                each += [f"{table.name}[{column}]" for column in table.columns]
        return list(dict.fromkeys(each))

    @property
    def unit_count(self) -> int | None:
        return None if self.units is None else int(self.units.max()) + 1

    @property
    def kinds(self) -> Kinds:
        """The kinds that decide each pair's null. Units take the place of a null for series."""
        return self.verdict.kinds * np.int8(self.units is None)

    @property
    def rows(self) -> str:
        """For whole variables: "series" if any two of them need that null, else "independent"."""
        serial = any(order.needs_series(a, b) for a, b in combinations(self.kinds, 2))
        return "series" if serial else "independent"

    @property
    def has_series(self) -> bool:
        """Whether any two variables that are compared are both series, and neither is a clock."""
        kinds = self.kinds * (self.kinds < order.CLOCK)
        if self.by_column and len(self.sources) == 2:
            kinds = np.array([side.max() for side in np.split(kinds, [self.sources[0].shape[1]])])
        return len(kinds) > 1 and bool(order.needs_series(*np.sort(kinds)[-2:]))

    @property
    def reason(self) -> str:
        if self.units is not None:
            return f"only the {self.unit_count:,} units are independent"
        reordered = "" if self.date_order is None else "; the rows were put in date order"
        return self.verdict.reason + reordered


def describe(
    job: Job,
    sources: Sequence[Source],
    known: Known,
    by_column: bool = False,
    keep_copies: bool = False,
) -> Design:
    """The design of some tables with matching rows. With `by_column`, each column is a variable."""
    sources, total = list(sources), sources[0].shape[0]
    if tables := [*known.within, *known.given, *known.units]:
        kept = complete_rows(job, tables, min(total, MIN_ROWS))[1]
        sources, known = _select(sources, known, kept.positions(slice(None)) if kept else None)
    before, examined = sources[0].shape[0], known.rows != "independent" and not job.call.dry_run
    if examined and not keep_copies and not known.units:
        sources, known = _select(sources, known, copies.originals(job, sources))
    m, timed = sources[0].shape[0], known.rows == "series" or any(s.timed for s in sources)
    times, date_order = dates.time_steps(sources) if examined else None, None
    timed |= times is not None
    if times is not None and (np.diff(times) < 0).any():
        date_order, times = np.argsort(times), np.sort(times)
        sources, known = _select(sources, known, date_order)

    groups = labels_of(known.within, "within", job) if known.within else None
    units = labels_of(known.units, "units") if known.units else None
    model = nuisance_of(job, m, groups, known.given)
    if times is not None and times[-1] >= m:
        model = replace(model, times=shared(job, "times", times))
    raw = list(sources)
    determined = [np.zeros(source.shape[1], bool) for source in sources]
    if model.basis is not None:
        for k, source in enumerate(sources):
            if known.shares_of(k) is None:  # counts gain nothing by it
                sources[k], determined[k] = residuals(job, source, model)

    count = sum(source.shape[1] for source in sources) if by_column else len(sources)
    verdict = Verdict(np.zeros(count, np.int8), order.NO_ORDER)
    if examined and m >= MIN_ROWS:
        centring = model if units is None else with_groups(job, model, units)
        judge = judge_columns if by_column else judge_variables
        verdict = judge(job, sources, centring, times, timed)
    if known.rows != "auto":
        least = order.SERIAL if known.rows == "series" and m >= MIN_ROWS else order.UNORDERED
        verdict = Verdict(np.maximum(verdict.kinds, np.int8(least)), "as asked")
    group_count = None if groups is None else count_of(groups)
    facts = verdict, units, group_count, before - m, date_order, timed, by_column
    return Design(raw, sources, known, model, determined, *facts)


def with_groups(job: Job, model: Nuisance, labels: Labels) -> Nuisance:
    """The model with its groups split further by some labels."""
    groups = numbered(None if model.groups is None else model.groups[:], labels)
    split = replace(model, groups=shared(job, "groups", groups), group_count=int(groups.max()) + 1)
    if model.basis is None:
        return split.settled(job, groups)
    # Curves by group follow the old numbers, so they go. Cells are not split if too small.
    split = replace(split, basis=replace(model.basis, sloped=model.basis.sloped[:0]))
    cells = numbered(groups, model.cell_labels[:])
    return split.settled(job, cells if cells.max() < math.sqrt(10 * model.m) else groups)


def _select(
    sources: list[Source], known: Known, rows: Indices | None
) -> tuple[list[Source], Known]:
    if rows is None:
        return sources, known
    return [source.select(rows) for source in sources], known.select(rows)
