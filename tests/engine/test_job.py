import errno
import os
import shutil
import subprocess
import sys
import threading
import time
from functools import partial

import numpy as np
import psutil
import pytest
import threadpoolctl
import zarr

import scalehsic as sh
from scalehsic.engine import dispatch, journal
from scalehsic.engine.job import start
from scalehsic.engine.runtime import parse_memory
from scalehsic.engine.threads import unordered_map
from scalehsic.tasks.definition import Data, Runtime, task


def test_many_short_blocks_arrive_once_each_and_in_order(two_workers):
    with start(two_workers) as job:
        states = job.collect("echo", lambda key: {"key": key}, range(3001))
    assert [state["key"] for state in states] == list(range(3001))


def test_a_large_function_and_scratch_arrays_reach_the_workers(two_workers):
    table = np.arange(80_000.0).reshape(8, -1)
    with start(two_workers) as job:
        copy = job.array("copy", table.shape, np.float64, (1, table.shape[1]))
        job.run("fill", lambda i: copy.__setitem__(i, table[i]), range(8))
        states = job.collect("read", lambda i: {"row": copy[i], "pid": os.getpid()}, range(8))
    np.testing.assert_array_equal([state["row"] for state in states], table)
    assert os.getpid() not in {state["pid"] for state in states}


def test_a_local_cluster_listens_on_loopback_only(two_workers):
    with start(two_workers) as job:
        pids = {s["pid"] for s in job.collect("pids", lambda _: {"pid": os.getpid()}, range(8))}
    sockets = [s for pid in {*pids, os.getpid()} for s in psutil.Process(pid).net_connections()]
    assert {s.laddr.ip for s in sockets if s.status == "LISTEN"} == {"127.0.0.1"}


@pytest.mark.parametrize(("start_up", "here"), [(1e9, 12), (0.1, 2)])
def test_workers_start_only_once_the_work_outweighs_starting_them(monkeypatch, start_up, here):
    def block(key):
        time.sleep(0.05)
        return {"key": key, "pid": os.getpid()}

    monkeypatch.setattr(dispatch, "START", start_up)
    with start(sh.Runtime(workers=2)) as job:
        states = job.collect("pids", block, range(12))
    assert [state["key"] for state in states] == list(range(12))
    assert 1 <= sum(state["pid"] == os.getpid() for state in states) <= here
    assert (states[-1]["pid"] == os.getpid()) == (here == 12)


