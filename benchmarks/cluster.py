"""A simulation of a large cluster: real calls on real Dask workers, which sleep for the arithmetic.

python -m benchmarks.cluster FOLDER [exact] [screen] [cca] [tall] [--workers 64] [--scale N]

The driver makes the public call, so the plans, messages, merges and checkpoints are the real ones.
Before each pass, another process runs its blocks and notes each one's CPU time and result; of a
long pass it runs a sample. The workers then sleep for those times, multiplied by the job's scale,
and give those results. On a busy machine, the messages and merges wait for a core and count as
lost time; a larger --scale makes up for that.
FOLDER needs 15 GB, and keeps the inputs for the next run.
"""

import argparse
import asyncio
import copy
import gc
import logging
import multiprocessing
import os
import pickle
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from unittest.mock import patch

import cloudpickle
import numpy as np
import zarr
from distributed.comm import tcp

import scalehsic as sh
from scalehsic.engine.blockstore import BlockStore
from scalehsic.engine.call import peak_memory
from scalehsic.engine.clusters import worker
from scalehsic.engine.clusters.connect import connect
from scalehsic.engine.clusters.local import ENVIRONMENT
from scalehsic.engine.job import Job
from scalehsic.engine.tree import Node, pack, unpack

MEMORY = "4GB"
SAMPLE, SAMPLE_SECONDS = 16, 10  # blocks of a long pass that are run, or fewer if they take so long
# The inputs' shapes, the call, the pass that is only sampled, and the scale of time. Two cores
# carry every worker's messages and merges, so short blocks are slowed down.
JOBS = {
    "exact": (
        [(2_000_000, 100), (2_000_000, 10)],
        lambda x, y, **more: sh.hsic(x, y, method="exact", **more),
        "Summing tiles",
        1,
    ),
    "screen": ([(1000, 100_000)], sh.screen, "Testing pairs", 5),
    "cca": (
        [(100_000_000, 4), (100_000_000, 3)],
        lambda x, y, **more: sh.kernel_cca([x, y], method="nystrom", **more),
        "Summing features",
        8,
    ),
    "tall": ([(20_000_000, 50)], sh.screen, "Testing pairs", 300),
}


def write_input(path, m, d):
    """Normal noise. In every block of columns of every input, a few share a hidden factor."""
    chunks = (m, 512) if d > m else (2**17, d)
    table = zarr.create_array(path, shape=(m, d), dtype="f4", chunks=chunks, compressors=None)
    for top in range(0, m, chunks[0]):
        hidden = np.random.default_rng(top).standard_normal((min(chunks[0], m - top), 1))
        for left in range(0, d, chunks[1]):
            rng = np.random.default_rng([top, left, d])
            block = rng.standard_normal((len(hidden), min(chunks[1], d - left)), np.float32)
            block[:, :3] += hidden
            table[top : top + chunks[0], left : left + chunks[1]] = block
    (path / "whole").touch()


def compile_loops(name, paths):
    """Make the call on a corner of its inputs, so that the driver finds its loops compiled.

    Gives the modules that its workers import.
    """
    rows = 70_000 if name == "tall" else 3000
    corners = [zarr.open_array(path, mode="r")[:rows, :50] for path in paths]
    JOBS[name][1](*corners, runtime=sh.Runtime(workers=1))
    used = [m for m in sys.modules if m.startswith(("scalehsic.", "scipy.", "zarr"))]
    return [*used, "distributed.protocol.numpy", "unittest.mock"]


def time_blocks(sampled, folder):
    """Run some of a pass's blocks or all, and leave their results in `folder`. Gives the times."""

    def any_tiles_candidates(store, key, *rest, real=BlockStore.get_range):
        if not store._file(key, "records").exists():  # the sample did not include this tile
            key = next(store._folder.glob("*.records")).name.split(".")[:2]
        return real(store, key, *rest)

    function, keys = pickle.loads((folder / "pass").read_bytes())
    blocks = range(len(keys))
    if sampled and len(keys) > SAMPLE:
        blocks = np.random.default_rng(0).choice(len(keys) - 1, SAMPLE, replace=False).tolist()
    seconds = []
    with patch.object(BlockStore, "get_range", any_tiles_candidates):
        for number, block in [(None, block) for block in blocks[:1]] + list(enumerate(blocks)):
            began = time.process_time()
            result = function(keys[block])
            if number is not None:  # the first call loads compiled code
                seconds.append(time.process_time() - began)
                with (folder / f"{number}.npz").open("wb") as file:
                    pack(file, result)
            if sampled and sum(seconds) > SAMPLE_SECONDS:
                break
    return np.array(seconds)


@lru_cache(maxsize=SAMPLE)
def _result(path):
    return unpack(path)


@dataclass
class StandIn:
    """Takes a block's time and gives its result. It carries the real function, as a task would."""

    function: object
    seconds: np.ndarray
    folder: Path

    def __call__(self, item):
        block, key = item
        number = block % len(self.seconds)
        deadline = time.monotonic() + self.seconds[number]
        result = self.result(number, key)
        time.sleep(max(0.0, deadline - time.monotonic()))
        return result

    def result(self, number, key):
        return copy.deepcopy(_result(self.folder / f"{number}.npz"))


