"""The screen."""

from typing import TYPE_CHECKING, Literal

from scalehsic.tasks.definition import (
    Align,
    ColumnKernels,
    Count,
    Covariates,
    Data,
    Folder,
    Probability,
    Rows,
    Runtime,
    Seed,
    task,
)

if TYPE_CHECKING:
    from scalehsic.screening.result import ScreenResult


@task("screen")
def screen(
    x: Data,
    y: Data | None = None,
    kernel: ColumnKernels = None,
    fdr: Probability = 0.05,
    rows: Rows = "auto",
    within: Covariates | None = None,
    tolerance: Probability = 1e-3,
    keep: Literal["auto", "all", "pairs"] = "auto",
    top: Count | None = None,
    out: Folder | None = None,
    *,
    given: Covariates | None = "auto",
    units: Covariates | None = None,
    seed: Seed = 0,
    align: Align = None,
    runtime: Runtime | None = None,
) -> "ScreenResult":
    """Test every pair of columns for dependence, linear or not.

    With y, every column of x is tested against every column of y. A pair costs about 60
    operations a row, and is tested on the rows where both of its columns have a value.

    Args:
        x: The table. Rows are samples.
        y: A second table, to screen x against.
        kernel: One kernel, one for each table, or a mapping from columns to kernels. Unset: a
            test for monotone, curved and joint-extreme dependence together, and the statistic of a
            Gaussian kernel on ranks. Categories always take Delta.
        fdr: The false discovery rate, by Benjamini and Hochberg's procedure.
        tolerance: The relative error of each column's Gram matrix. `normalized` is within twice
            this of its exact value.
        keep: "all" keeps the whole matrix, "pairs" only the discoveries, and "auto" the matrix
            if it is at most 10,000 by 10,000.
        top: List only this many of the discoveries.
        out: A folder for pairs.csv, pairs.parquet, matrix.zarr and report.html.
    """
    from scalehsic.engine.job import start
    from scalehsic.screening import screen as analysis
    from scalehsic.tasks.known import open_with_known

    with start(runtime) as job:
        return analysis.screen(
            job,
            *open_with_known(job, {"x": x, "y": y}, align, rows, within, given, units),
            kernel=kernel,
            fdr=fdr,
            tolerance=tolerance,
            keep=keep,
            top=top,
            out=out,
            seed=seed,
        )
