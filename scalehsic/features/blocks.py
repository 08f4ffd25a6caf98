"""Pairs of blocks as keys. There may be too many to list, so each is worked out when asked for."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class BlockPairs(Sequence[tuple[Any, Any]]):
    """Every block down against every block across; with no `across`, the upper triangle.

    A block is its number, or whatever `name` makes of that.
    """

    down: int
    across: int | None = None
    name: Callable[[int], Any] = int

    def __len__(self) -> int:
        return self.down * (self.down + 1) // 2 if self.across is None else self.down * self.across

    def __getitem__(self, index: Any) -> Any:
        index = range(len(self))[index]
        if isinstance(index, range):
            return [self[k] for k in index]
        j = (math.isqrt(8 * index + 1) - 1) // 2
        pair = (index - j * (j + 1) // 2, j) if self.across is None else divmod(index, self.across)
        return tuple(map(self.name, pair))


def row_pairs(m: int, step: int) -> BlockPairs:
    """The upper triangle of runs of `step` rows, as slices."""
    return BlockPairs(-(-m // step), name=lambda k: slice(k * step, min((k + 1) * step, m)))
