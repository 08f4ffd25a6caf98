import numpy as np
import pandas as pd
import pytest
import xarray as xr
from click.testing import CliRunner
from scipy import stats

import scalehsic as sh
from benchmarks.independent_tables import autoregressive
from scalehsic.cli import main


def leader_and_follower(rng, m, n=1, shape=lambda x: x):
    """n pairs of series, in which y follows x by three rows."""
    x = autoregressive(rng, 0.8, m + 3, n)
    return x[3:], shape(x[:-3]) + rng.normal(size=(m, n))


@pytest.mark.parametrize("shape", [lambda x: x, np.square], ids=["line", "square"])
def test_the_true_lag_is_the_best(shape):
    x, y = leader_and_follower(np.random.default_rng(0), 300, 40, shape)
    pairs = sh.screen(x, y, lags=range(-6, 7)).pairs
    best = pairs[pairs.a == pairs.b].groupby("a").lag.first()
    assert len(best) == 40 and (best == 3).mean() >= 0.95


@pytest.mark.parametrize("width", [100, 20], ids=["shifted", "slid"])
def test_one_false_discovery_rate_covers_all_lags(width):
    table = autoregressive(np.random.default_rng(1), 0.8, 240, width + 10_000 // width)
    x, y = np.split(table, [width], axis=1)
    result = sh.screen(x, y, lags="-12:12")
    p = result.matrix.pvalue.values.ravel()
    assert result.tests == 250_000 and all(
        0.4 < (p < a).mean() / a < 1.5 for a in (1e-2, 1e-3, 1e-4)
    )
    np.testing.assert_allclose(
        result.matrix.qvalue.values.ravel(), stats.false_discovery_control(p)
    )


def test_a_lag_is_the_screen_of_the_shifted_tables():
    x, y = leader_and_follower(np.random.default_rng(2), 200, 65)
    matrix = sh.screen(x, y, lags=[-2, 3]).matrix
    for lag, expected in ((3, sh.screen(x[:-3], y[3:])), (-2, sh.screen(x[2:], y[:-2]))):
        np.testing.assert_allclose(matrix.pvalue.sel(lag=lag), expected.matrix.pvalue, rtol=1e-3)


@pytest.mark.parametrize("widths", [(2, 4), (4, 2)])
def test_a_narrow_table_that_slides_pairs_the_same_rows(widths):
    tables = leader_and_follower(np.random.default_rng(2), 400, 4)
    x, y = (table[:, :width] for table, width in zip(tables, widths, strict=True))
    result = sh.screen(x, y, lags=[-2, 3])
    assert (result.features.n == 400).all() and not result.remarks
    for lag, shifted in ((3, (x[:-3], y[3:])), (-2, (x[2:], y[:-2]))):
        found, expected = result.matrix.sel(lag=lag), sh.screen(*shifted).matrix
        assert (found.n == 400 - abs(lag)).all()
        np.testing.assert_allclose(found.spearman, expected.spearman, atol=1e-3)
        np.testing.assert_allclose(found.normalized, expected.normalized, atol=3e-3)
        np.testing.assert_allclose(
            found.pvalue.pipe(np.log10), expected.pvalue.pipe(np.log10), 0.1, 0.5
        )


def test_in_one_table_a_leads_b(tmp_path):
    x, y = leader_and_follower(np.random.default_rng(3), 300)
    result = sh.screen(
        pd.DataFrame({"late": y[:, 0], "early": x[:, 0]}), lags=range(-4, 5), out=tmp_path / "s"
    )
    assert result.pairs.loc[0, ["a", "b", "lag"]].tolist() == ["early", "late", 3]
    assert (result.lags, result.tests) == ([0, 1, 2, 3, 4], 9)
    assert result.matrix.pvalue.sel(a="early", b="late").idxmin("lag") == 3
    assert result.to_networkx().edges["early", "late"]["lag"] == 3


def test_gaps_in_dated_rows_are_respected():
    rng = np.random.default_rng(4)
    table = pd.DataFrame(
        np.hstack(leader_and_follower(rng, 600)), pd.date_range("2001", periods=600)
    )
    kept = table.sample(frac=0.7, random_state=0)
    best = sh.screen(kept[[0]], kept[[1]], lags=range(6)).pairs.iloc[0]
    assert (best.lag, best.n) == (3, kept.index.shift(3, "D").isin(kept.index).sum())


def test_a_lag_never_crosses_from_one_unit_to_the_next():
    rng = np.random.default_rng(5)
    x, y = rng.normal(size=(2, 200, 5))
    y[1:, 0] = x[:-1, -1]  # the next unit starts where this one ended
    unit = np.repeat(np.arange(200), 5)
    assert sh.screen(x.ravel(), y.ravel(), lags=[1], rows="series").discoveries == 1
    assert sh.screen(x.ravel(), y.ravel(), lags=[1], units=unit).discoveries == 0
    y[:, 1:] += x[:, :-1]  # and with the units' rows interleaved
    found = sh.screen(x.T.ravel(), y.T.ravel(), lags=[0, 1, 2], units=np.tile(np.arange(200), 5))
    assert found.pairs.loc[0, ["lag", "n"]].tolist() == [1, 800]


def test_a_map_of_the_best_lag():
    rng = np.random.default_rng(6)
    index = autoregressive(rng, 0.7, 203, 1)[:, 0]
    values = np.stack([index[3 - k : 203 - k] for k in range(4)], axis=1)[:, None]
    field = xr.DataArray(values + rng.normal(size=(200, 3, 4)), dims=("time", "lat", "lon"))
    result = sh.screen(index[3:], field, lags=range(5))
    assert result.map.best_lag.values.tolist() == [[0, 1, 2, 3]] * 3
    assert result.map.spearman.dims == ("lag", "lat", "lon")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lags": [100], "rows": "series"}, "lag 100 is beyond the record"),
        ({"lags": [10**18]}, "beyond the record"),
        ({"lags": [4], "units": np.arange(100) // 4}, "in a unit"),
        ({"lags": [1], "rows": "independent"}, "in order of time"),
        ({"lags": [1, 2]}, "Nothing shows that the rows"),
        ({"lags": [0.5]}, "whole numbers"),
        ({"lags": []}, "must list 1 to"),
    ],
)
def test_mistakes(options, message):
    with pytest.raises(sh.InputError, match=message):
        sh.screen(np.random.default_rng(7).normal(size=(100, 3)), **options)


def test_the_command_line(tmp_path):
    table = np.hstack(leader_and_follower(np.random.default_rng(8), 200))
    pd.DataFrame(table, columns=["rain", "river"]).to_csv(tmp_path / "t.csv", index=False)
    for lags in ("0:5", "1,3", "3", "-3"):
        printed = CliRunner().invoke(main, ["screen", str(tmp_path / "t.csv"), "--lags", lags])
        assert "rain river 3" in " ".join(printed.stdout.split())
