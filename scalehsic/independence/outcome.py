"""What the results of the tests of independence have in common."""

from dataclasses import dataclass, field

import numpy as np

from scalehsic import specs
from scalehsic.arrays import Floats
from scalehsic.report import wording
from scalehsic.results.base import Result

Shape = tuple[float, float, float]  # the mean, standard deviation and skewness of a null


@dataclass(frozen=True, eq=False)
class Outcome(Result):
    """A statistic and its p-value.

    Where they are known, `null_shape` describes the statistic under independence, and `null_draws`
    holds its permuted values.
    """

    statistic: float
    pvalue: float
    log10_pvalue: float
    m: int
    dropped: int
    empty_columns: int
    calibration: str
    permutations: int | None
    rows: str
    reason: str
    method: str
    kernels: tuple[specs.AnyKernel, ...]
    null_shape: Shape | None = field(repr=False)
    null_draws: Floats | None = field(repr=False)
    copies: int = field(default=0, kw_only=True)  # rows that were left out as copies of others

    @property
    def null_tail(self) -> tuple[Floats, Floats] | None:
        """For a plot: values of the statistic, and the chance of one as large by independence."""
        if (draws := self.null_draws) is not None:
            grid = np.linspace(draws.min(), draws.max(), 200)
            return grid, 1 - np.sort(draws).searchsorted(grid) / len(draws)
        if self.null_shape is None:
            return None
        from scipy.special import gammainccinv

        (mean, deviation, skewness), tail = self.null_shape, np.geomspace(0.9999, 1e-4, 200)
        root = 2 / max(skewness, 0.02)  # a Pearson III curve
        return mean + deviation * (gammainccinv(root * root, tail) / root - root), tail

    def _basis(self) -> list[tuple[str, str]]:
        null = f"{self.permutations:,} permutations" if self.permutations else self.calibration
        return [
            ("null", f"{null}, for {wording.ROWS[self.rows]} ({self.reason})"),
            wording.rows_used(self.m, self.dropped, self.empty_columns),
            *wording.conditions((), None, self.copies),
            wording.kernels_used(self.kernels),
        ]
