import numpy as np
import pandas as pd
import pytest
from pytest import approx

import scalehsic as sh
from scalehsic.engine.job import start
from scalehsic.features import fitting as features
from scalehsic.features.fitting import fit
from scalehsic.features.moments import Folds, fold_moments, moments
from scalehsic.features.variables import prepare

KERNELS = [sh.Gaussian(), sh.Gaussian(0.2), sh.Laplace(), sh.Polynomial(), sh.Distance()]


def draw(rng, m, d):
    kind = rng.choice(["normal", "standard_cauchy", "poisson", "lognormal"])
    x, noise = getattr(rng, kind)(size=(2, m, d))
    return x, rng.choice([0, 1]) * np.sin(x) + noise


@pytest.mark.parametrize("seed", range(40))
def test_the_exact_value_is_within_the_certified_error(seed):
    rng = np.random.default_rng(seed)
    x, y = draw(rng, rng.integers(10, 600), rng.choice([1, 2, 5, 20]))
    kernel, rank = KERNELS[seed % len(KERNELS)], int(rng.integers(1, 100))
    exact = sh.hsic(x, y, kernel, method="exact")
    for method in (sh.Nystrom(rank), sh.Cholesky(10 ** rng.uniform(-14, 0), rank), "auto"):
        r = sh.hsic(x, y, kernel, method=method, seed=seed)
        slack = 1e-12 * exact.biased
        assert -slack <= exact.biased - r.biased <= r.error + slack
        assert abs(exact.unbiased - r.unbiased) <= r.unbiased_error + slack


def test_the_error_is_the_certificate(dense, pair):
    x, y = pair(400, 3)
    with start(None) as job:
        variables = prepare(job, job.open({"x": x, "y": y}, None), None, 0)
        views = [fit(job, v, sh.Nystrom(20), 0, k) for k, v in enumerate(variables)]
    sides = []
    for values, view in zip((x, y), views, strict=True):
        k, z = dense.gram(values, view.variable.form.kernel), view.landmarks
        low = k[:, z] @ np.linalg.solve(k[np.ix_(z, z)], k[z])
        sides.append((low, np.trace(k - low), np.linalg.eigvalsh(dense.centred(low))[-1]))
    (k, ex, top_x), (g, ey, top_y) = sides
    r = sh.hsic(x, y, method=sh.Nystrom(20))
    assert r.statistic == approx(dense.biased(k, g), 1e-8)
    assert r.error == approx((ex * (top_y + ey) + ey * top_x) / 399**2, 1e-8)
    assert "large beside the statistic" in str(r)


@pytest.mark.parametrize("kernel", [sh.Gaussian(), sh.Laplace()])
def test_random_features_are_within_three_standard_errors(pair, kernel):
    x, y = pair(200, 3)
    x = pd.DataFrame(x).assign(label=np.where(x[:, 0] > 0, "high", "low"))
    exact = sh.hsic(x, y, kernel, method="exact").statistic
    runs = [sh.hsic(x, y, kernel, method=sh.RandomFourier(128), seed=s) for s in range(60)]
    scores = np.array([(r.statistic - exact) / r.error for r in runs])
    assert np.mean(np.abs(scores) < 3) >= 0.95
    assert 0.6 < scores.std() < 1.5


def test_random_features_normalize_without_bias_in_many_dimensions(rng):
    x = rng.normal(size=(400, 100))
    y = x + 0.5 * rng.normal(size=x.shape)
    scores = [sh.hsic(x, y, method=sh.RandomFourier(), seed=s).normalized for s in range(10)]
    assert np.mean(scores) == approx(sh.hsic(x, y).normalized, abs=0.03)


@pytest.mark.parametrize("m", [300, 3000, 25_000])
def test_auto_equals_exact_on_scalars(rng, m):
    x, y = rng.normal(size=m), rng.lognormal(0, 0.5, size=m)
    r = sh.hsic(x, y)
    assert r.method == "cholesky"
    assert r.statistic == approx(sh.hsic(x, y, method="exact").statistic, rel=1e-9, abs=0)


def test_cholesky_finds_rare_rows_that_its_sample_missed(rng):
    x, y = np.zeros((2, 200_000))
    x[[5, 70_001, 199_999]] = y[[5, 70_001, 199_999]] = [1, 2, 3]
    r, t = sh.hsic(x, y), sh.independence_test(x, y)
    assert (r.normalized, r.ranks) == (approx(1), (4, 4))
    assert r.standard_error > 0.3 * r.statistic
    assert t.pvalue < 1e-6


@pytest.mark.parametrize("d", [3, 10])
@pytest.mark.parametrize("method", [sh.Nystrom(64), sh.Cholesky(max_rank=64)])
def test_single_precision_is_lost_in_the_error(pair, monkeypatch, d, method):
    x, y = pair(33_000, d)
    y = x + np.sin(y)
    single = sh.hsic(x, y, method=method)
    monkeypatch.setattr(features, "_SINGLE_ROWS", 10**6)
    double = sh.hsic(x, y, method=method)
    assert 0 < abs(single.statistic - double.statistic) < 1e-4 * double.error
    assert single.unbiased == approx(double.unbiased, abs=1e-4 * double.error)
    assert double.error < single.error < 1.04 * double.error


