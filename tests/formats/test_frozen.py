"""What was stored in each format still opens whole."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import scalehsic as sh
from scalehsic.engine.call import plain
from scalehsic.engine.marker import FORMAT


@pytest.fixture(scope="module", params=range(1, FORMAT + 1))
def folder(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("frozen")
    shutil.unpack_archive(Path(__file__).with_name(f"{request.param}.zip"), folder)
    return folder


@pytest.fixture
def expected(folder):
    return json.loads((folder / "expected.json").read_text())


def test_every_kind_of_result_says_what_it_said(folder):
    kinds = set()
    for marker in folder.glob("*/result.json"):
        result, said = sh.load(marker.parent), json.loads(marker.read_text())
        kinds.add(said.pop("scalehsic")["kind"])
        said.pop("provenance", None)
        assert plain({name: result.summary()[name] for name in said}) == said
        assert repr(result)
    assert len(kinds) == 14


def test_models_score_rows_as_they_did(folder, expected):
    x = pd.DataFrame(expected["x"])
    assert len(expected["scores"]) == 4
    for name, scores in expected["scores"].items():
        np.testing.assert_allclose(sh.load(folder / name).transform(x, 0), scores, atol=1e-8)
    assert sh.load(folder / "cca").update([x, pd.DataFrame({"y": x.a, "z": x.b})]).m == 80


def test_tables_keep_their_values_names_and_labels(folder, expected):
    x, table = pd.DataFrame(expected["x"]), sh.open_data(folder / "table.zarr")
    assert list(table.columns) == ["a", "b", "c", "y", "kind"]
    assert table.timed and table.row_labels[-1] == "2020-02-09"
    np.testing.assert_array_equal(np.array(table)[:, :3], x)
    kinds = np.take(table.levels(4), np.array(table)[:, 4].astype(int))
    np.testing.assert_array_equal(kinds == "up", x.b > 0)
    np.testing.assert_array_equal(sh.open_data(folder / "sparse.zarr"), x.clip(lower=0))
    np.testing.assert_allclose(sh.open_data(folder / "scores"), expected["scores"]["spca"])


def test_a_screen_keeps_its_pairs_and_matrix(folder):
    screen = sh.load(folder / "screen")
    assert {("a", "y"), ("b", "kind")} <= set(zip(screen.pairs.a, screen.pairs.b, strict=True))
    best = screen.pairs.iloc[0]
    assert screen.matrix.pvalue.sel(a=best.a, b=best.b) == best.pvalue
