"""Tasks that take a fitted model."""

from typing import TYPE_CHECKING

from scalehsic.errors import InputError
from scalehsic.tasks.definition import Align, Folder, Model, Runtime, Views, Whole, task

if TYPE_CHECKING:
    from scalehsic.models.cca.result import CCAResult
    from scalehsic.models.transform import ScoredRows


@task("transform")
def transform(
    model: Model,
    views: Views,
    view: Whole | None = None,
    *,
    out: Folder | None = None,
    align: Align = None,
    runtime: Runtime | None = None,
) -> "ScoredRows":
    """Score new rows, any number of them, with a saved model.

    Columns are matched by name, and a row with a missing value gets NaN.

    Args:
        model: The result of cca, coco, spca or ica.
        views: The new rows: a table for each of the model's views.
        view: To score one table alone, which view it is, counting from 0.
        out: The zarr store to write, which every task reads as data.
    """
    from scalehsic.engine.job import start
    from scalehsic.models.transform import apply, as_model

    with start(runtime) as job:
        return apply(job, as_model(model), views, view, align, out)


@task("update", gives="kernel_cca")
def update(
    model: Model, views: Views, *, align: Align = None, runtime: Runtime | None = None
) -> "CCAResult":
    """Add new rows to a saved kernel CCA model, without reading the old ones again.

    The scales, bandwidths and landmarks stay those of the first fit. Rows that the model has
    already seen are refused.

    Args:
        model: The result of cca, or of an earlier update.
        views: The new rows: a table for each of the model's views.
    """
    from scalehsic.models.cca.result import CCAResult
    from scalehsic.models.transform import as_model

    fitted = as_model(model)
    if not isinstance(fitted, CCAResult):
        raise InputError(f"Only a kernel_cca model can be updated, and this is from {fitted.kind}.")
    return fitted.update(views, align=align, runtime=runtime)
