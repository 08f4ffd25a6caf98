import numpy as np
import pytest
from scipy import stats

import scalehsic as sh
from benchmarks import conditional_tables
from benchmarks.independent_tables import TABLES, autoregressive, season, with_holes
from tests.screen import dense

# Tables of so few distinct values, or rows, that no p-value can be exact.
COARSE = {"normal, m=20": 0.3, "binary, m=40": 0.2, "counts, 99% zeros": 0.05}
COARSE |= {"rainfall: AR(0.7), 92% zeros": 0.005, "rainfall with a wet season": 0.2}


def assert_calibrated(result, least=0.4):
    """Small p-values come at most 1.5 times as often as they should, and at least `least` times."""
    p = result.matrix.pvalue.values
    p = p[np.triu_indices(len(p), 1)]
    for level in (0.05, 1e-2, 1e-3, 1e-4):
        count, expected = (p <= level).sum(), level * result.tests
        assert (
            stats.poisson.ppf(1e-3, least * expected)
            <= count
            <= stats.poisson.isf(1e-3, 1.5 * expected)
        )


def pvalue(*columns, **options):
    return float(sh.screen(np.column_stack(columns), **options).matrix.pvalue[0, 1])


@pytest.mark.parametrize("name", TABLES)
def test_independent_columns_are_calibrated(name):
    assert_calibrated(sh.screen(TABLES[name](np.random.default_rng(0), 300)), COARSE.get(name, 0.4))


def test_the_pvalue_is_that_of_permutations():
    rng = np.random.default_rng(1)
    x = rng.normal(size=40)
    y = x + 1.5 * rng.normal(size=40)
    h = np.eye(40) - 1 / 40
    a, b = h @ dense.gram(x) @ h, dense.gram(y)
    orders = np.argsort(rng.random((20_000, 40)), axis=1)
    draws = np.array([np.vdot(a, b[order][:, order]) for order in orders])
    expected = (draws >= np.vdot(a, b)).mean()
    assert pvalue(x, y, kernel=sh.Gaussian()) == pytest.approx(expected, rel=0.25)


def test_two_rare_events_that_meet_once_get_the_exact_pvalue():
    x, y = np.zeros((2, 1000))
    x[[10, 500]] = y[[10, 700, 900]] = 1
    assert pvalue(x, y) == pytest.approx(stats.hypergeom.sf(0, 1000, 2, 3), rel=0.01)


def test_a_mostly_zero_column_is_found():
    rng = np.random.default_rng(2)
    x = rng.normal(size=500) * (rng.random(500) < 0.1)
    assert pvalue(x, x + 0.1 * rng.normal(size=500)) < 1e-10


@pytest.mark.parametrize("missing", [0, 0.2])
@pytest.mark.parametrize("counts", [False, True])
def test_a_batch_effect_is_no_dependence_within_batches(counts, missing):
    rng = np.random.default_rng(3)
    batch = rng.integers(5, size=300)
    effect = 2 * rng.normal(size=(5, 200))[batch]
    table = rng.poisson(0.1 * np.exp(effect)) if counts else effect + rng.normal(size=effect.shape)
    table = with_holes(rng, table, missing)
    assert sh.screen(table).discoveries > 5000
    result = sh.screen(table, within=batch)
    assert_calibrated(result)
    assert result.discoveries == 0


def test_dependence_inside_batches_is_found():
    rng = np.random.default_rng(4)
    batch, z = rng.integers(4, size=600), rng.normal(size=600)
    assert pvalue(z + batch, z + rng.normal(size=600) - batch, within=batch) < 1e-10


def test_series_within_months():
    rng = np.random.default_rng(5)
    table = 2 * season(240) + autoregressive(rng, 0.7, 240, 200)
    table[:, 1] = table[:, 0] + 0.5 * rng.normal(size=240)
    result = sh.screen(table, within=np.arange(240) % 12)
    assert result.rows == "series"
    assert_calibrated(result)
    assert result.pairs[["a", "b"]].values[0].tolist() == ["0", "1"]


def test_shared_gaps_in_random_walks_are_no_dependence():
    rng = np.random.default_rng(6)
    table = rng.normal(size=(400, 200)).cumsum(0)
    table[rng.random(400) < 0.3] = np.nan
    assert_calibrated(sh.screen(table))


def test_order_does_not_hide_real_dependence():
    rng = np.random.default_rng(7)
    x, e = np.sort(rng.normal(size=500)), rng.normal(size=(3, 500))
    assert pvalue(x, x**2 + e[0]) < 1e-10
    kind = np.repeat([0, 2], 150)
    assert pvalue(kind + e[1, :300], kind + e[2, :300]) < 1e-6
    shared, *own = autoregressive(rng, 0.7, 360, 3).T
    assert pvalue(*(2 * season(360)[:, 0] + shared + 0.5 * noise for noise in own)) < 1e-6


def test_a_clock_finds_a_season_and_not_a_stationary_series():
    rng = np.random.default_rng(8)
    noise = autoregressive(rng, 0.7, 240, 400)
    assert pvalue(np.arange(240) % 12, 2 * season(240)[:, 0] + noise[:, 0]) < 1e-6
    assert (sh.screen(np.arange(240), noise).matrix.pvalue < 0.05).mean() <= 0.1


@pytest.mark.parametrize(("m", "lag"), [(36, 0.9), (54, 0.7), (100, 0.9), (2500, 0.99)])
def test_a_clock_is_calibrated_on_few_effective_rows(m, lag):
    noise = autoregressive(np.random.default_rng(8), lag, m, 600)
    p = sh.screen(np.arange(m), noise).matrix.pvalue.values
    assert (p < 0.05).mean() <= 0.075 and (p < 0.002).mean() <= 0.01


