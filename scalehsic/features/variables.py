"""From sources to variables: complete rows, scaled, with a kernel whose bandwidth is a number."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from scalehsic import specs
from scalehsic.arrays import Floats, Indices, Rows
from scalehsic.data.source import Source
from scalehsic.engine.job import Job
from scalehsic.errors import InputError
from scalehsic.features.complete import Kept, complete_rows
from scalehsic.features.points import Lazy, Scaled, scaled
from scalehsic.features.scales import fit_scale
from scalehsic.features.sweeps import read_scattered
from scalehsic.kernels.gram import PANEL, Form, Points, median_distance
from scalehsic.kernels.median import median_gap
from scalehsic.kernels.scaling import Scaler, is_multiscale, resolve_scale, sample_rows

POOL = 8192  # rows in the sample from which bandwidths, pivots and pilot values come
_MEDIAN_ROWS = 1000
_ALL = slice(None)
_DEFAULT = specs.Gaussian(scale=resolve_scale(specs.Gaussian()))


class Variable(NamedTuple):
    """One side of a comparison, ready for kernels. Its rows are the complete ones, from 0."""

    name: str
    levels: tuple[int, ...]  # of each column, if all are categories
    form: Form
    scaler: Scaler
    order: NDArray[np.intp]  # the source's columns, numbers first
    points: Any  # m × d, indexed by (rows, columns): an array, or a table that is read on demand
    pool: Indices  # a sorted sample of rows, the same for all of a job's variables
    pooled: Floats | None  # their points, where fetching them again would cost a pass
    kept: Kept | None
    chunk_rows: int

    @property
    def m(self) -> int:
        return int(self.points.shape[0])

    @property
    def d(self) -> int:
        return int(self.points.shape[1])

    @property
    def wide(self) -> bool:
        """Whether rows are too long to hold, and so are read by panels."""
        held = isinstance(self.points, np.ndarray)
        return self.d > PANEL and not held and not isinstance(self.form.kernel, specs.Kernel)

    @property
    def smooth_line(self) -> bool:
        """Whether it is a single column under a Gaussian kernel, centred on its median."""
        kernel = self.form.kernel
        return self.d == 1 and isinstance(kernel, specs.Gaussian) and kernel.scale != "rank"

    @property
    def width(self) -> int:
        """The columns held at once."""
        return PANEL + self.d - self.form.numbers if self.wide else self.d

    def block(self, rows: Rows) -> Points:
        """The points of a run of rows, or of sorted scattered rows."""
        if self.pooled is not None and not isinstance(rows, slice):
            places = np.searchsorted(self.pool, rows).clip(max=len(self.pool) - 1)
            if np.array_equal(self.pool[places], rows):
                return self.pooled[places]
        return Lazy(self.points, rows) if self.wide else self.points[rows, _ALL]

    def scattered(self, job: Job, rows: Indices) -> Points:
        """`block` of sorted scattered rows, which workers read if they lie in a tall store."""
        if self.wide or isinstance(self.points, np.ndarray):
            return self.block(rows)
        return read_scattered(job, self.block, rows, self.m)

    def sample(self, size: int, seed: int) -> Indices:
        """At most `size` rows of the pool, in order."""
        pool = self.pool
        return pool if len(pool) <= size else pool[sample_rows(len(pool), size, seed)]

    def with_bandwidth(self, bandwidth: float) -> "Variable":
        kernel: Any = self.form.kernel
        return self._replace(form=Form(type(kernel)(bandwidth, kernel.scale), self.form.numbers))

    def narrowed(self, asked: Any, multiplier: float) -> "Variable":
        """At a multiple of its bandwidth, if the kernel that was `asked` for is "multiscale"."""
        kernel = self.form.kernel
        if not (is_multiscale(asked) and isinstance(kernel, specs.Gaussian)):
            return self
        return self.with_bandwidth(float(kernel.bandwidth) * multiplier)


def one_each(value: Any, count: int, what: str) -> list[Any]:
    """An argument that is given once for all variables, or once for each."""
    if not isinstance(value, list | tuple):
        return [value] * count
    if len(value) != count:
        raise InputError(
            f"Give one {what} for all {count} variables or one each, not {len(value)}."
        )
    return list(value)


def prepare(
    job: Job,
    sources: Sequence[Source],
    kernel: Any,
    seed: int,
    least: int = 4,
    fitted: Sequence[Any] | None = None,
) -> list[Variable]:
    """Fit each source's scale and bandwidth on the rows that all have, of which `least` must exist.

    `kernel` is a task's argument, and "multiscale" is fitted as "median". With `fitted`, nothing
    is: each source takes the kernel and scaler of its `FeatureMap`.
    """
    kernels = [f.kernel for f in fitted] if fitted else one_each(kernel, len(sources), "kernel")
    orders = [source.categorical.argsort(kind="stable") for source in sources]
    sources = [
        source.select(columns=order) if source.table.levels else source
        for source, order in zip(sources, orders, strict=True)
    ]
    tables, kept = complete_rows(job, sources, least)
    m = tables[0].shape[0]
    # Smaller samples are the first rows of this draw, so that one read can serve them all.
    draw = np.random.default_rng(seed).choice(m, min(m, 2**16), False) if m > POOL else np.arange(m)
    pool, variables = np.sort(draw[:POOL]) if m > POOL else draw, []
    for k, (source, table) in enumerate(zip(sources, tables, strict=True)):
        form, d, sample = _form(source, kernels[k]), source.shape[1], None
        everything = m <= POOL or (m <= 2**17 and m * d <= 2**23)
        rows: Any = slice(0, m) if everything else np.sort(draw[: max(POOL, 2**17 // d)])
        if fitted:
            scaler, points = fitted[k].scaler, scaled(table, fitted[k].scaler)
        else:
            if isinstance(table, np.ndarray):
                sample = table[rows]
            elif d <= (16 if everything else 64):  # each later sample would decode the whole store
                sample = read_scattered(job, table.__getitem__, rows, m)
            scaler, points = fit_scale(job, source.name, form, table, rows, sample)
        pooled = None
        if sample is not None and isinstance(points, Scaled):
            pooled = scaler.apply(sample[pool if everything else np.searchsorted(rows, pool)])
        chunks = 1 if isinstance(table, np.ndarray) or source.in_memory else table.source.chunks[0]
        parts = form, scaler, orders[k], points, pool, pooled, kept, chunks
        variable = Variable(source.name, _levels(source), *parts)
        if isinstance(getattr(form.kernel, "bandwidth", None), str):
            if form.numbers == 1 and sample is not None:
                column = (points[rows, _ALL] if pooled is None else scaler.apply(sample))[:, 0]
                bandwidth = median_gap(np.sort(column))
            else:
                bandwidth = _median_distance(variable, seed)
            variable = variable.with_bandwidth(bandwidth)
        variables.append(variable)
    return variables


def _form(source: Source, kernel: Any) -> Form:
    numbers = source.shape[1] - int(np.count_nonzero(source.categorical))
    if not numbers or isinstance(kernel, specs.Delta):
        return Form(specs.Delta(), source.shape[1])
    kernel = kernel or _DEFAULT
    return Form(kernel if kernel.scale else replace(kernel, scale=resolve_scale(kernel)), numbers)


def _levels(source: Source) -> tuple[int, ...]:
    few = source.table.levels and source.shape[1] <= PANEL and source.categorical.all()
    return tuple(len(source.levels(j)) for j in range(source.shape[1] if few else 0))


def _median_distance(variable: Variable, seed: int) -> float:
    """The median non-zero distance in a sample of rows. A constant variable gets 1."""
    # Distances in many dimensions are all much alike, so fewer rows place the median as well.
    many = variable.form.numbers > 64 and variable.m > _MEDIAN_ROWS
    first, pool = variable.sample(_MEDIAN_ROWS // 2 if many else _MEDIAN_ROWS, seed), variable.pool
    # If the sample is all one point, the rest of the pool may not be.
    rest = (pool[i : i + _MEDIAN_ROWS] for i in range(0, len(pool), _MEDIAN_ROWS - 1))
    for rows in chain([first], rest):
        if median := median_distance(variable.block(rows), variable.form.numbers):
            return median
    return 1.0
