"""Matching the rows of several inputs by their labels."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from scalehsic.data.deferred import SMALL
from scalehsic.data.labels import ISO_DATE, Text
from scalehsic.data.source import Source
from scalehsic.errors import InputError

PERIODS = {"year": 4, "month": 7, "day": 10}  # leading characters of an ISO date


def match_rows(sources: Sequence[Source], align: str | None = None) -> list[Source]:
    """Views whose rows correspond: by label where inputs have labels, else by position."""
    if len(sources) < 2:
        return list(sources)
    labelled = [source for source in sources if source.table.labels is not None]
    if align not in (None, "position") and len(labelled) < 2:
        bare = next(source for source in sources if source.table.labels is None)
        if align in PERIODS or len({source.shape[0] for source in sources}) > 1:
            raise InputError(f"align={align!r} matches row labels, but {bare.name} has none.")
    if align == "position" or len(labelled) < 2 or (align not in PERIODS and _same(labelled)):
        _check_lengths(sources)
        return list(sources)

    # A series must keep its order, and a large table is slow to read in any other.
    leader = max(labelled, key=lambda source: (source.timed, prod(source.shape) // SMALL))
    rows = dict(zip(map(id, labelled), _join(labelled, labelled.index(leader), align), strict=True))
    # An input without labels goes row for row with the first that has them.
    _check_lengths([labelled[0], *(source for source in sources if id(source) not in rows)])
    return [_kept(source, rows.get(id(source), rows[id(labelled[0])])) for source in sources]


def _kept(source: Source, rows: np.ndarray) -> Source:
    """A view of these rows, with a remark that names the others."""
    lost = np.setdiff1d(np.arange(source.shape[0]), rows, assume_unique=True)
    if len(lost):
        names = lost[:5] if source.row_labels is None else source.row_labels[lost[:5]]
        note = (
            f"{len(lost):,} of its {source.shape[0]:,} rows have no match and are left out: "
            f"{', '.join(map(str, names))}{', ...' if len(lost) > 5 else '.'}"
        )
        source = source.described(notes=(*source.table.notes, note))
    return source.select(rows)


def _same(sources: list[Source]) -> bool:
    # Spelling labels as text is slow, and needless if they are known to be alike.
    keys: list[Any] = [source.labels.key if source.labels else None for source in sources]
    if keys[0] is not None and all(np.array_equal(keys[0], key) for key in keys[1:]):
        return True
    first = _labels(sources[0])
    return all(np.array_equal(first, _labels(source)) for source in sources[1:])


def _check_lengths(sources: Sequence[Source]) -> None:
    for source in sources[1:]:
        if source.shape[0] != sources[0].shape[0]:
            turned = (
                source.shape[0] == sources[0].shape[1] or source.shape[1] == sources[0].shape[0]
            )
            raise InputError(
                f"{sources[0].name} has {sources[0].shape[0]} rows and {source.name} has "
                f"{source.shape[0]}. Rows are samples, so the lengths must be equal"
                + (
                    ": if one has its samples in columns, open it with transpose."
                    if turned
                    else "."
                )
            )


def _join(sources: list[Source], leader: int, align: str | None) -> list[np.ndarray]:
    import pandas as pd

    keys = [pd.Index(_keys(source, align)) for source in sources]
    for source, key in zip(sources, keys, strict=True):
        if not key.is_unique:
            repeat = key[key.duplicated()][0]
            cure = f"Average it to one row a {align}" if align in PERIODS else "Make them unique"
            raise InputError(
                f"Rows cannot be matched by label: {source.name} has {len(key)} rows but "
                f"{key.nunique()} different labels ({repeat!r} repeats). "
                f'{cure}, or pair rows in order with align="position".'
            )
    rows = np.array([key.get_indexer(keys[leader]) for key in keys])
    shared = (rows >= 0).all(axis=0)
    count = int(shared.sum())
    if count == 0 or (align is None and any(len(key) != count for key in keys)):
        raise _mismatch(sources, count, align)
    return list(rows[:, shared])


def _keys(source: Source, align: str | None) -> Text:
    labels = _labels(source)
    if align not in PERIODS:
        return labels
    length = PERIODS[align]
    for label in labels:
        if len(label) < length or not (
            ISO_DATE.match(label) or (len(label) == 4 and label.isdigit())
        ):
            raise InputError(
                f"align={align!r} needs dates with a {align}, but {source.name} has a row "
                f"labelled {label!r}. Write dates as 2001-12-31."
            )
    return np.array([label[:length] for label in labels], dtype=object)


def _mismatch(sources: list[Source], count: int, align: str | None) -> InputError:
    sides = ", ".join(
        f"{source.name} has {source.shape[0]} rows ({', '.join(_labels(source)[:2])}, ...)"
        for source in sources
    )
    return InputError(
        f"The row labels differ: {sides}, and {count} are shared"
        f"{f' by {align}' if align in PERIODS else ''}. "
        'Say how to match them with align (--align): "inner" keeps the shared labels, '
        '"position" pairs rows in order, and "day", "month" or "year" match dates by that period.'
        + _transposed(sources)
    )


def _transposed(sources: list[Source]) -> str:
    for source in sources:
        for other in sources:
            if other is not source and _labels(other)[0] in source.columns:
                return (
                    f" {source.name} seems to have its samples in columns: open it with transpose."
                )
    return ""


def _labels(source: Source) -> Text:
    assert source.row_labels is not None
    return source.row_labels
