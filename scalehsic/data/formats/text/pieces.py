"""Ingesting several text files in pieces: a task for each, and none of them done twice.

The first block of the first file says which columns hold numbers, text or dates, as it does when
the files are read in one go. Each piece is then scanned and stored by itself. The driver adds up
what the scans saw, and whatever depends on all the rows is applied as the pieces are read.
"""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator, Sequence
from dataclasses import astuple, dataclass, replace
from functools import partial, reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from upath import UPath

from scalehsic.arrays import Floats
from scalehsic.data import saved
from scalehsic.data.deferred import Ingestion
from scalehsic.data.formats import columnar
from scalehsic.data.formats.columnar import Arrow, StoredPiece, Stream, Whole
from scalehsic.data.formats.dates import DateColumn
from scalehsic.data.formats.text.columns import ColumnEncoder
from scalehsic.data.formats.text.lines import SummaryRow, TextFile
from scalehsic.data.formats.text.scan import Scan, no_rows, remarked
from scalehsic.data.identity import digest
from scalehsic.data.readers import Corrected, Stacked
from scalehsic.data.source import Source
from scalehsic.data.work import Changed, Work
from scalehsic.files import make_folder, remove

BYTES = 2**20  # Smaller files cost more to keep apart than to read again, and go together.
_LEVELS, _CODES, _SPOOL = "levels.arrow", "codes.arrow", "candidates.arrow"


@dataclass(frozen=True)
class _Piece:
    files: Sequence[TextFile]
    stamps: list[str]
    encoder: ColumnEncoder  # of its own columns, before any row
    candidates: list[int]
    path: UPath

    def scan(self) -> Scan:
        encoder = self.encoder.for_columns(self.encoder.names)
        return Scan(encoder, [lambda: (self.path / _SPOOL).open("rb")], self.candidates)


class Pieces(Ingestion):
    """`stream` is the ingestion of the same files in one go."""

    def __init__(
        self,
        stream: Stream,
        files: Sequence[TextFile],
        new_encoder: Callable[[], ColumnEncoder],
        find_codes: bool,
    ) -> None:
        super().__init__(stream.name, stream.key)
        self.stream, self.files = stream, files
        self.new_encoder, self.find_codes = new_encoder, find_codes

    def write(self, path: UPath, work: Work, earlier: UPath | None = None) -> Source:
        return self.stream.write(path, work)

    def cached(self, work: Work) -> Source:
        opening = Scan(self.new_encoder())
        if next(opening.blocks(self.files, io.BytesIO(), codes=False), None) is None:
            raise no_rows(self.name)
        with work.copying() as folder:
            pieces = [self._piece(opening, files, folder) for files in _runs(self.files)]
            if self.stream.current_key() != self.key:
                raise Changed.file(self.name)
            self.kept = [self.key, *(piece.path.stem for piece in pieces)]
            new = [piece for piece in pieces if not saved.is_whole(piece.path)]
            work.map(f"Ingesting {self.name}", partial(_store, work.budget, self.find_codes), new)
            source = self._joined(opening, pieces, work)
        return source or self.stream.cached(work)

    def _piece(self, opening: Scan, files: Sequence[TextFile], folder: UPath) -> _Piece:
        """The piece of some files. Its key leaves out the columns that only other files have."""
        candidates = [opening.encoder.names[j] for j in opening.candidates or ()]
        own = (name for file in files for name in (*file.dialect.names, *file.partition))
        names = list(dict.fromkeys([*own, *candidates]))
        encoder, stamps = opening.encoder.for_columns(names), [file.stamp() for file in files]
        asked = encoder.categorical, encoder.label, encoder.numerals, self.find_codes
        key = digest(stamps, [file.name for file in files], encoder.kinds(), candidates, asked)
        places = list(map(names.index, candidates))
        return _Piece(files, stamps, encoder, places, folder / f"{key}.zarr")

    def _joined(self, opening: Scan, pieces: Sequence[_Piece], work: Work) -> Source | None:
        """The pieces as one table, or None if a column that starts late differs among them."""
        names = opening.encoder.names
        position = {name: j for j, name in enumerate(names)}
        spools = [spool for piece in pieces for spool in piece.scan().spools]
        scan, filled = Scan(opening.encoder.for_columns(names), spools, opening.candidates), []
        for piece in pieces:
            places, start = [position[name] for name in piece.encoder.names], scan.encoder.rows
            codes, facts = columnar.read_lists(piece.path / _CODES)
            if not scan.encoder.absorb(places, *columnar.read_lists(piece.path / _LEVELS)):
                return None
            scan.codes.absorb(np.array(places), **{k: a.to_numpy() for k, a in codes.items()})
            for row, first, stop in facts["summaries"]:
                scan.summaries.append((SummaryRow(*row), slice(start + first, start + stop)))
            if rows := scan.encoder.rows - start:
                filled.append((piece, rows, facts["dates"]))
        if not filled:
            raise no_rows(self.name)

        levels = scan.encoder.record()[0]
        lookups = {name: partial(_codes, found) for name, found in levels.items() if len(found)}
        whole = Whole(self.name, names, saved.column_chunks(len(names), work.budget), lookups)
        parts = [
            StoredPiece(whole, p.path, rows, p.encoder.names, partial(_levels, p.path))
            for p, rows, _ in filled
        ]
        table, label = scan.table(self.name, self.files, values := Corrected(Stacked(parts)))
        if not (values.missing or values.renumbered):
            table = replace(table, values=values.values)
        if label is None:
            return Source(self.name, table)
        each = [DateColumn(*found[names[label]]) for *_, found in filled if names[label] in found]
        dates = reduce(DateColumn.followed_by, each) if each else None
        paths = self._label([piece for piece, *_ in filled], names[label], dates, work)
        labels = saved.joined_labels(paths, [part.rows for part in parts])
        return Source(self.name, replace(remarked(table, dates), labels=labels))

    def _label(
        self, pieces: Sequence[_Piece], name: str, dates: DateColumn | None, work: Work
    ) -> list[UPath]:
        """Store a column of each piece as its labels, unless that was done before."""
        keys = [digest(piece.path.stem, name, dates and dates.key) for piece in pieces]
        paths = [work.copies() / f"{key}.zarr" for key in keys]
        new = [pair for pair in zip(pieces, paths, strict=True) if not saved.is_whole(pair[1])]
        work.map(f"Labelling {self.name}", partial(_store_labels, name, dates, self.files[0]), new)
        self.kept += keys
        return paths


