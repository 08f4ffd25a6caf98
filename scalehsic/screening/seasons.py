"""For a screen of series: each column again, with the trend and seasons out of its values."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from scalehsic.arrays import pack
from scalehsic.engine.job import Job
from scalehsic.nulls import order, series
from scalehsic.nulls.anomalies import adjusted_codes
from scalehsic.screening.columns import Columns


def adjust(job: Job, table: Columns, name: str, groups: Any) -> Columns:
    p, m = table.codes.shape
    shape = p, min(m, series.WINDOW)
    chunks = getattr(table.codes, "chunks", shape)
    target = job.array(f"{name}-adjusted", shape, np.uint16, chunks, compress=m > 10_000)
    task = partial(_block, table, groups, target)
    job.run(f"Removing seasons from {name}", task, range(table.blocks))
    return replace(table, adjusted=target)


def _block(table: Columns, groups: Any, target: Any, block: int) -> None:
    span, window = table.span(block), slice(0, target.shape[1])
    codes, labels = np.array(table.codes[span, window]), None if groups is None else groups[window]
    values = table.store.get((block, "values"))["all"]
    ordered = table.facts["numeric"][span] & (table.kinds[span] > order.UNORDERED)
    wanted = np.flatnonzero(ordered & values.any(1))
    for some in pack(np.full(len(wanted), window.stop), 2**20):
        features = wanted[some]
        codes[features] = adjusted_codes(codes[features], values[features], labels)
    target[span, :] = codes
