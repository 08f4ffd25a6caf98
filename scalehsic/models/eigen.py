"""The leading eigenpairs of symmetric matrices and operators, and the signs of their vectors."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import lapack

from scalehsic.arrays import Floats

_GUARDS = 2  # extra pairs that are followed, in case the start misses a leading eigenvector


def largest(symmetric: Floats, count: int) -> tuple[Floats, Floats]:
    """At most `count` eigenvalues of an n × n matrix, largest first, and their vectors, n × count.

    Only the lower triangle is read.
    """
    n = len(symmetric)
    if n == 0:
        return np.zeros(0), symmetric
    values, vectors, found, *_ = lapack.dsyevr(
        symmetric, range="I", lower=True, il=max(n - count, 0) + 1, iu=n
    )
    values = values[:found]
    if found < min(count, n):  # which can happen in a cluster of equal eigenvalues
        values, vectors = np.linalg.eigh(symmetric)
    return values[::-1][:count], vectors[:, ::-1][:, :count]


def signs(vectors: Floats) -> Floats:
    """For each column, the sign of its largest entry: the first one, if several are nearly tied.

    An eigenvector's sign is arbitrary, and multiplying by these makes it the same on any machine.
    """
    sizes = np.abs(vectors)
    first = (sizes >= (1 - 1e-6) * sizes.max(axis=0)).argmax(axis=0)
    return np.where(vectors[first, np.arange(vectors.shape[1])] < 0, -1.0, 1.0)


def leading_eigenpairs(
    apply: Callable[[Floats], Floats], start: Floats, tolerance: float, most: int | None = None
) -> tuple[Floats, Floats, int]:
    """The leading eigenpairs of a symmetric operator, by block Lanczos with restarts.

    `apply` multiplies n × k vectors by the operator, and `start` is an n × count guess. It ends
    when every residual is below `tolerance` of the top eigenvalue. Once the basis has `most`
    columns, it is cut back to its better half. Gives the values, the vectors, and how many times
    the operator was applied.
    """
    size, count = start.shape
    basis, images = np.zeros((size, 0)), np.zeros((size, 0))
    fresh = np.hstack([start, np.random.default_rng(0).standard_normal((size, _GUARDS))])
    values, vectors, sweeps, followed = np.zeros(0), basis, 0, count + _GUARDS
    while (fresh := _new_directions(fresh, basis)).size:
        basis, images = np.hstack([basis, fresh]), np.hstack([images, apply(fresh)])
        values, turn = np.linalg.eigh(basis.T @ images)
        values, turn, sweeps = values[::-1][:followed], turn[:, ::-1], sweeps + 1
        vectors = basis @ turn[:, :followed]
        residuals = images @ turn[:, :followed] - vectors * values
        unsettled = np.linalg.norm(residuals, axis=0) > tolerance * np.abs(values).max()
        if not unsettled[:count].any() and (sweeps > 2 or not unsettled.any()):
            break
        if most and basis.shape[1] >= most:
            basis, images = basis @ turn[:, : most // 2], images @ turn[:, : most // 2]
        fresh = residuals[:, unsettled]
    return values[:count], vectors[:, :count], sweeps


def _new_directions(vectors: Floats, basis: Floats) -> Floats:
    """An orthonormal basis for what `vectors` add to `basis`."""
    lengths = np.linalg.norm(vectors, axis=0)
    vectors = vectors[:, lengths > 0] / lengths[lengths > 0]
    for _ in range(2):  # once is not enough for a vector that lay nearly inside the basis
        left, sizes, _ = np.linalg.svd(vectors - basis @ (basis.T @ vectors), full_matrices=False)
        vectors = left[:, sizes > 1e-8]
    return vectors
