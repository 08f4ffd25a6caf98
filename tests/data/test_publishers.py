"""Files in their publishers' layouts, and other libraries' objects. The values are made up."""

import gzip
import pickle

import anndata
import dask.dataframe as dd
import h5py
import netCDF4
import numpy as np
import pandas as pd
import polars as pl
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest
import scipy.io
import scipy.sparse as sp
import scipy.stats
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import scalehsic as sh
from scalehsic import InputError, open_data
from scalehsic.data.open import parse_argument

RANDOM = np.random.default_rng(0)
COUNTS = RANDOM.poisson(RANDOM.uniform(0.3, 3, (60, 1)), (60, 14))
BARCODES = [f"C{i}-{1 + i // 40}" for i in range(60)]
GENES = ["A", "A", *(f"G{j}" for j in range(2, 14))]
KINDS = ["Gene Expression"] * 13 + ["Antibody Capture"]
MONTHS = pd.date_range("1990-01-01", periods=36, freq="MS")


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(path, text):
    with (gzip.open if str(path).endswith(".gz") else open)(path, "wt", encoding="utf-8") as file:
        file.write(text)
    return path


def write_10x(form, folder, prefix=""):
    if form == "h5":
        matrix = sp.csr_array(COUNTS)
        with h5py.File(path := folder / "cells.h5", "w") as file:
            for key in ("data", "indices", "indptr"):
                file[f"matrix/{key}"] = getattr(matrix, key)
            file["matrix/barcodes"] = np.array(BARCODES, "S")
            file["matrix/features/name"] = np.array(GENES, "S")
            file["matrix/features/feature_type"] = np.array(KINDS, "S")
        return path
    matrix = sp.coo_array(COUNTS).T if form == "by cell" else sp.coo_array(COUNTS.T)
    with gzip.open(folder / f"{prefix}matrix.mtx.gz", "wb") as file:
        scipy.io.mmwrite(file, matrix)
    features = (f"ID{j}\t{GENES[j]}\t{KINDS[j]}\n" for j in range(14))
    write(folder / f"{prefix}features.tsv.gz", "".join(features))
    write(folder / f"{prefix}barcodes.tsv.gz", " \n".join([*BARCODES, " \n"]))
    return folder


@pytest.mark.parametrize("form", ["by cell", "by gene", "h5"])
def test_10x_has_a_row_for_each_cell(form, tmp_path, held_or_copied):
    path = write_10x(form, tmp_path)
    cells = pickle.loads(pickle.dumps(open_data(path)))
    assert_array_equal(cells.read(), COUNTS[:, :13])
    assert (cells.sparse, cells.columns[:3]) == (True, ["A", "A.1", "G2"])
    assert cells.row_labels.tolist() == BARCODES
    assert "Antibody Capture" in cells.remarks()[0]
    assert open_data(path, variable="gem_well").values_of(0).tolist() == ["1"] * 40 + ["2"] * 20
    assert_array_equal(open_data(path, where={"gem_well": 2}).read(), COUNTS[40:, :13])
    assert sh.screen(path, within="gem_well").given == ["depth", "gem_well"]


def test_10x_samples_from_geo_are_joined_and_named(tmp_path, held_or_copied):
    for prefix in ("GSM1_", "GSM2_"):
        write_10x("by cell", tmp_path, prefix)
    cells = open_data("GSM*_matrix.mtx.gz")
    rows = [119, 3, 60, 59]
    assert_array_equal(cells.read(rows), np.vstack([COUNTS, COUNTS])[rows, :13])
    files = cells.annotations.values_of(list(cells.annotations.columns).index("file"))
    assert files[[59, 60]].tolist() == ["GSM1_matrix.mtx.gz", "GSM2_matrix.mtx.gz"]
    assert_array_equal(sh.ingest("GSM*_matrix.mtx.gz", "out").data.read(), cells.read())


