import itertools
import json

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import scalehsic as sh
from tests.screen import dense


def assert_matches(result, grams, groups=None, tolerance=2e-3):
    for i, j in itertools.combinations(range(len(grams)), 2):
        statistic, normalized, _ = dense.hsic(grams[i], grams[j], groups)
        entry = result.matrix.isel(a=i, b=j)
        assert entry.normalized == pytest.approx(normalized, abs=tolerance)
        assert entry.statistic == pytest.approx(statistic, abs=tolerance * statistic / normalized)


@pytest.mark.parametrize(
    ("kernel", "name", "scale"),
    [
        (None, "gaussian", "rank"),
        (sh.Gaussian(scale="standard"), "gaussian", "standard"),
        (sh.Laplace(), "laplace", "rank"),
        (sh.Linear(scale="none"), "linear", "none"),
        (sh.Polynomial(scale="standard"), "polynomial", "standard"),
        (sh.Distance(), "distance", "none"),
    ],
)
def test_every_kernel_equals_the_dense_formula(kernel, name, scale):
    table = dense.related(0)
    assert_matches(sh.screen(table, kernel=kernel), [dense.gram(c, name, scale) for c in table.T])


def test_a_tighter_tolerance_is_kept():
    table = dense.related(1)
    assert_matches(sh.screen(table, tolerance=1e-6), list(map(dense.gram, table.T)), None, 4e-6)


def test_kernels_by_column_and_categories():
    table = pd.DataFrame(dense.related(2)[:, :3], columns=["u", "v", "w"])
    grams = [dense.gram(table.u, "linear"), dense.gram(table.v), dense.gram(table.w, "delta")]
    table["w"] = "level " + table.w.add(0.0).astype(str)
    result = sh.screen(table, kernel={"u": sh.Linear()})
    assert_matches(result, grams)
    assert list(result.features.kernel) == ["linear", "gaussian", "delta"]
    assert result.pairs.query("b == 'w'").spearman.isna().all()


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize("missing", [0, 0.2])
@pytest.mark.parametrize("m", [60, 400])
def test_shared_rows_and_groups_equal_the_dense_formula(grouped, missing, m):
    rng, table = np.random.default_rng(3), dense.related(3, m)
    table[:, 4] = rng.normal(size=m)
    table[:, 1:][rng.random((m, 5)) < missing] = np.nan
    groups = rng.integers(3, size=m) if grouped else None
    result = sh.screen(table, within=groups, fdr=1)
    assert_matches(result, list(map(dense.gram, table.T)), groups)
    assert len(result.pairs) == 15
    for pair in result.pairs.itertuples():
        both = pd.DataFrame(table[:, [int(pair.a), int(pair.b)]]).dropna()
        assert pair.n == len(both)
        ranks = both.rank()
        if grouped:  # each column is ranked on its own rows, and then centred in the groups
            ranks = pd.DataFrame(table[:, [int(pair.a), int(pair.b)]]).rank().dropna()
            ranks -= ranks.groupby(groups[ranks.index]).transform("mean")
        assert pair.spearman == pytest.approx(ranks.corr().iloc[0, 1], abs=1e-5)


def test_many_levels_with_missing_values():
    rng = np.random.default_rng(4)
    level = rng.integers(30, size=500).astype(float)
    other = np.where(level < 10, np.nan, level + 5 * rng.normal(size=500))
    result = sh.screen(pd.DataFrame({"level": pd.Categorical(level), "other": other}))
    assert_matches(result, [dense.gram(level, "delta"), dense.gram(other)])


def test_x_against_y_is_a_corner_of_all_pairs():
    table = dense.related(5)
    whole, corner = sh.screen(table).matrix, sh.screen(table[:, :2], table[:, 2:])
    assert corner.tests == 8
    np.testing.assert_allclose(corner.matrix.statistic, whole.statistic[:2, 2:], rtol=1e-4)
    np.testing.assert_allclose(corner.matrix.pvalue, whole.pvalue[:2, 2:], rtol=1e-2)


@pytest.mark.parametrize("m", [300, 20_000])
def test_sparse_input_equals_dense(m):
    rng = np.random.default_rng(6)
    table = rng.poisson(0.02 * np.exp(rng.normal(size=(m, 1))), (m, 12))
    found = sh.screen(sparse.csr_array(table)).matrix
    # One column that is not sparse sends the others down the dense path.
    expected = sh.screen(np.c_[table, rng.normal(size=m)]).matrix.isel(a=slice(12), b=slice(12))
    np.testing.assert_allclose(found.normalized, expected.normalized, atol=1e-5)
    np.testing.assert_allclose(np.log(found.pvalue), np.log(expected.pvalue), atol=0.02, rtol=1e-3)


@pytest.mark.parametrize(
    "kernel", [sh.Gaussian(), sh.Gaussian(scale="standard"), sh.Linear("none")]
)
def test_a_tall_table_equals_the_short_one_that_it_repeats(kernel):
    table = dense.related(7, 9000)
    tall = np.random.default_rng(0).permutation(np.tile(table, (8, 1)))
    found, expected = (sh.screen(t, kernel=kernel).matrix.normalized for t in (tall, table))
    np.testing.assert_allclose(found, expected, atol=2e-3)


@pytest.mark.parametrize("change", [lambda x: x + 1e8, lambda x: x * 1e-12, np.float32])
@pytest.mark.parametrize("kernel", [None, sh.Laplace("median", "standard"), sh.Distance()])
def test_units_change_nothing(kernel, change):
    table = np.round(dense.related(8, 60) * 256) / 256
    found, expected = (sh.screen(t, kernel=kernel).matrix for t in (change(table), table))
    np.testing.assert_allclose(found.normalized, expected.normalized, atol=2e-4)
    np.testing.assert_allclose(np.log(found.pvalue), np.log(expected.pvalue), atol=0.02)


def test_other_tools_values(shared):
    sachs, golub = next(
        v for v in json.loads((shared / "golden/screening.json").read_text()).values()
        if isinstance(v, list)
    )  # fmt: skip
    kernel, standardised = sh.Gaussian(1.0, "none"), lambda t: (t - t.mean()) / t.std(ddof=0)
    found = sh.screen(standardised(np.log(pd.read_csv(shared / "sachs.csv")[:853])), kernel=kernel)
    expected = np.array(sachs["value"])
    size = np.sqrt(np.outer(expected.diagonal(), expected.diagonal()))
    np.testing.assert_allclose(found.matrix.statistic / size, expected / size, atol=2e-3)

    genes = pd.read_csv(shared / "golub_expression.csv", index_col=0).T[golub["names"]]
    label = pd.read_csv(shared / "golub_samples.csv")[["ALL.AML"]]
    found = sh.screen(standardised(genes), label, kernel=kernel).matrix.statistic[:, 0]
    np.testing.assert_allclose(found, golub["value"], rtol=2e-3)
