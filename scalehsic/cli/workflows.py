"""The commands that take a workflow file."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from scalehsic.cli import process
from scalehsic.cli.process import as_process, output_options, print_json, runtime_options
from scalehsic.engine.progress import duration, printable, size
from scalehsic.errors import InputError, redact

if TYPE_CHECKING:
    from scalehsic.workflow.steps import Workflow


def _workflow_options() -> list[click.Parameter]:
    return [
        click.Argument(["workflow"], type=click.Path()),
        click.Option(
            ["--set", "changes"],
            multiple=True,
            metavar="KEY=VALUE",
            help="Override the file, as in steps.network.fdr=0.01.",
        ),
    ]


def _load(options: dict[str, Any]) -> "Workflow":
    from scalehsic.workflow.load import load_workflow

    return load_workflow(options["workflow"], options["changes"])


def _table(steps: Mapping[str, Mapping[str, Any]], columns: dict[str, Any]) -> None:
    rows = [["step", *(heading for heading, _ in columns.values()), ""]]
    for name, step in steps.items():
        cells = [
            show(step[k]) if step.get(k) is not None else "-" for k, (_, show) in columns.items()
        ]
        rows.append([name, *cells, step.get("error") or step.get("reason") or ""])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        line = "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True))
        click.echo(printable(line.rstrip()))


_BASIC = {"task": ("task", str), "status": ("status", str)}
_PLAN = {
    "method": ("method", str),
    "blocks": ("blocks", "{:,}".format),
    "memory": ("memory", size),
    "disk": ("disk", size),
    "seconds": ("time on one core", duration),
}


@click.command(params=[*_workflow_options(), *runtime_options(), *output_options()])
@click.option("--force", multiple=True, metavar="STEP", help="Run this step even if it is cached.")
@click.option("--dry-run", is_flag=True, help="Show what would run, and what it would cost.")
def run(**options: Any) -> None:
    """Run the steps of a workflow that are not up to date."""
    with as_process(options):
        workflow, runtime = _load(options), process.take_runtime(options)

        from scalehsic.workflow.run import Runner

        runner = Runner(workflow, runtime, options["force"])
        done = runner.plan() if options["dry_run"] else runner.run()
        if options["as_json"]:
            print_json({"output": done.output, "steps": done.steps})
        elif options["dry_run"]:
            _table(done.steps, _BASIC | _PLAN)
        else:
            for name in [name for name, step in done.steps.items() if step["status"] == "ran"]:
                click.echo(click.style(f"== {name}", bold=True) + f"\n{done[name]}\n")
            _table(done.steps, _BASIC | {"seconds": ("time", duration)})
            click.echo(f"\nResults and report.html are in {redact(str(done.output))}")
    if failed := done.failures().values():
        sys.exit(process.BAD_INPUT if all(s["bad_input"] for s in failed) else process.FAILED)


@click.command(params=[*_workflow_options(), *output_options()])
@click.option("--cluster", type=click.Path(), help="Check this profile too.")
def validate(**options: Any) -> None:
    """Check a workflow file without running it."""
    with as_process(options):
        from scalehsic.engine.clusters.profile import read_profile
        from scalehsic.workflow.load import missing_inputs

        workflow = _load(options)
        if options["cluster"]:
            read_profile(options["cluster"])
        if missing := list(missing_inputs(workflow)):
            raise InputError("\n".join(map(str, missing)))
        if options["as_json"]:
            print_json({"valid": True, "steps": list(workflow.steps)})
        else:
            click.echo(f"{workflow.path} is valid. Steps, in order: {', '.join(workflow.steps)}")


@click.command(params=[*_workflow_options(), *output_options()])
def status(**options: Any) -> None:
    """Show which steps of a workflow are done, running, stale or failed."""
    with as_process(options):
        from scalehsic.workflow.status import status

        steps = status(_load(options))
        if options["as_json"]:
            print_json({"steps": steps})
        else:
            _table(steps, _BASIC | {"started": ("result from", str), "seconds": ("took", duration)})


@click.command(params=[*_workflow_options(), *runtime_options(), *output_options()])
@click.option("--force", multiple=True, metavar="STEP", help="Run this step even if it is cached.")
def submit(**options: Any) -> None:
    """Send a workflow's driver to Slurm, to be requeued at its time limit."""
    with as_process(options):
        from scalehsic import files
        from scalehsic.engine.clusters import batch
        from scalehsic.engine.clusters.profile import read_profile
        from scalehsic.workflow.load import missing_inputs
        from scalehsic.workflow.record import STATE
        from scalehsic.workflow.run import Runner

        workflow, cluster = _load(options), options["cluster"]
        if cluster is None or (profile := read_profile(cluster)).kind != "slurm":
            raise InputError("submit needs a Slurm profile, as in --cluster cluster/slurm.yaml.")
        for error in missing_inputs(workflow):
            raise error
        command = [sys.executable, "-m", "scalehsic", "run"]
        for key in process.RUNTIME_KEYS:
            command += [f"--{key}={options[key]}"] * (options[key] is not None)
        runner = Runner(workflow, process.take_runtime(options), options["force"])
        # The date is fixed now, so that a driver requeued after midnight finds its checkpoints.
        command += [f"--set={change}" for change in (*options["changes"], f"date={workflow.date}")]
        command += [f"--force={step}" for step in options["force"]]
        command += ["--", str(workflow.path.absolute())]
        home = runner.output.path if files.is_local(runner.output) else Path.cwd()
        logs = Path(home, STATE, "logs")
        logs.mkdir(parents=True, exist_ok=True)
        job = batch.submit_driver(command, f"scalehsic-{workflow.path.stem}", logs, profile.driver)
        if options["as_json"]:
            print_json({"job": job, "log": logs / f"{job}.log"})
        else:
            click.echo(f"Submitted job {job}. Its log: {logs / job}.log")


COMMANDS = (run, validate, status, submit)
