"""Kernel ICA: whitening, a search on a sample, and a descent on all the rows.

The objective is the sum of pairwise HSIC, as in Shen, Jegelka and Gretton (2009).
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from scalehsic import specs
from scalehsic.arrays import Floats
from scalehsic.data.source import Source
from scalehsic.engine.job import Job, State
from scalehsic.errors import InputError
from scalehsic.features import fitting, moments
from scalehsic.features.variables import Variable
from scalehsic.features.views import View, row_blocks
from scalehsic.kernels.gram import PANEL
from scalehsic.models import linear
from scalehsic.models.cca.solvers import Covariances
from scalehsic.models.eigen import leading_eigenpairs, signs
from scalehsic.models.fitting import (
    LARGEST,
    PlotSample,
    plotted,
    require_numbers,
    uncoloured,
    variables_of,
)
from scalehsic.models.ica import contrast as ica
from scalehsic.models.model import Model
from scalehsic.models.projection import Projection
from scalehsic.report import wording

MOST_SOURCES = 32  # time grows with the square of the sources
_SEARCHED = 2000  # rows on which the starts are compared, which only have to find the right basin
_BANDWIDTH = 0.7  # of the final descent, in standard deviations: finer than the search's 1
_NO_VARIANCE = 1e-11  # of the largest eigenvalue: anything less is rounding, and not a source
_WHITENED = 1e-5  # the residual at which a wide table's principal axes are taken as found


@dataclass(frozen=True, eq=False)
class ICAResult(Model):
    """sources = (x − mean) @ unmixing.T, and x − mean = sources @ mixing.T at full rank.

    The sources have unit variance, and those that carry most of x come first. `dependence` is the
    objective that is left. `sample` holds some rows' sources, for plots.
    """

    kind: ClassVar[str] = "kernel_ica"
    unmixing: Floats
    mixing: Floats
    mean: Floats
    dependence: float
    converged: bool
    iterations: int
    m: int
    dropped: int
    notes: list[str]
    sample: PlotSample = field(repr=False)

    @property
    def columns(self) -> list[str]:
        return list(self._projections[0].columns)

    def summary(self) -> dict[str, Any]:
        small = self.unmixing.size <= 1024
        return super().summary() | ({"unmixing": self.unmixing.tolist()} if small else {})

    def tables(self) -> dict[str, Any]:
        import pandas as pd

        used = self._projections[0].used
        return {
            name: pd.DataFrame(
                {"column": self.columns}
                | {f"source{k}": row[used] for k, row in enumerate(rows, 1)}
            )
            for name, rows in (("unmixing", self.unmixing), ("mixing", self.mixing.T))
        }

    def describe(self) -> list[Any]:
        state = "converged" if self.converged else "had not converged"
        return [
            *self.notes,
            f"Separated {len(self.unmixing)} sources. The descent {state} after {self.iterations} "
            f"steps.{' Raise max_iterations.' * (not self.converged)} The unmixing weights:",
            self.tables()["unmixing"].iloc[:12, :9],
            ("dependence left", f"{self.dependence:.3g}"),
            wording.rows_used(self.m, self.dropped, self.empty_columns),
        ]


def separate(
    job: Job, source: Source, count: int | None, restarts: int, most: int, seed: int
) -> ICAResult:
    """Unmix `count` sources, or as many as the rank, with at most `most` steps in each descent."""
    require_numbers(source, "ICA takes mixtures of numbers")
    (x,) = variables_of(job, [source], specs.Linear(), seed)
    n = min(count or x.d, x.d, MOST_SOURCES)
    blocks = row_blocks(job, [x], 1e4 * n + 1e3 * n * n + 100 * x.d)
    seconds = x.m * (2e-7 * n + 3e-8 * n * n + 5e-8 * x.d) + 0.005 * n * n * (restarts + 1)
    memory = 8 * (blocks[0].stop * 3 * (x.width + n) + 60 * n * len(x.pool) + 2000 * n * n)
    job.expect(seconds, blocks=len(blocks), memory=memory)
    view = fitting.finite(x) or linear.as_it_is(x)
    principal = _axes(job, view) if x.d <= PANEL else _leading_axes(job, x, count, seed)
    centre, units, spectrum, axes = principal
    # Columns that are sums of others differ from those sums by their own rounding.
    stored = np.finfo(np.float32 if source.table.values.dtype == np.float32 else float).eps
    rounding = (stored * np.abs(x.scaler.centre / x.scaler.spread * units).max()) ** 2
    rank = int(np.count_nonzero(spectrum > _NO_VARIANCE * spectrum[0] + rounding))
    n, notes = _count(x, count, rank)
    axes, sizes = axes[:, :n] * signs(axes[:, :n]), np.sqrt(spectrum[:n])
    whitening = units[:, None] * axes / sizes
    origin = centre @ whitening

    def white(size: int) -> Floats:
        """The whitened values of a sample, sources × rows."""
        return np.transpose(view.along(whitening, x.sample(size, seed)) - origin)

    found = ica.search(white(_SEARCHED), restarts, most, seed)
    sample = found.rotation @ white(len(x.pool))
    contrast = ica.Contrast.fitted(_BANDWIDTH, sample, 2 / sample.shape[1])

    def summed(function: Callable[[Floats], State], rotation: Floats) -> State:
        """The sum of a function of the rotated sources, over all the blocks of rows."""
        task = partial(_block, view, whitening @ rotation.T, rotation @ origin, function)
        return job.fold("Separating", task, blocks)

    found = ica.descend(
        lambda rotation: contrast.point(summed(contrast.sums, rotation), x.m),
        lambda rotation, at: summed(partial(_slopes, contrast, at), rotation)["slopes"] / x.m,
        found.rotation,
        most,
    )
    loadings = axes * sizes @ found.rotation.T
    turn = (found.rotation.T * signs(loadings))[:, np.argsort(-np.square(loadings).sum(axis=0))]
    projection = Projection.of(job, source, view, whitening @ turn, centre)

    spread, used = x.scaler.spread, projection.used
    unmixing, mixing = np.zeros((2, n, source.shape[1]))
    unmixing[:, used] = projection.weights.T / spread
    mixing[:, used] = (axes * sizes @ turn).T * spread / np.where(units > 0, units, np.inf)
    mean = np.full(source.shape[1], np.nan)
    mean[used] = (centre + view.features.offset) * spread + x.scaler.centre
    return ICAResult(
        [projection],
        unmixing=unmixing,
        mixing=mixing.T,
        mean=mean,
        dependence=found.value,
        converged=found.converged,
        iterations=found.iterations,
        m=x.m,
        dropped=source.shape[0] - x.m,
        notes=notes,
        sample=uncoloured(plotted(view, projection, seed)[1]),
    )


class _Axes(NamedTuple):
    """The principal axes, largest first, of the columns times `units`."""

    mean: Floats
    units: Floats  # a multiplier for each of the d columns
    spectrum: Floats
    axes: Floats  # d × axes


def _axes(job: Job, view: View) -> _Axes:
    """The axes of the correlation matrix, so that the columns' units do not decide the rank."""
    total = moments.moments(job, [view])[0]
    covariance = Covariances.of(total).matrix
    if not np.abs(covariance).max() < LARGEST**2:
        raise InputError(f"{view.variable.name} has values too large to square.")
    spreads = np.sqrt(np.diagonal(covariance))
    units = np.divide(1, spreads, out=np.zeros_like(spreads), where=spreads > 0)
    spectrum, axes = np.linalg.eigh(covariance * units * units[:, None])
    return _Axes(total.mean(0), units, spectrum[::-1], axes[:, ::-1])


