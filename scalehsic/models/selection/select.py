"""Choosing the columns of x that a target depends on."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
from upath import UPath

from scalehsic import specs
from scalehsic.arrays import Floats, Indices
from scalehsic.data.saved import save_source
from scalehsic.data.source import Source
from scalehsic.data.tables import write_csv
from scalehsic.engine.job import Job, State
from scalehsic.errors import InputError
from scalehsic.features import fitting
from scalehsic.features.complete import complete_rows
from scalehsic.features.design import Design, Known, describe
from scalehsic.features.empty import filled_columns
from scalehsic.features.sets import Grouping
from scalehsic.features.variables import one_each
from scalehsic.independence.estimate import refuse_multiscale
from scalehsic.kernels.scaling import sample_rows
from scalehsic.models.fitting import variables_of
from scalehsic.models.selection import greedy, relevance
from scalehsic.models.selection.lasso import lasso_path
from scalehsic.nulls.invariants import MIN_ROWS, TRACE
from scalehsic.report import wording
from scalehsic.report.markers import marker
from scalehsic.screening import columns, factoring, fdr
from scalehsic.screening.columns import Columns
from scalehsic.screening.pairs import Pairing, Tile
from scalehsic.screening.question import Question
from scalehsic.tables.stored import StoredTable

# Half the median distance between ranks, at which a curve scores nearly as well as a line.
KERNEL = specs.Gaussian(0.15, "rank")
_TOLERANCE = 1e-2
_TARGET = specs.Cholesky(tolerance=1e-5, max_rank=256)
_RATE, _MARKED_ROWS = 0.05, 10_000
_NEAR, _NEIGHBOURS = 0.5, 10
_FETCHED = 16  # columns of the Gram matrix that one pass gets


@dataclass(frozen=True, eq=False)
class Selection(StoredTable):
    """`selected` holds the chosen columns' names, best first, and `data` their values in every row.

    `scores` are the strategy's own, and `relevance` each column's normalized HSIC with the target.
    `neighbours` lists the columns that are nearly redundant with each pick, and `path` how the
    search went.
    """

    kind: ClassVar[str] = "select_features"
    selected: list[str]
    indices: Any
    scores: Floats
    strategy: str
    m: int
    dropped: int
    notes: list[str]
    relevance: pd.Series = field(repr=False)
    neighbours: pd.DataFrame = field(repr=False)
    path: pd.DataFrame | None = field(repr=False)
    # The defaults are for results in which these were not stored.
    given: list[str] = field(default_factory=list)  # the names of what was conditioned on
    # Of each pick taken alone against the target. The q-values allow for all the columns.
    log10_pvalues: Floats | None = None
    qvalues: Floats | None = None
    marks: list[str] | None = None  # for a target of classes: which class, and which way

    @property
    def table(self) -> pd.DataFrame:
        columns = {
            "rank": np.arange(1, len(self.selected) + 1),
            "feature": pd.Series(self.selected, dtype=object),
            "score": self.scores,
            "relevance": self.relevance.to_numpy()[self.indices],
            "log10_pvalue": self.log10_pvalues,
            "qvalue": self.qvalues,
            "marks": self.marks,
        }
        return pd.DataFrame(
            {name: values for name, values in columns.items() if values is not None}
        )

    def describe(self) -> list[Any]:
        table = self.table.head(25).drop(columns="log10_pvalue", errors="ignore")
        near = self.neighbours.groupby("feature").neighbour.agg(list)
        if len(near):
            table["redundant with"] = [_listed(near.get(name, []), 2) for name in table.feature]
        shown = f" The first {len(table)}:" * (len(table) < len(self.selected))
        return [
            *self.notes,
            f"Selected {len(self.selected):,} of {len(self.relevance):,} features "
            f"({self.strategy}).{shown}",
            table,
            wording.rows_used(self.m, self.dropped, 0),
            *wording.conditions(self.given, None, 0),
        ]

    def write(self, folder: UPath) -> None:
        super().write(folder)
        write_csv(self.table, folder / "selected.csv")
        write_csv(self.neighbours, folder / "neighbours.csv")


class _Choice(NamedTuple):
    order: list[int]
    scores: Any
    path: pd.DataFrame | None = None


def select(
    job: Job, sources: Sequence[Source], known: Known, k: int, strategy: str, kernel: Any, seed: int
) -> Selection:
    """Choose k columns of x for y. `scalehsic.select_features` describes the arguments."""
    whole, p = sources[0], sources[0].shape[1]
    if k > p:
        raise InputError(f"k is {k:,}, and {whole.name} has only {p:,} features. Lower k.")
    refuse_multiscale(kernel)
    rows, notes = _rows_with_target(job, sources[1], known), []
    used = whole.shape[0] if rows is None else len(rows)
    searched = strategy in ("forward", "backward")
    if searched and used > greedy.ROWS:
        rows = (np.arange(used) if rows is None else rows)[sample_rows(used, greedy.ROWS, seed)]
        notes.append(f"The search ran on a sample of {greedy.ROWS:,} of the {used:,} rows.")
    x, y = (source.select(rows) for source in sources)
    known = known if rows is None else known.select(rows)
    m, passes = x.shape[0], {"forward": k, "backward": 5}.get(strategy, 0)
    (of_x, of_y), delta = one_each(kernel, 2, "kernel"), specs.Delta()
    kernels = [delta if category else of_x or KERNEL for category in x.categorical]
    plan = columns.Plan.of(job, x.shape, set(kernels), _TOLERANCE, seed)
    seconds = m * p * (6e-8 + passes * min(m, greedy.BATCH) * 4e-10)
    memory = plan.memory + 4 * p * (k + _FETCHED) + searched * 64 * min(m, greedy.BATCH) ** 2
    job.expect(seconds, method=strategy, memory=memory, disk=2 * m * p)
    x = factoring.by_columns(job, x)
    design = describe(job, [x, y], known._replace(rows="independent"))
    plan = columns.Plan.of(job, x.shape, set(kernels), _TOLERANCE, seed, design)
    target = _target(job, design, of_y, seed)
    table = factoring.prepare(
        job, design.sources[0], "x", kernels, plan, design.nuisance, design.determined[0]
    )
    usable = np.flatnonzero(table.facts.reason == columns.KEPT)
    if not len(usable):
        raise InputError(f"No column of {whole.name} varies, so there is nothing to select.")
    scores, names = relevance.with_target(job, table, target), np.array(list(x.columns), object)
    gram, count, log_p = _Gram(job, table), min(k, len(usable)), None
    ranked = usable[np.argsort(-scores[usable], kind="stable")]
    if strategy == "marginal" and not (of_x or of_y) and y.shape[1] == 1:
        log_p = _screened(job, x, y, known, seed)
        ranked = ranked[np.argsort(log_p[ranked], kind="stable")]
    if searched:
        batches = greedy.Batches.of(table, target.values[:, :].T.astype(float), seed)
        order, hsic = getattr(greedy, strategy)(job, batches, usable, count)
        steps = pd.RangeIndex(1, count + 1, name="features")
        choice = _Choice(order, hsic, pd.DataFrame({"hsic": hsic}, steps))
    elif strategy == "lasso" and scores.max() > 0:
        choice = _lasso(scores, gram, count, names)
    else:
        order = ranked[: count if strategy == "marginal" else 1].tolist()
        choice = _Choice(order, scores[order] * (strategy == "marginal"))

    if log_p is None:  # only the picks are tested, and every other column counts as p = 1
        log_p, picks = np.where(table.facts.reason == columns.KEPT, 0.0, np.nan), choice.order
        shares = [
            own if own is None or side else own[picks] for side, own in enumerate(known.shares)
        ]
        log_p[picks] = _screened(
            job, x.select(columns=picks), y, known._replace(shares=shares), seed
        )
    bins = fdr.to_bins(log_p)
    qvalues = fdr.qvalues(np.bincount(bins))[bins[choice.order]]
    if not (qvalues <= _RATE).any():
        notes.append(
            f"Taken alone, no selected feature depends on {y.name} more than chance would give "
            f"among {p:,} columns, so this selection may be noise."
        )
    data = whole.select(columns=choice.order)
    if not data.in_memory:  # it may be a working copy, which ends with the job
        with job.output(None) as folder:
            data = save_source(data, folder, job.budget)
    return Selection(
        *data.shape,
        data,
        selected=names[choice.order].tolist(),
        indices=np.array(choice.order),
        scores=np.array(choice.scores, float),
        strategy=strategy,
        m=m,
        dropped=whole.shape[0] - used,
        notes=notes + _shortfall(table, names, k, len(choice.order)),
        relevance=pd.Series(scores, pd.Index(names, name="feature"), name="relevance"),
        neighbours=_neighbours(gram, choice.order, names),
        path=choice.path,
        given=design.given,
        log10_pvalues=log_p[choice.order] / np.log(10),
        qvalues=qvalues,
        marks=_marks(x.select(columns=choice.order), y, seed),
    )


class _Gram:
    """Columns of the features' matrix of normalized HSIC, each worked out when first needed."""

    def __init__(self, job: Job, table: Columns) -> None:
        self.job, self.table = job, table
        self.known: dict[int, Floats] = {}
        self.asked: set[int] = set()

    def fetch(self, features: Sequence[int]) -> None:
        wanted = [j for j in features if j not in self.known]
        for first in range(0, len(wanted), _FETCHED):
            some = wanted[first : first + _FETCHED]
            self.known |= relevance.with_columns(self.job, self.table, some)

    def column(self, feature: int, promise: Floats) -> Floats:
        """One column. The pass that fetches it also fetches those with the most `promise`."""
        self.asked.add(feature)
        if feature not in self.known:
            if 4 * len(promise) * len(self.known) > self.job.budget // 4:  # forget wrong guesses
                self.known = {j: known for j, known in self.known.items() if j in self.asked}
            promise[[feature, *self.known]] = -np.inf
            likely = np.argsort(-promise, kind="stable")[: _FETCHED - 1]
            self.fetch([feature, *likely[promise[likely] > 0].tolist()])
        return self.known[feature]


