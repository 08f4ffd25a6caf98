"""The groups that `within` names."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from scalehsic.data.source import Source
from scalehsic.errors import InputError


def read_groups(
    within: Source, sources: Sequence[Source]
) -> tuple[list[Source], NDArray[np.int32]]:
    """Each row's group, numbered from 0, and the sources less the rows that have no group.

    Several columns give a group to each combination of their values.
    """
    labels, known = np.zeros(within.shape[0], np.int64), np.ones(within.shape[0], bool)
    for j in range(within.shape[1]):
        column = within.read(columns=[j])[:, 0]
        known &= ~np.isnan(column)
        values, codes = np.unique(column, return_inverse=True)
        labels = np.unique(labels * len(values) + codes, return_inverse=True)[1] if j else codes
    if not known.all():
        labels = np.unique(labels[known], return_inverse=True)[1]
        sources = [source.select(rows=np.flatnonzero(known)) for source in sources]
    groups = int(labels.max(initial=-1)) + 1
    if len(labels) and len(labels) - groups < 5:
        raise InputError(
            f"{within.name} puts {len(labels):,} rows into {groups:,} groups, which leaves nothing "
            "to compare inside them. within takes labels that repeat, such as a batch or a month."
        )
    return list(sources), labels.astype(np.int32)
