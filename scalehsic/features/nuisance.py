"""What is known to move the data and is of no interest: groups, covariates, trend and seasons.

All of them are taken out of a column or a factor by one least-squares regression, which has a mean
for each group and a slope for each term. Its normal equations add over ranges of rows.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from scalehsic.arrays import Floats, Indices, Mask, cut
from scalehsic.engine.job import Job, State, add
from scalehsic.features.covariates import Basis
from scalehsic.features.neighbours import Neighbours
from scalehsic.features.shapes import tilt
from scalehsic.features.sweeps import IN_ONE_PIECE, READ_ROWS, Sweep
from scalehsic.nulls.seasons import Calendar
from scalehsic.nulls.summary import Cells

_TERM_ROWS = 2**10  # rows whose terms are worked out at once, so that they stay in the cache
_HELD_ROWS = 2**12  # and the most whose terms are kept for several uses
_STORED_TERMS = 2**22  # with at most this many values, the terms are worked out once and stored
_COLLINEAR = 1e-11  # of a term's sum of squares: what is left below this is rounding
_CACHED_AXES = 96  # whose fitted values stay in the cache
_GAP_ENTRIES = 2**21
_FEW_GROUPS = 32  # up to here, a dense product sums groups faster than a sparse one
_CURVED_LAG = 2  # up to this many covariates, `curved_lag` is affordable

Labels = NDArray[np.int32]


@dataclass(frozen=True)
class Equations:
    """The left side of the normal equations."""

    counts: Floats  # of each group's rows
    sums: Floats  # terms × groups
    gram: Floats  # terms × terms

    def __sub__(self, other: "Equations") -> "Equations":
        return Equations(self.counts - other.counts, self.sums - other.sums, self.gram - other.gram)

    @property
    def means(self) -> Floats:
        means: Floats = self.sums / self.counts.clip(1)
        return means

    @property
    def scale(self) -> Floats:
        return np.sqrt(np.diagonal(self.gram) + 1e-300)

    def whitener(self, scale: Floats) -> Floats:
        """Rank × terms: orthonormal combinations of the terms, once centred inside groups."""
        centred = (self.gram - self.means @ self.sums.T) / np.outer(scale, scale)
        spectrum, axes = np.linalg.eigh(centred)
        kept = spectrum > _COLLINEAR
        return np.asarray((axes[:, kept] / np.sqrt(spectrum[kept])).T / scale)


@dataclass(frozen=True)
class Stretch:
    """A nuisance model's inputs on consecutive rows, in memory."""

    model: "Nuisance"
    groups: Labels | None
    cells: Labels | None
    covariates: Floats | None  # rows × covariates, then their lags if the model has those
    times: Indices
    stored_terms: Floats | None

    def __getitem__(self, rows: slice | Indices) -> "Stretch":
        if isinstance(rows, slice) and rows.start == 0 and rows.stop == len(self.times):
            return self
        inputs: list[Any] = [None if a is None else a[rows] for a in list(vars(self).values())[1:]]
        return Stretch(self.model, *inputs)

    def terms(self) -> Iterator[tuple[slice, Floats]]:
        """The regressors as terms × rows, a few rows at a time."""
        if self.stored_terms is not None:
            yield slice(0, len(self.times)), self.stored_terms.T
        elif self.model.basis or self.model.calendar:
            for rows in cut(len(self.times), _TERM_ROWS):
                some = self[rows]
                yield rows, some.orthonormal(some.raw_terms())

    def raw_terms(self) -> Floats:
        """The regressors of all these rows at once, before any rotation."""
        model, terms = self.model, []
        if model.basis is not None and self.covariates is not None:
            now, *earlier = np.hsplit(self.covariates, 1 + model.lags)
            terms.append(model.basis.terms(now, self.groups))
            terms += [model.basis.standardised(z).T for z in earlier]
            if model.curved_lag and now.shape[1] <= _CURVED_LAG:
                terms.append(model.basis.terms(earlier[0], None))
        if model.calendar:
            terms.append(model.calendar.terms(self.times))
        return np.vstack(terms) if terms[1:] else terms[0]

    def orthonormal(self, terms: Floats) -> Floats:
        """Raw terms in the model's own combinations, once it has those. It spoils its argument."""
        if self.model.rotation is None:
            return terms
        whitener, means = self.model.rotation
        terms -= means if self.groups is None else means[:, self.groups]
        return whitener @ terms

    def with_terms(self) -> "Stretch":
        """The same rows, with their regressors worked out once and for all."""
        if self.stored_terms is not None or not self.model.terms or len(self.times) > _HELD_ROWS:
            return self
        return replace(self, stored_terms=self.orthonormal(self.raw_terms()).T)

    def group_sums(self, values: NDArray[Any]) -> Floats:
        """Each row of `values` (anything × rows), summed in each group."""
        return sum_by_label(values, self.groups, self.model.group_count)

    def equations(self) -> Equations:
        counts = self.group_sums(np.ones((1, len(self.times))))[0]
        sums, gram = np.zeros((0, len(counts))), np.zeros((0, 0))
        for rows, terms in self.terms():
            part = self[rows].group_sums(terms), terms @ terms.T
            sums, gram = (sums + part[0], gram + part[1]) if rows.start else part
        return Equations(counts, sums, gram)


