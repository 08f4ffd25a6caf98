"""A command for each task, derived from its signature."""

import json
import os
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from itertools import chain, repeat
from pathlib import Path
from typing import Any

import click

from scalehsic.cli.process import (
    as_process,
    output_options,
    print_json,
    runtime_options,
    take_runtime,
)
from scalehsic.data.conditions import parse_where
from scalehsic.engine.call import Call
from scalehsic.errors import InputError
from scalehsic.tasks.arguments import FOLDER
from scalehsic.tasks.definition import OPEN_OPTIONS, REQUIRED, Parameter, Task

# Settings of kernels and methods, which the command line spells as options of their own.
_SETTINGS = {
    "kernel": {
        "bandwidth": "A number, or median.",
        "scale": "Applied to each column first: standard, rank or none.",
        "degree": "Of the polynomial kernel.",
    },
    "method": {
        "rank": "Of nystrom or random_fourier.",
        "max_rank": "Of cholesky.",
        "tolerance": "Of cholesky.",
    },
}
# The kernel or method that a setting means, if none is named.
_IMPLIED = {"degree": "polynomial", "rank": "nystrom", "max_rank": "cholesky"}
_IMPLIED |= {"tolerance": "cholesky", "bandwidth": "gaussian", "scale": "gaussian"}
_SETS_HELP = "A set of columns that is one variable; or a GMT, JSON or YAML file of such sets."
_PREFIXES = ("", "y_", "z_")  # of the options that read the first, second and third input
_PICKS = ("variable", "columns", "drop", "categorical", "layer")  # the rest describe a whole file


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _is_positional(parameter: Parameter) -> bool:
    return parameter.default is REQUIRED or parameter.name == "y"


def _option(parameter: Parameter, name: str, hidden: bool = False) -> click.Option:
    rule, default = parameter.rule, parameter.default
    text = parameter.help + (f"  [default: {default}]" if default is not None else "")
    if rule.takes("boolean"):
        flags = f"{_flag(name)}/{_flag('no_' + name)}"
        return click.Option([flags], default=None, help=text, hidden=hidden)
    if parameter.name == "where":
        return click.Option(
            [_flag(name)], metavar="NAME=A,B|NAME=A..B", multiple=True, help=text, hidden=hidden
        )
    if rule.role in ("data", "folder"):
        return click.Option([_flag(name)], type=click.Path(), help=text)
    if rule.role == "known":
        return click.Option([_flag(name)], metavar="A,B|FILE", multiple=True, help=parameter.help)
    if rule.role == "sets":
        return click.Option([_flag(name)], metavar="NAME=A,B|FILE", multiple=True, help=_SETS_HELP)
    listed, number = rule.role in _SETTINGS, rule.takes("number", "integer")
    words = "|".join([*rule.words, "N"] if rule.words and number else rule.words)
    metavar = "A,B" if rule.takes("array") else "N" if number else "TEXT"
    return click.Option(
        [_flag(name)],
        metavar="NAME" if listed else words or metavar,
        help=f"{', '.join(rule.words)}. {text}" if listed else text,
        hidden=hidden,
        shell_complete=lambda _, __, start: [w for w in rule.words if w.startswith(start)],
    )


def command_for(task: Task) -> click.Command:
    parameters: list[click.Parameter] = []
    for name, parameter in task.parameters.items():
        role = parameter.rule.role
        if _is_positional(parameter):
            required, count = parameter.default is REQUIRED, -1 if role == "views" else 1
            parameters.append(
                click.Argument([name], type=click.Path(), required=required, nargs=count)
            )
        elif name != "runtime":
            parameters.append(_option(parameter, name))
        for setting, text in _SETTINGS.get(role, {}).items():
            if setting not in task.parameters:
                parameters.append(click.Option([_flag(setting)], metavar="VALUE", help=text))
    if "out" not in task.parameters:
        parameters.append(click.Option(["--out"], type=click.Path(), help="Save the result here."))
    roles = [p.rule.role for p in task.parameters.values() if _is_positional(p)]
    inputs = roles.count("data") + 3 * roles.count("views")
    known = [name for name, p in task.parameters.items() if p.rule.role == "known"]
    prefixes = [*_PREFIXES[:inputs], *(f"{name}_" for name in known)]
    for prefix in prefixes:
        parameters += [_option(p, prefix + n, bool(prefix)) for n, p in OPEN_OPTIONS.items()]
    epilog = "FILE:a,b picks columns. " * bool(prefixes)
    if len(prefixes) > 1:
        others = " and ".join(_flag(f"{prefix}drop") for prefix in prefixes[1:])
        epilog += f"--variable to --where read the first input. For others: {others}, etc."
    return click.Command(
        task.command,
        params=parameters + runtime_options() + output_options(),
        callback=partial(_run, task),
        help=task.description,
        epilog=epilog,
    )


def _value(text: str) -> Any:
    """A number if it reads as one, a list if it has commas, and otherwise the text."""
    if "," in text:
        return [_value(part) for part in text.split(",")]
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return text


def _json(option: str, text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"--{option} starts like JSON, but is not: {error}") from None


