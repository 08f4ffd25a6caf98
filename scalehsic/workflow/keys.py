"""Cache keys. A step's key covers what decides its answer, and nothing about where it runs."""

import re

from upath import UPath

from scalehsic.data.conditions import Where, nothing_left
from scalehsic.data.identity import File, fingerprint
from scalehsic.engine.call import algorithm, digest
from scalehsic.engine.marker import read_marker
from scalehsic.errors import InputError
from scalehsic.files import locate, names_in
from scalehsic.workflow.steps import Reference, Step, Workflow

# What Spark and Dask write again beside the partitions whenever one is added.
_SUMMARY = re.compile(r"/\.?_(SUCCESS|metadata|common_metadata)(\.crc)?$")

Location = tuple[tuple[str, ...], Where]  # paths or globs, and the conditions on their partitions


def content(location: Location) -> str:
    """A digest of where an input is, through any links, and of what is in it.

    Partitions that its conditions rule out play no part, and are not opened.
    """
    from scalehsic.data.members import expand, partition_of, unfiltered

    def keep(files: list[File]) -> list[File]:
        kept = unfiltered(files, [partition_of(file.name) for file in files], where)
        if files and not kept:
            raise nothing_left(paths[0], where)
        return [file for file in kept if not where or not _SUMMARY.search(file.name)]

    paths, where = location
    found = expand(list(paths) if paths[1:] else paths[0])
    found = unfiltered(found, [member.partition for member in found], where)
    return digest([(locate(member.path), fingerprint(member.path, keep)) for member in found])


class Keys:
    """The keys of a workflow's steps. Each input is looked at once, when it is first needed."""

    def __init__(self, workflow: Workflow) -> None:
        self.workflow = workflow
        self.known: dict[str, str] = {}
        self.contents: dict[Location, str] = {}
        self.recent: set[Location] = set()  # those looked at since a step last ran

    def location(self, reference: Reference) -> Location:
        given = self.workflow.inputs[reference.name] if reference.kind == "input" else None
        return tuple(given.paths if given else [reference.name]), reference.where

    def content(self, location: Location) -> str:
        if location not in self.contents:
            self.contents[location] = content(location)
            self.recent.add(location)
        return self.contents[location]

    def time_has_passed(self) -> None:
        """Make `confirm` look at every input again, as a step has run since it last did."""
        self.recent.clear()

    def confirm(self, location: Location) -> None:
        """Refuse to read what is no longer the input that the keys stand for."""
        if location not in self.recent and self.content(location) != content(location):
            raise InputError(
                f"{location[0][0]} changed while the workflow was running. Run it again once "
                "nothing is writing there."
            )
        self.recent.add(location)

    def of(self, step: Step) -> str:
        if step.name not in self.known:
            data = [(key, self._reference(r), r.columns, r.where) for key, r in step.references()]
            settings = step.settings | step.task.settings(step.settings)
            self.known[step.name] = digest(step.task.name, settings, data, algorithm())
        return self.known[step.name]

    def _reference(self, reference: Reference) -> object:
        if reference.kind in ("step", "model"):
            return self.of(self.workflow.steps[reference.name])
        if reference.kind == "saved":
            return self.content(self.location(reference))
        given = self.workflow.inputs[reference.name]
        try:
            return self.content(self.location(reference)), given.options
        except InputError as error:
            raise InputError(f"{given.place}: {error}") from None


def stored_key(folder: UPath) -> str | None:
    """The key of the step whose whole result is in `folder`."""
    marker = read_marker(folder)
    if marker is None or marker.inside or not names_in(folder).issuperset(marker.files):
        return None
    return marker.step.get("key")