@pytest.mark.parametrize("ending", ["  \n", "\t\r\n\n"])
def test_a_10x_matrix_may_have_any_spacing(ending, tmp_path):
    write_10x("by cell", tmp_path)
    text = gzip.decompress((tmp_path / "matrix.mtx.gz").read_bytes()).decode()
    comments, _, entries = text.rpartition("%\n")
    write("matrix.mtx.gz", f"{comments}%\n" + entries.replace(" ", "  ").replace("\n", ending))
    assert_array_equal(open_data(tmp_path).read(), COUNTS[:, :13])


def test_a_10x_folder_that_lacks_something_is_refused(tmp_path):
    write_10x("by cell", tmp_path)
    text = gzip.decompress((tmp_path / "matrix.mtx.gz").read_bytes()).decode()
    write("matrix.mtx.gz", "".join(text.splitlines(True)[:-5]))
    with pytest.raises(InputError, match="cut short"):
        open_data(tmp_path)
    write("barcodes.tsv.gz", "C1-1\n")
    with pytest.raises(InputError, match="14 features and 1 barcodes"):
        open_data(tmp_path)
    (tmp_path / "barcodes.tsv.gz").unlink()
    with pytest.raises(InputError, match=r"needs barcodes\.tsv"):
        open_data(tmp_path)


@pytest.mark.parametrize("mode", ["r", "r+"])
def test_an_h5ad_may_be_open_elsewhere_and_its_obs_may_be_long(mode, held_or_copied):
    obs = pd.DataFrame(
        {
            "kind": pd.Categorical.from_codes(RANDOM.integers(-1, 2, 60), ["T", "B", "unused"]),
            "count": pd.array([None, *range(59)], "Int64"),
            "score": RANDOM.normal(size=60),
            "kept": RANDOM.random(60) < 0.5,
            "clone": [f"k{i}" for i in range(60)],
        },
        BARCODES,
    )
    anndata.AnnData(sp.csr_matrix(COUNTS, dtype="f4"), obs).write_h5ad("c.h5ad")
    backed = anndata.read_h5ad("c.h5ad", backed=mode)
    found, expected = open_data("c.h5ad", variable="obs"), open_data(obs)
    assert_array_equal(found.read(), expected.read())
    assert (found.columns, found.levels(0)) == (expected.columns, ["T", "B"])
    assert found.row_labels.tolist() == BARCODES
    cells = open_data("c.h5ad", where={"kind": "B"})
    assert_array_equal(cells.read(), COUNTS[obs["kind"] == "B"])
    assert_array_equal(cells.annotations.read()[:, 2], obs["score"][obs["kind"] == "B"])
    assert open_data("c.h5ad", variable="score", where={"kind": "B"}).shape == (cells.shape[0], 1)
    backed.file.close()


GCT = """#1.3
3\t4\t2\t2
id\tsymbol\tentrez\ts1\ts2\ts3\ts4
tissue\tna\tna\tliver\tlung\tliver\tlung
dose\tna\tna\t0.5\t-666\t2\t4
p1\tTP53\t7157\t1.5\t2\t3\t4
p2\tMYC\t4609\t5\tNA\t7\t8
p3\tMYC\t4609\t9\t10\t11\t12
"""
GEO = """!Series_title\t"A study"

!Sample_title\t"a"\t"b"\t"c"\t"d"
!Sample_characteristics_ch1\t"tissue: liver"\t"tissue: lung"\t"dose: 2"\t"tissue: lung"
!Sample_characteristics_ch1\t"dose: 0.5"\t""\t"tissue: liver"\t"dose: 4"
!series_matrix_table_begin
"ID_REF"\t"s1"\t"s2"\t"s3"\t"s4"
"p1"\t1.5\t2\t3\t4
"p2"\t5\tnull\t7\t8
"p3"\t9\t10\t11\t12
!series_matrix_table_end
"""
EXPRESSION = np.array([[1.5, 2, 3, 4], [5, np.nan, 7, 8], [9, 10, 11, 12]])


