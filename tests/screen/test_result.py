import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from scipy import stats

import scalehsic as sh
from scalehsic.screening import discoveries, fdr
from tests.screen import dense

SMALL = sh.Runtime(workers=1, memory="20MB")  # many blocks, all kept on disk


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    hidden = rng.normal(size=(80, 3))[:, rng.integers(3, size=150)]
    return (hidden * rng.random(150) * 2 + rng.normal(size=(80, 150))).round(1)


@pytest.fixture(scope="module")
def result(table):
    return sh.screen(table)


@pytest.mark.parametrize("runtime", [None, SMALL])
def test_qvalues_are_scipys_and_pairs_are_the_discoveries(table, runtime):
    result = sh.screen(table, runtime=runtime)
    matrix, upper = result.matrix.compute(), np.triu_indices(150, 1)
    q = stats.false_discovery_control(matrix.pvalue.values[upper])
    np.testing.assert_allclose(matrix.qvalue.values[upper], q, rtol=1e-12)
    for values in matrix.values():
        np.testing.assert_array_equal(values, values.T)
    assert np.isnan([matrix.pvalue.values.diagonal(), matrix.qvalue.values.diagonal()]).all()
    pairs = result.pairs
    assert len(pairs) == result.discoveries == (q <= 0.05).sum() > 500
    assert pairs.equals(pairs.sort_values(["log10_pvalue", "normalized"], ascending=[True, False]))
    for name, values in matrix.items():
        np.testing.assert_array_equal(
            pairs[name], values.values[pairs.a.map(int), pairs.b.map(int)]
        )


def test_rounding_a_pvalue_is_slight_and_upwards():
    log_p = -np.geomspace(1e-6, 1e9, 10_000)
    error = (fdr.log_pvalues(fdr.to_bins(log_p)) - log_p) / (1 - log_p)
    assert -1e-7 < error.min() < error.max() < 7e-5


def test_a_pvalue_is_never_zero():
    x = np.random.default_rng(1).normal(size=5000)
    pair = sh.screen(np.c_[x, x]).pairs.iloc[0]
    assert 0 < pair.pvalue <= pair.qvalue < 1e-300
    assert pair.log10_pvalue < -500


@pytest.mark.parametrize("chunks", [(1, 150), (80, 1), (7, 11)])
def test_chunks_change_nothing(table, result, chunks, tmp_path):
    zarr.create_array(tmp_path / "x.zarr", data=table, chunks=chunks)
    xr.testing.assert_identical(sh.screen(tmp_path / "x.zarr").matrix, result.matrix)


def test_memory_changes_nothing_but_rounding(table, result, tmp_path):
    zarr.create_array(tmp_path / "x.zarr", data=table, chunks=(8, 150))
    found = sh.screen(tmp_path / "x.zarr", runtime=sh.Runtime(workers=1, memory="4MB"))
    xr.testing.assert_allclose(found.matrix.compute(), result.matrix, rtol=3e-3, atol=1e-7)


def test_workers_change_nothing(table, result, two_workers):
    there = sh.screen(table, runtime=two_workers)
    xr.testing.assert_equal(there.matrix.compute(), result.matrix)
    pd.testing.assert_frame_equal(there.pairs, result.pairs)


@pytest.mark.parametrize("top", [None, 7, 450])
def test_top_and_keep_across_bands(table, result, top, monkeypatch):
    monkeypatch.setattr(discoveries, "_capacity", lambda budget: 200)
    found = sh.screen(table, keep="pairs", top=top)
    assert found.matrix is None
    assert found.discoveries == result.discoveries
    pd.testing.assert_frame_equal(found.pairs, result.pairs[:top])


