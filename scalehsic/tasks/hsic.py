"""HSIC and the tests of independence between whole variables."""

from typing import TYPE_CHECKING, Literal

from scalehsic.errors import InputError
from scalehsic.tasks.definition import (
    Align,
    Count,
    Covariates,
    Data,
    Kernels,
    Methods,
    Rows,
    Runtime,
    Seed,
    Views,
    task,
)

if TYPE_CHECKING:
    from scalehsic.independence.hsic import HSICResult
    from scalehsic.independence.joint import JointResult
    from scalehsic.independence.test import IndependenceResult


@task("hsic")
def hsic(
    x: Data,
    y: Data,
    kernel: Kernels = None,
    estimator: Literal["biased", "unbiased"] = "biased",
    method: Methods = "auto",
    *,
    rows: Rows = "auto",
    seed: Seed = 0,
    align: Align = None,
    runtime: Runtime | None = None,
) -> "HSICResult":
    """Measure how dependent two variables are, each of any number of columns.

    The Hilbert-Schmidt independence criterion is tr(KHLH)/(m-1)^2 for Gram matrices K and L on m
    rows. The exact method takes time m^2 and memory m; the others take time linear in m, and
    report their error.

    Args:
        estimator: "unbiased" has mean 0 under independence, and so can be negative.
    """
    from scalehsic.engine.job import start
    from scalehsic.independence.hsic import measure

    with start(runtime) as job:
        sources = job.open({"x": x, "y": y}, align)
        return measure(job, sources, kernel, estimator, method, rows, seed)


@task("test")
def independence_test(
    x: Data,
    y: Data,
    kernel: Kernels = None,
    method: Methods = "auto",
    calibration: Literal["auto", "analytic", "permutation", "gamma"] = "auto",
    rows: Rows = "auto",
    within: Covariates | None = None,
    *,
    given: Covariates | None = "auto",
    units: Covariates | None = None,
    permutations: Count | None = None,
    seed: Seed = 0,
    align: Align = None,
    runtime: Runtime | None = None,
) -> "IndependenceResult":
    """Test whether two variables are independent, each of any number of columns.

    The p-value is valid for every method and rank, and costs little more than the statistic.

    Args:
        calibration: How to get the p-value. auto is analytic from 20 rows up. gamma is too small in
            the tail, and is there to compare with other tools.
        permutations: How many, 999 unless given. Giving it asks for the permutation null.
    """
    from scalehsic.engine.job import start
    from scalehsic.independence.test import test
    from scalehsic.tasks.known import open_with_known

    with start(runtime) as job:
        sources, known = open_with_known(job, {"x": x, "y": y}, align, rows, within, given, units)
        return test(job, sources, known, kernel, method, calibration, permutations, seed)


@task("joint")
def joint_test(
    views: Views,
    kernel: Kernels = None,
    method: Methods = "auto",
    calibration: Literal["auto", "analytic", "permutation"] = "auto",
    rows: Rows = "auto",
    *,
    permutations: Count | None = None,
    seed: Seed = 0,
    align: Align = None,
    runtime: Runtime | None = None,
) -> "JointResult":
    """Test whether several variables are mutually independent.

    It finds dependence that no pair shows, as in x, y and x XOR y. The statistic is dHSIC.

    Args:
        method: auto is exact up to 20,000 rows, and nystrom above.
        calibration: How to get the p-value. auto permutes up to 1,000 rows, and for rare values.
        permutations: How many, 999 unless given. Giving it asks for the permutation null.
    """
    from scalehsic.engine.job import start
    from scalehsic.independence.joint import test

    if len(views) < 2:
        raise InputError(f"joint_test needs two or more variables, and was given {len(views)}.")
    with start(runtime) as job:
        sources = job.open({f"views[{k}]": view for k, view in enumerate(views)}, align)
        return test(job, sources, kernel, method, calibration, permutations, rows, seed)
