"""CSV and other delimited text, parsed by Arrow a block of lines at a time."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterator
from functools import cached_property, partial
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from upath import UPath

from scalehsic.data.batches import Batches, gather
from scalehsic.data.columns import Columns, Locate
from scalehsic.data.dialect import SPACE, Dialect, records, sniff
from scalehsic.data.identity import stamp
from scalehsic.data.numerals import Cells, Numerals
from scalehsic.data.request import Request
from scalehsic.data.source import Source
from scalehsic.data.words import MISSING
from scalehsic.errors import InputError

BLOCK = 2**23  # bytes
MAX_LINE = 2**26
MAX_COLUMNS = 500_000
_WIDE = 2000  # beyond this many columns, Arrow's set-up for each one outweighs the parsing
_TOTAL = re.compile(r"(grand )?(totals?|sum|mean|average):?", re.IGNORECASE)


def open_text(path: UPath, name: str, request: Request) -> Source:
    with _open(path) as file:
        head = _head(file, name, request.skip if isinstance(request.skip, int) else 0)
    dialect = sniff([_decode(line, name, n) for n, line in enumerate(head)], name, request)
    if len(dialect.names) > MAX_COLUMNS:
        raise InputError(
            f"{name} has {len(dialect.names):,} columns, and text may have {MAX_COLUMNS:,}. "
            "Save it with a row for each feature and use transpose, or as .npy, .h5ad or zarr."
        )
    asked = set() if request.transpose else set(map(str, request.categorical))
    columns = partial(
        Columns,
        dialect.names,
        {j for j, column in enumerate(dialect.names) if column in asked},
        0 if dialect.labelled else None,
        Numerals(dialect.decimal, grouped=request.decimal is not None),
        shift=not request.transpose,
    )
    read = partial(_batches, path, name, dialect, sum(map(len, head[: dialect.start])))
    key = partial(stamp, path, dialect, request.decimal, sorted(asked), request.transpose)
    batches = Batches(name, columns, read, dialect.notes, dialect.unnamed)
    return gather(batches, path.stat().st_size < 4 * BLOCK, key)


def _open(path: UPath) -> Any:
    return path.fs.open(path.path, "rb", compression="infer")


def _head(file: IO[bytes], name: str, skip: int) -> list[bytes]:
    """Whole lines from the top: a thousand, or as few as eight if they are very long."""
    data, size = b"", 2**17
    while True:
        more = file.read(size)
        data, size = data + more, 2 * size
        lines = data.splitlines(keepends=True)
        if not more or len(lines) > skip + 8 + sum(line.startswith(b"#") for line in lines):
            return (lines[:-1] if more else lines)[: skip + 1000]
        if len(data) > MAX_LINE and len(lines) < 2:
            raise InputError(f"{name} has a line of over {MAX_LINE >> 20} MB: it is not a table.")


def _decode(data: bytes, name: str, line: int) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line += 1 + data.count(b"\n", 0, error.start)
        raise InputError(
            f'{name}, line {line} is not UTF-8 text. Save it as "CSV UTF-8".'
        ) from None


class _Block:
    """Whole records. Lines are counted only for a message, since that takes a pass of its own."""

    def __init__(self, path: UPath, name: str, sep: str, offset: int, data: bytes) -> None:
        self.path, self.name, self.sep, self.offset, self.data = path, name, sep, offset, data

    @cached_property
    def records(self) -> list[tuple[int, list[str]]]:
        feeds = returns = 0
        with _open(self.path) as file:
            for start in range(0, self.offset, BLOCK):
                data = file.read(min(BLOCK, self.offset - start))
                feeds, returns = feeds + data.count(b"\n"), returns + data.count(b"\r")
        before = feeds or returns
        lines = re.findall(r"[^\r\n]*(?:\r\n?|\n|$)", _decode(self.data, self.name, before))
        return [(before + line + 1, row) for line, row in records(lines, self.sep)]

    def mended(self, data: bytes, columns: Columns) -> bytes:
        """Pad the rows that `cut -d,` left short by counting the separators inside their quotes."""
        sep, width = self.sep.encode(), len(columns.names)

        def pad(line: re.Match[bytes]) -> bytes:
            quoted = sum(text.count(sep) for text in re.findall(rb'"([^"]*)"', line[0]))
            if not quoted or line[0].count(sep) != width - 1:
                return line[0]
            columns.notes.add("Rows cut short after a quoted separator end in missing values.")
            return bytes(line[0] + sep * quoted)

        mended = re.sub(rb'(?m)^[^"\r\n]*"[^\r\n]*', pad, data) if b'"' in data else data
        self.data = mended if len(mended) > len(data) else self.data
        return mended

    def locate(self, width: int, row: int) -> str:
        if "lines" not in vars(self):
            self.lines = [line for line, fields in self.records if len(fields) == width]
        return f"{self.name}, line {self.lines[min(row, len(self.lines) - 1)]}"

    def fault(self, width: int, error: Exception) -> InputError:
        for line, fields in self.records:
            if len(fields) != width and not fields[0].startswith("#"):
                cure = "Quote any value that holds the separator"
                if len(fields) < width:
                    cure = "Fill in or remove the line, and close any open quote"
                count = "1 field" if len(fields) == 1 else f"{len(fields)} fields"
                return InputError(
                    f"{self.name}, line {line} has {count} where the table has {width}: "
                    f"{self.sep.join(fields)[:60]!r}. {cure}."
                )
        return InputError(f"{self.name} cannot be parsed: {error}")


def block_size(width: int) -> int:
    """It ignores `memory`, so that no setting can change how a file is understood."""
    return max(BLOCK, 100 * width)


def _blocks(path: UPath, name: str, dialect: Dialect, offset: int) -> Iterator[_Block]:
    size = block_size(len(dialect.names))
    with _open(path) as file:
        rest = b""
        file.read(offset)
        while True:
            try:
                more = file.read(size)
            except Exception as error:  # each decompressor has errors of its own
                raise InputError(f"{name} is cut short or damaged: {error}") from error
            data = rest + more
            cut = _cut(data) if len(more) == size else len(data)
            if not cut and len(data) > MAX_LINE:
                raise InputError(f"{name} has a line of over {MAX_LINE >> 20} MB.")
            if cut:
                yield _Block(path, name, dialect.sep, offset, data[:cut])
            if not more:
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


def _batches(
    path: UPath, name: str, dialect: Dialect, offset: int, columns: Columns
) -> Iterator[tuple[Any, Locate]]:
    width, table = len(dialect.names), None
    for block in _blocks(path, name, dialect, offset):
        data = block.data.removeprefix(codecs.BOM_UTF8)
        if dialect.sep == SPACE:
            data = re.sub(rb"[ \t]+", b" ", data).replace(b"\n ", b"\n").strip(b" ")
            data = data.replace(b" \n", b"\n").replace(b" \r", b"\r")
        if data.isspace() or not data:
            continue
        numeric = columns.numeric.copy()
        numeric[[*columns.faults, *(j for j, shift in columns.offsets.items() if shift)]] = False
        typed = width <= _WIDE and numeric.any() and not columns.numerals.grouped
        try:
            try:
                table = (width > _WIDE and _split(data, dialect)) or _parse(
                    data, dialect, numeric & typed
                )
            except pa.ArrowInvalid:  # as text, each odd cell can be found and named
                table = _parse(block.mended(data, columns), dialect, np.zeros(width, dtype=bool))
        except pa.ArrowInvalid as error:
            raise block.fault(width, error) from None
        locate = partial(block.locate, width)
        if b'"' in data:
            _check_quotes(table, dialect, locate)
        yield table, locate
    if table is not None and len(table) and 0 in columns.text:
        last = table[0][-1].as_py() or ""
        if _TOTAL.fullmatch(last.strip()) and (dialect.labelled or columns.text[0].unique):
            raise InputError(
                f"{locate(len(table) - 1)} is a summary row ({last!r}), not a sample. Remove it."
            )


def _parse(data: bytes, dialect: Dialect, numeric: Any) -> Any:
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
            invalid_row_handler=_skip_remarks,
        ),
        pyarrow.csv.ConvertOptions(
            column_types={
                key: kinds[flag] for key, flag in zip(keys, numeric.tolist(), strict=True)
            },
            null_values=MISSING if numeric.any() else [""],
            strings_can_be_null=True,
            decimal_point=dialect.decimal,
        ),
    )


def _split(data: bytes, dialect: Dialect) -> Cells | None:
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
    return Cells(cells, width)


def _skip_remarks(row: Any) -> str:
    return "skip" if not row.text.strip() or row.text.startswith("#") else "error"


def _check_quotes(table: Any, dialect: Dialect, locate: Locate) -> None:
    """An open quote in the last column swallows the lines below it without making a row ragged."""
    last = table[len(dialect.names) - 1]
    if last.type == pa.string() and len(dialect.names) > 1:
        sep = f"\\x{ord(dialect.sep):02x}"
        swallowed = rf"\n([^\n{sep}]*{sep}){{{min(len(dialect.names) - 1, 100)}}}.*\n"
        row = pc.index(pc.match_substring_regex(last, swallowed), True).as_py()
        if row >= 0:
            raise InputError(f"{locate(row)} opens a quote that runs over the next rows. Close it.")
