"""An input is known by where it lies and by what is in it."""

import os

import numpy as np
import pytest
from upath import UPath

from scalehsic import InputError, open_data
from scalehsic.data import deferred, identity
from scalehsic.data.identity import fingerprint, listing
from scalehsic.data.open import as_source
from scalehsic.data.work import Work


def write(path, value):
    """A file whose name, size, time and both ends say nothing of `value`."""
    path.parent.mkdir(exist_ok=True)
    path.write_text("v\n" + "0\n" * 40_000 + f"{value}\n" + "0\n" * 40_000)
    os.utime(path, (1e9, 1e9))
    return path


def test_a_copy_is_never_taken_for_that_of_another_file(tmp_path, monkeypatch):
    monkeypatch.setattr(deferred, "SMALL", 0)
    link = tmp_path / "latest.csv"

    def total(path):
        return as_source(open_data(path), "x", Work(workdir=lambda: UPath(tmp_path))).read().sum()

    for value, folder in enumerate("ab", 1):
        assert total(write(tmp_path / folder / "t.csv", value)) == value
        link.unlink(missing_ok=True)
        link.symlink_to(tmp_path / folder / "t.csv")
        assert total(link) == value
    assert len(list(tmp_path.glob("ingested/*.zarr"))) == 2
    assert total(write(tmp_path / "a/t.csv", 3)) == 3


@pytest.mark.parametrize("hashed", [0, 2**26])
def test_a_fingerprint_follows_links(hashed, tmp_path, monkeypatch):
    monkeypatch.setattr(identity, "HASHED", hashed)
    table = tmp_path / "table"
    table.mkdir()
    (table / "part").symlink_to(write(tmp_path / "real/t.csv", 1).parent)
    (table / "loop").symlink_to(table)
    (table / "broken").symlink_to("nowhere")
    assert [file.name for file in listing(UPath(table))] == ["/part/t.csv"]
    before = fingerprint(str(table))
    assert fingerprint(str(table)) == before
    write(tmp_path / "real/t.csv", 2)
    assert fingerprint(str(table)) != before
    with pytest.raises(InputError, match="there is no"):
        fingerprint(str(table / "broken"))


def test_a_fresh_copy_of_a_small_file_is_no_change(tmp_path):
    first, second = (write(tmp_path / folder / "t.csv", 1) for folder in "ab")
    assert fingerprint(str(first)) == fingerprint(str(second))


def test_arrays_of_one_name_size_and_time_stay_apart(tmp_path):
    for value, folder in enumerate("ab"):
        (tmp_path / folder).mkdir()
        np.save(tmp_path / folder / "x.npy", np.eye(1, 40_000, 20_000) * value)
        os.utime(tmp_path / folder / "x.npy", (1e9, 1e9))
    assert len({open_data(tmp_path / folder / "x.npy").fingerprint() for folder in "ab"}) == 2


def test_a_file_that_changes_between_opening_and_copying_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(deferred, "SMALL", 0)
    data = open_data(write(tmp_path / "t.csv", 1))
    (tmp_path / "t.csv").write_text("1234\n2\n")
    with pytest.raises(InputError, match="changed after it was opened"):
        as_source(data, "x", Work(workdir=lambda: UPath(tmp_path)))
    assert not list(tmp_path.glob("ingested/*.zarr"))
