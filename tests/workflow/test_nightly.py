"""A table that gains a partition every night."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import scalehsic as sh
from scalehsic.data import deferred
from scalehsic.data.formats.parquet import pieces
from scalehsic.workflow.load import load_workflow
from scalehsic.workflow.run import Runner

WEEK = """
version: 1
output: results/{date}
inputs:
  week: {path: events, where: {day: {from: "{date-2}", to: {date}}}}
steps:
  look: {task: inspect, x: week}
"""


@pytest.fixture
def add(table):
    def add(*days):
        for day in days:
            folder = Path(f"events/day=2030-01-{day:02}")
            folder.mkdir(parents=True, exist_ok=True)
            frame = (table + day).assign(region=["EU", "EU", "AS", "US"] * 20)
            frame.to_parquet(folder / "0.parquet")
            Path("events/_SUCCESS").write_text(str(day))

    return add


def run(text, day=5):
    Path("flow.yaml").write_text(text)
    return sh.run_workflow("flow.yaml", changes=[f"date=2030-01-{day:02}"])


@pytest.mark.parametrize("path", ["events", "events/*/*.parquet"])
@pytest.mark.parametrize("hashed", [0, 2**26])
def test_only_partitions_in_the_window_make_a_step_stale(path, hashed, add, table, monkeypatch):
    monkeypatch.setattr("scalehsic.data.identity.HASHED", hashed)
    flow = WEEK.replace("events", path)
    add(1, 2, 3, 4, 5)
    look = run(flow)["look"]
    assert (look.rows, look.features["least"][0]) == (240, table["a"].min() + 3)
    add(6)
    Path("events/day=2030-01-01/0.parquet").write_text("being rewritten")
    assert run(flow).steps["look"]["status"] == "cached"
    table[:9].to_parquet("events/day=2030-01-04/late.parquet")
    assert run(flow)["look"].rows == 249


def test_each_night_ingests_its_own_partition_and_forgets_an_old_one(add, monkeypatch):
    monkeypatch.setattr(deferred, "SMALL", 0)
    monkeypatch.setattr(pieces, "CELLS", 1)
    stored, store = [], pieces._Encoder.store
    monkeypatch.setattr(pieces._Encoder, "store", lambda *task: stored.append(1) or store(*task))

    def copies():
        return len(list(Path("results/.scalehsic").glob("*/ingested/*.zarr")))

    add(3, 4, 5)
    run(WEEK)
    add(6)
    assert (run(WEEK, 6)["look"].rows, len(stored), copies()) == (240, 4, 3)
    add(7)
    backfill = Runner(load_workflow("flow.yaml", ["date=2030-01-04"]))
    with backfill.copies.in_use():
        run(WEEK, 7)
    assert (len(stored), copies()) == (5, 4)


@pytest.mark.parametrize(
    ("each", "names"),
    [("[{region: EU}, {region: [AS]}]", ["1", "2"]), ("{region: [EU, AS]}", ["EU", "AS"])],
)
def test_each_repeats_a_step_over_where(each, names, add):
    add(4, 5)
    ran = run(
        WEEK.replace("x: week", f"x: week, where: {{day: '{{date}}'}}, each: {{where: {each}}}")
    )
    assert [ran[f"look-{name}"].rows for name in names] == [40, 20]


def test_a_steps_where_passes_over_a_second_input_that_lacks_the_column(table):
    table.assign(id=range(80))[["id", "b"]].to_csv("b.csv", index=False)
    table.assign(id=range(80))[["id", "a"]][:40].to_csv("a1.csv", index=False)
    table.assign(id=range(80))[["id", "a"]][40:].to_csv("a2.csv", index=False)
    flow = """
version: 1
inputs: {a: [a1.csv, a2.csv], b: b.csv}
steps: {s: {task: hsic, x: a, y: b, align: inner, where: {%s: {from: 0}}}}
"""
    kept = table.query("a >= 0")
    np.testing.assert_allclose(
        run(flow % "a")["s"].statistic, sh.hsic(kept["a"], kept["b"]).statistic
    )
    with pytest.raises(sh.InputError, match="no column 'b'"):
        run(flow % "b")


@pytest.mark.parametrize(("until", "valid"), [("{date-1}", True), ("{date}", False)])
def test_a_model_may_be_tested_on_other_days(until, valid, table):
    Path("flow.yaml").write_text(f"""
version: 1
inputs:
  before: {{path: events, where: {{day: {{to: "{until}"}}}}}}
  today: {{path: events, where: {{day: "{{date}}"}}}}
steps:
  fit: {{task: supervised_pca, x: "before:a,c", y: "before:b"}}
  scores: {{task: transform, model: fit, views: ["today:a,c"]}}
  check: {{task: independence_test, x: scores.data, y: "today:b"}}
""")
    if valid:
        assert len(load_workflow("flow.yaml").steps) == 3
    else:
        with pytest.raises(sh.InputError, match="was chosen by"):
            load_workflow("flow.yaml")


def test_a_bad_condition_or_date_is_reported_with_its_line(table):
    with pytest.raises(sh.InputError, match=r"flow.yaml:5: .* \"from\", \"to\" or both"):
        run(WEEK.replace("from:", "since:"))
    with pytest.raises(sh.InputError, match="needs a date like"):
        load_workflow("flow.yaml", ["date=latest"])


def test_where_and_a_folders_columns_on_the_command_line(add, cli):
    add(3, 4, 5)
    assert (
        cli("hsic events:a events:b --where region=EU,AS --where day=2030-01-04.. --json")["m"]
        == 120
    )
    assert cli(["inspect", "events/*", "--where", '{"region": "US"}', "--json"])["rows"] == 60
    assert "NAME=A,B" in cli("inspect events --where region", 2).output
    assert "overlaps" in cli("ingest events/* events/day=2030-01-03/copy", 2).output
    assert len(pd.read_parquet("events")) == 240
