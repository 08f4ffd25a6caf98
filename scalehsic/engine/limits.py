"""The cores and memory that this process may use, in a container or a Slurm job as well."""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path

_MEMBERSHIP, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_UNLIMITED = 2**62


def cores() -> int:
    from dask.system import CPU_COUNT  # which heeds affinity and a cgroup's quota

    # Slurm pins a job to its cores only where a site has set that up.
    return min(CPU_COUNT, _slurm("CPUS_PER_TASK") or _slurm("CPUS_ON_NODE") or CPU_COUNT)


@cache
def allowed_memory() -> int:
    """The bytes above which this process and its children are killed, or a huge number."""
    mebibytes = _slurm("MEM_PER_NODE") or _slurm("MEM_PER_CPU") * _slurm("CPUS_ON_NODE")
    return min([mebibytes * 2**20 or _UNLIMITED, *_cgroup_limits()])


def _slurm(name: str) -> int:
    value = os.environ.get(f"SLURM_{name}", "")
    return int(value) if value.isdigit() else 0


def _cgroup_limits() -> list[int]:
    """The memory limits of this process's cgroup and of those above it, in either version.

    `distributed.system` reads only the root's, and Slurm and systemd set theirs further down.
    """
    limits = []
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else []:
        _, controllers, path = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        group = Path(path.lstrip("/"))
        name = "memory.limit_in_bytes" if controllers else "memory.max"
        for folder in (group, *group.parents):
            with suppress(OSError, ValueError):  # a container sees only its own, at the root
                limits.append(int((_CGROUPS / controllers / folder / name).read_text()))
    return limits
