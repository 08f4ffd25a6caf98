"""Inputs that are too large for memory and cannot be read in place: copied once, when needed."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from scalehsic.data.identity import digest
from scalehsic.data.readers import condensed
from scalehsic.data.request import Request, pick
from scalehsic.data.source import Source
from scalehsic.data.work import Work
from scalehsic.files import remove, unique

if TYPE_CHECKING:
    from upath import UPath

SMALL = 2**22  # cells. An input up to this size, 32 MB as float64, is held in memory.


class Ingestion(ABC):
    """A way to copy one input."""

    def __init__(self, name: str, key: str) -> None:
        self.name, self.key = name, key  # the key stands for its content
        self.kept = [key]  # the keys of what it keeps among the work folder's copies

    @abstractmethod
    def write(self, path: UPath, work: Work, earlier: UPath | None = None) -> Source:
        """Store all of it as one table at `path`, which will replace any table at `earlier`."""

    def cached(self, work: Work) -> Source:
        """The input, from copies in the work folder. Only those that are not there are made."""
        from scalehsic.data.saved import is_whole, open_saved

        path = work.copies() / f"{self.key}.zarr"
        if not is_whole(path):
            with work.copying():
                if not is_whole(path):
                    remove(path)  # what an interrupted copy left
                    self.write(path, work)
        return open_saved(path, self.name)

    @property
    def cells(self) -> float:
        """The values that it holds, where that is known before it is read."""
        return math.inf

    def load(self) -> Source:
        """The input in memory. This is asked only of one with few `cells`."""
        raise NotImplementedError


class Copy(Ingestion):
    """The ingestion of a source that can be read by block, but only slowly or only here."""

    def __init__(self, source: Source, key: str) -> None:
        super().__init__(source.name, key)
        self.source = source

    def write(self, path: UPath, work: Work, earlier: UPath | None = None) -> Source:
        from scalehsic.data.saved import save_sources

        return save_sources([(self.source, path)], work)[0]

    @property
    def cells(self) -> float:
        source = self.source
        return int(source.table.values.data.shape[0]) if source.sparse else math.prod(source.shape)

    def load(self) -> Source:
        source, values = self.source, self.source.table.values
        if source.in_memory:
            return source
        if source.sparse:
            return Source(source.name, replace(source.table, values=values.whole()))
        whole = source.shape == values.shape and 0 not in source.shape  # its types are then kept
        return Source(source.name, condensed(source, values[:, :] if whole else source.read()))


class Deferred(Source):
    """A source whose copy is made in the first job's work folder, or at its first other use.

    `request` then picks from the copy.
    """

    def __init__(
        self, ingestion: Ingestion, origin: str | None = None, request: Request | None = None
    ) -> None:
        self.name, self.ingestion, self._origin = ingestion.name, ingestion, origin
        self.request = request or Request()

    def __repr__(self) -> str:
        return f"<Source {self.name}: read at first use>"

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("__") or "table" in vars(self):
            raise AttributeError(attribute)
        vars(self).update(vars(self.resolve(Work())))
        return getattr(self, attribute)

    def __reduce__(self) -> Any:
        return Source.select, (self.select(),)

    @property
    def origin(self) -> str | None:
        return self._origin

    def fingerprint(self) -> str:
        return digest(self.ingestion.key, self.request)

    def resolve(self, work: Work) -> Source:
        """The view that was asked for, from a copy that is made if need be."""
        identity: Callable[[], str] = partial(str, self.ingestion.key)
        return self.view(
            self.ingestion.cached(work).described(origin=self._origin, identity=identity)
        )

    def view(self, copy: Source) -> Source:
        """What was asked for, from a copy of the whole."""
        view = pick(self.request, copy)
        self.shape = view.shape  # a result records it, and must not set off a second copy
        return view


def settle(source: Source, key: str | None = None) -> Source:
    """Arrange for a source that cannot be read in place to be loaded or copied when it is used.

    `key` stands for its content. Without one, no later job can use the copy.
    """
    if source.in_memory:
        return source
    key = source.described(identity=partial(str, key or unique())).fingerprint()  # of this view
    return Deferred(Copy(source, key), source.origin)


def copies_of(sources: Iterable[Source]) -> list[str]:
    """The keys of what these sources keep in a work folder."""
    return [key for s in sources if isinstance(s, Deferred) for key in s.ingestion.kept]
