"""The readers, and the choice of one for a path or an object.

A reader takes the input, its name and the `Request`, and returns an `Opened`. To add a format,
write its reader in a module here and list it in `_BY_SUFFIX`, `_BY_FIRST_LINES`, `_in_folder` or
`_BY_LIBRARY`. The readers of tables take all of an input's files at once. For the others, `stack`
joins what each file gives.
A reader's module is imported only when it is needed, since most need a large library.
"""

from __future__ import annotations

import os
import re
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from upath import UPath

from scalehsic.data.conditions import nothing_left
from scalehsic.data.deferred import Deferred
from scalehsic.data.identity import download, is_web, listing
from scalehsic.data.members import Member, expand, unfiltered
from scalehsic.data.request import Opened, Request
from scalehsic.data.source import Source
from scalehsic.errors import InputError, needs_extra, redact
from scalehsic.files import is_local, names_in

Reader = Callable[[Any, str, Request], Opened]

_TEXT, _PARQUET, _ZARR = "text.open_text", "parquet.open_parquet", "zarr.open_zarr"
_WORKBOOK, _TENX = "workbook.open_workbook", "tenx.open_folder"
_BY_SUFFIX = {
    **dict.fromkeys(("csv", "tsv", "txt", "tab", "dat", "data", ""), _TEXT),
    **dict.fromkeys(("parquet", "pq"), _PARQUET),
    **dict.fromkeys(("nc", "nc4", "cdf"), "netcdf.open_netcdf"),
    "zarr": _ZARR,
    "h5ad": "anndata.open_h5ad",
    "h5": "tenx.open_h5",
    "mtx": _TENX,
    "npy": "arrays.open_npy",
    **dict.fromkeys(("xlsx", "xlsm"), _WORKBOOK),
    **dict.fromkeys(("gct", "ascii", "table", "indices"), _TEXT),
}
# Publishers' layouts of text, by how a file starts.
_BY_FIRST_LINES = {
    r"#1\.[23]\s*\n\d+\t\d+": "expression.open_gct",
    r"!Series_": "expression.open_geo",
    r"\s*(\d{4}) +\d{4}\s*\n *\1[ -]": "noaa.open_years",
    r"(?is)(.{0,400}\n)? *(year +)?jan +feb +mar .{20,} dec\s*\n\s*\d{4}[ -]": "noaa.open_years",
    r"\s*(SEAS[ \xa0]+YR|YR +MON)[ \xa0]": "noaa.open_months",
}
_BY_LIBRARY = {
    "xarray": "fields.from_xarray",
    "netCDF4": "netcdf.from_netcdf",
    "anndata": "anndata.from_anndata",
    "zarr": "zarr.from_zarr",
    "pandas": "frames.from_pandas",
    "polars": "parquet.from_arrow",
    "pyarrow": "parquet.from_arrow",
    "scipy": "arrays.from_scipy",
    "dask": "arrays.from_dask",
    "h5py": "arrays.from_h5py",
}
_COMPRESSED = re.compile(r"\.(gz|bz2|xz)$")
_FEWEST_ROWS = 5  # that a list of categories could be meant to have
_EXTRAS = {"anndata": "anndata", "h5py": "anndata", "netCDF4": "netcdf", "s3fs": "s3"}


def open_object(data: Any, name: str, request: Request) -> Opened:
    """An object in memory, read by the reader for the library that it comes from."""
    if isinstance(data, Source):
        raise InputError(f"{data.name} is already open. Give all options in one open_data call.")
    libraries = {kind.__module__.partition(".")[0] for kind in type(data).__mro__}
    readers = (reader for library, reader in _BY_LIBRARY.items() if library in libraries)
    return _load(next(readers, "arrays.from_numpy"))(data, name, request)


def names_files(data: Any) -> bool:
    """Whether `data` is a path or a list of them. Another list of text holds categories."""
    if not isinstance(data, list | tuple):
        return isinstance(data, str | os.PathLike | UPath)

    def is_path(item: Any) -> bool:
        if not isinstance(item, str):
            return not isinstance(item, list | tuple) and names_files(item)
        known = bool(_suffix(item)) and _suffix(item) in _BY_SUFFIX
        return known or item.startswith("s3://") or os.path.isdir(item)  # noqa: PTH112 (never raises)

    if not (data and all(map(is_path, data))):
        return False
    # Labels repeat, and may well be the names of the files that their rows came from.
    return len(set(map(str, data))) == len(data) or len(data) < _FEWEST_ROWS


