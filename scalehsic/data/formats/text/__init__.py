"""CSV and other delimited text.

`dialect` finds the layout from the first lines, `lines` has Arrow parse the rest a block at a
time, and `columns` turns the cells into numbers. The file is read only once.
"""

from __future__ import annotations

import csv
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import accumulate, chain
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from upath import UPath

from scalehsic.arrays import Floats, cut
from scalehsic.data import totals
from scalehsic.data.formats import columnar, publishers_reader
from scalehsic.data.formats.columnar import Arrow, Claim, ColumnInfo, Sink
from scalehsic.data.formats.dates import DateColumn
from scalehsic.data.formats.text import lines
from scalehsic.data.formats.text.codes import MissingCodes
from scalehsic.data.formats.text.columns import ColumnEncoder
from scalehsic.data.formats.text.dialect import sniff
from scalehsic.data.formats.text.lines import SummaryRow, TextFile
from scalehsic.data.formats.text.numerals import Numerals
from scalehsic.data.formats.text.spellings import merge_spellings
from scalehsic.data.formats.words import MISSING
from scalehsic.data.identity import digest, drafted, stamp
from scalehsic.data.labels import IDENTIFIER, RUN, Labels, as_text, is_time_name
from scalehsic.data.members import Member, gained_remarks, joined_columns
from scalehsic.data.request import Opened, Request
from scalehsic.data.source import EXACT, Source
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
    source = columnar.gather(
        name,
        len(names),
        partial(_read, files, name, encoder, request.missing is None),
        sum(file.path.stat().st_size for file in files) < _SMALL,
        lambda: digest([stamp(file.path, file.dialect, file.partition) for file in files], options),
    )
    return Opened(source, replace(request, index=None))


def _read(
    files: Sequence[TextFile],
    name: str,
    new_encoder: Callable[[], ColumnEncoder],
    find_codes: bool,
    sink: Sink,
) -> Source:
    encoder, file = new_encoder(), files[0]
    names, summaries = encoder.names, list[tuple[SummaryRow, slice]]()
    codes = MissingCodes(len(names))
    with tempfile.SpooledTemporaryFile(_SPOOL) as spool:
        candidates = _Candidates(spool, encoder)
        for each in files:
            start, last_rows = encoder.rows, list[SummaryRow]()
            for cells, locate in lines.batches(each, encoder, last_rows):
                block = candidates.keep(cells, encoder.convert(cells, locate))
                if find_codes:
                    codes.count(block)
                sink.append(block)
            summaries += [(row, slice(start, encoder.rows)) for row in last_rows]
        if not encoder.rows:
            raise InputError(f"{name} has column names but no rows.")
        values, infos = sink.close(), encoder.infos(name) | candidates.numeric_ids()
        for j, info in infos.items():  # a claim holds only if the column was kept from the start
            infos[j] = info if j in candidates.columns else replace(info, claim=None)
        for j in file.dialect.unnamed.difference(infos, np.flatnonzero(encoder.numeric)):
            infos[j] = ColumnInfo(aside="it has no name and no values")
        if file.dialect.labelled and encoder.label != 0:
            infos[0] = ColumnInfo(aside="it has no name, and another column is the index")
        for j in file.dialect.about_rows:
            infos[j] = replace(infos[j], aside="it describes the features")
        notes = [*file.dialect.notes, *sorted(encoder.notes)]
        notes += gained_remarks([each.dialect.names for each in files])
        notes += codes.settle(values, name, names, infos)
        notes += merge_spellings(values, names, infos, encoder.categorical)
        notes += dict.fromkeys(_left_out(row, rows, values, encoder) for row, rows in summaries)

        label = columnar.label_column(names, infos)
        labels: Iterator[Labels] = iter(())
        if label is not None and encoder.holds_dates(label):
            dates = DateColumn(partial(candidates.parts, label))
            labels = dates.labels(names[label])
            if not dates.understood:
                notes.append("The dates can be read in more than one way, so they stay text.")
        elif label is not None:
            labels = (_labels(part, names[label], file) for part in candidates.parts(label))
        if label is not None and infos[label].fault:  # the labels have its values
            infos[label] = replace(infos[label], levels=None)
        table = columnar.table_of(values, names, infos, label)
        return sink.finish(name, replace(table, notes=tuple(notes)), labels)


