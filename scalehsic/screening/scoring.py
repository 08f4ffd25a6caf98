"""A screen's second pass: every tile's p-values are counted, and its candidates stored.

After a first look, only the pairs that may be candidates are scored in full. With no matrix to
fill, a tile that seems to hold little is *hurried*: it is scored in full only far out in the tail,
and is gone through again if the discoveries turn out to reach further in.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from scalehsic.engine.blockstore import Arrays, BlockStore, Key
from scalehsic.engine.job import Job, State
from scalehsic.features.sweeps import IN_ONE_PIECE, Sweep, splits_rows
from scalehsic.native import gpu
from scalehsic.native.pairs import SomePairs
from scalehsic.screening import columns, correlation, fdr
from scalehsic.screening.compare import Scores
from scalehsic.screening.glance import Look
from scalehsic.screening.pairs import OpenTile, Pairing, Tile

# A pair that may turn out to be a discovery, once all the p-values have been counted.
CANDIDATE = np.dtype([
    ("bin", "u4"), ("a", "i4"), ("b", "i4"), ("normalized", "f4"),
    ("statistic", "f8"), ("spearman", "f4"), ("n", "u4"), ("kind", "i1"),
    ("series", "i1"), ("lag", "i4"),
])  # fmt: skip
_DEFINED = columns.KEPT, columns.CONSTANT, columns.CONSTANT_WITHIN  # a constant's statistic is 0
_EXACT_CELLS = 0.05  # every p-value of the matrix up to here is worked out in full
_LEAST_LEVEL = 1e-3  # a first look is not trusted further out
# A hurried tile is scored up to the level at which this share of all pairs would be discoveries.
# Rough p-values are counted with this much to spare.
_HURRIED_SHARE, _SPARE = 1 / 40, 2
_HISTOGRAMS = "counts", "correlations"


@dataclass(frozen=True)
class ScoreTile:
    """Scores a tile and stores its candidates and cells.

    It returns the count of pairs in each p-value bin, and the same for their correlations.
    """

    pairing: Pairing
    level: float  # the p-value above which no pair can be a discovery
    candidates: BlockStore
    cells: BlockStore | None = None
    lag: int = 0
    hurry: float = 0.0  # the level of a hurried tile, if there may be any
    again: bool = False

    def run(self, job: Job, label: str) -> State:
        """Score every tile, and return the sum of their histograms."""
        return self._over(job, label, self.pairing.tiles)

    def run_for_discoveries(self, job: Job, label: str) -> tuple[State, list[Key]]:
        """`run`, where `level` is a false discovery rate. Also returns the candidates' keys."""
        hurry, across = (
            max(self.level * _HURRIED_SHARE, _LEAST_LEVEL),
            self.pairing.y.columns.blocks,
        )
        allowed = self.cells is None and hurry < self.level <= 0.2
        settled = replace(self, hurry=hurry * allowed).run(job, label)
        found, repeated = settled, []
        if "hurried" in settled:
            hurried = {name: settled.pop(f"hurried {name}") for name in _HISTOGRAMS}
            marks, found = settled.pop("hurried"), add_counts(hurried, settled)
            if fdr.cutoff(found["counts"], _SPARE * self.level) > hurry:
                repeated = [divmod(k, across) for k in np.flatnonzero(marks).tolist()]
                found = replace(self, again=True)._over(job, f"{label} again", repeated)
                found = add_counts(found, settled)
        twice = set(repeated)
        return found, [key_of(tile, self.lag, tile in twice) for tile in self.pairing.tiles]

    def _over(self, job: Job, label: str, tiles: Sequence[Tile]) -> State:
        if splits_rows(self.pairing.x.columns.nuisance.m, len(tiles)):
            return reduce(add_counts, (self(tile, Sweep(job, label)) for tile in tiles))
        return job.fold(label, self, tiles, add_counts)

    def __call__(self, tile: Tile, sweep: Sweep = IN_ONE_PIECE) -> State:
        with gpu.turn(self.pairing.comparison.device):
            opened, look, hurried = OpenTile(self.pairing, tile, sweep), None, False
            listed, total = opened.wanted, dict[str, Any]()
            if self.pairing.glances:
                look = opened.look(with_hsic=self.cells is not None)
                level = max(self.level, _LEAST_LEVEL if self.cells is None else _EXACT_CELLS)
                hurried = bool(self.hurry) and self._holds_little(opened, look)
                rest = opened.wanted & (look.least > (self.hurry if hurried else level))
                listed, bins = opened.wanted & ~rest, fdr.to_bins(look.log_p) * rest
                total = _histograms(bins, look)
            pairs = SomePairs.where(listed)
            found = opened.score(pairs, math.log(self.level))
            exact = fdr.to_bins(found.log_p)
            if self.cells is not None:
                cells = _blank_cells(opened) if look is None else _rough_cells(opened, look, bins)
                self.cells.put(key_of(tile, self.lag), _cells(opened, cells, pairs, found, exact))
        self._store_candidates(tile, opened, pairs, found, exact)
        total = add_counts(total, _histograms(exact, found))
        if not hurried:
            return total
        mark = np.bincount([tile[0] * self.pairing.y.columns.blocks + tile[1]])
        return {f"hurried {name}": counts for name, counts in total.items()} | {"hurried": mark}

    def _holds_little(self, opened: OpenTile, look: Look) -> bool:
        """Whether a table of tiles like this one would need no second pass."""
        small = np.count_nonzero(opened.wanted & (look.log_p <= math.log(self.hurry)))
        return bool(small * _SPARE * self.level < self.hurry * np.count_nonzero(opened.wanted))

    def _store_candidates(
        self, tile: Tile, opened: OpenTile, pairs: SomePairs, found: Scores, bins: fdr.Bins
    ) -> None:
        places = np.flatnonzero(bins >= fdr.to_bins(np.log([self.level]))[0])
        places = places[np.argsort(bins[places])]
        records = np.empty(len(places), CANDIDATE)
        records["bin"], records["lag"] = bins[places], self.lag
        records["a"] = pairs.a[places] + opened.down.start
        records["b"] = pairs.b[places] + opened.across.start
        records["series"] = self.pairing.is_series(records["a"], records["b"])
        for name in ("normalized", "statistic", "spearman", "n", "kind"):
            records[name] = getattr(found, name)[places]
        self.candidates.put_sorted(key_of(tile, self.lag, self.again), records)


