"""Large screens on two workers, from zarr, with each process's peak memory."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import zarr

from benchmarks.measure import run_python


def write(path, m, p, related):
    rng, step = np.random.default_rng(0), max(1, 2_000_000 // p)
    chosen = rng.permutation(p)[:related]
    table = zarr.create_array(path, shape=(m, p), dtype="f4", chunks=(step, p), compressors=None)
    for start in range(0, m, step):
        block = rng.standard_normal((min(step, m - start), p), np.float32)
        block[:, chosen] += rng.standard_normal((len(block), 1), np.float32)
        table[start : start + step] = block


def write_cells(path, m, p):
    """Counts of which about a tenth are not 0, and that share nothing but depth."""
    import anndata
    from scipy import sparse

    rng = np.random.default_rng(0)
    rates, depths = np.exp(rng.normal(-3, 1.4, p)), np.exp(rng.normal(0, 0.5, (m, 1)))
    parts = [sparse.csr_matrix(rng.poisson(d * rates).astype("f4")) for d in np.split(depths, 20)]
    anndata.AnnData(sparse.vstack(parts).tocsr()).write_h5ad(path)


SCREEN = (
    "r = sh.screen({}, runtime=runtime); print(f'{{r.discoveries:,}} of {{r.tests:,}}', end='')"
)
GIVEN = (
    "x, y, z = (sh.open_data('x.zarr', columns=c) for c in ([0], [1], [2, 3, 4]))\n"
    "print(sh.independence_test(x, y, given=z, runtime=runtime).log10_pvalue, end='')"
)
WITHIN = "'x.zarr', within=numpy.tile(numpy.arange(8, dtype='i1'), 2_500_000)"
# Name -> the arguments of the file's writer, the memory setting, and the code to run.
JOBS = {
    "wide": ((1000, 20_000, 0), "2GB", SCREEN.format("'x.zarr'")),
    "dependent": ((1000, 20_000, 6325), "2GB", SCREEN.format("'x.zarr', out='out'")),
    "tall": ((5_000_000, 200, 10), "1GB", SCREEN.format("'x.zarr'")),
    "cells": ((20_000, 5000), "2GB", SCREEN.format("'x.h5ad'")),
    "given": ((10_000_000, 5, 5), "1GB", GIVEN),
    "within": ((20_000_000, 3, 0), "600MB", SCREEN.format(WITHIN)),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(JOBS))
    for name in parser.parse_args().names:
        shape, memory, call = JOBS[name]
        make, file = (write_cells, "x.h5ad") if "h5ad" in call else (write, "x.zarr")
        with tempfile.TemporaryDirectory() as folder:
            make(Path(folder) / file, *shape)
            runtime = f"runtime = sh.Runtime(workers=2, memory={memory!r})"
            run = run_python(f"import numpy, scalehsic as sh\n{runtime}\n{call}", cwd=folder)
        print(f"{name}, {shape[0]:,} × {shape[1]:,}, {memory}: {run.output}; {run}", flush=True)


if __name__ == "__main__":
    main()
