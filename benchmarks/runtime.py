"""What the engine itself costs.

python -m benchmarks.runtime [start] [checkpoints] [scaling] [blocks]
python -m benchmarks.runtime real FOLDER     # with golub_expression.csv and diamonds.csv
"""

import json
import os
import sys
import tempfile
import timeit
from contextlib import chdir
from pathlib import Path

import numpy as np

from benchmarks.measure import run_python, run_scalehsic, wall_time
from scalehsic.engine.job import start as start_job

MANY_BLOCKS = """
import numpy as np, scalehsic as sh
from scalehsic.engine.job import start
with start(sh.Runtime(workers=2, workdir="work")) as job:
    job.expect(30)
    total = job.fold("count", lambda key: {"n": np.ones(100)}, range(100_000))
assert total["n"][0] == 100_000
"""
REAL = """
version: 1
runtime: {{workers: 2, memory: 1GB}}
inputs:
  genes: {{path: {0}/golub_expression.csv, transpose: true}}
  diamonds: {0}/diamonds.csv
steps:
  network: {{task: screen, x: genes}}
  price: {{task: hsic, x: "diamonds:carat,x,y,z", y: "diamonds:price", method: exact}}
"""


def _exact(rows: int) -> None:
    x = np.random.default_rng(0).normal(size=(rows, 50))
    np.save("x.npy", x)
    np.save("y.npy", x[:, :5] ** 2)
    Path("flow.yaml").write_text(
        "version: 1\ninputs: {x: x.npy, y: y.npy}\n"
        "steps: {pair: {task: hsic, x: x, y: y, method: exact}}"
    )


def _provenance(step: str) -> dict:
    return json.loads(Path("results", step, "result.json").read_text())["provenance"]


def start() -> None:
    def tiny() -> None:
        with start_job(None) as job:
            job.fold("nothing", lambda _: {}, [0])

    print(f"A job of one empty block: {1e3 * min(timeit.repeat(tiny, number=1000)):.0f} µs")
    print(f"--help: {wall_time(lambda: run_scalehsic('--help'), 5):.2f} s")
    _exact(1000)
    run_scalehsic("run", "flow.yaml", "-q")
    print(
        f"An unchanged workflow: {wall_time(lambda: run_scalehsic('run', 'flow.yaml', '-q')):.2f} s"
    )


def checkpoints() -> None:
    _exact(60_000)
    command = ["hsic", "x.npy", "y.npy", "--method=exact", "--workers=1", "-q"]
    bare, kept = [], []
    for _ in range(2):
        bare.append(run_scalehsic(*command).cpu)
        kept.append(run_scalehsic(*command, "--workdir=work").cpu)
    print(f"CPU without checkpoints {min(bare):.1f} s, with {min(kept):.1f} s")
    run_scalehsic("run", "flow.yaml", "--workers=1", "-q")
    made = _provenance("pair")
    print(f"Wall time spent on checkpoints: {made['checkpoint_seconds'] / made['seconds']:.2%}")


def scaling() -> None:
    _exact(5000)
    run_scalehsic("run", "flow.yaml", "-q")  # which compiles
    _exact(145_000)
    command = ["run", "flow.yaml", "--force=pair", "-q"]
    one = run_scalehsic(*command, "--workers=1")
    print(f"One worker: {one}")
    two = run_scalehsic(*command, "--workers=2")
    blocks = _provenance("pair")["passes"]["Summing tiles"]["blocks"]
    assert (
        not one.workers and len(two.workers) >= 2 and _provenance("pair")["peak_memory"]["worker"]
    )
    print(f"Two workers, {blocks} blocks: {two}\nSpeed-up: {one.seconds / two.seconds:.2f}.")
    # Above 1, the workers' start cost CPU time, or the two cores slowed each other down.
    print(f"CPU time: {two.cpu / one.cpu:.2f} times one worker's. Load {os.getloadavg()[0]:.1f}")


def blocks() -> None:
    print(f"100,000 blocks on two workers: {run_python(MANY_BLOCKS)}")


def real(folder: Path) -> None:
    Path("flow.yaml").write_text(REAL.format(folder))
    print(run_scalehsic("run", "flow.yaml", "-q"))
    for step in ("network", "price"):
        print(f"{step}: {_provenance(step)['seconds']:.1f} s")


if __name__ == "__main__":
    names = sys.argv[1:] or ["start", "checkpoints", "scaling", "blocks"]
    arguments = [Path(names.pop()).resolve()] if names[0] == "real" else []
    for name in names:
        with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
            globals()[name](*arguments)
