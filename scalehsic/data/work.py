"""What a job lends to the copying of its inputs: a folder, memory and workers."""

from __future__ import annotations

import ctypes
import io
import json
import pickle
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from scalehsic.errors import InputError
from scalehsic.files import is_local, make_folder, temporary

if TYPE_CHECKING:
    from upath import UPath

BUDGET = 2**29  # bytes of working memory for a copy that is made outside a job
_SENT = 2**25  # bytes. An input that pickles to more holds its data, and is copied where it is.

Key = TypeVar("Key")
Result = TypeVar("Result")
# Runs a pass with a label, and gives each key's result in order.
Spread = Callable[[str, Callable[[Any], dict[str, Any]], Sequence[Any]], list[dict[str, Any]]]


class Changed(InputError):
    """A file has changed since it was opened, or a worker has another file at its path."""

    @classmethod
    def file(cls, name: str) -> Changed:
        return cls(f"{name} changed after it was opened. Open it again.")


@dataclass(frozen=True)
class Work:
    budget: int = BUDGET  # bytes for one task
    workdir: Callable[[], UPath] = temporary  # makes sure that every worker sees it
    spread: Spread | None = None  # Without it, every task runs here.

    def copies(self) -> UPath:
        """The folder in which copies are kept for later jobs."""
        return make_folder(self.workdir() / "ingested")

    @contextmanager
    def copying(self) -> Iterator[UPath]:
        """The folder of copies, locked against other jobs if it is on a disk."""
        from filelock import FileLock

        folder = self.copies()
        lock = (
            FileLock(f"{folder.path}/.lock", is_singleton=True)
            if is_local(folder)
            else nullcontext()
        )
        with lock:
            yield folder
        release_memory()

    def map(
        self, label: str, function: Callable[[Key], Result], keys: Sequence[Key]
    ) -> list[Result]:
        """`function` of each key, on the workers if they can reach what it reads, or else here.

        A result is an array, or plain values.
        """
        if self.spread is None or len(keys) < 2 or not _can_travel(function):
            return list(map(function, keys))
        states = self.spread(label, partial(_if_unchanged, function), keys)
        pairs = zip(states, keys, strict=True)
        return [_result(state) if state else function(key) for state, key in pairs]


def _if_unchanged(function: Callable[[Any], Any], key: Any) -> dict[str, Any]:
    """A task's result, or nothing if this worker lacks the file. The driver then does the task."""
    try:
        result = function(key)
    except (Changed, FileNotFoundError):
        return {}
    finally:
        release_memory()
    return {"array": result} if hasattr(result, "dtype") else {"json": json.dumps(result)}


def release_memory() -> None:
    """Give the system the freed memory that Arrow and the C library keep for each thread."""
    if arrow := sys.modules.get("pyarrow"):
        arrow.default_memory_pool().release_unused()
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def _result(state: dict[str, Any]) -> Any:
    return state["array"] if "array" in state else json.loads(str(state["json"]))


def _can_travel(function: object) -> bool:
    """Whether a function holds no open file, no large array and no result that lies on a worker."""
    import cloudpickle

    class Limit(io.RawIOBase):
        size = 0

        def write(self, data: Any) -> int:
            self.size += memoryview(data).nbytes
            if self.size > _SENT:
                raise pickle.PicklingError
            return 0

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, value: object) -> Any:
            if type(value).__name__ == "Future":
                raise pickle.PicklingError
            return super().reducer_override(value)

    try:
        Pickler(Limit(), protocol=5).dump(function)
    except Exception:  # each library refuses in a way of its own
        return False
    return True
