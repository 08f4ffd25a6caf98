"""The search for direct links: a screen, and then conditional screens of what it found."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scalehsic.arrays import Floats, Indices, cut, pack
from scalehsic.data.source import Source
from scalehsic.engine.blockstore import BlockStore
from scalehsic.engine.job import Job, State
from scalehsic.engine.limits import cores
from scalehsic.engine.progress import duration
from scalehsic.errors import InputError
from scalehsic.features.design import Design, Known, describe
from scalehsic.features.sweeps import inner_job
from scalehsic.kernels.scaling import sample_rows
from scalehsic.links import proposals
from scalehsic.links.result import DirectLinks
from scalehsic.screening import account, factoring, fdr
from scalehsic.screening.columns import Columns
from scalehsic.screening.pairs import Pairing
from scalehsic.screening.question import Question
from scalehsic.screening.scoring import CANDIDATE, ScoreTile, key_of

_TOLERANCE = 1e-3
_LEVEL = 1e-3  # the default, unless that would give each column more than _FALSE_LINKS by chance
_FALSE_LINKS = 0.05
_PROPOSAL_ROWS = 8192  # the most that proposals look at
_PROPOSED_PAIRS = 64  # in one task
_TRIES = 3  # sets that are tested for a pair, at most
# A set is tried first if its rough statistic is within _LIKELY standard deviations of independence,
# and is tried later within _PLAUSIBLE. That statistic knows nothing of interactions, so a set is
# also tried if it leaves under _MUCH_LESS of what the best smaller set leaves.
_LIKELY, _PLAUSIBLE, _MUCH_LESS = 3.0, 12.0, 0.4
# For the estimate of time on one core: a conditional test, and each of its rows.
_TEST_SECONDS, _ROW_SECONDS = 0.01, 1e-5
_TOO_LONG, _PAIR_BYTES = 86_400, 600


def direct_links(
    job: Job, source: Source, known: Known, level: float | None, max_size: int, seed: int
) -> DirectLinks:
    """`scalehsic.direct_links` describes the arguments."""
    question = Question.of([source], known, None, _TOLERANCE, seed)
    question.announce(job, dense=False)
    level = level or min(_LEVEL, _FALSE_LINKS / source.shape[1])
    design = describe(job, [factoring.by_columns(job, source)], known, by_column=True)
    pairing = question.first_pass(job, design).pairing()
    pairs, tests = _dependent_pairs(job, pairing, level, question.pairs)

    sets = _proposed_sets(job, pairing.x.columns, pairs, max_size, seed)
    log_p, explained = fdr.log_pvalues(pairs["bin"]), np.full((len(pairs), max_size), -1)
    tester, tried = _Tester.of(design, seed), 0
    for attempt in range(_TRIES):
        waiting = np.flatnonzero((log_p <= math.log(level)) & (sets[:, attempt, 0] >= 0))
        found = tester.run(job, pairs[waiting], sets[waiting, attempt], attempt)
        log_p[waiting], tried = np.fmax(log_p[waiting], found), tried + len(waiting)
        removed = waiting[found > math.log(level)]
        explained[removed] = sets[removed, attempt]
    facts = account.of(pairing, question.kernels)
    return DirectLinks.of(source, design, facts, pairs, log_p, explained, level, tests + tried)


def _dependent_pairs(
    job: Job, pairing: Pairing, level: float, size: int
) -> tuple[NDArray[Any], int]:
    """The candidates whose p-value is at most `level`, by column, and the number of tests."""
    store = BlockStore(job, "candidates", CANDIDATE.itemsize * size / 4)
    counts = ScoreTile(pairing, level, store).run(job, "Testing pairs")["counts"]
    least = int(fdr.to_bins(np.log([level]))[0]) + 1
    found, m = int(counts[least:].sum()), pairing.x.columns.nuisance.m
    seconds = found * (_TEST_SECONDS + _ROW_SECONDS * m)
    advice = "Choose fewer columns, such as one module of a screen, or lower the level."
    if seconds > _TOO_LONG * (job.runtime.workers or cores()) and not job.dispatcher.elsewhere:
        raise InputError(
            f"{found:,} pairs are dependent, and the search for what explains them could take "
            f"{duration(seconds)} on one core. {advice} Or run it on a cluster."
        )
    if found * _PAIR_BYTES > job.budget:
        raise InputError(
            f"{found:,} pairs are dependent, and the search for what explains them needs "
            f"{found * _PAIR_BYTES / 1e6:,.0f} MB. {advice} Or raise memory."
        )
    job.expect(seconds, method=f"conditional tests of {found:,} dependent pairs")
    parts = (store.get_range(key_of(t, 0), CANDIDATE, least, fdr.BINS) for t in pairing.tiles)
    return np.sort(np.concatenate(list(parts)), order=["a", "b"]), int(counts[1:].sum())


def _proposed_sets(job: Job, table: Columns, pairs: NDArray[Any], most: int, seed: int) -> Indices:
    """For each pair, the sets to try in order: pairs × _TRIES × `most`, padded with -1."""
    from scipy.sparse import csr_array

    p, a, b = len(table.facts.rows), pairs["a"], pairs["b"]
    evidence = csr_array((-fdr.log_pvalues(pairs["bin"]), (a, b)), (p, p))
    rows = sample_rows(table.nuisance.m, _PROPOSAL_ROWS, seed)
    count = job.budget // (16 * proposals.POOL * proposals.AXES * len(rows))
    task = partial(_propose, table, evidence + evidence.T, a.copy(), b.copy(), rows, most)
    parts = job.collect(
        "Proposing explanations", task, cut(len(a), np.clip(count, 1, _PROPOSED_PAIRS))
    )
    return np.concatenate(
        [np.empty((0, _TRIES, most), np.int64), *(part["sets"] for part in parts)]
    )


def _propose(
    table: Columns, evidence: Any, a: Indices, b: Indices, rows: Indices, most: int, span: slice
) -> State:
    ends, pools = np.column_stack([a[span], b[span]]), []
    for pair in ends:
        # A column that explains a pair depends strongly on both, or else on one.
        linked = evidence[pair].toarray()
        merit = (linked + 1).prod(axis=0) * linked.any(axis=0) * (1 + 1e-6 * linked.min(axis=0))
        merit[pair] = 0
        pools.append(
            np.argsort(-merit, kind="stable")[: min(proposals.POOL, np.count_nonzero(merit))]
        )
    columns = np.unique(np.concatenate([ends.ravel(), *pools]))
    features = proposals.features_of(table, columns, rows)
    sets = np.full((len(ends), _TRIES, most), -1)
    for own, pair, pool in zip(sets, ends, pools, strict=True):
        both, others = (features[columns.searchsorted(each)] for each in (pair, pool))
        worthy = _worth_trying(proposals.propose(both, others, pool, most))
        for target, chosen in zip(own, worthy, strict=False):
            target[: len(chosen)] = chosen
    return {"sets": sets}


def _worth_trying(found: Sequence[proposals.Proposal]) -> list[tuple[int, ...]]:
    """The smallest sets that are likely to explain the pair, and then the other promising ones."""
    likely = [each.columns for each in found if each.excess < _LIKELY]
    promising, smaller = [each for each in found if each.excess < _PLAUSIBLE], math.inf
    for size in sorted({len(each.columns) for each in found}):
        best = next(each for each in found if len(each.columns) == size)
        if best.excess < _MUCH_LESS * smaller:
            promising.append(best)
        smaller = min(smaller, best.excess)
    rest = [each.columns for each in sorted(promising, key=lambda each: each.excess)]
    return list(dict.fromkeys([*likely[:1], *rest[:1], *likely[1:2], *rest]))


@dataclass(frozen=True)
class _Tester:
    """Tests pairs given sets of other columns. All the tests given one set are one screen."""

    source: Source
    known: Known
    seed: int

    @classmethod
    def of(cls, design: Design, seed: int) -> "_Tester":
        rows = design.known.rows if design.has_series else "independent"
        return cls(design.raw[0], design.known._replace(rows=rows), seed)

    def run(self, job: Job, pairs: NDArray[Any], sets: Indices, attempt: int) -> Floats:
        """log p of each pair given its set, or NaN if it cannot be tested."""
        by_set = defaultdict(list)
        for place, columns in enumerate(sets.tolist()):
            by_set[tuple(j for j in columns if j >= 0)].append(place)
        ends = np.column_stack([pairs["a"], pairs["b"]])
        work = [(given, ends[places]) for given, places in by_set.items()]
        costs = np.array([len(own) + 20 for _, own in work]) * self.source.shape[0]
        keys = [work[run] for run in pack(costs, 10**6)]
        parts = job.collect(
            f"Testing explanations ({attempt + 1})", partial(self._some, job.budget), keys
        )
        log_p = np.empty(len(pairs))
        if parts:
            log_p[np.concatenate([*by_set.values()])] = np.concatenate([p["log_p"] for p in parts])
        return log_p

    def _some(self, budget: int, work: list[tuple[tuple[int, ...], Indices]]) -> State:
        found = []
        for given, ends in work:
            with inner_job(budget) as job:
                try:
                    found.append(self._given(job, list(given), ends))
                except InputError:  # too few rows have these columns
                    found.append(np.full(len(ends), np.nan))
        return {"log_p": np.concatenate(found)}

    def _given(self, job: Job, given: list[int], ends: Indices) -> Floats:
        columns, places = np.unique(ends, return_inverse=True)
        # Covariates go in order of their values, so that the order of the columns changes nothing.
        sums = np.nansum(np.abs(self.source.read(slice(0, 256), given)), axis=0)
        covariates = self.source.select(columns=np.array(given)[np.argsort(sums, kind="stable")])
        shares = [own if own is None else own[columns] for own in self.known.shares]
        known = self.known._replace(given=[*self.known.given, covariates], shares=shares)
        tables = [self.source.select(columns=columns)]
        design = describe(job, tables, known, by_column=True, keep_copies=True)
        question = Question.of(tables, known, None, _TOLERANCE, self.seed)
        pairing = question.first_pass(job, design).pairing()
        log_p, (blocks, within) = np.empty(len(ends)), np.divmod(places, pairing.x.columns.size)
        for tile in np.unique(blocks, axis=0):
            here = (blocks == tile).all(axis=1)
            log_p[here] = pairing.score(tuple(tile)).log_p[*within[here].T]
        return log_p
