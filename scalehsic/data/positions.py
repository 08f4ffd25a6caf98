"""Positions along one axis: a range while they are consecutive, else an array."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scalehsic.arrays import Mask

Index = range | NDArray[np.intp]
Key = slice | range | NDArray[np.integer] | Mask | Sequence[int]

ALL = slice(None)


def as_indexer(index: Index) -> slice | NDArray[np.intp]:
    """The positions in the form that NumPy takes fastest. A slice makes no copy."""
    return slice(index.start, index.stop) if isinstance(index, range) else index


def narrow(index: Index, key: Key | None) -> Index:
    """The part of `index` that `key` picks. It is a range only if it is consecutive."""
    if key is None or key is ALL:
        return index
    if isinstance(key, slice):
        part = index[key]
        return np.array(part, np.intp) if isinstance(part, range) and part.step != 1 else part
    picks = np.asarray(key)
    picks = np.flatnonzero(picks) if picks.dtype == bool else picks.astype(np.intp, copy=False)
    if not isinstance(index, range):
        return index[picks]
    if len(picks) and picks[-1] - picks[0] == len(picks) - 1 and (np.diff(picks) == 1).all():
        return index[picks[0] : picks[-1] + 1]
    return picks + index.start


def overlaps(edges: Sequence[int], span: slice) -> Iterator[tuple[int, slice]]:
    """For parts that start and end at `edges`, each that `span` touches, and its own slice."""
    start, stop, _ = span.indices(edges[-1])
    for k in range(bisect_right(edges, start) - 1, bisect_left(edges, stop)):
        yield k, slice(max(start, edges[k]) - edges[k], min(stop, edges[k + 1]) - edges[k])


def runs(index: Index, step: int) -> Iterator[tuple[slice, Any, Any]]:
    """Cut `index` at multiples of `step`.

    For each piece, this yields the slice to fetch, the positions to pick from that slice, and
    their places in `index`.
    """
    if not len(index):
        return
    if isinstance(index, range):
        for edge in range(index.start - index.start % step, index.stop, step):
            low, high = max(edge, index.start), min(edge + step, index.stop)
            yield slice(low, high), ALL, slice(low - index.start, high - index.start)
        return
    order = np.argsort(index, kind="stable")
    for places in np.split(order, np.flatnonzero(np.diff(index[order] // step)) + 1):
        low, high = int(index[places[0]]), int(index[places[-1]]) + 1
        yield slice(low, high), index[places] - low, places
