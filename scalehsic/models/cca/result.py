"""A fitted kernel CCA."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from scalehsic import specs
from scalehsic.arrays import Floats
from scalehsic.engine.runtime import Runtime
from scalehsic.features.summary import Moments
from scalehsic.models.cca.sketch import RowSketch
from scalehsic.models.model import Model
from scalehsic.report import wording


@dataclass(frozen=True, eq=False)
class CCAResult(Model):
    """Functions of each view whose values correlate, strongest first.

    `correlations` (ρ) and `beta` are the regularised objective. `training_correlations` and
    `heldout_correlations` are Pearson's, of the scores, averaged over the pairs of views. Only the
    held-out ones say how well the model does on new rows. `sample` holds some rows' scores.
    """

    kind: ClassVar[str] = "kernel_cca"
    correlations: Floats
    beta: Floats
    training_correlations: Floats
    heldout_correlations: Floats
    heldout_rows: int
    pvalue: float
    log10_pvalue: float
    regularization: tuple[float, ...]
    m: int
    dropped: int
    rows: str
    reason: str
    method: str
    ranks: tuple[int, ...]
    kernels: tuple[specs.AnyKernel, ...]
    solver: str
    iterations: int
    notes: list[str]
    names: list[str]
    sample: list[Floats] = field(repr=False)
    _landmark_rows: list[Any]
    _associations: list[Floats]  # for each view, 2 × columns × components
    _folds: list[Moments]
    _shares: Floats  # views × components: the scale of each view's scores in the eigenvector
    _log_pvalues: list[float]
    _tuned: bool  # whether cross-validation chose the ridges
    _kinds: Any
    _seed: int
    # The defaults are for results in which these were not stored.
    _seen: list[RowSketch] = field(default_factory=list)
    _sample_labels: list[Any] | None = None
    _heldout_sample: list[Floats] | None = None  # scores by fits that had not seen the rows
    _grids: list[dict[str, Any] | None] | None = None

    @property
    def landmark_rows(self) -> list[Any]:
        """For each view, the row numbers of its landmarks, ascending; None if its map has none."""
        return self._by_row(self._landmark_rows)

    @property
    def landmarks(self) -> list[Any]:
        """For each view, those rows' values."""
        return self._by_row([projection.landmarks() for projection in self._projections])

    @property
    def dual_coefficients(self) -> list[Any]:
        """For each view, landmarks × components: a score is Σⱼ αⱼ k(zⱼ, x) plus a constant."""
        return self._by_row([projection.dual for projection in self._projections])

    @property
    def coefficients(self) -> list[Any]:
        """For each view with a linear kernel, columns × components, in the data's own units."""
        return [projection.coefficients for projection in self._projections]

    @property
    def associations(self) -> Any:
        """A DataFrame of how each column goes with each of its own view's scores.

        `correlation` is Pearson's. `association` is the correlation ratio, from 0 to 1, which also
        sees curves and categories. Both say what a score is made of, and are as high on noise.
        `heldout` is the association times the component's held-out correlation, and so is high
        only if the column takes part in a real relation between the views.
        """
        import pandas as pd

        return pd.concat(self._association_tables(), ignore_index=True)

    @property
    def patterns(self) -> list[Any]:
        """For each view that is a field, its `associations` as an `xarray.Dataset` of maps."""
        import xarray as xr

        from scalehsic.data.labels import Grid

        found, components = [], np.arange(1, len(self.beta) + 1)
        for k, grid in enumerate(self._grids or [None] * len(self._projections)):
            arrays = {
                n: xr.Variable(("component", "cell"), a.T) for n, a in self._measures(k).items()
            }
            found.append(
                grid and Grid(**grid).unflatten(**arrays).assign_coords(component=components)
            )
        return found

    @property
    def scores(self) -> Any:
        """The fitted rows' scores by row label, with columns view1.1, view1.2, view2.1 and so on.

        Of more than 4,096 rows it is a sample, and `transform` gives them all.
        """
        import pandas as pd

        names = [
            f"view{k + 1}.{c + 1}" for k in range(len(self.sample)) for c in range(len(self.beta))
        ]
        return pd.DataFrame(np.hstack(self.sample), self._sample_labels, names).rename_axis("row")

    def update(
        self, views: Any, *, align: Any = None, runtime: Runtime | None = None
    ) -> "CCAResult":
        """A model of the old rows and these new ones together. This model is left as it is.

        `views` has a table for each view. Rows that the model has already seen are refused.
        """
        from scalehsic.engine.job import start
        from scalehsic.models.cca.fit import update

        with start(runtime) as job:
            return update(job, self, views, align)

    def tables(self) -> dict[str, Any]:
        tables = {"components": self._components(), "associations": self._association_tables()}
        return tables | {"scores": self.scores.reset_index()}

    def describe(self) -> list[Any]:
        ridges = ", ".join(f"{ridge:.3g}" for ridge in self.regularization)
        ranks = ", ".join(map(str, self.ranks))
        components = self._components().head(10)
        for k, projection in enumerate(self._projections):
            measures, names = self._measures(k), projection.columns
            tops, ratio = measures["association"].argmax(axis=0)[:10], measures["heldout"]
            components[f"view {k + 1} follows"] = [
                f"{names[j]} ({ratio[j, c]:.2f})" for c, j in enumerate(tops)
            ]
        return [
            wording.verdict(self.log10_pvalue, "the views are related"),
            *self.notes,
            components,
            wording.rows_used(self.m, self.dropped, self.empty_columns),
            (
                "held out",
                f"{self.heldout_rows:,} rows, as {wording.ROWS[self.rows]} ({self.reason})",
            ),
            ("regularization", ridges + ", by cross-validation" * self._tuned),
            ("method", f"{self.method}, ranks {ranks}"),
            wording.kernels_used(self.kernels),
        ]

    def _measures(self, view: int) -> dict[str, Floats]:
        """Each as columns × components."""
        correlation, ratio = self._associations[view]
        heldout = ratio * self.heldout_correlations.clip(0)
        return {"association": ratio, "correlation": correlation, "heldout": heldout}

    def _association_tables(self) -> Iterator[Any]:
        import pandas as pd

        for k, projection in enumerate(self._projections):
            measures, names = self._measures(k), projection.columns
            for c, order in enumerate(np.argsort(-measures["association"].T, kind="stable")):
                for best in np.array_split(order, -(-len(order) // 2**16)):
                    which = {"view": k + 1, "component": c + 1, "column": [names[j] for j in best]}
                    yield pd.DataFrame(which | {n: a[best, c] for n, a in measures.items()})

    def _components(self) -> Any:
        import pandas as pd

        return pd.DataFrame({
            "component": np.arange(1, len(self.beta) + 1),
            "held out": self.heldout_correlations,
            "training": self.training_correlations,
            "rho": self.correlations,
            "beta": self.beta,
        })  # fmt: skip

    def _by_row(self, arrays: list[Any]) -> list[Any]:
        pairs = zip(arrays, self._landmark_rows, strict=True)
        return [None if rows is None else array[np.argsort(rows)] for array, rows in pairs]
