"""Running a workflow: each step at most once, and as many as can be when some fail."""

import json
import logging
import os
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Any

from upath import UPath

from scalehsic import files
from scalehsic.engine.call import Call, Planned, digest, plain
from scalehsic.engine.locks import Lock
from scalehsic.engine.marker import read_marker
from scalehsic.engine.output import Output, refuse_unsafe
from scalehsic.engine.profile import read_profile
from scalehsic.engine.progress import duration
from scalehsic.engine.runtime import Runtime
from scalehsic.errors import BusyError, InputError, RunError, explain, log, suggest
from scalehsic.workflow.keys import Keys, stored_key
from scalehsic.workflow.load import load_workflow, missing_inputs
from scalehsic.workflow.steps import Reference, Step, Workflow

STATE = ".scalehsic"
Outcome = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Run(Mapping[str, Any]):
    """What became of each step. `run[name]` loads that step's result."""

    output: UPath
    steps: dict[str, Outcome]

    def __getitem__(self, name: str) -> Any:
        from scalehsic.results.base import load

        if self.steps[name]["status"] not in ("ran", "cached"):
            raise KeyError(name)
        return load(self.output / name)

    def __iter__(self) -> Iterator[str]:
        return (name for name, step in self.steps.items() if step["status"] in ("ran", "cached"))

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


def last_run(output: UPath) -> dict[str, Any]:
    with suppress(FileNotFoundError, ValueError):
        record: dict[str, Any] = json.loads((output / STATE / "run.json").read_bytes())
        if record.get("format") == 1:
            return record
    return {"steps": {}, "copies": {}}


