"""Parquet files, folders of them, and Arrow tables, read as their pandas frames would be."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from upath import UPath

from scalehsic.arrays import cut
from scalehsic.data import deferred
from scalehsic.data.formats.columnar import MAX_LEVELS, Arrow, MemorySink, Sink, gather
from scalehsic.data.formats.frames import column_names
from scalehsic.data.formats.typed import TypedTable, as_index, index_labels, read_typed
from scalehsic.data.identity import listing, stamp
from scalehsic.data.labels import Labels, distinct
from scalehsic.data.request import Opened, Request
from scalehsic.data.source import Source
from scalehsic.errors import InputError
from scalehsic.files import is_local

_BATCH = 2**21  # cells that are read at a time: 16 MB as float64
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"
# Tables that keep the files of their old versions, by the mark that each leaves in its folder.
_LOGGED = {"/_delta_log/": "Delta Lake", "/.hoodie/": "Hudi", ".metadata.json": "Iceberg"}

Read = Callable[[Sequence[str]], Iterator[Sequence[Arrow]]]  # some columns, batch by batch


@dataclass(frozen=True)
class _File:
    path: UPath
    name: str  # for messages
    metadata: Any  # its footer
    schema: Any
    partition: Mapping[str, str | None]  # the name=value folders that it lies in


def open_parquet(path: UPath, name: str, request: Request) -> Opened:
    request.allow(name, "a Parquet table")
    _register_pandas_types()
    with ThreadPoolExecutor() as pool:  # each footer is a round trip to an object store
        files = list(pool.map(partial(_open_file, path, name), _data_files(path, name)))
    schema = _common_schema(files, name)
    rows = sum(file.metadata.num_rows for file in files)
    if not rows:
        raise InputError(f"{name} has column names but no rows.")
    ranges = [_range_index(file.schema, file.metadata.num_rows) for file in files]
    request = _without_own_index(request, schema)

    def read(sink: Sink) -> Source:
        columns: Read = partial(_batches, files, schema)
        if isinstance(sink, MemorySink):
            parts = zip(*columns(schema.names), strict=True)
            columns = _in_memory(schema, [pa.concat_arrays(part) for part in parts])
        return read_typed(_typed(name, schema, columns, ranges), request, sink)

    options = request.categorical, request.transpose, request.index, request.missing
    small, width = rows * len(schema) <= deferred.SMALL, len(schema) - len(_index_fields(schema))
    source = gather(name, width, read, small, partial(stamp, path, options))
    return Opened(source, replace(request, index=None))


def from_arrow(data: Any, name: str, request: Request) -> Opened:
    """A table or a single column of pyarrow or polars."""
    request.allow(name, "a plain table")
    if hasattr(data, "collect"):
        raise InputError(f"{name} is a lazy frame. Collect it, or give the path of its Parquet.")
    label = getattr(data, "name", "") or name
    data = data.to_arrow() if hasattr(data, "to_arrow") else data
    table = pa.table(data) if hasattr(data, "schema") else pa.table({label: data})
    table = table.rename_columns(distinct(table.schema.names)).replace_schema_metadata(
        table.schema.metadata
    )
    columns = _in_memory(table.schema, [column.combine_chunks() for column in table.columns])
    typed = _typed(name, table.schema, columns, [_range_index(table.schema, len(table))])
    request = _without_own_index(request, table.schema)
    return Opened(read_typed(typed, request, MemorySink()), replace(request, index=None))


def _register_pandas_types() -> None:
    """pandas teaches Arrow its periods and intervals only when it first converts one."""
    pa.array(pd.PeriodIndex([], freq="D"))


def _data_files(path: UPath, name: str) -> list[str]:
    """The files below `path` that hold its rows, with part.9 before part.10."""
    names = [file.name for file in listing(path)]
    marks = [*names]
    if names != [""]:  # one partition of such a table has old files too
        above = (folder for folder in (path, *path.parents) if "=" in folder.name)
        marks += ["/_delta_log/" for folder in above if (folder.parent / "_delta_log").exists()]
    for mark, kind in _LOGGED.items():
        if any(mark in file for file in marks):
            raise InputError(
                f"{name} is a {kind} table, whose folder also holds rows that were deleted or "
                f"replaced. Read it with a {kind} library, and give the frame that results."
            )
    data = [file for file in names if not re.search(r"/[_.][^/=]*(/|$)", file)]
    if not data:
        raise InputError(f"{name} holds no Parquet files.")
    return sorted(data, key=lambda file: re.sub(r"\d+", lambda n: n[0].zfill(20), file))


def _open_file(root: UPath, name: str, below: str) -> _File:
    path = root / below[1:] if below else root
    pairs = (folder.split("=", 1) for folder in below.split("/")[:-1] if "=" in folder)
    partition = {unquote(key): None if text == _NO_VALUE else unquote(text) for key, text in pairs}
    try:
        with _stream(path) as stream:
            file = pq.ParquetFile(stream)
            return _File(path, name + below, file.metadata, file.schema_arrow, partition)
    except pa.ArrowInvalid as error:
        raise InputError(f"{name}{below} is not readable Parquet: {error}") from error


def _stream(path: UPath) -> Any:
    return pa.OSFile(path.path) if is_local(path) else path.open("rb")


def _common_schema(files: Sequence[_File], name: str) -> Any:
    """The types that hold every file's columns, followed by those of the partitions."""
    first = files[0]
    columns = {*first.schema.names, *first.partition}
    for file in files[1:]:
        if odd := columns ^ {*file.schema.names, *file.partition}:
            raise InputError(f"{file.name} differs from the other files in column {min(odd)!r}.")
    try:
        schema = pa.unify_schemas([file.schema for file in files], promote_options="permissive")
    except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise InputError(f"The columns of {name} cannot be joined: {error}") from error
    for key in first.partition:
        texts = {text for file in files if (text := file.partition.get(key)) is not None}
        numbers = {int(text) for text in texts if re.fullmatch(r"-?\d{1,18}", text)}
        was_text = _pandas_columns(schema).get(key, {}).get("pandas_type") == "unicode"
        if key not in schema.names:
            whole = len(numbers) == len(texts) and not was_text
            schema = schema.append(pa.field(key, pa.int64() if whole else pa.string()))
    return schema


