"""The manual's examples run as written, and its links lead somewhere.

A page's blocks run in order, in an empty folder, after any that makes its example data.
 Python is executed. YAML whose first line is a
comment with a file name is saved under that name, and any other whole workflow is checked. Every
`scalehsic` command is run, but for those in `NOT_RUN`.
"""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr
from click.testing import CliRunner

from scalehsic.cli import main
from scalehsic.workflow.load import load_workflow

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

MAKES_DATA = "<!-- makes the example data -->\n\n"
# These need machines that the quick tests lack. Their options are still checked.
NOT_RUN = {
    "run workflow.yaml --cluster cluster/slurm.yaml",
    "submit workflow.yaml --cluster cluster/slurm.yaml",
    "hsic x.zarr y.zarr --method exact --device gpu",
}
# Files that a page speaks of as the reader's own, and so does not make: their columns.
READERS_OWN = {
    "table.csv": "age height weight outcome",
    "diamonds.csv": "x y z price",
    "expression.csv": "s1 s2 s3 s4 s5 s6 s7 s8 s9 s10 s11 s12",
    "x.zarr": "a b",
    "y.zarr": "c d",
}

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page):
    text = page.read_text("utf-8")
    matches = re.finditer(r"^```(\w*)\n(.*?)^```", text, re.M | re.S)
    for match in sorted(matches, key=lambda m: not text[: m.start()].endswith(MAKES_DATA)):
        yield match[1], match[2], text.count("\n", 0, match.start(2))


def commands(language, code):
    if language in ("sh", "bash", "console"):
        for line in code.replace("\\\n", " ").splitlines():
            if found := re.search(r"\bscalehsic ([\w-].*?)(?: [|>&].*|\)\".*)?$", line):
                yield shlex.split(found[1], comments=True)


def provide(name):
    columns = READERS_OWN[name].split()
    values = np.random.default_rng(len(name)).normal(size=(40, len(columns)))
    if name.endswith(".zarr"):
        zarr.create_array(name, data=values)
    else:
        pd.DataFrame(values, columns=columns).to_csv(name, index=False)


def run(words):
    if shlex.join(words) in NOT_RUN:
        main.commands[words[0]].make_context(words[0], words[1:])
        return
    for name in READERS_OWN.keys() & {word.partition(":")[0] for word in words}:
        if not Path(name).exists():
            provide(name)
    ran = CliRunner().invoke(main, words, catch_exceptions=False)
    assert ran.exit_code == 0, f"scalehsic {shlex.join(words)}\n{ran.output}"


@each_page
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for language, code, line in blocks(page):
        if language == "python":
            exec(compile("\n" * line + code, page, "exec"), names)
        elif language == "yaml" and (named := re.match(r"# ([\w.-]+\.yaml)\n", code)):
            Path(named[1]).write_text(code, "utf-8")
        elif language == "yaml" and code.startswith("version:") and "\nsteps:" in code:
            Path("unnamed.yaml").write_text(code, "utf-8")
            assert load_workflow("unnamed.yaml").steps
        for words in commands(language, code):
            run(words)


def test_the_commands_that_are_not_run_are_in_the_manual():
    found = (commands(language, code) for page in PAGES for language, code, _ in blocks(page))
    assert {shlex.join(words) for block in found for words in block} >= NOT_RUN


@each_page
def test_links_lead_to_files_and_headings(page):
    def prose(page):
        return re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.M | re.S)

    for file, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose(target), re.M)
            slugs = [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
            assert anchor in slugs, f"{file}#{anchor}"
