"""Screening every pair of columns: the three passes, in order."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from upath import UPath

from scalehsic.arrays import Floats
from scalehsic.data.gaps import telling_gaps
from scalehsic.data.source import Source
from scalehsic.engine.blockstore import BlockStore
from scalehsic.engine.job import Job
from scalehsic.errors import InputError
from scalehsic.features.blocks import BlockPairs
from scalehsic.features.design import Known, describe
from scalehsic.nulls.invariants import MIN_ROWS
from scalehsic.results.base import load
from scalehsic.screening import account, columns, correlation, discoveries
from scalehsic.screening import store as screen_store
from scalehsic.screening.fdr import qvalues as qvalues_of
from scalehsic.screening.pairs import CANDIDATE, Pairing, ScoreTile, add_counts, pair_up
from scalehsic.screening.result import ScreenResult
from scalehsic.specs import AnyKernel, Delta, Gaussian, Kernel

_KEPT_CELLS = 10_000**2
# For the estimate of time: a pair, a term of its products, and reading and coding a value.
_PAIR_SECONDS, _TERM_SECONDS, _CELL_SECONDS = 2e-7, 5e-12, 4e-8
_DEFAULT_TERMS = 31  # in the products of the default test, for each row


def screen(
    job: Job,
    sources: Sequence[Source],
    known: Known,
    *,
    kernel: Any,
    fdr: float,
    tolerance: float,
    keep: str,
    top: int | None,
    out: Any,
    seed: int,
) -> ScreenResult:
    """Screen the pairs of one table, or those between two. The rest is as `tasks.screen` says."""
    shape, symmetric = (sources[0].shape[1], sources[-1].shape[1]), len(sources) == 1
    _check_shapes(sources)
    kernels = column_kernels(kernel, sources)
    named = set(chain(*kernels)) if is_named(kernel) else None
    cells = shape[0] * shape[1]
    pairs = (cells - shape[0]) // 2 if symmetric else cells
    dense = keep == "all" or (keep == "auto" and cells <= _KEPT_CELLS)

    with ExitStack() as outputs:
        folder = None if out is None else outputs.enter_context(job.output(out))
        m = sources[0].shape[0]
        plan = columns.Plan.of(job, (m, max(shape)), named, tolerance, seed)
        down, across = (-(-count // plan.size) for count in shape)
        terms = min(plan.rank**2, 2 * m) if named else _DEFAULT_TERMS
        job.expect(
            pairs * (_PAIR_SECONDS + _TERM_SECONDS * m * terms)
            + _CELL_SECONDS * m * sum(source.shape[1] for source in sources),
            method=f"{pairs:,} pairs of factors",
            blocks=len(BlockPairs(down, None if symmetric else across)),
            memory=plan.memory,
            disk=2 * m * sum(shape) + (56 * dense + 2) * pairs,
        )
        design = describe(job, [columns.by_columns(job, s) for s in sources], known, by_column=True)
        plan = columns.Plan.of(job, (design.m, max(shape)), named, tolerance, seed, design)
        pairing = pair_up(job, design, kernels, plan)
        candidates = BlockStore(job, "candidates", CANDIDATE.itemsize * pairs / 4)
        tiles = BlockStore(job, "cells", 24 * pairs) if dense else None
        task = ScoreTile(pairing, fdr, candidates, tiles)
        histograms = job.fold("Testing pairs", task, pairing.tiles, add_counts)

        counts = histograms["counts"]
        qvalues, threshold = (
            qvalues_of(counts),
            correlation.threshold(histograms["correlations"], fdr),
        )
        passed = np.flatnonzero(qvalues <= fdr)
        least = int(passed[0]) if len(passed) else len(counts)
        found = int(counts[least:].sum())
        listed = min(found, top or found)
        small = job.fits_in_memory(32 * cells * dense + 300 * listed, share=0.5)
        if folder is None and not (small and (tiles is None or tiles.in_memory)):
            folder = outputs.enter_context(job.output(None))
        names = list(sources[0].columns), list(sources[-1].columns)
        bands = discoveries.bands(counts, least, listed, job.budget)
        parts = screen_store.new_pairs(folder)
        gathered = discoveries.gather(job, pairing.tiles, candidates, bands)
        listing = discoveries.ListBand(pairing, gathered, qvalues, names, bands, parts)
        tables, coordinates = [], account.coordinates(sources)
        if parts is None:
            tables = [table for band in range(len(bands)) for table in listing.tables(band)]
        else:
            job.run("Listing discoveries", listing, range(len(bands)))
        fill = None
        if tiles is not None and folder is None:
            fill = partial(_matrix, None, None, pairing, tiles, qvalues, coordinates)
        elif tiles is not None:
            _matrix(job, folder, pairing, tiles, qvalues, coordinates)

        if not _is_complete(pairing):
            job.call.remarks += telling_gaps(sources)
        store = screen_store.Store(folder, tables, fill)
        result = ScreenResult(
            inputs=[source.name for source in sources],
            m=design.m,
            shape=shape,
            tests=int(counts[1:].sum()),
            discoveries=found,
            fdr=fdr,
            top=top,
            rows=account.null_used(pairing),
            reason=design.reason,
            groups=design.groups,
            given=design.given,
            units=design.unit_count,
            copies=design.copies,
            _correlation_threshold=threshold,
            pvalue_histogram=account.histogram(counts),
            _features=account.features(pairing, sources, kernels),
            _coordinates=coordinates,
            _grid=account.grid(sources),
            _samples=account.samples(
                job, design, screen_store.showcase(store, threshold), names, seed
            ),
            _store=store,
        )
        if out is not None and folder is not None:
            result.write(folder)
    return result if out is None else load(out)


def _matrix(
    job: Job | None,
    folder: UPath | None,
    pairing: Pairing,
    cells: BlockStore,
    qvalues: Floats,
    coordinates: screen_store.Coordinates,
) -> dict[str, Any]:
    """Have the job write the matrix to `folder`; or, with neither, make it here in memory."""
    dtypes = {k: v for k, v in discoveries.MATRIX.items() if k != "n" or not _is_complete(pairing)}
    matrix = screen_store.new_matrix(folder, dtypes, coordinates, pairing.x.columns.size)
    filling = discoveries.FillMatrix(pairing, cells, qvalues, matrix)
    if job is None:
        for tile in pairing.tiles:
            filling(tile)
    else:
        job.run("Writing the matrix", filling, pairing.tiles)
    return matrix


def _is_complete(pairing: Pairing) -> bool:
    tables = pairing.x.columns, pairing.y.columns
    return all((table.facts.rows == table.nuisance.m).all() for table in tables)


def is_named(kernel: Any) -> bool:
    """Whether a task's argument names any kernel, which is then tested alone."""
    return any(kernel) if isinstance(kernel, Sequence) else bool(kernel)


def _check_shapes(sources: Sequence[Source]) -> None:
    first = sources[0]
    if first.shape[0] < MIN_ROWS:
        raise InputError(
            f"A screen needs at least {MIN_ROWS} rows, and {first.name} has "
            f"{first.shape[0]}. Rows are samples: if yours are columns, transpose the table."
        )
    if len(sources) == 1 and first.shape[1] < 2:
        raise InputError(
            f"{first.name} has {first.shape[1]} column, so it has no pairs. "
            "Give a table of two or more columns, or a second table to screen it against."
        )


def column_kernels(kernel: Any, sources: Sequence[Source]) -> list[list[AnyKernel]]:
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
