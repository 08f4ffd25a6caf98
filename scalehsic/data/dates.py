"""Dates in text columns, turned into ISO 8601."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

_TIME = r"([ T]\d{1,2}:\d\d(:\d\d(\.\d+)?)?( ?[AaPp][Mm])?( ?(Z|UTC|[-+]\d\d(:?\d\d)?))?)?"
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_ISO = rf"^\d{{4}}-(0[1-9]|1[0-2])(-[0-3]\d{_TIME})?$"
DATE = (
    rf"^(\d{{4}}-(0[1-9]|1[0-2])|(\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d|\d{{4}})"
    rf"|\d\d?[- ]{_MONTH}[- ](\d\d|\d{{4}})|{_MONTH}[- ](\d\d?,? )?\d{{4}}){_TIME})$"
)

# After separators have become single spaces.
_DAYS = ["%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y", "%d %b %Y", "%d %b %y"]
_CLOCKS = ["", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"]
_LAYOUTS = [day + clock for day in (*_DAYS, "%b %d %Y", "%b %Y") for clock in _CLOCKS]


def are_dates(cells: Any) -> bool:
    return bool(pc.all(pc.match_substring_regex(cells, DATE)).as_py())


def _parsed(cells: Any, layout: str | None) -> Any:
    """ISO text, or None if a cell does not fit the layout. No layout means ISO in any calendar."""
    if layout is None:
        if not pc.all(pc.match_substring_regex(cells, _ISO)).as_py():
            return None
        if pc.all(pc.match_substring_regex(cells, r":\d\d(\.\d+)?[-+]\d\d:?\d\d$")).as_py():
            cells = cells.cast(pa.timestamp("ns", "UTC")).cast(pa.string())
    else:
        spaced = pc.replace_substring_regex(cells, r"[-/., ]+", " ")
        times = pc.strptime(spaced, layout, "s", error_is_null=True)
        if times.null_count or pc.min(pc.year(times)).as_py() < 1000:
            return None
        cells = times.cast(pa.string())
    cells = pc.replace_substring(cells, " ", "T", max_replacements=1)
    for idle, kept in (
        (r" ?(Z|UTC)$", ""),
        (r"\.0*$|(\.\d*[1-9])0+$", r"\1"),
        (r"(T\d\d:\d\d)$", r"\1:00"),
        ("T00:00:00$", ""),
    ):
        cells = pc.replace_substring_regex(cells, idle, kept)
    return cells


def read_dates(parts: Callable[[], Iterable[Any]]) -> tuple[Callable[[Any], Any], bool, bool]:
    """How to spell a column of dates, whether they are in order, and whether they were understood.

    Where day-first and month-first both fit, as in 01/02/2024, the text is kept as it is.
    """
    orders: dict[str | None, set[int]] = {layout: set() for layout in (None, *_LAYOUTS)}
    last: dict[str | None, Any] = {}
    for part in filter(len, parts()):
        for layout in list(orders):
            fits = _parsed(part[:8], layout) is not None
            dates = _parsed(part, layout) if fits else None
            if dates is None or (layout is not None and None in orders):
                del orders[layout]
                continue
            dates = pa.concat_arrays([last.get(layout, dates[:1]), dates])
            for sign, step in ((1, pc.greater), (-1, pc.less)):
                if pc.any(step(dates[1:], dates[:-1])).as_py():
                    orders[layout].add(sign)
            last[layout] = dates[-1:]
    in_order = any(len(signs) < 2 for signs in orders.values())
    if len(orders) != 1:
        return (lambda cells: cells), in_order, False
    return (lambda cells: _parsed(cells, next(iter(orders)))), in_order, True
