"""How often a default screen gives small p-values to independent pairs. 1.00 is exact."""

import argparse
from pathlib import Path

import numpy as np

import scalehsic as sh
from benchmarks import conditional_tables
from benchmarks.independent_tables import TABLES, autoregressive, shuffled

LEVELS = (0.05, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6)


def real_tables(folder):
    def read(name, **options):
        return lambda rng, p: (
            shuffled(rng, np.asarray(sh.open_data(folder / name, **options)), p),
            {},
        )

    def sea(rng, p):
        cells = np.asarray(sh.open_data(folder / "ostia_monthly.nc"))
        cells = cells[:, ~np.isnan(cells).any(axis=0)]
        return cells[:, :: -(-cells.shape[1] // p)], {
            "y": autoregressive(rng, 0.9, len(cells), p // 2)
        }

    return {
        "PBMC counts, shuffled": read("pbmc68k_counts.h5ad"),
        "chromosome 21 counts, shuffled": read("tenx_chr21_counts.h5ad"),
        "Golub expression, shuffled": read("golub_expression.csv", transpose=True),
        "OSTIA's cells against unrelated AR(0.9) indices": sea,
    }


def cases(options):
    """Name -> a function of a generator and the columns, which gives a table and its options."""
    if options.rows:
        return {
            f"{name}, m={m:,}": lambda rng, p, make=make, m=m: make(rng, m, p)
            for m in options.rows
            for name, make in conditional_tables.TABLES.items()
        } | {
            name: lambda rng, p, make=make: make(rng, 0, p)
            for name, make in conditional_tables.UNIT_TABLES.items()
        }
    found = {name: lambda rng, p, make=make: (make(rng, p), {}) for name, make in TABLES.items()}
    for m in (54, 600):
        found[f"a clock against AR(0.9), m={m}"] = lambda rng, p, m=m: (
            autoregressive(rng, 0.9, m, 30 * p),
            {"y": np.arange(m)},
        )
    return found | (real_tables(options.data) if options.data else {})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="only tables whose name contains one of these")
    parser.add_argument("--columns", type=int, default=3250)
    parser.add_argument("--rows", type=int, nargs="+", help="use the conditional tables, so tall")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--data", type=Path, help="a folder with the four public data sets")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    print("| Table | Pairs | Null |", " | ".join(f"{level:g}" for level in LEVELS), "| Found |")
    for name, make in cases(options).items():
        if options.names and not any(part in name for part in options.names):
            continue
        rng, found, tests, discoveries = np.random.default_rng(options.seed), [], 0, 0
        while not found or ("panels" in name and tests < options.columns**2 / 2):
            table, known = make(rng, options.columns)
            runtime = sh.Runtime(device=options.device)
            result = sh.screen(table, **known, keep="all", runtime=runtime)
            found.append(result.matrix.pvalue.values.ravel())
            tests, discoveries = tests + result.tests, discoveries + result.discoveries
        p = np.concatenate(found)
        p = p[~np.isnan(p)]
        ratios = " | ".join(f"{(p <= level).mean() / level:.2f}" for level in LEVELS)
        print(
            f"| {name} | {tests / 1e6:.1f}M | {result.rows} | {ratios} | {discoveries} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
