"""The few file operations that must behave alike on a disk and in an object store."""

import atexit
import os
import secrets
import shutil
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from upath import UPath

from scalehsic.errors import InputError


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
    folder.fs.invalidate_cache()
    try:
        found = folder.fs.ls(folder.path, detail=False)
    except FileNotFoundError:
        return set()
    inside = folder.path.rstrip("/")
    return {name.rstrip("/").rpartition("/")[2] for name in found if name.rstrip("/") != inside}


def write_whole(path: UPath, content: bytes) -> None:
    """Write a file so that a reader, or a crash, finds the old content or all of the new."""
    if not is_local(path):
        path.fs.pipe_file(path.path, content)
        return
    draft = Path(make_folder(path.parent).path, f".{path.name}.draft")
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path.path)
    finally:
        draft.unlink(missing_ok=True)


def remove(path: UPath) -> None:
    """Delete a file or a tree, if it is there."""
    with suppress(FileNotFoundError):
        if not is_local(path):
            path.fs.invalidate_cache()
            # By exact names, since fsspec's recursive rm reads * and [ in a path as a pattern.
            if files := path.fs.find(path.path):
                path.fs.rm(files)
        elif path.is_dir() and not path.is_symlink():
            shutil.rmtree(path.path)
        else:
            path.unlink()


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