def test_each_side_has_its_own_method_and_finite_maps_are_exact(pair):
    x, y = pair(300, 2)
    exact = sh.hsic(x, y, method="exact").statistic
    mixed = sh.hsic(x, y, method=(sh.Nystrom(100), sh.RandomFourier(512)))
    assert mixed.method == "nystrom and random_fourier"
    assert abs(mixed.statistic - exact) < 3 * mixed.error
    assert sh.hsic(x, y, method=("exact", sh.Nystrom(300))).statistic == approx(exact, 1e-9)
    finite = sh.hsic(x, pd.Series(y[:, 0] > 1).map(str), sh.Linear(), method=sh.RandomFourier(1))
    assert (finite.method, finite.error, finite.ranks) == ("exact", 0, (2, 2))


def test_a_custom_kernel_works_with_every_landmark_method(pair):
    x, y = pair(2500)
    kernel = sh.Kernel(lambda a, b: np.exp(-((a - b.T) ** 2) / 8), "none")
    expected = sh.hsic(x, y, sh.Gaussian(2.0), method="exact").statistic
    for method in (sh.Cholesky(), sh.Nystrom(200)):
        r = sh.hsic(x, y, kernel, method=method)
        assert r.statistic == approx(expected, abs=r.error + 1e-12)
        assert r.error < r.statistic / 10


@pytest.mark.parametrize("method", [sh.Nystrom(30), sh.Cholesky(max_rank=30), sh.RandomFourier(30)])
def test_feature_maps_of_wide_tables(pair, stored, method):
    x, y = pair(300, 2500)
    small = sh.Runtime(workers=1, memory="470MB")
    r = sh.hsic(stored(x, (100, 1000)), y[:, 0], method=method, runtime=small)
    assert r.statistic == approx(sh.hsic(x, y[:, 0], method=method).statistic, 1e-9)


def test_too_little_memory_is_an_error_and_never_a_lower_rank(pair):
    tiny, (x, y) = sh.Runtime(workers=1, memory="200MB"), pair(30_000, 4)
    assert sh.hsic(x[:, 0], y[:, 0], runtime=tiny).ranks == sh.hsic(x[:, 0], y[:, 0]).ranks
    with pytest.raises(sh.InputError, match="Raise memory"):
        sh.hsic(x, y, runtime=tiny)


def test_the_seed_matters_only_to_random_methods(pair):
    x, y = pair(300, 3)
    for method, same in [("exact", True), (sh.Nystrom(20), False), (sh.RandomFourier(20), False)]:
        a, b = (sh.hsic(x, y, method=method, seed=seed).statistic for seed in (0, 1))
        assert (a == b) == same


@pytest.mark.parametrize("method", [sh.Nystrom(20), sh.RandomFourier(20), "auto"])
def test_a_stored_map_and_folds_give_the_streamed_moments(pair, method):
    x, y = pair(5000)
    with start(None) as job:
        variables = prepare(job, job.open({"x": x, "y": y}, None), sh.Gaussian(scale="rank"), 0)
        views = [fit(job, v, method, 0, k) for k, v in enumerate(variables)]
        total, _ = moments(job, views)
        first, second = fold_moments(job, views, Folds(2, 5000, contiguous=True))[0]
    f, g = (view.factor(slice(0, 5000)).T for view in views)
    assert (f - total.mean(0)).T @ g == approx(total.cross(0, 1), abs=1e-5)
    assert (f[:2500] - first.mean(0)).T @ g[:2500] == approx(first.cross(0, 1), abs=1e-5)
    assert (first + second).products == approx(total.products, abs=1e-8)


@pytest.mark.parametrize("both", [False, True])
def test_heavy_tails_keep_the_precision_of_their_rank(rng, both):
    x, y = rng.standard_t(2, size=(2, 21_000))
    y = y + x if both else np.tanh(x) + rng.normal(size=len(x))
    r, exact = sh.hsic(x, y), sh.hsic(x, y, method="exact")
    assert r.ranks[0] > 100 and (r.ranks[1] > 100) == both and r.error < 1e-11
    assert abs(r.statistic - exact.statistic) <= r.error
    assert (r.unbiased, r.normalized) == approx((exact.unbiased, exact.normalized), 1e-10)


def test_intervals_cover_the_population_value(rng):
    rho, kernel = 0.5, sh.Gaussian(1.0)
    truth = (9 - 4 * rho**2) ** -0.5 + 1 / 3 - 2 * (9 - rho**2) ** -0.5
    covered = []
    for k in range(200):
        x, e = rng.normal(size=(2, 400))
        y, method = rho * x + np.sqrt(1 - rho**2) * e, "exact" if k % 2 else "auto"
        r = sh.hsic(x, y, kernel, method=method, rows="independent")
        low, high = r.confidence_interval(0.9)
        covered.append(low < truth < high)
        assert abs(r.statistic - truth) < r.deviation_bound(0.05)
    assert 0.84 < np.mean(covered) < 0.96
