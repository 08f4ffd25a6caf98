"""A small, seeded version of `benchmarks/power.py`, and what the order of the rows may change."""

import numpy as np
import pandas as pd
import pytest

import scalehsic as sh
from benchmarks import conditional_power, power
from benchmarks.independent_tables import autoregressive


def share(test, x, y, level):
    return np.mean(test(x, y) < level)


def test_power_on_independent_rows():
    least = {
        "parabola": 0.8,
        "funnel": 0.8,
        "circle": 0.8,
        "cross": 0.8,
        "a few rows extreme in both": 0.9,
    }
    for name, x, y in power.relations(np.random.default_rng(0), 1000, 200):
        ours, rival = (share(test, x, y, 1e-6) for test in (power.screened, power.spearman))
        assert ours >= max(rival - 0.03, least.get(name, 0.3)), name


def test_power_on_series():
    for name, x, y in power.series(np.random.default_rng(0), 200):
        ours, rival = (share(test, x, y, 1e-3) for test in (power.screened, power.prewhitened))
        assert ours >= max(0.8 * rival, 0.4), name


def test_power_given_a_covariate():
    draws = (conditional_power.draw(conditional_power.normal, 1, seed) for seed in range(40))
    found = np.mean([conditional_power.default(*each) < 0.05 for each in draws], axis=0)
    related, nulls = np.split(found, [-conditional_power.NULLS])
    assert related.min() >= 0.6
    assert nulls.mean() <= 0.1


@pytest.mark.parametrize("covariates", [1, 3])
def test_a_slope_that_changes_sign_is_found_either_way_round(covariates):
    rng = np.random.default_rng(0)
    (x, noise), z = rng.normal(size=(2, 1000)), rng.normal(size=(1000, covariates))
    y = 0.4 * x * z[:, -1] + noise
    found, reverse = (sh.independence_test(a, b, given=z) for a, b in ((x, y), (y, x)))
    assert found.pvalue < 1e-6
    assert found.dependence == "curved"
    assert found.log10_pvalue == pytest.approx(reverse.log10_pvalue, rel=1e-3)


def test_each_pair_says_what_kind_it_is():
    rng = np.random.default_rng(1)
    x, *noise = rng.normal(size=(4, 1000))
    rare = 4.0 * (rng.permutation(1000) < 10)
    ys = {"monotone": x + 0.1 * noise[0], "curved": x**2 + noise[1], "extremes": noise[2] + rare}
    pairs = sh.screen(x + rare, pd.DataFrame(ys)).pairs
    assert dict(zip(pairs.b, pairs.kind, strict=True)) == {kind: kind for kind in ys}


def test_only_what_a_correlation_screen_lacks_is_missed():
    rng = np.random.default_rng(2)
    x, *noise = rng.normal(size=(3, 5000))
    table = pd.DataFrame({"line": 0.1 * x + noise[0], "bowl": x**2 + noise[1]})
    assert sh.screen(x, table, fdr=0.01).top_pairs(missed=True).b.tolist() == ["bowl"]


@pytest.mark.parametrize("dates", ["regular", "with gaps", "birthdays"])
def test_only_regular_dates_put_rows_in_order(dates):
    rng = np.random.default_rng(3)
    days = {"regular": np.arange(300), "with gaps": np.sort(rng.permutation(360)[:300])}
    days = days.get(dates, np.sort(rng.permutation(20_000)[:300]))
    table = pd.DataFrame(autoregressive(rng, 0.9, 300, 10), pd.to_datetime(days, unit="D"))
    result = sh.screen(table.sample(frac=1, random_state=0))
    assert result.rows == ("independent" if dates == "birthdays" else "series")
    if dates != "birthdays":
        np.testing.assert_array_equal(result.matrix.pvalue, sh.screen(table).matrix.pvalue)


def test_copies_of_rows_count_once_but_equal_discrete_rows_do_not():
    rng = np.random.default_rng(4)
    table = rng.normal(size=(150, 12))
    rows = np.r_[np.arange(150), rng.integers(150, size=450)]
    result = sh.screen(table[rows])
    assert (result.m, result.copies) == (150, 450) and "450 rows repeat" in str(result)
    np.testing.assert_array_equal(result.matrix.pvalue, sh.screen(table).matrix.pvalue)
    assert sh.screen(table[rows], rows="independent").m == 600
    for alike in (
        table.round()[rows] > 0,
        np.r_[table, np.zeros((50, 12))],
        table[rows][:, [0] * 8],
    ):
        assert sh.screen(alike).copies == 0


def test_donors_are_the_evidence():
    rng, donor = np.random.default_rng(5), np.repeat(np.arange(8), 200)
    genes, ill = rng.normal(size=(8, 100))[donor] + rng.normal(size=(1600, 100)), donor % 2
    assert sh.screen(genes, ill, rows="independent").discoveries > 50
    assert sh.screen(genes, ill, units=donor).discoveries == 0
    # There are 35 ways to halve eight donors, however clear the difference.
    assert 1 / 36 < sh.independence_test(genes[:, 0] + 50 * ill, ill, units=donor).pvalue < 0.1
    assert sh.independence_test(genes[:, 0], genes[:, :2].sum(axis=1), units=donor).pvalue < 1e-3


def test_a_category_of_thousands_of_levels_is_tested():
    rng = np.random.default_rng(6)
    store = rng.integers(3000, size=30_000)
    sales = np.c_[0.3 * rng.normal(size=3000)[store], np.zeros(30_000)] + rng.normal(
        size=(30_000, 2)
    )
    p = sh.screen(pd.DataFrame({"store": pd.Categorical(store)}), sales).matrix.pvalue[0]
    assert p[0] < 1e-6 and p[1] > 1e-3


def test_one_thin_column_costs_a_selection_no_rows():
    rng = np.random.default_rng(7)
    x = rng.normal(size=(1000, 10))
    y = x[:, 3] ** 2 + 0.5 * rng.normal(size=1000)
    x[20:, 0] = np.nan
    found = sh.select_features(x, y, 1)
    assert (found.selected, found.m) == (["3"], 1000) and "lack most of their values" in str(found)
