"""numba's options, set once."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])

# Every fast-math licence but the two that assume NaN and infinity away.
FAST = {"reassoc", "contract", "arcp", "nsz", "afn"}
_OPTIONS = {"nogil": True, "error_model": "numpy"}


class _Loop:
    """A function that numba compiles, or loads from its cache, at the first call."""

    def __init__(self, function: Callable[..., Any], signature: str, fastmath: Any) -> None:
        self.function, self.signature, self.fastmath = function, signature, fastmath
        self.dispatcher: Any = None

    def __call__(self, *arguments: Any) -> Any:
        if self.dispatcher is None:
            try:
                self.dispatcher = self._compile(cache=True)
            except RuntimeError:  # a read-only install with no home has nowhere to cache
                self.dispatcher = self._compile(cache=False)
        return self.dispatcher(*arguments)

    def _compile(self, cache: bool) -> Any:
        jit = numba.njit(self.signature, cache=cache, fastmath=self.fastmath, **_OPTIONS)
        return jit(self.function)


def compiled(signature: str, fastmath: Any = FAST) -> Callable[[F], F]:
    """A loop called from Python.

    It has exactly one signature, because numba's disk cache can mix up several when
    processes compile at once.
    """
    return lambda function: cast(F, _Loop(function, signature, fastmath))


def helper(function: F) -> F:
    """A function called from compiled loops, and cached as part of them."""
    return cast(F, numba.njit(fastmath=FAST, **_OPTIONS)(function))


def inlined(function: F) -> F:
    """A helper pasted into its caller, so that the loop around it can vectorise."""
    return cast(F, numba.njit(fastmath=FAST, inline="always", **_OPTIONS)(function))
