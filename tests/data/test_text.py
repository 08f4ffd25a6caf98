"""Text tables as people save them."""

import csv
import gzip

import numpy as np
import pandas as pd
import pytest
from upath import UPath

from scalehsic import InputError, open_data
from scalehsic.data import deferred
from scalehsic.data.formats import columnar
from scalehsic.data.formats.text import lines
from scalehsic.data.open import as_source
from scalehsic.data.request import Request, pick
from scalehsic.data.tables import write_csv
from scalehsic.data.work import Work

TABLE = pd.DataFrame(
    {
        "id": [f"s{i}" for i in range(60)],
        "größe": np.linspace(-3, 1500, 60).round(2),
        "kind": list("bca") * 20,
        "n": [np.nan, *range(59)],
    }
)
VALUES = np.c_[TABLE["größe"], [1, 2, 0] * 20, TABLE["n"]]
CLEAN = TABLE.to_csv(index=False)

SAVED = {
    "clean": CLEAN,
    "semicolons and decimal commas": TABLE.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": TABLE.to_csv(index=False, decimal=","),
    "tabs": TABLE.to_csv(index=False, sep="\t"),
    "aligned": TABLE.to_string(index=False),
    "byte order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "quoted": TABLE.to_csv(index=False, quoting=csv.QUOTE_ALL),
    "NA": TABLE.to_csv(index=False, na_rep="NA"),
    "padded": CLEAN.replace(",", " , "),
    "blank lines": "\n" + CLEAN.replace("\n", "\n\n  \n"),
    "title": "Results, 2024\n\n" + CLEAN,
    "padded title": "Results,,,\n,,,\n" + CLEAN + ",,,\n,,,\n",
    "comments": "# made by a,b,c,d\n# today\n" + CLEAN + "# end\n",
    "no last newline": CLEAN.rstrip(),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "empty corner": CLEAN.removeprefix("id"),
    "row names from R": CLEAN.removeprefix("id,"),
}


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "t.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return as_source(open_data(path, **options), "x", Work(2**12, lambda: UPath(tmp_path)))

    return read


@pytest.fixture(params=["held", "streamed", "wide"])
def either_way(request, monkeypatch):
    if request.param == "wide":
        monkeypatch.setattr(lines, "_WIDE", 1)
    if request.param == "streamed":
        monkeypatch.setattr(lines, "block_size", lambda width: 400)
        monkeypatch.setattr(deferred, "SMALL", 0)


