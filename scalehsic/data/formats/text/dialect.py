"""How a text table is laid out, judged from its first lines."""

from __future__ import annotations

import csv
import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice, pairwise

from scalehsic.data.formats.dates import DATE
from scalehsic.data.formats.words import FLAG, MISSING, is_number
from scalehsic.data.labels import distinct
from scalehsic.data.request import Request
from scalehsic.errors import InputError

MAX_COLUMNS = 500_000
SPACE = " "  # as a separator, any run of spaces and tabs
SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", SPACE: "spaces"}
_ALIASES = {"tab": "\t", "\\t": "\t", "space": SPACE, "whitespace": SPACE, r"\s+": SPACE}

_COMMA = re.compile(r"[-+]?\d*,\d+([eE][-+]?\d+)?")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_DATE = re.compile(DATE)
_FLAG = re.compile(FLAG)
_R_TABLE = re.compile(r'"[^"]*"(( "[^"]*")+\s*\n|\s*\n"[^"]*" )')  # how write.table starts one

Row = list[str]


@dataclass(frozen=True)
class Dialect:
    """A text table's layout."""

    sep: str
    decimal: str
    start: int  # lines before the first row of data
    names: list[str]
    unnamed: frozenset[int]  # the columns whose header cell is empty
    labelled: bool  # whether the first column has no name, and so labels the rows
    notes: tuple[str, ...] = ()
    # The rest is known only in a publisher's format.
    about_rows: range = range(0)  # the columns that describe the rows, and are not data
    rows: int | None = None  # how many the file says that it has
    footer: str | None = None  # the line that ends the table


def records(lines: list[str], sep: str) -> list[tuple[int, Row]]:
    """Each record's first line, from 0, and its fields. Blank lines hold none."""
    spaced = (" ".join(line.split()) for line in lines) if sep == SPACE else lines
    reader, found, line = csv.reader(spaced, delimiter=sep), [], 0
    try:
        for fields in reader:
            if len(fields) > 1 or (fields and lines[line].strip()):
                found.append((line, [field.strip() for field in fields]))
            line = reader.line_num
    except csv.Error:  # an open quote ran on; the caller reports the records that are there
        found.append((line, [lines[line]]))
    return found


def sniff(lines: list[str], name: str, request: Request) -> Dialect:
    """The layout of the file `name`, from its first `lines` and what the user has said of it."""
    skip = request.skip or 0
    if request.decimal not in (None, ".", ","):
        raise InputError(f'decimal must be "." or ",", not {request.decimal!r}.')
    if not isinstance(skip, int) or skip < 0:
        raise InputError(f"skip must be a number of lines, not {skip!r}.")
    lines = [""] * min(skip, len(lines)) + lines[skip:]
    if any(_fields_at_most(line) > MAX_COLUMNS for line in lines if len(line) >= MAX_COLUMNS):
        raise InputError(
            f"{name} has over {MAX_COLUMNS:,} columns, the most that text may have. "
            "Save it with a row for each feature and use transpose, or as .npy, .h5ad or zarr."
        )
    sep = _ALIASES.get(request.sep, request.sep) if request.sep else _separator(lines, request)
    if len(sep.encode()) != 1 or sep in '"\r\n':
        raise InputError(f'sep must be one character, "tab" or "space", not {sep!r}.')
    found = records(lines, sep)
    if not found:
        raise InputError(f"{name} is empty{f' after its first {skip} lines' if skip else ''}.")
    width = _width(found)
    top = (
        0
        if request.skip is not None or _is_from_r(lines)
        else _titles([row for _, row in found], width)
    )
    (line, first), body = found[top], [row for _, row in found[top + 1 :] if len(row) == width]

    where = f"{name}, line {line + 1}"
    # The user's own marks for a missing value are no more words than NA is.
    marks = {mark for mark in request.missing or () if not is_number(mark)}
    plain, *body = (["" if cell in marks else cell for cell in row] for row in (first, *body))
    body = [[_FLAG.sub("", cell) if " " in cell else cell for cell in row] for row in body]
    header = _is_header(plain, body, where) if request.header is None else request.header
    if header and len(first) == width - 1:  # R names no column for its row names
        _check_row_names(body, sep, where)
        first = ["", *first]
    if header and request.header is None and request.skip is None:
        _check_one_header(first, body, name, found[top + 1][0] if body else 0)
    if header:
        start = found[top + 1][0] if top + 1 < len(found) else len(lines)
        first[0] = first[0].removeprefix("# ")  # as numpy.savetxt writes a header
    else:
        start, body, first = line, [plain, *body], [str(j) for j in range(len(first))]
    decimal = request.decimal or _decimal(body, sep, name)
    notes = []
    if sep not in ",\t" or decimal == ",":
        mark = "commas" if decimal == "," else "points"
        notes.append(f"Separated by {SEPARATORS.get(sep, repr(sep))}, with decimal {mark}.")
    if not header:
        notes.append("No line names the columns, so they are numbered from 0.")
    elif first[0] and _numeric(first[-1]):
        notes.append(f"The numbers on line {line + 1} are taken as column names.")
    if top:
        notes.append(f"What is above line {line + 1} is passed over as a title.")
    names = distinct(cell or f"unnamed {j + 1}" for j, cell in enumerate(first))
    unnamed = frozenset(j for j, cell in enumerate(first) if not cell)
    labelled = first[0] in ("", "Unnamed: 0") and len(first) > 1
    return Dialect(sep, decimal, start, names, unnamed, labelled, tuple(notes))


