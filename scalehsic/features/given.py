"""From the tables given as `within`, `given` and `units` to a nuisance model."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from scalehsic.arrays import Floats, Indices, cut
from scalehsic.data.source import Source
from scalehsic.engine.job import Job
from scalehsic.errors import InputError
from scalehsic.features.covariates import ROWS_A_CELL, SAMPLE, Basis, nearest, region_centres
from scalehsic.features.nuisance import Labels, Nuisance, count_of, shared
from scalehsic.features.sweeps import READ_ROWS
from scalehsic.kernels.scaling import sample_rows
from scalehsic.nulls.invariants import MIN_ROWS

_FEW_VALUES = 6  # a numeric covariate with no more than these is a label
_ROWS_A_GROUP = 5  # labels are crossed while groups keep this many rows; after that they only add
_ROWS_A_COVARIATE = 8
_LABEL_ROWS = 2**20
_CONTINUOUS = 20  # a label with more fractional values than this is a measurement


def numbered(*labels: Any, job: Job | None = None) -> Labels:
    """A number from 0 for each combination of some labels' values.

    A label is an array, a table of one column, or None. It is read a run at a time. With a `job`,
    the numbers of a tall table go to its scratch, and are then to be read by runs too.
    """
    labels = tuple(label for label in labels if label is not None)
    m = labels[0].shape[0]
    codes: Labels = np.empty(m, np.int32)
    if job and m > _LABEL_ROWS:
        codes = job.array("labels", (m,), np.int32, (READ_ROWS,))
    for k, label in enumerate(labels):
        levels, runs = _levels(label), cut(m, _LABEL_ROWS)
        read = partial(_crossed, codes if k else None, label, levels)
        found = np.unique(np.concatenate([np.unique(read(rows)) for rows in runs])) if k else None
        for rows in runs:
            codes[rows] = read(rows) if found is None else found.searchsorted(read(rows))
    return codes


def _crossed(codes: Labels | None, label: Any, levels: Any, rows: slice) -> Any:
    own = levels.searchsorted(_run(label, rows))
    return own if codes is None else codes[rows] * np.int64(len(levels)) + own


def sizes_of(labels: Labels) -> Indices:
    """How many rows have each number."""
    runs, count = cut(labels.shape[0], _LABEL_ROWS), count_of(labels)
    return np.asarray(sum(np.bincount(labels[rows], minlength=count) for rows in runs))


def _run(label: Any, rows: slice) -> Any:
    return label.read(rows)[:, 0] if isinstance(label, Source) else label[rows]


def _levels(label: Any) -> Any:
    runs = cut(label.shape[0], _LABEL_ROWS)
    return np.unique(np.concatenate([np.unique(_run(label, rows)) for rows in runs]))


def labels_of(tables: Sequence[Source], argument: str, job: Job | None = None) -> Labels:
    """The groups or units that some tables of labels name. Each combination of values is one."""
    columns = [table.select(columns=[j]) for table in tables for j in range(table.shape[1])]
    labels, name = numbered(*columns, job=job), " and ".join(table.name for table in tables)
    sizes, m = sizes_of(labels), labels.shape[0]
    alone = sizes.min() == 1
    fractions = max(np.count_nonzero(_levels(column) % 1) for column in columns) if alone else 0
    lonely = 2 * (sizes == 1).sum() > m or m - len(sizes) < MIN_ROWS - 1
    if argument == "within" and (lonely or fractions > _CONTINUOUS):
        raise InputError(
            f"{name} puts {m:,} rows into {len(sizes):,} groups. within takes "
            "labels that repeat, such as a batch or a month. For a continuous variable, use given."
        )
    if argument == "units" and len(sizes) < 2:
        raise InputError(
            f"{name} names a single unit, so no two rows are independent and nothing can "
            "be tested. Give data from several units, or leave units out."
        )
    return labels


def nuisance_of(
    job: Job, m: int, groups: Labels | None, given: Sequence[Source], cells: Labels | None = None
) -> Nuisance:
    """The model of some groups and of covariates with no missing value, on m rows.

    Without either, `cells` may still say which rows vary alike.
    """
    rows, numbers, added = sample_rows(m, SAMPLE, 0), [], []
    for source in given:
        few = np.array([len(np.unique(column)) <= _FEW_VALUES for column in source.read(rows).T])
        for j in np.flatnonzero(few | source.categorical).tolist():
            label = numbered(source.select(columns=[j]))
            crossed = numbered(groups, label)
            if groups is None or _ROWS_A_GROUP * (crossed.max() + 1) <= m:
                groups = crossed
            elif count_of(crossed) > count_of(groups):
                added.append(label)
        numbers.append(source.select(columns=np.flatnonzero(~few & ~source.categorical)))
    sizes = np.array([m]) if groups is None else sizes_of(groups)
    count = sum(source.shape[1] for source in numbers) + sum(int(label.max()) for label in added)
    if given and m - len(sizes) < MIN_ROWS - 1 + _ROWS_A_COVARIATE * count:
        raise InputError(
            f"{m:,} rows cannot bear {count:,} covariates and {len(sizes):,} groups from "
            f"{' and '.join(source.name for source in given)}. Each covariate needs about "
            f"{_ROWS_A_COVARIATE} rows, and labels must repeat. Give fewer."
        )
    model = Nuisance(m, shared(job, "groups", groups), len(sizes))
    cells = cells if groups is None else groups
    if not count:
        return model.settled(job, cells)

    read = partial(_covariates, numbers, added)
    covariates = job.array("covariates", (m, count), np.float64, (min(m, READ_ROWS), count))
    basis = Basis.fit(sample := read(rows), m, sizes)
    centres = region_centres(basis.compressed(sample), m / len(sizes))
    places = np.empty(m, np.int32)
    for block in cut(m, READ_ROWS):
        covariates[block] = values = read(block)
        places[block] = nearest(basis.compressed(values), centres)
    model = Nuisance(m, model.groups, len(sizes), covariates, basis)
    return model.settled(job, _merge_small(numbered(cells, places), cells))


def _covariates(
    numbers: Sequence[Source], added: Sequence[Labels], rows: slice | Indices
) -> Floats:
    indicators = [label[rows, None] == np.arange(1, label.max() + 1) for label in added]
    return np.hstack([*(source.read(rows) for source in numbers), *indicators], dtype=np.float64)


def _merge_small(cells: Labels, groups: Labels | None) -> Labels:
    """A cell of two or three rows says nothing of their spread, so it joins the one before it."""
    sizes, owners = sizes_of(cells), np.zeros(cells.max() + 1, np.int32)
    owners[cells] = 0 if groups is None else groups[:]
    stays = (sizes >= ROWS_A_CELL / 5) | (np.diff(owners, prepend=-1) != 0)
    return np.asarray(np.cumsum(stays) - 1, np.int32)[cells]
