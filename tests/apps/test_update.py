"""`update` refuses rows that the model has seen, and takes new ones that only look the same."""

import numpy as np
import pandas as pd
import pytest
import zarr

import scalehsic as sh
from scalehsic.models.cca import sketch

ROWS = {
    "continuous": lambda rng, m: rng.normal(size=(m, 4)),
    "rounded": lambda rng, m: rng.normal(size=(m, 2)).round(1),
    "counts": lambda rng, m: rng.poisson(3, size=(m, 4)),
    "binary": lambda rng, m: rng.integers(2, size=(m, 2)),
    "sorted": lambda rng, m: np.sort(rng.integers(9, size=m))[:, None] // [3, 1] % 3,
    "cyclic": lambda rng, m: np.c_[np.arange(m) % 7, rng.random(m) < 0.02],
}


def views(table):
    return np.array_split(np.asarray(table, float), 2, axis=1)


def fit(table):
    return sh.kernel_cca(views(table), 1, sh.Linear(), 0.01, rows="independent")


@pytest.mark.parametrize("size", [2**13, 2**8])
@pytest.mark.parametrize("kind", ["continuous", "rounded", "counts", "binary"])
def test_old_rows_are_refused(kind, size, monkeypatch):
    monkeypatch.setattr(sketch, "_SIZE", size)
    table = ROWS[kind](np.random.default_rng(0), 3000)
    model = fit(table[:1500]).update(views(table[1500:2500]))
    for again in (table[:1500], table[1500:2500], table[333:1400], table[200:2700]):
        with pytest.raises(sh.InputError, match="already seen"):
            model.update(views(again))
    assert model.update(views(table[2500:])).m == 3000


@pytest.mark.parametrize("kind", ROWS)
def test_new_rows_are_taken_however_many_equal_old_ones(kind):
    rng = np.random.default_rng(1)
    for first in (100, 2000):
        model, sizes = fit(ROWS[kind](rng, first)), [1, 5, 30, 400, 400, 3000] * 2
        for m in sizes:
            model = model.update(views(ROWS[kind](rng, m)))
        assert model.m == first + sum(sizes)


def test_old_rows_are_known_in_another_order_format_and_company(tmp_path):
    rng = np.random.default_rng(2)
    frame = pd.DataFrame(rng.normal(size=(900, 3)), columns=list("abc"))
    frame["kind"] = rng.choice(["u", "v", "w"], 900)
    frame.loc[::50, "b"] = np.nan
    old = frame[:300]
    sh.kernel_cca([old[["kind", "a"]], old[["b", "c"]]]).save(tmp_path / "model")
    single = old.astype(dict.fromkeys("abc", "f4"))
    for again in (old.sample(frac=1, random_state=0), single, old[old.kind > "u"], old[1:8], frame):
        again.iloc[:, ::-1].to_parquet(tmp_path / "again.parquet", index=False)
        with pytest.raises(sh.InputError, match=r"rows of .*again\.parquet"):
            sh.update(tmp_path / "model", [tmp_path / "again.parquet"] * 2)


@pytest.mark.parametrize("scale", ["standard", "rank"])
def test_rows_on_disk_are_known_and_equal_ranks_are_not_equal_rows(scale, tmp_path):
    small = sh.Runtime(memory="2MB")  # so that the stores are read by blocks
    x = np.random.default_rng(4).normal(size=(6000, 1))
    model = sh.kernel_cca([x[:4500], x[:4500] ** 3], 1, sh.Linear(scale), 0.01)
    stores = [zarr.create_array(tmp_path / f"{k}", data=x[:4500] ** k) for k in (1, 3)]
    with pytest.raises(sh.InputError, match="already seen"):
        model.update(stores, runtime=small)
    assert model.update([x[4500:], x[4500:] ** 3]).m == 6000


def test_the_sketch_is_bounded_and_still_knows_the_last_small_update(monkeypatch):
    monkeypatch.setattr(sketch, "_SIZE", 100)
    table = np.random.default_rng(3).normal(size=(50_030, 2))
    model = fit(table[:50_000]).update(views(table[50_000:]))
    assert sum(len(each.table) for each in model._seen) < 300
    with pytest.raises(sh.InputError, match="already seen"):
        model.update(views(table[50_000:]))
