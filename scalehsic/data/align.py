"""Matching the rows of several inputs by their labels."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import permutations
from math import prod
from typing import Any

import numpy as np

from scalehsic.arrays import Indices, cut
from scalehsic.data.deferred import SMALL
from scalehsic.data.join import Join, Repeated, write_reordered
from scalehsic.data.labels import IDENTIFIER, ISO_DATE, RUN, Labels, Text, as_text
from scalehsic.data.positions import ALL
from scalehsic.data.source import Source
from scalehsic.data.work import Work
from scalehsic.errors import InputError
from scalehsic.files import remove

PERIODS = {"year": 4, "month": 7, "day": 10}  # the leading characters of an ISO date that name each
_COMPARED = 1000  # rows at the top in which a wrong match shows
_NAMED = 5  # rows that a remark names, of those that have no match
_SEARCHED = 2**24  # rows among which those are looked for at a time
TALL = 2**20  # rows. A stored table with more is copied in their new order, not read by an index.

Runs = Callable[[], Iterator[Indices]]  # gives some rows of a table, run by run


def match_rows(
    sources: Sequence[Source], align: str | None = None, work: Work | None = None
) -> list[Source]:
    """Views of the sources whose rows correspond.

    Rows are matched by label where two or more sources have labels, and otherwise by position.
    `align` is a task's argument. Where there is more than one way to match, this raises.
    """
    if len(sources) < 2 or align == "position":
        return _by_position(sources)
    sources = [_with_default_index(source, sources, align) for source in sources]
    labelled = [source for source in sources if source.table.labels is not None]
    if align is not None and len(labelled) < 2:
        bare = next(source for source in sources if source.table.labels is None)
        raise InputError(
            f"align={align!r} matches row labels, but {bare.name} has none. Name the column that "
            "labels its rows with index (--index), or leave out align to pair rows in order."
            + _identifiers(sources)
        )
    if len(labelled) < 2 or (align not in PERIODS and _same(labelled)):
        return _agreeing(_by_position(sources))

    # A series must keep its order, and a large table is slow to read in any other.
    leader = max(labelled, key=lambda source: (source.timed, prod(source.shape) // SMALL))
    sides = {id(source): side for side, source in enumerate(labelled)}
    with closing(_join(labelled, labelled.index(leader), align)) as join:
        # An input without labels goes row for row with the first that has them.
        _by_position([labelled[0], *(source for source in sources if id(source) not in sides)])
        views = [
            _kept(source, partial(join.rows, sides.get(id(source), 0)), join.count, work or Work())
            for source in sources
        ]
    return views if leader.timed else _agreeing(views)


def _agreeing(views: list[Source]) -> list[Source]:
    """The matched views, unless an identifier that two of them have shows the match to be wrong.

    That happens when the labels are only row numbers, as pandas and R write them.
    """
    spare = [_spare_identifiers(view) for view in views]
    for (one, ours), (other, theirs) in permutations(zip(views, spare, strict=True), 2):
        for name, j in ours.items():
            if name in theirs:
                expected = _top(other, theirs[name])
            elif other.labels and other.labels.name == name:
                expected = _first(other, _COMPARED)
            else:
                continue
            found = _top(one, j)
            if (found != expected).any() and set(found) & set(expected):
                raise InputError(
                    f"{one.name} and {other.name} both have {name!r}, but in different orders. "
                    f"To match their rows by it, open both with index={name!r} (--index). To pair "
                    'them in order, give align="position".'
                )
    return views


def _spare_identifiers(source: Source) -> dict[str, int]:
    """The table's identifiers that do not label its rows, by name."""
    names = source.table.names or ()
    return {names[j]: j for j, why in source.table.aside.items() if why == IDENTIFIER}


def _top(source: Source, j: int) -> Text:
    return as_text(source.widened().select(slice(0, _COMPARED)).values_of(j))


def _by_position(sources: Sequence[Source]) -> list[Source]:
    """The sources as they are, provided that they have equally many rows."""
    for source in sources[1:]:
        first = sources[0]
        if source.shape[0] != first.shape[0]:
            turned = source.shape[0] == first.shape[1] or source.shape[1] == first.shape[0]
            hint = ": if one has its samples in columns, open it with transpose" if turned else ""
            raise InputError(
                f"{first.name} has {first.shape[0]} rows and {source.name} has {source.shape[0]}. "
                f"Rows are samples, so the lengths must be equal{hint}."
            )
    return list(sources)


