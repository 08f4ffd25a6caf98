"""The p-value of two variables as a screen of one pair, for any design of the rows."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from scalehsic import specs
from scalehsic.arrays import Floats
from scalehsic.data.readers import Stacked, View
from scalehsic.data.source import Source, Table
from scalehsic.engine.job import Job, State
from scalehsic.errors import InputError
from scalehsic.features import aspects, fitting
from scalehsic.features.aspects import Aspect
from scalehsic.features.complete import Kept
from scalehsic.features.design import Design, Known
from scalehsic.features.factor import condition
from scalehsic.features.mapped import SKETCH, Mapped, dominant_point
from scalehsic.features.nuisance import Nuisance
from scalehsic.features.variables import prepare
from scalehsic.kernels.scaling import MULTISCALE, is_multiscale
from scalehsic.native.pairs import SomePairs
from scalehsic.nulls.combine import log_combined
from scalehsic.nulls.mixture import KINDS, ONE_KERNEL
from scalehsic.nulls.order import Kinds, Verdict
from scalehsic.screening import columns
from scalehsic.screening.compare import Comparison, Variables
from scalehsic.screening.pairs import FirstPass

_TOLERANCE = 1e-3  # a screen's default


class Finding(NamedTuple):
    log_p: float  # NaN if the pair cannot be tested
    kind: str | None = None  # what carried the evidence, under the default test


def of_columns(
    job: Job, design: Design, kernels: Sequence[specs.AnyKernel], named: bool
) -> Finding:
    """For two single columns, under kernels that were `named` or else by the default test."""
    plan = columns.Plan.of(job, (design.m, 2), {*kernels} if named else None, _TOLERANCE, 0, design)
    pairing = FirstPass(job, _as_one_table(design), [kernels], plan).pairing()
    scores = pairing.score((0, 1 // plan.size))
    return Finding(float(scores.log_p[0, -1]), None if named else KINDS[scores.kind[0, -1]])


def _as_one_table(design: Design) -> Design:
    """Two single columns side by side, so that every pass over the rows serves both."""
    sides = list(enumerate(design.sources))
    levels = {k: source.levels(0) for k, source in sides if source.categorical[0]}
    table = Table(Stacked([View(source) for _, source in sides], axis=1), levels=levels)
    return replace(
        design,
        sources=[Source(" and ".join(source.name for _, source in sides), table)],
        determined=[np.concatenate(design.determined)],
        known=design.known._replace(shares=[_shares(design)]),
    )


def _shares(design: Design) -> Floats:
    """Each variable's share of the sequencing depth, or 0."""
    return np.array([0.0 if s is None else s.sum() for s in map(design.known.shares_of, (0, 1))])


def of_variables(job: Job, design: Design, kernels: Sequence[Any], seed: int) -> Finding:
    """For two variables of any width, on the leading axes of their kernels."""
    forms = aspects.of(job, design, ONE_KERNEL)
    log_ps = []
    for multiplier in MULTISCALE if any(map(is_multiscale, kernels)) else (1.0,):
        fitted = [(form, _features(job, form, kernels, multiplier, seed)) for form in forms]
        usable = [form._replace(sources=[]) for form, maps in fitted if maps]
        comparison = Comparison(usable, design.units is not None, job.budget)
        maps = [maps for _, maps in fitted if maps]
        task = partial(_compare, comparison, maps, design.verdict.kinds, _shares(design))
        log_ps.append(job.fold("Testing", task, [0])["log_p"])
    return Finding(log_combined(log_ps))


def of_series(job: Job, factors: Sequence[Any], kinds: Kinds, seed: int) -> float:
    """log p for two factors (rows × axes, in memory or not) of variables of those kinds."""
    sources = [Source("factor", Table(factor)) for factor in factors]
    design = Design(
        sources, sources, Known(), Nuisance(sources[0].shape[0]), [], Verdict(kinds, "")
    )
    log_p = of_variables(job, design, [specs.Linear("none")] * 2, seed).log_p
    return 0.0 if math.isnan(log_p) else log_p


def _features(
    job: Job, aspect: Aspect, kernels: Sequence[Any], multiplier: float, seed: int
) -> list[Mapped] | None:
    """Both variables' features in one aspect, or None if that has too few rows.

    Each variable is scaled on its own complete rows, as a screen's columns are.
    """
    try:
        variables = [
            prepare(job, [s], [k], seed)[0] for s, k in zip(aspect.sources, kernels, strict=True)
        ]
    except InputError:
        if not aspect.label:
            raise
        return None
    bits = [variable.kept.bits for variable in variables if variable.kept is not None]
    shared, found = Kept.of(np.bitwise_and.reduce(bits)) if bits else None, []
    for side, (variable, kernel) in enumerate(zip(variables, kernels, strict=True)):
        view = fitting.fit(job, variable.narrowed(kernel, multiplier), SKETCH, seed, side)
        found.append(Mapped.of(view, dominant_point(variable), shared))
    return found


def _compare(
    comparison: Comparison, maps: list[list[Mapped]], kinds: Kinds, shares: Floats, _: int
) -> State:
    """`maps` has x's and y's features in each of the comparison's aspects."""
    if not all(len(features.origin) for features in maps[0]):  # a variable is constant
        return {"log_p": math.nan}
    sides = []
    for side in (0, 1):
        forms = zip(maps, comparison.aspects, strict=True)
        factors = [condition(both[side], form.nuisance) for both, form in forms]
        for factor in factors:
            factor.side.summary.leftover[:] += shares[side]
        sides.append(Variables(factors.__getitem__, kinds[side : side + 1]))
    log_p: Floats = comparison.score(sides[0], sides[1], SomePairs.only()).log_p
    return {"log_p": log_p[0]}
