import datetime
import errno
import functools
import json
import shutil
import threading
import zipfile
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import jsonschema
import numpy as np
import pytest
import zarr
from upath import UPath

import scalehsic as sh
from scalehsic.engine import document
from scalehsic.engine.locks import Lock
from scalehsic.workflow import keys
from scalehsic.workflow.run import Runner

EXAMPLES = Path(__file__).parents[2] / "workflows"
FLOW = """version: 1
inputs:
  table: table.csv
  store: store.zarr
steps:
  copy: {task: ingest, x: table}
  pair: {task: hsic, x: "copy.data:a", y: "copy.data:b"}
  alone: {task: hsic, x: "store:0", y: "store:1"}
"""


@pytest.fixture
def run(cli, table, monkeypatch):
    """Runs the workflow above, and gives the steps that were not cached."""
    monkeypatch.setattr("scalehsic.report.page.plots", lambda _: [])  # drawing is slow
    zarr.create_array("store.zarr", data=table.to_numpy(), chunks=(20, 4))
    Path("flow.yaml").write_text(FLOW)

    def run(options="", status=0, command="run"):
        steps = cli(f"{command} flow.yaml --json {options}", status)["steps"]
        return {name: step["status"] for name, step in steps.items() if step["status"] != "cached"}

    return run


def test_a_step_reruns_only_when_something_that_decides_it_changes(run, table, monkeypatch):
    assert run() == {"copy": "ran", "pair": "ran", "alone": "ran"}
    assert sh.load("results/pair").statistic == pytest.approx(sh.hsic(table.a, table.b).statistic)
    Path("table.csv").touch()
    assert run("--workers 2 --memory 3GB --set pair.estimator=biased") == {}
    assert run("--force alone") == {"alone": "ran"}
    assert run("--set pair.kernel=laplace") == {"pair": "ran"}
    table[1:].to_csv("table.csv", index=False)
    assert run(command="status") == {"copy": "stale", "pair": "stale"}
    assert run() == {"copy": "ran", "pair": "ran"}
    shutil.copy("table.csv", "twin.csv")
    Path("link.csv").symlink_to("table.csv")
    assert run("--set table.path=link.csv") == {}
    assert run("--set table.path=twin.csv") == run() == {"copy": "ran", "pair": "ran"}
    shutil.rmtree("results/copy/values")
    assert run() == {"copy": "ran"}
    monkeypatch.setattr(keys, "algorithm", lambda: "another")
    assert len(run()) == 3


def test_a_change_to_a_large_store_is_found_without_reading_it(run, table, monkeypatch):
    monkeypatch.setattr("scalehsic.data.identity.HASHED", 0)
    run()
    store = zarr.open_array("store.zarr")
    store[0, 0] = 9
    assert run() == {"alone": "ran"}
    store.append(table.to_numpy())
    assert run() == {"alone": "ran"}
    assert sh.load("results/alone").m == 160


def test_a_change_behind_a_link_or_a_url_reruns_a_step(run, table):
    for folder in ("parts/day=1", "elsewhere"):
        Path(folder).mkdir(parents=True)
        table.to_parquet(f"{folder}/0.parquet")
    Path("parts/day=2").symlink_to("../elsewhere")
    handler = functools.partial(SimpleHTTPRequestHandler, directory=Path.cwd())
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/table.csv"
        options = "--set store.path=parts --set alone.x=store:a --set alone.y=store:b"
        assert len(run(f"{options} --set table.path={url}?sig=1")) == 3
        assert run(f"{options} --set table.path={url}?sig=2") == {}
        table[:30].to_parquet("elsewhere/0.parquet")
        table[:40].to_csv("table.csv", index=False)
        assert len(run(f"{options} --set table.path={url}?sig=2")) == 3
        server.shutdown()
    assert (sh.load("results/pair").m, sh.load("results/alone").m) == (40, 110)


def test_the_record_says_how_a_result_was_made(run):
    result = sh.run_workflow("flow.yaml")["alone"]
    record = json.loads(Path("results/alone/result.json").read_text())
    made = record["provenance"]
    assert record["statistic"] == result.statistic
    assert made["versions"]["numpy"] == np.__version__ and made["arguments"]["method"] == "auto"
    assert made["inputs"]["x"]["fingerprint"] != made["inputs"]["y"]["fingerprint"]
    assert made["seconds"] > 0 and made["peak_memory"]["driver"] > 10**7
    assert Path("results/report.html").exists() and not Path("results/.scalehsic/jobs").exists()


def test_a_failed_step_keeps_its_old_result_and_others_go_on(run, table):
    run()
    before = Path("results/copy/result.json").read_bytes()
    Path("table.csv").write_text("a,b\n1,2\n3,4,5\n")
    assert run("--force alone", 2) == {"copy": "failed", "pair": "skipped", "alone": "ran"}
    assert run(command="status") == {"copy": "failed", "pair": "stale"}
    assert Path("results/copy/result.json").read_bytes() == before
    with pytest.raises(sh.InputError, match="'copy' failed"):
        sh.run_workflow("flow.yaml")


def test_a_damaged_chunk_is_named_and_the_old_result_stays(run, cli):
    run()
    before = sh.load("results/alone").statistic
    Path("store.zarr/c/1/0").write_bytes(b"not a chunk")
    assert "store.zarr" in cli("run flow.yaml --json", 2)["steps"]["alone"]["error"]
    assert sh.load("results/alone").statistic == before


def test_a_full_disk_is_a_failure_that_keeps_the_old_result(run, cli, monkeypatch):
    run()
    before = Path("results/alone/result.json").read_bytes()

    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    assert "disk is full" in cli("run flow.yaml --force alone --json", 1)["steps"]["alone"]["error"]
    assert Path("results/alone/result.json").read_bytes() == before


