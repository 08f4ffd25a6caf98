"""A stream of Arrow batches, gathered into memory or into a stored table."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from upath import UPath

from scalehsic.data import deferred, saved
from scalehsic.data.columns import Columns, Locate
from scalehsic.data.dates import read_dates
from scalehsic.data.labels import Labels, as_text
from scalehsic.data.source import Source, Table
from scalehsic.data.store import Growing
from scalehsic.errors import InputError


@dataclass(frozen=True)
class Batches:
    """A table that can be read from the top any number of times."""

    name: str
    columns: Callable[[], Columns]
    read: Callable[[Columns], Iterator[tuple[Any, Locate]]]
    notes: tuple[str, ...] = ()
    unnamed: frozenset[int] = frozenset()  # columns to set aside if they are empty too


class _TooLarge(Exception):
    pass


def gather(batches: Batches, small: bool, key: Callable[[], str]) -> Source:
    """The table in memory if it proves small, else one that will be copied to zarr."""
    if small:
        with suppress(_TooLarge):
            return _in_memory(batches)
    return deferred.Deferred(batches.name, key(), partial(_stored, batches))


def _in_memory(batches: Batches) -> Source:
    blocks = []

    def keep(block: Any) -> None:
        blocks.append(block)
        if sum(block.size for block in blocks) > deferred.SMALL:
            raise _TooLarge

    def hold(parts: Iterator[Any], timed: bool, name: str) -> Labels:
        return Labels(partial(as_text, np.concatenate(list(parts))), timed, name=name)

    known = _scan(batches, keep, hold)
    return Source(batches.name, Table(np.concatenate(blocks), **known))


def _stored(batches: Batches, path: UPath, budget: int) -> Source:
    from zarr.codecs import TransposeCodec

    d = len(batches.columns().names)
    # Column-major and uncompressed, as it leaves the parser: either change would cost more than
    # the parsing.
    options = {"compress": False, "filters": [TransposeCodec(order=(1, 0))]}
    chunks = saved.chunks_for(2**40, d, tallest=max(1, budget // (32 * d)))
    values = Growing(path / "values", np.float64, chunks, dimension_names=saved.DIMS, **options)
    with ThreadPoolExecutor(1) as writer:
        writing: list[Future[None]] = []

        def write(block: Any) -> None:  # one block is written while the next is parsed
            if writing:
                writing.pop().result()
            writing.append(writer.submit(values.append, block))

        known = _scan(batches, write, partial(saved.write_labels, path))
        writing.pop().result()
    values.close()
    return saved.finish(path, batches.name, **known)


def _scan(batches: Batches, keep: Callable[[Any], None], hold: Any) -> dict[str, Any]:
    """Pass each block to `keep` and the row labels to `hold`. Returns the table's other fields."""
    columns = batches.columns()
    candidates: list[int] | None = None
    # Which column labels the rows is known only at the end, so the candidates wait in a file.
    with tempfile.SpooledTemporaryFile(2**24) as spool:
        for table, locate in batches.read(columns):
            if not len(table):
                continue
            block = columns.convert(table, locate)
            candidates = columns.candidates() if candidates is None else candidates
            if candidates:
                texts = [pc.utf8_trim_whitespace(table[j].combine_chunks()) for j in candidates]
                batch = pa.record_batch(texts, names=list(map(str, candidates)))
                if texts[0].null_count:  # rows of bare separators, as spreadsheets leave
                    filled = ~np.isnan(block).all(axis=1) | texts[0].is_valid().to_numpy(False)
                    block, batch = block[filled], batch.filter(filled)
                    columns.rows -= len(filled) - len(block)
                schema = batch.schema
                spool.write(batch.serialize())
            keep(block)
        if not columns.rows:
            raise InputError(f"{batches.name} has column names but no rows.")

        def parts(j: int) -> Iterator[Any]:
            spool.seek(0)
            for message in pa.ipc.MessageReader.open_stream(pa.PythonFile(spool, "r")):
                yield pa.ipc.read_record_batch(message, schema)[str(j)].fill_null("")

        label = _label(columns, candidates or [])
        labels, notes = None, (*batches.notes, *sorted(columns.notes))
        if label is not None:
            spell: Callable[[Any], Any] = pa.array
            timed, understood = False, True
            if columns.text[label].dates:
                spell, timed, understood = read_dates(partial(parts, label))
            if not understood:
                notes += ("The dates can be read in more than one way, so they are kept as text.",)
            spelled = (spell(part).to_numpy(False) for part in parts(label) if len(part))
            labels = hold(spelled, timed, columns.names[label])
    verdicts = columns.verdicts(batches.name, label)
    for j in batches.unnamed:
        if not columns.numeric[j] and j not in columns.text:
            verdicts["aside"][j] = "it has no name and no values"
    return {"names": columns.names, "labels": labels, "notes": notes, **verdicts}


def _label(columns: Columns, first: list[int]) -> int | None:
    """The best of the first batch's candidates that is still one. Dates must be complete."""
    for j in columns.candidates():
        seen = columns.text[j]
        if j in first and (j == columns.label or not seen.dates or seen.present == columns.rows):
            return j
    return None
