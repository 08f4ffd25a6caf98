"""A YAML file whose every entry knows its line, so that a mistake can be pointed at."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, SequenceNode

from scalehsic.errors import InputError, suggest

# Limits far above any workflow that a person writes. All but the first count each use of an alias.
MAX_BYTES, MAX_VALUES, MAX_CHARACTERS, MAX_DEPTH = 500_000, 200_000, 10_000_000, 20


class Located(InputError):
    """An error whose message already starts with its place."""


class Section(dict[str, Any]):
    """A mapping, with the place where it starts and the place of each key."""

    def __init__(self, place: str) -> None:
        self.place = place
        self.places: dict[str, str] = {}

    def error(self, key: str | None, message: str) -> Located:
        return Located(f"{self.places.get(key or '', self.place)}: {message}")

    @contextmanager
    def at(self, key: str | None) -> Iterator[None]:
        """Blame input errors on the line of `key`."""
        try:
            yield
        except Located:
            raise
        except InputError as error:
            raise self.error(key, str(error)) from None

    def allow(self, names: Collection[str], what: str) -> None:
        for key in self:
            if key not in names:
                raise self.error(key, f"{what} {key!r}. {suggest(key, names)}")

    def section(self, key: str) -> "Section":
        """The mapping under `key`, which is empty if the key is absent."""
        value = self.get(key)
        if value is None:
            return Section(self.places.get(key, self.place))
        if not isinstance(value, Section):
            raise self.error(key, f"{key} must be a mapping, such as {{name: value}}.")
        return value

    def check_version(self) -> None:
        if self.get("version") != 1:
            raise self.error("version", "this scalehsic reads files that say 'version: 1'.")


def parse(text: str, name: str, lines: bool = True) -> Any:
    """YAML as lists, `Section`s and plain values. Errors start with `name`, and with the line."""
    yaml = YAML(typ="safe", pure=True)
    values = characters = nesting = 0

    def place(mark: Any) -> str:
        return f"{name}:{mark.line + 1}" if lines else name

    def compose(parent: Any, index: Any, compose_node: Any = yaml.composer.compose_node) -> Any:
        nonlocal nesting
        if (nesting := nesting + 1) > MAX_DEPTH + 1:  # deep nesting is slow to read to its end
            raise Located(f"{place(parent.start_mark)}: nested past {MAX_DEPTH} levels.")
        node = compose_node(parent, index)
        nesting -= 1
        return node

    def build(node: Any, depth: int) -> Any:
        nonlocal values, characters
        here = place(node.start_mark)
        texts = [key for key, _ in node.value] if isinstance(node, MappingNode) else [node]
        values += 1
        characters += sum(len(text.value) for text in texts)
        if values > MAX_VALUES or characters > MAX_CHARACTERS or depth > MAX_DEPTH:
            raise Located(
                f"{here}: with its aliases written out, the file goes past {MAX_VALUES:,} values, "
                f"{MAX_CHARACTERS:,} characters or {MAX_DEPTH} levels."
            )
        if isinstance(node, SequenceNode):
            return [build(item, depth + 1) for item in node.value]
        if not isinstance(node, MappingNode):
            dated = str(node.tag).endswith(":timestamp")
            return node.value if dated else yaml.constructor.construct_object(node)
        section = Section(here)
        for key, value in node.value:
            there = place(key.start_mark)
            if not isinstance(key.value, str):
                raise Located(f"{there}: a key must be plain text. Put quotes around braces.")
            if key.value in section:
                raise Located(
                    f"{there}: {key.value!r} is repeated from {section.places[key.value]}."
                )
            section[key.value], section.places[key.value] = build(value, depth + 1), there
        merged = section.pop("<<", [])
        for base in merged if isinstance(merged, list) else [merged]:
            if not isinstance(base, Section):
                raise section.error("<<", "<< must name a mapping.")
            for key in [key for key in base if key not in section]:
                section[key], section.places[key] = base[key], base.places[key]
        return section

    if text.count(",") > MAX_VALUES:  # reading that many takes ten seconds
        raise Located(f"{name}: the file goes past {MAX_VALUES:,} values.")
    try:
        yaml.composer.compose_node = compose
        root = yaml.compose(text)
        return None if root is None else build(root, 0)
    except MarkedYAMLError as error:
        context = (
            f" ({error.context}, from {place(error.context_mark)})" if error.context_mark else ""
        )
        raise Located(f"{place(error.problem_mark)}: {error.problem}{context}.") from None
    except Located:
        raise
    except (YAMLError, ValueError, KeyError) as error:
        raise Located(f"{name}: not valid YAML: {error}") from None


def read(path: Path) -> Section:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is over {MAX_BYTES:,} bytes. Is it the right file?")
        text = path.read_text(encoding="utf-8")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    document = parse(text, str(path))
    if not isinstance(document, Section):
        raise Located(f"{path}:1: expected lines of 'key: value', starting with 'version: 1'.")
    return document
