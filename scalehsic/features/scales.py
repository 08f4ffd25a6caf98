"""Fitting a table's scale, a group of columns at a time."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from scalehsic import specs
from scalehsic.arrays import Floats, Rows, cut
from scalehsic.data.source import Source, Table
from scalehsic.engine.job import Job, State
from scalehsic.errors import InputError
from scalehsic.features.complete import Complete, cells
from scalehsic.features.points import Lazy, scaled
from scalehsic.kernels.gram import PANEL, Form
from scalehsic.kernels.scaling import Scaler, mid_ranks, resolve_scale, standard

_RANKED = 2**21  # up to this many rows, ranks are exact; beyond, they are ranks in a sample
_MOVABLE = specs.Gaussian, specs.Laplace, specs.Distance
_NO_KNOTS = np.empty((0, 0))


def fit_scale(
    job: Job, name: str, form: Form, table: Any, rows: Rows, sample: Floats | None
) -> tuple[Scaler, Any]:
    """The scale fitted on `rows`, whose values `sample` may hold, and the scaled points."""
    d, numbers, scale = table.shape[1], form.numbers, resolve_scale(form.kernel)
    scaler, points = Scaler(np.zeros(d), np.ones(d), _NO_KNOTS), None
    # Kernels that do not depend on the origin are centred even so, to keep their digits.
    linear = isinstance(form.kernel, specs.Linear) and numbers == d
    centred = linear or isinstance(form.kernel, _MOVABLE)
    if scale == "rank":
        scaler, points = _rank(job, name, table, rows, numbers, scaler)
    elif scale == "standard" or centred:
        if sample is None:
            groups = _column_groups(job, Lazy(table, rows).shape[0], numbers)
            parts = job.collect(f"Scaling {name}", partial(_standard, table, rows), groups)
            centre, spread = np.hstack([part["scale"] for part in parts])
        else:
            centre, spread = standard(sample[:, :numbers])
        if scale == "none" and not 1e-60 < spread.max() < 1e60:
            raise InputError(
                f"The values of {name} differ by about {spread.max():.0e}, and powers of that do "
                "not fit in a float. Use scale='standard', or other units."
            )
        scaler.centre[:numbers] = centre
        scaler.spread[:numbers] = spread if scale == "standard" else 1
    return scaler, scaled(table, scaler) if points is None else points


def _column_groups(job: Job, rows: int, columns: int) -> list[slice]:
    step = max(1, min(cells(job), 2**23) // rows)
    step -= step % PANEL if step > PANEL else 0
    return cut(columns, step)


def _standard(table: Any, rows: Rows, columns: slice) -> State:
    return {"scale": np.array(standard(table[rows, columns]))}


def _rank(
    job: Job, name: str, table: Any, rows: Rows, numbers: int, scaler: Scaler
) -> tuple[Scaler, Any]:
    """Knots to rank any row among, and the exact ranks unless the table is very tall."""
    m, d = table.shape
    rows = slice(0, m) if m <= _RANKED else rows
    count = Lazy(table, rows).shape[0]
    knots = min(count, max(32, 2**22 // d))
    if isinstance(table, np.ndarray) and count == m:
        ranks = np.empty((m, d))
        found = _sort(table, rows, numbers, knots, ranks, slice(0, d))
        return replace(scaler, knots=found["knots"][:numbers]), ranks
    groups, scratch = _column_groups(job, count, d), None
    if count == m:
        width = groups[0].stop
        scratch = job.array("ranks", (m, d), np.float64, (min(m, max(256, 2**18 // width)), width))
    sort = partial(_sort, table, rows, numbers, knots, scratch)
    parts = job.collect(f"Ranking {name}", sort, groups)
    scaler = replace(scaler, knots=np.vstack([part["knots"] for part in parts])[:numbers])
    return scaler, None if scratch is None else Complete(Source(name, Table(scratch)), None)


def _sort(table: Any, rows: Rows, numbers: int, knots: int, ranks: Any, columns: slice) -> State:
    block = np.array(table[rows, columns].T, order="C")
    ordered = np.sort(block)
    if ranks is not None:
        for j in range(min(columns.stop, numbers) - columns.start):
            block[j, np.argsort(block[j])] = mid_ranks(ordered[j], ordered[j])
        ranks[:, columns] = block.T
    return {"knots": ordered[:, (2 * np.arange(knots) + 1) * ordered.shape[1] // (2 * knots)]}
