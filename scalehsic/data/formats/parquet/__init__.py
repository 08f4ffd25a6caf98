"""Parquet files, folders of them, and Arrow tables, read as their pandas frames would be.

`files` finds the files and their columns, and reads their rows. `pieces` ingests a large table.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa
from upath import UPath

from scalehsic.data import deferred
from scalehsic.data.conditions import nothing_left
from scalehsic.data.formats.columnar import MemorySink
from scalehsic.data.formats.parquet.files import Layout, find_files, layout_of
from scalehsic.data.formats.parquet.pieces import Pieces
from scalehsic.data.formats.typed import read_typed
from scalehsic.data.labels import distinct
from scalehsic.data.members import Member
from scalehsic.data.request import Opened, Request
from scalehsic.data.source import Source
from scalehsic.errors import InputError
from scalehsic.files import make_folder, temporary, unique


def open_parquet(members: Sequence[Member], name: str, request: Request) -> Opened:
    request.allow(name, "a Parquet table")
    later = request.where if request.transpose else ()  # which are then about its columns
    request = replace(request, where=() if later else request.where)
    files = find_files(members, name, request.where)
    layout = layout_of(name, files, request.where)
    if not any(file.rows for file in files):
        raise InputError(f"{name} has column names but no rows.")
    files = [file for file in files if False not in map(file.passes, layout.where)]
    rows = sum(file.rows for file in files)
    request = _without_own_index(request, layout)
    source: Source
    if rows * len(layout.schema) > deferred.SMALL:
        source = deferred.Deferred(Pieces(layout, files, request))
    else:
        batches = layout.batches([file.whole for file in files], layout.schema.names)
        source = _held(layout, list(map(pa.concat_arrays, zip(*batches, strict=True))), request)
    return Opened(source, replace(request, index=None, where=later))


def from_arrow(data: Any, name: str, request: Request) -> Opened:
    """A table or a single column of pyarrow or polars, or a lazy one."""
    request.allow(name, "a plain table")
    if hasattr(data, "sink_parquet"):
        data.sink_parquet((path := _spill() / "0.parquet").path)
        return open_parquet([Member(path, name)], name, request)
    if hasattr(data, "to_batches") and not hasattr(data, "columns"):  # a dataset or a scanner
        import pyarrow.dataset

        options = {"format": "parquet", "preserve_order": True}
        pyarrow.dataset.write_dataset(data, (folder := _spill()).path, **options)
        return open_parquet([Member(folder, name)], name, request)
    label = getattr(data, "name", "") or name
    data = data.to_arrow() if hasattr(data, "to_arrow") else data
    data = data.read_all() if isinstance(data, pa.RecordBatchReader) else data
    if not isinstance(data, pa.Table | pa.RecordBatch | pa.Array | pa.ChunkedArray):
        raise request.not_data(name, data)
    table = pa.table(data) if hasattr(data, "schema") else pa.table({label: data})
    table = table.rename_columns(distinct(table.schema.names)).replace_schema_metadata(
        table.schema.metadata
    )
    layout, columns = Layout.of_table(name, table, request.where)
    source = _held(layout, columns, _without_own_index(request, layout))
    return Opened(source, replace(request, index=None, where=()))


def from_dask_frame(frame: Any, name: str, request: Request) -> Opened:
    """A Dask frame or series, by way of a file for each partition."""
    import dask

    request.allow(name, "a plain table")
    frame = frame.to_frame(frame.name or name) if frame.ndim == 1 else frame
    folder = _spill()
    paths = [f"{folder.path}/{k}.parquet" for k in range(frame.npartitions)]
    if "distributed" in sys.modules and dask.config.get("scheduler", None) == "dask.distributed":
        # Its workers may be on other machines, so the partitions come here one by one.
        for part, path in zip(frame.persist().to_delayed(), paths, strict=True):
            part.compute().to_parquet(path)
    else:
        parts = zip(frame.to_delayed(), paths, strict=True)
        dask.compute([part.to_parquet(path) for part, path in parts])  # type: ignore[attr-defined,no-untyped-call]
    return open_parquet([Member(folder, name)], name, request)


def _spill() -> UPath:
    return make_folder(temporary() / unique())


def _held(layout: Layout, columns: Sequence[Any], request: Request) -> Source:
    if request.where and not (columns and len(columns[0])):
        raise nothing_left(layout.name, request.where)
    by_name = dict(zip(layout.schema.names, columns, strict=True))
    table = layout.typed(lambda names: iter([[by_name[name] for name in names]]))
    return read_typed(table, request, MemorySink())


def _without_own_index(request: Request, layout: Layout) -> Request:
    """The request, less an `index` that only names the index which the table has already."""
    return replace(request, index=None) if [*layout.index.values()] == [request.index] else request
