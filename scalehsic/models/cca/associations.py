"""How each column of a variable goes with a model's scores."""

from functools import partial

import numpy as np

from scalehsic.arrays import Floats, Indices
from scalehsic.engine.job import Job, State
from scalehsic.features.variables import Variable
from scalehsic.kernels.gram import panels

ROWS = 4096  # in the sample that they are measured on, which places a correlation within 0.03
_BINS, _BIN_ROWS = 16, 8  # the most quantile bins for a column, and the fewest rows in each


def associations(job: Job, variable: Variable, rows: Indices, scores: Floats) -> Floats:
    """Pearson's correlation and the correlation ratio, 2 × columns × components.

    `scores` is rows × components, for the given rows of the variable.

    The ratio is the root of the share of a score's variance that the column's quantile bins, or its
    levels, explain beyond chance. It sees curves, which Pearson's correlation does not.
    """
    scores = scores - scores.mean(axis=0)
    lengths = np.linalg.norm(scores, axis=0)
    scores /= np.where(lengths > 0, lengths, 1)
    task = partial(_panel, variable, rows, scores)
    parts = job.collect(f"Interpreting {variable.name}", task, panels(variable.d))
    found = np.concatenate([part["found"] for part in parts], axis=1)
    return found[:, np.argsort(variable.order)]


def _panel(variable: Variable, rows: Indices, scores: Floats, columns: slice) -> State:
    block, n = np.array(variable.block(rows)[:, columns].T, order="C"), len(rows)
    numbers = min(max(variable.form.numbers - columns.start, 0), len(block))
    bins = min(_BINS, max(2, n // _BIN_ROWS))
    cuts = np.sort(block[:numbers])[:, np.arange(1, bins) * n // bins]
    found = np.full((2, len(block), scores.shape[1]), np.nan)
    centred = block[:numbers] - block[:numbers].mean(axis=1, keepdims=True)
    lengths = np.linalg.norm(centred, axis=1, keepdims=True)
    found[0, :numbers] = centred @ scores / np.where(lengths > 0, lengths, 1)

    codes = np.zeros(block.shape, np.intp)
    for cut in cuts.T:
        codes[:numbers] += block[:numbers] > cut[:, None]
    # A column whose top value fills the upper bins still has to be told from the rest.
    tops = block[:numbers] == cuts[:, -1:]
    codes[:numbers][tops & (tops.sum(axis=1, keepdims=True) > n // bins)] = bins
    for j in range(numbers, len(block)):
        codes[j] = np.unique(block[j], return_inverse=True)[1]
    sizes = codes.max(axis=1) + 1
    starts = np.cumsum(sizes) - sizes
    codes = (codes + starts[:, None]).ravel()
    counts = np.bincount(codes)
    used = np.add.reduceat(counts > 0, starts)
    for component, score in enumerate(scores.T):
        sums = np.bincount(codes, np.tile(score, len(block)))
        explained = np.add.reduceat(sums**2 / counts.clip(1), starts)
        adjusted = (explained * (n - 1) - (used - 1)) / (n - used).clip(1)
        found[1, :, component] = np.sqrt(adjusted.clip(0, 1))
    return {"found": found}
