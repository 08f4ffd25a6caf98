import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from scipy.linalg import block_diag, eigh
from scipy.signal import lfilter
from scipy.spatial.distance import cdist

import scalehsic as sh

FIXED = sh.Gaussian(1.5)


def related(m, views=2, d=3, seed=0):
    random = np.random.default_rng(seed)
    z = random.standard_normal((m, 2))
    found = [0.4 * random.standard_normal((m, d)) for _ in range(views)]
    for k, view in enumerate(found):
        view[:, :2] += (z, z**2 - 1, np.sin(2 * z))[k % 3]
    return found


def gaussian(a, b):
    return np.exp(-cdist(a, b, "sqeuclidean") / (2 * FIXED.bandwidth**2))


def dense(views, ridge, count):
    """β and the dual coefficients, from the generalised eigenproblem on centred Gram matrices."""
    m = len(views[0])
    basis = np.linalg.svd(np.eye(m) - 1 / m)[0][:, :-1]  # of the vectors that sum to 0
    grams = [basis.T @ gaussian(view, view) @ basis for view in views]
    ridges = ridge * block_diag(*grams)
    r = np.vstack(grams) @ np.hstack(grams) / m + ridges
    beta, vectors = eigh(r / len(views), block_diag(*[k @ k / m for k in grams]) + ridges)
    return beta[::-1][:count], [
        basis @ v for v in np.split(vectors[:, ::-1][:, :count], len(views))
    ]


def same_up_to_scale(a, b, atol):
    a, b = a / np.linalg.norm(a, axis=0), b / np.linalg.norm(b, axis=0)
    np.testing.assert_allclose(a, b * np.sign((a * b).sum(axis=0)), atol=atol)


@pytest.mark.parametrize("solver", ["eigen", "least_squares"])
@pytest.mark.parametrize("count", [2, 3])
def test_equals_the_dense_eigenproblem(count, solver):
    views = related(60, count, d=5)
    model = sh.kernel_cca(views, 3, FIXED, 1e-2, "exact", solver=solver)
    beta, duals = dense(views, 1e-2, 3)
    np.testing.assert_allclose(model.beta, beta, atol=1e-9)
    np.testing.assert_allclose(model.correlations, (count * beta - 1) / (count - 1), atol=1e-9)
    for k, view in enumerate(views):
        np.testing.assert_allclose(model.landmarks[k], view, atol=1e-12)
        same_up_to_scale(model.dual_coefficients[k], duals[k], 1e-6)


def test_golden_values(shared, monkeypatch):
    monkeypatch.syspath_prepend(shared / "golden")
    import reader

    for entry in json.loads((shared / "golden" / "cca.json").read_text())["entries"]:
        views = [reader.load(variable) for variable in entry["variables"]]
        kernels = [
            sh.Gaussian(v["sigma"]) if "sigma" in v else sh.Linear() for v in entry["variables"]
        ]
        model = sh.kernel_cca(views, len(entry["value"]), kernels, entry.get("eps", 0))
        np.testing.assert_allclose(model.correlations, entry["value"], atol=1e-9)
        expected = entry.get("score_correlation", entry["value"])
        np.testing.assert_allclose(model.training_correlations, expected, atol=1e-8)


@pytest.mark.parametrize("method", ["auto", sh.Nystrom(40), [sh.RandomFourier(64), "auto"]])
def test_scores_are_what_the_result_says(method):
    views = related(700)
    model = sh.kernel_cca(views, kernel=FIXED, method=method)
    f, g = model.transform(views)
    np.testing.assert_allclose([f.mean(0), g.std(0) - 1], 0, atol=1e-6)
    np.testing.assert_allclose((f * g).mean(0), model.training_correlations, atol=1e-6)
    by_hand = gaussian(views[1], views[1][model.landmark_rows[1]]) @ model.dual_coefficients[1]
    np.testing.assert_allclose(by_hand - by_hand.mean(0), g, atol=1e-5)
    f, g = model.transform(related(5000, seed=1))
    assert np.corrcoef(f[:, 0], g[:, 0])[0, 1] == pytest.approx(
        model.heldout_correlations[0], abs=0.07
    )
    assert model.pvalue < 1e-10


