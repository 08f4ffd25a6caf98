"""Checks an argument against its annotation, and says the same thing as JSON Schema.

pydantic does this too, but importing it would double the time of `scalehsic --help`.
"""

import dataclasses
import math
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from scalehsic.errors import InputError, suggest

Schema = dict[str, Any]
# The arguments that the command line and workflows spell in a way of their own.
Role = Literal["", "data", "known", "views", "model", "kernel", "method", "sets", "folder"]

DEFINITIONS: dict[str, Schema] = {}  # the long schemas, which others refer to by name


class Mismatch(Exception):
    """The value breaks this rule, though the argument may have another that it meets."""


@dataclass(frozen=True, eq=False)
class Rule:
    """What an argument may be."""

    wanted: str  # completes "... must be"
    convert: Callable[[Any], Any]  # gives the value as the task takes it, or raises Mismatch
    schema: Schema
    words: tuple[str, ...] = ()  # the names it accepts, for suggestions and shell completion
    role: Role = ""

    def takes(self, *types: str) -> bool:
        """Whether a value may be of one of these JSON types, such as "array"."""
        return not _types(self.schema).isdisjoint(types)

    def check(self, name: str, value: Any) -> Any:
        """The value as the task takes it, or an error that calls the argument `name`."""
        try:
            return self.convert(value)
        except Mismatch:
            near = suggest(value, self.words) if isinstance(value, str) else ""
            hint = f" {near}" if near.endswith("?") else ""
            shown = repr(value) if len(repr(value)) < 80 else f"a {type(value).__name__}"
            raise InputError(f"{name} must be {self.wanted}, not {shown}.{hint}") from None


def _types(schema: Schema) -> set[str]:
    return {schema.get("type", "")}.union(*map(_types, schema.get("anyOf", ())))


def _is(kind: Any, wanted: str, schema: Schema, role: Role = "") -> Rule:
    def convert(value: Any) -> Any:
        if not isinstance(value, kind):
            raise Mismatch
        return value

    return Rule(wanted, convert, schema, role=role)


def number(wanted: str, whole: bool = False, **bounds: float) -> Rule:
    """A finite number. The bounds are named as in JSON Schema, such as `minimum`."""
    low, high = bounds.get("minimum", -math.inf), bounds.get("maximum", math.inf)
    above = bounds.get("exclusiveMinimum", -math.inf)
    below = bounds.get("exclusiveMaximum", math.inf)

    def convert(value: Any) -> Any:
        kind: Any = Integral if whole else Real
        if isinstance(value, bool) or not isinstance(value, kind):
            raise Mismatch
        if not (low <= value <= high and above < value < below):
            raise Mismatch
        return int(value) if whole else float(value)

    return Rule(wanted, convert, {"type": "integer" if whole else "number", **bounds})


def one_of(*choices: Any) -> Rule:
    def convert(value: Any) -> Any:
        if not isinstance(value, str | int) or value not in choices:
            raise Mismatch
        return value

    words = tuple(choice for choice in choices if isinstance(choice, str))
    return Rule(" or ".join(map(repr, choices)), convert, {"enum": list(choices)}, words)


def either(*rules: Rule, role: Role = "", wanted: str = "") -> Rule:
    def convert(value: Any) -> Any:
        for rule in rules:
            try:
                return rule.convert(value)
            except Mismatch:
                continue
        raise Mismatch

    return Rule(
        wanted or " or ".join(rule.wanted for rule in rules if rule is not NOTHING),
        convert,
        {"anyOf": [rule.schema for rule in rules]},
        tuple(word for rule in rules for word in rule.words),
        role or next((rule.role for rule in rules if rule.role), ""),
    )


def several(rule: Rule, container: Callable[[Any], Any] = tuple) -> Rule:
    def convert(value: Any) -> Any:
        if not isinstance(value, list | tuple):
            raise Mismatch
        return container(rule.convert(item) for item in value)

    role: Role = "views" if rule.role == "data" else ""
    schema = {"type": "array", "items": rule.schema}
    return Rule(f"a list, each item {rule.wanted}", convert, schema, role=role)


def by_name(rule: Rule) -> Rule:
    def convert(value: Any) -> Any:
        if not isinstance(value, Mapping):
            raise Mismatch
        return {key: rule.convert(item) for key, item in value.items()}

    schema = {"type": "object", "additionalProperties": rule.schema}
    return Rule(f"a mapping, each value {rule.wanted}", convert, schema)


