"""The names of rows and columns, and the grid that columns were flattened from."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from math import prod
from operator import methodcaller
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from scalehsic.data.positions import ALL, Index, as_indexer, runs

Text = NDArray[np.object_]

RUN = 2**16  # labels that are stored and read together, which is about 1 MB of text

ISO_DATE = re.compile(r"\d{4}-(0[1-9]|1[0-2])(-[0-3]\d(T\d\d:\d\d(:\d\d(\.\d+)?)?)?)?")

# "id" as a word at the end (patient_id, EntrezID), but not as part of one (lipid, COVID).
_ENDS_IN_ID = re.compile(r"(?i:(^|[\W_])(id|identifier))$|[a-z0-9](ID|Id)$")
# Integers under "date" are dates as 20011231 or as a spreadsheet's serial numbers.
_PEOPLE = "patient|subject|sample|participant|respondent"
_THINGS = "person|customer|client|user|employee|student|household|account|order|station|gene|record"
_OTHER_ID_NAMES = re.compile(
    rf"id[\W_]|entrez|(u?subjid|[eiu]id|[gu]uid|seqn|mrn|key|index|date|unnamed: 0|{_PEOPLE})$"
    rf"|({_PEOPLE}|{_THINGS}|case|row)[\W_]?(id|no\.?|nr|num|number|key|code)$|(account|station)$"
)

# Why a column is not data unless it is picked by name.
LABELS = "it labels the rows"
DATES = "it holds dates"
IDENTIFIER = "its values never repeat, so it is an identifier"


def is_id_name(name: str) -> bool:
    """Whether a column's name says that its values identify things, and do not measure them."""
    lowered = name.lower()
    ends_so = lowered.endswith(("id", "identifier")) and _ENDS_IN_ID.search(name)
    return bool(ends_so or _OTHER_ID_NAMES.match(lowered))


def is_time_name(name: str) -> bool:
    return name.lower() in ("time", "times", "date", "year", "valid_time")


def distinct(names: Iterable[object]) -> list[str]:
    """The names as text without padding, with repeats numbered: a, a.1, a.2."""
    texts = [str(name).strip() for name in names]
    taken = set(texts)
    if len(taken) == len(texts):
        return texts
    repeats: dict[str, int] = {}
    for position, text in enumerate(texts):
        if text not in repeats:
            repeats[text] = 0
            continue
        while texts[position] in taken:
            repeats[text] += 1
            texts[position] = f"{text}.{repeats[text]}"
        taken.add(texts[position])
    return texts


def as_text(values: Any) -> Text:
    """Labels as text, spelled one way: 7.0 is "7", and dates are ISO 8601 without idle zeros."""
    values = np.asarray(values)
    if values.dtype.kind == "M":
        texts = [_trim_time(text) for text in np.datetime_as_string(values).tolist()]
    elif values.dtype.kind in "ium":
        whole = values.astype("m8[ns]") if values.dtype.kind == "m" else values
        texts = list(map(str, whole.tolist()))
    elif values.dtype.kind == "f":
        texts = [str(value).removesuffix(".0") for value in values]
    else:
        texts = [value if type(value) is str else _spell(value) for value in values.tolist()]
    return np.array(texts, dtype=object)


def _spell(value: Any) -> str:
    if hasattr(value, "isoformat"):
        return _trim_time(value.isoformat())
    if isinstance(value, tuple):  # a label of several levels
        return ", ".join(map(_spell, value))
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _trim_time(text: str) -> str:
    if "." in text:
        text = text.rstrip("0").removesuffix(".")
    return text.removesuffix("T00:00:00").removesuffix("T00:00")


