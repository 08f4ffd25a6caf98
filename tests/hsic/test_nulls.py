import itertools

import numpy as np
import pytest
from pytest import approx
from scipy import signal, stats

import scalehsic as sh
from scalehsic.independence import permutations
from scalehsic.nulls.shuffles import Shuffler

MULTISCALE = sh.Gaussian("multiscale")


def autoregressive(rng, *shape):
    return signal.lfilter([1], [1, -0.95], rng.normal(size=shape), axis=0)


def assert_uniform(pvalues):
    assert stats.kstest(pvalues, "uniform").pvalue > 1e-3


@pytest.mark.parametrize("method", ["exact", sh.Cholesky()])
def test_the_null_has_the_moments_of_all_permutations(dense, rng, method):
    x, y = rng.exponential(size=(2, 7, 2))
    t = sh.independence_test(x, y, method=method, calibration="analytic", rows="independent")
    a, b = (dense.centred(dense.gram(v, k)) for v, k in zip((x, y), t.kernels, strict=True))
    orders = np.array(list(itertools.permutations(range(7))))
    every = (a * b[orders[:, :, None], orders[:, None]]).sum(axis=(1, 2)) / 36
    assert t.null_shape == approx((every.mean(), every.std(), stats.skew(every)), 1e-7)


def test_a_sample_of_rows_gives_the_null_of_all(rng):
    x, y = rng.lognormal(size=(2, 1500, 2))
    y += 0.15 * x
    sampled, whole = (sh.independence_test(x, y, method=m) for m in ("exact", sh.Cholesky(1e-8)))
    assert sampled.null_shape == approx(whole.null_shape, 0.05)
    assert sampled.log10_pvalue == approx(whole.log10_pvalue, 0.1)


@pytest.mark.parametrize(
    "options",
    [
        {"method": "exact"},
        {"method": sh.Nystrom(10)},
        {"method": sh.RandomFourier(16)},
        {"permutations": 99},
        {"permutations": 99, "method": sh.Nystrom(4)},
        {"permutations": 99, "kernel": MULTISCALE},
    ],
)
def test_pvalues_are_uniform(rng, options):
    draws = rng.normal(size=(150, 2, 40, 5))
    assert_uniform([sh.independence_test(x, y, **options).pvalue for x, y in draws])


@pytest.mark.parametrize("method", [sh.Nystrom(32), sh.Cholesky(max_rank=32)])
@pytest.mark.parametrize("m", [20, 100])
def test_landmarks_do_not_look_like_dependence_in_many_dimensions(rng, m, method):
    draws = rng.normal(size=(100, 2, m, 300))
    tests = [sh.independence_test(x, y, method=method, rows="independent") for x, y in draws]
    assert_uniform([t.pvalue for t in tests])


def test_a_narrow_kernel_gives_no_false_findings(rng):
    kernel, draws = sh.Gaussian(0.2), rng.normal(size=(100, 2, 100, 5))
    assert np.mean([sh.independence_test(x, y, kernel).pvalue < 0.05 for x, y in draws]) <= 0.08
    assert np.mean([sh.independence_test(x, y, MULTISCALE).pvalue < 0.05 for x, y in draws]) <= 0.1


def test_every_permutation_is_as_likely_and_stays_in_its_group():
    groups = np.array([1, 0, 1, 0, 1], np.int32)
    orders = Shuffler(5, [0], groups)(range(6001))
    assert (orders[0] == np.arange(5)).all()
    assert (groups[orders] == groups).all()
    counts = np.unique(orders[1:], axis=0, return_counts=True)[1]
    assert len(counts) == 12
    assert stats.chisquare(counts).pvalue > 1e-3


