"""A job: pure functions over keyed blocks, merged in a fixed order and checkpointed on the way."""

import logging
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from functools import partial
from typing import Any, Self

import numpy as np
from upath import UPath

from scalehsic import files
from scalehsic.data.align import match_rows
from scalehsic.data.open import as_source, opened
from scalehsic.data.source import Source, remarks_on
from scalehsic.data.store import resumable_array
from scalehsic.data.work import Work, release_memory
from scalehsic.engine.call import Call, Cost, Planned, Tally, current
from scalehsic.engine.dispatch import Dispatcher, Pass
from scalehsic.engine.guards import refuse_loss, refuse_overlap
from scalehsic.engine.output import Output
from scalehsic.engine.progress import Progress, duration
from scalehsic.engine.runtime import Runtime, budget
from scalehsic.engine.scratch import Scratch
from scalehsic.engine.threads import one_blas_thread
from scalehsic.engine.tree import Merge, Tree
from scalehsic.engine.tree import State as State
from scalehsic.errors import InputError, log

_SENT = 2**20  # cells. Workers are sent data up to this size, and read larger data from a store.
_LONG = 60.0  # seconds that are worth announcing
_BRIEF = 0.05  # seconds, in which a pass frees too little memory to matter
_WAITING = 1 / 16  # of the budget may be taken by results that wait to be merged


def add(total: State, part: State) -> State:
    """The usual way to merge blocks' results: add their entries by name."""
    for name, value in part.items():
        total[name] = total[name] + value if name in total else value
    return total


def _quietly(function: Callable[[Any], object], key: Any) -> State:
    function(key)
    return {}


def _numbered(function: Callable[[Any], State], item: tuple[int, Any]) -> State:
    """A block's result under names that no other block has, so that adding keeps them all."""
    return {f"{item[0]}:{name}": value for name, value in function(item[1]).items()}


