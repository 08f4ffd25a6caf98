"""Our own stored table: a zarr group, which plain xarray opens too.

It holds `values` (or a sparse table's arrays), the labels `row` and `column`, and a record in the
group's attributes. The record is written last, so a group that has one is complete.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any, NotRequired, TypedDict

import numpy as np
from upath import UPath

from scalehsic.arrays import pack
from scalehsic.data.deferred import refuse_hollow
from scalehsic.data.identity import listing, stamp
from scalehsic.data.labels import Grid, Labels, Names, Text, as_text, follow_on
from scalehsic.data.readers import Flattened
from scalehsic.data.source import Source, Table
from scalehsic.data.store import (
    GrowingArray,
    create_array,
    open_array,
    resumable_array,
    retile,
)
from scalehsic.errors import InputError, redact
from scalehsic.files import remove, remove_drafts

FORMAT = 1
CHUNK = 2**18  # cells in a chunk, which is 2 MB as float64
DIMS = ("row", "column")
_ANNOTATIONS = "annotations"
_LABELS_CHUNK = 2**16  # labels, which is about 1 MB of text
_BYTES_AN_ENTRY = 64  # for a sparse entry, with its copies while it is sorted by column
_BAND_ENTRIES = 2**25  # the most in one band of a sparse table, however large the budget


class LabelsRecord(TypedDict):
    """The fields of `Labels`. The labels are in the array `row`, and any dates in `period`."""

    timed: bool
    key: str
    name: str
    zoned: NotRequired[bool]
    is_index: NotRequired[bool]
    period_dates: NotRequired[bool]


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
    aside: Mapping[str, str]
    faults: Mapping[str, str]
    notes: Sequence[str]
    default_index: bool
    annotated: bool  # whether the group `annotations` holds another table, about the rows
    expression: bool


def chunks_for(m: int, d: int, tallest: int = CHUNK) -> tuple[int, int]:
    """The chunks of an (m, d) table: about 2 MB, and as good for reading rows as columns."""
    height = _even(m, min(tallest, CHUNK // min(max(1, d), 16 if d <= 256 else 64)))
    return height, _even(d, CHUNK // height)


def _even(length: int, most: int) -> int:
    """The size, up to `most`, that splits `length` with the least padding."""
    return max(1, -(-length // max(1, -(-length // most))))


def save_source(source: Source, path: UPath, budget: int) -> Source:
    """Copy a source, with all that is known of it, and open the copy."""
    table, values = source.table, source.table.values
    dtype = np.float32 if np.can_cast(values.dtype, np.float32) else np.float64
    edges = None
    if source.sparse:
        from scalehsic.data.sparse import Compressed, write_bands

        entries = min(max(1, budget // _BYTES_AN_ENTRY), _BAND_ENTRIES)
        if isinstance(values, Compressed):
            bands = values.bands(entries)
        else:
            bands = [(source.read_sparse(columns=s) for s in pack(source.nonzeros(), entries))]
        edges = write_bands(path, bands, dtype)
    else:
        # A row of our chunks is held whole, or nearly, lest the input's be decoded many times over.
        chunks = chunks_for(*source.shape, tallest=max(64, budget // (8 * source.chunks[1])))
        target = create_array(path / "values", source.shape, dtype, chunks, dimension_names=DIMS)
        retile(source, target, budget)

    def moved(entries: Mapping[int, Any]) -> dict[int, Any]:
        found = np.flatnonzero(np.isin(source.positions, list(entries))) if entries else ()
        return {int(j): entries[int(source.positions[j])] for j in found}

    if source.annotations is not None:
        save_source(source.annotations, path / _ANNOTATIONS, budget)
    labels, grid = source.labels, source.grid
    names = None if table.names is None or (grid and len(grid.dims) > 1) else source.columns
    levels, aside, faults = map(moved, (table.levels, table.aside, table.faults))
    aside = {} if table.picked else aside  # lest a column that was picked be set aside again
    known = replace(table, levels=levels, aside=aside, faults=faults, grid=grid)
    copy = finish(path, source.name, names, [labels] if labels else [], known, edges)
    return copy.described(origin=source.origin)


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
    edges: list[int] | None = None,
) -> Source:
    """Complete a table whose values have been written to `path`, and open it.

    `labels` are those of consecutive runs of rows. The levels, grid and remarks are taken from
    `known`, and `edges` are what `write_bands` returned for a sparse table.
    """
    known = known or Table(None)
    if names is not None:
        _write_small(path / "column", np.array(list(names), dtype=object), DIMS[1:])
    record = Record(
        format=FORMAT,
        named=names is not None,
        labels=_write_labels(path, labels),
        grid=_write_grid(path, known.grid) if known.grid else None,
        edges=edges,
        levels={str(j): list(levels) for j, levels in known.levels.items()},
        aside={str(j): why for j, why in known.aside.items()},
        faults={str(j): fault for j, fault in known.faults.items()},
        notes=known.notes,
        default_index=known.default_index,
        annotated=record_of(path / _ANNOTATIONS) is not None,
        expression=known.expression,
    )
    remove_drafts(path)
    record["files"] = len(_chunk_sizes(path))
    group = {"zarr_format": 3, "node_type": "group", "attributes": {"scalehsic": record}}
    (path / "zarr.json").write_text(json.dumps(group))
    return open_saved(path, name)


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
    if record.get("format") != FORMAT:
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
    table = Table(
        values,
        Names(grid.spell, grid.cells) if grid and len(grid.dims) > 1 else names,
        {int(j): levels for j, levels in record.get("levels", {}).items()},
        labels=_read_labels(path, labels) if (labels := record.get("labels")) else None,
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
    )
    return Source(name, table)


def _chunk_sizes(path: UPath) -> list[int]:
    return [file.size for file in listing(path) if "/c/" in file.name]


def _write_labels(path: UPath, parts: Iterable[Labels]) -> LabelsRecord | None:
    """Store the labels of consecutive runs of rows. Integers stay so, which is much faster."""
    digest, ends, timed = hashlib.sha256(), [], True
    arrays: dict[str, GrowingArray] = {}

    def append(name: str, values: Any) -> None:
        if name not in arrays:
            remove(path / name)  # an interrupted run may have begun it
            dtype = str if values.dtype == object else values.dtype
            dims = DIMS[:1]
            arrays[name] = GrowingArray(path / name, dtype, (_LABELS_CHUNK,), dimension_names=dims)
        arrays[name].append(values)

    for part in parts:
        raw = isinstance(part.key, np.ndarray)
        values = part.key if raw and part.key.dtype == np.int64 else part.load()
        spelled = "\0".join([*values, ""]).encode() if values.dtype == object else values.tobytes()
        digest.update(spelled)
        append("row", values)
        if part.period_dates:
            append("period", part.period_dates())
        timed &= part.timed
        ends += [part.key[[0, -1]]] if raw and timed and len(values) else []
    for array in arrays.values():
        array.close()
    if not arrays:
        return None
    return LabelsRecord(
        timed=timed and (len(ends) < 2 or follow_on(ends)),
        key=digest.hexdigest(),
        name=part.name,
        zoned=part.zoned,
        is_index=part.is_index,
        period_dates="period" in arrays,
    )


def _read_labels(path: UPath, record: LabelsRecord) -> Labels:
    return Labels(
        partial(_read_text, path / "row"),
        record["timed"],
        record["key"],
        record["name"],
        record.get("zoned", False),
        record.get("is_index", False),
        partial(_read_text, path / "period") if record.get("period_dates") else None,
    )


def _read_text(path: UPath) -> Text:
    values: Text = _read(path)
    return values if values.dtype == object else as_text(values)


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
