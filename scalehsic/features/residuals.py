"""Tables made from a table's values: its residuals, its innovations and its units' means.

Ranking a column throws away its small differences. So where a covariate, a season or the column's
own past explains most of it, that is taken out of the values before they are ranked. Any function
of one column and the covariates is valid under the null, so these steps serve only to gain power
and to leave the factor little to explain.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np

from scalehsic.arrays import Floats, Indices, Mask, cut, singles, transposed
from scalehsic.data.source import Source, Table
from scalehsic.engine.job import Job, State
from scalehsic.features import sweeps
from scalehsic.features.nuisance import Block, Nuisance, Regression, regress, sum_by_label
from scalehsic.features.sweeps import IN_ONE_PIECE, READ_ROWS, Sweep
from scalehsic.nulls.autoregression import innovations

# A fit that explains less than this is left to the factor's own regression, since a curve of x is
# no curve of x's residual. And taking a fit out of values that were made from counts would turn its
# noise into an order among the zeros.
_WORTH_REMOVING, _WORTH_REMOVING_FROM_SERIES = 0.6, 0.25
# Values are continuous if a sample has this many, and none on more than this share of its rows.
_MANY_VALUES, _COMMON = 10, 0.25
_SAMPLE = 2048
_EXPLAINED = 1e-6  # with less than this share of its variance left, a column is determined
_SMOOTH = 0.75  # and so it is if what is left is this much like that of neighbouring rows
_STILL = 1.2  # steps across gaps that are no larger than this times the others took no time

_Step = Literal["regress", "always", "whiten"]


def column_blocks(job: Job, source: Source, copies: int = 8) -> list[slice]:
    """Runs of columns of which so many copies of READ_ROWS rows fit in memory."""
    rows = min(source.shape[0], READ_ROWS)
    step = max(1, min(2**22, 1024 * rows, job.budget // (8 * copies)) // rows)
    return cut(source.shape[1], step)


@dataclass(frozen=True)
class Values:
    """A run of a table's columns, as blocks for the nuisance model's regression."""

    source: Source
    model: Nuisance
    transform: Callable[[Floats], Any]  # of columns × rows, which keeps NaN

    def fit(self, sweep: Sweep) -> Regression:
        return regress(self.model, self.blocks, np.arange(self.source.shape[1]), sweep)

    def blocks(self, among: slice) -> Iterator[Block]:
        for rows in cut(among, READ_ROWS):
            values = self.transform(transposed(self.source.read(rows)))
            gaps = np.isnan(values)
            present = ~gaps if gaps.any() else None
            if present is not None:
                values[gaps] = 0
            yield Block(values, present, self.model.at(rows))


def residuals(
    job: Job, source: Source, model: Nuisance, always: bool = False
) -> tuple[Source, Mask]:
    """The table less the model's fit, and the columns that the model determines.

    The fit is taken out of the continuous columns of which it explains enough, or with `always`
    out of all numbers.
    """
    return _derived(job, source, model, "always" if always else "regress")


def whitened(job: Job, source: Source, model: Nuisance) -> Source:
    """The table with each continuous column replaced by the innovations of its residuals."""
    return _derived(job, source, model, "whiten")[0]


def unit_means(job: Job, source: Source, units: Any, count: int) -> Source:
    """A row for each unit: its mean of each number, and its commonest level of each category."""
    blocks = column_blocks(job, source)
    means = job.array("means", (count, source.shape[1]), np.float64, (count, blocks[0].stop))
    job.run(f"Averaging {source.name}", partial(_average, source, units, means), blocks)
    return like(source, means)


def like(source: Source, values: Any) -> Source:
    """A table of other values, with the columns of `source`."""
    levels = {j: source.levels(j) for j in np.flatnonzero(source.categorical).tolist()}
    return Source(source.name, Table(values, source.columns, levels))


def _derived(job: Job, source: Source, model: Nuisance, step: _Step) -> tuple[Source, Mask]:
    if source.sparse and step != "always":
        return source, np.zeros(source.shape[1], bool)
    blocks, m = column_blocks(job, source), source.shape[0]
    target = job.array("residuals", source.shape, np.float64, (min(m, READ_ROWS), blocks[0].stop))
    task = partial(_derive, source, model, step, target)
    label = f"{'Whitening' if step == 'whiten' else 'Regressing'} {source.name}"
    parts = sweeps.collect(job, label, task, blocks, m)
    determined = np.concatenate([part["determined"] for part in parts])
    return like(source, target) if parts[0]["written"] else source, determined


def _derive(
    whole: Source,
    model: Nuisance,
    step: _Step,
    target: Any,
    columns: slice,
    sweep: Sweep = IN_ONE_PIECE,
) -> State:
    source, m = whole.select(columns=columns), whole.shape[0]
    sample = np.sort(source.read(slice(0, min(m, READ_ROWS), -(-min(m, READ_ROWS) // _SAMPLE))).T)
    centre = np.nan_to_num(sample[:, sample.shape[1] // 4 :][:, :1])  # so that sums keep digits
    values = Values(source, model, partial(np.add, -centre))
    fit = values.fit(sweep)
    left = fit.unexplained / (fit.variation + 1e-300)
    adjusted = left * m / model.cells.freedom.sum()
    changed = ~source.categorical
    if step != "always":
        worth = _WORTH_REMOVING_FROM_SERIES if model.calendar else _WORTH_REMOVING
        changed &= _is_continuous(sample) & ((adjusted < 1 - worth) | (step == "whiten"))
    write = partial(_write, values, fit, changed, step == "whiten", target, columns)
    # A table that would only be copied is used as it is, and its first rows say all that is needed.
    needed = bool(changed.any()) or source.shape[1] < whole.shape[1]
    found = sweep(write, m) if needed else write(slice(0, min(m, READ_ROWS)))
    smooth = found.get("likeness", 0) > _SMOOTH
    return {"determined": ((left < _EXPLAINED) | smooth) & (fit.variation > 0), "written": needed}


def _write(
    values: Values,
    fit: Regression,
    changed: Mask,
    whiten: bool,
    target: Any,
    columns: slice,
    among: slice,
) -> State:
    """Write some rows of the residuals. The first rows also say how smooth those are."""
    found, owner, neighbours = {}, np.arange(len(changed)), values.model.neighbours
    for rows, block in zip(cut(among, READ_ROWS), values.blocks(among), strict=True):
        fit.subtract(block, owner)
        rest = block.values
        if neighbours is not None and rows.start == 0:
            sizes = np.sqrt(fit.variation.clip(1e-300))[:, None]  # to suit single precision
            first = rest[:, neighbours.rows] / sizes
            found["likeness"] = neighbours.likeness(first, np.ones_like(owner))
        if block.present is not None:
            rest[~block.present] = np.nan
        if whiten:
            rest[changed] = _innovations(rest[changed], block.stretch.times)
        as_is = None if changed.all() else values.source.read(rows)
        target[rows, columns] = rest.T if as_is is None else np.where(changed, rest.T, as_is)
    return found


def _is_continuous(ordered: Floats) -> Mask:
    """For each column's sorted sample."""
    n, many = (~np.isnan(ordered)).sum(axis=1), (np.diff(ordered) > 0).sum(axis=1) + 1
    continuous: Mask = many >= _MANY_VALUES
    for j in np.flatnonzero(continuous & (many <= (1 - _COMMON) * n + 1)):
        continuous[j] = np.unique(ordered[j, : n[j]], return_counts=True)[1].max() < _COMMON * n[j]
    return continuous


