"""The jobs that `benchmarks.matrix` times: their inputs, their peers and their arithmetic."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
import zarr
from scipy import io, signal, sparse, stats

import scalehsic as sh
from benchmarks import hsic as peers
from benchmarks.direct import graph


def heavy(m, d, seed=1):
    """Student's t, and a skewed function of its first columns with noise."""
    rng = np.random.default_rng(seed)
    x = rng.standard_t(3, (m, d))
    return {"x": x, "y": np.tanh(x[:, :6]) ** 2 + rng.exponential(size=(m, min(d, 6)))}


def target(m, d):
    data = heavy(m, d)
    return {"x": data["x"], "y": data["y"].sum(axis=1, keepdims=True)}


def confounded(m, p):
    """Tied, heavy-tailed columns that all follow one skewed covariate."""
    z = np.random.default_rng(2).exponential(size=(m, 1))
    return {"x": (heavy(m, p)["x"] + np.sqrt(z)).round(2), "given": z}


def confounded_pair(m):
    data = confounded(m, 2)
    return data | {"x": data["x"][:, :1], "y": data["x"][:, 1:]}


def series(m, p):
    return {"x": signal.lfilter([1], [1, -0.6], heavy(m, p)["x"], axis=0)}


def counts(m, p=100):
    """Mostly zeros, as every format can hold them."""
    rng = np.random.default_rng(1)
    return {"x": rng.poisson(rng.gamma(0.5, 1, (m, p)) * rng.lognormal(0, 1, p)).astype(np.int32)}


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


def _frame(values):
    rows, columns = (range(size) for size in values.shape)
    return pd.DataFrame(values, [f"row{i}" for i in rows], [f"gene{j}" for j in columns])


def _zarr(stem, values):
    zarr.create_array(path := f"{stem}.zarr", data=values)
    return path


def _file(suffix, write):
    def store(stem, values):
        write(_frame(values), path := f"{stem}.{suffix}")
        return path

    return store


def _netcdf(frame, path):
    import xarray as xr

    field = frame.to_numpy().reshape(len(frame), 10, -1)
    xr.Dataset({"rain": (("time", "lat", "lon"), field)}).to_netcdf(path)


def _h5ad(frame, path):
    import anndata

    cells = anndata.AnnData(frame)
    cells.X = sparse.csr_matrix(cells.X)
    cells.write_h5ad(path)


def _gct(frame, path):
    table = frame.rename_axis("Name")  # a GCT file's rows are read as rows
    table.insert(0, "Description", "none")
    Path(path).write_text(f"#1.2\n{len(frame)}\t{frame.shape[1]}\n" + table.to_csv(sep="\t"))


def _tenx(stem, values):
    stem.mkdir()
    frame = _frame(values)
    io.mmwrite(stem / "matrix.mtx", sparse.coo_array(values.T))
    (stem / "barcodes.tsv").write_text("".join(f"{name}\n" for name in frame.index))
    (stem / "genes.tsv").write_text("".join(f"{name}\t{name}\n" for name in frame.columns))
    return str(stem)


def _many_files(stem, values):
    frame = _frame(values)
    for first in range(0, len(frame), 500):
        frame[first : first + 500].to_csv(f"{stem}{first:07}.csv")
    return f"{stem}*.csv"


@dataclass(frozen=True)
class Case:
    task: str
    make: Callable  # from a size to arrays by argument name
    sizes: tuple[int, ...]  # perhaps a tiny one; then the usual, and ten times the usual work
    options: dict = field(default_factory=dict)
    peer: tuple[str, Callable, int] | None = None  # its name, its call and its largest size
    flops: Callable | None = None  # the products that cannot be avoided, in float64 equivalents
    views: bool = False  # whether the inputs go in one list
    store: Callable = _zarr  # from a path with no suffix and an array to the path that it wrote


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
    "test, given one": Case("independence_test", confounded_pair, (100, 50_000, 500_000)),
    "joint test, 3 scalars": Case(
        "joint_test", lambda m: dict(zip("xyz", heavy(m, 3)["x"].T[:, :, None], strict=True)),
        (100, 50_000, 500_000), views=True,
    ),
    "screen, ties, m=500": Case(
        "screen", lambda p: {"x": heavy(500, p)["x"].round(2)}, (30, 1200, 3795), {},
        ("`spearmanr` (linear only)", stats.spearmanr, 3795), lambda p: 25 * 500 * p * p / 2,
    ),
    "screen, given one, m=500": Case("screen", lambda p: confounded(500, p), (30, 800, 2530)),
    "screen, 5 lags, m=500": Case(
        "screen", lambda p: series(500, p), (30, 200, 632), {"lags": "0:4"}
    ),
    "screen, 20 sets of 5, p=300": Case(
        "screen", lambda m: {"x": heavy(m, 300)["x"]}, (100, 2000, 20_000),
        {"sets": {f"set{k}": [str(5 * k + j) for j in range(5)] for k in range(20)}},
    ),
    "direct links, m=1,000": Case(
        "direct_links", lambda p: {"x": graph(np.random.default_rng(1), 1000, p)[0]}, (8, 20, 200)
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

_STORES = {
    "zarr": _zarr,
    "CSV": _file("csv", pd.DataFrame.to_csv),
    "CSV, gzip": _file("csv.gz", pd.DataFrame.to_csv),
    "CSV, 500 rows a file": _many_files,
    "Parquet": _file("parquet", pd.DataFrame.to_parquet),
    "workbook": _file("xlsx", pd.DataFrame.to_excel),
    "NetCDF": _file("nc", _netcdf),
    "AnnData": _file("h5ad", _h5ad),
    "10x": _tenx,
    "GCT": _file("gct", _gct),
}
# One screen of the same table from each. AnnData and 10x add their depth as a covariate.
FORMATS = {name: Case("screen", counts, (2000, 20_000), store=how) for name, how in _STORES.items()}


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
