"""The screen on one core, with p, q and the matrix read, beside scipy.stats.spearmanr."""

from functools import partial

import numpy as np
from scipy import sparse, stats

import scalehsic as sh
from benchmarks.independent_tables import autoregressive, with_holes
from benchmarks.measure import cpu_time

ROWS, COLUMNS = 1000, 2000
ONE_CORE = sh.Runtime(workers=1)


def screen(*tables, **options):
    result = sh.screen(*tables, **options, runtime=ONE_CORE)
    return result.pairs, result.matrix.pvalue.values, result.matrix.qvalue.values


def all_pairs(rng):
    normal, rates = rng.normal(size=(ROWS, COLUMNS)), rng.uniform(0.01, 0.3, COLUMNS)
    cases = {
        "Continuous": partial(screen, normal),
        "Rounded to two decimals": partial(screen, normal.round(2)),
        "Sparse counts": partial(screen, sparse.csr_array(rng.poisson(rates, normal.shape))),
        "`within` ten groups": partial(screen, normal, within=rng.integers(10, size=ROWS)),
        "`given` one covariate": partial(screen, normal, given=rng.normal(size=ROWS)),
        "Series, AR(0.7)": partial(screen, autoregressive(rng, 0.7, ROWS, COLUMNS)),
        "10% missing at random": partial(screen, with_holes(rng, normal, 0.1)),
    }
    peer = cpu_time(partial(stats.spearmanr, normal), 2)
    print(f"| `spearmanr` | {peer:.1f} s | 1.0 |")
    for name, case in cases.items():
        ours = cpu_time(case, 2)
        print(f"| {name} | {ours:.1f} s | {ours / peer:.1f} |", flush=True)


def others(rng):
    from causallearn.utils.cit import CIT

    genes, label = rng.integers(400, size=(72, 7129)), np.arange(72) % 2
    ours = cpu_time(partial(screen, genes, label), 2)
    print(f"7,129 tied columns of 72 rows against a label: {ours:.2f} s")
    index, field = autoregressive(rng, 0.7, 500, 1), autoregressive(rng, 0.7, 500, 500)
    one, many = (cpu_time(partial(screen, index, field, lags=range(n)), 2) for n in (1, 12))
    print(f"12 lags take {many / one:.1f} times one, which takes {one:.2f} s")
    x, y, z = table = rng.normal(size=(3, 2000))
    ours = cpu_time(partial(sh.independence_test, x, y, given=z, runtime=ONE_CORE), 10)
    peer = cpu_time(lambda: CIT(table.T, "rcit")(0, 1, [2]), 10)
    print(f"A conditional test of 2,000 rows: {1e3 * ours:.0f} ms, and RCIT {1e3 * peer:.0f} ms")


if __name__ == "__main__":
    all_pairs(np.random.default_rng(0))
    others(np.random.default_rng(1))
