"""Reading a block of columns as codes: at once if the table is short, and in two sweeps if not."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from scalehsic.arrays import Codes, Floats, Indices, cut
from scalehsic.data.source import Source
from scalehsic.features import bins
from scalehsic.features.bins import Bins, Levels
from scalehsic.features.nuisance import READ_ROWS

MAX_CODE = 60_000  # the levels of a category past this many share codes with earlier ones
_FEW_DRAWS = 256  # with more from a block than this, its extremes are drawn too


def code_columns(
    source: Source, categories: Indices, keep_distances: Sequence[bool], seed: int, take: Any
) -> Levels:
    """Hand each block of rows to `take(rows, codes)`, and return what the codes stand for.

    `categories` is each column's number of levels, or 0 for numbers.
    """
    m, width = source.shape
    if m <= bins.EXACT_ROWS:
        codes, levels = bins.exact_codes(source.read())
        take(slice(0, m), codes)
        return levels
    blocks = cut(m, READ_ROWS)
    binned = [
        Bins(np.arange(1.0, min(count, MAX_CODE)), np.arange(float(min(count, MAX_CODE))))
        if count
        else bins.sampled_bins(sample, keep)
        for sample, count, keep in zip(
            _samples(source, blocks, seed), categories, keep_distances, strict=True
        )
    ]
    sizes = np.array([len(column.values) + 1 for column in binned])
    values, counts = np.zeros((width, sizes.max())), np.zeros((width, sizes.max()), np.int64)
    for f, column in enumerate(binned):
        values[f, 1 : sizes[f]] = column.values
    for rows in blocks:
        block: Codes = np.empty((width, rows.stop - rows.start), np.uint16)
        for f, (cells, places) in enumerate(_columns(source, rows)):
            cells = cells % MAX_CODE if categories[f] > MAX_CODE else cells
            if places is None:
                bins.encode(cells, binned[f].edges, block[f], counts[f])
            else:
                bins.encode_sparse(cells, places, binned[f].edges, block[f], counts[f])
        take(rows, block)
    return Levels(values, counts, sizes)


def _columns(source: Source, rows: slice) -> Iterator[tuple[Floats, Any]]:
    """Each column's values; of a sparse one, those that are stored and their rows."""
    if source.sparse:
        block = source.read_sparse(rows)
        for low, high in zip(block.indptr[:-1], block.indptr[1:], strict=True):
            yield block.data[low:high].copy(), block.indices[low:high]
    else:
        for column in bins.by_column(source.read(rows)):
            yield column, None


def _samples(source: Source, blocks: list[slice], seed: int) -> Iterator[Floats]:
    """For each column, some of the values that it has in every block of rows."""
    samples: list[list[Floats]] = [[np.zeros(2 * source.sparse)] for _ in range(source.shape[1])]
    quota = max(16, bins.EXACT_ROWS // len(blocks))
    for rows in blocks:
        picks: dict[int, Indices] = {}
        for sample, (values, _) in zip(samples, _columns(source, rows), strict=True):
            values = values[~np.isnan(values)]
            if len(values) > quota:
                if len(values) not in picks:
                    draws = np.random.default_rng([seed, rows.start, len(values)])
                    picks[len(values)] = draws.choice(len(values), quota, replace=False)
                ends = [values.argmin(), values.argmax()] * (quota > _FEW_DRAWS)
                values = values[np.union1d(picks[len(values)], ends).astype(int)]
            sample.append(values)
    return map(np.concatenate, samples)
