"""Rows are matched by label."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from scalehsic import InputError
from scalehsic.data.align import match_rows
from scalehsic.data.open import as_source


def matched(*data, align=None):
    sources = [as_source(item, name) for item, name in zip(data, "xyz", strict=False)]
    return [source.read()[:, 0].tolist() for source in match_rows(sources, align)]


def series(labels):
    return pd.Series(np.arange(len(labels)), index=labels)


def test_labels_in_another_order_are_matched_as_text():
    y = xr.DataArray([30, 10, 20], {"sample": ["3", "1", "2"]})
    assert matched(series([1.0, 2.0, 3.0]), y) == [[0, 1, 2], [10, 20, 30]]


def test_a_default_index_is_no_label():
    assert matched(pd.Series([5, 6, 7]), series([2, 1, 0])) == [[5, 6, 7], [0, 1, 2]]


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
