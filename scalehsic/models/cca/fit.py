"""Kernel CCA: fitting it, and folding new rows into a fit."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypedDict

import numpy as np

from scalehsic.arrays import Floats, Indices
from scalehsic.data.source import Source
from scalehsic.engine.job import Job
from scalehsic.errors import InputError
from scalehsic.features import moments
from scalehsic.features.design import Known, describe
from scalehsic.features.moments import Folds
from scalehsic.features.summary import Moments
from scalehsic.features.variables import Variable, one_each, prepare
from scalehsic.features.views import View
from scalehsic.independence.calibration import as_pvalue
from scalehsic.kernels.maps import STRIDE
from scalehsic.models.cca import associations, heldout, solvers
from scalehsic.models.cca.folds import CrossValidation, units, without
from scalehsic.models.cca.result import CCAResult
from scalehsic.models.cca.sketch import RowSketch, extended, sample_block
from scalehsic.models.eigen import signs
from scalehsic.models.fitting import LARGEST, PLOTTED, fit_views, method_name, variables_of
from scalehsic.models.projection import Projection
from scalehsic.nulls.order import Kinds

FOLDS = 5
# "auto" is exact up to so many rows, and has at most this rank beyond. Cross-validation solves
# dozens of eigenproblems of the total rank, so these are lower than for other models.
EXACT_ROWS, RANK = 512, 256
_TESTED = 20  # an update with fewer rows adds no test
# Holding out every fold in turn triples the fits. It is done up to this total rank, and up to
# twice that with few rows, where one fold alone would give a noisy figure.
_NESTED_RANK, _FEW_ROWS = 320, 1000


class _Solved(TypedDict):
    """The fields of `CCAResult` that follow from the folds' moments."""

    correlations: Floats
    beta: Floats
    training_correlations: Floats
    heldout_correlations: Floats
    heldout_rows: int
    regularization: tuple[float, ...]
    iterations: int
    _shares: Floats


class _Evidence(TypedDict):
    """The fields of `CCAResult` that follow from its tests."""

    pvalue: float
    log10_pvalue: float
    _log_pvalues: list[float]


def fit(
    job: Job,
    sources: Sequence[Source],
    count: int,
    kernel: Any,
    regularization: Any,
    method: Any,
    solver: str,
    rows: str,
    seed: int,
) -> CCAResult:
    """Fit `count` components to two or more sources with matching rows, as `kernel_cca` describes.

    One pass sums the moments of the sources' features in each fold. All the fitting and the choice
    of ridge work from those, and only the held-out test and the samples read rows again.
    """
    ridges = None
    if regularization != "auto":
        ridges = np.array(one_each(regularization, len(sources), "regularization"), float)
    design = describe(job, sources, Known(rows), keep_copies=True)
    variables = variables_of(job, design.sources, kernel, seed, 2 * FOLDS)
    m = variables[0].m
    views = fit_views(job, variables, method, seed, EXACT_ROWS, RANK)
    folds = Folds(FOLDS, m, design.rows == "series", seed)
    sums, sketch = _sum(job, design.sources, views, folds)
    validation, notes = _validation(sums, [source.name for source in sources], count, ridges)
    parts, weights = _solve(validation, solver, None, seed)

    log_ps = _tests(job, views, validation, folds, design.kinds)
    sample = variables[0].sample(associations.ROWS, seed)
    scores = [view.along(w, sample) for view, w in zip(views, weights, strict=True)]
    links = [
        associations.associations(job, variable, sample, score)
        for variable, score in zip(variables, scores, strict=True)
    ]
    flips = _orientation(links[0][0], scores[0])
    for link in links:
        link[0] *= flips
    total = sum(sums[1:], sums[0])
    projections = [
        Projection.of(job, sources[k], view, weights[k] * flips, total.mean(k))
        for k, view in enumerate(views)
    ]
    return CCAResult(
        projections,
        **parts,
        **_evidence(log_ps),
        m=m,
        dropped=sources[0].shape[0] - m,
        rows=design.rows,
        reason=design.reason,
        method=method_name(views),
        ranks=total.ranks,
        kernels=tuple(variable.form.kernel for variable in variables),
        solver=solver,
        notes=notes,
        names=[source.name for source in sources],
        sample=[s * flips - p.origin for s, p in zip(scores, projections, strict=True)],
        _sample_labels=_labels(design.sources, variables[0], sample),
        _heldout_sample=_out_of_fold(views, validation, folds, [w * flips for w in weights]),
        _grids=[_grid(source, p.used) for source, p in zip(sources, projections, strict=True)],
        _landmark_rows=[_landmark_rows(view, design.date_order) for view in views],
        _associations=links,
        _folds=sums,
        _tuned=ridges is None,
        _kinds=design.kinds,
        _seed=seed,
        _seen=[sketch],
    )


