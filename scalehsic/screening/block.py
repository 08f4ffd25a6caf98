"""Every pair of two panels: statistic, p-value and Spearman's correlation."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from scalehsic.arrays import Codes, Floats, Groups, Indices, Mask, cut, pack
from scalehsic.nulls import atoms, hybrid, order, series, summary
from scalehsic.nulls.anomalies import inside_groups
from scalehsic.screening import gaps, scores
from scalehsic.screening.panel import Panel, moment_rows
from scalehsic.screening.products import GRAM_TILE, ROWS, Sums, gram_products, products

READ_ROWS = order.HEAD  # so that the first read holds all the rows whose order is looked at


@dataclass(frozen=True)
class Side:
    """Features that are in the screen, and a way to their codes."""

    panel: Panel
    kinds: order.Kinds
    places: Indices  # their positions in the table, ascending
    stored: Any  # the whole table's codes, features × rows, in memory or not
    adjusted: Any  # the same without trend and seasons, if any pair is a series

    def __getitem__(self, features: slice | Indices) -> "Side":
        some = self.panel[features], self.kinds[features], self.places[features]
        return Side(*some, self.stored, self.adjusted)

    def codes(self, rows: slice = slice(None), adjusted: bool = False) -> Codes:
        first = self.places[0]
        span = (self.adjusted if adjusted else self.stored)[first : self.places[-1] + 1, rows]
        codes: Codes = span[self.places - first]
        return codes


class Scores(NamedTuple):
    statistic: Floats
    normalized: Floats
    log_p: Floats
    spearman: Floats
    n: Floats


@dataclass(frozen=True)
class Frame:
    """The table's rows, and where and in how much memory a block may work on them."""

    m: int
    labels: Groups
    budget: int
    device: str

    @cached_property
    def groups(self) -> summary.Grouping:
        return summary.group_rows(self.labels, self.m)

    def within(self, rows: slice) -> Groups:
        return None if self.labels is None else self.labels[rows]


