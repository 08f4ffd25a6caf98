"""Pairs of rows that are some steps apart."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from scalehsic.arrays import Indices
from scalehsic.data.source import Source
from scalehsic.errors import InputError
from scalehsic.features import dates
from scalehsic.features.design import Known
from scalehsic.features.given import numbered
from scalehsic.nulls.invariants import MIN_ROWS

MOST_LAGS = 10_000


def distinct(listed: Sequence[int], one_table: bool) -> list[int]:
    """The lags in order. Within one table, a pair at lag −k is its reverse at lag k."""
    if not 0 < len(listed) <= MOST_LAGS:
        raise InputError(f"lags must list 1 to {MOST_LAGS:,} whole numbers, not {len(listed):,}.")
    return sorted({abs(lag) if one_table else lag for lag in listed})


@dataclass(frozen=True)
class Timeline:
    """The rows in order of unit and time."""

    rows: Indices
    ticks: Indices  # rising; those of different units are further apart than any lag
    dated: bool

    @classmethod
    def of(cls, sources: Sequence[Source], known: Known, lags: Sequence[int]) -> "Timeline":
        """Refuses lags that the rows cannot have."""
        name, m = sources[0].name, sources[0].shape[0]
        if known.rows == "independent":
            raise InputError("lags needs rows in order of time, so leave out rows='independent'.")
        labels = [table.select(columns=[j]) for table in known.units for j in range(table.shape[1])]
        units = numbered(*labels) if labels else np.zeros(m, np.int32)
        times = dates.time_steps(sources, repeats=bool(labels))
        if times is None and not labels and dates.repeat(sources):
            raise InputError(
                f"The dates of {name} repeat, so no row follows another by a lag. If they are the "
                "records of several sites or patients, give the column that names those as units."
            )
        rows = np.lexsort((np.arange(m) if times is None else times, units))
        steps, longest = np.arange(m) if times is None else times[rows], max(lags, key=abs)
        spacing = int(steps.max()) + 1 + min(abs(longest), int(steps.max()) + 1)
        found = cls(rows, steps + spacing * units[rows].astype(np.int64), times is not None)
        if not np.diff(found.ticks).all():
            raise InputError(f"A date of {name} occurs twice in one unit. Keep one row of each.")
        for lag in lags:
            count = len(found.places(lag)[0]) if abs(lag) <= steps.max() else 0
            if count < MIN_ROWS:
                raise InputError(
                    f"The lag {lag} is beyond the record of {name}{' in a unit' * bool(labels)}: "
                    f"only {count} of its {m:,} rows have another that far away, and at least "
                    f"{MIN_ROWS} must. Give shorter lags."
                )
        return found

    def places(self, lag: int) -> tuple[Indices, Indices]:
        """In order of time: the rows that have another `lag` steps later, and those others."""
        places = np.searchsorted(self.ticks, self.ticks + lag).clip(max=len(self.ticks) - 1)
        exists = self.ticks[places] == self.ticks + lag
        return np.flatnonzero(exists), places[exists]

    def shifted(
        self, sources: Sequence[Source], known: Known, lag: int
    ) -> tuple[list[Source], Known]:
        """x at each row beside y `lag` steps later, given what is known of both rows."""
        early, late = (_as_run(self.rows[places]) for places in self.places(lag))
        first, second = known.select(early), known.select(late)
        if lag == 0:
            return [source.select(early) for source in sources], first
        both = first._replace(
            within=[*first.within, *second.within],
            given=[*first.given, *second.given],
            shares=[*known.shares[:1], *known.shares[-1:]],
        )
        return [sources[0].select(early), sources[-1].select(late)], both


def _as_run(rows: Indices) -> slice | Indices:
    """Consecutive rows as a slice, which is read without being gathered."""
    return slice(int(rows[0]), int(rows[-1]) + 1) if (np.diff(rows) == 1).all() else rows
