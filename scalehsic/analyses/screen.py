"""Screening every pair of columns: the three passes, in order."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray
from upath import UPath

from scalehsic.analyses import screen_store
from scalehsic.analyses.screen_result import ScreenResult
from scalehsic.arrays import Floats, Indices
from scalehsic.core.pvalues import nulls, order, series
from scalehsic.core.scaling import resolve_scale, sample_rows
from scalehsic.core.screen import fdr as grading
from scalehsic.data.source import Source
from scalehsic.engine.job import Job
from scalehsic.engine.shelf import Shelf
from scalehsic.errors import InputError
from scalehsic.passes.blocks import BlockPairs
from scalehsic.passes.groups import read_groups
from scalehsic.passes.screen import columns, discoveries
from scalehsic.passes.screen.pairs import CANDIDATE, Pairing, ScoreTile, add_counts, pair_up
from scalehsic.results.base import load
from scalehsic.specs import AnyKernel, Delta, Gaussian, Kernel

_KEPT_CELLS = 10_000**2
_PLOTTED_ROWS = 600


def screen(
    job: Job,
    x: Source,
    y: Source | None,
    within: Source | None,
    *,
    kernel: Any,
    fdr: float,
    rows: str,
    tolerance: float,
    keep: str,
    top: int | None,
    out: Any,
    seed: int,
) -> ScreenResult:
    sources, labels = [x] if y is None else [x, y], None
    if within is not None:
        sources, labels = read_groups(within, sources)
    m, shape = sources[0].shape[0], (x.shape[1], sources[-1].shape[1])
    _check_shapes(sources)
    kernels = _column_kernels(kernel, sources)
    cells = shape[0] * shape[1]
    pairs = cells if y is not None else (cells - shape[0]) // 2
    dense = keep == "all" or (keep == "auto" and cells <= _KEPT_CELLS)

    with ExitStack() as outputs:
        folder = None if out is None else outputs.enter_context(job.output(out))
        every, ordered = set(chain(*kernels)), rows != "independent"
        plan = columns.Plan.of(job, (m, max(shape)), every, tolerance, seed, ordered, labels)
        down, across = (-(-count // plan.size) for count in shape)
        each = 2e-7 + 5e-12 * m * min(plan.rank**2, 2 * m)
        job.expect(
            pairs * each + 3e-8 * m * sum(s.shape[1] for s in sources),
            method=f"{pairs:,} pairs of factors",
            blocks=len(BlockPairs(down, None if y is None else across)),
            memory=plan.memory,
            disk=2 * m * sum(shape) + (48 * dense + 2) * pairs,
        )
        pairing = pair_up(job, sources, kernels, rows, labels, plan)
        candidates = Shelf(job, "candidates", CANDIDATE.itemsize * pairs / 4)
        tiles = Shelf(job, "cells", 20 * pairs) if dense else None
        task = ScoreTile(pairing, fdr, candidates, tiles)
        counts = job.fold("Testing pairs", task, pairing.tiles, add_counts)["counts"]

        qvalues = grading.qvalues(counts)
        passed = np.flatnonzero(qvalues <= fdr)
        least = int(passed[0]) if len(passed) else len(counts)
        found = int(counts[least:].sum())
        listed = min(found, top or found)
        small = 28 * cells * dense + 300 * listed < job.budget / 2
        if folder is None and not (job.local and small and (tiles is None or tiles.in_memory)):
            folder = outputs.enter_context(job.output(None))
        names = list(sources[0].columns), list(sources[-1].columns)
        bands = discoveries.bands(counts, least, listed, job.budget)
        parts = screen_store.new_pairs(folder)
        listing = discoveries.ListBand(pairing, candidates, qvalues, names, bands, parts)
        tables, coordinates = [], _coordinates(sources)
        if parts is None:
            tables = [table for band in range(len(bands)) for table in listing.tables(band)]
        else:
            job.run("Listing discoveries", listing, range(len(bands)))
        fill = None
        if tiles is not None and folder is None:
            fill = partial(_matrix, None, None, pairing, tiles, qvalues, coordinates)
        elif tiles is not None:
            _matrix(job, folder, pairing, tiles, qvalues, coordinates)

        store = screen_store.Store(folder, tables, fill)
        result = ScreenResult(
            inputs=[source.name for source in sources],
            m=m,
            shape=shape,
            tests=int(counts[1:].sum()),
            discoveries=found,
            fdr=fdr,
            top=top,
            rows=_null_used(pairing),
            reason=pairing.reason + _window_note(pairing),
            remarks=[remark for source in sources for remark in source.remarks()],
            groups=None if labels is None else int(labels.max()) + 1,
            pvalue_histogram=_histogram(counts),
            _features=_features(pairing, sources, kernels),
            _coordinates=coordinates,
            _grid=_grid(sources),
            _samples=_samples(store, sources, names, seed),
            _store=store,
        )
        if out is not None and folder is not None:
            result.write(folder)
    return result if out is None else load(out)


def _matrix(
    job: Job | None,
    folder: UPath | None,
    pairing: Pairing,
    cells: Shelf,
    qvalues: Floats,
    coordinates: screen_store.Coordinates,
) -> dict[str, Any]:
    """Have the job write the matrix to `folder`; or, with neither, make it here in memory."""
    complete = all((t.facts["rows"] == pairing.m).all() for t in (pairing.x, pairing.y))
    dtypes = {k: v for k, v in discoveries.MATRIX.items() if k != "n" or not complete}
    matrix = screen_store.new_matrix(folder, dtypes, coordinates, pairing.x.size)
    filling = discoveries.FillMatrix(pairing, cells, qvalues, matrix)
    if job is None:
        for tile in pairing.tiles:
            filling(tile)
    else:
        job.run("Writing the matrix", filling, pairing.tiles)
    return matrix


def _check_shapes(sources: Sequence[Source]) -> None:
    first = sources[0]
    if first.shape[0] < nulls.MIN_ROWS:
        raise InputError(
            f"A screen needs at least {nulls.MIN_ROWS} rows, and {first.name} has "
            f"{first.shape[0]}. Rows are samples: if yours are columns, transpose the table."
        )
    if len(sources) == 1 and first.shape[1] < 2:
        raise InputError(
            f"{first.name} has {first.shape[1]} column, so it has no pairs. "
            "Give a table of two or more columns, or a second table to screen it against."
        )


def _column_kernels(kernel: Any, sources: Sequence[Source]) -> list[list[AnyKernel]]:
    """A kernel for every column. Categories always take Delta."""
    by_name = {str(k): v for k, v in kernel.items()} if isinstance(kernel, Mapping) else {}
    by_side = [None] * len(sources) if isinstance(kernel, Mapping) else kernel
    by_side = by_side if isinstance(by_side, Sequence) else [kernel] * len(sources)
    if len(by_side) != len(sources):
        raise InputError(
            f"kernel lists {len(by_side)} kernels for {len(sources)} table(s). Give one kernel, "
            "one for each table, or a mapping from column names to kernels."
        )
    if by_name and (unknown := by_name.keys() - {c for s in sources for c in s.columns}):
        raise InputError(f"kernel names the column {min(unknown)!r}, which is not in the data.")
    for given in (*by_side, *by_name.values()):
        if isinstance(given, Kernel):
            raise InputError("A screen takes only the built-in kernels. Use independence_test.")
        if not isinstance(getattr(given, "bandwidth", ""), str) and given.scale is None:
            raise InputError(
                f"One bandwidth ({given.bandwidth:g}) cannot suit columns in different units, so "
                "say what it applies to: scale='rank', 'standard' or 'none'."
            )
    kernels, delta = [], Delta()
    for source, given in zip(sources, by_side, strict=True):
        usual = given or Gaussian()
        named = [by_name.get(c, usual) for c in source.columns] if by_name else None
        chosen = zip(named or [usual] * source.shape[1], source.categorical, strict=True)
        kernels.append([delta if category else k for k, category in chosen])
    return kernels


def _null_used(pairing: Pairing) -> str:
    x, y = (
        np.bincount(t.kinds[t.facts["reason"] == 0], minlength=4) for t in (pairing.x, pairing.y)
    )
    pairs = np.outer(x, y) - np.diag(x) * pairing.symmetric
    serial = pairs[order.SERIES_BY_KINDS].sum()
    return "independent" if serial == 0 else "series" if serial == pairs.sum() else "mixed"


def _window_note(pairing: Pairing) -> str:
    if pairing.m <= series.WINDOW or _null_used(pairing) == "independent":
        return ""
    return f"; series are tested on their first {series.WINDOW:,} rows"


def _histogram(counts: Indices) -> dict[str, NDArray[Any]]:
    """At most 400 points: how many pairs have each log10 p-value, from the smallest."""
    grades = np.flatnonzero(counts[1:])[::-1] + 1
    ranks = np.cumsum(counts[grades])
    picks = np.unique(np.searchsorted(ranks, np.geomspace(1, ranks.max(initial=1), 400).round()))
    picks = picks[picks < len(ranks)]
    log10 = grading.log_pvalues(grades[picks]) / np.log(10)
    return {"log10_pvalue": log10, "count": np.diff(ranks[picks], prepend=0)}


def _features(
    pairing: Pairing, sources: Sequence[Source], kernels: Sequence[Sequence[AnyKernel]]
) -> dict[str, NDArray[Any]]:
    sides = []
    for side, table, source, used in zip(
        "xy", (pairing.x, pairing.y), sources, kernels, strict=False
    ):
        scales = {kernel: resolve_scale(kernel, "rank") for kernel in set(used)}
        left_out = table.facts["reason"] != 0
        sides.append({
            "name": np.array(list(source.columns), object),
            "table": np.full(len(used), side, object),
            "kernel": np.array([kernel.name for kernel in used], object),
            "scale": np.array([scales[kernel] for kernel in used], object),
            "bandwidth": table.facts["bandwidth"],
            "rank": np.where(left_out, 0, table.facts["rank"]),
            "n": table.facts["rows"],
            "order": np.array(["none", "weak", "series", "clock"], object)[table.kinds],
            "left_out": np.array(columns.REASONS, object)[table.facts["reason"]],
        })  # fmt: skip
    return {key: np.concatenate([side[key] for side in sides]) for key in sides[0]}


def _coordinates(sources: Sequence[Source]) -> dict[str, tuple[str, NDArray[Any]]]:
    """The matrix's coordinates: names, and where on its grid each column of a field lies."""
    found = {}
    for dim, source in (("a", sources[0]), ("b", sources[-1])):
        found[dim] = (dim, np.array(list(source.columns), object))
        if (grid := source.grid) is not None:
            places = np.unravel_index(np.asarray(grid.cells), grid.shape)
            for name, place in zip(grid.dims, places, strict=True):
                found[f"{dim}_{name}"] = (dim, grid.coords[name][place])
    return found


