"""One typed signature gives a task's Python function, its command and its workflow step."""

import functools
import inspect
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, ParamSpec, TypeVar, get_args

from scalehsic.engine.call import Call, calling
from scalehsic.engine.runtime import Runtime as Runtime
from scalehsic.errors import InputError
from scalehsic.specs import AnyKernel, AnyMethod, Approximation, Kernel
from scalehsic.tasks import arguments
from scalehsic.tasks.arguments import NOTHING, Rule, by_name, either, number, rule_of, several

_KERNEL = arguments.spec(*get_args(AnyKernel), what="kernel")
_KERNELS = either(
    NOTHING,
    _KERNEL,
    several(either(NOTHING, _KERNEL)),
    role="kernel",
    wanted=f"{_KERNEL.wanted} or a list of them, one for each variable",
)
_COLUMN_KERNELS = either(
    _KERNELS, by_name(_KERNEL), wanted=f"{_KERNELS.wanted}, or a mapping from columns to kernels"
)
_METHOD = either(
    arguments.one_of("auto", "exact"),
    arguments.spec(*get_args(Approximation), what="method"),
    role="method",
)
_METHODS = either(
    _METHOD, several(_METHOD), wanted=f"{_METHOD.wanted}, or a list of them, one for each variable"
)
_PROBABILITY = number("a number above 0 and at most 1", exclusiveMinimum=0, maximum=1)

Data = Annotated[Any, arguments.DATA]
Covariates = Annotated[Any, arguments.KNOWN]  # data, names of columns, or a list of those
Views = Annotated[Sequence[Any], several(arguments.DATA, list)]
Kernels = Annotated[AnyKernel | Sequence[AnyKernel | None] | None, _KERNELS]
ColumnKernels = Annotated[
    AnyKernel | Sequence[AnyKernel | None] | Mapping[Any, AnyKernel] | None, _COLUMN_KERNELS
]
Methods = Annotated[AnyMethod | Sequence[AnyMethod], _METHODS]
Lags = Annotated[int | Sequence[int] | str, arguments.LAGS]
Sets = Annotated[Mapping[Any, Any], arguments.SETS]
Model = Annotated[Any, arguments.MODEL]
Rows = Literal["auto", "independent", "series"]
Align = Literal["inner", "position", "day", "month", "year"] | None
Probability = Annotated[float, _PROBABILITY]
Fraction = Annotated[float, number("a number from 0 to 1", minimum=0, maximum=1)]
NonNegative = Annotated[float, number("a number, 0 or more", minimum=0)]
Count = Annotated[int, number("a positive whole number", whole=True, minimum=1)]
Whole = Annotated[int, number("a whole number, 0 or more", whole=True, minimum=0)]
Seed = Whole
Folder = Annotated[str | os.PathLike[str], arguments.FOLDER]

SHARED_HELP = {
    "x": "The first variable. Rows are samples.",
    "y": "The second variable.",
    "views": "Two or more variables, measured on the same rows.",
    "kernel": "One kernel for all variables, or one each. Unset: Gaussian on the numbers times "
    "Delta on the categories.",
    "method": "Exact, an approximation, or auto to choose from the data.",
    "rows": "Whether rows are independent samples or a series in order. auto finds out.",
    "within": "Group labels, such as batch or month, to test inside of: data, or names of columns.",
    "given": "Covariates, of numbers or categories: data, or names of columns. Only dependence "
    "beyond them counts. AnnData and 10x input are also conditioned on sequencing depth, unless "
    "this is none.",
    "units": "Labels of rows that are not independent of each other, such as donors: data, or "
    "names of columns.",
    "seed": "Seeds every random choice.",
    "align": "How to match rows whose labels differ.",
    "out": "The folder to write the result to.",
    "runtime": "Where to run, and in how much memory.",
}

REQUIRED = inspect.Parameter.empty


@dataclass(frozen=True)
class Parameter:
    name: str
    rule: Rule
    default: Any
    help: str


def _has_function(kernel: Any) -> bool:
    """Whether a `kernel` argument holds a user's own function, which no cache key can stand for."""
    if isinstance(kernel, dict | tuple):
        return any(map(_has_function, kernel.values() if isinstance(kernel, dict) else kernel))
    return isinstance(kernel, Kernel)


def _option(name: str, annotation: Any, help: str) -> tuple[str, Parameter]:
    return name, Parameter(name, rule_of(annotation | None), None, help)


