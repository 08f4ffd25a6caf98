"""Rows such as Total and Mean, which sum up the other rows and are not samples."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np

from scalehsic.arrays import Floats, cut
from scalehsic.data.source import PIECE, Table
from scalehsic.errors import InputError

_WORDS = ("total", "totals", "grand total", "sum", "mean", "average", "avg", "all", "overall")
SPELLINGS = frozenset(
    spell(word) + colon
    for word in _WORDS
    for spell in (str.lower, str.upper, str.title, str.capitalize)
    for colon in ("", ":")
)
_ROUNDING = 0.01  # the share by which a rounded total or mean may differ from the exact one


def sums_up(row: Floats, values: Any, among: slice, skipped: Collection[int] = ()) -> bool:
    """Whether most of the numbers in `row`, (columns,), are the sum or mean of their column.

    `values` is an array or a reader, whose rows `among` count unless they are `skipped`.
    """
    sums, counts = np.zeros((2, len(row)))
    for rows in cut(among, max(1, PIECE // len(row))):
        block = values[rows, :][~np.isin(np.arange(rows.start, rows.stop), list(skipped))]
        sums += np.nansum(block, axis=0, dtype=float)
        counts += np.count_nonzero(~np.isnan(block), axis=0)
    right = np.isclose(row, [sums, sums / np.maximum(counts, 1)], _ROUNDING, 0).any(axis=0)
    telling = ~np.isnan(row) & (row != 0)
    return bool(2 * np.count_nonzero(right & telling) >= np.count_nonzero(telling) > 0)


def refuse_totals(name: str, table: Table) -> None:
    """Refuse a table in memory if a row is named like a total and its numbers bear that out."""
    suspects: dict[int, str] = {}
    labels = table.labels.key if table.labels else None
    if labels is not None and labels.dtype == object:
        for word in SPELLINGS.intersection(labels):
            suspects[int(np.argmax(labels == word))] = word
        if len(labels) and "total" in str(labels[-1]).lower():  # as in "World total"
            suspects[len(labels) - 1] = labels[-1]
    for j, levels in table.levels.items():
        for word in SPELLINGS.intersection(levels):
            rows = np.flatnonzero(table.values[:, j] == levels.index(word))
            suspects |= {int(rows[0]): word} if len(rows) == 1 else {}
    for position, word in suspects.items():
        row = table.values[position].astype(float)
        row[[*table.levels, *table.aside]] = np.nan
        # Beside fewer than three other rows, a sample may well equal their sum or mean.
        m = len(table.values)
        if m > len(suspects) + 2 and sums_up(row, table.values, slice(0, m), suspects):
            raise InputError(
                f"{name}: row {position} (counting from 0) is a summary row ({word!r}), not a "
                "sample. Remove it."
            )
