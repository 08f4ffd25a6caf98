"""Coloured maximum variance unfolding (Song, Smola, Borgwardt and Gretton 2007)."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from upath import UPath

from scalehsic import specs
from scalehsic.arrays import Floats, Indices
from scalehsic.data.labels import Labels
from scalehsic.data.source import Source, Table
from scalehsic.data.tables import write_csv
from scalehsic.engine.job import Job
from scalehsic.errors import InputError
from scalehsic.features import fitting
from scalehsic.kernels.gram import PANEL, panels
from scalehsic.kernels.scaling import sample_rows
from scalehsic.models.eigen import signs
from scalehsic.models.fitting import (
    LARGEST,
    PLOTTED,
    PlotSample,
    coloured,
    require_numbers,
    uncoloured,
    variables_of,
)
from scalehsic.models.mvu.neighbours import neighbour_graph
from scalehsic.models.mvu.unfolding import EXACT, SMALL, Graph, flatten, spread_labels, unfold
from scalehsic.report import wording
from scalehsic.tables.stored import StoredTable, as_frame

MOST_ROWS = 10_000  # finding neighbours takes time that grows with the square of the rows
_LABELS = specs.Cholesky(tolerance=1e-4, max_rank=128)  # finer than any tolerance with labels
_FLAT = 0.95  # with this share of the variance, the components shown can keep the distances alone
# The strain allowed unless one is given. Labels need some slack to move a large graph's rows.
_STRAIN, _COLOURED_STRAIN = 1e-3, 0.05


@dataclass(frozen=True, eq=False)
class Embedding(StoredTable):
    """`coordinates` has a row for each row of x, and its Gram matrix is K.

    `embedding` is its leading columns. If they hold nearly all the variance, they are adjusted to
    keep the distances on their own.

    Rows with a missing value hold NaN. `variance_ratios` are the components' shares of the unfolded
    variance, `strain` is the mean relative change in the lengths of `edges`, and `objective` is
    tr(KHLH). `data` is the embedding, for later steps.
    """

    kind: ClassVar[str] = "coloured_mvu"
    variance_ratios: Floats
    strain: float
    objective: float
    tolerance: float
    converged: bool
    m: int
    dropped: int
    empty_columns: int
    labelled: int
    pieces: int
    coordinates: Floats = field(repr=False)
    edges: Indices = field(repr=False)
    sample: PlotSample = field(repr=False)

    @property
    def embedding(self) -> Floats:
        return np.array(self.data)

    def describe(self) -> list[Any]:
        how = f", coloured by {self.labelled:,} labels" if self.labelled else ""
        parts: list[Any] = [f"Unfolded {self.m:,} rows into {self.columns} dimensions{how}."]
        if self.pieces > 1:
            parts.append(
                f"The neighbour graph had {self.pieces:,} pieces, which were joined at their "
                "closest rows. Distances between pieces mean little. More neighbours may help."
            )
        if not self.converged:
            parts.append(f"The distances could not be kept to a tolerance of {self.tolerance:g}.")
        shares = ", ".join(f"{share:.1%}" for share in self.variance_ratios)
        return [
            *parts,
            ("variance shown", f"{self.variance_ratios.sum():.1%} ({shares})"),
            ("neighbour distances", f"changed by {100 * self.strain:.2g}% on average"),
            ("objective", f"{self.objective:.6g}"),
            wording.rows_used(self.m, self.dropped, self.empty_columns),
        ]

    def write(self, folder: UPath) -> None:
        super().write(folder)
        write_csv(as_frame(self.data), folder / "embedding.csv")


def embed(
    job: Job,
    sources: Sequence[Source],
    count: int,
    neighbours: int,
    kernel: Any,
    colour: float,
    tolerance: float | None,
    seed: int,
) -> Embedding:
    """Embed the first source's rows in `count` dimensions. A second source holds their labels."""
    source, total = sources[0], sources[0].shape[0]
    if total > MOST_ROWS:
        raise InputError(
            f"Unfolding takes at most {MOST_ROWS:,} rows, and {source.name} has {total:,}. Give a "
            "sample of them, or use supervised_pca, which has no limit."
        )
    require_numbers(source, "Unfolding keeps Euclidean distances")
    (x,) = variables_of(job, [source], specs.Linear(scale="none"), seed, max(4, count + 1))
    m, neighbours = x.m, min(neighbours, x.m - 1)
    rank = min(m - 1, max(12, neighbours + 4, count + 4))
    memory = 8 * m * (1536 + min(x.d, PANEL) + 4 * neighbours * rank)
    job.require(memory, "Unfolding")
    job.expect(m * m * x.d / 2e10 + 5e-4 * m * neighbours, memory=memory)
    graph, pieces = neighbour_graph(job, x, neighbours)
    if not 0 < graph.lengths.max() < LARGEST:
        cause = "has values too large to square" if graph.lengths.any() else "does not vary"
        raise InputError(f"{source.name} {cause}, so it cannot be unfolded.")
    rows = np.arange(m) if x.kept is None else x.kept.positions(slice(0, m))
    factor, sample, labelled = np.zeros((m, 0)), uncoloured(np.zeros(0)), 0
    if len(sources) > 1:
        factor, sample, labelled = _labels(job, sources[1].select(rows), graph, kernel, seed)
    colour *= bool(labelled)
    tolerance = tolerance or (EXACT if m <= SMALL else _COLOURED_STRAIN if colour else _STRAIN)
    points, strain = unfold(graph, factor, colour, rank, tolerance, seed)
    points *= signs(points)

    coordinates = np.full((total, points.shape[1]), np.nan)
    variances = np.square(points).sum(axis=0)
    coordinates[rows], embedding = points, np.full((total, count), np.nan)
    flat = variances[:count].sum() >= _FLAT * variances.sum()
    embedding[rows] = flatten(graph, points[:, :count]) if flat else points[:, :count]
    shown, names = sample_rows(m, PLOTTED, seed), [f"component{j + 1}" for j in range(count)]
    sample["points"] = embedding[rows[shown]]
    if sample["colour"] is not None:
        sample["colour"] = sample["colour"][shown]
    labels = source.labels and Labels.of(source.row_labels, source.labels.name)
    return Embedding(
        total,
        count,
        Source("embedding", Table(embedding, names, labels=labels)),
        variance_ratios=variances[:count] / variances.sum(),
        strain=strain,
        objective=float(
            (1 - colour) * variances.sum() + colour * np.square(factor.T @ points).sum()
        ),
        tolerance=tolerance,
        converged=strain <= tolerance,
        m=m,
        dropped=total - m,
        empty_columns=source.shape[1] - x.d,
        labelled=labelled,
        pieces=pieces,
        coordinates=coordinates,
        edges=rows[graph.edges],
        sample=sample,
    )


def _labels(
    job: Job, source: Source, graph: Graph, kernel: Any, seed: int
) -> tuple[Floats, PlotSample, int]:
    """The labels' factor (m × rank), every row's colour, and how many rows have a label.

    Labels that are all alike count as none.
    """
    (y,) = variables_of(job, [source], kernel, seed, 2)
    known = slice(0, y.m)
    rows = np.arange(y.m) if y.kept is None else y.kept.positions(known)
    colours, values = coloured(np.zeros(0), source, y, known), np.full(graph.m, np.nan)
    values[rows], colours["colour"] = colours["colour"], values
    if not any(np.ptp(y.block(known)[:, panel], axis=0).any() for panel in panels(y.d)):
        return np.zeros((graph.m, 0)), colours, 0
    factor = fitting.fit(job, y, _LABELS, seed).factor(known).T
    return spread_labels(graph, rows, factor), colours, y.m
