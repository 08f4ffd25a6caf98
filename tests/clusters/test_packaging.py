"""The package as users install it, run outside the checkout."""

import json
import sys
from pathlib import Path

import pytest

import scalehsic as sh

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
@pytest.mark.parametrize("route", ["wheel", "git"])
def test_an_installed_copy_runs_the_starter_workflow(machine, route):
    venv = machine.folder / "venv"
    machine.run(sys.executable, "-m", "venv", "--without-pip", venv)
    pip = [sys.executable, "-m", "pip", "--quiet"]
    target = f"git+{ROOT.as_uri()}"
    if route == "wheel":
        machine.run(*pip, "wheel", "--no-deps", ROOT)
        (target,) = machine.folder.glob("*.whl")
    # With no extras, so that a dependency that is not declared is missed.
    machine.run(*pip, "--python", venv / "bin" / "python", "install", "--no-compile", target)
    program = venv / "bin" / "scalehsic"
    assert machine.run(program, "--version").stdout == f"scalehsic {sh.__version__}\n"
    assert list(venv.glob("lib/*/site-packages/scalehsic/py.typed"))
    machine.run(program, "init", "study")
    machine.run(program, "validate", "study/workflow.yaml", "--cluster", "study/cluster/slurm.yaml")
    steps = json.loads(machine.run(program, "run", "study/workflow.yaml", "--json").stdout)["steps"]
    assert steps["network"]["result"]["discoveries"] >= 12
    assert (machine.folder / "study" / "results" / "report.html").exists()
