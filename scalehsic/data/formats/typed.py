"""Columns that have types, from frames and Parquet alike, as numbers, categories and labels.

Each column is first studied on its own, to find its levels or its least value. After that any
batch of rows can be encoded without regard to the others.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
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
from scalehsic.data.labels import DATES, IDENTIFIER, Labels, Levels, as_text, is_id_name
from scalehsic.data.request import Request
from scalehsic.data.source import EXACT, Source
from scalehsic.errors import InputError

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
    notes: tuple[str, ...] = ()
    summaries: Callable[[int], Iterator[Summary]] | None = None  # stand in for a column's parts


class Summary(NamedTuple):
    """A run of a column's rows, as far as the choice of its encoding depends on them."""

    cells: Arrow  # its different values (of times, the extremes), and a null if it has a gap
    present: int
    rows: int


class Encoding(NamedTuple):
    info: ColumnInfo
    encode: Callable[[Arrow], Floats]
    key: object = None  # a stored piece can be used again for as long as this stays the same


class Plan(NamedTuple):
    """How to read a table."""

    names: list[str]
    encodings: list[Encoding]
    infos: dict[int, ColumnInfo]
    label: int | None  # the column that labels the rows


class _Tally(NamedTuple):
    values: Arrow  # the different ones, in a dictionary's own order or else as they first appear
    present: int
    rows: int
    overflowed: bool = False


def read_typed(table: TypedTable, request: Request, sink: Sink) -> Source:
    """Encode the table into `sink`, acting on the request's `index`, `categorical` and marks."""
    chosen = plan(table, request)
    for batch in table.batches():
        sink.append(encoded(batch, chosen.encodings))
    known = columnar.table_of(sink.close(), table.names, chosen.infos, chosen.label)
    known = replace(known, default_index=table.default_index, notes=table.notes)
    return sink.finish(table.name, known, labels_of(table, chosen))


def plan(table: TypedTable, request: Request) -> Plan:
    names, label = table.names, request.index_among(table.name, table.names)
    coded = categorical_columns(table, request)
    encodings = [
        _Study(table, j, request, j in coded).run(head)
        if head.type not in _FLOATS or j in table.categorical or is_id_name(names[j])
        else Encoding(ColumnInfo(), _as_they_are)
        for j, head in enumerate(next(table.batches()))
    ]
    infos = {j: encoding.info for j, encoding in enumerate(encodings)}
    if len(names) == 1 and not infos[0].fault:  # a lone column is what the user means to test
        infos[0] = replace(infos[0], aside=None, claim=None)
    if label is None and not table.index:
        label = columnar.label_column(names, infos)
    return Plan(names, encodings, infos, label)


def categorical_columns(table: TypedTable, request: Request) -> set[int]:
    asked = set(map(str, request.categorical))
    return {*table.categorical, *(j for j, name in enumerate(table.names) if name in asked)}


def encoded(batch: Sequence[Arrow], encodings: Sequence[Encoding]) -> Floats:
    """A batch as a column-major block, (rows, columns)."""
    block = np.empty((len(batch), len(batch[0]) if batch else 0))
    for j, cells in enumerate(batch):
        block[j] = encodings[j].encode(cells)
    return block.T


def labels_of(table: TypedTable, chosen: Plan) -> Iterator[Labels]:
    """The labels of consecutive runs of the table's rows, if it has any."""
    j = chosen.label
    if j is None:
        return table.index() if table.index else iter(())
    parts, name = partial(table.column, j), chosen.names[j]
    if chosen.infos[j].aside == DATES and pa.types.is_string(simplified(next(parts())).type):
        once, again = ((simplified(part).fill_null("") for part in parts()) for _ in range(2))
        return dates.DateColumn.of(once).labels(again, name)
    return (replace(index_labels(as_index(p, name)), is_index=False) for p in parts())


def needs_summary(kind: Any, categorical: bool) -> bool:
    """Whether the encoding of a column of this type depends on more than its first rows."""
    types = pa.types
    numeric = types.is_integer, types.is_floating, types.is_boolean, types.is_decimal, types.is_null
    return not types.is_nested(kind) and (categorical or not any(test(kind) for test in numeric))