@pytest.mark.parametrize(("name", "text"), [("t.gct", GCT), ("GSE1_series_matrix.txt.gz", GEO)])
def test_annotations_stay_out_of_a_matrix_of_genes(name, text, held_or_copied):
    assert_array_equal(open_data(write(name, text)).read(), EXPRESSION)
    samples = open_data(name, transpose=True, drop=["s1"])
    assert_array_equal(samples.read(), EXPRESSION.T[1:])
    assert (samples.columns, samples.row_labels[0]) == (["p1", "p2", "p3"], "s2")
    for options in ({"variable": "dose"}, {"columns": "dose", "transpose": True}):
        dose = open_data(name, **options)
        assert_array_equal(dose.read()[:, 0], [0.5, np.nan, 2, 4])
        assert dose.row_labels.tolist() == ["s1", "s2", "s3", "s4"]
    lungs = open_data(name, transpose=True, drop=["s1"], where={"tissue": "lung"})
    assert_array_equal(lungs.read(), EXPRESSION.T[[1, 3]])
    with pytest.raises(InputError, match="Did you mean 'tissue'"):
        open_data(name, variable="tisue")
    with pytest.raises(InputError, match="Download it again"):
        open_data(write(name, text[: text.index("p3") - 1].rstrip() + "\n")).read()


def test_gct_descriptions_are_no_data_and_can_name_the_genes():
    write("t.gct", "#1.2\t\t\n2\t2\t\nName\tDescription\ta\tb\n1\tTP53\t1\t2\n2\tMYC\t3\t4\n")
    assert open_data("t.gct", transpose=True).columns == ["1", "2"]
    assert open_data("t.gct", transpose=True, index="Description").columns == ["TP53", "MYC"]
    assert open_data("t.gct", variable="Description").values_of(0).tolist() == ["TP53", "MYC"]


INDEX = np.append(RANDOM.normal(size=34).round(2), [-99.9, -99.9])
YEARS = [
    f" {1990 + k}" + "".join(f"{v:6.2f}" for v in r) for k, r in enumerate(INDEX.reshape(3, 12))
]
NAMES = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec"
SEASONS = ("DJFMAMJJASONDJ"[k % 12 :][:3] for k in range(36))
LAYOUTS = {
    "psl": ["  1990  1992", *YEARS, "  -99.9", "  An index", " 1981 to 2010 is its base"],
    "cpc": ["An index", "", f"YEAR {NAMES.upper()}", *YEARS],
    "cpc, cut off": [f"     {NAMES}", *YEARS[:2], YEARS[2][:-12]],
    "months": [
        "YR MON V",
        *(f"{t.year} {t.month} {v}" for t, v in zip(MONTHS, INDEX, strict=True)),
    ],
    "seasons": [" SEAS YR V"]
    + [f"{s} {t.year} {v}" for s, t, v in zip(SEASONS, MONTHS, INDEX, strict=True)],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_noaa_indices_are_monthly_series(layout):
    index = open_data(write("index.txt", "\n".join(LAYOUTS[layout])))
    values = index.read()[:, 0]
    assert (index.timed, index.shape[1], index.row_labels[13]) == (True, 1, "1991-02-01")
    assert_array_equal(values[:34], INDEX[:34])
    assert np.isnan(values[34:]).all()


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (LAYOUTS["psl"][:3], "cut short"),
        ([*LAYOUTS["cpc"], "STANDARDIZED", *LAYOUTS["cpc"][2:]], "more years below"),
        ([LAYOUTS["psl"][0], YEARS[0][:-6], *YEARS[1:]], "1990 has 11 months"),
    ],
)
def test_a_broken_index_is_refused(lines, cause):
    with pytest.raises(InputError, match=cause):
        open_data(write("index.txt", "\n".join(lines)))


