"""NumPy arrays and SciPy sparse matrices as sources."""

from __future__ import annotations

from typing import Any

import numpy as np

from scalehsic.data.source import Source, Table
from scalehsic.errors import InputError


def check_layout(array: Any, name: str) -> None:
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


def from_numpy(data: Any, name: str) -> Source:
    if isinstance(data, np.ma.MaskedArray):
        data = np.ma.filled(data.astype(float if data.dtype.kind in "fiub" else object), np.nan)
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise InputError(f"{name} is not a table: its rows differ in length.") from error
    if array.dtype.kind in "OUSTMmV" and array.ndim in (1, 2):
        import pandas as pd

        from scalehsic.data.frames import from_frame

        # A list that mixes text with NaN would have had the NaN spelled out.
        return from_frame(
            pd.DataFrame(np.array(data, object) if type(data) is list else array), name
        )
    if array.ndim == 0:
        raise InputError(f"{name} must be an array, a table or a path, not {type(data).__name__}.")
    check_layout(array, name)
    return Source(name, Table(array[:, None] if array.ndim == 1 else array))


def from_sparse(matrix: Any, name: str) -> Source:
    from scipy.sparse import csc_array

    check_layout(matrix, name)
    values = csc_array(matrix.reshape(-1, 1) if matrix.ndim == 1 else matrix)
    if not values.has_canonical_format:
        values = values.copy()  # its arrays may still be the caller's
        values.sum_duplicates()
    return Source(name, Table(values, sparse=True))
