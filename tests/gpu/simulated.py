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
from numba import cuda


class DeviceArray(np.ndarray):
    def get(self):
        return np.array(self)


def on_device(function):
    return lambda *args, **options: np.array(function(*args, **options)).view(DeviceArray)


def stand_in_for_cupy():
    cupy = types.ModuleType("cupy")
    for name in ("asarray", "zeros", "empty", "vstack", "ones_like", "cos", "sin"):
        setattr(cupy, name, on_device(getattr(np, name)))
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
    from scalehsic.native import cuda as native

    native.thread, launches = Warps(), []
    native.jit = lambda function=None, **_: cuda.jit(function) if function else lambda inner: inner
    launch, product = native.launch, native.product
    native.launch = lambda *args: launches.append(1) or launch(*args)
    native.product = lambda *args: launches.append(1) or product(*args)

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
    x = rng.normal(size=(9000, 2))
    gpu, cpu = both(sh.hsic, x[:600], x[:600] ** 2, method=sh.Nystrom(8))
    np.testing.assert_allclose(gpu.statistic, cpu.statistic, rtol=1e-7)
    table = rng.normal(size=(200, 8)) + x[:200, :1]
    holed, series = np.where(rng.random(table.shape) < 0.1, np.nan, table), table.cumsum(axis=0)
    for data, options in ((table, {"given": x[:200, 1]}), (holed, {}), (series, {"lags": [0, 1]})):
        gpu, cpu = both(sh.screen, data, **options)
        np.testing.assert_allclose(np.log(gpu.matrix.pvalue), np.log(cpu.matrix.pvalue), 1e-3, 1e-3)


if __name__ == "__main__":
    main()
