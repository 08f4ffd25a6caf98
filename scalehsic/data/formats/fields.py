"""Arrays with named dimensions: xarray objects, and what NetCDF and zarr are opened as."""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from math import prod
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray
from upath import UPath

from scalehsic.data import deferred
from scalehsic.data.deferred import settle
from scalehsic.data.filters import filtered
from scalehsic.data.formats import open_object
from scalehsic.data.identity import stamp
from scalehsic.data.labels import Grid, Labels, Names, Text, as_text, distinct, is_time_name
from scalehsic.data.readers import Flattened, Stacked, as_numpy
from scalehsic.data.request import Opened, Request
from scalehsic.data.source import Source, Table
from scalehsic.errors import InputError, unknown

Variables = Mapping[Any, xr.Variable]
Folders = Mapping[Hashable, UPath]  # where each variable lies, in a store that is read in place

_PEEK = 2000  # rows at each end whose order decides whether a long time axis is in order


def from_xarray(data: Any, name: str, request: Request) -> Opened:
    request.allow(name, "an xarray object", "variable", "sample_dim")
    if not isinstance(data, xr.DataTree | xr.Dataset | xr.DataArray | xr.Variable):
        raise request.not_data(name, data)
    if isinstance(data, xr.DataTree):
        group, _, variable = (request.variable or "").rpartition("/")
        if group and f"/{group.strip('/')}" not in data.groups:
            raise unknown(name, "group", group, data.groups)
        data, request = data[group or "."].to_dataset(), replace(request, variable=variable or None)
    if isinstance(data, xr.Dataset):
        source, request = from_dataset(data, name, request, {})
    else:
        array = data if isinstance(data, xr.DataArray) else xr.DataArray(data)
        source, request = _from_array(array, array.coords.variables, name, request, {})
    return Opened(settle(source), request)


def as_dataset(own: Variables, ancestors: Iterable[Variables], unpack: bool) -> xr.Dataset:
    """The variables of a file's group as a lazy dataset, whose coordinates are not yet decoded.

    `ancestors` are the groups above it, nearest first, from which it inherits coordinates.
    `unpack` applies CF's fill values and scale factors, if the file's library has not.
    """
    variables = dict(own)
    sizes = {dim: n for variable in own.values() for dim, n in variable.sizes.items()}
    named = [str(variable.attrs.get("coordinates", "")).split() for variable in own.values()]
    wanted = {*sizes, *(key for keys in named for key in keys)}
    for above in ancestors:
        found = wanted.intersection(above).difference(variables)
        for key in {*found, *(_bounds_name(above[key]) for key in found)}.intersection(above):
            if all(sizes.get(dim, n) == n for dim, n in above[key].sizes.items()):
                variables.setdefault(key, above[key])
    timed = {
        key: holds_times(v.dims, v.attrs) and key not in wanted for key, v in variables.items()
    }
    # decode_cf would index, and so load, every dimension's coordinate.
    with warnings.catch_warnings(action="ignore"):  # about variables that we may never read
        decoded, _, coords = xr.conventions.decode_cf_variables(
            variables,
            {},
            mask_and_scale=unpack,
            decode_times=timed,
            decode_timedelta=timed,
            decode_coords="all",
        )
    coords |= {key for key, variable in decoded.items() if key in variable.dims or key not in own}
    return xr.Dataset(
        {key: variable for key, variable in decoded.items() if key not in coords},
        xr.Coordinates({key: decoded[key] for key in decoded if key in coords}, indexes={}),
    )


def holds_times(dims: Sequence[Hashable], attrs: Mapping[Any, Any]) -> bool:
    """Whether a variable is a column of dates or durations, as xarray stores those of pandas."""
    dates = " since " in str(attrs.get("units")) and attrs.get("calendar") == "proleptic_gregorian"
    return len(dims) == 1 and (dates or str(attrs.get("dtype")).startswith("timedelta64"))


