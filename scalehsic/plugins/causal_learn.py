"""The test for causal-learn's PC, FCI and CD-NOD. Importing this module registers it."""

from collections.abc import Iterable
from typing import Any

from causallearn.utils.cit import CIT_Base, register_ci_test

from scalehsic.data.open import open_data
from scalehsic.engine.call import digest
from scalehsic.plugins import conditional

CAUSAL_LEARN = "scalehsic"  # the name to give as `indep_test`


class CausalLearnTest(CIT_Base):  # type: ignore[misc]
    """`categorical` lists the columns that hold categories.

    Other options, such as `rows` and `units`, are those of `independence_test`. causal-learn passes
    on any keyword that it does not know, as in `pc(data, 0.01, "scalehsic", rows="independent")`.
    """

    def __init__(
        self,
        data: Any,
        cache_path: str | None = None,
        categorical: Iterable[int] = (),
        **options: Any,
    ) -> None:
        super().__init__(data, cache_path)
        self.check_cache_method_consistent(CAUSAL_LEARN, digest(list(categorical), options))
        self.assert_input_data_is_valid(allow_nan=True)
        self.table, self.options = open_data(data, categorical=categorical), options

    def __call__(self, X: int, Y: int, condition_set: Iterable[int] | None = None) -> float:
        *columns, key = self.get_formatted_XYZ_and_cachekey(X, Y, condition_set)
        if key not in self.pvalue_cache:
            x, y, given = (self.table.select(columns=each) for each in columns)
            self.pvalue_cache[key] = conditional.test(x, y, given, self.options)[1]
        return float(self.pvalue_cache[key])


register_ci_test(CAUSAL_LEARN, CausalLearnTest)
