"""A bounded sketch of the rows that a model has seen, so that `update` can refuse them.

Every row is hashed, and the hashes below a cutoff are kept, so two sketches sample the same rows.
Rows of discrete data are often equal by chance. To tell that from the same data given again, the
matches are compared with how often the old rows repeat each other (Good 1953), and runs of
consecutive rows, which seldom match by chance, are hashed too.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtrc

from scalehsic.arrays import Floats, Indices
from scalehsic.data.source import Source
from scalehsic.errors import InputError
from scalehsic.features.complete import Complete
from scalehsic.features.variables import Variable
from scalehsic.native.jit import compiled

Hashes = NDArray[np.uint64]

_SIZE = 2**13  # rows sampled, and as many runs: about 150 kB in a saved model
_COLUMNS = 64  # of each view that are hashed, so that a wide table is not read again in full
_RUN = 64  # rows. It must be a power of two.
_CHANGES = 16  # of row within a run. With fewer, as in sorted data, runs match by chance.
_PEEK = 2**10  # rows of a block that are looked at to see if any repeat
_ROW, _RUNS = 0, 1  # the last bit of a hash says which it is of
# The least share of matches that is refused. One chance match of a run drags its neighbours along.
_SHARE = {_ROW: 0.05, _RUNS: 0.4}
# The chance of refusing new rows is at most this, where some rows repeat and where none does.
_LEVEL, _LEVEL_DISTINCT = 1e-6, 1e-2
_PERIODIC = 0.01  # if this share of the old runs repeat, as in a cyclic design, runs prove nothing
_ODD = np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ over the golden ratio, the usual multiplier


@dataclass(frozen=True)
class RowSketch:
    """Of `m` rows. `table` is n × 2: a sampled hash, ascending, and how often it occurred."""

    m: int
    table: Indices

    @classmethod
    def merged(cls, m: int, tables: Sequence[Indices]) -> "RowSketch":
        """The sketch of m rows in all, from the tables of their parts."""
        table = np.concatenate(tables)
        table = table[table[:, 0] < _cutoff(m)]
        hashes, places = np.unique(table[:, 0], return_inverse=True)
        return cls(m, np.c_[hashes, np.bincount(places, table[:, 1]).astype(np.int64)])

    def sample(self, of: int, m: int) -> Indices:
        """The table's entries of rows or of runs, thinned to the cutoff for m rows."""
        hashes = self.table[:, 0]
        found: Indices = self.table[(hashes & 1 == of) & (hashes < _cutoff(m))]
        return found


def extended(seen: Sequence[RowSketch], new: RowSketch, name: str) -> list[RowSketch]:
    """The sketches to keep once `new` has been added, or an error if its rows have been seen.

    The latest rows keep a sketch of their own, since they are the likeliest to be given twice and
    may be too few to show in that of a large model.
    """
    distinct = all((sketch.table[:, 1] == 1).all() for sketch in (*seen, new))
    level = _LEVEL_DISTINCT if distinct else _LEVEL
    for of, least in _SHARE.items():
        overlaps = [_overlap(old, new, of) for old in seen]
        if (share := sum(share for share, pvalue in overlaps if pvalue < level)) >= least:
            raise InputError(
                f"The model has already seen {'most' if share > 0.5 else 'some'} of the rows of "
                f"{name}, and would count them twice. Give update only the new rows, or fit a new "
                "model to all of them."
            )
    total = sum(old.m for old in seen)
    return [RowSketch.merged(total, [old.table for old in seen]), new] if seen else [new]


def _overlap(old: RowSketch, new: RowSketch, of: int) -> tuple[float, float]:
    """The share of the new sample that matches a value seen just once, and its p-value.

    Only equal pairs are counted: of an old row and a new one, or of two old ones. If all the rows
    are exchangeable, each pair of rows is as likely as any other to be one of them.
    """
    before, after = (sketch.sample(of, max(old.m, new.m)) for sketch in (old, new))
    m, n = before[:, 1].sum(), after[:, 1].sum()
    matches = len(np.intersect1d(before[before[:, 1] == 1, 0], after[:, 0], assume_unique=True))
    twins = np.count_nonzero(before[:, 1] == 2)
    if of == _RUNS and len(before) < (1 - _PERIODIC) * m:
        return 0.0, 1.0
    if matches <= 2 * (2 * twins * n / max(m, 1)):  # twice chance allows for a drift in the data
        return 0.0, 1.0
    return float(matches / n), float(bdtrc(matches - 1, matches + twins, n / (n + m / 2)))


def _cutoff(m: int) -> int:
    return (2**63 - 1) * min(m, _SIZE) // m


def sample_block(sources: Sequence[Source], variables: Sequence[Variable], rows: slice) -> Indices:
    """The table of a sketch for a block of rows. Each variable was prepared from its source."""
    hashes, columns = np.zeros(rows.stop - rows.start, np.uint64), slice(0, _COLUMNS)
    for source, variable in zip(sources, variables, strict=True):
        scaler, table = variable.scaler, variable.points
        if len(scaler.knots):  # ranks would make different rows equal, so read the values again
            table = Complete(source.select(columns=variable.order), variable.kept)
        _add_columns(table[rows, columns], scaler.spread[columns], scaler.centre[columns], hashes)
    found = hashes >> 2 << 1
    if (np.diff(np.sort(found[:_PEEK])) == 0).any():  # runs add nothing where rows are distinct
        found = np.r_[found, _runs(hashes) >> 1 | 1]
    kept = found[found < _cutoff(variables[0].m)].view(np.int64)
    return np.column_stack(np.unique(kept, return_counts=True))


@compiled("void(Array(f8, 2, 'A', readonly=True), f8[:], f8[:], u8[:])", fastmath=False)
def _add_columns(points: Floats, spread: Floats, centre: Floats, hashes: Hashes) -> None:
    """Stir the values of scaled points, rows × columns, into the rows' hashes.

    In single precision, a row is the same after a trip through text or a float32 store.
    """
    for i in range(len(hashes)):
        mixed = hashes[i]
        for j in range(points.shape[1]):
            bits = np.float32(points[i, j] * spread[j] + centre[j]).view(np.uint32)
            mixed = (mixed + np.uint64(bits) + np.uint64(1)) * _ODD
            mixed ^= mixed >> np.uint64(32)
        hashes[i] = mixed * _ODD


def _runs(hashes: Hashes) -> Hashes:
    """The hashes of all the runs of consecutive rows that change often enough."""
    runs, length = hashes, 1
    while length < _RUN:  # a run's hash from those of its two halves
        runs, length = runs[:-length] * (_ODD + np.uint64(2 * length)) + runs[length:], 2 * length
    changes = np.r_[0, np.cumsum(hashes[1:] != hashes[:-1])]
    return _mixed(runs[changes[_RUN - 1 :] - changes[: len(runs)] >= _CHANGES])


def _mixed(hashes: Hashes) -> Hashes:
    """Hashes in which each bit depends on every bit of the input."""
    mixed: Hashes = hashes ^ hashes >> np.uint64(32)
    for _ in range(2):
        mixed *= _ODD
        mixed ^= mixed >> np.uint64(32)
    return mixed
