"""Arrays whose shapes are not known beforehand, left by one pass's tasks for the next's."""

import bisect
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scalehsic.engine.job import Job

Arrays = dict[str, NDArray[Any]]
Key = tuple[int, int | str]


def _file(key: Key, suffix: str) -> str:
    return f"{key[0]}.{key[1]}.{suffix}"


class Shelf:
    """In memory if the job is local and `size` bytes are few beside its budget; else on disk."""

    def __init__(self, job: Job, name: str, size: float) -> None:
        self._held: dict[Key, Any] = {}
        self._folder = None if job.local and size < job.budget / 4 else job.folder(name)

    @property
    def in_memory(self) -> bool:
        return self._folder is None

    def put(self, key: Key, arrays: Arrays) -> None:
        if self._folder is None:
            self._held[key] = arrays
            return
        with (self._folder / _file(key, "npz")).open("wb") as file:
            np.savez(file, allow_pickle=False, **arrays)

    def get(self, key: Key) -> Arrays:
        if self._folder is None:
            return dict(self._held[key])
        with (self._folder / _file(key, "npz")).open("rb") as file:
            return dict(np.load(file, allow_pickle=False))

    def put_sorted(self, key: Key, records: NDArray[Any]) -> None:
        """Keep records that are sorted by their first field, to be read back in ranges."""
        if self._folder is None:
            self._held[key] = records
        else:
            (self._folder / _file(key, "records")).write_bytes(records.tobytes())

    def get_range(self, key: Key, dtype: np.dtype[Any], low: int, high: int) -> NDArray[Any]:
        """The records whose first field is in [low, high), reading no others."""
        if self._folder is None:
            records: NDArray[Any] = self._held[key]
            start, stop = (bisect.bisect_left(records, n, key=lambda r: r[0]) for n in (low, high))
            return records[start:stop]
        with (self._folder / _file(key, "records")).open("rb") as file:

            def read(start: int, count: int = 1) -> NDArray[Any]:
                file.seek(start * dtype.itemsize)
                return np.frombuffer(file.read(count * dtype.itemsize), dtype)

            places = range(file.seek(0, 2) // dtype.itemsize)
            start, stop = (
                bisect.bisect_left(places, n, key=lambda i: read(i)[0][0]) for n in (low, high)
            )
            return read(start, stop - start)
