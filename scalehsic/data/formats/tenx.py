"""Cell Ranger's matrices, as a folder or in HDF5. Their columns, the cells, become the rows."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray
from upath import UPath

from scalehsic.arrays import cut
from scalehsic.data import deferred
from scalehsic.data.formats import hdf5
from scalehsic.data.formats.annotations import asked_of
from scalehsic.data.formats.arrays import NpyFile
from scalehsic.data.formats.text import lines
from scalehsic.data.identity import digest, stamp
from scalehsic.data.labels import RUN, Labels, as_text, distinct
from scalehsic.data.request import Opened, Request
from scalehsic.data.source import Source, Table
from scalehsic.data.sparse import Compressed
from scalehsic.data.work import Work
from scalehsic.errors import InputError, unknown
from scalehsic.files import names_in

_GENES = "Gene Expression"
_BLOCK = 2**21  # bytes of matrix.mtx that are parsed at a time
_WELL = "gem_well"  # the number after each barcode, which tells apart the libraries of an aggregate


def open_h5(path: UPath, name: str, request: Request) -> Opened:
    """Cell Ranger 3 has one group, `matrix`. Earlier versions have one for each genome."""
    file = hdf5.File(path, name)
    with file.opened() as root:
        groups = [key for key, node in root.items() if hasattr(node, "keys") and "barcodes" in node]
        if not groups:
            raise InputError(
                f"{name} is HDF5, but not from Cell Ranger. If it is AnnData or NetCDF, name it "
                ".h5ad or .nc. Otherwise open it with h5py, and give one of its datasets."
            )
        if groups[1:] and request.variable not in groups:
            raise InputError(f"{name} has the genomes {', '.join(groups)}. Choose with variable.")
        chosen = request.variable if request.variable in groups else groups[0]
        request = replace(request, variable=None) if request.variable == chosen else request
        group = root[chosen]
        genes = as_text(group["features/name" if "features" in group else "gene_names"][:])
        kinds = as_text(group["features/feature_type"][:]) if "features" in group else ()
        arrays = {
            key: file.lasting(group[key]) for key in ("data", "indices", "indptr", "barcodes")
        }
    labels = hdf5.stored_labels(arrays["barcodes"], "barcode", (file.stamp, chosen))
    values = Compressed(arrays, (arrays["barcodes"].shape[0], len(genes)), by_row=True)
    source = Source(name, _table(values, genes, kinds, labels))
    return _annotations(source, request) or Opened(
        deferred.settle(source, digest(file.stamp, chosen)), request
    )


def open_folder(path: UPath, name: str, request: Request) -> Opened:
    """A folder, or its matrix.mtx. GEO puts a sample's name before those of all three files."""
    folder = path if path.is_dir() else path.parent
    files = sorted(names_in(folder))
    found = [file for file in files if re.search(r"matrix\.mtx(\.gz)?$", file)]
    if path.is_dir() and len(found) != 1:
        raise InputError(f"{name} holds {len(found)} matrices. Name one, or all as '*matrix.mtx*'.")
    matrix = folder / found[0] if path.is_dir() else path
    prefix = matrix.name.rpartition("matrix.mtx")[0]

    def beside(*stems: str) -> UPath:
        wanted = [f"{prefix}{stem}.tsv{end}" for stem in stems for end in (".gz", "")]
        for file in filter(files.__contains__, wanted):
            return folder / file
        raise InputError(f"{name} needs {wanted[1]} beside its matrix, as Cell Ranger writes it.")

    tables = beside("features", "genes"), beside("barcodes")
    features, barcodes = (_columns(table, name) for table in tables)
    key = digest([stamp(file) for file in (matrix, *tables)])
    labels = hdf5.stored_labels(barcodes[0], "barcode", key)
    genes, kinds = features[:2][-1].to_pylist(), features[2].to_pylist() if features[2:] else ()
    empty = np.broadcast_to(np.float32(0), (len(barcodes[0]), len(genes)))  # until it is parsed
    source = Source(name, _table(empty, genes, kinds, labels))
    return _annotations(source, request) or Opened(
        deferred.Deferred(_MatrixMarket(source, key, matrix)), request
    )


def _columns(path: UPath, name: str) -> list[Any]:
    """The columns of a list of features or barcodes, as Arrow text."""
    with lines.opened(path, name) as stream:
        try:
            table = pyarrow.csv.read_csv(
                stream,
                pyarrow.csv.ReadOptions(autogenerate_column_names=True),
                pyarrow.csv.ParseOptions(delimiter="\t", invalid_row_handler=_skip_blank),
                pyarrow.csv.ConvertOptions(column_types={f"f{j}": pa.string() for j in range(3)}),
            )
        except pa.ArrowInvalid as error:
            raise InputError(f"{name}: {path.name} cannot be parsed: {error}") from None
    columns = list(map(pc.utf8_trim_whitespace, table.columns))
    return [column.filter(pc.not_equal(columns[0], "")) for column in columns]


def _skip_blank(row: Any) -> str:
    return "error" if row.text.strip() else "skip"


