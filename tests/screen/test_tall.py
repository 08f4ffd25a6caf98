import numpy as np
import pytest

import scalehsic as sh
from benchmarks.independent_tables import autoregressive, with_holes
from scalehsic.features import given, sweeps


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


@pytest.mark.parametrize("covariate", [False, True])
def test_the_groups_of_a_tall_table_lie_in_scratch(covariate, monkeypatch, tmp_path):
    rng, m = np.random.default_rng(0), 3 * sweeps.READ_ROWS - 5
    groups, z = rng.integers(3, size=(m, 2)), rng.normal(size=(m, 1))
    table = rng.normal(size=(m, 3)) + groups[:, :1] * groups[:, 1:]
    table[:, 1] += 0.03 * table[:, 0]
    options = {"within": groups, "given": np.c_[z, z > 1] if covariate else None}
    held = sh.screen(table, **options)
    monkeypatch.setattr(given, "_LABEL_ROWS", sweeps.READ_ROWS)
    stored = sh.screen(table, **options, runtime=sh.Runtime(workdir=tmp_path))
    assert (stored.groups, stored.discoveries) == (9, 1) and stored.pairs.equals(held.pairs)


def test_sampling_a_tall_store_in_a_pass_changes_no_bit(monkeypatch, tmp_path):
    rng = np.random.default_rng(0)
    x = with_holes(rng, rng.normal(size=(150_000, 2)), 0.01)
    np.save(path := tmp_path / "x.npy", x)
    monkeypatch.setattr("scalehsic.features.complete.cells", lambda job: 2**17)
    here = sh.hsic(path, x[:, 0] ** 2, method=sh.Nystrom(32))
    monkeypatch.setattr(sweeps, "TALL", 1000)
    labels, fold = [], sweeps.Job.fold
    monkeypatch.setattr(sweeps.Job, "fold", lambda *a: labels.append(a[1]) or fold(*a))
    shared = sh.hsic(path, x[:, 0] ** 2, method=sh.Nystrom(32))
    assert shared.statistic == here.statistic and "Sampling rows" in labels
