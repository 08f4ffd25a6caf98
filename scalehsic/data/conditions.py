"""The conditions of the `where` option. Checking them imports nothing heavy."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from numbers import Number
from typing import Any, NamedTuple

from scalehsic.errors import InputError


class Condition(NamedTuple):
    """That `name` has one of `values` or, if there are none, lies from `low` to `high`.

    All are text, as the command line gives them, and take the type of what they are compared to.
    """

    name: str
    values: tuple[str, ...] = ()
    low: str | None = None
    high: str | None = None
    optional: bool = False  # whether an input that has no such column passes

    def __str__(self) -> str:
        wanted = ",".join(self.values[:5]) or f"{self.low or ''}..{self.high or ''}"
        return f"{self.name}={wanted}{',...' if self.values[5:] else ''}"

    @property
    def given(self) -> list[str]:
        return [value for value in (*self.values, self.low, self.high) if value is not None]

    @property
    def ranges(self) -> list[tuple[str | None, str | None]]:
        return [(value, value) for value in self.values] or [(self.low, self.high)]

    def excludes(self, other: "Condition") -> bool:
        """Whether it is certain that no row meets both."""
        return self.name == other.name and all(
            _before(high, start) or _before(end, low)
            for low, high in self.ranges
            for start, end in other.ranges
        )


Where = tuple[Condition, ...]


def _before(high: str | None, low: str | None) -> bool:
    if high is None or low is None:
        return False
    with suppress(ValueError):
        return float(high) < float(low)
    return high < low[: len(high)]  # a month takes in its days


def conditions(where: Any) -> Where:
    """The user's mapping, checked and in order of name."""
    if isinstance(where, tuple) and all(isinstance(item, Condition) for item in where):
        return where
    if not isinstance(where, Mapping | None):
        raise InputError(f'where must be a mapping such as {{"region": ["EU"]}}, not {where!r}.')
    return tuple(_condition(str(name), where[name]) for name in sorted(where or (), key=str))  # type: ignore[index]


def _condition(name: str, wanted: Any) -> Condition:
    if isinstance(wanted, Mapping):
        ends = {key: _spelled(name, value) for key, value in wanted.items() if value is not None}
        if not ends or ends.keys() - {"from", "to"}:
            raise InputError(f'where: a range of {name!r} has "from", "to" or both, not {wanted}.')
        return Condition(name, (), ends.get("from"), ends.get("to"))
    several = isinstance(wanted, Iterable) and not isinstance(wanted, str)
    values = {_spelled(name, value) for value in (wanted if several else [wanted])}
    if not values:
        raise InputError(f"where: the list of values for {name!r} is empty.")
    return Condition(name, tuple(sorted(values)))


def _spelled(name: str, value: Any) -> str:
    """A value as a row label would spell it: 7.0 is "7", and a date at midnight has no clock."""
    if not (
        isinstance(value, str | Number) or hasattr(value, "isoformat") or hasattr(value, "item")
    ):
        raise InputError(
            f'where: {name!r} takes a value, a list, or {{"from": ..., "to": ...}}, not {value!r}.'
        )
    if isinstance(value, Number):
        return str(value).removesuffix(".0")
    text = re.sub(r"^(\d{4}-\d\d-\d\d) (?=\d)", r"\1T", str(value))
    return text if isinstance(value, str) else re.sub(r"T00:00(:00(\.0+)?)?$", "", text)


def parse_where(texts: Iterable[str]) -> dict[str, Any]:
    """The mapping that the command line spells as region=EU,AS and day=2030-01-01..2030-01-31."""
    where: dict[str, Any] = {}
    for text in texts:
        name, _, wanted = text.partition("=")
        if not wanted or name in where:
            raise InputError(
                f"--where takes NAME=A,B or NAME=FROM..TO, once for each name, not {text!r}."
            )
        low, ranged, high = wanted.partition("..")
        where[name] = {"from": low or None, "to": high or None} if ranged else wanted.split(",")
    return where


def nothing_left(name: str, where: Where) -> InputError:
    return InputError(
        f"{name} has nothing where {' and '.join(map(str, where))}. "
        "scalehsic inspect shows each column's values."
    )
