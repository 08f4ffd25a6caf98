"""HSIC from two views' moments, with its error."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from scalehsic.arrays import Floats, Rows
from scalehsic.engine.job import Job, State
from scalehsic.features.moments import moments
from scalehsic.features.summary import Moments
from scalehsic.features.variables import Variable
from scalehsic.features.views import View, flops, row_blocks, stacks
from scalehsic.independence import profiles, statistic
from scalehsic.independence.statistic import Sums
from scalehsic.kernels import maps

_SAMPLE = 2048  # rows for the variance and the shape of the null
_UNUSUAL = 512  # and the rows of each view that are added when those miss something rare


@dataclass(frozen=True)
class Factored:
    views: Sequence[View]
    moments: Moments
    residuals: Floats
    sums: Sums
    seed: int

    @property
    def variables(self) -> list[Variable]:
        return [view.variable for view in self.views]

    @property
    def random(self) -> list[int]:
        """The sides that have random features."""
        return [k for k in (0, 1) if isinstance(self.views[k].features, maps.Fourier)]

    def debiased(self) -> Sums:
        """The sums to normalize by."""
        products = self.sums.products.copy()
        for k in self.random:
            products[k, k] = statistic.fourier_self(self.moments.cross(k, k)) * (products[k, k] > 0)
        return Sums(self.sums.m, products, self.sums.traces, self.sums.diagonals)

    @property
    def error(self) -> tuple[float, float]:
        """For the biased and the unbiased estimate: a certified bound, plus a standard error."""
        m, squares = self.sums.m, self.moments.cross(0, 1) ** 2
        covariances = [self.moments.cross(k, k) for k in (0, 1)]
        tops = [
            np.linalg.eigvalsh(covariances[k])[-1] if self.residuals[1 - k] else 0 for k in (0, 1)
        ]
        bounds = statistic.certificates(self.sums, self.residuals, np.array(tops))
        variances = np.zeros(2)
        for k in self.random:
            shares = statistic.by_frequency(squares.sum(axis=1 - k))
            chance = statistic.by_frequency(np.diagonal(covariances[k])) * self.sums.traces[1 - k]
            variances += [
                statistic.fourier_variance(s) for s in (shares, shares - chance / (m - 1))
            ]
        return (
            bounds[0] + math.sqrt(variances[0]) / (m - 1) ** 2,
            bounds[1] + math.sqrt(variances[1]) / (m * (m - 3)),
        )

    def centred(self, side: int, rows: Rows) -> Floats:
        """The centred factor, rank × rows."""
        return self.views[side].factor(rows) - self.moments.mean(side)[:, None]

    def axes(self, side: int, least: float) -> Floats:
        """The factor's principal axes, largest first, down to `least` of the top's variance."""
        spectrum, axes = np.linalg.eigh(self.moments.cross(side, side))
        return np.array(axes[:, ::-1][:, : max(1, (spectrum > least * spectrum[-1]).sum())], float)

    def along(self, side: int, axes: Floats, rows: Rows) -> Floats:
        """The centred factor's coordinates on some axes, rows × axes."""
        return self.views[side].along(axes, rows) - self.moments.mean(side) @ axes

    def variance(self, job: Job) -> float:
        (f, g), weights = self._sample(job)
        lengths = [np.einsum("ij,ij->j", factor, factor) for factor in (f, g)]
        influences = np.einsum("ij,ij->j", f, self.moments.cross(0, 1) @ g) - np.multiply(*lengths)
        return statistic.sampling_variance(self.sums, influences, weights)

    def profiles(self, job: Job) -> list[Floats]:
        samples, weights = self._sample(job)
        cross, weighted = self.moments.cross, self.moments.diagonal_weighted
        return [
            profiles.of_factor(self.sums, k, cross(k, k), weighted(k), samples[k], weights)
            for k in (0, 1)
        ]

    def _sample(self, job: Job) -> tuple[list[Floats], Floats]:
        """Centred factor rows that can stand for all, and how many rows each stands for."""
        m, variable = self.sums.m, self.views[0].variable
        if m <= _SAMPLE or all(view.stored is not None and view.rank <= 64 for view in self.views):
            return [self.centred(k, slice(0, m)) for k in (0, 1)], np.ones(m)
        rows = variable.sample(_SAMPLE, self.seed + 2)
        samples, means = [self.centred(k, rows) for k in (0, 1)], self.sums.traces / m
        seen = np.array([(np.square(f).sum(axis=0) ** 2).mean() for f in samples])
        actual = np.diagonal(self.sums.diagonals) / m + means**2
        if ((seen <= 1.5 * actual) & (actual <= 1.5 * seen)).all():
            return samples, np.full(len(rows), m / len(rows))
        blocks = row_blocks(job, self.variables, flops(self.views))
        found = job.fold("Finding unusual rows", partial(_longest, self), blocks, _longer)
        unusual = np.unique(found["rows"])
        rows = np.union1d(rows, unusual)
        others = (m - len(unusual)) / max(len(rows) - len(unusual), 1)
        return [self.centred(k, rows) for k in (0, 1)], np.where(np.isin(rows, unusual), 1, others)


def factored(job: Job, views: Sequence[View], seed: int) -> Factored:
    total, residuals = moments(job, views, rough=True)
    xx, xy, yy = total.cross(0, 0), total.cross(0, 1), total.cross(1, 1)
    between, traces = np.vdot(xy, xy), np.array([xx.trace(), yy.trace()])
    products = np.array([[np.vdot(xx, xx), between], [between, np.vdot(yy, yy)]])
    sums = Sums(total.m, products, traces, total.diagonal_products())
    flat = np.array([_constant(views[k], total, k, traces[k]) for k in (0, 1)])
    residuals = residuals * [not (view.precise and f) for view, f in zip(views, flat, strict=True)]
    return Factored(views, total, residuals, sums.without(flat), seed)


def _constant(view: View, total: Moments, side: int, trace: float) -> bool:
    """Whether all that centring has left of a factor is rounding."""
    noise = (1e-5 if view.single else 1e-10) * total.products[-1, side - 3]
    if isinstance(view.features, maps.Landmarks):
        noise += 1e-26 * total.m * np.square(view.features.origin).sum()
    return bool(trace <= noise)


def _longest(fit: Factored, rows: slice) -> State:
    """Each view's rows with the longest centred factors."""
    total, spans = None, [fit.moments.span(k) for k in (0, 1)]
    for stride, stack in stacks(fit.views, rows):
        assert isinstance(stride, slice)
        lengths = stack[-3:-1] - [2 * fit.moments.mean(k) @ stack[spans[k]] for k in (0, 1)]
        part = {"lengths": lengths, "rows": np.tile(np.arange(stride.start, stride.stop), (2, 1))}
        total = _longer(total, part) if total else part
    return total or {}


def _longer(total: State, part: State) -> State:
    both = {name: np.hstack([total[name], part[name]]) for name in total}
    first = np.argsort(-both["lengths"], kind="stable")[:, :_UNUSUAL]
    return {name: np.take_along_axis(values, first, axis=1) for name, values in both.items()}
