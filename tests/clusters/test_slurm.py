import json
import os
import signal
import socket
import tempfile
from pathlib import Path

import numpy as np
import psutil
import pytest

import scalehsic as sh

pytestmark = pytest.mark.slow

CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket={home}/socket,cred_expire=5
StateSaveLocation={home}/controller
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=500
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
ReturnToService=2
NodeName={host} NodeAddr=127.0.0.1 CPUs=4 RealMemory=8000
PartitionName=debug Nodes=ALL Default=YES MaxTime=INFINITE State=UP
PartitionName=closed Nodes=ALL MaxTime=INFINITE State=DOWN
"""

PROFILE = """
version: 1
kind: slurm
workers: 2
memory: 1GB
wait: {wait}
options:
  queue: {queue}
  walltime: "00:20:00"
  scheduler_options: {{host: 127.0.0.1}}
  worker_extra_args: [--host, 127.0.0.1]
driver: [--time=20, --mem=1G]
"""


@pytest.fixture
def queue(machine, monkeypatch):
    """Starts Slurm, and gives a function that lists its jobs as (id, state)."""
    home = Path(machine.exits.enter_context(tempfile.TemporaryDirectory()))  # a short socket path
    home.chmod(0o755)
    (home / "key").write_bytes(os.urandom(64))
    (home / "key").chmod(0o600)
    host = socket.gethostname().partition(".")[0]
    text = CONFIGURATION.format(host=host, home=home, ports=machine.ports(2))
    (home / "slurm.conf").write_text(text)
    monkeypatch.setenv("SLURM_CONF", str(home / "slurm.conf"))
    files = [f"--{name}={home}/{name[:6].removesuffix('-fi')}" for name in ("key-file", "socket")]
    files += [f"--pid-file={home}/munged.pid", f"--seed-file={home}/seed"]
    machine.start("munged", machine.program("munged", root=True), "--foreground", *files)
    machine.until((home / "socket").exists)
    machine.start("slurmctld", machine.program("slurmctld"), "-D", "-c")
    machine.start("slurmd", machine.program("slurmd"), "-D")
    machine.until(lambda: "idle" in machine.run("sinfo", "-h", status=None).stdout)

    def jobs():
        lines = machine.run("squeue", "-h", "-o", "%i %T").stdout.splitlines()
        return dict(line.split() for line in lines)

    yield jobs
    for job in jobs():
        machine.run("scancel", job, status=None)
    machine.until(lambda: not jobs())


def write(machine, rows, queue="debug", wait=120):
    """A workflow in a folder whose name a shell would choke on."""
    folder = machine.folder / "it's a $study"
    folder.mkdir(exist_ok=True)
    x = np.random.default_rng(0).normal(size=(rows, 60))
    np.save(folder / "x.npy", x)
    np.save(folder / "y.npy", x[:, :2] ** 2)
    (folder / "flow.yaml").write_text(
        "version: 1\ninputs: {x: x.npy, y: y.npy}\n"
        "steps: {pair: {task: hsic, x: x, y: y, method: exact}}"
    )
    (folder / "slurm.yaml").write_text(PROFILE.format(queue=queue, wait=wait))
    return folder, [folder / "flow.yaml", "--cluster", folder / "slurm.yaml"]


def test_a_submitted_workflow_survives_a_lost_worker_and_a_requeue(machine, queue):
    folder, arguments = write(machine, 100_000)
    submitted = json.loads(machine.run(*machine.scalehsic, "submit", *arguments, "--json").stdout)
    driver, log = submitted["job"], Path(submitted["log"])
    state = folder / "results" / ".scalehsic"
    machine.until(lambda: machine.has_checkpoint(state.glob("jobs/*/journal/*")))

    logs = "".join(path.read_text() for path in state.glob("workers/*.log"))
    assert "tls://127.0.0.1" in logs and "tcp://" not in logs
    listed = machine.run("scontrol", "listpids").stdout.splitlines()[1:]
    processes = [psutil.Process(int(line.split()[0])) for line in listed]
    sockets = [s for p in processes for s in p.net_connections() if s.status == "LISTEN"]
    assert len(sockets) >= 4 and {s.laddr.ip for s in sockets} == {"127.0.0.1"}

    before = set(queue())
    machine.run("scancel", max(before - {driver}))
    machine.until(lambda: set(queue()) - before)

    machine.run("scancel", "--batch", "--signal=USR1", driver)  # as Slurm does at the time limit
    machine.until(lambda: queue() == {driver: "PENDING"})
    machine.until(lambda: not queue(), 400)

    assert "Stopped" in log.read_text() and "carrying on from block" in log.read_text()
    assert not list(state.glob("workers/*.pem"))
    expected = sh.hsic(
        folder / "x.npy", folder / "y.npy", method="exact", runtime=sh.Runtime(memory="1GB")
    )
    assert sh.load(folder / "results" / "pair").statistic == expected.statistic


def test_a_queue_that_gives_no_workers_is_an_error_and_leaves_no_jobs(machine, queue):
    _, arguments = write(machine, 100, queue="typo")
    refused = machine.run(*machine.scalehsic, "run", *arguments, status=2)
    assert "invalid partition" in refused.stderr.lower()

    _, arguments = write(machine, 100, queue="closed", wait=3)
    late = machine.run(*machine.scalehsic, "run", *arguments, status=1)
    assert "No worker came" in late.stderr and "PartitionDown" in late.stderr
    assert not queue()

    _, arguments = write(machine, 100, queue="closed")
    driver = machine.start("driver", *machine.scalehsic, "run", *arguments)
    machine.until(lambda: len(queue()) == 2)
    driver.send_signal(signal.SIGTERM)
    assert driver.wait(60) == 75
    assert not queue()
