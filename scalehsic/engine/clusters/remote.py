"""A Dask cluster as the driver sees it: sending it values, and waiting for it."""

import asyncio
import hashlib
import threading
import time
from collections.abc import Callable
from concurrent import futures
from contextlib import ExitStack
from pathlib import Path
from pickle import PickleBuffer
from typing import Any

import cloudpickle
import numpy as np
from distributed import KilledWorker
from upath import UPath

from scalehsic.engine.clusters.worker import hold
from scalehsic.engine.progress import duration
from scalehsic.errors import InputError, RunError, log
from scalehsic.files import unique

_INLINE = 2**15  # bytes of pickled function that may travel with every task
_SEPARATE = 2**21  # bytes from which an array travels apart from its function, for later passes
_PAUSE = 0.8  # the share of its memory at which Dask pauses a worker
_PATIENCE = 30  # seconds without a worker before the log says so


class Cluster:
    """A Dask client, and for workers that we started, the means to replace and to stop them.

    A pass fails after `wait` seconds without any worker, with `why_idle` in its message.
    `replace_lost` is called about once a second while blocks run.
    """

    def __init__(
        self,
        client: Any,
        wait: float,
        replace_lost: Callable[[], None] = lambda: None,
        why_idle: Callable[[], str] = lambda: "Check that they run and can reach the scheduler.",
    ) -> None:
        self.client, self.wait = client, wait
        self.replace_lost, self.why_idle = replace_lost, why_idle
        self.exits = ExitStack()
        self.threads: list[str] = []  # the address of each thread's worker
        self._looked = 0.0
        self._shared: dict[str, Any] = {}  # the futures of the values that the last pass used

    def close(self) -> None:
        self._shared = {}
        self.exits.close()

    def memory(self) -> int | None:
        """The least memory that any worker has for each of its threads."""
        workers = self.client.scheduler_info(n_workers=-1)["workers"].values()
        limits = [w["memory_limit"] // w["nthreads"] for w in workers if w["memory_limit"]]
        return int(_PAUSE * min(limits)) if limits else None

    def call(self, function: Callable[[], Any]) -> Any:
        """What the function gives on any one worker."""
        return self.fetch(self.client.submit(function, pure=False))

    def check_sees(self, folder: UPath) -> None:
        probe = Path(folder.path, f".probe-{unique()}")
        probe.touch()
        try:
            if not self.call(probe.exists):
                raise InputError(
                    f"The workers cannot see {folder}. Put workdir and the output on a file "
                    "system that they share, or in S3."
                )
        finally:
            probe.unlink()

    def share(self, function: Callable[..., Any]) -> list[Any]:
        """The function's pickle and its large arrays, as arguments for tasks.

        Whatever is large becomes a future, which the driver sends once and the workers then copy
        from each other. An array that the previous pass used too is not sent again.
        """
        arrays: list[memoryview] = []

        def keep_inside(buffer: PickleBuffer) -> bool:
            if buffer.raw().nbytes >= _SEPARATE:
                arrays.append(buffer.raw())
            return buffer.raw().nbytes < _SEPARATE

        pickled = cloudpickle.dumps(function, protocol=5, buffer_callback=keep_inside)
        earlier, self._shared = self._shared, {}

        def send(content: Any) -> Any:
            key, array = hashlib.sha256(content).hexdigest(), np.frombuffer(content, np.uint8)
            if self.client.scheduler.address.startswith("inproc"):  # which would copy nothing
                array = array.copy()
            # A task and not `scatter`, whose data is lost with the workers that hold it.
            known = (self._shared | earlier).get(key)
            self._shared[key] = known or self.client.submit(hold, array, key=f"shared-{unique()}")
            return self._shared[key]

        return [send(pickled) if len(pickled) > _INLINE else pickled, *map(send, arrays)]

    def fetch(self, future: Any) -> Any:
        """The future's result. If that was lost with its worker, this waits for another worker."""
        done = threading.Event()

        async def gather() -> Any:
            return await self.client.gather(future, asynchronous=True)

        future.add_done_callback(lambda _: done.set())
        self.wait_for(done.wait)  # a gather that is given up before then logs an error
        fetching = asyncio.run_coroutine_threadsafe(gather(), self.client.loop.asyncio_loop)
        try:
            self.wait_for(lambda seconds: futures.wait([fetching], seconds).done)
            return fetching.result()
        except KilledWorker:
            raise RunError(
                "One block keeps killing its worker, most likely for lack of memory. Give the "
                "workers more, or set memory lower so that blocks are smaller."
            ) from None
        except futures.CancelledError:
            raise RunError("The connection to the Dask scheduler was lost.") from None
        finally:
            fetching.cancel()

    def wait_for(self, attempt: Callable[[float], Any]) -> Any:
        """Call `attempt` with a timeout until it gives something, and look after the workers."""
        busy, told = time.monotonic(), False
        while not (found := attempt(1.0)):
            self.check_workers()
            busy = time.monotonic() if self.threads else busy
            idle = time.monotonic() - busy
            if idle > self.wait:
                raise RunError(f"No worker came in {duration(self.wait)}. {self.why_idle()}")
            if idle > _PATIENCE and not told:
                told = True
                log.info("Waiting for workers. %s", self.why_idle())
        return found

    def check_workers(self) -> None:
        if time.monotonic() - self._looked > 1:
            self.replace_lost()
            counts = self.client.nthreads()
            self.threads = [worker for worker, count in counts.items() for _ in range(count)]
            self._looked = time.monotonic()
