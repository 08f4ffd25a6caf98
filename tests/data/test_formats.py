"""NetCDF, xarray's zarr, AnnData and Parquet, held in memory and copied to zarr."""

import pickle
import subprocess
import sys

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import xarray as xr
import zarr
from upath import UPath

from scalehsic import InputError, open_data
from scalehsic.data import deferred, sparse
from scalehsic.data.formats import columnar
from scalehsic.data.open import as_source
from scalehsic.data.work import Work

RANDOM = np.random.default_rng(0)


@pytest.fixture(params=["held", "copied"])
def read(request, tmp_path, monkeypatch):
    if request.param == "copied":
        monkeypatch.setattr(deferred, "SMALL", 0)
        monkeypatch.setattr(sparse, "CHUNK", 64)

    def read(path, **options):
        source = as_source(
            open_data(path, **options), "x", Work(2**12, lambda: UPath(tmp_path / "work"))
        )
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
    with pytest.raises(InputError, match="'many' cannot be used: it holds list"):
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
        ("who_first9cols.csv", {}, (202, 7)),
        ("mfeat/mfeat-pix.csv", {}, (2000, 241)),
        ("tuebingen/pair0042.txt", {}, (9162, 2)),
        ("pbmc68k_reduced.zarr.zip", {"layer": "counts"}, (700, 765)),
        ("ostia_monthly.nc", {}, (54, 18 * 432)),
    ],
)
def test_real_files(file, options, shape, shared):
    assert open_data(shared / file, **options).read().shape == shape


@pytest.mark.parametrize("form", ["NETCDF3_CLASSIC", "NETCDF3_64BIT_DATA", "NETCDF4"])
@pytest.mark.parametrize("m", [5, 200_000])
@pytest.mark.parametrize("unlimited", [(), ("time",)])
def test_a_netcdf_file_that_lacks_its_last_value_is_refused(form, m, unlimited, tmp_path):
    path = tmp_path / "f.nc"
    data = xr.Dataset({"v": ("time", np.arange(m) + 1.0)}, attrs={"history": "x" * 400})
    encoding = {"v": {"chunksizes": (m,)}} if form == "NETCDF4" else {}
    data.to_netcdf(path, format=form, engine="netcdf4", unlimited_dims=unlimited, encoding=encoding)
    assert open_data(path).read()[-1, 0] == m
    path.write_bytes(path.read_bytes()[:-8])
    with pytest.raises(InputError, match=r"cut short|cannot be read"):
        open_data(path)


def test_netcdf_names_and_dates_are_read_as_xarray_reads_them(tmp_path):
    when = pd.to_datetime(["2000-01-01", None, "2000-01-03"])
    data = xr.Dataset({"when": ("site", when)}, {"site": ["Oslo", "Bern", "Rome"]})
    for form in ("NETCDF3_64BIT_DATA", "NETCDF4"):
        data.to_netcdf(tmp_path / "f.nc", format=form, engine="netcdf4")
        found = open_data(tmp_path / "f.nc")
        assert found.row_labels.tolist() == ["Oslo", "Bern", "Rome"]
        np.testing.assert_array_equal(found.read()[:, 0], [10957, np.nan, 10959])


@pytest.mark.parametrize("names", [None, ["time"]])
@pytest.mark.parametrize("fill", [0, 1, -9999])
def test_a_zarr_fill_value_is_missing_unless_it_is_zero_or_one(names, fill, tmp_path):
    options = {"shape": (4,), "chunks": (2,), "dtype": "i2", "dimension_names": names}
    alone = zarr.create_array(tmp_path / "a.zarr", fill_value=fill, **options)
    member = zarr.open_group(tmp_path / "g.zarr").create_array("v", fill_value=fill, **options)
    alone[:2] = member[:2] = [5, fill]
    expected = [5] + [np.nan if fill < 0 else fill] * 3
    for data in (alone, member, tmp_path / "a.zarr", tmp_path / "g.zarr"):
        np.testing.assert_array_equal(open_data(data).read()[:, 0], expected)


@pytest.mark.parametrize("names", [None, ["time", "x"]])
@pytest.mark.parametrize("shape", [(10**13, 2), (2, 10**13)])
def test_a_vast_array_without_its_chunks_is_refused(names, shape, tmp_path):
    options = {"shape": shape, "chunks": (2, 2), "dtype": "i8", "dimension_names": names}
    zarr.create_array(tmp_path / "a.zarr", **options)
    zarr.open_group(tmp_path / "g.zarr").create_array("v", **options)[0, 0] = 2**62
    for data in (tmp_path / "a.zarr", tmp_path / "g.zarr", zarr.create_array({}, **options)):
        with pytest.raises(InputError, match="declares 160,000 GB"):
            open_data(data)


def test_only_folders_below_the_path_are_partitions(read, tmp_path):
    for k, code in enumerate(["01", "1", "__HIVE_DEFAULT_PARTITION__"]):
        folder = tmp_path / f"seed=3/table/zip={code}/year={2000 + k}"
        folder.mkdir(parents=True)
        pd.DataFrame({"v": [k or 0.5] * 2}).to_parquet(folder / "p.parquet")
    data = read(tmp_path / "seed=3/table")
    assert (data.columns, data.levels(1)) == (["v", "zip", "year"], ["01", "1"])
    expected = [[0.5, 0, 2000], [1, 1, 2001], [2, np.nan, 2002]]
    np.testing.assert_array_equal(data.read()[::2], expected)
    assert read(folder / "p.parquet").columns == read(folder).columns == ["v"]


def test_a_delta_table_is_refused_and_so_is_one_of_its_partitions(tmp_path):
    for folder in ("_delta_log", "day=1"):
        (tmp_path / folder).mkdir()
    (tmp_path / "_delta_log/00000000000000000000.json").write_text("{}")
    pd.DataFrame({"v": [1, 2]}).to_parquet(tmp_path / "day=1/old.parquet")
    for path in (tmp_path, tmp_path / "day=1"):
        with pytest.raises(InputError, match="Delta Lake"):
            open_data(path)


def test_a_parquet_column_of_endless_levels_is_an_identifier(tmp_path, monkeypatch):
    monkeypatch.setattr(deferred, "SMALL", 0)
    monkeypatch.setattr(columnar, "MAX_LEVELS", 20)
    for part in range(3):
        tags = [f"t{part}{k // 2}" for k in range(30)]
        frame = pd.DataFrame({"tag": tags, "kind": ["b", "a", str(part) + "c"] * 10})
        frame.to_parquet(tmp_path / f"{part}.parquet")
    data = open_data(tmp_path)
    assert (data.columns, data.levels(0)) == (["kind"], ["0c", "1c", "2c", "a", "b"])
    assert data.row_labels[-1] == "t214"


def test_a_netcdf_file_with_strings_may_be_open_elsewhere(tmp_path):
    sites = np.array(["Oslo", "Bern"], object)
    xr.Dataset({"v": ("site", [1.5, 2.5])}, {"site": sites}).to_netcdf(tmp_path / "f.nc")
    code = (
        "import netCDF4, scalehsic as sh; held = netCDF4.Dataset('f.nc'); held['site'][:];"
        "assert [sh.open_data('f.nc').row_labels[1] for _ in range(3)] == ['Bern'] * 3"
    )
    subprocess.run([sys.executable, "-c", code], check=True, cwd=tmp_path)  # it would crash
