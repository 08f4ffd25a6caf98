"""Running blocks on a Dask cluster, through a bounded window and in key order."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent import futures
from contextlib import ExitStack, closing, suppress
from itertools import islice, takewhile
from pathlib import Path
from typing import Any

import cloudpickle
from dask.sizeof import sizeof
from distributed import KilledWorker
from upath import UPath

from scalehsic.engine.call import Call
from scalehsic.engine.clusters.worker import run_blocks
from scalehsic.engine.progress import duration
from scalehsic.errors import InputError, RunError, log
from scalehsic.files import unique

_INLINE = 2**15  # bytes of pickled function that may travel with every block
_AHEAD = 3  # tasks submitted for each thread
_RESULTS = 2**24  # bytes that one task may bring back, unless a single block's result is larger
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
        self.threads, self.looked = 0, 0.0

    def close(self) -> None:
        self.exits.close()

    def memory(self) -> int | None:
        """The least memory that any worker has for each of its threads."""
        workers = self.client.scheduler_info(n_workers=-1)["workers"].values()
        limits = [w["memory_limit"] // w["nthreads"] for w in workers if w["memory_limit"]]
        return int(_PAUSE * min(limits)) if limits else None

    def call(self, function: Callable[[], Any]) -> Any:
        """What the function gives on any one worker."""
        with closing(self.map(lambda _: function(), [None], 1, Call())) as results:
            return next(results)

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

    def map(
        self, function: Callable[[Any], Any], keys: Iterable[Any], count: int, call: Call
    ) -> Generator[Any]:
        """The function's result for each of `count` keys, in order, with few tasks in flight."""
        name, pickled = f"scalehsic-{unique()}", cloudpickle.dumps(function)
        if len(pickled) > _INLINE:
            self.client.set_metadata([name], pickled)
            pickled = None
        keys, size, left = iter(keys), 1, count
        window: deque[Any] = deque()
        try:
            while True:
                self._check_workers()
                slots = _AHEAD * max(2, self.threads)
                size = max(1, min(size, count // slots))  # so that every worker gets several
                batches = [list(islice(keys, size)) for _ in range(slots - len(window))]
                if batches := [batch for batch in batches if batch]:
                    window += self.client.map(
                        run_blocks,
                        [cloudpickle.dumps(batch) for batch in batches],
                        [name] * len(batches),
                        [pickled] * len(batches),
                        key=[(name, left, number) for number in range(len(batches))],
                        priority=left,
                    )
                    left -= sum(map(len, batches))
                if not window:
                    return
                for results, seconds, peak in self._next_results(window):
                    call.worker_peak = max(call.worker_peak, peak)
                    size = min(2 * size, self._batch_size(seconds, sizeof(results[0])))
                    yield from results
        except KilledWorker:
            raise RunError(
                "One block keeps killing its worker, most likely for lack of memory. Give the "
                "workers more, or set memory lower so that blocks are smaller."
            ) from None
        except futures.CancelledError:
            raise RunError("The connection to the Dask scheduler was lost.") from None
        finally:
            window.clear()
            if pickled is None:
                with suppress(Exception):  # the scheduler may be what failed
                    self.client.set_metadata([name], None)

    def _batch_size(self, seconds: float, result: int) -> int:
        """How many blocks share a Dask task, if each takes `seconds` and gives `result` bytes.

        The driver can handle only some 200 tasks a second, so it aims at 100 from all the threads.
        """
        wanted = min(10.0, max(0.1, self.threads / 100))
        return int(min(wanted / max(seconds, 1e-3), _RESULTS / max(result, 1)))

    def _next_results(self, window: deque[Any]) -> list[Any]:
        # Fetch together what is ready, but not so much that it fills the driver's memory.
        ready = list(islice(takewhile(lambda f: f.done(), window), 2 if self.threads < 50 else 8))

        async def fetch() -> Any:
            return await self.client.gather(ready or [window[0]], asynchronous=True)

        # Not a blocking gather: a result lost with its worker needs a new worker to come back.
        fetching = asyncio.run_coroutine_threadsafe(fetch(), self.client.loop.asyncio_loop)
        busy, told = time.monotonic(), False
        try:
            while not futures.wait([fetching], timeout=1).done:
                self._check_workers()
                busy = time.monotonic() if self.threads else busy
                idle = time.monotonic() - busy
                if idle > self.wait:
                    raise RunError(f"No worker came in {duration(self.wait)}. {self.why_idle()}")
                if idle > _PATIENCE and not told:
                    told = True
                    log.info("Waiting for workers. %s", self.why_idle())
        finally:
            fetching.cancel()
        results: list[Any] = fetching.result()
        for _ in results:
            window.popleft()
        return results

    def _check_workers(self) -> None:
        if time.monotonic() - self.looked > 1:
            self.replace_lost()
            self.threads, self.looked = sum(self.client.nthreads().values()), time.monotonic()
