"""Cross-validation of CCA from each fold's moments, with no further pass over the rows."""

from collections.abc import Sequence

import numpy as np

from scalehsic.arrays import Floats
from scalehsic.features.summary import Moments
from scalehsic.models.cca.solvers import (
    Covariances,
    Solution,
    eigensolve,
    mean_correlations,
    ridge_path,
)

Subset = tuple[int, ...]

_DECADES = 10.0 ** -np.arange(8)  # the ridges tried, as shares of each view's total variance
_USUAL = 3  # the place among them of the ridge that is preferred when several do as well
_MARGIN = 0.02  # over the root of the rows: how much worse a score may be and still do as well


class CrossValidation:
    """Fits of `count` components on subsets of the folds, each made once.

    `ridges` has each view's ε, or is None if every subset is to choose its own.
    """

    def __init__(self, folds: Sequence[Moments], count: int, ridges: Floats | None) -> None:
        self.folds, self.count, self.fixed = folds, count, ridges
        self.everything = tuple(range(len(folds)))
        self.total = self._covariances(self.everything)
        self._alone = [Covariances.of(fold) for fold in folds]
        self._paths: dict[Subset, list[list[Floats]]] = {}
        self._fitted: dict[Subset, list[Floats]] = {}
        self._chosen: dict[Subset, Floats] = {}
        if ridges is None:
            # A ridge far below every eigenvalue changes nothing.
            lowest = [np.linalg.eigvalsh(self.total[k, k])[0] for k in range(len(folds[0].ranks))]
            least = min(lowest / self.total.traces)
            self.grid = _DECADES[: max(4, np.count_nonzero(least < _DECADES) + 1)]

    def ridges(self, subset: Subset) -> Floats:
        """Each view's ε, chosen by leaving out in turn each fold of the subset."""
        if self.fixed is not None:
            return self.fixed
        if subset not in self._chosen:
            peak = _peak(self.curve(subset), sum(self.folds[fold].m for fold in subset))
            self._chosen[subset] = self.total.traces * 10**-peak
        return self._chosen[subset]

    def curve(self, subset: Subset) -> Floats:
        """For each ridge of the grid, the sum of the components' squared held-out correlations.

        The squares keep their signs. They stop components that are only noise from deciding.
        """
        pooled = np.zeros((len(self.grid), self.count, *[len(self.total.ranks)] * 2))
        for fold in subset:
            for step, weights in enumerate(self._path(without(subset, fold))):
                pooled[step] += self.scores(weights, fold)
        correlations = np.array([mean_correlations(step) for step in pooled])
        score: Floats = (correlations * np.abs(correlations)).sum(axis=1)
        return score

    def fit(self, subset: Subset) -> list[Floats]:
        """Each view's weights, rank × components, for scores of unit variance on these folds.

        The ridge too is chosen within the subset, so the other folds can test the fit.
        """
        if subset not in self._fitted:
            c = self._covariances(subset)
            self._fitted[subset] = _standard(c, eigensolve(c, self.ridges(subset), self.count))
        return self._fitted[subset]

    def scores(self, weights: list[Floats], fold: int) -> Floats:
        """The sums of products of a fold's centred scores, components × views × views."""
        return self._alone[fold].of_scores(weights) * self.folds[fold].m

    def _path(self, subset: Subset) -> list[list[Floats]]:
        if subset not in self._paths:
            c, path = self._covariances(subset), np.outer(self.grid, self.total.traces)
            self._paths[subset] = [_standard(c, s) for s in ridge_path(c, list(path), self.count)]
        return self._paths[subset]

    def _covariances(self, subset: Subset) -> Covariances:
        products = self.folds[subset[0]].products.copy()
        for fold in subset[1:]:
            products += self.folds[fold].products
        return Covariances.of(Moments(self.folds[0].ranks, products))


def units(c: Covariances, weights: Sequence[Floats]) -> Floats:
    """The multipliers, views × components, that give each score unit variance, or else 0."""
    variances = np.diagonal(c.of_scores(weights), axis1=1, axis2=2).T
    found: Floats = (variances > 1e-24) / np.sqrt(variances.clip(1e-24))
    return found


def without(subset: Subset, fold: int) -> Subset:
    return tuple(other for other in subset if other != fold)


def _standard(c: Covariances, solution: Solution) -> list[Floats]:
    return [w * unit for w, unit in zip(solution.weights, units(c, solution.weights), strict=True)]


def _peak(curve: Floats, m: int) -> float:
    """Where on the grid to take the ridge, for the scores in `curve` from m rows.

    Of the ridges that do as well as the best, it is the nearest to the usual one. If only the best
    does, it is the top of the parabola through that and its neighbours.
    """
    good = np.flatnonzero(curve >= curve.max() - _MARGIN / m**0.5)
    best = int(good[np.abs(good - _USUAL).argmin()])
    if len(good) == 1 and 0 < best < len(curve) - 1:
        before, top, after = curve[best - 1 : best + 2]
        return best + float((after - before) / (2 * (2 * top - before - after)))
    return float(best)
