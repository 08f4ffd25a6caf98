"""What a screen's result says of the work, beside its pairs and its matrix."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scalehsic.arrays import Indices
from scalehsic.data.source import Source
from scalehsic.kernels.scaling import resolve_scale, sample_rows
from scalehsic.nulls import order, series
from scalehsic.screening import columns
from scalehsic.screening import fdr as grading
from scalehsic.screening import store as screen_store
from scalehsic.screening.pairs import Pairing
from scalehsic.specs import AnyKernel

_PLOTTED_ROWS = 600


def null_used(pairing: Pairing) -> str:
    x, y = (
        np.bincount(t.kinds[t.facts["reason"] == 0], minlength=4) for t in (pairing.x, pairing.y)
    )
    pairs = np.outer(x, y) - np.diag(x) * pairing.symmetric
    serial = pairs[order.SERIES_BY_KINDS].sum()
    return "independent" if serial == 0 else "series" if serial == pairs.sum() else "mixed"


def window_note(pairing: Pairing) -> str:
    if pairing.m <= series.WINDOW or null_used(pairing) == "independent":
        return ""
    return f"; series are tested on their first {series.WINDOW:,} rows"


def histogram(counts: Indices) -> dict[str, NDArray[Any]]:
    """At most 400 points: how many pairs have each log10 p-value, from the smallest."""
    grades = np.flatnonzero(counts[1:])[::-1] + 1
    ranks = np.cumsum(counts[grades])
    picks = np.unique(np.searchsorted(ranks, np.geomspace(1, ranks.max(initial=1), 400).round()))
    picks = picks[picks < len(ranks)]
    log10 = grading.log_pvalues(grades[picks]) / np.log(10)
    return {"log10_pvalue": log10, "count": np.diff(ranks[picks], prepend=0)}


def features(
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
    found: dict[str, Any] = {"pairs": shown}
    for side, source, known in zip("ab", (sources[0], sources[-1]), names, strict=True):
        places = sorted({known.index(pair[side]) for pair in shown})
        found[side] = {
            "names": [known[j] for j in places],
            "levels": [list(source.levels(j)) if source.categorical[j] else None for j in places],
            "values": source.read(rows, places) if places else np.empty((0, 0)),
        }
    return found