def _table(values: Any, genes: Any, kinds: Any, labels: Labels) -> Table:
    """Antibodies and guides are counted on other scales than genes, and are set aside."""
    others = enumerate(kinds) if _GENES in kinds else ()
    return Table(
        values,
        distinct(genes),
        labels=labels,
        sparse=True,
        aside={j: f"it measures {kind}" for j, kind in others if kind != _GENES},
        annotations=partial(_wells, labels, values.shape[0]),
        expression=True,
    )


def _wells(labels: Labels, m: int) -> Source:
    levels: dict[str, int] = {}
    codes = np.empty((m, 1), np.float32)
    for rows in cut(m, RUN):
        wells = (barcode.partition("-")[2] for barcode in labels.read(rows))
        codes[rows, 0] = [levels.setdefault(well, len(levels)) for well in wells]
    return Source(_WELL, Table(codes, [_WELL], {0: list(levels)}, labels=labels))


def _annotations(source: Source, request: Request) -> Opened | None:
    request.allow(source.name, "a 10x matrix", "variable")
    if asked := asked_of(request, [_WELL], source.columns if request.columns else ()):
        assert source.annotations is not None
        return Opened(source.annotations.described(source.name), asked)
    if request.variable is not None:
        raise unknown(source.name, "variable", request.variable, [_WELL])
    return None


class _MatrixMarket(deferred.Ingestion):
    """matrix.mtx, which is parsed only if there is no copy of it yet."""

    def __init__(self, described: Source, key: str, path: UPath) -> None:
        super().__init__(described.name, key)
        self.table, self.path = described.table, path
        with lines.opened(path, self.name) as stream:
            self.entries = self._header(stream)

    @property
    def cells(self) -> float:
        return self.entries

    def load(self) -> Source:
        with tempfile.TemporaryDirectory() as folder:
            return self._parsed(folder).load()

    def write(self, path: UPath, work: Work, earlier: UPath | None = None) -> Source:
        with tempfile.TemporaryDirectory() as folder:
            return self._parsed(folder).write(path, replace(work, spread=None))

    def _header(self, stream: Any) -> int:
        """The number of entries, from the lines above them."""
        banner = line = stream.readline(2**16)
        while line.startswith(b"%"):
            line = stream.readline(2**16)
        if not re.match(rb"(?i)%%MatrixMarket matrix coordinate (integer|real) general", banner):
            raise InputError(f"{self.name}: {self.path.name} is not a sparse matrix of numbers.")
        cells, genes = self.table.values.shape
        size = re.fullmatch(rb"\s*%d\s+%d\s+(\d+)\s*" % (genes, cells), line)
        if size is None:
            raise InputError(
                f"{self.name} lists {genes:,} features and {cells:,} barcodes, but the size of its "
                f"matrix is {line.decode(errors='replace').strip()[:60]!r}."
            )
        return int(size[1])

    def _parsed(self, folder: str) -> deferred.Copy:
        """The matrix in CSR arrays on a disk. Two passes put its entries in order of cell."""
        m, d = self.table.values.shape
        counts = np.zeros(m + 1, np.int64)
        for cells, _, _ in self._entries():
            counts += np.bincount(cells + 1, minlength=m + 1)
        indptr = np.cumsum(counts)
        if indptr[-1] != self.entries:
            raise InputError(
                f"{self.name} is cut short or damaged: its matrix has {indptr[-1]:,} of the "
                f"{self.entries:,} entries that it declares. Download it again."
            )
        kinds = {"data": np.float32, "indices": np.int32}
        paths = {key: f"{folder}/{key}.npy" for key in kinds}
        for key, kind in kinds.items():
            np.lib.format.open_memmap(paths[key], "w+", kind, (self.entries,))
        free = indptr[:-1].copy()  # where each cell's next entry goes
        for cells, genes, values in self._entries():
            order = np.argsort(cells, kind="stable")
            cells = cells[order]
            places = free[cells] + np.arange(len(cells)) - np.searchsorted(cells, cells)
            np.add.at(free, cells, 1)
            for key, part in (("data", values), ("indices", genes)):
                np.load(paths[key], "r+")[places] = part[order]
        arrays = {key: NpyFile(path) for key, path in paths.items()} | {"indptr": indptr}
        table = replace(self.table, values=Compressed(arrays, (m, d), by_row=True))
        return deferred.Copy(Source(self.name, table), self.key)

    def _entries(self) -> Iterator[Sequence[NDArray[Any]]]:
        """Batches of cells and genes, both from 0, and their values."""
        kinds = pa.int32(), pa.int64(), pa.float32()
        with lines.opened(self.path, self.name) as stream:
            self._header(stream)
            while text := stream.read(_BLOCK):
                if not (text := (text + stream.readline(2**16)).strip()):
                    continue
                try:
                    words = pc.ascii_split_whitespace(pa.array([text], pa.string())).values
                    if len(words) % 3:
                        raise pa.ArrowInvalid("an entry does not have three numbers")
                    genes, cells, values = (
                        words.take(np.arange(k, len(words), 3)).cast(kind).to_numpy()
                        for k, kind in enumerate(kinds)
                    )
                    if cells.min() < 1 or cells.max() > self.table.values.shape[0]:
                        raise pa.ArrowInvalid("an entry lies outside it")
                except pa.ArrowInvalid as error:
                    raise InputError(f"{self.name}: its matrix is damaged: {error}") from None
                yield cells - 1, genes - 1, values
