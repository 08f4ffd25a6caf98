"""Arrays of text cells, and the numbers that they spell."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from scalehsic.arrays import Floats, Mask
from scalehsic.data.formats import words
from scalehsic.data.formats.columnar import Arrow

_EMPTY = pa.array([""])


@dataclass(frozen=True)
class Numerals:
    """How a file spells its numbers and its missing values."""

    decimal: str
    grouped: bool  # whether the other of "." and "," may separate thousands
    missing: tuple[str, ...]

    def cleaned(self, cells: Arrow) -> Arrow:
        """Text without padding, and null where it says that the value is missing."""
        return words.without(pc.utf8_trim_whitespace(cells), pa.array(self.missing))

    def plain(self, cells: Arrow) -> Arrow:
        """The cells with a decimal point and no grouping. What was no number stays none."""
        other = "," if self.decimal == "." else "."
        if self.grouped:
            pattern = rf"^[-+]?[1-9]\d{{0,2}}(\{other}\d{{3}})+(\{self.decimal}\d*)?$"
            bare = pc.replace_substring(cells, other, "")
            cells = pc.if_else(pc.match_substring_regex(cells, pattern), bare, cells)
        if self.decimal == ",":
            cells = pc.replace_substring(pc.replace_substring(cells, ".", "'"), ",", ".")
        return cells

    def parse(self, cells: Arrow) -> tuple[Floats, Mask]:
        """The cells as numbers, NaN where there is none, and which of them are words."""
        # Most blocks hold only bare numbers. A mark that looks like one is masked by `pick`.
        numbers = _floats(cells) if self.decimal == "." and not self.grouped else None
        if numbers is None:
            cells = self.plain(self.cleaned(cells))
            numbers = _floats(cells)
        if numbers is not None:
            return numbers, np.zeros(len(cells), dtype=bool)
        cells = pc.replace_substring(cells, "−", "-")
        numeric = words.numeric(cells)
        parsed = pc.if_else(numeric, cells, pa.scalar(None, pa.string())).cast(pa.float64())
        return parsed.to_numpy(False), pc.invert(numeric.fill_null(True)).to_numpy(False)


@dataclass(frozen=True)
class WideCells:
    """A batch of text as one array, row after row. An Arrow table costs 10 KB a column."""

    flat: Arrow
    width: int

    def __len__(self) -> int:
        return len(self.flat) // self.width

    def __getitem__(self, j: int) -> Arrow:
        return pa.chunked_array([words.without(self.joined(np.array([j])), _EMPTY)])

    def joined(self, columns: NDArray[np.intp]) -> Arrow:
        """The cells of these columns, column after column."""
        return self.flat.take((columns[:, None] + self.width * np.arange(len(self))).ravel())


def _floats(cells: Arrow) -> Floats | None:
    try:
        cells[:: max(1, len(cells) // 1000) | 1].cast(pa.float64())  # failing at length is slow
        numbers: Floats = cells.cast(pa.float64()).to_numpy(False)
    except pa.ArrowInvalid:
        return None
    return numbers