@dataclass(frozen=True)
class Labels:
    """Row labels, loaded as text only when asked for, since a tall store may have 100 million."""

    load: Callable[[], Text]
    timed: bool = False  # whether they are dates or times, in order
    key: Any = None  # the raw values, or a digest of them: equal keys mean equal labels
    name: str = ""
    zoned: bool = False  # whether they came with a time zone. They are then spelled in UTC.
    is_index: bool = False  # whether they are a pandas index, or a file's unnamed first column
    # The date that gives each row its day, month and year, where its label does not: the local
    # date of a time with a zone, or the middle of an interval that is stamped with its end.
    period_dates: Callable[[], Text] | None = None
    run: Callable[[slice], Text] | None = None  # reads some of them from a store

    def read(self, rows: slice) -> Text:
        """The labels of a run of rows, without loading the others."""
        if isinstance(self.key, np.ndarray):
            return as_text(self.key[rows])
        return self.run(rows) if self.run else self.load()[rows]

    @classmethod
    def of(cls, values: Any, name: object = None, times: bool = False) -> Labels:
        """Labels held in memory. `times` says that they are times, though they may be numbers."""
        values, name = np.asarray(values), str(name or "")
        first = values[0] if len(values) else None
        if isinstance(first, str):
            times = all(ISO_DATE.fullmatch(str(value)) for value in values)
        else:
            times |= is_time_name(name) or values.dtype.kind in "Mm" or hasattr(first, "isoformat")
        return cls(partial(as_text, values), times and _in_order(values), values, name)

    @classmethod
    def joined(cls, parts: Sequence[Labels]) -> Labels:
        """The labels of consecutive runs of rows, each held in memory, as one."""
        parts = [part for part in parts if len(part.key)] or parts[:1]
        if len(parts) == 1:
            return parts[0]
        keys = [part.key for part in parts]
        if len({key.dtype.kind for key in keys}) > 1:  # such as dates of two calendars
            keys = [part.load() for part in parts]
        values = np.concatenate(keys)
        dates = [part.period_dates for part in parts if part.period_dates]
        return replace(
            parts[0],
            load=partial(as_text, values),
            timed=all(part.timed for part in parts) and follow_on([k[[0, -1]] for k in keys]),
            key=values,
            period_dates=partial(concatenated, dates) if dates else None,
        )

    def select(self, rows: Index) -> Labels:
        """The labels of some rows, still not loaded."""
        return replace(
            self,
            load=partial(_scattered, self, rows, ALL),
            run=partial(_scattered, self, rows),
            timed=self.timed and (isinstance(rows, range) or bool((np.diff(rows) > 0).all())),
            key=self.key[as_indexer(rows)] if isinstance(self.key, np.ndarray) else None,
            period_dates=self.period_dates and partial(_some, self.period_dates, rows),
        )


def _scattered(labels: Labels, rows: Index, run: slice) -> Text:
    """The labels of a `run` of some `rows`."""
    rows = rows[run]
    if labels.run is None:
        held = isinstance(labels.key, np.ndarray)
        return as_text(labels.key[as_indexer(rows)]) if held else _some(labels.load, rows)
    found = np.empty(len(rows), object)
    for span, picks, places in runs(rows, RUN):
        found[places] = labels.read(span)[picks]
    return found


def _some(load: Callable[[], Text], rows: Index) -> Text:
    return load()[as_indexer(rows)]


def concatenated(loads: Sequence[Callable[[], Text]]) -> Text:
    return np.concatenate([load() for load in loads])


def follow_on(ends: Sequence[NDArray[Any]]) -> bool:
    """Whether runs of times, each in order and given by its two ends, are in order together."""
    times = np.concatenate(ends)
    # The order of dates such as 01/02/2024 cannot be seen from their text. Their reader knows it.
    return (isinstance(times[0], str) and not ISO_DATE.match(times[0])) or _in_order(times)


def _in_order(values: NDArray[Any]) -> bool:
    try:
        return bool((values[1:] >= values[:-1]).all() or (values[1:] <= values[:-1]).all())
    except TypeError:  # mixed kinds have no order
        return False


