"""Run a workflow on 1, 2 and 8 workers, and kill it at seeded moments. The bits must be the same.

python -m benchmarks.faults [MOMENTS]
"""

import hashlib
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil

STEPS = {
    "screen": "{task: screen, x: wide, keep: all}",
    "exact": "{task: hsic, x: x, y: y, method: exact}",
    "cca": "{task: kernel_cca, views: [tall_x, tall_y], method: {name: nystrom, rank: 384}}",
}
FAULTS = ("kill -9", "SIGTERM", "worker", "merge")  # the last two kill a worker
SHAPES = {"wide": (1500, 3000), "x": (30_000, 80), "tall_x": (200_000, 10)}
# These jobs are short, and would otherwise finish without starting a worker to kill. The worker
# that runs the doomed merge is killed as that ends, when it may have written a checkpoint.
DRIVER = """
import itertools, os, sys
from scalehsic import cli
from scalehsic.engine import dispatch
from scalehsic.engine.clusters import reduction

def dying(*arguments, real=reduction.merge_partials, flag=sys.argv.pop(1)):
    merged = real(*arguments)
    if not os.path.exists(flag):
        open(flag, "w").close()
        os.kill(os.getpid(), 9)
    return merged

def merge(*arguments, real=reduction.Reduction._merge, well=reduction.merge_partials):
    reduction.merge_partials = dying if next(merges) == doomed else well
    return real(*arguments)

merges, doomed = itertools.count(1), int(sys.argv.pop(1))
dispatch.START, reduction.Reduction._merge = 0, merge
cli.main()
"""


@dataclass
class Attempt:
    status: int
    blocks: list[float]  # when each was finished
    ended: float
    log: str


def prepare(folder: Path) -> None:
    rng = np.random.default_rng(0)
    tables = {name: rng.normal(size=shape) for name, shape in SHAPES.items()}
    tables["wide"][:, 1:200:2] += tables["wide"][:, :200:2] ** 2
    for name, x in (("y", tables["x"]), ("tall_y", tables["tall_x"])):
        tables[name] = x[:, :10] ** 2 + rng.normal(size=(len(x), 10))
    for name, table in tables.items():
        np.save(folder / f"{name}.npy", table)
    inputs = ", ".join(f"{name}: {name}.npy" for name in tables)
    for name, step in STEPS.items():
        text = f"version: 1\ninputs: {{{inputs}}}\nsteps: {{step: {step}}}\n"
        (folder / f"{name}.yaml").write_text(text)


def attempt(workflow: Path, output: str, workers: int, fault=None, block=0, delay=0.0) -> Attempt:
    """Run the workflow. A fault strikes `delay` seconds after that many blocks, or merges."""
    flag, doomed = workflow.with_name(f"{output}.killed"), block * (fault == "merge")
    fault = None if doomed else fault
    command = [sys.executable, "-c", DRIVER, flag, str(doomed)]
    command += ["run", workflow, f"--set=output={output}"]
    command += [f"--workers={workers}", "--memory=1GB", "--verbose"]
    blocks, lines, ended = [], [], None
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as driver:
        for line in driver.stderr:
            lines.append(line)
            if ": block " in line:
                blocks.append(time.monotonic())
            children = psutil.Process(driver.pid).children() if fault else []
            if fault and len(blocks) >= block and (children or fault != "worker"):
                time.sleep(delay)
                victim = children[0].pid if fault == "worker" else driver.pid
                os.kill(victim, signal.SIGTERM if fault == "SIGTERM" else signal.SIGKILL)
                fault, ended = None, time.monotonic()
    assert fault is None and (flag.exists() or not doomed), "the run ended before the fault"
    return Attempt(driver.returncode, blocks, ended or time.monotonic(), "".join(lines))


def bits(folder: Path) -> dict[str, str]:
    """A hash of each file of a result, leaving out the provenance and the report."""
    files = {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}
    record = json.loads(files["result.json"]) | {"provenance": None}
    files |= {"result.json": json.dumps(record).encode(), "report.html": b""}
    return {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}


def trials(folder: Path, moments: range, counts=(1, 2, 8)):
    """For each moment: step, fault, blocks done again, and the seconds that they had taken."""
    prepare(folder)
    clean = {}
    for seed in moments:
        step, fault, rng = list(STEPS)[seed % 3], FAULTS[seed % 4], random.Random(seed)
        workflow, output = folder / f"{step}.yaml", f"out-{seed}"
        workers = rng.choice([n for n in counts if n > 1 or fault in FAULTS[:2]])
        for count in counts if step not in clean else ():
            clean[step] = attempt(workflow, f"clean-{step}-{count}", count)
            assert clean[step].status == 0, clean[step].log
            first, last = (folder / f"clean-{step}-{n}" / "step" for n in (1, count))
            assert bits(first) == bits(last), f"{step} differs on {count} workers"
        total = len(clean[step].blocks)
        block = rng.randint(1, 3) if fault == "merge" else rng.randrange(1, total - 1)
        first = attempt(workflow, output, workers, fault, block, rng.uniform(0, 0.05))
        expected = {"kill -9": -9, "SIGTERM": 75}.get(fault, 0)
        assert first.status == expected, first.log
        second = attempt(workflow, output, workers)
        assert second.status == 0, second.log
        same = bits(folder / output / "step") == bits(folder / f"clean-{step}-1" / "step")
        assert same, f"{step} differs after {fault} at block {block}"
        assert not (folder / output / ".scalehsic" / "jobs").exists()
        again = len(first.blocks) + len(second.blocks) - total
        seconds = first.ended - first.blocks[-again] if again > 0 else 0.0
        moment = f"number {block}" if fault == "merge" else f"at block {block} of {total}"
        yield step, f"{fault} {moment}", workers, again, max(seconds, 0.0)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for row in trials(Path(scratch), range(int(sys.argv[1]) if sys.argv[1:] else 30)):
            print("{:7} {:30} on {}: identical; redid {} blocks, {:.1f} s".format(*row), flush=True)
