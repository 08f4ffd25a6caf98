"""Names for the kinds of array, and ways to cut, sum and turn them."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")
Floats = NDArray[np.float64]
Singles = NDArray[np.float32]
Indices = NDArray[np.int64]
Mask = NDArray[np.bool_]
Codes = NDArray[np.uint16]  # columns' values as small integers, with 0 for a missing one
Groups = NDArray[np.int32] | None  # each row's group, numbered from 0
Rows = slice | Indices  # a run with a start and a stop, or scattered rows in order


def cut(whole: int | slice, step: int) -> list[slice]:
    """Consecutive slices of `step`, the last perhaps shorter, that cover a length or a slice."""
    first, stop = (whole.start, whole.stop) if isinstance(whole, slice) else (0, whole)
    return [slice(start, min(start + step, stop)) for start in range(first, stop, step)]


def pack(costs: NDArray[Any], limit: float) -> list[slice]:
    """Consecutive slices that each cost at most `limit`, or hold a single item."""
    totals, start, found = np.concatenate([[0], np.cumsum(costs)]), 0, []
    while start < len(costs):
        stop = max(start + 1, int(np.searchsorted(totals, totals[start] + limit, "right")) - 1)
        found.append(slice(start, stop))
        start = stop
    return found


def starts_of(lengths: NDArray[Any] | list[int]) -> Indices:
    """Where each of some consecutive runs starts, and last where they all end."""
    starts = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, out=starts[1:])
    return starts


def ranges(starts: Indices, lengths: Indices) -> Indices:
    """The numbers of runs that have those starts and lengths, one run after another."""
    shifts = (starts - starts_of(lengths)[:-1]).repeat(lengths)
    return shifts + np.arange(len(shifts))


def run_sums(rows: NDArray[Any], lengths: NDArray[Any]) -> NDArray[Any]:
    """The sums of consecutive runs of an array's rows. A run may be empty."""
    sums = np.zeros((len(lengths), *rows.shape[1:]), rows.dtype)
    if len(rows):
        sums[lengths > 0] = np.add.reduceat(rows, starts_of(lengths)[:-1][lengths > 0])
    return sums


def singles(values: Any) -> Singles:
    """Values in single precision, which are copied only if they are not in it already."""
    return np.asarray(values, np.float32)


def transposed(block: NDArray[Any], dtype: Any = np.float64) -> NDArray[Any]:
    """A contiguous transpose, made in bands of rows that stay in the cache."""
    out, step = np.empty(block.shape[::-1], dtype), max(64, 2**15 // max(block.shape[1], 1))
    for first in range(0, len(block), step):
        out[:, first : first + step] = block[first : first + step].T
    return out


class Memo:
    """Calls a function of an array once, however many views of the same entries it is given."""

    def __init__(self) -> None:
        self._found: dict[Any, tuple[Any, Any]] = {}

    def __call__(self, function: Callable[..., T], array: NDArray[Any], *more: Any) -> T:
        """Any `more` arguments must follow from the array."""
        key = function, array.ctypes.data, array.shape
        if key not in self._found:  # the array is kept, so that no other takes its address
            self._found[key] = function(array, *more), array
        return cast(T, self._found[key][0])
