"""A screen's last passes: the discoveries in order, and the matrix, once q-values are known."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from upath import UPath

from scalehsic.arrays import Floats, Indices, pack
from scalehsic.engine.blockstore import BlockStore
from scalehsic.nulls.mixture import KINDS
from scalehsic.screening import fdr
from scalehsic.screening.columns import KEPT
from scalehsic.screening.pairs import CANDIDATE, Pairing, Tile

# The bins from low up to but not including high, and the most pairs to take from them.
Band = tuple[int, int, int]

_RECORD_BYTES = 320  # a record, its sort keys and order, and its row of the table
MATRIX = {
    "statistic": "f8",
    "normalized": "f4",
    "pvalue": "f8",
    "qvalue": "f8",
    "spearman": "f4",
    "n": "u4",
}


def bands(counts: Indices, least: int, most: int, budget: int) -> list[Band]:
    """Cut the best `most` pairs in bin `least` or better into bands that sort in memory."""
    bins, found = np.flatnonzero(counts[least:])[::-1] + least, []
    for run in pack(counts[bins], _capacity(budget)):
        if most > 0:
            found.append((int(bins[run][-1]), int(bins[run][0]) + 1, most))
            most -= int(counts[bins[run]].sum())
    return found or [(0, 0, 0)]


def _capacity(budget: int) -> int:
    return min(2_000_000, budget // _RECORD_BYTES)


@dataclass(frozen=True)
class ListBand:
    """Makes one band's rows of `pairs`: as Arrow tables, or as a Parquet file in `folder`."""

    pairing: Pairing
    candidates: BlockStore
    qvalues: Floats
    names: tuple[Sequence[str], Sequence[str]]
    bands: Sequence[Band]
    folder: UPath | None

    def __call__(self, number: int) -> None:
        from scalehsic.data.tables import write_parquet

        assert self.folder is not None
        write_parquet(self.tables(number), self.folder / f"part-{number:05}.parquet")

    def tables(self, number: int) -> Iterator[Any]:
        low, high, most = self.bands[number]
        held: list[NDArray[Any]] = []
        count = 0
        for tile in self.pairing.tiles:
            # Only millions of pairs with one p-value can overfill a band; they are then sorted
            # among themselves in batches.
            if count > _capacity(self.pairing.comparison.budget):
                table = self._table(np.concatenate(held), most)
                held, count, most = [], 0, most - len(table)
                yield table
            held.append(self.candidates.get_range(tile, CANDIDATE, low, high))
            count += len(held[-1])
        yield self._table(np.concatenate(held), most)

    def _table(self, records: NDArray[Any], most: int) -> Any:
        import pyarrow as pa

        # Non-negative floats sort as their bits do.
        merit = records["bin"].astype(np.uint64) << 32 | records["normalized"].view(np.uint32)
        records = records.take(np.argsort(~merit, kind="stable")[:most])
        a, b, bins = records["a"].copy(), records["b"].copy(), records["bin"].copy()
        serial = self.pairing.is_series(a, b).astype(np.int8)

        def words(codes: NDArray[Any], names: Sequence[str]) -> Any:
            return pa.array(names, pa.large_string()).take(codes)

        return pa.table({
            "a": words(a, self.names[0]),
            "b": words(b, self.names[1]),
            "statistic": records["statistic"].copy(),
            "normalized": records["normalized"].astype(np.float64),
            "pvalue": fdr.pvalues()[bins],
            "log10_pvalue": fdr.log_pvalues(bins) / np.log(10),
            "qvalue": self.qvalues[bins],
            "n": records["n"].astype(np.int64),
            "rows": words(serial, ["independent", "series"]),
            "spearman": records["spearman"].astype(np.float64),
            "kind": words(records["kind"].copy(), KINDS),
        })  # fmt: skip


@dataclass(frozen=True)
class FillMatrix:
    """Writes one tile, and its mirror image, into NumPy or zarr arrays chunked by tile."""

    pairing: Pairing
    cells: BlockStore
    qvalues: Floats
    targets: Mapping[str, Any]

    def __call__(self, tile: Tile) -> None:
        (a, b), cells = self.pairing.spans(tile), self.cells.get(tile)
        if self.pairing.symmetric and a == b:
            upper = np.triu(np.ones(cells["bin"].shape, bool), 1)
            facts = self.pairing.x.columns.facts
            rows, kept = facts.rows[a], facts.reason[a] == KEPT
            own = {"bin": 0, "n": rows, "normalized": kept}
            own["spearman"] = np.where(kept & facts.numeric[a], 1, np.nan)
            own["statistic"] = (facts.norm[a] / np.maximum(rows - 1, 1)) ** 2
            for name, values in cells.items():
                cells[name] = np.where(upper, values, values.T)
                np.fill_diagonal(cells[name], own[name])
        cells["pvalue"] = fdr.pvalues().take(cells["bin"])
        cells["qvalue"] = self.qvalues.take(cells["bin"])
        for name, target in self.targets.items():
            target[a, b] = cells[name]
            if self.pairing.symmetric and a != b:
                target[b, a] = cells[name].T
