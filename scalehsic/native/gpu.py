"""Whether there is a GPU, and how code that serves either device tells its arrays apart.

CuPy and numba's CUDA target are imported only once a GPU is asked for.
"""

from contextlib import AbstractContextManager, nullcontext
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from scalehsic.errors import InputError

STREAMS = 8  # tasks on the device at once, so that one's transfers overlap another's arithmetic


@cache
def task_memory() -> int:
    """The device bytes that one task may use. Refuses if there is no GPU to run on."""
    try:
        import cupy
        import numba_cuda  # noqa: F401
    except ImportError as error:
        raise InputError(
            f"device='gpu' needs {error.name}, which is not installed. "
            "Run pip install '.[gpu]' in the scalehsic folder, or use device='cpu'."
        ) from error
    try:
        return int(0.8 * cupy.cuda.runtime.memGetInfo()[1] / STREAMS)
    except RuntimeError as error:
        raise InputError(
            f"device='gpu' was asked for, but this machine has no usable NVIDIA GPU ({error}). "
            "Run where there is one, or use device='cpu'."
        ) from error


def turn(device: str) -> AbstractContextManager[None]:
    """On a GPU, wait for a free stream and work on it."""
    if device != "gpu":
        return nullcontext()
    from scalehsic.native.cuda import own_stream

    return own_stream()


@cache
def namespace(device: str) -> Any:
    """NumPy, or for a GPU CuPy."""
    return import_module("cupy" if device == "gpu" else "numpy")


def namespace_of(array: Any) -> Any:
    return namespace("gpu" if on_gpu(array) else "cpu")


def on_gpu(array: Any) -> bool:
    return hasattr(array, "get")


def to_host(array: Any) -> Any:
    return array.get() if on_gpu(array) else array


def bincount(values: Any) -> Any:
    """How often each whole number from 0 up occurs in an array. The counts are on the CPU."""
    if not values.size:
        return np.zeros(1, np.int64)
    return to_host(namespace_of(values).bincount(values.ravel()))
