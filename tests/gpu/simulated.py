"""The GPU path on numba's CUDA simulator, with NumPy standing in for CuPy. Run as a script.

It checks the path's logic. Only a real card can check its compiling, streams and memory.
"""

import contextlib
import os
import sys
import threading
import types

os.environ["NUMBA_ENABLE_CUDASIM"] = "1"

import numpy as np
import pandas as pd
from numba import cuda


class DeviceArray(np.ndarray):
    def get(self):
        return np.array(self)

    def __array_ufunc__(self, ufunc, method, *inputs, out=(), **options):
        """As in CuPy, arithmetic does not mix arrays of the host and the device."""
        assert not any(type(a) is np.ndarray and a.ndim for a in (*inputs, *out)), ufunc
        inputs = [np.asarray(a) if isinstance(a, DeviceArray) else a for a in inputs]
        options |= {"out": tuple(map(np.asarray, out))} if out else {}
        return np.asarray(getattr(ufunc, method)(*inputs, **options)).view(DeviceArray)


def on_device(name):
    if name.startswith("__"):
        raise AttributeError(name)
    return lambda *args, **options: np.array(getattr(np, name)(*args, **options)).view(DeviceArray)


def stand_in_for_cupy():
    cupy = types.ModuleType("cupy")
    cupy.__getattr__ = on_device
    cupy.asarray = lambda array: np.asarray(array).view(DeviceArray)
    cupy.ndarray, cupy.linalg = DeviceArray, np.linalg
    cupy.cuda = types.SimpleNamespace(
        Stream=lambda **_: contextlib.nullcontext(),
        get_current_stream=lambda: types.SimpleNamespace(ptr=0),
        runtime=types.SimpleNamespace(memGetInfo=lambda: (2**33, 2**33)),
    )
    sys.modules.update(cupy=cupy, numba_cuda=types.ModuleType("numba_cuda"))


class Warps:
    """The simulator's module, with the exchange between a warp's threads that it lacks."""

    def __init__(self):
        self.barriers = [threading.Barrier(32) for _ in range(32)]
        self.values = np.zeros((32, 32))

    def __getattr__(self, name):
        return getattr(threading.current_thread() if name.endswith("Idx") else cuda, name)

    def shfl_xor_sync(self, mask, value, step):
        lane, warp = self.threadIdx.x, self.threadIdx.y
        self.values[warp, lane] = value
        self.barriers[warp].wait()
        other = self.values[warp, lane ^ step]
        self.barriers[warp].wait()
        return other

    def external_stream(self, pointer):
        return 0

    def as_cuda_array(self, array, sync):
        return np.asarray(array)


def main():
    stand_in_for_cupy()
    import scalehsic as sh
    from scalehsic.native import cells
    from scalehsic.native import cuda as native
    from scalehsic.native.jit import Loop
    from scalehsic.screening import pairs

    native.thread, launches = Warps(), []
    native.jit = lambda function=None, **_: cuda.jit(function) if function else lambda inner: inner
    launch = native.launch

    def counted(kernel, grid, block, *arguments):
        launches.append(kernel)
        if isinstance(kernel, cells.CellLoop):
            return Loop.__call__(kernel, *native._for_numba(arguments))
        return launch(kernel, grid, block, *arguments)

    native.launch = counted

    def both(task, *data, **options):
        before = len(launches)
        found = [
            task(*data, **options, runtime=sh.Runtime(workers=1, device=d)) for d in ("gpu", "cpu")
        ]
        assert len(launches) > before, "nothing ran on the device"
        return found

    rng = np.random.default_rng(0)
    x = rng.normal(size=(21, 2))
    y = np.sin(x) + rng.normal(size=x.shape)
    for kernel in (None, (sh.Laplace(), sh.Distance()), (sh.Polynomial(3), sh.Linear())):
        gpu, cpu = both(sh.hsic, x, y, kernel=kernel, method="exact")
        np.testing.assert_allclose(gpu.statistic, cpu.statistic, rtol=1e-9)
    x = rng.normal(size=(131, 18))  # two runs of points, and more columns than are unrolled
    gpu, cpu = both(
        sh.hsic,
        x,
        pd.DataFrame({"y": x[:, 0] ** 2, "kind": np.where(x[:, 1] > 0, "a", "b")}),
        method="exact",
    )
    np.testing.assert_allclose(gpu.statistic, cpu.statistic, rtol=1e-9)
    x = rng.normal(size=(9000, 2))
    gpu, cpu = both(sh.hsic, x[:600], x[:600] ** 2, method=sh.Nystrom(8))
    np.testing.assert_allclose(gpu.statistic, cpu.statistic, rtol=1e-7)
    np.testing.assert_allclose(*(r.matrix.pvalue for r in both(sh.screen, x[:12])), 1e-3)

    # The simulator takes a millisecond a cell, so from here the cells' loops are the CPU's.
    native.over_cells = lambda body: body.__globals__[body.__name__]
    table = rng.normal(size=(200, 40)) + 0.3 * x[:200, :1]
    holed, series = np.where(rng.random(table.shape) < 0.1, np.nan, table), table.cumsum(axis=0)
    cases = (table, {"given": x[:200, 1]}), (holed, {}), (series, {"lags": [0, 1]}), (table > 1, {})
    for pairs._MANY_PAIRS in (np.inf, 1):  # without a first look, and with one
        for data, options in cases:
            gpu, cpu = (np.log(r.matrix.pvalue) for r in both(sh.screen, data, **options))
            np.testing.assert_allclose(gpu, cpu, 2e-3, 2e-3)
    gpu, cpu = both(sh.screen, table, keep="pairs")
    np.testing.assert_allclose(gpu.pairs.qvalue, cpu.pairs.qvalue, 1e-2)


if __name__ == "__main__":
    main()
