"""Are the tests' p-values, the intervals and the errors what they claim?

python -m benchmarks.hsic_accuracy [rejections] [coverage] [errors] [power]
"""

import sys

import numpy as np

import scalehsic as sh

ONE_CORE = sh.Runtime(workers=1)
MULTISCALE = sh.Gaussian("multiscale")
TESTS = {
    "auto": {},
    "exact": {"method": "exact"},
    "nystrom": {"method": sh.Nystrom(32)},
    "cholesky": {"method": sh.Cholesky(max_rank=32)},
    "fourier": {"method": sh.RandomFourier(32)},
    "permutation": {"permutations": 99},
    "multiscale": {"kernel": MULTISCALE},
}
CHEAP = ["nystrom", "cholesky", "fourier"]
# Rows, columns, draws and tests. The standard error is 0.5% at 2,000 draws, and 0.9% at 600.
CASES = [
    *((m, d, 2000, list(TESTS)) for m in (20, 100) for d in (1, 5, 500)),
    (1000, 1, 2000, ["auto", "exact", *CHEAP]),
    (1000, 5, 1000, ["exact", *CHEAP]),
    (600, 500, 2000, ["exact"]),
    (600, 500, 600, CHEAP),
    (100_000, 1, 600, ["auto", "nystrom", "fourier"]),
    (100_000, 5, 600, ["nystrom", "fourier"]),
]


def rejections():
    """The rejection rate at 5% on independent data."""
    for m, d, draws, names in CASES:
        rng, rejected = np.random.default_rng([m, d]), dict.fromkeys(names, 0)
        for _ in range(draws):
            x, y = rng.normal(size=(m, d)), rng.exponential(size=(m, d))
            for name in names:
                # The rare tables that look serial by chance would refuse permutations.
                options = TESTS[name] | {"rows": "independent"} if name != "auto" else {}
                t = sh.independence_test(x, y, runtime=ONE_CORE, **options)
                rejected[name] += t.pvalue <= 0.05
        rates = ", ".join(f"{name} {count / draws:.1%}" for name, count in rejected.items())
        print(f"m={m} d={d}, {draws} draws: {rates}", flush=True)


def population(rho):
    """HSIC of standard normals with correlation rho, under Gaussian kernels of bandwidth 1."""
    return (9 - 4 * rho**2) ** -0.5 + 1 / 3 - 2 * (9 - rho**2) ** -0.5


def gaussian_pairs(m, rho, draws, method="auto"):
    rng = np.random.default_rng(m)
    for _ in range(draws):
        x, e = rng.normal(size=(2, m))
        y = rho * x + np.sqrt(1 - rho**2) * e
        yield sh.hsic(x, y, sh.Gaussian(1.0), method=method, rows="independent", runtime=ONE_CORE)


def coverage():
    for rho in (0, 0.05, 0.1, 0.15, 0.2, 0.3, 0.6, 0.9):
        truth, line = population(rho), f"m=1,000, correlation {rho}:"
        for method in ("auto", "exact"):
            results = list(gaussian_pairs(1000, rho, 1000, method))
            low, high = np.transpose([r.confidence_interval(0.95) for r in results])
            held = np.mean([abs(r.statistic - truth) < r.deviation_bound(0.05) for r in results])
            line += f" {method} covers {np.mean((low < truth) & (truth < high)):.1%},"
        print(f"{line} the deviation bound holds {held:.0%}", flush=True)
    for m in (50, 200, 800):  # the unbiased estimate's mean is the truth, and removes the noise
        bias = np.mean([r.biased - r.unbiased for r in gaussian_pairs(m, 0.5, 300)])
        print(f"m={m}: m × bias = {m * bias:.3f}")


def errors():
    rng = np.random.default_rng(0)
    for d in (1, 10, 100):
        x = rng.normal(size=(500, d))
        for title, y in [
            ("dependent", x + 0.5 * rng.normal(size=x.shape)),
            ("independent", x[::-1]),
        ]:
            for kernel in (sh.Gaussian(), sh.Laplace()):
                exact = sh.hsic(x, y, kernel, method="exact")
                runs = [
                    sh.hsic(x, y, kernel, method=sh.RandomFourier(), seed=s) for s in range(200)
                ]
                inside = np.mean([abs(r.statistic - exact.statistic) < 3 * r.error for r in runs])
                gap = np.mean([r.normalized for r in runs]) - exact.normalized
                print(
                    f"random Fourier, d={d}, {title}, {kernel.name}: {inside:.1%} within three "
                    f"standard errors; normalized is off by {gap:+.3f}",
                    flush=True,
                )


def power(draws=200):
    """On hyppo's 20 simulated relations at m=100, at the 5% level."""
    from hyppo.independence import Hsic
    from hyppo.tools import SIMULATIONS, indep_sim

    for d in (1, 3):
        np.random.seed(d)  # noqa: NPY002 (hyppo draws from the global state)
        found = []
        for name in SIMULATIONS:
            plain = name in ("multiplicative_noise", "multimodal_independence")
            for _ in range(draws):
                x, y = indep_sim(name, 100, d, **({} if plain else {"noise": True}))
                ours = [sh.independence_test(x, y, k).pvalue for k in (None, MULTISCALE)]
                found.append([Hsic().test(x, y).pvalue, *ours])
        peer, default, multiscale = np.mean(np.array(found) <= 0.05, axis=0)
        print(f"d={d}: hyppo {peer:.3f}, default {default:.3f}, multiscale {multiscale:.3f}")


if __name__ == "__main__":
    parts = {"rejections": rejections, "coverage": coverage, "errors": errors, "power": power}
    for name in sys.argv[1:] or parts:
        parts[name]()