class TileStandIn(StandIn):
    """An exact pass's result says which rows it is for, so the real function has to make it."""

    def result(self, number, key):
        def rows(variable, span):
            return np.zeros((span.stop - span.start, 1))

        def sums(forms, offsets, a, b):
            return np.array([2e8, 1e8, 2e8]), np.ones((2, len(a[0]))), np.ones((2, len(b[0])))

        with (
            patch("scalehsic.features.variables.Variable.block", rows),
            patch("scalehsic.kernels.tiles.block_sums", sums),
        ):
            return self.function(key)


class Simulation:
    """Stands in for `Job.fold`, and keeps the accounts."""

    def __init__(self, timer, sampled, scale, workers, folder):
        self.timer, self.sampled, self.scale = timer, sampled, scale
        self.workers, self.folder = workers, folder
        self.work = self.wall = self.longest = self.own_cpu = 0.0
        self.received = self.blocks = 0
        self.counting = False

    def fold(self, job, label, function, keys, *rest, real=Job.fold):
        own, folder = time.thread_time(), Path(tempfile.mkdtemp(dir=self.folder))
        with (folder / "pass").open("wb") as file:  # so that the driver holds no copy
            cloudpickle.dump((function, keys), file, protocol=5)
        seconds = self.timer.submit(time_blocks, label == self.sampled, folder).result()
        kind = TileStandIn if label == "Summing tiles" else StandIn
        stand_in = kind(function, seconds * self.scale, folder)
        self.counting, before, began = True, self.received, time.perf_counter()
        total = real(job, label, stand_in, list(enumerate(keys)), *rest)
        self.counting, wall = False, (time.perf_counter() - began) / self.scale
        if self.received - before < (size := Node(0, 0, total).nbytes):
            self.received += size  # it came through a checkpoint's file
        work = np.resize(seconds, len(keys)).sum()
        print(
            f"  {label}: {len(keys):,} blocks, {work:,.1f} s on one core, {wall:,.2f} s here, "
            f"{work / wall / self.workers:.0%}; the driver got "
            f"{(self.received - before) / 1e6:.0f} MB and peaks at {peak_memory() / 1e6:.0f}",
            flush=True,
        )
        self.work, self.wall = self.work + work, self.wall + wall
        self.blocks, self.longest = self.blocks + len(keys), max([self.longest, *seconds])
        self.own_cpu -= time.thread_time() - own
        return total

    async def read_frames(self, frames, *rest, real=tcp.from_frames, **options):
        """Counts what the driver's client and scheduler get, but for the tasks that it submits."""
        size = sum(memoryview(frame).nbytes for frame in frames)
        message = await real(frames, *rest, **options)
        batch = message if isinstance(message, list | tuple) else []
        submitted = any(isinstance(m, dict) and m.get("op") == "update-graph" for m in batch)
        self.received += size * (self.counting and not submitted)
        return message


def serve(*arguments):
    gc.freeze()  # as every local worker does
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    asyncio.run(worker.serve(*arguments))


def simulate(name, home, workers, scale):
    shapes, call, sampled, usual_scale = JOBS[name]
    os.environ.update(ENVIRONMENT)
    with (
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as timer,
        tempfile.TemporaryDirectory(dir=home) as folder,
    ):
        paths = [home / f"{m}x{d}.zarr" for m, d in shapes]
        for path, shape in zip(paths, shapes, strict=True):
            if not (path / "whole").exists():
                timer.submit(write_input, path, *shape).result()
        # Forked workers share their imports, which 64 could neither hold nor make on two cores.
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(timer.submit(compile_loops, name, paths).result())
        cluster = connect(sh.Runtime(), workers=0)
        client, scale = cluster.client, scale or usual_scale
        run = Simulation(timer, sampled, scale, workers, folder)
        for _ in range(workers):
            arguments = client.scheduler.address, client.security, folder
            (process := context.Process(target=serve, args=arguments)).start()
            cluster.exits.callback(process.kill)
        with (
            cluster.exits,
            patch.object(Job, "fold", lambda *arguments: run.fold(*arguments)),
            patch.object(tcp, "from_frames", run.read_frames),
        ):
            client.wait_for_workers(workers)
            began = time.thread_time()
            call(*paths, runtime=sh.Runtime(client=client, memory=MEMORY, workdir=folder))
            run.own_cpu += time.thread_time() - began
    ideal = run.work / workers
    print(
        f"{name}: {run.blocks:,} blocks, {run.work:,.0f} s on one core, of which the longest "
        f"block is {run.longest / run.work:.2%}.\n"
        f"On {workers} workers, time × {run.scale:g}: {run.wall:.1f} s in passes, efficiency "
        f"{ideal / run.wall:.1%}; with the driver's own {run.own_cpu:.1f} s, "
        f"{ideal / (run.wall + run.own_cpu):.1%}.\n"
        f"The driver received {run.received / 1e6:.0f} MB and peaked at "
        f"{peak_memory() / 1e6:.0f} MB. The machine's load is {os.getloadavg()[0]:.1f}.\n"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=list(JOBS))
    parser.add_argument("--workers", type=int, default=64)
    parser.add_argument("--scale", type=float, default=0, help="by default, each job's own")
    options = parser.parse_args()
    options.folder.mkdir(exist_ok=True)
    if len(options.names) == 1:
        simulate(options.names[0], options.folder.resolve(), options.workers, options.scale)
        return
    for name in options.names:  # a process for each, so that its peak is its own
        flags = [f"--workers={options.workers}", f"--scale={options.scale}"]
        subprocess.run(
            [sys.executable, "-m", __spec__.name, options.folder, name, *flags], check=True
        )


if __name__ == "__main__":
    main()