def update(job: Job, model: CCAResult, views: Any, align: Any) -> CCAResult:
    """Add new rows to each fold's moments, and solve again from the old solution."""
    projections, sources = zip(*model.matched(job, views, None, align), strict=True)
    fitted = [projection.map for projection in projections]
    variables = prepare(job, sources, None, model._seed, 1, fitted)
    fresh = [View(v, f.features, model.method) for v, f in zip(variables, fitted, strict=True)]
    m, old = variables[0].m, [projection.weights for projection in projections]
    folds = Folds(FOLDS, m, model.rows == "series", model._seed + model.m)
    added, sketch = _sum(job, sources, fresh, folds)
    seen = extended(model._seen, sketch, " and ".join(source.name for source in sources))
    # The smallest folds take the largest parts, or single rows would all join the first.
    places = np.argsort(np.argsort([fold.m for fold in model._folds], kind="stable"))
    added.sort(key=lambda part: -part.m)
    sums = [fold + added[place] for fold, place in zip(model._folds, places, strict=True)]

    ridges = None if model._tuned else np.array(model.regularization)
    validation, _ = _validation(sums, model.names, len(model.correlations), ridges)
    start = [w * share for w, share in zip(old, model._shares, strict=True)]
    parts, weights = _solve(validation, "least_squares", start, model._seed)
    flips = np.where((old[0] * (validation.total[0, 0] @ weights[0])).sum(axis=0) < 0, -1, 1)
    total, log_ps = sum(sums[1:], sums[0]), model._log_pvalues
    if m >= _TESTED:  # the old model has not seen the new rows
        log_ps = [*log_ps, heldout.log_pvalue(job, fresh, old, Folds(1, m, True), 0, model._kinds)]
    return replace(
        model,
        _projections=[
            replace(p, weights=weights[k] * flips, origin=total.mean(k) @ weights[k] * flips)
            for k, p in enumerate(projections)
        ],
        **parts,
        **_evidence(log_ps),
        m=total.m,
        dropped=model.dropped + sources[0].shape[0] - m,
        solver="least_squares",
        remarks=list(job.call.remarks),
        _folds=sums,
        _seen=seen,
    )


def _sum(
    job: Job, sources: Sequence[Source], views: Sequence[View], folds: Folds
) -> tuple[list[Moments], RowSketch]:
    """The moments of the views' features in each fold, and the sketch of the rows."""
    rank = sum(view.rank for view in views)
    job.require(8 * (2 * FOLDS + 6) * rank**2, f"CCA with a total rank of {rank:,}")
    moments.expect(job, views)
    with np.errstate(over="ignore", invalid="ignore"):
        sums, _, hashes = moments.fold_moments(
            job, views, folds, note=partial(sample_block, sources)
        )
    for k, view in enumerate(views):
        if not all(np.diagonal(fold.products)[fold.span(k)].max() < LARGEST for fold in sums):
            raise InputError(f"The kernel overflows on {view.variable.name}. Try scale='rank'.")
    return sums, RowSketch.merged(folds.m, [hashes])


def _validation(
    sums: list[Moments], names: Sequence[str], count: int, ridges: Floats | None
) -> tuple[CrossValidation, list[str]]:
    """The cross-validation of as many of the `count` components as exist, and a note if fewer."""
    total = solvers.Covariances.of(sum(sums[1:], sums[0]))
    ranks = [solvers.whitener(total[k, k], 0.0).shape[1] for k in range(len(names))]
    if 0 in ranks:
        raise InputError(
            f"{names[ranks.index(0)]} does not vary, so it has nothing to correlate. Leave it out."
        )
    notes = []
    if count > (most := min(ranks) if len(ranks) == 2 else sorted(ranks)[-2]):
        notes.append(
            f"Only {most} of the {count} components asked for exist, because "
            f"{names[ranks.index(most)]} has rank {most}."
        )
    return CrossValidation(sums, min(count, most), ridges), notes


def _nested(validation: CrossValidation) -> bool:
    """Whether to hold out every fold in turn, and not only the last."""
    m = sum(fold.m for fold in validation.folds)
    return sum(validation.total.ranks) <= _NESTED_RANK * (2 if m <= _FEW_ROWS else 1)


def _held_out(validation: CrossValidation) -> tuple[int, ...]:
    """The folds that are each left out of a fit."""
    every = _nested(validation) or validation.fixed is not None
    return validation.everything if every else validation.everything[-1:]


