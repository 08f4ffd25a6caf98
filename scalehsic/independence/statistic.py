"""Many ways lead to the sums of A = HKH and B = HLH; one set of formulas finishes them."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from scalehsic.arrays import Floats, Mask


@dataclass(frozen=True)
class Sums:
    m: int
    products: Floats  # tr A², tr AB and tr B², as a symmetric 2 × 2 matrix
    traces: Floats  # tr A and tr B
    diagonals: Floats  # like `products`, for the diagonals of A and B less their means

    @property
    def constant(self) -> bool:
        """Whether a variable does not vary, as its kernel sees it."""
        return not (self.products[0, 0] > 0 and self.products[1, 1] > 0)

    def biased(self) -> Floats:
        """HSIC of each pair of the two variables."""
        return self.products / (self.m - 1) ** 2

    def unbiased(self) -> Floats:
        m = self.m
        return (self.trace_free - self.diagonals * (m / (m - 2))) / (m * (m - 3))

    @cached_property
    def trace_free(self) -> Floats:
        """`products` less their means over all permutations."""
        return self.products - self.traces[:, None] * self.traces / (self.m - 1)

    def without(self, flat: Mask) -> "Sums":
        """With exact zeros for the variables marked `flat`, in place of rounding noise."""
        if not (flat[0] or flat[1]):
            return self
        both = np.outer(~flat, ~flat)
        return Sums(self.m, self.products * both, self.traces * ~flat, self.diagonals * both)


def normalized(hsic: Floats) -> float:
    """HSIC(x, y) / √(HSIC(x, x) HSIC(y, y)), and 0 if either does not vary."""
    if not (hsic[0, 0] > 0 and hsic[1, 1] > 0):
        return 0.0
    return min(max(float(hsic[0, 1]) / math.sqrt(hsic[0, 0]) / math.sqrt(hsic[1, 1]), -1.0), 1.0)


def certificates(sums: Sums, residuals: Floats, tops: Floats) -> tuple[float, float]:
    """How far the exact biased and unbiased HSIC can be from those of two Nyström factors.

    K − K̂ is positive semidefinite with trace e, so 0 ≤ tr(KHLH) − tr(K̂HL̂H) ≤ eₓ(λᵧ + eᵧ) + eᵧλₓ,
    λ being the top eigenvalue. The unbiased estimate also subtracts the diagonals' products, which
    grow by no more than that, and adds the product of the traces.
    """
    m, (ex, ey) = sums.m, residuals
    gap = ex * (tops[1] + ey) + ey * tops[0]
    traces = (ex * (sums.traces[1] + ey) + ey * sums.traces[0]) / ((m - 1) * (m - 2))
    return float(gap / (m - 1) ** 2), float(max(gap + traces, gap * m / (m - 2)) / (m * (m - 3)))


def by_frequency(squares: Floats) -> Floats:
    """Add each cosine's row to its sine's."""
    half = len(squares) // 2
    return squares[:half] + squares[half:]


def fourier_variance(shares: Floats) -> float:
    """The variance of a sum of independent frequencies' shares, from their spread."""
    return float(len(shares) * shares.var(ddof=1))


def fourier_self(covariance: Floats) -> float:
    """tr A² from products of different frequencies: a frequency with itself would inflate it."""
    squares = by_frequency(by_frequency(covariance**2).T)
    return float((squares.sum() - np.trace(squares)) * len(squares) / (len(squares) - 1))


def sampling_variance(sums: Sums, influences: Floats, weights: Floats) -> float:
    """The variance of the unbiased HSIC, from Σⱼ AᵢⱼBᵢⱼ over j ≠ i for a weighted sample of rows.

    Near independence that first-order term is smallest just when the estimate is too low, which
    would leave intervals short. The variance under independence is added to make up for it.
    """
    m, hsic = sums.m, sums.unbiased()
    spread = influences - weights @ influences / weights.sum()
    first_order = 4 * (weights @ spread**2) / weights.sum() / (m * (m - 3) ** 2)
    return float(first_order + 2 * abs(hsic[0, 0] * hsic[1, 1]) / (m * (m - 3)))


def gamma_moments(sums: Sums) -> tuple[float, float]:
    """The mean and variance of tr(AB) that the usual gamma approximation (Gretton 2007) assumes."""
    m = float(sums.m)
    factor = 2 * (m - 4) * (m - 5) / (m * (m - 1) * (m - 2) * (m - 3))
    return float(sums.traces.prod() / m), float(factor * sums.products[0, 0] * sums.products[1, 1])