def spec(*classes: Any, what: str) -> Rule:
    """One of some dataclasses: itself, its name, or `{name: ..., field: ...}` as in a workflow."""
    named = {cls.name: cls for cls in classes if cls.name != "custom"}

    def convert(value: Any) -> Any:
        if isinstance(value, classes):
            return value
        if isinstance(value, str) and value in named:
            return named[value]()
        if not isinstance(value, Mapping) or not isinstance(name := value.get("name"), str):
            raise Mismatch
        if name not in named:
            raise InputError(f"There is no {what} {name!r}. {suggest(name, named)}")
        fields = [field.name for field in dataclasses.fields(named[name])]
        for key in value.keys() - {"name", *fields}:
            raise InputError(f"The {name} {what} has no setting {key!r}. {suggest(key, fields)}")
        return named[name](**{key: value[key] for key in fields if key in value})

    objects = [
        {
            "type": "object",
            "required": ["name"],
            "additionalProperties": False,
            "properties": {"name": {"const": name}}
            | {field.name: rule_of(field.type).schema for field in dataclasses.fields(cls)},
        }
        for name, cls in named.items()
    ]
    DEFINITIONS[what] = {"anyOf": [{"enum": list(named)}, *objects]}
    schema = {"$ref": f"#/definitions/{what}"}
    return Rule(f"a {what} ({', '.join(named)})", convert, schema, tuple(named))


def _whole_numbers(value: Any) -> Any:
    """One, several, or a range that is written with both its ends, as "-12:12"."""
    if isinstance(value, str) and (ends := re.fullmatch(r"(-?\d{1,9}):(-?\d{1,9})", value)):
        value = range(int(ends[1]), int(ends[2]) + 1)
    if isinstance(value, range):
        return value
    value = value.tolist() if hasattr(value, "tolist") else value
    return several(_PLAIN[int]).convert(value if isinstance(value, list | tuple) else [value])


def _names(value: Any) -> Any:
    if isinstance(value, Mapping) or not isinstance(value, Iterable):
        raise Mismatch
    names = [value] if isinstance(value, str) else list(map(str, value))
    return sorted(names) if isinstance(value, Set) else names


def _path(value: Any) -> Any:
    if value == "" or not (isinstance(value, str | os.PathLike) or hasattr(value, "fs")):
        raise Mismatch
    return value


NOTHING = _is(NoneType, "None", {"type": "null"})
DATA = _is(object, "data", {"type": "string"}, role="data")
_NAMES = {"anyOf": [{"type": "string"}, {"type": "array", "items": {"type": "string"}}]}
KNOWN = _is(object, "data or the names of columns", _NAMES, role="known")
MODEL = _is(object, "a model", {"type": "string"}, role="model")
FOLDER = Rule("a path or URL", _path, {"type": "string"}, role="folder")
_NUMBERS = [
    {"type": "integer"},
    {"type": "string"},
    {"type": "array", "items": {"type": "integer"}},
]
LAGS = Rule("whole numbers, or a range such as -12:12", _whole_numbers, {"anyOf": _NUMBERS})
SETS = replace(by_name(Rule("a list of columns", _names, {"type": "array"})), role="sets")
_PLAIN = {
    NoneType: NOTHING,
    Any: _is(object, "anything", {}),
    bool: _is(bool, "true or false", {"type": "boolean"}),
    str: _is(str, "text", {"type": "string"}),
    int: number("a whole number", whole=True),
    float: number("a number"),
}


def rule_of(annotation: Any) -> Rule:
    """The rule that a type stands for, or the one that `Annotated` attaches to it."""
    origin, inner = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return next((note for note in inner if isinstance(note, Rule)), None) or rule_of(inner[0])
    if origin is Literal:
        return one_of(*inner)
    if origin in (Union, UnionType):
        return either(*map(rule_of, inner))
    if origin in (list, tuple, Sequence):
        return several(rule_of(inner[0]), list if origin is list else tuple)
    if origin in (dict, Mapping):
        return by_name(rule_of(inner[1]))
    if annotation in _PLAIN:
        return _PLAIN[annotation]
    kind = origin or annotation
    return _is(kind, f"a {kind.__name__}", {"not": {}})  # a Python object has no YAML form
