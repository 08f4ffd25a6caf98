"""Tables whose columns are independent given something else, with the options that say what."""

import numpy as np
from scipy import signal

from benchmarks.independent_tables import autoregressive


def effects(rng, z, p):
    """For each column, one of four curves along its own direction in z, with unit variance."""
    along = z @ rng.normal(size=(z.shape[1], p)) / np.sqrt(z.shape[1])
    found = np.choose(
        rng.integers(4, size=p), [along, np.tanh(2 * along), along**2, np.cos(2 * along)]
    )
    return (found - found.mean(0)) / found.std(0)


def curved(strength=1.0, d=1, draw="standard_normal", then=None):
    def make(rng, m, p):
        z = rng.standard_t(3, (m, d)) if draw == "heavy" else getattr(rng, draw)(size=(m, d))
        table = strength * effects(rng, z, p) + rng.normal(size=(m, p))
        return then(table) if then else table, {"given": z}

    return make


def shared_spread(rng, m, p):
    z = rng.normal(size=(m, 1))
    return effects(rng, z, p) + np.exp(0.7 * z) * rng.normal(size=(m, p)), {"given": z}


def counts(rng, m, p):
    """Overdispersed counts of p genes, and the logarithm of each cell's true depth."""
    z = rng.normal(size=(m, 1))
    return rng.poisson(np.exp(0.7 * z + rng.uniform(-2.5, 2.5, p)) * rng.gamma(3, 1 / 3, (m, p))), z


def processed(step):
    def make(rng, m, p):
        table, z = counts(rng, m, p)
        totals = table.sum(axis=1, keepdims=True)
        return (step(table, totals), {"given": np.log(totals)}) if step else (table, {"given": z})

    return make


def normalised(table, totals):
    return np.log1p(1e4 * table / totals)


def pearson_residuals(table, totals):
    expected = totals * table.sum(0) / table.sum() + 1e-12
    return (table - expected) / np.sqrt(expected)


def regressed_and_scaled(table, totals):
    """What scanpy's regress_out of the total counts, and then its scale, leave."""
    values, design = normalised(table, totals), np.c_[np.ones(len(totals)), totals]
    values -= design @ np.linalg.lstsq(design, values)[0]
    return (values / (values.std(0) + 1e-12)).clip(max=10)


def batches_and_depth(rng, m, p):
    (table, z), batch = counts(rng, m, p), rng.integers(4, size=m)
    thinned = rng.binomial(table, rng.uniform(0.1, 1, (4, p))[batch])
    return thinned, {"given": z, "within": batch}


def panels(genes, step=None, recorded=False):
    """Small panels, each its own AnnData. With `recorded`, obs has the total of far more genes."""

    def make(rng, m, p):
        import anndata

        table, z = counts(rng, m, genes)
        totals = table.sum(axis=1, keepdims=True) + recorded * rng.poisson(3000 * np.exp(0.7 * z))
        values = step(table, totals.clip(1)) if step else table
        obs = {"total_counts": totals[:, 0]} if recorded else None
        return anndata.AnnData(values.astype(np.float32), obs), {}

    return make


def shared_series(drives):
    def make(rng, m, p):
        z = autoregressive(rng, 0.8, m, 1)
        if drives:  # z enters each step, and so lingers
            steps = z * rng.normal(size=p) + rng.normal(size=(m, p))
            return signal.lfilter([1], [1, -0.8], steps, axis=0), {"given": z}
        return 2 * effects(rng, z, p) + autoregressive(rng, 0.8, m, p), {"given": z}

    return make


def patients(rng, m, p):
    """30 patients of 5 visits, each with a level and a slope in every column, in any order."""
    patient, visit = np.divmod(rng.permutation(150), 5)
    levels, slopes = rng.normal(size=(2, 30, p))
    table = levels[patient] + 0.5 * slopes[patient] * visit[:, None] + rng.normal(size=(150, p))
    return table, {"units": patient}


def donors(rng, m, p):
    donor = np.repeat(np.arange(8), 250)
    return rng.poisson(np.exp(rng.normal(0, 0.5, (8, p))[donor] + rng.normal(size=p))), {
        "units": donor
    }


# Name -> a function of a random generator, the rows and the columns.
TABLES = {
    "a curved mean": curved(),
    "a curved mean with 96% of the variance": curved(5),
    "a shared spread": shared_spread,
    "inside a non-linearity": curved(2, then=lambda table: np.tanh(table / 2)),
    "binary columns": curved(then=lambda table: table > 0.5),
    "a heavy-tailed covariate": curved(draw="heavy"),
    "a skewed covariate": curved(draw="lognormal"),
    "counts and a heavy-tailed covariate": curved(
        2, draw="heavy", then=lambda t: t.clip(0).round()
    ),
    "two covariates that interact": curved(d=2),
    "five covariates that interact": curved(d=5),
    "ten covariates that interact": curved(d=10),
    "counts and depth": processed(None),
    "normalised log counts": processed(normalised),
    "Pearson residuals": processed(pearson_residuals),
    "regressed and scaled": processed(regressed_and_scaled),
    "counts, depth and batches": batches_and_depth,
    "panels of 30 genes": panels(30),
    "panels of 100 genes": panels(100),
    "panels of 100 genes, normalised": panels(100, normalised),
    "panels of 100 genes, with a total in obs": panels(100, recorded=True),
    "AR(0.8) series that share a third": shared_series(False),
    "AR(0.8) series driven by a third": shared_series(True),
}
# These have rows of their own.
UNIT_TABLES = {"30 patients × 5 visits": patients, "8 donors × 250 cells": donors}
