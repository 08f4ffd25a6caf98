"""Rows that are copies of other rows, as after a join or a bootstrap. A copy is no new evidence."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from scalehsic.arrays import Floats, Indices, cut
from scalehsic.data.source import Source
from scalehsic.engine.job import Job, State
from scalehsic.features.complete import cells
from scalehsic.features.order import standing_columns
from scalehsic.kernels.scaling import mid_ranks, sample_rows

# Equal rows are copies only if they agree on this many columns that each have many values, none of
# them common, and that do not rank the rows alike. Equal rows of discrete data may well be new.
_COLUMNS, _MANY_VALUES, _COMMON, _ALIKE = 5, 16, 0.2, 0.98
_FIRST_COLUMNS, _PROBED_COLUMNS, _SAMPLE = 16, 32, 2048
MOST_ROWS = 2**24  # a taller table is not searched, since a hash of every row must fit in memory


def originals(job: Job, sources: Sequence[Source]) -> Indices | None:
    """The rows that are no copy of an earlier row, or None if there are no copies."""
    m = sources[0].shape[0]
    if sum(source.shape[1] for source in sources) < _COLUMNS or not 1 < m <= MOST_ROWS:
        return None
    first = [source.select(columns=slice(_FIRST_COLUMNS)) for source in sources]
    if np.diff(np.sort(_hashes(job, first))).all():
        return None
    probes = [standing_columns(source, _PROBED_COLUMNS) for source in sources]
    telling = _telling_columns(np.hstack([s.read(sample_rows(m, _SAMPLE, 0)) for s in probes]), m)
    if not len(telling):
        return None
    kept = np.zeros(m, bool)
    kept[np.unique(_hashes(job, sources), return_index=True)[1]] = True
    repeats = np.flatnonzero(~kept)
    for some in cut(len(repeats), 2**16):  # rows of zeros, or of gaps, are alike without copying
        values = np.sort(np.hstack([s.read(repeats[some]) for s in probes])[:, telling])
        kept[repeats[some]] = (np.diff(values) > 0).sum(axis=1) < _COLUMNS - 2
    return None if kept.all() else np.flatnonzero(kept)


def _telling_columns(sample: Floats, m: int) -> list[int]:
    """Columns on which rows would not agree by chance, or none if there are too few such."""
    sample = np.unique(np.nan_to_num(sample), axis=0)
    telling, ranks, log_chance = [], np.empty((0, len(sample))), 0.0
    for j, column in enumerate(sample.T):
        shares = np.unique(column, return_counts=True)[1] / len(column)
        if len(shares) >= _MANY_VALUES and shares.max() < _COMMON:
            ranked = mid_ranks(np.sort(column), column)
            ranked = (ranked - ranked.mean()) / (ranked.std() * math.sqrt(len(ranked)))
            if not (np.abs(ranks @ ranked) > _ALIKE).any():
                telling.append(j)
                ranks = np.vstack([ranks, ranked])
                log_chance += math.log(shares @ shares)
    # Columns that depend on each other agree more often than this, so it needs a margin.
    return telling if len(telling) >= _COLUMNS and log_chance < -3 * math.log(m) else []


def _hashes(job: Job, sources: Sequence[Source]) -> NDArray[np.uint64]:
    step = max(1, min(cells(job), 2**23) // max(source.shape[1] for source in sources))
    blocks = cut(sources[0].shape[0], step)
    parts = job.collect("Looking for copies", partial(_hash, sources), blocks)
    return np.concatenate([part["hashes"] for part in parts])


def _hash(sources: Sequence[Source], rows: slice) -> State:
    total, rng = np.zeros(rows.stop - rows.start, np.uint64), np.random.default_rng(0)
    for source in sources:
        bits = np.ascontiguousarray(source.read(rows)).view(np.uint64)
        multipliers = rng.integers(2**63, size=bits.shape[1], dtype=np.uint64) * 2 + 1
        total += (bits ^ (bits >> 32)) @ multipliers
    return {"hashes": total}
