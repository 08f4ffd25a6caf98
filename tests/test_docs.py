"""The manual's examples run as written, and its links lead somewhere.

A page's blocks run in order, in an empty folder. Python is executed. YAML whose first line is a
comment with a file name is saved under that name. A `scalehsic` command is always parsed, and is
run unless it needs a cluster or an input that the page has not made.
"""

import re
import shlex
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from scalehsic.cli import main
from scalehsic.data.open import parse_argument

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page):
    text = page.read_text("utf-8")
    for match in re.finditer(r"^```(\w*)\n(.*?)^```", text, re.M | re.S):
        yield match[1], match[2], text.count("\n", 0, match.start(2))


def commands(code):
    for line in code.replace("\\\n", " ").splitlines():
        found = re.match(r"(?:\$ )?(?:\S*/)?scalehsic (\w.*?)(?: [|>&].*)?$", line)
        if found:
            yield shlex.split(found[1], comments=True)


def can_run(words):
    command = main.commands[words[0]]
    given = command.make_context(words[0], words[1:]).params
    inputs = [p.name for p in command.params if isinstance(p, click.Argument) and p.name != "out"]
    values = [given[name] for name in inputs if given[name]]
    paths = [p for value in values for p in (value if isinstance(value, tuple) else [value])]
    local = not given.get("cluster") and given.get("device") != "gpu" and "://" not in str(given)
    return local and all(Path(parse_argument(str(path))[0]).exists() for path in paths)


@each_page
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for language, code, line in blocks(page):
        if language == "python":
            exec(compile("\n" * line + code, page, "exec"), names)
        elif language == "yaml" and (named := re.match(r"# ([\w.-]+\.yaml)\n", code)):
            Path(named[1]).write_text(code, "utf-8")
        elif language in ("sh", "bash", "console"):
            for words in commands(code):
                if "--help" in words or can_run(words):
                    ran = CliRunner().invoke(main, words, catch_exceptions=False)
                    assert ran.exit_code == 0, f"scalehsic {shlex.join(words)}\n{ran.output}"


@each_page
def test_links_lead_to_files(page):
    text = re.sub(r"^```.*?^```|`[^`]*`", "", page.read_text("utf-8"), flags=re.M | re.S)
    targets = re.findall(r"\]\((?!\w+:|#)([^)#]+)", text)
    assert [target for target in targets if not (page.parent / target).exists()] == []
