"""Arrays in several files, such as a NetCDF file a year, joined along their rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from scalehsic.data import saved
from scalehsic.data.deferred import Copy, Deferred, Ingestion
from scalehsic.data.identity import digest
from scalehsic.data.labels import Labels, Text, concatenated, follow_on
from scalehsic.data.positions import ALL, overlaps
from scalehsic.data.readers import Corrected, Stacked, View, condensed
from scalehsic.data.source import Source, Table
from scalehsic.data.sparse import StackedBands
from scalehsic.data.work import Work
from scalehsic.errors import InputError
from scalehsic.files import remove

if TYPE_CHECKING:
    from upath import UPath


def stack(name: str, opened: Sequence[Source], by_time: bool) -> Source:
    """Sources with the same columns as one. `by_time` puts series in the order of their dates."""
    parts = [s.ingestion if isinstance(s, Deferred) else Copy(s, s.fingerprint()) for s in opened]
    copies = [part for part in parts if isinstance(part, Copy) and not part.source.sparse]
    if len(copies) < len(parts):
        return Deferred(_Stack(name, parts))
    copies = [part for part in copies if part.source.shape[0]] or copies[:1]  # after a filter
    if copies[1:] and all(part.source.timed for part in copies):
        ends = {id(part): _ends(part.source) for part in copies}
        in_time = sorted(copies, key=lambda part: ends[id(part)])
        for one, other in pairwise(in_time):
            if ends[id(other)][0] <= ends[id(one)][1]:
                raise InputError(
                    f"{one.name} and {other.name} overlap in time. Leave one out or, if they are "
                    "members of an ensemble, join them with xarray.concat and name both dimensions "
                    "in sample_dim."
                )
        copies = in_time if by_time else copies
    sources = [part.source for part in copies]
    whole = _joined(name, sources)
    if any(isinstance(source, Deferred) or source.in_memory for source in opened):
        return Deferred(_DenseStack(whole, copies))
    return whole.described(identity=partial(_fingerprints, sources))


class _Stack(Ingestion):
    """Each file has a copy of its own, so that a new file is the only one to be read."""

    def __init__(self, name: str, parts: Sequence[Ingestion]) -> None:
        super().__init__(name, digest([part.key for part in parts]))
        self.parts, self.kept = parts, [part.key for part in parts]

    @property
    def cells(self) -> float:
        return sum(part.cells for part in self.parts)

    def load(self) -> Source:
        joined = _joined(self.name, [part.load() for part in self.parts])
        return joined if joined.in_memory else Copy(joined, self.key).load()

    def cached(self, work: Work) -> Source:
        return _joined(self.name, [part.cached(work) for part in self.parts])

    def write(self, path: UPath, work: Work, earlier: UPath | None = None) -> Source:
        return saved.save_sources([(self.cached(work), path)], work)[0]


class _DenseStack(_Stack):
    """Files that can be read by block. The tiles of all the new ones are copied in one pass."""

    def __init__(self, whole: Source, parts: Sequence[Copy]) -> None:
        super().__init__(whole.name, parts)
        self.whole, self.sources = whole, [part.source for part in parts]

    def cached(self, work: Work) -> Source:
        with work.copying() as folder:
            paths = [folder / f"{key}.zarr" for key in self.kept]
            new = [
                pair
                for pair in zip(self.sources, paths, strict=True)
                if not saved.is_whole(pair[1])
            ]
            for _, path in new:
                remove(path)
            saved.save_sources(new, work)
        return super().cached(work)

    def write(self, path: UPath, work: Work, earlier: UPath | None = None) -> Source:
        return saved.save_sources([(self.whole, path)], work)[0]


def _ends(source: Source) -> list[Any]:
    """The earliest and latest of a series' labels, as values that sort."""
    labels = source.select([0, source.shape[0] - 1]).row_labels
    assert labels is not None
    try:
        return sorted(map(float, labels))
    except ValueError:
        return sorted(map(str, labels))


