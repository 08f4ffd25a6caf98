"""Opening a path or URL with the reader for its kind."""

from __future__ import annotations

import re
import zipfile
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from upath import UPath

from scalehsic.data.arrays import check_layout
from scalehsic.data.deferred import Deferred, settle
from scalehsic.data.identity import download, is_web, stamp
from scalehsic.data.readers import Flattened, NpyFile
from scalehsic.data.request import Request
from scalehsic.data.saved import open_saved, record_of
from scalehsic.data.source import Source, Table
from scalehsic.data.store import location
from scalehsic.errors import InputError, redact
from scalehsic.files import is_local

Opened = tuple[Source, Request]  # the whole input, and what is left of the request

_EXTRAS = {"anndata": "anndata", "h5py": "anndata", "netCDF4": "netcdf", "s3fs": "s3"}


def require(module: str, name: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            f"Reading {name} needs {module}. "
            f"Run pip install '.[{_EXTRAS[module]}]' in the scalehsic folder."
        ) from error


def open_path(given: Any, request: Request) -> Opened:
    name = redact(str(given))
    if str(given).startswith("s3://"):
        require("s3fs", name)
    try:
        path = UPath(given)
    except ValueError as error:
        raise InputError(f"{name} cannot be opened: {error}") from error
    path = UPath(Path(path.path).expanduser().absolute()) if is_local(path) else path
    try:
        path.fs.invalidate_cache()
        readable = download(path) if is_web(path) else path  # a server may allow no seeking
        if not name or not readable.exists():
            raise InputError(f"{name or 'An empty path'} does not exist.{_nearby(path)}")
        source, request = _reader(readable, name)(readable, name, request)
    except (OSError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"{name} cannot be read: {str(error).replace(str(given), name)}") from None
    origin = str(path) if is_local(path) else name
    if isinstance(source, Deferred):
        return Deferred(name, source.key, source.copy, origin), request
    return source.described(origin=origin), request


def _nearby(path: UPath) -> str:
    from difflib import get_close_matches

    known = path.parent.iterdir() if is_local(path) and path.parent.is_dir() else []
    near = get_close_matches(path.name, [other.name for other in known], 1, 0.8)
    return f" Did you mean {near[0]}?" if near else ""


def _reader(path: UPath, name: str) -> Any:
    lowered = path.name.lower()
    suffix = re.sub(r"\.(gz|bz2|xz)$", "", lowered).rpartition(".")[2]
    if lowered.endswith((".zarr", ".zarr.zip")):
        return _zarr
    if suffix in ("parquet", "pq"):
        return _parquet
    if path.is_dir():
        if any((path / marker).exists() for marker in ("zarr.json", ".zarray", ".zgroup")):
            return _zarr
        if next(iter(path.rglob("*.parquet")), None):
            return _parquet
        raise InputError(f"{name} is a folder, but not of zarr or Parquet. Name one file in it.")
    if suffix in ("csv", "tsv", "txt", "tab", "dat", "data") or "." not in lowered:
        return _text
    readers = {"npy": _npy, "nc": _netcdf, "nc4": _netcdf, "cdf": _netcdf, "h5ad": _h5ad}
    if lowered.rpartition(".")[2] not in readers:
        raise InputError(
            f"{name} is not of a kind that scalehsic reads. Save it as .csv, .tsv (either may be "
            ".gz), .parquet, .npy, .nc, .h5ad or .zarr."
        )
    return readers[suffix]


def _local(path: UPath) -> str:
    """The path of a local copy, for the libraries that seek all over a file."""
    return (path if is_local(path) else download(path)).path


def _text(path: UPath, name: str, request: Request) -> Opened:
    from scalehsic.data.text import open_text

    request.allow(name, "a text table", "sep", "decimal", "header", "skip")
    return open_text(path, name, request), request


def _parquet(path: UPath, name: str, request: Request) -> Opened:
    from scalehsic.data.parquet import open_parquet

    request.allow(name, "a Parquet table")
    return open_parquet(path, name, request), request


def _npy(path: UPath, name: str, request: Request) -> Opened:
    request.allow(name, "a plain array")
    try:
        array = NpyFile(_local(path))
    except ValueError as error:
        raise InputError(f"{name} is not a whole .npy array of numbers: {error}") from error
    check_layout(array, name)
    chunks = (*array.shape[:-1], 1) if array.fortran else (1, *array.shape[1:])
    source, request = _plain(array, chunks, name, request, partial(stamp, path))
    downloaded = "://" in name  # to where workers on other machines cannot read it
    return settle(source, source.fingerprint()) if downloaded else source, request


def _plain(array: Any, chunks: Any, name: str, request: Request, identity: Any) -> Opened:
    axis = int(request.transpose and len(array.shape) == 2)
    identity = identity and partial(_identity, identity, axis)
    table = Table(Flattened(array, axis, chunks, name), identity=identity)
    return Source(name, table), replace(request, transpose=request.transpose and not axis)


def _identity(stamp: Any, axis: int) -> str:
    return f"{stamp()}{axis}"


