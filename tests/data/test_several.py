"""Inputs of several files, `where`, and ingests that are split among workers and done once."""

import datetime
import json
import shutil
from pathlib import Path

import anndata
import dask.array
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import xarray as xr
import zarr
from numpy.testing import assert_array_equal
from upath import UPath

import scalehsic as sh
from scalehsic import InputError, open_data
from scalehsic.data import deferred, saved, sparse, store
from scalehsic.data.formats.parquet import pieces
from scalehsic.data.formats.text import pieces as text_pieces
from scalehsic.data.open import as_source
from scalehsic.data.work import Work

DAYS = pd.date_range("2030-01-28", periods=6).strftime("%Y-%m-%d")
MONTHS = pd.date_range("1990-01-01", periods=36, freq="MS")


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def large(monkeypatch):
    """Has small inputs ingested as large ones are, in many tasks and chunks."""
    monkeypatch.setattr(deferred, "SMALL", 0)
    monkeypatch.setattr(pieces, "CELLS", 1)
    monkeypatch.setattr(text_pieces, "BYTES", 1)
    monkeypatch.setattr(saved, "CHUNK", 64)
    monkeypatch.setattr(store, "PIECE", 16)


def day_of(k):
    """A day's rows. Each has every store once, the later ones a new region and a new column."""
    rng = np.random.default_rng(k)
    frame = pd.DataFrame(
        {
            "store": [f"s{i}" for i in range(20)],
            "region": rng.choice(["EU", "US", "AS"][: 2 + (k > 3)], 20),
            "sales": rng.normal(size=20).round(3),
            "items": rng.integers(0, 9, 20),
        }
    )
    return frame.assign(refund=rng.normal(size=20).round(3)) if k > 3 else frame


def write_days(days, suffix="parquet"):
    for k in days:
        folder = Path(f"events/day={DAYS[k]}")
        folder.mkdir(parents=True)
        if suffix == "csv":
            day_of(k).to_csv(folder / "0.csv", index=False, sep=",;"[k % 2])
        else:
            day_of(k).to_parquet(folder / "0.parquet", row_group_size=7)
    return pd.concat([day_of(k).assign(day=DAYS[k]) for k in days], ignore_index=True)


def assert_reads_as(found, frame, columns=("store", "region", "sales", "items", "refund")):
    assert set(found.columns) == set(columns)
    for j, name in enumerate(found.columns):
        assert_array_equal(found.values_of(j), frame[name])
        if found.categorical[j]:
            assert set(found.levels(j)) == set(frame[name])


@pytest.mark.parametrize("form", ["folder", "glob", "list", "csv"])
def test_files_are_one_table_with_every_column(form, held_or_copied):
    frame = write_days(range(6), "csv" if form == "csv" else "parquet")
    folders = [f"events/day={day}" for day in DAYS]
    Path("events/README.md").write_text("A folder for each day.")
    found = open_data({"folder": "events", "list": folders}.get(form, "events/*/0.*"))
    assert_reads_as(found, frame)
    assert (found.row_labels.tolist(), found.timed) == (frame["day"].tolist(), True)
    assert any("Not every file has 'refund'" in remark for remark in found.remarks())


def test_a_column_may_have_another_type_in_each_file(held_or_copied):
    columns = [[np.nan] * 2, pd.Categorical(["b", "a"]), [None] * 2, ["c", "a"]]
    Path("runs [1]").mkdir()
    for k, column in enumerate(columns):
        pd.DataFrame({"why": column, "v": [k, k + k / 2 if k else 0]}).to_parquet(
            f"runs [1]/{k}.pq"
        )
    found = open_data("runs [1]/*.pq")
    assert found.values_of(0).tolist() == ["", "", "b", "a", "", "", "c", "a"]
    assert found.values_of(1).tolist() == [0, 0, 1, 1.5, 2, 3, 3, 4.5]


