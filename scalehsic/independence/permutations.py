"""tr(AB) under permutations of y's rows. Kernels and factors are worked out once for a batch."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from scalehsic.arrays import Floats, Groups, cut
from scalehsic.engine.job import Job, State
from scalehsic.features.moments import FLOPS
from scalehsic.independence.exact import Exact
from scalehsic.independence.factored import Factored
from scalehsic.nulls.shuffles import Shuffler, strip_products

Measure = Callable[[Floats], float]
Strips = Callable[[int, slice], Floats]

_GATHER = 3e-10  # seconds for an entry of a permuted Gram matrix
_HELD = 2**23  # factors with more entries than this are permuted by slabs
_SLABS = 64  # that a tall table is cut into, to change places. Enough to mix a sorted one
_TALL = 2**14  # rows
_PART = 32  # axes of each factor whose slabs are multiplied at once


def permuted(
    job: Job,
    found: Exact | Factored,
    groups: Groups,
    count: int,
    seed: int,
    measure: Measure | None = None,
    most: int | None = None,
) -> Floats:
    """The observed tr(AB), and then its value under each of `count` permutations.

    For factors, `measure` puts another function of FₓᵀFᵧ in its place, on `most` leading axes.
    """
    m = found.sums.m
    if not isinstance(found, Factored):
        chance = float(found.sums.traces.prod()) / (m - 1)
        return _by_strips(job, found.strip, m, None, count, seed) + chance
    axes = [found.axes(side, 1e-9)[:, :most] for side in (0, 1)]
    ranks = [each.shape[1] for each in axes]
    held = m * max(ranks) <= _HELD
    if groups is None and (m >= _TALL or not held):
        return _by_swaps(job, found, axes, count, seed, measure)
    slab = m if held else min(max(m // 256, 256), 4096)
    job.require(24 * slab * sum(ranks), f"Permuting factors of rank {max(ranks)}")
    if held:
        factors = [centred(found.along(k, axes[k], slice(0, m)), groups) for k in (0, 1)]
        if measure is None and m * _GATHER < 2 * math.prod(ranks) / FLOPS:
            return _by_strips(job, partial(_factor_strip, factors), m, groups, count, seed)
    else:
        factors = _stored(job, found, axes, groups, slab)
    batch = max(1, int(0.25 * FLOPS / (m * (2 * math.prod(ranks) + 500))))
    function = partial(_shuffled, factors, cut(m, slab), groups, seed, measure)
    return gather(job, function, batches(count, batch), count)


def cost(m: int, ranks: Sequence[int], count: int) -> tuple[float, int]:
    """About the core-seconds and the bytes that permuting two factors takes, without groups."""
    flops = m * (2 * math.prod(ranks) + 500) * (_SLABS if m >= _TALL else count)
    return flops / FLOPS, _swap_bytes(ranks) if m >= _TALL else 24 * m * sum(ranks)


def batches(count: int, size: int) -> list[range]:
    return [range(start, min(start + size, count + 1)) for start in range(0, count + 1, size)]


def gather(job: Job, function: Callable[[Any], State], keys: Any, count: int) -> Floats:
    """Add up tasks' values for runs of numbered permutations."""
    runs = job.fold("Permuting", partial(_by_first, function), keys)
    values = np.zeros(count + 1)
    for first, run in runs.items():
        values[int(first) :][: len(run)] += run
    return values


def _by_first(function: Callable[[Any], State], key: Any) -> State:
    found = function(key)
    return {str(found["first"]): found["values"]}


def centred(factor: Floats, groups: Groups) -> Floats:
    """A factor (rows × rank) less its groups' means."""
    if groups is not None:
        labels = np.unique(groups, return_inverse=True)[1]
        counts = np.bincount(labels)
        for column in factor.T:
            column -= (np.bincount(labels, column) / counts)[labels]
    return factor


