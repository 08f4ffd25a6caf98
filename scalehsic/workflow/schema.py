"""The keys of a workflow file, and their JSON Schema for editors."""

import json
from typing import Any

from scalehsic import tasks
from scalehsic.tasks.arguments import DEFINITIONS
from scalehsic.tasks.definition import OPEN_OPTIONS, REQUIRED, Parameter, Task

NAME = r"^[A-Za-z0-9_][A-Za-z0-9_-]{0,63}$"
TOP = {
    "version": {"const": 1},
    "seed": {"type": "integer", "minimum": 0, "description": "The seed of steps that set none."},
    "output": {
        "type": "string",
        "description": "Relative to this file. May hold {date} or {date-7}.",
    },
    "date": {"type": "string", "description": "What {date} stands for. Unset: today."},
    "runtime": {
        "type": "object",
        "additionalProperties": False,
        "properties": {
            "workers": {"type": "integer", "minimum": 1},
            "memory": {"type": ["string", "integer"]},
            "workdir": {"type": "string"},
            "device": {"enum": ["cpu", "gpu"]},
        },
    },
}
_WHERE = {"type": "object", "description": "Keeps some rows, or a region, of the step's inputs."}


def step_parameters(task: Task) -> dict[str, Parameter]:
    """A task's parameters, less the two that the workflow supplies."""
    return {name: p for name, p in task.parameters.items() if name not in ("out", "runtime")}


def _step(task: Task) -> dict[str, Any]:
    parameters = step_parameters(task)
    schemas = {name: p.rule.schema | {"description": p.help} for name, p in parameters.items()}
    schemas["where"] = _WHERE
    each = {
        "type": "object",
        "propertyNames": {"enum": list(schemas)},
        "properties": {"where": {"type": ["array", "object"]}},
        "additionalProperties": {"type": "array", "minItems": 1},
    }
    required = [name for name, p in parameters.items() if p.default is REQUIRED]
    return {
        "if": {"properties": {"task": {"const": task.name}}},
        "then": {
            "description": task.description.partition("\n")[0],
            "additionalProperties": False,
            "properties": {"task": {}, "each": each, **schemas},
            "anyOf": [{"required": required}, {"required": ["each"]}],
        },
    }


def json_schema() -> dict[str, Any]:
    options = {n: p.rule.schema | {"description": p.help} for n, p in OPEN_OPTIONS.items()}
    file = {
        "type": ["string", "array", "object"],
        "required": ["path"],
        "additionalProperties": False,
        "properties": {"path": {"type": ["string", "array"]}, **options},
    }
    step = {
        "type": "object",
        "required": ["task"],
        "properties": {"task": {"enum": list(tasks.TASKS)}},
        "allOf": [_step(tasks.find(name)) for name in tasks.TASKS],
    }
    named = {"type": "object", "propertyNames": {"pattern": NAME}}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "definitions": DEFINITIONS,
        "title": "scalehsic workflow",
        "type": "object",
        "required": ["version", "steps"],
        "additionalProperties": False,
        "properties": TOP
        | {
            "inputs": named | {"additionalProperties": file},
            "steps": named | {"additionalProperties": step, "minProperties": 1},
        },
    }


def as_text(schema: Any, indent: str = "") -> str:
    """JSON with each short part on one line, so that a change to a task is a small diff."""
    text, inner = json.dumps(schema), indent + " "
    if len(text) <= 300 or not isinstance(schema, dict | list):
        return text
    if isinstance(schema, list):
        items = [as_text(item, inner) for item in schema]
    else:
        items = [f"{json.dumps(key)}: {as_text(item, inner)}" for key, item in schema.items()]
    return f"{text[0]}\n{inner}" + f",\n{inner}".join(items) + f"\n{indent}{text[-1]}"
