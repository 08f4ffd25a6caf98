"""One pass on a Dask cluster. Results stay on the workers and merge there.

The driver keeps a few tasks in flight for each worker, and hears of each as it finishes. Finished
neighbours are handed to a task that merges them, so a slow block holds up only the merges above it.
How blocks are grouped into tasks follows the timing, which changes no bit: see `engine.tree`.
"""

import queue
import time
from dataclasses import dataclass, replace
from typing import Any

import cloudpickle
import dask

from scalehsic.engine.call import Call
from scalehsic.engine.clusters.remote import Cluster
from scalehsic.engine.clusters.worker import Partial, merge_partials, run_blocks
from scalehsic.engine.dispatch import Pass
from scalehsic.engine.journal import SMALL
from scalehsic.files import unique

_AHEAD = 3  # tasks in flight for each thread
_FAN_IN = 16  # finished tasks that are worth a task to merge them


@dataclass
class Task:
    """A task that gives the results of the blocks from `start` up to `stop`."""

    start: int
    stop: int
    result: Any  # a future of a `Partial`, or the `Partial` itself
    submitted: float | None = None  # when, if the task runs blocks and does not merge
    is_checkpoint: bool = False


class Reduction:
    """Runs the blocks that a pass lacks, and leaves their total in its tree.

    The head is the task with the total of the first blocks. Every few seconds it is a checkpoint:
    it goes to files, or without a `shared_disk` to the driver. Dask can then forget how it was
    made, and does not start again from the first block when a worker is lost.
    """

    def __init__(self, cluster: Cluster, work: Pass, shared_disk: bool, call: Call) -> None:
        self.cluster, self.work, self.shared_disk, self.call = cluster, work, shared_disk, call
        self.name, self.count = unique(), len(work.keys)
        if shared_disk and work.tree.nbytes > SMALL:
            work.checkpoints.store(work.tree)
        self.head = Task(0, work.tree.done, Partial(work.tree))
        self.function: list[Any] = []  # as `Cluster.share` gives it
        self.next_block = self.head.stop
        self.submitted = self.in_flight = 0  # tasks that run blocks
        self.batch = 1  # blocks in a task: a power of two, so that its results merge into one
        self.largest_merge = 0  # in tasks, once the size of a result is known
        self.running: dict[Any, Task] = {}  # by Dask's key
        self.finished: dict[int, Task] = {}  # by first block, until a merge takes them
        self.news: queue.SimpleQueue[Any] = queue.SimpleQueue()  # the keys of tasks that end

    def run(self) -> None:
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"}):
            try:
                self.function = self.cluster.share(self.work.function)
                while self.head.stop < self.count:
                    self._finish(self.cluster.wait_for(self._next_key))
                    self._advance_head()
                self._fetch_head()
            finally:  # after an error, this cancels the tasks that have not begun
                for task in (self.head, *self.running.values(), *self.finished.values()):
                    if not isinstance(task.result, Partial):
                        task.result.release()

    def _submit_blocks(self) -> None:
        self.cluster.check_workers()
        threads, shares = self.cluster.threads, not isinstance(self.function[-1], bytes)
        window = _AHEAD * max(2, len(threads))
        while self.in_flight < window and (start := self.next_block) < self.count:
            size = self.batch
            while size > 1 and (start % size or size * window > self.count - start):
                size //= 2  # tasks shrink towards the end, so that the workers finish together
            keys = cloudpickle.dumps([self.work.keys[k] for k in range(start, start + size)])
            options: dict[str, Any] = {"key": (f"blocks-{self.name}", start), "priority": -start}
            if self.submitted < 2 * len(threads) and shares:
                # Dask would send the first tasks to the one worker that has the shared values.
                options["workers"] = threads[self.submitted % len(threads)]
                options["allow_other_workers"] = True
            empty = replace(self.work.tree, nodes=[])
            future = self.cluster.client.submit(
                run_blocks, self.name, empty, start, keys, *self.function, **options
            )
            self._watch(Task(start, start + size, future, time.monotonic()))
            self.next_block += size
            self.submitted += 1
            self.in_flight += 1

    def _watch(self, task: Task) -> Task:
        news = self.news
        self.running[task.result.key] = task
        task.result.add_done_callback(lambda future: news.put(future.key))
        return task

    def _next_key(self, timeout: float) -> Any:
        """The key of a task that has finished. Workers that come meanwhile get work at once."""
        self._submit_blocks()
        try:
            return self.news.get(timeout=timeout)
        except queue.Empty:
            return None

    def _finish(self, key: Any) -> None:
        """Take note of a task that has ended, and merge its result if its neighbours are there."""
        if self.running[key].result.status in ("error", "cancelled"):
            # The error of the first block that has one, as in a single process.
            for each in sorted(self.running.values(), key=lambda task: task.start):
                self.cluster.fetch(each.result)
        task = self.running.pop(key)
        if task.submitted is not None:
            self.in_flight -= 1
            self.work.progress.advance(task.stop - task.start)
            self._adjust_batch(task.stop - task.start, time.monotonic() - task.submitted)
            self.largest_merge = self.largest_merge or self._largest_merge(key)
        if task is not self.head:
            self.finished[task.start] = task
            self._merge_neighbours(task)
        elif task.is_checkpoint:
            self._fetch_head()

    def _adjust_batch(self, blocks: int, latency: float) -> None:
        """Each task costs the driver milliseconds and sends a result, so aim at some 20 a second.

        Longer tasks would lose more work when the job is killed.
        """
        wanted = _AHEAD * min(20.0, max(0.3, len(self.cluster.threads) / 16))
        if latency < wanted / 2:
            self.batch = max(self.batch, 2 * blocks)
        elif latency > 2 * wanted:
            self.batch = max(1, blocks // 2)

    def _largest_merge(self, key: Any) -> int:
        """How many results like this task's a worker may hold at once."""
        size = self.cluster.client.nbytes([key], summary=False)[key] if self.count > 2 else 0
        return int(max(2, min(self.work.checkpoints.room / max(size, 1), 1024)))

    def _finished_from(self, start: int, stop: int) -> list[Task]:
        """The unbroken run of finished tasks from block `start`, up to block `stop` at most."""
        tasks = []
        while start < stop and start in self.finished:
            tasks.append(self.finished[start])
            start = tasks[-1].stop
        return tasks

    def _merge_neighbours(self, task: Task) -> None:
        """Merge the smallest whole branch above the task that has enough tasks in it."""
        width = task.stop - task.start
        while width < self.count:
            width = 1 << width.bit_length()
            start = task.start // width * width
            stop = min(start + width, self.count)
            tasks = self._finished_from(start, stop)
            if not tasks or tasks[-1].stop < stop:
                return
            if len(tasks) >= min(_FAN_IN, self.largest_merge):
                self._merge(tasks)
                return

    def _advance_head(self) -> None:
        """Have the head take in the tasks that follow it, if there is reason to."""
        if getattr(self.head.result, "key", None) in self.running:
            return
        tasks = self._finished_from(self.head.stop, self.count)
        if not tasks:
            return
        checkpoints = self.work.checkpoints
        complete, due = tasks[-1].stop == self.count, checkpoints.due
        if complete and len(tasks) == 1 and not self.head.stop:
            self.head = tasks[0]
        elif complete or due or len(tasks) >= min(2 * _FAN_IN, self.largest_merge):
            tasks = [self.head, *tasks[: self.largest_merge]]
            # The head holds a result for each level of the tree, which may be too many.
            crowded = self.shared_disk and self.largest_merge < self.count.bit_length()
            last = tasks[-1].stop == self.count
            self.head = self._merge(tasks, checkpoints.begun if last else due or crowded)

    def _merge(self, tasks: list[Task], checkpoint: bool = False) -> Task:
        start, stop = tasks[0].start, tasks[-1].stop
        stem = self.work.checkpoints.stem if checkpoint and self.shared_disk else None
        for task in tasks:
            self.finished.pop(task.start, None)
        partials, key = [task.result for task in tasks], f"merge-{unique()}"
        future = self.cluster.client.submit(merge_partials, stem, *partials, key=key, priority=1)
        return self._watch(Task(start, stop, future, is_checkpoint=checkpoint))

    def _fetch_head(self) -> None:
        began = time.monotonic()
        self.head.result = found = self.cluster.fetch(self.head.result)
        self.work.tree, self.call.worker_peak = found.tree, max(self.call.worker_peak, found.peak)
        if self.head.is_checkpoint:
            seconds = found.seconds if self.shared_disk else time.monotonic() - began
            self.work.checkpoints.stored(found.tree, seconds)