class Job:
    """The engine, as one call of a task sees it.

    A resumed job runs the task's code from the top and skips the blocks that are done. So that
    code must be deterministic, and each scratch array must be written by one pass only.
    """

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime = runtime.settled()
        self.call = current.get() or Call(repeatable=False)
        self.dispatcher = Dispatcher(runtime, self.call)
        self.remote = self.dispatcher.remote
        self.device = runtime.device
        self.budget = budget(self.dispatcher.memory)
        self._exits = ExitStack()
        self._scratch = Scratch(self.dispatcher, self.budget, self._exits)
        self.local = not self.remote and not self._scratch.checkpointing
        self._stamps: list[tuple[Source, str]] = []
        self._unresumable = 0  # open outputs that a resumed job would not find, nor their blocks

    def __enter__(self) -> Self:
        with ExitStack() as entered:
            entered.enter_context(one_blas_thread)
            entered.enter_context(self.runtime)
            if self.device == "gpu":
                from scalehsic.native.gpu import task_memory

                there = self.dispatcher.cluster.call(task_memory) if self.remote else task_memory()
                self.budget = self._scratch.budget = min(self.budget, there)
            self._exits.push(entered.pop_all())
        return self

    def __exit__(self, kind: Any, error: BaseException | None, _: object) -> None:
        with self._exits:
            if error is None:
                self._check_inputs()
            self._scratch.close(error)

    def open(self, data: Mapping[str, Any], align: Any = None) -> list[Source]:
        """The inputs as sources with matching rows, which every worker can read."""
        return [self.shared(source) for source in self.match(data, align)]

    def match(self, data: Mapping[str, Any], align: Any = None) -> list[Source]:
        """The inputs as sources with matching rows, each still a view of its whole table."""
        sources = []
        for name, value in data.items():
            self.call.inputs[name] = given = opened(value, name)
            sources.append(source := self.peek(given, name))
            if source.origin and not source.in_memory:
                self._stamps.append((source, source.fingerprint()))
        sources = match_rows(sources, align, self.lend())
        self.call.remarks += [r for r in remarks_on(sources) if r not in self.call.remarks]
        return sources

    def peek(self, given: Source, name: str) -> Source:
        """An input, copied if it needs to be, before its rows are matched with any other's."""
        return as_source(given, name, self.lend())

    def lend(self) -> Work:
        """The folder, memory and workers for copying inputs."""
        workdir = (
            self._scratch.workdir if self.call.copies is None else partial(UPath, self.call.copies)
        )
        return Work(self.budget, lambda: self.dispatcher.visible(workdir()), self._aside)

    def _aside(
        self, label: str, function: Callable[[Any], State], keys: Sequence[Any]
    ) -> list[State]:
        """A pass that copies an input. A resumed job may skip it, so it has no checkpoints."""
        own, self._scratch = self._scratch, Scratch(self.dispatcher, self.budget, self._exits)
        self._scratch.checkpointing = False
        try:
            return self.collect(label, function, keys)
        finally:
            self._scratch.close(None)
            self._scratch = own

    def expect(self, seconds: float, **details: Any) -> None:
        """Announce the heavy pass, in core-seconds and the other fields of `Cost`."""
        cost = Cost(seconds, **details)
        if self.call.dry_run:
            raise Planned(cost)
        self.dispatcher.expected = seconds
        if seconds > _LONG:
            level = logging.WARNING if seconds > 60 * _LONG else logging.INFO
            how = f" ({cost.method})" if cost.method else ""
            facts = {"facts": asdict(cost)}
            log.log(level, "Expect about %s on one core%s.", duration(seconds), how, extra=facts)

    def require(self, needed: float, what: str) -> None:
        """Raise unless `what` can have `needed` bytes.

        The answer never depends on memory, so too little is an error and not a lower rank.
        """
        if needed > self.budget:
            raise InputError(
                f"{what} needs {needed / 1e6:,.0f} MB of working memory, and the memory setting "
                f"leaves {self.budget / 1e6:,.0f} MB. Raise memory, or choose a method with a "
                "lower rank."
            )

    def fits_in_memory(self, size: float, share: float = 0.25, gathered: bool = False) -> bool:
        """Whether `size` bytes that blocks write may stay in memory, or must go to a disk.

        They may if they take at most this `share` of the budget, and only this run of this process
        will read them. Say `gathered` if the blocks return them, which makes that so.
        """
        return (gathered or self.local) and size <= share * self.budget

    def fold(
        self,
        label: str,
        function: Callable[[Any], State],
        keys: Sequence[Any],
        merge: Merge = add,
    ) -> State:
        """One pass: the total of `function` over the keys. Neither timing nor workers change a bit.

        `label` names the pass in logs and in the provenance. Workers are sent `function` pickled.
        `merge` is given the totals of two neighbouring runs of keys, and may change them in place.
        """
        tree = Tree(len(keys), merge)
        began, count = time.perf_counter(), len(keys)
        checkpoints = self._scratch.checkpoints(
            label, not self._unresumable, self.budget * _WAITING
        )
        checkpoints.restore(tree)
        if 0 < (done := tree.done) < count:
            log.info("%s: carrying on from block %s of %s", label, f"{done:,}", f"{count:,}")
        with Progress(label, count, done) as progress:
            self.dispatcher.run(work := Pass(function, keys, tree, checkpoints, progress))
        total = checkpoints.finish(work.tree) if done < count else tree.total()
        tally = self.call.passes.setdefault(label, Tally())
        tally.blocks += count
        tally.resumed += done
        tally.seconds += (seconds := time.perf_counter() - began)
        if self.runtime.memory and seconds > _BRIEF:
            release_memory()  # or what each pass has freed adds up
        if checkpoints.journal:
            self.call.checkpoint_seconds = checkpoints.journal.seconds
        return total

    def collect(
        self, label: str, function: Callable[[Any], State], keys: Sequence[Any]
    ) -> list[State]:
        """A pass like `fold` that keeps each key's result, in order. They must be small."""
        states: list[State] = [{} for _ in keys]
        total = self.fold(label, partial(_numbered, function), list(enumerate(keys)))
        for entry, value in total.items():
            number, _, name = entry.partition(":")
            states[int(number)][name] = value
        return states

    def run(self, label: str, function: Callable[[Any], object], keys: Sequence[Any]) -> None:
        """A pass whose blocks give nothing. Each writes whole chunks, and is safe to repeat."""
        self.fold(label, partial(_quietly, function), keys)

    def array(
        self,
        name: str,
        shape: Sequence[int],
        dtype: Any,
        chunks: Sequence[int],
        compress: bool = False,
    ) -> Any:
        """Scratch that blocks read and write by slices: NumPy if that is enough, else zarr."""
        if self.fits_in_memory(math.prod(shape) * np.dtype(dtype).itemsize):
            return np.zeros(shape, dtype)
        lengths = tuple(map(int, shape))
        options: Any = {"compress": compress, "fill_value": 0}
        return resumable_array(self.folder(name), lengths, dtype, tuple(chunks), **options)

    def folder(self, name: str) -> UPath:
        """A new scratch folder, which a resumed job finds as it was left."""
        return files.make_folder(self._scratch.home / self._scratch.name(name))

    @contextmanager
    def output(self, out: Any, kind: str = "") -> Iterator[UPath]:
        """A folder to write a result in, which replaces `out` once it is whole.

        With no `out` it is a new folder that outlives the job. `kind` is that of the result, if
        it is not the name of the task that is running.
        """
        if out is not None:
            out = files.locate(out)
            refuse_overlap(out, self.call.origins)
            if self.runtime.workdir and f"{self._scratch.workdir()}/".startswith(f"{out}/"):
                raise InputError(f"workdir is inside the output {out}. Put it elsewhere.")
            step = self.call.step
            refuse_loss(out, kind or self.call.task, step.name if step else None)
        if out is None or self.call.dry_run:
            self._unresumable += 1
            workdir = self.dispatcher.visible(self._scratch.workdir())
            yield files.make_folder(workdir / "kept" / files.unique())
            self._unresumable -= 1
            if out is not None:
                raise Planned(None)
            return
        with Output(out, self._scratch.key) as output:
            if (
                self._scratch.checkpointing
                and not output.resumed
                and self._scratch.journal.inherited
            ):
                self._scratch.journal.forget()
            try:
                yield self.dispatcher.visible(output.staging)
                self._check_inputs()
                output.publish(self.call.provenance() if self.call.task else None)
            except BaseException as error:
                if not self._scratch.worth_keeping(error):
                    with suppress(OSError):
                        output.discard()
                raise

    def shared(self, source: Source) -> Source:
        """The source in a form that is cheap to send to workers."""
        if not (self.remote and source.in_memory):
            return source
        if source.table.values.size <= _SENT:  # a view is sent with its whole table
            return source
        from scalehsic.data.saved import save_source

        folder = self.folder("input")
        files.remove(folder)
        return save_source(source, folder, self.budget).described(source.name)

    def _check_inputs(self) -> None:
        while self._stamps:
            source, stamp = self._stamps.pop()
            if source.fingerprint() != stamp:
                if self._scratch.journaled:
                    self._scratch.journal.forget()
                raise InputError(
                    f"{source.name} changed while it was being read, so the result was thrown "
                    "away. Run again once nothing is writing to it."
                )


def start(runtime: Runtime | None) -> Job:
    return Job(runtime or Runtime())
