"""CSV and other delimited text.

`dialect` finds the layout from the first lines, `lines` has Arrow parse the rest a block at a
time, `columns` turns the cells into numbers, and `scan` makes a table of them. A file is read only
once. `pieces` ingests several large files, each by itself.
"""

from __future__ import annotations

import csv
import tempfile
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from itertools import accumulate, chain
from typing import NamedTuple

from upath import UPath

from scalehsic.arrays import cut
from scalehsic.data import deferred
from scalehsic.data.formats import columnar, publishers_reader
from scalehsic.data.formats.columnar import Sink
from scalehsic.data.formats.text import lines
from scalehsic.data.formats.text.columns import ColumnEncoder
from scalehsic.data.formats.text.dialect import sniff
from scalehsic.data.formats.text.lines import TextFile
from scalehsic.data.formats.text.numerals import Numerals
from scalehsic.data.formats.text.pieces import Pieces
from scalehsic.data.formats.text.scan import Scan, no_rows, remarked
from scalehsic.data.formats.words import MISSING
from scalehsic.data.identity import digest, drafted
from scalehsic.data.members import Member, joined_columns
from scalehsic.data.readers import Corrected
from scalehsic.data.request import Opened, Request
from scalehsic.data.source import PIECE, Source
from scalehsic.errors import InputError

_SPOOL = 2**24  # bytes of possible row labels that are kept in memory before they go to a file
_SMALL = 2**25  # bytes. A larger file has too many cells to be worth trying in memory.


def open_text(
    members: Sequence[Member], name: str, request: Request, notes: Sequence[str] = ()
) -> Opened:
    """One file, or several as one table. A publisher's layout is known by its first lines."""
    heads = (_head(member, request) for member in members)
    first = next(heads)
    if reader := publishers_reader(first.lines, request):
        if members[1:]:
            raise InputError(f"{name}: files such as {members[0].name} are read one at a time.")
        return reader(members[0].path, name, request)
    request.allow(name, "a text table", "sep", "decimal", "header", "skip")
    files = []
    for (path, label, partition), head in zip(members, chain([first], heads), strict=True):
        dialect = sniff(head.lines, label, request)
        dialect = replace(dialect, notes=(*notes, *dialect.notes))
        files.append(TextFile(path, label, dialect, head.offsets[dialect.start], partition))
    return read_text(files, name, request)


def open_rows(rows: Iterable[Iterable[object]], name: str, request: Request) -> Opened:
    """The cells that another reader has found, read as a text file's are."""
    return open_text([Member(as_file(rows), name)], name, replace(request, sep="\t"))


def as_file(rows: Iterable[Iterable[object]]) -> UPath:
    """The rows in a temporary file, separated by tabs."""
    with drafted("rows.tsv") as draft, draft.path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter="\t", lineterminator="\n").writerows(rows)
    return draft.kept


class _Head(NamedTuple):
    lines: list[str]
    offsets: list[int]  # the bytes before each line, and then after the last


def _head(member: Member, request: Request) -> _Head:
    head = lines.head(
        member.path, member.name, request.skip if isinstance(request.skip, int) else 0
    )
    decoded = [lines.decode(line, member.name, n) for n, line in enumerate(head)]
    return _Head(decoded, [0, *accumulate(map(len, head))])


def read_text(files: Sequence[TextFile], name: str, request: Request) -> Opened:
    """Files whose layouts are known, as one table with every column that any of them has."""
    first = files[0].dialect
    if request.transpose and len(files) > 1:
        raise InputError(f"{name}: several files cannot be transposed. Join them into one first.")
    decimal = "," if any(file.dialect.decimal == "," for file in files) else "."
    files = [replace(file, dialect=replace(file.dialect, decimal=decimal)) for file in files]
    names = joined_columns({file.name: file.dialect.names for file in files})
    names = list(dict.fromkeys([*names, *(key for file in files for key in file.partition)]))
    asked = set() if request.transpose else set(map(str, request.categorical))
    label = request.index_among(name, names)
    marks = MISSING if request.missing is None else ("", *request.missing)
    encoder = partial(
        ColumnEncoder,
        names,
        {j for j, column in enumerate(names) if column in asked}.union(first.about_rows),
        0 if label is None and first.labelled else label,
        Numerals(decimal, request.decimal is not None, marks),
        shift=not request.transpose,
    )
    options = request.decimal, sorted(asked), request.transpose, label, request.missing
    read = partial(_read, files, name, encoder, request.missing is None)
    rest = replace(request, index=None)
    if sum(file.size for file in files) < _SMALL:
        with suppress(columnar.TooLarge):
            return Opened(read(columnar.MemorySink(deferred.SMALL)), rest)
    stream = columnar.Stream(
        name, len(names), read, lambda: digest([file.stamp() for file in files], options)
    )
    ingestion = Pieces(stream, files, encoder, request.missing is None) if files[1:] else stream
    return Opened(deferred.Deferred(ingestion), rest)


def _read(
    files: Sequence[TextFile],
    name: str,
    new_encoder: Callable[[], ColumnEncoder],
    find_codes: bool,
    sink: Sink,
) -> Source:
    with tempfile.SpooledTemporaryFile(_SPOOL) as spool:
        scan = Scan(new_encoder(), [lambda: nullcontext(spool)])
        for block in scan.blocks(files, spool, find_codes):
            sink.append(block)
        if not scan.encoder.rows:
            raise no_rows(name)
        values = sink.close()
        table, label = scan.table(name, files, corrected := Corrected(values))
        if corrected.missing or corrected.renumbered:
            for rows in cut(values.shape[0], max(1, PIECE // values.shape[1])):
                values[rows] = corrected[rows, :]
        dates = scan.dates(label)
        labels = () if label is None else scan.labels(label, dates, files[0])
        return sink.finish(name, replace(remarked(table, dates), values=values), labels)
