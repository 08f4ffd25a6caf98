"""A screen's two tables at each lag, ready to be compared.

In general a lag is a screen of two shifted tables. But where one table is narrow and little is
known of the rows, both are prepared once. The narrow one then slides along the other, with gaps
where its rows run out.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np

from scalehsic.arrays import Indices
from scalehsic.data.source import Source
from scalehsic.engine.job import Job
from scalehsic.features.design import Design, Known, describe
from scalehsic.features.lags import Timeline
from scalehsic.features.nuisance import shared
from scalehsic.features.residuals import like
from scalehsic.features.sweeps import READ_ROWS
from scalehsic.screening.gaps import MANY_ROWS
from scalehsic.screening.pairs import FirstPass, Pairing
from scalehsic.screening.question import Question

# Pairs with gaps cost more, which outweighs the saving beyond so many columns, or if fewer than
# this share of the rows have a partner.
_NARROW, _MOST_ROWS = 64, 0.9


def design_at(
    job: Job, sources: Sequence[Source], known: Known, timeline: Timeline | None, lag: int
) -> Design:
    if timeline is not None:
        sources, known = timeline.shifted(sources, known, lag)
    return describe(job, sources, known, by_column=True, keep_copies=timeline is not None)


def pairings(
    job: Job, question: Question, timeline: Timeline | None
) -> Iterator[tuple[int, Design, Pairing, Pairing]]:
    """Each lag from the shortest, its design and pairing, and that before any table has slid."""
    sources, known, size = question.sources, question.known, 0
    side = int(sources[-1].shape[1] < sources[0].shape[1])
    m, width = sources[side].shape
    may_slide = (
        width <= _NARROW and m <= READ_ROWS and not (known.within or known.given or known.units)
    )

    def prepare(lag: int) -> tuple[Design, FirstPass, Pairing]:
        nonlocal size  # all lags have the same tiles
        design = design_at(job, sources, known, timeline, lag)
        first = question.first_pass(job, design, size)
        size = first.plan.size
        return design, first, first.pairing()

    unshifted = cache(partial(prepare, 0))
    for lag in sorted(question.lags or [0], key=abs):
        places = timeline.places(lag) if timeline and may_slide else None
        if places is None or len(places[0]) < max(_MOST_ROWS * m, MANY_ROWS):
            design, first, pairing = prepare(lag)
            del first  # or its whitened tables would be held while the pairs are scored
            yield lag, design, pairing, pairing
            continue
        design, first, still = unshifted()
        tables = [still.x, still.y]
        if lag:
            tables[side] = first.table(side, partial(_slid, job, places[side], places[1 - side]))
        yield lag, design, replace(still, x=tables[0], y=tables[1]), still


def _slid(job: Job, rows: Indices, places: Indices, source: Source) -> Source:
    """A table that has those rows in those places, and gaps in the others."""
    values = np.full(source.shape, np.nan)
    values[places] = source.read()[rows]
    return like(source, shared(job, "slid", values))
