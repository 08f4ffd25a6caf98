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
    _seen: list[RowSketch] = field(default_factory=list)  # the first release kept none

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
        sees curves and categories.
        """
        import pandas as pd

        return pd.concat(self._association_tables(), ignore_index=True)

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
        return {"components": self._components(), "associations": self._association_tables()}

    def describe(self) -> list[Any]:
        ridges = ", ".join(f"{ridge:.3g}" for ridge in self.regularization)
        ranks = ", ".join(map(str, self.ranks))
        components = self._components().head(10)
        for k, (_, ratio) in enumerate(self._associations):
            names, tops = self._projections[k].columns, ratio.argmax(axis=0)[:10]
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

    def _association_tables(self) -> Iterator[Any]:
        import pandas as pd

        for k, (correlation, ratio) in enumerate(self._associations):
            names = self._projections[k].columns
            for c, order in enumerate(np.argsort(-ratio.T, kind="stable")):
                for best in np.array_split(order, -(-len(order) // 2**16)):
                    yield pd.DataFrame({
                        "view": k + 1, "component": c + 1, "column": [names[j] for j in best],
                        "association": ratio[best, c], "correlation": correlation[best, c],
                    })  # fmt: skip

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