def _netcdf(path: UPath, name: str, request: Request) -> Opened:
    from scalehsic.data.fields import from_dataset, open_dataset

    require("netCDF4", name)
    request.allow(name, "a NetCDF file", "variable", "sample_dim")
    group, _, variable = (request.variable or "").rpartition("/")
    dataset = open_dataset(_local(path), name, engine="netcdf4", group=group or None)
    with path.open("rb") as file:
        classic = file.read(3) == b"CDF"  # whose library reads zeros past the end of the file
    stored = (v.size * v.encoding["dtype"].itemsize for v in dataset.variables.values())
    if classic and path.stat().st_size < sum(stored):
        raise InputError(f"{name} is cut short. Copy or download it again.")
    source, rest = from_dataset(dataset, name, replace(request, variable=variable or None))
    choice = (group, rest.variable, rest.sample_dim, request.transpose)
    return source if source.in_memory else settle(source, stamp(path, choice)), rest


def _h5ad(path: UPath, name: str, request: Request) -> Opened:
    root = require("h5py", name).File(_local(path), "r", locking=False)
    return _cells(root, name, request, stamp(path, request.variable, request.layer))


def _cells(root: Any, name: str, request: Request, key: str | None) -> Opened:
    from scalehsic.data.cells import from_cells

    require("anndata", name)
    source, request = from_cells(root, name, request)
    return source if source.in_memory else settle(source, key), request


def _zarr(path: UPath, name: str, request: Request) -> Opened:
    import zarr

    if record_of(path) is not None:
        request.allow(name, "an ingested table")
        return open_saved(path, name), request
    inner = ""
    if path.name.lower().endswith(".zip"):
        store: Any = zarr.storage.ZipStore(_local(path), mode="r")
    elif path.suffix != ".zarr" and any(
        (path.parent / n).exists() for n in ("zarr.json", ".zgroup")
    ):
        store, inner = location(path.parent, read_only=True), path.name  # its group decodes it
    else:
        store = location(path, read_only=True)
    try:
        # Consolidated metadata goes stale after an append.
        node = zarr.open(store, mode="r", path=inner, use_consolidated=False)
    except (ValueError, KeyError, TypeError, FileNotFoundError) as error:
        raise InputError(f"{name} is not a readable zarr array or group: {error}") from error
    return from_zarr(node, name, request)


def from_zarr(node: Any, name: str, request: Request) -> Opened:
    """A zarr array or group, read in place where other processes can reach it."""
    root = _root(node.store)
    place = root if root is None or root.is_file() or not node.path else root / node.path
    identity = None if place is None else partial(stamp, place)
    is_array = hasattr(node, "dtype")
    if not is_array and "obs" in node and "var" in node:
        key = None if place is None else stamp(place, request.variable, request.layer)
        return _cells(node, name, request, key)
    request.allow(name, "a zarr store", "sample_dim", *([] if is_array else ["variable"]))
    if not is_array:
        members = dict(node.arrays())
        key = request.variable or (next(iter(members)) if len(members) == 1 else "")
        if key and {".", ".."}.isdisjoint(key.split("/")) and key in node and not _dims(node[key]):
            return from_zarr(node[key], name, replace(request, variable=None))
        if not any(map(_dims, members.values())):
            raise InputError(
                f"{name} holds {', '.join(map(repr, node)) or 'nothing'}"
                f"{f' but no {key!r}' if key else ''}. Choose with variable (--variable)."
            )
    if not is_array or _dims(node):
        source, request = _labelled(node, name, request, identity)
    else:
        check_layout(node, name)
        request.allow(name, "an array without named dimensions")
        source, request = _plain(node, node.chunks, name, request, identity)
    if source.in_memory or root is None or root.is_file():
        return source if source.in_memory else settle(source), request
    return source.described(origin=str(root)), request


def _labelled(node: Any, name: str, request: Request, identity: Any) -> Opened:
    from scalehsic.data.fields import from_dataset, lone_array, open_dataset

    if hasattr(node, "dtype") and not node.path:
        dataset = lone_array(node, _dims(node))
    else:
        group = node.path
        if hasattr(node, "dtype"):
            group, _, variable = node.path.rpartition("/")
            request = replace(request, variable=variable)
        options = {"group": group or None, "zarr_format": node.metadata.zarr_format}
        dataset = open_dataset(node.store, name, engine="zarr", consolidated=False, **options)
    return from_dataset(dataset, name, request, identity)


def _dims(node: Any) -> tuple[str, ...]:
    names = getattr(node.metadata, "dimension_names", None) or node.attrs.get("_ARRAY_DIMENSIONS")
    return tuple(names) if names and all(names) else ()


def _root(store: Any) -> UPath | None:
    """Where a store lies, unless that is in this process's memory."""
    if hasattr(store, "fs"):
        protocol = store.fs.protocol if isinstance(store.fs.protocol, str) else store.fs.protocol[0]
        options = {k: v for k, v in store.fs.storage_options.items() if k != "asynchronous"}
        plain = protocol in ("s3", "gs", "gcs", "abfs")
        return UPath(store.path, protocol=protocol, **options) if plain else None
    place = getattr(store, "root", None) or getattr(store, "path", None)
    return None if place is None else UPath(Path(place).absolute())
