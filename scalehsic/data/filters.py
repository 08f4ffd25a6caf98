"""The rows of a source, and the region of its grid, that meet the conditions of `where`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import numpy as np
import pyarrow as pa

from scalehsic.arrays import Mask, cut
from scalehsic.data.conditions import Condition, Where, nothing_left
from scalehsic.data.labels import DATES, LABELS, Grid, as_text
from scalehsic.data.positions import as_indexer
from scalehsic.data.source import Source
from scalehsic.data.where import meets
from scalehsic.errors import InputError, unknown

_ROWS = 2**18  # that are tested at a time


def filtered(source: Source, where: Where) -> Source:
    """A view of what meets every condition. It may have no rows."""
    grid = source.table.grid
    regional = tuple(c for c in where if grid and c.name in {*grid.dims, *grid.auxiliary})
    if regional:
        source = _region(source, regional)
    if len(regional) == len(where):
        return source
    kept = np.ones(source.shape[0], bool)
    for condition in sorted(set(where) - set(regional), key=str):
        if cells := _cells(source, condition):
            for rows in cut(len(kept), _ROWS):
                kept[rows] &= meets(cells(rows), condition)
    return source.select(kept)


def _cells(source: Source, condition: Condition) -> Callable[[slice], Any] | None:
    """A function that gives some rows of the column that a condition names, as an Arrow array."""
    table, labels, name = source.table, source.labels, condition.name
    names = [] if table.grid else list(table.names or map(str, range(table.values.shape[1])))
    if labels and name == (labels.name or "index"):
        # A day is the local one, and that of the middle of a mean's interval.
        if labels.period_dates and not any("T" in text for text in condition.given):
            return partial(_texts, labels.period_dates().__getitem__)
        return partial(_texts, labels.read)
    about = None if name in names else source.annotations
    if about is not None and name in about.columns:
        return _cells(about, condition)
    if name not in names and condition.optional:
        return None
    if name not in names:
        own = [*([labels.name or "index"] if labels else ()), *(about.columns if about else ())]
        known = [*table.grid.dims, *table.grid.auxiliary] if table.grid else names
        raise unknown(source.name, "column", name, dict.fromkeys([*own, *known]))
    j = names.index(name)
    if j in table.faults and j not in table.levels:
        raise InputError(table.faults[j])
    column = source.widened().select(columns=[j])

    def cells(rows: slice) -> Any:
        values = pa.array(column.read(rows)[:, 0], from_pandas=True)
        if j in table.levels:
            return pa.DictionaryArray.from_arrays(values.cast("int32"), list(table.levels[j]))
        if table.aside.get(j) in (DATES, LABELS):  # which are held as days since 1970
            return pa.array((column.read(rows)[:, 0] * 86_400e3).round().astype("M8[ms]"))
        return values.cast("float32") if table.values.dtype == np.float32 else values

    return cells


def _texts(read: Callable[[slice], Any], rows: slice) -> Any:
    return pa.array(read(rows), pa.string())


def _region(source: Source, where: Where) -> Source:
    """The cells that meet the conditions, on the smallest grid that holds them."""
    grid = source.table.grid
    assert grid is not None
    inside = np.ones(grid.shape, bool)
    for condition in where:
        dims, values = grid.auxiliary.get(condition.name) or (
            (condition.name,),
            grid.coords[condition.name],
        )
        found = _on_axis(values.ravel(), condition, grid).reshape(values.shape)
        found = found.transpose([dims.index(dim) for dim in grid.dims if dim in dims])
        inside &= found.reshape(
            [n if d in dims else 1 for d, n in zip(grid.dims, grid.shape, strict=True)]
        )
    columns = inside.ravel()[as_indexer(grid.cells)][as_indexer(source.positions)]
    if not columns.any():
        raise nothing_left(source.name, where)
    return source.described(grid=_cropped(grid, inside)).select(columns=columns)


def _on_axis(values: Any, condition: Condition, grid: Grid) -> Mask:
    if values.dtype.kind not in "iuf":
        return meets(pa.array(as_text(values), pa.string()), condition)
    units = grid.attrs.get(condition.name, {}).get("units", "")
    if not (units.endswith("east") or condition.name.lower() in ("lon", "longitude")):
        return meets(pa.array(values), condition)
    # A longitude is the same a whole turn later, and a range may cross the grid's seam.
    found = meets(pa.array(values), condition)
    if condition.low is None or condition.high is None:
        if not condition.values:
            return found
    elif float(condition.low) > float(condition.high):
        condition = condition._replace(high=str(float(condition.high) + 360))
    turns = [meets(pa.array(values.astype(float) + turn), condition) for turn in (-360, 0, 360)]
    return np.asarray(found | np.any(turns, axis=0))


def _cropped(grid: Grid, inside: Mask) -> Grid:
    """The grid without the lines that have no cell `inside`. Their cells' positions become -1."""
    axes = range(inside.ndim)
    lines = {
        dim: inside.any(axis=tuple(other for other in axes if other != axis))
        for axis, dim in enumerate(grid.dims)
    }
    places = np.full(grid.shape, -1)
    shape = [int(line.sum()) for line in lines.values()]
    places[np.ix_(*lines.values())] = np.arange(prod(shape)).reshape(shape)
    return replace(
        grid,
        coords={dim: grid.coords[dim][line] for dim, line in lines.items()},
        cells=places.ravel()[as_indexer(grid.cells)],
        auxiliary={
            name: (dims, values[np.ix_(*(lines[dim] for dim in dims))])
            for name, (dims, values) in grid.auxiliary.items()
        },
    )
