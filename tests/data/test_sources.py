"""Arrays, frames and stores all read as the same blocks."""

import pickle
import subprocess
import sys

import dask.array as da
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse as sp
import xarray as xr
import zarr
from upath import UPath

import scalehsic as sh
from scalehsic import InputError, open_data
from scalehsic.data import deferred, source
from scalehsic.data.open import as_source, parse_argument
from scalehsic.data.saved import save_source
from scalehsic.data.store import create_array, tiles
from scalehsic.data.work import Work

X = np.random.default_rng(0).normal(size=(53, 17)).round(1).clip(0, None)


def stored(path, values, chunks, **options):
    zarr.create_array(str(path), data=values, chunks=chunks, **options)
    return str(path)


def npy(path, values):
    np.save(path / "x.npy", values)
    return path / "x.npy"


FORMS = {
    "numpy": lambda tmp: X,
    "list": lambda tmp: X.tolist(),
    "frame": lambda tmp: pd.DataFrame(X),
    "nullable": lambda tmp: pd.DataFrame(X).astype("Float64"),
    "csr": lambda tmp: sp.csr_matrix(X),
    "coo": lambda tmp: sp.coo_array(X),
    "dask": lambda tmp: da.from_array(X, (7, 5)),
    "xarray": lambda tmp: xr.DataArray(X.T, dims=("site", "time")),
    "lazy xarray": lambda tmp: xr.DataArray(X).chunk(9),
    "zarr 2": lambda tmp: stored(tmp / "x.zarr", X, (53, 1), zarr_format=2),
    "zarr 3": lambda tmp: stored(tmp / "x.zarr", X, (5, 3), shards=(20, 9)),
    "zarr named": lambda tmp: stored(tmp / "x.zarr", X, (50, 4), dimension_names=["a", "b"]),
    "zarr object": lambda tmp: zarr.open_array(stored(tmp / "x.zarr", X, (11, 17))),
    "zarr in memory": lambda tmp: zarr.array(X, chunks=(20, 20)),
    "npy": lambda tmp: npy(tmp, X),
    "fortran npy": lambda tmp: npy(tmp, np.asfortranarray(X)),
    "saved": lambda tmp: save_source(as_source(X, "x"), UPath(tmp / "s.zarr"), 2000),
    "saved csc": lambda tmp: save_source(as_source(sp.csr_array(X), "x"), UPath(tmp / "s"), 5000),
}


@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_the_same_blocks(form, large, tmp_path, monkeypatch):
    if large:
        monkeypatch.setattr(deferred, "SMALL", 10)
        monkeypatch.setattr(source, "PIECE", 400)
    data = as_source(FORMS[form](tmp_path), "x", Work(2**20, lambda: UPath(tmp_path)))
    data = pickle.loads(pickle.dumps(data))
    rows, columns = np.array([50, 2, 3, 31]), np.array([16, 0, 7])
    assert data.shape == X.shape
    assert data.read().dtype == np.float64
    np.testing.assert_array_equal(data.read(), X)
    np.testing.assert_array_equal(data.read(slice(9, 99), slice(2, 11)), X[9:, 2:11])
    np.testing.assert_array_equal(data.read(np.sort(rows), columns), X[np.sort(rows)][:, columns])
    view = data.select(rows, columns).select(slice(0, 3), [2, 0])
    np.testing.assert_array_equal(view.read(), X[rows[:3]][:, [7, 16]])
    assert view.columns == ["7", "16"]
    assert view.fingerprint() != data.fingerprint()
    assert data.sparse == (form in ("csr", "coo", "saved csc"))


def test_an_array_needs_neither_pandas_nor_zarr():
    code = (
        "import sys, numpy; from scalehsic.data import align, open;"
        "align.match_rows([open.as_source(numpy.ones(9), n) for n in 'xy'])[0].read();"
        "assert not {'pandas', 'zarr', 'xarray', 'pyarrow'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("dtype", "base"), [("int64", 2**62), ("int64", -(2**63)), ("uint64", 2**64 - 100)]
)
def test_huge_integers_keep_their_differences(dtype, base, tmp_path):
    steps = np.random.default_rng(1).permutation(40)
    values = np.array([[base + int(step), step + 5] for step in steps], dtype=dtype)
    mixed = pd.DataFrame(values).astype({1: float})
    for data in (values, stored(tmp_path / "x.zarr", values, (7, 1)), mixed):
        read = as_source(data, "x").read
        np.testing.assert_array_equal(read(), np.c_[steps, steps + 5])
        np.testing.assert_array_equal(read(slice(30, 35), [0])[:, 0], steps[30:35])


