"""Reading a workflow file. Every mistake is reported with its line, before any work starts."""

import datetime
import glob
import itertools
import math
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

from scalehsic import tasks
from scalehsic.data.conditions import Where, conditions
from scalehsic.engine import document
from scalehsic.engine.clusters.profile import SETTINGS, beside, read_settings
from scalehsic.engine.document import Located, Section
from scalehsic.errors import InputError, redact, suggest
from scalehsic.tasks.arguments import FOLDER, rule_of
from scalehsic.tasks.definition import OPEN_OPTIONS, REQUIRED, Seed
from scalehsic.workflow.lineage import refuse_circular_tests
from scalehsic.workflow.schema import NAME, TOP, step_parameters
from scalehsic.workflow.steps import Input, Reference, Step, Workflow

MAX_STEPS = 10_000
DATE = re.compile(r"\{date([-+]\d+)?\}")
_KEYS = (*TOP, "inputs", "steps")
_TEXT = rule_of(str)


def load_workflow(path: str | os.PathLike[str], changes: Sequence[str] = ()) -> Workflow:
    """The workflow in a file, after `changes` of the form KEY=VALUE."""
    file = Path(path)
    top = document.read(file)
    for change in changes:
        _apply(top, change)
    top.allow(_KEYS, "a workflow has no key")
    top.check_version()
    with top.at("seed"):
        seed = rule_of(Seed).check("seed", top.get("seed", 0))
    date = str(top.get("date", datetime.date.today()))
    if not re.fullmatch(NAME, date):
        raise top.error("date", f"date must be like 2030-01-31, not {date!r}.")

    def locate(section: Section, key: str, given: Any) -> str:
        with section.at(key):
            return beside(file, _dated(FOLDER.check(key, given), date))

    top.section("runtime").allow(SETTINGS, "runtime has no setting")
    runtime = read_settings(top.section("runtime"), file)
    inputs = {}
    for name, section in _named(top.section("inputs"), "input"):
        section.allow(("path", *OPEN_OPTIONS), "an input has no option")
        options = {}
        for key in section.keys() - {"path", "where"}:
            with section.at(key):
                options[key] = OPEN_OPTIONS[key].rule.check(key, section[key])
        given = section.get("path")
        paths = [
            locate(section, "path", p)
            for p in (given if given and isinstance(given, list) else [given])
        ]
        place, where = section.places["path"], _where(section, date)
        inputs[name] = Input(paths if isinstance(given, list) else paths[0], options, place, where)

    sections = _written_out(top)
    steps = {name: _step(name, sections, inputs, seed, file) for name in sections}
    steps = {name: _filtered(step, _where(step.section, date)) for name, step in steps.items()}
    output = locate(top, "output", template := top.get("output", "results"))
    workflow = Workflow(
        file, output, beside(file, template), date, runtime, inputs, _in_order(steps)
    )
    refuse_circular_tests(workflow)
    return workflow


def missing_inputs(workflow: Workflow) -> Iterator[Located]:
    for given in workflow.inputs.values():
        for text in given.paths:
            path = Path(text)
            if not ("://" in text or path.exists() or glob.glob(text, recursive=True)):  # noqa: PTH207
                near = suggest(path.name, [p.name for p in path.parent.glob("*")])
                hint = f" {near}" if near.endswith("?") else ""
                yield Located(f"{given.place}: there is no {path}.{hint}")


def _dated(value: Any, date: str) -> Any:
    """The value with dates in place of {date} and {date-7}, at any depth."""

    def fill(match: re.Match[str]) -> str:
        try:
            days = datetime.timedelta(int(match[1] or 0))
            return str(datetime.date.fromisoformat(date) + days) if match[1] else date
        except (ValueError, OverflowError):
            raise InputError(f"{match[0]} needs a date like 2030-01-31, not {date!r}.") from None

    if isinstance(value, dict):
        # Without quotes, YAML reads {date} as a mapping.
        if list(value.values()) == [None] and DATE.fullmatch(text := "{{{}}}".format(*value)):
            return _dated(text, date)
        return {key: _dated(item, date) for key, item in value.items()}
    if isinstance(value, list):
        return [_dated(item, date) for item in value]
    return DATE.sub(fill, value) if isinstance(value, str) else value


def _where(section: Section, date: str) -> Where:
    with section.at("where"):
        return conditions(_dated(section.get("where"), date))


