"""Every task and format, through every interface, here and on two workers, at several sizes.

python -m benchmarks.matrix [tasks] [formats] [variants] [start] [--only TEXT] [--warm]
"""

import argparse
import contextlib
import io
import json
import os
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import zarr
from threadpoolctl import threadpool_limits

import scalehsic as sh
from benchmarks import measure
from benchmarks.cases import CASES, FORMATS, VARIANTS
from scalehsic.tasks import find

MEMORY = "1GB"
# Left alone, a job this short would stay in one process, as starting workers would not pay.
EAGER = "import scalehsic as sh, scalehsic.engine.dispatch as d; d.START = -1; "


def blas_rate():
    a = np.ones((1500, 1500))
    return 2 * 1500**3 / measure.cpu_time(lambda: a @ a.copy())


def arguments(case, data):
    return ({"views": list(data.values())} if case.views else data) | case.options


def processes(case, paths, workers, folder):
    """A whole new process through each interface: Python, the command line and a workflow."""
    given, runtime = arguments(case, paths), {"workers": workers, "memory": MEMORY}
    begin = EAGER if workers > 1 else "import scalehsic as sh; "
    script = f"{begin}sh.{case.task}(**{given}, runtime=sh.Runtime(**{runtime}))"
    command = [sys.executable, "-c", f"{begin}from scalehsic.cli import main; main()"]
    inputs = [path for name, path in paths.items() if name != "given"]
    options = case.options | runtime | {name: paths[name] for name in paths.keys() & {"given"}}
    flags = [f"--{k}={json.dumps(v) if isinstance(v, dict) else v}" for k, v in options.items()]
    step = {"task": case.task, **arguments(case, {name: name for name in paths})}
    flow = {"version": 1, "output": f"out{workers}", "runtime": runtime, "steps": {"job": step}}
    flow["inputs"] = {name: {"path": path} for name, path in paths.items()}
    (folder / "flow.yaml").write_text(json.dumps(flow))
    return [
        measure.run_python(script),
        measure.run([*command, find(case.task).command, *inputs, *flags, "-q"]),
        measure.run([*command, "run", folder / "flow.yaml", "-q"]),
    ]


def planned(folder):
    """The bytes of arrays that the dry run expects a block to hold, if it says."""
    run = measure.run_scalehsic("run", folder / "flow.yaml", "--dry-run", "--force=job", "--json")
    step = json.loads(run.output)["steps"]["job"]
    return (step.get("estimate") or step).get("memory")


def peer_seconds(case, size, data):
    if case.peer is None or size > case.peer[2]:
        return None
    with contextlib.redirect_stdout(io.StringIO()):
        return measure.cpu_time(partial(case.peer[1], *data.values()), 5 if size < 500 else 1)


def table(cases, only, warm_only, from_files=False):
    """A row for each case and size. A warm call reads arrays, unless it is `from_files`."""
    print(
        "| Job | Size | Warm call | Peer ÷ ours | Of BLAS | Python, CLI, workflow: CPU s |"
        " The same on the clock | On 2 workers | Their CPU s | Peak MB | Planned arrays, MB |\n"
        "|---|--:|--:|---|" + "--:|" * 7
    )
    rate, one = blas_rate(), sh.Runtime(workers=1, memory=MEMORY)
    for name, case in cases.items():
        for size in case.sizes if only in name else ():
            with tempfile.TemporaryDirectory() as temporary:
                data, folder = case.make(size), Path(temporary)
                paths = {key: case.store(folder / key, values) for key, values in data.items()}
                given = arguments(case, paths if from_files else data)
                call = partial(getattr(sh, case.task), **given, runtime=one)
                warm = measure.cpu_time(call, 5 if size == case.sizes[0] else 2)
                peer = peer_seconds(case, size, data)
                cells = [
                    name if size == case.sizes[0] else "",
                    f"{size:,}",
                    f"{warm:.2f} s" if warm >= 0.1 else f"{1e3 * warm:.1f} ms",
                    f"{peer / warm:.1f}× {case.peer[0]}" if peer else "",
                    f"{case.flops(size) / warm / rate:.0%}" if case.flops else "",
                    *([] if warm_only else process_cells(case, size, paths, folder)),
                ]
            print("|", " | ".join(cells), "|", flush=True)


