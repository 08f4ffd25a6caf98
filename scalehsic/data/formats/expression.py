"""GCT files and GEO series matrices: a text table of genes by samples, below their annotations."""

from __future__ import annotations

import io
from collections.abc import Generator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import count

from upath import UPath

from scalehsic.data.formats.annotations import asked_of
from scalehsic.data.formats.text import lines, open_rows, read_text
from scalehsic.data.formats.text.dialect import Dialect
from scalehsic.data.formats.text.lines import TextFile
from scalehsic.data.labels import distinct
from scalehsic.data.request import Opened, Request
from scalehsic.data.source import Source
from scalehsic.errors import InputError, unknown

Annotations = Mapping[str, Sequence[str]]  # each one's value for every sample

_ABSENT = "-666"  # as the Connectivity Map writes a missing annotation


def open_gct(path: UPath, name: str, request: Request) -> Opened:
    """Version 1.2 has one column about the genes. 1.3 says how many, and has rows about samples."""
    top = _Top(path, name)
    rows = iter(top)
    _, sizes, header = (next(rows, []) for _ in range(3))
    counts = [int(size) for size in sizes if size.isdigit()]
    genes, samples, about_genes, about_samples = counts if len(counts) == 4 else [*counts[:2], 1, 0]
    first = 1 + about_genes
    if len(header) != first + samples:
        raise InputError(
            f"{name} declares {samples:,} samples on line 2, and names {len(header) - first:,} on "
            "line 3. Correct line 2, or read it as a plain table with skip=2 (--skip)."
        )
    described = [next(rows, [""]) for _ in range(about_samples)]
    annotations = {row[0]: [v if v != _ABSENT else "" for v in row[first:]] for row in described}
    rows.close()
    dialect = replace(_dialect(header), about_rows=range(1, first), rows=genes)
    return _open(TextFile(path, name, dialect, top.offset), annotations, request)


def open_geo(path: UPath, name: str, request: Request) -> Opened:
    """A characteristic such as "tissue: liver" is named by the text before its colon."""
    top, annotations = _Top(path, name), dict[str, list[str]]()
    rows = iter(top)
    for key, *values in filter(None, rows):
        if key == "!series_matrix_table_begin":
            break
        if key.startswith("!Sample_characteristics"):
            channel = "" if key.endswith("ch1") else f"_{key[-3:]}"
            for k, (label, colon, value) in enumerate(text.partition(":") for text in values):
                if label:  # Samples need not list their characteristics in the same order.
                    column = label.strip() + channel if colon else key.removeprefix("!Sample_")
                    cells = annotations.setdefault(column, [""] * len(values))
                    cells[k] = (value if colon else label).strip()
        elif key.startswith("!Sample_"):
            annotations.setdefault(key.removeprefix("!Sample_"), values)
    header, offset = next(rows, []), top.offset
    if not header:
        raise InputError(f"{name} is cut short, before its table. Download it again.")
    is_empty = next(rows, [""])[0].startswith("!")
    rows.close()
    if is_empty and not asked_of(request, list(annotations), ()):
        raise InputError(
            f"{name} describes its samples but holds no values, as is usual for sequencing. Open "
            'the series\' supplementary counts, and take annotations from here with variable="obs".'
        )
    dialect = replace(_dialect(header), footer="!series_matrix_table_end")
    return _open(TextFile(path, name, dialect, offset), annotations, request)


class _Top:
    """The fields of a file's lines, and the `offset` in bytes of the line that comes next."""

    def __init__(self, path: UPath, name: str) -> None:
        self.path, self.name, self.offset = path, name, 0

    def __iter__(self) -> Generator[list[str]]:
        with lines.opened(self.path, self.name) as stream:
            text = io.TextIOWrapper(stream, "latin-1", newline="")  # which keeps every byte
            numbers = count()
            while line := text.readline(lines.MAX_LINE).encode("latin-1"):
                self.offset += len(line)
                fields = lines.decode(line, self.name, next(numbers)).rstrip("\r\n").split("\t")
                yield [field.strip().strip('"') for field in fields] if any(fields) else []


def _dialect(header: Sequence[str]) -> Dialect:
    return Dialect("\t", ".", 0, distinct(header), frozenset(), labelled=True)


def _open(file: TextFile, annotations: Annotations, request: Request) -> Opened:
    name, dialect = file.name, file.dialect
    request.allow(name, "a table of genes by samples", "variable")
    about_genes = [dialect.names[j] for j in dialect.about_rows]
    samples = dialect.names[1 + len(about_genes) :]
    if annotations and (asked := asked_of(request, list(annotations), dialect.names)):
        return open_rows(_rows(annotations, samples, samples), name, replace(asked, header=True))
    if request.variable in about_genes:
        request = replace(request, columns=(request.variable,), variable=None, transpose=False)
    if request.variable is not None:
        raise unknown(name, "variable", request.variable, [*annotations, *about_genes])
    about = partial(_annotations, name, annotations, samples) if annotations else None
    return read_text([file], name, replace(request, about_columns=about))


def _rows(
    annotations: Annotations, samples: Sequence[str], wanted: Sequence[str]
) -> list[list[str]]:
    places = {sample: k for k, sample in enumerate(samples)}
    return [["", *annotations]] + [
        [sample, *("".join(cells[places[sample] :][:1]) for cells in annotations.values())]
        for sample in wanted
    ]


def _annotations(
    name: str, annotations: Annotations, samples: Sequence[str], wanted: Sequence[str]
) -> Source:
    return open_rows(_rows(annotations, samples, wanted), name, Request(header=True)).source