def _rows_with_target(job: Job, y: Source, known: Known) -> Indices | None:
    """The rows that have the target and the covariates, if that is not all of them."""
    kept = complete_rows(job, [y.select(columns=filled_columns(y)), *known.given], MIN_ROWS)[1]
    return None if kept is None else kept.positions(slice(None))


def _screened(job: Job, x: Source, y: Source, known: Known, seed: int) -> Floats:
    """Each column's log p in a default screen against the target."""
    question = Question.of([x, y], known, None, _TOLERANCE / 10, seed)
    if y.shape[1] > 1:
        target = Grouping([y.name], np.zeros(1, np.int64), {0: np.arange(y.shape[1])})
        question = replace(question, groupings=[question.groupings[0], target])
    design = describe(job, [x, y], known, by_column=True)
    pairing = question.first_pass(job, design).pairing()
    parts = job.collect("Testing columns", partial(_log_pvalues, pairing), pairing.tiles)
    return np.concatenate([part["log_p"] for part in parts])


def _marks(picks: Source, y: Source, seed: int) -> list[str] | None:
    if y.shape[1] > 1 or not y.categorical[0]:
        return None
    rows = sample_rows(y.shape[0], _MARKED_ROWS, seed)
    classes, numbers = y.read(rows)[:, 0], zip(picks.read(rows).T, ~picks.categorical, strict=True)
    return [marker(values, classes, y.levels(0)) if number else "" for values, number in numbers]