def test_permuted_values_are_the_statistics_of_permuted_rows(dense, rng):
    x, y = rng.normal(size=(2, 1100, 1))
    small = sh.Runtime(workers=1, memory="440MB")  # so that the Gram matrices are cut into strips
    tests = [
        sh.independence_test(x, y, method=method, permutations=3, runtime=runtime)
        for method, runtime in [("exact", None), ("exact", small), ("auto", None)]
    ]
    orders = Shuffler(1100, [0])(range(1, 4))
    expected = [dense.hsic(x, y[order], tests[0].kernels)[0] for order in orders]
    for t in tests:
        assert t.null_draws == approx(expected, 1e-6)


def test_permutations_by_slabs(rng, monkeypatch):
    monkeypatch.setattr(permutations, "_HELD", 0)
    x, e = np.sort(rng.normal(size=330)), rng.normal(size=330)
    assert sh.independence_test(x, x**2 + e, permutations=99, rows="independent").pvalue == 0.01
    draws = sh.independence_test(x, e, permutations=300).null_draws
    mean, deviation, _ = sh.independence_test(x, e).null_shape
    assert (draws.mean(), draws.std()) == approx((mean, deviation), 0.25)


def test_swapped_slabs_give_the_statistics_of_those_orders(dense, rng, monkeypatch):
    monkeypatch.setattr(permutations, "_TALL", 0)
    x, y = rng.normal(size=(2, 640, 2))  # of rank above 32, so the axes go by parts
    t = sh.independence_test(x, y, method=sh.Cholesky(1e-10), permutations=3)
    swaps = Shuffler(64, [0])(range(1, 4))
    expected = [dense.hsic(x, y.reshape(64, 10, 2)[s].reshape(-1, 2), t.kernels)[0] for s in swaps]
    assert t.null_draws == approx(expected, 1e-6)


@pytest.mark.parametrize("grouped", [False, True])
def test_pvalues_by_slabs_are_uniform(rng, monkeypatch, grouped):
    monkeypatch.setattr(permutations, "_HELD", 0)
    within = rng.integers(3, size=600) if grouped else None
    draws = rng.exponential(size=(60, 2, 600)) + (within if grouped else 0)
    options = {"permutations": 49, "method": sh.Nystrom(4), "within": within, "rows": "independent"}
    assert_uniform([sh.independence_test(x, y, **options).pvalue for x, y in draws])


def test_ties_count_against_rejection(rng):
    x = rng.normal(size=100)
    assert sh.independence_test(x, x, calibration="permutation", permutations=99).pvalue == 0.01
    a, b = np.arange(12) < 2, np.isin(np.arange(12), [1, 7])
    for method in ("auto", "exact"):
        t = sh.independence_test(
            a * 1.0, b * 1.0, None, method, rows="independent", permutations=9999
        )
        assert t.pvalue == approx(stats.hypergeom.sf(0, 12, 2, 2), abs=0.02)


def test_rare_values_that_meet_once_are_not_overrated():
    x, y = np.zeros((2, 1000, 2))
    x[[10, 400, 700]], y[[400, 20, 900]] = 1, 1
    assert sh.independence_test(x, y).pvalue == approx(stats.hypergeom.sf(0, 1000, 3, 3), 0.05)


def test_a_pvalue_is_never_zero(rng):
    x = rng.normal(size=5000)
    t = sh.independence_test(x, x)
    assert t.pvalue > 0
    assert -np.inf < t.log10_pvalue < -400
    assert "p = 1e-" in str(t)


def test_multiscale_finds_fine_structure(rng):
    x = rng.random(1000)
    y = np.cos(20 * np.pi * x) + 0.1 * rng.normal(size=1000)
    t = sh.independence_test(x, y, MULTISCALE)
    assert t.pvalue < 1e-10 < 1e-3 < sh.independence_test(x, y).pvalue
    assert sh.independence_test(x, y, t.kernels).pvalue == t.pvalue


