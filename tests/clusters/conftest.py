"""Real servers, on loopback. `.ci/run` installs their programs, some of them in .servers/."""

import hashlib
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


class Machine:
    """Starts programs for one test, and stops them after it."""

    def __init__(self, folder, exits):
        self.folder, self.exits = folder, exits
        self.scalehsic = [sys.executable, "-m", "scalehsic"]

    def program(self, name, root=False):
        search = f"{ROOT / '.servers' / 'bin'}:{os.environ['PATH']}:/usr/sbin"
        found = shutil.which(name, path=search)
        if not found or (root and os.geteuid() != 0):
            (pytest.fail if os.environ.get("CI") else pytest.skip)(
                f"needs {name}{', as root' * root}"
            )
        return found

    def start(self, name, *command):
        log = self.exits.enter_context((self.folder / f"{name}.log").open("w"))
        process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log, cwd=self.folder)
        self.exits.callback(process.wait)
        self.exits.callback(process.kill)
        return process

    def run(self, *command, status=0, **options):
        done = subprocess.run(
            list(map(str, command)),
            capture_output=True,
            text=True,
            cwd=self.folder,
            timeout=300,
            **options,
        )
        assert status is None or done.returncode == status, done.stdout + done.stderr
        return done

    def until(self, condition, seconds=120):
        deadline = time.monotonic() + seconds
        while not (value := condition()):
            if time.monotonic() > deadline:
                logs = [f"{p}:\n{p.read_bytes()[-1500:]!r}" for p in self.folder.rglob("*.log")]
                pytest.fail("timed out\n" + "\n".join(logs))
            time.sleep(0.25)
        return value

    def has_checkpoint(self, paths):
        """Whether one of these files holds part of the exact statistic's heavy pass."""
        label = hashlib.sha256(b"Summing tiles").hexdigest()[:6]
        return any(re.search(rf"-{label}@-?\d+_[1-9]", str(path)) for path in paths)

    def ports(self, count):
        with ExitStack() as held:
            sockets = [
                held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
            ]
            return [each.getsockname()[1] for each in sockets]


@pytest.fixture
def machine(tmp_path):
    with ExitStack() as exits:
        yield Machine(tmp_path, exits)
