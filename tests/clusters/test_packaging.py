"""The package as users install it, run outside the checkout."""

import json
import sys
from pathlib import Path

import pytest

import scalehsic as sh

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
def test_installed_copies_run_the_starter_workflow(machine):
    venv, pip = machine.folder / "venv", [sys.executable, "-m", "pip", "--quiet"]
    machine.run(sys.executable, "-m", "venv", "--without-pip", venv)
    machine.run(*pip, "wheel", "--no-deps", ROOT)
    (wheel,) = machine.folder.glob("*.whl")
    pip += ["--python", venv / "bin" / "python"]
    program = venv / "bin" / "scalehsic"
    for study, target in (("wheel", wheel), ("git", f"git+{ROOT.as_uri()}")):
        # With no extras, so that a dependency that is not declared is missed.
        machine.run(*pip, "install", "--no-compile", target)
        assert machine.run(program, "--version").stdout == f"scalehsic {sh.__version__}\n"
        assert list(venv.glob("lib/*/site-packages/scalehsic/py.typed"))
        flow = f"{study}/workflow.yaml"
        machine.run(program, "init", study)
        machine.run(program, "validate", flow, "--cluster", f"{study}/cluster/slurm.yaml")
        steps = json.loads(machine.run(program, "run", flow, "--json").stdout)["steps"]
        assert steps["network"]["result"]["discoveries"] >= 12
        assert (machine.folder / study / "results" / "report.html").exists()
        machine.run(*pip, "uninstall", "--yes", "scalehsic")
        assert not program.exists()
