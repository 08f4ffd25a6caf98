"""Telling numbers, missing values and categories apart in text."""

import re
from collections.abc import Sequence

MISSING = [
    "",
    "NA",
    "N/A",
    "n/a",
    "NaN",
    "nan",
    "-nan",
    "NAN",
    "null",
    "NULL",
    "#N/A",
    "<NA>",
    "NaT",
]
NUMBER = r"[-+]?((\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|[iI]nf(inity)?|INF)"

# Numbers dressed for people: $1,200, 12%, (3.5), 1 200, 3.5 kg.
_DRESSED = re.compile(r"[-+(]?[$€£¥]?\s*-?\d[\d.,'’\s]*[-%)€$£]?|-?\d+[.,]\d+\s?[^\W\d]{1,4}")
_UNIT = re.compile(rf"{NUMBER}\s\S{{1,8}}")
_NUMBER = re.compile(NUMBER)
_CENSORED = re.compile(rf"[<>~]=?\s*{NUMBER}")

IDENTIFIER = "its text never repeats, so it is an identifier"
DATES = "it holds dates"
LABELS = "it labels the rows"


def remark(column: str, why: str) -> str:
    """A sentence on a column that is set aside."""
    subject = "The first column" if column == "unnamed 1" else f"Column {column!r}"
    return f"{subject} labels the rows." if why == LABELS else f"{subject} is left out: {why}."


def is_number(text: str) -> bool:
    return _NUMBER.fullmatch(text) is not None


def stray_word(levels: Sequence[str], counts: Sequence[int]) -> str | None:
    """A value that spoils what is otherwise a column of numbers. None for real categories."""
    words, plain, numeric, numeric_rows = [], 0, 0, 0
    many = len(levels) > 12  # "5 mg" may be a treatment, but not one of a hundred
    for level, count in zip(levels, counts, strict=True):
        number = is_number(level)
        plain += number
        if not number:
            words.append(level)
        measured = (plain and _CENSORED.fullmatch(level)) or (many and _UNIT.fullmatch(level))
        if number or measured or _DRESSED.fullmatch(level):
            numeric, numeric_rows = numeric + 1, numeric_rows + count
    mostly = 2 * numeric >= len(levels) or 2 * numeric_rows > sum(counts)
    if not words or not mostly:
        return None
    return next((word for word in words if not _DRESSED.fullmatch(word)), words[0])


def stray_message(where: str, column: str, word: str) -> str:
    if not (_DRESSED.fullmatch(word) or _UNIT.fullmatch(word)):
        cure = "Correct it, or make it empty or NA if the value is missing"
    elif re.fullmatch(r"[-+]?[\d.,]+", word) and ("," in word or word.count(".") > 0):
        cure = 'If it is a number, give its decimal mark with decimal="," or "." (--decimal)'
    else:
        cure = "Save plain numbers, without units, symbols or grouped digits"
    return (
        f"{where}: column {column!r} holds numbers, but {word[:60]!r} is not one. {cure}. "
        "If the column holds categories, name it in categorical (--categorical); "
        "to do without it, name it in drop (--drop)."
    )
