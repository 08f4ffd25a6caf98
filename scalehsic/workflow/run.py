"""Running a workflow: each step at most once, and as many as can be when some fail."""

import logging
import os
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from upath import UPath

from scalehsic import files
from scalehsic.engine.call import Call, Planned, StepKey, digest, plain
from scalehsic.engine.guards import refuse_loss, refuse_overlap
from scalehsic.engine.locks import Lock
from scalehsic.engine.marker import read_marker
from scalehsic.engine.output import Output
from scalehsic.engine.progress import duration
from scalehsic.engine.runtime import Runtime
from scalehsic.errors import BusyError, InputError, RunError, explain, log, suggest
from scalehsic.report.seal import is_untouched
from scalehsic.workflow.copies import Copies
from scalehsic.workflow.keys import Keys, stored_key
from scalehsic.workflow.load import load_workflow, missing_inputs
from scalehsic.workflow.record import FINISHED, STATE, Outcome, RunRecord, brief
from scalehsic.workflow.steps import Reference, Step, Workflow


@dataclass(frozen=True, eq=False)
class Run(Mapping[str, Any]):
    """What became of each step. `run[name]` loads that step's result."""

    output: UPath
    steps: dict[str, Outcome]

    def __getitem__(self, name: str) -> Any:
        from scalehsic.results.base import load

        if self.steps[name]["status"] not in FINISHED:
            raise KeyError(name)
        return load(self.output / name)

    def __iter__(self) -> Iterator[str]:
        return (name for name, step in self.steps.items() if step["status"] in FINISHED)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def failures(self) -> dict[str, Outcome]:
        return {name: step for name, step in self.steps.items() if step["status"] == "failed"}


def run_workflow(
    path: str | os.PathLike[str],
    *,
    runtime: Runtime | None = None,
    changes: Sequence[str] = (),
    force: Collection[str] = (),
) -> Run:
    """Run the steps of a workflow file whose results are not up to date.

    If a step fails, the steps that do not need it still run, and then the error is raised.

    Args:
        path: The workflow file.
        runtime: Where to run. What it leaves unset comes from the file.
        changes: Overrides such as "steps.network.fdr=0.01".
        force: Steps to run even if they are cached.
    """
    run = Runner(load_workflow(path, changes), runtime, force).run()
    if failed := run.failures():
        kind = InputError if all(step["bad_input"] for step in failed.values()) else RunError
        raise kind("\n".join(f"Step {name!r} failed: {s['error']}" for name, s in failed.items()))
    return run


