"""AnnData, in memory or in an .h5ad file or zarr group, as a source."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from upath import UPath

from scalehsic.arrays import cut
from scalehsic.data import deferred
from scalehsic.data.deferred import settle
from scalehsic.data.formats import hdf5, require
from scalehsic.data.formats.annotations import asked_of
from scalehsic.data.formats.arrays import from_numpy, from_scipy
from scalehsic.data.formats.columnar import Arrow, Stream
from scalehsic.data.formats.frames import from_pandas, labels_of
from scalehsic.data.formats.typed import TypedTable, read_typed
from scalehsic.data.identity import digest
from scalehsic.data.labels import RUN, Labels, as_text, distinct
from scalehsic.data.positions import ALL
from scalehsic.data.readers import Flattened
from scalehsic.data.request import Opened, Request
from scalehsic.data.source import Source, Table
from scalehsic.data.sparse import Compressed
from scalehsic.errors import InputError, unknown
from scalehsic.files import unique

_CELLS_A_ROW = 32  # A row of obs, with its barcode, takes the memory of about so many numbers.


def open_h5ad(path: UPath, name: str, request: Request) -> Opened:
    file = hdf5.File(path, name)
    with file.opened() as root:
        return from_slots(root, name, request, file.stamp, file.lasting)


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


def from_slots(
    root: Any,
    name: str,
    request: Request,
    key: str | None,
    lasting: Callable[[Any], Any] = lambda node: node,
) -> Opened:
    """X, raw, a layer, an obsm array or columns of obs, from the groups of an AnnData file.

    `key` stands for the file's content, if it has an identity. `lasting` gives one of its nodes in
    a form that can be read after this returns.
    """
    require("anndata", name)
    request.allow(name, "AnnData", "variable", "layer")
    if "obs" not in root or "var" not in root:
        raise InputError(f"{name} is not AnnData: it has no obs and var.")
    obs = _Obs.of(root["obs"], name, key or unique(), lasting)
    var, variable = _frame(root["var"]), (request.variable or "").replace("obsm/", "obsm.")
    matrices = {key: root[key] for key in ("X",) if key in root}
    if "raw" in root and hasattr(root["raw"], "keys") and "X" in root["raw"]:
        matrices["raw"] = root["raw"]["X"]
    for slot, prefix in (("layers", ""), ("obsm", "obsm.")):
        keys = root[slot].keys() if slot in root else ()
        matrices |= {prefix + key: root[slot][key] for key in keys if key}  # None stands for X
    if variable not in matrices and (asked := asked_of(request, obs.names, var.index)):
        return obs.open(asked)

    part = request.layer or variable.removeprefix("layers.") or "X"
    part = "raw" if part == "raw.X" else part if part in matrices else f"obsm.{part}"
    if part not in matrices:
        choices = [*matrices, *([] if request.layer else (f"obs.{column}" for column in obs.names))]
        what = "layer" if request.layer else "variable"
        raise unknown(name, what, request.layer or variable or "X", choices)
    if part == "raw":
        var = _frame(root["raw"]["var"])
    framed = getattr(matrices[part], "attrs", {}).get("encoding-type") == "dataframe"
    source = _matrix(_frame(matrices[part]) if framed else lasting(matrices[part]), name)
    names = distinct(var.index)
    if part.startswith("obsm."):
        names = [f"{part.removeprefix('obsm.')}{j + 1}" for j in range(source.shape[1])]
    if source.shape != (obs.rows, len(names)):
        raise InputError(f"{name} is damaged: {part} does not have the shape of obs and var.")
    others = ", ".join(other for other in matrices if other != part)
    source = source.described(
        names=names,
        labels=obs.labels,
        notes=(f"The matrix read is {part}; there is also {others}.",) if others else (),
        annotations=obs.annotations if obs.names else None,
        expression=not part.startswith("obsm."),
    )
    return Opened(settle(source, key and digest(key, part)), request)


@dataclass(frozen=True)
class _Obs:
    """obs, as a frame or, if it is long, as the arrays of its file, which are read by slices."""

    name: str
    key: str
    rows: int
    labels: Labels | None
    frame: Any = None
    arrays: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, node: Any, name: str, key: str, lasting: Callable[[Any], Any]) -> _Obs:
        attrs = {} if hasattr(node, "iloc") else dict(node.attrs)
        if attrs.get("encoding-version") == "0.2.0":
            index = node[attrs["_index"]]
            index = index if hasattr(index, "shape") else index["values"]
            if index.shape[0] > deferred.SMALL // _CELLS_A_ROW:
                label = "" if attrs["_index"] == "_index" else attrs["_index"]
                labels = hdf5.stored_labels(lasting(index), label, key)
                arrays = {column: lasting(node[column]) for column in attrs["column-order"]}
                return cls(name, key, index.shape[0], labels, arrays=arrays)
        frame = _frame(node)
        return cls(name, key, len(frame), labels_of(frame.index), frame)

    @property
    def names(self) -> list[str]:
        return list(map(str, self.arrays if self.frame is None else self.frame))

    def annotations(self) -> Source:
        return replace(self, labels=None).open(Request()).source

    def open(self, request: Request) -> Opened:
        if self.frame is not None:
            frame = self.frame if self.labels else self.frame.reset_index(drop=True)
            return from_pandas(frame, self.name, request)
        used = {*(request.columns or ()), *(condition.name for condition in request.where)}
        some = request.columns and request.index is None and used <= set(self.arrays)
        names = [name for name in self.arrays if name in used or not some]
        spans, labels = cut(self.rows, RUN), self.labels
        table = TypedTable(
            self.name,
            names,
            batches=lambda: ([_cells(self.arrays[n], rows) for n in names] for rows in spans),
            column=lambda j: (_cells(self.arrays[names[j]], rows) for rows in spans),
            index=(lambda: map(labels.select, (range(s.start, s.stop) for s in spans)))
            if labels
            else None,
            default_index=False,
        )
        key = partial(digest, self.key, names, request.categorical, request.index, request.missing)
        stream = Stream(self.name, len(names), partial(read_typed, table, request), key)
        return Opened(deferred.Deferred(stream), replace(request, index=None))


def _cells(node: Any, rows: slice) -> Arrow:
    """Some rows of a column of obs, in one of AnnData's encodings."""
    if hasattr(node, "shape"):
        values = node[rows]
        return pa.array(values if values.dtype.kind in "iufb" else as_text(values))
    if "codes" in node:
        codes, levels = node["codes"][rows], _cells(node["categories"], ALL).cast(pa.string())
        return pa.DictionaryArray.from_arrays(pa.array(codes, mask=codes < 0), levels)
    return pc.if_else(node["mask"][rows], None, _cells(node["values"], rows))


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
    if hasattr(element, "chunks"):  # HDF5, zarr or Dask
        chunks = getattr(element, "chunksize", element.chunks)
        return Source(name, Table(Flattened(element, 0, chunks, name)))
    encoding = getattr(element, "attrs", {}).get("encoding-type")
    if encoding in ("csr_matrix", "csc_matrix"):
        m, d = map(int, element.attrs["shape"])
        return Source(
            name, Table(Compressed(element, (m, d), encoding == "csr_matrix"), sparse=True)
        )
    return _from_array(element, name, Request()).source
