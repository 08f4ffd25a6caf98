"""Opening a task's data together with what the user says of its rows."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from scalehsic.data.open import opened
from scalehsic.data.request import Request, pick
from scalehsic.data.source import Source, Table
from scalehsic.engine.job import Job
from scalehsic.errors import InputError, unknown
from scalehsic.features.design import Known

_DEPTH = "depth"
_DEPTH_ROWS = 30  # with fewer, depth is a covariate only if it is asked for


def open_with_known(
    job: Job,
    data: Mapping[str, Any],
    align: Any,
    rows: str = "auto",
    within: Any = None,
    given: Any = None,
    units: Any = None,
) -> tuple[list[Source], Known]:
    """The data that is not None, and the tables that describe its rows, all with matching rows.

    `within`, `given` and `units` are each data, the name of a column, or a list of those.
    """
    inputs = {name: opened(value, name) for name, value in data.items() if value is not None}
    tables = [job.peek(value, name) for name, value in inputs.items()]
    with_depth = given is not None
    if units is None:  # the members of an ensemble
        units = next((list(table.table.units) for table in tables if table.table.units), None)
    asked = {"within": within, "given": given, "units": units}
    names: dict[str, list[str]] = {argument: [] for argument in asked}
    others: dict[str, Any] = {}
    for argument, value in asked.items():
        items = [item for item in _items(value, tables[0].shape[0]) if not _is(item, "auto")]
        for number, item in enumerate(items):
            if isinstance(item, str) and _is_name(item, tables, argument):
                names[argument].append(item)
            else:
                others[f"{argument}[{number}]" if len(items) > 1 else argument] = item
    job.call.arguments |= {name: picks for name, picks in names.items() if picks}
    if not with_depth and any(table.table.expression for table in tables):
        job.call.arguments["given"] = None

    matched = job.match(inputs | others, align)
    sources = matched[: len(inputs)]
    outside = dict(zip(others, matched[len(inputs) :], strict=True))
    wants_depth = _DEPTH in names["given"] and _column(_DEPTH, sources) is None
    found = {}
    for argument, picks in names.items():
        columns = [_column(name, sources) for name in dict.fromkeys(picks)]
        found[argument] = [column for column in columns if column is not None]
        found[argument] += [table for key, table in outside.items() if key.startswith(argument)]
    picked = {name for picks in names.values() for name in picks}
    sources = [_without(source, picked) for source in sources]
    depths, shares = _depths(job, sources, wants_depth) if with_depth else ([], [])

    def ready(tables: list[Source]) -> list[Source]:
        return [job.shared(t.described(annotations=None, expression=False)) for t in tables]

    covariates = ready(depths + found["given"])
    known = Known(rows, ready(found["within"]), covariates, ready(found["units"]), shares)
    return ready(sources), known


def _is(value: Any, word: str) -> bool:
    return isinstance(value, str) and value == word


def _items(value: Any, m: int) -> list[Any]:
    """An argument as a list of names and tables. A list with an entry for each row is one table."""
    if not isinstance(value, list | tuple):
        return [] if value is None else [value]
    several = all(
        isinstance(v, str | os.PathLike | Source) or getattr(v, "shape", ()) for v in value
    )
    return list(value) if several and len(value) != m else [value]


def _is_name(text: str, tables: list[Source], argument: str) -> bool:
    """Whether some text names a column. If not, it must be a path."""
    if _column(text, tables) is not None or (text, argument) == (_DEPTH, "given"):
        return True
    if "://" in text or Path(text).suffix or os.sep in text or Path(text).exists():
        return False
    notes = tables[0].annotations
    choices = [*(notes.columns if notes else ()), *tables[0].widened().columns]
    raise unknown(f"{argument}: {tables[0].name}", "column", text, choices)


def _column(name: str, sources: list[Source]) -> Source | None:
    """The first column of that name: in a table, among its annotations, or as its row labels."""
    for source in sources:
        for table in (source.widened(), source.annotations):
            if table is not None and name in (table.table.names or ()):
                found = pick(Request(columns=(name,)), table)
                return found.described(name)
        if source.labels is not None and source.labels.name == name:
            levels, codes = np.unique(source.labels.load(), return_inverse=True)
            return Source(name, Table(codes[:, None], [name], {0: levels.tolist()}))
    return None


def _without(source: Source, names: set[str]) -> Source:
    if not (names and source.table.names):
        return source
    kept = [j for j, name in enumerate(source.columns) if name not in names]
    if not kept:
        raise InputError(
            f"Every column of {source.name} is named in given, within or units, so nothing of it "
            "is left to test."
        )
    return source.select(columns=kept) if len(kept) < source.shape[1] else source


def _depths(job: Job, sources: list[Source], asked: bool) -> tuple[list[Source], list[Any]]:
    """The distinct depths of the expression matrices, and each table's shares of its depth.

    If depth is `asked` for and there is no such matrix, it is that of the first table.
    """
    counted = [source.table.expression for source in sources]
    counted[0] |= asked and not any(counted)
    if job.call.dry_run or not any(counted) or (sources[0].shape[0] < _DEPTH_ROWS and not asked):
        return [], []
    from scalehsic.features import depth

    covariates: list[Source] = []
    shares = []
    for source, has_depth in zip(sources, counted, strict=True):
        found = depth.find(job, source, asked) if has_depth else None
        shares.append(found and found.shares)
        if found and not any(np.allclose(found.covariate.read(), c.read()) for c in covariates):
            name = f"{_DEPTH} of {source.name}" if covariates else _DEPTH
            covariates.append(found.covariate.described(name, names=[name]))
            job.call.remarks.append(
                f"The sequencing depth of {source.name} was taken from {found.basis}."
                + " given=None (--given none) leaves it out." * (not asked)
            )
    if not covariates:
        problem = (
            f"{sources[counted.index(True)].name} does not show its sequencing depth: it has no "
            "total such as total_counts in obs, and its values are not counts of many genes"
        )
        if asked:
            raise InputError(f"{problem}. Give the totals themselves as a covariate.")
        job.call.remarks.append(f"{problem}. So depth is not conditioned on.")
    return covariates, shares