def chosen_variables(dataset: xr.Dataset, name: str, request: Request) -> list[Hashable]:
    """The variable that the request asks for, or several that are to be columns side by side."""
    named = [str(column) for column in request.columns or ()]
    if request.variable is None and named and all(column in dataset for column in named):
        return list(named)
    bounds = set(map(_bounds_name, dataset.variables.values()))
    fields = [
        key
        for key, array in dataset.data_vars.items()
        if array.ndim and key not in bounds and not str(key).endswith(("_bnds", "_bounds"))
    ]
    along = {dataset[key].dims for key in fields}
    if request.variable is None and len(fields) > 1 and [len(dims) for dims in along] == [1]:
        return fields
    if request.variable is None and len(fields) != 1:
        choices = ", ".join(f"{key!r} {dataset[key].dims}" for key in fields[:20]) or "none"
        raise InputError(
            f"{name} has {len(fields)} data variables: {choices}. "
            "Choose one with variable (--variable, or FILE:NAME)."
        )
    if request.variable is not None and request.variable not in dataset.variables:
        raise unknown(name, "variable", request.variable, fields)
    return [request.variable or fields[0]]


def from_dataset(dataset: xr.Dataset, name: str, request: Request, folders: Folders) -> Opened:
    """The variable that the request asks for, with a row for each step of one dimension."""
    keys = chosen_variables(dataset, name, request)
    if len(keys) > 1:
        return _side_by_side(dataset, name, keys, request, folders)
    if request.variable is None and request.columns == (keys[0],):
        request = replace(request, columns=None)
    return _from_array(dataset[keys[0]], dataset.variables, name, request, folders)


def _from_array(
    array: xr.DataArray, beside: Variables, name: str, request: Request, folders: Folders
) -> Opened:
    """Rows along the sample dimensions, with every other dimension flattened into columns."""
    if {"_FillValue", "missing_value"} & array.attrs.keys() and array.variable._in_memory:
        array = array.copy(data=_unpacked(array.variable))
    dims = _sample_dims(array, name, request)
    others = [other for other in array.dims if other not in dims]
    labels = _labels(array, beside, dims[-1], folders)
    facts = _ensemble(array, dims) if dims[1:] else {"labels": labels}
    request, where = replace(request, transpose=False), request.where
    if array.dtype.kind not in "iufb":
        cells = array.transpose(*dims, ...).to_numpy()  # text or dates, read as a frame's are
        cells = cells.reshape(-1, *cells.shape[len(dims) :])
        values = cells if others else pd.Series(cells, name=array.name)
        asked = Request(categorical=request.categorical, missing=request.missing)
        source = open_object(values, name, asked).source
        return Opened(source.described(**facts, default_index=False), request)

    grid = _grid(array, others)
    names: Sequence[str] | None = None
    if not others:
        names = [name if array.name is None else str(array.name)]
    elif len(others) > 1:
        names = Names(grid.spell, grid.cells)
    elif others[0] in array.coords:
        names = distinct(as_text(grid.coords[grid.dims[0]]))
    reader = _reader(array, dims, name)
    if array.variable._in_memory:
        reader = array.transpose(*dims, ...).to_numpy().reshape(reader.shape)
    used = [array.name, *array.coords, *map(_bounds_name, array.coords.variables.values())]
    identity = None if array.variable._in_memory else _identity(folders, used, dims)
    units = f", in {array.attrs['units']}" if array.attrs.get("units") else ""
    note = (
        f"{array.name or name} is read with a row for each {' and '.join(map(str, dims))}{units}."
    )
    table = Table(reader, names, **facts, identity=identity, notes=(note,) if others else ())
    source = Source(name, replace(table, grid=grid if others else None))
    if where and request.index is None:  # now, so that only what is kept is ever copied
        source, request = filtered(source, where), replace(request, where=())
    placed = len(others) > 1 or any(array[key].dtype.kind == "f" for key in grid.attrs)
    return Opened(source if placed else source.described(grid=None), request)


def _unpacked(variable: xr.Variable) -> NDArray[Any]:
    """The values of a variable that was opened without CF decoding, or NaN where they are fills."""
    fills = [
        variable.attrs[key] for key in ("_FillValue", "missing_value") if key in variable.attrs
    ]
    values = variable.to_numpy()
    marks = np.hstack(fills).astype(values.dtype if values.dtype.kind == "f" else object)
    return as_numpy(np.ma.array(values, mask=np.isin(values, marks)))


