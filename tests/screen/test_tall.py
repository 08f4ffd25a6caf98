import numpy as np
import pytest

import scalehsic as sh
from benchmarks.independent_tables import autoregressive, with_holes
from scalehsic.features import sweeps


@pytest.mark.parametrize("form", ["plain", "gaps", "given", "series", "sets"])
def test_splitting_a_tall_table_by_rows_changes_nothing(form, monkeypatch, tmp_path):
    rng, m = np.random.default_rng(0), 3 * sweeps.READ_ROWS - 5
    z = rng.normal(size=(m, 1))
    table = autoregressive(rng, 0.6 * (form == "series"), m, 4)
    table[:, 1:] += 0.01 * table[:, :1]
    table = with_holes(rng, table + (form == "given") * z, 0.01 * (form == "gaps"))
    options = {"given": {"given": z}, "sets": {"sets": {"s": [1, 2, 3, 4]}}}.get(form, {})
    table = np.c_[table, z**2] if form == "sets" else table
    whole = sh.screen(table, **options)
    monkeypatch.setattr(sweeps, "TALL", 1000)
    ranges, sweep = [], sweeps.Job.fold
    monkeypatch.setattr(
        sweeps.Job, "fold", lambda *a: ranges.append((a[1], len(a[3]))) or sweep(*a)
    )
    split = sh.screen(table, **options, runtime=sh.Runtime(workdir=tmp_path, workers=1))
    assert {("Factoring x", 3), ("Testing pairs", 3)} <= set(ranges)
    assert split.rows == whole.rows and whole.discoveries > 0
    np.testing.assert_allclose(np.log(split.matrix.pvalue), np.log(whole.matrix.pvalue), 1e-3, 1e-3)
