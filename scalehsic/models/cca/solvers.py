"""Regularised CCA of two or more factors, from their moments.

With R the covariance of the stacked factors, D its block diagonal, and each view's ε added to the
diagonal of both, it solves Rh/M = βDh for M views. Then ρ = (Mβ − 1)/(M − 1). This is the
problem of Bach and Jordan (2002), with the ridge on the functions' norms.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, combinations, pairwise
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from scalehsic.arrays import Floats
from scalehsic.features.summary import Moments
from scalehsic.models.eigen import largest, leading_eigenpairs

# Shares of a variance that cannot be told from rounding in double precision.
_DEPENDENT = 1e-12  # a feature with less of its variance unexplained repeats the others
_CONSTANT = 1e-10  # of a feature's mean square, from which its variance is found by subtraction
_NO_AXIS = 1e-14  # of the largest eigenvalue
_RESIDUAL = 1e-11  # at which the least-squares solver agrees with the eigensolver


class Solution(NamedTuple):
    correlations: Floats  # ρ, largest first
    weights: list[Floats]  # each view's part of h: rank × components


@dataclass(frozen=True)
class Covariances:
    """The blocks Cₖₗ = FₖᵀFₗ/m of the centred factors."""

    ranks: tuple[int, ...]
    matrix: Floats

    @classmethod
    def of(cls, moments: Moments) -> "Covariances":
        size, products = sum(moments.ranks), moments.products
        m = max(moments.m, 1)
        matrix, mean = products[:size, :size] / m, products[-1, :size] / m
        squares = np.diagonal(matrix).copy()
        matrix -= np.outer(mean, mean)
        flat = np.diagonal(matrix) <= _CONSTANT * squares
        matrix[flat] = matrix[:, flat] = 0
        return cls(moments.ranks, matrix)

    @cached_property
    def spans(self) -> list[slice]:
        return _spans(self.ranks)

    def __getitem__(self, views: tuple[int, int]) -> Floats:
        return self.matrix[self.spans[views[0]], self.spans[views[1]]]

    @property
    def traces(self) -> Floats:
        return np.array([np.diagonal(self.matrix)[span].sum() for span in self.spans])

    def of_scores(self, weights: Sequence[Floats]) -> Floats:
        """The covariances of the views' scores, components × views × views.

        Each view's weights are rank × components.
        """
        found = np.empty((weights[0].shape[1], len(weights), len(weights)))
        for a, left in enumerate(weights):
            for b, right in enumerate(weights[: a + 1]):
                found[:, a, b] = found[:, b, a] = (left * (self[a, b] @ right)).sum(axis=0)
        return found


def mean_correlations(covariances: Floats) -> Floats:
    """Pearson's correlation of each component's scores, averaged over the pairs of views."""
    spreads = np.sqrt(np.diagonal(covariances, axis1=1, axis2=2).clip(0))
    a, b = zip(*combinations(range(spreads.shape[1]), 2), strict=True)
    both = spreads[:, a] * spreads[:, b]
    pairs = np.divide(covariances[:, a, b], both, out=np.zeros_like(both), where=both > 0)
    mean: Floats = pairs.clip(-1, 1).mean(axis=1)
    return mean


def whitener(covariance: Floats, ridge: float) -> Floats:
    """W with Wᵀ(C + εI)W = I. It has a column for each direction in which C + εI is not zero."""
    spreads = np.sqrt(np.diagonal(covariance) + ridge)
    units = np.divide(1, spreads, out=np.zeros_like(spreads), where=spreads > 0)
    scaled = covariance * units * units[:, None]
    np.fill_diagonal(scaled, spreads > 0)
    upper, pivots, rank, _ = lapack.dpstrf(scaled.T, tol=_DEPENDENT, overwrite_a=True)
    found, used = np.zeros((len(units), rank)), pivots[:rank] - 1
    if rank:
        found[used] = np.triu(lapack.dtrtri(upper[:rank, :rank])[0]) * units[used, None]
    return found


def eigensolve(c: Covariances, ridges: Floats, count: int) -> Solution:
    """The `count` leading components by a dense eigensolver, for one ridge ε a view.

    Any component that does not exist has zero weights.
    """
    whiteners = [whitener(c[k, k], ridge) for k, ridge in enumerate(ridges)]
    pairs = combinations(range(len(ridges)), 2)
    blocks = {(a, b): whiteners[a].T @ c[a, b] @ whiteners[b] for a, b in pairs}
    return _unwhitened(whiteners, *_leading(blocks, whiteners, count), count)


def ridge_path(c: Covariances, path: Sequence[Floats], count: int) -> Iterator[Solution]:
    """`eigensolve` at many positive ridges, which only rescale each view's principal axes."""
    spectra, axes = zip(*(_principal_axes(c[k, k]) for k in range(len(c.ranks))), strict=True)
    turned = {(a, b): axes[a].T @ c[a, b] @ axes[b] for a, b in combinations(range(len(axes)), 2)}
    for ridges in path:
        units = [(s + ridge) ** -0.5 for s, ridge in zip(spectra, ridges, strict=True)]
        blocks = {(a, b): units[a][:, None] * block * units[b] for (a, b), block in turned.items()}
        whiteners = [each * unit for each, unit in zip(axes, units, strict=True)]
        yield _unwhitened(whiteners, *_leading(blocks, whiteners, count), count)


