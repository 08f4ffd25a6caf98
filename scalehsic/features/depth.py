"""Each cell's sequencing depth, from an expression matrix or from its annotations.

Normalising does not remove depth: a zero stays zero, and a count of one becomes 1/depth. But that
smallest value gives the depth back.

A total includes the genes that are tested. Given their sum, two genes are a little dependent,
because one has more only if the others have less. That matters in small panels and for the most
abundant genes, so each gene's *share* of the total is measured, and the null allows for it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from scalehsic.arrays import Floats, cut
from scalehsic.data.source import Source, Table
from scalehsic.engine.job import Job, State
from scalehsic.features.nuisance import shared

NAME = "depth"
# As scanpy, Seurat, scater, Cell Ranger and others call a cell's total, in lower case.
_TOTALS = (
    "total_counts", "n_counts", "ncount_rna", "ncount_spatial", "numi", "n_umi", "n_umis",
    "total_umi", "total_umis", "umi_count", "library_size", "lib_size", "sum",
)  # fmt: skip
_FEW_GENES = 10  # the sum of fewer says more of them than of depth
_SAMPLE_ROWS, _SAMPLE_CELLS = 200, 2**21
# Values are counts, scaled row by row, if this share of them are whole multiples of their row's
# least value, to within 3% of a count. Some rows have no count of one.
_WHOLE, _ROUNDING = 0.7, 0.03
_SPARSE = 0.2  # with this share of zeros, values that are not whole may still be estimated counts
_BYTES_A_VALUE = 64


def _as_is(values: Floats) -> Floats:
    return values


def _exp_less_one(base: float, values: Floats) -> Floats:
    return np.asarray(np.expm1(np.minimum(values * math.log(base), 700)))


_UNDOING: list[Any] = [_as_is, *(partial(_exp_less_one, b) for b in (math.e, 2, 10)), np.square]


class Depth(NamedTuple):
    covariate: Source  # the logarithm of each row's total
    shares: Floats | None  # for each of the source's columns, if its counts can be recovered
    basis: str  # how it was found, as a clause


@dataclass(frozen=True)
class _Scale:
    """How a matrix was made from counts."""

    undo: Callable[[Floats], Floats]  # its logarithm or root
    target: float | None  # the least total that its rows may have been scaled to, if they were

    def counts(self, block: Any) -> tuple[Any, Floats]:
        """A sparse block as counts, and each row's total."""
        counts = sparse.csr_array(block)
        counts.eliminate_zeros()
        counts.data, lengths = self.undo(counts.data), np.diff(counts.indptr)
        if self.target is None:
            return counts, counts.sum(axis=1).astype(float)
        one = np.full(len(lengths), np.inf)
        one[lengths > 0] = np.minimum.reduceat(counts.data, counts.indptr[:-1][lengths > 0])
        counts.data /= np.repeat(one, lengths)
        return counts, self.target / one


