"""A random table or field reads the same from its file as from the object that wrote it."""

import datetime
import decimal

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

from scalehsic import open_data
from scalehsic.data import deferred, saved
from scalehsic.data.formats.parquet import files, pieces


def times(rng, m, unit="ns"):
    steps = rng.choice(10**6, m, replace=False) * rng.choice([1, 10**9, 10**11])
    return pd.to_datetime(10**18 + steps).as_unit("ns" if steps.max() < 10**9 else unit)


COLUMNS = {
    **{
        dtype: lambda rng, m, dtype=dtype: pd.Series(rng.integers(0, 100, m)).astype(dtype)
        for dtype in ("int8", "uint16", "int32", "int64", "uint64", "Int16", "Int64", "bool")
    },
    **{
        dtype: lambda rng, m, dtype=dtype: pd.Series(rng.normal(size=m)).astype(dtype)
        for dtype in ("float16", "float32", "float64", "Float64", "double[pyarrow]")
    },
    **{
        dtype: lambda rng, m, dtype=dtype: pd.Series(
            rng.choice(["NA", "EU", "null", "", " a"], m), dtype=dtype
        )
        for dtype in ("object", "string", "string[pyarrow]", "category")
    },
    "boolean": lambda rng, m: pd.Series(rng.random(m) < 0.5, dtype="boolean"),
    "huge": lambda rng, m: pd.Series(2**62 + rng.integers(0, 9, m), dtype="Int64"),
    "coded": lambda rng, m: pd.Series(rng.choice([-9999.0, 1.0, 2.0], m)),
    "zip": lambda rng, m: pd.Series(rng.choice(["01", "1", "001"], m)),
    "fractions": lambda rng, m: pd.Series(rng.normal(size=m).round(2).astype(str)),
    "clusters": lambda rng, m: pd.Series(rng.choice([1, 2, 10], m), dtype="category"),
    "ordered": lambda rng, m: pd.Series(
        pd.Categorical(rng.choice(["low", "high"], m), ["low", "unused", "high"], ordered=True)
    ),
    "barcode": lambda rng, m: pd.Series([f"c{k}" for k in rng.permutation(m)]),
    "sample_id": lambda rng, m: pd.Series(rng.permutation(m) + 7),
    "nanoseconds": lambda rng, m: pd.Series(times(rng, m)),
    "seconds": lambda rng, m: pd.Series(times(rng, m, "s")),
    "zoned": lambda rng, m: pd.Series(times(rng, m).tz_localize("UTC").tz_convert("Asia/Tokyo")),
    "dates": lambda rng, m: pd.Series(times(rng, m).date),
    "iso": lambda rng, m: pd.Series(times(rng, m).strftime("%Y-%m-%d")),
    "periods": lambda rng, m: pd.Series(times(rng, m).to_period("D")),
    "durations": lambda rng, m: pd.Series(pd.to_timedelta(rng.integers(0, 10**15, m))),
    "clock": lambda rng, m: pd.Series([datetime.time(h, 30) for h in rng.integers(0, 3, m)]),
    "decimals": lambda rng, m: pd.Series([decimal.Decimal(int(k)) / 100 for k in range(m)]),
    "nothing": lambda rng, m: pd.Series([None] * m),
}
INDEXES = {
    "default": lambda rng, m: pd.RangeIndex(m),
    "years": lambda rng, m: pd.RangeIndex(1900, 1900 + 2 * m, 2, name="year"),
    "shuffled": lambda rng, m: pd.Index(rng.permutation(m)),
    "floats": lambda rng, m: pd.Index(np.arange(m) / 4, name="depth"),
    "text": lambda rng, m: pd.Index(["NA", *(f"0{k}" for k in range(1, m))]),
    "categories": lambda rng, m: pd.CategoricalIndex([f"k{k}" for k in range(m)]),
    "times": lambda rng, m: times(rng, m).sort_values(),
    "unsorted": lambda rng, m: pd.date_range("2000", periods=m)[np.roll(np.arange(m), 16)],
    "zoned": lambda rng, m: pd.date_range("2000", periods=m, freq="MS", tz="Europe/Berlin"),
    "periods": lambda rng, m: pd.period_range("2000-01", periods=m, freq="M"),
    "durations": lambda rng, m: pd.timedelta_range(0, periods=m, freq="h"),
    "levels": lambda rng, m: pd.MultiIndex.from_arrays(
        [rng.choice(["a", "b"], m), pd.date_range("2000", periods=m), np.arange(m)],
        names=["site", None, "n"],
    ),
}


def with_gaps(rng, column):
    """The column with no gaps, scattered ones or a long run of them, if its type can hold them."""
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iub":
        return column
    m = len(column)
    return column.mask([np.zeros(m, bool), rng.random(m) < 0.2, np.arange(m) < 18][rng.integers(3)])


def random_frame(rng, kinds, index):
    m = int(rng.integers(24, 60))
    columns = {kind: with_gaps(rng, COLUMNS[kind](rng, m)) for kind in kinds}
    frame = pd.DataFrame({"v": rng.normal(size=m), **columns})
    return frame.set_axis(INDEXES[index](rng, m))


def assert_same(found, expected):
    assert list(found.columns) == list(expected.columns)
    np.testing.assert_array_equal(found.read(), expected.read())
    np.testing.assert_array_equal(found.categorical, expected.categorical)
    for j in np.flatnonzero(expected.categorical):
        assert list(found.levels(j)) == list(expected.levels(j))
    np.testing.assert_array_equal(found.row_labels, expected.row_labels)
    assert found.timed == expected.timed
    if expected.labels and expected.labels.period_dates:
        np.testing.assert_array_equal(found.labels.period_dates(), expected.labels.period_dates())


