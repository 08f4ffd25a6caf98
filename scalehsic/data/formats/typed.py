"""Columns that have types, from frames and Parquet alike, as numbers, categories and labels.

Each column is first studied on its own, to find its levels or its least value. After that any
batch of rows can be encoded without regard to the others.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from scalehsic.arrays import Floats
from scalehsic.data.formats import columnar, dates, words
from scalehsic.data.formats.columnar import Arrow, Claim, ColumnInfo, Sink
from scalehsic.data.labels import DATES, IDENTIFIER, Labels, as_text, is_id_name
from scalehsic.data.request import Request
from scalehsic.data.source import EXACT, Source
from scalehsic.errors import InputError

Parts = Callable[[], Iterator[Arrow]]  # reads one column from the top, in consecutive parts

_FLOATS = (pa.float64(), pa.float32())
_TICKS_A_DAY = {unit: 86_400 * 1000**k for k, unit in enumerate(("s", "ms", "us", "ns"))}


@dataclass(frozen=True)
class TypedTable:
    """A table of Arrow columns that can be read from the top any number of times."""

    name: str
    names: list[str]
    batches: Callable[[], Iterator[Sequence[Arrow]]]  # at least one, with an array a column
    column: Callable[[int], Iterator[Arrow]]  # the parts of one column
    index: Callable[[], Iterator[Labels]] | None  # the parts of a pandas index that labels rows
    default_index: bool
    categorical: Collection[int] = ()  # columns that were categories before they were stored


class _Encoding(NamedTuple):
    info: ColumnInfo
    encode: Callable[[Arrow], Floats]


_AS_THEY_ARE = _Encoding(ColumnInfo(), lambda cells: cells.to_numpy(False))


class _Tally(NamedTuple):
    values: Arrow  # the different ones, in a dictionary's own order or else as they first appear
    present: int
    rows: int
    overflowed: bool = False


def read_typed(table: TypedTable, request: Request, sink: Sink) -> Source:
    """Encode the table into `sink`, acting on the request's `index`, `categorical` and marks."""
    names, chosen = table.names, request.index_among(table.name, table.names)
    asked = set(map(str, request.categorical))
    encodings: list[_Encoding] = []
    for batch in table.batches():
        encodings = encodings or [
            _Study(table, j, request, j in table.categorical or names[j] in asked).run(head)
            if head.type not in _FLOATS or j in table.categorical or is_id_name(names[j])
            else _AS_THEY_ARE
            for j, head in enumerate(batch)
        ]
        block = np.empty((len(names), len(batch[0]) if batch else 0))
        for j, cells in enumerate(batch):
            block[j] = encodings[j].encode(cells)
        sink.append(block.T)
    infos = {j: encoding.info for j, encoding in enumerate(encodings)}
    if len(names) == 1 and not infos[0].fault:  # a lone column is what the user means to test
        infos[0] = replace(infos[0], aside=None, claim=None)
    label = chosen if chosen is not None or table.index else columnar.label_column(names, infos)
    if label is not None:
        labels = _column_labels(partial(table.column, label), names[label], infos[label])
    else:
        labels = table.index() if table.index else iter(())
    known = columnar.table_of(sink.close(), names, infos, label)
    return sink.finish(table.name, replace(known, default_index=table.default_index), labels)


def index_labels(index: pd.Index[Any]) -> Labels:
    """A pandas index as labels. A period is labelled with its start, and a zoned time in UTC."""
    if isinstance(index, pd.CategoricalIndex) and not index.hasnans:
        index = index.astype(index.categories.dtype)
    if isinstance(index, pd.PeriodIndex):
        index = index.to_timestamp()
    if not isinstance(index, pd.DatetimeIndex) or index.tz is None:
        return replace(Labels.of(index.to_numpy(), index.name), is_index=True)
    labels = replace(Labels.of(index.tz_convert(None).to_numpy(), index.name), zoned=True)
    if index.tz.utcoffset(None) == pd.Timedelta(0):
        return labels
    local_days = index.tz_localize(None).to_numpy().astype("M8[D]")
    return replace(labels, period_dates=partial(as_text, local_days))


def as_index(cells: Arrow, name: str | None) -> pd.Index[Any]:
    """The cells as a pandas index. Text or integers with gaps become text with empty gaps."""
    cells = _simplified(cells)
    if cells.null_count and not (pa.types.is_timestamp(cells.type) or cells.type in _FLOATS):
        cells = cells.cast(pa.string()).fill_null("")
    index: pd.Index[Any] = pd.Index(cells.to_pandas(), name=name)
    return index