@pytest.mark.parametrize("m", [100, 1000, 5000])
@pytest.mark.parametrize("noise", [0, 0.02])
def test_a_smooth_curve_on_a_grid_is_found(m, noise):
    x = np.linspace(-1, 1, m)
    y = x**2 + noise * np.random.default_rng(8).normal(size=m)
    assert pvalue(x, y) < 1e-6 and sh.independence_test(x, y).pvalue < 1e-6


def test_a_slow_trend_in_a_tall_table_is_seen():
    rng = np.random.default_rng(9)
    table = np.linspace(0, 0.5, 400_000)[:, None] + rng.normal(size=(400_000, 2))
    assert pvalue(table, rows="independent") < 1e-6 < 1e-3 < pvalue(table)


def test_each_pair_says_which_null_it_took():
    rng = np.random.default_rng(10)
    result = sh.screen(np.c_[autoregressive(rng, 0.9, 300, 2), rng.normal(size=300)], fdr=1)
    used = result.pairs.set_index(["a", "b"]).rows
    assert (result.rows, used["0", "1"], used["0", "2"]) == ("mixed", "series", "independent")
    assert list(result.features.order) == ["series", "series", "none"]


def test_multiscale_finds_fine_structure_and_stays_calibrated():
    rng, kernel = np.random.default_rng(11), sh.Gaussian("multiscale")
    x = rng.random(2000)
    y = np.cos(20 * np.pi * x) + 0.1 * rng.normal(size=2000)
    assert pvalue(x, y, kernel=kernel) < 1e-20 < 1e-6 < pvalue(x, y)
    assert_calibrated(sh.screen(rng.normal(size=(200, 150)), kernel=kernel))


def test_real_ordered_tables(shared):
    diamonds = sh.open_data(shared / "diamonds.csv", columns=["carat", "price"])
    assert sh.screen(diamonds).pairs.pvalue[0] < 1e-6
    assert pvalue(np.loadtxt(shared / "tuebingen/pair0042.txt")) < 1e-6


def test_a_tabulated_null_equals_the_direct_one():
    rng = np.random.default_rng(12)
    table = rng.normal(size=(100, 400)) + rng.normal(size=(100, 1)) * np.linspace(0, 3, 400)
    many, few = (sh.screen(t).matrix.pvalue.values for t in (table, table[:, ::8]))
    np.testing.assert_allclose(np.log(many[::8, ::8]), np.log(few), rtol=1e-4, atol=1e-4)


def test_rare_events_that_never_meet_are_unremarkable():
    rng, table = np.random.default_rng(13), np.zeros((16_000, 60))
    for j, rows in enumerate(rng.permutation(16_000)[:180].reshape(60, 3)):
        table[rows[: 1 + j % 3], j] = rng.integers(1, 4, 1 + j % 3)
    assert sh.screen(table).matrix.pvalue.min() > 0.3


@pytest.mark.parametrize("name", [*conditional_tables.TABLES, *conditional_tables.UNIT_TABLES])
def test_columns_that_are_independent_given_something_are_calibrated(name):
    make = (conditional_tables.TABLES | conditional_tables.UNIT_TABLES)[name]
    table, known = make(np.random.default_rng(0), 500, 200)
    assert_calibrated(
        sh.screen(table, **known), 0.1 if "panels" in name or "donors" in name else 0.3
    )


def awkward_table(form, rng):
    table = autoregressive(rng, 0.8, 400, 3) if form == "series" else rng.normal(size=(400, 3))
    table[:, 1:] += table[:, :1] * [0.15, 0.4]
    shapes = {"ties": np.round, "rare": lambda t: np.floor(np.maximum(t - 1, 0))}
    table = with_holes(rng, shapes.get(form, np.asarray)(table), 0.1 * (form == "gaps"))
    known = {"groups": {"within": np.arange(400) // 100}, "given": {"given": rng.normal(size=400)}}
    return table, known.get(form, {})


FORMS = ["plain", "ties", "rare", "gaps", "groups", "given", "series"]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("form", FORMS)
def test_a_screen_a_test_and_a_repeated_column_agree(form, seed):
    """A repeated column takes the route of variables of any width, which shares no factoring."""
    (table, known), kernel = (
        awkward_table(form, np.random.default_rng(seed)),
        sh.Gaussian(scale="rank"),
    )
    for pair in sh.screen(table, kernel=kernel, fdr=1, **known).pairs.itertuples():
        x, y = table[:, int(pair.a)], table[:, int(pair.b)]
        for columns in (x, np.c_[x, x]):
            alone = sh.independence_test(columns, y, kernel, **known)
            assert pair.n == alone.m
            assert pair.log10_pvalue == pytest.approx(alone.log10_pvalue, rel=0.03, abs=0.03)


@pytest.mark.parametrize("kernel", [None, sh.Gaussian("multiscale", "rank")])
@pytest.mark.parametrize("form", FORMS)
def test_a_screen_and_a_test_agree_under_several_kernels_at_once(form, kernel):
    table, known = awkward_table(form, np.random.default_rng(14))
    for pair in sh.screen(table, kernel=kernel, fdr=1, **known).pairs.itertuples():
        alone = sh.independence_test(table[:, int(pair.a)], table[:, int(pair.b)], kernel, **known)
        assert pair.log10_pvalue == pytest.approx(alone.log10_pvalue, rel=0.03, abs=0.03)