@pytest.mark.parametrize("form", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(form, read, either_way):
    data = read(SAVED[form])
    assert data.columns == ["größe", "kind", "n"]
    assert data.levels(1) == ["a", "b", "c"]
    assert data.row_labels.tolist() == TABLE["id"].tolist()
    np.testing.assert_array_equal(data.read(), VALUES)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,b\n", "no rows"),
        (CLEAN.replace("s50,", "s50,1,"), "line 52 has 5 fields where the table has 4"),
        (CLEAN.replace("s50,", "\n"), "line 53 has 3 fields"),
        (CLEAN.replace(",49.0", ",oops"), "line 52: column 'n' holds numbers, but 'oops'"),
        (CLEAN.replace("b,\n", "b,n.d.\n"), "line 2: column 'n' holds numbers, but 'n.d.'"),
        ("v\n" + "low\n" * 9 + "1.5\n2.5\n", "'low' is not one"),
        ("a,v\n1,$5\n2,$7\n", "without units"),
        ("v\n" + "".join(f"{i} kg\n" for i in range(20)), "without units"),
        ("v\n0.5-\n1.5-\n2.5\n", "'0.5-' is not one"),
        (CLEAN.removeprefix("id") + "Mean,1,a,2\n", "summary row"),
        (CLEAN + "Total,1,a,2\n", "line 62 is a summary row"),
        ("year,v\nTotal,3\n1990,1\n1991,2\n", "line 2 is a summary row"),
        (CLEAN.encode("latin-1"), "line 1 is not UTF-8"),
        ('a,b\n1,x\n2,"y\n3,x\n4,y\n', "line 3 opens a quote"),
        ("a;b\n1,234;5\n2,500;6\n", "decimal mark"),
        ("a;b\n1.234;5\n987;6\n", "decimal mark"),
        ("v\n1,5\n2,25\n", "decimal commas"),
        ("a,a\nx,y\n1,2\n3,4\n5,6\n", "line 2 looks like a second header row"),
        ("1990,1991,1995\n1.5,2.5,0.5\n", "could be column names or data"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_a_fault_is_named(content, message, read, either_way):
    with pytest.raises(InputError, match=message):
        read(content)


def test_options_settle_what_is_ambiguous(read):
    assert read("a;b\n1,234;5\n", decimal=",").read().tolist() == [[1.234, 5]]
    assert read("a;b\n1,234;5\n", decimal=".").read().tolist() == [[1234, 5]]
    assert read("a;b\n1.234,5;5\n", decimal=",").read().tolist() == [[1234.5, 5]]
    assert read("v\n1,5\n2,25\n", decimal=",").read().tolist() == [[1.5], [2.25]]
    assert read("1990,1991,1995\n1.5,2.5,0.5\n", header=True).shape == (1, 3)
    assert read("a,a\nx,y\n1,2\n3,4\n5,6\n", skip=1).columns == ["x", "y"]


def test_a_spoiled_column_can_be_dropped_or_taken_as_categories(read):
    content = "chromosome,v\n1,5\n2,6\n1,7\nX,8\n"
    assert read(content, drop="chromosome").columns == ["v"]
    assert read(content, categorical=["chromosome"]).levels(0) == ["1", "2", "X"]


@pytest.mark.parametrize(
    ("content", "names", "m"),
    [
        ("1 -16.3\n2 -13.4\n3 -13\n", ["0", "1"], 3),
        ("0,1\n0.5,0.25\n1.5,2.5\n", ["0", "1"], 2),
        ("0,1,2,3,4,0\n1,0,0,3,1,0\n", ["0", "1", "2", "3", "4", "0.1"], 1),
        ("5.1,3.5,setosa\n4.9,3.0,setosa\n4.7,3.2,setosa\n", ["0", "1", "2"], 3),
        ("2001-01-01,5\n2001-01-02,6\n", ["1"], 2),
        ("gene,39,12\nA1,5,6\nB2,7,8\n", ["39", "12"], 2),
        ("cell type\nB cell\nT cell\nB cell\n", ["cell type"], 3),
    ],
)
def test_a_header_is_told_from_data(content, names, m, read):
    data = read(content)
    assert (list(data.columns), data.shape[0]) == (names, m)


@pytest.mark.parametrize(
    ("dates", "labels"),
    [
        (["2001-02-29", "2001-02-30"], ["2001-02-29", "2001-02-30"]),
        (["2001-01-02 00:00:00", "2001-01-02 06:30"], ["2001-01-02", "2001-01-02T06:30:00"]),
        (["2001-01-02T01:00+01:00", "2001-01-03T02:00+02:00"], ["2001-01-02", "2001-01-03"]),
        (["12/1/2001", "13/1/2001"], ["2001-01-12", "2001-01-13"]),
        (["1/12/01", "1/13/01"], ["2001-01-12", "2001-01-13"]),
        (["1/13/2001 12:00 AM", "1/13/2001 3:04 PM"], ["2001-01-13", "2001-01-13T15:04:00"]),
        (["2001-01-02 6:30", "2001-01-02 16:30"], ["2001-01-02T06:30:00", "2001-01-02T16:30:00"]),
        (["Jan 2001", "February 2001"], ["2001-01-01", "2001-02-01"]),
        (["2001/1/2", "2001/1/3"], ["2001-01-02", "2001-01-03"]),
        (["2-Jan-2001", "3-Feb-2001"], ["2001-01-02", "2001-02-03"]),
        (["01/02/2001", "01/03/2001"], ["01/02/2001", "01/03/2001"]),
    ],
)
def test_dates_label_the_rows(dates, labels, read):
    data = read("v,when\n" + "".join(f"{v},{date}\n" for v, date in enumerate(dates)))
    assert (data.row_labels.tolist(), data.timed, list(data.columns)) == (labels, True, ["v"])


def test_huge_integers_keep_their_differences(read, either_way):
    steps = np.arange(50) % 7
    content = "t,v\n" + "".join(f"{2**62 + int(step)},1\n" for step in steps)
    np.testing.assert_array_equal(read(content).read()[:, 0], steps)


def test_text_may_start_late_and_hold_newlines(read, either_way):
    data = read("v,note\n" + "1,\n" * 200 + '2,"two\nlines, too"\n' * 60)
    assert data.levels(1) == ["two\nlines, too"]
    assert np.isnan(data.read()[:, 1]).sum() == 200


def test_a_row_shortened_by_cut_ends_in_missing_values(read):
    data = read('name,a,b\nChad,1,2\n"Congo, Rep.",3\nCuba,5,6\n')
    np.testing.assert_array_equal(data.read(), [[1, 2], [3, np.nan], [5, 6]])


def test_endless_levels_make_an_identifier(read, monkeypatch):
    monkeypatch.setattr(columnar, "MAX_LEVELS", 20)
    data = read(",v,tag\n" + "".join(f"{i},{i},t{i // 2}\n" for i in range(60)))
    assert data.columns == ["v"]
    assert "'tag' is left out: it has over 20 different values" in " ".join(data.remarks())


def test_genes_in_rows_are_transposed(read, either_way):
    content = "symbol,about,s1,s2\nTP53,x,1,2\nMYC,x,3,4\nTP53,y,5,6\n"
    with pytest.raises(InputError, match="'about' holds text"):
        read(content, transpose=True)
    data = read(content, transpose=True, drop=["about", "MYC"])
    assert (list(data.columns), data.row_labels.tolist()) == (["TP53", "TP53.1"], ["s1", "s2"])
    assert data.read().tolist() == [[1, 5], [2, 6]]


def test_columns_are_picked_from_a_view(read):
    view = pick(Request(columns=("n", 0)), read(CLEAN))
    np.testing.assert_array_equal(view.read(), VALUES[:, [2, 0]])


def test_gzip_is_read_and_a_cut_file_is_refused(tmp_path):
    path = tmp_path / "t.csv.gz"
    path.write_bytes(gzip.compress(CLEAN.encode()))
    np.testing.assert_array_equal(open_data(path).read(), VALUES)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(InputError, match="cannot be read"):
        open_data(path)


def test_a_large_file_is_ingested_once_until_it_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(deferred, "SMALL", 0)
    copies, stored = [], columnar.Stream.write
    monkeypatch.setattr(columnar.Stream, "write", lambda *args: copies.append(1) or stored(*args))
    path = tmp_path / "t.csv"
    path.write_text(CLEAN, "utf-8")
    open_data(path).fingerprint()
    assert not copies
    for picked in (None, ["n"], ["kind"]):
        as_source(open_data(path, columns=picked), "x", Work(workdir=lambda: UPath(tmp_path)))
    assert len(copies) == 1
    path.write_text(CLEAN.replace("-3.0", "-4.0"), "utf-8")
    assert as_source(path, "x", Work(workdir=lambda: UPath(tmp_path))).read()[0, 0] == -4


def test_written_names_stay_text(tmp_path):
    frame = pd.DataFrame(
        {"a": ["=1+1", "p44/42", 'x,"y"', "größe"], "v": [-1.5, 1e-300, np.nan, 0]}
    )
    write_csv([frame[:2], frame[2:].astype({"a": "category"})], tmp_path / "o.csv")
    back = pd.read_csv(tmp_path / "o.csv")
    assert back["a"].tolist() == ["'=1+1", *frame["a"][1:]]
    np.testing.assert_array_equal(back["v"], frame["v"])


def readings(*columns):
    return pd.DataFrame(dict(zip("abc", columns, strict=False))).to_csv(index=False)


@pytest.mark.parametrize("code", [-9999, -999, -99.99, -99.9, 1e20])
def test_a_code_far_from_the_other_values_is_missing(code, read, either_way):
    rain, heat = np.linspace(0, 3000, 80).round(), np.linspace(-40, 40, 80).round()
    rain[[3, 70]], heat[5] = code, code
    content = readings(rain, heat, [code] * 80)
    data, table = read(content), np.c_[rain, heat, [code] * 80]
    np.testing.assert_array_equal(data.read(), np.where(table == code, np.nan, table))
    assert f"{code:g} is read as missing, in 83 cells" in data.remarks()[0]
    np.testing.assert_array_equal(read(content, missing=[]).read(), table)


@pytest.mark.parametrize(
    "values",
    [[-999, -999, -1500, 20], [-99, -99, -90, 100], [-9999, 1, 2, 3], [0, 0, 500, 501], [999] * 4],
)
def test_a_number_among_its_like_is_no_code(values, read):
    assert read(readings(values)).read()[:, 0].tolist() == values


def test_a_code_that_may_be_data_is_refused(read, either_way):
    content = readings([31, 999, 45, 999], [1, 2, 3, 4])
    with pytest.raises(InputError, match=r"'a' has 999 far.*missing=\[999\]"):
        read(content)
    assert read(content, columns="b").shape == (4, 1)
    np.testing.assert_array_equal(read(content, missing=999).read()[:, 0], [31, np.nan, 45, np.nan])


def test_missing_replaces_the_usual_marks(read, either_way):
    content = "region;v\nNA;.\nEU;-1,0\nNA;2,5\n.;\n"
    data = read(content, missing=[".", -1])
    assert data.levels(0) == ["EU", "NA"]
    np.testing.assert_array_equal(data.read().T, [[1, 0, 1, np.nan], [np.nan, np.nan, 2.5, np.nan]])
    assert read("1,?\n2,3\n4,5\n", missing="?").shape == (3, 2)


@pytest.mark.parametrize(
    "first",
    [TABLE["id"], TABLE["kind"], 1900 + TABLE.index, pd.date_range("2000", periods=60).date],
    ids=["names", "categories", "years", "dates"],
)
def test_summary_rows_are_left_out_and_named(first, read, either_way):
    table = pd.DataFrame({"first": first, "v": TABLE["größe"], "n": TABLE["n"]})
    clean = table.to_csv(index=False)
    expected = read(clean).read()
    data = read(
        f"{clean},,\nTOTAL,{table.v.sum():.0f},{table.n.sum()}\nMean,{table.v.mean():.1f},\n"
    )
    np.testing.assert_array_equal(data.read()[:60], expected)
    assert np.isnan(data.read()[60:]).all()
    assert all(f"The row {word!r} sums up" in str(data.remarks()) for word in ("TOTAL", "Mean"))


def test_a_sample_may_be_called_total(read):
    assert read("firm,v\nBP,1\nEni,5\nTotal,4\nShell,2\n").shape == (4, 1)
    assert read("method,v\nsum,1\nmean,5\nsum,4\nmean,2\n").shape == (4, 2)
    with pytest.raises(InputError, match=r"row 2 .* is a summary row"):
        read("firm,v\nBP,1\nEni,5\nTotal,8\nShell,2\n")
    with pytest.raises(InputError, match="summary row"):
        read("firm,v\nBP,1\nEni,5\nShell,2\nWorld total,8\n")
    with pytest.raises(InputError, match="summary row"):
        read("gene,s1,s2,s3,Total\nA,2,1,1,4\nB,3,2,2,7\n", transpose=True)


@pytest.mark.parametrize("ids", [[7, 3, 5], [7, 3, 7]])
def test_numeric_gene_ids_name_the_features(ids, read, either_way):
    data = read("EntrezID,s1,s2\n" + "".join(f"{k},1.5,2.5\n" for k in ids), transpose=True)
    assert (data.shape, data.columns[:2]) == ((2, 3), ["7", "3"])


@pytest.mark.parametrize("rows", [1, 2000])
def test_an_endless_line_is_refused_before_it_is_read(rows, tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "MAX_LINE", 2**16)
    monkeypatch.setattr(lines, "BLOCK", 2**15)
    # The file is cut short as well, which a reader that went on to its end would say instead.
    packed = gzip.compress(b"a,b\n" + b"1,2\n" * rows + b"1" * 2**22)
    (tmp_path / "t.csv.gz").write_bytes(packed[:-30])
    with pytest.raises(InputError, match="has a line of over"):
        open_data(tmp_path / "t.csv.gz")