@pytest.mark.parametrize("d", [1, 3])
def test_series(rng, d):
    tests = [
        sh.independence_test(*autoregressive(rng, 300, 2, d).swapaxes(0, 1)) for _ in range(60)
    ]
    assert {t.rows for t in tests} == {"series"}
    assert np.mean([t.pvalue < 0.05 for t in tests]) <= 0.1
    x, e = autoregressive(rng, 300, 2, d).swapaxes(0, 1)
    assert sh.independence_test(x, x + e).pvalue < 1e-3
    for calibration in ("permutation", "gamma"):
        with pytest.raises(sh.InputError, match="needs independent rows"):
            sh.independence_test(x, e, calibration=calibration)


@pytest.mark.parametrize("d", [1, 3])
@pytest.mark.parametrize("options", [{}, {"permutations": 99}])
def test_within_groups(dense, rng, d, options):
    batch = rng.integers(3, size=90)
    draws = rng.normal(size=(40, 2, 90, d)) + 2 * batch[:, None]
    assert_uniform([sh.independence_test(x, y, within=batch, **options).pvalue for x, y in draws])
    x, y = draws[0]
    t = sh.independence_test(x, x + y / 2, within=batch, **options)
    same = batch[:, None] == batch
    h = np.eye(90) - same / same.sum(axis=0)
    k, g = dense.gram(x, t.kernels[0]), dense.gram(x + y / 2, t.kernels[1])
    assert t.statistic == approx(np.vdot(h @ k @ h, g) / 89**2, 1e-8)
    assert t.pvalue <= 0.01


@pytest.mark.parametrize("m", [200, 3000])
def test_joint_dependence_that_no_pair_shows(dense, rng, m):
    x, y, z = rng.integers(2, size=(3, m))
    assert sh.independence_test(x, x ^ y).pvalue > 0.01
    assert sh.joint_test([x, y, x ^ y]).pvalue <= 0.001
    assert sh.joint_test([x, y, z]).pvalue > 0.01


def test_joint_statistics(dense, rng):
    x, y, e = rng.normal(size=(3, 1100, 1))
    views = [x, y, x * y + e, np.tile(e, 20)]
    t = sh.joint_test(views)
    assert t.statistic == approx(dense.joint(views, t.kernels), 1e-9)
    assert 0.9 * t.statistic < sh.joint_test(views, method=sh.Nystrom()).statistic < t.statistic


@pytest.mark.parametrize(
    "options",
    [
        {"permutations": 99},
        {"calibration": "analytic", "method": sh.Nystrom(20)},
        {"permutations": 49, "method": sh.Nystrom(20)},
    ],
)
def test_joint_pvalues_are_uniform(rng, options):
    draws = rng.normal(size=(100, 3, 100))
    assert_uniform([sh.joint_test(list(v), rows="independent", **options).pvalue for v in draws])


def test_joint_series(rng):
    tests = [sh.joint_test(list(autoregressive(rng, 300, 3).T)) for _ in range(20)]
    assert {t.rows for t in tests} == {"series"}
    assert np.mean([t.pvalue < 0.05 for t in tests]) <= 0.1
    x, y, z = autoregressive(rng, 600, 3).T
    assert sh.joint_test([x, y, x + y + z]).pvalue < 0.01


def test_workers_change_no_pvalue(rng, stored, two_workers):
    x, y = rng.normal(size=(2, 9000, 2))
    batch, few = rng.integers(3, size=9000), slice(300)
    calls = [
        (sh.independence_test, (stored(x, (999, 2)), y), {"method": sh.Nystrom(20)}),
        (sh.independence_test, (x, y), {"method": sh.RandomFourier(8), "permutations": 49}),
        (sh.independence_test, (x, y), {"method": sh.Nystrom(8), "within": batch}),
        (sh.independence_test, (x[few], y[few]), {"method": "exact", "permutations": 299}),
        (sh.joint_test, ([x[few, 0], x[few, 1], y[few]],), {}),
        (sh.joint_test, ([x[:, 0], x[:, 1], y],), {"method": sh.Nystrom(20)}),
    ]
    for task, data, options in calls:
        here, there = task(*data, **options), task(*data, **options, runtime=two_workers)
        assert (there.statistic, there.pvalue) == approx((here.statistic, here.pvalue), 1e-9)
