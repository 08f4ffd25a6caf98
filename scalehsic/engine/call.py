"""One call of a task: what was asked, and what happened. It becomes the result's provenance."""

import dataclasses
import hashlib
import json
import math
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from scalehsic.errors import redact

if TYPE_CHECKING:
    from upath import UPath

    from scalehsic.data.source import Source

_LIBRARIES = ("scalehsic", "numpy", "scipy", "numba", "zarr", "pandas", "xarray", "distributed")
_PLUMBING = ("cli", "engine", "report", "results", "workflow")  # which changes no answer


@dataclass(frozen=True)
class Cost:
    """What a job expects its heavy pass to take."""

    seconds: float  # on one core
    method: str | None = None
    blocks: int | None = None
    memory: int | None = None  # bytes for each worker
    disk: int | None = None  # bytes


@dataclass
class Tally:
    """What the passes with one label took in all."""

    blocks: int = 0
    resumed: int = 0  # the blocks that came from checkpoints
    seconds: float = 0.0


@dataclass(frozen=True)
class StepKey:
    """The workflow step that a call is, and its cache key."""

    name: str
    key: str


class Planned(BaseException):
    """Ends a dry run at the point where the real work would start."""

    def __init__(self, cost: Cost | None) -> None:
        self.cost = cost


@dataclass
class Call:
    """A task's arguments and inputs, and what its jobs note as they run."""

    task: str = ""
    arguments: dict[str, Any] = field(default_factory=dict)  # all but the data and the runtime
    step: StepKey | None = None
    dry_run: bool = False
    paged: bool = False  # whether the result is saved with a page, whatever its kind
    repeatable: bool = True  # the arguments and inputs say all: no function or model object
    started: float = field(default_factory=time.time)
    inputs: dict[str, "Source"] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)  # what reading them chose or left out
    passes: dict[str, Tally] = field(default_factory=dict)
    unsaved: "list[UPath] | None" = None  # if a list: checkpoints to clear once the result is saved
    copies: "UPath | None" = None  # where the copies of inputs are kept, if not in the workdir
    worker_peak: int = 0
    checkpoint_seconds: float = 0.0

    @property
    def origins(self) -> list[str]:
        """The paths and URLs that the inputs came from."""
        return [source.origin for source in self.inputs.values() if source.origin]

    def provenance(self) -> dict[str, Any]:
        modules = {name: sys.modules.get(name) for name in _LIBRARIES}
        return {
            "task": self.task,
            "step": plain(self.step),
            "arguments": plain(self.arguments),
            "inputs": {
                name: {
                    "name": redact(source.name),
                    "shape": plain(source.shape),
                    "fingerprint": source.fingerprint(),
                }
                for name, source in self.inputs.items()
            },
            "versions": {"python": sys.version.split()[0], "algorithm": algorithm()}
            | {name: module.__version__ for name, module in modules.items() if module},
            "started": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(self.started)),
            "seconds": time.time() - self.started,
            "passes": plain(self.passes),
            "checkpoint_seconds": self.checkpoint_seconds,
            "peak_memory": {"driver": peak_memory(), "worker": self.worker_peak or None},
        }


current: ContextVar[Call | None] = ContextVar("call", default=None)


@contextmanager
def calling(call: Call) -> Iterator[None]:
    """Jobs started inside this block belong to `call`."""
    token = current.set(call)
    try:
        yield
    finally:
        current.reset(token)


def peak_memory() -> int:
    """The most resident memory this process has had, in bytes."""
    if sys.platform == "linux":  # getrusage would include the peak of the parent before exec
        status = Path("/proc/self/status").read_text()
        return 1024 * int(status.split("VmHWM:")[1].split()[0])
    if sys.platform == "win32":
        import psutil

        return psutil.Process().memory_info().peak_wset
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def plain(value: Any) -> Any:
    """A value as strict JSON for people and other programs to read: NaN becomes null."""
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if value is None or isinstance(value, bool | int | str):
        return value
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [plain(item) for item in value]
    if dataclasses.is_dataclass(value):
        named = {"name": value.name} if hasattr(value, "name") else {}
        return named | {f.name: plain(getattr(value, f.name)) for f in dataclasses.fields(value)}
    if hasattr(value, "tolist"):
        return plain(value.tolist())
    if callable(value):
        return getattr(value, "__qualname__", type(value).__name__)
    return redact(str(value))


def digest(*values: Any) -> str:
    """A short hash of plain values."""
    return hashlib.sha256(json.dumps(plain(values), sort_keys=True).encode()).hexdigest()[:20]


@cache
def algorithm() -> str:
    """A hash of the code that computes results, so that no one must remember to bump a number."""
    package = Path(__file__).parents[1]
    paths = sorted(package.rglob("*.py"))
    code = (p.read_bytes() for p in paths if p.relative_to(package).parts[0] not in _PLUMBING)
    return hashlib.sha256(b"".join(code)).hexdigest()[:20]
