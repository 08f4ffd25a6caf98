"""Exact HSIC on a few hundred rows. Holding both Gram matrices then costs less than planning."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from scalehsic.arrays import Floats
from scalehsic.engine.job import Job, State
from scalehsic.features.variables import Variable
from scalehsic.independence import profiles
from scalehsic.independence import whole as dense
from scalehsic.independence.statistic import Sums, sampling_variance
from scalehsic.kernels.gram import fill_gram
from scalehsic.native.lanes import padded

MOST_ROWS = 512


@dataclass(frozen=True)
class Dense:
    variables: Sequence[Variable]
    sums: Sums
    grams: Floats  # the trace-free A − cH and B − cH, with padded rows
    off: Floats  # 2 × 2 × m: each row's products of the two, off the diagonal
    deltas: Floats  # their diagonals
    error = 0.0, 0.0

    def debiased(self) -> Sums:
        return self.sums

    def strip(self, side: int, rows: slice) -> Floats:
        return np.array(self.grams[side, rows])

    def variance(self, job: Job) -> float:
        return sampling_variance(self.sums, self.off[0, 1], np.ones(self.sums.m))

    def profiles(self, job: Job) -> list[Floats]:
        return [
            profiles.of_gram(self.sums, k, self.grams[k], self.deltas[k], self.off[k, k])
            for k in (0, 1)
        ]


def memory(variables: Sequence[Variable]) -> int:
    """The bytes that it holds at most."""
    m = variables[0].m
    return 8 * m * (5 * m + 3 * sum(variable.width for variable in variables))


def whole(job: Job, variables: Sequence[Variable]) -> Dense:
    m = variables[0].m
    job.require(memory(variables), f"The exact method on {m:,} rows")
    grams = job.fold("Filling Gram matrices", partial(_grams, variables), [slice(0, m)])["grams"]
    grams = grams if grams.flags.writeable else grams.copy()
    (tx, raw_x), (ty, raw_y) = map(dense.make_trace_free, grams)
    off, deltas, traces = np.empty((2, 2, m)), np.empty((2, m)), np.array([tx, ty])
    dense.row_products(grams[0], grams[1], off, deltas)
    diagonals = deltas @ deltas.T
    products = off.sum(axis=2) + diagonals + traces[:, None] * (traces / (m - 1))
    flat = products.diagonal() <= (1e-26 * raw_x, 1e-26 * raw_y)
    return Dense(variables, Sums(m, products, traces, diagonals).without(flat), grams, off, deltas)


def _grams(variables: Sequence[Variable], rows: slice) -> State:
    grams = padded(2 * rows.stop, rows.stop).reshape(2, rows.stop, -1)
    for variable, out in zip(variables, grams, strict=True):
        points = variable.block(rows)
        # Less its value at the origin, a very wide kernel keeps its digits.
        fill_gram(variable.form, points, points, variable.form.at_origin, out)
    return {"grams": grams}
