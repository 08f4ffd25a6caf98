"""One conditional test, as a search for a graph needs it."""

from typing import Any

from scalehsic.engine.runtime import Runtime
from scalehsic.errors import DeterminedError
from scalehsic.tasks.hsic import independence_test


def test(x: Any, y: Any, given: Any, options: dict[str, Any]) -> tuple[float, float]:
    """The normalized HSIC and the p-value of x and y given some columns, or perhaps none.

    A variable that those columns determine is independent of any other, given them.
    """
    options = {"runtime": Runtime(workers=1)} | options
    try:
        found = independence_test(x, y, given=given if given.shape[1] else None, **options)
    except DeterminedError:
        return 0.0, 1.0
    return found.normalized, found.pvalue
