"""A short cut for a heavy-tailed column, whose Gaussian map needs a high rank for a few far rows.

Near the median every feature is a polynomial of low degree, to rounding. So the rows there are
summed as Chebyshev polynomials, and their moments are turned into the features' afterwards.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from scalehsic.arrays import Floats, Mask
from scalehsic.features.views import View
from scalehsic.kernels import maps

_REACH, _TERMS = 4, 52  # within so many bandwidths of the median, so many terms leave 1e-14
ROUNDING = 1e-13  # the share of a trace that it may get wrong


def applies(views: Sequence[View]) -> bool:
    streamed = all(view.stored is None and not view.variable.wide for view in views)
    return streamed and any(map(_has_tails, views))


def products(direct: Callable[..., Floats], views: Sequence[View], rows: slice) -> Floats:
    """What `direct(views, rows)` gives: the products of the views' completed stack."""
    blocks = [view.variable.block(rows) for view in views]
    near, short = np.ones(rows.stop - rows.start, bool), list(views)
    parts, lengths = [np.eye(view.rank) for view in views], {}
    for k, view in enumerate(views):
        if _has_tails(view):
            kernel: Any = view.variable.form.kernel
            basis = maps.Chebyshev(_REACH * kernel.bandwidth, np.zeros(_TERMS))
            near &= np.abs(blocks[k][:, 0]) <= basis.reach
            short[k], values = replace(view, features=basis), maps.apply(view.features, basis.nodes)
            parts[k], lengths[k] = map(basis.fit, (values, np.square(values).sum(axis=0)))
    expansion = block_diag(*parts, np.eye(len(views) + 1))  # from the short stack to the whole one
    for k, length in lengths.items():
        row, first = expansion[k - len(views) - 1], sum(view.rank for view in short[:k])
        row[:], row[first : first + _TERMS] = 0, length

    def summed(views: Sequence[View], wanted: Mask) -> Floats:
        held = [
            replace(view, variable=view.variable._replace(points=block[wanted], pooled=None))
            for view, block in zip(views, blocks, strict=True)
        ]
        return direct(held, slice(0, int(wanted.sum())))

    total: Floats = expansion @ summed(short, near) @ expansion.T + summed(views, ~near)
    return total


def _has_tails(view: View) -> bool:
    high = isinstance(view.features, maps.Landmarks) and view.rank > 1.25 * _TERMS
    return high and view.variable.smooth_line
