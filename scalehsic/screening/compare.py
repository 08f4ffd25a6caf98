"""Every pair of two sets of variables: statistic, correlation and p-value.

A screen calls `score` for each tile, and a test of two variables calls it once.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from scalehsic.arrays import Floats, Indices, Mask, pack, starts_of
from scalehsic.features.aspects import Aspect
from scalehsic.features.factor import PRODUCT_ROWS, Factor
from scalehsic.features.sweeps import IN_ONE_PIECE, Sweep
from scalehsic.nulls import combine, pvalue
from scalehsic.nulls.invariants import MIN_ROWS, T1
from scalehsic.nulls.mixture import KERNEL, RANKS
from scalehsic.nulls.order import CLOCK, Kinds, needs_series
from scalehsic.screening import clocks, gaps
from scalehsic.screening.products import GRAM_TILE, Products, gram_statistics, multiply_out
from scalehsic.screening.units import UnitShares

_MOST_AXES = 6400  # on a side of one product
_BYTES_AN_AXIS = 32 * PRODUCT_ROWS  # for the operands and their product
_GAP_AXES = 3  # with missing values, an axis brings about this many rows of sums
_FAR_MORE = 2.5
_NOTABLE = math.log(0.15)


class Scores(NamedTuple):
    """Arrays with an entry for each pair, which is NaN where the pair was not tested."""

    statistic: Floats  # tr(KHLH), in the units of the two maps
    normalized: Floats
    spearman: Floats
    n: Floats  # the rows that both have
    log_p: Floats
    kind: NDArray[Any]  # of `nulls.mixture.KINDS`

    @classmethod
    def untested(cls, shape: tuple[int, ...]) -> "Scores":
        return cls._make([*np.full((5, *shape), np.nan), np.zeros(shape, np.int8)])

    def put(self, places: tuple[Any, Any], part: Iterable[NDArray[Any]]) -> None:
        """Write the scores of some of the pairs."""
        for whole, piece in zip(self, part, strict=True):
            whole[places] = piece


class _Piece(NamedTuple):
    """Some pairs in one aspect."""

    x: Factor
    y: Factor
    kinds: tuple[Kinds, Kinds]
    wanted: Mask  # the pairs to describe by their statistic and correlation
    tested: Mask  # and those of them that also need a p-value


# How a piece's statistics are found: from products of complete factors, or of Gram matrices; from
# products on each pair's shared rows; or for pairs whose two variables have the same gaps.
_Route = Literal["complete", "grams", "gaps", "paired"]


class Variables(NamedTuple):
    """One side of a tile."""

    factor: Callable[[int], Factor]  # in the aspect of each number
    kinds: Kinds  # what the order of the rows means for each variable


@dataclass(frozen=True)
class Comparison:
    """How variables are compared. The first aspect is the data as they are."""

    aspects: Sequence[Aspect]
    by_units: bool  # whether the other aspects are those of units, and not those of series
    budget: int
    device: str = "cpu"
    sweep: Sweep = IN_ONE_PIECE

    def score(self, x: Variables, y: Variables, wanted: Mask, level: float = -math.inf) -> Scores:
        """Score the wanted pairs. With gaps, Spearman's ρ is exact only where log p ≤ `level`."""
        left = x.factor(0)
        right = left if y is x else y.factor(0)
        kinds = x.kinds, y.kinds
        # Series and units are tested in their other aspects. A clock tests a series as it is.
        special = wanted & (self.by_units or needs_series(x.kinds[:, None], y.kinds))
        timed = special & np.logical_or.outer(x.kinds == CLOCK, y.kinds == CLOCK)
        timed &= not self.by_units
        special &= ~timed
        found = self._in_parts(
            self.aspects[0], _Piece(left, right, kinds, wanted, wanted & ~special)
        )
        if (special := special & (found.n >= MIN_ROWS)).any():
            each = []
            for number, aspect in enumerate(self.aspects[1:], 1):
                f = x.factor(number)
                g = f if y is x else y.factor(number)
                each.append(self._in_parts(aspect, _Piece(f, g, kinds, special, special)))
            _combine_aspects(found, each, [aspect.weight for aspect in self.aspects[1:]], special)
        if timed.any():
            timed &= ~np.isnan(found.log_p)
            _against_clocks(left, right, timed & (x.kinds == CLOCK)[:, None], found.log_p)
            _against_clocks(right, left, timed.T & (y.kinds == CLOCK)[:, None], found.log_p.T)
        if left.nuisance.plain and (left.has_gaps or right.has_gaps):
            partial = (found.log_p <= level) & (found.n < np.maximum.outer(left.rows, right.rows))
            partial &= ~np.isnan(found.spearman)
            gaps.rank_shared_rows(left, right, partial, self.budget, found.spearman)
        return found

    def _in_parts(self, aspect: Aspect, piece: _Piece) -> Scores:
        """One aspect's scores, in parts that fit in memory."""
        (x, y, kinds, wanted, tested), m = piece, piece.x.nuisance.m
        costs = [factor.features.rank.sum(axis=0) for factor in (x, y)]
        limit = min(_MOST_AXES, self.budget // _BYTES_AN_AXIS)
        rough = m < x.features.rank[KERNEL].mean() * y.features.rank[KERNEL].mean()
        route: _Route = "complete"
        if x.has_gaps or y.has_gaps:
            route, limit = "gaps", limit // _GAP_AXES
        elif rough and x.nuisance.plain and x.unweighted and self.device == "cpu":
            route, limit = "grams", self.budget // 3
            costs = [8 * (m * rank + GRAM_TILE**2) for rank in costs]
        runs = pack(costs[0], limit), pack(costs[1], limit)
        if len(runs[0]) == len(runs[1]) == 1:
            return self._at_once(aspect, piece, route)
        found = Scores.untested(wanted.shape)
        for a in runs[0]:
            left = x.take(np.arange(a.start, a.stop))
            for b in (b for b in runs[1] if wanted[a, b].any()):
                right = left if y is x and a == b else y.take(np.arange(b.start, b.stop))
                some = kinds[0][a], kinds[1][b]
                part = _Piece(left, right, some, wanted[a, b].copy(), tested[a, b].copy())
                found.put((a, b), self._at_once(aspect, part, route))
        return found

    def _at_once(self, aspect: Aspect, piece: _Piece, route: _Route) -> Scores:
        """The products of a piece, and from them its p-values and its descriptions."""
        x, y, found = piece.x, piece.y, Scores.untested(piece.wanted.shape)
        parts = [(c.x, c.y) for c in aspect.mixture.components] if piece.tested.any() else []
        described = aspect is self.aspects[0]
        needed = {*parts, (KERNEL, KERNEL), (RANKS, RANKS)} if described else {*parts}
        needed = {(RANKS, RANKS)} if route == "grams" else needed
        sweep = IN_ONE_PIECE if route == "paired" else self.sweep
        sums = multiply_out(x, y, sorted(needed), bool(parts), route == "gaps", self.device, sweep)
        shared, norms = None, np.outer(x.norms, y.norms)
        found.n[:] = x.rows[:, None] if route == "paired" else x.nuisance.m
        if sums.shared is not None:
            found.n[:], shared = sums.shared, gaps.recentre(x, y, sums)
            norms = shared[0].norms * shared[1].norms * (norms > 0)

        statistics = [_statistic(x, y, sums, each) for each in parts]
        if parts:
            cross = pvalue.Cross([sums.cross.get(each) for each in parts], statistics, sums.unusual)
            cross.extremes = sums.extremes if aspect.mixture.extremes else None
            cross.shared = found.n if route in ("gaps", "paired") else None
            if shared is not None:
                cross.spreads = [shared[0].spreads[a] * shared[1].spreads[b] for a, b in parts]
            if aspect.units is not None:
                cross.by_unit = UnitShares(x, y, aspect.units, aspect.unit_count, piece.kinds)
            tested = piece.tested & (found.n >= MIN_ROWS)
            found.log_p[:], found.kind[:] = pvalue.log_pvalues(
                cross, x.side, y.side, x.nuisance.cells, aspect.mixture, tested
            )
        if described:
            known = parts and x.unweighted and y.unweighted
            t = statistics[0] if known else _statistic(x, y, sums, (KERNEL, KERNEL), True)
            found.statistic[:] = t * (norms > 0)
            np.minimum(found.statistic / (norms + 1e-300), 1, out=found.normalized)
            found.spearman[:] = _spearman(x, y, sums.cross[RANKS, RANKS], shared, found.n)
        if shared is not None:
            self._redo_atypical(aspect, piece, shared, found)
        return found

    def _redo_atypical(
        self, aspect: Aspect, piece: _Piece, shared: gaps.BothSides, found: Scores
    ) -> None:
        """Score afresh the pairs whose shared rows are unlike their variables' own."""
        (x, y, kinds, wanted, tested), enough = piece, found.n >= MIN_ROWS
        unsure = gaps.unsure(x, y, shared, found.n, found.log_p < _NOTABLE)
        unsure &= wanted & enough & (np.outer(x.norms, y.norms) > 0)
        for pairs, left, right in gaps.on_shared_rows(x, y, unsure, self.budget):
            (a, b), diagonal = pairs.T, np.eye(len(pairs), dtype=bool)
            part = _Piece(
                left, right, (kinds[0][a], kinds[1][b]), diagonal, diagonal & tested[a, b]
            )
            found.put((a, b), map(np.diagonal, self._at_once(aspect, part, "paired")))
        found.statistic[~enough] = found.normalized[~enough] = np.nan


def _statistic(
    x: Factor, y: Factor, sums: Products, parts: tuple[int, int], emphasised: bool = False
) -> Floats:
    """‖FₓFᵧᵀ‖² of one part of each factor. With its axes `emphasised`, the kernel's is HSIC."""
    if parts not in sums.cross:
        return gram_statistics(x, y, parts[0])
    starts = starts_of(x.features.rank[parts[0]]), starts_of(y.features.rank[parts[1]])
    down, across = (
        factor.features.emphasis[factor.part(part)] ** emphasised
        for factor, part in zip((x, y), parts, strict=True)
    )
    return pvalue.squared_norms(sums.cross[parts], *starts, down, across)


def _spearman(
    x: Factor,
    y: Factor,
    products: NDArray[Any],
    shared: gaps.BothSides | None,
    n: Floats,
) -> Floats:
    """The correlation of the ranks, after the nuisance model. It is NaN for a category."""
    if not products.size:
        return np.full(n.shape, np.nan)
    places, scales = [], []
    for factor in (x, y):
        rank, squares = factor.features.rank[RANKS], factor.side.summary.sums[RANKS, :, T1]
        places.append(np.minimum(starts_of(rank)[:-1], rank.sum() - 1))
        scales.append(np.where((rank == 1) & (factor.norms > 0), squares + 1e-300, np.nan) ** -0.5)
    spearman: Floats = products.take(places[0], axis=0).take(places[1], axis=1) * np.outer(*scales)
    if shared is not None:
        spreads = np.maximum(shared[0].spreads[RANKS] * shared[1].spreads[RANKS], 1e-12)
        spearman *= np.sqrt(np.outer(x.rows - 1, y.rows - 1).clip(0) / spreads) / np.maximum(
            n - 1, 1
        )
    return np.clip(spearman, -1, 1, out=spearman)


def _combine_aspects(found: Scores, each: list[Scores], weights: list[float], pairs: Mask) -> None:
    if not each:
        return
    log_p = combine.log_harmonic_mean([scores.log_p for scores in each], weights)
    log_p = combine.corrected(log_p, 0.5) if len(each) > 1 else log_p
    np.copyto(found.log_p, log_p, where=pairs)
    # Levels are searched only by a kernel, in which a line shows too. So they must say far more.
    first, last = (np.nan_to_num(scores.log_p) for scores in (each[0], each[-1]))
    np.copyto(
        found.kind, np.where(_FAR_MORE * first <= last, each[0].kind, each[-1].kind), where=pairs
    )


def _against_clocks(times: Factor, series: Factor, wanted: Mask, log_p: Floats) -> None:
    """Raise the p-values of clocks (down) against series (across) to those of their trends."""
    clock: Indices
    for clock in np.flatnonzero(wanted.any(axis=1))[:, None]:
        others = np.flatnonzero(wanted[clock[0]])
        trend = clocks.log_pvalues(times.take(clock), series, others)
        log_p[clock, others] = np.maximum(log_p[clock, others], trend)