def _batches(files: Sequence[_File], schema: Any, names: Sequence[str]) -> Iterator[list[Arrow]]:
    """The named columns of all the files, in the schema's types."""
    # A lone column comes in parts that are long enough to tell whether it is an identifier.
    height = MAX_LEVELS if len(names) == 1 else max(16, min(2**17, _BATCH // len(names)))
    buffer = max(4096, 8 * _BATCH // len(schema))  # keeps a large row group from being read whole
    kinds = [schema.field(name).type for name in names]
    for file in files:
        stored = set(file.schema.names).intersection(names)
        try:
            with _stream(file.path) as stream:
                options = {"metadata": file.metadata, "buffer_size": buffer, "pre_buffer": False}
                wanted = None if len(stored) == len(file.schema) else list(stored)
                for batch in pq.ParquetFile(stream, **options).iter_batches(height, columns=wanted):
                    cells = dict(zip(batch.schema.names, batch.columns, strict=True))
                    for key in set(names) - stored:
                        cells[key] = pa.repeat(pa.scalar(file.partition[key], "string"), len(batch))
                    yield [
                        _cast(cells[name], kind) for name, kind in zip(names, kinds, strict=True)
                    ]
        except (pa.ArrowInvalid, OSError) as error:
            raise InputError(f"{file.name} is damaged: {error}") from error


def _cast(cells: Arrow, kind: Any) -> Arrow:
    return cells if cells.type == kind else cells.cast(kind, safe=False)


def _in_memory(schema: Any, columns: Sequence[Arrow]) -> Read:
    by_name = dict(zip(schema.names, columns, strict=True))
    return lambda names: iter([[by_name[name] for name in names]])


def _typed(
    name: str, schema: Any, read: Read, ranges: Sequence[pd.RangeIndex | None]
) -> TypedTable:
    """The table with the index, column names and categories that pandas recorded in `schema`."""
    recorded, index = _pandas_columns(schema), _index_fields(schema)
    fields = [field for field in schema.names if field not in index]
    names = distinct(fields)
    if len((schema.pandas_metadata or {}).get("column_indexes", ())) > 1:
        names = column_names(schema.empty_table().to_pandas().columns)

    def stored_index() -> Iterator[Labels]:
        for batch in read(index):
            levels = [as_index(c, recorded[f]["name"]) for f, c in zip(index, batch, strict=True)]
            yield index_labels(levels[0] if len(levels) == 1 else pd.MultiIndex.from_arrays(levels))

    def range_index() -> Iterator[Labels]:
        for span in spans:
            yield from (index_labels(span[rows]) for rows in cut(len(span), _BATCH))

    spans = [span for span in ranges if span is not None]
    spans = spans if len(spans) == len(ranges) else []
    # Files that each count from 0, or from where the one before ended, have the default index.
    starts = np.cumsum([0, *map(len, spans)])
    default = all(s.step == 1 and s.start in (0, at) for s, at in zip(spans, starts, strict=False))
    kinds = [recorded.get(field, {}).get("pandas_type") for field in fields]
    return TypedTable(
        name,
        names,
        batches=partial(read, fields),
        column=lambda j: (batch[0] for batch in read([fields[j]])),
        index=stored_index if index else None if default else range_index,
        default_index=default and bool(spans),
        categorical={j for j, kind in enumerate(kinds) if kind == "categorical"},
    )


def _pandas_columns(schema: Any) -> dict[str, dict[str, Any]]:
    """What pandas recorded of each column, by the name of its field."""
    columns = (schema.pandas_metadata or {}).get("columns", ())
    return {column.get("field_name", column["name"]): column for column in columns}


def _index_fields(schema: Any) -> list[str]:
    """The fields that hold the levels of a pandas index."""
    levels = (schema.pandas_metadata or {}).get("index_columns", ())
    return [level for level in levels if isinstance(level, str) and level in schema.names]


def _range_index(schema: Any, rows: int) -> pd.RangeIndex | None:
    """The range that pandas recorded in place of an index, if it still fits the file's rows."""
    for level in (schema.pandas_metadata or {}).get("index_columns", ()):
        if isinstance(level, dict) and level["kind"] == "range":
            index = pd.RangeIndex(level["start"], level["stop"], level["step"], name=level["name"])
            return index if len(index) == rows else None
    return None


def _without_own_index(request: Request, schema: Any) -> Request:
    """The request, less an `index` that only names the index which the table has already."""
    levels = (schema.pandas_metadata or {}).get("index_columns", ())
    own = [level if isinstance(level, str) else level["name"] for level in levels]
    return replace(request, index=None) if own == [request.index] else request
