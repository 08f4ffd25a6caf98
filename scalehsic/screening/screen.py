"""Screening every pair of columns: the three passes, in order."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from upath import UPath

from scalehsic.data.gaps import telling_gaps
from scalehsic.engine.blockstore import BlockStore, Key
from scalehsic.engine.job import Job, State
from scalehsic.errors import InputError
from scalehsic.features.design import Design
from scalehsic.features.lags import Timeline
from scalehsic.nulls.order import SERIAL
from scalehsic.results.base import load
from scalehsic.screening import account, correlation, discoveries, factoring, lagged, store
from scalehsic.screening.fdr import qvalues as qvalues_of
from scalehsic.screening.pairs import Tile
from scalehsic.screening.question import Question
from scalehsic.screening.result import ScreenResult
from scalehsic.screening.scoring import CANDIDATE, ScoreTile, add_counts, key_of

_KEPT_CELLS = 10_000**2


class _Tested(NamedTuple):
    """What is left of the passes over the pairs. Of several lags, the shortest stands for all."""

    design: Design
    account: account.Account
    size: int  # of a tile
    tiles: list[tuple[Tile, int]]  # each with its lag
    candidates: list[Key]
    histograms: State


def screen(
    job: Job, question: Question, fdr: float, keep: str, top: int | None, out: Any
) -> ScreenResult:
    """Screen the pairs of one table, or those between two. The rest is as `tasks.screen` says."""
    lags, cells = question.lags, math.prod(question.shape) * len(question.lags or [0])
    dense = keep == "all" or (keep == "auto" and cells <= _KEPT_CELLS)
    with ExitStack() as outputs:
        folder = None if out is None else outputs.enter_context(job.output(out))
        question.announce(job, dense)
        sources = [factoring.by_columns(job, source) for source in question.sources]
        timeline = None if lags is None else Timeline.of(sources, question.known, lags)
        candidates = BlockStore(job, "candidates", CANDIDATE.itemsize * question.pairs / 4)
        tiles = BlockStore(job, "cells", 24 * question.pairs) if dense else None
        scorer = partial(ScoreTile, level=fdr, candidates=candidates, cells=tiles)
        tested = _test(job, replace(question, sources=sources), timeline, scorer)

        counts = tested.histograms["counts"]
        qvalues = qvalues_of(counts)
        least = int(np.argmax(np.r_[qvalues <= fdr, True]))
        found = int(counts[least:].sum())
        listed = min(found, top or found)
        small = job.fits_in_memory(32 * cells * dense + 300 * listed, share=0.5)
        if folder is None and not (small and (tiles is None or tiles.in_memory)):
            folder = outputs.enter_context(job.output(None))
        names = list(question.groupings[0].names), list(question.groupings[-1].names)
        bands = discoveries.bands(counts, least, listed, job.budget)
        gathered = discoveries.gather(job, tested.candidates, candidates, bands)
        parts, tables = store.new_pairs(folder), []
        listing = discoveries.ListBand(
            gathered, qvalues, names, bands, parts, bool(lags), job.budget
        )
        if parts is None:
            tables = [table for band in range(len(bands)) for table in listing.tables(band)]
        else:
            job.run("Listing discoveries", listing, range(len(bands)))

        coordinates, fill = account.coordinates(sources, question.groupings, lags), None
        if tiles is not None:
            filler = partial(
                discoveries.FillMatrix, tested.size, lags, len(sources) == 1, tiles, qvalues
            )
            make = partial(
                _matrix,
                filler,
                tested.tiles,
                tested.account.complete and not lags,
                tested.size,
                coordinates,
            )
            if folder is None:
                fill = make
            else:
                make(job, folder)
        if not tested.account.complete:
            job.call.remarks += telling_gaps(question.sources)
        stored, design = store.Store(folder, tables, fill), tested.design
        if timeline and not _has_order(design, stored):
            raise InputError(
                f"Nothing shows that the rows of {sources[0].name} are in order of time, as lags "
                "needs: they have no dates, and no column follows its own past or another's. If "
                "they are in order, pass rows='series'."
            )
        threshold = correlation.threshold(tested.histograms["correlations"], fdr)
        shown = store.showcase(stored, threshold)
        result = ScreenResult(
            inputs=[source.name for source in sources],
            m=sources[0].shape[0] if lags else design.m,
            shape=question.shape,
            tests=int(counts[1:].sum()),
            discoveries=found,
            fdr=fdr,
            top=top,
            rows=tested.account.null,
            reason=design.reason,
            groups=design.groups,
            given=design.given,
            units=design.unit_count,
            copies=design.copies,
            lags=lags,
            pvalue_histogram=account.histogram(counts),
            _correlation_threshold=threshold,
            _features=tested.account.features,
            _coordinates=coordinates,
            _grid=account.grid(sources, question.groupings),
            _samples={"pairs": shown, "points": _points(job, question, design, timeline, shown)},
            _store=stored,
        )
        if out is not None and folder is not None:
            result.write(folder)
    return result if out is None else load(out)


def _test(
    job: Job, question: Question, timeline: Timeline | None, scorer: Callable[..., ScoreTile]
) -> _Tested:
    """Factor the columns and score the pairs, one lag after another."""
    tested = None
    for lag, design, pairing, unmoved in lagged.pairings(job, question, timeline):
        label = f"Testing pairs at lag {lag}" if timeline else "Testing pairs"
        task = scorer(pairing, lag=lag)
        if timeline:  # one lag's histogram cannot tell how far the discoveries of all will reach
            histograms, keys = task.run(job, label), [key_of(t, lag) for t in pairing.tiles]
        else:
            histograms, keys = task.run_for_discoveries(job, label)
        if tested is None:
            facts = account.of(unmoved, question.kernels)
            tested = _Tested(design, facts, pairing.x.columns.size, [], [], histograms)
        else:
            add_counts(tested.histograms, histograms)
        tested.tiles.extend((tile, lag) for tile in pairing.tiles)
        tested.candidates.extend(keys)
    assert tested is not None
    return tested


def _has_order(design: Design, found: store.Store) -> bool:
    """Whether anything bears out that the rows follow one another."""
    if design.timed or design.units is not None or (design.kinds >= SERIAL).any():
        return True
    return any(table["lag"].to_numpy().any() for table in found.batches(["lag"]))


def _points(
    job: Job, question: Question, design: Design, timeline: Timeline | None, shown: list[Any]
) -> list[dict[str, Any]]:
    """Some rows of each pair that a report shows, as they were tested."""
    lags, points = [pair.get("lag", 0) for pair in shown], dict[int, Any]()
    for lag in dict.fromkeys(lags):
        numbers = [k for k, own in enumerate(lags) if own == lag]
        groupings = question.groupings[0], question.groupings[-1]
        picks = [
            [g.columns(names.index(shown[k][side])) for k in numbers]
            for side, g, names in zip(
                "ab", groupings, (list(g.names) for g in groupings), strict=True
            )
        ]
        tables = design.sources if timeline is None else question.sources
        sides = zip((tables[0], tables[-1]), picks, strict=True)
        plotted = [table.select(columns=np.concatenate(own)) for table, own in sides]
        model = design.nuisance
        if timeline is not None:
            shifted = lagged.design_at(job, plotted, question.known, timeline, lag)
            plotted, model = shifted.sources, shifted.nuisance
        widths = [list(map(len, own)) for own in picks]
        points |= zip(
            numbers, account.samples(job, plotted, widths, model, question.seed), strict=True
        )
    return [points[k] for k in range(len(shown))]


def _matrix(
    filler: Callable[..., discoveries.FillMatrix],
    tiles: list[tuple[Tile, int]],
    complete: bool,
    size: int,
    coordinates: store.Coordinates,
    job: Job | None = None,
    folder: UPath | None = None,
) -> dict[str, Any]:
    """Have the job write the matrix to `folder`; or, with neither, make it here in memory."""
    dtypes = {
        name: dtype for name, dtype in discoveries.MATRIX.items() if name != "n" or not complete
    }
    matrix = store.new_matrix(folder, dtypes, coordinates, size)
    filling = filler(matrix)
    if job is None:
        for tile in tiles:
            filling(tile)
    else:
        job.run("Writing the matrix", filling, tiles)
    return matrix
