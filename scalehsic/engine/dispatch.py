"""Where each block runs: in this thread, on this process's threads, or on a cluster."""

import sys
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from upath import UPath

from scalehsic import files
from scalehsic.engine import limits
from scalehsic.engine.call import Call
from scalehsic.engine.journal import Checkpoints
from scalehsic.engine.progress import Progress, size
from scalehsic.engine.runtime import DEFAULT_MEMORY, INTERPRETER, Runtime, parse_memory
from scalehsic.engine.threads import one_blas_thread, unordered_map
from scalehsic.engine.tree import Node, State, Tree
from scalehsic.errors import log

if TYPE_CHECKING:
    from scalehsic.engine.clusters.remote import Cluster

START = 3.0  # seconds lost to starting workers on this machine, and to their imports
_CAUTION = 2.5  # how many times too long a job's own estimate may be


@dataclass
class Pass:
    """A function to run on each key, and the tree in which its results meet."""

    function: Callable[[Any], State]
    keys: Sequence[Any]
    tree: Tree
    checkpoints: Checkpoints
    progress: Progress

    def compute(self, block: int) -> Node:
        return Node(block, block + 1, files.retrying(self.function, self.keys[block]))

    def add(self, node: Node) -> None:
        self.tree.add(node)
        self.checkpoints.offer(self.tree)
        self.progress.advance()


class Dispatcher:
    """One job's choice of where to run. Workers are started only when a block needs them."""

    def __init__(self, runtime: Runtime, call: Call) -> None:
        self.runtime, self.call, self.client = runtime, call, runtime.client
        if self.client is None and runtime.workers is None and runtime.cluster is None:
            self.client = _active_client()
        self.elsewhere = bool(self.client or runtime.cluster)  # perhaps on other machines
        memory = runtime.memory or (self.client and self.cluster.memory())
        self.memory = parse_memory(memory or DEFAULT_MEMORY)  # of each worker
        self.workers = runtime.workers or 1  # processes to start on this machine
        if not self.elsewhere:
            self._keep_within(limits.allowed_memory())
        self.remote = self.elsewhere or self.workers > 1  # in other processes
        self.expected = 0.0  # core-seconds that the job has announced

    def _keep_within(self, allowed: int) -> None:
        """Use fewer workers before smaller blocks, since the blocks' size decides the last bits."""
        memory = min(self.memory, allowed)
        workers = max(1, min(self.workers, (allowed - INTERPRETER) // memory))
        if workers < self.workers or (self.runtime.memory and memory < self.memory):
            words = "This job is limited to %s, so it runs %s at a time, in %s each."
            log.warning(words, size(allowed), f"{workers} block{'s' * (workers > 1)}", size(memory))
        self.memory, self.workers = memory, workers

    @cached_property
    def cluster(self) -> "Cluster":
        from scalehsic.engine.clusters.connect import connect

        lifetime = self.runtime.lifetime
        if self.client is not None:
            return connect(self.runtime, client=self.client)
        lifetime.cluster = lifetime.cluster or connect(self.runtime, self.workers)
        return lifetime.cluster

    def visible(self, folder: UPath) -> UPath:
        """The folder, after checking that workers on other machines see the same one."""
        if self.elsewhere and files.is_local(folder):
            self.cluster.check_sees(files.make_folder(folder))
        return folder

    def run(self, work: Pass) -> None:
        """Run the blocks that the pass's tree lacks."""
        one_blas_thread.apply()
        if self.remote and not self.elsewhere:  # a cluster's driver may be too small for any block
            self._until_workers_pay(work)
        left = range(work.tree.done, len(work.keys))
        if self.remote and left:
            from scalehsic.engine.clusters.reduction import Reduction

            shared_disk = not self.elsewhere or self.runtime.workdir is not None
            Reduction(self.cluster, work, shared_disk, self.call).run()
        elif len(left) <= 1 or self.runtime.workers or self.runtime.memory:
            for block in left:
                work.add(work.compute(block))
        else:
            with closing(unordered_map(work.compute, left, self._threads())) as nodes:
                for node in nodes:
                    work.add(node)

    def _threads(self) -> int:
        """A thread for each core, or fewer if there is not the memory for them."""
        import psutil

        memory = min(psutil.virtual_memory().total, limits.allowed_memory())
        return max(1, min(limits.cores(), int(memory // self.memory)))

    def _until_workers_pay(self, work: Pass) -> None:
        """Run blocks here for as long as starting workers would cost more than it saves."""
        lifetime, ahead = self.runtime.lifetime, 0.0
        first, count, saving = work.tree.done, len(work.keys), 1 - 1 / self.workers
        for block in range(first, count):
            seconds = max(self.expected / _CAUTION, lifetime.seconds + ahead)
            if count - block > 1 and (lifetime.cluster or seconds * saving > START):
                return
            began = time.perf_counter()
            work.add(work.compute(block))
            took = time.perf_counter() - began
            lifetime.seconds += took
            # A pass's first block may have had to load its loops, and so foretells nothing.
            ahead = took * (count - block - 1) if block > first else 0.0


def _active_client() -> Any:
    if (distributed := sys.modules.get("distributed")) is None:
        return None
    with suppress(ValueError):
        distributed.get_worker()
        return None  # inside a task, waiting on other tasks could take the cluster's last thread
    with suppress(ValueError):
        return distributed.default_client()