def _with_default_index(source: Source, sources: Sequence[Source], align: str | None) -> Source:
    """The source, labelled 0, 1, 2, ... if that is its index and another's index refers to it.

    An index that reorders 0 to m − 1 may come from sorting one side, when labels should decide,
    or from shuffling a table before the other side was computed, when position should.
    """
    m = source.shape[0]
    if not source.table.default_index or source.table.labels is not None:
        return source
    for other in sources:
        labels = other.labels
        comparable = align == "inner" or (align is None and other.shape[0] == m)
        if not (comparable and labels and labels.is_index) or labels.timed:
            continue
        positions = _as_positions(labels, m)
        if positions is None:
            continue
        if align == "inner":
            return source.described(labels=Labels.of(np.arange(m)))
        if (positions != np.arange(m)).any() and np.bincount(positions).max() == 1:
            raise InputError(
                f"{other.name} has the index of {source.name}, 0 to {m - 1}, in another order. Say "
                'how to pair their rows with align: "inner" matches them by index, and "position" '
                "pairs them in order."
            )
    return source


def _as_positions(labels: Labels, m: int) -> Indices | None:
    """The labels as integers, if all of them are from 0 to m − 1."""
    held = isinstance(labels.key, np.ndarray)
    if not held and not all(map(str.isdigit, labels.read(slice(0, 1)))):
        return None
    values = labels.key if held else labels.load()
    if values.dtype.kind not in "iuO":
        return None
    try:
        positions: Indices = values.astype(np.int64)
    except (ValueError, TypeError, OverflowError):
        return None
    return positions if len(positions) and 0 <= positions.min() <= positions.max() < m else None


def _kept(source: Source, runs: Runs, count: int, work: Work) -> Source:
    """A view of the `count` rows that `runs` gives, with a remark that names the others."""
    m, lost, end, in_order = source.shape[0], list[int](), 0, True
    for run in runs():
        in_order &= np.array_equal(run, np.arange(end, end := end + len(run)))
    for span in cut(m if count < m else 0, _SEARCHED):
        kept = np.zeros(span.stop - span.start, bool)
        for run in runs():
            kept[run[(run >= span.start) & (run < span.stop)] - span.start] = True
        if len(lost := lost + (span.start + np.flatnonzero(~kept)[:_NAMED]).tolist()) >= _NAMED:
            break
    if lost:
        names = _labels(source.select(lost[:_NAMED])).load() if source.labels else lost[:_NAMED]
        note = (
            f"Left out for want of a match: {m - count:,} of its {m:,} rows "
            f"({', '.join(map(str, names))}{', ...' if m - count > _NAMED else ''})."
        )
        source = source.described(notes=(*source.table.notes, note))
    if in_order:
        return source.select(slice(0, count))
    plain = not (source.in_memory or source.sparse or source.table.annotations or source.timed)
    if count > TALL and plain and source.has_all_rows:
        return _reordered(source, runs, count, work)
    return source.select(np.concatenate(list(runs())))


def _reordered(source: Source, runs: Runs, count: int, work: Work) -> Source:
    """Those rows as a stored copy, whose labels are read from the table only if they are needed."""
    from scalehsic.data import saved
    from scalehsic.data.store import GrowingArray, open_array

    content = hashlib.sha256(source.widened().fingerprint().encode())
    for run in runs():
        content.update(run.tobytes())
    key = content.hexdigest()[:32]
    with work.copying() as folder:
        if not saved.is_whole(path := folder / f"{key}.zarr"):
            remove(path)
            write_reordered(source, runs(), count, path)
            order = GrowingArray(path / "order", np.int64, (RUN,))
            for run in runs():
                order.append(run)
            order.close()
            saved.seal(path, {"named": False})
    labels = source.labels
    if labels is not None:
        read = partial(_labels_at, labels, open_array(path / "order"))
        labels = Labels(partial(read, ALL), False, key, labels.name, run=read)
    values = saved.open_saved(path, source.name).table.values
    table = replace(source.table, values=values, labels=labels, identity=partial(str, key))
    return Source(source.name, table).select(columns=source.positions)


def _labels_at(labels: Labels, order: Any, rows: slice) -> Text:
    return labels.select(order[rows]).load()


