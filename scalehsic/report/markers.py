"""Which class a number marks, and which way."""

from collections.abc import Sequence

import numpy as np

from scalehsic.arrays import Floats


def marker(values: Floats, codes: Floats, levels: Sequence[str]) -> str:
    """Such as "high in AML": the class whose mean rank is furthest from the others', if any is."""
    known = ~np.isnan(values + codes)
    values, classes = values[known], codes[known].astype(int)
    ordered = np.sort(values)
    ranks = ordered.searchsorted(values) + ordered.searchsorted(values, "right") - len(values)
    sizes = np.bincount(classes, minlength=2)
    spread = np.sqrt(
        sizes * (1 - sizes / max(len(values), 1)) * (ranks @ ranks) / max(len(values), 1)
    )
    z = np.bincount(classes, ranks, 2) / (spread + 1e-300)
    best = int((np.abs(z) + 1e-6 * z).argmax())  # of two classes, the one that it is high in
    return f"{'high' if z[best] > 0 else 'low'} in {levels[best]}" if abs(z[best]) > 2 else ""
