"""Batches of text cells as float64 blocks, learning on the way what each column holds."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from scalehsic.arrays import Floats, Indices, Mask
from scalehsic.data.formats import columnar, dates, words
from scalehsic.data.formats.columnar import Arrow, Claim, ColumnInfo
from scalehsic.data.formats.text.numerals import Numerals, WideCells
from scalehsic.data.labels import DATES, IDENTIFIER, LABELS, Levels, is_id_name
from scalehsic.data.source import EXACT
from scalehsic.data.totals import SPELLINGS
from scalehsic.errors import InputError

_MICROSECONDS_A_DAY = 86_400e6
_NONE = pa.array([], pa.string())
_KEPT = 2  # candidates of each kind for labelling the rows, in case the first proves unfit

# What a column holds: "text", "dates", numbers from which this integer is taken, or nothing yet.
Kind = str | int | None
Locate = Callable[[int], str]  # names a batch's row, as in "table.csv, line 12"


@dataclass
class _TextColumn:
    """What has been seen of a column of text."""

    dates: bool
    repeats: bool  # whether its dates do
    levels: Arrow = field(default_factory=lambda: _NONE)  # in order of their codes
    present: int = 0
    overflowed: bool = False


class ColumnEncoder:
    """A file's columns. Each is numbers or text from the first batch in which it has a value.

    The columns in `categorical`, and the one at `label`, are text whatever they hold. With
    `shift`, huge integers have their column's first value subtracted, which keeps them exact.
    """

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
        self.text: dict[int, _TextColumn] = {}
        self.offsets: dict[int, int] = {}
        self.faults: dict[int, str] = {}
        self.notes: set[str] = set()
        self.rows = 0

    def for_columns(self, names: list[str]) -> ColumnEncoder:
        """A new encoder of some of the columns, which has seen no rows but knows what they hold."""
        position = {name: j for j, name in enumerate(self.names)}
        places = {position[name]: k for k, name in enumerate(names)}
        categorical = [k for j, k in places.items() if j in self.categorical]
        label = None if self.label is None else places[self.label]
        new = ColumnEncoder(names, categorical, label, self.numerals, self.shift)
        new.numeric = self.numeric[list(places)]
        new.offsets = {k: self.offsets[j] for j, k in places.items() if j in self.offsets}
        for j, k in places.items():
            if seen := self.text.get(j):
                new.text[k] = _TextColumn(seen.dates, seen.repeats)
        return new

    def kinds(self) -> list[Kind]:
        found: list[Kind] = [0 if numeric else None for numeric in self.numeric.tolist()]
        for j, offset in self.offsets.items():
            found[j] = offset
        for j, seen in self.text.items():
            found[j] = "dates" if seen.dates else "text"
        return found

    def record(self) -> tuple[dict[str, Arrow], dict[str, Any]]:
        """What it has seen: each text column's levels by name, and the rest as plain values."""
        texts = {self.names[j]: seen for j, seen in self.text.items()}
        return {name: seen.levels for name, seen in texts.items()}, {
            "rows": self.rows,
            "kinds": self.kinds(),
            "texts": {name: [seen.present, seen.overflowed] for name, seen in texts.items()},
            "faults": list(self.faults.items()),
            "notes": sorted(self.notes),
        }

    def absorb(self, places: list[int], levels: Mapping[str, Arrow], facts: dict[str, Any]) -> bool:
        """Take in the `record` of the next rows of some columns, unless they hold other kinds."""
        kinds = self.kinds()
        for j, kind in zip(places, facts["kinds"], strict=True):
            if None not in (kind, kinds[j]) and kind != kinds[j]:
                return False
            if isinstance(kind, int):
                self.numeric[j] = True
                self.offsets |= {j: kind} if kind else {}
            elif kind is not None:
                seen = self.text.setdefault(j, _TextColumn(kind == "dates", repeats=False))
                present, overflowed = facts["texts"][self.names[j]]
                seen.present, seen.overflowed = seen.present + present, seen.overflowed | overflowed
                own = levels[self.names[j]]
                self._add_levels(j, own.filter(pc.invert(pc.is_in(own, seen.levels))))
        self.faults = {places[k]: fault for k, fault in facts["faults"]} | self.faults
        self.notes.update(facts["notes"])
        self.rows += facts["rows"]
        return True

    def plain_numbers(self) -> Mask:
        """The columns that the parser may read as float64 by itself."""
        plain = self.numeric & (not self.numerals.grouped)
        plain[[*self.faults, *self.offsets]] = False
        return plain

    def holds_dates(self, j: int) -> bool:
        return j in self.text and self.text[j].dates

    def is_level(self, j: int, word: str) -> bool:
        """Whether `word` is a category of column `j`, as far as is known."""
        return j in self.categorical or (
            j in self.text and pc.index(self.text[j].levels, word).as_py() >= 0
        )

    def convert(self, cells: Arrow | WideCells, locate: Locate) -> Floats:
        """A batch, whose columns are text or float64, as a column-major block (rows, columns)."""
        block = np.empty((len(self.names), len(cells)))
        unread = np.ones(len(self.names), dtype=bool)
        for j, column in enumerate(() if isinstance(cells, WideCells) else cells.columns):
            if column.type != pa.string():
                np.concatenate([part.to_numpy(False) for part in column.chunks], out=block[j])
                unread[j] = False
        for j in {*self.text, *self.categorical, *([] if self.label is None else [self.label])}:
            block[j], unread[j] = self._encode(j, cells[j]), False
        rest = np.flatnonzero(unread)
        if len(rest):  # all at once: a call for each of 50,000 columns would be slow
            if isinstance(cells, WideCells):
                joined = cells.joined(rest)
            else:
                joined = pa.concat_arrays([p for j in rest.tolist() for p in cells[j].chunks])
            numbers, spoiled = self.numerals.parse(joined)
            numbers, spoiled = numbers.reshape(len(rest), -1), spoiled.reshape(len(rest), -1)
            block[rest] = numbers
            self._review(rest, numbers, spoiled, cells, block, locate)
        self.rows += len(cells)
        return block.T

    def _review(
        self,
        columns: Indices,
        numbers: Floats,
        spoiled: Mask,
        cells: Arrow | WideCells,
        block: Floats,
        locate: Locate,
    ) -> None:
        """Correct `block` for the words and huge integers in `columns`, just read as `numbers`."""
        worded, huge = np.array(spoiled.any(axis=1)), (np.abs(numbers) > EXACT).any(axis=1)
        for place in np.flatnonzero(worded):
            j, row = int(columns[place]), int(spoiled[place].argmax())
            word = cells[j][row].as_py().strip()
            if (unflagged := self._unflagged(j, cells[j], numbers[place])) is not None:
                block[j], self.numeric[j] = unflagged, True
                continue
            if not self.numeric[j]:
                word = self._stray(self.numerals.cleaned(cells[j].combine_chunks()))
                if word is None:
                    block[j] = self._encode(j, cells[j])
                    continue
                row = pc.index(pc.utf8_trim_whitespace(cells[j]), word).as_py()
            if word in SPELLINGS and j == 0:  # dropping the column would leave the row in
                raise InputError(f"{locate(row)} is a summary row ({word!r}). Remove it.")
            self.numeric[j] = True
            if j not in self.faults:
                self.faults[j] = words.stray_message(locate(row), self.names[j], word)
        for place in np.flatnonzero((huge | np.isin(columns, list(self.offsets))) & ~worded):
            j = int(columns[place])
            if is_id_name(self.names[j]) and not self.numeric[j]:  # it needs every digit
                block[j], worded[place] = self._encode(j, cells[j]), True
            elif self.shift and (j in self.offsets or not self.numeric[j]):
                block[j] = self._shifted(j, cells[j], block[j])
        self.numeric[columns[~worded & ~np.isnan(numbers).all(axis=1)]] = True

    def _unflagged(self, j: int, column: Arrow, numbers: Floats) -> Floats | None:
        """The column's numbers, if its only words are flags, as in "12.3 p" and ": c".

        Some of its `numbers` must have none, or the letters may be a unit or name a category.
        """
        if not self.numeric[j] and np.isnan(numbers).all():
            return None
        cells = pc.utf8_trim_whitespace(column.combine_chunks())
        values, spoiled = self.numerals.parse(pc.replace_substring_regex(cells, words.FLAG, ""))
        if spoiled.any():
            return None
        self.notes.add('Flags after values, as in "12.3 p", are passed over.')
        return values

    def _shifted(self, j: int, column: Arrow, rounded: Floats) -> Floats:
        """A column less its first value, if that is a huge integer."""
        exact = pa.decimal256(40)
        try:
            integers = self.numerals.cleaned(column).cast(pa.decimal128(38)).cast(exact)
        except pa.ArrowInvalid:  # large, but not whole
            return rounded - self.offsets.get(j, 0)
        if j not in self.offsets:
            first = int(integers.drop_null()[0].as_py())
            if not EXACT < abs(first) < 2**64:
                return rounded
            self.offsets[j] = first
        differences = pc.subtract(integers, pa.scalar(self.offsets[j], exact))
        return np.asarray(differences.cast(pa.float64()).to_numpy())

    def _stray(self, cells: Arrow) -> str | None:
        """The value, as the file spells it, that spoils a column of numbers. None for real text."""
        if dates.are_dates(cells):
            return None
        plain = self.numerals.plain(cells)
        word = words.stray_word(plain.unique().drop_null(), plain)
        return None if word is None else str(cells[pc.index(plain, word).as_py()].as_py())

    def _encode(self, j: int, column: Arrow) -> Floats | float:
        """A column of text as the codes of its levels or, if it holds dates, as days."""
        cells = self.numerals.cleaned(column.combine_chunks())
        if j not in self.text:
            dated = j not in self.categorical and dates.are_dates(cells)
            self.text[j] = _TextColumn(dated, dated and dates.repeat(cells.drop_null()))
        seen = self.text[j]
        seen.present += len(cells) - cells.null_count
        if seen.dates:
            try:
                microseconds = cells.cast(pa.timestamp("us")).cast(pa.int64())
                return np.asarray(microseconds.to_numpy(False) / _MICROSECONDS_A_DAY)
            except pa.ArrowInvalid:
                self.faults[j] = (
                    f"Column {self.names[j]!r} holds dates. To use them as numbers, "
                    "write them as 2001-12-31; to use them as groups, name it in categorical."
                )
        if seen.dates or seen.overflowed or (j == self.label and j not in self.categorical):
            return np.nan
        encoded = cells.dictionary_encode()
        # The hash table is built of this batch's levels, which are the fewer.
        known = pc.index_in(seen.levels, encoded.dictionary).fill_null(-1).to_numpy()
        codes = np.full(len(encoded.dictionary) + 1, np.nan)
        codes[known[known >= 0]] = np.flatnonzero(known >= 0)
        new = np.flatnonzero(np.isnan(codes[:-1]))
        new = new[pc.sort_indices(encoded.dictionary.take(new)).to_numpy()]
        codes[new] = len(seen.levels) + np.arange(len(new))
        self._add_levels(j, encoded.dictionary.take(new))
        return np.asarray(codes[encoded.indices.fill_null(-1).to_numpy()])

    def _add_levels(self, j: int, new: Arrow) -> None:
        seen = self.text[j]
        if len(new):
            seen.levels = pa.concat_arrays([seen.levels, new])
        if seen.overflowed or (
            len(seen.levels) > columnar.MAX_LEVELS and j not in self.categorical
        ):
            seen.overflowed, seen.levels = True, _NONE

    def candidates(self, block: Floats) -> list[int]:
        """The columns that may label the rows or identify them, judging by the first `block`."""
        named = [j for j in np.flatnonzero(self.numeric).tolist() if is_id_name(self.names[j])]
        numbered = [j for j in named if columnar.are_ids(pa.array(block[:, j]))]
        numbered = numbered if len(self.names) > 1 else []  # a lone column is meant as data
        if self.label is not None:
            return [self.label, *numbered]
        free = [j for j in sorted(self.text) if j not in self.categorical]
        dated = [j for j in free if self.text[j].dates]
        return dated[:_KEPT] + [j for j in free if self._identifies(j)][:_KEPT] + numbered

    def _identifies(self, j: int) -> bool:
        seen = self.text[j]
        unique = seen.overflowed or len(seen.levels) == seen.present
        return not seen.dates and unique and seen.present > max(1, self.rows / 2)

    def infos(self, name: str) -> dict[int, ColumnInfo]:
        """What the whole of the file `name` has shown of the columns that are not plain numbers."""
        found = {j: ColumnInfo(fault=fault) for j, fault in self.faults.items()}
        return found | {j: self._info(name, j) for j in self.text}

    def _info(self, name: str, j: int) -> ColumnInfo:
        seen, column = self.text[j], self.names[j]
        chosen = Claim.CHOSEN if j == self.label else None
        if j in self.categorical:
            return ColumnInfo(Levels.of(seen.levels), claim=chosen)
        if seen.dates:
            claim = Claim.REPEATED_DATES if seen.repeats else Claim.DATES
            complete = seen.present == self.rows
            return ColumnInfo(
                None, DATES, self.faults.get(j), chosen or (claim if complete else None)
            )
        if chosen or seen.overflowed:
            why = LABELS if chosen else columnar.too_many_levels()
            as_text = Claim.TEXT if self._identifies(j) else None
            return ColumnInfo(None, why, columnar.not_data(name, column, why), chosen or as_text)
        if self._identifies(j):  # its values are kept so that a match of rows can be checked
            fault = columnar.not_data(name, column, IDENTIFIER)
            return ColumnInfo(Levels.of(seen.levels), IDENTIFIER, fault, Claim.TEXT)
        word = self._stray(seen.levels)
        return ColumnInfo(
            Levels.of(seen.levels), fault=word and words.stray_message(name, column, word)
        )
