"""Ingesting a tall and a wide CSV, beside Arrow's reader alone; and a large sparse .h5ad."""

import argparse
import io
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.measure import run_python

READER = """
import pyarrow.csv
for batch in pyarrow.csv.open_csv({path!r}, pyarrow.csv.ReadOptions(block_size=2**{bits})):
    pass
"""
INGEST = """
import scalehsic as sh
sh.ingest({path!r}, {out!r}, runtime=sh.Runtime(workers=1, memory="1GB"))
"""
BLOCKS = """
import time, scalehsic as sh
data, start = sh.open_data({out!r}), time.process_time()
for first in range(0, 10_000, 500):
    data.read_sparse(columns=slice(first, first + 500))
print(f"{{(time.process_time() - start) / 20 * 1000:.0f}} ms a block of 500 genes")
"""


def write_table(path, rows, columns, repeats):
    lines = io.BytesIO()
    np.savetxt(lines, np.random.default_rng(0).normal(size=(rows, columns)), "%.6f", ",")
    with path.open("wb") as file:
        file.write(",".join(f"c{j}" for j in range(columns)).encode() + b"\n")
        for _ in range(repeats):
            file.write(lines.getbuffer())


def write_cells(path, thousands):
    import anndata
    from scipy import sparse

    part = sparse.random_array((1000, 20_000), density=0.05, format="csr", dtype="f4", rng=0)
    anndata.AnnData(sparse.vstack([part] * thousands, format="csr")).write_h5ad(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["tall", "wide", "sparse"])
    parser.add_argument("--gigabytes", type=float, default=3, help="size of the tall file")
    options = parser.parse_args()
    for case in options.cases:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "cells.h5ad" if case == "sparse" else "table.csv")
            if case == "sparse":
                write_cells(path, 200)
            elif case == "wide":
                write_table(path, 100, 50_000, 1)
            else:
                write_table(path, 52_632, 20, round(100 * options.gigabytes))
            names = {"path": str(path), "out": f"{folder}/out.zarr"}
            print(f"{case}, {path.stat().st_size / 1e6:,.0f} MB")
            if case != "sparse":
                bits = 24 if case == "wide" else 20
                print("  reader:", run_python(READER.format(**names, bits=bits)))
            print("  ingest:", run_python(INGEST.format(**names)))
            if case == "sparse":
                print("  read:  ", run_python(BLOCKS.format(**names)).output.strip())


if __name__ == "__main__":
    main()
