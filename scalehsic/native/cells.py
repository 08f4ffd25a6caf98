"""Loops over the cells of an array, written once for the CPU and for a GPU."""

from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np
from numba.core.compiler import Compiler

from scalehsic.native.gpu import namespace_of, on_gpu
from scalehsic.native.jit import Loop, inner


class _Unaliased(Compiler):
    """Tells LLVM that no argument overlaps one that is written, so a row's values are read once."""

    def define_pipelines(self) -> Any:
        self.state.flags.noalias = True
        return super().define_pipelines()  # type: ignore[no-untyped-call]


class CellLoop(Loop):
    """Calls a body with the row and column of each cell of the first array, and the arguments.

    It runs where that array is. NumPy arrays among the other arguments are copied there.
    """

    pipeline = _Unaliased

    def __init__(self, body: Callable[..., None], signature: str) -> None:
        self.body = body
        # numba cannot cache a closure, so the body is a global of its own copy of the loop.
        names = {"__name__": body.__module__, "_body": inner(body)}
        loop = FunctionType(_loop.__code__, names, body.__name__)
        super().__init__(loop, f"void(i8, i8, Tuple(({signature},)))")

    def __call__(self, *arguments: Any) -> None:
        height, width = arguments[0].shape
        if not on_gpu(arguments[0]):
            super().__call__(height, width, arguments)
        elif height * width:
            from scalehsic.native import cuda

            xp, grid = namespace_of(arguments[0]), (-(-height * width // cuda.CELLS),)
            moved = tuple(xp.asarray(a) if isinstance(a, np.ndarray) else a for a in arguments)
            cuda.launch(cuda.over_cells(self.body), grid, (cuda.CELLS,), height, width, moved)


def each_cell(signature: str) -> Callable[[Callable[..., None]], CellLoop]:
    """A `CellLoop` whose body takes a row, a column, and arguments of these types."""
    return lambda body: CellLoop(body, signature)


def _loop(height: int, width: int, arguments: Any) -> None:
    for i in range(height):
        for j in range(width):
            _body(i, j, *arguments)  # type: ignore[name-defined]  # noqa: F821