def _innovations(series: Floats, times: Indices) -> Floats:
    """Time steps that have no row are gaps, except to a series that stands still in them.

    The weather goes on over a weekend, and a market does not.
    """
    steps, found = times - times[0], innovations(series)
    if steps[-1] < len(steps):
        return found
    after_gap, sizes = np.diff(steps, prepend=-1) > 1, np.abs(np.nan_to_num(found))
    moves = sizes[:, after_gap].mean(axis=1) > _STILL * sizes[:, ~after_gap].mean(axis=1)
    spaced = np.full((moves.sum(), steps[-1] + 1), np.nan)
    spaced[:, steps] = series[moves]
    found[moves] = innovations(spaced)[:, steps]
    return found


def _average(whole: Source, units: Any, means: Any, columns: slice) -> None:
    from scipy.sparse import csr_array

    source, count = whole.select(columns=columns), means.shape[0]
    totals, rows_seen = np.zeros((2, source.shape[1], count))
    origin = np.nan_to_num(source.read(slice(0, 1))).T
    tallies: dict[int, Any] = {}
    for rows in cut(source.shape[0], READ_ROWS):
        values, labels = transposed(source.read(rows)), units[rows]
        present = ~np.isnan(values)
        totals += sum_by_label(np.where(present, values - origin, 0), labels, count)
        rows_seen += sum_by_label(present, labels, count)
        for j in np.flatnonzero(source.categorical).tolist():
            places = labels[present[j]], values[j, present[j]].astype(int)
            tally = csr_array((np.ones(len(places[0])), places), (count, len(source.levels(j))))
            tallies[j] = tallies[j] + tally if j in tallies else tally
    # Single precision gives units of different sizes the same mean if they hold the same value.
    found = singles(totals / rows_seen.clip(1)) + origin
    for j, tally in tallies.items():
        found[j] = tally.argmax(axis=1)
    means[:, columns] = np.where(rows_seen > 0, found, np.nan).T
