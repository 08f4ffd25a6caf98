"""result.json: the one file whose presence says that a folder holds a whole result."""

import json
from dataclasses import dataclass, field, fields
from pathlib import PurePath
from typing import Any

from upath import UPath

from scalehsic.errors import InputError
from scalehsic.files import write_whole

MARKER = "result.json"
FORMAT = 1


@dataclass(frozen=True)
class Marker:
    """What result.json says.

    The file has `summary` at its top level, for other programs to read, `provenance` under that
    key, and all the rest under "scalehsic".
    """

    summary: dict[str, Any]
    provenance: dict[str, Any] | None = None
    kind: str = ""  # the name of the task that gives such results
    fields: dict[str, Any] = field(default_factory=dict)  # the result's, encoded
    files: list[str] = field(default_factory=list)  # the names beside the marker
    contents: list[str] | None = None  # the files at every depth; the first release kept no list
    inside: str | None = None  # the subfolder that has the files, while they are being moved

    @property
    def step(self) -> dict[str, str]:
        """The name and cache key of the workflow step that wrote the result, if one did."""
        return (self.provenance or {}).get("step") or {}

    def home(self, folder: UPath) -> UPath:
        """Where the files are, for a marker that was read in `folder`."""
        return folder / PurePath(self.inside or "").name


_OWN = [f.name for f in fields(Marker) if f.name not in ("summary", "provenance")]


def read_marker(folder: UPath) -> Marker | None:
    """The folder's marker, or None if it holds no result of ours."""
    folder.fs.invalidate_cache()
    try:
        record = json.loads((folder / MARKER).read_bytes())
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError):
        return None
    if not isinstance(record, dict) or not isinstance(own := record.pop("scalehsic", None), dict):
        return None
    if own.get("format") != FORMAT:
        raise InputError(
            f"{folder} is in format {own.get('format')}, and this scalehsic reads format {FORMAT}. "
            "Use the version that wrote it."
        )
    provenance = record.pop("provenance", None)
    return Marker(record, provenance, **{name: own[name] for name in _OWN if name in own})


def write_marker(folder: UPath, marker: Marker) -> None:
    own = {name: value for name in _OWN if (value := getattr(marker, name)) is not None}
    record = marker.summary | {"scalehsic": {"format": FORMAT} | own}
    if marker.provenance:
        record["provenance"] = marker.provenance
    write_whole(folder / MARKER, json.dumps(record, indent=1, allow_nan=False).encode())
