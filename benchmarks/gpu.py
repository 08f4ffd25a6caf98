"""The GPU's passes, through the public calls, beside PyTorch forming tiles directly."""

import sys
import time

import numpy as np
import torch

import scalehsic as sh

GPU = sh.Runtime(device="gpu")


def timed(function):
    """The first call's seconds, which include compiling, the best of three more, and the result."""
    seconds = []
    for _ in range(4):
        began = time.perf_counter()
        result = function()
        seconds.append(time.perf_counter() - began)
    return seconds[0], min(seconds[1:]), result


def by_one_product(points):
    """Tiles with the fewest passes over memory: one product for the exponent, then exp in place."""
    half, one = -0.5 * (points**2).sum(1, keepdim=True), torch.ones_like(points[:, :1])
    left, right = torch.hstack([points, half, one]), torch.hstack([points, one, half])
    return lambda i, j: (left[i] @ right[j].T).exp_()


def torch_hsic(x, y, bandwidth, tile=16_384):
    """Upper-triangle tiles in float64."""
    m, sides = (
        len(x),
        [by_one_product(torch.from_numpy(values / bandwidth).cuda()) for values in (x, y)],
    )
    sums, trace = torch.zeros((2, m), dtype=torch.float64, device="cuda"), 0.0
    for top in range(0, m, tile):
        for left in range(top, m, tile):
            i, j = slice(top, top + tile), slice(left, left + tile)
            grams = [side(i, j) for side in sides]
            trace += (1 + (i != j)) * torch.dot(grams[0].ravel(), grams[1].ravel())
            for total, gram in zip(sums, grams, strict=True):
                total[i] += gram.sum(1)
                if i != j:
                    total[j] += gram.sum(0)
    return float(trace - 2 * sums[0] @ sums[1] / m + sums.sum(1).prod() / m**2) / (m - 1) ** 2


def exact(rng):
    x = rng.normal(size=(1_000_000, 10))
    y, kernel = np.sin(x) + rng.normal(size=x.shape), sh.Gaussian(4.0)
    first, ours, found = timed(lambda: sh.hsic(x, y, kernel, method="exact", runtime=GPU))
    print(f"exact HSIC, m=1,000,000, d=10: {ours:.2f} s (first call {first:.1f} s)")
    torch_hsic(x[:50_000], y[:50_000], 4.0)
    began = time.perf_counter()
    expected, theirs = torch_hsic(x, y, 4.0), time.perf_counter() - began
    gap = found.statistic / expected - 1
    print(f"  PyTorch: {theirs:.1f} s, which is {theirs / ours:.1f} times; gap {gap:.0e}")
    torch.cuda.empty_cache()


def beside_the_cpu(name, job):
    first, ours, _ = timed(lambda: job(GPU))
    began = time.perf_counter()
    job(sh.Runtime())
    host = time.perf_counter() - began
    print(f"{name}: {ours:.2f} s (first call {first:.1f} s); all the CPU's cores {host:.1f} s")


def nystrom(rng):
    x, method = rng.normal(size=(10_000_000, 10)), sh.Nystrom(512)
    y = np.sin(x) + rng.normal(size=x.shape)
    beside_the_cpu("Nystrom(512), m=10,000,000", lambda r: sh.hsic(x, y, method=method, runtime=r))


def screen(rng):
    table = rng.normal(size=(1000, 100_000))
    table[:, :1000] += table[:, 1000:2000] ** 2
    some = table[:, :20_000].copy()
    beside_the_cpu("screen, 20,000 features", lambda r: sh.screen(some, runtime=r).pairs)
    began = time.perf_counter()
    found = len(sh.screen(table, runtime=GPU).pairs)
    print(f"screen, 100,000 features: {time.perf_counter() - began:.1f} s, {found:,} discoveries")


if __name__ == "__main__":
    print(torch.cuda.get_device_name())
    for name in sys.argv[1:] or ("screen", "exact", "nystrom"):
        {"screen": screen, "exact": exact, "nystrom": nystrom}[name](np.random.default_rng(0))
