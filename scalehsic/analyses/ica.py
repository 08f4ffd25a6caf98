"""Kernel ICA: whitening, a search on a sample, and a descent on all the rows."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar

import numpy as np

from scalehsic import specs
from scalehsic.analyses import wording
from scalehsic.analyses.model import Model, plotted, require_numbers, variables_of
from scalehsic.core import cca, ica, maps
from scalehsic.core.kernels import PANEL, Floats
from scalehsic.data.source import Source
from scalehsic.engine.job import Job, State
from scalehsic.errors import InputError
from scalehsic.passes import features, moments
from scalehsic.passes.projection import Projection, fitted_scores
from scalehsic.passes.views import View, row_blocks

MOST_SOURCES = 32
_SEARCHED = 2000  # rows
_BANDWIDTH = 0.7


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
    sample: dict[str, Any] = field(repr=False)

    @property
    def columns(self) -> list[str]:
        return self._projections[0].columns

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
    require_numbers(source, "ICA takes mixtures of numbers")
    (x,) = variables_of(job, [source], specs.Linear(), seed)
    if (view := features.finite(x)) is None:
        raise InputError(
            f"ICA takes at most {PANEL:,} columns, and {x.name} has {x.d:,}. Reduce them first."
        )
    n = min(count or x.d, x.d, MOST_SOURCES)
    job.expect(x.m * (2e-6 * n + 2e-7 * n * n + 1e-7 * x.d) + 0.005 * n * n * (restarts + 1))
    total = moments.moments(job, [view])[0]
    covariance = cca.Covariances.of(total).matrix
    whitening, notes = _whitening(covariance, x.name, count)
    origin = total.mean(0) @ whitening

    def white(size: int) -> Floats:
        return (fitted_scores(view, whitening, x.sample(size, seed)) - origin).T

    found = ica.search(white(_SEARCHED), restarts, most, seed)
    sample = found.rotation @ white(len(x.pool))
    contrast = ica.Contrast.fitted(_BANDWIDTH, sample, 2 / sample.shape[1])
    blocks = row_blocks(job, [x], 1e4 * len(sample) + 1e3 * len(sample) ** 2)

    def summed(function: Callable[[Floats], State], rotation: Floats) -> State:
        task = partial(_block, view, whitening @ rotation.T, rotation @ origin, function)
        return job.fold("Separating", task, blocks)

    found = ica.descend(
        lambda rotation: contrast.point(summed(contrast.sums, rotation), x.m),
        lambda rotation, at: summed(partial(_slopes, contrast, at), rotation)["slopes"] / x.m,
        found.rotation,
        most,
    )
    weights = whitening @ found.rotation.T
    loadings = covariance @ weights / np.sqrt(np.diagonal(covariance).clip(1e-300))[:, None]
    weights = (weights * cca.signs(loadings))[:, np.argsort(-np.square(loadings).sum(axis=0))]
    projection = Projection.of(job, source, view, weights, total.mean(0))

    assert isinstance(view.features, maps.Coordinates)
    spread, used = x.scaler.spread, projection.used
    unmixing, mixing = np.zeros((2, len(sample), source.shape[1]))
    mean = np.full(source.shape[1], np.nan)
    unmixing[:, used], mixing[:, used] = weights.T / spread, weights.T @ covariance * spread
    mean[used] = (total.mean(0) + view.features.offset) * spread + x.scaler.centre
    points = plotted(view, projection, seed)[1]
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
        sample={"points": points, "colour": None, "levels": None, "label": ""},
    )


def _whitening(covariance: Floats, name: str, count: int | None) -> tuple[Floats, list[str]]:
    """The leading principal axes of the correlations, so that units do not decide the rank."""
    if not np.abs(covariance).max() < 1e300:
        raise InputError(f"{name} has values too large to square.")
    spreads = np.sqrt(np.diagonal(covariance))
    units = np.divide(1, spreads, out=np.zeros_like(spreads), where=spreads > 0)
    spectrum, axes = np.linalg.eigh(covariance * units * units[:, None])
    # Columns that are sums of others keep about this much of their own when stored as float32.
    rank = int(np.count_nonzero(spectrum > 1e-11 * spectrum[-1]))
    if rank == 0:
        raise InputError(f"{name} does not vary, so it has no sources.")
    asked, n = count or len(spreads), min(count or rank, rank)
    if n > MOST_SOURCES:
        raise InputError(
            f"ICA separates at most {MOST_SOURCES} sources, and {name} has rank {rank:,}. Set "
            f"n_components to {MOST_SOURCES} or fewer."
        )
    notes = [f"{name} has rank {rank}, so there are {n} components and not {asked}."] * (n < asked)
    axes = axes[:, ::-1][:, :n]
    return units[:, None] * axes * cca.signs(axes) / np.sqrt(spectrum[::-1][:n]), notes


def _block(
    view: View, weights: Floats, origin: Floats, function: Callable[[Floats], State], rows: slice
) -> State:
    return function((fitted_scores(view, weights, rows) - origin).T)


def _slopes(contrast: ica.Contrast, at: ica.Point, sources: Floats) -> State:
    return {"slopes": contrast.slopes(sources, at)}
