"""Tasks that make, store and describe data."""

from typing import TYPE_CHECKING

from scalehsic.tasks.definition import Count, Data, Folder, NonNegative, Runtime, Seed, Whole, task

if TYPE_CHECKING:
    from scalehsic.tables.inspection import Inspection
    from scalehsic.tables.simulation import Simulation
    from scalehsic.tables.stored import Ingested


@task("simulate")
def simulate(
    rows: Count = 1000,
    columns: Count = 100,
    planted: Whole | None = None,
    noise: NonNegative = 0.3,
    *,
    confounding: NonNegative = 0.0,
    out: Folder | None = None,
    seed: Seed = 0,
    runtime: Runtime | None = None,
) -> "Simulation":
    """Write a table of any size with known relations, linear and not, among its columns.

    Columns x0 and x1 are the first related pair, x2 and x3 the next, and so on. All the others
    are independent and standard normal. The values depend on the seed and the shape alone.

    Args:
        rows: How many samples.
        columns: How many features.
        planted: How many related pairs. Unset: 12, or as many as fit.
        noise: The standard deviation of the noise added to a relation of variance 1.
        confounding: If above 0, the last column is called z, and adds this much of itself to every
            other column.
        out: The zarr store to write, which every task reads as data.
    """
    from scalehsic.engine.job import start
    from scalehsic.tables.simulation import generate

    with start(runtime) as job:
        return generate(job, (rows, columns), planted, noise, confounding, seed, out)


@task("ingest")
def ingest(x: Data, out: Folder, *, runtime: Runtime | None = None) -> "Ingested":
    """Copy data to zarr once, with its names, labels and categories, for fast reading.

    Args:
        x: The file to read.
        out: The zarr store to write, which every task reads as data.
    """
    from scalehsic.engine.job import start
    from scalehsic.tables.stored import store

    with start(runtime) as job:
        return store(job, x, out)


@task("inspect")
def inspect(x: Data, *, runtime: Runtime | None = None) -> "Inspection":
    """Show how data will be read: rows, columns, kinds, labels and missing values.

    Args:
        x: The file to read.
    """
    from scalehsic.engine.job import start
    from scalehsic.tables.inspection import survey

    with start(runtime) as job:
        return survey(job, *job.open({"x": x}))
