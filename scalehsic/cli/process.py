"""What every command does as a process: its logs, its signals and its exit status."""

import json
import logging
import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from scalehsic.engine import progress
from scalehsic.engine.call import plain
from scalehsic.engine.runtime import Runtime
from scalehsic.errors import BusyError, InputError, explain, log, redact

FAILED, BAD_INPUT, TRY_AGAIN = 1, 2, 75
RUNTIME_KEYS = ("workers", "memory", "cluster", "workdir", "device")
_TIME_LIMIT = getattr(signal, "SIGUSR1", None)  # Slurm's warning, where there is such a signal
_STOPS = [number for number in (signal.SIGTERM, _TIME_LIMIT) if number]


class Stopped(BaseException):
    """A signal, raised in the main thread so that every `with` block cleans up."""


def runtime_options() -> list[click.Parameter]:
    return [
        click.Option(["--workers"], type=int, help="Worker processes. 1 runs on one core."),
        click.Option(["--memory"], metavar="SIZE", help="The limit for each worker, such as 2GB."),
        click.Option(
            ["--cluster"],
            type=click.Path(),
            help="A profile that says where to run, such as cluster/slurm.yaml.",
        ),
        click.Option(["--workdir"], type=click.Path(), help="Where to keep checkpoints."),
        click.Option(["--device"], type=click.Choice(["cpu", "gpu"]), help="Where products run."),
    ]


def take_runtime(options: dict[str, Any]) -> Runtime:
    given = {key: options.pop(key) for key in RUNTIME_KEYS}
    return Runtime(**{key: value for key, value in given.items() if value is not None})


def output_options() -> list[click.Parameter]:
    return [
        click.Option(["--json", "as_json"], is_flag=True, help="Print one JSON object."),
        click.Option(["--log-format"], type=click.Choice(["text", "json"]), help="For stderr."),
        click.Option(["-q", "--quiet"], is_flag=True, help="Log only warnings and errors."),
        click.Option(["-v", "--verbose"], is_flag=True, help="Log each block, and tracebacks."),
    ]


def print_json(value: Any) -> None:
    click.echo(json.dumps(plain(value), indent=1))


class _Lines(logging.Handler):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self.as_json = as_json

    def emit(self, record: logging.LogRecord) -> None:
        text = redact(logging.Formatter().format(record))  # other libraries' warnings come here too
        when = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(record.created))
        if self.as_json:
            entry = {"time": when, "level": record.levelname.lower(), "message": text}
            text = json.dumps(plain(getattr(record, "facts", {})) | entry)
        elif not sys.stderr.isatty() and not getattr(record, "final", False):
            text = f"{when} {text}"
        # Looked up each time: a progress bar takes sys.stderr over, to keep lines above itself.
        print(progress.printable(text), file=sys.stderr, flush=True)


def _stop(number: int, _: object) -> None:
    for each in _STOPS:  # Slurm may send both: finish cleaning up
        signal.signal(each, signal.SIG_IGN)
    raise Stopped(number)


@contextmanager
def as_process(options: dict[str, Any]) -> Iterator[None]:
    """Takes the logging options, and turns errors and signals into messages and exit statuses."""
    as_json = options.pop("log_format", None) == "json"
    quiet, verbose = options.pop("quiet", False), options.pop("verbose", False)
    handler, loggers = _Lines(as_json), (log, logging.getLogger("py.warnings"))
    for logger in loggers:
        logger.addHandler(handler)
    logging.captureWarnings(True)
    log.setLevel(logging.DEBUG if verbose else logging.WARNING if quiet else logging.INFO)
    progress.bars = not (quiet or as_json)
    previous = {number: signal.signal(number, _stop) for number in _STOPS}
    try:
        yield
    except (Stopped, KeyboardInterrupt) as stop:
        log.warning("Stopped. Run the same command again to carry on.")
        if stop.args == (_TIME_LIMIT,):
            from scalehsic.engine.clusters.batch import requeue

            requeue()
        sys.exit(TRY_AGAIN)
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(FAILED)
    except Exception as error:
        bad_input = isinstance(error, InputError)
        log.error("Error: %s", explain(error), exc_info=verbose and error, extra={"final": True})
        sys.exit(TRY_AGAIN if isinstance(error, BusyError) else BAD_INPUT if bad_input else FAILED)
    finally:
        for number, action in previous.items():
            signal.signal(number, action)
        for logger in loggers:
            logger.removeHandler(handler)
        logging.captureWarnings(False)
        log.setLevel(logging.NOTSET)
