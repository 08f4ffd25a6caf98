import numpy as np
import pandas as pd
import pytest
import zarr
from scipy.linalg import expm
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits, make_swiss_roll
from sklearn.decomposition import PCA
from sklearn.neighbors import KNeighborsClassifier

import scalehsic as sh
from scalehsic.models.ica import contrast as ica


def gaussian(a, bandwidth):
    return np.exp(-cdist(a, a, "sqeuclidean") / (2 * bandwidth**2))


def assert_same_axes(a, b, atol):
    np.testing.assert_allclose(a, b * np.sign((a * b).sum(axis=0)), atol=atol)


def test_spca_equals_the_dense_eigenvectors():
    random = np.random.default_rng(0)
    x = random.standard_normal((400, 6)) * [1, 2, 3, 1, 1, 1] + 100
    y = np.c_[x[:, 0] + np.sin(x[:, 1]), x[:, 2] * x[:, 3] / 100]
    found, centred = sh.supervised_pca(x, y, 5, (None, sh.Gaussian(2.0))), x - x.mean(axis=0)
    values, vectors = np.linalg.eigh(centred.T @ gaussian(y, 2.0) @ centred)
    assert_same_axes(found.components.T, vectors[:, :0:-1], 1e-8)
    np.testing.assert_allclose(found.hsic, values[:0:-1] / 399**2, rtol=1e-8)
    np.testing.assert_allclose(found.transform(x), centred @ found.components.T, atol=1e-10)


# Through the covariance, the Gram matrix, and products with the table.
@pytest.mark.parametrize("shape", [(200, 10), (60, 1500), (2100, 1030)])
def test_spca_fills_up_with_principal_components(shape, tmp_path):
    random = np.random.default_rng(0)
    y = random.integers(0, 3, shape[0])
    x = random.standard_normal(shape) + random.standard_normal((3, shape[1]))[y] + 5
    x += random.standard_normal((shape[0], 2)) * [3, 2] @ random.standard_normal((2, shape[1]))
    zarr.create_array(tmp_path / "x.zarr", data=x, chunks=(500, 500))
    sh.supervised_pca(tmp_path / "x.zarr", pd.Categorical(y), 4).save(tmp_path / "model")
    found, centred = sh.load(tmp_path / "model"), x - x.mean(axis=0)
    first = np.linalg.svd(centred.T @ np.eye(3)[y], full_matrices=False)[0][:, :2]
    rest = PCA(2, svd_solver="arpack").fit(centred - centred @ first @ first.T).components_.T
    assert_same_axes(found.components[:2].T, first, 1e-8)
    assert_same_axes(found.components[2:].T, rest, 1e-6)
    assert found.supervised == 2 and "principal components" in str(found)
    np.testing.assert_allclose(found.transform(x), centred @ found.components.T, atol=1e-7)


def test_kernel_spca_equals_the_dense_form():
    x = np.random.default_rng(0).standard_normal((150, 3))
    y, centring = np.square(x[:, :2]), np.eye(150) - 1 / 150
    k = centring @ gaussian(x, 1.5) @ centring
    values, vectors = np.linalg.eig(k @ centring @ gaussian(y, 1.5) @ centring)
    top = np.argsort(-values.real)[:3]
    found = sh.supervised_pca(x, y, 3, sh.Gaussian(1.5))
    scores = found.transform(x)
    np.testing.assert_allclose(found.hsic, values[top].real / 149**2, rtol=1e-8)
    assert_same_axes(scores / np.linalg.norm(scores, axis=0), vectors[:, top].real, 1e-8)


def test_spca_without_enough_to_go_on():
    x = np.random.default_rng(0).standard_normal((50, 2)) * [3, 1]
    x = np.c_[x, x[:, 0], np.ones(50)]
    found = sh.supervised_pca(x, np.ones(50), 4)
    assert_same_axes(found.components.T, PCA(2).fit(x).components_.T, 1e-9)
    assert "plain principal" in str(found) and "Only 2 of the 4" in str(found)
    with pytest.raises(sh.InputError, match="does not vary"):
        sh.supervised_pca(np.ones((50, 2)), x[:, 0])


def mixed(m, seed=0):
    random = np.random.default_rng(seed)
    # The third has no excess kurtosis and no skewness.
    flat = random.choice([-1, 0, 1], m, p=[1 / 6, 2 / 3, 1 / 6]) + random.normal(0, 0.1, m)
    sources = np.c_[random.random(m), random.laplace(size=m), flat, random.exponential(size=m)]
    return sources @ random.standard_normal((4, 4)) + 7, sources


def recovery(found, sources):
    n = sources.shape[1]
    return np.abs(np.corrcoef(found.T, sources.T)[:n, n:]).max(axis=0).min()


def test_ica_separates(tmp_path):
    x, sources = mixed(2000)
    sh.kernel_ica(x).save(tmp_path / "model")
    model = sh.load(tmp_path / "model")
    found = (x - model.mean) @ model.unmixing.T
    assert model.converged and recovery(found, sources) > 0.995
    np.testing.assert_allclose(model.transform(x), found, atol=1e-9)
    np.testing.assert_allclose(found.T @ found / 2000, np.eye(4), atol=1e-9)
    np.testing.assert_allclose(found @ model.mixing.T + model.mean, x, atol=1e-9)
    np.testing.assert_allclose(
        sh.kernel_ica(x * [1e-8, 1, 1e8, 1]).transform(x * [1e-8, 1, 1e8, 1]), found, atol=1e-4
    )
    assert not sh.kernel_ica(x, max_iterations=1).converged


