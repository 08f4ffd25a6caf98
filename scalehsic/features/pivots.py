"""A pass that finds the rows which a Cholesky factor, pivoted on a sample, explains worst."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from scalehsic.arrays import Floats, Indices, cut
from scalehsic.engine.job import Job, State
from scalehsic.features.variables import Variable
from scalehsic.features.views import View, row_blocks
from scalehsic.kernels import maps
from scalehsic.kernels.gram import diagonal
from scalehsic.kernels.maps import STRIDE

_CANDIDATES = 512  # rows that a pass offers as pivots


class Unexplained(NamedTuple):
    left: float  # the residual's share of the kernel's trace, over all rows
    rows: Indices  # drawn in proportion to their residuals
    weights: Floats  # the rows that each stands for, as its chance of being drawn implies


def find(job: Job, view: View, pool: Indices, residual: float, seed: int) -> Unexplained:
    """Those outside the `pool`, on which the factor leaves `residual` of the trace."""
    variable = view.variable
    known = np.unique(_cells(variable, variable.block(pool))) if variable.smooth_line else None
    blocks = row_blocks(job, [variable], view.rank * (view.rank + 2 * variable.d + 60) + 500)
    search = partial(_candidates, view, known, seed)
    found = job.fold(f"Pivoting {variable.name}", search, blocks, _likeliest)
    left = max(found["residual"], 0.0) / (found["trace"] or 1.0)
    left += 0.0 if known is None else max(residual, 0.0)
    fresh = ~np.isin(found["rows"], pool)
    weights = found["residual"] / _CANDIDATES / found["residuals"][fresh]
    return Unexplained(left, found["rows"][fresh], weights)


def _candidates(view: View, known: Indices | None, seed: int, rows: slice) -> State:
    """A block's residual trace, and its rows drawn in proportion to their residuals.

    Rows in the `known` cells are taken to be explained as well as the pool's rows there.
    """
    features: Any = view.features
    block, places = view.variable.block(rows), np.arange(rows.start, rows.stop)
    if known is not None:
        unknown = ~np.isin(_cells(view.variable, block), known)
        block, places = block[unknown], places[unknown]
    none = np.zeros(0)
    total: State = {"rows": places[:0], "residuals": none, "waits": none, "residual": 0.0}
    total["trace"], origin = float(rows.stop - rows.start - len(places)), features.origin[:, None]
    for stride in cut(len(places), STRIDE):
        values, factor = diagonal(features.form, block[stride]), maps.apply(features, block[stride])
        factor += origin
        residuals = values - np.einsum("ij,ij->j", factor, factor)
        worse = np.flatnonzero(residuals > 1e-13 * values)
        found = places[stride][worse]
        part = {"trace": values.sum(), "residual": residuals.sum(), "rows": found}
        part |= {"residuals": residuals[worse], "waits": _waits(seed, found) / residuals[worse]}
        total = _likeliest(total, part)
    return total


def _cells(variable: Variable, points: Floats) -> Indices:
    """Runs of one column so short that the Gaussian kernel's residual hardly changes along one."""
    kernel: Any = variable.form.kernel
    places = points[:, 0] * (64 / float(kernel.bandwidth))
    return np.asarray(np.floor(places).clip(-(2.0**61), 2.0**61), np.int64)


def _waits(seed: int, rows: Indices) -> Floats:
    """An exponential draw for each of some sorted rows, whatever block they came in."""
    strides = rows // STRIDE
    draws = np.empty(len(rows))
    for stride in np.unique(strides):
        every = np.random.default_rng([seed, stride * STRIDE]).standard_exponential(STRIDE)
        draws[strides == stride] = every[rows[strides == stride] % STRIDE]
    return draws


def _likeliest(total: State, part: State) -> State:
    """The shortest exponential waits are a weighted sample without replacement."""
    merged = {name: total[name] + part[name] for name in ("trace", "residual")}
    first = np.argsort(np.r_[total["waits"], part["waits"]], kind="stable")[:_CANDIDATES]
    return merged | {n: np.r_[total[n], part[n]][first] for n in ("rows", "residuals", "waits")}
