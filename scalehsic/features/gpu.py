"""A block of rows through feature maps, and into their moments, on a GPU."""

import math
from collections.abc import Sequence
from typing import Any

import cupy as cp
import numpy as np
from numpy.typing import NDArray

from scalehsic.arrays import Floats
from scalehsic.kernels import gpu as tiles
from scalehsic.kernels import maps
from scalehsic.kernels.gram import Points
from scalehsic.native.cuda import own_stream


def products(
    features: Sequence[maps.Map],
    blocks: Sequence[Points],
    folds: NDArray[np.integer],
    count: int,
    budget: int,
) -> Floats:
    """SSᵀ for each of `count` folds, S being the stack that `features.summary` describes."""
    size = sum(len(f.offset) + 1 for f in features) + 1
    step = max(128, budget // (40 * (size + sum(block.shape[1] for block in blocks))))
    with own_stream():
        total = cp.zeros((count, size, size))
        for start in range(0, len(folds), step):
            rows = slice(start, start + step)
            factors = [_factor(f, block[rows]) for f, block in zip(features, blocks, strict=True)]
            lengths = [(factor * factor).sum(axis=0) for factor in factors]
            stack = cp.vstack([*factors, *lengths, cp.ones_like(lengths[0])])
            for fold in range(count):
                part = stack if count == 1 else stack[:, np.flatnonzero(folds[rows] == fold)]
                total[fold] += part @ part.T
        found: Floats = total.get()
        return found


def _factor(features: maps.Map, points: Points) -> Any:
    if isinstance(features, maps.Landmarks):
        sides = (tiles.upload(features.form, p) for p in (features.points, points))
        values = tiles.gram(features.form, next(sides), next(sides), features.offset)
        return cp.asarray(features.whitening) @ values
    if isinstance(features, maps.Fourier):
        angles = cp.asarray(2 * math.pi * features.frequencies) @ cp.asarray(points[:, :]).T
        waves = cp.vstack([cp.cos(angles), cp.sin(angles)]) / math.sqrt(len(angles))
        return waves - cp.asarray(features.offset)[:, None]
    return cp.asarray(maps.apply(features, points))  # a finite map is a copy, not arithmetic