def _filtered(step: Step, where: Where) -> Step:
    """The step with conditions on its first table, and on any other that has their columns."""
    tables = [r for _, r in step.references() if r.kind in ("input", "step")]
    if where and not tables:
        raise step.section.error(
            "where", f"{step.task.name} reads no data that where could filter."
        )
    optional = tuple(condition._replace(optional=True) for condition in where)

    def filtered(given: Any) -> Any:
        if isinstance(given, list):
            return list(map(filtered, given))
        if given not in tables:
            return given
        return replace(given, where=given.where + (where if given == tables[0] else optional))

    return replace(step, data={key: filtered(value) for key, value in step.data.items()})


def _apply(top: Section, change: str) -> None:
    path, equals, text = change.partition("=")
    *parents, key = keys = path.split(".")
    place = f"--set {path}"
    if not equals or not all(keys):
        raise InputError(f"--set takes KEY=VALUE, such as steps.network.fdr=0.01, not {change!r}.")
    if parents and parents[0] not in _KEYS:  # a step or an input may be named on its own
        parents.insert(0, "inputs" if parents[0] in top.section("inputs") else "steps")
    section = top
    for parent in parents:
        if section is not top and parent not in section and len(parents) == 2:
            raise Located(f"{place}: there is no {parent!r}. {suggest(parent, section)}")
        if isinstance(section.get(parent), str | list):
            section[parent] = _spelled_out(section, parent, "path" if len(parents) == 2 else "name")
        section = section.setdefault(parent, Section(place))
        if not isinstance(section, Section):
            raise Located(f"{place}: {parent} is not a mapping. Set it as a whole.")
    literal = key in ("output", "path", "workdir") and not (key == "path" and text[:1] == "[")
    section[key] = text if literal else document.parse(text, place, lines=False)
    section.places[key] = place


def _spelled_out(parent: Section, name: str, key: str) -> Section:
    """`name: value` as `name: {key: value}`."""
    section = Section(parent.places[name])
    section[key], section.places[key] = parent[name], section.place
    return section


def _named(parent: Section, what: str) -> Iterator[tuple[str, Section]]:
    for name, value in parent.items():
        if not re.fullmatch(NAME, name):
            rule = "up to 64 letters, digits, _ and -"
            raise parent.error(name, f"{name!r} cannot name a {what}: use {rule}.")
        short = what == "input" and isinstance(value, str | list)
        yield name, _spelled_out(parent, name, "path") if short else parent.section(name)


def _written_out(top: Section) -> dict[str, Section]:
    """Every step by name, with those that have `each` repeated."""
    sections: dict[str, Section] = {}
    characters = 0
    for name, section in _named(top.section("steps"), "step"):
        for full, copy in _repeated(name, section):
            if full in sections:
                raise section.error("each", f"two steps would be called {full!r}.")
            sections[full] = copy
            if (characters := characters + len(repr(copy))) > document.MAX_CHARACTERS:
                limit = f"{document.MAX_CHARACTERS:,} characters"
                raise section.error("each", f"written out, the steps go past {limit}.")
        if len(sections) > MAX_STEPS:
            raise section.error("each", f"a workflow may have at most {MAX_STEPS:,} steps.")
    if not sections:
        raise top.error("steps", "a workflow needs at least one entry under steps.")
    return sections


def _repeated(name: str, section: Section) -> Iterator[tuple[str, Section]]:
    """The step once for each combination of the values under `each`, named after them."""
    given = section.section("each")
    # `where: {region: [EU, AS]}` repeats the step for each region.
    regions = given.section("where") if isinstance(given.get("where"), Section) else {}
    each = {key: values for key, values in given.items() if not (regions and key == "where")}
    for key, values in (*each.items(), *regions.items()):
        if not isinstance(values, list) or not values:
            raise given.error(key, f"{key} under each must be a list of values.")
    for key in each.keys() & section.keys() - {"where"}:
        raise given.error(key, f"{key} is given both here and at {section.places[key]}.")
    lists = [*each.values(), *regions.values()]
    if math.prod(map(len, lists)) > MAX_STEPS:
        raise section.error("each", f"a workflow may have at most {MAX_STEPS:,} steps.")
    for choice in itertools.product(*map(enumerate, lists)):
        copy = Section(section.place)
        copy.update({key: value for key, value in section.items() if key != "each"})
        values = [value for _, value in choice]
        copy.update(zip(each, values, strict=False))
        if regions:
            copy["where"] = dict(zip(regions, values[len(each) :], strict=True))
        if "where" in given and isinstance(copy["where"], dict):
            copy["where"] = section.section("where") | copy["where"]
        copy.places = section.places | given.places
        words = [redact(str(n + 1 if isinstance(v, dict | list) else v)) for n, v in choice]
        yield "-".join([name, *(re.sub(r"[^\w.-]", "_", word)[:40] for word in words)]), copy


