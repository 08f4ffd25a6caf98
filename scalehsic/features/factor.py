"""A factor: some variables' features on every row, less what the nuisance model explains.

The features come from a frozen map. For single columns that is `coded.Coded`, and for a variable
of several columns `mapped.Mapped`. Nothing that uses a factor needs to know which.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, fields, replace
from functools import partial, reduce
from typing import NamedTuple, Protocol, Self

import numpy as np

from scalehsic.arrays import Codes, Floats, Indices, Mask, Singles, cut, ranges, run_sums, starts_of
from scalehsic.engine.job import State, add
from scalehsic.features.nuisance import (
    Block,
    Labels,
    Nuisance,
    Regression,
    Stretch,
    regress,
    sum_by_label,
)
from scalehsic.features.sweeps import IN_ONE_PIECE, READ_ROWS, Sweep
from scalehsic.nulls import summary
from scalehsic.nulls.invariants import T1
from scalehsic.nulls.overlaps import DEPTHS
from scalehsic.nulls.summary import Counts, Side, Totals

PRODUCT_ROWS = 2048  # rows in one product: few enough for float32 sums to keep six digits
_VANISHED = 1e-9  # a part with this share of its variance left is constant, up to rounding
_MOVED = 0.05  # the share of a part's variance, beyond chance, that covariates must explain
_CLUSTER = 5  # rows on each side among which only the most extreme one of a series counts


class Features(NamedTuple):
    """Some variables on consecutive rows. All but `values` are variables × rows."""

    values: Singles  # axes × rows, in the order of `nulls.summary`, and 0 where missing
    present: Mask | None  # None if no value is missing
    unusual: Singles | None  # 1 without the dominant value; None if no variable has one
    depths: Singles | None  # in the tails; None if no variable has tails
    codes: Codes | None = None  # if the features were looked up by code. They stay on the CPU


class FeatureSource(Protocol):
    @property
    def rank(self) -> Indices:
        """Parts × variables: how many axes each has."""

    @property
    def emphasis(self) -> Floats:
        """For each axis, the weight of its square in the kernel's own Gram matrix."""

    @property
    def tilts(self) -> Indices:
        """For each axis, the covariate that multiplies its residual (see `shapes`), or -1."""

    @property
    def log_floor(self) -> Floats:
        """For each variable, the smallest log p that its distinct permutations allow."""

    def read(self, rows: slice, step: int) -> Iterator[Features]:
        """The features on each run of `step` among some rows. They may be written to."""

    def take(self, variables: Indices) -> Self:
        """The map of some of the variables."""


@dataclass(frozen=True)
class Factor:
    features: FeatureSource
    nuisance: Nuisance
    fit: Regression | None  # None if the features are centred, and nothing else is known
    side: Side  # what the null needs
    norms: Floats  # ‖HKH‖ of each variable's kernel, in the map's units
    # Its one block, once a short table's has been worked out for a product.
    held: list[Features] = field(default_factory=list, init=False, repr=False)

    def __len__(self) -> int:
        return int(self.features.rank.shape[1])

    @property
    def rows(self) -> Floats:
        """How many rows each variable has."""
        return np.asarray(self.side.counts.rows.sum(axis=1))

    @property
    def has_gaps(self) -> bool:
        """Whether any variable that has features lacks some rows."""
        return bool((self.rows[self.features.rank.any(axis=0)] < self.nuisance.m).any())

    @property
    def unweighted(self) -> bool:
        """Whether the kernel's axes are tested as they stand in its Gram matrix."""
        return bool((self.features.emphasis == 1).all())

    def part(self, number: int) -> slice:
        """Where one part's axes lie among all."""
        return slice(*starts_of(self.features.rank.sum(axis=1))[number : number + 2])

    def blocks(self, step: int = PRODUCT_ROWS, rows: slice | None = None) -> Iterator[Features]:
        """The factor on some rows, or else on all, `step` at a time."""
        found = _residual_blocks(self.features, self.nuisance, self.fit, step, rows)
        return (block for block, _ in found)

    def run(self, variables: slice) -> "Factor":
        """Consecutive variables. All of them are this very factor, with what it holds."""
        chosen = np.arange(len(self))[variables]
        return self if len(chosen) == len(self) else self.take(chosen)

    def take(self, variables: Indices) -> "Factor":
        """Some of the variables."""
        axes, (summaries, counts, floor) = axes_of(self.features.rank, variables), self.side
        features = self.features.take(variables)
        counts = Counts(*(array[variables] for array in vars(counts).values()))
        side = Side(summaries.take(variables, axes), counts, floor[variables])
        fit = self.fit and Regression._make(array[axes] for array in self.fit)
        return Factor(features, self.nuisance, fit, side, self.norms[variables])


def axes_of(rank: Indices, variables: Indices) -> Indices:
    """The axes of some variables, part by part."""
    wanted = (np.arange(len(rank))[:, None] * rank.shape[1] + variables).ravel()
    return ranges(starts_of(rank.ravel())[wanted], rank.ravel()[wanted])


def owners(rank: Indices) -> Indices:
    """Each axis's variable."""
    return np.repeat(np.tile(np.arange(rank.shape[1]), len(rank)), rank.ravel())


