"""The files of a Parquet table, the columns that they have together, and their rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from upath import UPath

from scalehsic.arrays import cut
from scalehsic.data import members
from scalehsic.data.conditions import Condition, Where, nothing_left
from scalehsic.data.formats.columnar import Arrow
from scalehsic.data.formats.frames import column_names
from scalehsic.data.formats.typed import TypedTable, as_index, index_labels, simplified
from scalehsic.data.identity import listing, stamp
from scalehsic.data.labels import Labels, distinct
from scalehsic.data.members import Member, Partition
from scalehsic.data.where import covers, meets
from scalehsic.data.work import Changed
from scalehsic.errors import InputError, unknown
from scalehsic.files import is_local

_BATCH = 2**21  # cells that are read at a time: 16 MB as float64
_UNNAMED = "__index_level_0__"  # as pandas stores an index that has no name
_NOTES = (".md", ".txt", ".json", ".yaml", ".yml")  # files that people leave beside a table
# Tables that keep the files of their old versions, by the mark that each leaves in its folder.
_LOGGED = {"/_delta_log/": "Delta Lake", "/.hoodie/": "Hudi", ".metadata.json": "Iceberg"}

Read = Callable[[Sequence[str]], Iterator[Sequence[Arrow]]]  # some columns, batch by batch


@dataclass(frozen=True)
class RowGroups:
    """Consecutive row groups of one file. It is all that a worker needs to read them."""

    path: UPath
    name: str  # for messages
    stamp: str
    partition: Partition
    groups: range
    rows: int
    columns: frozenset[str]  # those that the file itself holds
    index: Any  # of these rows, if pandas recorded a RangeIndex in place of a column


@dataclass(frozen=True)
class File:
    """What a file's footer says."""

    whole: RowGroups
    schema: Any
    heights: Sequence[int]  # of its row groups
    extremes: Mapping[str, Arrow]  # the least and greatest of the columns that are filtered on

    def passes(self, condition: Condition) -> bool | None:
        """True if the footer shows that all rows meet a condition, False if none, else None."""
        if condition.name in self.whole.partition:
            return True
        ends = self.extremes.get(condition.name)
        return None if ends is None else covers(ends, condition)

    @property
    def rows(self) -> int:
        return self.whole.rows

    def part(self, groups: slice) -> RowGroups:
        index, start = self.whole.index, sum(self.heights[: groups.start])
        rows = slice(start, start + sum(self.heights[groups]))
        return replace(
            self.whole,
            groups=self.whole.groups[groups],
            rows=rows.stop - rows.start,
            index=index if index is None else index[rows],
        )


def find_files(given: Sequence[Member], name: str, where: Where) -> list[File]:
    """The files, and those in the folders, that `where` does not rule out by their partitions."""
    pa.array(pd.PeriodIndex([], freq="D"))  # pandas teaches Arrow its types when it first converts
    found = [file for member in given for file in _files_in(member)]
    found = members.unfiltered(found, [file.partition for file in found], where)
    if not found:
        raise nothing_left(name, where)
    with ThreadPoolExecutor() as pool:  # each footer is a round trip to an object store
        files = list(pool.map(partial(_footer, where), found))
    return [file for file in files if file.rows] or files  # an empty one may have any types


def _files_in(member: Member) -> list[Member]:
    path, name, partition = member
    below = [file.name for file in listing(path)]
    marks = [*below]
    if below != [""] or partition:  # one partition of such a table has old files too
        above = (folder for folder in (path, *path.parents) if "=" in folder.name)
        marks += ["/_delta_log/" for folder in above if (folder.parent / "_delta_log").exists()]
    for mark, kind in _LOGGED.items():
        if any(mark in file for file in marks):
            raise InputError(
                f"{name} is a {kind} table, whose folder also holds rows that were deleted or "
                f"replaced. Read it with a {kind} library, and give the frame that results."
            )
    data = [file for file in members.in_order(below) if not file.lower().endswith(_NOTES)]
    if not data:
        raise InputError(f"{name} holds no Parquet files.")
    return [
        Member(
            path / file[1:], name.rstrip("/") + file, {**partition, **members.partition_of(file)}
        )
        if file
        else member
        for file in data
    ]


def _footer(where: Where, member: Member) -> File:
    path, name, partition = member
    before = stamp(path)
    try:
        with _stream(path) as stream:
            file = pq.ParquetFile(stream)
    except pa.ArrowInvalid as error:
        raise InputError(f"{name} is not readable Parquet: {error}") from error
    heights = [file.metadata.row_group(k).num_rows for k in range(file.num_row_groups)]
    schema = file.schema_arrow
    rows, groups = sum(heights), range(len(heights))
    facts = rows, frozenset(schema.names), _range_index(schema, rows)
    extremes = {c.name: ends for c in where if (ends := _extremes(file, c.name)) is not None}
    return File(RowGroups(path, name, before, partition, groups, *facts), schema, heights, extremes)


