"""The pass that gathers, from all the rows, the evidence on what their order means."""

import math
from collections.abc import Iterator, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from scalehsic.arrays import Floats, Indices, Singles, cut, singles, starts_of
from scalehsic.data.source import Source
from scalehsic.engine.job import Job, State, add
from scalehsic.features import sweeps
from scalehsic.features.nuisance import Nuisance, Regression, regress
from scalehsic.features.residuals import Values, column_blocks
from scalehsic.features.sweeps import IN_ONE_PIECE, READ_ROWS, Sweep
from scalehsic.kernels.scaling import standard
from scalehsic.nulls import order
from scalehsic.nulls.order import OrderEvidence, OrderSums, Verdict
from scalehsic.nulls.seasons import Calendar, find_seasons

_STANDING_COLUMNS = 8  # of a variable of many columns, this many stand for the rest
_SCALE_ROWS = 256
_MAYBE_CLOCK = math.log(0.05)  # a clock of eight rows shows at least this much order
_SLOW_SORT, _RUNS, _RUN_ROWS = math.log(1e-6), 32, 2048
# Groups that lie together and have under 20 rows, such as matched pairs, leave no order to judge.
_SMALL_GROUPS = 1 / 20
_SEASON_VALUES = 2**22  # that are searched for seasons


def judge_columns(
    job: Job, sources: Sequence[Source], model: Nuisance, times: Indices | None, timed: bool
) -> Verdict:
    """A kind for every column of the tables, one table after another."""
    bias = _centring_bias(model)
    if bias > _SMALL_GROUPS:
        return Verdict(np.zeros(sum(s.shape[1] for s in sources), np.int8), "the groups are small")
    found = _joined([_gather(job, s, model, times, bias) for s in sources])

    def outlines(columns: Indices) -> Floats:
        starts = starts_of([source.shape[1] for source in sources])
        sides = zip(
            sources, starts, np.split(columns, columns.searchsorted(starts[1:-1])), strict=False
        )
        return _outlines(
            job, [s.select(columns=j - first) for s, first, j in sides if len(j)], model
        )

    return order.judge(found, timed, outlines)


def judge_variables(
    job: Job, sources: Sequence[Source], model: Nuisance, times: Indices | None, timed: bool
) -> Verdict:
    """A kind for each table as a whole. Two tables are no series unless both show order."""
    bias, found, telling = _centring_bias(model), [], []
    if bias > _SMALL_GROUPS:
        return Verdict(np.zeros(len(sources), np.int8), "the groups are small")
    for source in sources:
        standing = standing_columns(source)
        columns = _gather(job, standing, model, times, bias)
        # A variable is as ordered as its most ordered column, and a clock if they all are.
        least = [np.fmin.reduce(p, keepdims=True) + math.log(len(p)) for p in columns[:2]]
        telling.append(standing.select(columns=[int(np.nan_to_num(columns.log_p).argmin())]))
        clock = np.array([columns.clock.all()])
        found.append(OrderEvidence(least[0], least[1], clock, columns.periodograms))
        if len(sources) == 2 and not timed and not least[0] < order.DOUBT:
            return Verdict(np.zeros(2, np.int8), order.NO_ORDER)
    return order.judge(
        _joined(found), timed, lambda k: _outlines(job, [telling[j] for j in k], model)
    )


