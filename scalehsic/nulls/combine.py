"""One p-value from several dependent ones."""

import math
from typing import Any

import numpy as np

from scalehsic.arrays import Floats


def log_combined(log_p: Floats) -> Any:
    """The harmonic mean along axis 0, in logarithms, with a second-order correction.

    In the tail the harmonic mean h is a p-value whether the tests are independent, identical or in
    between (Wilson 2019). Near 0.05 it is too small by about h² log(1/h), which is added.
    """
    least = log_p.min(axis=0)
    log_h = least - np.log(np.exp(least - log_p).sum(axis=0)) + math.log(len(log_p))
    return np.minimum(log_h + np.log1p(-log_h * np.exp(log_h)), 0.0)
