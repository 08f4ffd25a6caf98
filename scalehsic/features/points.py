"""Tables of points that stay in their store until a block of them is needed."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from scalehsic.arrays import Floats, Rows
from scalehsic.engine.job import Job
from scalehsic.features.complete import Complete
from scalehsic.kernels.gram import PANEL, Points, panels
from scalehsic.kernels.scaling import Scaler


@dataclass(frozen=True)
class Scaled:
    """A table that is scaled as it is read."""

    table: Complete
    scaler: Scaler

    @property
    def shape(self) -> tuple[int, int]:
        return self.table.shape

    def __getitem__(self, key: tuple[Rows, slice]) -> Floats:
        return self.scaler.apply(self.table[key], key[1])


@dataclass(frozen=True)
class Fetched:
    """A table of which only a run of rows, from `start`, has been read and may be asked for."""

    shape: tuple[int, int]
    start: int
    values: Floats

    def __getitem__(self, key: tuple[slice, slice]) -> Floats:
        return self.values[key[0].start - self.start : key[0].stop - self.start, key[1]]


@dataclass(frozen=True)
class Lazy:
    """Some rows of a wide table, read a panel of columns at a time."""

    table: Any
    rows: Rows

    @property
    def shape(self) -> tuple[int, int]:
        rows, (m, d) = self.rows, self.table.shape
        return len(range(m)[rows] if isinstance(rows, slice) else rows), d

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, tuple):
            return Lazy(self.table, part_of(self.rows, key))
        none = not range(self.table.shape[1])[key[1]]
        return np.empty((self.shape[0], 0)) if none else self.table[self.rows, key[1]]


def part_of(rows: Rows, key: Rows) -> Rows:
    """`rows[key]`, where a slice of rows has a start and a stop."""
    if not isinstance(rows, slice):
        return rows[key]
    if not isinstance(key, slice):
        return key + int(rows.start)
    part = range(rows.start, rows.stop)[key]
    return slice(part.start, part.stop)


def at_hand(job: Job, points: Points) -> Points:
    """Points that are cheap to read again. Scattered rows of a wide table are copied to scratch."""
    if not isinstance(points, Lazy):
        return points
    n, d = points.shape
    copy = job.array("points", (n, d), np.float64, (n, PANEL))
    job.run("Fetching rows", partial(_copy, points, copy), panels(d))
    return Lazy(copy, slice(0, n))


def _copy(points: Lazy, target: Any, columns: slice) -> None:
    target[:, columns] = points[:, columns]


def scaled(table: Floats | Complete, scaler: Scaler) -> Floats | Scaled:
    return scaler.apply(table) if isinstance(table, np.ndarray) else Scaled(table, scaler)
