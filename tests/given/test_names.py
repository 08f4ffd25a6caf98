"""How given, within and units are spelled, in Python, on the command line and in a workflow."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import scalehsic as sh
from scalehsic.cli import main


@pytest.fixture(scope="module")
def table():
    """Age drives a and b, and a drives c."""
    rng = np.random.default_rng(0)
    age, noise = rng.normal(size=400), rng.normal(size=(3, 400))
    frame = pd.DataFrame({"a": 2 * age + noise[0], "b": age**2 + noise[1], "age": age})
    return frame.assign(c=frame.a + noise[2], site=rng.choice(["north", "south"], 400))


def found(result):
    return sorted(map(tuple, result.pairs[["a", "b"]].values))


def test_named_columns_leave_the_screen_and_equal_the_data(table):
    named = sh.screen(table, given=["age", "site"], fdr=1e-3)
    apart = sh.screen(table[["a", "b", "c"]], given=[table.age, table.site], fdr=1e-3)
    assert named.given == apart.given == ["age", "site"]
    assert found(named) == [("a", "c")] and list(named.features.index) == ["a", "b", "c"]
    np.testing.assert_array_equal(named.matrix.pvalue, apart.matrix.pvalue)
    assert "given age and site" in str(named)


def test_a_list_of_labels_is_data_even_if_they_are_column_names(table):
    labels = np.where(table.site == "north", "a", "b").tolist()
    assert sh.screen(table, within=labels).groups == 2


def test_a_name_reaches_columns_that_were_not_picked_and_the_index(table):
    x = sh.open_data(table, columns="a")
    assert sh.independence_test(x, table.b, given="age").pvalue > 0.01
    visits = table[["a", "b"]].set_index(pd.Index([f"p{i % 40}" for i in range(400)], name="who"))
    assert sh.screen(visits, units="who").units == 40


def test_a_column_comes_before_a_folder_of_its_name(table, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "site").mkdir()
    assert sh.screen(table, within="site").groups == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"given": "agee"}, "no column 'agee'. Did you mean.*age"),
        ({"given": "gone.csv"}, "gone.csv does not exist"),
        ({"given": ["a", "b", "c", "age", "site"]}, "nothing of it is left"),
        ({"within": "age"}, "For a continuous variable, use given"),
        ({"units": np.zeros(400)}, "single unit"),
        ({"given": np.random.default_rng(0).normal(size=(400, 80))}, "cannot bear 80 covariates"),
    ],
)
def test_mistakes_are_named(table, options, message):
    with pytest.raises(sh.InputError, match=message):
        sh.screen(table, **options)


def test_a_covariate_that_determines_a_variable(table):
    with pytest.raises(sh.InputError, match="determined by age"):
        sh.independence_test(np.exp(table.age), table.b, given=table.age)
    result = sh.screen(table.assign(months=12 * table.age), given="age")
    assert result.features.left_out["months"] == "determined by the covariates"


def test_the_command_line_and_a_workflow(table, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table.to_csv("t.csv", index=False)
    table[["age"]].to_csv("ages.csv", index=False)
    expected = sh.screen(table, given=["age", "site"]).pairs.log10_pvalue[0]
    for words in ("t.csv --given age,site", "t.csv --drop age --given site --given ages.csv"):
        printed = CliRunner().invoke(main, ["screen", *words.split(), "--json"]).stdout
        assert json.loads(printed)["top_pairs"][0]["log10_pvalue"] == pytest.approx(expected, 1e-3)

    def run(given):
        (tmp_path / "w.yaml").write_text(
            "version: 1\ninputs: {t: t.csv}\n"
            f"steps:\n  s: {{task: screen, x: 't:a,b,c', given: {given}}}\n"
        )
        sh.run_workflow("w.yaml")
        return sh.load("results/s").given

    # Each is a new step, though nothing else differs.
    assert [run(g) for g in ("[age, site]", "age", "'t:site'", "null")] == [
        ["age", "site"], ["age"], ["site"], []
    ]  # fmt: skip
