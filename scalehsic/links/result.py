"""What a search for direct links returns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from upath import UPath

from scalehsic.arrays import Floats, Indices
from scalehsic.data.source import Source
from scalehsic.data.tables import write_csv, write_parquet
from scalehsic.engine.call import plain
from scalehsic.features.design import Design
from scalehsic.files import make_folder
from scalehsic.report.wording import conditions, given_clause, left_out
from scalehsic.results.base import Result
from scalehsic.screening.account import Account
from scalehsic.screening.discoveries import as_table
from scalehsic.screening.fdr import SMALLEST
from scalehsic.screening.network import Network
from scalehsic.screening.result import shown

_COLUMNS = ["a", "b", "normalized", "pvalue", "log10_pvalue", "spearman", "kind", "n"]


@dataclass(frozen=True, eq=False)
class DirectLinks(Result, Network):
    """The dependent pairs that no small set of other columns explains, and those that one does.

    A link says nothing of direction or cause. A variable that is not in the table can make one.
    """

    kind: ClassVar[str] = "direct_links"
    _always_paged = True

    inputs: list[str]
    m: int
    links: int
    dependent: int  # pairs, before any was explained
    tests: int
    level: float
    max_size: int
    rows: str
    reason: str
    given: list[str]
    units: int | None
    copies: int
    # `pvalue` is the largest that any test gave a link. The other columns are those of a screen.
    pairs: pd.DataFrame = field(repr=False)
    _features: dict[str, NDArray[Any]]
    _explained: dict[str, NDArray[Any]]  # columns by number; each set is a row, padded with -1

    @classmethod
    def of(
        cls,
        source: Source,
        design: Design,
        account: Account,
        pairs: NDArray[Any],
        log_p: Floats,
        sets: Indices,
        level: float,
        tests: int,
    ) -> Self:
        """From the dependent pairs, each one's largest log p, and the set that explains it."""
        direct, rest = np.flatnonzero(sets[:, 0] < 0), np.flatnonzero(sets[:, 0] >= 0)
        direct = direct[np.lexsort([-pairs["normalized"][direct], log_p[direct]])]
        rest = rest[np.argsort(-pairs["normalized"][rest], kind="stable")]
        table = as_table(
            pairs[direct],
            [account.features["name"].tolist()] * 2,
            pvalue=np.maximum(np.exp(log_p[direct]), SMALLEST),
            log10_pvalue=log_p[direct] / np.log(10),
        )
        explained = {name: pairs[name][rest] for name in ("a", "b", "normalized")}
        return cls(
            inputs=[source.name],
            m=design.m,
            links=len(direct),
            dependent=len(pairs),
            tests=tests,
            level=level,
            max_size=sets.shape[1],
            rows=account.null,
            reason=design.reason,
            given=design.given,
            units=design.unit_count,
            copies=design.copies,
            pairs=table.select(_COLUMNS).to_pandas(),
            _features=account.features,
            _explained=explained | {"sets": sets[rest], "pvalue": np.exp(log_p[rest])},
        )

    @cached_property
    def indirect(self) -> pd.DataFrame:
        """The dependent pairs that a list of other columns explains, the strongest first.

        `pvalue` is that of the pair given those columns.
        """
        names, found = self._features["name"], self._explained
        sets = [[names[j] for j in row if j >= 0] for row in found["sets"].tolist()]
        return pd.DataFrame({
            "a": names[found["a"]],
            "b": names[found["b"]],
            "explained_by": pd.Series(sets, dtype=object),
            "normalized": found["normalized"].astype(float),
            "pvalue": found["pvalue"],
        })  # fmt: skip

    @cached_property
    def features(self) -> pd.DataFrame:
        """A row for each column, as in a screen."""
        return pd.DataFrame(self._features).set_index("name")

    def top_pairs(self, n: int = 10) -> pd.DataFrame:
        """The first n rows of `pairs`."""
        return self.pairs.head(n)

    def summary(self) -> dict[str, Any]:
        return super().summary() | {"top_pairs": plain(self.top_pairs().to_dict("records"))}

    def describe(self) -> list[Any]:
        lines: list[Any] = [
            f"{self.links:,} of {self.dependent:,} dependent pairs are direct links"
            f"{given_clause(self.given)}: no set of up to {self.max_size} other columns was found "
            f"to explain them, at the level {self.level:.2g}.",
            ("searched", self.inputs[0]),
            ("rows", f"{self.m:,}"),
            *conditions(self.given, self.units, self.copies),
            ("features", f"{len(self._features['name']):,}"),
            *left_out(self._features["left_out"]),
            ("null", f"{self.rows} ({self.reason})"),
        ]
        if self.links:
            lines += ["The strongest links:", shown(self.top_pairs())]
        if self.links < self.dependent:
            lines += ["The strongest pairs that are explained:", self._spelled(10).iloc[:, :4]]
        return lines

    def write(self, folder: UPath) -> None:
        write_csv(self.pairs, make_folder(folder) / "pairs.csv")
        write_parquet(self._tables(), folder / "pairs.parquet")
        write_csv(self._spelled(None), folder / "indirect.csv")
        super().write(folder)

    def _spelled(self, n: int | None) -> pd.DataFrame:
        some = self.indirect[:n]
        return some.assign(explained_by=some.explained_by.map(", ".join))

    def _tables(self, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        texts = {"a": pa.large_string(), "b": pa.large_string(), "kind": pa.large_string()}
        yield pa.table(
            {k: pa.array(v.to_numpy(), texts.get(str(k))) for k, v in self.pairs.items()}
        )

    def _node_names(self) -> Sequence[str]:
        return list(self._features["name"])