def _spec(role: str, options: dict[str, Any], task: Task) -> Any:
    """`--kernel gaussian,laplace --bandwidth 1,2` as a workflow would write it."""
    text = options[role]
    names = [name for name in _SETTINGS[role] if name not in task.parameters]
    given = {name: _value(options[name]) for name in names if options[name] is not None}
    if text and text[0] in "[{":
        return _json(role, text)
    if not given:
        return text and _value(text)
    implied = _IMPLIED["degree" if "degree" in given else next(iter(given))]
    fields = {"name": _value(text or implied), **given}
    if fields["name"] in ("auto", "exact"):
        raise InputError(f"{_flag(next(iter(given)))} does not go with --method {text}.")
    lengths = {len(value) for value in fields.values() if isinstance(value, list)}
    if len(lengths) > 1:
        raise InputError(f"Give --{role} and its settings one value, or one for each variable.")
    each = [
        {key: value[i] if isinstance(value, list) else value for key, value in fields.items()}
        for i in range(max(lengths, default=0))
    ]
    return each or fields


def _opener(options: dict[str, Any]) -> Callable[..., Any]:
    """A function that opens an input, given its argument and the prefix of its options."""
    from scalehsic.data.open import open_data, parse_argument

    first: dict[str, dict[str, Any]] = {}

    def open_input(text: str, prefix: str) -> Any:
        path, columns = parse_argument(text)
        given: dict[str, Any] = {} if columns is None else {"columns": columns}
        for name, parameter in OPEN_OPTIONS.items():
            if (value := options.get(prefix + name)) in (None, ()):
                continue
            if name in given:
                raise InputError(f"{text} picks columns, so leave out {_flag(prefix + name)}.")
            if name == "where":
                value = _json(name, value[0]) if value[0].startswith("{") else parse_where(value)
            elif parameter.rule.takes("array"):
                value = value.split(",")
            elif parameter.rule.takes("number", "integer"):
                value = _value(value)
            given[name] = parameter.rule.check(name, "\t" if value == "\\t" else value)
        # One file named twice is laid out and filtered one way.
        layout = {k: v for k, v in first.setdefault(path, given).items() if k not in _PICKS}
        return open_data(path, **layout | given)

    return open_input


def _exists(path: str | Path) -> bool:
    """`Path.exists` raises an error on a list of columns that is too long to name a file."""
    return os.path.exists(path)  # noqa: PTH110


def _sets(texts: tuple[str, ...]) -> dict[str, Any]:
    """The sets that --sets spells out, or that it names files of."""
    from scalehsic.engine import document

    sets: dict[str, Any] = {}
    for text in texts:
        name, equals, columns = text.partition("=")
        is_file = _exists(text) and Path(text).is_file()
        if equals and not is_file:
            sets[name] = [column for column in columns.split(",") if column]
        elif is_file and text.lower().endswith(".gmt"):
            lines = (line.split("\t") for line in Path(text).read_text("utf-8-sig").splitlines())
            sets |= {line[0]: [gene for gene in line[2:] if gene] for line in lines if line[0]}
        else:
            sets |= document.parse(text, "--sets") if text[:1] == "{" else document.read(Path(text))
    return sets


def _known(texts: tuple[str, ...], open_input: Callable[[str], Any]) -> list[Any] | None:
    """The files and the names of columns that a repeated option such as --given lists."""
    from scalehsic.data.open import parse_argument

    if [text.lower() for text in texts] == ["none"]:
        return None
    items: list[Any] = []
    for text in texts:
        path = Path(parse_argument(text)[0])
        is_file = len(path.parts) > 1 or (path.suffix and _exists(path)) or ":" in text
        items += [open_input(text)] if is_file else text.split(",")
    return items


def _arguments(task: Task, options: dict[str, Any]) -> tuple[dict[str, Any], list[Any]]:
    """The task's arguments, and the files among them. All are checked before a file is opened."""
    values = {}
    for name, parameter in task.parameters.items():
        role = parameter.rule.role
        value = _spec(role, options, task) if role in _SETTINGS else options.get(name)
        if value is not None and value != ():
            value = _sets(value) if role == "sets" else value
            value = _value(value) if not role and isinstance(value, str) else value
            values[name] = parameter.rule.check(_flag(name), value)

    open_input, sources = _opener(options), []
    for name, value in values.items():
        role = task.parameters[name].rule.role
        if role == "data":
            values[name] = open_input(value, "" if name == "x" else f"{name}_")
            sources.append(values[name])
        elif role == "known":
            values[name] = _known(value, partial(open_input, prefix=f"{name}_"))
            sources += [item for item in values[name] or () if not isinstance(item, str)]
        elif role == "views":  # those after the third have no options
            values[name] = list(map(open_input, value, chain(_PREFIXES, repeat("none_"))))
            sources += values[name]
    return values, sources


def _run(task: Task, /, **options: Any) -> None:
    with as_process(options):
        runtime = take_runtime(options).settled()
        values, sources = _arguments(task, options)
        if options["out"] is None:
            if runtime.cluster and runtime.workdir is None:
                runtime = replace(runtime, workdir=".scalehsic")
            _show(task.run(values | {"runtime": runtime}, Call()), options)
            return

        from scalehsic.engine.guards import refuse_loss, refuse_overlap
        from scalehsic.engine.output import workdir_beside
        from scalehsic.files import locate

        out = locate(FOLDER.check("--out", options["out"]))
        refuse_overlap(out, [source.origin for source in sources if source.origin])
        refuse_loss(out, task.kind)
        with nullcontext(runtime.workdir) if runtime.workdir else workdir_beside(out) as workdir:
            values["runtime"] = replace(runtime, workdir=workdir)
            _show(task.run_into(out, values, Call(paged=True)), options)


def _show(result: Any, options: dict[str, Any]) -> None:
    if options["as_json"]:
        print_json(result.summary())
    else:
        click.echo(result)
