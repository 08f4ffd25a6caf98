"""Parquet files, and folders of them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from upath import UPath

from scalehsic.data import deferred
from scalehsic.data.batches import Batches, gather
from scalehsic.data.columns import Columns, Locate
from scalehsic.data.identity import stamp
from scalehsic.data.labels import distinct
from scalehsic.data.numerals import Numerals
from scalehsic.data.request import Request
from scalehsic.data.source import Source
from scalehsic.errors import InputError
from scalehsic.files import is_local

_BATCH = 2**21  # cells


def open_parquet(path: UPath, name: str, request: Request) -> Source:
    try:
        dataset = ds.dataset(
            path.path,
            format="parquet",
            partitioning="hive",
            filesystem=None if is_local(path) else path.fs,
        )
        fragments = sorted(dataset.get_fragments(), key=lambda part: _natural(part.path))
        cells = dataset.count_rows() * len(dataset.schema)
    except pa.ArrowInvalid as error:
        raise InputError(f"{name} is not readable Parquet: {error}") from error
    if not fragments:
        raise InputError(f"{name} holds no Parquet files.")
    schema = dataset.schema
    names = distinct(schema.names)
    indexes = [
        i for i in (schema.pandas_metadata or {}).get("index_columns", ()) if i in schema.names
    ]
    label = schema.names.index(indexes[0]) if len(indexes) == 1 else None
    asked = set(map(str, request.categorical))
    categorical = {j for j, field in enumerate(schema) if pa.types.is_dictionary(field.type)}
    categorical |= {j for j, column in enumerate(names) if column in asked}

    def columns() -> Columns:
        fresh = Columns(
            names, categorical - {label}, label, Numerals(), shift=not request.transpose
        )
        for j, field in enumerate(schema):
            if _nested(field.type):
                fresh.faults[j] = (
                    f"{name}: column {names[j]!r} holds {field.type}, not single numbers or text. "
                    "Name it in drop (--drop)."
                )
        return fresh

    batches = Batches(name, columns, partial(_batches, name, schema, fragments))
    key = partial(stamp, path, request.categorical, request.transpose)
    return gather(batches, cells <= deferred.SMALL, key)


def _natural(path: str) -> list[Any]:
    """Sorts part.9 before part.10."""
    return [int(piece) if k % 2 else piece for k, piece in enumerate(re.split(r"(\d+)", path))]


def _nested(kind: Any) -> bool:
    return bool(pa.types.is_nested(kind) or "binary" in str(kind) or "extension" in str(kind))


def _batches(
    name: str, schema: Any, fragments: list[Any], columns: Columns
) -> Iterator[tuple[Any, Locate]]:
    for fragment in fragments:
        keys = ds.get_partition_keys(fragment.partition_expression)
        where = name if len(fragments) == 1 else f"{name}, {fragment.path.rpartition('/')[2]}"
        # A buffer keeps a large row group from being read whole.
        buffer = max(4096, 2**24 // len(schema))
        file = pq.ParquetFile(fragment.open(), buffer_size=buffer, pre_buffer=False)
        odd = set(schema.names) ^ {*file.schema_arrow.names, *keys}
        if odd:
            raise InputError(f"{where} differs from the other files in column {min(odd)!r}.")
        start = 0
        try:
            for batch in file.iter_batches(max(16, min(2**17, _BATCH // len(schema)))):
                cells = dict(zip(batch.schema.names, batch.columns, strict=True))
                cells |= {key: pa.repeat(value, len(batch)) for key, value in keys.items()}
                plain = [_plain(cells[n], j, columns) for j, n in enumerate(schema.names)]
                yield pa.table(plain, names=columns.names), partial(_row, where, start)
                start += len(batch)
        except (pa.ArrowInvalid, OSError) as error:
            raise InputError(f"{where} is damaged: {error}") from error


def _row(where: str, start: int, row: int) -> str:
    return f"{where}, row {start + row}"


def _plain(cells: Any, j: int, columns: Columns) -> Any:
    """A column as integers, float64 or strings."""
    kind = cells.type
    if _nested(kind):
        return pa.nulls(len(cells), pa.float64())
    if pa.types.is_timestamp(kind):
        cells = cells.cast(pa.timestamp(kind.unit))  # in UTC
    if pa.types.is_duration(kind):
        return cells.cast(pa.int64())
    numeric = pa.types.is_floating(kind) or pa.types.is_decimal(kind) or pa.types.is_boolean(kind)
    if j in columns.categorical or j == columns.label or not (numeric or pa.types.is_integer(kind)):
        return cells.cast(pa.string())
    return cells.cast(pa.float64()) if numeric else cells
