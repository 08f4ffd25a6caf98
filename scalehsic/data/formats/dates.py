"""Dates in text columns, as row labels in ISO 8601."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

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
_HAS_ZONE = rf":\d\d(\.\d+)?{_ZONE}$"
_ISO_LAYOUT = "ISO"  # in any calendar, which `strptime` would refuse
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


class DateColumn(NamedTuple):
    """How a column of text that looks like dates is written. Those of its runs of rows add up.

    Where day-first and month-first both fit, as in 01/02/2024, the dates are not `understood`, and
    their labels are the text as it is.
    """

    zoned: bool
    local: bool  # whether any zone is not UTC
    # For each layout that fits: the first and the last date, and whether they ever rise and fall.
    fits: dict[str, tuple[str, str, bool, bool]]

    @classmethod
    def of(cls, parts: Iterable[Arrow]) -> DateColumn:
        parts = filter(len, parts)
        first = next(parts)
        found = cls._of_run(first, _all(first[:1], _HAS_ZONE), _layouts(first[:1]))
        for part in parts:
            found = found.followed_by(cls._of_run(part, found.zoned, found.fits))
        return found

    @classmethod
    def _of_run(cls, cells: Arrow, zoned: bool, layouts: Iterable[str]) -> DateColumn:
        found = cls(zoned, zoned and not _all(cells, "(Z|UTC|[-+]00(:?00)?)$"), {})
        for layout in layouts:
            if (dates := found._spelled(cells, layout)) is not None:
                rise, fall = (pc.any(step(dates[1:], dates[:-1])) for step in (pc.greater, pc.less))
                first, last = dates[0].as_py(), dates[-1].as_py()
                found.fits[layout] = first, last, bool(rise.as_py()), bool(fall.as_py())
        return found

    def followed_by(self, other: DateColumn) -> DateColumn:
        fits = {}
        for layout, (first, end, rise, fall) in self.fits.items():
            if layout in other.fits and self.zoned == other.zoned:
                start, last, rises, falls = other.fits[layout]
                fits[layout] = (
                    first,
                    last,
                    rise | rises | (start > end),
                    fall | falls | (start < end),
                )
        return DateColumn(self.zoned, self.local or other.local, fits)

    @property
    def understood(self) -> bool:
        return len(self.fits) == 1

    @property
    def timed(self) -> bool:
        return any(not (rise and fall) for _, _, rise, fall in self.fits.values())

    @property
    def key(self) -> object:
        """All that the labels of a part depend on, beside its cells."""
        return self.zoned, self.local, list(self.fits), self.timed

    def labels(self, parts: Iterable[Arrow], name: str) -> Iterator[Labels]:
        """The labels of each part of the column."""
        for part in filter(len, parts):
            spelled: Arrow = self._spelled(part, *self.fits) if self.understood else part
            text = spelled.to_pandas().to_numpy(object)  # which makes one string of equal dates
            days = pc.utf8_slice_codeunits(part, 0, 10) if self.local and self.understood else None
            local = None if days is None else partial(as_text, days.to_numpy(False))
            yield Labels(
                partial(np.asarray, text), self.timed, text, name, self.zoned, period_dates=local
            )

    def _spelled(self, cells: Arrow, layout: str) -> Arrow | None:
        """The cells as labels, or None if one does not fit the layout."""
        coded = cells.dictionary_encode()  # the rows of a day's file all have the same date
        different = self._each_spelled(coded.dictionary, layout)
        return None if different is None else different.take(coded.indices)

    def _each_spelled(self, cells: Arrow, layout: str) -> Arrow | None:
        if layout != _ISO_LAYOUT:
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


def _layouts(first: Arrow) -> list[str]:
    """The `strptime` layouts that a column's first date allows, with spaces for its separators.

    pandas' own inference gives none for two-digit years, for Jan 2001, or for most times with PM.
    """
    if are_iso(first) or not are_dates(first):
        return [_ISO_LAYOUT]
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
