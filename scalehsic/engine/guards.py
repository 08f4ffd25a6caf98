"""What an output may replace: an earlier result of the same task, and nothing else."""

import re
from collections.abc import Iterable

from upath import UPath

from scalehsic.engine.locks import LOCK
from scalehsic.engine.marker import MARKER, Marker, read_marker
from scalehsic.errors import InputError
from scalehsic.files import files_under, locate, names_in

# The staging folder of a run, and the file beside it.
STAGING = re.compile(r"\.run-[0-9a-f]{16,20}(\.intact)?")
# Our locks and drafts, and what file browsers leave. No one would miss these.
_LITTER = re.compile(
    rf"{STAGING.pattern}|\{LOCK}|\.([0-9a-f]{{16}}|result\.json)\.draft|\.DS_Store|Thumbs\.db"
)
_CHUNK = re.compile(r"(?<=/c)(/\d+)+$")
# All that the first release wrote in a result's subfolders.
_UNLISTED = re.compile(r"[^/]*|.*/(zarr\.json|c|part-\d+\.parquet)")


def contents(folder: UPath) -> list[str]:
    """The files in a folder, at any depth. All the chunks of a zarr array count as one, "c"."""
    paths = {_CHUNK.sub("", path) for path in files_under(folder)} - {MARKER}
    return sorted(path for path in paths if not any(map(_LITTER.fullmatch, path.split("/"))))


def refuse_overlap(out: UPath, inputs: Iterable[str]) -> None:
    """An output may not be an input, hold one, or lie inside one."""
    for given in (line for origin in inputs for line in origin.splitlines()):  # a glob has several
        one, other = (f"{str(path).rstrip('/')}/" for path in (out, locate(given)))
        if one.startswith(other) or other.startswith(one):
            raise InputError(f"The output {out} overlaps the input {given}. Choose another place.")


def refuse_loss(out: UPath, kind: str, step: str | None = None) -> None:
    """Raise unless the folder `out` is new, empty, or only an earlier result of this `kind`.

    A workflow `step` whose task was changed may also replace its own result, unless that is a
    table. An empty `kind` is not known yet, and is not compared.
    """
    earlier = read_marker(out)
    if out.is_file():
        raise InputError(f"The output {out} is a file. Name a folder.")
    if other := _stranger(out, earlier):
        raise InputError(
            f"{out} holds files that scalehsic did not write, such as {other!r}. "
            "Move them, or choose a new or empty folder."
        )
    if earlier is None or kind in ("", earlier.kind):
        return
    if step is None or earlier.step.get("name") != step or "zarr.json" in earlier.files:
        raise InputError(
            f"{out} holds a result of {earlier.kind}, which one of {kind} may not replace. "
            "Choose another folder, or delete that one first."
        )


def _stranger(out: UPath, earlier: Marker | None) -> str | None:
    """A file in `out` that is no part of the earlier result."""
    ours = {MARKER, *earlier.files} if earlier else set()
    others = [name for name in sorted(names_in(out) - ours) if not _LITTER.fullmatch(name)]
    if earlier and not others:
        others = sorted(set(contents(out)).difference(earlier.contents or ()))
        if earlier.contents is None:
            others = [path for path in others if not _UNLISTED.fullmatch(path)]
    return others[0] if others else None
