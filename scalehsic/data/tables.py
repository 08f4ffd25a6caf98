"""Writing tables for other programs."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from upath import UPath

ROW_GROUP = 250_000

# A spreadsheet runs a cell that starts like this as a formula.
_FORMULA = r"^([=+\-@\t\r])"


def write_csv(parts: Any, path: UPath | str) -> None:
    """Write a DataFrame or Arrow table, or several with the same columns, without any index.

    Text that a spreadsheet would run gets a leading apostrophe, which makes it stay text.
    """
    with UPath(path).open("wb") as file:
        for number, table in enumerate(_tables(parts)):
            names = _inert(pa.array(table.column_names)).to_pylist()
            table = pa.table([_inert(c.combine_chunks()) for c in table.columns], names=names)
            pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(include_header=number == 0))


def write_parquet(parts: Any, path: UPath | str) -> None:
    """Write the same as one Parquet file, with its text unchanged. Give at least one table."""
    from pyarrow.parquet import ParquetWriter

    tables = _tables(parts)
    first = next(tables)
    # Dictionaries only slow the writing of numbers that seldom repeat.
    coded = [field.name for field in first.schema if not pa.types.is_floating(field.type)]
    with (
        UPath(path).open("wb") as file,
        ParquetWriter(file, first.schema, use_dictionary=coded, write_page_checksum=True) as writer,
    ):
        writer.write_table(first, ROW_GROUP)
        for table in tables:
            writer.write_table(table, ROW_GROUP)


def _tables(parts: Any) -> Iterator[Any]:
    for part in [parts] if hasattr(parts, "columns") else parts:
        yield (
            part if isinstance(part, pa.Table) else pa.Table.from_pandas(part, preserve_index=False)
        )


def _inert(column: Any) -> Any:
    if pa.types.is_dictionary(column.type):
        return _inert(column.dictionary).take(column.indices)
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        return pc.replace_substring_regex(column, _FORMULA, r"'\1")
    return column
