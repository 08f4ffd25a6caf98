"""Peak memory of jobs whose inputs are hard to hold, under memory="600MB", at two heights."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import zarr

from benchmarks.measure import run_python

JOB = """
import scalehsic as sh
x, y, runtime = sh.open_data({0}), sh.open_data({1}), sh.Runtime(workers=1, memory="600MB")
print({2})
"""
HSIC = "f'normalized {sh.hsic(x, y, runtime=runtime).normalized:.3f}'"
SCREEN = "f'{sh.screen(x, within=y, runtime=runtime).discoveries} found'"
STEP = 500_000
PLAIN = {"compressors": None}


def text(prefix, numbers):
    return pc.binary_join_element_wise(prefix, pa.array(numbers).cast(pa.string()), "")


def write_csv(path, tables):
    with path.open("wb") as file:
        for k, table in enumerate(tables):
            pyarrow.csv.write_csv(
                pa.table(table), file, pyarrow.csv.WriteOptions(include_header=k == 0)
            )


def ids(folder, m):
    """Text ids, in another order in each of two files."""
    for name in "ab":
        order = np.random.default_rng(ord(name)).permutation(m)
        parts = (order[start : start + STEP] for start in range(0, m, STEP))
        write_csv(folder / f"{name}.csv", ({"id": text("user-", k), name: k % 97} for k in parts))
    return "'a.csv'", "'b.csv'", HSIC


def cells(folder, m):
    """One gene of an .h5ad against a column of its obs."""
    import anndata
    import pandas as pd
    from scipy import sparse

    rng = np.random.default_rng(0)
    genes = (rng.integers(0, 50, (m, 1)) + 50 * np.arange(4)).astype("i4").ravel()
    counts = sparse.csr_matrix((np.ones(4 * m, "f4"), genes, 4 * np.arange(m + 1)), (m, 200))
    obs = pd.DataFrame({f"q{j}": rng.random(m, "f4") for j in range(4)})
    obs["kind"] = pd.Categorical.from_codes(genes[::4] % 8, list("abcdefgh"))
    obs.index = text("AAACCCAAGGAGAGTA-", np.arange(m)).to_numpy(False)
    anndata.AnnData(counts, obs).write_h5ad(folder / "cells.h5ad")
    return "'cells.h5ad', columns=['0']", "'cells.h5ad', variable='kind'", HSIC


def levels(folder, m):
    """Two columns of numbers, beside twelve of text with 200,000 levels each."""
    rng = np.random.default_rng(0)

    def part():
        words = {f"t{j}": text(f"level-{j}-", rng.integers(200_000, size=STEP)) for j in range(12)}
        return words | dict.fromkeys("ab", rng.integers(97, size=STEP))

    write_csv(folder / "t.csv", [part(), part()] * (m // (2 * STEP)))
    return "'t.csv', columns=['a']", "'t.csv', columns=['b']", HSIC


def within(folder, m):
    """A screen of three columns inside eight groups, which move them all. One pair is related."""
    rng = np.random.default_rng(0)
    x = zarr.create_array(folder / "x.zarr", shape=(m, 3), dtype="f4", chunks=(STEP, 3), **PLAIN)
    groups = zarr.create_array(folder / "g.zarr", shape=(m,), dtype="i1", chunks=(STEP,), **PLAIN)
    for start in range(0, m, STEP):
        groups[start : start + STEP] = labels = rng.integers(8, size=STEP, dtype="i1")
        block = rng.standard_normal((STEP, 3), np.float32)
        block[:, 1] += block[:, 0] ** 2
        x[start : start + STEP] = block + labels[:, None]
    return "'x.zarr'", "'g.zarr'", SCREEN


CASES = {
    "ids": (ids, 5_000_000),
    "cells": (cells, 3_000_000),
    "levels": (levels, 1_000_000),
    "within": (within, 20_000_000),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--times", type=int, nargs="+", default=[1, 10], help="the usual rows")
    options = parser.parse_args()
    for case in options.cases:
        write, usual = CASES[case]
        for m in (usual * times for times in options.times):
            with tempfile.TemporaryDirectory() as folder:
                run = run_python(JOB.format(*write(Path(folder), m)), cwd=folder)
            print(f"{case}, {m:,} rows: {run}; {run.output.strip()}", flush=True)


if __name__ == "__main__":
    main()
