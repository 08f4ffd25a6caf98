"""A set of columns as one variable of a screen, such as a pathway's genes or a position in space.

A set's features are worked out once, and each is stored as a coded column of 255 levels. From
there on a set is like any other variable, and a pair costs only its products.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from scalehsic import specs
from scalehsic.arrays import Codes, Floats, Indices, cut
from scalehsic.data.source import Source
from scalehsic.engine.job import Job
from scalehsic.errors import InputError, unknown
from scalehsic.features import fitting
from scalehsic.features.mapped import AXES, SKETCH, Mapped, dominant_point
from scalehsic.features.tables import RIDGE, ColumnTables, KernelAxes
from scalehsic.features.variables import POOL, prepare
from scalehsic.kernels.scaling import resolve_scale
from scalehsic.nulls.invariants import MIN_ROWS

LEVELS = 255  # rounding to these adds about 1e-4 of an axis's variance as white noise
POSITION = 3  # a set of up to so many numbers may be a position, and is searched for fine patterns
_LINEAR_AXES, _COARSE_WAVES, _FINE_WAVES, _ROWS_A_WAVE = 200, 80, 768, 5
_RUN = 4096  # rows whose features are held at once


class Grouping(NamedTuple):
    """The variables that a table's columns make: those that stand alone, and then the sets."""

    names: Sequence[str]
    heads: Indices  # each variable's column, or a set's first
    members: dict[int, Indices]  # the columns of each variable that is a set

    def columns(self, variable: int) -> Indices:
        return self.members.get(variable, self.heads[variable : variable + 1])


def group(sources: Sequence[Source], sets: Mapping[Any, Sequence[Any]] | None) -> list[Grouping]:
    """Each table's variables. A set belongs to the last table that has all its columns."""
    if sets is None:
        return [Grouping(s.columns, np.arange(s.shape[1]), {}) for s in sources]
    if not sets:
        raise InputError("sets is empty. Give a mapping from each set's name to its columns.")
    places = [{name: j for j, name in enumerate(source.columns)} for source in sources]
    found: list[dict[str, Indices]] = [{} for _ in sources]
    for name, columns in sets.items():
        wanted = list(dict.fromkeys(map(str, columns)))
        if not wanted:
            raise InputError(f"The set {name!r} names no columns. List them, or leave it out.")
        side = max(range(len(sources)), key=lambda k: (sum(c in places[k] for c in wanted), k))
        for column in (column for column in wanted if column not in places[side]):
            where = f"The set {name!r} cannot be made: {sources[side].name}"
            raise unknown(where, "column", column, places[side])
        found[side][str(name)] = np.array([places[side][column] for column in wanted])
    return [_grouping(source, named) for source, named in zip(sources, found, strict=True)]


def _grouping(source: Source, sets: dict[str, Indices]) -> Grouping:
    alone = np.setdiff1d(np.arange(source.shape[1]), [j for each in sets.values() for j in each])
    names = list(source.select(columns=alone).columns)
    for name in sets.keys() & names:
        raise InputError(f"The set {name!r} has the name of a column of {source.name}. Rename it.")
    members = {k: each for k, each in enumerate(sets.values(), len(alone)) if len(each) > 1}
    heads = np.array([*alone, *(each[0] for each in sets.values())], np.int64)
    return Grouping([*names, *sets], heads, members)


def most_axes(width: int, m: int, multipliers: Sequence[float] | None) -> int:
    """A bound on the axes of a set of so many columns."""
    if multipliers is not None:
        return AXES * len(multipliers)
    return AXES + min(width, _LINEAR_AXES) + (_COARSE_WAVES + _fine_count(m)) * (width <= POSITION)


