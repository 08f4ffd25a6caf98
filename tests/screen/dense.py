"""Naive dense formulas to hold the screen against."""

import numpy as np
from scipy import stats
from scipy.spatial.distance import pdist


def gram(column, name="gaussian", scale="rank", bandwidth=None):
    """The Gram matrix of a column, scaled on the rows that it has; NaN on the others."""
    z, there = np.array(column, float), ~np.isnan(np.array(column, float))
    if name == "delta":
        return np.where(np.outer(there, there), z[:, None] == z, np.nan)
    if scale == "rank":
        z[there] = stats.rankdata(z[there]) / there.sum()
    elif scale == "standard":
        z -= np.nanmedian(z)
        z /= np.median(np.abs(z[there & (z != 0)]))
    gaps, far = pdist(z[there, None]), np.abs(z[:, None] - z)
    bandwidth = bandwidth or np.median(gaps[gaps > 0])
    return {
        "gaussian": np.exp(-(far**2) / (2 * bandwidth**2)),
        "laplace": np.exp(-far / bandwidth),
        "linear": np.outer(z, z),
        "polynomial": (1 + np.outer(z, z)) ** 2,
        "distance": -far / 2,
    }[name]


def hsic(k, other, groups=None):
    """The statistic, the normalized score and the count, on the rows that both matrices have."""
    rows = ~np.isnan(np.diagonal(k) + np.diagonal(other))
    n, labels = rows.sum(), (np.zeros(len(k)) if groups is None else groups)[rows]
    same = labels[:, None] == labels
    h = np.eye(n) - same / same.sum(1)
    a, b = (h @ matrix[np.ix_(rows, rows)] @ h for matrix in (k, other))
    return np.vdot(a, b) / (n - 1) ** 2, np.vdot(a, b) / np.linalg.norm(a) / np.linalg.norm(b), n


def related(seed, m=150):
    """Six columns of unlike kinds that all depend on one hidden number."""
    rng = np.random.default_rng(seed)
    z, e = rng.normal(size=m), rng.normal(size=(6, m))
    return np.column_stack([
        z + 0.3 * e[0], z**2 + 0.3 * e[1], np.round(z + e[2]), z + e[3] > 1,
        np.exp(z + e[4]), rng.poisson(0.2 * np.exp(z)),
    ])  # fmt: skip
