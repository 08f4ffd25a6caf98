"""HSIC of factors that are centred inside groups."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from scalehsic.arrays import Floats
from scalehsic.engine.job import Job, State
from scalehsic.features.views import flops, row_blocks, stacks
from scalehsic.independence.factored import Factored


def within_products(job: Job, found: Factored, groups: NDArray[np.int32]) -> Floats:
    """tr A², tr AB and tr B², as a 2 × 2 matrix, once the part between groups is taken out."""
    total, counts = found.moments, np.bincount(groups)
    rank = sum(total.ranks)
    job.require(32 * len(counts) * rank, f"Rank {rank} in {len(counts):,} groups")
    blocks = row_blocks(job, [view.variable for view in found.views], flops(found.views))
    start = {"sums": np.zeros((len(counts), rank))}
    sums = job.fold("Summing groups", partial(_block, found, groups), blocks, _place, start)["sums"]
    sums -= np.outer(counts, np.r_[total.mean(0), total.mean(1)])
    sums /= np.sqrt(np.maximum(counts, 1))[:, None]
    between, products = sums.T @ sums, np.empty((2, 2))
    for a, b in np.ndindex(2, 2):
        products[a, b] = np.square(total.cross(a, b) - between[total.span(a), total.span(b)]).sum()
    varies = np.diagonal(products) > 1e-12 * np.diagonal(found.sums.products)
    return products * np.outer(varies, varies) * (not found.sums.constant)


def _block(found: Factored, groups: NDArray[np.int32], rows: slice) -> State:
    present = np.unique(groups[rows])
    sums = np.zeros((len(present), sum(found.moments.ranks)))
    for stride, stack in stacks(found.views, rows):
        order = np.argsort(groups[stride], kind="stable")
        labels, starts = np.unique(groups[stride][order], return_index=True)
        sums[present.searchsorted(labels)] += np.add.reduceat(stack[:-3].T[order], starts)
    return {"groups": present, "sums": sums}


def _place(total: State, part: State) -> State:
    total["sums"][part["groups"]] += part["sums"]
    return total
