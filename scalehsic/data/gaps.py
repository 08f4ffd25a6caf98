"""Finding columns whose missing values are not missing at random.

The tests leave out rows with a gap, and so cannot see a dependence that lies in the gaps
themselves, such as a refund that only the customers who left have.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from scalehsic.arrays import Floats, Indices, Mask
from scalehsic.data.source import Source

# These three bound the work at about 0.1 s, whatever the size of the data.
ROWS = 2000
COLUMNS = 256  # of each input
GAPPY = 64  # columns with gaps that are examined
_RUN = 100  # Consecutive rows are sampled together, so that few chunks of a store are read.
_BINS = 16
_FEWEST = 5  # missing values, and present ones, below which there is no pattern to see
_LEVEL = 1e-3  # the chance of naming any column when all gaps fall at random
_SHARE = 0.05  # of the gaps' entropy that a column must explain to be worth a sentence


def telling_gaps(sources: Sequence[Source]) -> list[str]:
    """A sentence for each column whose gaps follow another column, and then what to do.

    `sources` have matching rows, of which a fixed sample is read. Whether a value is missing is
    tested against every other column, in bins, by the G-test with Bonferroni's correction.
    """
    m = sources[0].shape[0]
    rows = np.arange(m)[:ROWS] if m <= ROWS else _spread_runs(m)
    views = [source.select(rows, _spread(source.shape[1], COLUMNS)) for source in sources]
    values = np.hstack([view.read() for view in views])
    missing = np.isnan(values)
    counts = missing.sum(axis=0)
    gappy = np.flatnonzero(np.minimum(counts, len(rows) - counts) >= _FEWEST)
    if not len(gappy):
        return []
    gappy = gappy[_spread(len(gappy), GAPPY)]
    names = [name for view in views for name in view.columns]
    bins = _binned(values, np.concatenate([view.categorical for view in views]))
    totals, sentences = _tally(bins), []
    for j in gappy:
        shares = _explained(_tally(bins[missing[:, j]]), totals, _LEVEL / len(gappy) / len(names))
        if shares.max() >= _SHARE:
            sentences.append(
                f"Whether {names[j]!r} is missing depends on {names[shares.argmax()]!r}."
            )
    advice = (
        "A test leaves out the rows with a gap. To test the gaps, add a column that marks them."
    )
    return [*sentences, advice] if sentences else []


def _spread(count: int, most: int) -> Indices:
    """Up to `most` evenly spaced positions below `count`, the first and last among them."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.intp)


def _spread_runs(m: int) -> Indices:
    return (_RUN * _spread(m // _RUN, ROWS // _RUN)[:, None] + np.arange(_RUN)).ravel()


def _binned(values: Floats, categorical: Mask) -> Indices:
    """Each cell's bin, (rows, columns). A gap is in the extra bin `_BINS`."""
    present = np.count_nonzero(~np.isnan(values), axis=0)
    places = np.arange(1, _BINS // 2)[:, None] * present // (_BINS // 2)
    edges = np.take_along_axis(np.sort(values, axis=0), places, axis=0)
    # A value that equals an edge has a bin of its own, which keeps heavy ties apart.
    bins = sum((values > edge).astype(np.int8) + (values >= edge) for edge in edges)
    bins = np.where(categorical, np.nan_to_num(values * categorical).astype(np.intp) % _BINS, bins)
    return np.where(np.isnan(values), _BINS, bins)


def _tally(bins: Indices) -> Indices:
    """The rows in each bin, (columns, `_BINS`), without those where the column has a gap."""
    columns, width = bins.shape[1], _BINS + 1
    counts = np.bincount((bins + width * np.arange(columns)).ravel(), minlength=columns * width)
    return counts.reshape(columns, width)[:, :_BINS]


def _explained(gaps: Indices, totals: Indices, level: float) -> Floats:
    """The share of the gaps' entropy that each column explains, or 0 if chance would do."""
    from scipy.special import chdtrc, xlogy

    def entropy(part: Indices, whole: Indices) -> Floats:  # in nats, times the rows
        rest = whole - part
        return np.asarray(xlogy(whole, whole) - xlogy(part, part) - xlogy(rest, rest))

    before = entropy(gaps.sum(axis=1), totals.sum(axis=1))
    gain = np.maximum(before - entropy(gaps, totals).sum(axis=1), 0)
    freedom = np.maximum(np.count_nonzero(totals, axis=1) - 1, 1)
    return np.where(chdtrc(freedom, 2 * gain) < level, gain / np.maximum(before, 1e-9), 0.0)
