"""A cluster profile: where workers come from, kept apart from what they compute."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from scalehsic.engine import document
from scalehsic.engine.clusters.batch import SYSTEMS
from scalehsic.engine.runtime import Runtime
from scalehsic.errors import suggest

SETTINGS = ("workers", "memory", "workdir", "device")
_KEYS = {
    "local": (),
    "scheduler": ("address", "certificate"),
    **dict.fromkeys(SYSTEMS, ("options", "driver")),
}
_TYPES: dict[str, Any] = {
    "wait": (int | float, "a number of seconds"),
    "address": (str, "an address such as tls://host:8786"),
    "certificate": (str, "a path"),
    "workdir": (str, "a path or URL"),
    "driver": (list, "a list of sbatch options"),
}


@dataclass(frozen=True)
class Profile:
    kind: str = "local"
    settings: dict[str, Any] = field(default_factory=dict)  # arguments of Runtime
    wait: float = 3600.0  # seconds without any worker, after which the run fails
    address: str | None = None
    certificate: str | None = None
    options: dict[str, Any] = field(default_factory=dict)  # for dask-jobqueue
    driver: list[str] = field(default_factory=list)  # for sbatch


def beside(file: Path, path: str) -> str:
    """A path that a file names, which is relative to that file."""
    return path if "://" in path else str(file.absolute().parent / Path(path).expanduser())


def read_settings(section: document.Section, file: Path) -> dict[str, Any]:
    """The arguments of Runtime that a profile, or a workflow's `runtime`, gives."""
    settings = {key: section[key] for key in SETTINGS if section.get(key) is not None}
    for key, value in settings.items():
        with section.at(key):
            Runtime(**{key: value})
    if "workdir" in settings:
        settings["workdir"] = beside(file, settings["workdir"])
    return settings


def read_profile(path: str | os.PathLike[str]) -> Profile:
    file = Path(path)
    top = document.read(file)
    top.check_version()
    kind = str(top.get("kind"))
    if kind not in _KEYS:
        raise top.error("kind", f"there is no kind of cluster {kind!r}. {suggest(kind, _KEYS)}")
    top.allow(("version", "kind", "wait", *SETTINGS, *_KEYS[kind]), f"a {kind} profile has no key")
    for key, (wanted, words) in _TYPES.items():
        if key in top and not isinstance(top[key], wanted):
            raise top.error(key, f"{key} must be {words}.")
    address = top.get("address")
    if kind == "scheduler" and not address:
        raise top.error(None, "a scheduler profile needs an address, such as tls://host:8786.")
    if address and address.startswith("tls://") != ("certificate" in top):
        raise top.error("address", "a tls:// address and a certificate go together.")
    return Profile(
        kind,
        read_settings(top, file),
        top.get("wait", Profile.wait),
        address,
        top.get("certificate") and beside(file, top["certificate"]),
        dict(top.section("options")),
        [str(option) for option in top.get("driver", [])],
    )