def summarize(parts: Iterable[Arrow], categorical: bool) -> Summary:
    """The summary of a run of a column, from at least one part. It is as long as its levels."""
    found = order = None
    present = rows = 0
    for part in parts:
        present, rows = present + len(part) - part.null_count, rows + len(part)
        with suppress(pa.ArrowInvalid):  # bytes that are no text become the column's fault later
            part = simplified(part)
        if pa.types.is_dictionary(part.type):
            order, categorical = _union(order, part.dictionary), True
            part = part.dictionary.take(part.indices.unique())
        elif pa.types.is_temporal(part.type) and not categorical:
            ends = pc.min_max(part.cast(pa.int64())).as_py().values()
            part = pa.array(ends, pa.int64()).cast(part.type)
        if found is None or categorical or len(found) <= columnar.MAX_LEVELS:
            found = _union(found, part)
    assert found is not None
    cells = pa.concat_arrays([found, pa.nulls(int(present < rows), found.type)])
    if order is not None:
        cells = pa.DictionaryArray.from_arrays(pc.index_in(cells, order), order)
    return Summary(cells, present, rows)


def positions_in(summary: Summary) -> Encoding:
    """The encoding of categories as their positions in a summary of them."""
    cells = simplified(summary.cells)
    values = cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells
    return Encoding(ColumnInfo(), partial(_codes, values.drop_null()))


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
    cells = simplified(cells)
    if cells.null_count and not (pa.types.is_timestamp(cells.type) or cells.type in _FLOATS):
        cells = cells.cast(pa.string()).fill_null("")
    index: pd.Index[Any] = pd.Index(cells.to_pandas(), name=name)
    return index


def simplified(cells: Arrow) -> Arrow:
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
    if types.is_dictionary(kind) and _is_bytes(kind.value_type):
        return pa.DictionaryArray.from_arrays(cells.indices, cells.dictionary.cast(pa.string()))
    return cells.cast(pa.string()) if _is_bytes(kind) else cells


def _is_bytes(kind: Any) -> bool:
    plain = not pa.types.is_nested(kind) and not pa.types.is_dictionary(kind)
    return plain and ("string" in str(kind) or "binary" in str(kind))


class _Study:
    """Finds how to encode column `j` of a table, reading no more of it than that takes."""

    def __init__(self, table: TypedTable, j: int, request: Request, categorical: bool) -> None:
        self.table, self.j, self.request, self.categorical = table, j, request, categorical
        self.name = table.names[j]

    def run(self, head: Arrow) -> Encoding:
        """The encoding of a column that starts with the cells `head`."""
        try:
            head, types = simplified(head), pa.types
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
        return map(simplified, self.table.column(self.j))

    def _summaries(self) -> Iterator[Summary]:
        if self.table.summaries is None:
            return (Summary(p, len(p) - p.null_count, len(p)) for p in self._parts())
        return (s._replace(cells=simplified(s.cells)) for s in self.table.summaries(self.j))

    def _top(self, rows: int) -> Arrow:
        """The first `rows` cells, from as many files as that takes."""
        parts: list[Arrow] = []
        for part in self._parts():
            parts.append(part[:rows])
            if (rows := rows - len(part)) <= 0:
                break
        return pa.concat_arrays(parts)

    def _numbers(self, head: Arrow) -> Encoding:
        info = ColumnInfo()
        named = is_id_name(self.name) and not self.categorical and head.type != pa.bool_()
        if named and columnar.are_ids(self._top(columnar.MAX_LEVELS)):
            info = ColumnInfo(aside=IDENTIFIER, claim=Claim.NUMBERS)
        wide = pa.types.is_integer(head.type) and head.type.bit_width == 64
        if wide and not self.request.transpose:
            present = (part.drop_null() for part in ([head] if _any(head) else self._parts()))
            if abs(next((part[0].as_py() for part in present if len(part)), 0)) > EXACT:
                least = min(pc.min(part).as_py() for part in self._parts() if _any(part))
                return Encoding(info, partial(_above, least), least)
        return Encoding(info, _as_floats)

    def _times(self, head: Arrow, convert: Callable[[Arrow], Arrow] = simplified) -> Encoding:
        """Dates become days since 1970, and durations days."""
        head, info = convert(head), ColumnInfo()
        a_day, ends, complete = _TICKS_A_DAY[head.type.unit], list[int](), True
        for part in (convert(summary.cells) for summary in self._summaries()):
            ends += pc.min_max(part.cast(pa.int64())).as_py().values() if _any(part) else []
            complete &= not part.null_count
        if pa.types.is_timestamp(head.type):
            claim = Claim.REPEATED_DATES if dates.repeat(self._top(dates.PEEK)) else Claim.DATES
            info = ColumnInfo(aside=DATES, claim=claim if complete else None)
        # Such a float is good to a microsecond, so times within one second count from the first.
        brief = bool(ends) and 0 < max(ends) - min(ends) < a_day / 86_400
        least = min(ends) if brief else None
        key = "days", least, self.request.missing
        return Encoding(info, partial(_as_days, convert, least, a_day), key)

    def _distinct(self, limit: float) -> _Tally:
        """Count the column's values. No further part is read once there are over `limit`."""
        found = order = None
        present = rows = 0
        for part, filled, length in self._summaries():
            if pa.types.is_dictionary(part.type):
                order = _union(order, part.dictionary)
                part = part.dictionary.take(part.indices.unique())
            found = _union(found, part)
            present, rows = present + filled, rows + length
            # A table that came in one part is in memory, and has room for any number of levels.
            if len(found) > limit and (rows > length or self.table.summaries):
                return _Tally(found, present, rows, overflowed=True)
        return _Tally(
            found if order is None else order.filter(pc.is_in(order, found)), present, rows
        )

    def _categories(self, values: Arrow, ordered: bool = False) -> Encoding:
        values = values if ordered else values.sort()
        texts = values
        if values.type != pa.string():
            texts = pa.array(as_text(as_index(values, None).to_numpy()), pa.string())
        kept = pc.invert(pc.is_in(texts, pa.array(self.request.missing or (), pa.string())))
        info = ColumnInfo(Levels.of(texts.filter(kept)))
        return Encoding(info, partial(_codes, values.filter(kept)), "levels")

    def _text(self, head: Arrow) -> Encoding:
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
            where = f"{self.table.name}: column {self.name!r}"
            return Encoding(ColumnInfo(), partial(_parsed, where, marks), self.request.missing)
        if overflowed:
            why = columnar.too_many_levels()
            fault = columnar.not_data(self.table.name, self.name, why)
            return Encoding(ColumnInfo(None, why, fault, Claim.TEXT), _no_values, "none")
        info, encode, key = self._categories(values)
        if len(values) == present > max(1, rows / 2):
            labels_rows = present == rows or is_id_name(self.name)
            info = replace(info, aside=IDENTIFIER, claim=Claim.TEXT if labels_rows else None)
        return Encoding(info, encode, key)

    def _locate(self, word: str) -> str:
        start = 0
        for part in self._parts():
            if (row := pc.index(pc.utf8_trim_whitespace(part), word).as_py()) >= 0:
                break
            start += len(part)
        return f"{self.table.name}, row {start + row}"


