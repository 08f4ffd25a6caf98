"""Reading a block of columns as codes: at once if the table is short, and in two sweeps if not."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from scalehsic.arrays import Codes, Floats, Indices, cut, transposed
from scalehsic.data.source import Source
from scalehsic.engine.job import State
from scalehsic.features import bins
from scalehsic.features.bins import Bins, Levels
from scalehsic.features.sweeps import READ_ROWS, Sweep

MAX_CODE = 60_000  # the levels of a category past this many share codes with earlier ones
_FEW_DRAWS = 256  # with more from a block than this, its extremes are drawn too


def code_columns(
    source: Source,
    categories: Indices,
    keep_distances: Sequence[bool],
    seed: int,
    target: Any,
    span: slice,
    sweep: Sweep,
) -> Levels:
    """Write the codes to `target[span]` (columns × rows), and return what they stand for.

    `categories` is each column's number of levels, or 0 for numbers.
    """
    m, width = source.shape
    if m <= bins.EXACT_ROWS:
        target[span], levels = bins.exact_codes(source.read())
        return levels
    samples = sweep(partial(_samples, source, seed), m, _join)
    binned = [
        Bins(np.arange(1.0, min(count, MAX_CODE)), np.arange(float(min(count, MAX_CODE))))
        if count
        else bins.sampled_bins(samples[str(f)], keep_distances[f])
        for f, count in enumerate(categories)
    ]
    sizes = np.array([len(column.values) + 1 for column in binned])
    values = np.zeros((width, sizes.max()))
    for f, column in enumerate(binned):
        values[f, 1 : sizes[f]] = column.values
    counts = sweep(partial(_encode, source, categories, binned, target, span), m)["counts"]
    return Levels(values, counts, sizes)


def _encode(
    source: Source, categories: Indices, binned: list[Bins], target: Any, span: slice, among: slice
) -> State:
    counts = np.zeros((len(binned), max(len(column.values) for column in binned) + 1), np.int64)
    for rows in cut(among, READ_ROWS):
        block: Codes = np.empty((len(binned), rows.stop - rows.start), np.uint16)
        for f, (cells, places) in enumerate(_columns(source, rows)):
            cells = cells % MAX_CODE if categories[f] > MAX_CODE else cells
            if places is None:
                bins.encode(cells, binned[f].edges, block[f], counts[f])
            else:
                bins.encode_sparse(cells, places, binned[f].edges, block[f], counts[f])
        target[span, rows] = block
    return {"counts": counts}


def _columns(source: Source, rows: slice) -> Iterator[tuple[Floats, Any]]:
    """Each column's values; of a sparse one, those that are stored and their rows."""
    if source.sparse:
        block = source.read_sparse(rows)
        for low, high in zip(block.indptr[:-1], block.indptr[1:], strict=True):
            yield block.data[low:high].copy(), block.indices[low:high]
    else:
        for column in transposed(source.read(rows)):
            yield column, None


def _samples(source: Source, seed: int, among: slice) -> State:
    """For each column, by its number, some of the values that it has in every block of rows."""
    zeros = np.zeros(2 * (source.sparse and among.start == 0))
    samples: list[list[Floats]] = [[zeros] for _ in range(source.shape[1])]
    quota = max(16, bins.EXACT_ROWS // -(-source.shape[0] // READ_ROWS))
    for rows in cut(among, READ_ROWS):
        picks: dict[int, Indices] = {}
        for sample, (values, _) in zip(samples, _columns(source, rows), strict=True):
            values = values[~np.isnan(values)]
            if len(values) > quota:
                if len(values) not in picks:
                    draws = np.random.default_rng([seed, rows.start, len(values)])
                    picks[len(values)] = draws.choice(len(values), quota, replace=False)
                ends = [values.argmin(), values.argmax()] if quota > _FEW_DRAWS else []
                values = np.r_[values[picks[len(values)]], values[ends]]
            sample.append(values)
    return {str(f): np.concatenate(sample) for f, sample in enumerate(samples)}


def _join(first: State, second: State) -> State:
    return {name: np.concatenate([first[name], second[name]]) for name in first}
