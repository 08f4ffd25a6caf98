"""The unbiased HSIC of a subset of columns with a target, as one column joins it or leaves.

A subset's kernel is exp(−γ Σⱼ |fⱼ(a) − fⱼ(b)|²), a Gaussian on its columns' own factors, each of
unit variance. It is a product over the columns, so it sees interactions, and it treats numbers and
categories alike. The statistic is Σ over a < b of that kernel times the target's U-centred one.
"""

import numpy as np

from scalehsic.arrays import Floats, Indices
from scalehsic.native import lanes
from scalehsic.native.jit import compiled
from scalehsic.native.lanes import WIDTH, padded

_RIDGE = 1.0


def rate(size: int) -> float:
    """γ for a subset of this size, in base 2. A typical pair of rows then has a kernel of 1/e."""
    return 0.5 / size / float(np.log(2))


def distances(factor: Floats) -> Floats:
    """Between the columns of an axes × rows factor."""
    products = factor.T @ factor
    lengths = np.diagonal(products)
    found: Floats = lengths + lengths[:, None] - 2 * products
    return found


def weights(gram: Floats) -> Floats:
    """W, padded, such that Σ W·K is the unbiased HSIC of any K with the Gram matrix given."""
    n = len(gram)
    sums = (gram.sum(axis=0) - np.diagonal(gram)) / (n - 2)
    found = padded(n, n)
    found[:, :n] = np.tril(gram - sums - sums[:, None] + sums.sum() / (n - 1), -1)
    found *= 2 / (n * (n - 3))
    return found


def unexplained(kernel: Floats, target: Floats) -> Floats:
    """The target's residuals from a kernel ridge regression, each row left out of its own fit."""
    inverse = np.linalg.inv(kernel + 1 + _RIDGE * np.eye(len(kernel)))
    residuals: Floats = inverse @ target / np.diagonal(inverse)[:, None]
    return residuals


def with_each(
    base: Floats, weighting: Floats, factors: Floats, starts: Indices, change: float
) -> Floats:
    """For each feature, Σ W·2^(base + change × its squared distances)."""
    n = len(base)
    exponents, axes = padded(n, n), padded(len(factors), n)
    exponents[:, :n], axes[:, :n] = base, factors
    return _with_each(exponents, weighting, axes, starts, change)


@compiled("f8[::1](f8[:, ::1], f8[:, ::1], f8[:, ::1], i8[::1], f8)")
def _with_each(
    base: Floats, weighting: Floats, axes: Floats, starts: Indices, change: float
) -> Floats:
    totals = np.zeros(len(starts) - 1)
    for first in range(0, base.shape[1], WIDTH):  # a strip of both tiles stays in cache
        for feature in range(len(totals)):
            total = lanes.splat(0.0)
            for i in range(first, len(base)):
                squares = lanes.splat(0.0)
                for axis in range(starts[feature], starts[feature + 1]):
                    gap = lanes.load(axes, axis, first) - axes[axis, i]
                    squares = squares + gap * gap
                exponent = squares * change + lanes.load(base, i, first)
                total = total + lanes.exp2_less(exponent, 0.0) * lanes.load(weighting, i, first)
            totals[feature] += lanes.total(total)
    return totals
