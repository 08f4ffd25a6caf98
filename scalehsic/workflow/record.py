"""What became of each step of a run, and run.json, which keeps that for the next run."""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self, TypedDict

from upath import UPath

from scalehsic.files import write_whole

STATE = ".scalehsic"  # the folder, in the output, for the record, the lock and the checkpoints
FINISHED = ("ran", "cached")
_FORMAT = 1


class Outcome(TypedDict, total=False):
    """One step, as `Run.steps` and `--json` give it. Only `task` and `status` are always there."""

    task: str
    status: str
    reason: str  # why it was skipped, or cannot be estimated
    error: str
    bad_input: bool  # whether the error is the input's fault
    started: str
    seconds: float
    folder: str
    result: dict[str, Any]  # the result's summary
    method: str | None  # this and the rest are a dry run's `Cost`
    blocks: int | None
    memory: int | None
    disk: int | None


def brief(outcome: Outcome) -> Outcome:
    """The outcome without the result's summary, which is in the result's own folder."""
    short = outcome.copy()
    short.pop("result", None)
    return short


@dataclass
class RunRecord:
    steps: dict[str, Outcome] = field(default_factory=dict)
    copies: dict[str, str] = field(default_factory=dict)  # each step's copies, as keys and spaces

    @classmethod
    def read(cls, output: UPath) -> Self:
        """The last run's record, or an empty one."""
        with suppress(FileNotFoundError, ValueError):
            stored = json.loads((output / STATE / "run.json").read_bytes())
            if stored.get("format") == _FORMAT:
                return cls(stored["steps"], stored["copies"])
        return cls()

    def write(self, output: UPath) -> None:
        steps = {name: brief(outcome) for name, outcome in self.steps.items()}
        stored = {"format": _FORMAT, "steps": steps, "copies": self.copies}
        write_whole(output / STATE / "run.json", json.dumps(stored).encode())
