"""The default test's power beside that of simpler tests, on planted relations."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import signal, stats

import scalehsic as sh

ONE_CORE = sh.Runtime(workers=1)


def correlation(x, y):
    """Student's t-test of each column of x against the same column of y."""
    return stats.pearsonr(x, y, axis=0).pvalue


def spearman(x, y):
    return correlation(stats.rankdata(x, axis=0), stats.rankdata(y, axis=0))


def chatterjee(x, y):
    return stats.chatterjeexi(x, y, axis=0, y_continuous=True).pvalue


def distance_correlation(x, y):
    """The chi-squared test of Shen, Panda and Vogelstein (2022), which reaches small p-values."""
    found = [
        sh.hsic(a, b, sh.Distance(), "unbiased", rows="independent")
        for a, b in zip(x.T, y.T, strict=True)
    ]
    return stats.chi2.sf([len(x) * each.normalized + 1 for each in found], 1)


def screened(x, y, **options):
    matrix = sh.screen(x, y, keep="all", runtime=ONE_CORE, **options).matrix
    return matrix.pvalue.values.diagonal()


def prewhitened(x, y, lags=4):
    """The correlation of what is left of each series by a line and its own last few values."""

    def rest(v):
        past = np.lib.stride_tricks.sliding_window_view(v, lags + 1)
        design = np.c_[np.ones(len(past)), np.arange(len(past)), past[:, :-1]]
        return past[:, -1] - design @ np.linalg.lstsq(design, past[:, -1])[0]

    return correlation(*(np.array([rest(v) for v in table.T]).T for table in (x, y)))


def phase_randomised(x, y):
    """Ebisuzaki's (1997) test. Over random phases, a correlation is nearly normal."""
    a, b = (np.fft.rfft(stats.zscore(table), axis=0) / len(x) for table in (x, y))
    deviation = np.sqrt(2 * (np.abs(a * b) ** 2).sum(axis=0))
    return 2 * stats.norm.sf(np.abs(stats.pearsonr(x, y, axis=0).statistic) / deviation)


def relations(rng, m, n):
    """Name, x and y of n draws. The strengths are for 100 rows, and then for 1,000."""
    (x, e, f), u, pick = rng.normal(size=(3, m, n)), rng.random((m, n)), int(m > 100)
    rare = np.arange(m)[:, None] < max(8, m // 100)
    order = np.argsort(rng.random((m, n)), axis=0)
    yield "line", x, (0.56, 0.17)[pick] * x + e
    yield "line, skewed margins", np.exp(x), np.exp((0.56, 0.17)[pick] * x + e)
    yield "line, heavy-tailed noise", u, (2.6, 0.75)[pick] * u + rng.standard_t(3, (m, n))
    yield "parabola", x, (1.3, 0.26)[pick] * x**2 + e
    yield "funnel", x, np.exp((1.6, 0.26)[pick] * x) * e
    noise = (0.02, 0.46)[pick]
    yield "circle", np.cos(2 * np.pi * u) + noise * e, np.sin(2 * np.pi * u) + noise * f
    yield "cross", x, np.sign(f) * x + (0.1, 0.95)[pick] * e
    yield "wave of two periods", u, (2.0, 0.45)[pick] * np.sin(4 * np.pi * u) + e
    yield "wave of three periods", u, (2.0, 0.45)[pick] * np.cos(6 * np.pi * u) + e
    yield (
        "a few rows extreme in both",
        *(np.take_along_axis(v + 4 * rare, order, 0) for v in (x, e)),
    )


def series(rng, n):
    def process(m, phi):
        steps = rng.normal(size=(m + 100, n))
        return (
            steps[:m].cumsum(0)
            if phi == 1
            else signal.lfilter([np.sqrt(1 - phi**2)], [1, -phi], steps, axis=0)[100:]
        )

    for m, phi, rho in (
        (54, 0.7, 0.55),
        (200, 0.7, 0.3),
        (200, 0.95, 0.3),
        (200, 1, 0.3),
        (600, 0.95, 0.17),
    ):
        x, name = process(m, phi), "random walks" if phi == 1 else f"AR({phi})"
        yield f"line, {name}, m={m}", x, rho * x + np.sqrt(1 - rho**2) * process(m, phi)
    slow = process(240, 0.9)
    noisy = 0.6 * slow + 0.8 * process(240, 0.9) + 0.3 * process(240, 0)
    yield "a shared slow signal in noise, m=240", slow + 0.7 * process(240, 0), noisy
    x = process(200, 0.7)
    yield "parabola, AR(0.7), m=200", x, 0.5 * x**2 + process(200, 0.7)


def table(cases, tests, level):
    print("| Relation |", " | ".join(tests), "|")
    for name, x, y in cases:
        shares = (f"{np.mean(test(x, y) < level):.2f}" for test in tests.values())
        print(f"| {name} |", " | ".join(shares), "|", flush=True)


def independent(options):
    tests = {
        "Default": lambda x, y: screened(x, y, rows="independent"),
        "Gaussian kernel": lambda x, y: screened(x, y, kernel=sh.Gaussian(), rows="independent"),
        "Pearson": correlation,
        "Spearman": spearman,
        "Chatterjee": chatterjee,
        "Distance correlation": distance_correlation,
    }
    for m in (100, 1000):
        print(f"\n{m:,} rows, at 1e-6")
        table(relations(np.random.default_rng(0), m, options.draws), tests, 1e-6)


def serial(options):
    tests = {"Default": screened, "Prewhitened": prewhitened, "Phase-randomised": phase_randomised}
    print("\nSeries, at 1e-3")
    table(series(np.random.default_rng(0), options.draws), tests, 1e-3)


def genes(options):
    tables = {
        "Golub, genes 1,000 to 1,999": pd.read_csv(
            options.data / "golub_expression.csv", index_col=0
        ).T.to_numpy(float)[:, 1000:2000],
        "Golub, all genes": pd.read_csv(
            options.data / "golub_expression.csv", index_col=0
        ).T.to_numpy(float),
        "Alon": pd.read_csv(options.data / "alon_colon.csv", index_col=0)
        .drop(columns="tissue")
        .to_numpy(float),
    }
    print("\n| Table | Spearman's discoveries | Ours | Share of Spearman's |")
    for name, values in tables.items():
        upper = np.triu(np.ones((values.shape[1],) * 2, bool), 1)
        theirs = stats.false_discovery_control(stats.spearmanr(values).pvalue[upper]) <= 0.05
        ours = sh.screen(values, keep="all").matrix.qvalue.values[upper] <= 0.05
        print(f"| {name} | {theirs.sum():,} | {ours.sum():,} | {ours[theirs].mean():.1%} |")


def main():
    parts = {part.__name__: part for part in (independent, serial, genes)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--draws", type=int, default=1000)
    parser.add_argument("--data", type=Path, help="a folder with the two expression tables")
    options = parser.parse_args()
    for name in options.parts:
        parts[name](options)


if __name__ == "__main__":
    main()
