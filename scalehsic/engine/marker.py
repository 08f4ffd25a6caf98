"""result.json: the one file whose presence says that a folder holds a whole result."""

import json
from pathlib import PurePath
from typing import Any

from upath import UPath

from scalehsic.errors import InputError
from scalehsic.files import write_whole

MARKER = "result.json"
FORMAT = 1


def read_marker(folder: UPath) -> dict[str, Any] | None:
    """The folder's record, or None if it holds no result of ours."""
    folder.fs.invalidate_cache()
    try:
        record = json.loads((folder / MARKER).read_bytes())
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError):
        return None
    if not isinstance(record, dict) or not isinstance(record.get("scalehsic"), dict):
        return None
    if (version := record["scalehsic"].get("format")) != FORMAT:
        raise InputError(
            f"{folder} is in format {version}, and this scalehsic reads format {FORMAT}. "
            "Use the version that wrote it."
        )
    return record


def write_marker(folder: UPath, record: dict[str, Any]) -> None:
    write_whole(folder / MARKER, json.dumps(record, indent=1, allow_nan=False).encode())


def files_of(folder: UPath, record: dict[str, Any]) -> UPath:
    """Where the result's files are: beside the marker, unless they are still being moved there."""
    return folder / PurePath(record["scalehsic"].get("inside", "")).name
