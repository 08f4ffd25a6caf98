"""dHSIC (Pfister et al. 2018): how far a joint distribution is from the product of its margins."""

import numpy as np
from numpy.typing import NDArray

from scalehsic.arrays import Floats
from scalehsic.native.jit import compiled


def from_sums(product: float, means: Floats) -> float:
    """From Σᵢⱼ Πᵥ Kᵥ[i, j] and each Gram matrix's row means."""
    m = means.shape[1]
    return float(product / m**2 + means.mean(axis=1).prod() - 2 * means.prod(axis=0).mean())


def projection(gram: Floats) -> Floats:
    """From values at landmarks to orthonormal coordinates in the span of their features."""
    spectrum, axes = np.linalg.eigh(gram)
    kept = spectrum > 1e-8 * spectrum[-1]
    return np.asarray((axes[:, kept] / np.sqrt(spectrum[kept])).T, np.float64)


def null_covariance(means: Floats, covariances: Floats) -> Floats:
    """m times the covariance, under independence, of the joint embedding less the product one.

    Both are taken at landmarks. It sums the terms in which two or more variables vary.
    """
    none, one, more = np.ones_like(covariances[0]), *np.zeros((2, *covariances[0].shape))
    for mean, covariance in zip(means, covariances, strict=True):
        still = np.outer(mean, mean)
        more = more * (still + covariance) + one * covariance
        none, one = none * still, one * still + none * covariance
    return np.asarray(more)


@compiled("f8[::1](f8[:, :, ::1], u4[:, :, ::1])")
def permuted_products(grams: Floats, orders: NDArray[np.uint32]) -> Floats:
    """Σᵢⱼ Πᵥ Kᵥ[πᵥi, πᵥj] for each set of permutations of all variables but the first."""
    m, last = grams.shape[1], len(grams) - 1
    totals, row = np.empty(orders.shape[1]), np.empty(m)
    for k in range(len(totals)):
        total = 0.0
        for i in range(m):
            sofar = grams[0, i]
            for v in range(1, last):
                order, values = orders[v - 1, k], grams[v, orders[v - 1, k, i]]
                for j in range(i + 1):
                    row[j] = sofar[j] * values[order[j]]
                sofar = row
            order, values, below = orders[last - 1, k], grams[last, orders[last - 1, k, i]], 0.0
            for j in range(i):
                below += sofar[j] * values[order[j]]
            total += 2 * below + sofar[i] * values[order[i]]
        totals[k] = total
    return totals