def test_an_active_client_is_used():
    from distributed import Client, get_worker

    options = {"processes": False, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(n_workers=1, protocol="tcp", **options), start(None) as job:
        assert job.fold("ask", lambda _: {"n": bool(get_worker())}, range(3)) == {"n": 3}


def test_a_script_with_no_main_guard_runs_once(tmp_path):
    script = tmp_path / "plain.py"
    script.write_text(
        "import scalehsic as sh\nfrom scalehsic.engine.job import start\nprint('begun')\n"
        "def one(key): return {'n': key}\n"
        "with start(sh.Runtime(workers=2)) as job:\n"
        "    job.expect(30)\n    print(job.fold('sum', one, range(5)))"
    )
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("begun\n{'n': 10}\n", "")


def test_threads_run_only_a_little_ahead():
    taken = []
    results = unordered_map(lambda key: key, (taken.append(k) or k for k in range(1000)), 2)
    assert next(results) < 4 and len(taken) <= 4
    results.close()
    assert not [t for t in threading.enumerate() if t.name.startswith("scalehsic")]


def test_blas_has_one_thread_during_a_job_and_its_own_afterwards():
    def counts():
        return {
            i["num_threads"] for i in threadpoolctl.threadpool_info() if i["user_api"] == "blas"
        }

    with threadpoolctl.threadpool_limits(2, "blas"):
        with start(None):
            assert counts() == {1}
        assert counts() == {2}


@pytest.mark.parametrize(("text", "size"), [("2GB", 2e9), ("512 MiB", 2**29), ("1.5g", 1.5e9)])
def test_memory_is_read_with_its_unit(text, size):
    assert parse_memory(text) == size


@pytest.mark.parametrize("bad", [{"memory": 4}, {"memory": "lots"}, {"workers": 0}, {"device": ""}])
def test_a_bad_runtime_is_refused(bad):
    with pytest.raises(sh.InputError, match=next(iter(bad))):
        sh.Runtime(**bad)


class Crash(BaseException):
    pass


class Blocks:
    """Records the blocks that run, and crashes before the one numbered `limit`."""

    def __init__(self, limit=None):
        self.limit, self.count = limit, 0

    def __call__(self, function, key):
        if self.count == self.limit:
            raise Crash
        self.count += 1
        return function(key)


def three_passes(blocks):
    @task("passes")
    def passes(x: Data, runtime: Runtime | None = None):
        with start(runtime) as job:
            (source,) = job.open({"x": x})
            copy, keys = job.array("copy", (6,), np.float64, (1,)), range(6)
            job.run(
                "copy", partial(blocks, lambda i: copy.__setitem__(i, source.read()[i, 0])), keys
            )
            parts = job.collect("square", partial(blocks, lambda i: {"v": copy[i] ** 2}), keys)
            return job.fold("sum", partial(blocks, parts.__getitem__), keys)["v"]

    return passes


@pytest.fixture
def resumable(tmp_path, monkeypatch):
    monkeypatch.setattr(journal, "INTERVAL", 0)
    monkeypatch.setattr(journal, "SHARE", np.inf)
    return sh.Runtime(workers=1, workdir=tmp_path / "work")


@pytest.mark.parametrize("limit", [0, 3, 6, 8, 12, 17])
def test_a_job_carries_on_from_the_block_where_it_stopped(resumable, limit):
    x = np.arange(6.0)
    with pytest.raises(Crash):
        three_passes(Blocks(limit))(x, resumable)
    rest = Blocks()
    assert three_passes(rest)(x, resumable) == 55
    assert rest.count == 18 - limit
    assert not list((resumable.workdir / "jobs").iterdir())


def test_checkpoints_of_other_data_and_damaged_ones_are_not_used(resumable):
    x = np.arange(6.0)
    with pytest.raises(Crash):
        three_passes(Blocks(15))(x, resumable)
    assert three_passes(Blocks())(2 * x, resumable) == 220
    for path in resumable.workdir.rglob("*.v[12].*"):
        content = bytearray(path.read_bytes())
        content[len(content) // 2] ^= 1
        path.write_bytes(content)
    assert three_passes(Blocks())(x, resumable) == 55


def test_checkpoints_of_a_file_with_the_same_name_size_and_time_are_not_used(resumable, tmp_path):
    paths = [tmp_path / member / "x.npy" for member in "ab"]
    for scale, path in enumerate(paths, 1):
        path.parent.mkdir()
        np.save(path, scale * np.arange(6.0))
        os.utime(path, (1e9, 1e9))
    with pytest.raises(Crash):
        three_passes(Blocks(15))(paths[0], resumable)
    assert three_passes(Blocks())(paths[1], resumable) == 220
    shutil.copy2(paths[1], paths[0])
    assert three_passes(Blocks())(paths[0], resumable) == 220


def test_an_input_that_changes_during_the_job_is_an_error(tmp_path):
    stored = zarr.create_array(
        tmp_path / "x.zarr", shape=(5000, 1000), dtype="f4", chunks=(1, 1000)
    )
    with pytest.raises(sh.InputError, match="changed while"), start(None) as job:
        job.open({"x": tmp_path / "x.zarr"})
        stored[0] = 1


def test_a_full_disk_is_explained():
    message = sh.errors.explain(OSError(errno.ENOSPC, "No space left", "/data/x"))
    assert "disk is full at /data/x" in message


def test_bad_input_met_late_keeps_the_checkpoints(resumable, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(sh.InputError):
        patch.setitem(globals(), "Crash", sh.InputError)
        three_passes(Blocks(14))(np.arange(6.0), resumable)
    rest = Blocks()
    assert three_passes(rest)(np.arange(6.0), resumable) == 55 and rest.count == 4
