"""Which input is this? Digests of where an input lies and of what is in it."""

from __future__ import annotations

import hashlib
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from stat import S_ISDIR
from typing import NamedTuple

from upath import UPath

from scalehsic.errors import InputError, redact
from scalehsic.files import is_local, locate, temporary

HASHED = 2**26  # bytes. Up to this size, hashing an input takes about a tenth of a second.
_END = 2**16  # bytes read at each end of a file, in case its clock ticks only once a second
_DOWNLOADS = "scalehsic-downloads"


class File(NamedTuple):
    """One file of an input."""

    name: str  # its path below the input, from "/"; empty if the input is this one file
    size: int
    version: str  # changes whenever the file is written or replaced


def is_web(path: UPath) -> bool:
    return path.protocol in ("http", "https")


def listing(path: UPath) -> list[File]:
    """The file at `path`, or every file below it, as they are now. Links are followed."""
    if is_local(path):
        return sorted(_walk(path.path, "", frozenset()))
    path.fs.invalidate_cache()
    return [
        File(name.removeprefix(path.path.rstrip("/")), info["size"], _version(info))
        for name, info in sorted(path.fs.find(path.path, detail=True).items())
    ]


def _version(info: dict[str, object]) -> str:
    """What an object store says of a file's content, under the name that each store gives it."""
    keys = ("ETag", "etag", "generation", "mtime", "created")
    return str(next((info[key] for key in keys if info.get(key)), ""))


def _walk(root: str, name: str, above: frozenset[tuple[int, int]]) -> Iterator[File]:
    try:
        status = os.stat(root + name)  # noqa: PTH116 (pathlib doubles the time for many chunks)
        inside = os.listdir(root + name) if S_ISDIR(status.st_mode) else None  # noqa: PTH208
    except (FileNotFoundError, NotADirectoryError):  # a broken link, or a file removed just now
        return
    if inside is None:
        # tar, cp -p and rsync set a file's modification time, but none can set its change time.
        yield File(name, status.st_size, f"{status.st_mtime_ns} {status.st_ctime_ns}")
    elif (folder := (status.st_dev, status.st_ino)) not in above:  # a link may lead back up
        for entry in inside:
            yield from _walk(root, f"{name}/{entry}", above | {folder})


def stamp(path: UPath, *options: object) -> str:
    """A digest of the resolved location, the state of its files, and the options for reading it.

    It names the copy of a large input, and so is taken without reading the input through.
    """
    path = locate(path)
    return _stamp(path, listing(path), options)


def _stamp(path: UPath, files: list[File], options: tuple[object, ...]) -> str:
    if not is_local(path):
        return digest(redact(str(path)), files, options)
    if path.parent.parent.name == _DOWNLOADS:  # its folder is named after its bytes
        return digest(path.parent.name, options)
    ends = b""
    if [file.name for file in files] == [""]:
        with path.open("rb") as file:
            ends = file.read(_END)
            file.seek(max(0, files[0].size - _END))
            ends += file.read(_END)
    return digest(path.path, files, hashlib.sha256(ends).hexdigest(), options)


def fingerprint(location: str | UPath, keep: Callable[[list[File]], list[File]] = list) -> str:
    """A digest that changes when anything at `location` does, for a workflow's cache.

    A small input on a disk is known by its bytes, so that a fresh copy of it is no change. So is
    a file on the web, because a server's dates and tags need not follow its content. Of a
    folder's files, only those that `keep` gives count.
    """
    path = locate(location)
    if is_web(path):
        return stamp(download(path))
    files = keep(listing(path))
    if not files:
        raise InputError(f"there is no {path}.")
    if not is_local(path) or sum(file.size for file in files) > HASHED:
        return _stamp(path, files, ())
    return digest([(file.name, _hash(Path(path.path + file.name))) for file in files])


def download(path: UPath) -> UPath:
    """A local copy of a remote file, for readers that seek. It lasts as long as this process."""
    with drafted(redact(str(path)).rstrip("/").rpartition("/")[2]) as draft:
        try:
            path.fs.get_file(path.path, str(draft.path))
        except FileNotFoundError:
            raise InputError(f"{path} does not exist.") from None
        except Exception as error:  # each file system has errors of its own
            raise InputError(f"{path} cannot be downloaded: {error}") from None
    return draft.kept


class Draft:
    path: Path  # to write to
    kept: UPath  # where it lies afterwards


@contextmanager
def drafted(name: str) -> Iterator[Draft]:
    """A file to write, which is then known by its bytes and lasts as long as this process."""
    draft = Draft()
    with tempfile.TemporaryDirectory(dir=temporary().path) as folder:
        draft.path = Path(folder, "draft")
        yield draft
        kept = Path(temporary().path, _DOWNLOADS, _hash(draft.path), name)
        kept.parent.mkdir(parents=True, exist_ok=True)
        draft.kept = UPath(kept if kept.exists() else draft.path.replace(kept))


def _hash(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def digest(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:32]
