"""Supervised PCA: the orthonormal directions of x whose projection has the most HSIC with y.

They are the leading left singular vectors of the covariance of x's features with y's (Barshan,
Ghodsi, Azimifar and Zolghadri Jahromi 2011).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from scalehsic import specs
from scalehsic.arrays import Floats
from scalehsic.data.source import Source
from scalehsic.engine.job import Job
from scalehsic.errors import InputError
from scalehsic.features import moments
from scalehsic.features.variables import Variable, one_each
from scalehsic.features.views import View
from scalehsic.kernels import maps
from scalehsic.kernels.gram import PANEL
from scalehsic.models import linear
from scalehsic.models.cca.solvers import Covariances
from scalehsic.models.eigen import largest, leading_eigenpairs, signs
from scalehsic.models.fitting import (
    LARGEST,
    PlotSample,
    coloured,
    fit_views,
    method_name,
    plotted,
    variables_of,
)
from scalehsic.models.model import Model
from scalehsic.models.projection import Projection
from scalehsic.report import wording

EXACT_ROWS = 2048  # up to which "auto" is exact: the Gram matrix is then at most 34 MB
_BASIS = 64  # vectors that the iteration on a long and wide table holds
# A singular value or a variance below this share of the largest is rounding in double precision.
_NO_SIZE, _NO_VARIANCE = 1e-7, 1e-12


@dataclass(frozen=True, eq=False)
class SupervisedPCAResult(Model):
    """y decides the first `supervised` components. Any others are those of plain PCA on the rest.

    `hsic` is each component's HSIC with y, and `variances` its variance. `sample` holds some rows'
    scores, for plots.
    """

    kind: ClassVar[str] = "supervised_pca"
    hsic: Floats
    variances: Floats
    supervised: int
    m: int
    dropped: int
    method: str
    kernels: tuple[specs.AnyKernel, ...]
    notes: list[str]
    sample: PlotSample = field(repr=False)

    @property
    def columns(self) -> list[str]:
        return list(self._projections[0].columns)

    @property
    def components(self) -> Floats | None:
        """For the linear form: components × columns, orthonormal, on the scaled columns."""
        (own,) = self._projections
        return own.weights.T if isinstance(own.map.features, maps.Coordinates) else None

    def tables(self) -> dict[str, Any]:
        import pandas as pd

        if self.components is None:
            return {}
        loadings = {f"component{k}": row for k, row in enumerate(self.components, 1)}
        return {"components": pd.DataFrame({"column": self.columns} | loadings)}

    def describe(self) -> list[Any]:
        import pandas as pd

        count = len(self.hsic)
        table = {"component": range(1, count + 1), "HSIC": self.hsic, "variance": self.variances}
        if self.components is not None:
            names = self._projections[0].columns
            tops = np.argsort(-np.abs(self.components), kind="stable")[:, :3]
            table["largest weights"] = [
                ", ".join(f"{names[j]} ({row[j]:.2g})" for j in top)
                for row, top in zip(self.components, tops, strict=True)
            ]
        return [
            f"Supervised PCA, with {count} component{'s' * (count != 1)}.",
            *self.notes,
            pd.DataFrame(table).head(10),
            wording.rows_used(self.m, self.dropped, self.empty_columns),
            ("method", self.method),
            wording.kernels_used(self.kernels),
        ]


class _Problem(NamedTuple):
    """x's side of the problem, with its covariance as a matrix or as a product."""

    view: View
    mean: Floats  # of x's features
    cross: Floats  # FₓᵀFᵧ/(m − 1), x's rank × y's rank
    covariance: Floats | Callable[[Floats], Floats]