def _unusable(fault: str) -> Encoding:
    return Encoding(ColumnInfo(fault=fault), _no_values, "none")


def _as_they_are(cells: Arrow) -> Floats:
    floats: Floats = cells.to_numpy(False)
    return floats


def _parsed(where: str, marks: Arrow, cells: Arrow) -> Floats:
    try:
        text = words.without(pc.utf8_trim_whitespace(simplified(cells)), marks)
        return _as_floats(text.cast(pa.float64()))
    except pa.ArrowInvalid as error:
        raise InputError(f"{where}: {error}") from None


def _as_days(
    convert: Callable[[Arrow], Arrow], least: int | None, a_day: int, cells: Arrow
) -> Floats:
    ticks = convert(cells).cast(pa.int64())
    return (_as_floats(ticks) if least is None else _above(least, ticks)) / a_day


def _no_values(cells: Arrow) -> Floats:
    return np.full(len(cells), np.nan)


def _any(cells: Arrow) -> bool:
    return bool(cells.null_count < len(cells))


def _union(found: Arrow | None, more: Arrow) -> Arrow:
    more = more.unique().drop_null()
    return more if found is None else pa.concat_arrays([found, more]).unique()


def _as_floats(cells: Arrow) -> Floats:
    cells = cells if pa.types.is_integer(cells.type) else simplified(cells)
    floats: Floats = (cells.cast(pa.int8()) if cells.type == pa.bool_() else cells).to_numpy(False)
    return floats


def _above(least: int, integers: Arrow) -> Floats:
    """How far each integer is above `least`. Unsigned differences never overflow."""
    differences = integers.fill_null(0).to_numpy().astype(np.uint64) - np.uint64(least % 2**64)
    return np.where(integers.is_null().to_numpy(False), np.nan, differences)


def _as_times(marks: Arrow, cells: Arrow) -> Arrow:
    coded = simplified(cells).dictionary_encode()  # a partition's date is parsed once
    text = words.without(pc.utf8_trim_whitespace(coded.dictionary), marks)
    times = pd.to_datetime(text.to_pandas(), format="ISO8601", utc=True)
    return pa.array(times.dt.as_unit("ns")).take(coded.indices)


def _codes(values: Arrow, cells: Arrow) -> Floats:
    cells = simplified(cells)
    if pa.types.is_dictionary(cells.type):
        return _as_floats(pc.index_in(cells.dictionary, values).take(cells.indices))
    return _as_floats(pc.index_in(cells, values))