def _histograms(bins: fdr.Bins, found: Scores | Look) -> State:
    correlations = correlation.histogram(found.spearman, found.n, bins > 0)
    return {"counts": gpu.bincount(bins), "correlations": correlations}


def _blank_cells(opened: OpenTile) -> Arrays:
    dtypes = {"bin": "u4", "statistic": "f8", "n": "u4", "normalized": "f4", "spearman": "f4"}
    return {name: np.zeros(opened.wanted.shape, dtype) for name, dtype in dtypes.items()}


def _rough_cells(opened: OpenTile, look: Look, bins: fdr.Bins) -> Arrays:
    look = Look._make(map(gpu.to_host, look))
    statistic = look.statistic / np.maximum(look.n - 1, 1) ** 2 * opened.x.unit[:, None]
    statistic *= opened.y.unit
    n = np.broadcast_to(look.n, bins.shape).astype(np.uint32, order="C")
    cells = {"bin": gpu.to_host(bins), "statistic": statistic, "n": n}
    return cells | {"normalized": look.normalized, "spearman": look.spearman}


def _cells(
    opened: OpenTile, cells: Arrays, pairs: SomePairs, found: Scores, bins: fdr.Bins
) -> Arrays:
    """The tile as the matrix holds it. On the diagonal, it is mirrored and filled in."""
    x, y, places = opened.x, opened.y, pairs.a * len(opened.y.rows) + pairs.b
    exact = found._asdict() | {"bin": bins, "n": np.fmax(found.n, 0)}
    for name, values in cells.items():
        values.put(places, exact[name].astype(values.dtype))
    kept = x.reason == columns.KEPT
    untested = ~(np.outer(kept, y.reason == columns.KEPT) & (apart := gpu.to_host(opened.apart)))
    a, b = np.divmod(np.flatnonzero(untested), len(y.rows))
    defined = np.isin(x.reason, _DEFINED)[a] & np.isin(y.reason, _DEFINED)[b]
    defined &= np.broadcast_to(apart, untested.shape)[a, b]
    cells["statistic"][a, b] = cells["normalized"][a, b] = np.where(defined, 0, np.nan)
    cells["n"][a, b], cells["spearman"][a, b] = 0, np.nan
    if opened.diagonal:
        own = {"bin": 0, "n": x.rows, "normalized": kept}
        own["spearman"] = np.where(kept & x.numeric, 1, np.nan)
        own["statistic"] = (x.norm / np.maximum(x.rows - 1, 1)) ** 2
        lower = np.tri(len(kept), k=-1, dtype=bool)
        for name, values in cells.items():
            np.copyto(values, values.T, where=lower)
            np.fill_diagonal(values, own[name])
    return cells


def key_of(tile: Tile, lag: int, again: bool = False) -> Key:
    """A tile's key in a block store."""
    return tile[0], f"{tile[1]}at{lag}" + "again" * again


def add_counts(total: State, part: State) -> State:
    """Add histograms that end at their last bin in use."""
    for name, counts in part.items():
        longer, shorter = sorted((total.get(name, counts[:0]), counts), key=len, reverse=True)
        total[name] = longer = longer.copy()
        longer[: len(shorter)] += shorter
    return total
