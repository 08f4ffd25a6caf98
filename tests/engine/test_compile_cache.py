"""numba's disk cache, as the nodes of a cluster share it."""

import errno
import os
import subprocess
import sys

import numba
import pytest
from numba.core.caching import IndexDataCacheFile

from scalehsic.native.jit import compiled

SCRIPT = """
from scalehsic.native.jit import compiled

@compiled("f8(f8)")
def double(x):
    return 2 * x

print(double(2.0), sum(double.dispatcher.stats.cache_hits.values()))
"""


def triple(x):
    return 3 * x


def test_different_processors_share_no_file(tmp_path):
    (tmp_path / "node.py").write_text(SCRIPT)

    def node(**processor):
        environment = os.environ | processor | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        command = [sys.executable, tmp_path / "node.py"]
        printed = subprocess.run(command, env=environment, capture_output=True, text=True).stdout
        return printed.split(), {path: path.read_bytes() for path in tmp_path.rglob("*.nb?")}

    printed, first = node()
    assert printed == ["4.0", "0"] and len(first) == 2
    printed, both = node(NUMBA_CPU_NAME="generic")
    assert printed == ["4.0", "0"] and len(both) == 4 and first.items() <= both.items()
    assert node() == (["4.0", "1"], both)


@pytest.mark.parametrize("fault", ["full", "damaged", "absent"])
def test_a_cache_that_fails_costs_only_time(fault, tmp_path, monkeypatch):
    def fail(*_):
        raise OSError(errno.EDQUOT, "Disk quota exceeded")

    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    if fault == "full":
        monkeypatch.setattr(IndexDataCacheFile, "_save_data", fail)
    elif fault == "absent":
        monkeypatch.setattr("numba.core.caching._CacheLocator.ensure_cache_path", fail)
    else:
        compiled("f8(f8)")(triple)(1.0)
        (index,) = tmp_path.rglob("*.nbi")
        os.truncate(index, 30)
    assert compiled("f8(f8)")(triple)(2.0) == 6
