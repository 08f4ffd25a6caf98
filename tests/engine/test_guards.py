"""An output replaces an earlier result of the same task, and nothing else."""

import errno
import os
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

import scalehsic as sh
from scalehsic import files
from scalehsic.cli import main
from scalehsic.engine import output

FRAME = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 2)), columns=["a", "b"]).eval("c=a")


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("scalehsic.report.page.plots", lambda _: [])  # drawing is slow
    FRAME.to_csv("t.csv", index=False)


@pytest.fixture(scope="module")
def screen():
    return sh.screen(FRAME)


def command(line):
    return CliRunner().invoke(main, line).exit_code


def everything():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def assert_refused(write, message):
    before = everything()
    with pytest.raises(sh.InputError, match=message):
        write()
    assert everything() == before


def test_a_table_or_a_model_is_not_replaced_by_another_tasks_result(screen):
    sh.ingest("t.csv", "table")
    sh.kernel_cca([FRAME.a, FRAME.b]).save("model")
    for write in (
        lambda: screen.save("table"),
        lambda: sh.screen(FRAME, out="table"),
        lambda: sh.simulate(20, 2, out="table"),
        lambda: sh.transform("model", [FRAME.a, FRAME.b], out="model"),
    ):
        assert_refused(write, "may not replace")
    assert command("hsic t.csv:a t.csv:b --out model") == 2
    (FRAME + 1).to_csv("new.csv", index=False)
    assert command("update model new.csv:a new.csv:b --out model") == 0
    assert sh.load("model").m == 120


def test_a_result_is_not_saved_over_or_into_its_own_input():
    Path("parts").mkdir()
    FRAME.to_parquet("parts/0.parquet")
    found = sh.screen("parts")
    again = sh.screen("parts/../t.csv")
    model = sh.kernel_ica(FRAME[["a", "b"]].to_numpy())
    sh.transform(model, [FRAME[["a", "b"]].to_numpy()], out="scores")
    scored = sh.transform(model, ["scores"])
    for write in (
        lambda: found.save("parts/found"),
        lambda: found.to_parquet("parts/1.parquet"),
        lambda: scored.save("scores"),
        lambda: again.to_graphml("t.csv"),
    ):
        assert_refused(write, "overlaps the input")


def test_checkpoints_inside_the_output_are_refused_before_the_work():
    runtime = sh.Runtime(workdir="found/work")
    assert_refused(lambda: sh.simulate(20, 2, out="found", runtime=runtime), "workdir is inside")


@pytest.mark.parametrize(
    "name",
    [
        "pairs.parquet/mine.parquet",
        "matrix.zarr/qvalue/c/0/notes",
        "matrix.zarr/z/zarr.json",
        ".run-1",
    ],
)
def test_a_file_left_at_any_depth_of_a_result_is_kept(screen, name):
    screen.save("found")
    Path("found", name).parent.mkdir(exist_ok=True)
    Path("found", name).write_text("mine")
    assert_refused(lambda: screen.save("found"), name)
    Path("found", name).rename(Path("found", name).with_name(".DS_Store"))
    screen.save("found")


def test_a_result_of_the_first_release_is_guarded_and_replaced(screen):
    with zipfile.ZipFile(Path(__file__).parents[1] / "formats/1.zip") as released:
        released.extractall("old")
    Path("old/screen/matrix.zarr/link").symlink_to(Path.cwd() / "old/cca")
    assert_refused(lambda: screen.save("old/screen"), "matrix.zarr/link")
    Path("old/screen/matrix.zarr/link").unlink()
    screen.save("old/screen")
    sh.ingest("t.csv", "old/table.zarr")
    sh.ingest("t.csv", "old/sparse.zarr")
    assert sh.load("old/screen").m == sh.load("old/table.zarr").rows == 60


def test_an_export_replaces_only_an_export(screen):
    for _ in range(2):
        screen.to_parquet("pairs.parquet")
        screen.to_graphml("pairs.graphml")
    assert pd.read_parquet("pairs.parquet").equals(screen.pairs)
    FRAME.to_parquet("data.parquet")
    pq.write_table(pq.read_table("pairs.parquet").append_column("note", [["!"]]), "noted.parquet")
    screen.save("found")
    for name in ("data.parquet", "noted.parquet", "t.csv", "pairs.graphml"):
        assert_refused(lambda name=name: screen.to_parquet(name), "not an earlier export")
    assert_refused(lambda: screen.to_graphml("pairs.parquet"), "not an earlier export")
    assert_refused(lambda: screen.to_parquet("found/pairs.parquet"), "is a folder")
    os.mkfifo("pipe")
    assert_refused(lambda: screen.to_graphml("pipe"), "a device")


def test_an_export_that_fails_leaves_the_earlier_one(screen, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    screen.to_graphml("pairs.graphml")
    before = everything()
    monkeypatch.setattr("scalehsic.results.graphs._edges", full)
    with pytest.raises(OSError, match="No space"):
        screen.to_graphml("pairs.graphml")
    assert everything() == before


@pytest.mark.parametrize("name", ["q[1]", "q*", "q?"])
def test_removing_from_an_object_store_takes_a_name_literally(name, tmp_path):
    bucket = files.locate(f"memory://{tmp_path.name}")
    for folder in ("q1", name):
        files.write_whole(bucket / folder / "file", b"x")
    files.remove(bucket / name)
    assert files.files_under(bucket) == ["q1/file"]


@pytest.fixture
def nfs(monkeypatch):
    """As the Linux client does: an open file is only renamed, and no two folders can be swapped."""
    real = os.unlink

    def is_open(status):
        for descriptor in Path("/proc/self/fd").iterdir():
            with suppress(OSError):
                if os.path.samestat(descriptor.stat(), status):
                    return True
        return False

    def unlink(path, *, dir_fd=None):
        status = os.stat(path, dir_fd=dir_fd, follow_symlinks=False)
        if not is_open(status):
            return real(path, dir_fd=dir_fd)
        if Path(path).name.startswith(".nfs"):
            raise OSError(errno.EBUSY, "Device or resource busy")
        hidden = Path(path).with_name(f".nfs{status.st_ino:024x}")
        return os.rename(path, hidden, src_dir_fd=dir_fd, dst_dir_fd=dir_fd)

    monkeypatch.setattr(os, "unlink", unlink)
    monkeypatch.setattr(output, "_swap", lambda new, out: False)


@pytest.mark.skipif(not Path("/proc/self/fd").exists(), reason="needs /proc")
def test_saving_on_nfs_works_and_leaves_nothing_behind(nfs, screen):
    Path("flow.yaml").write_text("version: 1\ninputs: {t: t.csv}\nsteps: {s: {task: screen, x: t}}")
    for _ in range(2):
        screen.save("saved")
        assert command("screen t.csv --out found") == 0
        assert command("run flow.yaml --force s") == 0
    assert sorted(map(str, Path().iterdir())) == ["flow.yaml", "found", "results", "saved", "t.csv"]
    assert not list(Path().rglob(".nfs*"))
    with Path("saved/pairs.parquet/part-00000.parquet").open("rb"):  # as a notebook might hold it
        for _ in range(2):
            screen.save("saved")
            assert sh.load("saved").pairs.equals(screen.pairs)
