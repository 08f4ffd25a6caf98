"""Genes with patterns on a grid, screened against their position as one set."""

import time

import numpy as np
import pandas as pd

import scalehsic as sh

SIDE = 60


def tissue(rng, nulls, shuffle=False):
    """Poisson counts between 0.5 and 1.5, in which the first 50 genes have patterns; and places."""
    u, v = np.indices((SIDE, SIDE)).reshape(2, -1)
    patterns = []
    for k in range(50):
        angle, width, (a, b) = rng.uniform(0, np.pi), rng.integers(2, 11), rng.uniform(12, 48, 2)
        along = np.cos(angle) * u + np.sin(angle) * v
        patterns.append([
            (along - along.min()) / np.ptp(along),
            np.hypot(u - a, v - b) < rng.uniform(8, 14),
            along // width % 2,
            (u // (width + 1) + v // (width + 1)) % 2,
        ][k % 4])  # fmt: skip
    counts = rng.poisson(0.5 + np.c_[np.array(patterns, float).T, np.full((SIDE**2, nulls), 0.5)])
    rows = rng.permutation(SIDE**2) if shuffle else slice(None)
    return counts[rows], pd.DataFrame({"x": u[rows], "y": v[rows]})


def screen(counts, places):
    return sh.screen(counts, places, sets={"position": ["x", "y"]}, runtime=sh.Runtime(workers=1))


def main():
    for shuffle in (False, True):
        result = screen(*tissue(np.random.default_rng(0), 200, shuffle))
        planted = (result.pairs.a.astype(int) < 50).sum()
        worst = float(result.matrix.pvalue[:50].max())
        others = result.discoveries - planted
        print(f"shuffled: {shuffle}; {planted} of 50 (p ≤ {worst:.1g}), and {others} of 200")
        data, start = tissue(np.random.default_rng(1), 4950, shuffle), time.process_time()
        p = screen(*data).matrix.pvalue[50:]
        each = (time.process_time() - start) / 5
        print(
            f"5,000 genes: {each:.2f} ms a gene; {float((p < 0.01).mean()):.2%} of nulls below 1%"
        )


if __name__ == "__main__":
    main()