@dataclass(frozen=True)
class Nuisance:
    """The model, with its inputs in arrays that workers can read. By default it is only a mean."""

    m: int
    groups: Any = None  # each row's group, numbered from 0
    group_count: int = 1
    covariates: Any = None  # rows × covariates
    basis: Basis | None = None
    calendar: Calendar | None = None
    times: Any = None  # each row's time step, if that is not its number
    lags: int = 0  # earlier rows whose covariates are regressors too
    curved_lag: bool = False  # whether those of the last row enter by curves, and not only a line
    cell_labels: Any = None  # each row's cell, as `nulls.summary` describes them
    # The rest is worked out by `settled`.
    stored_terms: Any = None
    equations: Equations | None = None
    whitener: Floats = field(default_factory=lambda: np.zeros((0, 0)))  # of `equations`
    # From the raw terms, which are far from independent, to terms that are centred in each group
    # and orthonormal. With those, single precision is enough. A tall table goes without, since
    # turning the terms at every sweep would cost more than it saves.
    rotation: tuple[Floats, Floats] | None = None
    known_cells: Cells | None = None
    neighbours: Neighbours | None = None

    @property
    def plain(self) -> bool:
        """Whether the rows are all alike, so that centring is all there is to do."""
        return self.cell_labels is None and not (self.basis or self.calendar)

    @property
    def covariate_count(self) -> int:
        return 0 if self.basis is None else len(self.basis.centre)

    @property
    def cells(self) -> Cells:
        return self.known_cells or Cells(np.array([float(self.m)]), np.array([self.m - 1.0]))

    def at(self, rows: slice) -> Stretch:
        groups, cells, times, terms = (
            None if a is None else a[rows]
            for a in (self.groups, self.cell_labels, self.times, self.stored_terms)
        )
        covariates = None if self.covariates is None else self.covariates[rows]
        if covariates is not None and terms is None and self.lags:
            lags = np.arange(len(covariates)) - np.arange(self.lags + 1)[:, None]
            covariates = np.hstack(covariates[lags.clip(0)])
        times = np.arange(rows.start, rows.stop) if times is None else times
        return Stretch(self, groups, cells, covariates, times, terms)

    def settled(self, job: Job, cells: Labels | None) -> "Nuisance":
        """The model with these cells, and with its equations and degrees of freedom."""
        model = replace(
            self, stored_terms=None, rotation=None, cell_labels=shared(job, "cells", cells)
        )
        if model.plain:
            return model
        blocks, count = cut(self.m, READ_ROWS), 1 if cells is None else count_of(cells)
        model = model._with_equations(job)
        found = job.fold("Counting degrees of freedom", partial(_leverage, model, count), blocks)
        band_rows = min(self.m, READ_ROWS) if self.calendar else 0
        neighbours = _neighbours(model)
        unseen = neighbours.unseen if neighbours else 0.0
        cells_found = Cells(
            found["rows"], found["rows"] - found["leverage"], band_rows, unseen, bool(neighbours)
        )
        return replace(model, known_cells=cells_found, neighbours=neighbours)

    def _with_equations(self, job: Job) -> "Nuisance":
        """The model with its equations; and, if the rows are few, its rotation and its terms."""
        size = len(self.at(slice(0, 1)).raw_terms()) if self.basis or self.calendar else 0
        if stored := 0 < self.m * size <= _STORED_TERMS:
            whole = self.at(slice(0, self.m))
            terms = whole.raw_terms()
            raw = replace(whole, stored_terms=terms.T).equations()
        else:
            blocks = cut(self.m, READ_ROWS)
            raw = Equations(**job.fold("Fitting covariates", partial(_equations, self), blocks))
        whitener = raw.whitener(raw.scale)
        if self.m > READ_ROWS and not stored:
            return replace(self, equations=raw, whitener=whitener)
        unit = np.eye(len(whitener))
        turned = Equations(raw.counts, np.zeros((len(unit), len(raw.counts))), unit)
        model = replace(self, equations=turned, whitener=unit, rotation=(whitener, raw.means))
        if not stored:
            return model
        terms = replace(whole, model=model).orthonormal(terms)
        return replace(model, stored_terms=shared(job, "terms", terms.T))

    @property
    def terms(self) -> int:
        """How many regressors there are beside the groups' means."""
        return len(self.whitener)

    def precision(self, dtype: Any) -> Any:
        """The type in which values of some type can be regressed on the terms."""
        return dtype if self.rotation else np.float64


