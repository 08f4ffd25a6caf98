"""The limits of a container or a Slurm job, and a system that is not Linux."""

import os
import subprocess
import sys

import pytest

import scalehsic as sh
from scalehsic.engine import limits
from scalehsic.engine.job import start
from scalehsic.engine.runtime import budget

GB = 10**9


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    """A function that lays out this process's cgroups, in place of the real ones."""

    def lay_out(membership, files):
        for name, text in {"membership": membership, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    for name in [name for name in os.environ if name.startswith("SLURM_")]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(limits, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(limits, "_CGROUPS", tmp_path)
    limits.allowed_memory.cache_clear()
    yield lay_out
    limits.allowed_memory.cache_clear()


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/", {"memory.max": GB}),
        ("0::/slurm/job/step", {"slurm/job/memory.max": GB, "slurm/job/step/memory.max": "max"}),
        ("5:cpu:/a\n4:memory:/slurm/job", {"memory/slurm/job/memory.limit_in_bytes": GB}),
        ("4:memory:/docker/unseen", {"memory/memory.limit_in_bytes": GB}),
    ],
)
def test_the_default_memory_is_within_a_cgroups_limit(cgroups, membership, files):
    cgroups(membership, files)
    with start(None) as job:
        assert job.budget == budget(GB) and job.dispatcher._threads() == 1


@pytest.mark.parametrize(
    "variables",
    [{"MEM_PER_NODE": 900, "CPUS_PER_TASK": 1}, {"MEM_PER_CPU": 900, "CPUS_ON_NODE": 1}],
)
def test_slurms_allocation_counts_where_nothing_enforces_it(cgroups, monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    assert (limits.allowed_memory(), limits.cores()) == (900 * 2**20, 1)


def test_a_limit_takes_away_workers_and_leaves_the_blocks_as_they_were(cgroups, caplog):
    cgroups("0::/", {"memory.max": 5 * GB})
    with start(sh.Runtime(workers=8)) as job:
        assert (job.dispatcher.workers, job.budget) == (2, budget(2 * GB))
    assert "limited to 5.0 GB" in caplog.text


def test_a_command_runs_without_what_only_unix_has(tmp_path):
    script = (
        "import os, signal, sys\n"
        "import psutil\n"  # its Linux part needs os.sysconf; on other systems that is not loaded
        "del os.sysconf, signal.SIGUSR1\n"
        "sys.modules['fcntl'] = None\n"
        "import numpy as np, scalehsic.cli\n"
        "np.save('x.npy', np.random.default_rng(0).normal(size=(3000, 2)))\n"
        "scalehsic.cli.main(['hsic', 'x.npy', 'x.npy', '--method=exact', '--out=result'])"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr
    assert sh.load(tmp_path / "result").normalized == pytest.approx(1)