def _leading_axes(job: Job, x: Variable, count: int | None, seed: int) -> _Axes:
    """A wide table's first `count` axes, or enough to see that it has too many sources."""
    count = min(count or x.d, MOST_SOURCES + 1)
    basis = max(32, 6 * count)
    job.require(32 * x.d * basis, f"Whitening {x.d:,} columns")
    mean, start = linear.mean(job, x), np.random.default_rng(seed).standard_normal((x.d, count))
    spectrum, axes, _ = leading_eigenpairs(
        partial(linear.covariance_times, job, x, mean), start, _WHITENED, basis
    )
    return _Axes(mean, np.ones(x.d), spectrum * (x.m - 1) / x.m, axes)


def _count(x: Variable, asked: int | None, rank: int) -> tuple[int, list[str]]:
    """How many sources there are, and why if that is fewer than expected."""
    if rank == 0:
        raise InputError(f"{x.name} does not vary, so it has no sources.")
    asked = asked or x.d
    if (n := min(asked, rank)) > MOST_SOURCES:
        raise InputError(
            f"ICA separates at most {MOST_SOURCES} sources, and {x.name} has a higher rank. Set "
            f"n_components to {MOST_SOURCES} or fewer."
        )
    note = f"{x.name} has rank {n}, so there are {n} components and not {asked:,}."
    return n, [note] if n < asked else []


def _block(
    view: View, weights: Floats, origin: Floats, function: Callable[[Floats], State], rows: slice
) -> State:
    return function((view.along(weights, rows) - origin).T)


def _slopes(contrast: ica.Contrast, at: ica.Point, sources: Floats) -> State:
    return {"slopes": contrast.slopes(sources, at)}
