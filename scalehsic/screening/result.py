"""What a screen returns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from upath import UPath

from scalehsic.arrays import Mask
from scalehsic.data.labels import Grid
from scalehsic.data.tables import write_csv
from scalehsic.report.wording import conditions, given_clause, lags_text, left_out, pvalue_text
from scalehsic.results.base import Result
from scalehsic.screening import correlation
from scalehsic.screening.network import Network
from scalehsic.screening.store import Coordinates, Store, missed_by_correlation

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

_HEAT_FEATURES = 60


@dataclass(frozen=True, eq=False)
class ScreenResult(Result, Network):
    """The pairs of columns that depend on each other, and an account of what was tested."""

    kind: ClassVar[str] = "screen"
    _always_paged = True

    inputs: list[str]
    m: int
    shape: tuple[int, int]  # the columns on each side
    tests: int
    discoveries: int  # all of them, even if `top` lists fewer
    fdr: float
    top: int | None
    rows: str  # the null used: "independent", "series", or "mixed" if it varies by pair
    reason: str
    groups: int | None
    pvalue_histogram: dict[str, NDArray[Any]] = field(repr=False)  # log10_pvalue and count
    _features: dict[str, NDArray[Any]]
    _coordinates: Coordinates
    _grid: tuple[str, dict[str, Any]] | None
    _samples: dict[str, Any]
    _store: Store = field(metadata={"stored": False})
    # The defaults are for results in which these were not stored.
    given: list[str] = field(default_factory=list)  # the names of what was conditioned on
    units: int | None = None
    copies: int = 0  # rows that were left out as copies of others
    lags: list[int] | None = None
    _correlation_threshold: float = 1.96

    @cached_property
    def pairs(self) -> "pd.DataFrame":
        """The discoveries, by p-value and then by strength."""
        return _frame(pa.concat_tables(self._store.batches()))

    def top_pairs(self, n: int = 10, missed: bool = False) -> "pd.DataFrame":
        """The first n rows of `pairs`, reading no more.

        With `missed`, of those that a screen by Spearman's correlation at the same false discovery
        rate does not find.
        """
        found = []
        for table in self._store.batches():
            table = missed_by_correlation(table, self._correlation_threshold) if missed else table
            found.append(table.slice(0, n))
            if (n := n - len(found[-1])) == 0:
                break
        return _frame(pa.concat_tables(found))

    def is_missed(self, pairs: "pd.DataFrame") -> Mask:
        """Which of some rows of `pairs` a screen by Spearman's correlation does not find."""
        spearman, n = pairs["spearman"].to_numpy(), pairs["n"].to_numpy()
        return correlation.is_missed(spearman, n, self._correlation_threshold)

    @cached_property
    def matrix(self) -> "xr.Dataset | None":
        """statistic, normalized, pvalue, qvalue and spearman (and n, with gaps) over (a, b).

        With lags there is a third dimension, `lag`.
        """
        dataset: xr.Dataset | None = self._store.matrix(self._coordinates)
        return dataset

    @cached_property
    def features(self) -> "pd.DataFrame":
        """A row for each column screened. `left_out` gives the reason, or is empty."""
        import pandas as pd

        return pd.DataFrame(self._features).set_index("name")

    @cached_property
    def map(self) -> "xr.Dataset | None":
        """The matrix on a gridded field's own coordinates, if one was screened against a table.

        With lags it also has `best_lag`, the one with the smallest p-value in each cell.
        """
        if self._grid is None or self.matrix is None:
            return None
        import xarray as xr

        dim, grid = self._grid[0], Grid(**self._grid[1])
        other, lag = "b" if dim == "a" else "a", ["lag"] if self.lags else []
        matrix = self.matrix.transpose(other, *lag, dim).compute()
        if self.lags:
            # p-values that are too small for a float tie, and the score then decides.
            merit = (matrix.normalized - np.log(matrix.pvalue)).fillna(-1)
            matrix["best_lag"] = merit.idxmax("lag").where(merit.max("lag") >= 0)
        fields: xr.Dataset = grid.unflatten(**{str(k): v.variable for k, v in matrix.items()})
        fields = fields.assign_coords({name: matrix[name].variable for name in (other, *lag)})
        return fields.squeeze(other, drop=True) if fields.sizes[other] == 1 else fields

    @property
    def examples(self) -> list[dict[str, Any]]:
        """Rows of `pairs` to plot, each with `missed` and a sample of values `x` and `y`."""
        pairs = [dict(pair) for pair in self._samples["pairs"]]
        if "points" in self._samples:
            return [pair | more for pair, more in zip(pairs, self._samples["points"], strict=True)]
        for pair in pairs:  # as the first format stored them
            for side, axis in ("ax", "by"):
                sample = self._samples[side]
                j = sample["names"].index(pair[side])
                pair[axis], pair[f"{axis}_levels"] = sample["values"][:, j], sample["levels"][j]
        return pairs

    @cached_property
    def heat(self) -> "pd.DataFrame":
        """`normalized` among the features of the best discoveries; NaN where there is none."""
        import pandas as pd

        best, symmetric = self.top_pairs(5000), not (self._features["table"] == "y").any()
        sides = [best[["a", "b"]].to_numpy().ravel()] * 2 if symmetric else [best["a"], best["b"]]
        down, across = (pd.unique(np.asarray(side))[:_HEAT_FEATURES] for side in sides)
        sets = [pa.array(names, pa.large_string()) for names in (down, across)]
        among = pa.concat_tables(
            table.filter(pc.and_(pc.is_in(table["a"], sets[0]), pc.is_in(table["b"], sets[1])))
            for table in self._store.batches(["a", "b", "normalized"])
        )
        heat = _frame(among).groupby(["a", "b"]).normalized.max().unstack()
        heat = heat.reindex(index=down, columns=across)
        return heat.fillna(heat.T).mask(np.eye(len(heat), dtype=bool), 1.0) if symmetric else heat

    def _tables(self, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        return self._store.batches(columns)

    def _node_names(self) -> Sequence[str]:
        return list(self._features["name"])

    def summary(self) -> dict[str, Any]:
        unused = int((self._features["left_out"] != "").sum())
        best = self._samples["pairs"]
        listed = [{k: v for k, v in p.items() if k != "missed"} for p in best if not p["missed"]]
        return super().summary() | {"left_out": unused, "top_pairs": listed}

    def describe(self) -> list[Any]:
        verb = "is" if self.discoveries == 1 else "are"
        lines: list[Any] = [
            f"{self.discoveries:,} of {self.tests:,} pair{'s' * (self.tests != 1)} {verb} "
            f"dependent{given_clause(self.given)}, "
            f"at a false discovery rate of {100 * self.fdr:g}%.",
            ("screened", " against ".join(self.inputs)),
            ("rows", f"{self.m:,}" + (f", in {self.groups:,} groups" if self.groups else "")),
            *conditions(self.given, self.units, self.copies),
            *([("lags", lags_text(self.lags))] if self.lags else []),
            ("features", f"{len(self._features['name']):,}"),
            *left_out(self._features["left_out"]),
            ("null", f"{self.rows} ({self.reason})"),
        ]
        if self.discoveries:
            lines += ["The strongest evidence:", shown(self.top_pairs(10))]
        if self.discoveries > 10 and any(pair["missed"] for pair in self._samples["pairs"]):
            lines += [
                "Among those that a correlation screen misses:",
                shown(self.top_pairs(5, True)),
            ]
        return lines

    def write(self, folder: UPath) -> None:
        self._store.copy_to(folder, self._coordinates)
        write_csv(self._store.batches(), folder / "pairs.csv")
        super().write(folder)

    @classmethod
    def read(cls, folder: UPath, **extra: Any) -> Self:
        return super().read(folder, _store=Store(folder), **extra)


def shown(pairs: "pd.DataFrame") -> "pd.DataFrame":
    """Pairs to print. The p-value is spelled from its logarithm, which outlasts a double."""
    some = pairs.filter(["a", "b", "lag", "kind", "normalized", "spearman", "pvalue", "n"])
    return some.assign(pvalue=pairs["log10_pvalue"].map(pvalue_text))


def _frame(table: pa.Table) -> "pd.DataFrame":
    frame: pd.DataFrame = table.to_pandas()
    return frame