def test_an_overlapping_run_exits_75(run, cli):
    with Lock(UPath("results/.scalehsic"), "results"):
        assert "Another run" in cli("run flow.yaml", 75).stderr
    assert len(run()) == 3


def test_a_dry_run_estimates_and_writes_nothing(run, cli):
    steps = cli("run flow.yaml --dry-run --set alone.method=exact --json")["steps"]
    assert steps["alone"]["method"] == "exact" and steps["alone"]["seconds"] > 0
    assert "'copy'" in steps["pair"]["reason"]
    assert "time on one core" in cli("run flow.yaml --dry-run").stdout
    assert run(command="status") == dict.fromkeys(steps, "pending")
    assert not Path("results").exists()


def test_json_logs_are_one_object_a_line(run, cli):
    lines = [
        json.loads(line) for line in cli("run flow.yaml --log-format json").stderr.splitlines()
    ]
    assert [line["step"] for line in lines if line.get("status") == "ran"] == [
        "copy",
        "alone",
        "pair",
    ]


def test_the_published_schema_is_current_and_catches_mistakes(cli):
    schema = json.loads(cli("schema").stdout)
    assert schema == json.loads((EXAMPLES / "schema.json").read_text()), "run: scalehsic schema"
    validator = jsonschema.Draft7Validator(schema)
    validator.check_schema(schema)
    for text in [FLOW, *(path.read_text() for path in EXAMPLES.glob("*.yaml"))]:
        validator.validate(document.parse(text, "example"))
    for right, wrong in [("x:", "xx:"), ("ingest", "digest"), ("copy:", "../copy:")]:
        assert not validator.is_valid(document.parse(FLOW.replace(right, wrong), "example"))


@pytest.mark.parametrize("example", sorted(EXAMPLES.glob("*.yaml")), ids=lambda path: path.stem)
def test_every_example_runs(example, table):
    shutil.copy("table.csv", "sensors.csv")
    run = sh.run_workflow(shutil.copy(example, "."), runtime=sh.Runtime(workers=1))
    assert {step["status"] for step in run.steps.values()} == {"ran"}
    if example.stem == "quickstart":
        planted, found = run["table"].planted, run["network"].pairs
        assert set(zip(planted.a, planted.b, strict=True)) <= set(
            zip(found.a, found.b, strict=True)
        )
    if example.stem == "nightly":
        assert datetime.date.fromisoformat(run.output.name)


def test_only_an_untouched_page_of_ours_is_replaced(run, cli):
    page = Path("results/report.html")
    run()
    ours = page.read_bytes()
    shutil.rmtree("results/.scalehsic")
    assert run() == {}
    noted = ours.replace(b"</main>", b"<p>Ask about b.</p></main>")
    for mine in (b"<p>Made with scalehsic</p>", noted, noted.rpartition(b"<!--")[0]):
        page.write_bytes(mine)
        assert "report.html is not from" in cli("run flow.yaml --force alone", 2).stderr
        assert page.read_bytes() == mine
    with zipfile.ZipFile(EXAMPLES.parent / "tests/formats/1.zip") as released:
        page.write_bytes(released.read("screen/report.html"))
    assert run("--force alone") == {"alone": "ran"} and b"alone" in page.read_bytes()


def test_a_page_saved_while_the_steps_run_is_kept(run, monkeypatch):
    monkeypatch.setattr(Runner, "_tidy", lambda self: self.page.write_text("mine"))
    assert set(run().values()) == {"ran"} and Path("results/report.html").read_text() == "mine"


def test_a_step_may_change_its_task_but_replaces_no_table_or_other_result(run, cli, table):
    sh.independence_test(table.a, table.b).save("results/alone")
    assert run(status=2)["alone"] == "failed" and sh.load("results/alone").pvalue < 0.01
    shutil.rmtree("results/alone")
    run()
    assert run("--set alone.task=independence_test") == {"alone": "ran"}
    Path("flow.yaml").write_text(FLOW.replace("pair:", "#").replace("ingest", "inspect"))
    assert run(status=2)["copy"] == "failed" and sh.open_data("results/copy").shape == (80, 4)
    assert "holds a result of hsic" in cli("run flow.yaml --set output=results/alone", 2).stderr


def test_an_input_that_changes_between_steps_is_not_cached_under_its_old_key(
    run, table, monkeypatch
):
    def note(self, step, outcome, real=Runner._note):
        real(self, step, outcome)
        if outcome["status"] == "ran":
            table[:50].to_csv("table.csv", index=False)

    with monkeypatch.context() as patch:
        patch.setattr(Runner, "_note", note)
        changes = "--set alone.x=table:a --set alone.y=table:b"
        assert run(changes, 2)["alone"] == "failed"
    table.to_csv("table.csv", index=False)
    assert run(changes) == {"alone": "ran"} and sh.load("results/alone").m == 80


def test_a_secret_in_an_input_or_an_error_is_not_printed_or_stored(run, cli, monkeypatch):
    url = "https://me:SECRET@127.0.0.1/t.csv?sig=SECRET"

    def refuse(location):
        raise ConnectionError(f"403, url={location!r}")

    monkeypatch.setattr(keys, "content", refuse)
    monkeypatch.setattr("scalehsic.workflow.run.missing_inputs", lambda _: [])
    done = cli(f"run flow.yaml -v --log-format json --set table.path={url}", 1)
    stored = b"".join(path.read_bytes() for path in Path("results").rglob("*") if path.is_file())
    shown = done.output + cli(f"status flow.yaml {url}", 2).output
    for text in (shown, stored.decode()):
        assert text.count("https://127.0.0.1/t.csv") >= 2 and "SECRET" not in text
