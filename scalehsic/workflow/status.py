"""Where a workflow stands, found without running or changing anything."""

from scalehsic.engine.locks import Lock
from scalehsic.engine.marker import read_marker
from scalehsic.errors import BusyError, InputError
from scalehsic.workflow.run import STATE, Outcome, Runner, last_run
from scalehsic.workflow.steps import Workflow


def status(workflow: Workflow) -> dict[str, Outcome]:
    """Each step as cached, running, interrupted, failed, stale or pending."""
    runner = Runner(workflow)
    last = last_run(runner.output)["steps"]
    steps = {}
    for name, step in workflow.steps.items():
        record, before = read_marker(runner.output / name), last.get(name, {})
        outcome: Outcome = {"status": "stale" if record else "pending"}
        try:
            cached = runner.is_cached(step)
        except InputError as error:
            cached, outcome["error"] = False, str(error)
        if before.get("status") == "running" and _locked(runner):
            outcome["status"] = "running"
        elif cached:
            outcome["status"] = "cached"
        elif before.get("status") == "running":
            outcome |= {"status": "interrupted", "reason": "run again to carry on"}
        elif before.get("status") == "failed":
            outcome |= {"status": "failed", "error": before["error"]}
        known = (record or {}).get("provenance", {})
        times = {key: known[key] for key in ("started", "seconds") if key in known}
        steps[name] = {"task": step.task.name} | outcome | times
    return steps


def _locked(runner: Runner) -> bool:
    try:
        with Lock(runner.output / STATE, runner.output):
            return False
    except BusyError:
        return True