WHERE = [
    ({"region": ["EU", "AS"]}, "region in ['EU', 'AS']"),
    (
        {"day": {"from": datetime.date(2030, 1, 30), "to": "2030-02-01"}},
        "'2030-01-30' <= day <= '2030-02-01'",
    ),
    ({"day": {"from": "2030-02"}, "items": {"to": 3}}, "day >= '2030-02' and items <= 3"),
    (
        {"sales": {"from": -0.5, "to": 0.5}, "items": [1, 2, 8]},
        "-0.5 <= sales <= 0.5 and items in [1, 2, 8]",
    ),
    ({"refund": {"from": 0}}, "refund >= 0"),
]


@pytest.mark.parametrize("form", ["frame", "dated frame", "parquet", "csv", "stored"])
@pytest.mark.parametrize(("where", "query"), WHERE)
def test_where_keeps_the_rows_that_pandas_does(form, where, query, held_or_copied):
    data = frame = write_days(range(6), "csv" if form == "csv" else "parquet")
    if form == "dated frame":
        data = frame.assign(
            day=(pd.to_datetime(frame["day"]) + pd.Timedelta("23h")).dt.tz_localize("America/Lima")
        )
    elif form != "frame":
        data = "events/*/*" if form != "stored" else sh.ingest("events", "out") and "out"
    columns = ["region", "sales", "items"]
    assert_reads_as(open_data(data, columns=columns, where=where), frame.query(query), columns)


@pytest.mark.parametrize("data", ["events", "events/*/*.csv"])
def test_a_file_that_where_rules_out_is_not_opened(data, held_or_copied):
    write_days(range(3), "csv" if "csv" in data else "parquet")
    next(Path(f"events/day={DAYS[0]}").iterdir()).write_bytes(b"\xff half written")
    assert open_data(data, where={"day": {"from": DAYS[1]}}).shape[0] == 40
    with pytest.raises(InputError, match=DAYS[0]):
        open_data(data)


@pytest.mark.parametrize(
    ("where", "cause"),
    [
        ({"regoin": "EU"}, "Did you mean 'region'"),
        ({"region": "eu"}, "nothing where region=eu"),
        ({"day": {"to": "2020-01-01"}}, "nothing where day=..2020-01-01"),
        ({"day": {"from": "01/02/2030"}}, "Write dates as"),
        ({"sales": "high"}, "does not fit"),
        ({"day": {"since": 1}}, '"from", "to" or both'),
        ({"day": []}, "is empty"),
        ("region == 'EU'", "must be a mapping"),
    ],
)
def test_a_bad_condition_is_named(where, cause, held_or_copied):
    write_days(range(2))
    with pytest.raises(InputError, match=cause):
        open_data("events", where=where).read()


def test_files_that_are_not_one_table_are_refused():
    for name, text in {"a": "x,y", "b": "X,y", "c": "p,q"}.items():
        Path(f"{name}.csv").write_text(f"{text}\n1,2\n")
    np.save("d.npy", np.ones(2))
    causes = {"a.csv": "named twice", "b.csv": "'X' where", "c.csv": "shares no", "d.npy": "kinds"}
    for other, cause in (causes | {"*.tsv": "No file matches"}).items():
        with pytest.raises(InputError, match=cause):
            open_data(["a.csv", other])
    assert open_data(["a.csv", "b.csv"] * 3).categorical.all()  # labels, and not files


def field():
    coords = {"time": MONTHS, "lat": [10.0, 0, -10], "lon": np.arange(0.0, 360, 60)}
    values = np.random.default_rng(0).normal(size=(36, 3, 6))
    return xr.DataArray(values, coords, name="tas", attrs={"units": "K"})


def write_years(data, suffix="nc"):
    for name, (_, year) in zip("cab", data.groupby("time.year"), strict=False):
        (year.to_netcdf if suffix == "nc" else year.to_zarr)(f"{name}.{suffix}")


@pytest.mark.parametrize("suffix", ["nc", "zarr"])
def test_a_file_a_year_is_one_field_in_order_of_time(suffix, held_or_copied):
    write_years(field(), suffix)
    found = open_data(f"*.{suffix}")
    assert_array_equal(found.read(), field().to_numpy().reshape(36, -1))
    assert (found.timed, found.row_labels[12], found.grid.shape) == (True, "1991-01-01", (3, 6))
    assert_array_equal(sh.ingest(f"?.{suffix}", "out").data.read(), found.read())
    with pytest.raises(InputError, match="nothing where time=2020"):
        open_data(f"*.{suffix}", where={"time": 2020})