def fit(
    job: Job, sources: Sequence[Source], count: int, kernel: Any, method: Any, seed: int
) -> SupervisedPCAResult:
    """Fit `count` components of the first source, supervised by the second."""
    kernels, methods = one_each(kernel, 2, "kernel"), one_each(method, 2, "method")
    if kernels[0] is None and not sources[0].categorical.any():
        kernels[0] = specs.Linear(scale="none")
    x, y = variables = variables_of(job, sources, tuple(kernels), seed)
    wide = isinstance(x.form.kernel, specs.Linear) and x.form.numbers == x.d > PANEL
    if wide and x.m > EXACT_ROWS:
        views = fit_views(job, [y], methods[1], seed, EXACT_ROWS)
        problem = _by_products(job, x, views[0])
    else:  # a wide table with few rows is solved through its Gram matrix
        views = fit_views(
            job, variables, ["exact" if wide else methods[0], methods[1]], seed, EXACT_ROWS
        )
        problem = _by_moments(job, views)
    weights, hsic, variances, supervised = _components(problem, count, seed)
    if not len(hsic):
        raise InputError(f"{x.name} does not vary, so it has no components.")

    view, origin = problem.view, problem.mean @ weights
    if wide and isinstance(view.features, maps.Landmarks):
        dual = view.features.whitening.T @ weights
        origin += view.features.offset @ dual
        weights = linear.combined(job, view.features.points, dual)
        view = linear.as_it_is(x)
    flips = signs(weights)
    projection = Projection.of(job, sources[0], view, weights * flips, np.zeros(view.rank))
    projection = replace(projection, origin=origin * flips)
    rows, points = plotted(view, projection, seed)
    return SupervisedPCAResult(
        [projection],
        hsic=hsic,
        variances=variances,
        supervised=supervised,
        m=x.m,
        dropped=sources[0].shape[0] - x.m,
        method=method_name(views[-1:] if wide else views),
        kernels=(x.form.kernel, y.form.kernel),
        notes=_notes(x.name, y.name, count, len(hsic), supervised),
        sample=coloured(points, sources[1], y, rows),
    )


def _by_moments(job: Job, views: Sequence[View]) -> _Problem:
    """The problem from one pass that sums all the products of both sides' features."""
    moments.expect(job, views)
    total = moments.moments(job, [replace(view, single=False) for view in views])[0]
    c, unbiased = Covariances.of(total), total.m / (total.m - 1)
    if not np.abs(c.matrix).max() < LARGEST:
        raise InputError("The kernels overflow on these values. Try scale='standard' or 'rank'.")
    return _Problem(views[0], total.mean(0), c[0, 1] * unbiased, c[0, 0] * unbiased)


def _by_products(job: Job, x: Variable, y: View) -> _Problem:
    """The problem for a long, wide x, whose covariance takes a pass each time it is applied."""
    job.require(32 * x.d * (y.rank + _BASIS), f"Supervised PCA of {x.d:,} columns")
    job.expect(x.m * x.d * (1e-8 + 2 * y.rank / moments.FLOPS), method=y.method)
    mean, cross = linear.covariance_with(job, x, y)
    return _Problem(linear.as_it_is(x), mean, cross, partial(linear.covariance_times, job, x, mean))


def _components(problem: _Problem, count: int, seed: int) -> tuple[Floats, Floats, Floats, int]:
    """The directions (rank × components), their HSIC and variances, and how many y decides."""
    covariance = problem.covariance
    times = covariance if callable(covariance) else covariance.__matmul__
    axes, sizes, _ = np.linalg.svd(problem.cross, full_matrices=False)
    axes = axes[:, sizes > _NO_SIZE * sizes[0]][:, :count]
    supervised = axes.shape[1]

    def outside(vectors: Floats) -> Floats:
        rest: Floats = vectors - axes @ (axes.T @ vectors)
        return rest

    if extra := min(count, len(axes)) - supervised:
        if callable(covariance):
            start = outside(np.random.default_rng(seed).standard_normal((len(axes), extra)))
            rest = leading_eigenpairs(
                lambda v: outside(times(outside(v))), start, _NO_SIZE, max(_BASIS, 8 * extra)
            )[1]
        else:
            rest = largest(outside(outside(covariance).T), extra)[1]
        axes = np.hstack([axes, outside(rest)])
    variances = (axes * times(axes)).sum(axis=0)
    real = variances > _NO_VARIANCE * variances.max()
    real[:supervised] = True
    hsic = np.pad(sizes[:supervised] ** 2, (0, extra))
    return axes[:, real], hsic[real], variances[real], supervised


def _notes(x: str, y: str, asked: int, found: int, supervised: int) -> list[str]:
    notes = []
    if not supervised:
        notes.append(f"Nothing in {x} covaries with {y}, so these are plain principal components.")
    elif supervised < found:
        notes.append(
            f"{y} decides only the first {supervised}. The others are principal components of "
            "what those leave."
        )
    if found < asked:
        notes.append(
            f"Only {found} of the {asked} components asked for exist: the rest of {x} is "
            "rounding error. If its columns are in very different units, scale them."
        )
    return notes