def _extremes(file: Any, name: str) -> Arrow | None:
    """The least and greatest value in a column, if the footer records them."""
    footer, paths = file.metadata, [column.path for column in file.schema]
    if name not in paths:
        return None
    kind, j = file.schema_arrow.field(name).type, paths.index(name)
    found = [footer.row_group(k).column(j).statistics for k in range(footer.num_row_groups)]
    if not (found and all(each and each.has_min_max for each in found)):
        return None
    try:
        ends = [min(each.min for each in found), max(each.max for each in found)]
        return simplified(pa.array(ends, kind.value_type if pa.types.is_dictionary(kind) else kind))
    except (pa.ArrowException, TypeError, ValueError):  # a type that is stored as another
        return None


def _stored_batches(
    part: RowGroups, names: frozenset[str], height: int, buffer: int
) -> Iterator[tuple[dict[str, Arrow], int]]:
    """Batches of some of a file's own columns, each with its length. For none, it is not opened."""
    if not names:
        yield from (({}, rows.stop - rows.start) for rows in cut(part.rows, height))
        return
    if stamp(part.path) != part.stamp:
        raise Changed.file(part.name)
    try:
        with _stream(part.path) as stream:
            file = pq.ParquetFile(stream, buffer_size=buffer, pre_buffer=False)
            wanted = None if names == part.columns else list(names)
            for batch in file.iter_batches(height, part.groups, wanted, use_threads=False):
                yield dict(zip(batch.schema.names, batch.columns, strict=True)), len(batch)
    except (pa.ArrowInvalid, OSError) as error:
        raise InputError(f"{part.name} is damaged: {error}") from error


def _stream(path: UPath) -> Any:
    return pa.OSFile(path.path) if is_local(path) else path.open("rb")