def test_ica_gradient_matches_differences():
    random = np.random.default_rng(0)
    sources, skew = random.laplace(size=(3, 300)), np.triu(random.standard_normal((3, 3)), 1)
    contrast, skew = ica.Contrast.fitted(0.7, sources, 0.01), skew - skew.T

    def at(step):
        return contrast.point(contrast.sums(expm(step * skew) @ sources), 300)

    slope = np.vdot(contrast.slopes(sources, at(0)), skew) / 300
    assert slope == pytest.approx((at(1e-5).value - at(-1e-5).value) / 2e-5, rel=1e-5)


@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_ica_on_rank_deficient_data(dtype):
    x, sources = mixed(1000)
    x = np.c_[x, x[:, 0] - x[:, 1], np.ones(1000)]
    x = (x + 300).astype(dtype)
    x[3, 2] = np.nan
    model = sh.kernel_ica(x)
    assert model.unmixing.shape == (4, 6) and model.m == 999 and "rank 4" in str(model)
    assert recovery(model.transform(x[4:]), sources[4:]) > 0.99
    assert sh.kernel_ica(x, 1).unmixing.shape == (1, 6)


def test_ica_on_a_wide_table():
    x, sources = mixed(300)
    x = x @ np.random.default_rng(1).standard_normal((4, 1100))
    model = sh.kernel_ica(x)
    found = (x - model.mean) @ model.unmixing.T
    assert found.shape == (300, 4) and recovery(found, sources) > 0.97
    np.testing.assert_allclose(found @ model.mixing.T + model.mean, x, atol=1e-6)


def test_ica_on_workers(two_workers):
    x = mixed(30_000)[0][:, :2]
    np.testing.assert_allclose(
        sh.kernel_ica(x, runtime=two_workers).unmixing, sh.kernel_ica(x).unmixing, atol=1e-8
    )


def test_mvu_unrolls_a_swiss_roll(tmp_path):
    x, along = make_swiss_roll(1000, random_state=0)
    sh.coloured_mvu(x).save(tmp_path / "roll")
    found = sh.load(tmp_path / "roll")
    a, b = found.edges.T
    ratios = np.linalg.norm(found.embedding[a] - found.embedding[b], axis=1) / np.linalg.norm(
        x[a] - x[b], axis=1
    )
    assert found.converged and np.abs(ratios - 1).mean() < 0.05
    assert found.variance_ratios.sum() > 0.95
    assert abs(np.corrcoef(found.embedding[:, 0], along**2)[0, 1]) > 0.99


def test_mvu_straightens_a_chain():
    """Growing gaps make each point's nearest the one before, so the optimum is a straight line."""
    turn = np.cumsum(np.linspace(0.1, 0.2, 30))
    x = np.c_[np.cos(turn), np.sin(turn)]
    line = np.r_[0, np.linalg.norm(np.diff(x, axis=0), axis=1).cumsum()]
    assert sh.coloured_mvu(x, neighbours=1).objective == pytest.approx(30 * line.var(), rel=1e-3)


def test_the_exact_solver_is_a_bound_that_the_penalty_approaches():
    x = np.random.default_rng(0).normal(size=(40, 8))
    exact, loose = (sh.coloured_mvu(x, neighbours=3, tolerance=t) for t in (None, 2e-5))
    assert exact.strain < 1e-7 < loose.strain
    np.testing.assert_allclose(loose.objective, exact.objective, 2e-3)


def test_mvu_with_pieces_repeats_and_gaps():
    x = np.random.default_rng(0).standard_normal((150, 2)) + 30 * (np.arange(150)[:, None] // 50)
    x[:12], x[70, 0] = x[0], np.nan
    found = sh.coloured_mvu(x)
    assert found.pieces >= 3 and "pieces" in str(found) and found.converged
    assert np.flatnonzero(np.isnan(found.embedding).any(axis=1)).tolist() == [70]
    assert np.ptp(found.embedding[:12], axis=0).max() < 0.1
    assert 50 < np.ptp(np.delete(found.embedding, 70, axis=0), axis=0).max() < 150


def test_colour_helps_rows_without_labels():
    x, y = (part[:600] for part in load_digits(return_X_y=True))
    known = np.random.default_rng(0).random(600) < 0.5

    def accuracy(points):
        return KNeighborsClassifier(1).fit(points[known], y[known]).score(points[~known], y[~known])

    coloured = sh.coloured_mvu(x, pd.Series(y, dtype="category").where(known))
    assert coloured.labelled == known.sum()
    assert (
        accuracy(coloured.embedding)
        > accuracy(sh.coloured_mvu(x).embedding)
        > accuracy(PCA(2).fit_transform(x))
    )


def test_bad_input():
    text = pd.DataFrame({"a": np.arange(20.0) % 7, "kind": ["p", "q"] * 10})
    for call, data, message in (
        (sh.coloured_mvu, np.zeros((10_001, 2)), "at most 10,000"),
        (sh.kernel_ica, np.random.default_rng(0).random((100, 40)), "n_components"),
        *((call, text, "'kind'") for call in (sh.coloured_mvu, sh.kernel_ica)),
        *((call, np.ones((20, 2)), "does not vary") for call in (sh.coloured_mvu, sh.kernel_ica)),
        *((call, np.eye(3), "At least 4") for call in (sh.coloured_mvu, sh.kernel_ica)),
    ):
        with pytest.raises(sh.InputError, match=message):
            call(data)
