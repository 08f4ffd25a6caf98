"""How long a new user's screen of a small table takes: the first time, and later.

python -m benchmarks.start [TABLE]

It runs a copy of the package with its bytecode, as pip leaves it, and with empty caches.
"""

import compileall
import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import scalehsic
from benchmarks.measure import run_scalehsic


def write_table(path):
    """200 rows of seven related, skewed columns, with ties and gaps."""
    rng = np.random.default_rng(0)
    values = np.exp(rng.normal(size=(200, 1)) + rng.normal(size=(200, 7))).round(1)
    pd.DataFrame(values, columns=list("abcdefg")).mask(rng.random((200, 7)) < 0.1).to_csv(path)
    return path


def main(folder):
    table = Path(sys.argv[1]).resolve() if sys.argv[1:] else write_table(folder / "table.csv")
    shutil.copytree(Path(scalehsic.__file__).parent, folder / "scalehsic")
    compileall.compile_dir(folder / "scalehsic", quiet=1)

    def row(title, cache, repeats, *arguments):
        caches = {name: str(folder / cache) for name in ("NUMBA_CACHE_DIR", "MPLCONFIGDIR")}
        options = {"cwd": folder, "env": os.environ | caches}
        runs = [run_scalehsic(*arguments, **options) for _ in range(repeats)]
        clock, cpu = min(run.seconds for run in runs), min(run.cpu for run in runs)
        print(f"| {title} | {clock:.1f} s | {cpu:.1f} s |", flush=True)

    screen = "screen", table, "-q"
    print("| Command | On the clock | CPU time |\n|---|--:|--:|")
    row("The first screen, with `--out`", "cold", 1, *screen, "--out=first")
    row("Later, with `--out`", "cold", 5, *screen, "--out=later")
    row("Later, without", "cold", 5, *screen)
    row("`scalehsic compile`", "ahead", 1, "compile")
    row("The first screen after that, with `--out`", "ahead", 1, *screen, "--out=ahead.result")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
