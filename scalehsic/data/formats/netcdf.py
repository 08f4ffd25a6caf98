"""NetCDF files and open netCDF4 objects. The netCDF4 library decides what is missing."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from upath import UPath
from xarray.core import indexing

from scalehsic.data.deferred import settle
from scalehsic.data.formats import on_disk, require
from scalehsic.data.formats.fields import (
    Variables,
    as_dataset,
    chosen_variables,
    from_dataset,
    holds_times,
)
from scalehsic.data.identity import digest, stamp
from scalehsic.data.readers import as_numpy, refuse_hollow
from scalehsic.data.request import Opened, Request
from scalehsic.data.source import EXACT
from scalehsic.data.work import Changed
from scalehsic.errors import InputError, unknown

_LIBRARY = threading.RLock()  # netCDF-C must not be called from two threads at once
_READ_AHEAD = 2**20  # bytes. The library reads less than this far past the end of a header.


def open_netcdf(path: UPath, name: str, request: Request) -> Opened:
    library, file = require("netCDF4", name), Path(on_disk(path))
    with _LIBRARY, library.Dataset(file) as root:
        if root.data_model.startswith("NETCDF3") and _is_cut_short(file):
            raise InputError(f"{name} is cut short. Copy or download it again.")
        return _from_group(root, name, request, UPath(file), stamp(path))


def from_netcdf(data: Any, name: str, request: Request) -> Opened:
    """An open dataset, group or variable."""
    if hasattr(type(data), "group"):
        data, request = data.group(), replace(request, variable=data.name)
    return _from_group(data, name, request, None, None)


def _from_group(
    group: Any, name: str, request: Request, path: UPath | None, key: str | None
) -> Opened:
    """A variable in or below `group`. If we opened it, it is the root of the file at `path`."""
    request.allow(name, "a NetCDF file", "variable", "sample_dim")
    *steps, variable = (request.variable or "").lstrip("/").split("/")
    for step in steps:
        if step not in group.groups:
            raise unknown(name, "group", step, group.groups)
        group = group.groups[step]
    request = replace(request, variable=variable or None)
    file = _File(path, name, stamp(path)) if path else None
    own, *above = (_variables(each, file) for each in _with_ancestors(group))
    dataset = as_dataset(own, above, unpack=False)
    chosen = chosen_variables(dataset, name, request)
    if path is not None:
        refuse_hollow(name, sum(dataset[k].nbytes for k in chosen), lambda: path.stat().st_size)
        key = digest(key, steps, chosen, request.sample_dim, request.transpose)
    source, request = from_dataset(dataset, name, request, {})
    return Opened(settle(source, key), request)


def _with_ancestors(group: Any) -> Iterator[Any]:
    while group is not None:
        yield group
        group = group.parent


class _File(NamedTuple):
    """A file that is opened for each read, so that workers can read it and users can replace it."""

    path: UPath
    name: str
    stamp: str


def _variables(group: Any, file: _File | None) -> Variables:
    """A group's variables, not yet read. Without a `file`, the user keeps the group open."""
    found = {}
    for key, variable in group.variables.items():
        values, chunks = _Values(variable, file), variable.chunking()
        found[key] = xr.Variable(
            variable.dimensions[: len(values.shape)],
            indexing.LazilyIndexedArray(values),
            {k: variable.getncattr(k) for k in variable.ncattrs() if k != "_Encoding"},  # decoded
            {"chunks": chunks} if isinstance(chunks, list) else {},
        )
    return found


class _Values(xr.backends.BackendArray):
    """A netCDF4 variable as a lazy array for xarray: unpacked, and NaN where it is masked."""

    def __init__(self, variable: Any, file: _File | None) -> None:
        self.file, self.shape, self.strings = file, variable.shape, variable.dtype is str
        self.variable: Any = f"{variable.group().path}/{variable.name}" if file else variable
        stored = np.dtype(object if variable.dtype is str else variable.dtype)
        factors = [getattr(variable, key, None) for key in ("scale_factor", "add_offset")]
        packing = [np.asarray(factor).dtype for factor in factors if factor is not None]
        self.characters = stored == "S1" and len(self.shape) > 1
        self.masked = stored.kind in "iuf" and variable.dimensions != (variable.name,)
        if self.masked and stored.kind in "iu" and stored.itemsize == 8 and variable.size:
            # Nanoseconds and other huge integers would lose their last digits as floats.
            first = variable[(0,) * len(self.shape)]
            huge = not np.ma.is_masked(first) and abs(int(first)) > EXACT
            self.masked = not (huge or holds_times(variable.dimensions, variable.__dict__))
        self.dtype = (
            np.result_type(stored, np.float32, *packing) if self.masked or packing else stored
        )
        if self.characters:
            self.shape, self.dtype = self.shape[:-1], np.dtype(object)

    def __getitem__(self, key: Any) -> Any:
        basic = indexing.IndexingSupport.BASIC
        return indexing.explicit_indexing_adapter(key, self.shape, basic, self._read)

    def _read(self, key: tuple[slice | int, ...]) -> NDArray[Any]:
        from netCDF4 import Dataset, chartostring

        with _LIBRARY, warnings.catch_warnings(action="ignore"):  # about an attribute's type
            if self.file is None:
                values = self.variable[key]
            elif stamp(self.file.path) != self.file.stamp:
                raise Changed.file(self.file.name)
            else:
                # If the user has the file open too, reading strings through a second handle and
                # then closing it makes the library crash at the next opening. Mapping is safe.
                path = self.file.path.path
                memory = np.memmap(path, mode="r").data if self.strings else None
                with Dataset("mapped" if self.strings else path, memory=memory) as root:
                    values = root[self.variable][key]
        if self.characters and np.asarray(values).dtype.kind == "S":
            values = chartostring(np.ma.filled(values, b""))
        return np.asarray(as_numpy(values) if self.masked else values, self.dtype)


def _is_cut_short(file: Path) -> bool:
    """Whether a classic file ends before its last values, which the library would read as zeros.

    Reading from memory, it raises an error instead. But it cannot open a small file from there,
    so that is padded in two ways, to see whether the padding shows in the values.
    """
    from netCDF4 import Dataset

    def last_values(memory: Any) -> list[bytes]:
        with Dataset(file.name, memory=memory) as root:
            root.set_auto_maskandscale(False)
            root.set_auto_chartostring(False)
            return [v[(-1,) * v.ndim].tobytes() for v in root.variables.values() if v.size]

    try:
        if file.stat().st_size > _READ_AHEAD:
            last_values(np.memmap(file, mode="r"))
            return False
        low, high = (last_values(file.read_bytes() + pad * _READ_AHEAD) for pad in (b"\0", b"\xff"))
    except (RuntimeError, OSError):
        return True
    return low != high
