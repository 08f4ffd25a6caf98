"""A variable seen through a feature map, and the streams of factor rows that this gives."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scalehsic import specs
from scalehsic.arrays import Floats, Indices, Rows, cut
from scalehsic.engine.job import Job
from scalehsic.features.complete import cells
from scalehsic.features.points import Lazy, part_of
from scalehsic.features.summary import complete
from scalehsic.features.variables import Variable
from scalehsic.kernels import maps
from scalehsic.kernels.gram import Points
from scalehsic.kernels.maps import STRIDE
from scalehsic.kernels.scaling import Scaler
from scalehsic.native.lanes import padded

_SPARE = 8  # numbers that a pass may hold for each row, beside its points


@dataclass(frozen=True)
class FeatureMap:
    """From a variable's raw rows to factor rows. It refers to no data, and can be stored."""

    kernel: specs.AnyKernel
    order: NDArray[np.intp]
    scaler: Scaler
    features: maps.Map

    @property
    def rank(self) -> int:
        return len(self.features.offset)


@dataclass(frozen=True)
class View:
    """A variable and the map fitted to it."""

    variable: Variable
    features: maps.Map
    method: str  # "nystrom", "cholesky", "random_fourier", or "exact" for a finite map
    single: bool = False  # whether the map's own error dwarfs single-precision rounding
    precise: bool = False  # whether it reproduces the kernel to near machine precision
    stored: Floats | None = None  # the factor, rank × m, if it is small and was at hand
    landmarks: Indices | None = None  # their rows
    residual: float = 0.0  # a sample's share of the kernel's trace that the map misses

    @property
    def rank(self) -> int:
        return len(self.features.offset)

    def factor(self, rows: Rows) -> Floats:
        """Roughly centred factor rows, transposed: rank × rows."""
        if self.stored is not None:
            return self.stored[:, rows]
        return maps.apply(self.features, self.variable.block(rows))

    def along(self, axes: Floats, rows: Rows) -> Floats:
        """`factor(rows).T @ axes`, without holding the factor."""
        if self.stored is not None:
            return self.stored[:, rows].T @ axes
        return maps.along(self.features, axes, self.variable.block(rows))


def stacks(
    views: Sequence[View], rows: Rows, dtype: Any = np.float64
) -> Iterator[tuple[Rows, NDArray[Any]]]:
    """Each stride of `rows`, with the views' factors stacked as `features.summary` wants them.

    The stack's memory is used again for the next stride.
    """
    count, ranks = Lazy(views[0].variable.points, rows).shape[0], tuple(v.rank for v in views)
    blocks: list[Points] = [v.variable.block(rows) if v.stored is None else None for v in views]
    for start in range(0, count, STRIDE):
        stride, n = slice(start, start + STRIDE), min(STRIDE, count - start)
        if start == 0 or n < STRIDE:
            stack = padded(sum(ranks) + len(views) + 1, n, dtype)
        top, these = 0, part_of(rows, stride)
        for view, block in zip(views, blocks, strict=True):
            if view.stored is None:
                view.features.fill(block[stride], stack[top : top + view.rank])
            else:
                stack[top : top + view.rank, :n] = view.stored[:, these]
            top += view.rank
        complete(stack[:, :n], ranks)
        yield these, stack[:, :n]


def working_memory(views: Sequence[View], copies: int = 1) -> int:
    """Bytes for one stride's points and stack, and for `copies` sets of moments in flight."""
    rank, width = sum(v.rank for v in views), sum(v.variable.width for v in views)
    return 8 * (2 * STRIDE * (rank + width) + (2 + copies) * rank**2)


def flops(views: Sequence[View]) -> float:
    """The cost of a row in a pass over the views."""
    mapping = sum(v.rank * (v.rank + 2 * v.variable.d + 60) for v in views if v.stored is None)
    return float(mapping + sum(v.rank for v in views) ** 2 + 500)


def row_blocks(job: Job, variables: Sequence[Variable], cost: float) -> list[slice]:
    """Blocks of whole strides: half a second's work at `cost` flops a row, or a few chunks."""
    m, width = variables[0].m, sum(variable.width for variable in variables)
    wanted = max(2e10 / cost, 4 * max(variable.chunk_rows for variable in variables))
    step = max(1, int(min(wanted, cells(job) / (width + _SPARE))) // STRIDE) * STRIDE
    return cut(m, step)
