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

from scalehsic.arrays import Floats, cut, pack
from scalehsic.data import saved
from scalehsic.data.conditions import nothing_left
from scalehsic.data.deferred import Ingestion
from scalehsic.data.formats import typed
from scalehsic.data.formats.columnar import Arrow, table_of
from scalehsic.data.formats.parquet.files import File, Layout, RowGroups
from scalehsic.data.formats.typed import Encoding, Plan, Summary
from scalehsic.data.identity import digest
from scalehsic.data.readers import Flattened, Stacked
from scalehsic.data.request import Request
from scalehsic.data.source import Source, Table
from scalehsic.data.store import GrowingArray, open_array
from scalehsic.data.work import Work
from scalehsic.files import is_local, make_folder, names_in, remove, write_whole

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
        parts = [_StoredPiece(encoder, *pair) for pair in zip(pieces, paths, strict=True)]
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
            p for p in pieces if (p.summarized or layout.where) and f"{p.key}.arrow" not in known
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

    Tiny ones cost more to keep apart than to read again, and go together. Such a run ends where a
    hash of a partition's name says so, which no other's coming or going changes.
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


def _summarize(layout: Layout, folder: UPath, piece: _Piece) -> None:
    """Store a piece's summaries as a table of one row, with the counts in its metadata."""
    found, counts = {}, {}
    for field, coded in piece.summarized.items():
        cells = (batch[0] for batch in layout.batches(piece.parts, [field]))
        summary = typed.summarize(cells, coded)
        found[field] = pa.ListArray.from_arrays([0, len(summary.cells)], summary.cells)
        counts[f"present {field}"] = str(summary.present)
    rows = piece.rows
    if layout.where:
        rows = sum(len(batch[0]) for batch in layout.batches(piece.parts, [layout.where[0].name]))
    table, sink = pa.table(found, metadata=counts | {"rows": str(rows)}), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    write_whole(folder / f"{piece.key}.arrow", sink.getvalue().to_pybytes())


def _summaries(folder: UPath, piece: _Piece) -> tuple[int, dict[str, Summary]]:
    """A piece's rows after the filter, and its summaries by field."""
    table = pa.ipc.open_stream((folder / f"{piece.key}.arrow").read_bytes()).read_all()
    counts = {key.decode(): int(count) for key, count in table.schema.metadata.items()}
    return counts["rows"], {
        field: Summary(table[field].chunk(0).values, counts[f"present {field}"], counts["rows"])
        for field in piece.summarized
    }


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
        """What a stored piece depends on: not the others' columns or levels, but their choices."""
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


class _StoredPiece:
    """A stored piece, with the columns and the levels of the whole table."""

    dtype = np.dtype(np.float64)

    def __init__(self, encoder: _Encoder, piece: _Piece, path: UPath) -> None:
        self.encoder, self.piece, self.path = encoder, replace(piece, parts=()), path
        self.shape = (piece.rows, len(encoder.encodings))
        self.chunks = saved.column_chunks(self.shape[1], encoder.budget)

    def __getitem__(self, key: tuple[slice, slice]) -> Floats:
        rows, fields = key[0], self.encoder.layout.fields[key[1]]
        own = {field: j for j, field in enumerate(self.piece.fields)}
        places = {k: own[field] for k, field in enumerate(fields) if field in own}
        shape = len(range(self.shape[0])[rows]), len(fields)
        if not places:
            return np.full(shape, np.nan)
        first, last = min(places.values()), max(places.values())
        array = open_array(self.path / "values")  # each time, so that a lost piece is an error
        block: Floats = Flattened(array, 0, array.chunks, self.encoder.layout.name)[
            rows, first : last + 1
        ]
        if len(places) < len(fields):
            stored, block = block, np.full(shape, np.nan)
            block[:, list(places)] = stored[:, [j - first for j in places.values()]]
        encodings = self.encoder.encodings
        coded = [k for k in places if encodings[fields[k]].info.levels is not None]
        summaries = _summaries(self.path.parent, self.piece)[1] if coded else {}
        for k in coded:
            codes = np.append(encodings[fields[k]].encode(summaries[fields[k]].cells), np.nan)
            block[:, k] = codes[np.nan_to_num(block[:, k], nan=-1).astype(np.intp)]
        return block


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
