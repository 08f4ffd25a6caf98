"""The GPU against the CPU. All but the first two tests skip where there is no GPU."""

import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import scalehsic as sh
from benchmarks import conditional_tables
from benchmarks.independent_tables import TABLES, autoregressive, with_holes
from scalehsic.native.gpu import task_memory

try:
    MISSING = not task_memory()
except sh.InputError:
    MISSING = True

needs_gpu = pytest.mark.skipif(MISSING, reason="no GPU here")


def both(task, *data, **options):
    return [task(*data, **options, runtime=sh.Runtime(device=d)) for d in ("gpu", "cpu")]


def related(m, d, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(m, d))
    return x, np.sin(2 * x[:, :3]) + rng.normal(size=(m, 3))


@pytest.mark.skipif(not MISSING, reason="there is a GPU here")
@pytest.mark.parametrize("task", ["hsic", "screen"])
def test_asking_for_a_missing_gpu_is_an_error(task):
    with pytest.raises(sh.InputError, match="device='cpu'"):
        getattr(sh, task)(*related(50, 3), runtime=sh.Runtime(device="gpu"))


@pytest.mark.slow
@pytest.mark.skipif(not MISSING, reason="there is a GPU here")
def test_the_logic_on_a_simulator():
    subprocess.run(
        [sys.executable, Path(__file__).with_name("simulated.py")], check=True, timeout=600
    )


@needs_gpu
@pytest.mark.parametrize("estimator", ["biased", "unbiased"])
@pytest.mark.parametrize(
    ("kernel", "m", "d"),
    [
        (None, 7, 3),
        (None, 1001, 3),
        (None, 120_001, 3),
        (None, 700, 1500),
        ((sh.Laplace(), sh.Distance()), 3000, 40),
        ((sh.Polynomial(3), sh.Linear()), 500, 5),
    ],
)
def test_exact_hsic(kernel, m, d, estimator):
    gpu, cpu = both(sh.hsic, *related(m, d), kernel=kernel, method="exact", estimator=estimator)
    assert gpu.statistic == pytest.approx(cpu.statistic, rel=1e-9)
    assert gpu.normalized == pytest.approx(cpu.normalized, rel=1e-9)


@needs_gpu
def test_categories_outliers_and_reruns():
    x, y = related(2000, 3)
    x[5, 0] = 1e12
    frame = pd.DataFrame(x).assign(kind=np.where(y[:, 0] > 0, "high", "low"))
    gpu, cpu = both(sh.hsic, frame, y.round(), kernel=(None, sh.Delta()), method="exact")
    assert gpu.statistic == pytest.approx(cpu.statistic, rel=1e-9)
    again = both(sh.hsic, frame, y.round(), kernel=(None, sh.Delta()), method="exact")[0]
    assert again.statistic == gpu.statistic


@needs_gpu
@pytest.mark.parametrize("method", [sh.Nystrom(130), sh.RandomFourier(64), sh.Cholesky(1e-6)])
@pytest.mark.parametrize(("m", "tolerance"), [(20_000, 1e-8), (300_000, 1e-4)])
def test_feature_moments(method, m, tolerance):
    """On many rows the CPU sums a coarse map in float32."""
    gpu, cpu = both(sh.independence_test, *related(m, 3), method=method)
    assert gpu.statistic == pytest.approx(cpu.statistic, rel=tolerance)
    assert gpu.log10_pvalue == pytest.approx(cpu.log10_pvalue, rel=1e-3)


@needs_gpu
def test_kernel_cca():
    gpu, cpu = both(sh.kernel_cca, related(20_000, 3), method=sh.Nystrom(100))
    np.testing.assert_allclose(gpu.correlations, cpu.correlations, rtol=1e-6)
    np.testing.assert_allclose(gpu.heldout_correlations, cpu.heldout_correlations, rtol=1e-6)


def assert_same_screen(gpu, cpu):
    assert gpu.tests == cpu.tests
    np.testing.assert_allclose(gpu.matrix.normalized, cpu.matrix.normalized, atol=1e-5)
    np.testing.assert_allclose(gpu.matrix.pvalue, cpu.matrix.pvalue, rtol=0.05, atol=1e-200)


@needs_gpu
@pytest.mark.parametrize("name", TABLES)
def test_screens(name):
    assert_same_screen(*both(sh.screen, TABLES[name](np.random.default_rng(0), 300)))


@needs_gpu
@pytest.mark.parametrize("form", ["tall", "sparse", "within", "within, missing"])
def test_screens_of_dependent_columns(form):
    rng, m = np.random.default_rng(1), 70_000 if form == "tall" else 500
    table = rng.poisson(0.05 * np.exp(rng.normal(size=(m, 1))), (m, 1100 if m == 500 else 20))
    table = sparse.csr_array(table) if form == "sparse" else table
    table = with_holes(rng, table, 0.1) if "missing" in form else table
    within = rng.integers(3, size=m) if "within" in form else None
    gpu, cpu = both(sh.screen, table, within=within, top=20)
    assert_same_screen(gpu, cpu)
    np.testing.assert_allclose(gpu.pairs.spearman[0], cpu.pairs.spearman[0], atol=1e-5)


@needs_gpu
@pytest.mark.parametrize("name", conditional_tables.TABLES)
def test_conditional_screens(name):
    table, known = conditional_tables.TABLES[name](np.random.default_rng(2), 500, 300)
    assert_same_screen(*both(sh.screen, table, **known))


@needs_gpu
def test_lags():
    assert_same_screen(
        *both(sh.screen, TABLES["AR(0.7)"](np.random.default_rng(3), 100), lags=[0, 2])
    )


@needs_gpu
@pytest.mark.parametrize("keep", ["all", "pairs"])
@pytest.mark.parametrize("form", ["plain", "given", "series", "gaps", "lags", "counts", "tall"])
def test_a_first_look_finds_what_the_cpu_finds(form, keep):
    rng, m = np.random.default_rng(4), 5000 if form == "tall" else 600
    serial = form in ("series", "lags")
    table = autoregressive(rng, 0.7, m, 540) if serial else rng.normal(size=(m, 540))
    table[:, :40] += np.linspace(0, 1, 40) * table[:, 40:80] ** np.tile([1, 2], 20)
    table = rng.poisson(np.exp(table.clip(max=3))) if form == "counts" else table
    table = with_holes(rng, table, 0.1) if form == "gaps" else table
    options = {"given": {"given": rng.normal(size=m)}, "lags": {"lags": [0, 1]}}.get(form, {})
    gpu, cpu = both(sh.screen, table, keep=keep, **options)
    assert gpu.tests == cpu.tests and gpu.discoveries == cpu.discoveries >= 15
    assert {*zip(gpu.pairs.a, gpu.pairs.b, strict=True)} == {
        *zip(cpu.pairs.a, cpu.pairs.b, strict=True)
    }
    np.testing.assert_allclose(gpu.pairs.log10_pvalue, cpu.pairs.log10_pvalue, rtol=1e-3)
    if keep == "all":  # far from significance, the two devices round differently
        ratio = np.log(gpu.matrix.pvalue.values / cpu.matrix.pvalue.values)
        assert np.nanquantile(np.abs(ratio), 0.99) < math.log(1.4)