def open_path(given: Any, request: Request) -> Opened:
    """A file, folder, URL, glob or list, read by the reader for its kind."""
    items = given if (listed := isinstance(given, list | tuple)) else [given]
    name = redact(str(items[0])) + (f" and {len(items) - 1:,} more" if items[1:] else "")
    if name.startswith("s3://"):
        require("s3fs", name)
    try:
        found = expand(given)
        origin = "\n".join(str(m.path) if is_local(m.path) else m.name for m in found)
        found = unfiltered(found, [member.partition for member in found], request.where)
        if not found:
            raise nothing_left(name, request.where)
        # A server may allow no seeking.
        found = [m._replace(path=download(m.path)) if is_web(m.path) else m for m in found]
        source, request = _read(found, name, request, in_given_order=listed)
    except (OSError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"{name} cannot be read: {error}") from None
    if isinstance(source, Deferred):
        return Opened(Deferred(source.ingestion, origin), request)
    return Opened(source.described(origin=origin), request)


def _read(found: Sequence[Member], name: str, request: Request, in_given_order: bool) -> Opened:
    readers = {_reader_for(member.path, member.name): member.name for member in found}
    if len(readers) > 1:
        one, other, *_ = readers.values()
        raise InputError(f"{one} and {other} are of different kinds, so they cannot be joined.")
    (reader,) = readers
    if reader in (_TEXT, _PARQUET, _WORKBOOK):
        return _load(reader)(found, name, request)
    # An array has no column for a partition, and those conditions have chosen its files.
    where = (c for c in request.where if not all(c.name in member.partition for member in found))
    request = replace(request, where=tuple(where))
    parts = [_load(reader)(member.path, member.name, request) for member in found]
    if len(parts) == 1:
        return parts[0]
    from scalehsic.data.stack import stack

    if any(part.request != parts[0].request for part in parts) or parts[0].request.transpose:
        raise InputError(f"The files of {name} are not laid out alike, so they cannot be joined.")
    source = stack(name, [part.source for part in parts], by_time=not in_given_order)
    return Opened(source, parts[0].request)


def publishers_reader(lines: Sequence[str], request: Request) -> Reader | None:
    """The reader for text that starts with these lines, unless the user has given its layout."""
    if (request.sep, request.header, request.skip) != (None, None, None):
        return None
    start = "".join(line[:200].rstrip("\r\n") + "\n" for line in lines[:8])
    found = (reader for pattern, reader in _BY_FIRST_LINES.items() if re.match(pattern, start))
    return next(map(_load, found), None)


def require(module: str, name: str) -> ModuleType:
    """An optional package, or an error that says how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise needs_extra(f"Reading {name}", module, _EXTRAS[module]) from error


def on_disk(path: UPath) -> str:
    """The path of the file or of a local copy, for libraries that seek all over it."""
    return (path if is_local(path) else download(path)).path


def _load(reader: str) -> Reader:
    module, _, name = reader.partition(".")
    function: Reader = getattr(import_module(f"{__name__}.{module}"), name)
    return function


def _suffix(name: str) -> str:
    return Path(_COMPRESSED.sub("", name.lower().replace(".zarr.zip", ".zarr"))).suffix[1:]


def _reader_for(path: UPath, name: str) -> str:
    reader = _BY_SUFFIX.get(_suffix(path.name))
    if reader not in (_ZARR, _PARQUET) and path.is_dir():
        return _in_folder(path, name)
    if reader is None or (
        _COMPRESSED.search(path.name.lower()) and reader not in (_TEXT, _PARQUET, _TENX)
    ):
        raise InputError(
            f"{name} is not of a kind that scalehsic reads. Save it as .csv, .tsv (either may be "
            ".gz), .xlsx, .parquet, .npy, .nc, .h5ad or .zarr. GCT, GEO series matrices and 10x's "
            "folders and .h5 are read as they are published."
        )
    return reader


def _in_folder(path: UPath, name: str) -> str:
    if any((path / marker).exists() for marker in ("zarr.json", ".zarray", ".zgroup")):
        return _ZARR
    if any(_suffix(file) == "mtx" for file in names_in(path)):
        return _TENX
    if any(file.name.endswith(".parquet") for file in listing(path)):
        return _PARQUET
    raise InputError(
        f"{name} is a folder, but not of zarr, Parquet or 10x. Name one file in it, or several "
        f"with a glob such as '{name.rstrip('/')}/*.csv'."
    )
