import numpy as np
import pandas as pd
import pytest
from pytest import approx

import scalehsic as sh

METHODS = ["auto", "exact", sh.Nystrom(30), sh.Cholesky(), sh.RandomFourier(64)]
KERNELS = [sh.Gaussian(), sh.Laplace(), sh.Linear(), sh.Polynomial(), sh.Distance()]


@pytest.mark.parametrize("d", [1, 2])
def test_mostly_zeros(rng, d):
    x = rng.normal(size=(500, d)) * (rng.random((500, 1)) < 0.1)
    t = sh.independence_test(x, x + 0.1 * rng.normal(size=x.shape))
    assert t.kernels[0].bandwidth > 0
    assert t.pvalue < 1e-10


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("x", [np.full(90, 0.1), np.full((90, 20), 7.3), pd.Series(["a"] * 90)])
def test_a_constant(rng, x, method):
    y = rng.normal(size=90)
    for kernel in (
        [None] if isinstance(method, sh.RandomFourier) else [*KERNELS, sh.Polynomial(2, "none")]
    ):
        r = sh.hsic(x, y, kernel, "unbiased", method)
        assert (r.statistic, r.normalized) == (0, 0)
        for calibration in ("analytic", "permutation", "gamma"):
            t = sh.independence_test(y, x, kernel, method, calibration)
            assert (t.statistic, t.normalized, t.pvalue) == (0, 0, 1)


def test_sorted_rows(pair):
    for d in (1, 2):
        x, y = pair(5000, d)
        order = np.argsort(x[:, 0])
        t = sh.independence_test(x[order], y[order])
        assert t.kernels[0].bandwidth == approx(sh.hsic(x, y).kernels[0].bandwidth, 0.06)
        assert t.pvalue < 1e-10


def test_integers_and_single_precision(rng):
    steps, noise = rng.integers(0, 250, 300), rng.normal(size=300)
    y, expected = steps + 50 * noise, sh.hsic(steps * 1.0, steps + 50 * noise).statistic
    for x in ((steps - 128).astype(np.int8), steps.astype(np.uint8), steps + 2**62):
        assert sh.hsic(x, y).statistic == approx(expected, 1e-10)
    x = np.float32(300 + noise / 2)
    assert sh.hsic(x, y).statistic == sh.hsic(np.float64(x), y).statistic


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("d", [1, 20])
def test_units_and_origin(pair, kernel, d):
    x, y = pair(300, d, noise=5)
    first = sh.independence_test(x, y, kernel)
    for moved in [(x + 1e8, y), (x * 1e-12, y * 1e9)]:
        t = sh.independence_test(*moved, kernel)
        assert (t.normalized, t.log10_pvalue) == approx(
            (first.normalized, first.log10_pvalue), 1e-5
        )


@pytest.mark.parametrize("d", [1, 2, 20])
def test_one_wild_cell(dense, rng, d):
    x = rng.normal(size=(500, d))
    y = x[:, 0] + 0.1 * rng.normal(size=500)
    x[7, 0] = 1e12
    t = sh.independence_test(x, y)
    assert t.statistic == approx(dense.hsic(x, y, t.kernels)[0], 1e-9)
    assert t.pvalue < 1e-10


def test_tight_clusters_far_apart(dense, rng):
    x = rng.normal(size=(200, 30)) + 1e7 * rng.integers(3, size=(200, 1))
    r = sh.hsic(x, x[:, 0] % 3, sh.Laplace(5.0))
    assert r.statistic == approx(dense.hsic(x, x[:, 0] % 3, r.kernels)[0], 1e-9)


def test_the_unbiased_estimate_has_mean_zero(rng):
    values = [
        sh.hsic(*rng.normal(size=(2, 30)), estimator="unbiased").statistic for _ in range(400)
    ]
    assert np.mean(np.less(values, 0)) > 0.5
    assert abs(np.mean(values)) < 3 * np.std(values) / 20