@pytest.mark.parametrize("dtype", ["int8", "uint8", "float32", "float16", "bool", ">f8"])
def test_small_types_become_float64_exactly(dtype):
    values = np.array([0, 1, 100.3, 127]).astype(dtype)
    assert as_source(values, "x").read()[:, 0].tolist() == [float(value) for value in values]


@pytest.mark.parametrize("large", [False, True])
def test_masked_cells_are_missing(large, monkeypatch):
    monkeypatch.setattr(deferred, "SMALL", 0 if large else 100)
    masked = np.ma.masked_equal([[1], [-999], [3]], -999)
    lazy = da.from_array(masked, chunks=2)
    for data in (masked, list(masked), lazy, xr.DataArray(lazy)):
        np.testing.assert_array_equal(as_source(data, "x").read()[:, 0], [1, np.nan, 3])


@pytest.mark.parametrize("form", ["numpy", "frame", "dask", "xarray", "zarr 3", "npy", "saved"])
def test_missing_applies_to_any_input(form, tmp_path):
    data = FORMS[form](tmp_path)
    data = tmp_path / "s.zarr" if form == "saved" else data
    masked = open_data(data, missing=[0.1, "0.3"])
    np.testing.assert_array_equal(masked.read(), np.where(np.isin(X, [0.1, 0.3]), np.nan, X))
    assert masked.fingerprint() != open_data(data).fingerprint()


def test_missing_means_a_frames_values_and_not_its_codes():
    frame = pd.DataFrame({"kind": pd.Categorical(["a", "b", "?"]), "v": np.float32([1, -99.99, 2])})
    data = open_data(frame.assign(w=["0.5", "?", "1.5"]), missing=["?", 1, -99.99])
    expected = [[0, 1, np.nan], [np.nan, np.nan, 2], [0.5, np.nan, 1.5]]
    np.testing.assert_array_equal(data.read().T, expected)


def test_an_arrow_table_reads_as_its_frame_does():
    frame = pd.DataFrame({"kind": ["NA", "b", "NA"], "n": [1, 2, 3]}, list("pqr"))
    data = open_data(pa.Table.from_pandas(frame))
    assert (data.row_labels.tolist(), data.levels(0)) == (list("pqr"), ["NA", "b"])
    assert open_data(pa.chunked_array([[1], [2, 3]])).read().tolist() == [[1], [2], [3]]


def test_the_margin_of_a_pivot_table_is_no_sample():
    table = pd.crosstab(np.arange(30) % 4, np.arange(30) % 7, margins=True)
    with pytest.raises(InputError, match=r"row 4 .* summary row \('All'\)"):
        open_data(table)


def test_a_category_may_have_thousands_of_levels(tmp_path, held_or_copied):
    frame = pd.DataFrame({"city": [f"c{k % 3000}" for k in range(9000)], "v": 0.5})
    frame.to_csv(tmp_path / "t.csv", index=False)
    frame.to_parquet(tmp_path / "t.parquet")
    for data in map(open_data, (frame, tmp_path / "t.csv", tmp_path / "t.parquet")):
        assert (data.columns, len(data.levels(0))) == (["city", "v"], 3000)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_many_levels_are_stored_beside_the_record(suffix, tmp_path, monkeypatch):
    monkeypatch.setattr(deferred, "SMALL", 0)
    monkeypatch.setattr("scalehsic.data.formats.text.lines.BLOCK", 2**16)
    cities = [f"c{k}" for k in np.random.default_rng(0).integers(30_000, size=50_000)]
    getattr(pd.DataFrame({"city": cities, "v": 1}), f"to_{suffix}")(
        tmp_path / f"t.{suffix}", index=False
    )
    data = pickle.loads(pickle.dumps(sh.ingest(tmp_path / f"t.{suffix}", tmp_path / "out").data))
    assert data.values_of(0).tolist() == cities
    assert len(data.levels(0)) == len(set(cities))
    assert (tmp_path / "out/zarr.json").stat().st_size < 5000


