"""How often a default screen gives small p-values to independent pairs. 1.00 is exact."""

import argparse
from pathlib import Path

import numpy as np

import scalehsic as sh
from benchmarks.independent_tables import TABLES, shuffled

LEVELS = (0.05, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6)


def real_tables(folder):
    def read(name, **options):
        values = np.asarray(sh.open_data(folder / name, **options))
        return lambda rng, p: shuffled(rng, values, p)

    return {
        "PBMC counts, shuffled": read("pbmc68k_counts.h5ad"),
        "chromosome 21 counts, shuffled": read("tenx_chr21_counts.h5ad"),
        "Golub expression, shuffled": read("golub_expression.csv", transpose=True),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="only tables whose name contains one of these")
    parser.add_argument("--columns", type=int, default=3250)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--data", type=Path, help="a folder with the three public data sets")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    print("| Table | Pairs | Null |", " | ".join(f"{level:g}" for level in LEVELS), "| Found |")
    for name, make in (TABLES | (real_tables(options.data) if options.data else {})).items():
        if options.names and not any(part in name for part in options.names):
            continue
        table = make(np.random.default_rng(options.seed), options.columns)

        result = sh.screen(table, runtime=sh.Runtime(device=options.device))
        p = result.matrix.pvalue.values
        ratios = " | ".join(
            f"{(p <= level).sum() / 2 / result.tests / level:.2f}" for level in LEVELS
        )
        print(
            f"| {name} | {result.tests / 1e6:.1f}M | {result.rows} | {ratios} |"
            f" {result.discoveries} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
