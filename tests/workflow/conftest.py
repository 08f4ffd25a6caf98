import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from scalehsic.cli import main


@pytest.fixture
def table(tmp_path, monkeypatch):
    """A table saved as table.csv in the current folder, which is otherwise empty."""
    monkeypatch.chdir(tmp_path)
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(80, 4)), columns=list("abcd"))
    frame["b"] += frame.a**2
    frame = (frame * 1024).round() / 1024  # exact in text
    frame.to_csv("table.csv", index=False)
    return frame


@pytest.fixture
def cli():
    """Runs a command line in this process, and checks its exit status."""

    def run(line, status=0):
        done = CliRunner().invoke(main, line, catch_exceptions=False)
        assert done.exit_code == status, done.output
        return json.loads(done.stdout) if "--json" in line and done.stdout else done

    return run
