"""The worker's side: running a block, and the process that a local cluster starts."""

import asyncio
import logging
import os
import pickle
import signal
import sys
import threading
import time
from functools import lru_cache
from typing import Any

import distributed
from distributed.utils import sync

from scalehsic.engine.call import peak_memory
from scalehsic.engine.threads import one_blas_thread

LOOPBACK = "127.0.0.1"


@lru_cache(maxsize=1)
def _function(name: str, pickled: bytes | None) -> Any:
    if pickled is None:  # too large to come with every block, so it waits on the scheduler
        worker: Any = distributed.get_worker()
        pickled = sync(worker.loop, worker.scheduler.get_metadata, keys=[name], default=None)
    return pickle.loads(pickled or b"")


def run_blocks(keys: bytes, name: str, pickled: bytes | None) -> tuple[list[Any], float, int]:
    """The results for some keys, the seconds that each took, and this worker's peak memory."""
    function, began = _function(name, pickled), time.perf_counter()
    with one_blas_thread:
        results = [function(key) for key in pickle.loads(keys)]
    return results, (time.perf_counter() - began) / len(results), peak_memory()


def _follow_driver() -> None:
    """The pipe closes when the driver ends, even by kill -9."""
    sys.stdin.buffer.read()
    os._exit(0)


async def _serve(address: str, security: Any, folder: str) -> None:
    async with distributed.Worker(
        address,
        security=security,
        host=LOOPBACK,
        protocol="tls",
        dashboard=False,
        dashboard_address=f"{LOOPBACK}:0",
        nthreads=1,
        memory_limit=0,  # blocks are planned to fit, and a paused worker would stall the job
        local_directory=folder,
    ) as worker:
        await worker.finished()


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the driver decides what Ctrl-C means
    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # errors travel to the driver
    try:
        sys.path[:], *arguments = pickle.load(sys.stdin.buffer)
    except EOFError:
        return
    threading.Thread(target=_follow_driver, daemon=True).start()
    asyncio.run(_serve(*arguments))
    os._exit(0)
