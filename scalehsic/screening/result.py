"""What a screen returns."""

import os
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from upath import UPath

from scalehsic.data.labels import Grid
from scalehsic.data.tables import write_csv
from scalehsic.report.wording import conditions, given_clause, pvalue_text
from scalehsic.results.base import Result
from scalehsic.results.exports import export_graphml, export_parquet
from scalehsic.screening.store import Coordinates, Store, missed_by_correlation

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

_HEAT_FEATURES = 60


@dataclass(frozen=True, eq=False)
class ScreenResult(Result):
    """The pairs of columns that depend on each other, and an account of what was tested."""

    kind: ClassVar[str] = "screen"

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

    @cached_property
    def matrix(self) -> "xr.Dataset | None":
        """statistic, normalized, pvalue, qvalue and spearman (and n, with gaps) over (a, b)."""
        dataset: xr.Dataset | None = self._store.matrix(self._coordinates)
        return dataset

    @cached_property
    def features(self) -> "pd.DataFrame":
        """A row for each column screened. `left_out` gives the reason, or is empty."""
        import pandas as pd

        return pd.DataFrame(self._features).set_index("name")

    @cached_property
    def map(self) -> "xr.Dataset | None":
        """The matrix on a gridded field's own coordinates, if one was screened against a table."""
        if self._grid is None or self.matrix is None:
            return None
        import xarray as xr

        dim, grid = self._grid[0], Grid(**self._grid[1])
        other = "b" if dim == "a" else "a"
        matrix = self.matrix.transpose(other, dim).compute()
        maps = [
            grid.unflatten(**{str(name): values.data[k] for name, values in matrix.items()})
            for k in range(matrix.sizes[other])
        ]
        fields: xr.Dataset = maps[0] if len(maps) == 1 else xr.concat(maps, matrix[other].variable)
        return fields

    @property
    def examples(self) -> list[dict[str, Any]]:
        """Rows of `pairs` to plot, each with `missed` and a sample of values `x` and `y`."""
        shown = [dict(pair) for pair in self._samples["pairs"]]
        for pair in shown:
            for side, axis in ("ax", "by"):
                sample = self._samples[side]
                j = sample["names"].index(pair[side])
                pair[axis], pair[f"{axis}_levels"] = sample["values"][:, j], sample["levels"][j]
        return shown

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
        heat = _frame(among).pivot(index="a", columns="b", values="normalized")
        heat = heat.reindex(index=down, columns=across)
        return heat.fillna(heat.T).mask(np.eye(len(heat), dtype=bool), 1.0) if symmetric else heat

    def to_parquet(self, path: str | os.PathLike[str]) -> None:
        """Write `pairs` as one Parquet file, without holding them all in memory."""
        export_parquet(self._store.batches(), path, self._origins)

    def to_graphml(self, path: str | os.PathLike[str]) -> None:
        """Write the discoveries as a network, for Cytoscape or Gephi."""
        export_graphml(self._store.batches(), path, self._origins)

    def to_networkx(self) -> Any:
        """The discoveries as a `networkx.Graph`, with the columns of `pairs` on its edges."""
        from scalehsic.report.network import to_networkx

        return to_networkx(self._store.batches())

    def summary(self) -> dict[str, Any]:
        left_out = int((self._features["left_out"] != "").sum())
        best = self._samples["pairs"]
        listed = [{k: v for k, v in p.items() if k != "missed"} for p in best if not p["missed"]]
        return super().summary() | {"left_out": left_out, "top_pairs": listed}

    def describe(self) -> list[Any]:
        reasons, counts = np.unique(self._features["left_out"], return_counts=True)
        left_out = [f"{n:,} {why}" for why, n in zip(reasons, counts, strict=True) if why]
        verb = "is" if self.discoveries == 1 else "are"
        lines: list[Any] = [
            f"{self.discoveries:,} of {self.tests:,} pair{'s' * (self.tests != 1)} {verb} "
            f"dependent{given_clause(self.given)}, "
            f"at a false discovery rate of {100 * self.fdr:g}%.",
            ("screened", " against ".join(self.inputs)),
            ("rows", f"{self.m:,}" + (f", in {self.groups:,} groups" if self.groups else "")),
            *conditions(self.given, self.units, self.copies),
            ("features", f"{len(self._features['name']):,}"),
            *([("left out", "; ".join(left_out))] if left_out else []),
            ("null", f"{self.rows} ({self.reason})"),
        ]
        if self.discoveries:
            lines += ["The strongest evidence:", _shown(self.top_pairs(10))]
        if self.discoveries > 10 and any(pair["missed"] for pair in self._samples["pairs"]):
            lines += [
                "Among those that a correlation screen misses:",
                _shown(self.top_pairs(5, True)),
            ]
        return lines

    def write(self, folder: UPath) -> None:
        from scalehsic.report.page import write_page

        self._store.copy_to(folder, self._coordinates)
        write_csv(self._store.batches(), folder / "pairs.csv")
        write_page(self, folder / "report.html")
        super().write(folder)

    @classmethod
    def read(cls, folder: UPath, **extra: Any) -> Self:
        return super().read(folder, _store=Store(folder), **extra)


def _shown(pairs: "pd.DataFrame") -> "pd.DataFrame":
    """The p-value is spelled from its logarithm, which goes on where a double runs out."""
    shown = pairs.filter(["a", "b", "kind", "normalized", "spearman", "pvalue", "n"])
    return shown.assign(pvalue=pairs["log10_pvalue"].map(pvalue_text))


def _frame(table: pa.Table) -> "pd.DataFrame":
    frame: pd.DataFrame = table.to_pandas()
    return frame
