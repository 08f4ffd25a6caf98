"""Checkpoints: how far each pass has come, and its running total."""

import io
import time
import zipfile
from collections import defaultdict
from contextlib import suppress
from typing import Any

import numpy as np
from upath import UPath

from scalehsic.files import names_in, remove, write_whole

State = dict[str, Any]  # what a block gives: arrays and numbers by name, which need no pickle

INTERVAL = 2.0  # seconds of work that a kill may lose
SHARE = 0.02  # of the time may go to checkpoints: slow ones are taken less often
_PENDING = 2**24  # bytes of final states that may wait in memory for the next write
_RUNNING = "running.v1.zip"


def _pack(state: State) -> bytes:
    packed = io.BytesIO()
    np.savez(packed, allow_pickle=False, **{f"_{name}": value for name, value in state.items()})
    return packed.getvalue()


class Journal:
    """States by pass and by count of blocks done.

    Final states gather in memory and go out together in numbered files, so that a thousand short
    passes cost a few writes. The one state that is still changing has a file of its own.
    """

    def __init__(self, folder: UPath) -> None:
        self.folder = folder
        self.pending: dict[str, bytes] = {}
        self.held = 0
        self.seconds = 0.0
        self.due = time.monotonic() + INTERVAL
        self.files = sorted(name for name in names_in(folder) if name.endswith(".v1.zip"))
        self.used = bool(self.files)
        self.stored: dict[str, dict[int, str]] = defaultdict(dict)
        self.opened: tuple[str, zipfile.ZipFile] | None = None
        for file in self.files:
            with suppress(Exception):  # a damaged checkpoint only costs its work again
                if self._archive(file).testzip() is None:
                    for entry in self._archive(file).namelist():
                        name, _, done = entry.rpartition("@")
                        self.stored[name].setdefault(int(done), file)

    def _archive(self, file: str) -> zipfile.ZipFile:
        if self.opened is None or self.opened[0] != file:
            self.opened = file, zipfile.ZipFile(io.BytesIO((self.folder / file).read_bytes()))
        return self.opened[1]

    def counts(self, name: str) -> list[int]:
        """The counts of blocks at which an earlier run stored a state for this pass."""
        return sorted(self.stored.get(name, ()))

    def read(self, name: str, done: int) -> State:
        packed = self._archive(self.stored[name][done]).read(f"{name}@{done}")
        with np.load(io.BytesIO(packed), allow_pickle=False) as arrays:
            return {key[1:]: arrays[key][()] for key in arrays}

    def keep(self, name: str, done: int, state: State) -> None:
        """Record a state that will not change."""
        began = time.monotonic()
        self.pending[f"{name}@{done}"] = packed = _pack(state)
        self.held += len(packed)
        self.seconds += time.monotonic() - began
        if began >= self.due or self.held > _PENDING:
            self.flush()

    def offer(self, name: str, done: int, state: State) -> None:
        """Record a running total, if it is time to."""
        if time.monotonic() >= self.due:
            self.flush((f"{name}@{done}", state))

    def flush(self, running: tuple[str, State] | None = None) -> None:
        began = time.monotonic()
        if self.pending:
            self.files.append(f"{len(self.files):08}.v1.zip")
            self._write(self.files[-1], self.pending)
            self.pending, self.held = {}, 0
        if running:
            self._write(_RUNNING, {running[0]: _pack(running[1])})
        took = time.monotonic() - began
        self.seconds += took
        self.due = time.monotonic() + max(INTERVAL, took / SHARE)

    def _write(self, file: str, entries: dict[str, bytes]) -> None:
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w") as archive:
            for entry, packed in entries.items():
                archive.writestr(entry, packed)
        write_whole(self.folder / file, content.getvalue())
        self.used = True

    def forget(self) -> None:
        """Drop everything, because the input or the files that those blocks wrote have changed."""
        remove(self.folder)
        self.stored.clear()
        self.files, self.pending, self.opened, self.used = [], {}, None, False
