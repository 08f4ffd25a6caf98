"""NetCDF, xarray's zarr, AnnData and Parquet, held in memory and copied to zarr."""

import pickle
import sys

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import xarray as xr
from upath import UPath

from scalehsic import InputError, open_data
from scalehsic.data import deferred, sparse
from scalehsic.data.open import as_source

RANDOM = np.random.default_rng(0)


@pytest.fixture(params=["held", "copied"])
def read(request, tmp_path, monkeypatch):
    if request.param == "copied":
        monkeypatch.setattr(deferred, "SMALL", 0)
        monkeypatch.setattr(sparse, "CHUNK", 64)

    def read(path, **options):
        source = as_source(open_data(path, **options), "x", UPath(tmp_path / "work"), 2**12)
        return pickle.loads(pickle.dumps(source))

    return read


def field():
    values = 280 + RANDOM.integers(0, 500, (3, 8, 4, 5)) / 100
    values[:, :, 1, 2] = np.nan
    time = xr.date_range("2000-02-30", periods=8, freq="30D", calendar="360_day", use_cftime=True)
    coords = {"level": [850, 500, 200], "t": time, "lat": np.arange(4.0), "lon": np.arange(5) / 2}
    return xr.DataArray(values, coords, name="air")


@pytest.mark.parametrize("form", ["NETCDF3_CLASSIC", "NETCDF4", 2, 3])
def test_a_packed_field_is_decoded_and_keeps_its_grid(form, read, tmp_path):
    air = field()
    packing = {"dtype": "int16", "scale_factor": 0.01, "add_offset": 280.0, "_FillValue": -32768}
    if isinstance(form, str):
        path = tmp_path / "f.nc"
        air.to_netcdf(path, format=form, encoding={"air": packing})
    else:
        path = tmp_path / "f.zarr"
        encoding = {"air": packing | {"chunks": (2, 5, 3, 4)}}
        air.to_zarr(path, zarr_format=form, consolidated=False, encoding=encoding)
    expected = air.transpose("t", ...).to_numpy().reshape(8, -1)
    data = read(path)
    np.testing.assert_allclose(data.read(), expected)
    np.testing.assert_allclose(data.read(slice(2, 7), slice(7, 48)), expected[2:7, 7:48])
    assert (data.row_labels[0], data.timed) == ("2000-02-30", True)
    assert data.columns[28] == "level=500 lat=1 lon=1.5"
    some = data.select(columns=[28, 3])
    back = some.grid.unflatten(first=some.read()[0])["first"]
    assert back.count() == 2
    assert back.sel(level=500, lat=1, lon=1.5) == pytest.approx(float(air[1, 0, 1, 3]))
    assert read(path, sample_dim="lon").shape == (5, 96)
    if not isinstance(form, str):
        np.testing.assert_allclose(read(path / "air").read(), expected)


def test_a_variable_or_dimension_must_be_chosen_and_exist(tmp_path):
    path = tmp_path / "f.nc"
    xr.Dataset({"air": field(), "top": field().isel(t=0, drop=True)}).to_netcdf(path)
    for options, message in [
        ({}, r"2 data variables: 'air'.*'top'"),
        ({"variable": "ari"}, r"no variable 'ari'.*It has: air, top"),
        ({"variable": "top"}, "sample_dim"),
        ({"variable": "air", "sample_dim": "time"}, "no dimension 'time'"),
        ({"variable": "air", "layer": "raw"}, "layer does not apply"),
    ]:
        with pytest.raises(InputError, match=message):
            open_data(path, **options)
    assert open_data(path, columns=["air"]).shape == (8, 60)


def test_unwritten_netcdf_cells_are_missing(tmp_path):
    import netCDF4

    with netCDF4.Dataset(tmp_path / "f.nc", "w") as file:
        file.createDimension("time", 3)
        file.createVariable("v", "f4", "time")[:2] = [1, 2]
        time = file.createVariable("time", "f4", "time")
        time[:], time.units = [0.5, 1.5, 2.5], "months since 1960-01-01"
    data = open_data(tmp_path / "f.nc")
    np.testing.assert_array_equal(data.read()[:, 0], [1, 2, np.nan])
    assert [label[:7] for label in data.row_labels] == ["1960-01", "1960-02", "1960-03"]


def test_a_netcdf_file_that_is_cut_short_is_refused(tmp_path):
    field().to_netcdf(tmp_path / "f.nc", format="NETCDF3_CLASSIC")
    (tmp_path / "f.nc").write_bytes((tmp_path / "f.nc").read_bytes()[:3000])
    with pytest.raises(InputError, match="cut short"):
        open_data(tmp_path / "f.nc")


@pytest.mark.parametrize("suffix", ["nc", "h5ad", "npy", "parquet", "zarr", "zarr.zip"])
def test_a_file_of_another_kind_is_refused(suffix, tmp_path):
    (tmp_path / f"f.{suffix}").write_text("a,b\n1,2\n")
    with pytest.raises(InputError, match=f"f.{suffix}"):
        open_data(tmp_path / f"f.{suffix}")


