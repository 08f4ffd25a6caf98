import anndata
import networkx as nx
import numpy as np
import pandas as pd
import pytest

import scalehsic as sh


@pytest.fixture(scope="module")
def table():
    """Groups of 12, 9 and 6 columns that each follow a hidden number, and 5 of noise."""
    rng, group = np.random.default_rng(0), np.repeat([0, 1, 2, 3], [12, 9, 6, 5])
    hidden = (rng.normal(size=(400, 4)) * [1, 1, 1, 0])[:, group]
    shaped = np.choose(np.arange(32) % 3, [hidden, -hidden, hidden**2])
    names = [f"{'pqrn'[g]}{j}" for j, g in enumerate(group)]
    return pd.DataFrame(shaped + 0.5 * rng.normal(size=(400, 32)), columns=names)


@pytest.fixture(scope="module")
def result(table):
    return sh.screen(table, fdr=1e-3)


def test_modules_are_the_planted_groups_in_any_order_of_columns(table, result):
    modules = result.modules()
    assert modules.to_dict() == {name: "pqr".index(name[0]) for name in table if name[0] != "n"}
    assert sh.screen(table.iloc[:, ::-1], fdr=1e-3).modules().to_dict() == modules.to_dict()


def test_hubs_and_exports_count_each_features_pairs(result, tmp_path):
    ends = pd.concat([result.pairs.set_index(side).normalized for side in "ab"]).groupby(level=0)
    hubs = result.hubs(None)
    assert hubs.degree.to_dict() == ends.size().to_dict() and hubs.degree.is_monotonic_decreasing
    assert hubs.strength.to_dict() == pytest.approx(ends.sum().to_dict())
    result.to_graphml(tmp_path / "g.graphml")
    for graph in (result.to_networkx(), nx.read_graphml(tmp_path / "g.graphml")):
        assert dict(graph.nodes(data="module")) == result.modules().to_dict()
        assert dict(graph.nodes(data="degree")) == dict(graph.degree)


def test_an_anndata_is_annotated_by_name(table, result, tmp_path):
    data = anndata.AnnData(table.iloc[:, ::-1].assign(new=0.0).drop(columns="p0").rename(index=str))
    result.annotate(data)
    data.write_h5ad(tmp_path / "a.h5ad")
    assert data.var.module["q12"] == "1" and data.var.module[["n31", "new"]].isna().all()
    assert data.var.degree[["p1", "new"]].tolist() == [result.hubs(None).degree["p1"], 0]
    pair = result.pairs.query("a != 'p0'").iloc[0]
    a, b = data.var_names.get_indexer([pair.a, pair.b])
    assert (
        data.varp["dependence"][a, b]
        == data.varp["dependence"][b, a]
        == pytest.approx(pair.normalized)
    )
    with pytest.raises(sh.InputError, match="none of the tested features"):
        result.annotate(anndata.AnnData(np.zeros((3, 2))))


def test_blood_cells_programmes(shared):
    data = anndata.read_h5ad(shared / "pbmc68k_counts.h5ad")
    modules = sh.screen(data).modules()
    markers = ["CD79A", "CD79B", "MS4A1"], ["NKG7", "GNLY", "GZMB"], ["FCN1", "LST1", "AIF1"]
    found = [set(modules[genes]) for genes in markers]
    assert all(len(each) == 1 for each in found) and len(set.union(*found)) == 3
    inside_types = sh.screen(data, given="bulk_labels").modules()
    assert inside_types[["HLA-DRA", "HLA-DRB1", "HLA-DPA1", "HLA-DPB1", "CD74"]].nunique() == 1
