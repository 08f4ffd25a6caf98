"""Output folders that hold the previous whole result or the new one, never a mixture."""

import ctypes
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from upath import UPath

from scalehsic.engine.locks import LOCK, Lock
from scalehsic.engine.marker import MARKER, read_marker, write_marker
from scalehsic.errors import InputError
from scalehsic.files import is_local, locate, make_folder, names_in, remove, remove_drafts

_RUN = ".run-"
_LITTER = {".DS_Store", "Thumbs.db", f".{MARKER}.draft", LOCK, MARKER}


def refuse_unsafe(out: UPath, inputs: Iterable[str]) -> None:
    """Replacing `out` must lose nothing but an earlier result."""
    for given in inputs:
        one, other = (f"{str(path).rstrip('/')}/" for path in (out, locate(given)))
        if one.startswith(other) or other.startswith(one):
            raise InputError(f"The output {out} overlaps the input {given}. Choose another folder.")
    if out.is_file():
        raise InputError(f"The output {out} is a file. Name a folder.")
    record = read_marker(out)
    names = {name for name in names_in(out) if not name.startswith(_RUN)}
    ours = _LITTER.union(record["scalehsic"].get("files", ())) if record else _LITTER - {MARKER}
    if others := sorted(names - ours):
        raise InputError(
            f"{out} holds files that scalehsic did not write, such as {others[0]!r}. "
            "Move them, or choose a new or empty folder."
        )


@contextmanager
def workdir_beside(out: UPath) -> Iterator[UPath | None]:
    """A work folder for one output, removed unless it holds checkpoints of an unfinished job."""
    if not out.name or (is_local(out) and not _movable(Path(out.path))):
        yield None
        return
    folder, finished = out.parent / f".{out.name}.work", False
    with Lock(folder, out):
        try:
            yield folder
            finished = True
        finally:
            if finished or not names_in(folder / "jobs"):
                remove(folder)


class Output:
    """A result is written in `staging`, and `publish` puts it in place.

    On a disk the two folders change places in one step. Where that cannot be done (an object
    store, NFS, a mount point), result.json first points into the staging folder, and then back at
    `out` once the files have been copied there.
    """

    def __init__(self, out: UPath, key: str) -> None:
        self.out = out
        self.beside = is_local(out) and _movable(Path(out.path))
        self.home = out.parent / f".{out.name}.partial" if self.beside else out
        self.staging = self.home / f"{_RUN}{key}"
        # While this exists, the staging folder has all that has been written to it.
        self.intact = self.home / f"{_RUN}{key}.intact"
        self.lock = Lock(self.home, out)

    def __enter__(self) -> Self:
        self.lock.__enter__()
        try:
            self._settle()  # a publication that was cut short
            names, ours = names_in(self.home), {self.staging.name, self.intact.name}
            self.resumed = ours <= names
            for name in names - ours if self.resumed else names:
                if name.startswith(_RUN):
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
                remove(self.home)
        finally:
            self.lock.__exit__()

    def publish(self, provenance: dict[str, Any] | None) -> None:
        record = read_marker(self.staging)
        if record is None:
            raise RuntimeError(f"The task left no {MARKER} in {self.staging}.")
        remove_drafts(self.staging)
        record["scalehsic"]["files"] = sorted(names_in(self.staging) - {MARKER})
        if provenance:
            record["provenance"] = provenance
        write_marker(self.staging, record)
        if is_local(self.out):
            _sync(Path(self.staging.path))
        self.lock.verify()
        refuse_unsafe(self.out, ())  # again: a job may have run for hours
        remove(self.intact)
        if self.beside:
            if _swap(Path(self.staging.path), Path(self.out.path)):
                remove(self.staging)
                return
            Path(self.staging.path).rename(Path(make_folder(self.out).path, self.staging.name))
        previous = read_marker(self.out)
        old = previous["scalehsic"].get("files", []) if previous else []
        pending = {"inside": self.staging.name, "files": [*record["scalehsic"]["files"], *old]}
        write_marker(self.out, record | {"scalehsic": record["scalehsic"] | pending})
        self._settle()

    def discard(self) -> None:
        remove(self.intact)
        record = read_marker(self.out)
        if record is None or record["scalehsic"].get("inside") != self.staging.name:
            remove(self.staging)

    def _settle(self) -> None:
        record = read_marker(self.out)
        if record is None or "inside" not in record["scalehsic"]:
            return
        source = self.out / Path(record["scalehsic"]["inside"]).name
        final: Any = read_marker(source)
        for name in names_in(self.out).intersection(record["scalehsic"]["files"]):
            remove(self.out / name)
        # A zarr store cannot be opened before its own zarr.json is there, so that goes last.
        files = [file.removeprefix(f"{source.path}/") for file in source.fs.find(source.path)]
        last = [file for file in files if file.endswith("zarr.json") and file.count("/") < 2]
        for batch in (sorted(set(files) - {*last, MARKER}), last):
            _copy(source, self.out, batch)
        write_marker(self.out, final)
        remove(source)


def _copy(source: UPath, target: UPath, files: list[str]) -> None:
    if is_local(source):
        for file in files:
            make_folder((target / file).parent)
            try:
                os.link((source / file).path, (target / file).path)
            except OSError:
                shutil.copyfile((source / file).path, (target / file).path)
    elif files:
        source.fs.copy([(source / f).path for f in files], [(target / f).path for f in files])


def _movable(out: Path) -> bool:
    if not out.exists():
        return True
    return not os.path.ismount(out) and out != Path.cwd() and os.access(out.parent, os.W_OK)


def _swap(new: Path, out: Path) -> bool:
    """Put `new` at `out` in one step, leaving any old folder at `new`."""
    if out.exists():
        shutil.copymode(out, new)
    with suppress(OSError):
        new.rename(out)  # works unless `out` has files
        return True
    exchange = getattr(ctypes.CDLL(None), "renameat2", None)
    here, flag = -100, 2  # AT_FDCWD, RENAME_EXCHANGE
    return exchange is not None and exchange(here, bytes(new), here, bytes(out), flag) == 0


def _sync(folder: Path) -> None:
    """Have the files on disk before they are announced, in case the power fails."""
    for path in folder.rglob("*"):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
