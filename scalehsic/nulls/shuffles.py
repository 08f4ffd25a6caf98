"""Seeded permutations, and tr(AB) under them."""

import numpy as np
from numpy.typing import NDArray

from scalehsic.arrays import Floats
from scalehsic.native.jit import compiled

Permutations = NDArray[np.uint32]


class Shuffler:
    """Numbered permutations of m rows, inside groups if there are any. Number 0 changes nothing."""

    def __init__(self, m: int, seed: list[int], groups: NDArray[np.int32] | None = None) -> None:
        self.key = np.random.SeedSequence(seed).generate_state(1, np.uint64)[0]
        labels = np.zeros(m, np.int32) if groups is None else groups
        self.members = np.argsort(labels, kind="stable")
        self.firsts = np.searchsorted(labels[self.members], labels[self.members])

    def __call__(self, numbers: range) -> Permutations:
        out = np.empty((len(numbers), len(self.members)), np.uint32)
        _shuffle(self.key, numbers.start, self.members, self.firsts, out)
        return out


@compiled("void(u8, i8, i8[::1], i8[::1], u4[:, ::1])")
def _shuffle(
    key: np.uint64,
    first: int,
    members: NDArray[np.intp],
    firsts: NDArray[np.intp],
    out: Permutations,
) -> None:
    """Fisher–Yates on SplitMix64, whose draws depend on a counter alone and so on no batching."""
    m = len(members)
    for k in range(len(out)):
        for i in range(m):
            z = key + np.uint64((first + k) * m + i) * np.uint64(0x9E3779B97F4A7C15)
            z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
            z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
            uniform = ((z ^ (z >> np.uint64(31))) >> np.uint64(12)) * 2.0**-52
            j = firsts[i] + int(uniform * (i - firsts[i] + 1)) if first + k else i
            out[k, members[i]] = out[k, members[j]]
            out[k, members[j]] = members[i]


@compiled("f8[::1](f8[:, ::1], i8, f8[:, ::1], i8, u4[:, ::1])")
def strip_products(a: Floats, a_top: int, b: Floats, b_top: int, orders: Permutations) -> Floats:
    """The share of Σ AᵢⱼB[πi, πj] from rows i in a strip of A whose πi is in a strip of B."""
    totals = np.empty(len(orders))
    for k in range(len(orders)):
        order, total = orders[k], 0.0
        for i in range(a_top, a_top + len(a)):
            if b_top <= order[i] < b_top + len(b):
                left, right, below = a[i - a_top], b[order[i] - b_top], 0.0
                for j in range(i):
                    below += left[j] * right[order[j]]
                total += 2 * below + left[i] * right[order[i]]
        totals[k] = total
    return totals


def pvalue(draws: Floats, tolerance: float) -> float:
    """The share of draws at least as large as the first. Near-ties are ties."""
    return float(np.mean(draws >= draws[0] - tolerance))