def test_finds_a_parabola_and_says_which_column():
    z, e, f, other = np.random.default_rng(0).standard_normal((4, 2000))
    x, y = pd.DataFrame({"noise": other, "z": z + 0.1 * e}), z**2 + 0.1 * f
    assert sh.kernel_cca([x.z, y]).heldout_correlations[0] > 0.9
    table = sh.kernel_cca([x, y]).associations.query("view == 1 and component == 1")
    assert table.column.tolist() == ["z", "noise"]
    assert table.association.iloc[0] > 0.8 > 0.15 > table.association.iloc[1]
    assert table.correlation.abs().max() < 0.2


@pytest.mark.parametrize(
    ("shape", "serial"), [((15, 30), 0), ((60, 1), 0), ((250, 1), 0), ((250, 1), 0.95)]
)
def test_noise_is_not_a_discovery(shape, serial):
    random = np.random.default_rng(0)
    draws = lfilter([1], [1, -serial], random.standard_normal((100, 2, *shape)), axis=2)
    fits = [sh.kernel_cca(list(views), 1) for views in draws]
    p = np.array([fit.pvalue for fit in fits])
    assert (p <= 0.05).mean() <= 0.1
    assert serial or 0.35 < p.mean() < 0.65
    assert abs(np.mean([fit.heldout_correlations[0] for fit in fits])) < 0.12
    assert np.mean([fit.rows == ("series" if serial else "independent") for fit in fits]) > 0.9


@pytest.mark.parametrize("count", [2, 3])
def test_update_equals_a_fit_on_all_rows(count, tmp_path):
    views = related(900, count)
    first = sh.kernel_cca([v[:500] for v in views], 2, FIXED, 1e-3, sh.Nystrom(30))
    first.save(tmp_path / "model")
    model = sh.load(tmp_path / "model").update([v[500:899] for v in views])
    model = model.update([v[899:] for v in views])
    factors = [
        np.linalg.solve(np.linalg.cholesky(gaussian(z, z)), gaussian(z, view)).T
        for z, view in zip(first.landmarks, views, strict=True)
    ]
    whole = sh.kernel_cca(factors, 2, sh.Linear(scale="none"), 1e-3)
    assert (model.m, first.m) == (900, 500)
    assert model.log10_pvalue < first.log10_pvalue
    np.testing.assert_allclose(model.correlations, whole.correlations, atol=1e-8)
    for a, b, old in zip(
        model.transform(views), whole.transform(factors), first.transform(views), strict=True
    ):
        same_up_to_scale(a, b, 1e-7)
        assert a[:, 0] @ old[:, 0] > 0


def test_auto_leaves_classical_cca_nearly_alone():
    x, e = np.random.default_rng(0).standard_normal((2, 300))
    model = sh.kernel_cca([x, x + e], 1, sh.Linear())
    assert model.correlations[0] == pytest.approx(np.corrcoef(x, x + e)[0, 1], rel=2e-3)


def test_units_and_row_order_change_nothing():
    x, y = related(300)
    order = np.random.default_rng(1).permutation(300)
    a = sh.kernel_cca([x, y], regularization=1e-3)
    b = sh.kernel_cca([x[order] * [1e-9, 1, 1e6] + [0, 1e4, 0], y[order]], regularization=1e-3)
    np.testing.assert_allclose(a.transform(y, 1), b.transform(y, 1), atol=1e-5)


