"""HDF5 files, opened anew for each read so that workers can read them and users can write them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from upath import UPath

from scalehsic.data.formats import on_disk, require
from scalehsic.data.identity import digest, stamp
from scalehsic.data.labels import Labels, Text, as_text
from scalehsic.data.positions import ALL
from scalehsic.data.work import Changed


class File:
    def __init__(self, path: UPath, name: str) -> None:
        self.path, self.name = UPath(on_disk(path)), name
        self.stamp = stamp(self.path)

    @contextmanager
    def opened(self) -> Iterator[Any]:
        """The root group. Through a Python file, it is clear of any handle that the user has."""
        h5py = require("h5py", self.name)
        if stamp(self.path) != self.stamp:
            raise Changed.file(self.name)
        with self.path.open("rb") as stream, h5py.File(stream, "r") as root:
            yield root

    def lasting(self, node: Any) -> Any:
        """A dataset, or a group of them, that can still be read once the file is closed."""
        if hasattr(node, "dtype"):
            return Dataset(self, node)
        return Group({key: self.lasting(node[key]) for key in node}, dict(node.attrs))


class Group(dict[str, Any]):
    def __init__(self, members: dict[str, Any], attrs: dict[str, Any]) -> None:
        super().__init__(members)
        self.attrs = attrs


class Dataset:
    def __init__(self, file: File, node: Any) -> None:
        self.file, self.name = file, node.name
        self.shape, self.dtype, self.chunks = node.shape, node.dtype, node.chunks

    def __getitem__(self, key: Any) -> Any:
        with self.file.opened() as root:
            return root[self.name][key]


def stored_labels(names: Any, name: str, identity: object) -> Labels:
    """Labels that stay in their HDF5 or zarr array until they are needed."""
    run = partial(_texts, names)
    return Labels(partial(run, ALL), False, digest(identity, name), name, is_index=True, run=run)


def _texts(names: Any, rows: slice) -> Text:
    return as_text(names[rows])
