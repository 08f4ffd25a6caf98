"""What users bring, as a `Source`."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from scalehsic.data.arrays import check_layout, from_numpy, from_sparse
from scalehsic.data.deferred import Deferred, Workdir, settle
from scalehsic.data.readers import Flattened
from scalehsic.data.request import Columns, Request, pick
from scalehsic.data.source import Source, Table
from scalehsic.errors import InputError

Picks = str | int | Iterable[str | int] | None

_WHOLE = Request()


def open_data(
    path: Any,
    variable: str | None = None,
    columns: Picks = None,
    drop: Picks = None,
    sample_dim: str | None = None,
    transpose: bool = False,
    categorical: Picks = None,
    layer: str | None = None,
    sep: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    skip: int | None = None,
) -> Source:
    """Pick data from a file, a store or an object in memory, for use in any task.

    Args:
        path: A path or URL, or anything else that a task takes as data.
        variable: The variable of a NetCDF file or zarr group, or an obs column of AnnData.
        columns: The columns to use. Unset: all but row labels and identifiers.
        drop: Columns to leave out.
        sample_dim: The dimension that holds the samples. The others are flattened into columns.
        transpose: The file has a row for each feature and a column for each sample.
        categorical: Columns whose values are codes for categories.
        layer: The AnnData layer to use in place of X, or "raw".
        sep: The separator in a text file. Unset: found from the file.
        decimal: The decimal mark in a text file, "." or ",". The other then groups thousands.
        header: Whether a text file starts with column names. Unset: found from the file.
        skip: Lines to pass over at the top of a text file. Unset: titles and comments.
    """
    picked = None if columns is None else _names(columns)
    request = Request(
        variable, picked, _names(drop), sample_dim, transpose, _names(categorical), layer
    )
    return _open(path, "data", replace(request, sep=sep, decimal=decimal, header=header, skip=skip))


def opened(data: Any, name: str) -> Source:
    """`data` as a source, perhaps one whose copy has yet to be made."""
    return data if isinstance(data, Source) else _open(data, name, _WHOLE)


def as_source(data: Any, name: str, workdir: Workdir = None, memory: int | None = None) -> Source:
    """`data` ready to be read, copied to zarr under `workdir` first if it needs to be."""
    source = opened(data, name)
    return source.resolve(workdir, memory) if isinstance(source, Deferred) else source


def parse_argument(text: str) -> tuple[str, list[str] | None]:
    """Split "table.csv:age,height" into the path and its columns."""
    # A colon in a URL's password or query picks no columns.
    start = r"\w+://[^/]*/[^?]+?" if "://" in text else ".+?"
    match = re.fullmatch(rf"({start}\.[A-Za-z0-9]{{2,8}}/?):(?!\d+/|/)(.+)", text)
    if match is None or Path(text).exists():
        return text, None
    return match[1], match[2].split(",")


def _names(picks: Picks) -> Columns:
    if picks is None:
        return ()
    items = [picks] if isinstance(picks, str | int | np.integer) else picks
    return tuple(int(n) if isinstance(n, int | np.integer) else str(n) for n in items)


def _open(data: Any, name: str, request: Request) -> Source:
    if isinstance(data, str | os.PathLike) or hasattr(data, "storage_options"):
        from scalehsic.data.formats import open_path

        source, request = open_path(data, request)
    else:
        source, request = _from_object(data, name, request)
    if isinstance(source, Deferred):
        return Deferred(source.name, source.key, source.copy, source.origin, request)
    return pick(request, source)


def _from_object(data: Any, name: str, request: Request) -> tuple[Source, Request]:
    """A source of the whole object, and what is left of the request."""
    library = {kind.__module__.partition(".")[0] for kind in type(data).__mro__}
    if "xarray" in library:
        from scalehsic.data.fields import from_array, from_dataset

        request.allow(name, "an xarray object", "variable", "sample_dim")
        if hasattr(data, "data_vars"):
            source, request = from_dataset(data, name, request)
        else:
            source, request = from_array(data, name, request), replace(request, transpose=False)
        return source if source.in_memory else settle(source), request
    if "anndata" in library and hasattr(data, "obs"):
        from scalehsic.data.cells import from_cells, slots

        source, request = from_cells(slots(data), name, request)
        return source if source.in_memory else settle(source), request
    if "zarr" in library:
        from scalehsic.data.formats import from_zarr

        return from_zarr(data, name, request)
    if request is not _WHOLE:
        request.allow(name, "a plain table")
    if isinstance(data, Source):
        raise InputError(
            f"{data.name} is already open. Give all the options in one open_data call."
        )
    if library & {"polars", "pyarrow"}:
        data, library = data.to_pandas(), {"pandas"}
    if "pandas" in library:
        import pandas as pd

        from scalehsic.data.frames import from_frame

        table = data if isinstance(data, pd.Series | pd.DataFrame) else pd.Series(data)
        return from_frame(table, name, set(map(str, request.categorical))), request
    if "scipy" in library:
        return from_sparse(data, name), request
    if "dask" in library:
        return _from_dask(data, name), request
    return from_numpy(data, name), request


def _from_dask(array: Any, name: str) -> Source:
    if not hasattr(array, "chunksize"):
        raise InputError(f"{name} is a Dask frame. Give the path that .to_parquet() writes.")
    check_layout(array, name)
    if np.isnan(array.shape).any():
        array = array.copy().compute_chunk_sizes()
    return settle(Source(name, Table(Flattened(array, 0, array.chunksize, name))))