def _by_strips(job: Job, strips: Strips, m: int, groups: Groups, count: int, seed: int) -> Floats:
    """Each task holds some rows of A and some of B, which is all of both when they fit."""
    job.require(64 * 32 * m, f"Permuting {m:,} rows exactly")
    parts = -(-m // min(job.budget // (64 * m), 2**24 // m + 1))
    rows = [slice(m * k // parts, m * (k + 1) // parts) for k in range(parts)]
    # A batch is long enough that forming the strips is a small part of it.
    runs = batches(count, max(256 * parts, 2**29 // m**2))
    keys = [(a, b, run) for a in rows for b in rows for run in runs]
    return gather(job, partial(_strip_products, strips, Shuffler(m, [seed], groups)), keys, count)


def _factor_strip(factors: list[Floats], side: int, rows: slice) -> Floats:
    return factors[side][rows] @ factors[side].T


def _strip_products(strips: Strips, shuffle: Shuffler, key: tuple[slice, slice, range]) -> State:
    top, side, numbers = key
    a, b = strips(0, top), strips(1, side)
    runs = (numbers[start : start + 16] for start in range(0, len(numbers), 16))
    values = [strip_products(a, top.start, b, side.start, shuffle(run)) for run in runs]
    return {"first": numbers.start, "values": np.concatenate(values)}


def _stored(job: Job, found: Factored, axes: list[Floats], groups: Groups, slab: int) -> list[Any]:
    """Both factors in scratch arrays, centred inside the groups of each slab."""
    m = found.sums.m
    factors = [job.array("factor", (m, a.shape[1]), np.float64, (slab, a.shape[1])) for a in axes]
    slabs = cut(m, slab)
    runs = [slabs[run] for run in cut(len(slabs), 16)]
    job.run("Storing factors", partial(_store, found, axes, groups, factors), runs)
    return factors


def _store(
    found: Factored, axes: list[Floats], groups: Groups, factors: list[Any], slabs: list[slice]
) -> None:
    run = slice(slabs[0].start, slabs[-1].stop)
    for side, target in enumerate(factors):
        factor = found.along(side, axes[side], run)
        for rows in slabs:
            part = factor[rows.start - run.start : rows.stop - run.start]
            centred(part, None if groups is None else groups[rows])
        target[run] = factor


def _by_swaps(
    job: Job, found: Factored, axes: list[Floats], count: int, seed: int, measure: Measure | None
) -> Floats:
    """Whole slabs of y change places. Those permutations form a group, so the test stays exact.

    With every slab of x multiplied by every slab of y, any number of them cost nothing more.
    """
    (p, q), slab = (each.shape[1] for each in axes), found.sums.m // _SLABS
    job.require(_swap_bytes([p, q]), f"Permuting {found.sums.m:,} rows")
    factors, pieces = _stored(job, found, axes, None, 1024), cut(slab, 2**14)
    partners, values = Shuffler(_SLABS, [seed])(range(count + 1)), np.zeros(count + 1)
    assert measure is None or max(p, q) <= _PART  # only a sum of squares can go by parts
    for parts in product(cut(p, _PART), cut(q, _PART)):
        crosses = job.fold("Permuting", partial(_crosses, factors, parts, slab), pieces)["crosses"]
        for k, order in enumerate(partners):
            cross = crosses[np.arange(_SLABS), :, order].sum(axis=0)
            values[k] += measure(cross) if measure else np.vdot(cross, cross)
    return values


def _swap_bytes(ranks: Sequence[int]) -> int:
    p, q = (_SLABS * min(rank, _PART) for rank in ranks)
    return 24 * p * q + 8192 * (p + q)


def _crosses(factors: list[Any], parts: Sequence[slice], slab: int, piece: slice) -> State:
    """Slabs × axes × slabs × axes, over the same piece of every slab."""
    total: Any = 0.0
    for run in cut(piece, 1024):
        rows = [slice(k * slab + run.start, k * slab + run.stop) for k in range(_SLABS)]
        f, g = (np.hstack([a[r, p] for r in rows]) for a, p in zip(factors, parts, strict=True))
        total += f.T @ g
    return {"crosses": total.reshape(_SLABS, len(total) // _SLABS, _SLABS, -1)}


def _shuffled(
    factors: list[Any],
    slabs: list[slice],
    groups: Groups,
    seed: int,
    measure: Measure | None,
    numbers: range,
) -> State:
    """Rows are permuted inside slabs, so that no task reads scattered rows."""
    f, g = factors
    crosses = np.zeros((len(numbers), f.shape[1], g.shape[1])) if len(slabs) > 1 else None
    values = np.empty(len(numbers))
    for s, rows in enumerate(slabs):
        left, right, labels = f[rows], g[rows], None if groups is None else groups[rows]
        shuffle = Shuffler(len(left), [seed, s + 1] if s else [seed], labels)
        for k in range(len(numbers)):
            cross = left.T @ right.take(shuffle(numbers[k : k + 1])[0], axis=0)
            if crosses is not None:
                cross = np.add(crosses[k], cross, out=crosses[k])
            if s == len(slabs) - 1:
                values[k] = measure(cross) if measure else np.vdot(cross, cross)
    return {"first": numbers.start, "values": values}
