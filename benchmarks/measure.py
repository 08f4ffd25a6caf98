"""How the benchmarks measure: CPU time, wall time and peak memory."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil


def _best(clock: Callable[[], float], call: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        start = clock()
        call()
        times.append(clock() - start)
    return min(times)


def cpu_time(call: Callable[[], object], repeats: int = 3) -> float:
    """The least CPU time of this process over `repeats` calls, so warm-up does not count."""
    return _best(time.process_time, call, repeats)


def wall_time(call: Callable[[], object], repeats: int = 3) -> float:
    return _best(time.perf_counter, call, repeats)


@dataclass(frozen=True)
class Run:
    seconds: float  # on the wall clock
    cpu: float  # of the driver and its workers
    driver: int  # peak resident bytes
    workers: list[int]
    output: str
    shares: list[float]  # the CPU seconds of each worker

    def __str__(self) -> str:
        workers = ", ".join(f"{peak / 1e6:.0f}" for peak in self.workers) or "none"
        return (
            f"{self.seconds:.1f} s wall, {self.cpu:.1f} s CPU; "
            f"peak MB: driver {self.driver / 1e6:.0f}, workers {workers}"
        )


def run(command: Sequence[str | os.PathLike[str]], **options) -> Run:
    """Run a command, and follow the kernel's high-water mark of each of its processes (Linux)."""
    start, before = time.perf_counter(), os.times()
    peaks: dict[int, int] = {}
    shares: dict[int, float] = {}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as process:
        while True:
            with suppress(psutil.Error, OSError, IndexError):
                driver = psutil.Process(process.pid)
                for each in [driver, *driver.children(recursive=True)]:
                    status = Path(f"/proc/{each.pid}/status").read_text()
                    peaks[each.pid] = 1024 * int(status.split("VmHWM:")[1].split()[0])
                    shares[each.pid] = sum(each.cpu_times()[:2])
            with suppress(subprocess.TimeoutExpired):
                output = process.communicate(timeout=0.1)[0]
                break
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    after = os.times()
    cpu = after.children_user + after.children_system - before.children_user
    cpu -= before.children_system
    own, _ = peaks.pop(process.pid, 0), shares.pop(process.pid, 0)
    seconds = time.perf_counter() - start
    return Run(seconds, cpu, own, list(peaks.values()), output, list(shares.values()))


def run_python(code: str, **options) -> Run:
    """`run` for a Python script in a new process."""
    return run([sys.executable, "-c", code], **options)


def run_scalehsic(*arguments: str | os.PathLike[str], **options) -> Run:
    return run([sys.executable, "-m", "scalehsic", *arguments], **options)
