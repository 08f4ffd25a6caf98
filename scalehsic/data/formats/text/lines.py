"""A text table's lines, cut into blocks of whole records and parsed by Arrow."""

from __future__ import annotations

import codecs
import io
import lzma
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from upath import UPath

from scalehsic.arrays import Mask
from scalehsic.data import identity
from scalehsic.data.formats.columnar import Arrow
from scalehsic.data.formats.text.columns import ColumnEncoder, Locate
from scalehsic.data.formats.text.dialect import SPACE, Dialect, Row, records
from scalehsic.data.formats.text.numerals import WideCells
from scalehsic.data.members import Partition
from scalehsic.data.totals import SPELLINGS
from scalehsic.errors import InputError

BLOCK = 2**23  # bytes that are parsed at a time. More is no faster.
MAX_LINE = 2**26  # bytes, which is over 100 for each of the most columns that a file may have
_WIDE = 2000  # Beyond this many columns, Arrow's set-up for each one outweighs the parsing.
_HEAD_LINES, _HEAD_BYTES, _FEWEST_LINES = 1000, 2**17, 8  # from which the layout is judged
_TAIL_LINES = 50  # among which summary rows are looked for, with the empty rows around them


@dataclass(frozen=True)
class TextFile:
    path: UPath
    name: str
    dialect: Dialect
    offset: int  # bytes before the first row of data
    partition: Partition = field(default_factory=dict)

    @property
    def size(self) -> int:
        return self.path.stat().st_size

    def stamp(self) -> str:
        """A digest that changes with the file, and with the way in which it is read."""
        return identity.stamp(self.path, self.dialect, self.partition)


@dataclass(frozen=True)
class SummaryRow:
    """A row at the end of a file that is named like a total."""

    where: str
    word: str
    fields: dict[str, str]  # by column


@contextmanager
def opened(path: UPath, name: str) -> Iterator[IO[bytes]]:
    with path.fs.open(path.path, "rb", compression="infer") as stream:
        try:
            yield stream
        except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
            raise InputError(
                f"{name} cannot be read. It is cut short or damaged: {error}"
            ) from None


def head(path: UPath, name: str, skip: int) -> list[bytes]:
    """Whole lines from the top: `skip` and a thousand more, or fewer if they are very long."""
    found: list[bytes] = []
    size, rows = 0, -skip
    with opened(path, name) as stream:
        # Latin-1 gives every byte back unchanged, and the wrapper knows all three line endings.
        text = io.TextIOWrapper(stream, "latin-1", newline="")
        while len(found) < skip + _HEAD_LINES and size <= MAX_LINE:
            line = text.readline(MAX_LINE + 1).encode("latin-1")
            if len(line) > MAX_LINE:
                raise _too_long(name)
            if not line or (size > _HEAD_BYTES and rows >= _FEWEST_LINES):
                break
            found.append(line)
            size, rows = size + len(line), rows + (not line.startswith(b"#"))
    return found


def _too_long(name: str) -> InputError:
    return InputError(f"{name} has a line of over {MAX_LINE >> 20} MB, so it is not a table.")


def decode(data: bytes, name: str, line: int) -> str:
    """The text of some lines, which have `line` others before them in the file."""
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line += 1 + data.count(b"\n", 0, error.start)
        raise InputError(
            f'{name}, line {line} is not UTF-8 text. Save it as "CSV UTF-8".'
        ) from None


