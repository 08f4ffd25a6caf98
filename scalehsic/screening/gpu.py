"""A screen's pair blocks on a GPU. The p-values come from the very functions that the CPU runs."""

from typing import Any

import cupy as cp
import numpy as np

from scalehsic.arrays import Codes, Floats, Indices
from scalehsic.native.cuda import jit, launch, thread
from scalehsic.nulls import atoms, hybrid
from scalehsic.screening.panel import SQUARED_AXES, Panel

_BLOCK = (32, 4)
_PROFILE = hybrid.PROFILE


class DevicePanel(Panel):
    """A panel that expands its codes on the device, so that only codes cross the bus."""

    skips_zeros = False

    @classmethod
    def holding(cls, panel: Panel) -> "DevicePanel":
        return cls(**vars(panel) | {"tables": cp.asarray(panel.tables)})

    def present(self, codes: Codes) -> Any:
        return (cp.asarray(codes) > 0).astype(np.float32)

    def moments(self, factors: Any) -> Any:
        zero, one, rows = len(factors), len(factors) + 1, []
        for start, rank in zip(self.starts, self.rank, strict=False):
            rows += [(zero, zero), *((start + k, one) for k in range(rank))]
            rows += list(np.transpose(np.tril_indices(min(rank, SQUARED_AXES))) + start)
        left, right = np.array(rows).T
        padded = cp.vstack([factors, cp.zeros_like(factors[:1]), cp.ones_like(factors[:1])])
        out = padded[left] * padded[right]
        owners = np.repeat(np.eye(len(self), dtype=np.float32), self.rank, axis=1)
        out[np.flatnonzero(left == zero)] = cp.asarray(owners) @ (factors * factors)
        return out

    def _gather(self, places: Indices, owner: Indices, codes: Codes) -> Any:
        return self.tables.take(cp.asarray(places)[:, None] + cp.asarray(codes)[owner])

    def _centre(self, values: Any, means: Any, owner: Indices, codes: Codes, groups: Any) -> None:
        values -= cp.asarray(means)[:, groups] * self.present(codes)[owner]


def ungrouped(sums: dict[str, Any], m: int, x: Panel, y: Panel, wanted: Any) -> tuple[Floats, ...]:
    """tr(KHLH), the normalized score and log p, from sums that are still on the device."""
    out, none = cp.empty((3, *wanted.shape)), cp.zeros((1, 1), np.float32)
    sides = [cp.asarray(a) for p in (x, y) for a in (p.starts, p.profile, p.unusual.sum(1))]
    unusual = sums.pop("unusual", none).astype(np.float32, copy=False)
    grid = -(-wanted.shape[1] // _BLOCK[0]), -(-wanted.shape[0] // _BLOCK[1])
    launch(
        _score, grid, _BLOCK, sums.pop("cross"), unusual, float(m), *sides, cp.asarray(wanted), out
    )
    return tuple(out.get())


@jit  # type: ignore[untyped-decorator]
def _score(
    cross: Any, both: Any, m: float, starts_x: Any, x: Any, unusual_x: Any,
    starts_y: Any, y: Any, unusual_y: Any, wanted: Any, out: Any,
) -> None:  # fmt: skip
    b, a = thread.grid(2)
    if a >= len(x) or b >= len(y):
        return
    t = 0.0
    for k in range(starts_x[a], starts_x[a + 1]):
        for j in range(starts_y[b], starts_y[b + 1]):
            t += np.float64(cross[k, j]) * cross[k, j]
    score, log_p = t / (x[a, hybrid.NORM] * y[b, hybrid.NORM]), np.nan
    if wanted[a, b]:
        log_p = hybrid.log_hybrid(score, m, x[a], y[b], hybrid.third_form(m, x[a]))
        if unusual_x[a] > 0 and unusual_y[b] > 0:
            scratch = thread.local.array((3, _PROFILE), np.float64)
            overlap = np.float64(both[a, b])
            log_p = atoms.corrected(log_p, overlap, unusual_x[a], unusual_y[b], m, scratch)
    out[0, a, b], out[1, a, b], out[2, a, b] = t, score, log_p
