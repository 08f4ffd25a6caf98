"""The screen on one core, with p, q and the matrix read, beside scipy.stats.spearmanr."""

import argparse
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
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
    factors = rng.normal(size=(ROWS, 5)) @ rng.normal(0, 0.15, (5, COLUMNS))
    cases = {
        "Continuous": partial(screen, normal),
        "Continuous, with many pairs dependent": partial(screen, normal + factors),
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


def others(rng, folder):
    from causallearn.utils.cit import CIT

    if folder:
        genes = pd.read_csv(folder / "golub_expression.csv", index_col=0).T
        kinds = pd.read_csv(folder / "golub_samples.csv", index_col=0)["ALL.AML"]
        label = kinds[genes.index.astype(int)].to_numpy()
        print(f"Golub's genes against a label: {cpu_time(partial(screen, genes, label)):.2f} s")
    index, field = autoregressive(rng, 0.7, 500, 1), autoregressive(rng, 0.7, 500, 500)
    one, many = (cpu_time(partial(screen, index, field, lags=range(n)), 2) for n in (1, 12))
    print(f"12 lags take {many / one:.1f} times one, which takes {one:.2f} s")
    tall = rng.normal(size=(610_000, 21))
    without = cpu_time(partial(screen, tall), 2)
    tall[:, 0] = np.arange(len(tall))
    ratio = cpu_time(partial(screen, tall), 2) / without
    print(f"A sorted id among 21 columns of 610,000 rows: {ratio:.2f} times {without:.1f} s")
    x, y, z = table = rng.normal(size=(3, 2000))
    ours = cpu_time(partial(sh.independence_test, x, y, given=z, runtime=ONE_CORE), 10)
    peer = cpu_time(lambda: CIT(table.T, "rcit")(0, 1, [2]), 10)
    print(f"A conditional test of 2,000 rows: {1e3 * ours:.0f} ms, and RCIT {1e3 * peer:.0f} ms")


def on_all_cores(rng):
    table, began = rng.normal(size=(ROWS, 20_000)), time.perf_counter()
    tests = sh.screen(table).tests
    print(f"{tests:,} pairs on all cores: {time.perf_counter() - began:.0f} s on the clock")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder with Golub's two tables")
    folder = parser.parse_args().data
    all_pairs(np.random.default_rng(0))
    others(np.random.default_rng(1), folder)
    on_all_cores(np.random.default_rng(0))