def process_cells(case, size, paths, folder):
    """Only the largest size goes to two workers too, since the others are a block or two."""
    alone = processes(case, paths, 1, folder)
    shared = processes(case, paths, 2, folder) if size == case.sizes[-1] else []
    plan = planned(folder)
    # The two busiest children of the command. A job whose every pass is one block starts none.
    busy = sorted(shared[1].shares)[-2:] if shared else []
    return [
        ", ".join(f"{run.cpu:.1f}" for run in alone),
        ", ".join(f"{run.seconds:.1f}" for run in alone),
        ", ".join(f"{run.seconds:.1f}" if len(run.workers) >= 2 else "–" for run in shared),
        " + ".join(f"{seconds:.1f}" for seconds in busy),
        f"{max(max([run.driver, *run.workers]) for run in alone + shared) / 1e6:.0f}",
        f"{plan / 1e6:.0f}" if plan else "",
    ]


def variants():
    """Each form of input, as a multiple of the time for a normal table in memory."""
    rng, one = np.random.default_rng(1), sh.Runtime(workers=1)
    jobs = {
        "hsic, 6,000 × 12": (partial(sh.hsic, method="exact"), 6000, 12),
        "hsic, 1,000 × 5,000": (sh.hsic, 1000, 5000),
        "test, 5,000 × 1": (sh.independence_test, 5000, 1),
        "CCA, 5,000 × 12": (lambda x, y, **more: sh.kernel_cca([x, y], **more), 5000, 12),
        "screen, 500 × 120": (lambda x, y, **more: sh.screen(x, **more), 500, 120),
    }
    rows = {name: [] for name in ("normal", *VARIANTS)}
    for call, m, d in jobs.values():
        x, y = rng.normal(size=(m, d)), rng.normal(size=(m, min(d, 3)))
        usual = measure.cpu_time(partial(call, x, y, runtime=one))
        rows["normal"].append(f"{1e3 * usual:.0f} ms")
        for name, (change, options, chunks) in VARIANTS.items():
            with tempfile.TemporaryDirectory() as folder:
                data = change(x)
                if chunks:
                    data = zarr.create_array(folder, data=data, chunks=chunks(m, d))
                seconds = measure.cpu_time(partial(call, data, y, **options, runtime=one), 2)
            rows[name].append(f"{seconds / usual:.1f}")
    print("| Input |", " | ".join(jobs), "|\n|---|" + "--:|" * len(jobs))
    for name, cells in rows.items():
        print(f"| {name} |", " | ".join(cells), "|")


def start(only):
    """The first call after installing, with an empty cache, and the same in a later process."""
    print("| Job | First call | In a later process | Warm |\n|---|--:|--:|--:|")
    for name in (name for name in CASES if only in name):
        case = CASES[name]
        script = (
            "import time, numba, pandas, scipy.linalg, scalehsic as sh\n"
            "from benchmarks.matrix import CASES, arguments\n"
            f"case = CASES[{name!r}]; given = arguments(case, case.make(case.sizes[0]))\n"
            "for _ in range(2):\n"
            f"    began = time.process_time(); sh.{case.task}(**given)\n"
            "    print(time.process_time() - began)"
        )
        with tempfile.TemporaryDirectory() as cache:
            env = os.environ | {"NUMBA_CACHE_DIR": cache}
            first, later = (measure.run_python(script, env=env).output.split() for _ in range(2))
        seconds = (f"{float(value):.2f} s" for value in (first[0], *later))
        print(f"| {name} |", " | ".join(seconds), "|", flush=True)
    print(f"--help: {min(measure.run_scalehsic('--help').seconds for _ in range(3)):.2f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["tasks", "formats", "variants", "start"])
    parser.add_argument("--only", default="", help="only the jobs whose name contains this")
    parser.add_argument("--warm", action="store_true", help="start no new processes")
    options = parser.parse_args()
    parts = {
        "tasks": partial(table, CASES, options.only, options.warm),
        "formats": partial(table, FORMATS, options.only, options.warm, from_files=True),
        "variants": variants,
        "start": partial(start, options.only),
    }
    if not sys.warnoptions:
        warnings.simplefilter("ignore")
    with threadpool_limits(1):
        for part in options.parts:
            parts[part]()
            print()


if __name__ == "__main__":
    main()