class Block(NamedTuple):
    """Some axes on consecutive rows, with 0 where their variable is missing."""

    values: NDArray[Any]  # axes × rows
    present: Mask | None  # variables × rows, or None if no value is missing
    stretch: Stretch


class Regression(NamedTuple):
    """The least-squares fit of some axes. Each array has a row for each axis."""

    means: Floats  # by group
    slopes: Floats  # by term
    variation: Floats  # the sum of squares about the mean
    unexplained: Floats  # and about the fit
    tilts: Indices  # the covariate by which the residual is then multiplied, or -1

    def in_gaps(self, whole: Equations) -> Floats:
        """The fit's sum of squares on the rows that a centred axis lacks."""
        of_terms = np.vecdot(self.slopes @ whole.gram + 2 * self.means @ whole.sums.T, self.slopes)
        found: Floats = of_terms + self.means**2 @ whole.counts - self.variation + self.unexplained
        return found

    def subtract(self, block: Block, owner: Indices) -> None:
        """Take the fit out of a block, in place. `owner` gives each axis's variable."""
        values, groups = block.values, block.stretch.groups
        precision = block.stretch.model.precision(values.dtype)
        means = self.means.astype(values.dtype, copy=False)
        values -= means if groups is None else means.take(groups, axis=1)
        for rows, terms in block.stretch.terms():
            terms, slopes = (a.astype(precision, copy=False) for a in (terms, self.slopes))
            for axes in cut(len(values), _CACHED_AXES):
                values[axes, rows] -= slopes[axes] @ terms
        basis, covariates = block.stretch.model.basis, block.stretch.covariates
        if basis is not None and covariates is not None and self.tilts.max(initial=-1) >= 0:
            tilts = tilt(basis.standardised(covariates[:, : len(basis.centre)]))
            for k in range(self.tilts.max() + 1):
                values[self.tilts == k] *= tilts[k]
        if block.present is not None:
            values *= block.present[owner]


Blocks = Callable[[slice], Iterable[Block]]  # of any range of rows


