"""Workers as batch jobs on Slurm, PBS, SGE or LSF, through dask-jobqueue."""

import asyncio
import math
import os
import shlex
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from distributed import Status

from scalehsic import files
from scalehsic.engine.call import digest
from scalehsic.engine.clusters import batch, tls
from scalehsic.engine.clusters.local import ENVIRONMENT
from scalehsic.engine.clusters.profile import Profile
from scalehsic.engine.runtime import DEFAULT_MEMORY, Runtime, parse_memory
from scalehsic.errors import InputError, log, needs_extra

_POLL = 5.0, 60.0  # the least and most seconds between questions to the queue
_WORKERS = 2  # jobs, if neither the profile nor the runtime says how many
_LOOPBACK = "127.0.0.1:0"


class Queue:
    """Keeps `workers` jobs in the queue, of one core each, until `exits` closes."""

    def __init__(self, runtime: Runtime, profile: Profile, exits: ExitStack) -> None:
        self.system, self.count = batch.SYSTEMS[profile.kind], runtime.workers or _WORKERS
        self.accepted = False  # whether the queue has taken any job
        self.refusal: InputError | None = None  # its latest
        self.unlisted: set[str] = set()  # our jobs that its latest list lacked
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
        if profile.kind == "slurm":
            batch.cancel_on_slurm(self.name)  # left by this very job, if it was killed and requeued
            exits.callback(batch.cancel_on_slurm, self.name)
        self.cluster = exits.enter_context(self._create(runtime, profile, security, key))
        # dask-jobqueue would paste the key's path into the script unquoted. It is in the prologue.
        self.cluster.new_spec["options"]["security"] = None
        self.cluster.scale(self.count)
        self.began = self.polled = time.monotonic()
        log.info("Asked %s for %s workers. Their logs: %s", profile.kind, self.count, self.folder)

    def _create(self, runtime: Runtime, profile: Profile, security: Any, key: Path) -> Any:
        try:
            import dask_jobqueue
        except ImportError:
            raise needs_extra(f"A {profile.kind} cluster", "dask-jobqueue", "jobqueue") from None
        options = dict(profile.options)
        prefix = "DASK_DISTRIBUTED__COMM__"
        environment = ENVIRONMENT | {f"{prefix}REQUIRE_ENCRYPTION": "True"}
        environment |= {f"{prefix}TLS__{name}": str(key) for name in ("CA_FILE", "WORKER__CERT")}
        job = "${SLURM_JOB_ID:-${PBS_JOBID:-${LSB_JOBID:-$JOB_ID}}}"
        prologue = [
            f'exec >>{shlex.quote(str(self.folder / self.name))}-"{job}".log 2>&1',
            *options.pop("job_script_prologue", []),
            *(f"export {name}={shlex.quote(value)}" for name, value in environment.items()),
        ]
        directives = self.system.directives + options.pop("job_extra_directives", [])
        # Left alone, the scheduler and each worker serve HTTP to anyone, on every interface.
        flags = ["--no-dashboard", "--dashboard-address", _LOOPBACK, "--memory-limit", "0"]
        http = {"dashboard_address": _LOOPBACK, "dashboard": False}
        memory = parse_memory(runtime.memory or DEFAULT_MEMORY)
        kind = getattr(dask_jobqueue, f"{profile.kind.upper()}Cluster")
        settings = {
            "job_cls": self._reporting(kind.job_cls),
            "cores": 1,
            "processes": 1,
            "memory": f"{math.ceil(memory / 2**20)}MiB",
            "nanny": False,
            "python": shlex.quote(sys.executable),
            "job_name": self.name[:15] if profile.kind == "pbs" else self.name,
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

    def _reporting(self, base: Any) -> Any:
        """The class of jobs, changed to note a refusal. dask-jobqueue only logs it, or drops it."""
        queue = self

        class Job(base):  # type: ignore[misc]
            async def _submit_job(self, file: str) -> str:
                command, script = [*shlex.split(self.submit_command), file], ""
                if getattr(self, "use_stdin", False):  # as LSF wants it
                    script = Path(command.pop()).read_text()
                return await asyncio.to_thread(batch.submit, queue.system, *command, script=script)

            async def start(self) -> None:
                try:
                    await super().start()
                    queue.accepted = True
                except InputError as refusal:
                    queue.refusal, self.status = refusal, Status.running  # with no job id

            async def close(self) -> None:
                await super().close()
                self.status = Status.closed  # which the cluster asserts when it closes

        return Job

    def replace_lost(self) -> None:
        jobs, now = dict(self.cluster.workers), time.monotonic()
        if self.refusal and jobs and not self.accepted:
            raise self.refusal
        if not jobs and not self.accepted:
            return  # they are still being submitted
        if now - self.polled < min(max(_POLL[0], (now - self.began) / 20), _POLL[1]):
            return
        for name in self._ended(jobs):
            self.cluster.workers.pop(name, None)
            self.cluster.sync(jobs[name].close)  # SGE keeps a failed job until it is deleted
        if (lost := self.count - len(self.cluster.workers)) > 0:
            why, self.refusal = f" {self.refusal}" if self.refusal else "", None
            log.warning("Replacing %s lost worker job%s.%s", lost, "s" * (lost > 1), why)
            self.cluster.scale(self.count)
        self.polled = time.monotonic()

    def _ended(self, jobs: dict[str, Any]) -> list[str]:
        """The jobs that were refused, or ended before they connected. Dask notices the others."""
        connected = {w["name"] for w in list(self.cluster.scheduler_info["workers"].values())}
        awaited = {name: job.job_id for name, job in jobs.items() if name not in connected}
        if not awaited or (live := batch.live_jobs(self.system)) is None:
            return []
        # A new job may take a while to be listed, so it must be missing twice.
        before, self.unlisted = self.unlisted, {*awaited.values()} - {*live}
        return [name for name, job in awaited.items() if job in before & self.unlisted]

    def why_idle(self) -> str:
        live = batch.live_jobs(self.system) or {}
        ours = [job.job_id for job in list(self.cluster.workers.values())]
        states = sorted({live[job] for job in ours if job in live})
        said = f"{self.system.name} says: {'; '.join(states)}. " if states else ""
        logs = sorted(self.folder.glob(f"{self.name}-*.log"), key=lambda p: p.stat().st_mtime)
        if logs and (lines := logs[-1].read_text(errors="replace").strip().splitlines()):
            return f"{said}{logs[-1]} ends: {lines[-1]}"
        return f"{said}No worker job has started."
