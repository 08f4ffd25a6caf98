"""A first look at every pair of a tile, which finds the few that are worth scoring in full.

It multiplies roughly all but the ranks and scores, and skips the safeguards that matter only to
small p-values. On a GPU it stays on the device, but for the pairs with many joint extremes.
"""

import math
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from scalehsic.arrays import Mask, Memo, Singles, cut
from scalehsic.engine.job import State
from scalehsic.features.factor import PRODUCT_ROWS, Factor, Features
from scalehsic.native import gpu, rough
from scalehsic.native.pairs import AllPairs
from scalehsic.nulls import combine, overlaps, safeguards
from scalehsic.nulls import rough as nulls
from scalehsic.nulls.invariants import T1, TRACE
from scalehsic.nulls.mixture import KERNEL, MONOTONE, Component, Mixture
from scalehsic.nulls.order import SERIAL
from scalehsic.screening import compare, gaps, products
from scalehsic.screening.compare import HSIC, SPEARMAN, Comparison, Variables
from scalehsic.screening.products import Parts

_ROUGH_ROWS = 256  # on fewer, a rough product saves too little
_CACHED = 512  # variables on a side of a product that stays in the processor's cache
# A rough product's error, as a share of its null spread. A component of less than this weight
# counts only when its deviate is large, and so may be off by twice as much.
_ERROR, _LIGHT = 0.08, 0.02
# By how much a normal deviate may fall short: of any statistic, for each unit of its product's
# error, and for each variable that has gaps.
_MARGIN, _ERROR_MARGIN, _GAP_MARGIN = 0.02, 3.5, 0.04
# On shared rows that are typical, the means of both factors move by less than this, in squared
# standard deviations, and by less than the second number over the root of the rows.
_SHIFT, _BIAS = 0.004, 0.1


class Look(NamedTuple):
    """Arrays on the device, with an entry for each pair or one for all, as in `compare.Scores`."""

    log_p: Singles
    least: Singles  # a p-value that the true one exceeds. It is 0 or NaN where that is unknown
    n: Singles
    spearman: Singles
    statistic: Singles  # these two are NaN unless they were asked for
    normalized: Singles


def look(comparison: Comparison, x: Variables, y: Variables, with_hsic: bool) -> Look:
    """Look at every pair, or if `y is x` at those above the diagonal."""
    pairs, (first, *others) = AllPairs(gpu.namespace(comparison.device)), comparison.aspects
    described = [SPEARMAN, HSIC] if with_hsic else [SPEARMAN]
    if max(x.kinds.max(), y.kinds.max()) < SERIAL:
        return _in_parts(comparison, x.factor(0), y.factor(0), first.mixture, described)
    special, timed = comparison.roles(pairs, x.kinds, y.kinds)
    mixture = None if special.all() else first.mixture
    found = _in_parts(comparison, x.factor(0), y.factor(0), mixture, described)
    if not (others and special.any()):
        return found._replace(least=found.least * ~(special | timed))
    likely = most = pairs.xp.zeros((), np.float32)
    for k, aspect in enumerate(others, 1):
        own = _in_parts(comparison, x.factor(k), y.factor(k), aspect.mixture, [])
        likely, most = likely + aspect.weight * np.exp(-own.log_p), most + aspect.weight / own.least
    log_p = combine.corrected(-np.log(likely), compare.ASPECTS_APART * (len(others) > 1))
    return found._replace(
        log_p=pairs.xp.where(special, log_p, found.log_p),
        least=pairs.xp.where(special, 1 / most, found.least * ~timed),
    )