def test_infinity_is_named_by_column_and_row():
    frame = pd.DataFrame(X.copy()).add_prefix("c")
    frame.iloc[41, 3] = -np.inf
    with pytest.raises(InputError, match=r"'c3' is infinite in row 41"):
        as_source(frame, "x").select(slice(40, 50)).read()
    with pytest.raises(InputError, match=r"'3' is infinite in row 41"):
        as_source(sp.csr_array(frame.to_numpy()), "x").read_sparse(slice(40, 50))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (np.ones((3, 3, 3)), "shape"),
        (np.ones(3, complex), "complex"),
        ([[1, 2], [3]], "differ in length"),
        (None, "NoneType"),
        (pd.Series(["1.5", "2.5", "oops", "3"], name="v"), "row 2: column 'v'.*'oops'"),
        ("absent.zarr", "does not exist"),
    ],
)
def test_unusable_data_is_refused(data, cause):
    with pytest.raises(InputError, match=cause):
        as_source(data, "x")


def test_a_frame_has_labels_categories_and_distinct_names():
    frame = pd.DataFrame(
        {
            "id": list("pqrs"),
            "sex": ["f", None, "m", "f"],
            "age": [3, 4, 5, 6],
            "site": [7, 9, 7, 7],
        }
    )
    frame.insert(4, "age", 0.5, allow_duplicates=True)
    data = open_data(frame, categorical="site")
    assert data.columns == ["sex", "age", "site", "age.1"]
    assert list(data.row_labels) == list("pqrs")
    assert data.categorical.tolist() == [True, False, True, False]
    assert (data.levels(0), data.levels(2)) == (["f", "m"], ["7", "9"])
    np.testing.assert_array_equal(data.read()[1], [np.nan, 4, 1, 0.5])
    with pytest.raises(InputError, match="Did you mean 'site'"):
        open_data(frame, drop=["sites"])


def test_a_store_is_read_without_its_row_labels(tmp_path):
    times = pd.date_range("2000", periods=6000, freq="h")
    path = tmp_path / "x.zarr"
    xr.Dataset({"v": ("time", np.arange(6000.0))}, {"time": times}).to_zarr(
        path, consolidated=False, encoding={"time": {"chunks": 1000}}
    )
    (path / "time/c/3").write_bytes(b"unreadable")
    data = open_data(path)
    assert data.timed
    assert data.read().sum() == 6000 * 5999 / 2


def test_a_fingerprint_follows_the_content(tmp_path):
    path = stored(tmp_path / "x.zarr", X, (10, 10))
    before = open_data(path).fingerprint()
    assert open_data(path).fingerprint() == before
    assert open_data(path, transpose=True).fingerprint() != before
    zarr.open_array(path)[30, 12] = 9.0
    assert open_data(path).fingerprint() != before
    assert as_source(X, "x").fingerprint() == as_source(X.copy(), "y").fingerprint()
    assert as_source(X, "x").fingerprint() != as_source(X + (X > 2), "x").fingerprint()


def test_damage_to_our_own_store_is_found(tmp_path):
    path = UPath(tmp_path / "x.zarr")
    save_source(as_source(X, "x"), path, 2**20)
    chunk = tmp_path / "x.zarr/values/c/0/0"
    content = bytearray(chunk.read_bytes())
    content[len(content) // 2] ^= 1
    chunk.write_bytes(content)
    with pytest.raises(InputError, match="damaged"):
        open_data(path).read()
    chunk.unlink()
    with pytest.raises(InputError, match="lost"):
        open_data(path)


@pytest.mark.parametrize("budget", [1, 3000, 2**20])
def test_retiling_copies_every_cell(budget, tmp_path):
    target = create_array(UPath(tmp_path / "t.zarr"), X.shape, "f8", (20, 6))
    source = open_data(stored(tmp_path / "x.zarr", X, (27, 17)))
    for block in tiles(source.shape, source.chunks, target.chunks, budget):
        target[block] = source.read(*block)
    np.testing.assert_array_equal(target[...], X)


@pytest.mark.parametrize(
    ("text", "parsed"),
    [
        ("t.csv:age,height", ("t.csv", ["age", "height"])),
        ("t.csv.gz:a.b:c", ("t.csv.gz", ["a.b:c"])),
        ("s3://my.bucket/t.zarr:p44/42", ("s3://my.bucket/t.zarr", ["p44/42"])),
        ("http://data.example:8080/t.csv", ("http://data.example:8080/t.csv", None)),
        ("s3://first.last:pw@bucket/t.csv:a", ("s3://first.last:pw@bucket/t.csv", ["a"])),
        ("https://host/t.csv?v=1.10:sig", ("https://host/t.csv?v=1.10:sig", None)),
        (r"C:\data\t.csv", (r"C:\data\t.csv", None)),
    ],
)
def test_columns_follow_a_colon(text, parsed):
    assert parse_argument(text) == parsed
