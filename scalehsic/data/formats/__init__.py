"""The readers, and the choice of one for a path or an object.

A reader takes the input, its name and the `Request`, and returns an `Opened`. To add a format,
write its reader in a module here and list it in `_BY_SUFFIX`, `_in_folder` or `_BY_LIBRARY`.
A reader's module is imported only when it is needed, since most need a large library.
"""

from __future__ import annotations

import re
import zipfile
from collections.abc import Callable
from difflib import get_close_matches
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from upath import UPath

from scalehsic.data.deferred import Deferred
from scalehsic.data.identity import download, is_web, listing
from scalehsic.data.request import Opened, Request
from scalehsic.data.source import Source
from scalehsic.errors import InputError, redact
from scalehsic.files import is_local

Reader = Callable[[Any, str, Request], Opened]

_TEXT, _PARQUET, _ZARR = "text.open_text", "parquet.open_parquet", "zarr.open_zarr"
_BY_SUFFIX = {
    **dict.fromkeys(("csv", "tsv", "txt", "tab", "dat", "data", ""), _TEXT),
    **dict.fromkeys(("parquet", "pq"), _PARQUET),
    **dict.fromkeys(("nc", "nc4", "cdf"), "netcdf.open_netcdf"),
    "zarr": _ZARR,
    "h5ad": "anndata.open_h5ad",
    "npy": "arrays.open_npy",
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
}
_EXTRAS = {"anndata": "anndata", "h5py": "anndata", "netCDF4": "netcdf", "s3fs": "s3"}


def open_object(data: Any, name: str, request: Request) -> Opened:
    """An object in memory, read by the reader for the library that it comes from."""
    if isinstance(data, Source):
        raise InputError(f"{data.name} is already open. Give all options in one open_data call.")
    libraries = {kind.__module__.partition(".")[0] for kind in type(data).__mro__}
    readers = (reader for library, reader in _BY_LIBRARY.items() if library in libraries)
    return _load(next(readers, "arrays.from_numpy"))(data, name, request)


def open_path(given: Any, request: Request) -> Opened:
    """A file, folder or URL, read by the reader for its kind."""
    name = redact(str(given))
    if name.startswith("s3://"):
        require("s3fs", name)
    try:
        path = UPath(given)
    except ValueError as error:
        raise InputError(f"{name} cannot be opened: {error}") from None
    path = UPath(Path(path.path).expanduser().absolute()) if is_local(path) else path
    origin = str(path) if is_local(path) else name
    try:
        path.fs.invalidate_cache()
        path = download(path) if is_web(path) else path  # a server may allow no seeking
        if not name or not path.exists():
            raise InputError(f"{name or 'An empty path'} does not exist.{_nearby(path)}")
        source, request = _load(_reader_for(path, name))(path, name, request)
    except (OSError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"{name} cannot be read: {error}") from None
    if isinstance(source, Deferred):
        return Opened(Deferred(name, source.key, source.copy, origin), request)
    return Opened(source.described(origin=origin), request)


def require(module: str, name: str) -> ModuleType:
    """An optional package, or an error that says how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            f"Reading {name} needs {module}. "
            f"Run pip install '.[{_EXTRAS[module]}]' in the scalehsic folder."
        ) from error


def on_disk(path: UPath) -> str:
    """The path of the file or of a local copy, for libraries that seek all over it."""
    return (path if is_local(path) else download(path)).path


def _load(reader: str) -> Reader:
    module, _, name = reader.partition(".")
    function: Reader = getattr(import_module(f"{__name__}.{module}"), name)
    return function


def _reader_for(path: UPath, name: str) -> str:
    lowered = path.name.lower().replace(".zarr.zip", ".zarr")
    stem, compressed = re.subn(r"\.(gz|bz2|xz)$", "", lowered)
    reader = _BY_SUFFIX.get(Path(stem).suffix[1:])
    if reader not in (_ZARR, _PARQUET) and path.is_dir():
        return _in_folder(path, name)
    if reader is None or (compressed and reader not in (_TEXT, _PARQUET)):
        raise InputError(
            f"{name} is not of a kind that scalehsic reads. Save it as .csv, .tsv (either may be "
            ".gz), .parquet, .npy, .nc, .h5ad or .zarr."
        )
    return reader


def _in_folder(path: UPath, name: str) -> str:
    if any((path / marker).exists() for marker in ("zarr.json", ".zarray", ".zgroup")):
        return _ZARR
    if any(file.name.endswith(".parquet") for file in listing(path)):
        return _PARQUET
    raise InputError(f"{name} is a folder, but not of zarr or Parquet. Name one file in it.")


def _nearby(path: UPath) -> str:
    known = path.parent.iterdir() if is_local(path) and path.parent.is_dir() else []
    near = get_close_matches(path.name, [other.name for other in known], 1, 0.8)
    return f" Did you mean {near[0]}?" if near else ""
