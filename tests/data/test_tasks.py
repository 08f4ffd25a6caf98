"""simulate, ingest and inspect."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import scalehsic as sh
from scalehsic.data import batches, deferred, saved
from scalehsic.tables import simulation


def test_simulated_values_depend_on_the_seed_alone(monkeypatch, two_workers):
    monkeypatch.setattr(saved, "CHUNK", 1000)
    first = sh.simulate(150, 35, planted=17, runtime=sh.Runtime(workers=1)).data.read()
    monkeypatch.setattr(simulation, "_TILES_A_TASK", 2)
    again = sh.simulate(150, 35, planted=17, runtime=sh.Runtime(memory="600MB")).data.read()
    np.testing.assert_array_equal(first, again)
    monkeypatch.setattr(simulation, "_TILES_A_TASK", 32)  # as the workers have it
    tall = [sh.simulate(2500, 35, runtime=runtime).data.read() for runtime in (None, two_workers)]
    np.testing.assert_array_equal(*tall)
    assert np.isfinite(first).all()
    assert not np.isclose(first, sh.simulate(150, 35, planted=17, seed=1).data.read()).all(0).any()


@pytest.mark.filterwarnings("ignore:Object at result.json")
def test_planted_pairs_are_dependent_and_only_the_linear_ones_correlate(tmp_path):
    result = sh.simulate(5000, 14, planted=6, out=tmp_path / "t.zarr")
    table = xr.open_zarr(tmp_path / "t.zarr", consolidated=False)["values"].to_pandas()
    np.testing.assert_array_equal(table, sh.open_data(tmp_path / "t.zarr").read())

    def information(a, b):
        counts = pd.crosstab(pd.qcut(table[a], 8), pd.qcut(table[b], 8)).to_numpy() / len(table)
        return (counts * np.log(np.maximum(counts * 64, 1e-9))).sum()

    for a, b, relation in result.planted.itertuples(index=False):
        assert information(a, b) > 0.05
        assert (abs(table[a].corr(table[b])) > 0.1) == (relation == "linear")
    assert information("x12", "x13") < 0.01
    with pytest.raises(sh.InputError, match="need 12 columns"):
        sh.simulate(10, 11, planted=6)


@pytest.mark.parametrize("small", [0, 1000])
@pytest.mark.parametrize("options", [{}, {"drop": "v"}])
def test_ingest_keeps_names_labels_and_levels(small, options, tmp_path, monkeypatch):
    monkeypatch.setattr(deferred, "SMALL", small)
    (tmp_path / "t.csv").write_text("day,v,=1+1\n2001-01-01,1.5,b\n2001-01-02,,a\n2001-01-03,2,b\n")
    original = sh.open_data(tmp_path / "t.csv", **options)
    result = sh.ingest(original, tmp_path / "t.zarr")
    result.save(tmp_path / "copy")
    for data in (result.data, sh.open_data(tmp_path / "t.zarr"), sh.load(tmp_path / "copy").data):
        np.testing.assert_array_equal(data.read(), original.read())
        assert (data.columns[-1], data.levels(-1)) == ("=1+1", ["a", "b"])
        assert (data.row_labels[2], data.timed) == ("2001-01-03", True)


@pytest.mark.parametrize("task", [sh.ingest, sh.screen])
def test_a_job_copies_its_input_once(task, tmp_path, monkeypatch):
    monkeypatch.setattr(deferred, "SMALL", 0)
    copies, stored = [], batches._stored
    monkeypatch.setattr(batches, "_stored", lambda *args: copies.append(1) or stored(*args))
    (tmp_path / "t.csv").write_text("a,b\n" + "".join(f"{i % 7},{i % 5}\n" for i in range(20)))
    task(tmp_path / "t.csv", out=tmp_path / "out", runtime=sh.Runtime(workdir=tmp_path / "work"))
    assert len(copies) == 1


def test_a_failed_ingest_loses_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(deferred, "SMALL", 0)
    path, out = tmp_path / "t.csv", tmp_path / "t.zarr"
    path.write_text("a,b\n1,2\n3,4\n")
    sh.ingest(path, out)
    for source, target in ((path, path), (path, tmp_path), (out, out)):
        with pytest.raises(sh.InputError, match="overlaps the input"):
            sh.ingest(source, target)
    path.write_text("a,b\n5,6\n7,oops\n")
    with pytest.raises(sh.InputError, match="line 3"):
        sh.ingest(path, out)
    assert sh.open_data(out).read().tolist() == [[1, 2], [3, 4]]


def test_inspect_counts_what_will_be_read(tmp_path):
    (tmp_path / "t.csv").write_text("id;v;kind;same\np;1,5;b;0\nq;NA;a;0\nr;-2,25;b;0\n")
    found = sh.inspect(tmp_path / "t.csv")
    assert (found.rows, found.columns, found.categorical) == (3, 3, 1)
    assert (found.missing, found.constant, found.labels) == (1, 1, ["p", "q", "r"])
    assert found.features.loc[0, ["least", "most"]].tolist() == [-2.25, 1.5]
    assert "semicolons, with decimal commas" in str(found)
