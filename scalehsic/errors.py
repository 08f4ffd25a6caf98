"""The errors that users are meant to see, and keeping secrets out of all that they are shown."""

import difflib
import errno
import logging
import re
from collections.abc import Iterable

_CREDENTIALS = re.compile(
    r"""(?<=://) (?:
        [^\s/:?\[]* : (?!\d+[/?])  # a name and a colon, unless a port follows
        [^\s@]{0,2000}  # a password, which may hold any character,
        (?: @ (?![\w.:-]+/[^\s?]*\?\w+=) [^\s@]* )*  # even an @, but not the one before the host
        | [^\s/?]*  # or a token alone
    ) @""",
    re.VERBOSE,
)
# A query or fragment runs to the next space, less the punctuation of the sentence around it.
_TO_SPACE = r"""\S*?(?=['"),.:;>\]}]{0,8}(?:\s|$))"""
_WEB_QUERY = re.compile(rf"(https?://[^\s?#]{{0,2000}})[?#](?=\S){_TO_SPACE}", re.IGNORECASE)
# Elsewhere, ? and # may be part of a name, so only "?name=value" counts.
_SETTINGS = re.compile(rf"[?#][\w.%&-]+={_TO_SPACE}")

_LISTED = 20  # choices that a message spells out


def redact(text: str) -> str:
    """The text with every URL in it stripped of its user name, password, query and fragment.

    scalehsic's errors and log records pass through this by themselves. Call it on any location
    that is printed or stored in another way.
    """
    before, scheme, rest = text.partition("://")
    if not scheme:
        return text
    text = before + _SETTINGS.sub("", _CREDENTIALS.sub("", scheme + rest))
    return _WEB_QUERY.sub(r"\1", text)


def _redact_record(record: logging.LogRecord) -> bool:
    record.msg, record.args = redact(record.getMessage()), ()
    if record.exc_info:  # other libraries' errors quote URLs whole
        record.exc_text = redact(logging.Formatter().formatException(record.exc_info))
        record.exc_info = None
    return True


log = logging.getLogger("scalehsic")
log.addFilter(_redact_record)


class _Redacted(Exception):
    def __init__(self, message: str = "") -> None:
        super().__init__(redact(message))


class InputError(_Redacted, ValueError):
    """Data or an argument that cannot be used. The message says what is wrong and what to do."""


class DeterminedError(InputError):
    """The covariates determine a variable, so nothing of it is left to test."""


class RunError(_Redacted, RuntimeError):
    """The input was fine, but the machines let the job down."""


class BusyError(RunError):
    """Another run holds the same output or checkpoints, so try again later."""


def suggest(name: object, choices: Iterable[str]) -> str:
    """A sentence to end a message about a wrong name: the nearest right one, or all of them."""
    names = list(choices)
    if near := difflib.get_close_matches(str(name)[:200], names, n=1):
        return f"Did you mean {near[0]!r}?"
    more = f", and {len(names) - _LISTED:,} more" if len(names) > _LISTED else ""
    return f"Choose from: {', '.join(names[:_LISTED])}{more}." if names else "None is defined."


def unknown(name: str, what: str, wanted: object, choices: Iterable[object]) -> InputError:
    """The error for a name that is not there, with the nearest names and the choices."""
    names = [str(choice) for choice in choices]
    hint = suggest(wanted, names)
    listed = f" It has: {', '.join(names)}." if hint.endswith("?") and len(names) <= _LISTED else ""
    return InputError(f"{name} has no {what} {wanted!r}. {hint}{listed}")


def needs_extra(what: str, package: str, extra: str) -> InputError:
    """The error for an optional package that is not installed."""
    return InputError(
        f"{what} needs {package}, which comes with the extra scalehsic[{extra}]. "
        f"Run pip install {package}, or pip install '.[{extra}]' in the scalehsic folder."
    )


def explain(error: Exception) -> str:
    """A message for any error, ours or another library's, that is fit to show and to store."""
    if isinstance(error, InputError | RunError):
        return str(error)
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        where = f" at {error.filename}" if error.filename else ""
        return redact(f"The disk is full{where}. Free some space and run again to carry on.")
    if isinstance(error, MemoryError):
        return f"Out of memory ({error}). Set memory to what the machine can spare."
    return redact(f"{type(error).__name__}: {error}")
