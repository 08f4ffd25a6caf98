"""Second moments of several factors, which add up over blocks of rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scalehsic.arrays import Floats


def complete(stack: NDArray[Any], ranks: tuple[int, ...]) -> None:
    """Below the stacked factors (each rank × rows), write their squared lengths and a row of ones.

    Products with those rows give the means, and the sums over the Gram matrices' diagonals.
    """
    top, lengths = 0, sum(ranks)
    for view, rank in enumerate(ranks):
        factor = stack[top : top + rank]
        np.einsum("ij,ij->j", factor, factor, out=stack[lengths + view])
        top += rank
    stack[-1] = 1


@dataclass(frozen=True)
class Moments:
    """SSᵀ for a completed stack S. Moments of the same maps can be added."""

    ranks: tuple[int, ...]
    products: Floats

    def __add__(self, other: "Moments") -> "Moments":
        return Moments(self.ranks, self.products + other.products)

    @property
    def m(self) -> int:
        return round(float(self.products[-1, -1]))

    def span(self, view: int) -> slice:
        """Where a view's features lie in the stack."""
        top = sum(self.ranks[:view])
        return slice(top, top + self.ranks[view])

    def mean(self, view: int) -> Floats:
        """What to subtract from the map's output to centre it."""
        mean: Floats = self.products[-1, self.span(view)] / self.products[-1, -1]
        return mean

    def cross(self, a: int, b: int) -> Floats:
        """FₐᵀF_b for the centred factors, not divided by m."""
        return self._centred[self.span(a), self.span(b)]

    def squares(self, view: int, origin: Floats) -> float:
        """Σ |fᵢ + origin|²."""
        sums = self.products[-1]
        linear = origin @ (2 * sums[self.span(view)] + sums[-1] * origin)
        return float(sums[sum(self.ranks) + view] + linear)

    def whitened(self, view: int, whitening: Floats, origin: Floats) -> "Moments":
        """The moments had a view of a kernel with unit diagonal been multiplied by `whitening`.

        Rows' squared lengths cannot be recovered. The kernel's own diagonal less the mean residual
        stands in for them, which matters to order 1/m.
        """
        span, length, products = self.span(view), sum(self.ranks) + view, self.products.copy()
        products[span] = whitening @ products[span]
        products[:, span] = products[:, span] @ whitening.T
        level = (np.trace(products[span, span]) + 2 * origin @ products[span, -1]) / self.m
        products[length] = level * products[-1] - 2 * origin @ products[span]
        products[:, length] = level * products[:, -1] - 2 * products[:, span] @ origin
        return Moments(self.ranks, products)

    def diagonal_products(self) -> Floats:
        """Σ δᵢεᵢ for each pair of views, δ and ε being diagonals of HKH less their means."""
        products: Floats = self._diagonals @ self._centred @ self._diagonals.T
        return products

    def diagonal_weighted(self, view: int) -> Floats:
        """Σ δᵢfᵢ."""
        return np.asarray(self._centred[self.span(view)] @ self._diagonals[view])

    @cached_property
    def _centred(self) -> Floats:
        sums = self.products[-1]
        centred: Floats = self.products - sums[:, None] * (sums / sums[-1])
        return centred

    @cached_property
    def _diagonals(self) -> Floats:
        """|f − mean|², up to a constant, as a combination of the stack's rows."""
        weights = np.zeros((len(self.ranks), len(self.products)))
        for view in range(len(self.ranks)):
            weights[view, self.span(view)] = -2 * self.mean(view)
            weights[view, sum(self.ranks) + view] = 1
        return weights