def test_statistical_offices_marks_and_flags(held_or_copied):
    rows = [
        "PC,AT\t1.5 p\t: \t..",
        "PC,BE\t: c\t2.5 bep\t3 ",
        "PC,CH\t4 \t5 \t6 e",
        "PC,DE\t7 \t8 \t9 ",
    ]
    data = open_data(write("t.tsv", "\n".join(["unit,geo\\time\t2019 \t2020 \t2021 ", *rows])))
    gap = np.nan
    assert_array_equal(data.read(), [[1.5, gap, gap], [gap, 2.5, 3], [4, 5, 6], [7, 8, 9]])
    assert data.columns == ["2019", "2020", "2021"]
    classes = open_data(write("c.csv", "class,v\n1 b,1\n1 c,2\n2 b,3\n1 b,4\n"))
    assert classes.levels(0) == ["1 b", "1 c", "2 b"]


def test_r_writes_factors_between_spaces():
    write(
        "r.txt", '"a" "g" "h"\n"1" 0.5 "x, y" "k"\n"2" NA "z" "k"\n"3" 2 "x, y" NA\n"4" 3 "z" "j"\n'
    )
    data = open_data("r.txt")
    assert (data.columns, data.levels(1)) == (["a", "g", "h"], ["x, y", "z"])
    assert_array_equal(data.read()[:, 0], [0.5, np.nan, 2, 3])
    assert open_data(write("r.txt", "a g h\ns1 0.5 x k\ns2 1 z k\ns3 2 x j\n")).shape == (3, 3)
    assert open_data(write("r.txt", '"x"\n"1" "k"\n"2" "j"\n"3" "k"\n')).levels(0) == ["j", "k"]


def test_a_category_typed_in_several_ways_is_one(held_or_copied):
    cities = ["ZÜRICH", "Zürich", "Zu\u0308rich", "Zürich.", "Bern", "Zürich"]
    rows = (f"{city},{gene}" for city, gene in zip(cities, ["AA", "Aa", "aa"] * 2, strict=True))
    data = open_data(write("t.csv", "\n".join(["city,gene", *rows])))
    assert data.values_of(0).tolist() == ["Zürich"] * 4 + ["Bern", "Zürich"]
    assert len(data.levels(1)) == 3
    assert "is read as 'Zürich'" in data.remarks()[0]
    assert len(open_data("t.csv", categorical="city").levels(0)) == 5


@pytest.mark.parametrize("calendar", ["gregorian", "noleap", "360"])
@pytest.mark.parametrize(
    ("units", "times"),
    [
        ("months since 1850-01-01", 1680 + np.arange(36)),
        ("months since 1989-12-1 00:00:00", 1.5 + np.arange(36)),
        ("years since 0000-01-01", 1990 + np.arange(36) / 12),
    ],
)
def test_months_and_years_since_are_those_of_the_calendar(calendar, units, times):
    with netCDF4.Dataset("f.nc", "w") as file:
        file.createDimension("time", 36)
        time = file.createVariable("time", "f4", ("time",))
        time.units, time.calendar, time[:] = units, calendar, times
        file.createVariable("v", "f8", ("time",))[:] = INDEX
    assert [label[:7] for label in open_data("f.nc").row_labels] == list(MONTHS.strftime("%Y-%m"))


@pytest.mark.parametrize("form", ["object", "nc", "zarr"])
def test_a_dataset_of_indices_is_a_table(form, held_or_copied):
    values = RANDOM.normal(size=(36, 3))
    data = xr.Dataset({n: ("time", values[:, j]) for j, n in enumerate("abc")}, {"time": MONTHS})
    if form != "object":
        (data.to_netcdf if form == "nc" else data.to_zarr)(data := f"i.{form}")
    found = open_data(data, where={"time": {"from": 1991}})
    assert_array_equal(found.read(columns=list(map(list(found.columns).index, "abc"))), values[12:])
    assert (found.timed, found.row_labels[0]) == (True, "1991-01-01")


def test_an_undecoded_fill_value_is_missing():
    data = xr.DataArray(np.float32([1, -99.99, 3]), dims="time", attrs={"_FillValue": -99.99})
    assert_array_equal(open_data(data).read()[:, 0], [1, np.nan, 3])