def _in_parts(
    comparison: Comparison, x: Factor, y: Factor, mixture: Mixture | None, described: list[Parts]
) -> Look:
    """In parts that fit in memory and in the cache. Those of a short table are prepared once."""
    device, axes = comparison.device, max(f.features.rank.sum(axis=0).max() for f in (x, y))
    size = max(1, comparison.most_axes() // max(axes, 1))
    if device == "cpu":
        size = min(size // rough.STRIP * rough.STRIP or size, _CACHED)
    down = [(run, x.run(run)) for run in cut(len(x), size)]
    across = down if y is x else [(run, y.run(run)) for run in cut(len(y), size)]
    found: dict[str, Any] = {}  # a value that all the parts share stays a single one
    xp, memo = gpu.namespace(device), Memo() if x.nuisance.m <= PRODUCT_ROWS else None
    for (a, left), (b, right) in product(down, across):
        if y is x and a.start > b.start:
            continue
        part = _at_once(left, right, mixture, described, device, memo)
        if len(down) == len(across) == 1:
            return part
        for name, piece in part._asdict().items():
            if piece.ndim and not found.get(name, piece[0, 0]).ndim:
                found[name] = xp.full((len(x), len(y)), found.get(name, 0), np.float32)
            if found.setdefault(name, piece).ndim:
                found[name][a, b] = piece
    return Look(**found)


def _at_once(
    x: Factor,
    y: Factor,
    mixture: Mixture | None,
    described: list[Parts],
    device: str,
    memo: Memo | None,
) -> Look:
    """Test by a mixture, if there is one, and work out the statistics that are `described`."""
    pairs, m, with_gaps = AllPairs(gpu.namespace(device)), x.nuisance.m, x.has_gaps or y.has_gaps
    errors = {(c.x, c.y): _error(c) for c in mixture.components} if mixture else {}
    errors |= {parts: _ERROR * (parts != SPEARMAN) for parts in described}
    task = partial(_sums, pairs, x, y, errors, described, bool(mixture and mixture.extremes), memo)
    sums = products.add_up(x, y, task, device)
    log_p = least = spearman = statistic = normalized = pairs.xp.full((), np.nan, np.float32)
    n, spread = pairs.xp.full((), m, np.float32), None
    if with_gaps:
        n = sums["shared"].round()
        spread = np.maximum(n - 1, 1) ** 2 / compare.own_freedom(pairs, x, y)
    if mixture:
        log_p, least = _pvalues(pairs, x, y, mixture, sums, n if with_gaps else None)
    if with_gaps:
        least = least * _typical(pairs, x, y, sums, n)
    if SPEARMAN in described:
        spearman = compare.spearman(pairs, x, y, sums[str(SPEARMAN)], spread)
    if HSIC in described:
        statistic = compare.hsic(pairs, x, y, sums[str(HSIC)])
        scale = pairs.x(x.norms) * pairs.y(y.norms)
        normalized = statistic / (scale if spread is None else scale * spread)
    return Look(log_p, least, n, spearman, statistic, normalized)


def _error(component: Component) -> float:
    return 0 if component.kind == MONOTONE else _ERROR * (1 + (component.weight < _LIGHT))


def _sums(
    pairs: AllPairs, x: Factor, y: Factor, errors: dict[Parts, float], described: list[Parts],
    extremes: bool, memo: Memo | None, left: Features, right: Features,
) -> State:  # fmt: skip
    memo, m, found = memo or Memo(), x.nuisance.m, State()
    at_once = m <= PRODUCT_ROWS and not x.nuisance.cells.band_rows and pairs.xp is np
    for parts, error in errors.items():
        if not error or m < _ROUGH_ROWS:
            found[str(parts)] = products.cross(pairs, x, y, left, right, parts)
        else:
            norms = at_once and parts not in described  # then nothing else will be needed
            values = products.rough_cross(x, y, left, right, parts, error, memo, norms)
            found[f"norms {parts}" if norms else str(parts)] = values
    if extremes and left.depths is not None and right.depths is not None:
        found["extremes"] = overlaps.count_extremes(left.depths, right.depths, memo)
    if x.has_gaps or y.has_gaps:  # zeros and ones are rounded without error
        found["shared"] = products.rough_sums(x, left, products.presence(y, right), memo)
        found["x"] = products.rough_sums(y, right, left.values[x.part(KERNEL)], memo)
        found["y"] = products.rough_sums(x, left, right.values[y.part(KERNEL)], memo)
    return found


def _pvalues(
    pairs: AllPairs, x: Factor, y: Factor, mixture: Mixture, sums: State, shared: Any
) -> tuple[Singles, Singles]:
    """Each pair's log p, and the least that its p can be."""
    cells, counts, rows = x.nuisance.cells, (x.side.counts, y.side.counts), (x.rows, y.rows)
    odds = nulls.Odds(*pairs.xp.zeros((2, len(x), len(y)), np.float32))
    has: tuple[list[Any], list[Any]] = [], []
    for component in mixture.components:
        left, right = x.side.summary.part(component.x), y.side.summary.part(component.y)
        if (t := sums.get(f"norms {component[:2]}")) is None:
            blocks = sums[str(component[:2])]
            if cells.band_rows:
                blocks = safeguards.for_autocorrelation(pairs, blocks, left, right, cells)
            t = pairs.squared_norms(blocks, left.rank, right.rank)
        mean: Any = safeguards.null_mean(pairs, left, right, counts, cells, shared)
        less: Any = safeguards.for_leftovers(pairs, t, mean, left, right)
        margin = (_MARGIN + _ERROR_MARGIN * _error(component)) / 2
        down, across = (margin + _GAP_MARGIN * (own < x.nuisance.m) for own in rows)
        nulls.add_component(odds, less, mean, left, right, rows, (down, across), component.weight)
        has[0].append(component.weight * (left.profile[:, TRACE] > 0))
        has[1].append(1.0 * (right.profile[:, TRACE] > 0))
    weights = pairs.inner(np.column_stack(has[0]), np.column_stack(has[1]))
    log_p, least = np.log(weights / odds.likely), weights / odds.most
    if mixture.independence:
        log_p = combine.corrected(log_p, mixture.independence)
    if "extremes" in sums:
        tails = counts[0].tails, counts[1].tails
        nulls.allow_for_extremes(least, sums["extremes"], *tails, cells, mixture.extremes)
        applies = [own.any(axis=(1, 2, 3)) * 1.0 for own in tails]
        log_p -= pairs.x(applies[0] * math.log1p(-mixture.extremes)) * pairs.y(applies[1])
    return log_p, least


def _typical(pairs: AllPairs, x: Factor, y: Factor, sums: State, n: Singles) -> Mask:
    """The pairs whose shared rows are so like their own that those can stand in for them."""
    (down, across), ones = (f.features.rank[KERNEL] for f in (x, y)), np.ones_like
    left, right = (f.side.summary.sums[KERNEL, :, T1].clip(1e-9) / f.rows.clip(1) for f in (x, y))
    shifts = pairs.squared_norms(sums["y"], ones(down), across) / pairs.y(right)
    shifts += pairs.squared_norms(sums["x"], ones(across), down).T / pairs.x(left)
    alike = (shifts <= n * np.minimum(_SHIFT * n, _BIAS * np.sqrt(n))) & (n >= gaps.MANY_ROWS)
    alike &= ~(pairs.x(gaps.never_typical(x)) | pairs.y(gaps.never_typical(y)))
    typical: Mask = alike | (n == x.nuisance.m)
    return typical