class _Block:
    """Whole records. Lines are counted only for a message, since that takes a pass of its own."""

    def __init__(self, file: TextFile, offset: int, data: bytes, last: bool) -> None:
        self.file, self.offset, self.data, self.last = file, offset, data, last
        self.sep, self.width = file.dialect.sep, len(file.dialect.names)

    @cached_property
    def lines_before(self) -> int:
        feeds = returns = 0
        with opened(self.file.path, self.file.name) as stream:
            for start in range(0, self.offset, BLOCK):
                data = stream.read(min(BLOCK, self.offset - start))
                feeds, returns = feeds + data.count(b"\n"), returns + data.count(b"\r")
        return feeds or returns

    @cached_property
    def records(self) -> list[tuple[int, Row]]:
        """Each record's line in the file, from 1, and its fields."""
        text = decode(self.data, self.file.name, self.lines_before)
        lines = re.findall(r"[^\r\n]*(?:\r\n?|\n|$)", text)
        return [(self.lines_before + line + 1, row) for line, row in records(lines, self.sep)]

    @cached_property
    def row_lines(self) -> list[int]:
        return [line for line, fields in self.records if len(fields) == self.width]

    def locate(self, row: int) -> str:
        return f"{self.file.name}, line {self.row_lines[min(row, len(self.row_lines) - 1)]}"

    def cut_summaries(self, encoder: ColumnEncoder) -> list[SummaryRow]:
        """Take off the last rows whose first value is a word like Total that no other row has."""
        found: list[SummaryRow] = []
        sep = re.escape(self.sep.encode())
        ending, end = b"\n" if b"\n" in self.data else b"\r", len(self.data)
        for _ in range(_TAIL_LINES):
            start = self.data.rfind(ending, 0, max(0, end - 1)) + 1
            line = self.data[start:end].decode(errors="replace")
            fields = next((row for _, row in records([line], self.sep)), [])
            named = dict(zip(self.file.dialect.names, fields, strict=False))
            column, word = next(((name, cell) for name, cell in named.items() if cell), ("", "#"))
            if not word.startswith("#"):  # empty rows and comments may follow a summary
                if word not in SPELLINGS or len(fields) != self.width:
                    break
                if encoder.is_level(encoder.names.index(column), word):
                    break
                as_a_field = rb'(?m)(^|[\r%b])[" ]*%b[" ]*%b' % (sep, word.encode(), sep)
                if word.encode() in self.data[:start] and re.search(as_a_field, self.data[:start]):
                    break
                self.data = self.data[:start]
                number = self.lines_before + self.data.count(ending) + 1
                found.insert(0, SummaryRow(f"{self.file.name}, line {number}", word, named))
            end = start
        return found

    def mended(self, data: bytes, encoder: ColumnEncoder) -> bytes:
        """Pad the rows that `cut -d,` left short by counting the separators inside their quotes."""
        sep = self.sep.encode()

        def pad(line: re.Match[bytes]) -> bytes:
            quoted = sum(text.count(sep) for text in re.findall(rb'"([^"]*)"', line[0]))
            if not quoted or line[0].count(sep) != self.width - 1:
                return line[0]
            encoder.notes.add("Rows cut short after a quoted separator end in missing values.")
            return bytes(line[0] + sep * quoted)

        mended = re.sub(rb'(?m)^[^"\r\n]*"[^\r\n]*', pad, data) if b'"' in data else data
        self.data = mended if len(mended) > len(data) else self.data
        return mended

    def fault(self, error: Exception) -> InputError:
        """The error that names the line which Arrow could not parse."""
        for line, fields in self.records:
            if len(fields) != self.width and not fields[0].startswith("#"):
                cure = "Quote any value that holds the separator"
                if len(fields) < self.width:
                    cure = "Fill in or remove the line, and close any open quote"
                count = "1 field" if len(fields) == 1 else f"{len(fields)} fields"
                return InputError(
                    f"{self.file.name}, line {line} has {count} where the table has {self.width}: "
                    f"{self.sep.join(fields)[:60]!r}. {cure}."
                )
        return InputError(f"{self.file.name} cannot be parsed: {error}")


def block_size(width: int) -> int:
    """The bytes in a block. They ignore `memory`, lest a setting change how a file is read."""
    return max(min(BLOCK, 2**19 * width), 100 * width)  # Short lines take more memory a byte.


def _blocks(file: TextFile) -> Iterator[_Block]:
    size, offset, rest = block_size(len(file.dialect.names)), file.offset, b""
    with opened(file.path, file.name) as stream:
        stream.read(offset)
        while True:
            more = stream.read(size)
            data, last = rest + more, len(more) < size
            cut = len(data) if last else _cut(data)
            if not cut and len(data) > MAX_LINE:
                raise _too_long(file.name)
            if (footer := file.dialect.footer) and (end := data.find(footer.encode())) >= 0:
                cut, last = _cut(data[:end]), True
            elif footer and last:
                raise InputError(f"{file.name} is cut short: it lacks {footer}. Download it again.")
            if cut:
                yield _Block(file, offset, data[:cut], last)
            if last:
                return
            rest, offset = data[cut:], offset + cut


def _cut(data: bytes) -> int:
    """The end of the last line that does not end inside quotes."""
    ending = b"\n" if b"\n" in data else b"\r"
    last = cut = data.rfind(ending) + 1
    if b'"' not in data:
        return last
    quotes = np.count_nonzero(np.frombuffer(data, np.uint8, cut) == ord('"'))
    for _ in range(1000):
        if quotes % 2 == 0 and cut:
            return cut
        previous = data.rfind(ending, 0, max(0, cut - 1)) + 1
        quotes, cut = quotes - data.count(b'"', previous, cut), previous
    return last  # the odd one is an inch mark or the like


