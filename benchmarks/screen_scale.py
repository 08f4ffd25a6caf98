"""Large screens on two workers, from zarr, with each process's peak memory."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import zarr

from benchmarks.measure import run_python

# Name -> rows, columns, how many columns share a hidden factor, memory, and whether to write out.
JOBS = {
    "wide": (1000, 20_000, 0, "2GB", False),
    "dependent": (1000, 20_000, 6325, "2GB", True),
    "tall": (5_000_000, 200, 10, "1GB", False),
}


def write(path, m, p, related):
    rng, step = np.random.default_rng(0), max(1, 2_000_000 // p)
    chosen = rng.permutation(p)[:related]
    table = zarr.create_array(path, shape=(m, p), dtype="f4", chunks=(step, p), compressors=None)
    for start in range(0, m, step):
        block = rng.standard_normal((min(step, m - start), p), np.float32)
        block[:, chosen] += rng.standard_normal((len(block), 1), np.float32)
        table[start : start + step] = block


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(JOBS))
    for name in parser.parse_args().names:
        m, p, related, memory, out = JOBS[name]
        with tempfile.TemporaryDirectory() as folder:
            write(Path(folder) / "x.zarr", m, p, related)
            run = run_python(
                f"import scalehsic as sh; runtime = sh.Runtime(workers=2, memory={memory!r})\n"
                f"s = sh.screen('x.zarr', runtime=runtime, out={'out' if out else None!r})\n"
                "print(f'{s.discoveries:,} of {s.tests:,} pairs', end='')",
                cwd=folder,
            )
        print(f"{p:,} features x {m:,} rows, memory {memory}: {run.output}; {run}", flush=True)


if __name__ == "__main__":
    main()
