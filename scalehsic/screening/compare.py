"""Some pairs of two sets of variables: statistic, correlation and p-value.

A screen calls `score` for each tile, and a test of two variables calls it once.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from scalehsic.arrays import Floats, Indices, Mask, Singles, pack
from scalehsic.engine.job import State
from scalehsic.features.aspects import Aspect
from scalehsic.features.factor import PRODUCT_ROWS, Factor, Features
from scalehsic.features.sweeps import IN_ONE_PIECE, Sweep
from scalehsic.native import gpu
from scalehsic.native.pairs import Pairs, SomePairs, multiply
from scalehsic.nulls import combine, overlaps, pvalue
from scalehsic.nulls.invariants import MIN_ROWS, T1
from scalehsic.nulls.mixture import KERNEL, RANKS
from scalehsic.nulls.order import CLOCK, Kinds, needs_series
from scalehsic.screening import clocks, gaps, products
from scalehsic.screening.products import GRAM_TILE, Parts
from scalehsic.screening.units import UnitShares

_BYTES_AN_AXIS = 32 * PRODUCT_ROWS  # for the operands
_BYTES_A_PRODUCT, _BYTES_A_PAIR = 16, 1200
_FAR_MORE = 2.5
_NOTABLE = math.log(0.15)

ASPECTS_APART = 0.5  # their independence, as `combine.corrected` takes it
HSIC, SPEARMAN = (KERNEL, KERNEL), (RANKS, RANKS)  # the parts that describe a pair


class Scores(NamedTuple):
    """Arrays with an entry for each pair, which is NaN where the pair was not tested."""

    statistic: Floats  # tr(KHLH), in the units of the two maps
    normalized: Floats
    spearman: Floats
    n: Floats  # the rows that both have
    log_p: Floats
    kind: NDArray[Any]  # of `nulls.mixture.KINDS`

    @classmethod
    def untested(cls, shape: int | tuple[int, ...]) -> "Scores":
        return cls._make([*(np.full(shape, np.nan) for _ in range(5)), np.zeros(shape, np.int8)])

    def put(self, places: Any, part: Iterable[NDArray[Any]]) -> None:
        """Write the scores of some of the pairs."""
        for whole, piece in zip(self, part, strict=True):
            whole[places] = piece


class _Piece(NamedTuple):
    """Some pairs in one aspect."""

    x: Factor
    y: Factor
    kinds: tuple[Kinds, Kinds]
    pairs: SomePairs  # all are described by their statistic and correlation
    tested: Mask  # and these also need a p-value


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

    def roles(self, pairs: Pairs, x: Kinds, y: Kinds) -> tuple[Mask, Mask]:
        """Which pairs are tested in the other aspects, and which are a clock and a series.

        A clock tests a series as it is.
        """
        down, across = pairs.x(x), pairs.y(y)
        special = needs_series(down, across) | self.by_units
        timed = special & ((down == CLOCK) | (across == CLOCK)) & (not self.by_units)
        return special & ~timed, timed

    def most_axes(self) -> int:
        """How many axes a side of one product may have."""
        budget = gpu.task_memory() if self.device == "gpu" else self.budget
        return max(1, min(budget // _BYTES_AN_AXIS, math.isqrt(budget // _BYTES_A_PRODUCT)))

    def score(
        self, x: Variables, y: Variables, pairs: SomePairs, level: float = -math.inf
    ) -> Scores:
        """Score a list of pairs. With gaps, Spearman's ρ is exact only where log p ≤ `level`."""
        left, right, kinds = x.factor(0), y.factor(0), (x.kinds, y.kinds)
        special, timed = self.roles(pairs, *kinds)
        found = self._in_parts(self.aspects[0], _Piece(left, right, kinds, pairs, ~special))
        if len(some := np.flatnonzero(special & (found.n >= MIN_ROWS))) and self.aspects[1:]:
            each, tested = [], np.ones(len(some), bool)
            for number, aspect in enumerate(self.aspects[1:], 1):
                piece = _Piece(x.factor(number), y.factor(number), kinds, pairs[some], tested)
                each.append(self._in_parts(aspect, piece))
            found.log_p[some], found.kind[some] = _combined(each, self.aspects[1:])
        if (timed := timed & (found.log_p < _NOTABLE)).any():
            _against_clocks(left, right, pairs.a, pairs.b, timed & pairs.x(x.kinds == CLOCK), found)
            _against_clocks(right, left, pairs.b, pairs.a, timed & pairs.y(y.kinds == CLOCK), found)
        if left.nuisance.plain and (left.has_gaps or right.has_gaps):
            fewer = found.n < np.maximum(pairs.x(left.rows), pairs.y(right.rows))
            fewer &= (found.log_p <= level) & ~np.isnan(found.spearman)
            found.spearman[fewer] = gaps.rank_shared_rows(left, right, pairs[fewer], self.budget)
        return found

    def _in_parts(self, aspect: Aspect, piece: _Piece) -> Scores:
        """One aspect's scores, in parts that fit in memory."""
        (x, y, kinds, pairs, tested), m = piece, piece.x.nuisance.m
        axes = [factor.features.rank.sum(axis=0) for factor in (x, y)]
        few = 3 * len(pairs) * axes[0].max() * axes[1].max() < self.most_axes() ** 2
        # The blocks of few pairs take no room to speak of, unless a GPU multiplies all of them.
        most = self.budget / _BYTES_AN_AXIS if few and self.device == "cpu" else self.most_axes()
        loads = [own / most for own in axes]
        rough = m < x.features.rank[KERNEL].mean() * y.features.rank[KERNEL].mean()
        route: _Route = "complete"
        if x.has_gaps or y.has_gaps:
            route = "gaps"
        elif rough and x.nuisance.plain and x.unweighted and self.device == "cpu":
            route, loads = "grams", [24 * (m * own + GRAM_TILE**2) / self.budget for own in axes]
        listed = np.bincount(pairs.a, minlength=len(x)) * (_BYTES_A_PAIR / self.budget)
        runs = pack(np.maximum(loads[0], listed), 1), pack(loads[1], 1)
        if len(runs[0]) == len(runs[1]) == 1 and len(pairs):
            return self._at_once(aspect, piece, route)
        found = Scores.untested(len(pairs))
        for a in runs[0]:
            left, down = x.run(a), (pairs.a >= a.start) & (pairs.a < a.stop)
            for b in runs[1]:
                if (inside := down & (pairs.b >= b.start) & (pairs.b < b.stop)).any():
                    right = left if y is x and a == b else y.run(b)
                    some = SomePairs(pairs.a[inside] - a.start, pairs.b[inside] - b.start)
                    part = _Piece(left, right, (kinds[0][a], kinds[1][b]), some, tested[inside])
                    found.put(inside, self._at_once(aspect, part, route))
        return found

    def _at_once(self, aspect: Aspect, piece: _Piece, route: _Route) -> Scores:
        """The products of a piece, and from them its p-values and its descriptions."""
        (x, y, kinds, pairs, tested), found = piece, Scores.untested(len(piece.pairs))
        parts = [(c.x, c.y) for c in aspect.mixture.components] if tested.any() else []
        described = aspect is self.aspects[0]
        needed = {*parts, HSIC, SPEARMAN} if described else {*parts}
        multiplied = {SPEARMAN} if route == "grams" else needed
        task = partial(_sums, piece, sorted(multiplied), route == "gaps")
        here = replace(self, device="cpu", sweep=IN_ONE_PIECE) if route == "paired" else self
        sums = products.add_up(x, y, task, here.device, here.sweep)
        found.n[:] = pairs.x(x.rows) if route == "paired" else sums.get("shared", x.nuisance.m)
        shared = None
        if route == "gaps":
            shared = (
                gaps.OnSharedRows.of(x, pairs.a, sums["x"], found.n),
                gaps.OnSharedRows.of(y, pairs.b, sums["y"], found.n),
            )
            for each in multiplied:
                gaps.recentre(pairs, x, y, shared, found.n, each, sums[str(each)])
        norms = {
            each: products.gram_statistics(x, y, each[0])[pairs.a, pairs.b]
            for each in needed - multiplied
        }
        if parts:
            blocks = [sums.get(str(each)) for each in parts]
            statistics = [
                norms[a, b]
                if block is None
                else pairs.squared_norms(block, x.features.rank[a], y.features.rank[b])
                for (a, b), block in zip(parts, blocks, strict=True)
            ]
            cross = pvalue.Cross(pairs, blocks, statistics)
            cross.unusual = sums["unusual"].astype(float) if "unusual" in sums else None
            cross.extremes = sums.get("extremes") if aspect.mixture.extremes else None
            cross.shared = found.n if route in ("gaps", "paired") else None
            if shared is not None:
                cross.spreads = [shared[0].spreads[a] * shared[1].spreads[b] for a, b in parts]
            if aspect.units is not None:
                cross.by_unit = UnitShares(x, y, pairs, aspect.units, aspect.unit_count, kinds)
            tested = tested & (found.n >= MIN_ROWS)
            found.log_p[:], found.kind[:] = pvalue.log_pvalues(
                cross, x.side, y.side, x.nuisance.cells, aspect.mixture, tested
            )
        if described:
            scale, spread = pairs.x(x.norms) * pairs.y(y.norms), None
            if shared is not None:
                scale = shared[0].norms * shared[1].norms * (scale > 0)
                spread = np.maximum(shared[0].spreads[RANKS] * shared[1].spreads[RANKS], 1e-12)
                spread *= np.maximum(found.n - 1, 1) ** 2 / own_freedom(pairs, x, y)
            statistic = norms[HSIC] if HSIC in norms else hsic(pairs, x, y, sums[str(HSIC)])
            found.statistic[:] = statistic * (scale > 0)
            np.minimum(found.statistic / (scale + 1e-300), 1, out=found.normalized)
            found.spearman[:] = spearman(pairs, x, y, sums[str(SPEARMAN)], spread)
        if shared is not None:
            self._redo_atypical(aspect, piece, shared, found)
        return found

    def _redo_atypical(
        self, aspect: Aspect, piece: _Piece, shared: gaps.BothSides, found: Scores
    ) -> None:
        """Score afresh the pairs whose shared rows are unlike their variables' own."""
        (x, y, kinds, pairs, tested), enough = piece, found.n >= MIN_ROWS
        unsure = gaps.unsure(pairs, x, y, shared, found.n, found.log_p < _NOTABLE)
        places = np.flatnonzero(unsure & enough & (pairs.x(x.norms) * pairs.y(y.norms) > 0))
        for run, left, right in gaps.on_shared_rows(x, y, pairs[places], self.budget):
            some, each = places[run], np.arange(len(left))
            own = pairs[some].x(kinds[0]), pairs[some].y(kinds[1])
            part = _Piece(left, right, own, SomePairs(each, each), tested[some])
            found.put(some, self._at_once(aspect, part, "paired"))
        found.statistic[~enough] = found.normalized[~enough] = np.nan


