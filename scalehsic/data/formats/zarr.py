"""zarr arrays and groups, read in place wherever other processes can reach them."""

from __future__ import annotations

import base64
import struct
import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

import numpy as np
import zarr
from upath import UPath

from scalehsic.data.deferred import settle
from scalehsic.data.formats import on_disk
from scalehsic.data.formats.arrays import from_chunked
from scalehsic.data.identity import listing, stamp
from scalehsic.data.labels import as_text
from scalehsic.data.readers import refuse_hollow
from scalehsic.data.request import Opened, Request
from scalehsic.data.saved import open_saved, record_of
from scalehsic.data.store import location
from scalehsic.errors import InputError

if TYPE_CHECKING:
    from scalehsic.data.formats.fields import Variables

Node = Any  # a zarr array or group

_PACKING = ("scale_factor", "add_offset", "_FillValue", "missing_value")


def open_zarr(path: UPath, name: str, request: Request) -> Opened:
    if record_of(path) is not None:
        request.allow(name, "an ingested table")
        return Opened(open_saved(path, name), request)
    zipped = path.name.lower().endswith(".zip")
    store = zarr.storage.ZipStore(on_disk(path), mode="r") if zipped else location(path, True)
    return from_zarr(_open(store, "", name), name, request)


def from_zarr(node: Node, name: str, request: Request) -> Opened:
    """An open array or group. One that other processes cannot reach is loaded or copied."""
    root = _root(node.store)
    if isinstance(node, zarr.Group) and "obs" in node and "var" in node:
        from scalehsic.data.formats.anndata import from_slots

        place = root if root is None or root.is_file() else root / node.path
        key = stamp(place, node.path) if place else None
        return from_slots(node, name, request, key)
    if isinstance(node, zarr.Group):
        request.allow(name, "a zarr store", "sample_dim", "variable")
        node, request = _member(node, name, request)
    else:
        request.allow(name, "a zarr store", "sample_dim")
    folder = None if root is None or root.is_file() else root
    read = _labelled if isinstance(node, zarr.Group) or _dims(node) else _plain
    source, request = read(node, folder, name, request)
    if folder is None or source.in_memory:
        return Opened(settle(source), request)
    return Opened(source.described(origin=str(folder)), request)


def _open(store: Any, path: str, name: str) -> Node:
    try:
        # Consolidated metadata goes stale after an append.
        return zarr.open(store, mode="r", path=path, use_consolidated=False)
    except (ValueError, KeyError, TypeError, FileNotFoundError) as error:
        raise InputError(f"{name} is not a readable zarr array or group: {error}") from error


def _member(group: Node, name: str, request: Request) -> tuple[Node, Request]:
    """The array that is asked for, or the group itself if xarray is to choose from it."""
    members = dict(group.arrays())
    key = request.variable or (next(iter(members)) if len(members) == 1 else "")
    if key and {".", ".."}.isdisjoint(key.split("/")) and key in group:
        return group[key], replace(request, variable=None)
    if not any(map(_dims, members.values())):
        raise InputError(
            f"{name} holds {', '.join(map(repr, group)) or 'nothing'}"
            f"{f' but no {key!r}' if key else ''}. Choose with variable (--variable)."
        )
    return group, request


def _plain(array: Node, folder: UPath | None, name: str, request: Request) -> Opened:
    """An array whose dimensions have no names."""
    request.allow(name, "an array without named dimensions")
    place = folder / array.path if folder else None
    refuse_hollow(name, array.nbytes, partial(_stored_bytes, array, place))
    identity = partial(stamp, place) if place else None
    source, request = from_chunked(array, array.chunks, name, request, identity)
    attrs = _packing(array)
    marks = as_text([attrs[key] for key in ("_FillValue", "missing_value") if key in attrs])
    if len(marks) and request.missing is None:
        source = source.described(notes=(f"Its fill value, {marks[0]}, is read as missing.",))
        request = replace(request, missing=tuple(marks))
    return Opened(source, request)


