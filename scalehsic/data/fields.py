"""xarray objects, NetCDF files and zarr groups as sources."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import numpy as np
import xarray as xr

from scalehsic.data.labels import Grid, Labels, Names, Text, as_text, distinct, is_clock
from scalehsic.data.readers import Flattened
from scalehsic.data.request import Request, unknown
from scalehsic.data.source import Source, Table
from scalehsic.errors import InputError

_NETCDF_FILL = 9.969209968386869e36  # marks unwritten floats where no fill value is declared
_PACKING = ("scale_factor", "add_offset", "_FillValue", "missing_value")
_PEEK = 2000  # rows at each end whose order decides whether a long time axis is in order


def open_dataset(store: Any, name: str, **options: Any) -> xr.Dataset:
    """A lazy dataset with CF packing and missing values decoded. Times wait until needed."""
    try:
        with warnings.catch_warnings(action="ignore"):  # about variables that we may never read
            raw = xr.open_dataset(
                store, decode_cf=False, cache=False, create_default_indexes=False, **options
            )
            for variable in raw.data_vars.values():
                declared = {"_FillValue", "missing_value"} & set(variable.attrs)
                if options["engine"] != "zarr" and variable.dtype.kind == "f" and not declared:
                    variable.attrs["_FillValue"] = variable.dtype.type(_NETCDF_FILL)
            # decode_cf would index, and so load, every dimension's coordinate.
            variables, attrs, coords = xr.conventions.decode_cf_variables(
                raw.variables,
                raw.attrs,
                decode_times=False,
                decode_timedelta=False,
                decode_coords="all",
            )
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"{name} cannot be read as a labelled dataset: {error}") from error
    coords |= set(raw.coords)
    return xr.Dataset(
        {key: value for key, value in variables.items() if key not in coords},
        xr.Coordinates({key: variables[key] for key in coords}, indexes={}),
        attrs,
    )


def lone_array(array: Any, dims: tuple[str, ...]) -> xr.Dataset:
    """A zarr array with named dimensions that belongs to no group, decoded as if it did."""
    from xarray.backends.zarr import ZarrArrayWrapper
    from xarray.core.indexing import LazilyIndexedArray

    attrs = {
        key: array.attrs[key] for key in _PACKING if isinstance(array.attrs.get(key), int | float)
    }
    lazy = LazilyIndexedArray(ZarrArrayWrapper(array))  # type: ignore[no-untyped-call]
    return xr.decode_cf(
        xr.Dataset({"values": xr.Variable(dims, lazy, attrs, {"chunks": array.chunks})})
    )


def from_dataset(
    dataset: xr.Dataset, name: str, request: Request, identity: Callable[[], str] | None = None
) -> tuple[Source, Request]:
    """The variable asked for, and what is left of the request."""
    named = [str(column) for column in request.columns or ()]
    if request.variable is None and named and all(column in dataset for column in named):
        if len(named) > 1:
            return _side_by_side(dataset, name, named), request
        request = replace(request, variable=named[0], columns=None)
    fields = [
        key for key, array in dataset.data_vars.items() if array.ndim and not _is_bounds(array)
    ]
    if request.variable is None and len(fields) != 1:
        choices = ", ".join(f"{key!r} {dataset[key].dims}" for key in fields[:20]) or "none"
        raise InputError(
            f"{name} has {len(fields)} data variables: {choices}. "
            "Choose one with variable (--variable, or FILE:NAME)."
        )
    variable = request.variable or fields[0]
    if variable not in dataset.variables:
        raise unknown(name, "variable", variable, fields)
    return from_array(dataset[variable], name, request, identity), replace(request, transpose=False)


def from_array(
    array: xr.DataArray, name: str, request: Request, identity: Callable[[], str] | None = None
) -> Source:
    """Rows along the sample dimension, with every other dimension flattened into columns."""
    dim = _sample_dim(array, name, request)
    others = [other for other in array.dims if other != dim]
    labels = _labels(array, dim, identity)
    if array.dtype.kind not in "iufb":
        from scalehsic.data.arrays import from_numpy

        values = array.transpose(dim, ...).to_numpy()
        return from_numpy(values, name).described(labels=labels)

    grid, names = _grid(array, others), None
    if not others:
        names = [name if array.name is None else str(array.name)]
    elif len(others) > 1:
        names = Names(grid.spell, grid.cells)  # type: ignore[assignment]
    elif others[0] in array.coords:
        names = distinct(as_text(grid.coords[grid.dims[0]]))
    placed = len(others) > 1 or any(array[key].dtype.kind == "f" for key in grid.attrs)
    # A file's own chunks, or for a contiguous one, whole slabs along its first dimension.
    stored = array.encoding.get("chunks") or array.encoding.get("chunksizes")
    chunks = getattr(array.chunks and array.data, "chunksize", stored)
    if chunks is None or len(chunks) != array.ndim:
        chunks = (1, *array.shape[1:])
    reader: Any = Flattened(array.variable, array.dims.index(dim), chunks, name)
    if array.variable._in_memory:
        reader, identity = array.transpose(dim, ...).to_numpy().reshape(reader.shape), None
    note = f"{array.name or name} is read with a row for each {dim}."
    table = Table(reader, names, labels=labels, grid=grid if placed else None, notes=(note,))
    choice = f"{array.name} {dim}"
    return Source(name, replace(table, identity=identity and partial(_both, identity, choice)))


def _both(identity: Callable[[], str], choice: str) -> str:
    return f"{identity()} {choice}"


def _is_bounds(array: xr.DataArray) -> bool:
    return str(array.name).endswith(("_bnds", "_bounds"))


def _side_by_side(dataset: xr.Dataset, name: str, variables: list[str]) -> Source:
    from scalehsic.data.frames import from_frame

    dims = {dataset[variable].dims for variable in variables}
    if len(dims) > 1 or len(shared := dims.pop()) != 1:
        raise InputError(f"{name}: only variables along one shared dimension can be its columns.")
    frame = dataset[variables].reset_coords(drop=True).to_dataframe().reset_index(drop=True)
    labels = _labels(dataset[variables[0]], shared[0], None)
    return from_frame(frame, name).described(labels=labels)


def _is_time(array: xr.DataArray, dim: Any) -> bool:
    if is_clock(str(dim)) or dim not in array.coords:
        return is_clock(str(dim))
    coord = array.coords[dim].variable
    dated = coord.dtype.kind == "M" or isinstance(array.indexes.get(dim), xr.CFTimeIndex)
    return dated or coord.attrs.get("axis") == "T" or " since " in str(coord.attrs.get("units"))


def _sample_dim(array: xr.DataArray, name: str, request: Request) -> Any:
    dims = list(array.dims)
    if request.sample_dim is not None and request.sample_dim not in dims:
        raise unknown(name, "dimension", request.sample_dim, dims)
    times = [dim for dim in dims if _is_time(array, dim)]
    if not dims or (request.sample_dim is None and len(times) != 1 and len(dims) > 2):
        raise InputError(
            f"{name} has dimensions {tuple(dims)}. "
            "Say which one holds the samples with sample_dim (--sample-dim)."
        )
    dim = request.sample_dim or (times[0] if len(times) == 1 else dims[0])
    if not request.transpose:
        return dim
    if len(dims) != 2:
        raise InputError(f"{name} has dimensions {tuple(dims)}: give sample_dim, not transpose.")
    return dims[1 - dims.index(dim)]


def _labels(array: xr.DataArray, dim: Any, identity: Callable[[], str] | None) -> Labels | None:
    if dim not in array.coords:
        return None
    coord, clock = array.coords[dim].variable, _is_time(array, dim)
    if identity is None or len(coord) <= 2 * _PEEK:
        return Labels.of(_decoded(coord), dim, clock)
    ends = np.concatenate([coord[:_PEEK].to_numpy(), coord[-_PEEK:].to_numpy()])
    timed = Labels.of(ends, dim, clock).timed
    return Labels(partial(_as_labels, coord), timed, f"{identity()} {dim}", str(dim))


def _as_labels(coord: xr.Variable) -> Text:
    return as_text(_decoded(coord))


def _decoded(coord: xr.Variable) -> Any:
    """A coordinate's values, as dates of its own calendar where its units say so."""
    coord = coord.to_base_variable().copy()
    units = str(coord.attrs.get("units"))
    if units.startswith("months since") and "360" in str(coord.attrs.get("calendar", "360")):
        coord.attrs["calendar"] = "360_day"  # the only calendar in which a month is a unit
    try:
        with warnings.catch_warnings(action="ignore"):  # that dates before 1678 need cftime
            return xr.coders.CFDatetimeCoder().decode(coord).to_numpy()
    except ValueError:  # units such as "years since" name no date; the numbers still label rows
        return coord.to_numpy()


def _grid(array: xr.DataArray, dims: list[Any]) -> Grid:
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
