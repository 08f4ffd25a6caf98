"""How far a pass has come: a bar on a terminal, and log lines elsewhere."""

import sys
import time
from typing import Any, Self

from scalehsic.errors import log

bars = True  # the command line turns them off for --quiet and for JSON logs
_BAR_AFTER, _LINE_EVERY = 1.0, 10.0  # seconds


def duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.{int(seconds < 10 * length)}f} {unit}"
    return f"{seconds:.{int(seconds < 10)}f} s"


def size(count: float) -> str:
    for unit, length in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6)):
        if count >= length:
            return f"{count / length:,.{int(count < 10 * length)}f} {unit}"
    return "< 1 MB"


def printable(text: str) -> str:
    """Text that cannot steer a terminal, whatever a column or file is called."""
    return "".join(c if c.isprintable() or c == "\n" else " " for c in text)


class Progress:
    def __init__(self, label: str, total: int, done: int) -> None:
        self.label, self.total, self.first, self.done = label, total, done, done
        self.began = time.monotonic()
        self.due, self.lines = self.began + _BAR_AFTER, 0
        self.bar: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.bar:
            self.bar.stop()

    def advance(self, blocks: int = 1) -> None:
        for _ in range(blocks):
            self.done += 1
            log.debug("%s: block %s of %s", self.label, self.done, self.total)
        now = time.monotonic()
        if now < self.due or self.done == self.total:
            return
        rate = (now - self.began) / (self.done - self.first)
        left = rate * (self.total - self.done)
        text = f"{self.done:,}/{self.total:,} blocks, {duration(left)} left"
        if bars and ("ipykernel" in sys.modules or (sys.stderr and sys.stderr.isatty())):
            self.bar = self.bar or self._start()
            self.bar.update(self.bar.task_ids[0], completed=self.done, text=text)
            self.due = now + 0.1
            return
        if self.lines or left > _LINE_EVERY / 2:
            facts = {"pass": self.label, "done": self.done, "total": self.total, "left": left}
            log.info("%s: %s", self.label, text, extra={"facts": facts})
        # A job of days should not fill a log.
        self.lines += 1
        self.due = now + max(_LINE_EVERY, (now - self.began) / 20)

    def _start(self) -> Any:
        from rich import progress
        from rich.console import Console

        bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TextColumn("{task.fields[text]}"),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
        )
        bar.add_task(printable(self.label), total=self.total, text="")
        bar.start()
        return bar