@dataclass(frozen=True)
class Grid:
    """The dimensions that columns were flattened from, in C order."""

    dims: tuple[str, ...]
    coords: dict[str, NDArray[Any]]  # one for each dimension
    attrs: dict[str, dict[str, str]]  # units and the like, by coordinate
    cells: Index  # each column's position in the flattened grid
    auxiliary: dict[str, tuple[tuple[str, ...], NDArray[Any]]]  # say, a curved grid's latitudes

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(self.coords[dim]) for dim in self.dims)

    def spell(self, cell: int) -> str:
        """A cell's name: "lat=-5 lon=120.5"."""
        parts = []
        for texts in reversed(self._texts):
            cell, place = divmod(cell, len(texts))
            parts.append(texts[place])
        return " ".join(reversed(parts))

    @cached_property
    def _texts(self) -> list[list[str]]:
        return [[f"{dim}={text}" for text in _brief(self.coords[dim])] for dim in self.dims]

    def record(self) -> dict[str, Any]:
        """The fields, in a form that a result can store."""
        return {f.name: getattr(self, f.name) for f in fields(self)} | {
            "cells": np.asarray(self.cells)
        }

    def unflatten(self, **values: Any) -> Any:
        """An `xarray.Dataset` on the grid's coordinates.

        Each value is an array with a number for each column, or an `xarray.Variable` whose last
        dimension is that.
        """
        import xarray as xr

        arrays = {}
        for name, columns in values.items():
            field = np.full((*columns.shape[:-1], prod(self.shape)), np.nan)
            field[..., as_indexer(self.cells)] = columns
            dims = *getattr(columns, "dims", ())[:-1], *self.dims
            arrays[name] = (dims, field.reshape(*columns.shape[:-1], *self.shape))
        coords = {dim: ((dim,), self.coords[dim]) for dim in self.dims} | self.auxiliary
        return xr.Dataset(arrays, {k: (*v, self.attrs.get(k, {})) for k, v in coords.items()})


def _brief(coordinate: NDArray[Any]) -> list[str]:
    """Distinct texts for a coordinate, rounded so that 0.30000000000000004 is 0.3."""
    if coordinate.dtype.kind == "f":
        for decimals in range(4, 12):
            texts = [
                f"{value:.{decimals}f}".rstrip("0").rstrip(".") for value in coordinate.tolist()
            ]
            if len(set(texts)) == len(texts):
                return texts
    return distinct(as_text(coordinate))


class Levels(Sequence[str]):
    """A category's many levels, which stay in Arrow or in a store until one of them is needed.

    As Python's strings, those of one column can take 30 MB.
    """

    FEW = 2**12  # Up to this many are held in a list.

    def __init__(self, load: Callable[[], Any], length: int) -> None:
        self.load, self.length = load, length

    @classmethod
    def of(cls, texts: Any) -> Sequence[str]:
        """The levels in an Arrow array."""
        if len(texts) <= cls.FEW:
            return list(texts.to_pylist())
        return cls(partial(methodcaller("to_pylist"), texts), len(texts))

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[str]:
        yield from self.load()

    def __getitem__(self, key: Any) -> Any:
        return self._loaded[key]

    def __reduce__(self) -> tuple[Any, ...]:
        return Levels, (self.load, self.length)

    @cached_property
    def _loaded(self) -> list[str]:
        return list(self)


class Names(Sequence[str]):
    """Column names that are spelled on demand from their positions."""

    def __init__(self, spell: Callable[[int], str], positions: Index) -> None:
        self.spell, self.positions = spell, positions

    def __len__(self) -> int:
        return len(self.positions)

    @overload
    def __getitem__(self, key: int) -> str: ...
    @overload
    def __getitem__(self, key: slice) -> list[str]: ...
    def __getitem__(self, key: int | slice) -> str | list[str]:
        if isinstance(key, slice):
            return [self.spell(int(position)) for position in self.positions[key]]
        return self.spell(int(self.positions[key]))

    def __iter__(self) -> Iterator[str]:
        return map(self.spell, map(int, self.positions))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __repr__(self) -> str:
        return repr(self[:20])[:-1] + (", ...]" if len(self) > 20 else "]")
