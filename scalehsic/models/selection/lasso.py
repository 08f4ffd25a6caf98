"""The non-negative lasso path by least angle regression, on a Gram matrix fetched by column."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from scalehsic.arrays import Floats

_SPANNED = 1e-4  # a feature with less than this outside the active ones' span adds nothing
_COPY = 0.8  # the lasso would split a weight between features this alike, and list both


class Knot(NamedTuple):
    penalty: float
    weights: dict[int, float]


def lasso_path(relevance: Floats, column: Callable[[int, Floats], Floats], k: int) -> list[Knot]:
    """Minimise wᵀGw/2 − relevance·w + λΣw over w ≥ 0, as λ falls, until a (k + 1)th would enter.

    A near-copy of a feature that has entered may not. `column(j, promise)` gives G[:, j].
    Features with the most `promise` are likely to be wanted next.
    """
    left = relevance.copy()  # what the fit leaves of each relevance
    penalty = float(relevance.max())
    active: list[int] = []
    columns: list[Floats] = []
    weights: Floats = np.zeros(0)
    gram = np.zeros((0, 0))
    knots, barred = [Knot(penalty, {})], np.zeros(len(left), bool)
    entering, leaving = int(left.argmax()), -1
    while penalty > 0 and len(knots) < 20 * k + 100:
        if entering >= 0:
            new = column(entering, np.where(barred, -np.inf, left))
            barred[entering] = True
            shared = new[active].astype(np.float64)
            if new[entering] - shared @ np.linalg.solve(gram, shared) > _SPANNED:
                if len(active) == k:
                    break
                barred |= new > _COPY
                active, columns, weights = [*active, entering], [*columns, new], np.r_[weights, 0.0]
        gram = np.array([each[active] for each in columns], np.float64)
        direction = np.linalg.solve(gram, np.ones(len(active)))
        fall = sum(
            (d * each.astype(float) for d, each in zip(direction, columns, strict=True)), 0 * left
        )
        # A feature enters when the penalty falls to what is left of its relevance.
        gaining = ~barred & (fall < 1 - 1e-6) & (np.arange(len(left)) != leaving)
        entries = np.full(len(left), np.inf)
        entries[gaining] = ((penalty - left[gaining]) / (1 - fall[gaining])).clip(0)
        exits = np.full(len(active), np.inf)
        exits[direction < 0] = -weights[direction < 0] / direction[direction < 0]
        step = min(entries.min(), exits.min(), penalty)
        weights, left, penalty = weights + step * direction, left - step * fall, penalty - step
        entering, leaving = int(entries.argmin()), -1
        if step == exits.min():
            place, entering = int(exits.argmin()), -1
            leaving, weights = active.pop(place), np.delete(weights, place)
            barred[leaving] = False
            del columns[place]
        knots.append(Knot(penalty, dict(zip(active, weights.tolist(), strict=True))))
    return knots
