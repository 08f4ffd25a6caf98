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
from scalehsic.features.nuisance import shared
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

    def _shifts(self, side: int, rows: Any) -> Floats:
        """What `_tile` takes from these rows to give the trace-free A − cH off the diagonal."""
        m = self.sums.m
        offset = self.offsets[side] - self.sums.traces[side] / (m * (m - 1))
        return np.asarray(self.margins[side, rows] + offset)

    def strip(self, side: int, rows: slice) -> Floats:
        """Whole rows of the trace-free A − cH."""
        m, variable = self.sums.m, self.variables[side]
        points, shifts = variable.block(rows), self._shifts(side, rows)
        strip = np.empty((rows.stop - rows.start, m))
        for columns in cut(m, 1024):
            margins = self.margins[side, columns]
            strip[:, columns] = _tile(variable, points, shifts, columns, margins)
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
        rows, chances = self._draw_rows()
        points = [at_hand(job, variable.scattered(job, rows)) for variable in self.variables]
        shifts = [self._shifts(side, rows) for side in (0, 1)]
        # Each task reads its own run of these, so that no worker is sent them whole.
        by_row = shared(job, "margins", self.margins.T), shared(job, "deltas", self.deltas.T)
        width = sum(variable.width for variable in self.variables)
        step = max(1, min(2**15, cells(job) // width) // TILE) * TILE
        task = partial(_probes, self.variables, rows, points, shifts, *by_row, shape)
        return rows, 1 / chances, job.fold("Probing", task, cut(self.sums.m, step))

    def _draw_rows(self) -> tuple[Indices, Floats]:
        """The rows to probe, and their chances. Unusual rows weigh most, so are likelier."""
        chances = np.full(self.sums.m, 2 / self.sums.m)
        for delta in self.deltas:
            chances += delta**2 / (2 * (delta @ delta) + 1e-300)
        np.minimum(chances * (profiles.PROBES / chances.sum()), 1.0, out=chances)
        ends = np.cumsum(chances)
        marks = np.arange(1 - np.random.default_rng(self.seed).random(), ends[-1])
        rows = np.unique(ends.searchsorted(marks))
        return rows, chances[rows]


def sortable(variables: Sequence[Variable]) -> bool:
    """Whether sorting gives the sums: it does for the distance kernel on two single columns."""
    distances = all(v.d == 1 and isinstance(v.form.kernel, specs.Distance) for v in variables)
    return distances and variables[0].m <= 2**20


def exact(job: Job, variables: Sequence[Variable], seed: int) -> Exact:
    m, lengths = variables[0].m, np.zeros(1)
    if sortable(variables):
        job.require(128 * m, f"The exact method on {m:,} rows")
        x, y = (variable.block(slice(0, m))[:, 0] for variable in variables)
        (xx, xy, yy), margins = distance_sums(x, y)
        # Those sums leave out the kernel's (|x| + |y|)/2, which centring removes.
        offsets, deltas, lengths = [0.0, 0.0], np.zeros((2, m)), np.abs([x, y]) / 2
    else:
        offsets = [_typical(variable) for variable in variables]
        function = partial(_block, variables, offsets, job.device)
        state = job.fold("Summing tiles", function, triangle(job, variables)[0])
        xx, xy, yy = state["products"]
        margins = joined(state, "rows")
        deltas = np.ones((2, m)) if _bounded(variables) else joined(state, "diagonals")
        deltas -= np.array(offsets)[:, None]
    # These two hold the rows' sums and the diagonals so far. They are long, so change in place.
    margins /= m
    grand = margins.mean(axis=1, keepdims=True)
    margins -= grand
    products = (
        np.array([[xx, xy], [xy, yy]]) - 2 * m * (margins @ margins.T) - m * m * grand * grand.T
    )
    margins += grand / 2
    for delta, margin in zip(deltas, margins, strict=True):
        delta -= 2 * margin
    traces = deltas.sum(axis=1)
    deltas -= traces[:, None] / m
    margins += lengths
    sums = Sums(m, products, traces, deltas @ deltas.T)
    flat = np.diagonal(products) <= 1e-13 * np.array([xx, yy])
    return Exact(variables, sums.without(flat), offsets, margins, deltas, seed)


def _bounded(variables: Sequence[Variable]) -> bool:
    """Whether both kernels are of those whose diagonal is 1."""
    return all(variable.form.kernel.bounded for variable in variables)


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
    if b is a and not _bounded(variables):
        state[f"diagonals {key[0].start}"] = np.array(list(map(diagonal, forms, a)))
    return state


def row_sums(key: tuple[slice, slice], down: Floats, across: Floats) -> State:
    """A block's sums for its two runs of rows, named so that each adds to its own run's."""
    return add({f"rows {key[0].start}": down}, {f"rows {key[1].start}": across})


def joined(total: State, name: str) -> Floats:
    """Take every run's entry of that name out of the total, and put them side by side."""
    starts = sorted(int(entry.split()[1]) for entry in total if entry.startswith(f"{name} "))
    return np.hstack([total.pop(f"{name} {start}") for start in starts])


def _tile(
    variable: Variable, points: Points, shifts: Floats, columns: slice, margins: Floats
) -> Floats:
    """The kernel between some points and a run of rows, less each side's share of the centring."""
    tile = gram(variable.form, points, variable.block(columns), shifts)
    tile -= margins
    return tile


def _probes(
    variables: Sequence[Variable],
    rows: Indices,
    points: list[Points],
    shifts: list[Floats],
    all_margins: Any,
    all_deltas: Any,
    shape: bool,
    block: slice,
) -> State:
    n, wide = len(rows), any(variable.wide for variable in variables)
    state = {"influences": np.zeros(n)}
    if shape:
        state = {name: np.zeros((2, n, n)) for name in ("square", "corner")}
        state |= {name: np.zeros((2, n)) for name in ("cubes", "weighted")}
    # A store is read once for the block; points in memory go by tiles that stay in the cache.
    held = not wide and all(isinstance(variable.points, np.ndarray) for variable in variables)
    margins, deltas = all_margins[block].T, all_deltas[block].T
    for columns in cut(block, TILE if held else 16 * TILE):
        start, own = columns.start, slice(columns.start - block.start, columns.stop - block.start)
        inside = np.arange(*rows.searchsorted([columns.start, columns.stop]))
        tiles = [
            _tile(variables[k], points[k], shifts[k], columns, margins[k, own]) for k in (0, 1)
        ]
        for side, tile in enumerate(tiles):
            tile[inside, rows[inside] - start] = 0.0
            if shape:
                state["square"][side] += tile @ tile.T
                state["corner"][side][:, inside] = tile[:, rows[inside] - start]
                state["cubes"][side] += np.vecdot(tile * tile, tile)
                state["weighted"][side] += tile @ deltas[side, own]
        if not shape:
            state["influences"] += np.vecdot(*tiles)
    return state