def _sums(
    piece: _Piece, parts: Sequence[Parts], with_gaps: bool, left: Features, right: Features
) -> State:
    x, y, _, pairs, tested = piece
    found: State = {str(each): products.cross(pairs, x, y, left, right, each) for each in parts}
    if tested.any() and left.unusual is not None and right.unusual is not None:
        by = products.sparse_product if products.is_sparse(x, left) else multiply
        found["unusual"] = products.overlap(pairs, left.unusual, right.unusual, by)
    if tested.any() and left.depths is not None and right.depths is not None:
        found["extremes"] = overlaps.count_extremes_of(pairs, left.depths, right.depths)
    if with_gaps:
        present = products.presence(x, left), products.presence(y, right)
        found["shared"] = products.overlap(pairs, *present)
        found["x"] = gaps.shared_sums(x, left, pairs.a, pairs.b, right.present)
        found["y"] = gaps.shared_sums(y, right, pairs.b, pairs.a, left.present)
    return found


def hsic(pairs: Pairs, x: Factor, y: Factor, blocks: Singles) -> Floats:
    """tr(KHLH): the squared norms of the kernels' products, with each axis's emphasis."""
    weights = x.features.emphasis[x.part(KERNEL)], y.features.emphasis[y.part(KERNEL)]
    return pairs.squared_norms(blocks, x.features.rank[KERNEL], y.features.rank[KERNEL], weights)


