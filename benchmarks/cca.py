"""Kernel CCA beside its peers, at scale, on noise and on real data.

python -m benchmarks.cca [small] [peers] [tall] [wide] [noise] [real]
"""

import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

import scalehsic as sh
from benchmarks.measure import cpu_time, run_python

ONE_CORE = sh.Runtime(workers=1)
DATA = Path(__file__).parents[2] / "shared" / "data"


def related(m, seed):
    """Two views of 10 columns, with one parabola and one wave between them."""
    x, y = np.random.default_rng(seed).standard_normal((2, m, 10))
    y[:, 0] = (x[:, 0] ** 2 - 1) / 2**0.5 + 0.3 * y[:, 0]
    y[:, 1] = np.sin(2 * x[:, 1]) + 0.3 * y[:, 1]
    return [x, y]


def first_correlation(scores):
    return abs(np.corrcoef(scores[0][:, 0], scores[1][:, 0])[0, 1])


def small():
    from cca_zoo.nonparametric import KCCA

    for m in (50, 100, 200, 500, 1000):
        views = related(m, 0)
        calls = [
            partial(sh.kernel_cca, views, regularization=1e-3, runtime=ONE_CORE),
            partial(sh.kernel_cca, views, runtime=ONE_CORE),
            partial(KCCA(2, kernel="rbf", gamma=0.05).fit, views),
        ]
        fixed, tuned, peer = (1e3 * cpu_time(call, 5) for call in calls)
        print(f"m={m}: {fixed:.0f} ms, cross-validated {tuned:.0f} ms; cca-zoo {peer:.0f} ms")


def peers():
    from cca_zoo.nonparametric import KCCA
    from sklearn.kernel_approximation import Nystroem

    views, fresh = related(2000, 0), related(10_000, 1)
    ours = cpu_time(lambda: sh.kernel_cca(views, runtime=ONE_CORE), 5)
    model = sh.kernel_cca(views)
    print(
        f"m=2,000: scalehsic {ours:.3f} s, held out {first_correlation(model.transform(fresh)):.4f}"
    )
    # The peer gets our bandwidth, and both its own ridge and the one that we cross-validated.
    gamma = 0.5 / (model.kernels[0].bandwidth * 0.6745) ** 2
    for shrinkage in (0.1, model.regularization[0]):
        start = time.process_time()
        peer = KCCA(2, kernel="rbf", gamma=gamma, shrinkage=shrinkage).fit(views)
        seconds, found = time.process_time() - start, first_correlation(peer.transform(fresh))
        print(
            f"  cca-zoo, shrinkage {shrinkage:.2g}: {seconds:.1f} s "
            f"({seconds / ours:.0f}x), {found:.4f}"
        )

    views = related(200_000, 0)

    def by_hand():
        factors = [Nystroem(gamma=gamma, n_components=256).fit_transform(v) for v in views]
        for factor in factors:
            factor -= factor.mean(axis=0)
        f, g = factors
        roots = [np.linalg.cholesky(a.T @ a / len(a) + 1e-5 * np.eye(256)) for a in factors]
        cross = np.linalg.solve(roots[0], np.linalg.solve(roots[1], g.T @ f / len(f)).T)
        return np.linalg.svd(cross)

    ours = cpu_time(lambda: sh.kernel_cca(views, method=sh.Nystrom(256), runtime=ONE_CORE))
    peer = cpu_time(by_hand)
    print(
        f"m=200,000, rank 256: scalehsic {ours:.2f} s, "
        f"scikit-learn {peer:.2f} s ({peer / ours:.1f}x)"
    )


def stored(folder, m):
    import zarr

    paths = [f"{folder}/{name}{m}.zarr" for name in "xy"]
    arrays = [zarr.create_array(p, shape=(m, 10), dtype="f4", chunks=(50_000, 10)) for p in paths]
    for start in range(0, m, 500_000):
        for array, block in zip(arrays, related(500_000, start), strict=True):
            array[start : start + 500_000] = block
    return paths


