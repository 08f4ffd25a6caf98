"""The copies of a workflow's large inputs, which its runs on all dates share."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from upath import UPath

from scalehsic import files
from scalehsic.data.work import Work
from scalehsic.engine.call import digest
from scalehsic.engine.locks import Lock
from scalehsic.errors import BusyError
from scalehsic.workflow.load import DATE
from scalehsic.workflow.record import STATE
from scalehsic.workflow.steps import Workflow


class Copies:
    """The copies lie in `home`: the run's `workdir`, or a folder that dated outputs share."""

    def __init__(self, workflow: Workflow, workdir: UPath, named: Any) -> None:
        self.home, self.output = workdir, workflow.output
        if dated := DATE.search(workflow.template):
            above = workflow.template[: dated.start()].rpartition("/")[0]
            name = f"copies-{digest(workflow.path.resolve(), workflow.template)}"
            self.home = (files.locate(named) if named else files.locate(above) / STATE) / name
        self.readers = self.home / "readers" if dated else None

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Inside this block, a run for another date removes no copy."""
        if self.readers is None:
            yield
            return
        with Lock(self.readers / digest(self.output), self.output) as lock:
            try:
                yield
            finally:
                lock.remove_folder()

    def keep_only(self, keys: Collection[str]) -> None:
        """Remove the other copies, unless a run for another date may be reading them."""
        kept = {"", *keys}  # a lock's name starts with its dot
        if not files.names_in(self.home / "ingested"):
            return
        with Work(workdir=lambda: self.home).copying() as folder, suppress(BusyError):
            if self.readers is not None:
                for other in files.names_in(self.readers) - {digest(self.output)}:
                    with Lock(self.readers / other, other) as lock:  # free if its run was killed
                        lock.remove_folder()
            for name in files.names_in(folder):
                if name.partition(".")[0] not in kept:
                    files.remove(folder / name)