def _check_alike(first: Source, other: Source) -> None:
    one, two = first.grid, other.grid
    if one and two and one.dims == two.dims and one.shape == two.shape:
        alike = np.array_equal(one.cells, two.cells) and all(
            np.allclose(ours, theirs) if ours.dtype.kind == "f" else np.array_equal(ours, theirs)
            for ours, theirs in ((one.coords[dim], two.coords[dim]) for dim in one.dims)
        )
    else:
        alike = first.columns == other.columns
    why = None
    if not (alike and np.array_equal(first.categorical, other.categorical)):
        why = f"Their {'grids' if one else 'columns'} differ."
    elif (first.labels is None) != (other.labels is None):
        why = "Only one has labels for its rows."
    elif first.sparse != other.sparse:
        why = "Only one is sparse."
    elif first.table.notes != other.table.notes and not first.table.expression:
        why = " ".join(f"In {s.name}: {' '.join(s.table.notes)}" for s in (first, other))
    if why:
        raise InputError(f"{first.name} and {other.name} cannot be joined. {why}")


def _joined(name: str, sources: Sequence[Source]) -> Source:
    for source in sources[1:]:
        _check_alike(sources[0], source)
    tables = [condensed(source, View(source)) for source in sources]
    levels = {
        j: list(dict.fromkeys(level for table in tables for level in table.levels[j]))
        for j in tables[0].levels
    }
    codes = {j: {level: code for code, level in enumerate(levels[j])} for j in levels}
    values: Any = Stacked([
        Corrected(t.values, {j: np.array([*map(codes[j].get, t.levels[j])]) for j in levels})
        if levels
        else t.values
        for t in tables
    ])  # fmt: skip
    if sources[0].sparse:
        parts = [source.table.values for source in sources]
        values = sparse.vstack(parts, "csc") if sources[0].in_memory else StackedBands(parts)
    annotated = tables[0].expression or any(table.annotations for table in tables)
    table = replace(
        tables[0],
        values=values,
        levels=levels,
        labels=_labels(sources) if tables[0].labels else None,
        annotations=partial(_annotations, name, sources) if annotated else None,
    )
    return Source(name, table)


def _labels(sources: Sequence[Source]) -> Labels:
    parts = [labels for source in sources if (labels := source.labels)]
    if all(isinstance(part.key, np.ndarray) for part in parts):
        return Labels.joined(parts)
    run = partial(_run, parts, np.cumsum([0, *(source.shape[0] for source in sources)]).tolist())
    dates = [part.period_dates for part in parts if part.period_dates]
    timed = all(part.timed for part in parts)
    known = all(isinstance(part.key, str) for part in parts)
    return replace(
        parts[0],
        load=partial(run, ALL),
        run=run,
        timed=timed and follow_on([np.array(_ends(source), object) for source in sources]),
        key=digest([part.key for part in parts]) if known else None,
        period_dates=partial(concatenated, dates) if len(dates) == len(parts) else None,
    )


def _run(parts: Sequence[Labels], edges: Sequence[int], rows: slice) -> Text:
    return np.concatenate(
        [np.empty(0, object), *(parts[k].read(s) for k, s in overlaps(edges, rows))]
    )


def _annotations(name: str, sources: Sequence[Source]) -> Source:
    """Each row's `file`, beside the annotations that every file has."""
    heights, files = [source.shape[0] for source in sources], [source.name for source in sources]
    codes = np.repeat(np.arange(len(files), dtype=np.float32), heights)[:, None]
    own = [about for source in sources if (about := source.annotations)]
    kinds = [set(zip(about.columns, about.categorical, strict=True)) for about in own]
    shared = set.intersection(*kinds) if len(own) == len(sources) else set()
    if not (names := sorted(column for column, _ in shared if column != "file")):
        return Source(name, Table(codes, ["file"], {0: files}))
    views = [about.select(columns=list(map(about.columns.index, names))) for about in own]
    table = _joined(name, [view.described(labels=None, notes=()) for view in views]).table
    values = Stacked([table.values, View(Source(name, Table(codes)))], axis=1)
    return Source(name, Table(values, [*names, "file"], {**table.levels, len(names): files}))


def _fingerprints(sources: Sequence[Source]) -> str:
    return digest([source.fingerprint() for source in sources])