def _runs(files: Sequence[TextFile]) -> Iterator[Sequence[TextFile]]:
    """The files of each piece. A hash of each name decides where pieces end, so old ones stay."""
    start = 0
    for stop, file in enumerate(files, 1):
        if stop == len(files) or int(digest(file.name), 16) % BYTES < file.size:
            yield files[start:stop]
            start = stop


def _store(budget: int, find_codes: bool, piece: _Piece) -> None:
    """Scan a piece, and store its values with all that the scan saw."""

    def check_files() -> None:
        for file, stamp in zip(piece.files, piece.stamps, strict=True):
            if file.stamp() != stamp:
                raise Changed.file(file.name)

    check_files()
    remove(piece.path)  # what an interrupted task left
    scan, names = piece.scan(), piece.encoder.names
    sink = columnar.ZarrSink(make_folder(piece.path), len(names), budget)
    with sink.writer, (piece.path / _SPOOL).open("wb") as spool:
        for block in scan.blocks(piece.files, spool, find_codes):
            sink.append(block)
        if scan.encoder.rows:
            sink.close()
    check_files()
    facts: dict[str, Any] = {
        "dates": {
            names[j]: d for j in piece.candidates if scan.encoder.rows and (d := scan.dates(j))
        },
        "summaries": [(astuple(row), rows.start, rows.stop) for row, rows in scan.summaries],
    }
    codes = {name: pa.array(array.ravel()) for name, array in vars(scan.codes).items()}
    columnar.write_lists(piece.path / _CODES, codes, facts)
    columnar.write_lists(piece.path / _LEVELS, *scan.encoder.record())
    saved.seal(piece.path, {})


def _store_labels(
    name: str, dates: DateColumn | None, first: TextFile, task: tuple[_Piece, UPath]
) -> None:
    piece, path = task
    labels = piece.scan().labels(piece.encoder.names.index(name), dates, first)
    saved.seal(path, {"labels": saved.write_labels(path, labels)})


def _levels(path: UPath) -> dict[str, Arrow]:
    return columnar.read_lists(path / _LEVELS)[0]


def _codes(levels: Arrow, some: Arrow) -> Floats:
    return np.asarray(pc.index_in(some, levels).to_numpy(False))
