"""Slurm's own commands: checking and cancelling worker jobs, and submitting the driver."""

import getpass
import os
import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path

from scalehsic.errors import InputError

WARNING = 90  # seconds before its time limit at which the driver stops and requeues itself


def _run(*command: str, script: str = "") -> "subprocess.CompletedProcess[str]":
    try:
        return subprocess.run(command, input=script, capture_output=True, text=True, check=False)
    except FileNotFoundError:
        raise InputError(f"There is no {command[0]} here. Run this on a Slurm cluster.") from None


def _sbatch(script: str, *options: str) -> str:
    done = _run("sbatch", *options, script=script)
    if done.returncode:
        raise InputError(f"Slurm refused the job: {' '.join(done.stderr.split())}")
    return done.stdout.strip()


def check(script: str) -> None:
    _sbatch(script, "--test-only")


def jobs(name: str) -> dict[str, str] | None:
    """The state and reason of each of our jobs of that name, or None if Slurm does not answer."""
    done = _run("squeue", "-h", "--user", getpass.getuser(), "--name", name, "-o", "%i %T (%r)")
    lines = [line.split(" ", 1) for line in done.stdout.splitlines()]
    return None if done.returncode else dict(lines)


def cancel(name: str) -> None:
    _run("scancel", "--user", getpass.getuser(), "--name", name)


def submit(command: Sequence[str], name: str, logs: Path, options: Sequence[str]) -> str:
    """Queue a command that handles SIGUSR1 by stopping and calling `requeue`. Gives the job id."""
    log = str(logs).replace("%", "%%")
    defaults = [
        f"--job-name={name}",
        f"--output={log}/%j.log",
        "--open-mode=append",  # a requeued job would overwrite its log
        "--requeue",
        f"--signal=B:USR1@{WARNING}",
    ]
    script = f"#!/bin/sh\nexec {shlex.join(command)}\n"  # signals reach Python only through exec
    return _sbatch(script, "--parsable", *defaults, *options).partition(";")[0]


def requeue() -> None:
    if job := os.environ.get("SLURM_JOB_ID"):
        _run("scontrol", "requeue", job)