def score(x: Side, y: Side, wanted: Mask, rows: Frame, level: float) -> Scores:
    """Score the wanted pairs. Spearman's correlation is only sure where log p ≤ `level`."""
    missing = any((side.panel.rows.sum(1) < rows.m).any() for side in (x, y))
    widths = [moment_rows(s.panel.rank) / 2 if missing else s.panel.rank for s in (x, y)]
    # The operands and their cross product take about 24 × ROWS bytes for each axis.
    limit = min(3200 if rows.device == "cpu" else 6400, rows.budget // (64 * ROWS))
    plain = not missing and rows.labels is None and rows.device == "cpu"
    if by_grams := plain and rows.m < x.panel.rank.mean() * y.panel.rank.mean():
        widths = [4 * (rows.m * s.panel.rank + GRAM_TILE**2) for s in (x, y)]  # bytes
        limit = rows.budget // 6
    if max(width.sum() for width in widths) <= limit:
        found = _independent(x, y, wanted, rows, missing, by_grams)
    else:
        found = Scores(*np.full((5, *wanted.shape), np.nan))
        for a, b, left, right in _parts(x, y, wanted, widths, limit):
            here = np.ascontiguousarray(wanted[a, b])
            part = _independent(left, right, here, rows, missing, by_grams)
            for whole, piece in zip(found, part, strict=True):
                whole[a, b] = piece
    if x.adjusted is not None:
        serial = order.needs_series(x.kinds, y.kinds) & ~np.isnan(found.log_p)
        if serial.any():
            _allow_for_order(x, y, serial, rows, found.log_p)
    if missing:
        _rank_shared_rows(x, y, (found.log_p <= level) & (found.n < rows.m), rows, found.spearman)
    return found


def _parts(
    x: Side, y: Side, wanted: Mask, costs: list[Any], limit: float
) -> Iterator[tuple[slice, slice, Side, Side]]:
    for a in pack(costs[0], limit):
        left = x[a]
        for b in pack(costs[1], limit):
            if wanted[a, b].any():
                yield a, b, left, left if x is y and a == b else y[b]


def _whole_columns(x: Side, y: Side, wanted: Mask, rows: Frame) -> Iterator[Any]:
    """The wanted pairs, in batches whose codes fit in memory together."""
    spans = [np.diff(side.places, prepend=side.places[0] - 1) for side in (x, y)]
    for a, b, left, right in _parts(x, y, wanted, spans, rows.budget // (16 * rows.m)):
        yield a, b, np.ascontiguousarray(np.argwhere(wanted[a, b])), left.codes(), right.codes()


def _sum_rows(x: Side, y: Side, panels: list[Panel], rows: Frame, missing: bool) -> Sums:
    total: Sums = {}
    for block in cut(rows.m, READ_ROWS):
        cx, labels = x.codes(block), rows.within(block)
        cy = cx if x is y else y.codes(block)
        for some in cut(cx.shape[1], ROWS):
            codes = np.ascontiguousarray(cx[:, some]), np.ascontiguousarray(cy[:, some])
            groups = None if labels is None else labels[some]
            for name, part in products(
                panels[0], panels[-1], codes[0], codes[1], groups, missing
            ).items():
                if name in total:
                    total[name] += part
                else:  # a long sum of float32 parts would lose digits
                    total[name] = part.astype(np.float64) if rows.m > 16 * ROWS else part
    total["cross"] = total["cross"].astype(np.float32, copy=False)
    return total


def _independent(
    left: Side, right: Side, wanted: Mask, rows: Frame, missing: bool, by_grams: bool
) -> Scores:
    """The scores for rows in no order."""
    x, y = left.panel, right.panel
    n = np.broadcast_to(float(rows.m), wanted.shape)
    if by_grams:
        sums, scored = gram_products(x, y, left.codes(), right.codes()), None
    elif rows.device == "cpu":
        sums, scored = _sum_rows(left, right, [x, y], rows, missing), None
    else:
        sums, scored = _on_gpu(left, right, wanted, rows, missing)
    n = sums["rows"].astype(np.float64) if missing else n
    t, normalized, log_p = scored or _finish(sums, left, right, n, wanted, rows, missing)
    t *= x.unit[:, None]
    t *= y.unit / (np.maximum(n - 1, 1) if missing else rows.m - 1) ** 2
    spearman = np.clip(sums["ranks"], -1, 1, out=sums["ranks"])
    return Scores(t, np.minimum(normalized, 1, out=normalized), log_p, spearman, n)


def _on_gpu(
    x: Side, y: Side, wanted: Mask, rows: Frame, missing: bool
) -> tuple[Sums, tuple[Floats, ...] | None]:
    """The sums, and the scores too unless groups or gaps need the CPU's branching loops."""
    from scalehsic.native import cuda as device
    from scalehsic.screening import gpu as pairs

    with device.own_stream():
        panels: list[Panel] = [pairs.DevicePanel.holding(side.panel) for side in (x, y)]
        sums: dict[str, Any] = _sum_rows(x, y, panels, rows, missing)
        plain = not missing and rows.labels is None
        scored = pairs.ungrouped(sums, rows.m, x.panel, y.panel, wanted) if plain else None
        return {name: values.get() for name, values in sums.items()}, scored


def _finish(
    sums: Sums, left: Side, right: Side, n: Floats, wanted: Mask, rows: Frame, missing: bool
) -> tuple[Floats, ...]:
    x, y = left.panel, right.panel
    t = sums["t"] if "t" in sums else scores.squared_norms(sums["cross"], x, y)
    log_p = np.full(wanted.shape, np.nan)
    normalized = t / np.outer(x.profile[:, hybrid.NORM], y.profile[:, hybrid.NORM])
    whole = wanted & (n == rows.m) if missing else wanted
    if rows.labels is None:
        scores.ungrouped(normalized, rows.m, x, y, whole, log_p)
    else:
        scores.grouped(sums["cross"], x, y, whole, log_p)
    if missing:
        out, unsure = (t, normalized, log_p), wanted & ~whole & (n >= hybrid.MIN_ROWS)
        if rows.labels is None:
            unsure = gaps.estimate(sums, x, y, unsure, out)
        for a, b, pairs, cx, cy in _whole_columns(left, right, unsure, rows):
            pairs += (a.start, b.start)
            gaps.refine(sums["cross"], pairs, (x, cx, a.start), (y, cy, b.start), rows.groups, out)
        t[n < hybrid.MIN_ROWS] = normalized[n < hybrid.MIN_ROWS] = np.nan
    if "unusual" in sums:
        _correct_atoms(log_p, sums, x, y, n, rows)
    return t, normalized, log_p


def _correct_atoms(log_p: Floats, sums: Sums, x: Panel, y: Panel, n: Floats, rows: Frame) -> None:
    a, b = np.empty((2, *n.shape))
    a[:], b[:] = (
        sums.get("unusual_x", x.unusual.sum(1)[:, None]),
        sums.get("unusual_y", y.unusual.sum(1)),
    )
    if x.rows.shape[1] > 1:
        # As many rows as would give, without groups, the overlap that the groups lead to.
        share = 1 / np.diff(rows.groups.bounds)
        present, rare = x.rows * share, x.unusual * share
        expected = (rare @ y.unusual.T) * (present @ y.rows.T)
        apart = (rare @ y.rows.T) * (present @ y.unusual.T)
        n = n * np.minimum(apart / (expected + 1e-300), 1e3)
    atoms.correct(log_p, sums["unusual"].astype(np.float64), a, b, np.array(n))


def _allow_for_order(x: Side, y: Side, wanted: Mask, rows: Frame, log_p: Floats) -> None:
    window = slice(0, series.WINDOW)
    on_left, on_right = np.flatnonzero(wanted.any(1)), np.flatnonzero(wanted.any(0))
    if x is y:
        on_left = on_right = np.union1d(on_left, on_right)
    x, y = (x[on_left],) * 2 if x is y else (x[on_left], y[on_right])
    pairs = np.ix_(on_left, on_right)
    wanted, found = wanted[pairs], log_p[pairs]

    clocks = any((side.kinds == order.CLOCK).any() for side in (x, y))

    def load(side: Side) -> series.Series:
        codes, groups, panel = side.codes(window, adjusted=True), rows.within(window), side.panel
        adjusted = inside_groups(panel.factors(codes), panel.starts, codes > 0, groups)
        levels = panel.factors(side.codes(window), groups) if clocks else adjusted
        return series.Series(levels, adjusted, panel.starts, codes > 0, side.kinds)

    # Both sides' levels, innovations, spectra and transforms take about 48 bytes an entry.
    limit = min(3200, rows.budget // (96 * max(ROWS, min(rows.m, series.WINDOW))))
    held, loaded = None, None
    for a, b, left, right in _parts(x, y, wanted, [x.panel.rank, y.panel.rank], limit):
        if loaded is None or left is not held:
            held, loaded = left, load(left)
        here = np.ascontiguousarray(wanted[a, b])
        other = loaded if right is left else load(right)
        serial = series.log_pvalues(loaded, other, here, np.ascontiguousarray(found[a, b]))
        found[a, b] = np.where(here, serial, found[a, b])
    log_p[pairs] = found


def _rank_shared_rows(x: Side, y: Side, wanted: Mask, rows: Frame, out: NDArray[Any]) -> None:
    size = max(x.panel.size.max(), y.panel.size.max())
    for a, b, pairs, cx, cy in _whole_columns(x, y, wanted, rows):
        out[a, b][wanted[a, b]] = gaps.spearman(pairs, cx, cy, size)