def test_far_more_columns_than_rows(rng):
    x, y = rng.normal(size=(2, 20, 500))
    r = sh.hsic(x, y)
    assert r.normalized > 0.95
    assert abs(r.unbiased_normalized) < 0.3
    assert "no evidence of dependence" in str(r)
    assert str(sh.independence_test(x, y)).startswith("No evidence")


def test_missing_and_infinite_values(pair):
    x, y = pair(100, 2)
    x[3, 1] = y[8, 0] = np.nan
    r = sh.hsic(x, y)
    assert (r.m, r.dropped) == (98, 2)
    assert r.statistic == sh.hsic(np.delete(x, [3, 8], 0), np.delete(y, [3, 8], 0)).statistic
    x[40, 1] = np.inf
    with pytest.raises(sh.InputError, match="'b' is infinite in row 40"):
        sh.hsic(pd.DataFrame(x, columns=["a", "b"]), y)
    gappy = np.c_[y[:, 1], np.full(100, np.nan)]
    r = sh.hsic(gappy, y)
    assert (r.statistic, r.empty_columns) == (sh.hsic(y[:, 1], y).statistic, 1)
    gappy[0, 1] = 1
    with pytest.raises(sh.InputError, match=r"only 1 of the 100 rows.*'1' of x"):
        sh.hsic(gappy, y)


@pytest.mark.parametrize("m", [0, 1, 2, 3])
@pytest.mark.parametrize("task", [sh.hsic, sh.independence_test])
def test_too_few_rows(task, m):
    with pytest.raises(sh.InputError, match="At least 4 rows"):
        task(np.arange(m * 1.0), np.arange(m * 1.0))


def test_a_category_with_very_many_levels(rng):
    codes = rng.integers(20_000, size=40_000)
    x, small = pd.Categorical(codes), sh.Runtime(workers=1, memory="600MB")
    t = sh.independence_test(pd.Series(x), np.sin(codes), runtime=small)
    assert t.pvalue < 1e-10


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"kernel": sh.Gaussian("multiscale")}, "for independence_test"),
        ({"kernel": [sh.Linear()] * 3}, "one each, not 3"),
        ({"kernel": sh.Distance(), "method": sh.RandomFourier()}, "Use Nystrom or Cholesky"),
        ({"kernel": sh.Polynomial(400)}, "overflows"),
        ({"kernel": sh.Kernel(lambda a, b: a)}, "one value for each pair"),
        ({"kernel": sh.Kernel(lambda a, b: np.nan * a @ b.T)}, "finite"),
        ({"kernel": sh.Kernel(lambda a, b: -a @ b.T)}, "not positive definite"),
        ({"method": sh.RandomFourier(10**6)}, "Raise memory"),
    ],
)
def test_arguments_that_cannot_work(pair, arguments, message):
    with pytest.raises(sh.InputError, match=message):
        sh.hsic(*pair(100), **arguments)


@pytest.mark.parametrize("unit", [1e-300, 1e300])
def test_extreme_units_work_when_scaled_and_are_refused_when_not(pair, unit):
    x, y = pair(100)
    assert sh.hsic(x * unit, y).statistic == approx(sh.hsic(x, y).statistic)
    with pytest.raises(sh.InputError, match="other units"):
        sh.hsic(x * unit, y, sh.Distance())


def test_bounds_that_do_not_apply(pair, rng):
    with pytest.raises(sh.InputError, match="not known to be bounded"):
        sh.hsic(*pair(50), sh.Linear()).deviation_bound(0.05)
    with pytest.raises(sh.InputError, match="between 0 and 1"):
        sh.hsic(*pair(50)).confidence_interval(95)
    walks = sh.hsic(*rng.normal(size=(2, 300)).cumsum(axis=1))
    with pytest.raises(sh.InputError, match="these are a series"):
        walks.confidence_interval()
    assert np.mean(walks.confidence_interval(rows="independent")) == approx(walks.unbiased)