def _column_labels(parts: Parts, name: str, info: ColumnInfo) -> Iterator[Labels]:
    if info.aside == DATES and pa.types.is_string(_simplified(next(parts())).type):
        return dates.DateColumn(lambda: (_simplified(p).fill_null("") for p in parts())).labels(
            name
        )
    return (replace(index_labels(as_index(p, name)), is_index=False) for p in parts())


def _simplified(cells: Arrow) -> Arrow:
    """The cells in the fewest types: numbers, timestamps, durations, strings or a dictionary."""
    kind, types = cells.type, pa.types
    if isinstance(kind, pa.BaseExtensionType):  # periods, intervals, UUIDs and the like
        series = cells.to_pandas()
        if isinstance(series.dtype, pd.PeriodDtype):
            return pa.array(series.dt.to_timestamp())
        return pa.array(as_text(series), pa.string(), mask=series.isna().to_numpy())
    if types.is_date(kind):
        return cells.cast(pa.timestamp("ms"))
    if types.is_decimal(kind):  # by way of text, which rounds correctly
        return cells.cast(pa.string()).cast(pa.float64())
    if types.is_null(kind):
        return cells.cast(pa.float64())
    if types.is_time(kind):
        return pa.array(
            as_text(cells.to_pandas()), pa.string(), mask=cells.is_null().to_numpy(False)
        )
    textual = not types.is_nested(kind) and not types.is_dictionary(kind)
    if textual and ("string" in str(kind) or "binary" in str(kind)):
        return cells.cast(pa.string())
    return cells


class _Study:
    """Finds how to encode column `j` of a table, reading no more of it than that takes."""

    def __init__(self, table: TypedTable, j: int, request: Request, categorical: bool) -> None:
        self.table, self.j, self.request, self.categorical = table, j, request, categorical
        self.name = table.names[j]

    def run(self, head: Arrow) -> _Encoding:
        """The encoding of a column that starts with the cells `head`."""
        try:
            head, types = _simplified(head), pa.types
            if types.is_nested(head.type):
                raise pa.ArrowInvalid(f"it holds {head.type}, not single numbers or text")
            real = types.is_floating(head.type) or types.is_boolean(head.type)
            if real and self.j not in self.table.categorical:
                return self._numbers(head)
            if self.categorical or types.is_dictionary(head.type):
                return self._categories(
                    self._distinct(np.inf).values, types.is_dictionary(head.type)
                )
            if types.is_string(head.type):
                return self._text(head)
            return self._numbers(head) if types.is_integer(head.type) else self._times(head)
        except pa.ArrowInvalid as error:
            fault = f"{self.table.name}: column {self.name!r} cannot be used: {error}"
            return _unusable(f"{fault}. Name it in drop (--drop).")

    def _parts(self) -> Iterator[Arrow]:
        return map(_simplified, self.table.column(self.j))

    def _numbers(self, head: Arrow) -> _Encoding:
        info = ColumnInfo()
        named = is_id_name(self.name) and not self.categorical and head.type != pa.bool_()
        if named and columnar.are_ids(next(self._parts())):
            info = ColumnInfo(aside=IDENTIFIER, claim=Claim.NUMBERS)
        wide = pa.types.is_integer(head.type) and head.type.bit_width == 64
        if wide and not self.request.transpose:
            present = (part.drop_null() for part in ([head] if _any(head) else self._parts()))
            if abs(next((part[0].as_py() for part in present if len(part)), 0)) > EXACT:
                least = min(pc.min(part).as_py() for part in self._parts() if _any(part))
                return _Encoding(info, partial(_above, least))
        return _Encoding(info, _as_floats)

    def _times(self, head: Arrow, convert: Callable[[Arrow], Arrow] = _simplified) -> _Encoding:
        """Dates become days since 1970, and durations days."""
        head, info = convert(head), ColumnInfo()
        a_day, ends, complete = _TICKS_A_DAY[head.type.unit], list[int](), True
        for part in map(convert, self._parts()):
            ends += pc.min_max(part.cast(pa.int64())).as_py().values() if _any(part) else []
            complete &= not part.null_count
        if pa.types.is_timestamp(head.type):
            claim = Claim.REPEATED_DATES if dates.repeat(next(self._parts())) else Claim.DATES
            info = ColumnInfo(aside=DATES, claim=claim if complete else None)
        # Such a float is good to a microsecond, so times within one second count from the first.
        brief = bool(ends) and 0 < max(ends) - min(ends) < a_day / 86_400
        as_ticks = partial(_above, min(ends)) if brief else _as_floats
        return _Encoding(info, lambda cells: as_ticks(convert(cells).cast(pa.int64())) / a_day)

    def _distinct(self, limit: float) -> _Tally:
        """Count the column's values. No further part is read once there are over `limit`."""
        found = order = None
        present = rows = 0
        for part in self._parts():
            if found is not None and len(found) > limit:
                return _Tally(found, present, rows, overflowed=True)
            if pa.types.is_dictionary(part.type):
                order = _union(order, part.dictionary)
                part = part.dictionary.take(part.indices.unique())
            found = _union(found, part)
            present, rows = present + len(part) - part.null_count, rows + len(part)
        return _Tally(
            found if order is None else order.filter(pc.is_in(order, found)), present, rows
        )

    def _categories(self, values: Arrow, ordered: bool = False) -> _Encoding:
        values = values if ordered else values.sort()
        levels = as_text(as_index(values, None).to_numpy())
        if self.request.missing:
            kept = ~np.isin(levels, self.request.missing)
            values, levels = values.filter(kept), levels[kept]
        return _Encoding(ColumnInfo(levels.tolist()), partial(_codes, values))

    def _text(self, head: Arrow) -> _Encoding:
        """Text holds categories, unless it is all dates or fractions, or never repeats."""
        values, present, rows, overflowed = self._distinct(columnar.MAX_LEVELS)
        marks = pa.array(self.request.missing or (), pa.string())
        spelled = words.without(pc.utf8_trim_whitespace(values), marks).drop_null()
        if dates.are_iso(spelled):
            with suppress(ValueError):  # a date of another calendar stays text
                return self._times(head, partial(_as_times, marks))
        word = words.stray_word(spelled, pc.utf8_trim_whitespace(head))
        if word is not None:
            return _unusable(words.stray_message(self._locate(word), self.name, word))
        # Whole numbers kept as text are codes, as clusters often are. Fractions are measurements.
        if _any(spelled) and words.are_fractions(spelled):
            return _Encoding(ColumnInfo(), partial(self._parsed, marks))
        if overflowed:
            why = columnar.too_many_levels()
            fault = columnar.not_data(self.table.name, self.name, why)
            return _Encoding(ColumnInfo(None, why, fault, Claim.TEXT), _no_values)
        info, encode = self._categories(values)
        if len(values) == present > max(1, rows / 2):
            labels_rows = present == rows or is_id_name(self.name)
            info = replace(info, aside=IDENTIFIER, claim=Claim.TEXT if labels_rows else None)
        return _Encoding(info, encode)

    def _parsed(self, marks: Arrow, cells: Arrow) -> Floats:
        try:
            text = words.without(pc.utf8_trim_whitespace(_simplified(cells)), marks)
            return _as_floats(text.cast(pa.float64()))
        except pa.ArrowInvalid as error:
            raise InputError(f"{self.table.name}: column {self.name!r}: {error}") from None

    def _locate(self, word: str) -> str:
        start = 0
        for part in self._parts():
            if (row := pc.index(pc.utf8_trim_whitespace(part), word).as_py()) >= 0:
                break
            start += len(part)
        return f"{self.table.name}, row {start + row}"