def condition(features: FeatureSource, model: Nuisance, sweep: Sweep = IN_ONE_PIECE) -> Factor:
    """Regress the features on the model in one sweep of the rows, and summarise them in another."""
    rank = features.rank
    fit = regress(model, partial(_raw_blocks, features, model), owners(rank), sweep)
    fit = fit._replace(tilts=features.tilts)
    found = sweep(partial(_totals, features, model, fit), model.m)
    counts = Counts(*(found.pop(each.name) for each in fields(Counts)))
    totals = Totals(**found)
    factor = assemble(features, model, fit, totals, counts)
    variation = run_sums(fit.variation, rank.ravel()).reshape(rank.shape)
    if model.neighbours is not None:
        # Where covariates move a variable, they also choose its extremes, more sharply than any
        # cells can follow. Such a variable is not searched for joint extremes.
        chance = model.cells.freedom.sum() / model.m
        left = run_sums(fit.unexplained, rank.ravel()).reshape(rank.shape)
        moved = left < (1 - _MOVED) * chance * variation
        factor.side.counts.tails[moved.any(axis=0)] = 0
        first = next(factor.blocks(model.neighbours.rows.stop)).values
        factor.side.summary.leftover.flat[:] = model.neighbours.leftover(first, rank.ravel())
    vanished = factor.side.summary.sums[..., T1] <= _VANISHED * variation
    factor.side.summary.profile[vanished] = factor.norms[vanished[0]] = 0
    return factor


def assemble(
    features: FeatureSource, model: Nuisance, fit: Regression | None, totals: Totals, counts: Counts
) -> Factor:
    """The factor whose sums over all the rows are these."""
    rank = features.rank
    found = summary.summarise(totals, rank, counts.rows.sum(axis=1))
    # The kernels' covariances lie flat, row by row. Each is weighted by its two axes' emphasis.
    sizes = rank[0].repeat(rank[0])
    across = ranges(starts_of(rank[0])[:-1].repeat(rank[0]), sizes)
    weights = features.emphasis[: len(sizes)].repeat(sizes) * features.emphasis[across]
    norms = np.sqrt(run_sums(totals.covariances[: len(across)] ** 2 * weights, rank[0] ** 2))
    return Factor(features, model, fit, Side(found, counts, features.log_floor), norms)


def count_rows(block: Features, weights: Floats | None, cells: Labels | None, count: int) -> Counts:
    """How many rows of each kind lie in each of `count` cells. Rows may have `weights`."""
    assert block.present is not None

    def total(marks: Singles | Mask) -> Floats:
        return sum_by_label(marks if weights is None else marks * weights, cells, count)

    rows = total(block.present)
    unusual = 0 * rows if block.unusual is None else total(block.unusual)
    tails = np.zeros((len(rows), 2, DEPTHS, count))
    if block.depths is not None:
        signed = [
            [total(sign * block.depths > depth) for depth in range(DEPTHS)] for sign in (-1, 1)
        ]
        tails = np.ascontiguousarray(np.moveaxis(np.array(signed), 2, 0))
    return Counts(rows, unusual, tails)


def _residual_blocks(
    features: FeatureSource,
    model: Nuisance,
    fit: Regression | None,
    step: int,
    among: slice | None = None,
) -> Iterator[tuple[Features, Stretch]]:
    owner = owners(features.rank)
    for rows in cut(among or model.m, READ_ROWS):
        whole, runs = model.at(rows), cut(rows.stop - rows.start, step)
        for run, block in zip(runs, features.read(rows, step), strict=True):
            stretch = whole[run]
            if fit is not None:
                fit.subtract(Block(block.values, block.present, stretch), owner)
            if fit is not None and model.calendar and block.depths is not None:
                block = block._replace(depths=_peaks(block.depths))
            yield block, stretch


def _peaks(depths: Singles) -> Singles:
    """The extremes of a series come in clusters, such as a heat wave. Each cluster counts once."""
    from scipy.ndimage import maximum_filter1d

    # Clusters are found inside runs of PRODUCT_ROWS, so that every sweep finds the same ones.
    for run in cut(depths.shape[1], PRODUCT_ROWS):
        earlier = np.arange(run.stop - run.start, 0, -1, dtype=np.float32) / (2 * PRODUCT_ROWS)
        size = np.abs(depths[:, run]) + earlier
        depths[:, run] *= size == maximum_filter1d(size, 2 * _CLUSTER + 1, axis=1)
    return depths


def _raw_blocks(features: FeatureSource, model: Nuisance, rows: slice) -> Iterator[Block]:
    raw = _residual_blocks(features, model, None, PRODUCT_ROWS, rows)
    return (Block(block.values, block.present, stretch) for block, stretch in raw)


def _totals(features: FeatureSource, model: Nuisance, fit: Regression, rows: slice) -> State:
    blocks = _residual_blocks(features, model, fit, model.cells.band_rows or PRODUCT_ROWS, rows)
    return reduce(add, (_add_up(block, stretch, features.rank) for block, stretch in blocks))


def _add_up(block: Features, stretch: Stretch, rank: Indices) -> State:
    cells, n = stretch.model.cells, block.values.shape[1]
    totals = summary.add_up(block.values, rank, np.ones((1, n)), stretch.cells, len(cells.sizes))
    if cells.band_rows:
        totals = replace(totals, bands=summary.band_power(block.values, cells.band_rows))
    if block.present is None:
        block = block._replace(present=np.ones((rank.shape[1], n), bool))
    return vars(totals) | vars(count_rows(block, None, stretch.cells, len(cells.sizes)))
