"""Excel workbooks. A sheet's cells go to the reader of text, so both are read alike."""

from __future__ import annotations

import datetime
import json
import tempfile
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import islice
from typing import IO, Any

import openpyxl
from openpyxl.utils import range_boundaries
from upath import UPath

from scalehsic.data.formats import on_disk
from scalehsic.data.formats.text import as_file, open_text
from scalehsic.data.labels import as_text
from scalehsic.data.members import Member
from scalehsic.data.request import Opened, Request
from scalehsic.errors import InputError, unknown

_PACKED = 200  # times that a real sheet's XML may shrink. Spreadsheets reach about 20.
_XML = "{http://schemas.openxmlformats.org/spreadsheetml/2006/main}"


def open_workbook(members: Sequence[Member], name: str, request: Request) -> Opened:
    request.allow(name, "a workbook", "variable", "decimal", "header", "skip")
    sheets = [_as_text(on_disk(m.path), m.name, request.variable) for m in members]
    texts = [m._replace(path=path) for m, (path, _) in zip(members, sheets, strict=True)]
    return open_text(texts, name, replace(request, variable=None, sep="\t"), sheets[0][1])


def _as_text(file: str, name: str, wanted: str | None) -> tuple[UPath, list[str]]:
    """A sheet as a text file, and a remark if it had to be chosen."""
    with zipfile.ZipFile(file) as archive:
        size = sum(member.file_size for member in archive.infolist())
    if size > max(2**26, _PACKED * UPath(file).stat().st_size):
        raise InputError(f"{name} unpacks to {size / 1e6:,.0f} MB, so it is no ordinary workbook.")
    try:
        with (
            warnings.catch_warnings(action="ignore"),  # about styles and charts
            open(file, "rb") as stream,  # noqa: PTH123 (given a path, openpyxl checks its suffix)
            closing(openpyxl.load_workbook(stream, read_only=True, data_only=True)) as book,
            tempfile.TemporaryFile("w+") as spool,
        ):
            sheet = _sheet(book, name, wanted)
            notes = [f"The sheet read is {sheet.title!r}."] * (
                not wanted and len(book.worksheets) > 1
            )
            return as_file(_trimmed(_rows(sheet, name), spool)), notes
    except InputError:
        raise
    except (KeyError, ValueError, SyntaxError, TypeError) as error:
        raise InputError(f"{name} is not a readable workbook: {error}") from None


def _sheet(book: Any, name: str, wanted: str | None) -> Any:
    """The sheet that was asked for, or the only one that shows a table."""
    sheets = {sheet.title: sheet for sheet in book.worksheets}
    for sheet in sheets.values():
        sheet.reset_dimensions()  # some programs record too few rows, and some a million
    if wanted is not None:
        if wanted not in sheets:
            raise unknown(name, "sheet", wanted, sheets)
        return sheets[wanted]
    filled = [
        title
        for title, sheet in sheets.items()
        if sheet.sheet_state == "visible"
        and any(cell is not None for row in sheet.values for cell in row)
    ]
    filled = [title for title in filled if _has_numbers(sheets[title])] or filled
    if len(filled) != 1:
        raise InputError(
            f"{name} has the sheets {', '.join(map(repr, filled))}. Choose one with variable "
            "(--variable)."
            if filled
            else f"{name} is empty."
        )
    return sheets[filled[0]]


def _has_numbers(sheet: Any) -> bool:
    """Whether a sheet is more than notes: two of its rows have a number beside another cell."""
    rows = ([cell for cell in row if cell is not None] for row in sheet.values)
    numeric = (row for row in rows if row[1:] and any(isinstance(c, int | float) for c in row))
    return len(list(islice(numeric, 2))) == 2


def _rows(sheet: Any, name: str) -> Iterator[list[str]]:
    """The text of each row. Cells merged down a column each have the value that they show."""
    merged, above = _merged_down(sheet, name), list[str]()
    for number, cells in enumerate(sheet.values, 1):
        row = list(map(_spelled, cells))
        for j in merged.get(number, ()):
            row += [""] * (j + 1 - len(row))
            row[j] = above[j] if j < len(above) else ""
        yield (above := row)


def _merged_down(sheet: Any, name: str) -> dict[int, list[int]]:
    """By row, the columns whose cell is merged with the one above. Refuses an empty formula.

    openpyxl shows neither while it streams values, and would read both as missing.
    """
    from openpyxl.xml.functions import iterparse

    merged: dict[int, list[int]] = {}
    with sheet._get_source() as source:
        for _, node in iterparse(source):
            if node.tag == f"{_XML}mergeCell":
                left, top, _, bottom = range_boundaries(node.get("ref"))
                for row in range(top + 1, bottom + 1):
                    merged.setdefault(row, []).append(left - 1)
            elif node.tag == f"{_XML}row":
                for cell in node.iterfind(f"{_XML}c[{_XML}f]"):
                    if not cell.findtext(f"{_XML}v") and cell.get("t") != "str":
                        raise InputError(
                            f"{name}: cell {cell.get('r')} has a formula that was never worked "
                            "out. Open the workbook in a spreadsheet program and save it."
                        )
                node.clear()
    return merged


def _spelled(cell: object) -> str:
    if isinstance(cell, datetime.timedelta):
        cell = cell / datetime.timedelta(days=1)
    if isinstance(cell, datetime.date):
        return str(as_text([cell])[0])
    return "" if cell is None else str(int(cell) if isinstance(cell, bool) else cell)


def _trimmed(rows: Iterator[list[str]], spool: IO[str]) -> Iterator[list[str]]:
    """The rows, all as wide as the part of the sheet that is in use. An empty one has no cells."""
    used: set[int] = set()
    for row in rows:
        used.update(j for j, cell in enumerate(row) if cell)
        print(json.dumps(row if any(row) else []), file=spool)
    spool.seek(0)
    columns = sorted(used)
    for row in map(json.loads, spool):
        yield [row[j] if j < len(row) else "" for j in columns] if row else []
