"""The files that make up one input: a path, a glob, a list, or a folder of partitions."""

from __future__ import annotations

import glob
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from itertools import compress, takewhile
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np
from upath import UPath

from scalehsic.data.conditions import Where
from scalehsic.data.identity import is_web
from scalehsic.data.where import meets
from scalehsic.errors import InputError, redact
from scalehsic.files import is_local

Partition = Mapping[str, str | None]  # the name=value folders that a file lies in

_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


class Member(NamedTuple):
    path: UPath
    name: str  # for messages
    partition: Partition = {}  # noqa: RUF012 (never changed)


def expand(given: Any) -> list[Member]:
    """The files or folders that a path, a glob or a list of either names.

    Their partitions are the folders below the part of the path that all of them share.
    """
    listed = isinstance(given, list | tuple)
    found, roots = [], []
    for item in given if listed else [given]:
        path, name = _as_path(item), redact(str(item))
        if is_web(path) or (name and path.exists()):
            found.append(Member(path, name))
            roots.append(path.parent.path if listed else path.path)
        elif glob.has_magic(name):
            root = next(p for p in path.parents if not glob.has_magic(p.path) or p.is_dir())
            found += _matches(root, path.path.removeprefix(root.path).lstrip("/"), name)
            roots.append(root.path.rstrip("/"))
        else:
            raise InputError(f"{name or 'An empty path'} does not exist.{_nearby(path)}")
    for twice, count in Counter(str(member.path) for member in found).most_common(1):
        if count > 1:
            raise InputError(f"{twice} is named twice, so its rows would count twice.")
    levels = zip(*(root.split("/") for root in roots), strict=False)
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    below = ("/".join(member.path.path.split("/")[shared:]) for member in found)
    return [
        member._replace(partition=partition_of(f"{rest}/" if member.path.is_dir() else rest))
        if "=" in rest and not is_web(member.path)
        else member
        for member, rest in zip(found, below, strict=True)
    ]


def _as_path(given: Any) -> UPath:
    try:
        path = UPath(given)
        path.fs.invalidate_cache()
    except ValueError as error:
        raise InputError(f"{given} cannot be opened: {error}") from None
    return UPath(Path(path.path).expanduser().absolute()) if is_local(path) else path


def _matches(root: UPath, pattern: str, name: str) -> list[Member]:
    if is_local(root):  # fsspec's own glob follows no links
        found = glob.glob(pattern, root_dir=root.path, recursive=True)  # noqa: PTH207
    else:
        top = root.path.rstrip("/") + "/"
        found = [path.removeprefix(top) for path in root.fs.glob(top + pattern)]
    below = [path[1:].rstrip("/") for path in in_order([f"/{path}" for path in found])]
    if not below:
        raise InputError(f"No file matches {name}.")
    shown = name.rstrip("/").removesuffix(pattern)
    return [Member(root / path, shown + path) for path in below]


def _nearby(path: UPath) -> str:
    known = path.parent.iterdir() if is_local(path) and path.parent.is_dir() else []
    near = get_close_matches(path.name, [other.name for other in known], 1, 0.8)
    return f" Did you mean {near[0]}?" if near else ""


def in_order(paths: Sequence[str]) -> list[str]:
    """The paths that hold rows, unlike _SUCCESS and .crc files, with part.9 before part.10."""
    data = [path for path in paths if not re.search(r"/[_.][^/=]*(/|$)", path)]
    return sorted(data, key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(20), path))


def partition_of(path: str) -> Partition:
    pairs = (folder.split("=", 1) for folder in path.split("/")[:-1] if "=" in folder)
    return {unquote(key): None if text == _NO_VALUE else unquote(text) for key, text in pairs}


def are_whole(texts: Sequence[str | None]) -> bool:
    """Whether a partition's values are integers. They are not if 01 and 1 would become one."""
    different = {text for text in texts if text is not None}
    return len({int(t) for t in different if re.fullmatch(r"-?\d{1,18}", t)}) == len(different)


def unfiltered(items: Sequence[Any], partitions: Sequence[Partition], where: Where) -> list[Any]:
    """The items that `where` does not rule out by their partitions."""
    kept = np.ones(len(items), bool)
    for condition in where:
        known = np.array([condition.name in partition for partition in partitions], bool)
        if known.any():
            import pyarrow as pa

            texts = [partition.get(condition.name) for partition in partitions]
            cells = pa.array(texts, pa.string())
            kept &= ~known | meets(cells.cast("int64") if are_whole(texts) else cells, condition)
    return list(compress(items, kept))


def joined_columns(files: Mapping[str, Sequence[str]]) -> list[str]:
    """Every column of some named files, in order of first appearance.

    A file may lack some, which are then missing in its rows. But one that shares none with those
    before it is another table, and a name in another case is a slip.
    """
    names: dict[str, str] = {}  # the first file that has each
    for file, columns in files.items():
        new = [column for column in columns if column not in names]
        lost = {name.casefold(): name for name in names.keys() - columns} if new else {}
        if names and len(new) == len(columns):
            raise InputError(
                f"{file} shares no column with {next(iter(files))}, so their rows cannot be joined."
            )
        for column in new:
            if (old := lost.get(column.casefold())) is not None:
                raise InputError(
                    f"{file} has a column {column!r} where {names[old]} has {old!r}. Rename one."
                )
        names |= dict.fromkeys(new, file)
    return list(names)


def gained_remarks(files: Sequence[Sequence[str]]) -> list[str]:
    """A sentence on the columns that only some of the files have."""
    counts = Counter(name for columns in files for name in columns)
    partial = [repr(name) for name, count in counts.items() if count < len(files)]
    more = f" and {len(partial) - 10:,} more" if partial[10:] else ""
    names = f"{', '.join(partial[:10])}{more}"
    return [f"Not every file has {names}. The others' rows are missing there."] if partial else []
