"""Workbooks as people keep them."""

import datetime

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from scalehsic import InputError, open_data

ROWS = [
    ["day", "site", "dose", "treated"],
    [datetime.date(2024, 1, 2), "Bern", 0.1 + 0.7, True],
    [datetime.date(2024, 1, 3), "Bern", None, False],
    [datetime.datetime(2024, 1, 4, 9, 30), 'a "b",\tc', 1e-30, True],
    [datetime.date(2024, 1, 5), "Bern", "2.5", False],
]


@pytest.fixture
def saved(tmp_path):
    def save(change=lambda sheet: None):
        book = openpyxl.Workbook()
        for row in ROWS:
            book.active.append(row)
        change(book.active)
        book.save(tmp_path / "Book.XLSX")
        return tmp_path / "Book.XLSX"

    return save


def titled(sheet):
    sheet.move_range("A1:D5", rows=3, cols=2)
    sheet["C1"] = "Doses by site"
    sheet.merge_cells("C1:F1")


def with_hidden_and_empty_sheets(sheet):
    sheet.parent.create_sheet("Empty", 0)
    sheet.parent.create_sheet("Read me", 0).append(["Version", 2])
    lists = sheet.parent.create_sheet("Lists")
    lists["A1"], lists.sheet_state = "x", "hidden"


FORMS = {
    "plain": lambda sheet: None,
    "titled": titled,
    "spaced": lambda sheet: (sheet.insert_rows(3), sheet.insert_cols(2)),
    "merged": lambda sheet: sheet.merge_cells("B2:B3"),
    "other sheets": with_hidden_and_empty_sheets,
}


@pytest.mark.parametrize("form", FORMS)
def test_a_sheet_reads_as_its_table(form, saved, held_or_copied):
    data = open_data(saved(FORMS[form]))
    assert data.columns == ["site", "dose", "treated"]
    assert_array_equal(data.read().T, [[0, 0, 1, 0], [0.1 + 0.7, np.nan, 1e-30, 2.5], [1, 0, 1, 0]])
    assert data.levels(0) == ["Bern", 'a "b",\tc']
    assert data.row_labels[1:3].tolist() == ["2024-01-03", "2024-01-04T09:30:00"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda sheet: sheet.cell(3, 3, "=C2*2"), "C3 has a formula"),
        (lambda sheet: sheet.cell(3, 3, "#DIV/0!"), "line 3: column 'dose'"),
        (lambda sheet: sheet.parent.copy_worksheet(sheet), "'Sheet', 'Sheet Copy'"),
        (lambda sheet: sheet.delete_rows(1, 9), "is empty"),
    ],
)
def test_what_is_unclear_in_a_workbook_is_named(change, cause, saved):
    with pytest.raises(InputError, match=cause):
        open_data(saved(change))


def test_variable_is_the_sheet_of_each_workbook(tmp_path):
    for k in range(2):
        with pd.ExcelWriter(tmp_path / f"{k}.xlsx") as book:
            for name, sign in (("in", 1), ("out", -1)):
                pd.DataFrame({"v": [sign * k, 2.5]}).to_excel(book, sheet_name=name, index=False)
    assert open_data(tmp_path / "*.xlsx", variable="out").read()[:, 0].tolist() == [0, 2.5, -1, 2.5]
    with pytest.raises(InputError, match="no sheet 'outs'"):
        open_data(tmp_path / "0.xlsx", variable="outs")
    (tmp_path / "0.xlsx").write_text("v\n1\n")
    with pytest.raises(InputError, match="cannot be read"):
        open_data(tmp_path / "0.xlsx")
