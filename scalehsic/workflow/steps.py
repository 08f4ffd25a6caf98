"""A workflow, once it has been read and checked."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from scalehsic.data.conditions import Where
from scalehsic.engine.document import Section
from scalehsic.tasks.definition import Task


@dataclass(frozen=True)
class Input:
    path: str | list[str]
    options: dict[str, Any]  # for open_data, but for `where`
    place: str
    where: Where = ()

    @property
    def paths(self) -> list[str]:
        return self.path if isinstance(self.path, list) else [self.path]


@dataclass(frozen=True)
class Reference:
    """An input (`genes`), a step's data (`markers.data:a,b`), a step's model, or a saved one."""

    kind: Literal["input", "step", "model", "saved"]
    name: str
    columns: tuple[str, ...] | None = None
    where: Where = ()  # the input's conditions, and then the step's


@dataclass(frozen=True)
class Step:
    name: str
    task: Task
    settings: dict[str, Any]
    data: dict[str, Reference | list[Reference]]
    section: Section

    def references(self) -> Iterator[tuple[str, Reference]]:
        for parameter, value in self.data.items():
            for reference in value if isinstance(value, list) else [value]:
                yield parameter, reference

    @property
    def upstream(self) -> list[str]:
        return [r.name for _, r in self.references() if r.kind in ("step", "model")]


@dataclass(frozen=True)
class Workflow:
    path: Path
    output: str
    template: str  # the output before {date} was filled in
    date: str
    runtime: dict[str, Any]
    inputs: dict[str, Input]
    steps: dict[str, Step]  # each after those that it refers to

    @cached_property
    def locations(self) -> list[str]:
        """The paths and URLs of all the inputs and saved models."""
        references = (r for step in self.steps.values() for _, r in step.references())
        saved = {reference.name for reference in references if reference.kind == "saved"}
        return [*(path for given in self.inputs.values() for path in given.paths), *saved]
