"""How far a screen's first look is from scoring every pair in full, on the calibration tables."""

import argparse
from unittest import mock

import numpy as np

import scalehsic as sh
from benchmarks import calibration
from scalehsic.screening import pairs


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="only tables whose name contains one of these")
    parser.add_argument("--columns", type=int, default=520)
    parser.add_argument("--rows", type=int, nargs="+", help="use the conditional tables, so tall")
    options = parser.parse_args(namespace=argparse.Namespace(data=None))
    print("| Table | p ≤ 0.05 | Of those, rough | Least of those | Ratio of p, 99% and all | normalized |")
    for name, make in calibration.cases(options).items():
        if options.names and not any(part in name for part in options.names):
            continue
        table, known = make(np.random.default_rng(0), options.columns)
        rough = sh.screen(table, **known, keep="all").matrix
        with mock.patch.object(pairs, "_MANY_PAIRS", np.inf):
            full = sh.screen(table, **known, keep="all").matrix
        tested = ~np.isnan(full.pvalue.values)
        assert (tested == ~np.isnan(rough.pvalue.values)).all()
        p, about = full.pvalue.values[tested], rough.pvalue.values[tested]
        ratio, gap = np.maximum(p / about, about / p), abs(rough.normalized - full.normalized)
        missed = (p <= 0.05) & (about > 0.05) & (ratio > 1.002)
        print(
            f"| {name} | {(p <= 0.05).sum()} | {missed.sum()} | {p[missed].min(initial=1):.3g} | "
            f"{np.quantile(ratio, 0.99):.2f}, {ratio.max():.2f} | {float(gap.max()):.1e} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