def _log_pvalues(pairing: Pairing, tile: Tile) -> State:
    return {"log_p": pairing.score(tile).log_p[:, 0]}


def _target(job: Job, design: Design, kernel: Any, seed: int) -> relevance.Target:
    y = design.sources[1]
    (variable,) = variables_of(job, [y], kernel or specs.Gaussian(scale="rank"), seed)
    target = relevance.target_of(job, fitting.fit(job, variable, _TARGET, seed), design.nuisance)
    if design.given and (target is None or design.determined[1].all()):
        raise InputError(
            f"{y.name} is determined by {' and '.join(design.given)}. Give fewer covariates."
        )
    if target is None:
        raise InputError(f"{y.name} does not vary, so no feature can be chosen for it.")
    if target.profile[TRACE] ** 2 > 0.999 * (y.shape[0] - 1):
        raise InputError(
            f"No two rows of {y.name} are alike. Is it an identifier, and not a target?"
        )
    return target


def _lasso(scores: Floats, gram: _Gram, k: int, names: Any) -> _Choice:
    knots = lasso_path(scores, gram.column, k)
    weights = knots[-1].weights
    order = sorted(weights, key=lambda j: (-weights[j], j))
    penalties = pd.Index([knot.penalty for knot in knots], name="penalty")
    path = [[knot.weights.get(j, 0.0) for j in order] for knot in knots]
    return _Choice(order, [weights[j] for j in order], pd.DataFrame(path, penalties, names[order]))


def _neighbours(gram: _Gram, order: list[int], names: Any) -> pd.DataFrame:
    found = []
    for first in range(0, len(order), _FETCHED):
        gram.fetch(some := order[first : first + _FETCHED])
        for j in some:
            scores = gram.known.pop(j)
            near = np.flatnonzero(scores >= _NEAR)
            near = near[near != j]
            near = near[np.argsort(-scores[near], kind="stable")][:_NEIGHBOURS]
            found += [(names[j], names[i], float(scores[i])) for i in near]
    table = pd.DataFrame(found, columns=["feature", "neighbour", "normalized"])
    return table.astype({"feature": object, "neighbour": object, "normalized": float})


def _listed(names: Sequence[str], most: int) -> str:
    return ", ".join(names[:most]) + f" and {len(names) - most:,} more" * (len(names) > most)


def _shortfall(table: Columns, names: Any, asked: int, found: int) -> list[str]:
    counts = np.bincount(table.facts.reason)
    why = "; ".join(f"{n:,} {columns.REASONS[r]}" for r, n in enumerate(counts) if r and n)
    notes = [f"Columns left out: {why}."] if why else []
    if found < asked:
        cause = "no others are usable" if found == counts[0] else "no other adds anything to them"
        notes.append(f"Only {found:,} of the {asked:,} features asked for were selected: {cause}.")
    thin = np.flatnonzero((table.facts.rows < table.nuisance.m / 2) & (table.facts.reason == 0))
    if len(thin):
        listed = _listed(list(map(repr, names[thin])), 5)
        notes.append(f"These columns lack most of their values, and score less for it: {listed}.")
    return notes
