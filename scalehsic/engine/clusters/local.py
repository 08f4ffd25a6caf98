"""Worker processes on this machine.

They listen on loopback, and use TLS as well because other users share a login node. Dask's own
classes cannot start them: `LocalCluster`'s workers run the user's script again unless it has a
`__main__` guard, and `SubprocessCluster` cannot hand its workers a key that is held in memory.
"""

import os
import pickle
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from scalehsic.errors import log
from scalehsic.files import temporary

ENVIRONMENT = {  # of every worker that we start
    **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"),
    # Without these, glibc keeps freed blocks and a worker's memory creeps past its plan.
    "MALLOC_TRIM_THRESHOLD_": str(2**26),
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    # Dask keeps sampling every thread and the machine, for a dashboard that is off.
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
    "DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__INTERVAL": "10s",
    "DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL": "1s",
}
# Collecting garbage while importing finds none, and takes a tenth of the time.
_START = (
    "import gc, sys; gc.disable(); sys.path[0] = sys.argv[1]; import scalehsic.kernels.gram;"
    "from scalehsic.engine.clusters.worker import main; gc.freeze(); gc.enable(); main()"
)


class Processes:
    """Workers that start importing at once, and connect when they are given an address."""

    def __init__(self, count: int, gpu: bool) -> None:
        self.gpu = gpu
        self.running = [self._spawn(number) for number in range(count)]
        self.greeting = b""

    def _spawn(self, number: int) -> "subprocess.Popen[bytes]":
        environment = os.environ | ENVIRONMENT
        if self.gpu:  # each worker's first card is another one
            cards = _cards()
            environment["CUDA_VISIBLE_DEVICES"] = cards[number % len(cards)]
        command = [sys.executable, "-c", _START, str(Path(__file__).parents[3])]
        return subprocess.Popen(command, stdin=subprocess.PIPE, env=environment, bufsize=0)

    def introduce(self, address: str, security: object) -> None:
        """Send every worker the scheduler's address and the key, through its private pipe."""
        self.greeting = pickle.dumps((sys.path, address, security, temporary().path))
        for process in self.running:
            self._greet(process)

    def _greet(self, process: "subprocess.Popen[bytes]") -> None:
        assert process.stdin
        with suppress(BrokenPipeError):  # it has died already, and will be replaced
            process.stdin.write(self.greeting)

    def replace_dead(self) -> None:
        dead = [number for number, process in enumerate(self.running) if process.poll() is not None]
        for number in dead:
            with self.running[number] as process:
                log.warning("A worker ended with status %s. Starting another.", process.returncode)
            self.running[number] = self._spawn(number)
            self._greet(self.running[number])

    def stop(self) -> None:
        for process in self.running:
            with process:
                process.kill()


def _cards() -> list[str]:
    if visible := os.environ.get("CUDA_VISIBLE_DEVICES"):
        return visible.split(",")
    return [str(n) for n, _ in enumerate(Path("/dev").glob("nvidia[0-9]*"))] or ["0"]