def find(job: Job, source: Source, asked: bool) -> Depth | None:
    """The depth of a table's rows, from all its columns; or None if it does not show.

    If depth was `asked` for, the sum of any values that are not negative will do.
    """
    whole = source.widened()
    numbers = [j for j in np.flatnonzero(~whole.categorical).tolist() if j not in whole.table.aside]
    whole, recorded = whole.select(columns=numbers), _recorded(source)
    head = whole.read(slice(0, max(20, min(_SAMPLE_ROWS, _SAMPLE_CELLS // max(1, len(numbers))))))
    scale = _scale_of(np.nan_to_num(head), asked) if len(numbers) >= _FEW_GENES else None
    if scale is None:
        return recorded and Depth(_covariate(job, recorded[1]), None, recorded[0])
    if recorded and scale.target is not None:
        # Values that were normalised by another total follow that one.
        ratios = np.log1p(scale.counts(np.nan_to_num(head))[1]) - np.log1p(recorded[1][: len(head)])
        recorded = recorded if np.quantile(np.abs(ratios - np.median(ratios)), 0.8) < 0.01 else None
    m, totals = whole.shape[0], recorded and shared(job, "totals", recorded[1])
    stored = whole.nonzeros().sum() / whole.table.values.shape[0] if whole.sparse else len(numbers)
    blocks = cut(m, max(1, int(min(job.budget / _BYTES_A_VALUE, 2**23) // max(stored, 1))))
    task = partial(_add_up, job.shared(whole.described(annotations=None)), scale, totals)
    found = job.fold("Finding depth", task, blocks, _merge)
    if not np.ptp(found["totals"]) > 1e-3 * found["totals"].max():
        return None
    shares = np.zeros(source.widened().shape[1])
    shares[numbers] = _shares(found["counts"], found["squares"], found["totals"].sum())
    basis = "the sum of each row" if scale.target is None else "each row's value for a count of 1"
    covariate = _covariate(job, found["totals"])
    return Depth(
        covariate, shares[np.asarray(source.positions)], recorded[0] if recorded else basis
    )


def _recorded(source: Source) -> tuple[str, Floats] | None:
    """A total among the annotations. One that was taken after normalising is the same for all."""
    notes = source.annotations
    names = {name.lower(): j for j, name in enumerate(notes.columns)} if notes else {}
    for j in (names[name] for name in _TOTALS if name in names):
        assert notes is not None
        totals = notes.read(columns=[j])[:, 0]
        if not notes.categorical[j] and totals.min() >= 0 and np.ptp(totals) > 0.01 * totals.max():
            return f"the annotation {notes.columns[j]!r}", totals
    return None


def _scale_of(head: Floats, asked: bool) -> _Scale | None:
    if head.min() < 0 or not head.any():
        return None
    if (head == head.round()).all():
        return _Scale(_as_is, None)
    for undo in _UNDOING:
        scale = _Scale(undo, float(undo(head).sum(axis=1).max()))
        counts = scale.counts(head)[0].data
        counts = counts[(counts > 1 + _ROUNDING) & (counts < 20)]
        if len(counts) and (np.abs(counts - counts.round()) < _ROUNDING).mean() > _WHOLE:
            unscaled = np.abs(undo(head) - undo(head).round()).max() < _ROUNDING
            return _Scale(undo, None) if unscaled else scale
    return _Scale(_as_is, None) if asked or (head == 0).mean() > _SPARSE else None


def _add_up(whole: Source, scale: _Scale, recorded: Any, rows: slice) -> State:
    block = whole.read_sparse(rows) if whole.sparse else whole.read(rows)
    counts, totals = scale.counts(block if whole.sparse else np.nan_to_num(block))
    totals = totals if recorded is None else recorded[rows]
    weights = 1 / np.where(totals > 0, totals, np.inf)
    return {"totals": totals, "counts": counts.sum(axis=0), "squares": weights @ counts.power(2)}


def _merge(total: State, part: State) -> State:
    sums = {name: total[name] + part[name] for name in ("counts", "squares")}
    return sums | {"totals": np.concatenate([total["totals"], part["totals"]])}


def _shares(counts: Floats, squares: Floats, total: float) -> Floats:
    """Bounds ℓ such that conditioning on the total gives two genes a correlation under √(ℓₐℓᵦ).

    If a gene has the share p of the total's mean and s of its noise, that correlation is
    ((pₐ − sₐ)(pᵦ − sᵦ) − sₐsᵦ)/√(sₐsᵦ). Genes that are not in the table are taken to be as noisy.
    """
    of_mean = counts / max(total, counts.sum())
    noise = np.maximum(squares - counts**2 / total, 0) / np.maximum(1 - of_mean, 1e-9)
    of_noise = noise / (noise.sum() + 1e-300) * of_mean.sum()
    bound = of_noise + (of_mean - of_noise) ** 2 / (of_noise + 1e-300)
    return np.asarray(np.minimum(bound / (1 - np.minimum(of_noise, 0.9)), 1.0))


def _covariate(job: Job, totals: Floats) -> Source:
    return Source(NAME, Table(shared(job, NAME, np.log1p(totals)[:, None]), [NAME]))
