"""Streams, and launching numba's kernels on CuPy's arrays."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from queue import SimpleQueue
from typing import Any

import cupy as cp
from numba import cuda

from scalehsic.arrays import Singles
from scalehsic.native.gpu import STREAMS

jit: Any = cuda.jit
thread: Any = cuda
_compiling = threading.Lock()


@cache
def _idle() -> SimpleQueue[Any]:
    streams: SimpleQueue[Any] = SimpleQueue()
    for _ in range(STREAMS):
        streams.put(cp.cuda.Stream(non_blocking=True))
    # A small block is bound to leave the device part idle, which numba would warn of.
    warnings.filterwarnings("ignore", message=".*Grid size.*")
    return streams


@contextmanager
def own_stream() -> Iterator[None]:
    """Wait for a free stream, and work on it."""
    with _compiling:
        streams = _idle()
    stream = streams.get()
    try:
        with stream:
            yield
    finally:
        streams.put(stream)


def product(left: Singles, right: Singles) -> Singles:
    """left @ right.T, worked out on the device."""
    with own_stream():
        a = cp.asarray(left)
        found: Singles = (a @ (a if right is left else cp.asarray(right)).T).get()
        return found


def launch(kernel: Any, grid: tuple[int, ...], block: tuple[int, ...], *arguments: Any) -> None:
    """Run a kernel on the current stream."""
    stream = thread.external_stream(cp.cuda.get_current_stream().ptr)
    arrays = [
        thread.as_cuda_array(a, sync=False) if isinstance(a, cp.ndarray) else a for a in arguments
    ]
    with _compiling:
        kernel[grid, block, stream](*arrays)
