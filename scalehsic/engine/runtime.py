"""Where a job runs and how much memory it may use. Imports nothing heavy."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, Literal, Self

from scalehsic.errors import InputError

if TYPE_CHECKING:
    from upath import UPath

    from scalehsic.engine.clusters.profile import Profile
    from scalehsic.engine.clusters.remote import Cluster

DEFAULT_MEMORY = 2 * 10**9
# What a process holds before it touches data: Python, NumPy, numba, zarr, pandas and Dask.
INTERPRETER = 400 * 10**6

_SIZE = re.compile(r"\s*(\d+\.?\d*(?:e\d{1,2})?)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)


def parse_memory(memory: Any) -> int:
    """Bytes, from a number of bytes or from text such as "2GB" or "512 MiB".

    dask.utils reads the same, but importing it would double the time of `scalehsic validate`.
    """
    size = 0.0
    if isinstance(memory, Real):
        size = float(memory)
    elif isinstance(memory, str) and (match := _SIZE.fullmatch(memory)):
        number, prefix, binary = match.groups()
        power = " kmgt".index((prefix or " ").lower())
        size = float(number) * (1024 if binary else 1000) ** power
    if not 10**6 <= size < 10**18:
        raise InputError(f"memory must be a size with its unit, such as '2GB', not {memory!r}.")
    return int(size)


@dataclass
class Lifetime:
    """What a runtime holds for as long as any `with runtime:` block is open."""

    users: int = 0  # the open blocks
    cluster: "Cluster | None" = None
    seconds: float = 0.0  # spent on blocks in this process, with no worker started yet


@dataclass(frozen=True)
class Runtime:
    """Where a task runs. It changes how long the task takes, never its answer.

    Each call starts and stops the workers it needs. To share them between calls, write
    `with Runtime(workers=4) as runtime:`.

    Args:
        client: A `distributed.Client` to run on.
        workers: Worker processes to start, once a job proves long enough to gain by them. 1 runs
            in this process, on one core. Unset, an active client is used, or else threads of this
            process (one thread, if `memory` is set).
        memory: The most that each worker process may use, such as "2GB" (the default).
        workdir: A folder or URL, visible to every worker, for checkpoints and working copies of
            the data. With one, a call that was killed carries on when it is made again.
        device: "gpu" runs the largest products on a GPU.
        cluster: A profile, such as "cluster/slurm.yaml", that says where to start the workers.
    """

    client: Any = None
    workers: int | None = None
    memory: str | int | None = None
    workdir: "str | os.PathLike[str] | UPath | None" = None
    device: Literal["cpu", "gpu"] = "cpu"
    cluster: "str | os.PathLike[str] | Profile | None" = None
    lifetime: Lifetime = field(default_factory=Lifetime, repr=False, compare=False)

    def __post_init__(self) -> None:
        workers: Any = self.workers
        if workers is not None and (
            isinstance(workers, bool) or not isinstance(workers, Integral) or int(workers) < 1
        ):
            raise InputError(f"workers must be a positive whole number, not {workers!r}.")
        if self.memory is not None:
            parse_memory(self.memory)
        if not isinstance(self.workdir, str | os.PathLike | None) and not hasattr(
            self.workdir, "fs"
        ):
            raise InputError(f"workdir must be a path or URL, not {self.workdir!r}.")
        if self.device not in ("cpu", "gpu"):
            raise InputError(f"device must be 'cpu' or 'gpu', not {self.device!r}.")
        if self.client is not None and not hasattr(self.client, "submit"):
            raise InputError(f"client must be a distributed.Client, not {self.client!r}.")
        if self.client is not None and (workers is not None or self.cluster is not None):
            raise InputError("A client brings its own workers: leave out workers and cluster.")

    def settled(self) -> "Runtime":
        """This runtime with its profile read, and the profile's settings where it has none."""
        if self.cluster is None:
            return self
        from scalehsic.engine.clusters.profile import Profile, read_profile

        profile = self.cluster if isinstance(self.cluster, Profile) else read_profile(self.cluster)
        cluster = None if profile.kind == "local" else profile
        return replace(self.with_defaults(profile.settings), cluster=cluster)

    def with_defaults(self, settings: Mapping[str, Any]) -> "Runtime":
        """This runtime, with these of its arguments wherever it leaves them unset."""
        unset = {k: v for k, v in settings.items() if getattr(self, k) in (None, "cpu")}
        if self.client:
            unset.pop("workers", None)
        return replace(self, **unset)

    def __enter__(self) -> Self:
        self.lifetime.users += 1
        return self

    def __exit__(self, *_: object) -> None:
        self.lifetime.users -= 1
        if self.lifetime.users == 0:
            cluster = self.lifetime.cluster
            self.lifetime.cluster, self.lifetime.seconds = None, 0.0
            if cluster is not None:
                cluster.close()

    def __reduce__(self) -> tuple[Any, ...]:
        # scikit-learn copies an estimator's parameters, and a running cluster cannot be copied.
        settings = self.client, self.workers, self.memory, self.workdir, self.device, self.cluster
        return Runtime, settings


def budget(memory: int) -> int:
    """The bytes that one task's arrays may use in a process limited to `memory`."""
    # The last tenth is for the allocator's slack and for results that wait to be merged.
    return max(int(0.9 * (memory - INTERPRETER)), memory // 8)