def _is_from_r(lines: list[str]) -> bool:
    return _R_TABLE.match("\n".join(islice(filter(str.strip, lines), 2))) is not None


def _fields_at_most(line: str) -> int:
    """The number of a line's fields under whichever separator gives the most."""
    return max(len(line.split(None, MAX_COLUMNS)), *(line.count(sep) + 1 for sep in "\t;|,"))


def _width(found: list[tuple[int, Row]]) -> int:
    """The commonest number of fields. Of equals, it is the one seen last."""
    widths = [len(row) for _, row in reversed(found) if not row[0].startswith("#")]
    return Counter(widths).most_common(1)[0][0] if widths else len(found[-1][1])


def _separator(lines: list[str], request: Request) -> str:
    """The separator that gives the most lines the same number of fields."""
    if _is_from_r(lines):
        return SPACE
    best, agreeing = "\t" if request.decimal == "," else ",", 0
    for sep in SEPARATORS:
        found = records(lines, sep) if any(sep in line for line in lines) else []
        width = _width(found) if found else 0
        rows = [row for _, row in found if len(row) == width]
        if sep == SPACE:  # only numbers make it likely: text has spaces of its own
            cells = [cell for row in rows[-5:] for cell in row]
            headed = bool(found) and len(found[0][1]) == width
            mostly = 2 * sum(map(_numeric, cells)) + headed > len(cells)
            # R leaves the row names out of the header, whatever the columns hold.
            from_r = len(found) - len(rows) == 1 and len(found[0][1]) == width - 1 > 1
            if agreeing or not (mostly or (from_r and any(map(_numeric, rows[-1][1:])))):
                continue
        # Decimal commas split every row but the header, so they never outvote another separator.
        short = any(len(row) == width - 1 for _, row in found[:1]) and sep != ","
        if width > 1 and len(rows) + short > agreeing and not sep == request.decimal == ",":
            best, agreeing = sep, len(rows) + short + (sep in "\t;") * len(rows) // 2
    if request.decimal == "," and not agreeing and any('","' in line for line in lines):
        return ","
    return best


def _numeric(cell: str) -> bool:
    return is_number(cell) or _COMMA.fullmatch(cell) is not None


def _worded(row: Row) -> bool:
    return any(row) and not any(map(_numeric, row))


def _titles(rows: list[Row], width: int) -> int:
    """How many records at the top are titles or comments."""
    for top, row in enumerate(rows[:-1]):
        filled, rest = sum(map(bool, row)), rows[top + 1 :]
        # A header is followed by data, and a title by a fuller line of words.
        full = next((other for other in rest if sum(map(bool, other)) > filled), rest[0])
        comment = row[0].startswith("#") and (len(row) != width or _worded(rest[0]))
        narrow = _worded(row[:1]) and 2 * filled <= width and filled <= 2 and len(row) < width - 1
        lone = filled == 1 and _worded(row[:1]) and (width > 2 or _worded(full))
        lone &= width > 1 or (_worded(rest[0]) and _numeric(rest[-1][0]) and " " in row[0])
        keyed = len(row) != width and len(rest[0]) >= width - 1 and _worded(rest[0][1:])
        keyed &= any(map(_numeric, rest[-1]))  # in a table of text, any line could be the header
        if not (comment or narrow or lone or keyed or not filled):
            return top
    return len(rows) - 1