def own_freedom(pairs: Pairs, x: Factor, y: Factor) -> Floats:
    """The product of the two variables' own degrees of freedom."""
    freedom: Floats = pairs.x((x.rows - 1).clip(1)) * pairs.y((y.rows - 1).clip(1))
    return freedom


def spearman(pairs: Pairs, x: Factor, y: Factor, blocks: Singles, spread: Floats | None) -> Floats:
    """The correlation of the ranks, after the nuisance model. It is NaN for a category.

    With gaps, `spread` is the two sums of squares on the shared rows, over the variables' own.
    """
    scales = []
    for factor in (x, y):
        rank, squares = factor.features.rank[RANKS], factor.side.summary.sums[RANKS, :, T1]
        scales.append(np.where((rank == 1) & (factor.norms > 0), squares + 1e-30, np.nan) ** -0.5)
    found: Floats = pairs.x(scales[0]) * pairs.y(scales[1])
    if blocks.size:
        found *= pairs.first(blocks, x.features.rank[RANKS], y.features.rank[RANKS])
    if spread is not None:
        found /= np.sqrt(spread)
    return found.clip(-1, 1, out=found)


def _combined(each: list[Scores], aspects: Sequence[Aspect]) -> tuple[Floats, NDArray[Any]]:
    """The log p and the kind of pairs that were scored in several aspects."""
    log_p = combine.log_harmonic_mean([s.log_p for s in each], [a.weight for a in aspects])
    # Levels are searched only by a kernel, in which a line shows too. So they must say far more.
    first, last = (np.nan_to_num(scores.log_p) for scores in (each[0], each[-1]))
    kind = np.where(_FAR_MORE * first <= last, each[0].kind, each[-1].kind)
    return combine.corrected(log_p, ASPECTS_APART) if len(each) > 1 else log_p, kind


def _against_clocks(
    times: Factor, series: Factor, a: Indices, b: Indices, wanted: Mask, found: Scores
) -> None:
    """Raise the p-values of clocks `a` against series `b` to those of their trends."""
    for clock in np.unique(a[wanted]):
        places = np.flatnonzero(wanted & (a == clock))
        trend = clocks.log_pvalues(times.take(np.array([clock])), series, b[places])
        found.log_p[places] = np.maximum(found.log_p[places], trend)
