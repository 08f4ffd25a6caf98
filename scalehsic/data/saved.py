"""Our own stored table: a zarr group, which plain xarray opens too.

It holds `values` (or a sparse table's arrays), the labels `row` and `column`, and a record in the
group's attributes. The record is written last, so a group that has one is complete.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import compress
from math import prod
from typing import Any, NotRequired, TypedDict

import numpy as np
from upath import UPath

from scalehsic.arrays import cut
from scalehsic.data.identity import digest, listing, stamp
from scalehsic.data.labels import RUN, Grid, Labels, Levels, Names, Text, as_text, follow_on
from scalehsic.data.positions import ALL, overlaps
from scalehsic.data.readers import Flattened, condensed, refuse_hollow, refuse_large_chunks
from scalehsic.data.source import Source, Table
from scalehsic.data.store import (
    ENDLESS,
    GrowingArray,
    create_array,
    open_array,
    resumable_array,
    tiles,
)
from scalehsic.data.work import Work
from scalehsic.errors import InputError, redact
from scalehsic.files import remove, remove_drafts, write_whole

FORMAT = 2  # the newest. A table is written in format 1 unless it has `long_levels`.
CHUNK = 2**18  # cells in a chunk, which is 2 MB as float64
DIMS = ("row", "column")
SCRATCH = "scratch"  # a folder that its writer may use, and is no part of the table
_LISTED = 2**14  # levels of one column that the record may list
_ANNOTATIONS = "annotations"


class LabelsRecord(TypedDict):
    """The fields of `Labels`. The labels are in the array `row`, and any dates in `period`."""

    timed: bool
    key: str
    name: str
    zoned: NotRequired[bool]
    is_index: NotRequired[bool]
    period_dates: NotRequired[bool]
    ends: NotRequired[list[float] | list[str]]  # the first and the last, if they are times


class GridRecord(TypedDict):
    """The fields of `Grid`. Its coordinates are in the arrays `grid_0`, `grid_1` and so on."""

    dims: Sequence[str]
    coords: Mapping[str, Sequence[str]]  # each coordinate's dimensions
    attrs: dict[str, dict[str, str]]
    whole: bool  # whether every cell is a column. If not, the array `cell` says which are.


class Record(TypedDict, total=False):
    """What the group's attributes say of a table. JSON spells the columns' positions as text."""

    format: int
    files: int  # the number of chunks that were written
    named: bool
    labels: LabelsRecord | None
    grid: GridRecord | None
    edges: list[int] | None  # of a sparse table's bands
    levels: Mapping[str, Sequence[str]]
    long_levels: Mapping[str, int]  # how many there are in the array `levels_3`, for column 3
    aside: Mapping[str, str]
    faults: Mapping[str, str]
    notes: Sequence[str]
    default_index: bool
    annotated: bool  # whether the group `annotations` holds another table, about the rows
    expression: bool
    units: Sequence[str]
    # For each run of rows that one task wrote, by a key for its content, the record of its labels.
    runs: Mapping[str, LabelsRecord | None]


def chunks_for(m: int, d: int, tallest: int = CHUNK) -> tuple[int, int]:
    """The chunks of an (m, d) table: about 2 MB, and as good for reading rows as columns."""
    height = _even(m, min(tallest, CHUNK // min(max(1, d), 16 if d <= 256 else 64)))
    return height, _even(d, CHUNK // height)


def _even(length: int, most: int) -> int:
    """The size, up to `most`, that splits `length` with the least padding."""
    return max(1, -(-length // max(1, -(-length // most))))


def column_chunks(width: int, budget: int) -> tuple[int, int]:
    """The chunks of a table that arrives a batch of rows at a time."""
    return chunks_for(ENDLESS, width, tallest=max(1, budget // (32 * width)))


def by_column() -> dict[str, Any]:
    """zarr's options for storing parsed values as they come: column-major and uncompressed.

    Transposing or compressing them would cost more than the parsing.
    """
    from zarr.codecs import TransposeCodec

    return {"compress": False, "filters": [TransposeCodec(order=(1, 0))], "dimension_names": DIMS}


def new_columns(path: UPath, shape: tuple[int, int], chunks: tuple[int, int]) -> None:
    create_array(path / "values", shape, np.float64, chunks, **by_column())


def save_source(source: Source, path: UPath, budget: int) -> Source:
    """Copy a source, with all that is known of it, and open the copy."""
    return save_sources([(source, path)], Work(budget))[0]


def save_sources(copies: Sequence[tuple[Source, UPath]], work: Work) -> list[Source]:
    """Copy each source to its path. The tiles of all that are dense make one pass."""
    targets, tasks, budget = list[tuple[Source, Any]](), [], work.budget
    for source, path in copies:
        refuse_large_chunks(source, budget)
        if source.sparse:
            continue
        # A row of our chunks is held whole, or nearly, lest the input's be decoded many times over.
        chunks = chunks_for(*source.shape, tallest=max(64, budget // (8 * source.chunks[1])))
        array = create_array(
            path / "values", source.shape, _dtype(source), chunks, dimension_names=DIMS
        )
        tasks += [
            (len(targets), tile) for tile in tiles(source.shape, source.chunks, chunks, budget)
        ]
        targets.append((source.described(labels=None, annotations=None), array))
    uniform = work.map("Ingesting", partial(_copy_tile, targets), tasks)
    # zarr reads as its fill value on a worker that cannot see the store, so these are read here.
    for task in compress(tasks, uniform if work.spread and tasks[1:] else ()):
        _copy_tile(targets, task)
    return [_finish_copy(source, path, work) for source, path in copies]


def _dtype(source: Source) -> Any:
    return np.float32 if np.can_cast(source.table.values.dtype, np.float32) else np.float64


def _copy_tile(
    targets: Sequence[tuple[Source, Any]], task: tuple[int, tuple[slice, slice]]
) -> bool:
    """Copy a tile, and return whether it has no two different values."""
    source, array = targets[task[0]]
    array[task[1]] = block = source.read(*task[1])
    return not np.fmin.reduce(block, axis=None) < np.fmax.reduce(block, axis=None)


def _finish_copy(source: Source, path: UPath, work: Work) -> Source:
    edges = None
    if source.sparse:
        from scalehsic.data.sparse import save_bands

        edges = save_bands(source, path, _dtype(source), work)
    if source.table.annotations is not None:
        _save_annotations(source, path / _ANNOTATIONS, work)
    known, labels, m = condensed(source, None), source.labels, source.shape[0]
    names = None if known.grid and len(known.grid.dims) > 1 else known.names
    # The dates of periods can only be loaded whole.
    spans = cut(m, max(1, m) if labels and labels.period_dates else 4 * RUN)
    parts = (labels.select(range(m)[span]) for span in spans if labels)
    copy = finish(path, source.name, names, parts, known, Record(edges=edges))
    return copy.described(origin=source.origin)


def _save_annotations(source: Source, path: UPath, work: Work) -> None:
    assert source.table.annotations is not None
    ingestion = vars(source.table.annotations()).get("ingestion")
    if ingestion and source.has_all_rows:
        ingestion.write(path, work)  # a long obs goes straight from its file
    elif source.annotations is not None:
        save_sources([(source.annotations, path)], work)


def new_values(path: UPath, shape: tuple[int, int], chunks: tuple[int, int]) -> Any:
    """The values of a table that a job's blocks are to write, before `finish`."""
    options: Any = {"compress": False, "dimension_names": DIMS}
    return resumable_array(path / "values", shape, "f8", chunks, **options)


