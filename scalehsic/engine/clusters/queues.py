"""Workers as batch jobs on Slurm, PBS, SGE or LSF, through dask-jobqueue."""

import math
import os
import shlex
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from scalehsic import files
from scalehsic.engine.call import digest
from scalehsic.engine.clusters import slurm, tls
from scalehsic.engine.clusters.local import ONE_THREAD, TRIM
from scalehsic.engine.clusters.profile import Profile
from scalehsic.engine.runtime import DEFAULT_MEMORY, Runtime, parse_memory
from scalehsic.errors import InputError, log

_POLL = 5.0  # seconds between questions to the queue
_WORKERS = 2  # jobs, if neither the profile nor the runtime says how many
_LOOPBACK = "127.0.0.1:0"


class Queue:
    """Keeps `workers` jobs in the queue, of one core each, until `exits` closes."""

    def __init__(self, runtime: Runtime, profile: Profile, exits: ExitStack) -> None:
        self.slurm, self.count = profile.kind == "slurm", runtime.workers or _WORKERS
        # Logs and the key go through a shared disk even when the data is in S3.
        workdir = files.locate(runtime.workdir or ".scalehsic")
        self.folder = Path(workdir.path if files.is_local(workdir) else ".scalehsic", "workers")
        self.folder = self.folder.absolute()
        self.folder.mkdir(parents=True, exist_ok=True)
        driver = os.environ.get("SLURM_JOB_ID") or files.unique()
        self.name = f"scalehsic-{digest(self.folder, driver)[:8]}"
        key, security = self.folder / f"{self.name}.pem", tls.new_security()
        key.unlink(missing_ok=True)
        tls.write_certificate(security, key)
        exits.callback(key.unlink, missing_ok=True)
        if self.slurm:
            slurm.cancel(self.name)  # left by this very job, if it was killed and requeued
            exits.callback(slurm.cancel, self.name)
        self.cluster = exits.enter_context(self._create(runtime, profile, security, key))
        # dask-jobqueue would paste the key's path into the script unquoted. It is in the prologue.
        self.cluster.new_spec["options"]["security"] = None
        if self.slurm:  # else a bad partition is only logged, and the driver waits for ever
            slurm.check(self.cluster.job_script())
        self.cluster.scale(self.count)
        self.polled = time.monotonic()
        log.info("Asked %s for %s workers. Their logs: %s", profile.kind, self.count, self.folder)

    def _create(self, runtime: Runtime, profile: Profile, security: Any, key: Path) -> Any:
        try:
            import dask_jobqueue
        except ImportError:
            raise InputError(
                f"A {profile.kind} cluster needs dask-jobqueue. "
                "Run pip install '.[jobqueue]' in the scalehsic folder."
            ) from None
        options = dict(profile.options)
        prefix = "DASK_DISTRIBUTED__COMM__"
        environment = ONE_THREAD | TRIM | {f"{prefix}REQUIRE_ENCRYPTION": "True"}
        environment |= {f"{prefix}TLS__{name}": str(key) for name in ("CA_FILE", "WORKER__CERT")}
        job = "${SLURM_JOB_ID:-${PBS_JOBID:-${LSB_JOBID:-$JOB_ID}}}"
        prologue = [
            f'exec >>{shlex.quote(str(self.folder / self.name))}-"{job}".log 2>&1',
            *options.pop("job_script_prologue", []),
            *(f"export {name}={shlex.quote(value)}" for name, value in environment.items()),
        ]
        directives = ["--output=/dev/null"] * self.slurm + options.pop("job_extra_directives", [])
        # Left alone, the scheduler and each worker serve HTTP to anyone, on every interface.
        flags = ["--no-dashboard", "--dashboard-address", _LOOPBACK, "--memory-limit", "0"]
        http = {"dashboard_address": _LOOPBACK, "dashboard": False}
        memory = parse_memory(runtime.memory or DEFAULT_MEMORY)
        kind = getattr(dask_jobqueue, f"{profile.kind.upper()}Cluster")
        settings = {
            "cores": 1,
            "processes": 1,
            "memory": f"{math.ceil(memory / 2**20)}MiB",
            "nanny": False,
            "python": shlex.quote(sys.executable),
            "job_name": self.name,
            "job_script_prologue": prologue,
            "job_extra_directives": directives,
            "worker_extra_args": flags + options.pop("worker_extra_args", []),
            "scheduler_options": http | options.pop("scheduler_options", {}),
            "silence_logs": False,
            "shared_temp_directory": str(self.folder),
        }
        try:
            return kind(**settings | options, security=security, protocol="tls://")
        except (TypeError, ValueError) as error:
            raise InputError(f"dask-jobqueue refused the profile's options: {error}") from None

    def replace_lost(self) -> None:
        if time.monotonic() - self.polled < _POLL:
            return
        jobs = dict(self.cluster.workers)
        # Dask notices a worker that leaves, but not a job that ends before it has connected.
        if self.slurm and (queued := slurm.jobs(self.name)) is not None:
            for name, job in jobs.items():
                if job.job_id and job.job_id not in queued:
                    self.cluster.workers.pop(name, None)
        if (lost := self.count - len(self.cluster.workers)) > 0:
            log.warning("Replacing %s lost worker job%s.", lost, "s" * (lost > 1))
            self.cluster.scale(self.count)
        self.polled = time.monotonic()

    def why_idle(self) -> str:
        reasons = sorted(set((slurm.jobs(self.name) or {}).values())) if self.slurm else []
        said = f"Slurm says: {'; '.join(reasons)}. " if reasons else ""
        logs = sorted(self.folder.glob(f"{self.name}-*.log"), key=lambda p: p.stat().st_mtime)
        if logs and (lines := logs[-1].read_text(errors="replace").strip().splitlines()):
            return f"{said}{logs[-1]} ends: {lines[-1]}"
        return f"{said}No worker job has started."
