"""A job: pure functions over keyed blocks."""

import atexit
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, Self

import numpy as np
from upath import UPath

from scalehsic.engine.runtime import DEFAULT_MEMORY, Runtime, budget, parse_memory
from scalehsic.engine.threads import default_threads, one_blas_thread, ordered_map

State = dict[str, Any]


def add(total: State, part: State) -> State:
    for name, value in part.items():
        total[name] = total[name] + value if name in total else value
    return total


@cache
def _temporary() -> UPath:
    path = tempfile.mkdtemp(prefix="scalehsic-")
    atexit.register(shutil.rmtree, path, ignore_errors=True)
    return UPath(path)


class Job:
    local = True

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.memory = parse_memory(runtime.memory) if runtime.memory else DEFAULT_MEMORY
        self.budget = budget(self.memory)
        self.device = runtime.device

    def __enter__(self) -> Self:
        one_blas_thread.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        one_blas_thread.__exit__()

    def open(self, data: Mapping[str, Any], align: Any = None) -> list[Any]:
        from scalehsic.data.align import match_rows
        from scalehsic.data.open import as_source

        sources = [as_source(v, k, _temporary(), self.budget) for k, v in data.items()]
        return match_rows(sources, align)

    def expect(self, seconds: float, **details: Any) -> None:
        pass

    def _map(self, function: Callable[[Any], Any], keys: Sequence[Any]) -> Iterator[Any]:
        if len(keys) < 2 or self.runtime.workers == 1:
            return map(function, keys)
        return ordered_map(function, keys, default_threads())

    def fold(
        self,
        label: str,
        function: Callable[[Any], State],
        keys: Sequence[Any],
        merge: Callable[[State, State], State] = add,
        start: State | None = None,
    ) -> State:
        total = start
        for part in self._map(function, keys):
            total = part if total is None else merge(total, part)
        return total or {}

    def collect(
        self, label: str, function: Callable[[Any], State], keys: Sequence[Any]
    ) -> list[State]:
        return list(self._map(function, keys))

    def run(self, label: str, function: Callable[[Any], object], keys: Sequence[Any]) -> None:
        for _ in self._map(function, keys):
            pass

    def array(self, name: str, shape: Sequence[int], dtype: Any, chunks: Sequence[int]) -> Any:
        return np.zeros(shape, dtype)

    def folder(self, name: str) -> UPath:
        return UPath(tempfile.mkdtemp(dir=str(_temporary())))

    @contextmanager
    def output(self, out: Any) -> Iterator[UPath]:
        folder = self.folder("out") if out is None else UPath(out)
        folder.mkdir(parents=True, exist_ok=True)
        yield folder


def start(runtime: Runtime | None) -> Job:
    return Job(runtime or Runtime())
