"""Opening a task's data together with what the user says of its rows."""

from collections.abc import Mapping
from typing import Any

from scalehsic.data.source import Source
from scalehsic.engine.job import Job
from scalehsic.features.design import Known


def open_with_known(
    job: Job,
    data: Mapping[str, Any],
    align: Any,
    rows: str = "auto",
    within: Any = None,
    given: Any = None,
    units: Any = None,
) -> tuple[list[Source], Known]:
    """The data that is not None, and the tables that describe its rows, all with matching rows."""
    given = None if isinstance(given, str) and given == "auto" else given
    inputs = {**data, "within": within, "given": given, "units": units}
    inputs = {name: value for name, value in inputs.items() if value is not None}
    opened = dict(zip(inputs, job.open(inputs, align), strict=True))
    covariates = [opened["given"]] if "given" in opened else []
    known = Known(rows, opened.get("within"), covariates, opened.get("units"))
    return [opened[name] for name in data if name in opened], known
