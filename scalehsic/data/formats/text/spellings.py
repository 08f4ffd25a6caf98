"""Categories that were typed in several ways, such as Bern, BERN and "Bern."."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from scalehsic.arrays import cut
from scalehsic.data.formats.columnar import ColumnInfo
from scalehsic.data.readers import Corrected
from scalehsic.data.source import PIECE

_TYPED = 1000  # More levels than this come from a machine, whose codes may differ only in case.
_ALLELES = re.compile(r".|((.)\2/?)+")  # A and a, or AA, Aa and aa, where the case is the meaning


def merge_spellings(
    values: Corrected, names: Sequence[str], infos: dict[int, ColumnInfo], exact: Collection[int]
) -> list[str]:
    """Give each category its commonest spelling in `values` and `infos`, and return the remarks.

    The `exact` columns are left alone.
    """
    notes = []
    for j, info in infos.items():
        if j in exact or info.aside or not info.levels or len(info.levels) > _TYPED:
            continue
        folded, merged = np.unique(list(map(_folded, info.levels)), return_inverse=True)
        if len(folded) == len(info.levels):
            continue
        counts = np.zeros(len(merged), np.int64)
        for rows in cut(values.shape[0], PIECE):
            codes = np.nan_to_num(values[rows, j : j + 1], nan=-1).astype(int)
            counts += np.bincount(codes[codes >= 0], minlength=len(counts))
        values.renumbered[j] = merged
        usual = {merged[k]: info.levels[k] for k in np.argsort(counts, kind="stable")}
        infos[j] = replace(info, levels=[usual[k] for k in range(len(folded))])
        odd, k = next(
            pair for pair in zip(info.levels, merged, strict=True) if pair[0] != usual[pair[1]]
        )
        notes.append(
            f"In column {names[j]!r}, {odd!r} is read as {usual[k]!r}. To keep such spellings "
            "apart, name the column in categorical (--categorical)."
        )
    return notes


def _folded(level: str) -> str:
    level = unicodedata.normalize("NFKC", level)
    folded = " ".join(level.casefold().removesuffix(".").split())
    return level if _ALLELES.fullmatch(folded) else folded