def finish(
    path: UPath,
    name: str,
    names: Iterable[str] | None,
    labels: Iterable[Labels] = (),
    known: Table | None = None,
    written: Record | None = None,
) -> Source:
    """Complete a table whose values have been written to `path`, and open it.

    `labels` are those of consecutive runs of rows. The levels, grid and remarks are taken from
    `known`, and `written` is what the record must say of the way in which it was written.
    """
    known = known or Table(None)
    if names is not None:
        _write_small(path / "column", np.array(list(names), dtype=object), DIMS[1:])
    long = {j: levels for j, levels in known.levels.items() if len(levels) > _LISTED}
    for j, levels in long.items():
        _write_small(path / f"levels_{j}", np.array(list(levels), dtype=object), [f"level_{j}"])
    record = Record(
        named=names is not None,
        grid=_write_grid(path, known.grid) if known.grid else None,
        labels=write_labels(path, labels),
        levels={str(j): list(levels) for j, levels in known.levels.items() if j not in long},
        long_levels={str(j): len(levels) for j, levels in long.items()},
        aside={str(j): why for j, why in known.aside.items()},
        faults={str(j): fault for j, fault in known.faults.items()},
        notes=known.notes,
        default_index=known.default_index,
        annotated=record_of(path / _ANNOTATIONS) is not None,
        expression=known.expression,
        units=known.units,
    )
    seal(path, record | (written or {}))
    return open_saved(path, name)


