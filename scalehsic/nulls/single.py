"""`pvalue.log_pvalues` for one pair of variables on rows that are all alike."""

import math

import numpy as np

from scalehsic.arrays import Floats
from scalehsic.native.pairs import SomePairs
from scalehsic.nulls import invariants
from scalehsic.nulls.invariants import NORM, SPECTRUM, TRACE
from scalehsic.nulls.mixture import ONE_KERNEL
from scalehsic.nulls.pvalue import Cross, log_pvalues
from scalehsic.nulls.summary import Cells, Counts, Side, Summary


def of_profiles(t: float, m: int, x: Floats, y: Floats, unusual: Floats | None = None) -> float:
    """log p of t = tr(AB) on m rows. `unusual` (2 × 2) counts rows without dominant values."""
    counts = np.zeros((2, 2)) if unusual is None else unusual
    both = None if unusual is None else np.array(counts[0, 1:], float)
    cross = Cross(SomePairs.only(), [None], [np.array([t], float)], both)
    sides = _side(x, m, counts[0, 0]), _side(y, m, counts[1, 1])
    cells = Cells(np.array([float(m)]), np.array([m - 1.0]))
    log_p = float(log_pvalues(cross, *sides, cells, ONE_KERNEL, np.ones(1, bool)).log_p[0])
    return 0.0 if math.isnan(log_p) else log_p


def of_factors(f: Floats, g: Floats) -> float:
    """log p for two centred factors, as rows × axes with the largest axes first."""
    m = len(f)
    x, y = _profile(f), _profile(g)
    return of_profiles(float(np.square(f.T @ g).sum()), m, x, y)


def _profile(factor: Floats) -> Floats:
    spectrum = np.linalg.eigvalsh(factor.T @ factor).astype(float)
    sums = invariants.of_factor(factor.T, np.ones(len(factor)))
    return invariants.profile(sums, spectrum, len(factor))


def _side(profile: Floats, m: int, unusual: float) -> Side:
    """A profile is all that is used of a summary when the rows are alike and none is missing."""
    profile = profile.reshape(1, 1, -1)
    trace, spectrum = profile[..., [TRACE]] * profile[..., [NORM]], profile[..., SPECTRUM:].copy()
    unused = np.zeros((1, 1, 1, 0, 0), np.float32), np.zeros((1, 1)), np.zeros((1, 0))
    summary = Summary(np.ones((1, 1), np.int64), trace, spectrum, profile, trace, *unused)
    counts = Counts(np.full((1, 1), float(m)), np.full((1, 1), unusual), np.zeros((1, 2, 0, 1)))
    return Side(summary, counts, np.full(1, -np.inf))
