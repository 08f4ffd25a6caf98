"""HSIC and its tests against their peers, on one core, through the public calls.

python -m benchmarks.hsic [peers] [small] [kernels]
"""

import sys
import warnings

import numpy as np
from threadpoolctl import threadpool_limits

import scalehsic as sh
from benchmarks.measure import cpu_time

ONE_CORE = sh.Runtime(workers=1)


def pair(m, d):
    x, noise = np.random.default_rng(0).normal(size=(2, m, d))
    return x, np.sin(x) + noise


def dense(x, y):
    from sklearn.metrics.pairwise import rbf_kernel

    k, g = (rbf_kernel(v, gamma=0.25 / v.shape[1]) for v in (x, y))
    k -= k.mean(0)
    k -= k.mean(1, keepdims=True)
    return np.vdot(k, g) / (len(x) - 1) ** 2


def mapped(name, x, y):
    from sklearn import kernel_approximation

    make = getattr(kernel_approximation, name)
    f, g = (make(gamma=0.25 / v.shape[1], n_components=256).fit_transform(v) for v in (x, y))
    f -= f.mean(0)
    return np.square(f.T @ g).sum() / (len(x) - 1) ** 2


def kci(x, y):
    from causallearn.utils.KCI.KCI import KCI_UInd

    return KCI_UInd().compute_pvalue(x, y)


def hyppo(x, y, **options):
    from hyppo.independence import Hsic

    return Hsic().test(x, y, **options)


def compare(title, data, ours, peer, repeats=3, peer_repeats=3):
    mine, theirs = (
        cpu_time(lambda: ours(*data), repeats),
        cpu_time(lambda: peer(*data), peer_repeats),
    )
    print(
        f"{title:58} {1e3 * mine:9.2f} ms {1e3 * theirs:10.2f} ms {theirs / mine:7.1f}x", flush=True
    )
    return mine


def hsic(**options):
    return lambda x, y: sh.hsic(x, y, runtime=ONE_CORE, **options)


def test(**options):
    return lambda x, y: sh.independence_test(x, y, runtime=ONE_CORE, **options)


def peers():
    from functools import partial

    compare("exact, m=8,000, d=10; dense scikit-learn", pair(8000, 10), hsic(method="exact"), dense)
    seconds = compare("exact, m=8,000, d=100", pair(8000, 100), hsic(method="exact"), dense)
    a = np.ones((2000, 2000))
    rate = 2 * 2000**3 / cpu_time(lambda: a @ a.copy())
    print(f"  {2 * 8000**2 * 100 / seconds / rate:.0%} of the BLAS rate, {rate / 1e9:.0f} GFLOP/s")
    tall = pair(200_000, 10)
    for method, name in [(sh.Nystrom(), "Nystroem"), (sh.RandomFourier(), "RBFSampler")]:
        title = f"rank 256, m=200,000, d=10; scikit-learn {name}"
        compare(title, tall, hsic(method=method), partial(mapped, name))
    compare("test of scalars, m=5,000; causal-learn", pair(5000, 1), test(), kci, 10)
    hyppo(*pair(30, 1), auto=False, reps=10)
    shuffled = partial(hyppo, auto=False, reps=1000)
    for d in (1, 10):
        title = f"1,000 permutations, m=1,000, d={d}; hyppo"
        compare(title, pair(1000, d), test(permutations=1000), shuffled, 3, 1)


def small():
    import dcor

    def distance(x, y):
        return dcor.distance_correlation_sqr(x[:, 0], y[:, 0])

    for m in (50, 100, 200, 500, 1000, 2000):
        for d in (1, 10):
            compare(f"hsic, m={m}, d={d}; dense scikit-learn", pair(m, d), hsic(), dense, 30, 30)
            compare(f"test, m={m}, d={d}; causal-learn", pair(m, d), test(), kci, 30, 10)
    for m in (100, 1000, 100_000):
        exact = hsic(kernel=sh.Distance(), method="exact")
        compare(f"distance kernel, m={m}, d=1; dcor", pair(m, 1), exact, distance)


def kernels():
    """Each kernel and kind of data, against the Gaussian kernel on normal data."""
    rng = np.random.default_rng(0)
    others = [sh.Laplace(), sh.Linear(), sh.Polynomial(), sh.Distance(), sh.Gaussian(scale="rank")]
    for m, d, method in [(8000, 10, "exact"), (8000, 100, "exact"), (100_000, 10, sh.Nystrom())]:
        x, y = pair(m, d)
        usual = cpu_time(lambda: hsic(method=method)(x, y))  # noqa: B023
        cases = {repr(kernel): (x, y, kernel) for kernel in [*others, sh.Delta()]}
        cases["Cauchy"] = (*rng.standard_cauchy((2, m, d)), None)
        cases["99% zeros"] = (*rng.poisson(0.01, (2, m, d)), None)
        cases["distant clusters"] = x + 1e4 * rng.integers(2, size=(m, 1)), y, sh.Gaussian(3.0)
        for name, (a, b, kernel) in cases.items():
            seconds = cpu_time(lambda: hsic(method=method, kernel=kernel)(a, b), 2)  # noqa: B023
            print(
                f"m={m} d={d} {method!s:18} {name:48} {seconds / usual:5.2f} of Gaussian",
                flush=True,
            )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with threadpool_limits(1):
        for name in sys.argv[1:] or ["peers", "small", "kernels"]:
            {"peers": peers, "small": small, "kernels": kernels}[name]()
