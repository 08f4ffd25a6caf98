"""The errors that users are meant to see."""

import difflib
import errno
import re
from collections.abc import Iterable


class InputError(ValueError):
    """Data or an argument that cannot be used. The message says what is wrong and what to do."""


class RunError(RuntimeError):
    """The input was fine, but the machines let the job down."""


class BusyError(RunError):
    """Another run holds the same output or checkpoints, so try again later."""


def suggest(name: object, choices: Iterable[str]) -> str:
    """A sentence to end a message about a wrong name: the nearest right one, or all of them."""
    names = list(choices)
    if near := difflib.get_close_matches(str(name)[:200], names, n=1):
        return f"Did you mean {near[0]!r}?"
    more = f", and {len(names) - 20:,} more" if len(names) > 20 else ""
    return f"Choose from: {', '.join(names[:20])}{more}." if names else "None is defined."


def public(text: str) -> str:
    """A path or URL without the password or signed query that it may carry."""
    return re.sub(r"(?<=://)[^/]*@|\?.*", "", text) if "://" in text else text


def explain(error: Exception) -> tuple[str, bool]:
    """A message for any error, and whether the input is at fault."""
    if isinstance(error, InputError | RunError):
        return str(error), isinstance(error, InputError)
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        where = f" at {error.filename}" if error.filename else ""
        return f"The disk is full{where}. Free some space and run again to carry on.", False
    if isinstance(error, MemoryError):
        return f"Out of memory ({error}). Set memory to what the machine can spare.", False
    return f"{type(error).__name__}: {error}", False
