"""Inputs that are too large for memory and cannot be read in place: copied once, when needed."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from scalehsic.data.request import Request, pick
from scalehsic.data.source import Source
from scalehsic.errors import InputError
from scalehsic.files import is_local, make_folder, remove, temporary, unique

if TYPE_CHECKING:
    from upath import UPath

SMALL = 2**22  # cells. An input up to this size, 32 MB as float64, is held in memory.
BUDGET = 2**29  # bytes of working memory for a copy that is made outside a job
_HOLLOW_SIZE = 2**30  # bytes. Less than this is quickly read, even if it is all fill values.
_HOLLOW_RATIO = 10**5  # Zstandard shrinks even a constant array only about 30,000 times.

Workdir = Any  # a UPath, a function that gives one, or None for a temporary folder


class Deferred(Source):
    """A source whose copy is made in the first job's work folder, or at its first other use.

    `copy(path, budget)` stores the whole input, whose content `key` stands for. `request` then
    picks from it.
    """

    def __init__(
        self,
        name: str,
        key: str,
        copy: Callable[[UPath, int], Source],
        origin: str | None = None,
        request: Request | None = None,
    ) -> None:
        self.name, self.key, self.copy, self._origin = name, key, copy, origin
        self.request = request or Request()

    def __repr__(self) -> str:
        return f"<Source {self.name}: read at first use>"

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("__") or "table" in vars(self):
            raise AttributeError(attribute)
        vars(self).update(vars(self.resolve(None, None)))
        return getattr(self, attribute)

    def __reduce__(self) -> Any:
        return Source.select, (self.select(),)

    @property
    def origin(self) -> str | None:
        return self._origin

    def fingerprint(self) -> str:
        return hashlib.sha256(f"{self.key} {self.request}".encode()).hexdigest()[:32]

    def resolve(self, workdir: Workdir, budget: int | None) -> Source:
        """The view that was asked for, from a copy under `workdir` that is made if need be."""
        from filelock import FileLock

        from scalehsic.data.saved import open_saved, record_of

        folder = workdir() if callable(workdir) else workdir or temporary()
        path = folder / "ingested" / f"{self.key}.zarr"
        make_folder(path.parent)
        with FileLock(f"{path.path}.lock") if is_local(path) else nullcontext():
            if record_of(path) is None:
                remove(path)  # what an interrupted copy left
                self.copy(path, budget or BUDGET)
        source = open_saved(path, self.name)
        source = source.described(origin=self._origin, identity=partial(str, self.key))
        return self.view(source)

    def view(self, copy: Source) -> Source:
        """What was asked for, from a copy of the whole."""
        view = pick(self.request, copy)
        self.shape = view.shape  # a result records it, and must not set off a second copy
        return view


def refuse_hollow(name: str, declared: int, stored: Callable[[], int]) -> None:
    """Refuse an input that declares far more bytes than the `stored()` ones can stand for."""
    if declared > _HOLLOW_SIZE and declared > _HOLLOW_RATIO * (size := stored()):
        raise InputError(
            f"{name} declares {declared / 1e9:,.0f} GB of values but holds only {size:,} bytes. "
            "Its chunks were never written, or were lost: write or copy it again."
        )


def settle(source: Source, key: str | None = None) -> Source:
    """Load a source that only this process can read or, if it is large, arrange to copy it.

    Without a `key` nothing is known of the content, so its copy is never taken for another's.
    """
    if source.in_memory:
        return source
    from scalehsic.data.saved import save_source

    values = source.table.values
    if (values.data.shape[0] if source.sparse else source.shape[0] * source.shape[1]) > SMALL:
        return Deferred(source.name, key or unique(), partial(save_source, source), source.origin)
    if source.sparse:
        values = values.whole()
    else:
        values = values[:, :] if 0 not in source.shape else source.read()
    return Source(source.name, replace(source.table, values=values))