def batches(
    file: TextFile, encoder: ColumnEncoder, summaries: list[SummaryRow]
) -> Iterator[tuple[Arrow | WideCells, Locate]]:
    """Each block's cells, and a function that names the line of one of its rows.

    Columns that `encoder` already knows to be numbers are parsed as such, and the others as text.
    Summary rows at the end of the file go to `summaries` instead.
    """
    dialect, width = file.dialect, len(file.dialect.names)
    position = {name: j for j, name in enumerate(encoder.names)}
    places, rows = [position[name] for name in dialect.names], 0
    whole = dialect.names == encoder.names  # one of several files may lack some of their columns
    for block in _blocks(file):
        if block.last and width > 1:
            summaries += block.cut_summaries(encoder)
        data = block.data.removeprefix(codecs.BOM_UTF8)
        if dialect.sep == SPACE:
            data = re.sub(rb"[ \t]+", b" ", data).replace(b"\n ", b"\n").strip(b" ")
            data = data.replace(b" \n", b"\n").replace(b" \r", b"\r")
        if data.isspace() or not data:
            continue
        marks, as_text = encoder.numerals.missing, np.zeros(width, dtype=bool)
        try:
            try:
                if width <= _WIDE or not whole:
                    cells = _parse(data, dialect, encoder.plain_numbers()[places], marks)
                else:
                    cells = _split(data, dialect) or _parse(data, dialect, as_text, marks)
            except pa.ArrowInvalid:  # as text, each odd cell can be found and named
                cells = _parse(block.mended(data, encoder), dialect, as_text, marks)
        except pa.ArrowInvalid as error:
            raise block.fault(error) from None
        if b'"' in data:
            _check_quotes(cells, dialect, block.locate)
        if len(cells):
            rows += len(cells)
            yield cells if whole else _widened(cells, file, encoder.names), block.locate
    if dialect.rows is not None and rows < dialect.rows:
        raise InputError(
            f"{file.name} has {rows:,} of the {dialect.rows:,} rows that it declares. Download it "
            "again or, if rows were removed on purpose, correct its second line."
        )


def _widened(cells: Arrow, file: TextFile, names: list[str]) -> Arrow:
    """A file's cells in the columns `names`, which may be its partitions or not its own at all."""
    own = dict(zip(file.dialect.names, cells.columns, strict=True))
    for name in set(names) - own.keys():
        own[name] = pa.repeat(pa.scalar(file.partition.get(name), pa.string()), len(cells))
    return pa.table([own[name] for name in names], names)


def _parse(data: bytes, dialect: Dialect, numeric: Mask, marks: tuple[str, ...]) -> Arrow:
    """An Arrow table whose `numeric` columns are float64, and whose others are text."""
    wide = len(numeric) > _WIDE
    keys = list(map(str, range(len(numeric))))
    kinds = (pa.string(), pa.float64())
    return pyarrow.csv.read_csv(
        pa.BufferReader(data),
        pyarrow.csv.ReadOptions(
            column_names=keys, block_size=len(data) + 1 if wide else 2**21, use_threads=not wide
        ),
        pyarrow.csv.ParseOptions(
            delimiter=dialect.sep,
            newlines_in_values=b'"' in data,
            invalid_row_handler=_skip_comments,
        ),
        pyarrow.csv.ConvertOptions(
            column_types={
                key: kinds[flag] for key, flag in zip(keys, numeric.tolist(), strict=True)
            },
            null_values=list(marks) if numeric.any() else [""],
            strings_can_be_null=True,
            decimal_point=dialect.decimal,
        ),
    )


def _split(data: bytes, dialect: Dialect) -> WideCells | None:
    """Very wide lines as bare cells, or None if their quotes or lengths need the full parser."""
    lines = pa.array([line for line in data.splitlines() if line], pa.binary()).cast(pa.string())
    rows, width = pc.split_pattern(lines, dialect.sep), len(dialect.names)
    if not pc.all(pc.equal(pc.list_value_length(rows), width)).as_py():
        return None
    cells = rows.flatten()
    if b'"' in data:
        if not pc.all(pc.equal(pc.starts_with(cells, '"'), pc.ends_with(cells, '"'))).as_py():
            return None
        cells = pc.ascii_trim(cells, '"')
    return WideCells(cells, width)


def _skip_comments(row: Any) -> str:
    return "skip" if not row.text.strip() or row.text.startswith("#") else "error"


def _check_quotes(table: Arrow, dialect: Dialect, locate: Locate) -> None:
    """An open quote in the last column swallows the lines below it without making a row ragged."""
    last = table[len(dialect.names) - 1]
    if last.type == pa.string() and len(dialect.names) > 1:
        sep = f"\\x{ord(dialect.sep):02x}"
        swallowed = rf"\n([^\n{sep}]*{sep}){{{min(len(dialect.names) - 1, 100)}}}.*\n"
        row = pc.index(pc.match_substring_regex(last, swallowed), True).as_py()
        if row >= 0:
            raise InputError(f"{locate(row)} opens a quote that runs over the next rows. Close it.")
