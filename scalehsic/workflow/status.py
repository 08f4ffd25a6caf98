"""Where a workflow stands, found without running or changing anything."""

from scalehsic.engine.locks import Lock
from scalehsic.engine.marker import read_marker
from scalehsic.errors import BusyError, InputError, redact
from scalehsic.workflow.record import STATE, Outcome, RunRecord
from scalehsic.workflow.run import Runner
from scalehsic.workflow.steps import Workflow


def status(workflow: Workflow) -> dict[str, Outcome]:
    """Each step as cached, running, interrupted, failed, stale or pending."""
    runner = Runner(workflow)
    last = RunRecord.read(runner.output).steps
    steps = {}
    for name, step in workflow.steps.items():
        marker, before = read_marker(runner.output / name), last.get(name, {})
        outcome = steps[name] = Outcome(
            task=step.task.name, status="stale" if marker else "pending"
        )
        try:
            cached = runner.is_cached(step)
        except InputError as error:
            cached, outcome["error"] = False, str(error)
        if before.get("status") == "running" and _locked(runner):
            outcome["status"] = "running"
        elif cached:
            outcome["status"] = "cached"
        elif before.get("status") == "running":
            outcome.update({"status": "interrupted", "reason": "run again to carry on"})
        elif before.get("status") == "failed":
            outcome.update({"status": "failed", "error": redact(before["error"])})
        if marker and (made := marker.provenance):
            outcome.update({"started": made["started"], "seconds": made["seconds"]})
    return steps


def _locked(runner: Runner) -> bool:
    try:
        with Lock(runner.output / STATE, runner.output):
            return False
    except BusyError:
        return True
