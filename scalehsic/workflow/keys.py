"""Cache keys. A step's key covers what decides its answer, and nothing about where it runs."""

from upath import UPath

from scalehsic.data.identity import fingerprint
from scalehsic.engine.call import algorithm, digest
from scalehsic.engine.marker import read_marker
from scalehsic.errors import InputError
from scalehsic.files import locate, names_in
from scalehsic.workflow.steps import Reference, Step, Workflow


def content(location: str) -> str:
    """A digest of where an input is, through any links, and of what is in it."""
    return digest(locate(location), fingerprint(location))


class Keys:
    """The keys of a workflow's steps. Each input is looked at once, when it is first needed."""

    def __init__(self, workflow: Workflow) -> None:
        self.workflow = workflow
        self.known: dict[str, str] = {}
        self.contents: dict[str, str] = {}  # by location
        self.recent: set[str] = set()  # the locations looked at since a step last ran

    def content(self, location: str) -> str:
        if location not in self.contents:
            self.contents[location] = content(location)
            self.recent.add(location)
        return self.contents[location]

    def time_has_passed(self) -> None:
        self.recent.clear()

    def confirm(self, location: str) -> None:
        """Refuse to read what is no longer the input that the keys stand for."""
        if location not in self.recent and self.content(location) != content(location):
            raise InputError(
                f"{location} changed while the workflow was running. Run it again once nothing "
                "is writing there."
            )
        self.recent.add(location)

    def of(self, step: Step) -> str:
        if step.name not in self.known:
            data = [(key, self._reference(r), r.columns) for key, r in step.references()]
            settings = step.settings | step.task.settings(step.settings)
            self.known[step.name] = digest(step.task.name, settings, data, algorithm())
        return self.known[step.name]

    def _reference(self, reference: Reference) -> object:
        if reference.kind in ("step", "model"):
            return self.of(self.workflow.steps[reference.name])
        if reference.kind == "saved":
            return self.content(reference.name)
        given = self.workflow.inputs[reference.name]
        try:
            return self.content(given.path), given.options
        except InputError as error:
            raise InputError(f"{given.place}: {error}") from None


def stored_key(folder: UPath) -> str | None:
    """The key of the step whose whole result is in `folder`."""
    marker = read_marker(folder)
    if marker is None or marker.inside or not names_in(folder).issuperset(marker.files):
        return None
    return marker.step.get("key")
