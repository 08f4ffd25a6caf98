"""The screen on one core, with p, q and the matrix read, beside scipy.stats.spearmanr."""

from functools import partial

import numpy as np
from scipy import sparse, stats

import scalehsic as sh
from benchmarks.independent_tables import autoregressive, with_holes
from benchmarks.measure import cpu_time

ROWS, COLUMNS = 1000, 4000


def screen(table):
    result = sh.screen(table, runtime=sh.Runtime(workers=1))
    return result.pairs, result.matrix.pvalue.values, result.matrix.qvalue.values


def main():
    rng = np.random.default_rng(0)
    normal, rates = rng.normal(size=(ROWS, COLUMNS)), rng.uniform(0.01, 0.3, COLUMNS)
    tables = {
        "continuous": normal,
        "continuous, rounded to two decimals": normal.round(2),
        "sparse counts, 1% to 26% non-zero": sparse.csr_array(rng.poisson(rates, normal.shape)),
        "series, AR(0.7)": autoregressive(rng, 0.7, ROWS, COLUMNS),
        "10% missing at random": with_holes(rng, normal, 0.1),
    }
    pairs = COLUMNS * (COLUMNS - 1) / 2
    peer = cpu_time(partial(stats.spearmanr, normal))
    print(f"| `spearmanr` | {peer:.1f} s | {1e6 * peer / pairs:.2f} µs | 1.00 |")
    for name, table in tables.items():
        ours = cpu_time(partial(screen, table), 2)
        print(
            f"| {name} | {ours:.1f} s | {1e6 * ours / pairs:.2f} µs | {ours / peer:.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
