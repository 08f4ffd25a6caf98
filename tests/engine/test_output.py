import json
from contextlib import suppress
from functools import partial

import numpy as np
import pandas as pd
import pytest
from upath import UPath

import scalehsic as sh
from scalehsic.engine import output
from scalehsic.engine.job import start
from scalehsic.results import codec

X = np.random.default_rng(0).normal(size=(60, 3))


@pytest.fixture(scope="module")
def results():
    return sh.hsic(X, X**2), sh.hsic(X, X**3)


@pytest.fixture(params=["swap", "copy"])
def out(request, tmp_path, monkeypatch):
    """A folder on a disk that can exchange two folders, and on one that cannot."""
    if request.param == "copy":
        monkeypatch.setattr(output, "_swap", lambda new, out: False)
    return tmp_path / "out"


def test_a_result_replaces_an_earlier_one_and_leaves_nothing_else(out, results):
    for result in results:
        result.save(out)
        assert sh.load(out).statistic == result.statistic
        assert json.loads((out / "result.json").read_text())["statistic"] == result.statistic
    assert [path.name for path in out.parent.iterdir()] == ["out"]
    assert not list(out.glob(".run-*"))


def test_a_crash_at_any_point_of_publication_leaves_one_whole_result(out, results, monkeypatch):
    def save(number):
        with start(None) as job, job.output(out) as folder:
            (folder / "number").write_text(str(number))
            results[number].write(folder)

    seen = set()
    for limit in range(12):
        save(0)
        calls = iter(range(limit))
        with monkeypatch.context() as patch:
            for name in ("write_marker", "remove", "_copy", "_swap"):

                def fragile(*arguments, real=getattr(output, name), calls=calls):  # noqa: B008
                    if next(calls, None) is None:
                        raise KeyboardInterrupt
                    return real(*arguments)

                patch.setattr(output, name, fragile)
            with suppress(KeyboardInterrupt):
                save(1)
        record = json.loads((out / "result.json").read_text())
        number = int((out / record["scalehsic"].get("inside", "") / "number").read_text())
        assert sh.load(out).statistic == results[number].statistic
        seen.add(number)
    assert seen == {0, 1}


def test_a_second_writer_is_turned_away(out, results):
    with start(None) as job, job.output(out) as folder:
        with pytest.raises(sh.BusyError):
            results[1].save(out)
        results[0].write(folder)
    assert sh.load(out).statistic == results[0].statistic


@pytest.mark.parametrize("name", ["notes.txt", "result.json"])
def test_other_files_are_never_replaced(tmp_path, results, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(sh.InputError, match=name):
        results[0].save(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_a_file_added_to_a_result_is_not_lost(out, results):
    results[0].save(out)
    (out / "figure.png").touch()
    with pytest.raises(sh.InputError, match=r"figure\.png"):
        results[1].save(out)


def test_the_output_may_not_overlap_the_input(tmp_path):
    table = tmp_path / "table.zarr"
    sh.simulate(50, 4, out=table)
    (tmp_path / "link").symlink_to(table)
    for out in (table, table / "inside", tmp_path, tmp_path / "link"):
        with pytest.raises(sh.InputError, match="overlaps the input"):
            sh.screen(table, out=out)
    assert sh.load(table).rows == 50


def test_the_current_folder_can_be_the_output(tmp_path, monkeypatch, results):
    monkeypatch.chdir(tmp_path)
    for result in results:
        result.save(".")
        assert sh.load(".").statistic == result.statistic


@pytest.mark.parametrize(
    ("change", "message"),
    [({"format": 2}, "format 2"), ({"kind": "os"}, "cannot read"), ({"fields": {}}, "damaged")],
)
def test_a_result_that_cannot_be_read_says_why(tmp_path, results, change, message):
    results[0].save(tmp_path)
    record = json.loads((tmp_path / "result.json").read_text())
    record["scalehsic"] |= change
    (tmp_path / "result.json").write_text(json.dumps(record))
    with pytest.raises(sh.InputError, match=message):
        sh.load(tmp_path)


def test_values_come_back_as_they_were(tmp_path):
    frame = pd.DataFrame(
        {"a": ["=1", "größe"], 0: [np.nan, 2.5]}, index=pd.Index(["u", "v"], name="k")
    )
    plain = {1: (sh.Gaussian(2.0), [None, -np.inf]), "float": "nan"}
    arrays = [X, X[:2].astype("f4"), np.array(["2020-01-02"], "M8[D]"), np.empty((0, 3))]
    stored = json.dumps(codec.encode([plain, frame, arrays], UPath(tmp_path), "v"), allow_nan=False)
    back = codec.decode(json.loads(stored), UPath(tmp_path))
    assert back[0] == plain
    pd.testing.assert_frame_equal(back[1], frame)
    for found, expected in zip(back[2], arrays, strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("moment", ["_sync", "_swap"])
def test_a_job_killed_as_it_publishes_carries_on(tmp_path, monkeypatch, moment):
    def killed(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("scalehsic.report.page.plots", lambda _: [])  # drawing is slow
    runtime = sh.Runtime(workers=1, workdir=tmp_path / "work")
    table = np.c_[X, X**2]
    for run in (partial(sh.simulate, 50, 4), partial(sh.screen, table)):
        out = tmp_path / run.func.__name__
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(output, moment, killed)
            run(out=out, runtime=runtime)
        found, expected = run(out=out, runtime=runtime), run()
        if run.func is sh.simulate:
            np.testing.assert_array_equal(found.data, expected.data)
    assert found.pairs.equals(expected.pairs) and len(found.pairs) >= 3
    np.testing.assert_array_equal(found.matrix.qvalue, expected.matrix.qvalue)


def test_a_killed_workers_half_written_chunks_are_not_published(tmp_path, monkeypatch):
    from scalehsic.tables import simulation

    def fill_and_litter(values, *arguments):
        fill(values, *arguments)
        (values.store.root / "c" / "0" / "0.f00d.partial").write_bytes(b"half")

    fill = simulation._fill
    monkeypatch.setattr(simulation, "_fill", fill_and_litter)
    sh.simulate(20, 4, out=tmp_path / "table")
    assert not list(tmp_path.rglob("*.partial"))
    assert sh.open_data(tmp_path / "table").shape == (20, 4)