def seal(path: UPath, record: Record) -> None:
    """Write the record, which marks the table as complete."""
    remove_drafts(path)
    version = FORMAT if record.get("long_levels") else 1
    attributes = {"scalehsic": record | Record(format=version, files=len(_chunk_sizes(path)))}
    group = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
    write_whole(path / "zarr.json", json.dumps(group).encode())


def is_whole(path: UPath) -> bool:
    """Whether there is a finished table at `path` that has lost none of its chunks."""
    record = record_of(path)
    return record is not None and len(_chunk_sizes(path)) >= record["files"]


def record_of(path: UPath) -> Record | None:
    """The record of the table at `path`, if it is one of ours and was finished."""
    try:
        group = json.loads((path / "zarr.json").read_bytes())
        record: Record = group["attributes"]["scalehsic"]
    except (OSError, ValueError, KeyError, TypeError):
        return None
    return record if isinstance(record, dict) else None


def open_saved(path: UPath, name: str | None = None) -> Source:
    """The table that we stored at `path`, read in place."""
    name, record = name or redact(str(path)), record_of(path)
    if record is None:
        raise InputError(f"{path} is missing, or was never finished. Make it again.")
    if record.get("format") not in range(1, FORMAT + 1):
        raise InputError(f"{path} has format {record.get('format')}: it needs a newer scalehsic.")
    sizes = _chunk_sizes(path)
    if len(sizes) < record["files"]:  # zarr would read a lost chunk as missing values
        raise InputError(f"{path} has lost some of its files. Delete it and make it again.")
    values: Any
    if edges := record.get("edges"):
        from scalehsic.data.sparse import Bands

        values = Bands(path, edges)
    else:
        array = open_array(path / "values")
        refuse_hollow(name, array.nbytes, partial(sum, sizes))
        values = Flattened(array, 0, array.chunks, name)
    grid = _read_grid(path, stored) if (stored := record.get("grid")) else None
    names = _read(path / "column").tolist() if record["named"] else None
    facts = {key for key, value in record.items() if value is True}
    labels = record.get("labels") or None
    long = {
        j: Levels(partial(_read, path / f"levels_{j}"), count)
        for j, count in record.get("long_levels", {}).items()
    }
    table = Table(
        values,
        Names(grid.spell, grid.cells) if grid and len(grid.dims) > 1 else names,
        {int(j): levels for j, levels in (*record.get("levels", {}).items(), *long.items())},
        labels=labels and _read_labels([path], [0, values.shape[0]], labels),
        grid=grid,
        sparse=bool(edges),
        identity=partial(stamp, path),
        origin=redact(str(path)),
        aside={int(j): why for j, why in record.get("aside", {}).items()},
        faults={int(j): fault for j, fault in record.get("faults", {}).items()},
        notes=tuple(record.get("notes", ())),
        default_index="default_index" in facts,
        annotations=partial(open_saved, path / _ANNOTATIONS, name)
        if "annotated" in facts
        else None,
        expression="expression" in facts,
        units=tuple(record.get("units", ())),
    )
    return Source(name, table)


def _chunk_sizes(path: UPath) -> list[int]:
    own = (file for file in listing(path) if not file.name.startswith(f"/{SCRATCH}/"))
    return [file.size for file in own if "/c/" in file.name]


def new_labels(path: UPath, m: int, chunk: int, whole: bool, periods: bool) -> None:
    """Create the arrays for labels that several tasks will write. `whole` ones are integers."""
    for name in ("row", "period")[: 1 + periods]:
        dtype = np.int64 if whole and name == "row" else str
        create_array(path / name, (m,), dtype, (chunk,), dimension_names=DIMS[:1])


def write_labels(
    path: UPath, parts: Iterable[Labels], start: int | None = None, whole: bool = True
) -> LabelsRecord | None:
    """Store the labels of consecutive runs of rows. Integers stay so, which is much faster.

    With a `start`, they go into the arrays from `new_labels`, from that row on.
    """
    arrays: dict[str, GrowingArray] = {}

    def append(name: str, values: Any) -> None:
        if name not in arrays and start is not None:
            arrays[name] = GrowingArray.at(path / name, start)
        elif name not in arrays:
            remove(path / name)  # an interrupted run may have begun it
            dtype = str if values.dtype == object else values.dtype
            arrays[name] = GrowingArray(path / name, dtype, (RUN,), dimension_names=DIMS[:1])
        arrays[name].append(values)

    content, records = hashlib.sha256(), []
    for part in parts:
        raw = isinstance(part.key, np.ndarray)
        values = part.key if whole and raw and part.key.dtype == np.int64 else part.load()
        if not len(values):
            continue
        if "row" in arrays and values.dtype == object and arrays["row"].dtype == np.int64:
            raise InputError(
                f"The row labels {part.name!r} have gaps. Fill them, or name another index."
            )
        whole = whole and values.dtype != object
        content.update(values.tobytes() if whole else "\0".join([*values, ""]).encode())
        append("row", values)
        if part.period_dates:
            append("period", part.period_dates())
        record = LabelsRecord(
            timed=part.timed,
            key="",
            name=part.name,
            zoned=part.zoned,
            is_index=part.is_index,
            period_dates=part.period_dates is not None,
        )
        if part.timed:
            record["ends"] = (part.key if raw and part.key.dtype.kind in "iuf" else values)[
                [0, -1]
            ].tolist()
        records.append(record)
    for array in arrays.values():
        array.close()
    joined = joined_record(records)
    return joined and joined | {"key": content.hexdigest()}


