"""The few file operations that must behave alike on a disk, on NFS and in an object store."""

import atexit
import errno
import os
import secrets
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from glob import has_magic
from pathlib import Path
from typing import Any, TypeVar

from upath import UPath

from scalehsic.errors import InputError, log

# NFS does not delete a file that is still open. It gives it such a name until it is closed.
DELETED_ON_NFS = ".nfs"
PAUSES = (0.5, 2.0, 8.0, 30.0)  # seconds before each new attempt after a passing error
# From a network file system, or from s3fs for a server that is busy or failing.
_PASSING_ERRORS = {"EAGAIN", "EBUSY", "EHOSTUNREACH", "EIO", "ENETUNREACH", "EREMOTEIO", "ESTALE"}
_PASSING_STATUSES = (429, 500, 502, 503, 504)  # of HTTP

T = TypeVar("T")


def retrying(function: Callable[..., T], *arguments: Any) -> T:
    """Call a function that is safe to repeat, and again after a storage error that may pass.

    Dask's own `retries` would repeat any error, without a pause, and only on a cluster.
    """
    for pause in PAUSES:
        try:
            return function(*arguments)
        except Exception as error:
            if not _may_pass(error):
                raise
            log.warning("Trying again in %g s after a storage error: %s", pause, error)
        time.sleep(pause)
    return function(*arguments)


def _may_pass(error: BaseException | None, depth: int = 10) -> bool:
    """Readers and their libraries wrap an error in their own, so its causes count too."""
    return error is not None and (
        isinstance(error, ConnectionError | TimeoutError)
        or errno.errorcode.get(getattr(error, "errno", 0)) in _PASSING_ERRORS
        or getattr(error, "status", None) in _PASSING_STATUSES
        or (depth > 0 and _may_pass(error.__cause__ or error.__context__, depth - 1))
    )


def locate(path: Any) -> UPath:
    """A path or URL, in a form that means the same to a worker started elsewhere."""
    try:
        found = UPath(path)
        if is_local(found):
            return UPath(Path(found.path).expanduser().resolve())
        found.fs  # noqa: B018 (loads the file system's package)
    except ImportError as error:
        raise InputError(f"{path} needs a package that is not installed: {error}") from None
    except ValueError as error:
        raise InputError(f"{path} is not a usable path: {error}") from None
    return found


def is_local(path: UPath) -> bool:
    return path.protocol in ("", "file", "local")


def make_folder(path: UPath) -> UPath:
    if is_local(path):  # an object store has no folders, and mkdir there would make a bucket
        path.mkdir(parents=True, exist_ok=True)
    return path


def names_in(folder: UPath) -> set[str]:
    """The names of the files and folders that are in `folder` now. It need not exist.

    Use this and `files_under`, and not `UPath.glob`, which in an object store reads the folder's
    own name as a pattern too.
    """
    folder.fs.invalidate_cache()
    try:
        found = folder.fs.ls(folder.path, detail=False)
    except FileNotFoundError:
        return set()
    inside = folder.path.rstrip("/")
    names = (name.rstrip("/").rpartition("/")[2] for name in found if name.rstrip("/") != inside)
    return {name for name in names if not name.startswith(DELETED_ON_NFS)}


def files_under(folder: UPath) -> list[str]:
    """The files at any depth in `folder`, as sorted relative paths. A link counts as a file."""
    start = len(folder.path.rstrip("/")) + 1
    if not is_local(folder):
        folder.fs.invalidate_cache()
        found = folder.fs.find(folder.path)  # which gives an empty folder's own name
        return sorted(path[start:] for path in found if path[start:] and path[-1] != "/")
    return sorted(path[start:] for path in _walk(folder.path)) if folder.is_dir() else []


def _walk(folder: str) -> Iterator[str]:
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                yield from _walk(entry.path)
            elif not entry.name.startswith(DELETED_ON_NFS):
                yield entry.path.replace(os.sep, "/")


@contextmanager
def replacing(path: UPath) -> Iterator[Path]:
    """A local draft that becomes `path` at the end, so that no one sees a half-written file."""
    folder = make_folder(path.parent) if is_local(path) else temporary()
    draft = Path(folder.path, f".{unique()}.draft")
    try:
        yield draft
        if is_local(path):
            sync(draft)
            draft.replace(path.path)
        else:
            path.fs.put_file(str(draft), path.path)
    finally:
        draft.unlink(missing_ok=True)


def write_whole(path: UPath, content: bytes) -> None:
    """Write a file so that a reader, or a crash, finds the old content or all of the new."""
    if is_local(path):
        with replacing(path) as draft:
            draft.write_bytes(content)
    else:
        path.fs.pipe_file(path.path, content)


def sync(path: Path) -> None:
    """Have a file or a folder's entries on the disk, in case the power fails."""
    if os.name == "nt" and path.is_dir():  # Windows opens no folder, and syncs only for a writer
        return
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def remove(path: UPath) -> None:
    """Delete a file or a tree, if it is there. On NFS, the folders of open files stay behind."""
    with suppress(FileNotFoundError):
        if not is_local(path):
            _remove_objects(path)
        elif path.is_dir() and not path.is_symlink():
            shutil.rmtree(path.path, ignore_errors=True)
            if files_under(path):
                shutil.rmtree(path.path)  # to learn why
        else:
            path.unlink()


def _remove_objects(path: UPath) -> None:
    path.fs.invalidate_cache()
    names = path.fs.find(path.path)
    # rm deletes a thousand objects a request, but would take "q[1]" as a pattern and delete "q1".
    if plain := [name for name in names if not has_magic(name)]:
        path.fs.rm(plain)
    for name in filter(has_magic, names):
        path.fs.rm_file(name)


def remove_drafts(folder: UPath) -> None:
    """Delete the half-written chunks that zarr leaves on a disk when a worker is killed."""
    if is_local(folder):
        for draft in list(Path(folder.path).rglob("*.partial")):
            draft.unlink()


def unique() -> str:
    return secrets.token_hex(8)


@cache
def temporary() -> UPath:
    """A private folder that lasts as long as this process."""
    path = tempfile.mkdtemp(prefix="scalehsic-")
    atexit.register(_remove_if_owner, path, os.getpid())
    return UPath(path)


def _remove_if_owner(path: str, owner: int) -> None:
    if os.getpid() == owner:  # a forked child inherits exit handlers
        shutil.rmtree(path, ignore_errors=True)
