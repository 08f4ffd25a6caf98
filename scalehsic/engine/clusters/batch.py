"""The batch systems' own commands: submitting and listing jobs, and on Slurm the driver's job."""

import getpass
import os
import re
import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from scalehsic.errors import InputError

WARNING = 90  # seconds before its time limit at which the driver stops and requeues itself


class System(NamedTuple):
    """What differs between batch systems, beyond what dask-jobqueue knows."""

    name: str
    directives: list[str]  # for each worker's script, which keeps its own log
    listing: str  # the command that lists the jobs of the user whose name follows
    state: int  # the column of that list that has a job's state
    ended: str  # a pattern for the states from which a job will never run


# SGE ignores a script's #! line by default, and may run it in csh. LSF would mail the output.
SYSTEMS = {
    "slurm": System("Slurm", ["--output=/dev/null"], "squeue -h -o '%i %T:%r' -u", 1, ""),
    "pbs": System("PBS", ["-S /bin/bash", "-j oe", "-o /dev/null"], "qstat -u", -2, "C|F"),
    "sge": System("SGE", ["-S /bin/bash", "-o /dev/null"], "qstat -u", 4, "E.*"),
    "lsf": System("LSF", ["-o /dev/null"], "bjobs -u", 2, "DONE|EXIT|ZOMBI"),
}


def _run(*command: str, script: str = "") -> "subprocess.CompletedProcess[str]":
    try:
        return subprocess.run(command, input=script, capture_output=True, text=True, check=False)
    except FileNotFoundError:
        raise InputError(f"There is no {command[0]} here. Run this on the cluster.") from None


def submit(system: System, *command: str, script: str = "") -> str:
    """What a command that submits a job prints. A refusal is raised in the system's own words."""
    done = _run(*command, script=script)
    if done.returncode:
        reason = " ".join((done.stderr or done.stdout).split())
        raise InputError(f"{system.name} refused the job: {reason}")
    return done.stdout.strip()


def live_jobs(system: System) -> dict[str, str] | None:
    """The state of each of this user's jobs that may yet run, or None if there is no answer."""
    done = _run(*shlex.split(system.listing), getpass.getuser())
    if done.returncode and "job found" not in done.stderr:  # LSF may count an empty list as failure
        return None
    states = {}
    for line in done.stdout.splitlines():
        words, job = line.split(), re.match(r"\s{0,9}(\d+)", line)
        if job and len(words) > max(1, system.state):
            states[job[1]] = words[system.state]
    return {job: state for job, state in states.items() if not re.fullmatch(system.ended, state)}


def cancel_on_slurm(name: str) -> None:
    _run("scancel", "--user", getpass.getuser(), "--name", name)


def submit_driver(command: Sequence[str], name: str, logs: Path, options: Sequence[str]) -> str:
    """Queue a command that handles SIGUSR1 by stopping and calling `requeue`. Gives the job id."""
    log = str(logs).replace("%", "%%")
    defaults = [
        "--parsable",
        f"--job-name={name}",
        f"--output={log}/%j.log",
        "--open-mode=append",  # a requeued job would overwrite its log
        "--requeue",
        f"--signal=B:USR1@{WARNING}",
    ]
    script = f"#!/bin/sh\nexec {shlex.join(command)}\n"  # signals reach Python only through exec
    return submit(SYSTEMS["slurm"], "sbatch", *defaults, *options, script=script).partition(";")[0]


def requeue() -> None:
    if job := os.environ.get("SLURM_JOB_ID"):
        _run("scontrol", "requeue", job)
