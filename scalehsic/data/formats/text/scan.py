"""One read of some text files, and the table that follows from what it has seen."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from scalehsic.arrays import Floats, cut
from scalehsic.data import totals
from scalehsic.data.formats import columnar
from scalehsic.data.formats.columnar import Arrow, Claim, ColumnInfo
from scalehsic.data.formats.dates import DateColumn
from scalehsic.data.formats.text import lines
from scalehsic.data.formats.text.codes import MissingCodes
from scalehsic.data.formats.text.columns import ColumnEncoder
from scalehsic.data.formats.text.lines import SummaryRow, TextFile
from scalehsic.data.formats.text.spellings import merge_spellings
from scalehsic.data.labels import IDENTIFIER, RUN, Labels, as_text, is_time_name
from scalehsic.data.members import gained_remarks
from scalehsic.data.readers import Corrected
from scalehsic.data.source import EXACT, Table
from scalehsic.errors import InputError


@dataclass
class Scan:
    """What the rows read so far have shown.

    Which column labels the rows is known only at the end. So the first block settles some
    `candidates`, whose cells are written to a file. `spools` open all such files, in order.
    """

    encoder: ColumnEncoder
    spools: Sequence[Callable[[], AbstractContextManager[IO[bytes]]]] = ()
    candidates: list[int] | None = None
    summaries: list[tuple[SummaryRow, slice]] = field(default_factory=list)  # and of which rows

    def __post_init__(self) -> None:
        self.codes = MissingCodes(len(self.encoder.names))

    def blocks(self, files: Iterable[TextFile], spool: IO[bytes], codes: bool) -> Iterator[Floats]:
        """Read the files' rows. With `codes`, numbers such as -9999 are counted."""
        encoder = self.encoder
        for file in files:
            start, last_rows = encoder.rows, list[SummaryRow]()
            for cells, locate in lines.batches(file, encoder, last_rows):
                block = self._spool(cells, encoder.convert(cells, locate), spool)
                if codes:
                    self.codes.count(block)
                yield block
            self.summaries += [(row, slice(start, encoder.rows)) for row in last_rows]

    def table(
        self, name: str, files: Sequence[TextFile], values: Corrected
    ) -> tuple[Table, int | None]:
        """The table of all the rows, and its column of labels. This corrects its `values`."""
        encoder, names, dialect = self.encoder, self.encoder.names, files[0].dialect
        infos = encoder.infos(name) | self._numeric_ids()
        for j, info in infos.items():  # a claim holds only if the column was kept from the start
            infos[j] = info if j in (self.candidates or ()) else replace(info, claim=None)
        for j in dialect.unnamed.difference(infos, np.flatnonzero(encoder.numeric)):
            infos[j] = ColumnInfo(aside="it has no name and no values")
        if dialect.labelled and encoder.label != 0:
            infos[0] = ColumnInfo(aside="it has no name, and another column is the index")
        for j in dialect.about_rows:
            infos[j] = replace(infos[j], aside="it describes the features")
        notes = [*dialect.notes, *sorted(encoder.notes)]
        notes += gained_remarks([file.dialect.names for file in files])
        notes += self.codes.settle(name, names, infos, values)
        notes += merge_spellings(values, names, infos, encoder.categorical)
        notes += dict.fromkeys(_left_out(*summary, values, encoder) for summary in self.summaries)
        label = columnar.label_column(names, infos)
        if label is not None and infos[label].fault:  # the labels have its values
            infos[label] = replace(infos[label], levels=None)
        return replace(columnar.table_of(values, names, infos, label), notes=tuple(notes)), label

    def dates(self, j: int | None) -> DateColumn | None:
        """How a candidate's dates are written, if it holds any."""
        return (
            DateColumn.of(self._parts(j)) if j is not None and self.encoder.holds_dates(j) else None
        )

    def labels(self, j: int, dates: DateColumn | None, first: TextFile) -> Iterator[Labels]:
        """A candidate as labels, batch by batch."""
        name = self.encoder.names[j]
        if dates:
            return dates.labels(self._parts(j), name)
        is_index = first.dialect.labelled and name == first.dialect.names[0]
        return (_labels(part, name, is_index) for part in self._parts(j))

    def _spool(self, cells: Arrow, block: Floats, spool: IO[bytes]) -> Floats:
        """Write a batch's candidates. Returns its block, less the rows of bare separators."""
        if self.candidates is None:
            self.candidates = self.encoder.candidates(block)
        if not self.candidates:
            return block
        arrays = [
            pc.utf8_trim_whitespace(cells[j].combine_chunks())
            if j in self.encoder.text
            else pa.array(block[:, j], from_pandas=True)
            for j in self.candidates
        ]
        batch = pa.record_batch(arrays, schema=self._schema())
        if arrays[0].null_count:
            filled = ~np.isnan(block).all(axis=1) | arrays[0].is_valid().to_numpy(False)
            block, batch = block[filled], batch.filter(filled)
            self.encoder.rows -= len(filled) - len(block)
        spool.write(batch.serialize())
        return block

    def _schema(self) -> Arrow:
        text, candidates = self.encoder.text, self.candidates or ()
        return pa.schema((str(j), pa.string() if j in text else pa.float64()) for j in candidates)

    def _spooled(self, j: int) -> Iterator[Arrow]:
        for opened in self.spools:
            with opened() as spool:
                spool.seek(0)
                for message in pa.ipc.MessageReader.open_stream(pa.PythonFile(spool, "r")):
                    part = pa.ipc.read_record_batch(message, self._schema())[str(j)]
                    yield from (part[rows] for rows in cut(len(part), RUN))

    def _parts(self, j: int) -> Iterator[Arrow]:
        """A candidate batch by batch, as integers or, if it is text or has gaps, as text."""
        whole = j not in self.encoder.text and all(map(_is_whole, self._spooled(j)))
        for part in self._spooled(j):
            yield part.cast(pa.int64()) if whole else _as_text(part)

    def _numeric_ids(self) -> dict[int, ColumnInfo]:
        """The candidates that hold numbers and have proved to be identifiers."""
        found = {}
        for j in set(self.candidates or ()) - self.encoder.text.keys() - self.encoder.faults.keys():
            top: list[Arrow] = []
            for part in self._spooled(j):
                top.append(part)
                if sum(map(len, top)) >= columnar.MAX_LEVELS:
                    break
            if columnar.are_ids(pa.concat_arrays(top)):
                found[j] = ColumnInfo(aside=IDENTIFIER, claim=Claim.NUMBERS)
        return found


def remarked(table: Table, dates: DateColumn | None) -> Table:
    """The table, with a remark if the dates that label its rows were not understood."""
    remark = "The dates can be read in more than one way, so they stay text."
    return replace(table, notes=(*table.notes, remark)) if dates and not dates.understood else table


def no_rows(name: str) -> InputError:
    return InputError(f"{name} has column names but no rows.")


def _is_whole(numbers: Arrow) -> bool:
    values = numbers.to_numpy(False)
    return bool(((values == values.round()) & (abs(values) <= EXACT)).all())


def _as_text(part: Arrow) -> Arrow:
    if part.type != pa.string():
        part = pa.array(
            as_text(part.to_numpy(False)), pa.string(), mask=part.is_null().to_numpy(False)
        )
    return part.fill_null("")


def _labels(part: Arrow, name: str, is_index: bool) -> Labels:
    """A batch of any column but dates as labels. Numbers under a name like "year" are times."""
    values = part.to_numpy(False)
    if is_time_name(name):
        with suppress(ValueError):
            return Labels.of(values.astype(float), name)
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