def _grid(sources: Sequence[Source]) -> tuple[str, dict[str, Any]] | None:
    """The field to draw maps of, if a field was screened against another table."""
    fields = [(s.shape[1], dim, s.grid) for dim, s in zip("ab", sources, strict=False) if s.grid]
    if len(sources) < 2 or not fields:
        return None
    _, dim, grid = max(fields, key=lambda field: field[0])
    return dim, vars(grid) | {"cells": np.asarray(grid.cells)}


def _samples(
    store: screen_store.Store, sources: Sequence[Source], names: Any, seed: int
) -> dict[str, Any]:
    """Some raw rows of the pairs that a report shows."""
    shown, m = screen_store.showcase(store), sources[0].shape[0]
    if m > 200 * _PLOTTED_ROWS and not sources[0].in_memory:  # runs of rows touch few chunks
        rows = (
            np.linspace(0, m - 50, _PLOTTED_ROWS // 50).astype(int)[:, None] + range(50)
        ).ravel()
    else:
        rows = sample_rows(m, _PLOTTED_ROWS, seed)
    samples: dict[str, Any] = {"pairs": shown}
    for side, source, known in zip("ab", (sources[0], sources[-1]), names, strict=True):
        places = sorted({known.index(pair[side]) for pair in shown})
        samples[side] = {
            "names": [known[j] for j in places],
            "levels": [list(source.levels(j)) if source.categorical[j] else None for j in places],
            "values": source.read(rows, places) if places else np.empty((0, 0)),
        }
    return samples