@pytest.mark.parametrize("seed", range(2 * len(INDEXES)))
def test_parquet_reads_as_its_frame_does(seed, tmp_path, held_or_copied, monkeypatch):
    monkeypatch.setattr(files, "_BATCH", 16)
    monkeypatch.setattr(pieces, "CELLS", 1)
    monkeypatch.setattr(saved, "CHUNK", 16 * 8)
    rng = np.random.default_rng(seed)
    index = list(INDEXES)[seed // 2]
    frame = random_frame(rng, rng.permutation(list(COLUMNS)), index)
    path = tmp_path / "t.parquet"
    if seed % 2:
        path.mkdir()
        frame.iloc[:16].to_parquet(path / "part.9.parquet")
        frame.iloc[16:].to_parquet(path / "part.10.parquet")
    else:
        frame.to_parquet(path, row_group_size=16)
    for options in ({}, {"columns": list(frame)}):
        assert_same(open_data(path, **options), open_data(frame, **options))

    # The frame is itself read as pandas would have it.
    data = open_data(frame, columns=list(frame))
    np.testing.assert_array_equal(np.isnan(data.read()), frame.isna())
    for j, (name, column) in enumerate(frame.items()):
        read, column = data.read()[column.notna(), j], column.dropna()
        if data.categorical[j]:
            expected = [str(value).removesuffix(".0") for value in column]
            assert [data.levels(j)[int(code)] for code in read] == expected, name
        elif column.dtype.kind in "mM":
            days = (column - column.min()) / pd.Timedelta(days=1)
            np.testing.assert_allclose(read - read.min(), days, atol=1e-5 * days.max())
        elif name not in ("dates", "iso", "periods"):
            shift = column.min() if name == "huge" else 0
            exact = column.astype(float) if name == "fractions" else column - shift
            np.testing.assert_array_equal(read, exact.astype(float), name)


@pytest.mark.filterwarnings("ignore:.*(Zarr|zarr)")
@pytest.mark.parametrize("seed", range(12))
def test_zarr_reads_as_xarray_opens_it(seed, tmp_path):
    rng = np.random.default_rng(seed)
    kinds = "int8", "uint64", "bool", "float32", "float64", "nanoseconds", "durations", "zip"
    index = ["default", "years", "shuffled", "floats", "text", "times"][seed // 2]
    frame = random_frame(rng, kinds, index).rename_axis("sample")
    dataset = frame.assign(zip=frame["zip"].fillna("02"), packed=frame.float64).to_xarray()
    packed = {"dtype": "int16", "scale_factor": 0.01, "_FillValue": rng.choice([-32768, 0, 999])}
    encoding = {"packed": packed, "float32": {"_FillValue": -9999.0, "chunks": (7,)}}
    path = tmp_path / "t.zarr"
    dataset.to_zarr(path, zarr_format=2 + seed % 2, consolidated=False, encoding=encoding)
    opened = xr.open_zarr(path, consolidated=False).load()
    for name in opened:
        expected = open_data(opened, variable=name)
        np.testing.assert_array_equal(np.isnan(expected.read()[:, 0]), opened[name].isnull())
        assert_same(open_data(path, variable=name), expected)
        assert_same(open_data(zarr.open(path / name, mode="r")), expected)
    assert_same(open_data(path, columns=list(opened)), open_data(opened, columns=list(opened)))


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("seed", range(30))
def test_netcdf_reads_as_netcdf4_masks_it(seed, tmp_path, monkeypatch):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(deferred, "SMALL", rng.choice([0, 10**6]))
    form = rng.choice(["NETCDF3_CLASSIC", "NETCDF3_64BIT_DATA", "NETCDF4"])
    types = ["i1", "i2", "i4", "f4", "f8"] + ["u1", "u2", "i8"] * (form != "NETCDF3_CLASSIC")
    dtype, dims = np.dtype(rng.choice(types)), ("time", "lat", "lon")[: rng.integers(1, 4)]
    choices = {
        "missing_value": np.array([7, 8], dtype),
        "valid_range": np.array([5, 90], dtype),
        "valid_min": dtype.type(10),
        "valid_max": dtype.type(80),
        "scale_factor": rng.choice([np.float32, np.float64])(0.1),
        "add_offset": np.float32(280),
        "_Unsigned": "true",
    }
    path = tmp_path / "f.nc"
    with netCDF4.Dataset(path, "w", format=form) as file:
        for dim, size in zip(("time", "lat", "lon"), (9, 4, 5), strict=True):
            file.createDimension(dim, size)
            file.createVariable(dim, "f8", dim)[:] = np.arange(size)
        file["time"].units, file["time"].calendar = "days since 2000-02-22", "360_day"
        variable = file.createVariable("v", dtype, dims, fill_value=rng.choice([None, 0, 50]))
        variable[:7] = rng.integers(0, 100, (7, *variable.shape[1:]))  # the rest is never written
        variable.setncatts({key: value for key, value in choices.items() if rng.random() < 0.35})
    with netCDF4.Dataset(path) as file:
        expected = file["v"][:].astype(float).filled(np.nan).reshape(9, -1)
        for data in (file["v"], file, path):
            np.testing.assert_array_equal(open_data(data).read(), expected)
            assert open_data(data).row_labels[-1] == "2000-02-30"
