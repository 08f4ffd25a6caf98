"""Every task, through every interface, here and on two workers, at three sizes.

python -m benchmarks.matrix [tasks] [variants] [start] [--only TEXT] [--plot FILE]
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
from benchmarks.cases import CASES, VARIANTS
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
    flags = [f"--{name}={value}" for name, value in (case.options | runtime).items()]
    step = {"task": case.task, **arguments(case, {name: name for name in paths})}
    flow = {"version": 1, "output": f"out{workers}", "runtime": runtime, "steps": {"job": step}}
    flow["inputs"] = {name: {"path": path} for name, path in paths.items()}
    (folder / "flow.yaml").write_text(json.dumps(flow))
    return [
        measure.run_python(script),
        measure.run([*command, find(case.task).command, *paths.values(), *flags, "-q"]),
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


def tasks(only, plot):
    rate, curves = blas_rate(), {}
    print(
        "| Job | Size | Warm call | Peer ÷ ours | Of BLAS | Python, CLI, workflow: 1 worker |"
        " 2 workers | Peak MB | Planned arrays, MB |\n|---|--:|--:|---|--:|--:|--:|--:|--:|"
    )
    for name, case in CASES.items():
        for size in case.sizes if only in name else ():
            data, one = case.make(size), sh.Runtime(workers=1, memory=MEMORY)
            call = partial(getattr(sh, case.task), **arguments(case, data), runtime=one)
            warm = measure.cpu_time(call, {case.sizes[0]: 5, case.sizes[1]: 2}.get(size, 1))
            curves.setdefault(name, []).append(warm)
            peer = peer_seconds(case, size, data)
            with tempfile.TemporaryDirectory() as temporary:
                folder = Path(temporary)
                paths = {key: str(folder / f"{key}.zarr") for key in data}
                for key, values in data.items():
                    zarr.create_array(paths[key], data=values)
                runs = [processes(case, paths, workers, folder) for workers in (1, 2)]
                plan = planned(folder)
            peak = max(max([run.driver, *run.workers]) for row in runs for run in row)
            cells = [
                name if size == case.sizes[0] else "",
                f"{size:,}",
                f"{warm:.2f} s" if warm >= 0.1 else f"{1e3 * warm:.1f} ms",
                f"{peer / warm:.1f}× {case.peer[0]}" if peer else "",
                f"{case.flops(size) / warm / rate:.0%}" if case.flops else "",
                ", ".join(f"{run.seconds:.1f}" for run in runs[0]),
                # A job whose every pass is one block has nothing to share out.
                ", ".join(f"{r.seconds:.1f}" if len(r.workers) >= 2 else "–" for r in runs[1]),
                f"{peak / 1e6:.0f}",
                f"{plan / 1e6:.0f}" if plan else "",
            ]
            print("|", " | ".join(cells), "|", flush=True)
    if plot:
        draw(curves, plot)


def draw(curves, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 3.8), layout="constrained")
    axes = figure.subplots()
    growth = {name: times[2] / times[1] for name, times in curves.items()}
    axes.bar_label(axes.barh(list(growth), list(growth.values()), color="#3b6ea5"), fmt="%.1f")
    axes.axvline(10, color="0.4", linestyle=":", zorder=0)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("Time for ten times the work ÷ time for the usual size")
    figure.savefig(path, dpi=110)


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


def start():
    """The first call after installing, with an empty cache, and the same in a later process."""
    print("| Job | First call | In a later process | Warm |\n|---|--:|--:|--:|")
    for name, case in CASES.items():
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
    parser.add_argument("parts", nargs="*", default=["tasks", "variants", "start"])
    parser.add_argument("--only", default="", help="only the jobs whose name contains this")
    parser.add_argument("--plot", help="where to draw how time grows")
    options = parser.parse_args()
    parts = {
        "tasks": partial(tasks, options.only, options.plot),
        "variants": variants,
        "start": start,
    }
    if not sys.warnoptions:
        warnings.simplefilter("ignore")
    with threadpool_limits(1):
        for part in options.parts:
            parts[part]()
            print()


if __name__ == "__main__":
    main()
