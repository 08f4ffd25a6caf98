"""Sums over a table's rows, which are shared among workers when the table is tall.

Most passes have a task for each block of columns, which goes through all the rows. A tall table has
too few such blocks to occupy a cluster. Its blocks' logic then runs on the driver, and each sum
over the rows becomes a pass of its own. The same code serves both ways.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from scalehsic.arrays import Rows, cut
from scalehsic.engine.call import Call, calling
from scalehsic.engine.job import Job, State, add
from scalehsic.engine.runtime import Runtime

READ_ROWS = 2**16  # rows that are fetched from a store at once
TALL = 2**20  # from this many rows, a pass of few blocks is split by rows
_ENOUGH_TASKS = 64  # in a pass that is not split by rows
# The ranges of one that is, enough for 64 workers to finish together, and each one's most reads.
_RANGES, _MOST_READS = 512, 16
_USUAL_WIDTH = 64  # One read of so many columns is worth a task, and of fewer it is not.
_SAMPLE_RANGES = 16


@dataclass(frozen=True)
class Sweep:
    """Adds up a function of ranges of rows: in one piece, or as a pass of `job`.

    Every range starts at a multiple of READ_ROWS, so that ranges may write to a store.
    """

    job: Job | None = None
    label: str = ""
    width: int = _USUAL_WIDTH  # the columns that the function reads

    def __call__(self, function: Callable[[slice], State], m: int, merge: Any = add) -> State:
        if self.job is None:
            return function(slice(0, m))
        reads = min(max(1, m // (_RANGES * READ_ROWS), _USUAL_WIDTH // self.width), _MOST_READS)
        return self.job.fold(self.label, function, cut(m, reads * READ_ROWS), merge)


IN_ONE_PIECE = Sweep()


def splits_rows(m: int, blocks: int) -> bool:
    """Whether a pass of so many blocks of columns is to be split by rows."""
    return m >= TALL and blocks < _ENOUGH_TASKS


def collect(
    job: Job,
    label: str,
    task: Callable[..., State],
    keys: Sequence[Any],
    m: int,
    width: int = _USUAL_WIDTH,
) -> list[State]:
    """`job.collect` for a task of m rows that takes a key and, optionally, a `Sweep`."""
    if splits_rows(m, len(keys)):
        return [task(key, Sweep(job, label, width)) for key in keys]
    return job.collect(label, task, keys)


def read_scattered(job: Job, read: Callable[[Any], Any], rows: Rows, m: int) -> Any:
    """`read` of a sorted sample of m rows. That may decode every chunk, so workers share it."""
    if m < TALL or isinstance(rows, slice):
        return read(rows)
    samples = np.split(rows, np.flatnonzero(np.diff(rows * _SAMPLE_RANGES // m)) + 1)
    parts = job.collect("Sampling rows", partial(_read, read), samples)
    return np.vstack([part["values"] for part in parts])


def _read(read: Callable[[Any], Any], rows: Rows) -> State:
    return {"values": read(rows)}


@contextmanager
def inner_job(budget: int) -> Iterator[Job]:
    """A job that runs inside one task of another, on that task's core and in its memory."""
    with calling(Call(repeatable=False)), Job(Runtime(workers=1)) as job:
        job.budget = budget
        yield job
