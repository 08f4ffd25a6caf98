"""What a user asks of an input, and the view that gives it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from scalehsic.arrays import cut
from scalehsic.data.conditions import Where, nothing_left
from scalehsic.data.labels import LABELS, Labels, as_text, distinct, is_id_name, is_time_name
from scalehsic.data.readers import Corrected, Transposed
from scalehsic.data.source import PIECE, Source, Table, aside_remarks
from scalehsic.data.totals import refuse_totals
from scalehsic.errors import InputError, unknown

ColumnKey = str | int  # a column's name or, if no column has that name, its position
_SEARCHED = 1_000_000  # row labels that are worth loading only to improve a message


@dataclass(frozen=True)
class Request:
    """The arguments of `open_data`. A reader acts on those it knows, and `pick` on the rest."""

    variable: str | None = None
    columns: tuple[ColumnKey, ...] | None = None
    drop: tuple[ColumnKey, ...] = ()
    sample_dim: tuple[str, ...] | None = None
    transpose: bool = False
    categorical: tuple[ColumnKey, ...] = ()
    layer: str | None = None
    sep: str | None = None
    decimal: str | None = None
    header: bool | None = None
    skip: int | None = None
    index: ColumnKey | None = None
    missing: tuple[str, ...] | None = None  # each value or mark, as text
    where: Where = ()
    # Set by a reader: it opens the annotations of the named columns, once they have become rows.
    about_columns: Callable[[Sequence[str]], Source] | None = field(default=None, repr=False)

    def allow(self, name: str, what: str, *options: str) -> None:
        """Refuse options that mean nothing for this kind of input, so that none is ignored."""
        for option in ("variable", "sample_dim", "layer", "sep", "decimal", "header", "skip"):
            if getattr(self, option) is not None and option not in options:
                hint = " Pick from it with columns." if option == "variable" else ""
                raise InputError(f"{name} is {what}, so {option} does not apply to it.{hint}")

    @staticmethod
    def not_data(name: str, given: object) -> InputError:
        return InputError(
            f"{name} must be an array, a table or a path, not {type(given).__name__}. scalehsic "
            "takes NumPy, SciPy sparse, pandas, polars, pyarrow, xarray, zarr, Dask and AnnData."
        )

    def index_among(self, name: str, columns: Sequence[str]) -> int | None:
        """The position of the column that `index` names, if it is given."""
        if self.index is None:
            return None
        if str(self.index).strip() in columns:
            return columns.index(str(self.index).strip())
        if isinstance(self.index, int) and 0 <= self.index < len(columns):
            return self.index
        raise unknown(name, "column", self.index, columns)

    @property
    def missing_numbers(self) -> list[float]:
        """Those of `missing` that are numbers."""
        numbers = []
        for mark in self.missing or ():
            with suppress(ValueError):
                numbers.append(float(mark))
        return numbers

    @property
    def takes_all(self) -> bool:
        """Whether `pick` would leave the table as it is."""
        changes = self.drop, self.transpose, self.categorical, self.missing, self.where
        return not (self.columns or any(changes)) and self.index is None


class Opened(NamedTuple):
    """What a reader returns: the whole input, and the part of the request that is left to do."""

    source: Source
    request: Request


def pick(request: Request, source: Source) -> Source:
    """The view of a whole table that `request` asks for."""
    if request.index is not None:
        source = _indexed(source, request)
    if request.missing:
        source = _masked(source, request)
    gone: set[ColumnKey] = set()
    if request.transpose:
        source, gone = _transposed(source, request)
    if request.where:
        from scalehsic.data.filters import filtered

        source = filtered(source, request.where)
        if not source.shape[0]:
            raise nothing_left(source.name, request.where)
    table = source.table
    drop = [column for column in request.drop if column not in gone]
    changes = drop, request.categorical, request.where, table.aside, table.faults
    if request.columns is None and not any(changes):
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
    for j in picked:
        if bool(request.where) if j in table.levels else j in coded:
            source = _coded(source, j)
    view = source.select(columns=picked)
    if request.columns:
        # The name tells apart two views of one file.
        name = f"{source.name}:{','.join(view.columns)}" if len(picked) <= 3 else None
        view = view.described(name, picked=True)
    return _checked(view)


def _place(source: Source, places: dict[str, int], column: ColumnKey) -> int:
    """Where a column lies in the table, given the `places` of the source's columns by name."""
    if str(column).strip() in places:
        return places[str(column).strip()]
    if isinstance(column, int) and 0 <= column < len(places):
        return int(source.positions[column])
    labels = source.labels
    if labels and source.shape[0] <= _SEARCHED and str(column) in labels.load():
        raise InputError(
            f"{source.name} has a row {column!r} but no such column. If its rows are the features, "
            "open it with transpose (--transpose)."
        )
    raise unknown(source.name, "column", column, places)


