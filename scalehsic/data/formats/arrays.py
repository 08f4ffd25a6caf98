"""Arrays without labels: NumPy, SciPy sparse, Dask and .npy files."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from upath import UPath

from scalehsic.data.deferred import settle
from scalehsic.data.formats import on_disk
from scalehsic.data.identity import stamp
from scalehsic.data.readers import Flattened, as_numpy
from scalehsic.data.request import Opened, Request, qualified
from scalehsic.data.source import Source, Table
from scalehsic.errors import InputError

_PLAIN = "a plain table"


def from_numpy(data: Any, name: str, request: Request) -> Opened:
    """An array, or anything that NumPy makes one of. Text and dates are read as a frame's are."""
    request.allow(name, _PLAIN)
    try:
        masked_rows = isinstance(data, list | tuple) and data and np.ma.isMaskedArray(data[0])
        array = as_numpy(np.ma.array(data) if masked_rows else data)
    except ValueError as error:
        raise InputError(f"{name} is not a table: its rows differ in length.") from error
    except TypeError:
        raise request.not_data(name, data) from None
    if array.dtype.kind in "OUSTMmV" and array.ndim in (1, 2):
        import pandas as pd

        from scalehsic.data.formats.frames import from_pandas

        # A list that mixes text with NaN would have had the NaN spelled out.
        frame = pd.DataFrame(np.array(data, object) if type(data) is list else array)
        source, request = from_pandas(frame, name, request)
        return Opened(source.described(default_index=False), request)
    if array.ndim == 0:
        raise request.not_data(name, data)
    _check_layout(array, name)
    return Opened(Source(name, Table(array[:, None] if array.ndim == 1 else array)), request)


def from_scipy(matrix: Any, name: str, request: Request) -> Opened:
    from scipy.sparse import csc_array

    if not hasattr(matrix, "tocsc"):
        raise request.not_data(name, matrix)
    request.allow(name, _PLAIN)
    _check_layout(matrix, name)
    values = csc_array(matrix.reshape(-1, 1) if matrix.ndim == 1 else matrix)
    if not values.has_canonical_format:
        values = values.copy()  # its arrays may still be the caller's
        values.sum_duplicates()
    return Opened(Source(name, Table(values, sparse=True)), request)


def from_dask(array: Any, name: str, request: Request) -> Opened:
    if type(array).__name__ in ("DataFrame", "Series"):
        from scalehsic.data.formats.parquet import from_dask_frame

        return from_dask_frame(array, name, request)
    if not hasattr(array, "chunksize"):
        raise request.not_data(name, array)
    request.allow(name, _PLAIN)
    if np.isnan(array.shape).any():
        array = array.copy().compute_chunk_sizes()
    source, request = from_chunked(array, array.chunksize, name, request, None)
    return Opened(settle(source), request)


def from_h5py(array: Any, name: str, request: Request) -> Opened:
    if not hasattr(array, "dtype"):
        raise InputError(f"{name} is an HDF5 group. Give one of its datasets: {', '.join(array)}.")
    request.allow(name, _PLAIN)
    source, request = from_chunked(array, array.chunks, name, request, None)
    return Opened(settle(source), request)


def open_npy(path: UPath, name: str, request: Request) -> Opened:
    request.allow(name, "a plain array")
    try:
        array = NpyFile(on_disk(path))
    except ValueError as error:
        raise InputError(f"{name} is not a whole .npy array of numbers: {error}") from error
    chunks = (*array.shape[:-1], 1) if array.fortran else None
    source, request = from_chunked(array, chunks, name, request, partial(stamp, path))
    source.table.values.chunk_bytes = 0  # any part of it can be read alone
    downloaded = "://" in name  # to where workers on other machines cannot read it
    return Opened(settle(source, source.fingerprint()) if downloaded else source, request)


def from_chunked(
    array: Any,
    chunks: Sequence[int] | None,
    name: str,
    request: Request,
    identity: Callable[[], str] | None,
) -> Opened:
    """A vector or matrix that is read by slices. Reading it along the other axis transposes it."""
    _check_layout(array, name)
    axis = int(request.transpose and len(array.shape) == 2 and request.index is None)
    values = Flattened(array, axis, chunks, name)
    table = Table(values, identity=identity and partial(qualified, identity, axis))
    return Opened(Source(name, table), replace(request, transpose=request.transpose and not axis))


def _check_layout(array: Any, name: str) -> None:
    """Refuse what is not a vector or a matrix of real numbers."""
    if len(array.shape) not in (1, 2):
        raise InputError(
            f"{name} has shape {tuple(array.shape)}, but data must have one row a sample and one "
            "or more columns. Reshape it, or give an xarray.DataArray with named dimensions."
        )
    if array.dtype.kind == "c":
        raise InputError(f"{name} is complex. Give its real and imaginary parts as columns.")
    if array.dtype.kind not in "fiub":
        raise InputError(f"{name} holds {array.dtype} values, which are not numbers.")


class NpyFile:
    """A .npy file, mapped anew for each block so that its pages do not pile up in memory."""

    def __init__(self, path: str) -> None:
        self.path = path
        array = np.load(path, mmap_mode="r", allow_pickle=False)
        self.shape, self.dtype, self.fortran = array.shape, array.dtype, np.isfortran(array)

    def __getitem__(self, key: Any) -> NDArray[Any]:
        return np.array(np.load(self.path, mmap_mode="r", allow_pickle=False)[key])
