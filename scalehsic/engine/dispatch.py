"""Where each block runs: in this thread, on this process's threads, or on a cluster."""

import sys
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

from upath import UPath

from scalehsic import files
from scalehsic.engine.call import Call
from scalehsic.engine.runtime import Runtime
from scalehsic.engine.threads import default_threads, one_blas_thread, ordered_map

if TYPE_CHECKING:
    from scalehsic.engine.clusters.remote import Cluster

START = 3.0  # seconds lost to starting workers on this machine, and to their imports
_CAUTION = 2.5  # how many times too long a job's own estimate may be


class Dispatcher:
    """One job's choice of where to run. Workers are started only when a block needs them."""

    def __init__(self, runtime: Runtime, call: Call) -> None:
        self.runtime, self.call, self.client = runtime, call, runtime.client
        if self.client is None and runtime.workers is None and runtime.cluster is None:
            self.client = _active_client()
        self.elsewhere = bool(self.client or runtime.cluster)  # perhaps on other machines
        self.remote = self.elsewhere or (runtime.workers or 1) > 1  # in other processes
        self.expected = 0.0  # core-seconds that the job has announced

    @cached_property
    def cluster(self) -> "Cluster":
        from scalehsic.engine.clusters.connect import connect

        lifetime = self.runtime.lifetime
        if self.client is not None:
            return connect(self.runtime, self.client)
        lifetime.cluster = lifetime.cluster or connect(self.runtime)
        return lifetime.cluster

    def visible(self, folder: UPath) -> UPath:
        """The folder, once it is known that workers elsewhere see it and not one of their own."""
        if self.elsewhere and files.is_local(folder):
            self.cluster.check_sees(files.make_folder(folder))
        return folder

    def map(self, function: Callable[[Any], Any], keys: Sequence[Any], done: int) -> Generator[Any]:
        """The results for all but the first `done` keys, in order."""
        one_blas_thread.apply()
        count = len(keys)
        if self.remote and not self.elsewhere:  # a cluster's driver may be too small for any block
            done = yield from self._until_workers_pay(function, keys, done)
        if done == count:
            return
        left = (keys[i] for i in range(done, count))
        if self.remote:
            yield from self.cluster.map(function, left, count - done, self.call)
        elif count - done == 1 or self.runtime.workers == 1 or self.runtime.memory:
            yield from map(function, left)
        else:
            yield from ordered_map(function, left, default_threads())

    def _until_workers_pay(
        self, function: Callable[[Any], Any], keys: Sequence[Any], first: int
    ) -> Generator[Any, None, int]:
        """Run blocks here while starting workers would cost more than it saves. Gives the count."""
        lifetime, ahead = self.runtime.lifetime, 0.0
        saving = 1 - 1 / (self.runtime.workers or 1)
        for done in range(first, len(keys)):
            work = max(self.expected / _CAUTION, lifetime.seconds + ahead)
            if len(keys) - done > 1 and (lifetime.cluster or work * saving > START):
                return done
            began = time.perf_counter()
            result = function(keys[done])
            took = time.perf_counter() - began
            lifetime.seconds += took
            # A pass's first block may have had to load its loops, and so foretells nothing.
            ahead = took * (len(keys) - done - 1) if done > first else 0.0
            yield result
        return len(keys)


def _active_client() -> Any:
    if (distributed := sys.modules.get("distributed")) is None:
        return None
    with suppress(ValueError):
        distributed.get_worker()
        return None  # inside a task, waiting on other tasks could take the cluster's last thread
    with suppress(ValueError):
        return distributed.default_client()