@pytest.mark.parametrize("form", ["object", "*.nc", "*.zarr", "stored"])
@pytest.mark.parametrize("lon", [{"from": -70, "to": 60}, {"from": 290, "to": 60}, [0, 60, -60]])
def test_where_keeps_a_region_of_a_field(form, lon, held_or_copied):
    data = field() if form == "object" else form
    if form != "object":
        write_years(field(), form[2:]) if "*" in form else sh.ingest(field(), form)
    where = {"lat": {"from": -5}, "lon": lon, "time": {"from": "1991-06", "to": 1992}}
    found, expected = open_data(data, where=where), field()[17:, :2, [0, 1, 5]]
    xr.testing.assert_equal(
        found.grid.unflatten(v=found.read()[0])["v"], expected[0].drop_vars("time")
    )
    assert_array_equal(found.read(), expected.to_numpy().reshape(19, 6))
    assert (found.row_labels[0], found.timed, found.columns[2]) == (
        "1991-06-01",
        True,
        "lat=10 lon=300",
    )


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda year: year.assign_coords(lat=-year["lat"]), "grids differ"),
        (lambda year: year.assign_attrs(units="degC"), "in degC"),
        (lambda year: year.rename("pr"), "pr is read"),
        (lambda year: year.assign_coords(time=MONTHS[11:23]), "overlap in time"),
    ],
)
def test_fields_that_differ_are_not_joined(change, cause):
    field()[:12].to_netcdf("a.nc")
    change(field()[12:24]).to_netcdf("b.nc")
    with pytest.raises(InputError, match=cause):
        open_data("*.nc")


def counting(tasks, workdir):
    def spread(label, function, keys):
        return list(map(function, keys))

    class Counting(Work):
        def map(self, label, function, keys):
            tasks.extend([label.split()[0]] * len(keys))
            return super().map(label, function, keys)

    return Counting(2**20, lambda: UPath(workdir).absolute(), spread)


def test_only_a_new_partition_is_ingested_again(large):
    tasks = []
    write_days(range(4))
    as_source("events", "x", counting(tasks, "work"))
    assert tasks == ["Surveying"] * 12 + ["Ingesting"] * 12  # a task for each row group
    write_days([4])  # which brings a new level and a new column
    for where in (None, {"day": {"from": DAYS[2]}}):
        tasks.clear()
        found = as_source(open_data("events", where=where), "x", counting(tasks, "work"))
        assert tasks == ([] if where else ["Surveying"] * 3 + ["Ingesting"] * 3)
        fresh = as_source(
            open_data("events", where=where), "x", counting([], f"fresh{bool(where)}")
        )
        assert found.read().tobytes() == fresh.read().tobytes()
    next(Path("work/ingested").glob("*.zarr/values/c/0/0")).unlink()
    found = as_source("events", "x", counting(tasks, "work"))
    assert tasks == ["Ingesting"]
    assert_array_equal(found.read(), as_source("events", "x", counting([], "freshFalse")).read())


@pytest.mark.parametrize("kind", [str, pd.Timestamp, lambda day: int(day.replace("-", ""))])
def test_a_moving_window_over_a_column_ingests_only_the_new_file(kind, large):
    for k, day in enumerate(DAYS):
        day_of(k)[["sales"]].assign(when=kind(day)).to_parquet(f"{k}.parquet")
    for first, expected in ((0, 4), (1, 1)):
        tasks, where = [], {"when": {"from": DAYS[first], "to": DAYS[first + 3]}}
        data = open_data("*.parquet", columns="sales", where=where)
        found = as_source(data, "x", counting(tasks, "work")).read()[:, 0]
        assert_array_equal(found, np.hstack([day_of(first + k)["sales"] for k in range(4)]))
        assert tasks == ["Surveying"] * expected + ["Ingesting"] * expected