def test_stores_workers_and_memory_change_nothing(tmp_path, two_workers):
    views = related(9000)
    views[0][17, 1] = np.nan
    paths = [tmp_path / f"{k}.zarr" for k in range(2)]
    for path, view, height in zip(paths, views, (1000, 777), strict=True):
        zarr.create_array(path, data=view, chunks=(height, 2))
    a = sh.kernel_cca(views, method=sh.Nystrom(30))
    assert (a.m, a.dropped) == (8999, 1)
    for runtime in (two_workers, sh.Runtime(workers=1, memory="420MB")):
        b = sh.kernel_cca(paths, method=sh.Nystrom(30), runtime=runtime)
        assert b.log10_pvalue == pytest.approx(a.log10_pvalue)
        np.testing.assert_allclose(b.heldout_correlations, a.heldout_correlations, atol=1e-9)
        np.testing.assert_allclose(
            b.transform(paths, runtime=runtime), a.transform(views), atol=1e-8
        )


@pytest.mark.parametrize("solver", ["eigen", "least_squares"])
@pytest.mark.parametrize("ridge", ["auto", 0])
@pytest.mark.parametrize("kernel", [None, sh.Linear()])
def test_repeats_and_too_many_components(kernel, ridge, solver):
    x, y = related(6)
    x, y = np.tile(np.c_[x, x[:, 0], np.ones(6)], (10, 1)), np.tile(y, (10, 1))
    model = sh.kernel_cca([x, y], 20, kernel, ridge, solver=solver)
    assert len(model.correlations) == (3 if kernel else 5)
    assert "of the 20 components" in str(model)
    assert (np.diff([1, *model.correlations, 0]) <= 1e-12).all()
    assert np.isfinite(model.transform([x, y])).all()


def test_new_data_is_matched_by_name_and_level(tmp_path):
    x, y = related(200)
    x = pd.DataFrame(x, columns=["a", "b", "c"]).assign(land=np.nan)
    x["kind"] = np.where(x.a > 0, "up", "down")
    sh.kernel_cca([x, y]).save(tmp_path / "model")
    model = sh.load(tmp_path / "model")
    scores, up = model.transform(x, 0), x.kind == "up"
    other = x[up][["kind", "c", "b", "a"]].assign(extra=1.0).reset_index(drop=True)
    other.loc[0, "b"], other.loc[1, "kind"] = np.nan, "sideways"
    found = model.transform(other, 0)
    assert np.isnan(found[0]).all()
    assert np.isfinite(found[1]).all() and not np.allclose(found[1], scores[up][1])
    np.testing.assert_allclose(found[2:], scores[up][2:], atol=1e-9)
    for table, message in (
        (x.drop(columns="b"), "no column 'b'"),
        (x.assign(kind=1.0), "held categories"),
        (y, "has 3 columns"),
    ):
        with pytest.raises(sh.InputError, match=message):
            model.transform(table, 0)
    with pytest.raises(sh.InputError, match="list of 2"):
        model.transform(x)


def test_rows_are_matched_by_label():
    x, y = (pd.DataFrame(v, index=[f"r{i}" for i in range(100)]) for v in related(100))
    shuffled = sh.kernel_cca([x, y.sample(frac=1, random_state=0)])
    np.testing.assert_allclose(shuffled.correlations, sh.kernel_cca([x, y]).correlations)


def test_scores_too_large_for_memory_go_to_zarr():
    model = sh.kernel_cca(related(100), kernel=sh.Linear())
    x = related(600_000)[0]
    stored = model.transform(x, 0, runtime=sh.Runtime(workers=1, memory="420MB"))
    assert isinstance(stored, zarr.Array)
    expected = x @ model.coefficients[0]
    np.testing.assert_allclose(np.diff(stored[:], axis=0), np.diff(expected, axis=0), atol=1e-9)


def test_wide_landmarks_stay_on_disk(tmp_path, monkeypatch):
    x, y = related(40, d=1100)
    expected = sh.kernel_cca([x, y[:, :2]]).transform(x, 0)
    monkeypatch.setattr("scalehsic.models.projection._HELD", 1000)
    sh.kernel_cca([x, y[:, :2]]).save(tmp_path / "model")
    assert any(tmp_path.rglob("landmarks.0"))
    np.testing.assert_allclose(sh.load(tmp_path / "model").transform(x, 0), expected, atol=1e-9)


