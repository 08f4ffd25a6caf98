import anndata
import numpy as np
import pytest
from scipy import sparse

import scalehsic as sh
from benchmarks import conditional_tables
from benchmarks.conditional_tables import normalised


def cells(seed=0, m=1000, p=300):
    """Counts in which only genes 0 and 1 share more than depth."""
    rng = np.random.default_rng(seed)
    means = np.exp(rng.normal(0, 0.5, (m, 1)) + rng.normal(-0.5, 1, p))
    means[:, :2] = means.mean(axis=1, keepdims=True) * rng.gamma(1, 2, (m, 1))
    counts = rng.poisson(means)
    return counts, counts.sum(axis=1, keepdims=True)


def as_anndata(values, **obs):
    return anndata.AnnData(sparse.csr_matrix(values.astype("f4")), obs or None)


def assert_only_the_true_pair(result):
    assert result.given[0] == "depth"
    assert result.pairs[["a", "b"]].values[0].tolist() == ["0", "1"] and result.discoveries <= 2


FORMS = {
    "counts": lambda c, t: c,
    "log counts": lambda c, t: np.log1p(c),
    "per million": lambda c, t: 1e6 * c / t,
    "log1p": normalised,
    "log2, to the median": lambda c, t: np.log2(1 + np.median(t) * c / t),
    "rounded": lambda c, t: normalised(c, t).round(3),
    "genes dropped since": lambda c, t: normalised(c, t)[:, :150],
}


@pytest.mark.parametrize("form", FORMS)
def test_depth_makes_no_network(form):
    assert_only_the_true_pair(sh.screen(as_anndata(FORMS[form](*cells()))))


def test_none_turns_it_off_and_other_tables_must_ask():
    counts, _ = cells(p=60)
    assert sh.screen(as_anndata(counts), given=None).discoveries > 500
    assert sh.screen(counts).discoveries > 500
    assert_only_the_true_pair(sh.screen(counts, given="depth"))
    with pytest.raises(sh.InputError, match="does not show its sequencing depth"):
        sh.screen(counts - 0.5, given="depth")


def test_scaled_values_need_a_recorded_total():
    counts, totals = cells()
    values = normalised(counts, totals)
    values = (values - values.mean(0)) / values.std(0)
    result = sh.screen(anndata.AnnData(values, {"total_counts": totals[:, 0]}))
    assert_only_the_true_pair(result)
    assert "'total_counts'" in str(result)
    unknown = sh.screen(anndata.AnnData(values[:, :20]))
    assert unknown.given == [] and "depth is not conditioned on" in str(unknown)


@pytest.mark.parametrize("genes", [30, 100])
def test_the_sum_of_a_small_panel_makes_no_dependence(genes):
    rng, make = np.random.default_rng(genes), conditional_tables.panels(genes)
    assert sum(sh.screen(make(rng, 3000, 0)[0]).discoveries for _ in range(3)) <= 1
    assert_only_the_true_pair(sh.screen(as_anndata(cells(p=genes)[0])))


def test_picked_genes_keep_the_depth_of_all():
    counts, _ = cells()
    data, abundant = as_anndata(counts), counts.sum(axis=0).argsort()[-2:]
    x, y, z = (sh.open_data(data, columns=[str(gene)]) for gene in (0, *abundant))
    assert sh.independence_test(y, z, given=None).pvalue < 1e-3 < sh.independence_test(y, z).pvalue
    assert sh.independence_test(x, y).given == sh.select_features(data, x, 2).given == ["depth"]


def test_obs_and_depth_survive_a_copy_and_workers(tmp_path, monkeypatch):
    counts, _ = cells(p=40)
    data = as_anndata(counts, batch=np.array(["a", "b"])[np.arange(1000) % 2])
    data.obsm["X_pca"] = counts[:, :12].astype(float)
    data.write_h5ad(tmp_path / "cells.h5ad")
    expected = sh.screen(data, given="batch")
    assert expected.given == ["depth", "batch"]
    assert sh.screen(sh.open_data(data, "X_pca")).given == []
    monkeypatch.setattr("scalehsic.data.deferred.SMALL", 100)  # so that the file is copied
    sh.ingest(tmp_path / "cells.h5ad", out=tmp_path / "stored")
    for path in ("cells.h5ad", "stored"):
        found = sh.screen(
            tmp_path / path, given="batch", runtime=sh.Runtime(workdir=tmp_path / "w")
        )
        np.testing.assert_allclose(found.matrix.pvalue, expected.matrix.pvalue, rtol=1e-3)
