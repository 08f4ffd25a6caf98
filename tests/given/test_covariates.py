"""The regressors of numeric covariates, and the check of what they leave."""

import numpy as np
import pytest
from scipy.interpolate import BSpline

import scalehsic as sh
from benchmarks.independent_tables import autoregressive
from scalehsic.features.covariates import Basis
from scalehsic.features.neighbours import Neighbours


@pytest.mark.parametrize("decimals", [0, 9])
def test_the_splines_are_scipy_s(decimals):
    z = np.random.default_rng(0).standard_t(3, (900, 1)).round(decimals)
    basis, beyond = Basis.fit(z, 900, np.array([900])), np.r_[z, [[-1e3], [1e3]]]
    (knots,), (line, *splines) = basis.knots, basis.terms(beyond, None)
    expected = BSpline.design_matrix(line.clip(knots[0], knots[-1]), knots, 3, True).toarray()
    np.testing.assert_allclose(splines, expected.T, atol=1e-12)


@pytest.mark.parametrize("covariates", [1, 2])
def test_neighbours_see_what_is_left_of_the_covariates_inside_groups(covariates):
    rng = np.random.default_rng(0)
    z, groups = rng.uniform(-1, 1, (4000, covariates)), rng.integers(2, size=4000, dtype=np.int32)
    noise, wave = rng.normal(size=4000), np.sqrt(2) * np.sin(np.pi * z[:, 0]) * (2 * groups - 1)
    neighbours = Neighbours.of(
        z, groups, groups, np.full(4000, 1 / 2000), np.zeros((0, 4000), "f4")
    )
    found = neighbours.likeness(np.array([noise, noise + wave]), np.ones(2, np.int64))
    np.testing.assert_allclose(found, [0, 0.5], atol=0.04)


@pytest.mark.parametrize("m", [2000, 20_000])
def test_waves_that_the_splines_miss_in_a_covariates_tails_are_no_discoveries(m):
    rng = np.random.default_rng(0)
    z, noise = rng.standard_t(3, (m, 1)), rng.normal(size=(m, 60))
    noise[:, 1] += 8 / np.sqrt(m) * noise[:, 0]
    speeds = np.r_[1, 1, rng.uniform(2, 6, 58)]
    counts = (3 * np.cos(speeds * z) + noise).clip(0).round()
    planted, *rest = sh.screen(counts, given=z).matrix.pvalue.values[np.triu_indices(60, 1)]
    assert planted < 1e-6 < min(rest) and (np.array(rest) < 1e-3).sum() <= 6


def test_a_series_is_not_determined_by_a_covariate_that_stands_still():
    x, y = autoregressive(np.random.default_rng(0), 0.95, 1200, 2).T
    assert sh.independence_test(x, y, given=np.arange(1200) // 100).pvalue > 0.01
