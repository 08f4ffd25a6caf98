"""Writing tables for other programs."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from upath import UPath

Frames = pd.DataFrame | Iterable[pd.DataFrame]

# A spreadsheet runs a cell that starts like this as a formula.
_FORMULA = r"^([=+\-@\t\r])"


def write_csv(frames: Frames, path: UPath | str) -> None:
    """Write one frame, or several with the same columns, without their index.

    Text that a spreadsheet would run gets a leading apostrophe, which makes it stay text.
    """
    with UPath(path).open("wb") as file:
        for number, frame in enumerate([frames] if isinstance(frames, pd.DataFrame) else frames):
            table = pa.Table.from_pandas(frame, preserve_index=False)
            names = _inert(pa.array(table.column_names)).to_pylist()
            table = pa.table([_inert(column.combine_chunks()) for column in table], names=names)
            pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(include_header=number == 0))


def _inert(column: Any) -> Any:
    if pa.types.is_dictionary(column.type):
        return _inert(column.dictionary).take(column.indices)
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        return pc.replace_substring_regex(column, _FORMULA, r"'\1")
    return column
