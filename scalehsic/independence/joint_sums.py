"""dHSIC of several variables: exactly, or projected onto landmarks in time linear in m."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from scalehsic.arrays import Floats, cut
from scalehsic.engine.job import Job, State
from scalehsic.features.moments import FLOPS
from scalehsic.features.points import at_hand
from scalehsic.features.variables import Variable
from scalehsic.features.views import row_blocks
from scalehsic.independence import dhsic
from scalehsic.independence.exact import joined, row_sums, triangle
from scalehsic.independence.permutations import batches, gather
from scalehsic.kernels.gram import Points, gram
from scalehsic.kernels.maps import STRIDE
from scalehsic.kernels.tiles import TILE, tile_pairs
from scalehsic.nulls.shuffles import Shuffler


def cost(
    job: Job, variables: Sequence[Variable], rank: int, count: int, tiled: bool, whole: bool
) -> tuple[float, int]:
    """About the core-seconds and bytes of a test with `count` permutations.

    Its statistic may be `tiled`, and its permutations may be of the `whole` Gram matrices.
    """
    m, n = variables[0].m, len(variables)
    if whole:
        return 3e-10 * m * m * n * (count + 20), _grams_bytes(variables)
    seconds = m * n * rank * (rank + 100 + 40 * count) / FLOPS
    memory = max(_moments_bytes(n, rank), _values_bytes(variables, rank) if count else 0)
    _, more, held = triangle(job, variables) if tiled else (None, 0.0, 0)
    return seconds + 2 * more, max(memory, held)


def _grams_bytes(variables: Sequence[Variable]) -> int:
    return 16 * variables[0].m ** 2 * len(variables)


def _moments_bytes(count: int, rank: int) -> int:
    return 8 * count * rank * (4 * rank + 2 * STRIDE)


def _values_bytes(variables: Sequence[Variable], rank: int) -> int:
    return 8 * variables[0].m * rank * (len(variables) + 2)


def exact(job: Job, variables: Sequence[Variable]) -> float:
    m, keys = variables[0].m, triangle(job, variables)[0]
    state = job.fold("Summing tiles", partial(_tiles, variables), keys)
    return dhsic.from_sums(state["product"], joined(state, "rows") / m)


def exact_permuted(job: Job, variables: Sequence[Variable], count: int, seed: int) -> Floats:
    """dHSIC, and its value under `count` permutations of each variable on its own."""
    m = variables[0].m
    job.require(_grams_bytes(variables), f"Permuting {m:,} rows exactly")
    blocks = [variable.block(slice(0, m)) for variable in variables]
    grams = np.array([gram(v.form, b, b) for v, b in zip(variables, blocks, strict=True)])
    shuffles = [Shuffler(m, [seed, k]) for k in range(1, len(variables))]
    keys = batches(count, max(1, min(2**29 // m**2, 2**20 // m)))
    return gather(job, partial(_permuted_grams, grams, shuffles), keys, count)


@dataclass(frozen=True)
class Projected:
    """The difference of the two embeddings, in the span of the landmarks' features."""

    variables: Sequence[Variable]
    landmarks: list[Points]
    projection: Floats

    def statistic(self, product: Floats, means: Floats) -> float:
        return float(np.square(self.projection @ (product - means.prod(axis=0))).sum())

    def run(self, job: Job) -> tuple[float, Floats]:
        """The statistic, and the weights of the χ² mixture that it tends to under independence."""
        m, rank, count = self.variables[0].m, self.projection.shape[1], len(self.variables)
        job.require(_moments_bytes(count, rank), f"Rank {rank:,}")
        blocks = row_blocks(job, self.variables, count * rank * (rank + 100))
        state = job.fold("Summing features", partial(_moments, self), blocks)
        means = state["sums"] / m
        covariances = state["squares"] / m - means[:, :, None] * means[:, None, :]
        null = self.projection @ dhsic.null_covariance(means, covariances) @ self.projection.T
        return self.statistic(state["product"] / m, means), np.linalg.eigvalsh(null).clip(0) / m

    def permuted(self, job: Job, count: int, seed: int) -> Floats:
        m, rank = self.variables[0].m, self.projection.shape[1]
        job.require(_values_bytes(self.variables, rank), f"Permuting {m:,} rows at rank {rank}")
        values = np.empty((len(self.variables), m, rank))
        for k, variable in enumerate(self.variables):
            values[k] = gram(variable.form, variable.block(slice(0, m)), self.landmarks[k])
        shuffles = [Shuffler(m, [seed, k]) for k in range(1, len(values))]
        keys = batches(count, max(1, 2**27 // (m * rank)))
        return gather(job, partial(_permuted_values, self, values, shuffles), keys, count)


def projected(job: Job, variables: Sequence[Variable], rank: int, seed: int) -> Projected:
    """Each variable's landmarks are drawn apart, so that they owe nothing to the dependence."""
    landmarks, rng = [], np.random.default_rng([seed, 1])
    for variable in variables:
        rows = rng.choice(variable.pool, min(rank, len(variable.pool)), replace=False)
        landmarks.append(at_hand(job, variable.block(np.sort(rows))[rng.permutation(len(rows))]))
    grams = [gram(v.form, points, points) for v, points in zip(variables, landmarks, strict=True)]
    return Projected(variables, landmarks, dhsic.projection(np.prod(grams, axis=0)))


def _tiles(variables: Sequence[Variable], key: tuple[slice, slice]) -> State:
    a = [variable.block(key[0]) for variable in variables]
    b = a if key[0] == key[1] else [variable.block(key[1]) for variable in variables]
    product, (a_sums, b_sums) = 0.0, (np.zeros((len(a), p[0].shape[0])) for p in (a, b))
    for down, across, rows, columns in tile_pairs(a, b):
        tiles = [gram(v.form, rows[k], columns[k]) for k, v in enumerate(variables)]
        for k, tile in enumerate(tiles):
            a_sums[k, down] += tile.sum(axis=1)
            b_sums[k, across] += 0 if columns is rows else tile.sum(axis=0)
        together = np.vecdot(reduce(np.multiply, tiles[1:]), tiles[0]).sum()
        product += together * (1 if columns is rows else 2)
    return {"product": product} | row_sums(key, a_sums, b_sums)


def _permuted_grams(grams: Floats, shuffles: list[Shuffler], numbers: range) -> State:
    orders, means = np.array([shuffle(numbers) for shuffle in shuffles]), grams.mean(axis=2)
    rows = reduce(np.multiply, map(np.take, means[1:], orders))
    values = dhsic.permuted_products(grams, orders) / means.shape[1] ** 2
    values += means.mean(axis=1).prod() - 2 * (rows * means[0]).mean(axis=1)
    return {"first": numbers.start, "values": values}


def _moments(fit: Projected, rows: slice) -> State:
    count, rank = len(fit.variables), fit.projection.shape[1]
    product, sums, squares = np.zeros(rank), np.zeros((count, rank)), np.zeros((count, rank, rank))
    blocks = [variable.block(rows) for variable in fit.variables]
    for start in range(0, rows.stop - rows.start, STRIDE):
        tiles = [
            gram(variable.form, landmarks, block[start : start + STRIDE])
            for variable, landmarks, block in zip(fit.variables, fit.landmarks, blocks, strict=True)
        ]
        for k, tile in enumerate(tiles):
            sums[k] += tile.sum(axis=1)
            squares[k] += tile @ tile.T
        product += np.vecdot(reduce(np.multiply, tiles[1:]), tiles[0])
    return {"product": product, "sums": sums, "squares": squares}


def _permuted_values(
    fit: Projected, values: Floats, shuffles: list[Shuffler], numbers: range
) -> State:
    m, means, statistics = values.shape[1], values.mean(axis=1), []
    for k in range(len(numbers)):
        orders, product = [shuffle(numbers[k : k + 1])[0] for shuffle in shuffles], 0.0
        for rows in cut(m, TILE // 4):
            moved = (each[order[rows]] for each, order in zip(values[1:], orders, strict=True))
            product += np.einsum("ij,ij->j", reduce(np.multiply, moved), values[0, rows])
        statistics.append(fit.statistic(np.divide(product, m), means))
    return {"first": numbers.start, "values": np.array(statistics)}