def test_a_missing_extra_names_its_install_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "netCDF4", None)
    (tmp_path / "f.nc").touch()
    with pytest.raises(InputError, match=r"pip install '\.\[netcdf\]'"):
        open_data(tmp_path / "f.nc")


COUNTS = RANDOM.poisson(0.4, (40, 12)).astype("float32")


def cells():
    obs = pd.DataFrame({"type": pd.Categorical(list("BT") * 20)}, [f"c{i}" for i in range(40)])
    whole = anndata.AnnData(sp.csr_matrix(COUNTS), obs, pd.DataFrame(index=list("abcdefghijkl")))
    some = whole[:, :9].copy()
    some.raw = whole
    some.layers["dense"], some.layers["by_gene"] = -COUNTS[:, :9], sp.csc_matrix(2 * COUNTS[:, :9])
    return some


@pytest.mark.filterwarnings("ignore:.*zarr")
@pytest.mark.parametrize("form", ["object", "h5ad", "zarr", "backed"])
def test_anndata_gives_x_raw_layers_and_obs(form, read, tmp_path):
    data = cells()
    if form == "backed":
        data.write_h5ad(tmp_path / "cells.h5ad")
        data = anndata.read_h5ad(tmp_path / "cells.h5ad", backed="r")
    elif form != "object":
        getattr(data, f"write_{form}")(tmp_path / f"cells.{form}")
        data = tmp_path / f"cells.{form}"
    x = read(data)
    rows, columns = np.array([39, 4, 17, 18]), np.array([8, 1, 2])
    assert (x.sparse, x.columns[8], x.row_labels[39]) == (True, "i", "c39")
    np.testing.assert_array_equal(x.read_sparse(rows, columns).toarray(), COUNTS[rows][:, columns])
    np.testing.assert_array_equal(x.nonzeros(), (COUNTS[:, :9] > 0).sum(axis=0))
    np.testing.assert_array_equal(read(data, layer="raw").read(), COUNTS)
    np.testing.assert_array_equal(read(data, layer="dense").read(), -COUNTS[:, :9])
    np.testing.assert_array_equal(read(data, layer="by_gene").read(), 2 * COUNTS[:, :9])
    for options in ({"variable": "type"}, {"variable": "obs.type"}, {"columns": ["type"]}):
        assert read(data, **options).levels(0) == ["B", "T"]
    with pytest.raises(InputError, match=r"no layer 'counts'.*raw"):
        read(data, layer="counts")


def test_parquet_keeps_its_index_and_types(read, tmp_path):
    frame = pd.DataFrame(
        {
            "v": np.float32([0.1, np.nan, 3]),
            "huge": np.int64(2**62) + np.array([0, 5, 1]),
            "count": pd.array([1, None, 3], "Int8"),
            "kind": pd.Categorical(["b", "a", "c"]),
            "many": [[1], [2], [3]],
        },
        pd.date_range("2000-01-01", periods=3, tz="UTC"),
    )
    frame.to_parquet(tmp_path / "t.parquet")
    with pytest.raises(InputError, match="'many' holds list"):
        read(tmp_path / "t.parquet")
    data = read(tmp_path / "t.parquet", drop="many")
    expected = np.c_[frame["v"], [0, 5, 1], [1, np.nan, 3], [1, 0, 2]]
    np.testing.assert_array_equal(data.read(), expected)
    assert (data.row_labels[2], data.timed) == ("2000-01-03", True)


def test_a_parquet_folder_is_read_in_the_order_of_its_numbers(read, tmp_path):
    for part in range(12):
        folder = tmp_path / "table" / f"site={'ab'[part // 11]}"
        folder.mkdir(parents=True, exist_ok=True)
        pd.DataFrame({"v": [part, part]}).to_parquet(folder / f"part.{part}.parquet")
    (tmp_path / "table/_SUCCESS").touch()
    data = read(tmp_path / "table")
    np.testing.assert_array_equal(data.read(), np.c_[np.arange(24) // 2, np.arange(24) // 22])
    assert data.levels(1) == ["a", "b"]


@pytest.mark.parametrize(
    ("file", "options", "shape"),
    [
        ("golub_expression.csv", {"transpose": True}, (72, 7129)),
        ("alon_colon.csv", {}, (62, 2001)),
        ("who_first9cols.csv", {}, (202, 8)),
        ("mfeat/mfeat-pix.csv", {}, (2000, 241)),
        ("tuebingen/pair0042.txt", {}, (9162, 2)),
        ("pbmc68k_reduced.zarr.zip", {"layer": "counts"}, (700, 765)),
        ("ostia_monthly.nc", {}, (54, 18 * 432)),
    ],
)
def test_real_files(file, options, shape, shared):
    assert open_data(shared / file, **options).read().shape == shape
