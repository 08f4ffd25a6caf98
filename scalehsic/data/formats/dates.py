"""Dates in text columns, as row labels in ISO 8601."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from scalehsic.data.formats.columnar import Arrow
from scalehsic.data.labels import Labels, as_text

_ZONE = r" ?(Z|UTC|[-+]\d\d(:?\d\d)?)"
_TIME = rf"([ T]\d{{1,2}}:\d\d(:\d\d(\.\d+)?)?( ?[AaPp][Mm])?({_ZONE})?)?"
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_ISO = rf"^\d{{4}}-(0[1-9]|1[0-2])(-[0-3]\d([ T]\d\d:\d\d(:\d\d(\.\d+)?)?({_ZONE})?)?)?$"
DATE = (
    rf"^(\d{{4}}-(0[1-9]|1[0-2])|(\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d|\d{{4}})"
    rf"|\d\d?[- ]{_MONTH}[- ](\d\d|\d{{4}})|{_MONTH}[- ](\d\d?,? )?\d{{4}}){_TIME})$"
)
_SEPARATORS = r"[-/., ]+"
PEEK = 10_000  # dates at the top of a column that show whether they repeat


def _all(cells: Arrow, pattern: str) -> bool:
    """Whether there are cells and all match. A few are tried first, since most text fails."""
    tried = (cells.drop_null()[:1], cells)
    return all(pc.all(pc.match_substring_regex(some, pattern)).as_py() for some in tried)


def are_dates(cells: Arrow) -> bool:
    return _all(cells, DATE)


def are_iso(cells: Arrow) -> bool:
    return _all(cells, _ISO)


def repeat(cells: Arrow) -> bool:
    """Whether some date near the top of a column is there twice."""
    return len(cells[:PEEK].unique()) < len(cells[:PEEK])


class DateColumn:
    """A column of text that looks like dates, read once through to find how they are written.

    Where day-first and month-first both fit, as in 01/02/2024, they are not `understood`, and
    their labels are the text as it is.
    """

    def __init__(self, parts: Callable[[], Iterable[Arrow]]) -> None:
        self.parts = parts
        first = next(filter(len, parts()))
        # For each layout that still fits, these are the directions in which its dates have moved.
        moves: dict[str | None, set[int]] = {layout: set() for layout in _layouts(first[:1])}
        last: dict[str | None, Arrow] = {}
        self.zoned, self.local = _all(first[:1], rf":\d\d(\.\d+)?{_ZONE}$"), False
        for part in filter(len, self.parts()):
            self.local |= self.zoned and not _all(part, "(Z|UTC|[-+]00(:?00)?)$")
            for layout in list(moves):
                dates = self._spelled(part, layout)
                if dates is None:
                    del moves[layout]
                    continue
                dates = pa.concat_arrays([last.get(layout, dates[:1]), dates])
                for sign, step in ((1, pc.greater), (-1, pc.less)):
                    if pc.any(step(dates[1:], dates[:-1])).as_py():
                        moves[layout].add(sign)
                last[layout] = dates[-1:]
        self.timed = any(len(signs) < 2 for signs in moves.values())
        self.understood = len(moves) == 1
        self.layout = next(iter(moves), None)

    def labels(self, name: str) -> Iterator[Labels]:
        """The labels of each part of the column."""
        for part in filter(len, self.parts()):
            spelled: Arrow = self._spelled(part, self.layout) if self.understood else part
            text = spelled.to_pandas().to_numpy(object)  # which makes one string of equal dates
            days = pc.utf8_slice_codeunits(part, 0, 10) if self.local and self.understood else None
            local = None if days is None else partial(as_text, days.to_numpy(False))
            yield Labels(
                partial(np.asarray, text), self.timed, text, name, self.zoned, period_dates=local
            )

    def _spelled(self, cells: Arrow, layout: str | None) -> Arrow | None:
        """The cells as labels, or None if one does not fit. No layout means ISO in any calendar."""
        coded = cells.dictionary_encode()  # the rows of a day's file all have the same date
        different = self._each_spelled(coded.dictionary, layout)
        return None if different is None else different.take(coded.indices)

    def _each_spelled(self, cells: Arrow, layout: str | None) -> Arrow | None:
        if layout is not None:
            spaced = pc.replace_substring_regex(cells, _SEPARATORS, " ")
            times = pc.strptime(spaced, layout, "s", error_is_null=True)
            if times.null_count or pc.min(pc.year(times)).as_py() < 1000:
                return None
            cells = times.cast(pa.string())
        elif not are_iso(cells):
            return None
        elif self.zoned:
            try:
                bare = pc.replace_substring_regex(cells, " ([-+Z])", r"\1")
                times = pc.replace_substring_regex(bare, " ?UTC", "Z").cast(
                    pa.timestamp("ns", "UTC")
                )
            except pa.ArrowInvalid:  # some have no zone
                return None
            cells = times.cast(pa.timestamp("ns")).cast(pa.string())
        cells = pc.replace_substring(cells, " ", "T", max_replacements=1)
        for idle, kept in (
            (r"\.0*$|(\.\d*[1-9])0+$", r"\1"),
            (r"(T\d\d:\d\d)$", r"\1:00"),
            ("T00:00:00$", ""),
        ):
            cells = pc.replace_substring_regex(cells, idle, kept)
        return cells


def _layouts(first: Arrow) -> list[str | None]:
    """The `strptime` layouts that a column's first date allows, with spaces for its separators.

    pandas' own inference gives none for two-digit years, for Jan 2001, or for most times with PM.
    """
    if are_iso(first) or not are_dates(first):
        return [None]
    words = re.split(_SEPARATORS, first[0].as_py())
    date = [word for word in words if ":" not in word and word.upper() not in ("AM", "PM")]
    half_day = words[-1].upper() in ("AM", "PM")
    colons = first[0].as_py().count(":")
    time = ("", " %H:%M", " %H:%M:%S")[min(colons, 2)]
    time = time.replace("%H", "%I") + " %p" if half_day else time
    year = "%Y" if len(date[-1]) == 4 else "%y"
    if date[0].isalpha():
        days = ["%b %Y" if len(date) == 2 else "%b %d %Y"]
    elif len(date[0]) == 4:
        days = ["%Y %m %d"]
    else:
        days = [f"%d %b {year}"] if date[1].isalpha() else [f"%d %m {year}", f"%m %d {year}"]
    return [day + time for day in days]
