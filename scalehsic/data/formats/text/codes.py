"""Numbers such as -9999 that a text file has in place of missing values."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from scalehsic.arrays import Floats, Indices, Mask
from scalehsic.data.formats.columnar import ColumnInfo
from scalehsic.data.readers import Corrected

_NINES = (99, 99.9, 99.99, 999, 999.9, 999.99, 9999, 9999.9, 9999.99, 99999, 999999)
_NEVER_DATA = (*(-code for code in _NINES), -999.25, -32767, -32768, 1e20, -1e20, 1e30, -1e30)
_MAY_BE_DATA = _NINES[3:]  # 999 is also a price, and 9999 a value that was capped
CODES = np.array([*_NEVER_DATA, *_MAY_BE_DATA])

# A code is far from a column's other values if it lies beyond them by this share of their range.
# -99.9 is then still far from temperatures of -60 to 50, and 999 is not from prices up to 800.
_FAR = 0.25


class MissingCodes:
    """Counts the codes in each column, block by block, beside the range of its other values."""

    def __init__(self, width: int) -> None:
        self.least, self.most = np.full((2, width), np.nan)
        self.counts = np.zeros((len(CODES), width), np.int64)

    def count(self, block: Floats) -> None:
        least, most = (f.reduce(block, axis=0, initial=np.nan) for f in (np.fmin, np.fmax))
        # A code that is not a column's least or greatest value here cannot be far from the others.
        coded = np.flatnonzero(np.isin(least, CODES) | np.isin(most, CODES))
        if len(coded):
            others = block[:, coded]
            for k in np.flatnonzero(np.isin(CODES, others[abs(others) >= _NINES[0]])):
                found = others == CODES[k]
                self.counts[k, coded] += found.sum(axis=0)
                others[found] = np.nan
            least[coded], most[coded] = (f.reduce(others, axis=0) for f in (np.fmin, np.fmax))
        self.least, self.most = np.fmin(self.least, least), np.fmax(self.most, most)

    def absorb(self, places: Indices, least: Floats, most: Floats, counts: Indices) -> None:
        """Add what was counted in other rows of the columns at `places`."""
        self.least[places] = np.fmin(self.least[places], least)
        self.most[places] = np.fmax(self.most[places], most)
        self.counts[:, places] += counts.reshape(len(CODES), -1)

    def settle(
        self, name: str, names: Sequence[str], infos: dict[int, ColumnInfo], values: Corrected
    ) -> list[str]:
        """Deal with the codes that repeat far from the other values, and return the remarks.

        Those that are never data become NaN in `values`. One that may be data becomes its column's
        fault in `infos`. The columns already there are left alone.
        """
        far, notes = self._far(list(infos)), []
        for k in np.flatnonzero(far.any(axis=1)):
            code, columns = f"{CODES[k]:.10g}", np.flatnonzero(far[k]).tolist()
            if CODES[k] in _NEVER_DATA:
                values.missing[CODES[k]] = far[k]
                more = f" and {len(columns) - 1:,} more" if columns[1:] else ""
                notes.append(
                    f"{code} is read as missing, in {self.counts[k, columns].sum():,} cells of "
                    f"column {names[columns[0]]!r}{more}. "
                    "If it is a real value, give missing=[] (--missing '')."
                )
                continue
            for j in columns:
                infos[j] = ColumnInfo(
                    fault=f"{name}: column {names[j]!r} has {code} far from its other values, as "
                    f"a code for a missing value would be. If it is one, give missing=[{code}] "
                    f"(--missing {code}). If it is a real value, give missing=[] (--missing '')."
                )
        return notes

    def _far(self, skipped: list[int]) -> Mask:
        """Whether each code stands for a missing value in each column, (codes, columns)."""
        codes = CODES[:, None]
        gap = np.maximum(self.least - codes, codes - self.most)
        far = (gap > _FAR * (self.most - self.least)) | ((codes < 0) & (self.least >= 0))
        far[:, skipped] = False
        repeated = (self.counts * far).sum(axis=1, keepdims=True) > 1
        # A column with nothing but a code follows what the other columns show of that code.
        far |= np.isnan(self.least)
        far[:, skipped] = False
        return np.asarray(far & repeated & (self.counts > 0))
