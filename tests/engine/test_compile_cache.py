"""numba's disk cache, as the nodes of a cluster share it."""

import errno
import os
import subprocess
import sys

import numba
import numpy as np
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


def test_a_loop_keeps_its_name_in_the_cache_whatever_else_is_imported():
    def stamp(*first):
        imports = "".join(f"import scalehsic.{name}; " for name in (*first, "features.coded"))
        script = f"{imports}print(scalehsic.native.jit._stamp('scalehsic.features.coded'))"
        return int(subprocess.check_output([sys.executable, "-c", script]))

    assert stamp() == stamp("data.formats.text", "data.formats.zarr")


@pytest.mark.slow
def test_nothing_is_compiled_after_the_compile_command(tmp_path):
    def cache_after(*arguments):
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        subprocess.run([sys.executable, "-m", "scalehsic", *arguments], env=environment, check=True)
        return set(tmp_path.rglob("*.nbc"))

    values = np.random.default_rng(0).normal(size=(300, 5)).round(1)
    values[::7, 0] = np.nan
    np.savetxt(table := tmp_path / "table.csv", values, delimiter=",")
    ahead = cache_after("compile")
    assert ahead and cache_after("screen", table) == cache_after("hsic", table, table) == ahead
