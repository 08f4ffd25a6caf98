"""A job's own folder, with its checkpoints, and what becomes of it when the job ends."""

import hashlib
from contextlib import ExitStack, suppress
from functools import cached_property

import numpy as np
from upath import UPath

from scalehsic import files
from scalehsic.engine.call import algorithm, digest
from scalehsic.engine.dispatch import Dispatcher
from scalehsic.engine.journal import Checkpoints, Journal
from scalehsic.engine.locks import Lock
from scalehsic.errors import InputError


class Scratch:
    """The job's folder and journal, which are made on disk only when something needs them."""

    def __init__(self, dispatcher: Dispatcher, budget: int, exits: ExitStack) -> None:
        self.dispatcher, self.budget, self.exits = dispatcher, budget, exits
        self.call, self.runtime = dispatcher.call, dispatcher.runtime
        self.checkpointing = self.runtime.workdir is not None and not self.call.dry_run
        self._numbered = 0
        self._lock: Lock | None = None

    def workdir(self) -> UPath:
        workdir = self.runtime.workdir
        return files.temporary() if workdir is None else files.locate(workdir)

    @cached_property
    def key(self) -> str:
        """Names the job. Two runs have the same key only if they can share checkpoints."""
        call = self.call
        if not (self.checkpointing and call.repeatable):
            return files.unique()
        inputs = {name: (given.origin, given.fingerprint()) for name, given in call.inputs.items()}
        plan = self.budget, self.runtime.device, self.dispatcher.remote, algorithm(), np.__version__
        return digest(call.task, call.arguments, call.step, inputs, plan)

    @cached_property
    def home(self) -> UPath:
        folder = files.make_folder(self.workdir() / "jobs" / self.key)
        if self.checkpointing:
            self._lock = self.exits.enter_context(Lock(folder, f"the checkpoints in {folder}"))
        return self.dispatcher.visible(folder)

    @cached_property
    def journal(self) -> Journal:
        return Journal(self.home / "journal")

    @property
    def journaled(self) -> bool:
        """Whether the journal has been opened."""
        return "journal" in vars(self)

    def name(self, label: str) -> str:
        """A name for the job's next pass or folder, which a resumed job gives it again."""
        self._numbered += 1
        return f"{self._numbered}-{hashlib.sha256(label.encode(errors='replace')).hexdigest()[:6]}"

    def checkpoints(self, label: str, resumable: bool, room: float) -> Checkpoints:
        """Those of the job's next pass."""
        journal = self.journal if self.checkpointing and resumable else None
        return Checkpoints(self.name(label), lambda: self.home / "journal", journal, room)

    def worth_keeping(self, error: BaseException | None) -> bool:
        """Whether the checkpoints should stay. Bad input that was found at once leaves none."""
        if not (self.journaled and self.call.repeatable):
            return False
        return self.journal.used or not isinstance(error, InputError | None)

    def close(self, error: BaseException | None) -> None:
        """Keep the checkpoints if the job failed, or its result has yet to be saved."""
        if self.worth_keeping(error) and (error or self.call.unsaved is not None):
            with suppress(OSError):
                self.journal.flush()
            if self.call.unsaved is not None:
                self.call.unsaved.append(self.home)
        elif "home" in vars(self):
            with suppress(OSError):  # blocks in flight may still be writing after an error
                if self._lock:
                    self._lock.remove_folder()
                else:
                    files.remove(self.home)
