"""Running blocks in this process, with one BLAS thread each."""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

from threadpoolctl import ThreadpoolController

from scalehsic.engine.runtime import DEFAULT_MEMORY


class _OneBlasThread:
    """Holds BLAS to one thread while any job runs.

    Parallelism comes from the blocks, and BLAS's own would change the last bits with the cores.
    """

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.users = self.modules = 0
        self.libraries: list[Any] = []
        self.previous: dict[str, tuple[Any, int]] = {}

    def __enter__(self) -> None:
        with self.lock:
            self.users += 1
            self.apply()

    def apply(self) -> None:
        with self.lock:
            # The scan takes a millisecond, and only an import can load another library.
            if self.modules != len(sys.modules):
                self.libraries = ThreadpoolController().select(user_api="blas").lib_controllers
                self.modules = len(sys.modules)
            for library in self.libraries:
                if (count := library.get_num_threads()) != 1:
                    self.previous.setdefault(library.filepath, (library, count))
                    library.set_num_threads(1)

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.users -= 1
            while self.users == 0 and self.previous:
                library, count = self.previous.popitem()[1]
                library.set_num_threads(count)


one_blas_thread = _OneBlasThread()


@cache
def default_threads() -> int:
    """A thread a core, or fewer if this machine or container lacks the memory for them."""
    from dask.system import CPU_COUNT  # which heeds affinity and a container's quota

    # distributed.system knows the memory too, but takes a quarter of a second to import.
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    container = Path("/sys/fs/cgroup/memory.max")
    if container.exists() and (limit := container.read_text().strip()).isdigit():
        memory = min(memory, int(limit))
    return max(1, min(CPU_COUNT, memory // DEFAULT_MEMORY))


def ordered_map(
    function: Callable[[Any], Any], keys: Iterable[Any], threads: int
) -> Generator[Any]:
    """`map` on several threads, with few results held at a time."""
    keys = iter(keys)
    pool = ThreadPoolExecutor(threads, thread_name_prefix="scalehsic")
    window: deque[Future[Any]] = deque()
    try:
        while True:
            window.extend(pool.submit(function, k) for k in islice(keys, 2 * threads - len(window)))
            if not window:
                return
            yield window.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
