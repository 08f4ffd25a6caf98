import json
import signal
import time

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

import scalehsic as sh
from scalehsic.data import deferred
from scalehsic.data.identity import fingerprint
from scalehsic.engine import locks, tree
from scalehsic.files import files_under, locate, remove

pytestmark = pytest.mark.slow

SECRET = "dummy-secret-key"
WORKFLOW = """
version: 1
output: s3://study/results
runtime: {memory: 1GB}
inputs:
  table: s3://study/table.zarr
  tall: s3://study/tall.zarr
steps:
  network: {task: screen, x: table}
  pair: {task: hsic, x: tall, y: "tall:0,1", method: exact}
"""


@pytest.fixture
def s3(machine, monkeypatch):
    import s3fs

    parts = [
        f"{part}.port{kind}"
        for part in ("s3", "master", "volume", "filer")
        for kind in ("", ".grpc")
    ]
    ports = machine.ports(len(parts))
    for name, value in {
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports[0]}",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }.items():
        monkeypatch.setenv(name, value)
    machine.start(
        "weed",
        *(machine.program("weed"), "server", "-s3", "-dir=.", "-ip=127.0.0.1"),
        *("-ip.bind=127.0.0.1", "-master.telemetry=false", "-s3.port.iceberg=0"),
        *("-master.volumeSizeLimitMB=64", "-volume.max=100"),
        *(f"-{part}={port}" for part, port in zip(parts, ports, strict=True)),
    )
    s3fs.S3FileSystem.clear_instance_cache()
    fs = s3fs.S3FileSystem(use_listings_cache=False)

    def ready():
        try:
            fs.makedirs("study", exist_ok=True)
            fs.pipe("study/ready", b"yes")
        except Exception:
            return False
        return True

    machine.until(ready)
    yield fs
    s3fs.S3FileSystem.clear_instance_cache()


def test_a_name_that_looks_like_a_pattern_touches_no_neighbour(s3):
    x = np.random.default_rng(0).normal(size=(60, 2))
    screens = {"q1": sh.screen(np.c_[x, x]), "q[1]": sh.screen(np.c_[x, x[:, 0]])}
    for name, screen in [*screens.items()] * 2:
        screen.save(f"s3://study/{name}")
        screen.to_parquet(f"s3://study/{name}.parquet")
    sh.load("s3://study/q[1]").save("s3://study/copy")
    for name, screen in [*screens.items(), ("copy", screens["q[1]"])]:
        assert sh.load(f"s3://study/{name}").pairs.equals(screen.pairs)
    s3.pipe_file("study/q1/matrix.zarr/notes.txt", b"mine")
    with pytest.raises(sh.InputError, match=r"notes\.txt"):
        screens["q1"].save("s3://study/q1")
    remove(locate("s3://study/q[1]"))
    assert not files_under(locate("s3://study/q[1]"))
    assert sh.load("s3://study/q1").pairs.equals(screens["q1"].pairs)


def test_the_checkpoint_of_blocks_that_give_nothing_is_read_back(s3):
    tree._write(path := locate("s3://study/nothing.npz"), {})
    assert tree._read(path) == {}


def test_what_another_process_writes_is_seen(s3, tmp_path, monkeypatch):
    monkeypatch.setattr(deferred, "SMALL", 0)
    runtime = sh.Runtime(workdir=tmp_path)

    def put(name, value):
        frame = pd.DataFrame({"v": [value, 0.5]})
        text = name.endswith(".csv")
        s3.pipe_file(
            f"study/{name}", frame.to_csv(index=False).encode() if text else frame.to_parquet()
        )

    def seen(name):
        found = sh.inspect(f"s3://study/{name}", runtime=runtime)
        return found.rows, found.features.most[0], fingerprint(f"s3://study/{name}")

    for name, file in {
        "a/t.csv": "a/t.csv",
        "b/t.csv": "b/t.csv",
        "t": "t/day=1/p.parquet",
    }.items():
        states = []
        for value in (1.5, 2.5):
            put(file, value)
            states.append(seen(name))
            assert states[-1][:2] == (2, value)
            locate("s3://study").fs.ls("study/" + name.partition("/")[0])  # caches a listing
        assert states[0][2] != states[1][2]
    put("t/day=2/p.parquet", 3.5)
    assert seen("t")[:2] == (4, 3.5)
    for m in (3, 5):
        field = xr.Dataset({"v": ("time", np.arange(m))}, {"time": np.arange(m)})
        field.to_zarr(tmp_path / "f.zarr", mode="w", consolidated=False)
        s3.put(f"{tmp_path}/f.zarr/", "study/f.zarr/", recursive=True)
        assert seen("f.zarr")[:2] == seen("f.zarr/v")[:2] == (m, m - 1)


