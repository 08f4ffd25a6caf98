"""Output folders that hold the previous whole result or the new one, never a mixture."""

import ctypes
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from upath import UPath

from scalehsic import files
from scalehsic.engine.guards import STAGING, contents, refuse_loss
from scalehsic.engine.locks import LOCK, Lock
from scalehsic.engine.marker import MARKER, read_marker, write_marker
from scalehsic.files import is_local, make_folder, names_in, remove


@contextmanager
def workdir_beside(out: UPath) -> Iterator[UPath | None]:
    """A work folder for one output, removed unless it holds checkpoints of an unfinished job."""
    if not out.name or (is_local(out) and not _movable(Path(out.path))):
        yield None
        return
    folder, finished = out.parent / f".{out.name}.work", False
    with Lock(folder, out) as lock:
        try:
            yield folder
            finished = True
        finally:
            if finished or not names_in(folder / "jobs"):
                lock.remove_folder()


class Output:
    """A result is written in `staging`, and `publish` puts it in place.

    On a disk the two folders change places in one step. Where that cannot be done (an object
    store, NFS, a mount point), result.json first points into the staging folder, and then back at
    `out` once the files have been copied there. A run with the same `key` resumes the staging.
    """

    def __init__(self, out: UPath, key: str) -> None:
        self.out = out
        self.beside = is_local(out) and _movable(Path(out.path))
        self.home = out.parent / f".{out.name}.partial" if self.beside else out
        self.staging = self.home / f".run-{key}"
        # While this exists, the staging folder has all that has been written to it.
        self.intact = self.home / f".run-{key}.intact"
        self.lock = Lock(self.home, out)

    def __enter__(self) -> Self:
        self.lock.__enter__()
        try:
            self._move_in()  # finishes a publication that was cut short
            names, ours = names_in(self.home), {self.staging.name, self.intact.name}
            self.resumed = ours <= names
            for name in filter(STAGING.fullmatch, names - ours if self.resumed else names):
                remove(self.home / name)
            make_folder(self.staging)
            self.intact.write_bytes(b"")
        except BaseException:
            self.lock.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        try:
            if self.beside and names_in(self.home) <= {LOCK}:
                self.lock.remove_folder()
        finally:
            self.lock.__exit__()

    def publish(self, provenance: dict[str, Any] | None) -> None:
        marker = read_marker(self.staging)
        if marker is None:
            raise RuntimeError(f"The task left no {MARKER} in {self.staging}.")
        files.remove_drafts(self.staging)
        names, deep = sorted(names_in(self.staging) - {MARKER}), contents(self.staging)
        marker = replace(marker, provenance=provenance, files=names, contents=deep)
        write_marker(self.staging, marker)
        if is_local(self.out):
            _sync(Path(self.staging.path))
        self.lock.verify()
        refuse_loss(self.out, marker.kind, marker.step.get("name"))  # a job may have run for hours
        remove(self.intact)
        if self.beside:
            if _swap(Path(self.staging.path), Path(self.out.path)):
                remove(self.staging)
                return
            Path(self.staging.path).rename(Path(make_folder(self.out).path, self.staging.name))
        # Until the move is over, the folder may hold files of either result.
        if earlier := read_marker(self.out):
            names, deep = names + earlier.files, deep + (earlier.contents or contents(self.out))
        write_marker(
            self.out, replace(marker, files=names, contents=deep, inside=self.staging.name)
        )
        self._move_in()

    def discard(self) -> None:
        remove(self.intact)
        marker = read_marker(self.out)
        if marker is None or marker.inside != self.staging.name:
            remove(self.staging)

    def _move_in(self) -> None:
        """If result.json points into a subfolder, put the files of that in place."""
        pointer = read_marker(self.out)
        if pointer is None or pointer.inside is None:
            return
        source = pointer.home(self.out)
        final = read_marker(source)
        if final is None:  # the new result has been deleted, so the next one simply replaces this
            return
        for name in names_in(self.out).intersection(pointer.files):
            remove(self.out / name)
        # A zarr store cannot be opened before its own zarr.json is there, so that goes last.
        paths = files.files_under(source)
        last = [path for path in paths if path.endswith("zarr.json") and path.count("/") < 2]
        for batch in (sorted(set(paths) - {*last, MARKER}), last):
            _copy(source, self.out, batch)
        write_marker(self.out, final)
        remove(source)


def _copy(source: UPath, target: UPath, paths: list[str]) -> None:
    if is_local(source):
        for path in paths:
            make_folder((target / path).parent)
            try:
                os.link((source / path).path, (target / path).path)
            except OSError:
                shutil.copyfile((source / path).path, (target / path).path)
    elif paths:
        source.fs.copy([(source / p).path for p in paths], [(target / p).path for p in paths])


def _movable(out: Path) -> bool:
    if not out.exists():
        return True
    return not os.path.ismount(out) and out != Path.cwd() and os.access(out.parent, os.W_OK)


def _swap(new: Path, out: Path) -> bool:
    """Put `new` at `out` in one step, leaving any old folder at `new`. Says whether it could."""
    if out.exists():
        shutil.copymode(out, new)
    with suppress(OSError):
        new.rename(out)  # works unless `out` has files
        return True
    exchange = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    here, flag = -100, 2  # AT_FDCWD, RENAME_EXCHANGE
    return exchange is not None and exchange(here, bytes(new), here, bytes(out), flag) == 0


def _sync(folder: Path) -> None:
    for path in folder.rglob("*"):
        files.sync(path)
