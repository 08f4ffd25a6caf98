"""Rows are matched by label."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from scalehsic import InputError, ingest, open_data
from scalehsic.data import deferred, join
from scalehsic.data.align import match_rows
from scalehsic.data.open import as_source


def matched(*data, align=None):
    sources = [as_source(item, name) for item, name in zip(data, "xyz", strict=False)]
    return [source.read()[:, 0].tolist() for source in match_rows(sources, align)]


def saved(data, path, **options):
    writers = {".csv": "to_csv", ".parquet": "to_parquet", ".nc": "to_netcdf", ".zarr": "to_zarr"}
    options |= {"consolidated": False} if path.suffix == ".zarr" else {}
    getattr(data, writers[path.suffix])(path, **options)
    return path


def series(labels):
    return pd.Series(np.arange(len(labels)), index=labels)


def test_labels_in_another_order_are_matched_as_text():
    y = xr.DataArray([30, 10, 20], {"sample": ["3", "1", "2"]})
    assert matched(series([1.0, 2.0, 3.0]), y) == [[0, 1, 2], [10, 20, 30]]


def test_a_test_split_goes_row_for_row_with_fresh_predictions():
    split = series([9, 0, 4])
    assert matched(pd.Series([5, 6, 7]), split) == [[5, 6, 7], [0, 1, 2]]
    assert matched(np.array([5, 6, 7]), series([2, 0, 1])) == [[5, 6, 7], [0, 1, 2]]


@pytest.mark.parametrize("form", ["frame", "parquet", "csv"])
def test_a_reordered_default_index_needs_align(form, tmp_path, held_or_copied):
    x = pd.DataFrame({"v": [1.5, 0.5, 2.5]})
    y = x.sort_values("v")
    if form == "parquet":
        x, y = saved(x, tmp_path / "x.parquet"), saved(y, tmp_path / "y.parquet")
    elif form == "csv":
        y = saved(y, tmp_path / "y.csv")
    with pytest.raises(InputError, match=r"in another order.*align"):
        matched(x, y)
    first, second = matched(x, y, align="inner")
    assert first == second
    assert matched(x, y, align="position") == [[1.5, 0.5, 2.5], [0.5, 1.5, 2.5]]


def test_a_filtered_series_is_matched_to_its_whole():
    x = pd.Series([5, 6, 7])
    assert matched(x, x[x != 6], align="inner") == [[5, 7], [5, 7]]


@pytest.mark.parametrize("align", ["inner", "month"])
@pytest.mark.parametrize("y", [np.ones(3), pd.Series([1, 2, 3]), series([9, 0, 4])])
def test_align_needs_something_to_align_by(align, y):
    with pytest.raises(InputError, match="x has none"):
        matched(pd.Series([5, 6, 7]), y, align=align)


@pytest.mark.parametrize("form", ["frame", "t.csv", "t.parquet"])
@pytest.mark.parametrize("first", [1001, 2**62])
def test_numeric_ids_match_rows(form, first, tmp_path, held_or_copied):
    table = pd.DataFrame({"visit": "2001-01-01", "v": [0.5, 1.5, 2.5, 3.5]})
    table["patientID"] = first + np.arange(4)
    sides = [table[:3], table[::-1].drop(columns="visit")]
    sides = [side.reset_index(drop=True) for side in sides]
    if form != "frame":
        sides = [saved(s, tmp_path / f"{k}{form}", index=False) for k, s in enumerate(sides)]
    assert open_data(sides[0]).columns == ["v"]
    if first == 1001:
        assert open_data(sides[0], columns=["patientID"]).read()[0, 0] == first
    with pytest.raises(InputError, match=r"patientID.*3 are shared"):
        matched(*sides)
    x, y = matched(*sides, align="inner")
    assert x == y and sorted(x) == [0.5, 1.5, 2.5]


@pytest.mark.parametrize("ids", [[5, 7, 9], list("pqr")])
@pytest.mark.parametrize("numbered", [True, False])
def test_row_numbers_do_not_overrule_ids(ids, numbered, tmp_path, held_or_copied):
    table = pd.DataFrame({"id": ids, "v": [0.5, 1.5, 2.5]})
    x = saved(table, tmp_path / "x.csv")
    y = saved(table[::-1].reset_index(drop=True), tmp_path / "y.csv", index=numbered)
    with pytest.raises(InputError, match=r"'id'.*index"):
        matched(open_data(x, columns="v"), y)
    first, second = matched(
        open_data(x, index="id", columns="v"), open_data(y, index="id", columns="v")
    )
    assert first == second
    assert matched(x, x) == [[0.5, 1.5, 2.5]] * 2
    assert open_data(x, index="id").columns == ["v"]
    if ids[0] == 5:
        assert ingest(open_data(x, columns=["id", "v"]), tmp_path / "x.zarr").data.shape == (3, 2)


@pytest.mark.parametrize(
    ("name", "values"),
    [(name, [3, 1, 2]) for name in ("year", "age", "dose", "lipid", "COVID", "paid", "ID1")]
    + [("site_id", [1, 2, 1]), ("id", [0.5, 1.5, 2.5])],
)
def test_measurements_are_no_ids(name, values, tmp_path):
    table = pd.DataFrame({name: values, "v": 0.5})
    for data in (table, saved(table, tmp_path / "t.csv", index=False)):
        assert (open_data(data).columns, open_data(data).labels) == ([name, "v"], None)


@pytest.mark.parametrize("form", ["frame", "t.csv", "t.parquet", "t.zarr"])
def test_index_names_the_column_that_labels_the_rows(form, tmp_path, held_or_copied):
    table = pd.DataFrame({"name": list("pqr"), "year": [1990, 1991, 1992], "v": [0.5, 1.5, 2.5]})
    if form == "t.zarr":
        table = ingest(table, tmp_path / form) and tmp_path / form
    elif form != "frame":
        table = saved(table, tmp_path / form, index=False)
    data = open_data(table, index="year")
    assert (data.columns, data.timed) == (["v"], True)
    months = series(pd.to_datetime(["1991-07-01", "1992-07-01"]))
    assert matched(data, months, align="year") == [[1.5, 2.5], [0, 1]]
    with pytest.raises(InputError, match="Did you mean 'year'"):
        open_data(table, index="yaer").read()


@pytest.mark.parametrize("form", ["frame", "t.csv", "t.parquet", "xarray"])
@pytest.mark.parametrize("zone", ["Europe/Berlin", "Europe/London", "Pacific/Auckland"])
def test_a_period_is_the_local_one(form, zone, tmp_path, held_or_copied):
    naive = series(pd.date_range("2000-01-01", periods=12, freq="MS", name="time")).rename("v")
    local = naive.tz_localize(zone)
    utc = local.tz_convert("UTC")
    if form == "xarray":
        local = xr.DataArray(local.to_numpy(), {"time": local.index})
    elif form != "frame":
        local = saved(local.to_frame(), tmp_path / form)
    for align in ("day", "month"):
        assert matched(local, naive, align=align) == [list(range(12))] * 2
    assert matched(local, utc[2:], align="inner") == [list(range(2, 12))] * 2
    with pytest.raises(InputError, match="has a time zone and y has none"):
        matched(local, naive, align="inner")


@pytest.mark.parametrize("form", ["dataset", "t.nc", "t.zarr"])
@pytest.mark.parametrize("calendar", ["standard", "noleap"])
@pytest.mark.parametrize("stamp", ["start", "end"])
def test_a_mean_belongs_to_its_bounds(form, calendar, stamp, tmp_path, held_or_copied):
    edges = xr.date_range("1981-01-01", periods=7, freq="MS", calendar=calendar).to_numpy()
    data = xr.Dataset(
        {"v": ("time", np.arange(6)), "edges": (("time", "n"), np.c_[edges[:-1], edges[1:]])},
        {"time": ("time", edges[1:] if stamp == "end" else edges[:-1], {"bounds": "edges"})},
    )
    data.time.encoding["units"] = "days since 1981-01-01"
    data = data if form == "dataset" else saved(data, tmp_path / form)
    months = series(pd.date_range("1981-01-01", periods=6, freq="MS"))
    assert matched(data, months, align="month") == [list(range(6))] * 2
    if stamp == "end":
        with pytest.raises(InputError, match="stamps each interval with its end"):
            matched(data, months, align="inner")


@pytest.mark.parametrize("form", ["tree", "t.nc", "t.zarr"])
def test_a_group_inherits_its_coordinates(form, tmp_path):
    root = xr.Dataset(coords={"time": pd.date_range("2000", periods=3), "lat": [1.5, 2.5]})
    field = xr.Dataset({"v": (("time", "lat"), np.arange(6).reshape(3, 2))})
    tree = xr.DataTree.from_dict({"/": root, "/model/run": field})
    tree = tree if form == "tree" else saved(tree, tmp_path / form)
    data = open_data(tree, variable="model/run/v")
    assert (data.columns, data.row_labels[2]) == (["1.5", "2.5"], "2000-01-03")


@pytest.mark.parametrize("seed", range(4))
def test_a_join_on_disk_pairs_the_rows_that_pandas_does(seed, tmp_path, monkeypatch):
    for module, name, value in ((deferred, "SMALL", 0), (join, "BUCKET", 512)):
        monkeypatch.setattr(module, name, value)
    monkeypatch.setattr("scalehsic.data.align.TALL", 0)
    if seed == 3:  # every first hash collides with others
        hashes = join._hashes
        monkeypatch.setattr(join, "_hashes", lambda t: [hashes(t)[0] % 50, hashes(t)[1]])
    rng, frames = np.random.default_rng(seed), []
    for name in "abc":
        ids = rng.permutation(300)[: 300 if seed == 0 else rng.integers(200, 300)]
        columns = {"id": [f"p{i}" for i in ids], "kind": rng.choice(["x", "y"], len(ids))}
        frames.append(pd.DataFrame(columns | {name: ids + 0.5}))
        frames[-1].to_csv(tmp_path / f"{name}.csv", index=False)
    sources = [as_source(open_data(tmp_path / f"{name}.csv", columns=name), "x") for name in "abc"]
    views, shared = match_rows(sources, "inner"), set.intersection(*(set(f["id"]) for f in frames))
    for view, frame in zip(views, frames, strict=True):
        expected = frame.set_index("id").loc[view.row_labels]
        assert sorted(view.row_labels) == sorted(shared)
        assert (
            view.read().tolist() == views[0].read().tolist() == expected.iloc[:, 1:].values.tolist()
        )
        assert view.widened().values_of(1).tolist() == expected["kind"].tolist()
        lost = frame["id"][~frame["id"].isin(shared)]
        assert (f"({', '.join(lost[:5])}, ...)" in "".join(view.remarks())) == bool(seed)


def test_different_lengths_are_both_named():
    with pytest.raises(InputError, match="x has 5 rows and y has 4"):
        matched(np.ones(5), np.ones(4))


def test_different_labels_need_align():
    x, y = series(list("abc")), series(list("dcb"))
    with pytest.raises(InputError, match=r'x has 3 rows.*y has 3 rows.*2 are shared.*"inner"'):
        matched(x, y)
    assert matched(x, y, align="inner") == [[1, 2], [2, 1]]
    assert matched(x, y, align="position") == [[0, 1, 2], [0, 1, 2]]


def test_repeated_labels_must_be_identical():
    assert matched(series(list("aab")), series(list("aab"))) == [[0, 1, 2], [0, 1, 2]]
    with pytest.raises(InputError, match="'a' repeats"):
        matched(series(list("aab")), series(list("aba")))


def test_months_match_across_calendars():
    days = xr.date_range("2000-02-30", periods=3, freq="30D", calendar="360_day", use_cftime=True)
    x = xr.DataArray([2, 3, 4], {"time": days})
    y = series(pd.date_range("2000-01-01", periods=4, freq="MS"))
    assert matched(x, y, align="month") == [[2, 3, 4], [1, 2, 3]]
    with pytest.raises(InputError, match="one row a year"):
        matched(x, y, align="year")


def test_a_series_keeps_its_order():
    days = pd.date_range("2000", periods=4)
    x, y = match_rows([as_source(series(days[[2, 0, 3, 1]]), "x"), as_source(series(days), "y")])
    assert y.timed
    assert x.read()[:, 0].tolist() == [1, 3, 0, 2]


def test_an_unlabelled_input_follows_the_first():
    found = matched(series(list("abc")), series(list("cb")), np.array([7, 8, 9]), align="inner")
    assert found == [[1, 2], [1, 0], [8, 9]]


@pytest.mark.parametrize("name", ["SEQN", "MRN", "USUBJID", "order_number", "account", "index"])
def test_the_ids_of_surveys_trials_and_shops_match_rows(name):
    x = pd.DataFrame({name: [7, 8, 9], "v": [1.0, 2, 3]})
    first, second = match_rows([as_source(x, "x"), as_source(x[::-1].reset_index(drop=True), "y")])
    assert first.read().tolist() == second.read().tolist() == [[1], [2], [3]]
