"""Streams, and launching numba's kernels on CuPy's arrays."""

import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from queue import SimpleQueue
from types import FunctionType
from typing import Any

import cupy as cp
import numpy as np
from numba import cuda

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


@cache
def over_cells(body: Callable[..., None]) -> Any:
    """A kernel that runs the body of a `cells.each_cell` loop, with a thread for each cell."""
    cell = _for_device(body)

    def kernel(height: int, width: int, arguments: Any) -> None:
        place = thread.blockIdx.x * np.int64(thread.blockDim.x) + thread.threadIdx.x
        if place < height * width:
            cell(place // width, place % width, *arguments)

    return jit(kernel)


def _for_device(function: Any) -> Any:
    """The same source as a device function, and likewise each compiled helper that it calls."""
    names = {
        name: _for_device(value.py_func) if hasattr(value, "py_func") else value
        for name, value in function.__globals__.items()
        if name in function.__code__.co_names
    }
    return jit(device=True, fastmath=True)(FunctionType(function.__code__, names))


def launch(kernel: Any, grid: tuple[int, ...], block: tuple[int, ...], *arguments: Any) -> None:
    """Run a kernel on the current stream."""
    stream = thread.external_stream(cp.cuda.get_current_stream().ptr)
    with _compiling:
        kernel[grid, block, stream](*_for_numba(arguments))


def _for_numba(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_for_numba, value))
    return thread.as_cuda_array(value, sync=False) if isinstance(value, cp.ndarray) else value