@dataclass(frozen=True)
class Layout:
    """A table's columns, with what pandas recorded of them, and the filter on its rows."""

    name: str
    schema: Any  # holds every file's columns, the partitions and the index
    index: Mapping[str, str | None]  # the name of each level of the index, by its field
    default_index: bool
    categorical: frozenset[str]
    where: Where
    notes: tuple[str, ...] = ()

    @classmethod
    def of_table(cls, name: str, table: Arrow, where: Where) -> tuple[Layout, list[Arrow]]:
        """The layout of a table in memory, and its filtered columns."""
        index = _range_index(table.schema, len(table))
        layout = _layout(name, table.schema, [table.schema], [index], where)
        cells = {
            n: column.combine_chunks()
            for n, column in zip(table.schema.names, table.columns, strict=True)
        }
        return layout, layout._columns(cells, len(table), {}, index, layout.schema.names)

    @cached_property
    def fields(self) -> list[str]:
        """The columns that are not the index."""
        return [field for field in self.schema.names if field not in self.index]

    def batches(self, parts: Sequence[RowGroups], names: Sequence[str]) -> Iterator[list[Arrow]]:
        """The named columns of the rows that pass the filter, in the schema's types."""
        height = max(16, min(2**17, _BATCH // max(1, len(names))))
        buffer = max(4096, 8 * _BATCH // len(self.schema))  # lest a large row group be read whole
        for part in parts:
            stored = part.columns.intersection([*names, *(c.name for c in self.where)])
            at = 0
            for cells, rows in _stored_batches(part, stored, height, buffer):
                index = None if part.index is None else part.index[at : at + rows]
                at += rows
                yield self._columns(cells, rows, part.partition, index, names)

    def _columns(
        self,
        cells: Mapping[str, Arrow],
        rows: int,
        partition: Partition,
        index: pd.RangeIndex | None,
        names: Sequence[str],
    ) -> list[Arrow]:
        def column(name: str) -> Arrow:
            kind = self.schema.field(name).type
            if name in cells:
                found = cells[name]
            elif name in self.index and index is not None:
                found = pa.array(np.arange(index.start, index.stop, index.step))
            elif partition.get(name) is None:
                return pa.nulls(rows, kind)
            else:
                return pa.repeat(pa.scalar(partition[name]).cast(kind), rows)
            if found.type != kind and found.null_count == rows:
                return pa.nulls(rows, kind)
            if pa.types.is_dictionary(found.type) and not pa.types.is_dictionary(kind):
                found = found.dictionary_decode()
            return found if found.type == kind else found.cast(kind, safe=False)

        tested = [c for c in self.where if c.name not in partition]  # the others chose the file
        if not tested:
            return list(map(column, names))
        kept = np.all([meets(simplified(column(c.name)), c) for c in tested], axis=0)
        return [column(name).filter(kept) for name in names]

    def typed(self, read: Read) -> TypedTable:
        """The table whose columns `read` gives."""
        fields, names = self.fields, distinct(self.fields)
        if len((self.schema.pandas_metadata or {}).get("column_indexes", ())) > 1:
            names = column_names(self.schema.empty_table().to_pandas().columns)

        def index() -> Iterator[Labels]:
            for batch in read(list(self.index)):
                levels = list(map(as_index, batch, self.index.values()))
                yield index_labels(pd.MultiIndex.from_arrays(levels) if levels[1:] else levels[0])

        return TypedTable(
            self.name,
            names,
            batches=lambda: read(fields),
            column=lambda j: (batch[0] for batch in read([fields[j]])),
            index=index if self.index else None,
            default_index=self.default_index,
            categorical={j for j, field in enumerate(fields) if field in self.categorical},
            notes=self.notes,
        )


def layout_of(name: str, files: Sequence[File], where: Where) -> Layout:
    """The layout that holds all the files. A column that a file lacks is missing in its rows."""
    schemas = [file.schema for file in files]
    columns = [[n for n in schema.names if n != _UNNAMED] for schema in schemas]
    members.joined_columns({f.whole.name: own for f, own in zip(files, columns, strict=True)})
    schema = _unified(name, files)
    recorded = _recorded(schemas)
    for key in dict.fromkeys(key for file in files for key in file.whole.partition):
        if key not in schema.names:
            whole = members.are_whole([file.whole.partition.get(key) for file in files])
            whole &= recorded.get(key, {}).get("pandas_type") != "unicode"
            schema = schema.append(pa.field(key, pa.int64() if whole else pa.string()))
    layout = _layout(name, schema, schemas, [file.whole.index for file in files], where)
    return replace(layout, notes=tuple(members.gained_remarks(columns)))


def _unified(name: str, files: Sequence[File]) -> Any:
    """The types that hold every file's values."""
    kinds: dict[str, set[Any]] = {}
    for field in (field for file in files for field in file.schema if field.type != pa.null()):
        kinds.setdefault(field.name, set()).add(field.type)

    def common(file: File, field: Any) -> Any:
        others, types = kinds.get(field.name, set()) - {field.type}, pa.types
        if types.is_dictionary(field.type) and not all(map(types.is_dictionary, others)):
            return field.with_type(field.type.value_type)
        if types.is_floating(field.type) and not all(map(_is_number, others)):
            cells = _stored_batches(file.whole, frozenset([field.name]), _BATCH, _BATCH)
            if all(batch[field.name].null_count == rows for batch, rows in cells):
                return field.with_type(pa.null())  # pandas stores a column of gaps as floats
        return field

    schemas = [file.schema for file in files]
    if any(len(types) > 1 for types in kinds.values()):
        schemas = [pa.schema(map(partial(common, f), f.schema), f.schema.metadata) for f in files]
    try:
        return pa.unify_schemas(schemas, promote_options="permissive")
    except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise InputError(f"The columns of {name} cannot be joined: {error}") from error


def _is_number(kind: Any) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))


def _layout(
    name: str,
    schema: Any,
    schemas: Sequence[Any],
    ranges: Sequence[pd.RangeIndex | None],
    where: Where,
) -> Layout:
    recorded = _recorded(schemas)
    levels = (level for each in schemas for level in _pandas(each, "index_columns"))
    stored = [level for level in levels if isinstance(level, str) and level in schema.names]
    index = {field: recorded[field]["name"] for field in stored}
    spans = [span for span in ranges if span is not None]
    spans = spans if len(spans) == len(ranges) else []
    # Files that each count from 0, or from where the one before ended, have the default index.
    starts = np.cumsum([0, *map(len, spans)])
    default = all(s.step == 1 and s.start in (0, at) for s, at in zip(spans, starts, strict=False))
    if not (index or default):
        label = None if spans[0].name is None else str(spans[0].name)
        index = {_UNNAMED if label is None or label in schema.names else label: label}
        schema = schema.append(pa.field(*index, pa.int64()))
    aliases = {"index": _UNNAMED} if _UNNAMED in index and "index" not in schema.names else {}
    where = tuple(c._replace(name=aliases.get(c.name, c.name)) for c in where)
    where = tuple(c for c in where if c.name in schema.names or not c.optional)
    for condition in where:
        if condition.name not in schema.names:
            raise unknown(name, "column", condition.name, schema.names)
    coded = {field for field, column in recorded.items() if column["pandas_type"] == "categorical"}
    return Layout(
        name, schema, index, default and bool(spans) and not where, frozenset(coded), where
    )


def _pandas(schema: Any, key: str) -> Sequence[Any]:
    found: Sequence[Any] = (schema.pandas_metadata or {}).get(key, ())
    return found


def _recorded(schemas: Sequence[Any]) -> dict[str, dict[str, Any]]:
    """What pandas recorded of each column in the first file that has it, by its field's name."""
    columns = (column for schema in reversed(schemas) for column in _pandas(schema, "columns"))
    return {column.get("field_name", column["name"]): column for column in columns}


def _range_index(schema: Any, rows: int) -> pd.RangeIndex | None:
    """The range that pandas recorded in place of an index, if it still fits the file's rows."""
    for level in _pandas(schema, "index_columns"):
        if isinstance(level, dict) and level["kind"] == "range":
            index = pd.RangeIndex(level["start"], level["stop"], level["step"], name=level["name"])
            return index if len(index) == rows else None
    return None
