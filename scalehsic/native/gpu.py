"""The three inner loops on a GPU: CuPy's arrays and products, and kernels compiled by numba.

Planning, merging and the nulls are the CPU's own. Nothing here is imported unless a GPU is asked
for, except this check.
"""

from functools import cache

from scalehsic.errors import InputError

STREAMS = 4  # tasks on the device at once, so that one's transfers overlap another's arithmetic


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
