"""The exact optimum of a small unfolding, by a primal-dual interior point method.

It maximises ⟨C, X⟩ over X ⪰ 0 with aₑᵀXaₑ = bₑ. Every constraint has rank one, so a step costs one
Cholesky factorisation of edges × edges (Helmberg, Rendl, Vanderbei and Wolkowicz 1996).
"""

import numpy as np
from scipy.linalg import cho_factor, cho_solve, eigh

from scalehsic.arrays import Floats

_STEPS = 150  # a bound only: it stops at _GAP, or when rounding ends its progress
_GAP = 1e-8  # the relative duality gap, and the error in a constraint, that count as solved


def maximise(c: Floats, a: Floats, b: Floats) -> Floats:
    """The n × n solution X. `a` is constraints × n, and must have full column rank."""
    n = len(c)
    y = np.full(len(b), 2 * eigh(c, a.T @ a, eigvals_only=True)[-1])
    x, centring = np.eye(n) * n * b.max() / np.square(a).sum(axis=1).min(), 0.5
    best: Floats = x
    least = np.inf
    for _ in range(_STEPS):
        z, seen = a.T * y @ a - c, a @ x @ a.T
        gap = np.vdot(x, z)
        if (error := max(gap / np.vdot(c, x), np.abs(np.diagonal(seen) - b).max())) < least:
            best, least = x, error
        if error < _GAP:
            break
        try:
            inverse = cho_solve(cho_factor(z), np.eye(n))
            pull, dual = centring * gap / n, a @ inverse @ a.T
            schur = seen * dual
            schur[np.diag_indices_from(schur)] *= 1 + 1e-13  # edges may imply one another
            dy = cho_solve(cho_factor(schur), pull * np.diagonal(dual) - b)
            dz = a.T * dy @ a
            dx = pull * inverse - x - inverse @ dz @ x
            dx = (dx + dx.T) / 2
            primal_step, dual_step = _step(x, dx), _step(z, dz)
        except np.linalg.LinAlgError:  # a rigid graph leaves no interior, and rounding ends it
            break
        x, y = x + primal_step * dx, y + dual_step * dy
        centring = max(0.1, (1 - min(primal_step, dual_step)) ** 2)
    return best


def _step(point: Floats, direction: Floats) -> float:
    """Most of the way to the edge of the cone, or the whole step."""
    lowest = eigh(direction, point, eigvals_only=True, subset_by_index=(0, 0))[0]
    return float(0.9 / max(-lowest, 0.9))
