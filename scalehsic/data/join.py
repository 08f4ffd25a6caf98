"""Joining row labels, and putting rows in another order, for tables of any height.

Both work as a database's hash join does: records are dealt into buckets on a disk, and each bucket
is then small enough to sort in memory.
"""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from scalehsic.arrays import Indices, cut
from scalehsic.data.labels import RUN, Text
from scalehsic.data.source import Source

if TYPE_CHECKING:
    from upath import UPath

BUCKET = 2**22  # numbers in a bucket: 32 MB
_HASH_KEYS = "scalehsic labels", "slebal cishelacs"  # Two hashes of 64 bits never collide together.


class Repeated(Exception):
    """The table at `side` has the label of its row `row` more than once."""

    def __init__(self, side: int, row: int) -> None:
        self.side, self.row = side, row


class _Buckets:
    """Records of `width` numbers each, in a file that stays in memory while it is small."""

    def __init__(self, width: int, dtype: Any = np.int64) -> None:
        self.file = tempfile.SpooledTemporaryFile(BUCKET)  # noqa: SIM115 (`close` does)
        self.width, self.dtype = width, np.dtype(dtype)
        self.places: dict[int, list[tuple[int, int]]] = {}  # by bucket, its offsets and sizes

    def add(self, buckets: Indices, records: NDArray[Any]) -> None:
        order = np.argsort(buckets, kind="stable")
        for group in filter(len, np.split(order, np.flatnonzero(np.diff(buckets[order])) + 1)):
            place = self.file.seek(0, 2), self.file.write(records[group].tobytes())
            self.places.setdefault(int(buckets[group[0]]), []).append(place)

    def read(self, bucket: int) -> NDArray[Any]:
        """A bucket's records, in order of their first number."""
        data = bytearray()
        for offset, size in self.places.get(bucket, ()):
            self.file.seek(offset)
            data += self.file.read(size)
        records = np.frombuffer(data, self.dtype).reshape(-1, self.width)
        return records[np.argsort(records[:, 0])]

    def __iter__(self) -> Iterator[NDArray[Any]]:
        return map(self.read, sorted(self.places))

    def close(self) -> None:
        self.file.close()


class Join:
    """The rows whose key every side has. `keys` give runs of each side's keys, as text."""

    def __init__(
        self, keys: Sequence[Callable[[slice], Text]], heights: Sequence[int], leader: int
    ):
        self.leader, self.count = leader, 0
        self.matches = _Buckets(1 + len(keys))  # the leader's row, and then each side's
        count = -(-8 * sum(heights) // BUCKET)
        with ExitStack() as stack:
            hashed = [stack.enter_context(closing(_Buckets(3))) for _ in keys]
            for buckets, read, height in zip(hashed, keys, heights, strict=True):
                for rows in cut(height, 2 * RUN):
                    records = np.column_stack([*_hashes(read(rows)), np.r_[rows]])
                    buckets.add(records[:, 0] % count, records)
            for bucket in range(count):
                self._match([buckets.read(bucket) for buckets in hashed])

    def _match(self, sides: Sequence[Indices]) -> None:
        ours, found = sides[self.leader], []
        for side, records in enumerate(sides):
            if (np.diff(records[:, 0]) == 0).any():
                records = records[np.lexsort(records.T[::-1])]
            repeats = (np.diff(records[:, :2], axis=0) == 0).all(axis=1)
            if repeats.any():
                raise Repeated(side, int(records[1:][repeats, 2].min()))
            found.append(_look_up(ours, records))
        rows = np.column_stack([ours[:, 2], *found])
        rows = rows[(rows >= 0).all(axis=1)]
        self.matches.add(rows[:, 0] * (rows.shape[1] * 4) // BUCKET, rows)
        self.count += len(rows)

    def rows(self, side: int) -> Iterator[Indices]:
        """A side's matched rows, run by run, in the order of the leader."""
        return (matches[:, 1 + side] for matches in self.matches)

    def close(self) -> None:
        self.matches.close()


def _hashes(texts: Text) -> list[Indices]:
    from pandas.util import hash_array

    return [hash_array(texts, hash_key=key, categorize=False).view(np.int64) for key in _HASH_KEYS]


def _look_up(wanted: Indices, records: Indices) -> Indices:
    """The row of the record that has both hashes of each wanted one, or −1."""
    found = np.full(len(wanted), -1)
    at, end = (np.searchsorted(records[:, 0], wanted[:, 0], side) for side in ("left", "right"))
    while len(left := np.flatnonzero(at < end)):  # twice only if two first hashes collide
        hits = left[records[at[left], 1] == wanted[left, 1]]
        found[hits] = records[at[hits], 2]
        at += 1
    return found


def write_reordered(source: Source, rows: Iterable[Indices], count: int, path: UPath) -> None:
    """Store the values of `count` of a dense table's rows, given run by run, in that order.

    Fetching each run directly would read every chunk of the table for each.
    """
    from scalehsic.data import saved
    from scalehsic.data.store import GrowingArray

    width = source.table.values.shape[1]
    height = max(1, BUCKET // 2 // (width + 2))
    with closing(_Buckets(2)) as wanted, closing(_Buckets(1 + width, np.float64)) as fetched:
        start = 0
        for run in rows:
            wanted.add(run // height, np.column_stack([run, start + np.arange(len(run))]))
            start += len(run)
        for pairs in wanted:
            first, last = pairs[[0, -1], 0].tolist()
            values = source.table.values[first : last + 1, :][pairs[:, 0] - first]
            fetched.add(pairs[:, 1] // height, np.column_stack([pairs[:, 1], values]))
        saved.new_columns(path, (count, width), saved.chunks_for(count, width, height))
        target = GrowingArray.at(path / "values", 0)
        for records in fetched:
            target.append(records[:, 1:])
        target.close()
