"""New coordinates for a table's rows: supervised PCA, kernel ICA and coloured MVU."""

from typing import TYPE_CHECKING

from scalehsic.tasks.definition import (
    Align,
    Count,
    Data,
    Fraction,
    Kernels,
    Methods,
    Probability,
    Runtime,
    Seed,
    Whole,
    task,
)

if TYPE_CHECKING:
    from scalehsic.models.ica.fit import ICAResult
    from scalehsic.models.mvu.fit import Embedding
    from scalehsic.models.spca import SupervisedPCAResult


@task("spca")
def supervised_pca(
    x: Data,
    y: Data,
    n_components: Count = 2,
    kernel: Kernels = None,
    method: Methods = "auto",
    *,
    seed: Seed = 0,
    align: Align = None,
    runtime: Runtime | None = None,
) -> "SupervisedPCAResult":
    """Find the directions of x that depend most on a target, by supervised PCA.

    They are the leading eigenvectors of X'HLHX, for the target's Gram matrix L. Past the rank of
    that matrix come the principal components of the remainder.

    Args:
        x: The table to project. Rows are samples.
        y: The target: numbers, categories, or several columns.
        n_components: How many directions.
        kernel: One kernel for both, or one each. Unset: linear on x as it is, and on y Gaussian for
            numbers and Delta for categories. Any other on x gives kernel supervised PCA.
        method: auto is exact up to 2,048 rows, and cholesky above. A linear kernel is always exact.
    """
    from scalehsic.engine.job import start
    from scalehsic.models.spca import fit

    with start(runtime) as job:
        return fit(job, job.open({"x": x, "y": y}, align), n_components, kernel, method, seed)


@task("ica")
def kernel_ica(
    x: Data,
    n_components: Count | None = None,
    *,
    restarts: Whole = 2,
    max_iterations: Count = 100,
    seed: Seed = 0,
    align: Align = None,
    runtime: Runtime | None = None,
) -> "ICAResult":
    """Separate a table's columns into independent sources, by kernel ICA.

    It whitens x, and finds the rotation with the least HSIC between the pairs of outputs. It
    assumes nothing of the sources' distributions, and takes time linear in the rows.

    Args:
        x: The mixed signals. Rows are samples.
        n_components: How many sources, at most 32. Unset: the rank of x.
        restarts: How many random starts to try after the first.
        max_iterations: The most steps of each descent.
    """
    from scalehsic.engine.job import start
    from scalehsic.models.ica.fit import separate

    with start(runtime) as job:
        (source,) = job.open({"x": x}, align)
        return separate(job, source, n_components, restarts, max_iterations, seed)


@task("mvu", chooses=True)
def coloured_mvu(
    x: Data,
    y: Data | None = None,
    n_components: Count = 2,
    neighbours: Count = 6,
    kernel: Kernels = None,
    *,
    colour: Fraction = 0.9,
    tolerance: Probability | None = None,
    seed: Seed = 0,
    align: Align = None,
    runtime: Runtime | None = None,
) -> "Embedding":
    """Embed up to 10,000 rows in a few dimensions, by coloured maximum variance unfolding.

    It keeps the distances between near neighbours, and otherwise spreads the rows so that they have
    the most HSIC with the labels. With no labels it is plain MVU.

    Args:
        x: The table to embed. Rows are samples.
        y: Labels: categories, numbers or several columns. A row with none is embedded all the same.
        n_components: How many dimensions to show.
        neighbours: How many nearest rows each row keeps its distance to.
        kernel: For the labels. Unset: Gaussian on the numbers times Delta on the categories.
        colour: The labels' weight in the objective. The rest goes to plain variance.
        tolerance: The mean relative change allowed in the neighbours' distances. Unset: 0.001, or
            0.05 with labels, or 1e-5 on up to 100 rows.
    """
    from scalehsic.engine.job import start
    from scalehsic.models.mvu.fit import embed

    with start(runtime) as job:
        sources = job.open({"x": x} | ({} if y is None else {"y": y}), align)
        return embed(job, sources, n_components, neighbours, kernel, colour, tolerance, seed)
