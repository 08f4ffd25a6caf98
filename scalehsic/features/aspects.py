"""The forms of the data in which dependence is sought when the rows are not independent.

Each aspect is an ordinary table with an ordinary nuisance model, so the same factors, products and
p-value serve for all. A pair's p-value is the weighted harmonic mean over its aspects.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from scalehsic.data.source import Source
from scalehsic.engine.job import Job
from scalehsic.errors import InputError
from scalehsic.features.covariates import ROWS_A_CELL
from scalehsic.features.design import Design, with_groups
from scalehsic.features.given import nuisance_of, numbered
from scalehsic.features.nuisance import Labels, Nuisance, shared
from scalehsic.features.order import calendar_of
from scalehsic.features.residuals import residuals, unit_means, whitened
from scalehsic.nulls.invariants import MIN_ROWS
from scalehsic.nulls.mixture import ONE_KERNEL, Mixture
from scalehsic.nulls.order import CLOCK, UNORDERED
from scalehsic.nulls.seasons import Calendar

# Of the levels beside the innovations. The default test looks for lines in the innovations alone,
# where they are clearest, and needs the levels only for curves.
_LEVELS_BY_DEFAULT, _LEVELS_BY_KERNEL = 0.06, 0.5
_ROWS_A_LAG, _MOST_LAGS, _FILTER_LAGS = 15, 30, 2  # of each covariate
_PHASES, _EPOCHS = 12, 8  # the most cells along a season, and along the record


class Aspect(NamedTuple):
    label: str  # to add to a table's name in reports of progress
    sources: list[Source]
    nuisance: Nuisance
    mixture: Mixture
    weight: float
    units: Any = None  # each row's unit, if each unit's share of the statistic must be checked
    unit_count: int = 0


def of(job: Job, design: Design, mixture: Mixture) -> list[Aspect]:
    """The data as they are, and then the aspects that the design's units or series call for."""
    first = Aspect("", design.sources, design.nuisance, mixture, 1.0)
    if design.units is not None:
        return [first, *_of_units(job, design, mixture)]
    return [first, *_of_series(job, design, mixture)] if design.has_series else [first]


def _of_series(job: Job, design: Design, mixture: Mixture) -> list[Aspect]:
    """The innovations and the levels, both without the calendar of the series.

    Innovations are nearly independent, and keep the small steps of a persistent series that ranks
    of its levels would lose. But a curve between levels is no curve between innovations.
    """
    serial = design.sources
    if design.by_column:
        kinds = np.split(design.kinds, [serial[0].shape[1]])
        picks = [np.flatnonzero((each > UNORDERED) & (each < CLOCK)) for each in kinds]
        serial = [s.select(columns=p) for s, p in zip(serial, picks, strict=False) if len(p)]
    calendar, model = calendar_of(job, serial, design.nuisance), design.nuisance
    cells = _time_cells(model, calendar)
    if model.basis is not None:
        # A covariate that drives a series lingers in it. The filter then reaches a little further
        # back. Levels hold the covariates' past without end, so only innovations can be tested.
        lags = int(np.clip(model.m // (_ROWS_A_LAG * len(model.basis.centre)), 0, _MOST_LAGS))
        before = replace(model, calendar=calendar, lags=lags).settled(job, cells)
        after = replace(before, lags=lags + _FILTER_LAGS, curved_lag=True).settled(job, cells)
        innovations = [residuals(job, whitened(job, s, before), after)[0] for s in design.sources]
        return [Aspect(" innovations", innovations, after, mixture, 1.0)]
    model = replace(model, calendar=calendar).settled(job, cells)
    innovations = [whitened(job, source, model) for source in design.sources]
    levels = [residuals(job, source, model)[0] for source in design.sources]
    curves, weight = (
        (ONE_KERNEL, _LEVELS_BY_DEFAULT) if mixture.extremes else (mixture, _LEVELS_BY_KERNEL)
    )
    return [
        Aspect(" innovations", innovations, model, mixture, 1 - weight),
        Aspect(" levels", levels, model, curves, weight),
    ]


def _of_units(job: Job, design: Design, mixture: Mixture) -> list[Aspect]:
    """The rows inside their units, and the units' means."""
    assert design.units is not None
    units, sizes, found = design.units, np.bincount(design.units), []
    if design.m - len(sizes) >= MIN_ROWS:
        model, stored = with_groups(job, design.nuisance, units), shared(job, "units", units)
        inside = Aspect(" inside units", design.sources, model, mixture, 0.5, stored, len(sizes))
        found.append(inside)
    if len(sizes) >= MIN_ROWS:
        found += _between(job, design, units, mixture)
    return found


def _between(job: Job, design: Design, units: Labels, mixture: Mixture) -> list[Aspect]:
    sizes, stored = np.bincount(units), shared(job, "units", units)
    tables = [*design.known.within, *design.known.given]
    # What varies inside units is taken out row by row, and what does not, unit by unit.
    columns = [table.select(columns=[j]) for table in tables for j in range(table.shape[1])]
    constant = [numbered(units, column).max() < len(sizes) for column in columns]
    sources = design.sources
    if varying := [column for column, fixed in zip(columns, constant, strict=True) if not fixed]:
        by_row = nuisance_of(job, design.m, None, varying)
        sources = [residuals(job, source, by_row, always=True)[0] for source in sources]
    fixed = [
        unit_means(job, c, stored, len(sizes)) for c, f in zip(columns, constant, strict=True) if f
    ]
    # The means of small units vary more, in both variables.
    count = min(len(sizes) // (ROWS_A_CELL // 2), 4) if sizes.max() > 2 * sizes.min() else 1
    cells = (
        numbered(np.sort(sizes).searchsorted(sizes) * count // len(sizes)) if count > 1 else None
    )
    try:
        model = nuisance_of(job, len(sizes), None, fixed, cells)
    except InputError:  # the covariates leave nothing to compare between so few units
        return []
    means = [unit_means(job, source, stored, len(sizes)) for source in sources]
    if model.basis is not None:
        means = [residuals(job, source, model)[0] for source in means]
    return [Aspect(" between units", means, model, mixture, 0.5)]


def _time_cells(model: Nuisance, calendar: Calendar) -> Labels:
    """Cells in which series vary alike: a part of the first season, in a part of the record."""
    known = None if model.cell_labels is None else model.cell_labels[:]
    room, phases = model.m / (ROWS_A_CELL * len(model.cells.sizes)), None
    if calendar.seasons:
        times, period = (
            np.arange(model.m) if model.times is None else model.times[:],
            calendar.seasons[0].period,
        )
        count = int(np.clip(3 * np.sqrt(room), 1, min(_PHASES, period)))
        phases, room = (times + 0.5) % period * count // period, 2 * room / count
    return numbered(known, phases, np.arange(model.m) * int(np.clip(room, 1, _EPOCHS)) // model.m)
