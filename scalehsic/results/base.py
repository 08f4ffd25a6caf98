"""What every result can do: show itself, be saved, and be loaded again."""

import dataclasses
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, ClassVar, Self

import numpy as np
from upath import UPath

from scalehsic.engine.call import Call, current, plain
from scalehsic.engine.guards import refuse_overlap
from scalehsic.engine.job import start
from scalehsic.engine.marker import Marker, read_marker, write_marker
from scalehsic.errors import InputError
from scalehsic.files import locate, make_folder
from scalehsic.results import codec, display
from scalehsic.results.kinds import class_of

_SHORT = 1000  # the longest list or vector that a summary includes


def _is_brief(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.ndim <= 1 and value.size <= _SHORT
    if isinstance(value, dict):
        return _is_brief(list(value.values()))
    if isinstance(value, list | tuple):
        return len(value) <= _SHORT and all(map(_is_brief, value))
    spec = type(value).__module__ == "scalehsic.specs"
    return spec or value is None or isinstance(value, int | float | str | np.generic)


def _remarks() -> list[str]:
    call = current.get()
    return list(call.remarks) if call else []


@dataclass(frozen=True, eq=False)
class Result:
    """The base of all results. A field with `metadata={"stored": False}` is not written."""

    kind: ClassVar[str]
    # Where the inputs came from, so that nothing is saved over them. A task sets it on its result.
    _origins: ClassVar[Sequence[str]] = ()
    # Whether its folder always has report.html. Otherwise it does if the command line made it.
    _always_paged: ClassVar[bool] = False

    # How the inputs were read, and every column and row that reading them left out.
    remarks: list[str] = field(default_factory=_remarks, kw_only=True)

    def __init_subclass__(cls) -> None:
        # @dataclass leaves these alone if the class has its own.
        cls.__repr__ = Result.__repr__  # type: ignore[method-assign]

    def describe(self) -> list[Any]:
        """Sentences, (label, value) rows and DataFrames, from which every view is made."""
        return [(name, str(value)) for name, value in self.summary().items()]

    def summary(self) -> dict[str, Any]:
        """The scalar attributes and short vectors, by name."""
        values = {f.name: getattr(self, f.name) for f in dataclasses.fields(self) if f.repr}
        return {n: plain(v) for n, v in values.items() if n[0] != "_" and _is_brief(v)}

    def __repr__(self) -> str:
        return display.as_text([*self.describe(), *self.remarks])

    def _repr_html_(self) -> str:
        return display.as_html([*self.describe(), *self.remarks])

    def write(self, folder: UPath) -> None:
        """Write the fields into a staging folder. Subclasses add their large parts."""
        fields = codec.encode_fields(self, make_folder(folder))
        if self._always_paged or (current.get() or Call()).paged:
            import_module("scalehsic.report.page").write_page(self, folder / "report.html")
        write_marker(folder, Marker(plain(self.summary()), kind=self.kind, fields=fields))

    @classmethod
    def read(cls, folder: UPath, **extra: Any) -> Self:
        """The result that `write` left in `folder`. `extra` gives the fields it did not store."""
        return cls(**codec.decode_fields(_marker(folder).fields, folder) | extra)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Save to a folder or URL, for `scalehsic.load`.

        It must be new, empty, or an earlier result of the same task, which is then replaced.
        """
        refuse_overlap(locate(path), self._origins)
        with start(None) as job, job.output(path, self.kind) as folder:
            self.write(folder)

    def plot(self) -> Any:
        """The report's figures, as matplotlib objects."""
        return import_module("scalehsic.report.figures").Figures(self)


def _marker(folder: UPath) -> Marker:
    if marker := read_marker(folder):
        return marker
    raise InputError(f"{folder} holds no scalehsic result: it has no readable result.json.")


def load(path: str | os.PathLike[str] | UPath) -> Any:
    """The result or model saved at `path`."""
    folder = locate(path)
    marker = _marker(folder)
    try:
        return class_of(marker.kind).read(marker.home(folder))
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, FileNotFoundError) as error:
        raise InputError(f"The result in {path} is damaged ({error}). Compute it again.") from error