def test_tiny_partitions_share_pieces_that_outlast_a_moving_window(monkeypatch):
    monkeypatch.setattr(deferred, "SMALL", 0)
    monkeypatch.setattr(pieces, "CELLS", 32)
    for hour in range(150):
        Path(f"events/hour={hour}").mkdir(parents=True)
        pd.DataFrame({"v": [hour, -hour, 0.5]}).to_parquet(f"events/hour={hour}/0.parquet")
    first, second = [], []
    as_source(open_data("events", where={"hour": {"to": 148}}), "x", counting(first, "work"))
    found = as_source(
        open_data("events", where={"hour": {"from": 1}}), "x", counting(second, "work")
    )
    assert found.read()[::3].tolist() == [[hour, hour] for hour in range(1, 150)]
    assert second.count("Ingesting") < first.count("Ingesting") / 2 < 25


def test_only_a_new_text_file_is_ingested_again(large):
    def ingest(tasks, workdir, **options):
        return as_source(open_data("events/*/*.csv", **options), "x", counting(tasks, workdir))

    write_days(range(4), "csv")
    ingest(tasks := [], "work")
    assert tasks == ["Ingesting"] * 4 + ["Labelling"] * 4
    write_days([4], "csv")  # which brings a new level and a new column
    for where in (None, {"day": {"from": DAYS[2]}}):
        found = ingest(tasks := [], "work", where=where)
        assert tasks == ([] if where else ["Ingesting", "Labelling"])
        fresh = ingest([], f"fresh{bool(where)}", where=where)
        assert found.read().tobytes() == fresh.read().tobytes()


# Files of which no one alone shows how the table is to be read.
TEXTS = {
    "a missing code": ["v,w\n1,2\n-999,3", "v,w\n2,-999\n3,4", "v,w\n-999,1\n4,2"],
    "a doubtful code": ["v,w\n1,2\n999,3", "v,w\n2,1\n999,4"],
    "spellings": ["c,v\nBern,1\nZug,2\nZug,2", "c,v\nBERN,3\nBERN,4\nAarau,5"],
    "days first": ["t,v\n01/02/2030,1\n02/02/2030,2", "t,v\n13/02/2030,3\n01/03/2030,4"],
    "unclear dates": ["t,v\n01/02/2030,1\n02/02/2030,2", "t,v\n03/02/2030,3\n04/02/2030,4"],
    "dates out of order": ["t,v\n2030-02-01,1\n2030-02-02,2", "t,v\n2030-01-01,3\n2030-01-02,4"],
    "summer time": ["t,v\n2030-01-01T00:30+00:00,1", "t,v\n2030-07-01T00:30+01:00,2"],
    "ids": ["who,v\na,1\nb,2", "who,v\nc,3\nd,4"],
    "ids that repeat": ["who,v\na,1\nb,2", "who,v\nb,3\nc,4"],
    "numbered ids": ["id,v\n7,1\n3,2", "id,v\n5,3\n,4\n,"],
    "an index": [",v\n0,1\n1,2", ",v\n2,3\n3,4"],
    "codes": ["c,v\nA1,1\nB,2\nB,2", "c,v\n12,3\n13,4"],
    "a stray word": ["v,w\n1,2\n2,3", "v,w\nlate,3\nlate,4"],
    "huge integers": [f"n,v\n{2**60},1\n{2**60 + 1},2", f"n,v\n{2**60 + 5},3\n{2**60 + 7},4"],
    "totals": ["c,v\na,1\nb,2\nTotal,3", "c,v\na,4\nb,5\nTotal,9"],
    "other columns": ["v,w,c\n1,2,a\n2,3,a", "v,w\n", "c,u,v\nb,5,6\na,7,8", "w,v\n1,9\n2,8"],
    "a late column": ["v,w\n1,\n2,", "v,w\n3,a\n4,b\n4,b", "v,w\n5,1\n6,2"],
}
FAULTY = {"a doubtful code": "v", "a stray word": "v", "a late column": "w", "codes": "c"}


@pytest.mark.parametrize("case", TEXTS)
def test_text_in_pieces_is_read_as_in_one_go(case, request):
    def reading():
        found = open_data("*.csv", drop=FAULTY.get(case)).widened()
        table, labels = found.table, found.labels
        levels = {j: list(each) for j, each in table.levels.items()}
        facts = [found.read().tobytes(), levels, table.faults, table.aside, found.remarks()]
        if labels is None:
            return facts
        periods = labels.period_dates and labels.period_dates().tolist()
        return [*facts, labels.load().tolist(), labels.timed, labels.is_index, periods]

    for k, text in enumerate(TEXTS[case]):
        Path(f"{k}.csv").write_text(f"{text}\n")
    in_one_go = reading()
    request.getfixturevalue("large")
    assert reading() == in_one_go


