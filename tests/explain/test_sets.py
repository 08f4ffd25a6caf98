import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import scalehsic as sh
from benchmarks import spatial
from benchmarks.independent_tables import with_holes
from scalehsic.cli import main


@pytest.fixture(scope="module")
def table():
    """The trait follows g0 + g1 + g2 a little, and the product of g4 and g5."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(500, 12))).add_prefix("g")
    return frame.assign(
        trait=0.3 * frame.iloc[:, :3].sum(axis=1) + frame.g4 * frame.g5 + rng.normal(size=500)
    )


SETS = {"sum": ["g0", "g1", "g2", "g3"], "product": ["g4", "g5"], "idle": ["g6", "g7", "g8", "g9"]}


@pytest.mark.parametrize("shuffle", [False, True])
def test_gradients_spots_stripes_and_checkerboards_are_found(shuffle):
    result = spatial.screen(*spatial.tissue(np.random.default_rng(0), 200, shuffle))
    found = result.pairs.a.astype(int)
    assert set(range(50)) <= set(found) and (found >= 50).sum() <= 6


@pytest.mark.parametrize("missing", [0, 0.05])
def test_each_set_stands_in_place_of_its_columns(table, missing):
    holed = pd.DataFrame(
        with_holes(np.random.default_rng(1), table, missing), columns=table.columns
    )
    result = sh.screen(holed, sets=SETS, fdr=1e-3)
    assert list(result.features.index) == ["g10", "g11", "trait", *SETS]
    assert sorted(result.pairs.b) == ["product", "sum"] and set(result.pairs.a) == {"trait"}
    pair = result.pairs.set_index("b").loc["sum"]
    assert (pair.kind, pair.n) == ("monotone", len(holed[[*SETS["sum"], "trait"]].dropna()))


@pytest.mark.parametrize("kernel", [None, sh.Gaussian(scale="rank")])
def test_a_set_has_the_statistic_of_its_columns_together(table, kernel):
    found = sh.screen(table.drop(columns="trait"), table.trait, kernel, sets=SETS).matrix.isel(b=0)
    for name, columns in SETS.items():
        alone = sh.independence_test(
            table[columns], table.trait, sh.Gaussian(scale="rank"), sh.Cholesky(1e-8)
        )
        assert found.normalized.sel(a=name) == pytest.approx(alone.normalized, abs=2e-3)
        assert found.statistic.sel(a=name) == pytest.approx(alone.statistic, rel=0.02)
        if kernel:
            assert np.log10(found.pvalue.sel(a=name)) == pytest.approx(
                alone.log10_pvalue, 0.03, 0.03
            )


@pytest.mark.parametrize("width", [2, 6])
@pytest.mark.parametrize("conditioned", [False, True])
def test_sets_are_calibrated(width, conditioned):
    rng = np.random.default_rng(2)
    z = rng.normal(size=(500, 1)) * conditioned
    x, y = rng.poisson(np.exp(0.5 * z - 1), (500, 1500)), z + rng.normal(size=(500, 8 * width))
    sets = {f"s{k}": [f"y{j}" for j in range(k, 8 * width, 8)] for k in range(8)}
    p = sh.screen(
        x, pd.DataFrame(y).add_prefix("y"), sets=sets, given=z if conditioned else None
    ).matrix.pvalue
    assert 0.5 < (p < 0.01).mean() / 0.01 < 1.4 and (p < 1e-4).sum() <= 6


def test_memory_and_a_store_change_nothing(table, tmp_path):
    small = sh.Runtime(memory="40MB", workdir=tmp_path)
    found, expected = (sh.screen(table, sets=SETS, runtime=r).matrix for r in (small, None))
    np.testing.assert_allclose(np.log(found.pvalue), np.log(expected.pvalue), 1e-3, 1e-3)


def test_sets_that_share_a_column_are_not_tested_against_each_other(table):
    sets = {"one": ["g0", "g1"], "two": ["g1", "g2"], "alone": ["g2"]}
    result = sh.screen(table[["g0", "g1", "g2"]], sets=sets)
    assert (result.tests, result.discoveries) == (1, 0)


@pytest.mark.parametrize(
    ("sets", "message"),
    [
        ({"s": ["g0", "g99"]}, "set 's' cannot be made: x has no column 'g99'"),
        ({"s": []}, "set 's' names no columns"),
        ({}, "sets is empty"),
        ({"trait": ["g0", "g1"]}, "has the name of a column"),
        (["g0", "g1"], "sets must be a mapping"),
    ],
)
def test_mistakes(table, sets, message):
    with pytest.raises(sh.InputError, match=message):
        sh.screen(table, sets=sets)


def test_the_command_line(table, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table.to_csv("t.csv", index=False)
    (tmp_path / "p.gmt").write_text("product\ta description\tg4\tg5\n")
    (tmp_path / "p.yaml").write_text("product: [g4, g5]\n")
    for sets in ("product=g4,g5", "p.gmt", "p.yaml"):
        printed = CliRunner().invoke(main, ["screen", "t.csv", "--sets", sets]).stdout
        assert "trait product curved" in " ".join(printed.split())
