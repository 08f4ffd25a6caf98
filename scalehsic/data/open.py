"""What users bring, as a `Source`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from glob import has_magic
from pathlib import Path
from typing import Any

import numpy as np

from scalehsic.data import deferred
from scalehsic.data.conditions import conditions, nothing_left
from scalehsic.data.deferred import Deferred
from scalehsic.data.formats import names_files, open_object, open_path
from scalehsic.data.labels import as_text
from scalehsic.data.readers import refuse_large_chunks
from scalehsic.data.request import ColumnKey, Request, pick
from scalehsic.data.source import Source
from scalehsic.data.work import Work
from scalehsic.errors import InputError
from scalehsic.files import locate

Picks = ColumnKey | Iterable[ColumnKey] | None

_EVERYTHING = Request()


def open_data(
    path: Any,
    variable: str | None = None,
    columns: Picks = None,
    drop: Picks = None,
    sample_dim: str | Sequence[str] | None = None,
    transpose: bool = False,
    categorical: Picks = None,
    layer: str | None = None,
    sep: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    skip: int | None = None,
    *,
    index: ColumnKey | None = None,
    missing: str | float | Iterable[str | float] | None = None,
    where: Mapping[str, Any] | None = None,
) -> Source:
    """Pick data from a file, a store or an object in memory, for use in any task.

    Args:
        path: A path, URL or glob, a list of them to join along the rows, or anything else that a
            task takes as data.
        variable: The variable of a NetCDF file or zarr group, a workbook's sheet, or an annotation
            of the samples, such as an obs column of AnnData.
        columns: The columns to use. Unset: all but row labels and identifiers.
        drop: Columns to leave out.
        sample_dim: The dimension that holds the samples, or several, such as member and time. The
            others are flattened into columns.
        transpose: The file has a row for each feature and a column for each sample.
        categorical: Columns whose values are codes for categories.
        layer: The AnnData layer to use in place of X, or "raw".
        sep: The separator in a text file. Unset: found from the file.
        decimal: The decimal mark in a text file, "." or ",". The other then groups thousands.
        header: Whether a text file starts with column names. Unset: found from the file.
        skip: Lines to pass over at the top of a text file. Unset: titles and comments.
        index: The column that names the rows. Unset: the index, dates or an identifier.
        missing: Values or marks that mean missing, in place of those recognised. With [], only
            an empty cell is missing.
        where: The rows, partitions or region to keep: for each column or coordinate, a value, a
            list, or {"from": ..., "to": ...}. Both ends count, and either may be left out.
    """
    request = Request(
        variable=variable,
        columns=None if columns is None else _keys(columns),
        drop=_keys(drop),
        sample_dim=tuple(map(str, _keys(sample_dim))) or None,
        transpose=transpose,
        categorical=_keys(categorical),
        layer=layer,
        sep=sep,
        decimal=decimal,
        header=header,
        skip=skip,
        index=None if index is None else _index(index),
        missing=None if missing is None else _marks(missing),
        where=conditions(where),
    )
    return _open(path, "data", request)


def opened(data: Any, name: str) -> Source:
    """`data` as a source, perhaps one whose copy has yet to be made."""
    return data if isinstance(data, Source) else _open(data, name, _EVERYTHING)


def as_source(data: Any, name: str, work: Work | None = None) -> Source:
    """`data` ready to be read, copied to zarr first if it needs to be."""
    source, work = opened(data, name), work or Work()
    source = source.resolve(work) if isinstance(source, Deferred) else source
    refuse_large_chunks(source, work.budget)
    return source


def parse_argument(text: str) -> tuple[str, list[str] | None]:
    """Split "table.csv:age,height" or "folder:age,height" into the path and its columns."""
    # A colon in a URL's password or query picks no columns.
    start = r"\w+://[^/]*/[^?]+?" if "://" in text else ".+?"
    match = re.fullmatch(rf"({start}\.[A-Za-z0-9]{{2,8}}/?):(?!\d+/|/)(.+)", text)
    folder = re.fullmatch(rf"({start}):([^/]+)", text)
    if folder and not (match or text.startswith("http")):
        match = folder if has_magic(folder[1]) or locate(folder[1]).is_dir() else None
    if match is None or Path(text).exists():
        return text, None
    return match[1], match[2].split(",")


def _keys(picks: Picks) -> tuple[ColumnKey, ...]:
    if picks is None:
        return ()
    items = [picks] if isinstance(picks, str | int | np.integer) else picks
    return tuple(int(n) if isinstance(n, int | np.integer) else str(n) for n in items)


def _index(index: object) -> ColumnKey:
    if isinstance(index, bool) or not isinstance(index, str | int | np.integer):
        raise InputError(f"index must be the name or position of one column, not {index!r}.")
    return index if isinstance(index, str) else int(index)


def _marks(missing: str | float | Iterable[str | float]) -> tuple[str, ...]:
    several = isinstance(missing, Iterable) and not isinstance(missing, str)
    marks = as_text(np.array(list(missing) if several else [missing], object))  # type: ignore[arg-type]
    return tuple(mark.strip() for mark in marks if mark.strip())


def _open(data: Any, name: str, request: Request) -> Source:
    asked = request.where
    if names_files(data):
        source, request = open_path(data, request)
    else:
        source, request = open_object(data, name, request)
    if isinstance(source, Deferred):
        if source.ingestion.cells > deferred.SMALL:
            return Deferred(source.ingestion, source.origin, request)
        source = source.ingestion.load().described(origin=source.origin)
    if asked and not source.shape[0]:
        raise nothing_left(source.name, asked)
    return pick(request, source)
