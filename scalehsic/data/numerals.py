"""Arrays of text cells, and the numbers that they spell."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from scalehsic.arrays import Floats, Mask
from scalehsic.data import words

_MISSING = pa.array(words.MISSING)
_NO_TEXT = pa.scalar(None, pa.string())


@dataclass(frozen=True)
class Numerals:
    """How numbers are spelled. `grouped` lets the other mark separate thousands."""

    decimal: str = "."
    grouped: bool = False

    def plain(self, cells: Any) -> Any:
        """The cells with a decimal point and no grouping. What was no number stays none."""
        other = "," if self.decimal == "." else "."
        if self.grouped:
            pattern = rf"^[-+]?[1-9]\d{{0,2}}(\{other}\d{{3}})+(\{self.decimal}\d*)?$"
            bare = pc.replace_substring(cells, other, "")
            cells = pc.if_else(pc.match_substring_regex(cells, pattern), bare, cells)
        if self.decimal == ",":
            cells = pc.replace_substring(pc.replace_substring(cells, ".", "'"), ",", ".")
        return cells

    def parse(self, cells: Any) -> tuple[Floats, Mask]:
        """The cells as numbers, and which of them are words."""
        cells = self.plain(cells)
        numbers = _floats(cells)
        if numbers is None:
            cells = cleaned(cells)
            numbers = _floats(cells)
        if numbers is not None:
            return numbers, np.zeros(len(cells), dtype=bool)
        cells = pc.replace_substring(cells, "−", "-")
        numeric = pc.match_substring_regex(cells, f"^{words.NUMBER}$")
        parsed = pc.if_else(numeric, cells, _NO_TEXT).cast(pa.float64())
        spoiled = pc.invert(numeric.fill_null(True)).to_numpy(zero_copy_only=False)
        return parsed.to_numpy(zero_copy_only=False), spoiled


@dataclass(frozen=True)
class Cells:
    """A batch of text as one array, row after row. An Arrow table costs 10 KB a column."""

    flat: Any
    width: int

    def __len__(self) -> int:
        return len(self.flat) // self.width

    def __getitem__(self, j: int) -> Any:
        cells = self.joined(np.array([j]))
        return pa.chunked_array([pc.if_else(pc.equal(cells, ""), _NO_TEXT, cells)])

    def joined(self, columns: NDArray[np.intp]) -> Any:
        """The cells of these columns, column after column."""
        return self.flat.take((columns[:, None] + self.width * np.arange(len(self))).ravel())


def _floats(cells: Any) -> Any:
    try:
        cells[:: max(1, len(cells) // 1000) | 1].cast(pa.float64())  # failing at length is slow
        return cells.cast(pa.float64()).to_numpy(False)
    except pa.ArrowInvalid:
        return None


def cleaned(cells: Any) -> Any:
    """Text without padding, and null where it says that the value is missing."""
    cells = pc.utf8_trim_whitespace(cells)
    return pc.if_else(pc.is_in(cells, _MISSING), _NO_TEXT, cells)
