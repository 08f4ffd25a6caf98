"""Arrays whose shapes are not known beforehand, which one pass's blocks leave for the next's."""

import bisect
from typing import Any

import numpy as np
from numpy.typing import NDArray
from upath import UPath

from scalehsic.engine.job import Job

Arrays = dict[str, NDArray[Any]]
Key = tuple[int, int | str]

# An expected size is an upper bound, and often far too high. So a store that expects to need the
# disk still holds its first blocks in memory, up to this share of the budget.
_FIRST_SHARE = 1 / 16


class BlockStore:
    """Arrays by key, in memory or in a scratch folder. It expects `size` bytes in all."""

    def __init__(self, job: Job, name: str, size: float) -> None:
        self._held: dict[Key, Any] = {}
        self._folder = None if job.fits_in_memory(size) else job.folder(name)
        self._room = job.budget * _FIRST_SHARE if job.fits_in_memory(0) else 0

    @property
    def in_memory(self) -> bool:
        return self._folder is None

    def put(self, key: Key, arrays: Arrays) -> None:
        self._room -= sum(array.nbytes for array in arrays.values())
        if self._folder is None or self._room > 0:
            self._held[key] = arrays
            return
        # One after another, since the zip of `savez` takes several times as long.
        with self._file(key, "arrays").open("wb") as file:
            for array in (np.array(list(arrays)), *arrays.values()):
                np.save(file, array, allow_pickle=False)

    def get(self, key: Key) -> Arrays:
        if self._folder is None or key in self._held:
            return dict(self._held[key])
        with self._file(key, "arrays").open("rb") as file:
            names = np.load(file, allow_pickle=False).tolist()
            return {name: np.load(file, allow_pickle=False) for name in names}

    def put_sorted(self, key: Key, records: NDArray[Any]) -> None:
        """Keep records that are sorted by their first field, to be read back in ranges."""
        if self._folder is None:
            self._held[key] = records
        else:
            self._file(key, "records").write_bytes(records.tobytes())

    def get_range(self, key: Key, dtype: np.dtype[Any], low: int, high: int) -> NDArray[Any]:
        """The records whose first field is in [low, high), reading no others."""
        if self._folder is None:
            records: NDArray[Any] = self._held[key]
            start, stop = (bisect.bisect_left(records, n, key=lambda r: r[0]) for n in (low, high))
            return records[start:stop]
        with self._file(key, "records").open("rb") as file:

            def read(start: int, count: int = 1) -> NDArray[Any]:
                file.seek(start * dtype.itemsize)
                return np.frombuffer(file.read(count * dtype.itemsize), dtype)

            places = range(file.seek(0, 2) // dtype.itemsize)
            start, stop = (
                bisect.bisect_left(places, n, key=lambda i: read(i)[0][0]) for n in (low, high)
            )
            return read(start, stop - start)

    def _file(self, key: Key, suffix: str) -> UPath:
        assert self._folder is not None
        return self._folder / f"{key[0]}.{key[1]}.{suffix}"
