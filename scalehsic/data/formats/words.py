"""Telling numbers, missing values and categories apart in text."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from scalehsic.data.formats.columnar import Arrow

# The last four are those of Eurostat, the World Bank, the OECD and the United Nations.
_MARKS = "NA N/A n/a #N/A <NA> NaN nan -nan NAN NaT null NULL : .. ... …"
MISSING = ("", *_MARKS.split())
FLAG = r" [bcdefmnprsuz]{1,4}$"  # after one of Eurostat's values: provisional, estimated and so on
NUMBER = r"[-+]?((\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|[iI]nf(inity)?|INF)"

# Numbers dressed for people: $1,200, 12%, (3.5), 1 200, 3.5 kg.
_DRESSED = re.compile(r"[-+(]?[$€£¥]?\s*-?\d[\d.,'’\s]*[-%)€$£]?|-?\d+[.,]\d+\s?[^\W\d]{1,4}")
_UNIT = re.compile(rf"{NUMBER}\s\S{{1,8}}")
_NUMBER = re.compile(NUMBER)
_CENSORED = re.compile(rf"[<>~]=?\s*{NUMBER}")

_EXAMINED = 5000  # different values of a column that are enough to tell what it holds
_FEW = 12  # "5 mg" may name one of this many treatments, but not one of a hundred


def is_number(text: str) -> bool:
    return _NUMBER.fullmatch(text) is not None


def without(cells: Arrow, marks: Arrow) -> Arrow:
    """The text, with null in place of any of `marks`."""
    return pc.if_else(pc.is_in(cells, marks), pa.scalar(None, pa.string()), cells)


def numeric(cells: Arrow) -> Arrow:
    """Whether each cell of text spells a number."""
    return pc.match_substring_regex(cells, f"^{NUMBER}$")


def are_fractions(cells: Arrow) -> bool:
    """Whether all the text spells numbers, and some of them have a decimal point."""
    return bool(pc.all(numeric(cells)).as_py() and pc.any(pc.match_substring(cells, ".")).as_py())


def stray_word(levels: Arrow, sample: Arrow) -> str | None:
    """A value that spoils what is otherwise a column of numbers, or None if there is none.

    `levels` are the column's different values, and `sample` is some of its cells. The column is
    one of numbers if most of either are numbers, perhaps with units or symbols.
    """
    words = levels.filter(pc.invert(numeric(levels)))[:_EXAMINED].to_pylist()
    if not words:
        return None
    examined = levels[:_EXAMINED].to_pylist()
    censored, units = any(map(is_number, examined)), len(examined) > _FEW
    numbers = [
        level
        for level in examined
        if is_number(level)
        or _DRESSED.fullmatch(level)
        or (censored and _CENSORED.fullmatch(level))
        or (units and _UNIT.fullmatch(level))
    ]
    if not numbers:
        return None
    rows = [
        pc.sum(pc.is_in(sample, pa.array(some, pa.string())), min_count=0).as_py()
        for some in (numbers, examined)
    ]
    if 2 * len(numbers) < len(examined) and 2 * rows[0] <= rows[1]:
        return None
    return str(next((word for word in words if not _DRESSED.fullmatch(word)), words[0]))


def stray_message(where: str, column: str, word: str) -> str:
    """The error for a stray word, with the cure that fits it."""
    if not (_DRESSED.fullmatch(word) or _UNIT.fullmatch(word)):
        cure = "Correct it or, if it marks a missing value, name it in missing (--missing)"
    elif re.fullmatch(r"[-+]?[\d.,]+", word) and ("," in word or word.count(".") > 0):
        cure = 'If it is a number, give its decimal mark with decimal="," or "." (--decimal)'
    else:
        cure = "Save plain numbers, without units, symbols or grouped digits"
    return (
        f"{where}: column {column!r} holds numbers, but {word[:60]!r} is not one. {cure}. "
        "If the column holds categories, name it in categorical (--categorical); "
        "to do without it, name it in drop (--drop)."
    )
