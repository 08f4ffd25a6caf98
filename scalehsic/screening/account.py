"""What a screen's result says of the work, beside its pairs and its matrix."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scalehsic.arrays import Indices
from scalehsic.data.source import Source
from scalehsic.engine.job import Job
from scalehsic.features.design import Design
from scalehsic.features.residuals import residuals
from scalehsic.kernels.scaling import resolve_scale, sample_rows
from scalehsic.nulls import order
from scalehsic.screening import columns, fdr
from scalehsic.screening.pairs import Pairing
from scalehsic.specs import AnyKernel

_PLOTTED_ROWS = 600


def null_used(pairing: Pairing) -> str:
    """The result's `rows`: whether all, none or some of the pairs took a null for series."""
    kinds = np.arange(order.CLOCK + 1, dtype=np.int8)
    x, y = (
        np.bincount(table.kinds[table.columns.facts.reason == columns.KEPT], minlength=len(kinds))
        for table in (pairing.x, pairing.y)
    )
    pairs = np.outer(x, y) - np.diag(x) * pairing.symmetric
    serial = (
        0 if pairing.comparison.by_units else pairs[order.needs_series(kinds[:, None], kinds)].sum()
    )
    return "independent" if serial == 0 else "series" if serial == pairs.sum() else "mixed"


def histogram(counts: Indices) -> dict[str, NDArray[Any]]:
    """At most 400 points: how many pairs have each log10 p-value, from the smallest."""
    bins = np.flatnonzero(counts[1:])[::-1] + 1
    ranks = np.cumsum(counts[bins])
    picks = np.unique(np.searchsorted(ranks, np.geomspace(1, ranks.max(initial=1), 400).round()))
    picks = picks[picks < len(ranks)]
    log10 = fdr.log_pvalues(bins[picks]) / np.log(10)
    return {"log10_pvalue": log10, "count": np.diff(ranks[picks], prepend=0)}


def features(
    pairing: Pairing, sources: Sequence[Source], kernels: Sequence[Sequence[AnyKernel]]
) -> dict[str, NDArray[Any]]:
    sides = []
    for side, table, source, used in zip(
        "xy", (pairing.x, pairing.y), sources, kernels, strict=False
    ):
        scales = {kernel: resolve_scale(kernel, "rank") for kernel in set(used)}
        facts = table.columns.facts
        sides.append({
            "name": np.array(list(source.columns), object),
            "table": np.full(len(used), side, object),
            "kernel": np.array([kernel.name for kernel in used], object),
            "scale": np.array([scales[kernel] for kernel in used], object),
            "bandwidth": facts.bandwidth,
            "rank": np.where(facts.reason == columns.KEPT, facts.rank, 0),
            "n": facts.rows,
            "order": np.array(order.KIND_NAMES, object)[table.kinds],
            "left_out": np.array(columns.REASONS, object)[facts.reason],
        })  # fmt: skip
    return {key: np.concatenate([side[key] for side in sides]) for key in sides[0]}


def coordinates(sources: Sequence[Source]) -> dict[str, tuple[str, NDArray[Any]]]:
    """The matrix's coordinates: names, and where on its grid each column of a field lies."""
    found = {}
    for dim, source in (("a", sources[0]), ("b", sources[-1])):
        found[dim] = (dim, np.array(list(source.columns), object))
        if (field := source.grid) is not None:
            places = np.unravel_index(np.asarray(field.cells), field.shape)
            for name, place in zip(field.dims, places, strict=True):
                found[f"{dim}_{name}"] = (dim, field.coords[name][place])
    return found


def grid(sources: Sequence[Source]) -> tuple[str, dict[str, Any]] | None:
    """The field to draw maps of, if a field was screened against another table."""
    fields = [(s.shape[1], dim, s.grid) for dim, s in zip("ab", sources, strict=False) if s.grid]
    if len(sources) < 2 or not fields:
        return None
    _, dim, largest = max(fields, key=lambda field: field[0])
    return dim, vars(largest) | {"cells": np.asarray(largest.cells)}


def samples(
    job: Job, design: Design, shown: list[dict[str, Any]], names: Any, seed: int
) -> dict[str, Any]:
    """Some rows of the pairs that a report shows, less the fit of what was conditioned on."""
    sources, m = design.sources, design.m
    if m > 200 * _PLOTTED_ROWS and not sources[0].in_memory:  # runs of rows touch few chunks
        rows = (
            np.linspace(0, m - 50, _PLOTTED_ROWS // 50).astype(int)[:, None] + range(50)
        ).ravel()
    else:
        rows = sample_rows(m, _PLOTTED_ROWS, seed)
    found: dict[str, Any] = {"pairs": shown}
    for side, source, known in zip("ab", (sources[0], sources[-1]), names, strict=True):
        places = sorted({known.index(pair[side]) for pair in shown})
        plotted = source.select(columns=places)
        if places and not design.nuisance.plain:
            plotted = residuals(job, plotted, design.nuisance, always=True)[0]
        found[side] = {
            "names": [known[j] for j in places],
            "levels": [list(source.levels(j)) if source.categorical[j] else None for j in places],
            "values": plotted.read(rows) if places else np.empty((0, 0)),
        }
    return found