def _labelled(node: Node, folder: UPath | None, name: str, request: Request) -> Opened:
    """A group that xarray wrote, or one of its arrays, with the coordinates that lie beside it."""
    from scalehsic.data.formats.fields import as_dataset, chosen_variables, from_dataset

    store, path = node.store, PurePosixPath(node.path)
    # What was opened by its own path may yet lie in a group.
    while folder is not None and folder.suffix != ".zarr" and _is_group(folder.parent):
        store, path, folder = location(folder.parent, True), folder.name / path, folder.parent
    groups = [path, *path.parents]
    if not isinstance(node, zarr.Group):
        groups, request = groups[1:], replace(request, variable=path.name or "values")
    found: list[Variables] = []
    for group in groups:
        try:
            found.append(_variables(store, group, node.metadata.zarr_format, name))
        except InputError:
            if not found:
                raise
            found.append({})  # a group further up need not be xarray's
    dataset = as_dataset(found[0] if found else _alone(node), found[1:], unpack=True)
    paths = {
        key: g / key for g, keys in zip(groups[::-1], found[::-1], strict=True) for key in keys
    }
    paths = paths or {"values": path}
    folders = {key: folder / str(inner) for key, inner in paths.items()} if folder else {}
    for key in chosen_variables(dataset, name, request):
        array = _open(store, str(paths[key]).removeprefix("."), name)
        refuse_hollow(name, array.nbytes, partial(_stored_bytes, array, folders.get(key)))
    return from_dataset(dataset, name, request, folders)


def _variables(store: Any, group: PurePosixPath, version: int, name: str) -> Variables:
    """The lazy variables of a group, as they are stored."""
    import xarray as xr

    options: Any = {"group": str(group) if group.name else None, "zarr_format": version}
    options |= {"decode_cf": False, "cache": False, "create_default_indexes": False}
    try:
        with warnings.catch_warnings(action="ignore"):
            dataset = xr.open_dataset(store, engine="zarr", consolidated=False, **options)
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"{name} cannot be read as a labelled dataset: {error}") from error
    for variable in dataset.data_vars.values():
        if _marks_missing(fill := variable.encoding.get("fill_value")):
            variable.attrs.setdefault("_FillValue", fill)
    return dataset.variables


def _alone(array: Node) -> Variables:
    """An array with named dimensions that belongs to no group, as a variable."""
    import xarray as xr
    from xarray.backends.zarr import ZarrArrayWrapper
    from xarray.core.indexing import LazilyIndexedArray

    lazy = LazilyIndexedArray(ZarrArrayWrapper(array))  # type: ignore[no-untyped-call]
    return {"values": xr.Variable(_dims(array), lazy, _packing(array), {"chunks": array.chunks})}


def _packing(array: Node) -> dict[str, Any]:
    """CF's attributes for scale and missing values, among which is the array's fill value."""
    attrs = {"_FillValue": array.fill_value} if _marks_missing(array.fill_value) else {}
    attrs |= {key: array.attrs[key] for key in _PACKING if key in array.attrs}
    if isinstance(fill := attrs.get("_FillValue"), str) and len(fill) == 12:
        (attrs["_FillValue"],) = struct.unpack("<d", base64.b64decode(fill))  # as xarray writes it
    return {
        key: value for key, value in attrs.items() if isinstance(value, int | float | np.number)
    }


def _marks_missing(fill: object) -> bool:
    """Whether a fill value stands for no data. zarr.zeros and zarr.ones fill with real values."""
    return isinstance(fill, int | float | np.number) and fill not in (0, 1) and not np.isnan(fill)


def _stored_bytes(array: Node, folder: UPath | None) -> int:
    return sum(file.size for file in listing(folder)) if folder else int(array.nbytes_stored())


def _is_group(folder: UPath) -> bool:
    return bool(folder.name) and any((folder / n).exists() for n in ("zarr.json", ".zgroup"))


def _dims(array: Node) -> tuple[str, ...]:
    names = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS")
    return tuple(names) if names and all(names) else ()


def _root(store: Any) -> UPath | None:
    """The folder or zip file that a store lies in, unless that is in this process's memory."""
    if hasattr(store, "fs"):
        protocol = store.fs.protocol if isinstance(store.fs.protocol, str) else store.fs.protocol[0]
        options = {k: v for k, v in store.fs.storage_options.items() if k != "asynchronous"}
        plain = protocol in ("s3", "gs", "gcs", "abfs")
        return UPath(store.path, protocol=protocol, **options) if plain else None
    place = getattr(store, "root", None) or getattr(store, "path", None)
    return None if place is None else UPath(Path(place).absolute())
