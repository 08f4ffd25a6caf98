"""Kernel ICA beside FastICA, on Bach and Jordan's 18 source densities.

python -m benchmarks.ica [accuracy] [speed]
"""

import sys
import warnings

import numpy as np

import scalehsic as sh
from benchmarks.measure import cpu_time

ONE_CORE = sh.Runtime(workers=1)

# Weights, means and standard deviations, as in the R package `ica` 1.0-3 (Helwig).
MIXTURES = [
    ((1, 1), (-0.5, 0.5), (0.15, 0.15)),
    ((1, 1), (-0.5, 0.5), (0.4, 0.4)),
    ((1, 1), (-0.5, 0.5), (0.5, 0.5)),
    ((1, 3), (-0.5, 0.5), (0.15, 0.15)),
    ((1, 2), (-0.7, 0.5), (0.4, 0.4)),
    ((1, 2), (-0.7, 0.5), (0.5, 0.5)),
    ((1, 2, 2, 1), (-1, -0.33, 0.33, 1), (0.16, 0.16, 0.16, 0.16)),
    ((1, 2, 2, 1), (-1, -0.2, 0.2, 1), (0.2, 0.3, 0.3, 0.2)),
    ((1, 2, 2, 1), (-0.7, -0.2, 0.2, 0.7), (0.2, 0.3, 0.3, 0.2)),
    ((1, 1, 2, 1), (-1, 0.3, -0.3, 1.1), (0.2, 0.2, 0.2, 0.2)),
    ((1, 3, 2, 0.5), (-1, -0.2, 0.3, 1), (0.2, 0.3, 0.2, 0.2)),
    ((1, 2, 2, 1), (-0.8, -0.2, 0.2, 0.5), (0.22, 0.3, 0.3, 0.2)),
]
OTHERS = [
    lambda random, m: random.standard_t(3, m),
    lambda random, m: random.laplace(size=m),
    lambda random, m: random.random(m),
    lambda random, m: random.standard_t(5, m),
    lambda random, m: random.exponential(size=m),
    lambda random, m: random.choice([-1, 1], m) + random.laplace(0, 0.5 / 2**0.5, m),
]


def source(random, m):
    density = random.integers(18)
    if density < len(OTHERS):
        values = OTHERS[density](random, m)
    else:
        weights, means, spreads = map(np.array, MIXTURES[density - len(OTHERS)])
        part = random.choice(len(weights), m, p=weights / weights.sum())
        values = random.normal(means[part], spreads[part])
    return (values - values.mean()) / values.std()


def mixture(n, m, seed):
    random = np.random.default_rng([n, m, seed])
    left, _, right = np.linalg.svd(random.standard_normal((n, n)))
    mixing = left * random.uniform(1, 2, n) @ right
    return np.array([source(random, m) for _ in range(n)]).T @ mixing.T, mixing


def amari(unmixing, mixing):
    p = np.abs(unmixing @ mixing)
    return sum((p.sum(axis) / p.max(axis) - 1).sum() for axis in (0, 1)) / (2 * len(p))


def accuracy():
    from sklearn.decomposition import FastICA

    warnings.filterwarnings("ignore", "FastICA did not converge")
    for n, m, draws in ((2, 1000, 1000), (4, 1000, 200), (2, 250, 1000), (4, 250, 200)):
        found = []
        for seed in range(draws):
            x, mixing = mixture(n, m, seed)
            ours, peer = sh.kernel_ica(x, runtime=ONE_CORE), FastICA(random_state=seed).fit(x)
            found.append(
                [amari(w, mixing) for w in (ours.unmixing, peer.components_)] + [ours.converged]
            )
        ours, peer, converged = 100 * np.mean(found, axis=0)
        print(
            f"{n} sources, m={m}, {draws} draws: 100 x Amari {ours:.2f}, FastICA {peer:.2f} "
            f"(ratio {ours / peer:.2f}); {converged:.1f}% converged",
            flush=True,
        )


def speed():
    for n, m in ((4, 100_000), (4, 1_000_000), (16, 10_000)):
        x, mixing = mixture(n, m, 0)
        fits = []
        seconds = cpu_time(lambda: fits.append(sh.kernel_ica(x, runtime=ONE_CORE)), 1)  # noqa: B023
        print(
            f"{n} sources, m={m:,}: {seconds:.1f} s, "
            f"100 x Amari {100 * amari(fits[0].unmixing, mixing):.2f}"
        )


if __name__ == "__main__":
    for part in sys.argv[1:] or ("accuracy", "speed"):
        globals()[part]()
