"""How two or more variables are related: kernel CCA and COCO."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

from scalehsic.errors import InputError
from scalehsic.tasks.definition import (
    Align,
    Count,
    Data,
    Kernels,
    Methods,
    NonNegative,
    Rows,
    Runtime,
    Seed,
    Views,
    task,
)

if TYPE_CHECKING:
    from scalehsic.models.cca.result import CCAResult
    from scalehsic.models.coco import COCOResult


@task("cca")
def kernel_cca(
    views: Views,
    n_components: Count = 2,
    kernel: Kernels = None,
    regularization: Literal["auto"] | NonNegative | Sequence[NonNegative] = "auto",
    method: Methods = "auto",
    *,
    solver: Literal["eigen", "least_squares"] = "eigen",
    rows: Rows = "auto",
    seed: Seed = 0,
    align: Align = None,
    runtime: Runtime | None = None,
) -> "CCAResult":
    """Find the functions of two or more tables that correlate most, by kernel CCA.

    It maximises Cov(f, g) / sqrt((Var f + e|f|^2)(Var g + e|g|^2)) in one pass over the rows, and
    reports correlations and a p-value from rows that were held out. With the linear kernel and no
    regularization it is classical CCA.

    Args:
        n_components: How many sets of functions to find.
        regularization: The ridge e, for all views or for each. auto cross-validates.
        method: auto is exact up to 512 rows, and cholesky of rank at most 256 above.
        solver: A dense eigensolver, or coupled regressions. They give the same answer.
    """
    from scalehsic.engine.job import start
    from scalehsic.models.cca.fit import fit
    from scalehsic.models.model import open_views

    if len(views) < 2:
        raise InputError(f"kernel_cca needs two or more views, and was given {len(views)}.")
    with start(runtime) as job:
        sources = open_views(job, views, align)
        return fit(job, sources, n_components, kernel, regularization, method, solver, rows, seed)


@task("coco")
def coco(
    x: Data,
    y: Data,
    kernel: Kernels = None,
    method: Methods = "auto",
    *,
    n_components: Count = 1,
    permutations: Count | None = None,
    rows: Rows = "auto",
    seed: Seed = 0,
    align: Align = None,
    runtime: Runtime | None = None,
) -> "COCOResult":
    """Measure the constrained covariance of two variables, and find the functions that attain it.

    COCO is the largest singular value of the cross-covariance operator. The squares of all the
    singular values sum to HSIC.

    Args:
        method: auto is exact up to 1,024 rows, and cholesky above.
        n_components: How many pairs of witness functions to keep.
        permutations: How many, for the p-value: 999 unless given. A series is not permuted.
    """
    from scalehsic.engine.job import start
    from scalehsic.models.coco import measure

    with start(runtime) as job:
        sources = job.open({"x": x, "y": y}, align)
        return measure(job, sources, kernel, method, n_components, permutations, rows, seed)