def test_partitions_are_filtered_and_ingested_in_pieces_in_s3(s3, monkeypatch):
    monkeypatch.setattr(deferred, "SMALL", 0)
    monkeypatch.setattr("scalehsic.data.formats.parquet.pieces.CELLS", 1)
    monkeypatch.setattr("scalehsic.data.saved.CHUNK", 12)
    runtime = sh.Runtime(workdir="s3://study/work")
    for day in range(3):
        frame = pd.DataFrame({"v": np.arange(8.0) + 8 * day, "kind": list("ab") * 4})
        s3.pipe_file(f"study/events/day={day}/0.parquet", frame.to_parquet())
        copy = sh.ingest("s3://study/events", "s3://study/copy", runtime=runtime)
        assert copy.data.read()[:, 0].tolist() == list(range(8 + 8 * day))
    s3.pipe_file("study/events/day=0/0.parquet", b"being rewritten")
    recent = sh.open_data("s3://study/events/*/*.parquet", where={"day": {"from": 1}})
    features = sh.inspect(recent, runtime=runtime).features
    assert features["least"][[0, 2]].tolist() == [8, 1]


def test_a_workflow_reads_checkpoints_and_writes_in_s3(machine, s3, monkeypatch):
    rng = np.random.default_rng(0)
    table, tall = rng.normal(size=(300, 40)), rng.normal(size=(100_000, 50))
    table[:, 1] = table[:, 0] ** 2
    stored = zarr.create_array("s3://study/table.zarr", data=table, chunks=(100, 40))
    zarr.create_array("s3://study/tall.zarr", data=tall, chunks=(5000, 50))
    (machine.folder / "flow.yaml").write_text(WORKFLOW)
    command = [*machine.scalehsic, "run", "flow.yaml", "--json", "--workers=2"]

    def statuses(*more):
        done = machine.run(*command, *more)
        assert SECRET not in done.stdout + done.stderr
        return [step["status"] for step in json.loads(done.stdout)["steps"].values()]

    driver = machine.start("driver", *command)
    machine.until(lambda: machine.has_checkpoint(s3.find("study/results")))
    driver.send_signal(signal.SIGSTOP)
    assert "Another run" in machine.run(*command, status=75).stderr
    driver.kill()
    driver.wait()

    assert statuses() == ["cached", "ran"]
    record = json.loads(s3.cat("study/results/pair/result.json"))
    assert record["provenance"]["passes"]["Summing tiles"]["resumed"] > 0
    assert record["statistic"] == pytest.approx(
        sh.hsic(tall, tall[:, :2], method="exact").statistic, rel=1e-10
    )
    assert statuses() == ["cached", "cached"]

    stored[:100, 3] = table[:100, 3] = 5 * table[:100, 2]
    assert statuses() == ["ran", "cached"]
    expected = sh.screen(table)
    assert sh.load("s3://study/results/network").pairs.equals(expected.pairs)
    matrix = xr.open_zarr("s3://study/results/network/matrix.zarr")
    np.testing.assert_array_equal(matrix.normalized, expected.matrix.normalized)
    left = s3.find("study/results")
    assert "study/results/network/pairs.csv" in left and "study/results/report.html" in left
    assert not [name for name in left if "/.run-" in name or "/jobs/" in name or ".lock" in name]

    # The lease of a run on another machine holds until it is overdue.
    folder = locate("s3://study/leased")
    lease = {"host": "elsewhere", "pid": 1, "token": "", "renewed": time.time()}
    s3.pipe("study/leased/.lock/1", json.dumps(lease).encode())
    with pytest.raises(sh.BusyError), locks.Lock(folder, "it"):
        pass
    monkeypatch.setattr(locks, "LEASE", time.time() - lease["renewed"])
    with locks.Lock(folder, "it") as lock:
        lock.verify()
        s3.pipe("study/leased/.lock/3", json.dumps(lease).encode())
        with pytest.raises(sh.BusyError):
            lock.verify()
