"""simulate, ingest and inspect."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import scalehsic as sh
from scalehsic import estimators
from scalehsic.data import deferred, saved
from scalehsic.data.formats import columnar
from scalehsic.data.gaps import telling_gaps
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
    copies, stored = [], columnar.Stream.write
    monkeypatch.setattr(columnar.Stream, "write", lambda *args: copies.append(1) or stored(*args))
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


@pytest.mark.parametrize(
    "task",
    [
        sh.hsic,
        sh.independence_test,
        sh.screen,
        sh.supervised_pca,
        lambda x, y, **options: sh.select_features(x, y, k=1, **options),
        lambda x, y, **options: sh.kernel_cca([x, y], **options),
    ],
)
def test_what_is_left_out_is_named_in_every_view(task, tmp_path):
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal(size=(60, 2)), [f"s{i}" for i in range(60)], ["a", "b"])
    result = task(x.assign(barcode=x.index + "-1"), x.a[2:] ** 2, align="inner")
    result.save(tmp_path / "saved")
    for text in (result, result.summary(), result._repr_html_(), sh.load(tmp_path / "saved")):
        assert "barcode" in str(text)
        assert "for want of a match: 2 of its 60 rows (s0, s1)." in str(text)


def test_inspect_names_gaps_that_follow_another_column():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(9000, 3)), columns=["age", "refund", "pension"])
    table["status"] = rng.choice(["left", "stayed"], 9000, p=[0.1, 0.9])
    table["lost"] = np.where(rng.random(9000) < 0.3, np.nan, 1.0)
    table.loc[table.status == "stayed", "refund"] = np.nan
    table.loc[table.age + rng.normal(size=9000) < 0, "pension"] = np.nan
    assert sh.inspect(table).notes[:-1] == [
        "Whether 'refund' is missing depends on 'status'.",
        "Whether 'pension' is missing depends on 'age'.",
    ]


@pytest.mark.parametrize("m", [30, 150, 3000])
def test_gaps_at_random_are_not_named(m):
    rng = np.random.default_rng(m)
    for _ in range(10):
        values = rng.normal(size=(m, 20)).round(rng.integers(3))
        values[rng.random(values.shape) < rng.random(20)] = np.nan
        assert not telling_gaps([sh.open_data(values)])


def test_a_model_scores_a_few_rows_as_it_does_among_all():
    rng = np.random.default_rng(0)
    x = pd.DataFrame({"v": rng.normal(size=80), "site_id": np.arange(80) % 9})
    x["wait"] = pd.to_timedelta(rng.integers(1, 99, 80), unit="h")
    model = sh.supervised_pca(x, x.v + x.site_id)
    np.testing.assert_allclose(model.transform(x[:5]), model.transform(x)[:5], atol=1e-9)


def test_index_and_missing_are_options_and_workflow_keys(tmp_path):
    (tmp_path / "t.csv").write_text("lot,v\n7,-1\n8,?\n9,2\n")
    options = "inspect", str(tmp_path / "t.csv"), "--index", "lot", "--missing", "-1,?", "--json"
    done = subprocess.run([sys.executable, "-m", "scalehsic", *options], capture_output=True)
    (tmp_path / "w.yaml").write_text(
        "version: 1\ninputs: {t: {path: t.csv, index: lot, missing: [-1, '?']}}\n"
        "steps: {s: {task: inspect, x: t}}"
    )
    for found in (json.loads(done.stdout), sh.run_workflow(tmp_path / "w.yaml")["s"].summary()):
        assert (found["labels"], found["missing"]) == (["7", "8", "9"], 2)


def test_an_estimator_takes_every_column_as_a_feature():
    rng = np.random.default_rng(0)
    x = pd.DataFrame({"id": np.arange(90), "a": rng.normal(size=90), "b": rng.normal(size=90)})
    selector = estimators.HSICSelector(k=1).fit(x, x.b**2)
    assert selector.get_feature_names_out().tolist() == ["b"]


def test_a_screen_names_gaps_that_follow_another_column():
    rng = np.random.default_rng(0)
    left = rng.random(400) < 0.3
    refund = np.where(left, rng.normal(size=400), np.nan)
    found = sh.screen(pd.DataFrame({"left": left, "refund": refund, "age": rng.normal(size=400)}))
    sentence = "Whether 'refund' is missing depends on 'left'."
    assert sentence in str(found) and sentence in found.summary()["remarks"]
