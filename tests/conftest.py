from pathlib import Path

import pytest

import scalehsic as sh
from scalehsic.engine.job import start

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="session")
def shared():
    """The folder of real data sets beside the repository."""
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real data sets are not beside the repository")
    return folder


@pytest.fixture(scope="session")
def two_workers():
    """A runtime whose two worker processes are started once for all tests."""
    with sh.Runtime(workers=2) as runtime:
        with start(runtime) as job:
            assert job.dispatcher.cluster  # short jobs would not start them
        yield runtime
