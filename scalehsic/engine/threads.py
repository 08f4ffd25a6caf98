"""Running blocks in this process, with one BLAS thread each."""

import sys
import threading
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from itertools import islice
from typing import Any

from threadpoolctl import ThreadpoolController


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


def unordered_map(
    function: Callable[[Any], Any], keys: Iterable[Any], threads: int
) -> Generator[Any]:
    """`map` on several threads. Results come as they finish, and few are held at a time."""
    keys = iter(keys)
    pool = ThreadPoolExecutor(threads, thread_name_prefix="scalehsic")
    window: list[Future[Any]] = []
    try:
        while True:
            window += [pool.submit(function, k) for k in islice(keys, 2 * threads - len(window))]
            if not window:
                return
            future = wait(window, return_when=FIRST_COMPLETED).done.pop()
            if future.exception():
                for each in window:  # the error of the first key that has one, as with one thread
                    each.result()
            window.remove(future)
            yield future.result()
    finally:
        pool.shutdown(cancel_futures=True)
