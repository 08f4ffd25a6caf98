"""The three fits of a feature map: Nyström, random Fourier and incomplete Cholesky."""

import math
import zlib
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy.linalg import lapack

from scalehsic import specs
from scalehsic.arrays import Floats, Indices
from scalehsic.engine.job import Job
from scalehsic.errors import InputError
from scalehsic.features import pivots
from scalehsic.features.points import at_hand
from scalehsic.features.variables import POOL, Variable
from scalehsic.features.views import View
from scalehsic.kernels import maps
from scalehsic.kernels.cholesky import pivoted
from scalehsic.kernels.gram import PANEL, diagonal, gram
from scalehsic.kernels.maps import STRIDE

_PILOT = 256  # rows from which a map's rough mean and residual are taken
_LEVELS = 1024  # the most categories that get a feature each
_PASSES = 8
_SINGLE_ROWS = 2**15  # below this, single precision saves too little time to be worth its rounding
_AUTO = specs.Cholesky()


def fit(job: Job, variable: Variable, method: specs.AnyMethod, seed: int, side: int = 0) -> View:
    """The variable's feature map. `side` numbers a job's variables, to keep their draws apart.

    Categories and linear kernels get their exact finite maps. "auto" is `Cholesky()`, and "exact"
    is Cholesky with no limit on the rank.
    """
    if view := finite(variable):
        return view
    delta = isinstance(variable.form.kernel, specs.Delta)
    if isinstance(method, specs.Nystrom) and not delta:
        return _nystrom(job, variable, method.rank, _generator(variable, seed, side))
    if isinstance(method, specs.RandomFourier) and not delta:
        return _fourier(job, variable, method.rank, np.random.default_rng([seed, side]))
    if method == "exact":
        method = specs.Cholesky(max_rank=variable.m)
    method = method if isinstance(method, specs.Cholesky) else _AUTO
    return _cholesky(job, variable, method, _generator(variable, seed, side))


def finite(variable: Variable) -> View | None:
    """The exact map of a few categories, or of a linear kernel on not too many columns."""
    features: maps.Indicators | maps.Coordinates
    form, d = variable.form, variable.d
    if len(variable.levels) == d and (count := math.prod(variable.levels)) <= _LEVELS:
        features = maps.Indicators(variable.levels, np.zeros(count))
    elif isinstance(form.kernel, specs.Linear) and form.numbers == d <= PANEL:
        features = maps.Coordinates(np.zeros(d))
    else:
        return None
    return View(
        variable, maps.recentred(features, _pilot(variable)), "exact", form.kernel.bounded, True
    )


def low_rank(job: Job, variable: Variable, rank: int, seed: int) -> View | None:
    """A map of at most `rank` features that reaches near machine precision, if there is one."""
    if view := finite(variable):
        return view if view.rank <= rank else None
    smooth = variable.form.kernel.smooth
    if variable.form.numbers > 3 or (variable.m <= rank and not smooth):
        return None
    method, rng = replace(_AUTO, max_rank=rank), np.random.default_rng(seed)
    if not smooth or variable.d > 1:  # a small trial is enough to rule most of these out
        rows = variable.sample(2 * rank, seed)
        if not _from_pool(job, variable, rows, np.ones(len(rows)), method, rng)[0].precise:
            return None
    view = _cholesky(job, variable, method, rng)
    return view if view.precise else None


def _generator(variable: Variable, seed: int, side: int) -> Generator:
    """Draws that differ from table to table, though not with their units.

    A landmark's row stands out in a coarse factor. Two variables whose landmarks fell on the same
    rows more often than by chance, as they might for every table under one seed, would seem
    dependent.
    """
    ranks = variable.block(variable.pool[:64])[:, :4].argsort(axis=0, kind="stable")
    return np.random.default_rng([seed, side, zlib.crc32(ranks.astype(np.uint8).tobytes())])


def _draw(m: int, size: int, rng: Generator) -> Indices:
    return np.arange(m) if size >= m else np.sort(rng.choice(m, size, replace=False))


