"""The sweep that tests series against a clock, for `nulls.trends`."""

from functools import reduce
from operator import add

import numpy as np

from scalehsic.arrays import Floats, Indices, pack, starts_of
from scalehsic.features.factor import Factor
from scalehsic.features.nuisance import sum_by_label
from scalehsic.nulls import trends
from scalehsic.nulls.mixture import KERNEL
from scalehsic.nulls.trends import BLOCKS, Lagged

_CLOCK_AXES, _ROWS_AN_AXIS = 32, 20
_STEP, _VALUES = 2**14, 2**22  # the rows, and the values of the series' axes, held at once


def log_pvalues(clock: Factor, series: Factor, wanted: Indices) -> Floats:
    """log p of the `wanted` variables of `series` against the one variable of `clock`."""
    complete, log_p = series.rows[wanted] == series.nuisance.m, np.empty(len(wanted))
    whole = np.flatnonzero(complete)
    values = series.features.rank.sum(axis=0)[wanted[whole]] * min(series.nuisance.m, _STEP)
    batches = [whole[run] for run in pack(values, _VALUES)]
    # Variables with gaps each have rows of their own, on which the clock is read.
    for places in [*batches, *np.flatnonzero(~complete)[:, None]]:
        log_p[places] = _on_same_rows(clock, series.take(wanted[places]))
    return log_p


def _on_same_rows(clock: Factor, series: Factor) -> Floats:
    rank, m = series.features.rank[KERNEL], series.nuisance.m
    # The kernel's first axis follows a variable's level, and its second the spread.
    exists = (np.arange(2) < rank[:, None]).ravel()
    axes = (starts_of(rank)[:-1, None] + np.arange(2)).ravel() * exists
    count = min(int(clock.features.rank[KERNEL, 0]), _CLOCK_AXES)
    # Where rows allow, twice the degree is fitted, so that a curve's own detail is not taken for
    # slow noise.
    finer = count if count <= min(m / _ROWS_AN_AXIS, _CLOCK_AXES / 2) else 0
    parts, sums, first = [], np.zeros(()), 0
    for times, block in zip(clock.blocks(_STEP), series.blocks(_STEP), strict=True):
        n = block.values.shape[1]
        shared = np.ones(n, bool)
        for present in (times.present, block.present):
            shared &= True if present is None else present[0]
        design = np.vstack([times.values[:count], times.values[:finer] * times.values[count - 1]])
        stack = np.vstack([np.ones(n), design, block.values[axes] * exists[:, None]])
        stack = stack if shared.all() else stack.compress(shared, axis=1)
        parts.append(Lagged.of(*np.split(stack[1:], [len(design)])))
        sums = sums + sum_by_label(stack, (first + np.flatnonzero(shared)) * BLOCKS // m, BLOCKS)
        parts, first = [reduce(add, parts)], first + n
    means = sums[1:, sums[0] > 0] / sums[0, sums[0] > 0]
    return trends.log_pvalues(parts[0], Lagged.of(*np.split(means, [count + finer])), count)
