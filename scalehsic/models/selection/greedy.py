"""Forward and backward search over subsets of columns.

Rows are dealt at random into batches, and the unbiased HSIC is averaged over them. That keeps it
unbiased, and makes its cost linear in the rows.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from scalehsic.arrays import Floats, Indices, pack, starts_of
from scalehsic.engine.job import Job, State
from scalehsic.features.coded import values_at
from scalehsic.independence.statistic import normalized
from scalehsic.models.selection import subsets
from scalehsic.models.selection.relevance import factors_of
from scalehsic.nulls.invariants import T1
from scalehsic.nulls.mixture import KERNEL
from scalehsic.screening.columns import Columns

ROWS = 2**14  # a longer table is searched on a sample of this many
BATCH = 512
_SHED = 0.2  # the share of a long list that one round of elimination drops
_ONE_BY_ONE = 30  # from this many columns down, a round drops one
_AXES = 2048  # held at once


class Search(NamedTuple):
    order: list[int]  # best first
    hsic: list[float]  # normalized, of the first one, the first two, and so on


@dataclass(frozen=True)
class Batches:
    table: Columns
    target: Floats  # rows × axes
    rows: list[Indices]

    @classmethod
    def of(cls, table: Columns, target: Floats, seed: int) -> "Batches":
        order = np.random.default_rng(seed).permutation(len(target))
        return cls(table, target, np.array_split(order, -(-len(order) // BATCH)))

    def factors(self, features: Indices, batch: int) -> Iterator[tuple[Indices, Indices, Floats]]:
        """A few features at a time: their places, their ranks, and their factors on a batch.

        Each factor has unit variance, and is axes × rows.
        """
        for places, whole in factors_of(self.table, features):
            for some in pack(whole.features.rank[KERNEL], _AXES):
                factor = whole.take(np.arange(some.start, some.stop))
                rank = factor.features.rank[KERNEL]
                squares = factor.side.summary.sums[KERNEL, :, T1]
                scales = np.repeat(np.sqrt(len(self.target) / squares), rank)[:, None]
                yield places[some], rank, values_at(factor, self.rows[batch])[: rank.sum()] * scales

    def distances(self, features: Indices, batch: int) -> Floats:
        n = len(self.rows[batch])
        parts = (subsets.distances(factor) for *_, factor in self.factors(features, batch))
        return sum(parts, np.zeros((n, n)))


def forward(job: Job, batches: Batches, usable: Indices, k: int) -> Search:
    """Add the column that gives the subset the most HSIC with what it does not yet explain.

    Against the whole target, a near-copy of a strong column would beat a weaker new one.
    """
    order: list[int] = []
    while len(order) < k:
        chosen, rest = np.array(order, np.int64), np.setdiff1d(usable, order)
        order.append(int(rest[_trials(job, batches, chosen, rest, True).argmax()]))
    return Search(order, _path(job, batches, order))


def backward(job: Job, batches: Batches, usable: Indices, k: int) -> Search:
    """Drop the columns without which the subset has the most HSIC. The last to go are the best."""
    left, order = usable, []
    while len(left) > 1:
        count = max(1, min(math.ceil(_SHED * len(left)), len(left) - max(_ONE_BY_ONE, k)))
        worst = np.argsort(-_trials(job, batches, left, left, False), kind="stable")[:count]
        order += left[worst].tolist()
        left = np.delete(left, worst)
    best = [*left.tolist(), *order[::-1]][:k]
    return Search(best, _path(job, batches, best))


def _trials(job: Job, batches: Batches, subset: Indices, tried: Indices, adding: bool) -> Floats:
    """The HSIC after adding, or dropping, each of `tried`."""
    # Each task works out the subset's distances again, which must stay a small part of it.
    size = max(1024, len(subset) // 4)
    keys = [
        (batch, i, i + size)
        for batch in range(len(batches.rows))
        for i in range(0, len(tried), size)
    ]
    label = "Adding columns" if adding else "Dropping columns"
    scores: Floats = job.fold(label, partial(_trial, batches, subset, tried, adding), keys)["hsic"]
    return scores


def _trial(
    batches: Batches, subset: Indices, tried: Indices, adding: bool, key: tuple[int, int, int]
) -> State:
    batch, some = key[0], tried[key[1] : key[2]]
    distances, target = batches.distances(subset, batch), batches.target[batches.rows[batch]]
    if adding and len(subset):
        target = subsets.unexplained(np.exp2(-subsets.rate(len(subset)) * distances), target)
    rate, scores = subsets.rate(len(subset) + (1 if adding else -1)), np.zeros(len(tried))
    base, change = -rate * distances, -rate if adding else rate
    weights = subsets.weights(target @ target.T)
    for places, rank, factor in batches.factors(some, batch):
        found = subsets.with_each(base, weights, factor, starts_of(rank), change)
        scores[np.searchsorted(tried, places)] = found
    return {"hsic": scores}


def _path(job: Job, batches: Batches, order: list[int]) -> list[float]:
    task, keys = partial(_prefixes, batches, order), range(len(batches.rows))
    return [normalized(hsic) for hsic in job.fold("Scoring subsets", task, keys)["hsic"]]


def _prefixes(batches: Batches, order: list[int], batch: int) -> State:
    target, found = batches.target[batches.rows[batch]], []
    labels, n = target @ target.T, len(target)
    weights, distances = subsets.weights(labels)[:, :n], np.zeros((n, n))
    for size, feature in enumerate(order, 1):
        distances += batches.distances(np.array([feature]), batch)
        kernel = np.exp2(-subsets.rate(size) * distances)
        own, both = np.vdot(subsets.weights(kernel)[:, :n], kernel), np.vdot(weights, kernel)
        found.append([[own, both], [both, np.vdot(weights, labels)]])
    return {"hsic": np.array(found)}
