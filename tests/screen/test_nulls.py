import itertools

import numba
import numpy as np
import pytest
from scipy import special, stats
from scipy.spatial.distance import pdist

from scalehsic.kernels.median import median_gap
from scalehsic.nulls import hybrid, invariants, single, tails


@pytest.mark.parametrize("seed", range(40))
def test_median_gap_is_the_median_of_the_non_zero_distances(seed):
    rng = np.random.default_rng(seed)
    m = rng.integers(3, 200)
    column = [rng.normal(size=m), rng.standard_cauchy(m) ** 3, rng.poisson(0.5, m)][seed % 3]
    column = np.r_[column, 0, 1]
    gaps = pdist(column[:, None].astype(float), "cityblock")
    found = median_gap(*np.unique(column, return_counts=True))
    assert found == pytest.approx(np.median(gaps[gaps > 0]), rel=1e-14)


# Helpers can be called only from compiled code.
log_gamma_tail = numba.njit(lambda shape, x: tails.log_gamma_tail(shape, x))
gamma_quantile = numba.njit(lambda shape, log_p, guess: tails.gamma_quantile(shape, log_p, guess))


def centred(rng, m, rank):
    f = rng.exponential(size=(m, rank))
    return f - f.mean(0)


def profile(f):
    return invariants.profile(invariants.of_factor(f.T, np.ones(len(f))), np.ones(1), len(f))


def test_the_eight_sums_are_those_of_the_gram_matrix():
    f = centred(np.random.default_rng(0), 50, 4)
    a = f @ f.T
    d, square = a.diagonal(), a @ a
    traces = [a.trace(), square.trace(), (square @ a).trace()]
    expected = [*traces, d @ d, (d**3).sum(), (a**3).sum(), d @ square.diagonal(), d @ a @ d]
    np.testing.assert_allclose(invariants.of_factor(f.T, np.ones(50)), expected)


def test_moments_equal_those_of_every_permutation():
    rng, m = np.random.default_rng(1), 7
    fx, fy = centred(rng, m, 3), centred(rng, m, 2)
    orders = np.array(list(itertools.permutations(range(m))))
    every = ((fx.T @ fy[orders]) ** 2).sum((1, 2))
    found = hybrid.null_moments(m, profile(fx), profile(fy))
    np.testing.assert_allclose(found, (every.mean(), every.std(), stats.skew(every)))


@pytest.mark.parametrize("m", [30, 100, 1000])
def test_two_normal_columns_get_the_pvalue_of_students_t(m):
    rng = np.random.default_rng(m)
    x, e = stats.norm.ppf((np.arange(m) + 0.5) / m), stats.zscore(rng.normal(size=m))
    y = x[stats.rankdata(x + e * np.sqrt(m) / 7).astype(int) - 1]
    expected = np.log(stats.pearsonr(x, y).pvalue)
    assert expected < -8
    assert single.of_factors(x[:, None], y[:, None]) == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize("rank", [1, 2, 4])
def test_the_table_of_large_pvalues_is_close_to_the_curve(rank):
    rng = np.random.default_rng(rank)
    x, y = (profile(centred(rng, 5000, rank)) for _ in range(2))
    mean, deviation, skewness = hybrid.null_moments(5000, x, y)
    for t in mean * np.array([0.1, 0.5, 0.9, 1.1]):
        expected = stats.pearson3.sf(t, skewness, mean, deviation)
        assert np.exp(single.of_profiles(t, 5000, x, y)) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("shape", [1e-3, 0.5, 2.3, 40, 1e4])
def test_gamma_tail_and_quantile(shape):
    for p in (0.9, 0.3, 0.05, 1e-4, 1e-30, 1e-250):
        x = special.gammainccinv(shape, p)
        if x > 1e-100:
            assert log_gamma_tail(shape, x) == pytest.approx(np.log(p), abs=1e-5)
        if shape >= 0.5 and p < 0.1:
            assert gamma_quantile(shape, np.log(p), 1.0) == pytest.approx(x, rel=1e-4)


@pytest.mark.parametrize("p", [0.95, 0.5, 0.42, 0.05, 1e-6, 1e-100])
@pytest.mark.parametrize("count", [1, 8, 300])
def test_mixture_tail_of_equal_weights_is_chi_squared(p, count):
    found = hybrid.log_mixture_tail(3 * stats.chi2.isf(p, count), np.full(count, 3.0))
    assert found == pytest.approx(np.log(p), abs=0.2)


def test_mixture_tail_of_unequal_weights():
    weights = np.array([1, 0.3, 0.3, 0.05, 0.01])
    draws = np.random.default_rng(0).chisquare(1, (400_000, 5)) @ weights
    for p in (0.7, 0.1, 0.002):
        found = hybrid.log_mixture_tail(np.quantile(draws, 1 - p), weights)
        assert found == pytest.approx(np.log(p), abs=0.12)


def test_a_billion_rows_give_the_limit_law():
    f, m = centred(np.random.default_rng(2), 1000, 1), 10**9
    sums = invariants.of_factor(f.T, np.ones(1000)) * 1e6 ** np.array([1, 2, 3, 1, 1, 2, 2, 2])
    x, t = invariants.profile(sums, sums[:1], m), stats.chi2.isf(1e-7, 1) * sums[0] ** 2 / m
    assert single.of_profiles(t, m, x, x) == pytest.approx(np.log(1e-7), abs=0.12)
    assert -np.inf < single.of_profiles(sums[1], m, x, x) < -1e8