def _unusable(fault: str) -> _Encoding:
    return _Encoding(ColumnInfo(fault=fault), _no_values)


def _no_values(cells: Arrow) -> Floats:
    return np.full(len(cells), np.nan)


def _any(cells: Arrow) -> bool:
    return bool(cells.null_count < len(cells))


def _union(found: Arrow | None, more: Arrow) -> Arrow:
    more = more.unique().drop_null()
    return more if found is None else pa.concat_arrays([found, more]).unique()


def _as_floats(cells: Arrow) -> Floats:
    cells = cells if pa.types.is_integer(cells.type) else _simplified(cells)
    floats: Floats = (cells.cast(pa.int8()) if cells.type == pa.bool_() else cells).to_numpy(False)
    return floats


def _above(least: int, integers: Arrow) -> Floats:
    """How far each integer is above `least`. Unsigned differences never overflow."""
    differences = integers.fill_null(0).to_numpy().astype(np.uint64) - np.uint64(least % 2**64)
    return np.where(integers.is_null().to_numpy(False), np.nan, differences)


def _as_times(marks: Arrow, cells: Arrow) -> Arrow:
    text = words.without(pc.utf8_trim_whitespace(_simplified(cells)), marks)
    times = pd.to_datetime(text.to_pandas(), format="ISO8601", utc=True)
    return pa.array(times.dt.as_unit("ns"))


def _codes(values: Arrow, cells: Arrow) -> Floats:
    cells = _simplified(cells)
    if pa.types.is_dictionary(cells.type):
        return _as_floats(pc.index_in(cells.dictionary, values).take(cells.indices))
    return _as_floats(pc.index_in(cells, values))
