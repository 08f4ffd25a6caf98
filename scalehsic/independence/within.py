"""HSIC of two factors once a nuisance model has been taken out of them, in double precision."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from scalehsic.arrays import Floats, cut
from scalehsic.engine.job import Job, State
from scalehsic.features.nuisance import Block, Nuisance, regress
from scalehsic.features.sweeps import IN_ONE_PIECE, READ_ROWS, Sweep, collect
from scalehsic.features.views import stacks
from scalehsic.independence.factored import Factored


def residual_products(job: Job, found: Factored, model: Nuisance) -> Floats:
    """tr A², tr AB and tr B² of the residuals' Gram matrices, as a 2 × 2 matrix."""
    rank = sum(found.moments.ranks)
    job.require(32 * model.group_count * rank, f"Rank {rank} in {model.group_count:,} groups")
    (state,) = collect(job, "Regressing factors", partial(_explained, found, model), [0], model.m)
    explained = state["explained"]
    total, products = found.moments, np.empty((2, 2))
    for a, b in np.ndindex(2, 2):
        products[a, b] = np.square(
            total.cross(a, b) - explained[total.span(a), total.span(b)]
        ).sum()
    varies = np.diagonal(products) > 1e-12 * np.diagonal(found.sums.products)
    return products * np.outer(varies, varies) * (not found.sums.constant)


def _explained(found: Factored, model: Nuisance, _: int, sweep: Sweep = IN_ONE_PIECE) -> State:
    """The products of the centred factors' fitted values."""
    owner = np.zeros(sum(found.moments.ranks), np.int64)
    fit = regress(model, partial(_blocks, found, model), owner, sweep)
    assert model.equations is not None
    equations, kept = model.equations, found.views[0].variable.kept
    for rows in cut(model.m, READ_ROWS) if kept else ():
        if len(gaps := np.flatnonzero(~kept.within(rows)[0])):  # type: ignore[union-attr]
            equations -= model.at(rows)[gaps].equations()
    mixed = fit.slopes @ equations.sums @ fit.means.T
    own = (fit.means * equations.counts) @ fit.means.T + fit.slopes @ equations.gram @ fit.slopes.T
    return {"explained": own + mixed + mixed.T}


def _blocks(found: Factored, model: Nuisance, whole: slice) -> Iterator[Block]:
    """Both centred factors as one variable, which is missing on the rows that either lacks."""
    kept, mean = found.views[0].variable.kept, np.r_[found.moments.mean(0), found.moments.mean(1)]
    for rows in cut(whole, READ_ROWS):
        stretch, n = model.at(rows), rows.stop - rows.start
        present, among = (np.ones(n, bool), rows) if kept is None else kept.within(rows)
        places = np.flatnonzero(present)
        for _, stack in stacks(found.views, among):
            some, places = np.split(places, [stack.shape[1]])
            own = stretch[some] if kept else stretch[some[0] : some[-1] + 1]
            yield Block(stack[:-3] - mean[:, None], None, own)
        for run in cut(int(n - present.sum()), 2**12):
            gaps = np.flatnonzero(~present)[run]
            zeros = np.zeros((len(mean), len(gaps)))
            yield Block(zeros, np.zeros((1, len(gaps)), bool), stretch[gaps])
