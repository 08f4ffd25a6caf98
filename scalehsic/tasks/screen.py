"""The screen, and the search for direct links among what it finds."""

from typing import TYPE_CHECKING, Annotated, Literal

from scalehsic.tasks import arguments
from scalehsic.tasks.definition import (
    Align,
    ColumnKernels,
    Count,
    Covariates,
    Data,
    Folder,
    Lags,
    Probability,
    Rows,
    Runtime,
    Seed,
    Sets,
    task,
)

if TYPE_CHECKING:
    from scalehsic.links.result import DirectLinks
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
    lags: Lags | None = None,
    sets: Sets | None = None,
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
        lags: Whole numbers of rows, or a range such as -12:12 with both ends. Lag k pairs x at row
            t with y at row t + k, so at a positive lag x leads. One rate `fdr` covers all lags.
        sets: A mapping from names to columns, of x or of y. Each set is one variable, in place of
            its columns.
    """
    from scalehsic.engine.job import start
    from scalehsic.screening import screen as analysis
    from scalehsic.screening.question import Question
    from scalehsic.tasks.known import open_with_known

    with start(runtime) as job:
        sources, known = open_with_known(job, {"x": x, "y": y}, align, rows, within, given, units)
        question = Question.of(sources, known, kernel, tolerance, seed, lags, sets)
        return analysis.screen(job, question, fdr, keep, top, out)


@task("direct")
def direct_links(
    x: Data,
    *,
    given: Covariates | None = "auto",
    units: Covariates | None = None,
    within: Covariates | None = None,
    rows: Rows = "auto",
    level: Probability | None = None,
    max_size: Annotated[int, arguments.number("1 to 6", whole=True, minimum=1, maximum=6)] = 3,
    seed: Seed = 0,
    align: Align = None,
    runtime: Runtime | None = None,
) -> "DirectLinks":
    """Find the dependent pairs of columns that no small set of other columns explains.

    A pair is dropped if it is independent given such a set, which the result names. A link that
    remains claims no direction or cause, and a variable that is not in the table can make one.

    Args:
        x: The table. Rows are samples.
        level: A pair is dependent, given a set or none, if its p-value is at most this. Unset:
            0.001, or for p columns 0.05/p if that is less.
        max_size: The most columns in a set.
    """
    from scalehsic.engine.job import start
    from scalehsic.links import search
    from scalehsic.tasks.known import open_with_known

    with start(runtime) as job:
        (source,), known = open_with_known(job, {"x": x}, align, rows, within, given, units)
        return search.direct_links(job, source, known, level, max_size, seed)
