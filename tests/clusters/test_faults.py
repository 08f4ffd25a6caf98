import os
import signal
import sys
from contextlib import suppress
from functools import partial

import cloudpickle
import numpy as np
import pytest

import scalehsic as sh
from benchmarks import faults
from scalehsic.engine.job import Job


@pytest.mark.slow
def test_each_kind_of_kill_leads_to_the_same_bits(tmp_path):
    struck = [fault.split()[0] for _, fault, *_ in faults.trials(tmp_path, range(4), (1, 2))]
    assert struck == ["kill", "SIGTERM", "worker", "merge"]


def dying_once(function, flag, driver, key):
    """Does the block, with all that it writes, and is killed before it can report."""
    result = function(key)
    if os.getpid() != driver:
        with suppress(FileExistsError):
            flag.touch(exist_ok=False)
            os.kill(os.getpid(), signal.SIGKILL)
    return result


@pytest.mark.slow
def test_a_worker_killed_in_every_pass_of_a_screen_changes_no_bit(tmp_path, monkeypatch, caplog):
    def run_pass(job, label, function, keys, *more, real=Job.fold):
        assert job.dispatcher.cluster  # a short job would not start its workers
        if len(keys) > 1:
            flag = tmp_path / f"killed in {label}"
            function = partial(dying_once, function, flag, os.getpid())
        return real(job, label, function, keys, *more)

    table = np.random.default_rng(0).normal(size=(300, 1500))
    table[:, 1:200:2] += table[:, :200:2] ** 2
    calm = sh.screen(table, out=tmp_path / "calm", runtime=sh.Runtime(workers=1, memory="500MB"))
    monkeypatch.setattr(Job, "fold", run_pass)
    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    sh.screen(table, out=tmp_path / "struck", runtime=sh.Runtime(workers=2, memory="500MB"))
    kills = [flag.name for flag in tmp_path.glob("killed in *")]
    assert len(kills) >= 3 and "A worker ended with status -9" in caplog.text
    assert calm.discoveries >= 100
    assert faults.bits(tmp_path / "struck") == faults.bits(tmp_path / "calm")


def test_a_worker_killed_while_testing_pairs_changes_no_bit(tmp_path, monkeypatch):
    def run_pass(job, label, function, keys, *more, real=Job.fold):
        if label == "Testing pairs":
            assert job.dispatcher.cluster
            function = partial(dying_once, function, tmp_path / "killed", os.getpid())
        return real(job, label, function, keys, *more)

    table = np.random.default_rng(0).normal(size=(100, 600))
    table[:, 1:100:2] += table[:, :100:2] ** 2
    calm = sh.screen(table, keep="pairs", runtime=sh.Runtime(workers=1))
    monkeypatch.setattr(Job, "fold", run_pass)
    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    struck = sh.screen(table, keep="pairs", runtime=sh.Runtime(workers=2))
    assert (tmp_path / "killed").exists() and calm.discoveries >= 20
    assert struck.pairs.equals(calm.pairs)