@pytest.mark.parametrize("form", ["object", "nc", "zarr"])
def test_members_are_rows_and_units(form, held_or_copied):
    coords = {
        "time": MONTHS,
        "lat": [0.0, 5],
        "member": [f"r{k}" for k in range(12)],
        "lon": [1.0, 2],
    }
    data = field = xr.DataArray(RANDOM.normal(size=(36, 2, 12, 2)), coords, name="v")
    if form != "object":
        (field.to_netcdf if form == "nc" else field.to_zarr)(data := f"e.{form}")
    runs = open_data(data, sample_dim=["time", "member"])
    expected = field.transpose("member", "time", ...).to_numpy().reshape(-1, 4)
    assert_array_equal(runs.read(slice(30, 120), [1, 2]), expected[30:120, 1:3])
    assert runs.row_labels[37] == "r1, 1990-02-01"
    named = sh.screen(expected, units=np.repeat(np.arange(12), 36), fdr=1).pairs
    assert_allclose(sh.screen(runs, fdr=1).pairs["pvalue"], named["pvalue"])
    assert open_data(data, sample_dim=["member", "time"], where={"member": "r3"}).shape == (36, 4)


def test_lazy_frames_read_as_they_do_once_computed(held_or_copied):
    frame = pd.DataFrame(
        {"v": RANDOM.normal(size=30), "kind": ["NA", "b", "c"] * 10, "year": [1] * 12 + [2] * 18}
    )
    table = pl.from_pandas(frame)
    table.write_parquet("parts", partition_by="year")
    lazy = table.lazy(), dd.from_pandas(frame, 4), pyarrow.dataset.dataset("parts"), "parts"
    for data in lazy:
        found = open_data(data)
        assert_array_equal(found.read(), open_data(frame).read())
        assert (found.levels(1), found.row_labels) == (["NA", "b", "c"], None)
    some = dd.from_pandas(frame, 4).query("year == 1 or v > 0")
    assert open_data(some["v"]).row_labels.tolist() == list(map(str, some.compute().index))
    assert parse_argument("parts:v,kind") == ("parts", ["v", "kind"])
    assert parse_argument("parts/*:v") == ("parts/*", ["v"])
    assert parse_argument("gone:v") == ("gone:v", None)


def test_anything_else_is_told_what_is_accepted():
    frame = pd.DataFrame({"a": [1, 2]})
    frame.to_parquet("t.parquet")
    others = [{"a": [1]}, frame.groupby("a"), pq.ParquetFile("t.parquet"), scipy.stats.norm()]
    for data in [
        *others,
        pl.col("a"),
        dd.from_pandas(frame, 1)["a"].sum(),
        xr.DataArray([1]).rolling(dim_0=1),
    ]:
        with pytest.raises(InputError, match="takes NumPy"):
            open_data(data)


@pytest.mark.parametrize(
    ("file", "options", "shape", "first"),
    [
        ("tenx_v1", {}, (12, 343), 0),
        ("small_v12.gct", {"transpose": True}, (5, 10), 11.3819),
        ("p100_v13.gct", {"transpose": True}, (96, 96), 0.918157217057044),
        ("p100_v13.gct", {"variable": "pubchem_cid"}, (96, 1), 679),
        ("nina34.data", {"where": {"time": {"from": 1950}}}, (840, 1), 24.55),
        ("oni.ascii.txt", {"columns": "ANOM", "where": {"time": 1950}}, (12, 1), -1.53),
    ],
)
def test_published_files(file, options, shape, first, shared):
    data = open_data(shared / "published" / file, **options)
    assert (data.shape, data.read()[0, 0]) == (shape, first)


@pytest.mark.parametrize("file", ["tenx_v3", "tenx_v3.h5"])
def test_cell_rangers_own_output_equals_scanpys_reading(file, shared):
    found = open_data(shared / "published" / file)
    expected = anndata.read_h5ad(shared / "tenx_chr21_counts.h5ad")
    assert_array_equal(found.read(), expected.X.toarray())
    assert found.row_labels.tolist() == list(expected.obs_names)
