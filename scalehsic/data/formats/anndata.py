"""AnnData, in memory or in an .h5ad file or zarr group, as a source."""

from __future__ import annotations

import warnings
from dataclasses import replace
from functools import partial
from typing import Any

from upath import UPath

from scalehsic.data.deferred import settle
from scalehsic.data.formats import on_disk, require
from scalehsic.data.formats.arrays import from_numpy, from_scipy
from scalehsic.data.formats.frames import from_pandas, labels_of
from scalehsic.data.identity import stamp
from scalehsic.data.labels import distinct
from scalehsic.data.readers import Flattened
from scalehsic.data.request import Opened, Request, unknown
from scalehsic.data.source import Source, Table
from scalehsic.data.sparse import Compressed
from scalehsic.errors import InputError


def open_h5ad(path: UPath, name: str, request: Request) -> Opened:
    root = require("h5py", name).File(on_disk(path), "r", locking=False)
    return from_slots(root, name, request, stamp(path, request.variable, request.layer))


def from_anndata(data: Any, name: str, request: Request) -> Opened:
    if not hasattr(data, "obs"):  # a view of one of its arrays
        return (from_pandas if hasattr(data, "iloc") else _from_array)(data, name, request)
    return from_slots(_slots(data), name, request, None)


def _from_array(array: Any, name: str, request: Request) -> Opened:
    return (from_scipy if hasattr(array, "tocsc") else from_numpy)(array, name, request)


def _slots(data: Any) -> dict[str, Any]:
    """An AnnData object laid out as its file is."""
    backed = data.isbacked
    if backed and data.is_view:
        raise InputError("A view of a backed AnnData cannot be read by block. Call .to_memory().")
    found = {"obs": data.obs, "var": data.var, "layers": data.layers, "obsm": data.obsm}
    found["X"] = data.file["X"] if backed else data.X
    if data.raw is not None:
        found["raw"] = {"X": data.file["raw/X"] if backed else data.raw.X, "var": data.raw.var}
    return {key: value for key, value in found.items() if value is not None}


def from_slots(root: Any, name: str, request: Request, key: str | None) -> Opened:
    """X, raw, a layer, an obsm array or columns of obs, from the groups of an AnnData file.

    `key` names the copy of a large matrix, if the file has an identity.
    """
    require("anndata", name)
    request.allow(name, "AnnData", "variable", "layer")
    if "obs" not in root or "var" not in root:
        raise InputError(f"{name} is not AnnData: it has no obs and var.")
    obs, var = _frame(root["obs"]), _frame(root["var"])
    variable = (request.variable or "").replace("obsm/", "obsm.").replace("obs/", "obs.")
    matrices = {key: root[key] for key in ("X",) if key in root}
    if "raw" in root and hasattr(root["raw"], "keys") and "X" in root["raw"]:
        matrices["raw"] = root["raw"]["X"]
    for slot, prefix in (("layers", ""), ("obsm", "obsm.")):
        keys = root[slot].keys() if slot in root else ()
        matrices |= {prefix + key: root[slot][key] for key in keys if key}  # None stands for X

    of_obs = {f"obs.{column}": column for column in obs} | {str(c): c for c in obs}
    asked = [str(column) for column in request.columns or ()]
    genes = set(var.index) if asked else set()
    if variable in of_obs and variable not in matrices:
        asked, variable = [variable], "obs"
    if variable == "obs" or (
        asked and not variable and all(c in of_obs and c not in genes for c in asked)
    ):
        columns = tuple(str(of_obs.get(column, column)) for column in asked) or None
        rest = replace(request, columns=columns, variable=None, layer=None)
        return from_pandas(obs, name, rest)

    part = request.layer or variable.removeprefix("layers.") or "X"
    part = "raw" if part == "raw.X" else part if part in matrices else f"obsm.{part}"
    if part not in matrices:
        choices = [*matrices, *([] if request.layer else (f"obs.{column}" for column in obs))]
        what = "layer" if request.layer else "variable"
        raise unknown(name, what, request.layer or variable or "X", choices)
    if part == "raw":
        var = _frame(root["raw"]["var"])
    source = _matrix(matrices[part], name)
    names = distinct(var.index)
    if part.startswith("obsm."):
        names = [f"{part.removeprefix('obsm.')}{j + 1}" for j in range(source.shape[1])]
    if source.shape != (len(obs), len(names)):
        raise InputError(f"{name} is damaged: {part} does not have the shape of obs and var.")
    others = ", ".join(other for other in matrices if other != part)
    notes = (f"The matrix read is {part}; there is also {others}.",) if others else ()
    source = source.described(names=names, labels=labels_of(obs.index), notes=notes)
    annotations = partial(_annotations, obs, name) if len(obs.columns) else None
    source = source.described(annotations=annotations, expression=not part.startswith("obsm."))
    return Opened(settle(source, key), request)


def _annotations(obs: Any, name: str) -> Source:
    return from_pandas(obs.reset_index(drop=True), name, Request()).source


def _frame(element: Any) -> Any:
    """obs or var as a DataFrame, read from its group if it is not one already."""
    if hasattr(element, "iloc"):
        return element
    import pandas as pd
    from anndata.io import read_elem

    with warnings.catch_warnings(action="ignore"):  # that an older anndata wrote it
        frame = read_elem(element)
    if isinstance(frame, pd.DataFrame):
        return frame
    raise InputError(
        "This AnnData has a layout from before version 0.7. Save it again with anndata."
    )


def _matrix(element: Any, name: str) -> Source:
    """A matrix of any of the kinds that AnnData holds, in memory or in its file."""
    if hasattr(element, "chunks"):  # h5py, zarr or Dask
        chunks = getattr(element, "chunksize", element.chunks) or (1, *element.shape[1:])
        return Source(name, Table(Flattened(element, 0, chunks, name)))
    encoding = getattr(element, "attrs", {}).get("encoding-type")
    if encoding in ("csr_matrix", "csc_matrix"):
        m, d = map(int, element.attrs["shape"])
        return Source(
            name, Table(Compressed(element, (m, d), encoding == "csr_matrix"), sparse=True)
        )
    matrix = _frame(element) if encoding == "dataframe" else element
    return _from_array(matrix, name, Request()).source
