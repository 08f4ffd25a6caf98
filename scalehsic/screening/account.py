"""What a screen's result says of the work, beside its pairs and its matrix."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from scalehsic.arrays import Floats, Indices, starts_of
from scalehsic.data.labels import Grid
from scalehsic.data.source import Source
from scalehsic.engine.job import Job
from scalehsic.features.nuisance import Nuisance
from scalehsic.features.residuals import residuals
from scalehsic.features.sets import Grouping
from scalehsic.features.sweeps import read_scattered
from scalehsic.kernels.scaling import resolve_scale, sample_rows
from scalehsic.nulls import order
from scalehsic.screening import columns, fdr
from scalehsic.screening.pairs import Pairing
from scalehsic.specs import AnyKernel

_PLOTTED_ROWS, _MAPPED_ROWS, _RUN = 600, 5000, 50


class Account(NamedTuple):
    null: str  # the result's `rows`
    features: dict[str, NDArray[Any]]
    complete: bool  # whether no value is missing


def of(pairing: Pairing, kernels: Sequence[Sequence[AnyKernel]]) -> Account:
    tables = pairing.x.columns, pairing.y.columns
    complete = all((table.facts.rows == table.nuisance.m).all() for table in tables)
    return Account(_null_used(pairing), _features(pairing, kernels), complete)


def _null_used(pairing: Pairing) -> str:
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


def _features(pairing: Pairing, kernels: Sequence[Sequence[AnyKernel]]) -> dict[str, NDArray[Any]]:
    sides = []
    for side, table, by_column in zip("xy", (pairing.x, pairing.y), kernels, strict=False):
        used, which = columns.distinct_kernels(by_column, table.grouping.heads)
        facts = table.columns.facts
        sides.append({
            "name": np.array(list(table.grouping.names), object),
            "table": np.full(len(which), side, object),
            "kernel": np.array([kernel.name for kernel in used], object)[which],
            "scale": np.array([resolve_scale(k, "rank") for k in used], object)[which],
            "bandwidth": facts.bandwidth,
            "rank": np.where(facts.reason == columns.KEPT, facts.rank, 0),
            "n": facts.rows,
            "order": np.array(order.KIND_NAMES, object)[table.kinds],
            "left_out": np.array(columns.REASONS, object)[facts.reason],
        })  # fmt: skip
    return {key: np.concatenate([side[key] for side in sides]) for key in sides[0]}


def coordinates(
    sources: Sequence[Source], groupings: Sequence[Grouping], lags: Sequence[int] | None
) -> dict[str, tuple[str, NDArray[Any]]]:
    """The matrix's coordinates: names, lags, and where on its grid each column of a field lies."""
    found: dict[str, tuple[str, NDArray[Any]]] = {"lag": ("lag", np.array(lags))} if lags else {}
    for dim, side in (("a", 0), ("b", -1)):
        found[dim] = (dim, np.array(list(groupings[side].names), object))
        if (field := _field(sources[side], groupings[side])) is not None:
            places = np.unravel_index(np.asarray(field.cells), field.shape)
            for name, place in zip(field.dims, places, strict=True):
                found[f"{dim}_{name}"] = (dim, field.coords[name][place])
    return found


def grid(
    sources: Sequence[Source], groupings: Sequence[Grouping]
) -> tuple[str, dict[str, Any]] | None:
    """The field to draw maps of, if a field was screened against another table."""
    sides = zip("ab", map(_field, sources, groupings), strict=False)
    fields = [(dim, field) for dim, field in sides if field]
    if len(sources) < 2 or not fields:
        return None
    dim, largest = max(fields, key=lambda side: len(side[1].cells))
    return dim, largest.record()


def _field(source: Source, grouping: Grouping) -> Grid | None:
    return None if grouping.members else source.select(columns=grouping.heads).grid


def samples(
    job: Job, tables: Sequence[Source], widths: Sequence[list[int]], model: Nuisance, seed: int
) -> list[dict[str, Any]]:
    """For each of some pairs, a sample of its values `x` and `y` and their levels.

    The two tables hold the pairs' variables, of so many columns each. Numbers are shown less the
    fit of what was conditioned on. A set of two columns is shown as it is, and a larger one by its
    first principal component.
    """
    m, count = model.m, _MAPPED_ROWS if 2 in (*widths[0], *widths[1]) else _PLOTTED_ROWS
    rows = sample_rows(m, count, seed)
    if m > 200 * count and not tables[0].in_memory:  # runs of rows touch few chunks
        rows = (np.linspace(0, m - _RUN, count // _RUN).astype(int)[:, None] + range(_RUN)).ravel()
    found: list[dict[str, Any]] = [{} for _ in widths[0]]
    for axis, table, own in zip("xy", tables, widths, strict=True):
        as_is = table.read(rows) if table.in_memory else read_scattered(job, table.read, rows, m)
        rest = as_is if model.plain else residuals(job, table, model, always=True)[0].read(rows)
        fit = np.nan_to_num(as_is - rest)  # its mean goes back, so that the values stay familiar
        rest = rest + fit.sum(axis=0) / (~np.isnan(as_is)).sum(axis=0).clip(1)
        for pair, j, width in zip(found, starts_of(own).tolist(), own, strict=False):
            few = width == 1 and len(np.unique(as_is[:, j])) <= 2
            values = (as_is if width == 2 or few else rest)[:, j : j + width]
            pair[axis] = (
                _first_component(values) if width > 2 else values[:, 0] if width == 1 else values
            )
            named = width == 1 and table.categorical[j]
            pair[f"{axis}_levels"] = list(table.levels(j)) if named else None
            pair[f"{axis}_columns"] = width
    return found


def _first_component(values: Floats) -> Floats:
    centred = np.nan_to_num(values - np.nanmean(values, axis=0))
    centred /= centred.std(axis=0) + 1e-300
    axis = np.linalg.svd(centred, full_matrices=False)[2][0]
    return np.asarray(centred @ axis * np.sign(axis.sum() or 1))