class Runner:
    def __init__(
        self, workflow: Workflow, runtime: Runtime | None = None, force: Collection[str] = ()
    ) -> None:
        for name in set(force) - workflow.steps.keys():
            raise InputError(f"There is no step {name!r}. {suggest(name, workflow.steps)}")
        self.workflow, self.force = workflow, force
        self.output = files.locate(workflow.output)
        self.keys = Keys(workflow)
        self.sources: dict[tuple[str, object], Any] = {}
        self.outcomes: dict[str, Outcome] = {}
        self.copies: dict[str, str] = {}  # input -> its copy under workdir/ingested

        given = runtime or Runtime()
        if isinstance(given.cluster, str | os.PathLike):
            given = replace(given, cluster=read_profile(given.cluster))
        given = given.settled()
        unset = {k: v for k, v in workflow.runtime.items() if getattr(given, k) in (None, "cpu")}
        if given.client:
            unset.pop("workers", None)
        given = replace(given, **unset)
        # A folder of our own, since it is cleared and others may share the one that was named.
        shared = given.workdir and files.locate(given.workdir) / f"run-{digest(self.output)}"
        self.workdir = shared or self.output / STATE
        self.runtime = replace(given, workdir=self.workdir)

    def is_cached(self, step: Step) -> bool:
        stored = stored_key(self.output / step.name)
        return self.keys.of(step) == stored and step.name not in self.force

    def run(self) -> Run:
        for error in missing_inputs(self.workflow):
            log.warning("%s", error)
        if self.output.is_file():
            raise InputError(f"The output {self.output} is a file. Name a folder.")
        page = self.output / "report.html"
        if (
            not last_run(self.output)["steps"]
            and page.exists()
            and b"scalehsic" not in page.read_bytes()
        ):
            raise InputError(f"{page} is not from scalehsic. Move it, or choose another output.")
        with Lock(self.output / STATE, self.output) as self.lock, self.runtime:
            before = last_run(self.output)
            self.copies = {k: v for k, v in before["copies"].items() if k in self.workflow.inputs}
            halted = None
            for name, step in self.workflow.steps.items():
                done = ("ran", "cached")
                blocked = [n for n in step.upstream if self.outcomes[n]["status"] not in done]
                if blocked or halted:
                    reason = f"step {(halted or blocked[0])!r} did not finish"
                    self._note(step, status="skipped", reason=reason)
                elif isinstance(self._attempt(step), RunError):  # no step can do without workers
                    halted = name
            run = Run(self.output, self.outcomes)
            if not run.failures():
                self._tidy()
            settled = all(outcome["status"] == "cached" for outcome in self.outcomes.values())
            same = before["steps"].keys() == run.steps.keys() and all(
                outcome["status"] in ("ran", "cached") for outcome in before["steps"].values()
            )
            if not (settled and same and page.exists()):
                self._report(run)
            with suppress(OSError):  # last, so that a run killed before here redoes its report
                self._record()
        return run

    def plan(self) -> Run:
        """What a run would do. Inputs are opened and sampled here, and no output is touched."""
        runtime = Runtime(memory=self.runtime.memory)
        for name, step in self.workflow.steps.items():
            outcome: Outcome = {"status": "planned"}
            try:
                if self.is_cached(step):
                    outcome = {"status": "cached"}
                elif late := [n for n in step.upstream if self.outcomes[n]["status"] != "cached"]:
                    outcome["reason"] = f"can be estimated once step {late[0]!r} has run"
                else:
                    began = time.monotonic()
                    self._call(step, runtime, Call(dry_run=True))
                    outcome["seconds"] = time.monotonic() - began  # too small to have a plan
            except Planned as planned:
                outcome |= plain(asdict(planned.cost)) if planned.cost else {}
            except InputError as error:
                outcome = {"status": "failed", "error": str(error), "bad_input": True}
            self.outcomes[name] = {"task": step.task.name} | outcome
        return Run(self.output, self.outcomes)

    def _attempt(self, step: Step) -> Exception | None:
        began, folder = time.monotonic(), self.output / step.name
        try:
            if "inside" in (read_marker(folder) or {}).get("scalehsic", ()):
                with Output(folder, files.unique()) as output:  # finishes its publication
                    output.discard()
            cached = self.is_cached(step)
            if not cached:
                self._note(step, status="running")
                self._record()
                self._execute(step, folder)
            record: Any = read_marker(folder)
        except BusyError:
            raise
        except Exception as error:
            message, bad_input = explain(error), isinstance(error, InputError)
            self._note(step, status="failed", error=message, bad_input=bad_input)
            log.debug("Step %r failed here:", step.name, exc_info=error)
            return error
        summary = {k: v for k, v in record.items() if k not in ("scalehsic", "provenance")}
        status, seconds = "cached" if cached else "ran", time.monotonic() - began
        self._note(step, status=status, seconds=seconds, folder=plain(folder), result=summary)
        return None

    def _execute(self, step: Step, folder: UPath) -> None:
        refuse_unsafe(folder, [given.path for given in self.workflow.inputs.values()])
        call = Call(step={"name": step.name, "key": self.keys.of(step)})
        self.lock.verify()
        self._call(step, self.runtime, call)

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

        name, columns = reference.name, reference.columns
        if reference.kind in ("saved", "model"):
            return load(name if reference.kind == "saved" else self.output / name)
        if reference.kind == "step":
            source = opened(load(self.output / name).data, name).described(f"{name}.data")
            return pick(Request(columns=columns), source) if columns else source
        if (name, columns) not in self.sources:
            given = self.workflow.inputs[name]
            options: dict[str, Any] = given.options | ({"columns": columns} if columns else {})
            source = self.sources[name, columns] = open_data(given.path, **options)
            self.copies[name] = vars(source).get("key", "")
        return self.sources[name, columns]

    def _note(self, step: Step, **outcome: Any) -> None:
        self.outcomes[step.name] = outcome = {"task": step.task.name} | outcome
        status, detail = outcome["status"], outcome.get("error") or outcome.get("reason")
        text = f"{status}: {detail}" if detail else status
        text += f" in {duration(outcome['seconds'])}" if status == "ran" else ""
        facts = {"step": step.name} | {k: v for k, v in outcome.items() if k != "result"}
        level = logging.ERROR if status == "failed" else logging.INFO
        log.log(level, "[%s] %s", step.name, text, extra={"facts": facts})

    def _record(self) -> None:
        steps = {n: {k: v for k, v in o.items() if k != "result"} for n, o in self.outcomes.items()}
        record = {"format": 1, "steps": steps, "copies": self.copies}
        files.write_whole(self.output / STATE / "run.json", json.dumps(record).encode())

    def _tidy(self) -> None:
        """Clear checkpoints that no step needs now, and copies of inputs that have changed."""
        for name in ("jobs", "kept"):
            files.remove(self.workdir / name)
        for name in files.names_in(self.workdir / "ingested"):
            if name.partition(".")[0] not in self.copies.values():
                files.remove(self.workdir / "ingested" / name)

    def _report(self, run: Run) -> None:
        from scalehsic.report.page import write_page

        draft = files.temporary() / "report.html"
        try:
            results = {name: run.get(name) for name in run.steps}
            write_page(results, draft, title=self.workflow.path.stem, steps=run.steps)
            files.write_whole(self.output / "report.html", draft.read_bytes())
        except Exception as error:  # the results stand, and the next run tries again
            files.remove(self.output / "report.html")
            log.warning("The results are saved, but not the report: %s", explain(error))
