"""pandas objects as sources."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from scalehsic.data.labels import Labels, as_text, distinct
from scalehsic.data.source import EXACT, Source, Table
from scalehsic.errors import InputError


def from_frame(frame: pd.DataFrame, name: str, wanted: Collection[str] = ()) -> Source:
    """Numbers and categories become columns; dates and text that never repeats label the rows.

    Columns named in `wanted` stay data, whatever they hold.
    """
    names = distinct(" ".join(map(str, n)) if isinstance(n, tuple) else n for n in frame.columns)
    labels = index_labels(frame.index)
    dtypes = set(frame.dtypes)
    if all(isinstance(dtype, np.dtype) and dtype.kind == "f" for dtype in dtypes):
        return Source(name, Table(frame.to_numpy(), names, labels=labels))

    values = np.empty(frame.shape, order="F")
    kept: list[str] = []
    levels, notes = {}, []
    for column_name, (_, column) in zip(names, frame.items(), strict=True):
        if column.dtype == object:
            column = _typed(column, f"{name}: column {column_name!r}", column_name in wanted)
        if len(names) > 1 and column_name not in wanted and _identifies(column):
            notes.append(
                f"Column {column_name!r} {'is left out: it ' if labels else ''}labels rows."
            )
            labels = labels or index_labels(pd.Index(column))
            continue
        values[:, len(kept)], found = encode(column, f"{name}: column {column_name!r}")
        if found is not None:
            levels[len(kept)] = found
        kept.append(column_name)
    table = Table(values[:, : len(kept)], kept, levels, labels=labels, notes=tuple(notes))
    return Source(name, table)


def index_labels(index: pd.Index[Any]) -> Labels | None:
    if isinstance(index, pd.RangeIndex) and index.start == 0 and index.step == 1:
        return None
    if isinstance(index, pd.PeriodIndex):
        index = index.to_timestamp()
    if isinstance(index, pd.DatetimeIndex) and index.tz is not None:
        index = index.tz_convert(None)
    return Labels.of(index.to_numpy(), clock=str(index.name).lower() in ("time", "year"))


def encode(column: pd.Series[Any], where: str) -> tuple[NDArray[np.float64], list[str] | None]:
    """A column as float64, and its levels if it is categorical. Times become days."""
    kind = column.dtype.kind
    if kind == "c":
        raise InputError(f"{where} is complex. Give its real and imaginary parts as two columns.")
    if kind in "mM":
        return ((column - column.min()) / pd.Timedelta(days=1)).to_numpy(np.float64), None
    if kind in "iu" and column.count():
        least, most = int(column.min()), int(column.max())
        if max(most, -least) > EXACT and most - least < 2**63:
            column = column - column.min()
    if kind in "iufb":
        return column.to_numpy(np.float64, na_value=np.nan), None
    try:
        codes, levels = pd.factorize(column, sort=True)
    except TypeError as error:
        raise InputError(f"{where} holds values that are neither numbers nor text.") from error
    return np.where(codes < 0, np.nan, codes), as_text(np.asarray(levels)).tolist()


def _typed(column: pd.Series[Any], where: str, wanted: bool) -> pd.Series[Any]:
    """A column of Python objects as numbers, dates or text."""
    holds = pd.api.types.infer_dtype(column)
    if holds in ("date", "datetime"):
        return pd.to_datetime(column, utc=True)
    if holds in ("integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"):
        return pd.to_numeric(column.convert_dtypes())
    return column


def _identifies(column: pd.Series[Any]) -> bool:
    if column.dtype.kind == "M" or isinstance(column.dtype, pd.PeriodDtype):
        return True
    text = not isinstance(column.dtype, pd.CategoricalDtype) and column.dtype.kind in "OU"
    return text and len(column) > 1 and pd.api.types.is_string_dtype(column) and column.is_unique