def joined_record(runs: Sequence[LabelsRecord | None]) -> LabelsRecord | None:
    """The record of the labels of consecutive runs of rows, from those of each run."""
    records = [record for record in runs if record]
    if not records:
        return None
    joined = records[0] | {"key": digest([record["key"] for record in records])}
    ends = [np.array(record["ends"], object) for record in records if record["timed"]]
    joined["timed"] = len(ends) == len(records) and (len(ends) == 1 or follow_on(ends))
    joined["ends"] = [ends[0][0], ends[-1][-1]] if joined["timed"] else []
    return joined


def joined_labels(paths: Sequence[UPath], heights: Sequence[int]) -> Labels | None:
    """The labels of stored tables that lie one below another, not yet loaded."""
    records = [(record_of(path) or {}).get("labels") for path in paths]
    if (record := joined_record(records)) is None:
        return None
    record["period_dates"] = all(each and each["period_dates"] for each in records)
    return _read_labels(paths, np.cumsum([0, *heights]).tolist(), record)


def _read_labels(paths: Sequence[UPath], edges: Sequence[int], record: LabelsRecord) -> Labels:
    run = partial(_read_text, paths, edges, "row")
    return Labels(
        partial(run, ALL),
        record["timed"],
        record["key"],
        record["name"],
        record.get("zoned", False),
        record.get("is_index", False),
        partial(_read_text, paths, edges, "period", ALL) if record.get("period_dates") else None,
        run,
    )


def _read_text(paths: Sequence[UPath], edges: Sequence[int], name: str, rows: slice) -> Text:
    parts = (open_array(paths[k] / name)[span] for k, span in overlaps(edges, rows))
    texts = (as_text(part) if part.dtype.kind == "i" else part.astype(object) for part in parts)
    return np.concatenate([np.empty(0, object), *texts])


def _write_small(path: UPath, values: Any, dims: Iterable[str]) -> None:
    numeric = values.dtype.kind in "iuf"
    values = values if numeric else as_text(values.ravel()).reshape(values.shape)
    dtype, names = values.dtype if numeric else str, list(dims)
    # A resumed job may find the array there already.
    array = create_array(
        path, values.shape, dtype, values.shape, dimension_names=names, overwrite=True
    )
    array[...] = values


def _read(path: UPath) -> Any:
    values = open_array(path)[...]
    return values if values.dtype.kind in "iuf" else values.astype(object)


def _write_grid(path: UPath, grid: Grid) -> GridRecord:
    # Arrays are numbered, because a coordinate's name need not be a safe path.
    coords = {dim: ((dim,), grid.coords[dim]) for dim in grid.dims} | grid.auxiliary
    for number, (dims, values) in enumerate(coords.values()):
        _write_small(path / f"grid_{number}", values, [f"grid_{grid.dims.index(d)}" for d in dims])
    whole = isinstance(grid.cells, range) and len(grid.cells) == prod(grid.shape)
    if not whole:
        _write_small(path / "cell", np.asarray(grid.cells), DIMS[1:])
    spans = {name: dims for name, (dims, _) in coords.items()}
    return {"dims": grid.dims, "coords": spans, "attrs": grid.attrs, "whole": whole}


def _read_grid(path: UPath, record: GridRecord) -> Grid:
    found = {
        name: (tuple(dims), _read(path / f"grid_{number}"))
        for number, (name, dims) in enumerate(record["coords"].items())
    }
    coords = {dim: found.pop(dim)[1] for dim in record["dims"]}
    size = prod(len(values) for values in coords.values())
    cells = range(size) if record["whole"] else _read(path / "cell")
    return Grid(tuple(record["dims"]), coords, record["attrs"], cells, found)
