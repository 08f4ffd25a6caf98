"""pandas frames, series and indexes."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from scalehsic.data.conditions import Where, nothing_left
from scalehsic.data.formats.columnar import Arrow, MemorySink
from scalehsic.data.formats.typed import TypedTable, index_labels, read_typed, simplified
from scalehsic.data.labels import Labels, as_text, distinct, is_id_name
from scalehsic.data.request import Opened, Request
from scalehsic.data.source import Source, Table
from scalehsic.data.totals import refuse_totals
from scalehsic.data.where import meets
from scalehsic.errors import unknown


def from_pandas(data: Any, name: str, request: Request) -> Opened:
    """Numbers and categories become columns. The index, dates or an identifier label the rows."""
    request.allow(name, "a plain table")
    if not isinstance(data, pd.Series | pd.DataFrame | pd.Index | pd.api.extensions.ExtensionArray):
        raise request.not_data(name, data)
    data = data if isinstance(data, pd.Series | pd.DataFrame) else pd.Series(data)
    if request.where and not request.transpose:
        data, request = _filtered(data, name, request.where), replace(request, where=())
    labels = labels_of(data.index)
    if labels and request.index is not None and request.index == data.index.name:
        request = replace(request, index=None)
    if data.ndim == 1:
        names, dtypes = [name if data.name is None else str(data.name)], {data.dtype}
    else:
        names, dtypes = column_names(data.columns), set(data.dtypes)
    kinds = {dtype.kind if isinstance(dtype, np.dtype) else "O" for dtype in dtypes}
    one_array = kinds <= {"f"} or (len(dtypes) == 1 and kinds <= set("iub"))
    if one_array and request.index is None and not any(map(is_id_name, names)):
        values = data.to_numpy(None if kinds else float).reshape(len(data), len(names))
        table = Table(values, names, labels=labels, default_index=labels is None)
        refuse_totals(name, table)
        return Opened(Source(name, table), request)

    columns = [_as_arrow(c) for _, c in ([(None, data)] if data.ndim == 1 else data.items())]
    typed = TypedTable(
        name,
        names,
        batches=lambda: iter([columns]),
        column=lambda j: iter([columns[j]]),
        index=(lambda: iter([labels])) if labels else None,
        default_index=labels is None,
    )
    return Opened(read_typed(typed, request, MemorySink()), replace(request, index=None))


def _filtered(data: Any, name: str, where: Where) -> Any:
    """The rows that meet conditions on the columns or on the levels of the index."""
    frame, kept = pd.DataFrame(data), np.ones(len(data), bool)
    columns = {
        str(n or "index"): data.index.get_level_values(k) for k, n in enumerate(data.index.names)
    }
    columns |= zip(
        column_names(frame.columns), (column for _, column in frame.items()), strict=True
    )
    for condition in where:
        if condition.name not in columns:
            raise unknown(name, "column", condition.name, columns)
        kept &= meets(simplified(_as_arrow(pd.Series(columns[condition.name]))), condition)
    if not kept.any():
        raise nothing_left(name, where)
    return data[kept]


def column_names(columns: pd.Index[Any]) -> list[str]:
    return distinct(" ".join(map(str, n)) if isinstance(n, tuple) else n for n in columns)


def labels_of(index: pd.Index[Any]) -> Labels | None:
    """The labels that an index gives its rows. The default one, 0, 1, 2, ..., gives none."""
    default = isinstance(index, pd.RangeIndex) and index.start == 0 and index.step == 1
    return None if default else index_labels(index)


def _as_arrow(column: pd.Series[Any]) -> Arrow:
    """A column in the type that Parquet would store it in, or as text if there is none."""
    dtype = column.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "iubf" and dtype.itemsize <= 8:
        return pa.array(np.asarray(column.to_numpy(), dtype.newbyteorder("=")))  # seldom a copy
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes = column.cat.codes.to_numpy()
        levels = pa.array(as_text(column.cat.categories), pa.string())
        return pa.DictionaryArray.from_arrays(pa.array(codes, mask=codes < 0), levels)
    if column.dtype.kind == "f":
        return pa.array(column.to_numpy(np.float64, na_value=np.nan))
    if column.dtype.kind == "c":  # a pair of numbers in each cell, which is refused if picked
        parts = [np.real(column), np.imag(column)]
        return pa.StructArray.from_arrays(parts, ["complex real part", "imaginary part"])
    if isinstance(column.dtype, pd.SparseDtype):
        return _as_arrow(pd.Series(np.asarray(column)))
    try:
        cells = pa.array(column)
    except OverflowError:  # Python's integers, beyond 64 bits
        cells = pa.array(column.astype(float))
    except (pa.ArrowException, TypeError, UnicodeError):
        texts = [text.encode(errors="replace") for text in as_text(column)]
        cells = pa.array(texts, pa.string(), mask=column.isna().to_numpy())
    return cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
