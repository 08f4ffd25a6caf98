"""pandas objects as sources."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from scalehsic.arrays import Floats
from scalehsic.data import words
from scalehsic.data.labels import ISO_DATE, Labels, as_text, distinct
from scalehsic.data.source import EXACT, Source, Table
from scalehsic.errors import InputError


def from_frame(data: Any, name: str, categorical: Collection[str] = ()) -> Source:
    """Numbers and categories become columns; dates and text that never repeats label the rows."""
    labels = index_labels(data.index)
    if data.ndim == 1:
        names, dtypes = [name if data.name is None else str(data.name)], {data.dtype}
    else:
        names = distinct(" ".join(map(str, n)) if isinstance(n, tuple) else n for n in data.columns)
        dtypes = set(data.dtypes)
    kinds = {dtype.kind if isinstance(dtype, np.dtype) else "O" for dtype in dtypes}
    if kinds <= {"f"} or (len(dtypes) == 1 and kinds <= set("iub")):
        values = data.to_numpy(None if kinds else float).reshape(len(data), len(names))
        return Source(name, Table(values, names, labels=labels))

    values = np.empty((len(data), len(names)), order="F")
    levels, aside, faults, candidates = {}, {}, {}, {}
    for j, (_, column) in enumerate([(None, data)] if data.ndim == 1 else data.items()):
        try:
            if names[j] not in categorical and _is_text(column):
                column = _typed(column, name, names[j])
            values[:, j], found = _encode(column, f"{name}: column {names[j]!r}")
        except InputError as error:
            values[:, j], faults[j] = np.nan, str(error)
            continue
        if found is not None:
            levels[j] = found
        if len(names) > 1 and names[j] not in categorical:
            if column.dtype.kind == "M":
                aside[j], candidates[0, j] = words.DATES, column
            elif _is_text(column) and len(found or ()) == column.count() > max(1, len(data) / 2):
                aside[j], candidates[1, j] = words.IDENTIFIER, column
    complete = [key for key, column in candidates.items() if not column.hasnans]
    if labels is None and complete:
        labels, aside[min(complete)[1]] = (
            index_labels(pd.Index(candidates[min(complete)])),
            words.LABELS,
        )
    return Source(name, Table(values, names, levels, labels=labels, aside=aside, faults=faults))


def index_labels(index: pd.Index[Any]) -> Labels | None:
    if isinstance(index, pd.RangeIndex) and index.start == 0 and index.step == 1:
        return None
    if isinstance(index, pd.PeriodIndex):
        index = index.to_timestamp()
    if isinstance(index, pd.DatetimeIndex) and index.tz is not None:
        index = index.tz_convert(None)
    return Labels.of(index.to_numpy(), index.name)


def _is_text(column: pd.Series[Any]) -> bool:
    return column.dtype.kind in "OU" and not isinstance(column.dtype, pd.CategoricalDtype)


def _typed(column: pd.Series[Any], source: str, name: str) -> pd.Series[Any]:
    """A column of text or Python objects as numbers or dates, if that is what it holds."""
    holds = pd.api.types.infer_dtype(column)
    if holds == "period":
        return pd.Series(pd.PeriodIndex(column).to_timestamp())
    if holds in ("date", "datetime"):
        return pd.to_datetime(column, utc=True)
    if holds in ("integer", "boolean", "empty"):
        return pd.to_numeric(column.convert_dtypes())
    if holds in ("floating", "mixed-integer-float", "decimal"):
        return pd.to_numeric(column)
    if holds not in ("string", "mixed", "mixed-integer"):
        return column
    text = column.dropna().astype(str)
    counts = text.value_counts(sort=False)
    levels = [level.strip() for level in counts.index]
    if levels and all(ISO_DATE.fullmatch(level.replace(" ", "T")) for level in levels):
        dates = pd.to_datetime(column, format="ISO8601", errors="coerce")
        return dates if dates.count() == len(text) else column
    word = words.stray_word(levels, counts.tolist())
    if word is not None:
        row = np.flatnonzero(column.astype(str).str.strip() == word)[0]
        raise InputError(words.stray_message(f"{source}, row {row}", name, word))
    # Whole numbers kept as text are codes, as clusters often are. Fractions are measurements.
    if all(map(words.is_number, levels)) and any("." in level for level in levels):
        return column.astype(float)
    return column


def _encode(column: pd.Series[Any], where: str) -> tuple[Floats, list[str] | None]:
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
