"""Exact HSIC: one pass over the upper triangle of both Gram matrices, in O(m) memory."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from scalehsic import specs
from scalehsic.arrays import Floats, Indices, cut
from scalehsic.engine.job import Job, State, add
from scalehsic.features.blocks import BlockPairs, row_pairs
from scalehsic.features.complete import cells
from scalehsic.features.moments import FLOPS
from scalehsic.features.points import at_hand
from scalehsic.features.variables import Variable
from scalehsic.independence import profiles
from scalehsic.independence.statistic import Sums, sampling_variance
from scalehsic.kernels.distances import distance_sums
from scalehsic.kernels.gram import Points, diagonal, gram
from scalehsic.kernels.tiles import TILE


def triangle(job: Job, variables: Sequence[Variable]) -> tuple[BlockPairs, float, int]:
    """The keys of an exact pass, with its core-seconds and a task's bytes."""
    m, width = variables[0].m, sum(variable.width for variable in variables)
    pair = sum(6e-10 + 2 * variable.d / FLOPS for variable in variables)
    pair /= 300 if job.device == "gpu" else 1
    if any(variable.wide for variable in variables):
        # A block is one tile, summed over panels: the larger it is, the less is read twice.
        step = min(2048, int(math.sqrt(job.budget / 40 + width**2) - width))
        step = -(-m // -(-m // max(step, 32)))
        memory = 32 * step * (step + 2 * width)
    else:
        wanted = min(max(m / 4, 4 * TILE), math.sqrt(2 / pair), 98_000, cells(job) / (2 * width))
        step = max(1, int(wanted) // TILE) * TILE
        memory = 32 * min(m, step) * width + 32 * min(m, TILE) ** 2
    memory += 32 * m * len(variables)
    job.require(memory, f"The exact method on {m:,} rows")
    return row_pairs(m, step), m * m / 2 * pair, memory


@dataclass(frozen=True)
class Exact:
    """The sums of two centred Gram matrices, and what it takes to form any part of them again."""

    variables: Sequence[Variable]
    sums: Sums
    offsets: list[float]
    margins: Floats  # Aᵢⱼ = Kᵢⱼ − offset − margins[i] − margins[j]
    deltas: Floats  # the diagonals less their means
    seed: int
    error = 0.0, 0.0

    def debiased(self) -> Sums:
        return self.sums

    def tile(self, side: int, rows: Any, points: Points, columns: slice) -> Floats:
        """A + c/m, which off the diagonal is the trace-free A − cH, for rows with those points."""
        m, variable = self.sums.m, self.variables[side]
        offset = self.offsets[side] - self.sums.traces[side] / (m * (m - 1))
        tile = gram(
            variable.form, points, variable.block(columns), self.margins[side, rows] + offset
        )
        tile -= self.margins[side, columns]
        return tile

    def strip(self, side: int, rows: slice) -> Floats:
        """Whole rows of the trace-free A − cH."""
        m, points = self.sums.m, self.variables[side].block(rows)
        strip = np.empty((rows.stop - rows.start, m))
        for columns in cut(m, 1024):
            strip[:, columns] = self.tile(side, rows, points, columns)
        np.fill_diagonal(strip[:, rows], self.deltas[side, rows])
        return strip

    def variance(self, job: Job) -> float:
        _, weights, probes = self._probe(job, shape=False)
        return sampling_variance(self.sums, probes["influences"], weights)

    def profiles(self, job: Job) -> list[Floats]:
        rows, weights, probes = self._probe(job, shape=True)
        return [
            profiles.of_probes(self.sums, k, self.deltas[k], rows, weights, probes) for k in (0, 1)
        ]

    def _probe(self, job: Job, shape: bool) -> tuple[Any, Floats, State]:
        # Unusual rows are likelier, as a few of them can decide everything.
        m, squares = self.sums.m, self.deltas**2
        chances = 2 / m + (squares / (squares.sum(axis=1, keepdims=True) + 1e-300)).sum(0) / 2
        chances = np.minimum(chances * (profiles.PROBES / chances.sum()), 1.0)
        marks = np.floor(np.cumsum(chances) + np.random.default_rng(self.seed).random())
        rows = np.flatnonzero(np.diff(marks, prepend=0))
        points = [at_hand(job, variable.block(rows)) for variable in self.variables]
        width = sum(variable.width for variable in self.variables)
        step = max(1, min(2**17, cells(job) // width) // TILE) * TILE
        task = partial(_probes, self, rows, points, shape)
        return rows, 1 / chances[rows], job.fold("Probing", task, cut(m, step))


def sortable(variables: Sequence[Variable]) -> bool:
    """Whether sorting gives the sums: it does for the distance kernel on two single columns."""
    distances = all(v.d == 1 and isinstance(v.form.kernel, specs.Distance) for v in variables)
    return distances and variables[0].m <= 2**20


def exact(job: Job, variables: Sequence[Variable], seed: int) -> Exact:
    m, lengths = variables[0].m, np.zeros(1)
    diagonals: Floats | float
    if sortable(variables):
        job.require(128 * m, f"The exact method on {m:,} rows")
        x, y = (variable.block(slice(0, m))[:, 0] for variable in variables)
        (xx, xy, yy), rows = distance_sums(x, y)
        # Those sums leave out the kernel's (|x| + |y|)/2, which centring removes.
        offsets, means, diagonals, lengths = [0.0, 0.0], rows / m, 0.0, np.abs([x, y]) / 2
    else:
        offsets = [_typical(variable) for variable in variables]
        function = partial(_block, variables, offsets, job.device)
        state = job.fold("Summing tiles", function, triangle(job, variables)[0])
        xx, xy, yy = state["products"]
        means, diagonals = joined(state, "rows") / m, joined(state, "diagonals")
    grand = means.mean(axis=1, keepdims=True)
    spreads = means - grand
    products = (
        np.array([[xx, xy], [xy, yy]]) - 2 * m * spreads @ spreads.T - m * m * grand * grand.T
    )
    margins = means - grand / 2
    deltas = diagonals - 2 * margins
    traces = deltas.sum(axis=1)
    deltas -= traces[:, None] / m
    sums = Sums(m, products, traces, deltas @ deltas.T)
    flat = np.diagonal(products) <= 1e-13 * np.array([xx, yy])
    return Exact(variables, sums.without(flat), offsets, margins + lengths, deltas, seed)


def _typical(variable: Variable) -> float:
    """A typical kernel value. Subtracting it changes nothing but how much the sums cancel."""
    if variable.wide:
        return 0.5 * variable.form.kernel.bounded
    points = variable.block(variable.pool[:: -(-len(variable.pool) // 32)])
    values = np.sort(gram(variable.form, points, points), axis=None)
    return float(values[len(values) // 2])


def _block(
    variables: Sequence[Variable], offsets: list[float], device: str, key: tuple[slice, slice]
) -> State:
    forms = [variable.form for variable in variables]
    a = [variable.block(key[0]) for variable in variables]
    b = a if key[0] == key[1] else [variable.block(key[1]) for variable in variables]
    if device == "gpu":
        from scalehsic.kernels.gpu import block_sums
    else:
        from scalehsic.kernels.tiles import block_sums
    products, down, across = block_sums(forms, offsets, a, b)
    state = {"products": products} | row_sums(key, down, across)
    if b is a:
        diagonals = np.array(list(map(diagonal, forms, a))) - np.array(offsets)[:, None]
        state[f"diagonals {key[0].start}"] = diagonals
    return state


def row_sums(key: tuple[slice, slice], down: Floats, across: Floats) -> State:
    """A block's sums for its two runs of rows, named so that each adds to its own run's."""
    return add({f"rows {key[0].start}": down}, {f"rows {key[1].start}": across})


def joined(total: State, name: str) -> Floats:
    """Take every run's entry of that name out of the total, and put them side by side."""
    starts = sorted(int(entry.split()[1]) for entry in total if entry.startswith(f"{name} "))
    return np.hstack([total.pop(f"{name} {start}") for start in starts])


def _probes(fit: Exact, rows: Indices, points: list[Points], shape: bool, block: slice) -> State:
    n, wide = len(rows), any(variable.wide for variable in fit.variables)
    state = {"influences": np.zeros(n)}
    if shape:
        state = {name: np.zeros((2, n, n)) for name in ("square", "corner")}
        state |= {name: np.zeros((2, n)) for name in ("cubes", "weighted")}
    # A store is read once for the block; points in memory go by tiles that stay in the cache.
    held = not wide and all(isinstance(variable.points, np.ndarray) for variable in fit.variables)
    step = TILE if held else 16 * TILE
    for columns in cut(block, step):
        start = columns.start
        inside = np.arange(*rows.searchsorted([columns.start, columns.stop]))
        tiles = [fit.tile(side, rows, points[side], columns) for side in (0, 1)]
        for side, tile in enumerate(tiles):
            tile[inside, rows[inside] - start] = 0.0
            if shape:
                state["square"][side] += tile @ tile.T
                state["corner"][side][:, inside] = tile[:, rows[inside] - start]
                state["cubes"][side] += np.vecdot(tile * tile, tile)
                state["weighted"][side] += tile @ fit.deltas[side, columns]
        if not shape:
            state["influences"] += np.vecdot(*tiles)
    return state
