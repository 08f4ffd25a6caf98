"""The shapes of one column that the default test sets against the ranks of another.

The kernels of two columns can show any relation, but they spread its evidence over some sixteen
products. A few likely shapes against one line make six to nine, and so show fainter relations.
"""

import math

import numpy as np

from scalehsic.arrays import Floats, Singles, singles

_TILTS = 4  # the first so many covariates may change a slope


def shapes_of(places: Floats, scores: Floats, covariates: int) -> tuple[Floats, int]:
    """The shapes (columns × axes × values), and how many of the first are to be tilted.

    `places` are ranks between 0 and 1, and `scores` their normal quantiles. Without covariates
    there is only a wave of three periods, since the kernel's own axes reach two.
    """
    angles = singles(2 * math.pi * places)  # whose sines take a fifth of the time
    three = [np.cos(3 * angles), np.sin(3 * angles)]
    if not covariates:
        return np.stack(three, axis=1), 0
    # The multipliers leave the shapes nearly equal spreads, from 1.2 for the bowl to 0.8 for the
    # quickest wave. At small p-values, one that is much weaker than the rest would not count.
    tilted = [2.7 * places] * min(covariates, _TILTS)
    bowl = 2 * np.abs(scores)  # against the other column's ranks, it also shows a funnel
    waves = [1.3 * np.cos(2 * angles), 1.3 * np.sin(2 * angles), *(1.1 * wave for wave in three)]
    return np.stack([*tilted, bowl, *waves], axis=1), len(tilted)


def tilt(standardised: Floats) -> Singles:
    """What multiplies the tilted axes (covariates × rows), once they are regressed.

    It is negative below a covariate's median and positive above, so a slope that changes sign
    adds up and does not cancel.
    """
    return np.asarray(2 * np.tanh(singles(standardised[:, :_TILTS].T.clip(-9, 9))))
