"""Cache keys. A step's key covers what decides its answer, and nothing about where it runs."""

from functools import cache

from upath import UPath

from scalehsic.data.identity import fingerprint
from scalehsic.engine.call import algorithm, digest
from scalehsic.engine.marker import files_of, read_marker
from scalehsic.errors import InputError
from scalehsic.files import names_in
from scalehsic.workflow.steps import Reference, Step, Workflow


class Keys:
    def __init__(self, workflow: Workflow) -> None:
        self.workflow = workflow
        self.content = cache(fingerprint)
        self.known: dict[str, str] = {}

    def of(self, step: Step) -> str:
        if step.name not in self.known:
            data = [(key, self._reference(r), r.columns) for key, r in step.references()]
            settings = step.task.settings(step.settings)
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
    record = read_marker(folder)
    if record is None or "inside" in record["scalehsic"]:
        return None
    if not names_in(files_of(folder, record)) >= set(record["scalehsic"].get("files", ())):
        return None
    return (record.get("provenance", {}).get("step") or {}).get("key")