class Runner:
    """One run of a workflow, or its plan."""

    def __init__(
        self, workflow: Workflow, runtime: Runtime | None = None, force: Collection[str] = ()
    ) -> None:
        for name in set(force) - workflow.steps.keys():
            raise InputError(f"There is no step {name!r}. {suggest(name, workflow.steps)}")
        self.workflow, self.force = workflow, force
        self.output = files.locate(workflow.output)
        self.page = self.output / "report.html"
        self.keys = Keys(workflow)
        self.sources: dict[Reference, Any] = {}
        self.record = RunRecord()

        given = (runtime or Runtime()).settled().with_defaults(workflow.runtime)
        # A folder of our own, since it is cleared and others may share the one that was named.
        shared = given.workdir and files.locate(given.workdir) / f"run-{digest(self.output)}"
        self.workdir = shared or self.output / STATE
        self.runtime = replace(given, workdir=self.workdir)
        self.copies = Copies(workflow, self.workdir, given.workdir)

    def is_cached(self, step: Step) -> bool:
        stored = stored_key(self.output / step.name)
        return self.keys.of(step) == stored and step.name not in self.force

    def run(self) -> Run:
        for error in missing_inputs(self.workflow):
            log.warning("%s", error)
        self._refuse_taken_output()
        with (
            Lock(self.output / STATE, self.output) as self.lock,
            self.runtime,
            self.copies.in_use(),
        ):
            before, steps = RunRecord.read(self.output), self.record.steps
            names = before.copies.keys() & self.workflow.steps.keys()
            self.record.copies = {name: before.copies[name] for name in names}
            halted = None
            for name, step in self.workflow.steps.items():
                blocked = [n for n in step.upstream if steps[n]["status"] not in FINISHED]
                if blocked or halted:
                    reason = f"step {(halted or blocked[0])!r} did not finish"
                    self._note(step, Outcome(status="skipped", reason=reason))
                elif isinstance(self._attempt(step), RunError):  # no step can do without workers
                    halted = name
            run = Run(self.output, steps)
            if not run.failures():
                self._tidy()
            unchanged = before.steps.keys() == steps.keys() and all(
                steps[name]["status"] == "cached" and before.steps[name]["status"] in FINISHED
                for name in steps
            )
            if not (unchanged and self.page.exists()):
                self._report(run)
            with suppress(OSError):  # last, so that a run killed before here redoes its report
                self.record.write(self.output)
        return run

    def plan(self) -> Run:
        """What a run would do. Inputs are opened and sampled here, and no output is touched."""
        runtime, steps = Runtime(memory=self.runtime.memory), self.record.steps
        for name, step in self.workflow.steps.items():
            outcome = steps[name] = Outcome(task=step.task.name, status="planned")
            try:
                if self.is_cached(step):
                    outcome["status"] = "cached"
                elif late := [n for n in step.upstream if steps[n]["status"] != "cached"]:
                    outcome["reason"] = f"can be estimated once step {late[0]!r} has run"
                else:
                    began = time.monotonic()
                    self._call(step, runtime, Call(dry_run=True))
                    outcome["seconds"] = time.monotonic() - began  # too small to have a plan
            except Planned as planned:
                outcome.update(plain(planned.cost or {}))
            except InputError as error:
                outcome.update(_failure(error))
        return Run(self.output, steps)

    def _refuse_taken_output(self) -> None:
        if marker := read_marker(self.output):
            raise InputError(
                f"{self.output} holds a result of {marker.kind}. Choose another output."
            )
        if self.output.is_file():
            raise InputError(f"The output {self.output} is a file. Name a folder.")
        if self.page.exists() and not (
            self.page.is_file() and is_untouched(self.page.read_bytes())
        ):
            raise InputError(
                f"{self.page} is not from scalehsic, or has been edited since. "
                "Move it, or choose another output."
            )

    def _attempt(self, step: Step) -> Exception | None:
        """Run a step unless it is cached, and note the outcome. Gives its error, if it fails."""
        began, folder = time.monotonic(), self.output / step.name
        try:
            if (marker := read_marker(folder)) and marker.inside:
                with Output(folder, files.unique()) as output:  # finishes its publication
                    output.discard()
            cached = self.is_cached(step)
            if not cached:
                self._execute(step, folder)
            marker = read_marker(folder)
        except BusyError:
            raise
        except Exception as error:
            self._note(step, _failure(error))
            log.debug("Step %r failed here:", step.name, exc_info=error)
            return error
        outcome = Outcome(
            status="cached" if cached else "ran",
            seconds=time.monotonic() - began,
            folder=plain(folder),
            result=marker.summary if marker else {},
        )
        self._note(step, outcome)
        return None

    def _execute(self, step: Step, folder: UPath) -> None:
        from scalehsic.data.deferred import copies_of

        self._note(step, Outcome(status="running"))
        self.record.write(self.output)
        refuse_overlap(folder, self.workflow.locations)
        refuse_loss(folder, step.task.kind, step.name)
        self.lock.verify()
        call = Call(step=StepKey(step.name, self.keys.of(step)), copies=self.copies.home)
        try:
            self._call(step, self.runtime, call)
        finally:
            self.keys.time_has_passed()
            self.record.copies[step.name] = " ".join(copies_of(call.inputs.values()))

    def _call(self, step: Step, runtime: Runtime, call: Call) -> None:
        arguments = step.settings | {"runtime": runtime}
        for key, value in step.data.items():
            with step.section.at(key):
                listed = isinstance(value, list)
                opened = [self._open(r) for k, r in step.references() if k == key]
                arguments[key] = opened if listed else opened[0]
        step.task.run_into(self.output / step.name, arguments, call)

    def _open(self, reference: Reference) -> Any:
        from scalehsic.data.open import open_data, opened
        from scalehsic.data.request import Request, pick
        from scalehsic.results.base import load

        name, columns, where = reference.name, reference.columns, reference.where
        if reference.kind == "saved":
            self.keys.confirm(self.keys.location(reference))
            return load(name)
        if reference.kind == "model":
            return load(self.output / name)
        if reference.kind == "step":
            source = opened(load(self.output / name).data, name).described(f"{name}.data")
            return (
                pick(Request(columns=columns, where=where), source) if columns or where else source
            )
        if reference not in self.sources:
            given = self.workflow.inputs[name]
            self.keys.confirm(self.keys.location(reference))
            options: dict[str, Any] = given.options | {"where": where}
            options |= {"columns": columns} if columns else {}
            paths = (
                list(map(files.locate, given.path)) if isinstance(given.path, list) else given.path
            )
            self.sources[reference] = open_data(paths, **options)
        return self.sources[reference]

    def _note(self, step: Step, outcome: Outcome) -> None:
        outcome = self.record.steps[step.name] = Outcome(task=step.task.name) | outcome
        status, detail = outcome["status"], outcome.get("error") or outcome.get("reason")
        text = f"{status}: {detail}" if detail else status
        text += f" in {duration(outcome['seconds'])}" if status == "ran" else ""
        level = logging.ERROR if status == "failed" else logging.INFO
        facts = {"step": step.name, **brief(outcome)}
        log.log(level, "[%s] %s", step.name, text, extra={"facts": facts})

    def _tidy(self) -> None:
        """Clear checkpoints that no step needs now, and copies of inputs that have changed."""
        for name in ("jobs", "kept"):
            files.remove(self.workdir / name)
        if any(step["status"] == "ran" for step in self.record.steps.values()):
            self.copies.keep_only(" ".join(self.record.copies.values()).split())

    def _report(self, run: Run) -> None:
        from scalehsic.report.page import write_page

        try:
            self._refuse_taken_output()  # again: the steps may have run for hours
            files.remove(self.page)  # so that a failure leaves no page of older results
            results = {name: run.get(name) for name in run.steps}
            write_page(results, self.page, title=self.workflow.path.stem, steps=run.steps)
        except Exception as error:  # the results stand, and the next run tries again
            log.warning("The results are saved, but not the report: %s", explain(error))


def _failure(error: Exception) -> Outcome:
    return Outcome(status="failed", error=explain(error), bad_input=isinstance(error, InputError))
