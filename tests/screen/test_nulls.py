import itertools

import numba
import numpy as np
import pytest
from scipy import special, stats
from scipy.spatial.distance import pdist

from scalehsic.kernels.median import median_gap
from scalehsic.nulls import hybrid as nulls
from scalehsic.nulls import tails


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


def test_both_routes_to_the_invariants_agree():
    f = centred(np.random.default_rng(0), 50, 4)
    np.testing.assert_allclose(nulls.invariants(f), nulls.gram_invariants(f @ f.T))


def test_moments_equal_those_of_every_permutation():
    rng, m = np.random.default_rng(1), 7
    fx, fy = centred(rng, m, 3), centred(rng, m, 2)
    x, y = (nulls.profile(nulls.invariants(f), np.ones(1), m) for f in (fx, fy))
    orders = np.array(list(itertools.permutations(range(m))))
    every = ((fx.T @ fy[orders]) ** 2).sum((1, 2)) / (x[nulls.NORM] * y[nulls.NORM])
    found = nulls.moments.py_func(m, x, y, nulls.third_form.py_func(m, x))
    np.testing.assert_allclose(found, (every.mean(), every.var(), stats.moment(every, 3)))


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
    found = nulls.log_mixture_tail(3 * stats.chi2.isf(p, count), np.full(count, 3.0))
    assert found == pytest.approx(np.log(p), abs=0.2)


def test_mixture_tail_of_unequal_weights():
    weights = np.array([1, 0.3, 0.3, 0.05, 0.01])
    draws = np.random.default_rng(0).chisquare(1, (400_000, 5)) @ weights
    for p in (0.7, 0.1, 0.002):
        found = nulls.log_mixture_tail(np.quantile(draws, 1 - p), weights)
        assert found == pytest.approx(np.log(p), abs=0.12)


def test_a_billion_rows_give_the_limit_law():
    f = centred(np.random.default_rng(2), 1000, 1)
    copies = 1e6
    sums = nulls.invariants(f) * copies ** np.array([1, 2, 3, 1, 1, 2, 2, 2])
    t = stats.chi2.isf(1e-7, 1) * sums[0] ** 2 / 1e9
    found = nulls.log_pvalue(t, 1e9, sums, sums[:1], sums, sums[:1])
    assert found == pytest.approx(np.log(1e-7), abs=0.12)
    assert -6e8 < nulls.log_pvalue(sums[1], 1e9, sums, sums[:1], sums, sums[:1]) < -1e8
