"""A screen's last passes: the discoveries in order, and the matrix, once q-values are known."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from upath import UPath

from scalehsic.arrays import Floats, Indices, cut, pack
from scalehsic.engine.blockstore import BlockStore, Key
from scalehsic.engine.job import Job, State
from scalehsic.nulls.mixture import KINDS
from scalehsic.screening import fdr
from scalehsic.screening.pairs import Tile
from scalehsic.screening.scoring import CANDIDATE, key_of

# The bins from low up to but not including high, and the most pairs to take from them.
Band = tuple[int, int, int]

_RECORD_BYTES = 320  # a record, its sort keys and order, and its row of the table
_FEW_TILES = 64  # whose files every band's task may as well open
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
class Candidates:
    """Files of candidates, each sorted by bin."""

    store: BlockStore
    keys: Sequence[Key]
    holds: Any  # files × bands: whether the file may have any candidate in the band

    def read(self, number: int, band: Band) -> Iterator[NDArray[Any]]:
        for file in np.flatnonzero(self.holds[:, number]).tolist():
            yield self.store.get_range(self.keys[file], CANDIDATE, *band[:2])


def gather(job: Job, tiles: Sequence[Key], store: BlockStore, bands: Sequence[Band]) -> Candidates:
    """Copy the bands' candidates from many tiles' files into a few, for the listing to open.

    Each tile's file is read once, by one of about √tiles tasks. The candidates of a bin keep their
    order, and so the listing is the same.
    """
    listed = bands[0][2]
    if len(tiles) <= _FEW_TILES or not listed:
        return Candidates(store, tiles, np.full((len(tiles), len(bands)), listed > 0))
    size = CANDIDATE.itemsize * (listed + _capacity(job.budget))
    gathered, groups = BlockStore(job, "gathered", size), cut(len(tiles), math.isqrt(len(tiles)))
    task = partial(_gather, tiles, store, gathered, bands, _capacity(job.budget) // 4)
    holds = [part["holds"] for part in job.collect("Gathering discoveries", task, groups)]
    keys = [(g.start, k) for g, files in zip(groups, holds, strict=True) for k in range(len(files))]
    return Candidates(gathered, keys, np.concatenate(holds))


def _gather(
    tiles: Sequence[Key],
    store: BlockStore,
    gathered: BlockStore,
    bands: Sequence[Band],
    most: int,
    group: slice,
) -> State:
    """Write a group of tiles' candidates in files of about `most` each."""
    held, count, holds = [], 0, list[Any]()
    edges = np.array([band[:2] for band in bands])
    for number in range(group.start, group.stop):
        held.append(store.get_range(tiles[number], CANDIDATE, bands[-1][0], bands[0][1]))
        count += len(held[-1])
        if count > most or number == group.stop - 1:
            records = np.concatenate(held)
            records = records[np.argsort(records["bin"], kind="stable")]
            gathered.put_sorted((group.start, len(holds)), records)
            holds.append(np.diff(np.searchsorted(records["bin"], edges))[:, 0] > 0)
            held, count = [], 0
    return {"holds": np.array(holds)}


@dataclass(frozen=True)
class ListBand:
    """Makes one band's rows of `pairs`: as Arrow tables, or as a Parquet file in `folder`."""

    candidates: Candidates
    qvalues: Floats
    names: tuple[Sequence[str], Sequence[str]]
    bands: Sequence[Band]
    folder: UPath | None
    lagged: bool
    budget: int

    def __call__(self, number: int) -> None:
        from scalehsic.data.tables import write_parquet

        assert self.folder is not None
        write_parquet(self.tables(number), self.folder / f"part-{number:05}.parquet")

    def tables(self, number: int) -> Iterator[Any]:
        held, count, most = [np.empty(0, CANDIDATE)], 0, self.bands[number][2]
        for records in self.candidates.read(number, self.bands[number]):
            # Only millions of pairs with one p-value can overfill a band; they are then sorted
            # among themselves in batches.
            if count > _capacity(self.budget):
                table = self._table(np.concatenate(held), most)
                held, count, most = [], 0, most - len(table)
                yield table
            held.append(records)
            count += len(records)
        yield self._table(np.concatenate(held), most)

    def _table(self, records: NDArray[Any], most: int) -> Any:
        # Non-negative floats sort as their bits do.
        merit = records["bin"].astype(np.uint64) << 32 | records["normalized"].view(np.uint32)
        records = records.take(np.argsort(~merit, kind="stable")[:most])
        bins = records["bin"].copy()
        table = as_table(
            records,
            self.names,
            pvalue=fdr.pvalues()[bins],
            log10_pvalue=fdr.log_pvalues(bins) / np.log(10),
            qvalue=self.qvalues[bins],
        )
        return table if self.lagged else table.drop_columns("lag")


def as_table(records: NDArray[Any], names: Sequence[Sequence[str]], **evidence: Floats) -> Any:
    """Candidates as the Arrow table that users see, given the names of both sides' columns."""
    import pyarrow as pa

    def words(field: str, choices: Sequence[str]) -> Any:
        return pa.array(choices, pa.large_string()).take(records[field].copy())

    return pa.table({
        "a": words("a", names[0]),
        "b": words("b", names[1]),
        "lag": records["lag"].astype(np.int64),
        "statistic": records["statistic"].copy(),
        "normalized": records["normalized"].astype(np.float64),
        **evidence,
        "n": records["n"].astype(np.int64),
        "rows": words("series", ["independent", "series"]),
        "spearman": records["spearman"].astype(np.float64),
        "kind": words("kind", KINDS),
    })  # fmt: skip


@dataclass(frozen=True)
class FillMatrix:
    """Writes one tile, and its mirror image, into NumPy or zarr arrays chunked by tile."""

    size: int  # of a tile
    lags: Sequence[int] | None
    one_table: bool
    cells: BlockStore
    qvalues: Floats
    targets: Mapping[str, Any]

    def __call__(self, place: tuple[Tile, int]) -> None:
        (i, j), lag = place
        cells = self.cells.get(key_of(*place))
        a, b = (slice(k * self.size, (k + 1) * self.size) for k in (i, j))
        layer = () if self.lags is None else (self.lags.index(lag),)
        cells["pvalue"] = fdr.pvalues().take(cells["bin"])
        cells["qvalue"] = self.qvalues.take(cells["bin"])
        for name, target in self.targets.items():
            target[a, b, *layer] = cells[name]
            if self.one_table and lag == 0 and i != j:
                target[b, a, *layer] = cells[name].T
