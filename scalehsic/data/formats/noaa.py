"""NOAA's monthly climate indices, as a series with a row for each month."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePath

from upath import UPath

from scalehsic.data.formats.text import lines, open_rows
from scalehsic.data.formats.words import is_number
from scalehsic.data.request import Opened, Request
from scalehsic.errors import InputError

_SEASONS = ("DJF", "JFM", "FMA", "MAM", "AMJ", "MJJ", "JJA", "JAS", "ASO", "SON", "OND", "NDJ")
_LONGEST = 2**24  # bytes. A million months take less.

Rows = list[list[str]]


def open_years(path: UPath, name: str, request: Request) -> Opened:
    """A year in each row, below the first and last year (PSL) or the months' names (CPC)."""
    rows = _words(path, name, request)
    start = next((k for k, row in enumerate(rows) if len(row) > 2 and _has_year(row)), None)
    if start is None:
        raise InputError(f'{name} has no year with its months. If it is a table, give sep=" ".')
    stop = next((k for k in range(start, len(rows)) if not _has_year(rows[k])), len(rows))
    years, below = rows[start:stop], rows[stop:]
    if any(len(row) == 13 and _has_year(row) for row in below):
        raise InputError(
            f"{name} has more years below {' '.join(below[0])[:40]!r}. Keep one table in the file, "
            "with nothing but a year and its months on each line."
        )
    for row in years:
        if len(row) > 13 or (len(row) < 13 and row is not years[-1]):
            raise InputError(f"{name}: the year {row[0]} has {len(row) - 1} months, and not 12.")
    if len(rows[0]) == 2 and all(map(_is_year, rows[0])):
        if int(years[-1][0]) < int(rows[0][1]) and not below:
            raise InputError(f"{name} is cut short, before {rows[0][1]}. Download it again.")
        if request.missing is None and below and is_number(below[0][0]):
            request = replace(request, missing=(below[0][0],))  # PSL states its code there
    months = (
        [f"{row[0]}-{month:02}-01", value]
        for row in years
        for month, value in enumerate(row[1:], 1)
    )
    column = PurePath(path.name).stem.partition(".")[0]
    return open_rows([["time", column], *months], name, replace(request, header=True))


def open_months(path: UPath, name: str, request: Request) -> Opened:
    """A month in each row, as YR and MON, or as SEAS and YR for the middle month of a season."""
    header, *rows = _words(path, name, request)

    def dated() -> Iterator[list[str]]:
        for row in rows:
            year, month = (row[:2] if header[0] != "SEAS" else row[1::-1]) + [""] * (len(row) < 2)
            month = str(_SEASONS.index(month) + 1) if month in _SEASONS else month
            if not (_is_year(year) and month.isdigit()):
                raise InputError(
                    f"{name} has a line with no year and month: {' '.join(row)[:40]!r}."
                )
            yield [f"{year}-{int(month):02}-01", *row[2:]]

    return open_rows([["time", *header[2:]], *dated()], name, replace(request, header=True))


def _words(path: UPath, name: str, request: Request) -> Rows:
    request.allow(name, "a climate index")
    with lines.opened(path, name) as stream:
        data = stream.read(_LONGEST + 1)
    if len(data) > _LONGEST:
        raise InputError(f'{name} is too long for a climate index. If it is a table, give sep=" ".')
    text = lines.decode(data, name, 0).replace("-99", " -99")  # a code may fill its whole field
    return [line.split() for line in text.splitlines() if line.strip()]


def _is_year(word: str) -> bool:
    return len(word) == 4 and word.isdigit()


def _has_year(row: list[str]) -> bool:
    return _is_year(row[0]) and len(row) > 1 and is_number(row[1])