def test_bad_input():
    x, y = related(50)
    for views, options, message in (
        ([x], {}, "two or more"),
        ([x[:3], y[:3]], {}, "At least 10 rows"),
        ([x, y[:40]], {}, "40"),
        ([x, np.ones(50)], {}, "view 2 does not vary"),
        ([x, np.where(y > 1, np.inf, y)], {}, "infinite"),
        ([x, y], {"regularization": -1}, "regularization"),
        ([x, y], {"regularization": [1, 2, 3]}, "one each"),
        ([x, y], {"kernel": sh.Gaussian("multiscale")}, "multiscale"),
    ):
        with pytest.raises(sh.InputError, match=message):
            sh.kernel_cca(views, **options)


def test_coco_against_gram_matrices(tmp_path):
    x, y = related(150)
    found = sh.coco(x, y, FIXED, permutations=99)
    centring = np.eye(150) - 1 / 150
    k, ell = (centring @ gaussian(v, v) @ centring for v in (x, y))
    assert found.statistic == pytest.approx(np.linalg.eigvals(k @ ell).real.max() ** 0.5 / 149)
    assert found.spectrum @ found.spectrum == pytest.approx(
        sh.hsic(x, y, FIXED).statistic, rel=1e-9
    )
    assert found.pvalue == 0.01
    found.save(tmp_path / "coco")
    f, g = sh.load(tmp_path / "coco").transform([x, y])
    assert np.cov(f[:, 0], g[:, 0])[0, 1] == pytest.approx(found.statistic)


def test_coco_on_noise_constants_and_series():
    random = np.random.default_rng(0)
    p = [sh.coco(*random.standard_normal((2, 40, 2)), permutations=49).pvalue for _ in range(60)]
    assert 0.38 < np.mean(p) < 0.62
    flat = sh.coco(np.ones(30), random.random(30))
    assert (flat.statistic, flat.pvalue) == (0, 1)
    walks = random.standard_normal((2, 400)).cumsum(axis=1)
    assert sh.coco(*walks, rows="independent").pvalue < 0.01 < sh.coco(*walks).pvalue
    assert sh.coco(*walks, permutations=99).permutations is None


def test_the_outputs_tell_real_views_from_shuffled_ones():
    rng = np.random.default_rng(0)
    hidden = rng.normal(size=(60, 1))
    x, y = (hidden * (np.arange(40) < 10) + rng.normal(size=(60, 40)) for _ in range(2))
    real, noise = sh.kernel_cca([x, y], 1), sh.kernel_cca([x, rng.permutation(y)], 1)
    assert real.associations.heldout.max() > 0.5 > 0.25 > noise.associations.heldout.max()
    for model, low, high in ((real, 0.7, 0.97), (noise, -0.4, 0.4)):
        dots = model.plot()["variates"].axes[0].collections[0].get_offsets()
        assert len(dots) == 60 and low < np.corrcoef(dots.T)[0, 1] < high


def test_a_fields_patterns_are_maps_and_scores_keep_their_labels(tmp_path):
    rng, days = np.random.default_rng(1), pd.date_range("2020-01-01", periods=150)
    index = pd.DataFrame({"index": rng.normal(size=150)}, days)
    values = index.to_numpy()[..., None] * [2, -2, 0] + rng.normal(size=(150, 2, 3))
    field = xr.DataArray(values, {"time": days, "lon": [0, 10, 20]}, ("time", "lat", "lon"))
    sh.kernel_cca([field, index], 1, "linear").save(tmp_path / "model")
    model = sh.load(tmp_path / "model")
    pattern = model.patterns[0].correlation.sel(component=1).mean("lat")
    assert model.patterns[1] is None and pattern.sel(lon=0) * pattern.sel(lon=10) < -0.7
    assert "patterns1" in model.plot() and model.scores.index[1] == "2020-01-02"
    again = model.transform(index, view=1, labelled=True)
    assert (again.index == days).all()
    np.testing.assert_allclose(again.component1, model.scores["view2.1"], atol=1e-9)