_Picks = Sequence[str | int] | str | int
_Marks = Sequence[str | float] | str | float
_Where = Mapping[str, Any]

# The options of open_data, which the command line and workflows check without importing NumPy.
OPEN_OPTIONS = dict(
    [
        _option("variable", str, "A variable of NetCDF or zarr, a sheet, or an obs column."),
        _option("columns", _Picks, "The columns to use."),
        _option("drop", _Picks, "Columns to leave out."),
        _option("sample_dim", str | Sequence[str], "The dimensions that hold the samples."),
        _option("transpose", bool, "The file has a row for each feature."),
        _option("categorical", _Picks, "Columns whose values are codes for categories."),
        _option("layer", str, "The AnnData layer to use in place of X, or raw."),
        _option("sep", str, "The separator in a text file."),
        _option("decimal", str, "The decimal mark in a text file."),
        _option("header", bool, "Whether a text file starts with column names."),
        _option("skip", Whole, "Lines to pass over at the top of a text file."),
        _option("index", str | int, "The column that names the rows."),
        _option("missing", _Marks, "Values or marks that mean missing, in place of the usual."),
        _option("where", _Where, "Keep rows, partitions or a region, by values or by a range."),
    ]
)


class Task:
    """A capability, with what the command line and workflows need to know of it."""

    def __init__(
        self, command: str, function: Callable[..., Any], chooses: bool, gives: str
    ) -> None:
        self.command, self.function, self.chooses = command, function, chooses
        self.name = function.__name__
        self.kind = gives or self.name  # of its result
        self.description, _, rest = (inspect.getdoc(function) or "").partition("\nArgs:\n")
        entries = re.findall(r"^    (\w+):((?:.*)(?:\n {8}.*)*)", rest.split("\n\n")[0], re.M)
        helps = SHARED_HELP | {name: " ".join(text.split()) for name, text in entries}
        self.signature = inspect.signature(function)
        self.parameters = {
            name: Parameter(name, rule_of(p.annotation), p.default, helps.get(name, ""))
            for name, p in self.signature.parameters.items()
        }
        self._defaults = {
            name: parameter.default
            for name, parameter in self.parameters.items()
            if name != "runtime" and parameter.rule.role in ("", "kernel", "method", "sets")
        }

    def settings(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments, defaults included, that decide the answer along with the data."""
        return {name: values.get(name, default) for name, default in self._defaults.items()}

    def run(self, values: Mapping[str, Any], call: Call) -> Any:
        """Check the arguments, given by name, and call the function as `call`."""
        checked = {name: self.parameters[name].rule.check(name, v) for name, v in values.items()}
        for name, value in checked.items():
            if value is None and self.parameters[name].default is REQUIRED:
                raise InputError(f"{self.name} needs {name}, which is None.")
        call.task, call.arguments = self.name, self.settings(checked)
        opaque = "model" in checked or _has_function(checked.get("kernel"))
        call.repeatable = call.step is not None or not opaque
        with calling(call):
            result = self.function(**checked)
        if (origins := call.origins) and hasattr(result, "_origins"):
            vars(result)["_origins"] = origins  # a result is frozen
        return result

    def run_into(self, out: Any, values: Mapping[str, Any], call: Call) -> Any:
        """Run, and leave the result in `out` with its provenance."""
        if "out" in self.parameters:
            return self.run({**values, "out": out}, call)
        from scalehsic.files import remove

        call.unsaved = []
        result = self.run(values, call)
        if not call.dry_run:
            with calling(call):
                result.save(out)
        for folder in call.unsaved:
            remove(folder)
        return result


P = ParamSpec("P")
R = TypeVar("R")


def task(
    command: str, *, chooses: bool = False, gives: str = ""
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Make a function a task, run on the command line as `command`.

    `chooses` says that the result's data was picked or fitted for its dependence on the task's
    other inputs, so that a workflow must not go on to test it against them. `gives` is the kind of
    its result, if that is another task's.
    """

    def define(function: Callable[P, R]) -> Callable[P, R]:
        definition = Task(command, function, chooses, gives)

        @functools.wraps(function)
        def checked(*args: P.args, **kwargs: P.kwargs) -> R:
            result: R = definition.run(definition.signature.bind(*args, **kwargs).arguments, Call())
            return result

        checked.task = definition  # type: ignore[attr-defined]
        return checked

    return define
