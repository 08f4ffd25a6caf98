"""PBS, SGE and LSF, with scripts in place of their commands that print what the manuals show."""

import os
import sys

import pytest

import scalehsic as sh
from scalehsic.engine.clusters import queues
from scalehsic.engine.job import start

# The first job fails before it connects. Each later one runs its script.
COMMAND = """#!{python}
import os, pathlib, subprocess, sys

home, name = pathlib.Path(sys.argv[0]).parent, pathlib.Path(sys.argv[0]).name
jobs = {{int(path.stem): int(path.read_text()) for path in home.glob("*.job")}}
if name in ("qsub", "bsub"):
    script = sys.stdin.read() if name == "bsub" else open(sys.argv[1]).read()
    if "-q typo" in script:
        sys.exit({refusal!r})
    job = 101 + len(jobs)
    options = dict(stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, start_new_session=True)
    pid = subprocess.Popen(["bash", "-c", script], **options).pid if jobs else 0
    (home / f"{{job}}.job").write_text(str(pid))
    print({accepted!r}.format(job))
elif name in ("qstat", "bjobs"):
    print({header!r})
    for job, pid in jobs.items():
        print({row!r}.format(job, {running!r} if pid else {failed!r}))
else:
    (home / f"{{sys.argv[1]}}.deleted").touch()
    if pid := jobs[int(sys.argv[1])]:
        os.killpg(pid, 9)
"""
SYSTEMS = {
    "pbs": {
        "refusal": "qsub: Unknown queue",
        "accepted": "{}.head",
        "header": "head:\nJob ID Username Queue Jobname SessID NDS TSK Memory Time S Time\n---",
        "row": "{}.head me workq scalehsic 4711 1 1 1gb 02:00 {} 00:00",
        "running": "R",
        "failed": "C",
    },
    "sge": {
        "refusal": 'Unable to run job: Job was rejected because job requests unknown queue "typo"',
        "accepted": 'Your job {} ("scalehsic") has been submitted',
        "header": "job-ID prior name user state submit/start at queue slots ja-task-ID\n---",
        "row": "    {} 0.50000 scalehsic me {} 01/31/2030 02:30:00 1",
        "running": "r",
        "failed": "Eqw",
    },
    "lsf": {
        "refusal": "typo: No such queue. Job not submitted.",
        "accepted": "Job <{}> is submitted to queue <normal>.",
        "header": "JOBID USER STAT QUEUE FROM_HOST EXEC_HOST JOB_NAME SUBMIT_TIME",
        "row": "{} me {} normal head node scalehsic Jan 31 02:30",
        "running": "RUN",
        "failed": "EXIT",
    },
}
PROFILE = """
version: 1
kind: {kind}
workers: 1
wait: 60
options:
  queue: {queue}
  scheduler_options: {{host: 127.0.0.1}}
  worker_extra_args: [--host, 127.0.0.1]
"""


def count_on(kind, queue, folder, monkeypatch):
    for name in ("qsub", "qstat", "qdel", "bsub", "bjobs", "bkill"):
        (folder / name).write_text(COMMAND.format(python=sys.executable, **SYSTEMS[kind]))
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    monkeypatch.setattr(queues, "_POLL", (0, 0))
    (folder / "profile.yaml").write_text(PROFILE.format(kind=kind, queue=queue))
    with start(sh.Runtime(cluster=folder / "profile.yaml", workdir=folder / "work")) as job:
        return job.fold("count", lambda _: {"n": 1}, range(3))["n"]


@pytest.mark.slow
@pytest.mark.parametrize("kind", SYSTEMS)
def test_a_job_that_dies_before_it_connects_is_submitted_again(kind, tmp_path, monkeypatch):
    assert count_on(kind, "normal", tmp_path, monkeypatch) == 3
    assert sorted(path.stem for path in tmp_path.glob("*.deleted")) == ["101", "102"]


@pytest.mark.parametrize("kind", SYSTEMS)
def test_a_bad_queue_gives_its_own_message(kind, tmp_path, monkeypatch):
    with pytest.raises(sh.InputError, match=f"refused the job: {SYSTEMS[kind]['refusal']}"):
        count_on(kind, "typo", tmp_path, monkeypatch)