def regress(
    model: Nuisance, blocks: Blocks, owner: Indices, sweep: Sweep = IN_ONE_PIECE
) -> Regression:
    """Fit each axis on the rows that its variable has. `owner` gives each axis's variable."""
    whole = model.equations or Equations(np.array([model.m]), np.zeros((0, 1)), np.zeros((0, 0)))
    total = sweep(partial(_right_side, blocks, len(owner)), model.m)
    sums, products = total["sums"], total["products"][:, : len(whole.gram)]
    squares, gappy = total["squares"], np.flatnonzero(np.any(total.get("gaps", [[]]), axis=1))
    unsolved = np.empty_like(sums), np.empty_like(products), squares.copy(), squares.copy()
    fit = Regression(*unsolved, np.full(len(owner), -1))

    def solve(axes: Mask, equations: Equations, whitener: Floats) -> None:
        means = sums[axes] / equations.counts.clip(1)
        whitened = (products[axes] - means @ equations.sums.T) @ whitener.T
        fit.slopes[axes] = whitened @ whitener
        fit.means[axes] = means - fit.slopes[axes] @ equations.means
        fit.variation[axes] -= sums[axes].sum(axis=1) ** 2 / max(equations.counts.sum(), 1)
        fit.unexplained[axes] -= np.vecdot(means, sums[axes]) + np.vecdot(whitened, whitened)

    if len(gappy) and not len(whole.gram):  # with no terms, the equations are only counts
        counts = (whole.counts - total["gaps"])[owner]
        fit.means[:] = sums / counts.clip(1)
        fit.variation[:] -= sums.sum(axis=1) ** 2 / counts.sum(axis=1).clip(1)
        fit.unexplained[:] -= np.vecdot(fit.means, sums)
        return fit
    solve(~np.isin(owner, gappy), whole, model.whitener)
    # A variable with gaps has equations of its own, and only so many of those are held at once.
    entries = sum(array.size for array in vars(whole).values())
    for some in cut(len(gappy), _GAP_ENTRIES // entries + 1):
        absent = sweep(partial(_absent, blocks, gappy[some]), model.m)
        for k, variable in enumerate(gappy[some]):
            own = whole - Equations(*(absent[f"{name} {k}"] for name in vars(whole)))
            solve(owner == variable, own, own.whitener(whole.scale) if model.terms else own.gram)
    return fit


def _right_side(blocks: Blocks, axes: int, among: slice) -> State:
    """The axes' side of the normal equations, their sums of squares, and the gaps by group."""
    total: State = {}
    for values, present, stretch in blocks(among):
        precision = stretch.model.precision(values.dtype)
        products = [
            values[:, r] @ terms.T.astype(precision, copy=False) for r, terms in stretch.terms()
        ]
        part = {"sums": stretch.group_sums(values), "products": sum(products, np.zeros((axes, 1)))}
        part["squares"] = np.vecdot(values, values).astype(np.float64)
        total = add(
            total, part if present is None else part | {"gaps": stretch.group_sums(~present)}
        )
    return total


def _absent(blocks: Blocks, variables: Indices, among: slice) -> State:
    """The equations of the rows that each of some variables lacks."""
    total: State = {}
    for _, present, stretch in blocks(among):
        if present is not None:
            stretch = stretch.with_terms()
            for k in np.flatnonzero(~present[variables].all(axis=1)):
                found = vars(stretch[np.flatnonzero(~present[variables[k]])].equations())
                total = add(total, {f"{name} {k}": array for name, array in found.items()})
    return total


def sum_by_label(values: NDArray[Any], labels: NDArray[Any] | None, count: int) -> Floats:
    """Each row of `values` (anything × rows), summed over the rows that have each label."""
    if labels is None:
        return np.asarray(values.sum(axis=1, dtype=np.float64, keepdims=True))
    dtype, rows = np.promote_types(values.dtype, np.float32), np.arange(len(labels))
    if count <= _FEW_GROUPS:
        return np.ascontiguousarray(
            values @ np.eye(count, dtype=dtype).take(labels, axis=0), np.float64
        )
    from scipy.sparse import csr_array

    members = csr_array((np.ones(len(rows), dtype), (labels, rows)), (count, len(rows)))
    return np.ascontiguousarray((members @ values.T).T, np.float64)


def count_of(labels: Labels) -> int:
    """How many groups there are in labels that are numbered from 0, and may lie in a store."""
    return 1 + max(int(labels[rows].max()) for rows in cut(labels.shape[0], 16 * READ_ROWS))


def shared(job: Job, name: str, values: NDArray[Any] | None) -> Any:
    """An array with a row for each row of the data, put where every worker can read it."""
    if not isinstance(values, np.ndarray) or job.fits_in_memory(values.nbytes):
        return values
    chunks = min(len(values), READ_ROWS), *values.shape[1:]
    stored = job.array(name, values.shape, values.dtype, chunks)
    stored[:] = values
    return stored


def _neighbours(model: Nuisance) -> Neighbours | None:
    if model.basis is None or model.equations is None:
        return None
    rows = slice(0, min(model.m, Neighbours.ROWS))
    stretch, points = model.at(rows), model.basis.compressed(model.covariates[rows])
    groups = np.zeros(rows.stop, np.int32) if stretch.groups is None else stretch.groups
    terms = np.empty((model.terms, rows.stop), np.float32)
    for some, part in stretch.terms():
        if model.rotation is None:
            part = model.whitener @ (part - model.equations.means[:, groups[some]])
        terms[:, some] = part
    cells = groups if stretch.cells is None else stretch.cells
    return Neighbours.of(points, groups, cells, 1 / model.equations.counts[groups], terms)


def _equations(model: Nuisance, rows: slice) -> State:
    return vars(model.at(rows).equations())


def _leverage(model: Nuisance, count: int, rows: slice) -> State:
    """Each cell's rows, and the degrees of freedom that the regression takes from them."""
    assert model.equations is not None
    stretch = model.at(rows)
    groups = np.zeros(len(stretch.times), np.int32) if stretch.groups is None else stretch.groups
    leverage = 1 / model.equations.counts[groups]
    if model.m > READ_ROWS:  # the terms take so little from so many rows that where does not matter
        leverage += model.terms / model.m
    else:
        for some, terms in stretch.terms():
            leverage[some] += np.einsum("ij,ij->j", terms, terms)
    found = sum_by_label(np.stack([np.ones(len(leverage)), leverage]), stretch.cells, count)
    return {"rows": found[0], "leverage": found[1]}