def tall():
    with tempfile.TemporaryDirectory() as folder:
        for m in (2_500_000, 5_000_000, 10_000_000):
            found = run_python(
                "import scalehsic as sh\n"
                "runtime = sh.Runtime(workers=2, memory='1GB')\n"
                f"c = sh.kernel_cca({stored(folder, m)}, runtime=runtime)\n"
                "print(c.heldout_correlations.round(4))"
            )
            print(f"m={m:,}: {found}; held out {found.output.strip()}", flush=True)


def wide():
    import zarr

    m, d = 1000, 750_000  # 6 GB as float64
    with tempfile.TemporaryDirectory() as folder:
        random = np.random.default_rng(0)
        x = zarr.create_array(
            f"{folder}/x.zarr", shape=(m, d), dtype="f4", chunks=(m, 1000), compressors=None
        )
        z = random.standard_normal((m, 1), np.float32)
        for start in range(0, d, 10_000):
            x[:, start : start + 10_000] = random.standard_normal((m, 10_000), np.float32) + z / 4
        np.save(f"{folder}/y.npy", z)
        for call in (f"kernel_cca(['{folder}/x.zarr', y]", f"supervised_pca('{folder}/x.zarr', y"):
            found = run_python(
                "import scalehsic as sh, numpy as np\n"
                f"y, runtime = np.load('{folder}/y.npy'), sh.Runtime(workers=1, memory='600MB')\n"
                f"sh.{call}, runtime=runtime).save('{folder}/model')\n"
                f"s = sh.load('{folder}/model').transform('{folder}/x.zarr', 0, runtime=runtime)\n"
                "print(round(abs(np.corrcoef(s[:, 0], y[:, 0])[0, 1]), 3))"
            )
            print(f"{call.split('(')[0]}: {found}; correlation {found.output.strip()}", flush=True)


def noise():
    from scipy.signal import lfilter

    random = np.random.default_rng(0)
    z, e, f = random.standard_normal((3, 2000))
    print("parabola:", sh.kernel_cca([z + 0.1 * e, z**2 + 0.1 * f]).heldout_correlations.round(3))

    def series(m, d):
        return lfilter([1], [1, -0.95], random.standard_normal((m + 100, d)), axis=0)[100:]

    for name, draw, shape, trials in (
        ("normal", lambda m, d: random.standard_normal((m, d)), (2000, 1), 1000),
        ("normal", lambda m, d: random.standard_normal((m, d)), (2000, 10), 300),
        ("normal", lambda m, d: random.standard_normal((m, d)), (40, 100), 1000),
        ("Cauchy", lambda m, d: random.standard_cauchy((m, d)), (100, 2), 400),
        ("AR(0.95)", series, (500, 1), 1000),
        ("AR(0.95)", series, (54, 5), 1000),
    ):
        fits = (
            sh.kernel_cca([draw(*shape), draw(*shape)], runtime=ONE_CORE) for _ in range(trials)
        )
        p, r = np.array([(fit.pvalue, fit.heldout_correlations[0]) for fit in fits]).T
        print(
            f"{name} {shape}, {trials} trials: p < 0.05 in {np.mean(p < 0.05):.1%}, "
            f"p < 0.5 in {np.mean(p < 0.5):.1%}; mean held-out correlation {r.mean():.3f}",
            flush=True,
        )


def real():
    import xarray as xr

    digits = [sh.open_data(path) for path in sorted((DATA / "mfeat").iterdir())]
    field = xr.open_dataset(DATA / "ostia_monthly.nc").surface_temperature
    for name, views in {
        "mfeat": [view.select(columns=slice(0, -1)) for view in digits],  # the last is the label
        "nutrimouse": [DATA / "nutrimouse" / f"{part}.csv" for part in ("gene", "lipid")],
        "ostia": [field.sel(longitude=slice(*span)) for span in ((50, 100), (190, 270))],
    }.items():
        start = time.process_time()
        model = sh.kernel_cca(views, runtime=ONE_CORE)
        print(f"\n{name}, {time.process_time() - start:.2f} s\n{model}")


if __name__ == "__main__":
    for part in sys.argv[1:] or ("small", "peers", "tall", "wide", "noise", "real"):
        globals()[part]()
