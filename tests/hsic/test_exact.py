import numpy as np
import pandas as pd
import pytest
from pytest import approx

import scalehsic as sh
from scalehsic.kernels.scaling import standard

KERNELS = [sh.Gaussian(), sh.Laplace(), sh.Linear(), sh.Polynomial(3), sh.Distance()]
SMALL = sh.Runtime(workers=1, memory="440MB")


def rational(a, b):
    return 1 / (1 + ((a[:, None] - b[None]) ** 2).sum(-1))


@pytest.mark.parametrize("kernel", [*KERNELS, sh.Kernel(rational), sh.Gaussian(scale="rank")])
@pytest.mark.parametrize(("m", "d"), [(4, 1), (37, 1), (530, 3), (500, 20)])
def test_every_kernel_equals_the_dense_formula(dense, pair, kernel, m, d):
    x, y = pair(m, d)
    for estimator in ("biased", "unbiased"):
        r = sh.hsic(x, y, kernel, estimator, "exact")
        assert (r.statistic, r.normalized) == approx(dense.hsic(x, y, r.kernels, estimator), 1e-9)
        assert (r.method, r.error, r.m) == ("exact", 0, m)


@pytest.mark.parametrize("d", [1, 3, 40])
def test_the_median_bandwidth_and_the_kernels_that_reproduce(dense, rng, d):
    x, y = rng.poisson(0.3, (2, 300, d))
    r = sh.hsic(x, y)
    assert r.kernels[0].bandwidth == approx(dense.median(dense.scaled(x, "standard")), 1e-12)
    assert sh.hsic(x, y, r.kernels).statistic == r.statistic


def test_numbers_times_categories(dense, rng):
    labels = rng.integers(3, size=(200, 2))
    numbers = rng.normal(size=(200, 20)) + labels[:, :1]
    y = pd.Series(np.array(list("abc"))[labels[:, 0]])
    for d in (1, 20):
        x = pd.DataFrame(numbers[:, :d])
        x.insert(0, "group", np.array(list("uvw"))[labels[:, 1]])
        for kernel in (None, sh.Polynomial(), sh.Linear()):
            r = sh.hsic(x, y, kernel)
            k = dense.gram(numbers[:, :d], r.kernels[0]) * dense.gram(labels[:, 1], sh.Delta())
            assert r.statistic == approx(
                dense.biased(k, dense.gram(labels[:, 0], sh.Delta())), 1e-9
            )
            assert r.kernels[1] == sh.Delta()


def test_delta_compares_whole_rows_of_numbers(dense, rng):
    for d in (2, 30):
        x, y = rng.normal(size=(7, d))[rng.integers(7, size=(2, 150))]
        r = sh.hsic(x, y, sh.Delta())
        assert r.statistic == approx(dense.hsic(x, y, r.kernels)[0], 1e-9)


def test_a_bandwidth_far_wider_than_the_data_tends_to_the_linear_kernel(pair):
    x, y = pair(300, 2)
    wide = sh.hsic(x, x + y, sh.Gaussian(1e7))
    assert wide.statistic * 1e28 == approx(sh.hsic(x, x + y, sh.Linear("none")).statistic, 1e-9)


@pytest.mark.parametrize("kernel", [sh.Gaussian(), sh.Distance(), sh.Laplace(scale="rank")])
def test_tables_too_wide_to_hold(dense, pair, stored, kernel):
    x, y = pair(170, 2500)
    x[5, 2400], y = np.nan, y[:, :2]
    rest = np.delete(x, 5, axis=0), np.delete(y, 5, axis=0)
    expected = sh.hsic(*rest, kernel)
    assert expected.statistic == approx(dense.hsic(*rest, expected.kernels)[0], 1e-9)
    for chunks in [(20, 2500), (170, 300)]:
        r = sh.hsic(stored(x, chunks), y, kernel, runtime=SMALL)
        assert (r.statistic, r.standard_error) == approx(
            (expected.statistic, expected.standard_error), 1e-10
        )


@pytest.mark.parametrize("method", ["exact", sh.Nystrom(40), sh.RandomFourier(40), "auto"])
def test_chunks_memory_and_workers_change_nothing(pair, stored, two_workers, method):
    x, y = pair(4500 if method == "exact" else 40_000, 10 if method != "auto" else 1)
    x[::101, 0] = np.nan
    first = sh.hsic(x, y, method=method)
    assert sh.hsic(x, y, method=method).statistic == first.statistic
    paths = stored(x, (1000, 3)), stored(y, (len(y), 1))
    for runtime in (SMALL, two_workers):
        r = sh.hsic(*paths, method=method, runtime=runtime)
        assert (r.statistic, r.normalized, r.m) == approx(
            (first.statistic, first.normalized, first.m), 1e-10
        )
        assert r.standard_error == approx(first.standard_error, 1e-8)


def test_ranks_out_of_core_are_exact(pair, stored):
    x, y = pair(3000, 1500)
    x, y, kernel = x.round(1), y[:, 0], sh.Gaussian(10.0, "rank")
    ranks = pd.DataFrame(x).rank().to_numpy() / len(x)
    r = sh.hsic(stored(x, (1000, 500)), y, kernel, method=sh.Nystrom(8))
    expected = sh.hsic(ranks, y, (sh.Gaussian(10.0), kernel), method=sh.Nystrom(8))
    assert r.statistic == approx(expected.statistic, 1e-9)


def test_row_order_changes_nothing_at_a_fixed_bandwidth(pair, rng):
    x, y = pair(2500, 3)
    order, kernel = rng.permutation(len(x)), sh.Laplace(2.0, "standard")
    assert sh.hsic(x[order], y[order], kernel).statistic == approx(
        sh.hsic(x, y, kernel).statistic, 1e-11
    )


def test_a_result_survives_saving(pair, tmp_path):
    x, y = pair(100)
    results = [sh.hsic(x, y), sh.independence_test(x, y, permutations=99), sh.joint_test([x, y, x])]
    for k, result in enumerate(results):
        result.save(tmp_path / str(k))
        loaded = sh.load(tmp_path / str(k))
        assert (str(loaded), loaded.summary()) == (str(result), result.summary())


@pytest.mark.parametrize("m", [1, 2, 3, 10, 11, 60])
def test_the_standard_scale(dense, rng, m):
    values = np.c_[rng.normal(size=(m, 5)), rng.poisson(0.5, (m, 50)), np.ones(m)]
    centre, spread = standard(np.vstack([values, np.full(56, np.nan)]))
    assert (values - centre) / spread == approx(dense.scaled(values, "standard"))