def _same(sources: list[Source]) -> bool:
    """Whether the sources have the same labels in the same order."""
    first, *others = map(_labels, sources)
    if any(source.shape[0] != sources[0].shape[0] for source in sources):
        return False
    # Spelling labels as text is slow, and needless if they are known to be alike.
    others = [o for o in others if first.key is None or not np.array_equal(first.key, o.key)]
    runs = cut(sources[0].shape[0], RUN)
    return all(np.array_equal(first.read(rows), o.read(rows)) for o in others for rows in runs)


def _join(sources: list[Source], leader: int, align: str | None) -> Join:
    """The rows whose label or period all sources have, in the order of the leader."""
    keys = [
        _periods(s, align).__getitem__ if align in PERIODS else _labels(s).read for s in sources
    ]
    try:
        join = Join(keys, [source.shape[0] for source in sources], leader)
    except Repeated as repeat:
        source, (label,) = (
            sources[repeat.side],
            keys[repeat.side](slice(repeat.row, repeat.row + 1)),
        )
        cure = f"Average it to one row a {align}" if align in PERIODS else "Make them unique"
        raise InputError(
            f"Rows cannot be matched by label: {source.name} has {source.shape[0]} rows but fewer "
            f"different labels ({label!r} repeats). "
            f'{cure}, or pair rows in order with align="position".{_identifiers(sources)}'
        ) from None
    partly = any(source.shape[0] != join.count for source in sources)
    if partly and align not in PERIODS:
        _check_clocks(sources)
    if join.count == 0 or (partly and align is None):
        raise _mismatch(sources, join.count, align)
    return join


def _check_clocks(sources: list[Source]) -> None:
    """Refuse to match times that may be meant differently, and so be off by some steps."""
    shifted = [source for source in sources if _labels(source).period_dates]
    plain = [source for source in sources if source not in shifted and not _labels(source).zoned]
    if not (shifted and plain):
        return
    cause = "stamps each interval with its end, and {} does not say so"
    cure = "give both the same kind of stamp"
    if _labels(shifted[0]).zoned:
        cause, cure = "has a time zone and {} has none", "give both a zone, or put both in UTC"
    raise InputError(
        f"{shifted[0].name} {cause.format(plain[0].name)}, so equal labels need not be the same "
        f'time. Match them with align (--align) "day", "month" or "year", or {cure}.'
    )


def _periods(source: Source, align: str) -> Text:
    """The day, month or year of each row, as the start of an ISO date."""
    dates, length = _labels(source).period_dates, PERIODS[align]
    labels = dates() if dates else _labels(source).load()
    for label in labels:
        year = len(label) == 4 and label.isdigit()
        if len(label) < length or not (year or ISO_DATE.match(label)):
            raise InputError(
                f"align={align!r} needs dates with a {align}, but {source.name} has a row "
                f"labelled {label!r}. Write dates as 2001-12-31, and name their column with index."
            )
    return np.array([label[:length] for label in labels], dtype=object)


def _mismatch(sources: list[Source], count: int, align: str | None) -> InputError:
    sides = ", ".join(
        f"{source.name} has {source.shape[0]} rows "
        f"({_labels(source).name or 'labels'} {', '.join(_first(source, 2))}, ...)"
        for source in sources
    )
    turned = [
        f" {source.name} seems to have its samples in columns: open it with transpose."
        for source in sources
        if any(other is not source and _first(other, 1)[0] in source.columns for other in sources)
    ]
    return InputError(
        f"The row labels differ: {sides}, and {count} are shared"
        f"{f' by {align}' if align in PERIODS else ''}. "
        'Say how to match them with align (--align): "inner" keeps the shared labels, '
        '"position" pairs rows in order, and "day", "month" or "year" match dates by that period.'
        + (turned[0] if turned else _identifiers(sources))
    )


def _identifiers(sources: Sequence[Source]) -> str:
    """A sentence that offers a column of identifiers to match by, if there is one."""
    names = [name for source in sources for name in _spare_identifiers(source)]
    return f" To match by {names[0]!r}, name it with index (--index)." if names else ""


def _labels(source: Source) -> Labels:
    assert source.labels is not None
    return source.labels


def _first(source: Source, count: int) -> Text:
    return _labels(source).read(slice(0, count))