def _step(
    name: str, sections: dict[str, Section], inputs: dict[str, Input], seed: int, file: Path
) -> Step:
    section = sections[name]
    function = section.get("task")
    if not isinstance(function, str) or function not in tasks.TASKS:
        commands = {tasks.find(known).command: known for known in tasks.TASKS}
        hint = suggest(commands.get(str(function), function), tasks.TASKS)
        fault = f"there is no task {function!r}" if function else f"step {name!r} needs a task"
        raise section.error("task", f"{fault}. {hint}")
    task = tasks.find(function)
    parameters = step_parameters(task)
    section.allow(("task", "each", "where", *parameters), f"{function} has no argument")
    settings: dict[str, Any] = {"seed": seed} if "seed" in parameters else {}
    data: dict[str, Any] = {}
    for key, parameter in parameters.items():
        if section.get(key) is None and not (key in section and parameter.rule.role == "known"):
            if parameter.default is REQUIRED:
                raise section.error(None, f"step {name!r} needs {key}. {parameter.help}")
            continue
        with section.at(key):
            value = parameter.rule.check(key, section[key])
            if parameter.rule.role == "data":
                data[key] = _reference(value, sections, inputs)
            elif parameter.rule.role == "known" and _refers(value, sections, inputs):
                each = value if isinstance(value, list) else [value]
                data[key] = [_reference(item, sections, inputs) for item in each]
            elif parameter.rule.role == "views":
                data[key] = [_reference(view, sections, inputs) for view in value]
            elif parameter.rule.role == "model":
                data[key] = _model(_TEXT.check(key, value), sections, file)
            else:
                settings[key] = None if (key, value) == ("given", "none") else value
    return Step(name, task, settings, data, section)


def _refers(value: Any, steps: dict[str, Section], inputs: dict[str, Input]) -> bool:
    """Whether covariates are inputs or steps' data. If not, they are the names of columns."""
    items = [] if value is None else value if isinstance(value, list) else [value]
    if not all(isinstance(item, str) for item in items):
        raise InputError("name an input, or columns. Put a name that is a number in quotes.")
    names = [item.partition(":")[0] for item in items]
    return any(n in inputs or n.removesuffix(".data") in steps or "/" in n for n in names)


def _reference(text: Any, steps: dict[str, Section], inputs: dict[str, Input]) -> Reference:
    if not isinstance(text, str):
        raise InputError("data is named here, and described under inputs.")
    name, colon, picked = text.partition(":")
    columns = tuple(picked.split(",")) if colon else None
    if name in inputs:
        return Reference("input", name, columns, inputs[name].where)
    step, attribute = (name, "data") if name in steps else name.rpartition(".")[::2]
    if step not in steps or attribute != "data":
        choices = [*inputs, *(f"{known}.data" for known in steps)]
        raise InputError(f"there is no input or step output {name!r}. {suggest(name, choices)}")
    if (task := str(steps[step].get("task"))) in tasks.TASKS and task not in tasks.GIVE_DATA:
        raise InputError(f"step {step!r} has no data for later steps: {task} gives none.")
    return Reference("step", step, columns)


def _model(text: str, steps: dict[str, Section], file: Path) -> Reference:
    if text in steps:
        return Reference("model", text)
    if "://" not in text and not Path(beside(file, text)).exists():
        raise InputError(f"there is no step or saved model {text!r}. {suggest(text, steps)}")
    return Reference("saved", beside(file, text))


def _in_order(steps: dict[str, Step]) -> dict[str, Step]:
    sorter = TopologicalSorter({name: step.upstream for name, step in steps.items()})
    try:
        return {name: steps[name] for name in sorter.static_order()}
    except CycleError as error:
        cycle = error.args[1]
        message = f"the steps form a cycle: {' -> '.join(cycle)}."
        raise steps[cycle[0]].section.error(None, message) from None