def _pilot(variable: Variable, size: int = _PILOT) -> Any:
    return variable.block(variable.pool[:: -(-len(variable.pool) // size)])


def _fourier(job: Job, variable: Variable, rank: int, rng: Generator) -> View:
    if not variable.form.kernel.has_fourier_features:
        raise InputError(
            f"Random Fourier features exist for the Gaussian and Laplace kernels, and "
            f"{variable.name} has a {variable.form.kernel.name} kernel. Use Nystrom or Cholesky."
        )
    job.require(8 * rank * (variable.d + STRIDE), f"Rank {rank} on {variable.name}")
    features = maps.Fourier.draw(variable.form, variable.d, rank, rng)
    single = variable.m >= _SINGLE_ROWS
    return View(variable, maps.recentred(features, _pilot(variable)), "random_fourier", single)


def _nystrom(job: Job, variable: Variable, rank: int, rng: Generator) -> View:
    rows = _draw(variable.m, rank, rng)
    view, _ = _from_pool(job, variable, rows, np.ones(len(rows)), specs.Cholesky(1e-15, rank), rng)
    features: Any = view.features
    if view.stored is None:
        pilot = _pilot(variable, 4 * _PILOT if variable.m >= _SINGLE_ROWS else _PILOT)
        values = gram(variable.form, features.points, pilot)
        features = replace(features, offset=values.mean(axis=1))
        explained = np.square(features.whitening @ values).sum() / values.shape[1]
        view = _with_residual(replace(view, features=features), 1 - explained)
    return replace(view, method="nystrom", precise=view.precise and len(rows) == variable.m)


def _with_residual(view: View, residual: float) -> View:
    """A map whose residual is far above single-precision rounding may be summed in it."""
    assert isinstance(view.features, maps.Landmarks)
    large = view.variable.m >= _SINGLE_ROWS and view.variable.form.kernel.bounded
    single = large and view.features.rounding() < residual / 30
    return replace(view, single=bool(single), residual=residual)


def _cholesky(job: Job, variable: Variable, method: specs.Cholesky, rng: Generator) -> View:
    """Pivot on a sample; then, while the rest is explained worse, add the worst rows and repeat."""
    m = variable.m
    # Where pivots' columns are not worked out one by one, the pool's whole Gram matrix is held.
    size = (POOL if m <= POOL else POOL // 2) if variable.form.direct else POOL // 4
    size = max(size, method.max_rank)
    rows = _draw(m, size, rng)
    weights = np.full(len(rows), m / len(rows))
    share, previous = weights[0], math.inf
    for _ in range(_PASSES):
        view, residual = _from_pool(job, variable, rows, weights, method, rng)
        # Rows unlike any in the pool are too few to matter beside a residual this large.
        if len(rows) == m or residual > 1e-3:
            return _with_residual(view, residual)
        found = pivots.find(job, view, rows, residual, int(rng.integers(2**32)))
        left = found.left
        if left <= max(method.tolerance, 2 * residual) or left > previous / 2:
            break
        rows, weights = np.r_[rows, found.rows], np.r_[weights, found.weights.clip(1, share)]
        rows, weights, previous = np.sort(rows), weights[np.argsort(rows)], left
    return replace(_with_residual(view, left), precise=view.precise and left < 1e-12)


def _from_pool(
    job: Job,
    variable: Variable,
    rows: Indices,
    weights: Floats,
    method: specs.Cholesky,
    rng: Generator,
) -> tuple[View, float]:
    """The map whose landmarks are pivots among `rows`, and its residual's share of their trace."""
    form, n, whole = variable.form, len(rows), len(rows) == variable.m
    rank, what = min(method.max_rank, n), f"Rank {min(method.max_rank, n):,} on {variable.name}"
    fixed = 8 * n * (2 * variable.width + (not form.direct) * n * (1 + variable.wide))
    each = 8 * (n + 3 * min(rank, 1024))
    job.require(fixed + each, what)
    affordable = min(rank, (job.budget - fixed) // each)  # often all that the tolerance asks for
    pool = variable.scattered(job, rows)
    with np.errstate(over="ignore"):
        values = diagonal(form, pool)
    trace = float(weights @ values)
    if not math.isfinite(trace):
        raise InputError(f"The kernel overflows on {variable.name}. Try scale='rank'.")
    target = method.tolerance * trace / (1 if whole else 4)
    seed = rng.integers(2**63)
    factor, pivots, lower, residual = pivoted(form, pool, values, weights, target, affordable, seed)
    if len(pivots) == affordable and residual > target:
        job.require(fixed + each * rank, what)
    if residual < -1e-6 * trace or values.min() < 0:
        raise InputError(f"The kernel on {variable.name} is not positive definite.")
    if not len(pivots):  # the kernel is zero, or the tolerance asks for nothing
        factor, pivots, lower = np.zeros((1, n)), np.zeros(1, np.int64), np.full((1, 1), 1e150)
    mean = factor @ weights / weights.sum()
    # Inverting the transpose is a back substitution, whose rows undo `lower` to rounding.
    whitening: Any = lapack.dtrtrs(lower.T, np.eye(len(lower)))[0].T
    features = maps.Landmarks(form, at_hand(job, pool[pivots]), whitening, lower @ mean)
    spread = trace - weights.sum() * (mean @ mean)  # under a wide bandwidth, far below the trace
    precise = residual <= 1e-11 * spread or (len(pivots) == 1 and not np.ptp(factor))
    stored = factor - mean[:, None] if whole else None
    view = View(variable, features, "cholesky", False, bool(precise), stored, rows[pivots])
    return view, residual / (trace or 1.0)