def test_features_account_for_every_column():
    frame = pd.DataFrame(dense.related(0, 1500)[:, :2], columns=["u", "v"])
    frame["constant"], frame["one level"], frame["empty"] = 3.0, "a", np.nan
    frame["three"] = frame.u[:3]
    frame["early"], frame["late"] = frame.u[:700], frame.u[696:]
    frame["id"] = pd.Categorical(np.arange(1500) % 1400)
    result = sh.screen(frame)
    why = result.features.left_out
    assert list(why[:8]) == ["", "", "constant", "constant", "empty", "fewer than 6 values", "", ""]
    assert "identifier" in why["id"]
    assert result.tests == 5
    short, flat = (result.matrix.sel(a=a, b=b) for a, b in (("early", "late"), ("u", "constant")))
    assert short.n == 4
    assert np.isnan(short.pvalue)
    assert flat.statistic == flat.normalized == 0
    alone = sh.screen(frame[["u", "v"]]).matrix.pvalue[0, 1]
    assert result.matrix.pvalue[0, 1] == pytest.approx(float(alone), rel=0.05)


def test_nothing_to_test_is_a_result(tmp_path):
    result = sh.screen(np.ones((10, 3)), out=tmp_path / "out")
    assert (result.tests, len(result.pairs), len(result.top_pairs())) == (0, 0, 0)
    assert "3 constant" in str(result)


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (np.eye(3), {}, "at least 6 rows"),
        (np.empty((0, 3)), {}, "rows"),
        (np.arange(9.0), {}, "no pairs"),
        (np.eye(9), {"kernel": sh.Gaussian(1.5)}, "scale="),
        (np.eye(9), {"kernel": {"nope": sh.Linear()}}, "'nope'"),
        (np.eye(9), {"within": np.arange(9)}, "labels that repeat"),
        (np.where(np.eye(9, k=7), np.inf, 0), {}, "column '7' is infinite in row 0"),
    ],
)
def test_bad_input(x, options, message):
    with pytest.raises(sh.InputError, match=message):
        sh.screen(x, **options)


def test_out_keeps_awkward_names_as_text(tmp_path):
    names = ["p44/42", "=1+1", "<b>x</b>", "0", "größe", "größe"]
    result = sh.screen(pd.DataFrame(dense.related(1), columns=names), out=tmp_path / "out")
    labels = xr.open_zarr(tmp_path / "out/matrix.zarr").a.values.tolist()
    assert labels[:5] == names[:5]
    assert len(set(labels)) == 6
    written = pd.read_csv(tmp_path / "out/pairs.csv", dtype={"a": str, "b": str})
    assert "'=1+1" in {*written.a, *written.b}
    np.testing.assert_allclose(written.qvalue, result.pairs.qvalue)
    assert "<b>x</b>" not in (tmp_path / "out/report.html").read_text()


@pytest.mark.parametrize("runtime", [None, SMALL])
def test_save_and_load(table, runtime, tmp_path):
    result = sh.screen(table, runtime=runtime)
    result.save(tmp_path / "saved")
    again = sh.load(tmp_path / "saved")
    pd.testing.assert_frame_equal(again.pairs, result.pairs)
    pd.testing.assert_frame_equal(again.features, result.features)
    xr.testing.assert_equal(again.matrix.compute(), result.matrix.compute())
    assert str(again) == str(result)


def test_a_field_against_an_index_is_a_map(tmp_path):
    rng = np.random.default_rng(2)
    index, values = rng.normal(size=100), rng.normal(size=(100, 3, 4))
    values[:, 1, 2] += 3 * index
    values[:, 0, 0] = np.nan
    coords = {"lat": [10.0, 20, 30], "lon": [0.0, 5, 10, 15]}
    field = xr.DataArray(values, dims=("time", "lat", "lon"), coords=coords)
    for out in (None, tmp_path / "out"):
        found = sh.screen(field, index, out=out).map
        assert (found.qvalue < 1e-6).sum() == (found.qvalue.sel(lat=20, lon=10) < 1e-6) == 1
        assert np.isnan(found.pvalue.sel(lat=10, lon=0))
