"""The test for tigramite's PCMCI and its relatives."""

from typing import Any

import numpy as np
from tigramite.independence_tests.independence_tests_base import CondIndTest

from scalehsic.data.open import open_data
from scalehsic.plugins import conditional


class TigramiteTest(CondIndTest):  # type: ignore[misc]
    """Its value is the normalized HSIC, and its p-value is analytic.

    PCMCI conditions on each variable's past itself, so rows are taken as independent unless `rows`
    says otherwise. Variables that `data_type` marks as discrete are categories. Other keywords,
    such as `mask_type`, are tigramite's.
    """

    measure, two_sided = "scalehsic", False

    def __init__(self, rows: str = "independent", kernel: Any = None, **options: Any) -> None:
        self._options, self._pvalue = {"rows": rows, "kernel": kernel}, 1.0
        super().__init__(**options)

    def get_dependence_measure(self, array: Any, xyz: Any, data_type: Any = None) -> float:
        discrete = [] if data_type is None else np.flatnonzero(data_type.all(axis=1)).tolist()
        table = open_data(array.T, categorical=discrete)
        x, y, given = (table.select(columns=np.flatnonzero(xyz == role)) for role in range(3))
        value, self._pvalue = conditional.test(x, y, given, self._options)
        return value

    def get_analytic_significance(self, value: float, T: int, dim: int, xyz: Any = None) -> float:
        """tigramite asks for this straight after the value, and without the data."""
        return self._pvalue
