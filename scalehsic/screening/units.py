"""Each unit's share of a pair's statistic, for the check that only units count as evidence."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from scalehsic.arrays import Floats, Indices, Mask, Singles, starts_of
from scalehsic.features.factor import Factor
from scalehsic.native.jit import compiled
from scalehsic.nulls.mixture import Component
from scalehsic.nulls.order import Kinds, needs_series


@dataclass(frozen=True)
class UnitShares:
    """The `nulls.pvalue.ByUnit` of two factors."""

    x: Factor
    y: Factor
    units: Any  # each row's unit, in memory or not
    count: int
    kinds: tuple[Kinds, Kinds]  # of the variables' order inside their units

    def __call__(
        self, component: Component, pairs: Indices, products: Singles
    ) -> tuple[Floats, Mask]:
        x, y, shares, first = self.x, self.y, np.zeros((len(pairs), self.count)), 0
        starts = starts_of(x.features.rank[component.x]), starts_of(y.features.rank[component.y])
        for left, right in zip(x.blocks(), y.blocks(), strict=True):
            labels = self.units[first : (first := first + left.values.shape[1])]
            values = left.values[x.part(component.x)], right.values[y.part(component.y)]
            _add_shares(
                np.ascontiguousarray(pairs), products, *values, *starts, labels.copy(), shares
            )
        return shares, needs_series(self.kinds[0][pairs[:, 0]], self.kinds[1][pairs[:, 1]])


@compiled(
    "void(i8[:, ::1], f4[:, ::1], f4[:, ::1], f4[:, ::1], i8[::1], i8[::1], i4[::1], f8[:, ::1])"
)
def _add_shares(
    pairs: Indices,
    products: Singles,
    x: Singles,
    y: Singles,
    starts_x: Indices,
    starts_y: Indices,
    units: Any,
    shares: Floats,
) -> None:
    """Add each row's fᵀCg to its unit, where C is the pair's cross product over all rows."""
    terms = np.empty(len(units), np.float32)
    for pair in range(len(pairs)):
        a, b = pairs[pair, 0], pairs[pair, 1]
        terms[:] = 0
        for k in range(starts_x[a], starts_x[a + 1]):
            for j in range(starts_y[b], starts_y[b + 1]):
                weight, f, g = products[k, j], x[k], y[j]
                for i in range(len(terms)):
                    terms[i] += weight * f[i] * g[i]
        for i in range(len(terms)):
            shares[pair, units[i]] += terms[i]
