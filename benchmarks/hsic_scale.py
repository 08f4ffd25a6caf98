"""HSIC on tables larger than memory, on two workers with 1 GB each.

python -m benchmarks.hsic_scale FOLDER [wide] [tall]      (FOLDER needs 10 GB)
"""

import json
import sys
from pathlib import Path

import numpy as np
import zarr

from benchmarks.measure import run_scalehsic

RUNTIME = ["--workers", "2", "--memory", "1GB", "--json"]


def write(path, shape, chunks, block):
    """`block(start, rows)` gives a run of rows."""
    if not path.exists():
        array = zarr.create_array(path, shape=shape, dtype="f8", chunks=chunks)
        for start in range(0, shape[0], chunks[0]):
            array[start : start + chunks[0]] = block(start, min(chunks[0], shape[0] - start))
    return path


def normal(start, rows, columns, stream=0):
    return np.random.default_rng([stream, start]).standard_normal((rows, columns))


def wide(folder, m=4000, d=100_000):
    x = write(folder / "wide.zarr", (m, d), (500, 1000), lambda s, n: normal(s, n, d))
    values = zarr.open_array(x)
    target = np.sin(values[:, :1000].sum(axis=1) / 30)[:, None]
    y = write(folder / "target.zarr", (m, 1), (m, 1), lambda s, n: target)
    done = run_scalehsic("hsic", x, y, "--method", "exact", *RUNTIME)
    result, grams = json.loads(done.output), []
    for table, kernel in zip((values, target), result["kernels"], strict=True):
        products = np.zeros((m, m))
        for start in range(0, table.shape[1], 5000):
            panel = table[:, start : start + 5000]
            panel = panel - np.median(panel, axis=0)
            panel /= np.median(np.abs(panel), axis=0)
            products += panel @ panel.T
        lengths = np.diagonal(products)
        k = np.exp((2 * products - lengths - lengths[:, None]) / (2 * kernel["bandwidth"] ** 2))
        k -= k.mean(axis=0)
        grams.append(k - k.mean(axis=1, keepdims=True))
    gap = abs(result["statistic"] / (np.vdot(*grams) / (m - 1) ** 2) - 1)
    print(f"exact, {m:,} × {d:,}: {done}; differs from dense by {gap:.0e}", flush=True)


def tall(folder):
    def response(start, rows):
        return 0.02 * normal(start, rows, 4) ** 2 + normal(start, rows, 4, 1)

    for m in (10**6, 10**7, 10**8):
        x = write(folder / f"x{m}.zarr", (m, 4), (2**17, 4), lambda s, n: normal(s, n, 4))
        y = write(folder / f"y{m}.zarr", (m, 4), (2**17, 4), response)
        done = run_scalehsic("test", x, y, "--method", "nystrom", "--rank", "128", *RUNTIME)
        result = json.loads(done.output)
        found = f"HSIC {result['statistic']:.3g}, log10 p {result['log10_pvalue']:.1f}"
        print(f"Nyström 128, {m:,} rows: {done}; {found}", flush=True)


if __name__ == "__main__":
    for name in sys.argv[2:] or ["wide", "tall"]:
        {"wide": wide, "tall": tall}[name](Path(sys.argv[1]))
