"""The sum of pairwise HSIC among whitened sources, and its minimum over rotations.

Each source has a Nyström map on a fixed grid of landmarks, so the sum is a smooth function
of the rotation and costs time linear in the rows.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from scalehsic.arrays import Floats
from scalehsic.kernels.gram import Form, gram
from scalehsic.specs import Gaussian

_REACH = 5.0  # standard deviations that the grid covers
_CELLS = 2**16  # kernel values worked on at once, so that they stay in cache
_ANGLES = 16  # tried for a pair of sources in a quarter turn, beyond which they only swap
_SWEEPS = 4  # the most passes over the pairs before a descent
_MEMORY = 7  # steps that the quasi-Newton method remembers
_TOLERANCE = 1e-5  # radians: a smaller step is far below the sampling error of a rotation
_LONGEST = 0.3  # radians in one step, so that a descent stays in the basin that it starts in
_ARMIJO = 1e-4  # the usual share of the promised decrease that a step must deliver
_CURVED = 0.1  # the weight of the non-linear part in the right kernel

Sums = dict[str, Floats]


class Point(NamedTuple):
    """The objective at one rotation, with what its gradient and curvature are made from."""

    value: float
    weights: Floats  # its derivative by each product of two kernel values
    mean: Floats  # of the kernel values, for each source and landmark
    curvature: Floats  # sources × sources: its second derivative by the angle of each pair


@dataclass(frozen=True)
class Contrast:
    """Σ over ordered pairs (i, j) of the HSIC of source i, under one kernel, with j under another.

    With v(s) the Gaussian kernel's values at the landmarks, the kernels are v(s)ᵀPv(t), for the
    metrics P in `left` and `right`: one for every source, or one each.
    """

    bandwidth: float
    left: Floats
    right: Floats

    @classmethod
    def fitted(cls, bandwidth: float, sources: Floats, ridge: float) -> "Contrast":
        """Kernels that suit these sources, given as sources × rows, which may be a sample.

        The left one has whitened features, as in kernel CCA, so that fine detail in a density
        counts. The right one is mostly linear, because a slight mixture shows in E[f(sᵢ)sⱼ].
        """
        values, grid = _values(bandwidth, sources), _grid(bandwidth)
        values -= values.mean(axis=2, keepdims=True)
        covariances = values @ values.mT / sources.shape[1]
        landmarks = gram(Form(Gaussian(bandwidth), 1), grid, grid)
        left = np.linalg.inv(covariances + ridge * landmarks)
        line = left @ (values @ sources[:, :, None]) / sources.shape[1]
        return cls(bandwidth, left, line @ line.mT + _CURVED * left)

    @classmethod
    def general(cls) -> "Contrast":
        """One smooth kernel for any source, whitened for a normal one."""
        normal = np.array([[NormalDist().inv_cdf((k + 0.5) / 200) for k in range(200)]])
        metric = cls.fitted(1.0, normal, 0.01).left
        return cls(1.0, metric, metric)

    @cached_property
    def grid(self) -> Floats:
        return _grid(self.bandwidth)

    def sums(self, sources: Floats) -> Sums:
        """The sums that `point` needs, for sources × rows. They add up over blocks of rows."""
        size = len(sources) * len(self.grid)
        products, firsts = np.zeros((size, size)), np.zeros((len(sources), len(self.grid), 2))
        for part in self._parts(sources):
            values = _values(self.bandwidth, part)
            flat = values.reshape(size, -1)
            products += flat @ flat.T
            firsts += values @ np.stack([np.ones_like(part), part], axis=2)
        return {"products": products, "firsts": firsts}

    def point(self, sums: Sums, m: int) -> Point:
        """The objective and its derivatives, from the sums over m rows."""
        mean, weighted = np.moveaxis(sums["firsts"] / m, 2, 0)
        n, size = mean.shape
        covariance = sums["products"] / m - np.outer(mean, mean)
        blocks = covariance.reshape(n, size, n, size).swapaxes(1, 2)
        weights = self.left[:, None] @ blocks @ self.right
        weights[np.arange(n), np.arange(n)] = 0
        weights = weights + weights.transpose(1, 0, 3, 2)
        # For independent sources, turning a pair changes its covariance by slopeᵢ·weightedⱼ less
        # weightedᵢ·slopeⱼ, and changes no other pair's.
        both = np.stack([(mean * self.grid.T - weighted) / self.bandwidth**2, weighted], axis=1)
        p, q = (both @ metric @ both.mT for metric in (self.left, self.right))
        half = np.outer(p[:, 0, 0], q[:, 1, 1]) + np.outer(p[:, 1, 1], q[:, 0, 0])
        half -= 2 * np.outer(p[:, 0, 1], q[:, 0, 1])
        curvature = 2 * (half + half.T)
        flat = weights.swapaxes(1, 2).reshape(n * size, n * size)
        return Point(float(np.vdot(flat, covariance)) / 2, flat, mean.ravel(), curvature)

    def slopes(self, sources: Floats, at: Point) -> Floats:
        """For each i and j, the sum over these rows of m·∂(objective)/∂sᵢ times sⱼ."""
        total, offset = np.zeros((len(sources), len(sources))), at.weights @ at.mean
        for part in self._parts(sources):
            values = _values(self.bandwidth, part)
            weighted = at.weights @ values.reshape(len(offset), -1)
            weighted -= offset[:, None]
            values *= weighted.reshape(values.shape)
            forces = self.grid[:, 0] @ values - values.sum(axis=1) * part
            total += forces @ part.T
        return total * (2 / self.bandwidth**2)

    def pair(self, sources: Floats) -> float:
        """Half the objective for two sources, if one kernel serves all."""
        f, g = _values(self.bandwidth, sources)
        cross = f @ g.T / f.shape[1] - np.outer(f.mean(axis=1), g.mean(axis=1))
        return float(np.vdot(self.left[0] @ cross, cross @ self.left[0]))

    def _parts(self, sources: Floats) -> list[Floats]:
        step = max(512, _CELLS // (len(sources) * len(self.grid)) // 32 * 32)
        return [sources[:, start : start + step] for start in range(0, sources.shape[1], step)]


class Descent(NamedTuple):
    rotation: Floats
    value: float
    iterations: int
    converged: bool


def sweep(contrast: Contrast, white: Floats, rotation: Floats) -> Floats:
    """A better rotation of `white` (sources × rows), by turning each pair to its best angle.

    This Jacobi sweep looks at all the angles, and so steps over local minima.
    """
    rotation, sources = rotation.copy(), rotation @ white
    angles = np.arange(_ANGLES) * (math.pi / 2 / _ANGLES)
    turns = np.array([[np.cos(angles), np.sin(angles)], [-np.sin(angles), np.cos(angles)]])
    turns = np.moveaxis(turns, 2, 0)
    settled: set[tuple[int, ...]] = set()
    for _ in range(_SWEEPS):
        for pair in map(list, combinations(range(len(rotation)), 2)):
            if tuple(pair) in settled:
                continue
            if best := np.argmin([contrast.pair(turn @ sources[pair]) for turn in turns]):
                sources[pair] = turns[best] @ sources[pair]
                rotation[pair] = turns[best] @ rotation[pair]
                settled = {other for other in settled if not set(other) & set(pair)}
            settled.add(tuple(pair))
    return rotation


def descend(
    evaluate: Callable[[Floats], Point],
    slopes: Callable[[Floats, Point], Floats],
    rotation: Floats,
    most: int,
) -> Descent:
    """L-BFGS on the rotation group, preconditioned by the curvature at independence.

    `evaluate` gives the objective at an n × n rotation, and `slopes` the mean of `Contrast.slopes`
    there. It takes at most `most` steps from `rotation`.
    """
    here, step, before = evaluate(rotation), 0 * rotation, 0 * rotation
    history: list[tuple[Floats, Floats]] = []
    for iteration in range(most):
        gradient = slopes(rotation, here)
        gradient = gradient - gradient.T
        if np.vdot(step, gradient - before) > 0:
            history = [*history[1 - _MEMORY :], (step, gradient - before)]
        # A pair of Gaussian sources has no curvature but the sample's own.
        floor = 1e-3 * here.curvature.max() + 1e-12
        step, before = -_solve(history, np.maximum(here.curvature, floor), gradient), gradient
        step *= _LONGEST / max(_LONGEST, np.abs(step).max())
        while np.abs(step).max() >= _TOLERANCE:
            trial = _turn(step) @ rotation
            there = evaluate(trial)
            if there.value <= here.value + _ARMIJO * np.vdot(step, gradient) / 2:
                break
            step /= 3
        else:
            return Descent(rotation, here.value, iteration, True)
        rotation, here = trial, there
    return Descent(rotation, here.value, most, False)


def search(white: Floats, restarts: int, most: int, seed: int) -> Descent:
    """The best of several descents on rows in memory. Two sources need only one sweep."""
    (n, m), random, found = white.shape, np.random.default_rng(seed), []
    contrast = Contrast.general()
    for attempt in range(1 if n <= 2 else restarts + 1):
        start = np.linalg.qr(random.standard_normal((n, n)))[0] if attempt else _kurtotic(white)
        found.append(
            descend(
                lambda rotation: contrast.point(contrast.sums(rotation @ white), m),
                lambda rotation, at: contrast.slopes(rotation @ white, at) / m,
                sweep(contrast, white, start),
                most,
            )
        )
    return min(found, key=lambda descent: descent.value)


def _grid(bandwidth: float) -> Floats:
    half = math.ceil(_REACH / bandwidth)
    return np.arange(-half, half + 1.0)[:, None] * bandwidth


def _values(bandwidth: float, sources: Floats) -> Floats:
    """Sources × landmarks × rows of kernel values, for sources × rows."""
    values = gram(Form(Gaussian(bandwidth), 1), _grid(bandwidth), sources.reshape(-1, 1))
    return np.ascontiguousarray(values.reshape(-1, *sources.shape).swapaxes(0, 1))


def _kurtotic(white: Floats) -> Floats:
    """The eigenvectors of E|x|²xxᵀ, which separate sources that differ in kurtosis."""
    return np.linalg.eigh((white * np.square(white).sum(axis=0)) @ white.T)[1].T


def _solve(history: list[tuple[Floats, Floats]], curvature: Floats, gradient: Floats) -> Floats:
    """L-BFGS's recursion: the inverse Hessian times the gradient, from past steps and changes."""
    if not history:
        return gradient / curvature
    step, change = history[-1]
    share = np.vdot(step, gradient) / np.vdot(step, change)
    inner = _solve(history[:-1], curvature, gradient - share * change)
    solved: Floats = inner + step * (share - np.vdot(change, inner) / np.vdot(step, change))
    return solved


def _turn(skew: Floats) -> Floats:
    """The Cayley transform, a rotation that agrees with exp(skew) to second order."""
    identity = np.eye(len(skew))
    return np.asarray(np.linalg.solve(identity - skew / 2, identity + skew / 2), np.float64)