def _out_of_fold(
    views: Sequence[View], validation: CrossValidation, folds: Folds, weights: list[Floats]
) -> list[Floats]:
    """Each view's scores of some rows, by fits that did not see them."""
    rows, held = views[0].variable.pool, _held_out(validation)
    fold_of = np.empty(len(rows), int)
    for number in np.unique(rows // STRIDE).tolist():
        here, first = rows // STRIDE == number, number * STRIDE
        fold_of[here] = folds.of(slice(first, min(first + STRIDE, folds.m)))[rows[here] - first]
    wanted = np.flatnonzero(np.isin(fold_of, held))
    wanted = wanted[:: -(-len(wanted) // PLOTTED)]
    rows, fold_of = rows[wanted], fold_of[wanted]
    scores = [np.empty((len(rows), w.shape[1])) for w in weights]
    whole = sum(validation.folds[1:], validation.folds[0])
    for fold in np.unique(fold_of).tolist():
        fit, total = validation.fit(without(validation.everything, fold)), validation.total
        # A component's sign is arbitrary, so that of all its views follows the whole fit's.
        agreement = sum((w * (total[k, k] @ weights[k])).sum(axis=0) for k, w in enumerate(fit))
        for k, view in enumerate(views):
            own = fit[k] * np.where(agreement < 0, -1, 1)
            found = view.along(own, rows[fold_of == fold])
            scores[k][fold_of == fold] = found - whole.mean(k) @ own
    return scores


def _labels(sources: Sequence[Source], variable: Variable, rows: Indices) -> list[Any]:
    """The labels of some of a variable's rows, or else their numbers."""
    rows = rows if variable.kept is None else variable.kept.positions(rows)
    labelled = (source.select(rows).row_labels for source in sources if source.table.labels)
    found: list[Any] = next(labelled, rows).tolist()  # type: ignore[union-attr]
    return found


def _grid(source: Source, used: Indices) -> dict[str, Any] | None:
    grid = source.select(columns=used).grid
    return None if grid is None else grid.record()


def _solve(
    validation: CrossValidation, solver: str, start: list[Floats] | None, seed: int
) -> tuple[_Solved, list[Floats]]:
    """Solve on all the folds. Also gives each view's weights for scores of unit variance."""
    total, count, everything = validation.total, validation.count, validation.everything
    held = _held_out(validation)
    pooled = sum(validation.scores(validation.fit(without(everything, f)), f) for f in held)
    ridges = validation.ridges(everything if held == everything else everything[:-1])
    if solver == "eigen":
        solution, sweeps = solvers.eigensolve(total, ridges, count), 0
    else:
        random = np.random.default_rng(seed)
        start = start or [random.standard_normal((rank, count)) for rank in total.ranks]
        solution, sweeps = solvers.least_squares(total, ridges, start)
    scales, views = units(total, solution.weights), len(total.ranks)
    weights = [w * scale for w, scale in zip(solution.weights, scales, strict=True)]
    parts: _Solved = {
        "correlations": solution.correlations,
        "beta": (1 + (views - 1) * solution.correlations) / views,
        "training_correlations": solvers.mean_correlations(total.of_scores(weights)),
        "heldout_correlations": solvers.mean_correlations(np.asarray(pooled)),
        "heldout_rows": sum(validation.folds[fold].m for fold in held),
        "regularization": tuple(ridges.tolist()),
        "iterations": sweeps,
        "_shares": (scales > 0) / np.where(scales > 0, scales, 1),
    }
    return parts, weights


def _tests(
    job: Job, views: Sequence[View], validation: CrossValidation, folds: Folds, kinds: Kinds
) -> list[float]:
    """Each test's model has seen only the folds before it, so the tests are independent."""
    if folds.m < heldout.FEW:
        return [heldout.log_pvalue_of_few(job, views, kinds, folds.seed)]
    several = _nested(validation) and not folds.contiguous
    return [
        heldout.log_pvalue(job, views, validation.fit(tuple(range(fold))), folds, fold, kinds)
        for fold in range(2 if several else FOLDS - 1, FOLDS)
    ]


def _evidence(log_ps: list[float]) -> _Evidence:
    log_p = heldout.log_fisher(log_ps)
    return {
        "pvalue": as_pvalue(log_p, None),
        "log10_pvalue": log_p / math.log(10),
        "_log_pvalues": log_ps,
    }


def _orientation(correlations: Floats, scores: Floats) -> Floats:
    """A sign for each component, so that it rises with the first view's most correlated column.

    Where no column is correlated, the skew of the scores decides, and then the first row's score.
    """
    skew = ((scores - scores.mean(axis=0)) ** 3).mean(axis=0)
    return signs(np.vstack([np.nan_to_num(correlations), 1e-6 * skew, 1e-9 * scores[0]]))


def _landmark_rows(view: View, date_order: Indices | None) -> Indices | None:
    """Where a view's landmarks lie in the data as it was given."""
    rows, kept = view.landmarks, view.variable.kept
    rows = rows if kept is None or rows is None else kept.positions(rows)
    return rows if date_order is None or rows is None else date_order[rows]