def standing_columns(source: Source, count: int = _STANDING_COLUMNS) -> Source:
    """At most `count` of a table's columns, evenly spread."""
    return source.select(columns=slice(None, None, -(-source.shape[1] // count)))


def calendar_of(job: Job, sources: Sequence[Source], model: Nuisance) -> Calendar:
    """The trend and seasons of tables of series."""
    rows = min(model.m, _SEASON_VALUES)
    count = max(1, min(_SEASON_VALUES // rows, 2048) // len(sources))
    series = []
    for source in sources:
        centred = _Centred.of(standing_columns(source, count), model, IN_ONE_PIECE)
        series.append(np.hstack(list(centred.blocks(slice(0, rows)))))
    times = np.arange(model.m) if model.times is None else model.times[:]
    varying = np.vstack(series)
    varying = varying[varying.any(axis=1)]
    seasons = find_seasons(varying, times[:rows]) if len(varying) else ()
    return Calendar(int(times[-1]) + 1, model.m, seasons)


def _centring_bias(model: Nuisance) -> float:
    """The correlation of neighbouring rows, negated, that centring inside groups causes."""
    if model.groups is None or model.equations is None:
        return 1 / model.m
    shares, total = 1 / model.equations.counts, 0.0
    for rows in cut(model.m, READ_ROWS):
        groups = model.groups[rows]
        total += shares[groups[1:][groups[1:] == groups[:-1]]].sum()
    return total / model.m


class _Centred(NamedTuple):
    """Columns squashed into (−1, 1), less the model's fit, and 0 where missing."""

    values: Values
    fit: Regression
    head: Singles | None  # columns × the first READ_ROWS, if they need not be read again

    @classmethod
    def of(cls, source: Source, model: Nuisance, sweep: Sweep) -> "_Centred":
        first, owner = slice(0, min(model.m, READ_ROWS)), np.arange(source.shape[1])
        centre, spread = standard(source.read(slice(0, first.stop, -(-first.stop // _SCALE_ROWS))))
        values = Values(source, model, partial(_squash, centre[:, None], 2 * spread[:, None]))
        head = next(values.blocks(first))
        # The first rows' mean is close enough to the whole column's, and saves a sweep.
        fit = (
            regress(Nuisance(first.stop), lambda _: [head], owner)
            if model.plain
            else values.fit(sweep)
        )
        fit.subtract(head, owner)
        return cls(values, fit, head.values)

    def blocks(self, among: slice) -> Iterator[Singles]:
        if among.start == 0 and self.head is not None:
            yield self.head
            among = slice(READ_ROWS, among.stop)
        for block in self.values.blocks(among):
            self.fit.subtract(block, np.arange(len(block.values)))
            yield block.values

    def sums(self, among: slice) -> State:
        runs = zip(cut(among, READ_ROWS), self.blocks(among), strict=True)
        m = self.values.model.m
        return reduce(add, (dict(vars(OrderSums.of(block, rows.start, m))) for rows, block in runs))


def _squash(centre: Floats, spread: Floats, block: Floats) -> Singles:
    block -= centre
    block /= spread
    scaled = singles(block.clip(-1e30, 1e30, out=block))
    return np.asarray(scaled / (1 + np.abs(scaled)))


def _gather(
    job: Job, source: Source, model: Nuisance, times: Indices | None, bias: float
) -> OrderEvidence:
    task = partial(_evidence, source, model, times is not None, bias)
    label, blocks = f"Judging the order of {source.name}", column_blocks(job, source)
    parts = sweeps.collect(job, label, task, blocks, model.m, blocks[0].stop)
    return _joined([OrderEvidence(**part) for part in parts])


def _evidence(
    whole: Source,
    model: Nuisance,
    dated: bool,
    bias: float,
    columns: slice,
    sweep: Sweep = IN_ONE_PIECE,
) -> State:
    source, m = whole.select(columns=columns), model.m
    centred = _Centred.of(source, model, sweep)
    assert centred.head is not None
    sent = centred._replace(head=None) if sweep.job else centred  # reading it is cheaper
    found = order.evidence(OrderSums(**sweep(sent.sums, m)), centred.head, bias)
    # A count that restarts shows in the first rows, and a slow sort in runs from all over.
    looks: list[tuple[Any, float]] = [(slice(0, min(m, READ_ROWS)), _MAYBE_CLOCK)]
    if m > READ_ROWS:
        starts = np.linspace(0, m - _RUN_ROWS, _RUNS).astype(int)
        looks.append(((starts[:, None] + np.arange(_RUN_ROWS)).ravel(), _SLOW_SORT))
    for rows, level in looks:
        if len(ordered := np.flatnonzero((found.log_p < level) & ~found.clock)):
            times = np.r_[rows] if model.times is None else model.times[rows]
            found.clock[ordered] = order.are_clocks(
                source.read(rows, ordered), times if dated else None
            )
    return found._asdict()


def _outlines(job: Job, tables: Sequence[Source], model: Nuisance) -> Floats:
    parts = sweeps.collect(job, "Outlining columns", partial(_outline, model), tables, model.m)
    return np.vstack([part["outlines"] for part in parts])


def _outline(model: Nuisance, table: Source, sweep: Sweep = IN_ONE_PIECE) -> State:
    sums = sweep(_Centred.of(table, model, sweep).sums, model.m)
    return {"outlines": sums["outlines"] / sums["run_rows"]}


def _joined(parts: Sequence[OrderEvidence]) -> OrderEvidence:
    *each, periodograms = zip(*parts, strict=True)
    return OrderEvidence(*map(np.concatenate, each), sum(periodograms))  # type: ignore[call-arg]
