"""The jobs that `benchmarks.matrix` times: their inputs, their peers and their arithmetic."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy import sparse, stats

import scalehsic as sh
from benchmarks import hsic as peers


def heavy(m, d, seed=1):
    """Student's t, and a skewed function of its first columns with noise."""
    rng = np.random.default_rng(seed)
    x = rng.standard_t(3, (m, d))
    return {"x": x, "y": np.tanh(x[:, :6]) ** 2 + rng.exponential(size=(m, min(d, 6)))}


def target(m, d):
    data = heavy(m, d)
    return {"x": data["x"], "y": data["y"].sum(axis=1, keepdims=True)}


def mixed_sources(m):
    rng = np.random.default_rng(1)
    sources = np.c_[rng.laplace(size=m), rng.random(m), rng.exponential(size=m)]
    return {"x": sources @ rng.normal(size=(3, 3))}


def roll(m):
    rng = np.random.default_rng(1)
    turn = rng.uniform(5, 12, m)
    return {"x": np.c_[turn * np.cos(turn), 15 * rng.random(m), turn * np.sin(turn)]}


def nystroem_cca(x, y):
    from sklearn.kernel_approximation import Nystroem

    bases = []
    for view in (x, y):
        f = Nystroem(gamma=0.1 / view.shape[1], n_components=min(256, len(x))).fit_transform(view)
        f -= f.mean(0)
        bases.append((f, np.linalg.cholesky(f.T @ f + 1e-3 * np.eye(f.shape[1]))))
    (f, a), (g, b) = bases
    return np.linalg.svd(np.linalg.solve(a, np.linalg.solve(b, g.T @ f).T))


def hsic_lasso(x, y):
    from pyHSICLasso import HSICLasso

    model = HSICLasso()
    model.input(x, y[:, 0])
    model.regression(10, n_jobs=1)


@dataclass(frozen=True)
class Case:
    task: str
    make: Callable  # from a size to arrays by argument name
    sizes: tuple[int, int, int]  # tiny, usual, and ten times the usual work
    options: dict = field(default_factory=dict)
    peer: tuple[str, Callable, int] | None = None  # its name, its call and its largest size
    flops: Callable | None = None  # the products that cannot be avoided, in float64 equivalents
    views: bool = False  # whether the inputs go in one list


CASES = {
    "hsic, exact, d=30": Case(
        "hsic", lambda m: heavy(m, 30), (100, 12_000, 37_947), {"method": "exact"},
        ("dense scikit-learn", peers.dense, 12_000), lambda m: 36 * m * m,
    ),
    "hsic, Nyström, d=7": Case(
        "hsic", lambda m: heavy(m, 7), (300, 100_000, 1_000_000), {"method": "nystrom"},
        ("scikit-learn Nystroem", lambda x, y: peers.mapped("Nystroem", x, y), 100_000),
        lambda m: m * 512**2 / 2,
    ),
    "test, scalars": Case(
        "independence_test", lambda m: heavy(m, 1), (100, 200_000, 2_000_000), {},
        ("causal-learn", peers.kci, 100),
    ),
    "joint test, 3 scalars": Case(
        "joint_test", lambda m: dict(zip("xyz", heavy(m, 3)["x"].T[:, :, None], strict=True)),
        (100, 50_000, 500_000), views=True,
    ),
    "screen, ties, m=500": Case(
        "screen", lambda p: {"x": heavy(500, p)["x"].round(2)}, (30, 1200, 3795), {},
        ("`spearmanr` (linear only)", stats.spearmanr, 3795), lambda p: 25 * 500 * p * p / 2,
    ),
    "kernel CCA, d=7": Case(
        "kernel_cca", lambda m: heavy(m, 7), (100, 50_000, 500_000), {},
        ("scikit-learn Nystroem", nystroem_cca, 50_000), lambda m: m * 512**2 / 2, views=True,
    ),
    "COCO, d=7": Case("coco", lambda m: heavy(m, 7), (100, 20_000, 200_000)),
    "selection, m=400": Case(
        "select_features", lambda p: target(400, p), (30, 2000, 20_000), {},
        ("pyHSICLasso", hsic_lasso, 2000),
    ),
    "supervised PCA, d=40": Case(
        "supervised_pca", lambda m: target(m, 40), (100, 100_000, 1_000_000)
    ),
    "ICA, 3 sources": Case("kernel_ica", mixed_sources, (100, 30_000, 300_000)),
    "MVU": Case("coloured_mvu", roll, (60, 150, 1500)),
}  # fmt: skip


def _with_holes(x):
    return np.where(np.random.default_rng(2).random(x.shape) < 0.1 / x.shape[1], np.nan, x)


def _with_categories(x):
    frame = pd.DataFrame(x)
    return frame.assign(kind=pd.qcut(frame[0], 5, labels=list("abcde")))


# Other forms of the same normal table: a function of it, options, and chunks to store it in.
VARIANTS = {
    "heavy tails": (lambda x: x / np.random.default_rng(2).normal(size=x.shape), {}, None),
    "ties": (np.round, {}, None),
    "sparse": (lambda x: sparse.csr_array(np.where(x > 1.5, x, 0)), {}, None),
    "missing": (_with_holes, {}, None),
    "a category": (_with_categories, {}, None),
    "float32": (np.float32, {}, None),
    "Laplace": (np.asarray, {"kernel": sh.Laplace()}, None),
    "Linear": (np.asarray, {"kernel": sh.Linear()}, None),
    "Polynomial": (np.asarray, {"kernel": sh.Polynomial()}, None),
    "Distance": (np.asarray, {"kernel": sh.Distance()}, None),
    "one chunk": (np.asarray, {}, lambda m, d: (m, d)),
    "a chunk a row": (np.asarray, {}, lambda m, d: (1, d)),
    "a chunk a column": (np.asarray, {}, lambda m, d: (m, 1)),
}