def _fine_count(m: int) -> int:
    return min(_FINE_WAVES, m // _ROWS_A_WAVE) * (m > _ROWS_A_WAVE * _COARSE_WAVES)


@dataclass(frozen=True)
class SetMap:
    """A set's features, in the parts of `nulls.mixture`.

    Under the default test they are the Gaussian kernel's leading axes, the principal components of
    the ranks, and for a position cosines up to a coarse and to a fine frequency.
    """

    kernels: list[Mapped]  # one for each bandwidth
    named: bool
    components: Floats  # columns × axes
    frequencies: Indices  # waves × columns, the slowest first
    low: Floats  # each axis's least value in a sample, and the step between its levels
    step: Floats

    @classmethod
    def of(
        cls, job: Job, source: Source, kernel: Any, multipliers: Sequence[float] | None, seed: int
    ) -> "SetMap":
        """Raises InputError if too few rows have all the columns."""
        if not isinstance(kernel, specs.Delta):
            kernel = replace(kernel, scale=resolve_scale(kernel, "rank"))
        (variable,) = prepare(job, [source], [kernel], seed, MIN_ROWS)
        views = [
            fitting.fit(job, variable.narrowed(kernel, k), SKETCH, seed) for k in multipliers or [1]
        ]
        kernels = [Mapped.of(view, dominant_point(variable), None) for view in views]
        numbers = 0 if multipliers or source.categorical.all() else variable.form.numbers
        components, frequencies = np.zeros((numbers, 0)), np.zeros((0, numbers), np.int64)
        if numbers:
            sample = variable.block(variable.sample(max(256, 2**22 // variable.d), seed))
            ranks = sample[:, :numbers] - sample[:, :numbers].mean(axis=0)
            _, sizes, axes = np.linalg.svd(ranks, full_matrices=False)
            components = axes[sizes > 1e-6 * sizes[0]][:_LINEAR_AXES].T
        if 1 < numbers == variable.d <= POSITION:
            frequencies = _frequencies(numbers, min(variable.m // _ROWS_A_WAVE, _FINE_WAVES))
        found = cls(kernels, multipliers is not None, components, frequencies, *np.zeros((2, 0)))
        runs = cut(len(rows := variable.sample(POOL, seed)), _RUN)
        ends = [(v.min(axis=1), v.max(axis=1)) for v in (found._values(rows[run]) for run in runs)]
        low, high = np.min(ends, axis=(0, 1)), np.max(ends, axis=(0, 1))
        return replace(found, low=low, step=(high - low + 1e-30) / (LEVELS - 1))

    @property
    def rank(self) -> list[int]:
        """The axes in each part."""
        first, *finer = (len(each.origin) for each in self.kernels)
        if self.named:
            return [first, 0, *finer]
        waves = len(self.frequencies)
        fine = waves * (waves > _COARSE_WAVES)
        return [first, self.components.shape[1], 0, min(waves, _COARSE_WAVES), fine]

    def tables(self) -> ColumnTables:
        """What the codes of each axis stand for. The set's own code says if a row is unusual."""
        first, rank = self.kernels[0], self.rank
        levels = self.low[:, None] + self.step[:, None] * np.arange(LEVELS)
        levels -= levels.mean(axis=1, keepdims=True)
        kernel, *parts = np.split(levels[None], np.cumsum(rank)[:-1], axis=1)
        emphasis = np.ones(rank[0]) if self.named else first.spectrum + RIDGE
        bandwidth = getattr(first.view.variable.form.kernel, "bandwidth", math.nan)
        facts = emphasis[None], np.array([first.unit]), np.array([bandwidth])
        axes = KernelAxes(kernel / np.sqrt(emphasis)[:, None], np.array(rank[:1]), *facts)
        unusual = (np.arange(LEVELS)[None] == 1) * float(first.dominant is not None)
        return ColumnTables(axes, parts, np.array(rank[1:])[:, None], unusual, 0 * unusual)

    def encode(self, rows: slice, own: Codes, axes: Codes) -> None:
        """Write the set's own code on some rows, and the codes of its axes (× those rows)."""
        variable, dominant = self.kernels[0].view.variable, self.kernels[0].dominant
        present, among = variable.kept.within(rows) if variable.kept else (None, rows)
        places = np.arange(len(own)) if present is None else np.flatnonzero(present)
        own[:] = 0
        for run in cut(len(places), _RUN):
            some = slice(among.start + run.start, among.start + run.stop)
            levels = (self._values(some) - self.low[:, None]) / self.step[:, None]
            axes[:, places[run]] = np.rint(levels).clip(0, LEVELS - 1) + 1
            unusual = dominant is not None and (variable.block(some) != dominant).any(axis=1)
            own[places[run]] = 1 + unusual

    def _values(self, rows: slice | Indices) -> Floats:
        """Axes × some of the rows that have all the columns."""
        parts = [each.view.along(each.axes, rows).T for each in self.kernels]
        if len(self.components):
            ranks = self.kernels[0].view.variable.block(rows)[:, : len(self.components)]
            parts.append((ranks @ self.components).T)
        if len(self.frequencies):
            angles = math.pi * np.arange(self.frequencies.max() + 1)[:, None, None] * ranks.T
            waves = np.cos(angles)[self.frequencies, np.arange(ranks.shape[1])].prod(axis=1)
            waves *= np.sqrt(2.0 ** np.count_nonzero(self.frequencies, axis=1))[:, None]
            parts += [waves[: self.rank[-2]], waves[: self.rank[-1]]]
        return np.vstack(parts)


def _frequencies(dimensions: int, count: int) -> Indices:
    """The half periods along each dimension of the slowest `count` products of cosines."""
    reach = math.ceil(1.5 * (count + 1) ** (1 / dimensions))
    every = np.array(list(product(range(reach), repeat=dimensions)))
    return every[np.argsort(np.square(every).sum(axis=1), kind="stable")[1 : count + 1]]
