"""Feature selection: recovery, HSIC Lasso beside pyHSICLasso, and two gene expression studies.

python -m benchmarks.selection [recovery] [peer] [genes] [large]
"""

import contextlib
import io
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import scalehsic as sh
from benchmarks.measure import cpu_time, run_python

ONE_CORE = sh.Runtime(workers=1)
DATA = Path(__file__).parents[2] / "shared" / "data"


def additive(m, p, seed, noise=0.5):
    """y = x0² + sin(2 x1) + |x2| + noise, and columns 3 to 5 are near-copies of those three."""
    random = np.random.default_rng(seed)
    x = random.standard_normal((m, p))
    x[:, 3:6] = x[:, :3] + 0.1 * x[:, 3:6]
    return x, x[:, 0] ** 2 + np.sin(2 * x[:, 1]) + np.abs(x[:, 2]) + random.normal(0, noise, m)


def recovered(order):
    """How many of the three terms the first three picks cover."""
    return len({j % 3 for j in order[:3] if j < 6})


def recovery(trials=50):
    for strategy in ("lasso", "forward"):
        start = time.process_time()
        for noise in (0.5, 1.0):
            fits = (
                sh.select_features(*additive(500, 2000, seed, noise), 3, strategy, runtime=ONE_CORE)
                for seed in range(trials)
            )
            whole = sum(recovered(fit.indices) == 3 for fit in fits)
            print(f"{strategy}, noise {noise}: all three come first in {whole} of {trials}")
        print(f"  {(time.process_time() - start) / (2 * trials):.2f} s each", flush=True)
    for m in (100, 200, 400):
        found = 0
        for seed in range(trials):
            x = np.random.default_rng(seed).standard_normal((m, 20))
            fit = sh.select_features(x, x[:, 3] * x[:, 8] > 0, 2, "backward", runtime=ONE_CORE)
            found += sorted(fit.indices) == [3, 8]
        print(f"backward, XOR among 20, m={m}: {found} of {trials}", flush=True)


def peer():
    from pyHSICLasso import HSICLasso

    for seed, noise in enumerate((0.5, 1.0, 1.5)):
        x, y = additive(1000, 5000, seed, noise)
        ours = cpu_time(lambda x=x, y=y: sh.select_features(x, y, 10, runtime=ONE_CORE))
        other, start = HSICLasso(), time.process_time()
        with contextlib.redirect_stdout(io.StringIO()):
            other.input(x, y)
            other.regression(10, n_jobs=1)
        theirs = time.process_time() - start
        orders = sh.select_features(x, y, 10).indices, other.get_index()
        print(
            f"noise {noise}: {ours:.2f} s, pyHSICLasso {theirs:.1f} s ({theirs / ours:.0f}x); "
            f"terms among the first 3 picks {[recovered(order) for order in orders]}, "
            f"among all 10 {[len({j % 3 for j in order if j < 6}) for order in orders]}",
            flush=True,
        )


def genes():
    from sklearn.feature_selection import SelectKBest, f_classif, mutual_info_classif
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import RepeatedStratifiedKFold, cross_validate
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    from scalehsic.estimators import HSICSelector

    golub = pd.read_csv(DATA / "golub_expression.csv", index_col=0).T
    kinds = pd.read_csv(DATA / "golub_samples.csv", index_col=0)["ALL.AML"]
    alon = pd.read_csv(DATA / "alon_colon.csv", index_col=0)
    selectors = {name: HSICSelector(10, strategy=name) for name in ("lasso", "forward", "marginal")}
    selectors["f_classif"] = SelectKBest(f_classif, k=10)
    selectors["mutual_info_classif"] = SelectKBest(
        lambda x, y: mutual_info_classif(x, y, random_state=0), k=10
    )
    folds = RepeatedStratifiedKFold(n_splits=5, n_repeats=4, random_state=0)
    for study, x, y in (
        ("Golub", golub.to_numpy(float), kinds[golub.index.astype(int)].to_numpy()),
        ("Alon", np.log(alon.drop(columns="tissue").to_numpy()), alon.tissue.to_numpy()),
    ):
        for name, selector in selectors.items():
            pipeline = make_pipeline(selector, StandardScaler(), LogisticRegression())
            start = time.process_time()
            accuracy = cross_validate(pipeline, x, y, cv=folds)["test_score"].mean()
            seconds = (time.process_time() - start) / folds.get_n_splits()
            print(f"{study}, {name}: {accuracy:.1%} correct, {seconds:.2f} s a fold", flush=True)


def large():
    import zarr

    for m, p in ((1000, 750_000), (7_500_000, 100)):  # 6 GB as float64
        with tempfile.TemporaryDirectory() as folder:
            chunks = min(m, 50_000), min(p, 500 if p > m else 20)
            x = zarr.create_array(
                f"{folder}/x.zarr", shape=(m, p), dtype="f4", chunks=chunks, compressors=None
            )
            random, y = np.random.default_rng(0), np.empty(m)
            for i in range(0, m, chunks[0]):
                for j in range(0, p, 10_000):
                    block = random.standard_normal((chunks[0], min(p, 10_000)), np.float32)
                    if j == 0:
                        block[:, :6], y[i : i + chunks[0]] = additive(chunks[0], 6, i)
                    x[i : i + chunks[0], j : j + 10_000] = block
            zarr.save_array(f"{folder}/y.zarr", y)
            found = run_python(
                "import scalehsic as sh\n"
                "runtime = sh.Runtime(workers=1, memory='600MB')\n"
                f"print(sh.select_features('{folder}/x.zarr', '{folder}/y.zarr', 3, "
                "runtime=runtime).selected)"
            )
            print(f"{m:,} x {p:,}: {found}; {found.output.strip()}", flush=True)


if __name__ == "__main__":
    for part in sys.argv[1:] or ("recovery", "peer", "genes", "large"):
        globals()[part]()
