"""The package as users install it, run outside the checkout."""

import json
import re
import sys
from pathlib import Path

import pytest

import scalehsic as sh

ROOT = Path(__file__).parents[2]
GRAPH = """
import scalehsic as sh
sh.screen(sh.simulate(rows=200, columns=4).data).to_networkx()
"""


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
        for extra, file in (("netcdf", "f.nc"), ("anndata", "f.h5ad"), ("s3", "s3://b/f.csv")):
            (machine.folder / Path(file).name).touch()
            refusal = machine.run(program, "inspect", file, status=2)
            assert f"scalehsic[{extra}]" in refusal.stderr
        machine.run(venv / "bin" / "python", "-c", GRAPH)
        machine.run(*pip, "uninstall", "--yes", "scalehsic")
        assert not program.exists()

    # The manual needs nothing that [all] leaves out.
    machine.run(*pip, "install", "--no-compile", f"{wheel}[all]")
    manual = "".join(page.read_text("utf-8") for page in (ROOT / "docs").rglob("*.md"))
    imports = sorted(set(re.findall(r"^(?:from \S+ )?import [\w., ]+$", manual, re.M)))
    assert not machine.run(venv / "bin" / "python", "-c", "\n".join([*imports, GRAPH])).stdout