def _checked(source: Source) -> Source:
    """The source, unless no column of it is left."""
    if source.shape[1] == 0:
        reasons = [
            f"{source.table.names[j]!r} ({why})"
            for j, why in source.table.aside.items()
            if source.table.names
        ]
        detail = f" Left out: {', '.join(reasons[:5])}." if reasons else ""
        raise InputError(f"{source.name} has no columns of numbers or categories to use.{detail}")
    return source


def _indexed(source: Source, request: Request) -> Source:
    """The table with one of its columns as the row labels."""
    table, names = source.table, list(source.columns)
    if table.labels and table.labels.name == request.index:
        return source
    j = request.index_among(source.name, names)
    assert j is not None
    if j in table.faults and j not in table.levels:
        raise InputError(table.faults[j])
    aside = {k: "another column is the index" if w == LABELS else w for k, w in table.aside.items()}
    labels = Labels.of(source.values_of(j), names[j])
    return source.described(names=names, labels=labels, aside=aside | {j: LABELS})


def _masked(source: Source, request: Request) -> Source:
    """The table with the values of `request.missing` made missing."""
    if source.sparse:
        raise InputError(f"{source.name} is sparse, so missing does not apply to it.")
    table, marks, values = source.table, request.missing or (), Corrected(source.table.values)
    # Categories and dates are held as numbers of our own making, which the user does not mean.
    numeric = ~np.isin(np.arange(values.shape[1]), [*table.levels, *table.aside])
    with np.errstate(over="ignore"):  # -99.99 is another number in a column of float32
        numbers = [*request.missing_numbers, *np.array(request.missing_numbers, "f4").tolist()]
    values.missing = dict.fromkeys(numbers, numeric)
    for j, levels in table.levels.items():
        values.renumbered[j] = np.array([np.nan if v in marks else k for k, v in enumerate(levels)])
    identity = table.identity and partial(qualified, table.identity, request.missing)
    return source.described(values=values[:, :] if source.in_memory else values, identity=identity)


def qualified(identity: Callable[[], str], choice: object) -> str:
    """The identity of a store that is read in one of several ways."""
    return f"{identity()} {choice}"


def _coded(source: Source, j: int) -> Source:
    """The table with the numbers in column `j` as categories, or with only its rows' levels."""
    found = [np.unique(source.read(rows, [j])) for rows in cut(source.shape[0], PIECE)]
    codes = np.unique(np.concatenate([[np.nan], *found]))[:-1]
    table = source.table
    known = table.levels.get(j)
    levels = as_text(codes).tolist() if known is None else [known[int(code)] for code in codes]
    return source.described(levels={**table.levels, j: levels}, codes={**table.codes, j: codes})


def _transposed(source: Source, request: Request) -> tuple[Source, set[ColumnKey]]:
    """The table with a row for each of its columns, and the names in `drop` that were columns."""
    table, columns, drop = source.table, source.columns, request.drop
    names, corner = source.row_labels, table.labels.name if table.labels else ""
    skipped = set(table.aside)
    # Gene symbols and numbers may repeat, and still name their rows.
    if names is None and (0 in table.levels or is_id_name(columns[0])):
        names, corner = as_text(source.values_of(0)), columns[0]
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
        values: Any = Transposed(body)
    else:
        values = body.read_sparse().T.tocsc() if body.sparse else body.read().T
    notes = aside_remarks(columns, {j: why for j, why in table.aside.items() if why != LABELS})
    turned = Table(
        values,
        None if names is None else distinct(names),
        labels=_header_labels(body.columns, corner) if table.names else None,
        sparse=body.sparse and body.in_memory,
        identity=None if body.in_memory else body.fingerprint,
        origin=table.origin,
        notes=(*table.notes, *notes),
        annotations=request.about_columns and partial(request.about_columns, list(body.columns)),
    )
    if body.in_memory and not body.sparse:
        refuse_totals(source.name, turned)
    return Source(source.name, turned), gone


def _header_labels(names: Sequence[str], corner: str) -> Labels:
    """A header as row labels. Its numbers are times if the cell in its corner says so."""
    if is_time_name(corner):
        with suppress(ValueError):
            return Labels.of(np.array(list(names), dtype=float), corner)
    return Labels.of(np.array(list(names), dtype=object))
