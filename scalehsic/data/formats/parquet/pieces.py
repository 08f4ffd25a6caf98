"""Ingesting a large Parquet table in pieces: a task for each, and none of them done twice.

How a column is encoded depends on all its rows. So the pieces are first summarized, and the driver
chooses the encodings from the summaries. Each piece is then encoded and stored under a key of its
own. Its categories are numbered by its own summary, so that a new level changes no other piece.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa
from upath import UPath

from scalehsic.arrays import cut, pack
from scalehsic.data import saved
from scalehsic.data.conditions import nothing_left
from scalehsic.data.deferred import Ingestion
from scalehsic.data.formats import typed
from scalehsic.data.formats.columnar import (
    Arrow,
    StoredPiece,
    Whole,
    read_lists,
    table_of,
    write_lists,
)
from scalehsic.data.formats.parquet.files import File, Layout, RowGroups
from scalehsic.data.formats.typed import Encoding, Plan, Summary
from scalehsic.data.identity import digest
from scalehsic.data.readers import Stacked
from scalehsic.data.request import Request
from scalehsic.data.source import Source, Table
from scalehsic.data.store import GrowingArray
from scalehsic.data.work import Work
from scalehsic.files import is_local, make_folder, names_in, remove

CELLS = 2**18  # Row groups and small files are joined into pieces of up to this size.
_PIECES_A_FILE = 256  # Each task reads its file's footer again, which grows with the row groups.


@dataclass(frozen=True)
class _Piece:
    parts: Sequence[RowGroups]
    fields: Sequence[str]  # the columns that its files or their partitions have
    summarized: Mapping[str, bool]  # those that need a summary, and whether it is of categories
    key: str  # also names the file of its summaries
    rows: int  # before the filter, until the summaries have counted them


class Pieces(Ingestion):
    def __init__(self, layout: Layout, files: Sequence[File], request: Request) -> None:
        self.layout, self.request = layout, request
        self.pieces = list(_cut(layout, files, request))
        options = request.categorical, request.transpose, request.index, request.missing
        super().__init__(layout.name, digest([piece.key for piece in self.pieces], options))

    def cached(self, work: Work) -> Source:
        with work.copying() as folder:
            pieces, plan = self._planned(work)
            encoder = _Encoder(self.layout, plan, work.budget)
            keys = list(map(encoder.key_of, pieces))
            paths = [folder / f"{key}.zarr" for key in keys]
            self.kept = [*(piece.key for piece in self.pieces), *keys]
            new = [pair for pair in zip(pieces, paths, strict=True) if not saved.is_whole(pair[1])]
            work.map(f"Ingesting {self.name}", encoder.store, new)
        codes = {field: encoder.encodings[field].encode for field in encoder.coded}
        chunks = saved.column_chunks(len(plan.encodings), work.budget)
        whole = Whole(self.name, self.layout.fields, chunks, codes)
        parts = [
            StoredPiece(whole, path, p.rows, p.fields, partial(_levels, _survey(folder, p)))
            for p, path in zip(pieces, paths, strict=True)
        ]
        labels = saved.joined_labels(paths, [piece.rows for piece in pieces])
        return Source(self.name, replace(self._table(plan, Stacked(parts)), labels=labels))

    def write(self, path: UPath, work: Work, earlier: UPath | None = None) -> Source:
        """Each task writes the chunks that start in its piece, or takes them from `earlier`."""
        pieces, plan = self._planned(work)
        encoder = _Encoder(self.layout, plan, work.budget)
        edges = np.cumsum([0, *(piece.rows for piece in pieces)]).tolist()
        m, width = edges[-1], len(plan.encodings)
        height, breadth = encoder.chunks(width, m)
        saved.new_columns(path, (m, width), (height, breadth))
        whole = encoder.new_labels(path, pieces, height)
        starts = sorted({min(m, -(-edge // height) * height) for edge in edges})
        levels = [digest(*encoding.info.levels or ()) for encoding in plan.encodings]
        common = digest(plan.names, levels, height, whole)
        runs = {}
        for rows in map(slice, starts, starts[1:]):
            first, last = np.searchsorted(edges, [rows.start, rows.stop - 1], "right") - 1
            within, skip = pieces[first : last + 1], rows.start - edges[first]
            key = digest(common, list(map(encoder.key_of, within)), skip, rows)
            runs[key] = _Run([part for piece in within for part in piece.parts], skip, rows)
        done = _taken_over(earlier, path, runs, height, -(-width // breadth)) if earlier else {}
        new = [key for key in runs if key not in done]
        task = partial(encoder.write, path, whole)
        done |= zip(
            new, work.map(f"Ingesting {self.name}", task, [runs[k] for k in new]), strict=True
        )
        self.kept = [piece.key for piece in self.pieces]
        written = saved.Record(labels=saved.joined_record([done[key] for key in runs]), runs=done)
        return saved.finish(path, self.name, plan.names, (), self._table(plan, None), written)

    def _table(self, plan: Plan, values: Any) -> Table:
        table = table_of(values, plan.names, plan.infos, plan.label)
        return replace(table, default_index=self.layout.default_index, notes=self.layout.notes)

    def _planned(self, work: Work) -> tuple[list[_Piece], Plan]:
        """The pieces that have rows, and the encodings that their summaries call for."""
        layout, pieces, folder = self.layout, self.pieces, work.copies()
        known = names_in(folder)
        new = [
            p
            for p in pieces
            if (p.summarized or layout.where) and _survey(folder, p).name not in known
        ]
        work.map(f"Surveying {self.name}", partial(_summarize, layout, folder), new)
        if layout.where:
            counted = (replace(piece, rows=_summaries(folder, piece)[0]) for piece in pieces)
            pieces = [piece for piece in counted if piece.rows]
        if not pieces:
            raise nothing_left(self.name, layout.where)

        def summaries(j: int) -> Iterator[Summary]:
            field = layout.fields[j]
            for piece in pieces:
                if field in piece.summarized:
                    yield _summaries(folder, piece)[1][field]
                else:
                    yield Summary(pa.nulls(1, layout.schema.field(field).type), 0, piece.rows)

        table = layout.typed(partial(_rows, layout, [part for p in pieces for part in p.parts]))
        return pieces, typed.plan(replace(table, summaries=summaries), self.request)


def _partitions(files: Sequence[File]) -> Iterator[list[File]]:
    """The runs of files that lie in one partition and have the same columns.

    Tiny ones cost more to keep apart than to read again, and go together. A hash of each one's
    name decides whether a run ends there, so that a new partition changes only its own run.
    """
    for _, alike in groupby(files, lambda file: (file.schema.names, list(file.whole.partition))):
        run: list[File] = []
        for partition, group in groupby(alike, lambda file: file.whole.partition):
            own = list(group)
            cells = sum(file.rows for file in own) * len(own[0].schema)
            if run and cells >= CELLS // 8:
                yield run
                run = []
            run += own
            if cells >= CELLS // 8 or int(digest(partition), 16) % CELLS < cells:
                yield run
                run = []
        if run:
            yield run


def _cut(layout: Layout, files: Sequence[File], request: Request) -> Iterator[_Piece]:
    """The pieces. They end with each partition, so that a new one changes none of them."""
    table, position = layout.typed(lambda _: iter(())), {f: j for j, f in enumerate(layout.fields)}
    coded = {layout.fields[j] for j in typed.categorical_columns(table, request)}
    for alike in _partitions(files):
        own = {*alike[0].schema.names, *alike[0].whole.partition}
        fields = sorted(own.intersection(position), key=position.__getitem__)
        kinds = {field: layout.schema.field(field).type for field in fields}
        summarized = {
            field: field in coded
            for field in fields
            if typed.needs_summary(kinds[field], field in coded)
        }
        parts: list[RowGroups] = []
        # A nightly condition changes every night, but not what it does to a file that passes it.
        tests = {
            file.whole.stamp: [
                c.name if file.passes(c) else c
                for c in layout.where
                if c.name not in file.whole.partition
            ]
            for file in alike
        }
        for file in alike:
            most = max(CELLS // max(1, len(fields)), file.rows // _PIECES_A_FILE)
            parts += map(file.part, pack(np.array(file.heights), most))
        heights = [part.rows for part in parts]
        common = digest([(field, str(kind)) for field, kind in kinds.items()], summarized)
        for span in pack(np.array(heights), CELLS // max(1, len(fields))):
            content = [(p.stamp, p.groups, p.partition, tests[p.stamp]) for p in parts[span]]
            key = digest(content, common)
            if rows := sum(heights[span]):
                yield _Piece(parts[span], fields, summarized, key, rows)


def _rows(
    layout: Layout,
    parts: Sequence[RowGroups],
    names: Sequence[str],
    skip: int = 0,
    count: float = np.inf,
) -> Iterator[list[Arrow]]:
    """Batches, none of them empty, of the `count` rows that follow the first `skip`."""
    for batch in layout.batches(parts, names):
        length = min(len(batch[0]) - skip, count)
        if length > 0:
            yield [cells.slice(skip, length) for cells in batch]
            count -= length
        skip = max(0, skip - len(batch[0]))
        if not count:
            return


def _survey(folder: UPath, piece: _Piece) -> UPath:
    """The file of a piece's summaries."""
    return folder / f"{piece.key}.survey"