def least_squares(c: Covariances, ridges: Floats, start: Sequence[Floats]) -> tuple[Solution, int]:
    """The same components by coupled ridge regressions from `start`, and the sweeps that it took.

    A sweep regresses each view on the others' scores. Repeating that alone converges slowly when
    correlations are close, so the best combination of all the sweeps so far is taken.
    """
    whiteners = [whitener(c[k, k], ridge) for k, ridge in enumerate(ridges)]
    spans, views = _spans([w.shape[1] for w in whiteners]), range(len(ridges))

    def sweep(whitened: Floats) -> Floats:
        weights = [w @ whitened[span] for w, span in zip(whiteners, spans, strict=True)]
        fits = (sum(c[k, j] @ weights[j] for j in views if j != k) for k in views)
        return np.vstack([w.T @ fit for w, fit in zip(whiteners, fits, strict=True)])

    first = [whiteners[k].T @ (c[k, k] @ start[k] + ridges[k] * start[k]) for k in views]
    values, vectors, sweeps = leading_eigenpairs(sweep, np.vstack(first), _RESIDUAL)
    return _unwhitened(whiteners, values, vectors, start[0].shape[1]), sweeps


def _principal_axes(covariance: Floats) -> tuple[Floats, Floats]:
    """The variances and axes, less those without variance, of which few rows leave many."""
    spectrum, axes = np.linalg.eigh(covariance)
    real = spectrum > _NO_AXIS * spectrum[-1]
    return spectrum[real], axes[:, real]


def _leading(
    blocks: dict[tuple[int, int], Floats], whiteners: list[Floats], count: int
) -> tuple[Floats, Floats]:
    """Eigenpairs of the whitened R − D, from its blocks above the diagonal."""
    if len(blocks) == 1:
        return _singular(blocks[0, 1], count)
    spans = _spans([w.shape[1] for w in whiteners])
    lower = np.zeros((spans[-1].stop, spans[-1].stop))
    for (a, b), block in blocks.items():
        lower[spans[b], spans[a]] = block.T
    return largest(lower, count)


def _singular(matrix: Floats, count: int) -> tuple[Floats, Floats]:
    """Leading singular values, with the left vectors stacked on the right ones."""
    if not matrix.size:
        return np.zeros(0), np.zeros((sum(matrix.shape), 0))
    left = largest(matrix @ matrix.T, min(count, matrix.shape[1]))[1]
    right, values, turn = np.linalg.svd(matrix.T @ left, full_matrices=False)
    return values, np.vstack([left @ turn.T, right]) / np.sqrt(2)


def _unwhitened(whiteners: list[Floats], values: Floats, vectors: Floats, count: int) -> Solution:
    if lacking := count - len(values):
        values, vectors = np.pad(values, (0, lacking)), np.pad(vectors, ((0, 0), (0, lacking)))
    spans = _spans([w.shape[1] for w in whiteners])
    weights = [w @ vectors[span] for w, span in zip(whiteners, spans, strict=True)]
    return Solution((values / (len(whiteners) - 1)).clip(0, 1), weights)


def _spans(sizes: Sequence[int]) -> list[slice]:
    return [slice(low, high) for low, high in pairwise(accumulate(sizes, initial=0))]
