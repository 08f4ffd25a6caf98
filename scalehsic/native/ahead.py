"""Compiling every loop into numba's cache, ahead of its first call."""

import re
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path

from scalehsic.native.jit import Loop

_PACKAGE = Path(__file__).parents[1]
_MOST_PROCESSES = 8  # each takes a few hundred megabytes


def compile_all(processes: int) -> int:
    """Share the modules that have loops among new processes, and return the number of loops."""
    # Other modules are not imported, since some need a GPU or an extra.
    modules = [
        ".".join(file.relative_to(_PACKAGE.parent).with_suffix("").parts)
        for file in sorted(_PACKAGE.rglob("*.py"))
        if re.search(rb"\n@(compiled|each_cell)\(", file.read_bytes())
    ]
    with ProcessPoolExecutor(min(processes, _MOST_PROCESSES), get_context("spawn")) as pool:
        return sum(pool.map(_compile, modules))


def _compile(module: str) -> int:
    loops = [value for value in vars(import_module(module)).values() if isinstance(value, Loop)]
    return len([loop.ready() for loop in loops if loop.function.__module__ == module])
