"""Feature selection."""

from typing import TYPE_CHECKING, Literal

from scalehsic.tasks.definition import Align, Count, Covariates, Data, Kernels, Runtime, Seed, task

if TYPE_CHECKING:
    from scalehsic.models.selection.select import Selection


@task("select", chooses=True)
def select_features(
    x: Data,
    y: Data,
    k: Count = 10,
    strategy: Literal["lasso", "forward", "backward", "marginal"] = "lasso",
    kernel: Kernels = None,
    *,
    given: Covariates | None = "auto",
    seed: Seed = 0,
    align: Align = None,
    runtime: Runtime | None = None,
) -> "Selection":
    """Select the columns of x that a target depends on, linearly or not.

    Args:
        x: The table to select from. Rows are samples.
        y: The target: numbers, categories, or several columns.
        k: How many features.
        strategy: lasso and forward avoid redundant features. backward also finds those that matter
            only together. marginal ranks each on its own, by a screen's p-value.
        kernel: One kernel for each column of x and for y, or a pair. Unset: Gaussian on ranks.
    """
    from scalehsic.engine.job import start
    from scalehsic.models.selection.select import select
    from scalehsic.tasks.known import open_with_known

    with start(runtime) as job:
        sources, known = open_with_known(job, {"x": x, "y": y}, align, given=given)
        return select(job, sources, known, k, strategy, kernel, seed)