def _is_header(first: Row, body: list[Row], where: str) -> bool:
    """Whether the `first` row names the columns of `body`. If that is unclear, this raises."""
    if not body or len(first) != len(body[0]):
        return not all(map(_numeric, first))
    columns = list(zip(*body, strict=True))
    numeric = [j for j, column in enumerate(columns) if any(map(_numeric, column))]
    if any(first[j] not in MISSING and not _numeric(first[j]) for j in numeric):
        return True
    if not numeric:
        return not _DATE.match(first[0])
    # Every column of numbers starts with a number too. The text, if any, may tell.
    text = [j for j in set(range(len(first))) - set(numeric) if any(columns[j])]
    if any(_DATE.match(first[j]) or first[j] in columns[j] for j in text if first[j]):
        return False
    cells = [first[j] for j in numeric if first[j] not in MISSING]
    if not cells:
        return not any(first[j] for j in numeric) and any(first)
    values = [float(cell.replace(",", ".")) for cell in cells]
    whole = all(cell.isdigit() for cell in cells)
    ids = whole and len(set(cells)) == len(cells)
    rising = len(values) >= 5 and all(a < b for a, b in pairwise(values))
    if text or (not first[0] and ids):
        corner = first[min(text, default=0)]
        return (ids or rising or not corner) and not (re.search(r"\d", corner) and not rising)
    fractions = all(
        any(re.search("[.,]", cell) for cell in columns[j]) for j in numeric[:-1] or numeric
    )
    # 0, 1, 2, ... as pandas writes it, perhaps with one more column joined on.
    counted = values[:-1] if len(values) > 4 else values
    if whole and values[0] <= 1 and all(b - a == 1 for a, b in pairwise(counted)):
        if len(values) > 4 or (fractions and (len(values) > 1 or values[0] == 0)):
            return True
        if len(values) == 1 and values[0] == 1:
            return False
    elif not ((ids and fractions and len(values) > 2) or (rising and _breaks(values, body[0]))):
        return False
    raise InputError(
        f"{where} holds only numbers ({', '.join(cells[:4])}, ...), which could be column names or "
        "data. Say which with header=True or header=False (--header, --no-header)."
    )


def _breaks(values: list[float], row: Row) -> bool:
    """Whether a rising first row, such as years or wavelengths, is unlike the next."""
    after = [float(cell.replace(",", ".")) for cell in row if _numeric(cell)]
    return not all(a < b for a, b in pairwise(after)) and len(values) >= 7


def _check_row_names(body: list[Row], sep: str, where: str) -> None:
    """Refuse a header that is one field short, unless the rows start with their names, as in R."""
    if sep == "," and all(row[0].lstrip("-").isdigit() and row[1].isdigit() for row in body):
        raise InputError(
            f"{where} has one field fewer than the rows below it. If their commas are decimal "
            'commas, give decimal="," (--decimal); otherwise give every column a name.'
        )
    names = [row[0] for row in body]
    measured = any(_numeric(name) and not name.isdigit() for name in names)
    if measured or len(set(names)) < len(names) or not any(row[-1] for row in body):
        raise InputError(
            f"{where} has one field fewer than the rows below it. Give every column a name, "
            "remove any separator that ends the rows, or pass over a title with skip (--skip)."
        )


def _check_one_header(first: Row, body: list[Row], name: str, line: int) -> None:
    """Refuse a second row of words, such as units, above columns of numbers."""
    if len(body) < 3:
        return
    numeric = [j for j in range(len(first)) if all(_numeric(row[j]) for row in body[1:4])]
    worded = [j for j in numeric if body[0][j] not in MISSING and not _numeric(body[0][j])]
    if len(worded) > 1 and 2 * len(worded) > len(numeric):
        raise InputError(
            f"{name}, line {line + 1} looks like a second header row "
            f"({', '.join(body[0][j][:20] for j in worded[:4])}, ...). Join the two into one row "
            f"of names, or take the names from this one with skip={line} (--skip)."
        )


def _decimal(body: list[Row], sep: str, name: str) -> str:
    """The mark that most numbers use. If it could as well group thousands, this raises."""
    cells = [cell for row in body for cell in row if "," in cell or "." in cell]
    commas = [cell for cell in cells if _COMMA.fullmatch(cell)]
    dotted = [cell for cell in cells if is_number(cell)]
    decimal, marked = (",", commas) if len(commas) > len(dotted) else (".", dotted)
    # Semicolons come from the countries where a point groups thousands.
    if marked and (decimal == "," or sep == ";") and all(map(_GROUPED.fullmatch, marked)):
        raise InputError(
            f"{name} has numbers such as {marked[0]}, whose {decimal!r} could be a decimal mark or "
            'group thousands. Give the decimal mark: decimal="," or decimal="." (--decimal).'
        )
    return decimal