class _Candidates:
    """The columns that may label the rows. Which does is known only at the end of the file."""

    def __init__(self, spool: IO[bytes], encoder: ColumnEncoder) -> None:
        self.spool, self.encoder = spool, encoder
        self.columns: list[int] = []
        self.schema: Arrow = None

    def keep(self, cells: Arrow, block: Floats) -> Floats:
        """Spool a batch's candidates. Returns its block, less the rows of bare separators."""
        if self.encoder.rows == len(block):
            self.columns = self.encoder.candidates(block)
        if not self.columns:
            return block
        arrays = [
            pc.utf8_trim_whitespace(cells[j].combine_chunks())
            if j in self.encoder.text
            else pa.array(block[:, j], from_pandas=True)
            for j in self.columns
        ]
        batch = pa.record_batch(arrays, names=list(map(str, self.columns)))
        if arrays[0].null_count:
            filled = ~np.isnan(block).all(axis=1) | arrays[0].is_valid().to_numpy(False)
            block, batch = block[filled], batch.filter(filled)
            self.encoder.rows -= len(filled) - len(block)
        self.schema = batch.schema
        self.spool.write(batch.serialize())
        return block

    def parts(self, j: int) -> Iterator[Arrow]:
        """Column `j` batch by batch, as integers or, if it is text or has gaps, as text."""
        whole = j not in self.encoder.text and all(map(_is_whole, self._spooled(j)))
        for part in self._spooled(j):
            yield part.cast(pa.int64()) if whole else _as_text(part)

    def numeric_ids(self) -> dict[int, ColumnInfo]:
        """The candidates that hold numbers and have proved to be identifiers."""
        found = {}
        for j in set(self.columns) - self.encoder.text.keys() - self.encoder.faults.keys():
            top: list[Arrow] = []
            for part in self._spooled(j):
                top.append(part)
                if sum(map(len, top)) >= columnar.MAX_LEVELS:
                    break
            if columnar.are_ids(pa.concat_arrays(top)):
                found[j] = ColumnInfo(aside=IDENTIFIER, claim=Claim.NUMBERS)
        return found

    def _spooled(self, j: int) -> Iterator[Arrow]:
        self.spool.seek(0)
        messages = pa.ipc.MessageReader.open_stream(pa.PythonFile(self.spool, "r"))
        parts = (pa.ipc.read_record_batch(message, self.schema)[str(j)] for message in messages)
        return (part[rows] for part in parts for rows in cut(len(part), RUN))


def _is_whole(numbers: Arrow) -> bool:
    values = numbers.to_numpy(False)
    return bool(((values == values.round()) & (abs(values) <= EXACT)).all())


def _as_text(part: Arrow) -> Arrow:
    if part.type != pa.string():
        part = pa.array(
            as_text(part.to_numpy(False)), pa.string(), mask=part.is_null().to_numpy(False)
        )
    return part.fill_null("")


def _labels(part: Arrow, name: str, file: TextFile) -> Labels:
    """A batch of any column but dates as labels. Numbers under a name like "year" are times."""
    values = part.to_numpy(False)
    if is_time_name(name):
        with suppress(ValueError):
            return Labels.of(values.astype(float), name)
    is_index = file.dialect.labelled and name == file.dialect.names[0]
    return Labels(partial(as_text, values), False, values, name, is_index=is_index)


def _left_out(row: SummaryRow, among: slice, values: Any, encoder: ColumnEncoder) -> str:
    """The remark on a last row that is named like a total, if its numbers bear that out."""
    numbers, _ = encoder.numerals.parse(pa.array([row.fields.get(n, "") for n in encoder.names]))
    if not totals.sums_up(np.where(encoder.numeric, numbers, np.nan), values, among):
        raise InputError(
            f"{row.where} is a summary row ({row.word!r}) by its name, but not by its numbers. "
            "Remove it or, if it is a sample, name its first column in categorical (--categorical)."
        )
    return f"The row {row.word!r} sums up the others, so it is left out."
