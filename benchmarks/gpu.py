"""The GPU's passes, through the public calls, beside PyTorch forming tiles directly."""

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


def by_distances(points):
    """Tiles as most people would form them."""
    return lambda i, j: torch.exp(-0.5 * torch.cdist(points[i], points[j]) ** 2)


def by_one_product(points):
    """Tiles with the fewest passes over memory: one product for the exponent, then exp in place."""
    half, one = -0.5 * (points**2).sum(1, keepdim=True), torch.ones_like(points[:, :1])
    left, right = torch.hstack([points, half, one]), torch.hstack([points, one, half])
    return lambda i, j: (left[i] @ right[j].T).exp_()


def torch_hsic(x, y, bandwidth, former, tile=16_384):
    """Upper-triangle tiles in float64."""
    m, sides = len(x), [former(torch.from_numpy(values / bandwidth).cuda()) for values in (x, y)]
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


def main():
    rng = np.random.default_rng(0)
    print(torch.cuda.get_device_name())
    x = rng.normal(size=(1_000_000, 10))
    y, kernel = np.sin(x) + rng.normal(size=x.shape), sh.Gaussian(4.0)
    first, ours, found = timed(lambda: sh.hsic(x, y, kernel, method="exact", runtime=GPU))
    print(f"exact HSIC, m=1,000,000, d=10: {ours:.2f} s (first call {first:.1f} s)")
    for former in (by_one_product, by_distances):
        torch_hsic(x[:50_000], y[:50_000], 4.0, former)
        began = time.perf_counter()
        expected, theirs = torch_hsic(x, y, 4.0, former), time.perf_counter() - began
        gap = found.statistic / expected - 1
        print(f"  PyTorch {former.__name__}: {theirs:.1f} s, {theirs / ours:.1f}x; gap {gap:.0e}")
    torch.cuda.empty_cache()
    x, y, table = np.tile(x, (10, 1)), np.tile(y, (10, 1)), rng.normal(size=(1000, 20_000))
    jobs = {
        "Nystrom(512), m=10,000,000": lambda r: sh.hsic(x, y, method=sh.Nystrom(512), runtime=r),
        "screen, 20,000 features x 1,000 rows": lambda r: sh.screen(table, runtime=r).pairs,
    }
    for name, job in jobs.items():
        first, ours, _ = timed(lambda job=job: job(GPU))
        began = time.perf_counter()
        job(sh.Runtime())
        host = time.perf_counter() - began
        print(f"{name}: {ours:.2f} s (first call {first:.1f} s); all the CPU's cores {host:.1f} s")


if __name__ == "__main__":
    main()
