"""The leading eigenpairs of a symmetric operator, by block Lanczos from a given start."""

from collections.abc import Callable

import numpy as np

from scalehsic.arrays import Floats


def leading_eigenpairs(
    apply: Callable[[Floats], Floats], start: Floats, tolerance: float, most: int | None = None
) -> tuple[Floats, Floats, int]:
    """As many pairs as `start` has columns, and how many times the operator was applied.

    It ends when every residual is below `tolerance` of the top eigenvalue. Once the basis has
    `most` columns, it is cut back to its better half.
    """
    size, count = start.shape
    basis, images = np.zeros((size, 0)), np.zeros((size, 0))
    # A start that spans too little, or is an eigenvector but not a leading one, needs company.
    fresh, sweeps = np.hstack([start, np.random.default_rng(0).standard_normal((size, 2))]), 0
    values, vectors = np.zeros(0), basis
    while (fresh := _new_directions(fresh, basis)).size:
        basis, images = np.hstack([basis, fresh]), np.hstack([images, apply(fresh)])
        values, turn = np.linalg.eigh(basis.T @ images)
        values, turn, sweeps = values[::-1][: count + 2], turn[:, ::-1], sweeps + 1
        vectors = basis @ turn[:, : count + 2]
        residuals = images @ turn[:, : count + 2] - vectors * values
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