def _reader(array: xr.DataArray, dims: Sequence[Hashable], name: str) -> Any:
    stored = array.encoding.get("chunks") or array.encoding.get("chunksizes")
    chunks = getattr(array.chunks and array.data, "chunksize", stored)
    chunks = chunks if chunks and len(chunks) == array.ndim else None
    return Flattened(array.variable, array.get_axis_num(dims), chunks, name)


def _identity(
    folders: Folders, used: Iterable[Hashable], dims: Sequence[Hashable]
) -> Callable[[], str] | None:
    found = [folders[key] for key in used if key in folders]
    return partial(_stamps, found, " ".join(map(str, dims))) if folders else None


def _stamps(folders: Iterable[UPath], dims: str) -> str:
    return " ".join([*map(stamp, sorted(folders)), dims])


def _side_by_side(
    dataset: xr.Dataset, name: str, keys: list[Hashable], request: Request, folders: Folders
) -> Opened:
    """Variables along one dimension, such as climate indices, as the columns of a table."""
    arrays, along = [dataset[key] for key in keys], {dataset[key].dims for key in keys}
    if len(along) > 1 or len(dims := along.pop()) != 1:
        raise InputError(f"{name}: only variables along one shared dimension can be its columns.")
    labels = _labels(arrays[0], dataset.variables, dims[0], folders)
    large = len(arrays) * arrays[0].size > deferred.SMALL
    if large and all(a.dtype.kind in "iufb" and not a.variable._in_memory for a in arrays):
        values = Stacked([_reader(array, dims, name) for array in arrays], axis=1)
        identity = _identity(folders, [*keys, *dims], dims)
        return Opened(
            Source(name, Table(values, distinct(keys), labels=labels, identity=identity)), request
        )
    frame = pd.DataFrame({key: dataset[key].to_numpy() for key in keys})
    source, rest = open_object(frame, name, replace(request, sample_dim=None, where=()))
    source = source.described(labels=labels or source.labels, default_index=False)
    return Opened(source, replace(rest, where=request.where))


def _ensemble(array: xr.DataArray, dims: Sequence[Hashable]) -> dict[str, Any]:
    """The labels, as "r1, 2001-01-01", and the annotations of rows that span several dimensions.

    All but the last dimension name a row's unit, if the last is time.
    """
    names, texts = list(map(str, dims)), [_as_labels(array[dim].variable) for dim in dims]
    codes = np.indices(list(map(len, texts)), np.float32).reshape(len(dims), -1).T
    table = Table(codes, names, {j: text.tolist() for j, text in enumerate(texts)})
    return {
        "labels": Labels.of(np.array(list(map(", ".join, product(*texts))), object)),
        "annotations": partial(Source, str(array.name), table),
        "units": tuple(names[:-1]) if _is_time(array, dims[-1]) else (),
    }


def _is_time(array: xr.DataArray, dim: Any) -> bool:
    if is_time_name(str(dim)) or dim not in array.coords:
        return is_time_name(str(dim))
    coord = array.coords[dim].variable
    dated = coord.dtype.kind == "M" or isinstance(array.indexes.get(dim), xr.CFTimeIndex)
    return dated or coord.attrs.get("axis") == "T" or " since " in str(coord.attrs.get("units"))


def _sample_dims(array: xr.DataArray, name: str, request: Request) -> list[Hashable]:
    """The dimensions that were asked for, or else the lone time dimension, or the first of two.

    Time comes last, so that each member of an ensemble is a run of rows in order.
    """
    dims = list(array.dims)
    for dim in request.sample_dim or ():
        if dim not in dims:
            raise unknown(name, "dimension", dim, dims)
    times = [dim for dim in dims if _is_time(array, dim)]
    if not dims or (request.sample_dim is None and len(times) != 1 and len(dims) > 2):
        raise InputError(
            f"{name} has dimensions {tuple(dims)}. "
            "Say which one holds the samples with sample_dim (--sample-dim)."
        )
    chosen = list(dict.fromkeys(request.sample_dim or (times if len(times) == 1 else dims[:1])))
    if not request.transpose:
        return sorted(chosen, key=times.__contains__)
    if len(dims) != 2 or chosen[1:]:
        raise InputError(f"{name} has dimensions {tuple(dims)}: give sample_dim, not transpose.")
    return [dims[1 - dims.index(chosen[0])]]


