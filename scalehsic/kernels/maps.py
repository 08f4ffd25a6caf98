"""Feature maps: from scaled points to the columns of a factor F, with FᵀF ≈ K.

Each map fills a padded rank × points array. It subtracts a rough mean as it goes, so that sums of
products keep their digits; exact centring is left to the moments.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.polynomial.chebyshev import chebpts1
from numpy.typing import NDArray

from scalehsic import specs
from scalehsic.arrays import Floats, Singles, cut
from scalehsic.kernels.gram import Form, Points, fill_gram, panels
from scalehsic.native import lanes
from scalehsic.native.jit import compiled, helper
from scalehsic.native.lanes import WIDTH, padded

# Rows mapped at once. Blocks are whole strides, so that single-precision sums are rounded alike
# whatever the chunks and the memory.
STRIDE = 2016


@dataclass(frozen=True)
class Landmarks:
    """Nyström and incomplete Cholesky: L⁻¹(k(Z, x) − offset), where LLᵀ = k(Z, Z)."""

    form: Form
    points: Points
    whitening: Floats  # L⁻¹
    offset: Floats

    @property
    def origin(self) -> Floats:
        """What was subtracted from every column."""
        return self.whitening @ self.offset

    def rounding(self, late: bool = False) -> float:
        """The share of a bounded kernel's trace that single precision may get wrong.

        Whitening amplifies rounding errors. If each row is whitened, only their squares reach the
        trace. If the sums are whitened instead, which is `late`, the errors themselves do.
        """
        return 2e-7 + (1e-9 if late else 1e-15) * float(np.square(self.whitening).sum())

    def fill(self, points: Points, out: NDArray[Any]) -> None:
        values = padded(len(out), out.shape[1], out.dtype)
        fill_gram(self.form, self.points, points, self.offset, values)
        whitening, rank = self.whitening.astype(out.dtype, copy=False), len(out)
        step = max(64, -(-rank // 4))  # in bands, to pass over the zeros above the diagonal
        for top in range(0, rank, step):
            end = top + step
            np.matmul(whitening[top:end, :end], values[:end], out=out[top:end])


@dataclass(frozen=True)
class Unwhitened:
    """A landmark map's kernel values, for when it is cheaper to whiten their sums."""

    landmarks: Landmarks

    @property
    def offset(self) -> Floats:
        return self.landmarks.offset

    def fill(self, points: Points, out: NDArray[Any]) -> None:
        fill_gram(self.landmarks.form, self.landmarks.points, points, self.offset, out)


