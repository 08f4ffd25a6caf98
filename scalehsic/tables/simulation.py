"""Tables of any size with planted relations."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator

from scalehsic.arrays import Floats
from scalehsic.data import saved
from scalehsic.engine.job import Job
from scalehsic.errors import InputError
from scalehsic.results.base import load
from scalehsic.tables.stored import StoredTable

_TILES_A_TASK = 32
_ROOT3 = 3**0.5
_WAVE = 4.493409  # tan x = x, which leaves this sine uncorrelated with its argument


def _circle(u: Floats, random: Generator) -> tuple[Floats, Floats]:
    angle = np.pi * u / _ROOT3
    return 2**0.5 * np.cos(angle), 2**0.5 * np.sin(angle)


# From u, uniform with variance 1, to a pair. Only the first has any correlation.
RELATIONS: dict[str, Callable[[Floats, Generator], tuple[Floats, Floats]]] = {
    "linear": lambda u, random: (u, u),
    "parabola": lambda u, random: (u, (u**2 - 1) / 0.8**0.5),
    "wave": lambda u, random: (u, 1.45 * np.sin(_WAVE * u / _ROOT3)),
    "circle": _circle,
    "cross": lambda u, random: (u, u * random.choice([-1.0, 1.0], len(u))),
    "funnel": lambda u, random: (u, (u + _ROOT3) / 2 * random.standard_normal(len(u))),
}
_NAMES = list(RELATIONS)


@dataclass(frozen=True, eq=False)
class Simulation(StoredTable):
    """`data` reads the table, and `planted` lists its related pairs: a, b, relation."""

    kind = "simulate"

    noise: float
    planted: pd.DataFrame

    def describe(self) -> list[Any]:
        shown = self.planted.head(12)
        first = f" The first {len(shown)}:" if len(shown) < len(self.planted) else ""
        return [
            f"Simulated {self.rows:,} rows × {self.columns:,} columns, "
            f"with {len(self.planted):,} related pairs.{first}",
            shown,
        ]

    def summary(self) -> dict[str, Any]:
        return super().summary() | {"planted": self.planted.head(1000).to_dict("records")}


def generate(
    job: Job,
    shape: tuple[int, int],
    planted: int | None,
    noise: float,
    confounding: float,
    seed: int,
    out: Any,
) -> Simulation:
    m, d = shape
    planted = min(12, (d - bool(confounding)) // 2) if planted is None else planted
    if (needed := 2 * planted + bool(confounding)) > d:
        raise InputError(f"{planted} planted pairs need {needed} columns, not {d}.")
    height, width = saved.chunks_for(m, d)
    width += width % 2 if width < d else 0  # a pair lies within one chunk
    tiles = -(-m // height) * -(-d // width)
    tasks = range(0, tiles, _TILES_A_TASK)
    job.expect(m * d * 2e-8, blocks=len(tasks), disk=8 * m * d)
    with job.output(out) as folder:
        values = saved.new_values(folder, shape, (height, width))
        job.run("simulate", partial(_fill, values, planted, noise, confounding, seed), tasks)
        names = [*(f"x{j}" for j in range(d - 1)), "z" if confounding else f"x{d - 1}"]
        pairs = [(names[2 * k], names[2 * k + 1], _NAMES[k % len(_NAMES)]) for k in range(planted)]
        table = pd.DataFrame(pairs, columns=["a", "b", "relation"], dtype=object)
        Simulation(m, d, saved.finish(folder, "simulation", names), noise, table).write(folder)
    result: Simulation = load(folder if out is None else out)
    return result


def _fill(
    values: Any, planted: int, noise: float, confounding: float, seed: int, first: int
) -> None:
    """Write a run of chunks, each from a random stream of its own."""
    (m, d), (height, width) = values.shape, values.chunks
    across = -(-d // width)
    for tile in range(first, min(first + _TILES_A_TASK, -(-m // height) * across)):
        row, column = height * (tile // across), width * (tile % across)
        random = np.random.default_rng([seed, row, column])
        block = random.standard_normal((min(height, m - row), min(width, d - column)))
        for pair in range(column // 2, min(planted, (column + block.shape[1]) // 2)):
            u = random.uniform(-_ROOT3, _ROOT3, len(block))
            a, b = RELATIONS[_NAMES[pair % len(_NAMES)]](u, random)
            j = 2 * pair - column
            block[:, j], block[:, j + 1] = a, b + noise * block[:, j + 1]
        if confounding:
            z = np.random.default_rng([seed, row, d]).standard_normal((len(block), 1))
            block = np.where(column + np.arange(block.shape[1]) < d - 1, block + confounding * z, z)
        values[row : row + height, column : column + width] = block