def _summarize(layout: Layout, folder: UPath, piece: _Piece) -> None:
    found, present, rows = {}, {}, piece.rows
    for field, coded in piece.summarized.items():
        cells = (batch[0] for batch in layout.batches(piece.parts, [field]))
        found[field], present[field], _ = typed.summarize(cells, coded)
    if layout.where:
        rows = sum(len(batch[0]) for batch in layout.batches(piece.parts, [layout.where[0].name]))
    write_lists(_survey(folder, piece), found, [rows, present])


def _summaries(folder: UPath, piece: _Piece) -> tuple[int, dict[str, Summary]]:
    """A piece's rows after the filter, and its summaries by field."""
    found, (rows, present) = read_lists(_survey(folder, piece))
    return rows, {field: Summary(cells, present[field], rows) for field, cells in found.items()}


def _levels(survey: UPath) -> dict[str, Arrow]:
    return read_lists(survey)[0]


@dataclass(frozen=True)
class _Run:
    """The rows of the whole table that one task writes."""

    parts: Sequence[RowGroups]
    skip: int  # rows of those, before its own
    rows: slice


class _Encoder:
    """The tasks that turn rows into numbers and labels, as the plan says."""

    def __init__(self, layout: Layout, plan: Plan, budget: int) -> None:
        self.layout, self.plan, self.budget = layout, plan, budget
        self.encodings = dict(zip(layout.fields, plan.encodings, strict=True))

    def key_of(self, piece: _Piece) -> str:
        """The name of a stored piece. New columns or levels elsewhere do not change it."""
        label = self.plan.label
        labels = self.layout.index if label is None else self.layout.fields[label]
        return digest(piece.key, [self.encodings[field].key for field in piece.fields], labels)

    def chunks(self, width: int, m: int) -> tuple[int, int]:
        height, breadth = saved.column_chunks(width, self.budget)
        return min(height, m), breadth

    def store(self, task: tuple[_Piece, UPath]) -> None:
        """Store a piece as a table of its own."""
        piece, path = task
        remove(path)  # what an interrupted task left
        own = _summaries(path.parent, piece)[1] if piece.summarized else {}
        encodings = [
            self.encodings[field] if field not in self.coded else typed.positions_in(own[field])
            for field in piece.fields
        ]
        width = len(piece.fields)
        chunks = saved.chunks_for(piece.rows, width, self.chunks(width, piece.rows)[0])
        saved.new_columns(path, (piece.rows, width), chunks)
        run = _Run(piece.parts, 0, slice(0, piece.rows))
        self._write_values(path, run, piece.fields, encodings)
        saved.seal(path, {"labels": saved.write_labels(path, self._labels(run))})

    def write(self, path: UPath, whole: bool, run: _Run) -> saved.LabelsRecord | None:
        """Write a run of rows into the arrays of the whole table."""
        self._write_values(path, run, self.layout.fields, self.plan.encodings)
        return saved.write_labels(path, self._labels(run), run.rows.start, whole)

    def new_labels(self, path: UPath, pieces: Sequence[_Piece], height: int) -> bool:
        """Create the whole table's arrays of labels. Returns whether they hold integers."""
        parts, m = [part for piece in pieces for part in piece.parts], sum(p.rows for p in pieces)
        first = next(self._labels(_Run(parts, 0, slice(0, 1))), None)
        if first is None:
            return False
        whole = first.key.dtype == np.int64
        if whole:  # a gap anywhere would make them text
            label = self.plan.label
            fields = list(self.layout.index) if label is None else [self.layout.fields[label]]
            whole = not any(batch[0].null_count for batch in self.layout.batches(parts, fields))
        saved.new_labels(path, m, height, whole, first.period_dates is not None)
        return bool(whole)

    @property
    def coded(self) -> set[str]:
        return {field for field, e in self.encodings.items() if e.info.levels is not None}

    def _read(self, run: _Run, names: Sequence[str]) -> Iterator[list[Arrow]]:
        return _rows(self.layout, run.parts, names, run.skip, run.rows.stop - run.rows.start)

    def _labels(self, run: _Run) -> Iterator[Any]:
        return typed.labels_of(self.layout.typed(partial(self._read, run)), self.plan)

    def _write_values(
        self, path: UPath, run: _Run, fields: Sequence[str], encodings: Sequence[Encoding]
    ) -> None:
        values = GrowingArray.at(path / "values", run.rows.start)
        for batch in self._read(run, fields):
            values.append(typed.encoded(batch, encodings))
        values.close()


def _taken_over(
    earlier: UPath, path: UPath, runs: Mapping[str, _Run], height: int, across: int
) -> dict[str, saved.LabelsRecord | None]:
    """Link the chunks of the runs that an earlier table has too. Returns their labels' records."""
    record, done = saved.record_of(earlier) or {}, {}
    for key in runs.keys() & record.get("runs", {}).keys():
        labels = record["runs"][key]
        names = [f"values/c/{{}}/{j}" for j in range(across)]
        names += ["row/c/{}", "period/c/{}"][: 1 + labels["period_dates"] if labels else 0]
        with suppress(OSError):  # it is then written afresh
            for rows in cut(runs[key].rows, height):
                for name in names:
                    _link(earlier, path, name.format(rows.start // height))
            done[key] = labels
    return done


def _link(earlier: UPath, path: UPath, name: str) -> None:
    old, new = earlier / name, path / name
    if not is_local(path):
        path.fs.cp_file(old.path, new.path)
    elif old.stat().st_mtime > (earlier / "zarr.json").stat().st_mtime:
        raise OSError(f"{old} was changed after its table was finished.")
    else:
        make_folder(new.parent)
        os.link(old.path, new.path)
