"""Gathering the evidence on what the order of the rows means."""

import math
from collections.abc import Sequence

import numpy as np

from scalehsic.arrays import Codes, Floats, Groups, cut
from scalehsic.data.source import Source
from scalehsic.features import bins
from scalehsic.nulls import order

_COLUMNS = 8  # of a wide variable, this many stand for the rest
_SAMPLED_BLOCKS = 64


class OrderTally:
    """Looks at the first rows one by one, and at the whole table in outline."""

    def __init__(self, features: int, m: int, labels: Groups) -> None:
        self.m, self.labels = m, labels
        self.found = np.zeros((features, 3))
        self.pooled = np.zeros((2, min(m, order.HEAD) // 2 + 1))
        self.sums = np.zeros((features, min(m, order.OUTLINE)))
        self.rows = np.zeros(self.sums.shape[1])
        self.spaced = np.zeros((features, 0), np.uint16)
        self.means: Floats | None = None

    def add(self, rows: slice, codes: Codes) -> None:
        """Take the next rows. The first must start at row 0 and be the longest."""
        labels = None if self.labels is None else self.labels[rows]
        groups = np.zeros(codes.shape[1], np.int32) if labels is None else labels
        if self.means is None:
            count = 1 if self.labels is None else int(self.labels.max()) + 1
            self.means = np.full((len(codes), count), np.nan)
        points = np.arange(rows.start, rows.stop) * len(self.rows) // self.m
        self.rows += np.bincount(points, minlength=len(self.rows))
        step = max(1, 2**18 // codes.shape[1])
        for some in cut(len(codes), step):
            centred = order.deviations(
                codes[some], groups, self.means[some], points, self.sums[some]
            )
            if rows.start == 0:
                self.found[some], pooled = order.evidence(centred)
                self.pooled += pooled
        # A clock must be one in the first rows and also, if it only counts up, in the rest.
        if rows.start == 0:
            self.found[:, order.IS_CLOCK] = order.clocks(codes)
        if self.m > order.HEAD:
            self.spaced = np.hstack([self.spaced, codes[:, :: max(1, self.m // order.HEAD)]])

    def finish(self) -> tuple[Floats, Floats]:
        """Each feature's evidence and its outline."""
        if self.m <= order.HEAD:
            return self.found, self.sums / self.rows
        outlines = self.sums[:, self.rows > 0] / self.rows[self.rows > 0]
        outlines -= outlines.mean(1, keepdims=True)
        slow = order.evidence(np.ascontiguousarray(outlines))[0][:, order.ANY]
        either = np.minimum(self.found[:, order.ANY], slow) + np.log(2)
        self.found[:, order.ANY] = np.minimum(either, 0)
        self.found[:, order.IS_CLOCK] += order.clocks(self.spaced)
        return self.found, outlines


def judge_order(sources: Sequence[Source], groups: Groups = None) -> order.Verdict:
    """One kind for each variable; of two, both are UNORDERED if either plainly is.

    A tall table is judged on evenly spread runs of rows.
    """
    m = sources[0].shape[0]
    starts = range(0, m, max(order.HEAD, m // _SAMPLED_BLOCKS))
    blocks = [slice(start, min(start + order.HEAD, m)) for start in starts]
    timed, found, outlines = any(source.timed for source in sources), [], []
    for source in sources:
        evidence, outline = _look(source, blocks, groups)
        # A variable is as ordered as its most ordered column, and only one column is a clock.
        least = np.minimum(evidence[:, :2].min(0) + math.log(len(evidence)), 0)
        found.append([*least, evidence[0, order.IS_CLOCK] * (source.shape[1] == 1)])
        outlines.append(outline[evidence[:, order.ANY].argmin()])
        if len(sources) == 2 and not timed and order.is_unordered(found[-1]):
            return order.Verdict(np.zeros(2, np.int8), order.NO_ORDER)
    table = np.array(found)
    asked = order.witnesses(table)
    return order.judge(table, None, np.array(outlines)[asked] if len(asked) else None, timed)


def _look(source: Source, blocks: list[slice], groups: Groups) -> tuple[Floats, Floats]:
    """The evidence and the outlines of some of a variable's columns."""
    m, columns = source.shape[0], slice(None, None, -(-source.shape[1] // _COLUMNS))
    tally = OrderTally(len(range(source.shape[1])[columns]), m, groups)
    if m <= bins.EXACT_ROWS:
        tally.add(blocks[0], bins.exact_codes(source.read(columns=columns))[0])
        return tally.finish()
    runs = (source.read(rows, columns)[:: len(blocks[::4]) * 2 - 1] for rows in blocks[::4])
    binned = [bins.sampled_bins(c[~np.isnan(c)], False) for c in np.concatenate(list(runs)).T]
    for rows in blocks:
        values = bins.by_column(source.read(rows, columns))
        codes = np.empty(values.shape, np.uint16)
        for column, (edges, _), out in zip(values, binned, codes, strict=True):
            bins.encode(column, edges, out, np.zeros(len(edges) + 2, np.int64))
        tally.add(rows, codes)
    return tally.finish()
