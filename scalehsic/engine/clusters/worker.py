"""The worker's side: the tasks that it runs, and the process that a local cluster starts."""

import asyncio
import copy
import logging
import os
import pickle
import signal
import sys
import threading
import time
from dataclasses import replace
from typing import Any

import distributed
import numpy as np
from upath import UPath

from scalehsic.engine.call import peak_memory
from scalehsic.engine.threads import one_blas_thread
from scalehsic.engine.tree import Node, Tree
from scalehsic.files import retrying

LOOPBACK = "127.0.0.1"
_unpickled: dict[str, Any] = {}  # the function of the latest pass, by that pass's name


class Partial:
    """What a task gives: part of a pass's tree, and what is known of its cost."""

    def __init__(self, tree: Tree, peak: int = 0, seconds: float = 0.0) -> None:
        self.tree = tree
        self.peak = peak  # the most memory that any of its workers has had
        self.seconds = seconds  # spent on storing it

    def __sizeof__(self) -> int:
        """Dask asks this, to run each merge where most of its bytes already are."""
        return self.tree.nbytes


def hold(value: Any) -> Any:
    return value


def run_blocks(
    name: str, empty: Tree, first: int, keys: bytes, pickled: Any, *arrays: Any
) -> Partial:
    """Run the function that `Cluster.share` sent on some keys, from block number `first`."""
    if (function := _unpickled.get(name)) is None:
        _unpickled.clear()
        writable = [np.require(array, requirements="W") for array in arrays]  # as numba wants
        function = _unpickled[name] = pickle.loads(pickled, buffers=writable)
    tree = replace(empty, nodes=[])
    with one_blas_thread:
        for block, key in enumerate(pickle.loads(keys), first):
            tree.add(Node(block, block + 1, retrying(function, key)))
    return Partial(tree, peak_memory())


def merge_partials(stem: UPath | None, *partials: Partial) -> Partial:
    """Merge parts of a tree, and with a `stem` store the outcome."""
    tree = replace(partials[0].tree, nodes=[])
    with one_blas_thread:
        for partial in partials:
            for node in partial.tree.nodes:
                tree.add(copy.deepcopy(node))  # a merge may change it, and a task may run twice
    began = time.monotonic()
    if stem is not None:
        tree.store(stem)
    peak = max(peak_memory(), *(partial.peak for partial in partials))
    return Partial(tree, peak, time.monotonic() - began)


def _follow_driver() -> None:
    """The pipe closes when the driver ends, even by kill -9."""
    sys.stdin.buffer.read()
    os._exit(0)


async def serve(address: str, security: Any, folder: str) -> None:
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
    asyncio.run(serve(*arguments))
    os._exit(0)
