"""What a user asks of an input, and the view that gives it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from scalehsic.arrays import cut
from scalehsic.data.labels import Labels, as_text, distinct, is_clock
from scalehsic.data.readers import Turned
from scalehsic.data.source import PIECE, Source, Table
from scalehsic.data.words import LABELS, is_number, remark
from scalehsic.errors import InputError, suggest

Columns = tuple[str | int, ...]


@dataclass(frozen=True)
class Request:
    """The arguments of `open_data`."""

    variable: str | None = None
    columns: Columns | None = None
    drop: Columns = ()
    sample_dim: str | None = None
    transpose: bool = False
    categorical: Columns = ()
    layer: str | None = None
    sep: str | None = None
    decimal: str | None = None
    header: bool | None = None
    skip: int | None = None

    def allow(self, name: str, what: str, *options: str) -> None:
        """Refuse options that mean nothing for this kind of input, so that none is ignored."""
        for option in ("variable", "sample_dim", "layer", "sep", "decimal", "header", "skip"):
            if getattr(self, option) is not None and option not in options:
                hint = " Pick from it with columns." if option == "variable" else ""
                raise InputError(f"{name} is {what}, so {option} does not apply to it.{hint}")


def unknown(name: str, what: str, wanted: object, choices: Iterable[object]) -> InputError:
    """The error for a name that is not there, with the nearest names and the choices."""
    names = [str(choice) for choice in choices]
    hint = suggest(wanted, names)
    listed = f" It has: {', '.join(names)}." if hint.endswith("?") and len(names) <= 20 else ""
    return InputError(f"{name} has no {what} {wanted!r}. {hint}{listed}")


def pick(request: Request, source: Source) -> Source:
    """Transpose a whole table, take the columns asked for, and mark the categorical ones."""
    if request.transpose:
        source, gone = _transposed(source, request.drop)
    else:
        gone = set()
    table = source.table
    drop = [column for column in request.drop if column not in gone]
    if request.columns is None and not (drop or request.categorical or table.aside or table.faults):
        return _checked(source)

    # Columns are counted in the table from here on, since the source may be a view of it.
    places = dict(zip(source.columns, map(int, source.positions), strict=True))
    picked, dropped, coded = (
        [_place(source, places, column) for column in columns]
        for columns in (request.columns or (), drop, request.categorical)
    )
    if request.columns is None:
        picked = [j for j in places.values() if j not in table.aside or j in coded]
    unwanted = set(dropped)
    picked = [j for j in dict.fromkeys(picked) if j not in unwanted]
    faulty = [j for j in picked if j in table.faults]
    if faulty:
        more = f" {len(faulty) - 1:,} more columns have such a fault." if len(faulty) > 1 else ""
        raise InputError(table.faults[faulty[0]] + more)
    source = source.widened()
    for j in coded:
        if j not in table.levels and j in picked:
            source = _coded(source, j)
    view = source.select(columns=picked)
    if request.columns:
        # The name tells apart two views of one file. Columns not asked for need no remark.
        name = f"{source.name}:{','.join(view.columns)}" if len(picked) <= 3 else None
        aside = {j: why for j, why in table.aside.items() if why == LABELS and j not in picked}
        view = view.described(name, aside=aside)
    return _checked(view)


def _place(source: Source, places: dict[str, int], column: str | int) -> int:
    """A column by its name, or else by its position if it is given as an integer."""
    if str(column).strip() in places:
        return places[str(column).strip()]
    if isinstance(column, int) and 0 <= column < len(places):
        return int(source.positions[column])
    labels = source.labels
    if labels and source.shape[0] <= 1_000_000 and str(column) in labels.load():
        raise InputError(
            f"{source.name} has a row {column!r} but no such column. If its rows are the features, "
            "open it with transpose (--transpose)."
        )
    raise unknown(source.name, "column", column, places)


def _checked(source: Source) -> Source:
    if source.shape[1] == 0:
        reasons = [
            f"{source.table.names[j]!r} ({why})"
            for j, why in source.table.aside.items()
            if source.table.names
        ]
        detail = f" Left out: {', '.join(reasons[:5])}." if reasons else ""
        raise InputError(f"{source.name} has no columns of numbers or categories to use.{detail}")
    return source


def _coded(source: Source, j: int) -> Source:
    found = [np.unique(source.read(rows, [j])) for rows in cut(source.shape[0], PIECE)]
    codes = np.unique(np.concatenate([[np.nan], *found]))[:-1]
    table = source.table
    return source.described(
        levels={**table.levels, j: as_text(codes).tolist()}, codes={**table.codes, j: codes}
    )


def _transposed(source: Source, drop: Columns) -> tuple[Source, set[Any]]:
    """The table turned over, and the names in `drop` that were its own columns."""
    table, columns = source.table, source.columns
    names, corner = source.row_labels, table.labels.name if table.labels else ""
    skipped = set(table.aside)
    if names is None and 0 in table.levels:  # gene symbols repeat, and still name their rows
        codes = np.nan_to_num(source.read(columns=[0])[:, 0], nan=-1).astype(int)
        names, corner = np.array([*table.levels[0], ""], dtype=object)[codes], columns[0]
        skipped.add(0)
    own = {name: j for j, name in enumerate(columns)} if drop and table.names else {}
    gone = {column for column in drop if str(column) in own}
    skipped |= {own[str(column)] for column in gone}
    for j in sorted({*table.faults, *table.levels} - skipped):
        raise InputError(
            table.faults.get(j)
            or f"{source.name} cannot be transposed while its column {columns[j]!r} holds text. "
            "Name that column in drop (--drop)."
        )
    body = source.select(columns=[j for j in range(source.shape[1]) if j not in skipped])
    if not body.in_memory:
        values: Any = Turned(body)
    else:
        values = body.read_sparse().T.tocsc() if body.sparse else body.read().T
    notes = [remark(columns[j], why) for j, why in table.aside.items() if why != LABELS]
    turned = Table(
        values,
        None if names is None else distinct(names),
        labels=_header_labels(body.columns, corner) if table.names else None,
        sparse=body.sparse and body.in_memory,
        identity=None if body.in_memory else body.fingerprint,
        origin=table.origin,
        notes=(*table.notes, *notes),
    )
    return Source(source.name, turned), gone


def _header_labels(names: Sequence[str], corner: str) -> Labels:
    if is_clock(corner) and all(map(is_number, names)):
        return Labels.of(np.array(list(names), dtype=float), corner)
    return Labels.of(np.array(list(names), dtype=object))
