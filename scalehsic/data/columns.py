"""Arrow batches to float64 blocks, learning on the way what each column holds."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from scalehsic.arrays import Floats
from scalehsic.data import words
from scalehsic.data.dates import are_dates
from scalehsic.data.numerals import Cells, Numerals, cleaned
from scalehsic.data.source import EXACT

MAX_LEVELS = 250_000  # text with more different values than this is an identifier

Locate = Callable[[int], str]  # a batch's row -> "table.csv, line 12"


@dataclass
class _Text:
    """What has been seen of a column of text."""

    dates: bool
    codes: dict[str, int] = field(default_factory=dict)
    present: int = 0
    overflowed: bool = False

    @property
    def unique(self) -> bool:
        return self.overflowed or len(self.codes) == self.present


class Columns:
    """A table's columns. Each is numbers or text from the first batch in which it has a value."""

    def __init__(
        self,
        names: list[str],
        categorical: Collection[int],
        label: int | None,
        numerals: Numerals,
        shift: bool,
    ) -> None:
        self.names, self.categorical, self.label = names, categorical, label
        self.numerals, self.shift = numerals, shift
        self.numeric = np.zeros(len(names), dtype=bool)
        self.text: dict[int, _Text] = {}
        self.offsets: dict[int, int] = {}  # for huge integers: the first, subtracted exactly
        self.faults: dict[int, str] = {}
        self.notes: set[str] = set()
        self.rows = 0

    def convert(self, table: Any, locate: Locate) -> Floats:
        """A batch, whose columns are strings or numbers, as a column-major block."""
        block = np.empty((len(self.names), len(table)))
        wide = isinstance(table, Cells)
        plain = np.ones(len(self.names), dtype=bool)  # text that is to be read as numbers
        for j, column in enumerate(() if wide else table.columns):
            if column.type != pa.string():
                self.numeric[j], plain[j] = True, False
                column = self._shifted(j, column) if pa.types.is_integer(column.type) else column
                np.concatenate([part.to_numpy(False) for part in column.chunks], out=block[j])
        for j in {*self.text, *self.categorical, *([] if self.label is None else [self.label])}:
            if plain[j]:
                block[j], plain[j] = self._encode(j, table[j]), False
        unknown = np.flatnonzero(plain)
        if len(unknown):  # all at once: a call for each of 50,000 columns would be slow
            if wide:
                joined = table.joined(unknown)
            else:
                joined = pa.concat_arrays([p for j in unknown.tolist() for p in table[j].chunks])
            numbers, spoiled = (a.reshape(len(unknown), -1) for a in self.numerals.parse(joined))
            block[unknown] = numbers
            self._review(unknown, numbers, spoiled, table, block, locate)
        self.rows += len(table)
        return block.T

    def _review(
        self, unknown: Any, numbers: Any, spoiled: Any, cells: Any, block: Any, locate: Locate
    ) -> None:
        """Deal with the words and the huge integers among cells that were read as numbers."""
        worded, huge = spoiled.any(axis=1), (np.abs(numbers) > EXACT).any(axis=1)
        for place in np.flatnonzero(worded):
            j, row = int(unknown[place]), int(spoiled[place].argmax())
            word = cells[j][row].as_py().strip()
            if not self.numeric[j]:
                word = self._stray(cleaned(cells[j].combine_chunks()))
                if word is None:
                    block[j] = self._encode(j, cells[j])
                    continue
                row = pc.index(pc.utf8_trim_whitespace(cells[j]), word).as_py()
            self.numeric[j] = True
            if j not in self.faults:
                self.faults[j] = words.stray_message(locate(row), self.names[j], word)
        for place in np.flatnonzero((huge | np.isin(unknown, list(self.offsets))) & ~worded):
            j = int(unknown[place])
            try:
                integers = cleaned(cells[j]).cast(pa.decimal128(38))
            except pa.ArrowInvalid:  # large, but not whole
                block[j] -= self.offsets.get(j, 0)
                continue
            if j in self.offsets or not self.numeric[j]:
                block[j] = self._shifted(j, integers).to_numpy()
        self.numeric[unknown[~worded & ~np.isnan(numbers).all(axis=1)]] = True

    def _shifted(self, j: int, integers: Any) -> Any:
        if self.shift and j not in self.offsets and integers.null_count < len(integers):
            first = int(integers.drop_null()[0].as_py())
            self.offsets[j] = first if EXACT < abs(first) < 2**64 else 0
        if not self.offsets.get(j):
            return integers.cast(pa.float64(), safe=False)
        exact = pa.decimal256(40)
        differences = pc.subtract(integers.cast(exact), pa.scalar(self.offsets[j], exact))
        return differences.cast(pa.float64())

    def _stray(self, cells: Any) -> str | None:
        if are_dates(cells):
            return None
        counted = pc.value_counts(cells.drop_null())[:5000]
        levels, counts = counted.field(0), counted.field(1).to_pylist()
        spelled = dict(
            zip(self.numerals.plain(levels).to_pylist(), levels.to_pylist(), strict=True)
        )
        if len(spelled) < len(counts):
            counts = [1] * len(spelled)
        word = words.stray_word(list(spelled), counts)
        return None if word is None else spelled[word]

    def _encode(self, j: int, column: Any) -> Any:
        cells = cleaned(column.combine_chunks())
        if j not in self.text:
            self.text[j] = _Text(j not in self.categorical and are_dates(cells))
        seen = self.text[j]
        seen.present += len(cells) - cells.null_count
        if seen.dates:
            try:
                micros = cells.cast(pa.timestamp("us")).cast(pa.int64())
                return micros.to_numpy(zero_copy_only=False) / 86_400e6
            except pa.ArrowInvalid:
                self.faults[j] = (
                    f"Column {self.names[j]!r} holds dates. To use them as numbers, "
                    "write them as 2001-12-31; to use them as groups, name it in categorical."
                )
        if seen.dates or seen.overflowed or (j == self.label and j not in self.categorical):
            return np.nan
        encoded = cells.dictionary_encode()
        levels = encoded.dictionary.to_pylist()
        for level in sorted(set(levels).difference(seen.codes)):
            seen.codes[level] = len(seen.codes)
        codes = np.array([*map(seen.codes.__getitem__, levels), np.nan])
        if len(seen.codes) > MAX_LEVELS and j not in self.categorical:
            seen.overflowed, seen.codes = True, {}
        return codes[encoded.indices.fill_null(-1).to_numpy()]

    def candidates(self) -> list[int]:
        """The columns that may label the rows, best first."""
        if self.label is not None:
            return [self.label]
        free = {j: seen for j, seen in sorted(self.text.items()) if j not in self.categorical}
        dated = [j for j, seen in free.items() if seen.dates]
        return dated[:2] + [j for j in free if self._identifies(j)][:2]

    def _identifies(self, j: int) -> bool:
        seen = self.text[j]
        return not seen.dates and seen.unique and seen.present > max(1, self.rows / 2)

    def verdicts(self, name: str, label: int | None) -> dict[str, Any]:
        """The levels of the categories, and the columns that are set aside or at fault."""
        levels, aside, faults = {}, {}, dict(self.faults)
        for j, seen in self.text.items():
            if j in self.categorical or not (
                seen.dates or j == label or self._identifies(j) or seen.overflowed
            ):
                levels[j] = list(seen.codes)
                word = (
                    None if j in self.categorical else self._stray(pa.array(levels[j], pa.string()))
                )
                if word is not None:
                    faults[j] = words.stray_message(name, self.names[j], word)
                continue
            many = f"it has over {MAX_LEVELS:,} different values, so it is an identifier"
            aside[j] = words.DATES if seen.dates else many if seen.overflowed else words.IDENTIFIER
            aside[j] = words.LABELS if j == label else aside[j]
            if not seen.dates:
                faults[j] = (
                    f"{name}: column {self.names[j]!r} is not data: {aside[j]}. "
                    "To use it as categories, name it in categorical (--categorical)."
                )
        return {"levels": levels, "aside": aside, "faults": faults}
