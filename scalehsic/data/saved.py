"""Our own stored table: a zarr group, which plain xarray opens too.

It holds `values` (or a sparse table's arrays), the labels `row` and `column`, and a record in the
group's attributes. The record is written last, so a group that has one is complete.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Mapping
from functools import partial
from math import prod
from typing import Any

import numpy as np
from upath import UPath

from scalehsic.arrays import pack
from scalehsic.data.identity import listing, stamp
from scalehsic.data.labels import Grid, Labels, Names, Text, as_text
from scalehsic.data.readers import Flattened
from scalehsic.data.source import Source, Table
from scalehsic.data.store import (
    Growing,
    create_array,
    open_array,
    resumable_array,
    retile,
)
from scalehsic.errors import InputError, redact
from scalehsic.files import remove_drafts

FORMAT = 1
CHUNK = 2**18  # cells
DIMS = ("row", "column")


def chunks_for(m: int, d: int, tallest: int = CHUNK) -> tuple[int, int]:
    """Chunks of about 2 MB that serve blocks of rows and blocks of columns alike."""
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

        entries = min(max(1, budget // 64), 2**25)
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

    labels, grid = source.labels, source.grid
    return finish(
        path,
        source.name,
        names=None if table.names is None or (grid and len(grid.dims) > 1) else source.columns,
        labels=labels and write_labels(path, [labels.load()], labels.timed, labels.name),
        grid=grid and _write_grid(path, grid),
        edges=edges,
        levels={j: list(levels) for j, levels in moved(table.levels).items()},
        aside=moved(table.aside),
        faults=moved(table.faults),
        notes=table.notes,
    ).described(origin=source.origin)


def new_values(path: UPath, shape: tuple[int, int], chunks: tuple[int, int]) -> Any:
    """The values of a table that a job's blocks are to write, before `finish`."""
    options: Any = {"compress": False, "dimension_names": DIMS}
    return resumable_array(path / "values", shape, "f8", chunks, **options)


def write_labels(path: UPath, parts: Iterable[Text], timed: bool, name: str) -> dict[str, Any]:
    digest = hashlib.sha256()
    array = Growing(path / "row", str, (2**16,), dimension_names=DIMS[:1])
    for part in parts:
        digest.update("\0".join([*part, ""]).encode())
        array.append(part)
    array.close()
    return {"timed": timed, "key": digest.hexdigest(), "name": name}


def finish(path: UPath, name: str, names: Iterable[str] | None, **record: Any) -> Source:
    """Add the names and the record to arrays already written, and open the whole."""
    if names is not None:
        _write_small(path / "column", np.array(list(names), dtype=object), DIMS[1:])
    remove_drafts(path)  # before the files are counted
    record |= {"format": FORMAT, "named": names is not None, "files": _count_files(path)}
    group = {"zarr_format": 3, "node_type": "group", "attributes": {"scalehsic": record}}
    (path / "zarr.json").write_text(json.dumps(group))
    return open_saved(path, name)


def record_of(path: UPath) -> dict[str, Any] | None:
    """The record of the table at `path`, if it is one of ours and was finished."""
    try:
        record: dict[str, Any] = json.loads((path / "zarr.json").read_bytes())["attributes"]
        return dict(record["scalehsic"])
    except (OSError, ValueError, KeyError, TypeError):
        return None


def open_saved(path: UPath, name: str | None = None) -> Source:
    name, record = name or redact(str(path)), record_of(path)
    if record is None:
        raise InputError(f"{path} is missing, or was never finished. Make it again.")
    if record.get("format") != FORMAT:
        raise InputError(f"{path} has format {record.get('format')}: it needs a newer scalehsic.")
    if _count_files(path) < record["files"]:  # zarr would read a lost chunk as missing values
        raise InputError(f"{path} has lost some of its files. Delete it and make it again.")
    values: Any
    if record.get("edges"):
        from scalehsic.data.sparse import Bands

        values = Bands(path, record["edges"])
    else:
        array = open_array(path / "values")
        values = Flattened(array, 0, array.chunks, name)
    grid = _read_grid(path, record["grid"]) if record.get("grid") else None
    names = _read(path / "column").tolist() if record["named"] else None
    levels, aside, faults = (
        {int(j): value for j, value in record.get(key, {}).items()}
        for key in ("levels", "aside", "faults")
    )
    labels = record.get("labels")
    table = Table(
        values,
        Names(grid.spell, grid.cells) if grid and len(grid.dims) > 1 else names,
        levels,
        labels=Labels(partial(_read, path / "row"), **labels) if labels else None,
        grid=grid,
        sparse=bool(record.get("edges")),
        identity=partial(stamp, path),
        origin=redact(str(path)),
        aside=aside,
        faults=faults,
        notes=tuple(record.get("notes", ())),
    )
    return Source(name, table)


def _count_files(path: UPath) -> int:
    return sum("/c/" in name for name, _, _ in listing(path))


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


def _write_grid(path: UPath, grid: Grid) -> dict[str, Any]:
    # Arrays are numbered, because a coordinate's name need not be a safe path.
    coords = {dim: ((dim,), grid.coords[dim]) for dim in grid.dims} | grid.auxiliary
    for number, (dims, values) in enumerate(coords.values()):
        _write_small(path / f"grid_{number}", values, [f"grid_{grid.dims.index(d)}" for d in dims])
    whole = isinstance(grid.cells, range) and len(grid.cells) == prod(grid.shape)
    if not whole:
        _write_small(path / "cell", np.asarray(grid.cells), DIMS[1:])
    spans = {name: dims for name, (dims, _) in coords.items()}
    return {"dims": grid.dims, "coords": spans, "attrs": grid.attrs, "whole": whole}


def _read_grid(path: UPath, record: dict[str, Any]) -> Grid:
    found = {
        name: (tuple(dims), _read(path / f"grid_{number}"))
        for number, (name, dims) in enumerate(record["coords"].items())
    }
    coords = {dim: found.pop(dim)[1] for dim in record["dims"]}
    size = prod(len(values) for values in coords.values())
    cells = range(size) if record["whole"] else _read(path / "cell")
    return Grid(tuple(record["dims"]), coords, record["attrs"], cells, found)
