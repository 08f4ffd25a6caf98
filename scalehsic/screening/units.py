"""Each unit's share of a pair's statistic, for the check that only units count as evidence."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from scalehsic.arrays import Floats, Indices, Mask, Singles, starts_of
from scalehsic.features.factor import Factor
from scalehsic.native.jit import compiled
from scalehsic.native.pairs import SomePairs
from scalehsic.nulls.mixture import Component
from scalehsic.nulls.order import Kinds, needs_series


@dataclass(frozen=True)
class UnitShares:
    """The `nulls.pvalue.ByUnit` of two factors."""

    x: Factor
    y: Factor
    pairs: SomePairs
    units: Any  # each row's unit, in memory or not
    count: int
    kinds: tuple[Kinds, Kinds]  # of the variables' order inside their units

    def __call__(
        self, component: Component, some: Indices, products: Singles
    ) -> tuple[Floats, Mask]:
        x, y, shares, first = self.x, self.y, np.zeros((len(some), self.count)), 0
        ranks = x.features.rank[component.x], y.features.rank[component.y]
        pairs = self.pairs[some]
        layout = pairs.a, pairs.b, self.pairs.places(*ranks)[some], *map(starts_of, ranks)
        for left, right in zip(x.blocks(), y.blocks(), strict=True):
            labels = self.units[first : (first := first + left.values.shape[1])]
            values = left.values[x.part(component.x)], right.values[y.part(component.y)]
            _add_shares(*layout, products, *values, labels.copy(), shares)
        return shares, needs_series(pairs.x(self.kinds[0]), pairs.y(self.kinds[1]))


@compiled(f"void({'i8[::1], ' * 5}f4[::1], f4[:, ::1], f4[:, ::1], i4[::1], f8[:, ::1])")
def _add_shares(
    down: Indices, across: Indices, places: Indices, starts_x: Indices, starts_y: Indices,
    products: Singles, x: Singles, y: Singles, units: Any, shares: Floats,
) -> None:  # fmt: skip
    """Add each row's fᵀCg to its unit, where C is the pair's cross product over all rows."""
    terms = np.empty(len(units), np.float32)
    for pair in range(len(places)):
        a, b, at = down[pair], across[pair], places[pair]
        terms[:] = 0
        for k in range(starts_x[a], starts_x[a + 1]):
            for j in range(starts_y[b], starts_y[b + 1]):
                weight, f, g, at = products[at], x[k], y[j], at + 1
                for i in range(len(terms)):
                    terms[i] += weight * f[i] * g[i]
        for i in range(len(terms)):
            shares[pair, units[i]] += terms[i]
