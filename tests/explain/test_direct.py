import networkx as nx
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import scalehsic as sh
from benchmarks import direct
from benchmarks.independent_tables import autoregressive
from scalehsic.cli import main


@pytest.fixture(scope="module")
def diamond():
    """a drives b and c, which together drive d."""
    a, *noise = np.random.default_rng(0).normal(size=(5, 1500))
    b, c = 2 * np.tanh(a) + noise[0], a**2 + noise[1]
    return pd.DataFrame({"a": a, "b": b, "c": c, "d": b + c + noise[2], "idle": noise[3]})


def links(result):
    return {frozenset(pair) for pair in zip(result.pairs.a, result.pairs.b, strict=True)}


def test_indirect_pairs_are_dropped_with_what_explains_them(diamond):
    result = sh.direct_links(diamond)
    assert links(result) == set(map(frozenset, ["ab", "ac", "bd", "cd"]))
    explained = {p.a + p.b: p.explained_by for p in result.indirect.itertuples()}
    assert explained == {"bc": ["a"], "ad": ["b", "c"]}
    assert frozenset("ad") in links(sh.direct_links(diamond, max_size=1))


def test_random_graphs_are_recovered_in_any_order_of_columns():
    table, edges = direct.graph(np.random.default_rng(0), 2000, 20)
    assert direct.f1(direct.ours(table), edges) >= 0.9
    frame = pd.DataFrame(table).add_prefix("v")
    one, other = (
        sh.direct_links(frame),
        sh.direct_links(frame.sample(frac=1, axis=1, random_state=1)),
    )
    assert links(one) == links(other)
    sets = [
        {frozenset([p.a, p.b]): {*p.explained_by} for p in r.indirect.itertuples()}
        for r in (one, other)
    ]
    assert sets[0] == sets[1]


def test_covariates_gaps_categories_and_series(diamond):
    rng = np.random.default_rng(1)
    assert links(sh.direct_links(diamond, given="a")) == {frozenset("bd"), frozenset("cd")}
    kind = rng.integers(3, size=900)
    table = pd.DataFrame(kind[:, None] % 2 + rng.normal(size=(900, 2)), columns=["u", "v"])
    table = table.mask(rng.random(table.shape) < 0.1).assign(k=np.array(list("pqr"))[kind])
    assert links(sh.direct_links(table)) == {frozenset("uk"), frozenset("vk")}
    chain = pd.DataFrame(autoregressive(rng, 0.8, 600, 3).cumsum(axis=1), columns=list("xyz"))
    assert links(sh.direct_links(chain)) == {frozenset("xy"), frozenset("yz")}


def test_a_copy_of_a_column_erases_no_link(diamond):
    found = links(sh.direct_links(diamond[["a", "b"]].assign(z=2 * diamond.a)))
    assert found == set(map(frozenset, ["ab", "az", "bz"]))


def test_independent_columns_have_no_links(tmp_path):
    result = sh.direct_links(np.random.default_rng(2).normal(size=(200, 4)))
    result.save(tmp_path / "out")
    loaded = sh.load(tmp_path / "out")
    assert loaded.pairs.empty and loaded.indirect.empty and loaded.modules().empty


def test_a_search_of_days_says_so_before_it_starts(diamond, monkeypatch):
    monkeypatch.setattr("scalehsic.links.search._TEST_SECONDS", 1e5)
    with pytest.raises(sh.InputError, match=r"6 pairs are dependent.* could take 6.9 days"):
        sh.direct_links(diamond, runtime=sh.Runtime(workers=1))


def test_the_command_line_a_workflow_and_exports(diamond, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    diamond.to_csv("t.csv", index=False)
    printed = CliRunner().invoke(main, ["direct", "t.csv", "--out", "out"]).stdout
    assert printed.startswith("4 of 6 dependent pairs are direct links")
    (tmp_path / "w.yaml").write_text(
        "version: 1\ninputs: {t: t.csv}\nsteps: {d: {task: direct_links, x: t}}"
    )
    sh.run_workflow("w.yaml")
    result = sh.load("out")
    pd.testing.assert_frame_equal(result.pairs, sh.load("results/d").pairs)
    assert "b, c" in set(pd.read_csv("out/indirect.csv").explained_by)
    result.to_graphml("g.graphml")
    result.to_parquet("p.parquet")
    assert (
        nx.read_graphml("g.graphml").nodes["a"]["degree"] == 2
        and len(pd.read_parquet("p.parquet")) == 4
    )