def test_only_a_new_year_is_ingested_again(large):
    tasks = []
    write_years(field()[:24])
    as_source("*.nc", "x", counting(tasks, "work"))
    first = len(tasks)
    field()[24:].to_netcdf("b.nc")
    found = as_source("*.nc", "x", counting(tasks, "work"))
    assert len(tasks) - first == first / 2 > 1
    assert_array_equal(found.read(), field().to_numpy().reshape(36, -1))


def test_ingest_keeps_the_chunks_of_old_partitions(large):
    write_days([4])
    sh.ingest("events", "out")
    kept, spoiled = Path("out/values/c/0/0"), Path("out/values/c/1/0")
    shutil.copytree(f"events/day={DAYS[4]}", f"events/day={DAYS[5]}")
    sh.ingest("events", "out")
    inode = kept.stat().st_ino
    spoiled.write_bytes(b"spoiled")
    shutil.copytree(f"events/day={DAYS[4]}", "events/day=2030-02-03")
    found, fresh = sh.ingest("events", "out").data, sh.ingest("events", "fresh").data
    assert kept.stat().st_ino == inode
    assert found.read().tobytes() == fresh.read().tobytes() == open_data("events").read().tobytes()
    assert found.row_labels.tolist() == [d for d in (*DAYS[4:], "2030-02-03") for _ in range(20)]
    assert xr.open_zarr("out", consolidated=False)["values"].shape == (60, 6)


@pytest.mark.parametrize("form", ["parquet", "nc", "h5ad", "dask"])
def test_workers_share_an_ingest(form, large, two_workers, monkeypatch):
    values = field().to_numpy().reshape(36, -1)
    data = f"t.{form}"
    if form == "parquet":
        pd.DataFrame(values).add_prefix("c").to_parquet(data, row_group_size=8)
    elif form == "nc":
        field().to_netcdf(data)
    elif form == "h5ad":
        monkeypatch.setattr(sparse, "_BAND_ENTRIES", 100)
        anndata.AnnData(sp.csr_matrix(values)).write_h5ad(data)
    else:
        data = dask.array.from_array(values, chunks=(5, 18)) + 0
    result = sh.ingest(data, "out", runtime=two_workers)
    assert_array_equal(result.data.read(), values)
    provenance = json.loads(Path("out/result.json").read_text())["provenance"]
    (tally,) = (t for label, t in provenance["passes"].items() if "Ingesting" in label)
    assert tally["blocks"] > 3
    assert provenance["peak_memory"]["worker"]


@pytest.mark.parametrize("form", ["parquet", "nc", "lazy zarr"])
def test_the_driver_reads_what_its_workers_cannot_see(form, large):
    values = field().to_numpy().reshape(36, -1)
    Path("events").mkdir()
    if form == "parquet":
        pd.DataFrame(values).add_prefix("c").to_parquet(data := "events/t.pq", row_group_size=8)
    elif form == "nc":
        field().to_netcdf(data := "events/t.nc")
    else:
        zarr.create_array("events/t.zarr", data=values, chunks=(8, 18))
        data = dask.array.from_zarr("events/t.zarr") * 1

    def spread(label, function, keys):
        Path("events").rename("elsewhere")
        results = list(map(function, keys))
        Path("elsewhere").rename("events")
        return results

    assert_array_equal(as_source(data, "x", Work(spread=spread)).read(), values)


@pytest.mark.parametrize("form", ["zarr", "dask"])
def test_a_chunk_that_cannot_fit_is_refused_unread(form):
    shape = (4_000_000, 10)
    data = dask.array.zeros(shape, chunks=shape)
    if form == "zarr":
        zarr.create_array(data := "t.zarr", shape=shape, chunks=shape, dtype="f8")
    with pytest.raises(InputError, match="chunks of 320 MB"):
        sh.inspect(data, runtime=sh.Runtime(memory="600MB"))
