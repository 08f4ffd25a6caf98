import numpy as np
import pandas as pd
import pytest
import zarr
from scipy import sparse
from scipy.optimize import nnls
from scipy.stats import rankdata

import scalehsic as sh
from scalehsic.models.selection.lasso import lasso_path

STRATEGIES = ["lasso", "forward", "backward", "marginal"]


def additive(m, p, seed=0):
    """y depends on columns 0 to 2, of which 3 to 5 are near-copies."""
    random = np.random.default_rng(seed)
    x = random.standard_normal((m, p))
    x[:, 3:6] = x[:, :3] + 0.1 * x[:, 3:6]
    return x, x[:, 0] ** 2 + np.sin(2 * x[:, 1]) + np.abs(x[:, 2]) + 0.3 * random.standard_normal(m)


def gram(column):
    ranks = rankdata(column) / len(column)
    return np.exp(-((ranks - ranks[:, None]) ** 2) / (2 * 0.15**2))


@pytest.mark.parametrize("strategy", ["lasso", "forward"])
def test_finds_three_curves_and_no_copy(strategy):
    found = sh.select_features(*additive(500, 2000), 3, strategy)
    assert found.indices.max() < 6 and sorted(found.indices % 3) == [0, 1, 2]
    pairs = found.neighbours[["feature", "neighbour"]].astype(int)
    assert (pairs.feature - pairs.neighbour).abs().tolist() == [3, 3, 3]


def test_backward_finds_xor():
    for seed in range(3):
        x = np.random.default_rng(seed).standard_normal((300, 20))
        y = np.where(x[:, 4] * x[:, 11] > 0, "same", "different")
        assert sorted(sh.select_features(x, y, 2, "backward").indices) == [4, 11]
        assert sorted(sh.select_features(x > 0, y, 2, "backward").indices) == [4, 11]


def test_scores_against_gram_matrices():
    x, y = additive(120, 8)
    m, kernel, centring = 120, sh.Gaussian(0.15, "rank"), np.eye(120) - 1 / 120
    grams = [gram(column) for column in (*x.T, y)]
    centred = [centring @ k @ centring for k in grams]
    free = np.array([(a - np.trace(a) / (m - 1) * centring).ravel() for a in centred])
    free /= np.linalg.norm(free, axis=1)[:, None]
    found = sh.select_features(x, y, 3, "forward", kernel)
    np.testing.assert_allclose(found.relevance, free[:-1] @ free[-1], atol=3e-3)

    # The unbiased HSIC of the subset's kernel, by its textbook formula.
    distances = sum(2 * (1 - grams[j]) * m / np.trace(centred[j]) for j in found.indices)
    k, ell = np.exp(-distances / 6) - np.eye(m), grams[-1] - np.eye(m)

    def hsic(a, b):
        sums = a.sum() * b.sum() / (m - 1) - 2 * a.sum(0) @ b.sum(0)
        return np.vdot(a, b) + sums / (m - 2)

    expected = hsic(k, ell) / (hsic(k, k) * hsic(ell, ell)) ** 0.5
    assert found.scores[-1] == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize("seed", range(6))
def test_lasso_path_equals_a_direct_solve(seed):
    random = np.random.default_rng(seed)
    a = random.standard_normal((30, 25)) + 0.8 * random.standard_normal((30, 1))
    a /= np.linalg.norm(a, axis=0)
    g, relevance = a.T @ a, a.T @ (a[:, :8].sum(axis=1) + 0.5 * random.standard_normal(30))
    root, knots = np.linalg.cholesky(g), lasso_path(relevance, lambda j, _: g[j], 12)
    assert len(knots) > 4
    for penalty, weights in knots:
        expected = nnls(root.T, np.linalg.solve(root, relevance - penalty))[0]
        np.testing.assert_allclose([weights.get(j, 0) for j in range(25)], expected, atol=1e-8)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_mixed_tables_and_targets(strategy, tmp_path):
    random = np.random.default_rng(0)
    x = pd.DataFrame(random.standard_normal((300, 3)), columns=["=a", "b", "c"])
    x = x.assign(flat=1.0, empty=np.nan, kind=random.choice(list("pqr"), 300))
    x["many"] = random.integers(0, 60, 300).astype(str).astype(object) + "th"
    y = pd.DataFrame({"size": x["=a"] ** 2, "is_p": np.where(x.kind == "p", "yes", "no")})
    x.loc[5, "c"] = y.loc[6, "size"] = np.nan
    sh.select_features(x, y, 2, strategy).save(tmp_path / "out")
    found = sh.load(tmp_path / "out")
    assert (found.selected, found.m, found.dropped) == (["kind", "=a"], 299, 1)  # only y's gap
    assert "1 empty; 1 constant" in str(found)
    np.testing.assert_array_equal(found.data.read()[:, 1], x["=a"])
    assert list(found.data.levels(0)) == list("pqr")


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_storage_and_workers_change_nothing(strategy, tmp_path, two_workers):
    x, y = additive(700, 40)
    x[x < -0.5] = 0
    zarr.create_array(tmp_path / "x.zarr", data=x, chunks=(100, 7))
    expected = sh.select_features(x, y, 4, strategy)
    small = sh.Runtime(workers=1, memory="420MB")
    for data, runtime in ((tmp_path / "x.zarr", two_workers), (sparse.csr_array(x), small)):
        found = sh.select_features(data, y, 4, strategy, runtime=runtime)
        assert found.selected == expected.selected
        np.testing.assert_allclose(found.scores, expected.scores, atol=1e-5)
        np.testing.assert_array_equal(found.data.read(), x[:, found.indices])


@pytest.mark.parametrize("strategy", ["lasso", "forward"])
def test_tall_tables(strategy):
    found = sh.select_features(*additive(70_000, 8), 3, strategy)
    assert found.indices.max() < 6 and sorted(found.indices % 3) == [0, 1, 2]
    assert ("sample of 16,384" in str(found)) == (strategy == "forward")


def test_too_many_asked_for():
    x, y = additive(200, 100)
    with pytest.raises(sh.InputError, match="only 30 features"):
        sh.select_features(x[:, :30], y, 50)
    found = sh.select_features(x, y, 50)
    assert f"Only {len(found.selected)} of the 50" in str(found)
    assert (np.diff(found.scores) <= 0).all()
    assert len(sh.select_features(x, y, 50, "marginal").selected) == 50


def test_bad_input():
    x, y = additive(50, 10)
    for data, message in (
        ((x, np.ones(50)), "y does not vary"),
        ((x, ["one"] * 50), "y does not vary"),
        ((np.ones((50, 10)), y), "No column"),
        ((x[:3], y[:3]), "At least 6 rows"),
        ((np.where(x > 2, np.inf, x), y), "infinite"),
    ):
        with pytest.raises(sh.InputError, match=message):
            sh.select_features(*data, 2)


@pytest.mark.parametrize("width", [1, 3])
def test_qvalues_tell_real_features_from_those_of_a_shuffled_target(width):
    random = np.random.default_rng(1)
    x = random.normal(size=(150, 400))
    y = x[:, :1] ** 2 + x[:, 1:2] + 0.5 * random.normal(size=(150, width))
    real, noise = (sh.select_features(x, target, 2) for target in (y, random.permutation(y)))
    assert real.qvalues.max() < 1e-3 < 0.05 < noise.qvalues.min()
    assert "may be noise" in str(noise) and "may be noise" not in str(real)
