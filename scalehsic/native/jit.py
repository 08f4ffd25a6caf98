"""Compiling loops with numba: its options, and a disk cache that nodes can share."""

import gc
import sys
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, cast

import numba
from numba.core.compiler import Compiler
from numba.core.registry import cpu_target

F = TypeVar("F", bound=Callable[..., Any])

# Every fast-math licence but the two that assume NaN and infinity away.
FAST = {"reassoc", "contract", "arcp", "nsz", "afn"}
# Python never calls a helper, and leaving out the means to do so saves a tenth of the compiling.
_HELPER = {"fastmath": FAST, "no_cpython_wrapper": True}


def _jit(*signature: str, **options: Any) -> Any:
    jit: Any = numba.njit
    return jit(*signature, nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options)


@cache
def _stamp(module: str) -> int:
    """A checksum of a module's source, and that of the package's modules which it draws on."""
    found, waiting = set(), [module]
    while waiting:
        found.add(name := waiting.pop())
        for value in list(vars(sys.modules[name]).values()):
            home = (
                value.__name__
                if isinstance(value, ModuleType)
                else getattr(value, "__module__", "")
            )
            # A package gains its modules as they are imported, which differs from call to call.
            gained = isinstance(value, ModuleType) and home.startswith(f"{name}.")
            if str(home).startswith("scalehsic.") and home not in found and not gained:
                waiting.append(home)
    files = sorted(str(sys.modules[name].__file__) for name in found)
    return zlib.crc32(b"".join(Path(file).read_bytes() for file in files))


@cache
def _target() -> int:
    """A checksum of what the machine code depends on: the processor's features, and numba."""
    context: Any = cpu_target.target_context
    return zlib.crc32(repr((context.codegen().magic_tuple(), numba.__version__)).encode())


class Loop:
    """A function that numba compiles, or loads from its cache, at the first call."""

    pipeline: Any = Compiler

    def __init__(self, function: Callable[..., Any], signature: str, fastmath: Any = FAST) -> None:
        self.function, self.signature, self.fastmath = function, signature, fastmath
        self.source = _stamp(function.__module__)
        self.dispatcher: Any = None

    def __call__(self, *arguments: Any) -> Any:
        return (self.dispatcher or self.ready())(*arguments)

    def ready(self) -> Any:
        if self.dispatcher is None:
            collecting = gc.isenabled()
            gc.disable()  # numba makes millions of objects, and searching them takes a fifth longer
            try:
                self.dispatcher = self._compile(cache=True)
            except Exception:  # a cache that is read-only, full or damaged; other errors recur
                self.dispatcher = self._compile(cache=False)
            finally:
                if collecting:
                    gc.enable()
        return self.dispatcher

    def _compile(self, cache: bool) -> Any:
        # numba names the cache's files after the function. By itself it misses a change to a
        # helper in another file, and it numbers the versions for different processors in one
        # index without a lock, so that a node can load another's code and die of SIGILL.
        self.function.__qualname__ = f"{self.function.__name__}_{self.source:x}_{_target():x}"
        options = {"cache": cache, "fastmath": self.fastmath, "pipeline_class": self.pipeline}
        return _jit(self.signature, **options)(self.function)


def compiled(signature: str, fastmath: Any = FAST) -> Callable[[F], F]:
    """A loop called from Python.

    It has exactly one signature, because numba's disk cache can mix up several when
    processes compile at once.
    """

    def define(function: F) -> F:
        return cast(F, Loop(function, signature, fastmath))

    return define


def helper(function: F) -> F:
    """A function called from compiled loops, and cached as part of them."""
    return cast(F, _jit(**_HELPER)(function))


def lean(function: F) -> F:
    """A helper that allocates nothing, and so need not count references to its arrays."""
    return cast(F, _jit(**_HELPER, _nrt=False)(function))


def inner(function: F) -> F:
    """A `lean` helper that is pasted into its caller, so that the loop around it can vectorise."""
    return cast(F, _jit(**_HELPER, _nrt=False, forceinline=True)(function))


def strict(function: F) -> F:
    """A `lean` helper whose arithmetic is done exactly as it is written."""
    return cast(F, _jit(no_cpython_wrapper=True, _nrt=False)(function))