def _labels(
    array: xr.DataArray, beside: Variables, dim: Hashable, folders: Folders
) -> Labels | None:
    """The coordinate of `dim` as labels. A long one that is read in place is not yet loaded."""
    if dim not in array.coords:
        return None
    coord, times = array.coords[dim].variable, _is_time(array, dim)
    if getattr(coord.dtype, "tz", None):
        from scalehsic.data.formats.typed import index_labels

        return index_labels(array.coords[dim].to_index())
    if dim not in folders or len(coord) <= 2 * _PEEK:
        labels = Labels.of(_decoded(coord), dim, times)
    else:
        ends = np.concatenate([coord[:_PEEK].to_numpy(), coord[-_PEEK:].to_numpy()])
        timed = Labels.of(ends, dim, times).timed
        labels = Labels(partial(_as_labels, coord), timed, stamp(folders[dim]), str(dim))
    bounds = beside.get(_bounds_name(coord))
    instants = f"{dim}: point" in str(array.attrs.get("cell_methods"))
    if not times or instants or bounds is None or bounds.shape != (len(coord), 2) or not len(coord):
        return labels
    bounds = bounds.copy(deep=False)
    bounds.attrs = coord.attrs | bounds.attrs  # CF lets bounds go without units and calendar
    start, end = as_text(np.sort(_decoded(bounds[-1])))
    if start == end or end != _as_labels(coord[-1:])[0]:
        return labels
    bounds = bounds if folders else bounds.load()
    return replace(labels, period_dates=partial(_midpoints, bounds))


def _bounds_name(coord: xr.Variable) -> str:
    return str(coord.attrs.get("bounds") or coord.encoding.get("bounds"))


def _midpoints(bounds: xr.Variable) -> Text:
    start, end = _decoded(bounds).T
    return as_text(start + (end - start) / 2)


def _as_labels(coord: xr.Variable) -> Text:
    return as_text(_decoded(coord))


def _decoded(coord: xr.Variable) -> NDArray[Any]:
    """A coordinate's values, as dates of its own calendar where its units say so."""
    coord = coord.to_base_variable().copy(deep=False)
    units = str(coord.attrs.get("units"))
    if counted := re.match(r"(month|year)s? since (\d{1,4})(?:-(\d\d?))?(?:-(\d\d?))?", units):
        # Months of 30 days keep each value in its own month, whatever the calendar.
        unit, year, month, day = counted.groups("1")
        months = np.round(coord.to_numpy().astype(float) * (12 if unit == "year" else 1), 2)
        days = 30 * (12 * (int(year) - 2000) + int(month) - 1 + months) + min(int(day), 30) - 1
        attrs = {"units": "days since 2000-01-01", "calendar": "360_day"}
        coord = xr.Variable(coord.dims, days.round(1), attrs)
    try:
        with warnings.catch_warnings(action="ignore"):  # that dates before 1678 need cftime
            return xr.coders.CFDatetimeCoder().decode(coord).to_numpy()
    except ValueError:  # the units name no date, but the numbers still label rows
        return coord.to_numpy()


def _grid(array: xr.DataArray, dims: list[Hashable]) -> Grid:
    """The grid of the dimensions `dims`, with every coordinate that lies along them."""
    over = {
        str(key): coord.variable
        for key, coord in array.coords.items()
        if coord.ndim and set(coord.dims) <= set(dims)
    }
    coords = {
        str(dim): _decoded(over[str(dim)]) if str(dim) in over else np.arange(array.sizes[dim])
        for dim in dims
    }
    auxiliary = {
        key: (tuple(map(str, coord.dims)), coord.to_numpy())
        for key, coord in over.items()
        if key not in coords and coord.dtype.kind in "iuf"
    }
    attrs = {
        key: {
            label: str(coord.attrs[label])
            for label in ("units", "standard_name", "long_name")
            if label in coord.attrs and " since " not in str(coord.attrs[label])
        }
        for key, coord in over.items()
    }
    cells = range(prod(array.sizes[dim] for dim in dims))
    return Grid(tuple(coords), coords, attrs, cells, auxiliary)
