"""Which sets of columns might explain a dependent pair.

The PC algorithm (Spirtes et al. 2000) tests every small set of a pair's neighbours, and a test
that holds its level costs a pass over the rows. Here a rough statistic, which needs only the
covariances of the columns' features, grows the most promising sets one column at a time. It
decides nothing: only the real test removes a link.
"""

from typing import NamedTuple

import numpy as np

from scalehsic.arrays import Floats, Indices, Singles, starts_of
from scalehsic.features.coded import values_at
from scalehsic.features.factor import owners
from scalehsic.nulls.mixture import RANKS
from scalehsic.screening.columns import Columns

POOL = 14  # other columns that are considered for a pair
AXES = 8  # of a column: those of the default test, less the ranks, which add little to the kernel's
_TESTED = 4  # of those, the leading axes by which the pair's two columns are compared
_BEAM = 3  # sets of each size that are grown further
_RIDGE = 1e-4


class Proposal(NamedTuple):
    columns: tuple[int, ...]
    excess: float  # of the rough statistic over its null mean, in standard deviations


def features_of(table: Columns, columns: Indices, rows: Indices) -> Singles:
    """The features of sorted `columns`, as columns × AXES × rows. Axes have length 1; spares, 0."""
    found = np.zeros((len(columns), AXES, len(rows)), np.float32)
    for block in np.unique(columns // table.size).tolist():
        places = np.flatnonzero(columns // table.size == block)
        factor = table.factor(block).take(columns[places] % table.size)
        rank, values = factor.features.rank, values_at(factor, rows)
        # Each axis goes in its column's next free slot, the factor's parts taken in order.
        part = np.repeat(np.arange(len(rank)), rank.sum(axis=1))
        slot = np.arange(rank.sum()) - np.repeat(starts_of(rank.ravel())[:-1], rank.ravel())
        before = np.cumsum(rank * (np.arange(len(rank)) != RANKS)[:, None], axis=0) - rank
        slot += before[part, owners(rank)]
        kept = (part != RANKS) & (slot < AXES)
        found[places[owners(rank)[kept]], slot[kept]] = values[kept]
    found -= found.mean(axis=2, keepdims=True)
    return np.asarray(found / (np.linalg.norm(found, axis=2, keepdims=True) + 1e-20))


def propose(pair: Singles, pool: Singles, names: Indices, most: int) -> list[Proposal]:
    """Sets of up to `most` of the columns `names`, by size and then the most promising first.

    `pair` and `pool` are the features of the pair's two columns and of those others.
    """
    n = pair.shape[2]
    stack = np.vstack([pair[:, :_TESTED].reshape(-1, n), pool.reshape(-1, n)])
    covariance = (stack @ stack.T).astype(np.float64) + _RIDGE * np.eye(len(stack))
    own = np.arange(2 * _TESTED)
    axes = 2 * _TESTED + np.arange(len(names) * AXES).reshape(-1, AXES)
    freedom = pair[:, :_TESTED].any(axis=2).sum(axis=1).clip(1).prod()
    found, beam = [], [tuple[int, ...]()]
    for size in range(1, min(most, len(names)) + 1):
        sets = sorted({(*sorted({*s, k}),) for s in beam for k in range(len(names)) if k not in s})
        given = axes[np.array(sets)].reshape(len(sets), -1)
        cross = covariance[given[..., None], own]
        fitted = cross.mT @ np.linalg.solve(covariance[given[..., None], given[:, None]], cross)
        statistic = (n - size * AXES) * _canonical(covariance[own[:, None], own] - fitted)
        excess = (statistic - freedom) / np.sqrt(2 * freedom)
        best = np.argsort(excess, kind="stable")[:_BEAM]
        beam = [sets[k] for k in best]
        found += [Proposal(tuple(sorted(names[list(sets[k])].tolist())), excess[k]) for k in best]
    return found


def _canonical(covariances: Floats) -> Floats:
    """The sum of the squared canonical correlations between the two halves of each matrix."""
    x, y = slice(_TESTED), slice(_TESTED, None)
    forth = np.linalg.solve(covariances[:, x, x], covariances[:, x, y])
    back = np.linalg.solve(covariances[:, y, y], covariances[:, y, x])
    return np.asarray((forth * back.mT).sum(axis=(1, 2)))