@dataclass(frozen=True)
class Fourier:
    """Random Fourier features: the cosines, then the sines, of `frequencies` · x in turns."""

    frequencies: Floats  # frequencies × columns
    offset: Floats

    @classmethod
    def draw(cls, form: Form, columns: int, rank: int, rng: np.random.Generator) -> "Fourier":
        assert isinstance(form.kernel, specs.Gaussian | specs.Laplace)
        count = max(2, -(-rank // 2))
        frequencies = rng.standard_normal((count, columns))
        frequencies /= 2 * math.pi * float(form.kernel.bandwidth)
        if isinstance(form.kernel, specs.Laplace):  # its spectrum is the multivariate Cauchy
            frequencies /= np.abs(rng.standard_normal((count, 1)))
        # Whole-number codes at a uniform frequency are uncorrelated unless equal, which is Delta.
        frequencies[:, form.numbers :] = rng.random((count, columns - form.numbers))
        return cls(frequencies, np.zeros(2 * count))

    def fill(self, points: Points, out: NDArray[Any]) -> None:
        n, columns = points.shape
        turns = padded(len(self.frequencies), n)
        for panel in panels(columns):
            if panel.start:
                turns[:, :n] += self.frequencies[:, panel] @ points[:, panel].T
            else:
                np.matmul(self.frequencies[:, panel], points[:, panel].T, out=turns[:, :n])
        (_waves_double if out.itemsize == 8 else _waves_single)(turns, self.offset, out)


@dataclass(frozen=True)
class Indicators:
    """Delta's exact map: one feature for each combination of the columns' levels."""

    levels: tuple[int, ...]
    offset: Floats

    def fill(self, points: Points, out: NDArray[Any]) -> None:
        out[:] = -self.offset[:, None]
        codes = points[:, :].astype(np.intp)
        known = np.flatnonzero(((codes >= 0) & (codes < self.levels)).all(axis=1))
        out[np.ravel_multi_index(tuple(codes[known].T), self.levels), known] += 1


@dataclass(frozen=True)
class Coordinates:
    """The linear kernel's exact map: the point itself."""

    offset: Floats

    def fill(self, points: Points, out: NDArray[Any]) -> None:
        np.subtract(points[:, :].T, self.offset[:, None], out=out[:, : points.shape[0]])


@dataclass(frozen=True)
class Chebyshev:
    """The first polynomials on one column within ±`reach`: a basis for other maps' features."""

    reach: float
    offset: Floats  # a zero for each

    @property
    def nodes(self) -> Floats:
        return self.reach * chebpts1(len(self.offset))[:, None]

    def fit(self, values: Floats) -> Floats:
        """The coefficients of functions, from their values at the nodes along the last axis."""
        basis = apply(self, self.nodes)
        coefficients: Floats = values @ basis.T / np.square(basis).sum(axis=1)
        return coefficients

    def fill(self, points: Points, out: NDArray[Any]) -> None:
        out[0], out[1, : len(points)] = 1, points[:, 0] / self.reach
        _recur(out)


Map = Landmarks | Unwhitened | Fourier | Indicators | Coordinates | Chebyshev


def apply(features: Map, points: Points) -> Floats:
    """The rank × points factor."""
    out = padded(len(features.offset), points.shape[0])
    features.fill(points, out)
    return out[:, : points.shape[0]]


def along(features: Map, weights: Floats, points: Points) -> Floats:
    """F(points)ᵀ @ weights. The weights go into the map first, which saves a factor of its rank."""
    found = np.zeros((points.shape[0], weights.shape[1]))
    if isinstance(features, Coordinates):
        for panel in panels(points.shape[1]):
            found += (points[:, panel] - features.offset[panel]) @ weights[panel]
        return found
    if isinstance(features, Landmarks):
        weights, features = features.whitening.T @ weights, Unwhitened(features)
    for rows in cut(len(found), STRIDE):
        found[rows] = apply(features, points[rows]).T @ weights
    return found


def recentred(features: Fourier | Indicators | Coordinates, pilot: Points) -> Map:
    """The same map, less its mean over a few points."""
    return replace(features, offset=features.offset + apply(features, pilot).mean(axis=1))


@compiled("void(f8[:, ::1])")
def _recur(out: Floats) -> None:
    for k in range(2, len(out)):
        for j in range(0, out.shape[1], WIDTH):
            product = lanes.load(out, 1, j) * lanes.load(out, k - 1, j)
            lanes.store(out, k, j, product * 2.0 - lanes.load(out, k - 2, j))


# Taylor series of sin(πf)/f and cos(πf) in f², good to 1e-11 for |f| ≤ ½.
_SINE = tuple((-1) ** (n // 2) * math.pi**n / math.factorial(n) for n in range(17, 0, -2))
_COSINE = tuple((-1) ** (n // 2) * math.pi**n / math.factorial(n) for n in range(16, -1, -2))


@helper
def _waves(turns: Floats, offset: Floats, out: NDArray[Any]) -> None:
    count = len(turns)
    unit = 1 / math.sqrt(count)
    for i in range(count):
        for j in range(0, turns.shape[1], WIDTH):
            angle = lanes.load(turns, i, j)
            angle = angle - lanes.rint(angle)
            square, sine, cosine = angle * angle, lanes.splat(_SINE[0]), lanes.splat(_COSINE[0])
            for k in range(1, len(_SINE)):
                sine, cosine = sine * square + _SINE[k], cosine * square + _COSINE[k]
            sine = sine * angle  # these are of half the angle
            lanes.store(out, i, j, sine * sine * (-2 * unit) + (unit - offset[i]))
            lanes.store(out, count + i, j, sine * cosine * (2 * unit) - offset[count + i])


@compiled("void(f8[:, ::1], f8[::1], f8[:, ::1])")
def _waves_double(turns: Floats, offset: Floats, out: Floats) -> None:
    _waves(turns, offset, out)


@compiled("void(f8[:, ::1], f8[::1], f4[:, ::1])")
def _waves_single(turns: Floats, offset: Floats, out: Singles) -> None:
    _waves(turns, offset, out)
