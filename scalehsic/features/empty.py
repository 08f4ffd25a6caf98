"""Columns with no value at all, such as the land cells of a sea surface field."""

import numpy as np
from numpy.typing import NDArray

from scalehsic.data.source import PIECE, Source


def filled_columns(source: Source) -> NDArray[np.intp]:
    """The columns that have a value in some row; or every column, if none has."""
    (m, d), start = source.shape, 1
    empty = np.isnan(source.read(slice(0, 1))).nonzero()[1]
    while len(empty) and start < m:  # most that lack the first row's value are soon ruled out
        step = max(1, 4 * PIECE // len(empty))
        empty = empty[np.isnan(source.read(slice(start, start + step), empty)).all(axis=0)]
        start += step
    return np.delete(np.arange(d), empty) if 0 < len(empty) < d else np.arange(d)
