"""Where a screen's two large parts live: in memory, or as pairs.parquet and matrix.zarr."""

import fnmatch
import shutil
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from upath import UPath

from scalehsic.data.store import create_array, location, open_array
from scalehsic.files import files_under, make_folder, names_in
from scalehsic.screening import correlation

Coordinates = Mapping[str, tuple[str, NDArray[Any]]]

PAIRS, MATRIX = "pairs.parquet", "matrix.zarr"
_SHOWN = 6


@dataclass(frozen=True)
class Store:
    folder: UPath | None
    tables: Sequence[pa.Table] = ()
    fill: Callable[[], Mapping[str, Any]] | None = None  # makes the matrix in memory

    @cached_property
    def arrays(self) -> Mapping[str, Any] | None:
        return self.fill() if self.fill else None

    def batches(self, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        """The discoveries, best first, in pieces. There is always one, if only an empty one."""
        if self.folder is None:
            yield from (table.select(columns or table.column_names) for table in self.tables)
            return
        import pyarrow.parquet as pq

        for name in sorted(fnmatch.filter(names_in(self.folder / PAIRS), "part-*.parquet")):
            with (self.folder / PAIRS / name).open("rb") as file:
                reader = pq.ParquetFile(file)
                for group in range(reader.num_row_groups):
                    yield reader.read_row_group(group, columns, use_threads=False)

    def matrix(self, coordinates: Coordinates) -> Any:
        """An `xarray.Dataset`, or None if the matrix was not kept."""
        import xarray as xr

        if self.arrays is not None:
            return xr.Dataset(
                {k: (_dims(coordinates), v) for k, v in self.arrays.items()}, coordinates
            )
        if self.folder is None or not (self.folder / MATRIX / "zarr.json").exists():
            return None
        return xr.open_zarr(location(self.folder / MATRIX), consolidated=False)

    def copy_to(self, folder: UPath, coordinates: Coordinates) -> None:
        if self.folder is None:
            from scalehsic.data.tables import write_parquet

            write_parquet(self.tables, make_folder(folder / PAIRS) / "part-00000.parquet")
            if self.arrays is not None:
                dtypes = {name: array.dtype for name, array in self.arrays.items()}
                for name, target in new_matrix(folder, dtypes, coordinates, 512).items():
                    target[:] = self.arrays[name]
        elif self.folder != folder:
            for path in (f"{p}/{n}" for p in (PAIRS, MATRIX) for n in files_under(self.folder / p)):
                make_folder((folder / path).parent)
                with (self.folder / path).open("rb") as source, (folder / path).open("wb") as file:
                    shutil.copyfileobj(source, file)


def new_pairs(folder: UPath | None) -> UPath | None:
    return None if folder is None else make_folder(folder / PAIRS)


def new_matrix(
    folder: UPath | None, dtypes: Mapping[str, Any], coordinates: Coordinates, chunk: int
) -> dict[str, Any]:
    """Empty arrays for the matrix. Those of an interrupted run are kept, with what they hold."""
    dims = _dims(coordinates)
    shape = tuple(len(coordinates[dim][1]) for dim in dims)
    if folder is None:
        return {name: np.empty(shape, dtype) for name, dtype in dtypes.items()}
    import zarr

    path, extra = folder / MATRIX, " ".join(name for name in coordinates if name not in dims)
    if not (path / "zarr.json").exists() or b"chunk_grid" not in (path / "zarr.json").read_bytes():
        _write_coordinates(path, coordinates)
        chunks = (min(chunk, shape[0]), min(chunk, shape[1]), 1)[: len(dims)]
        attributes = {"coordinates": extra} if extra else {}
        for name, dtype in dtypes.items():
            options: dict[str, Any] = {"dimension_names": dims, "attributes": attributes}
            repeats = name in ("qvalue", "n")  # the others would shrink by a tenth, and slowly
            create_array(path / name, shape, dtype, chunks, compress=repeats, **options)
        with warnings.catch_warnings(action="ignore"):  # without it, plain open_zarr warns
            zarr.consolidate_metadata(location(path))
    return {name: open_array(path / name, writable=True) for name in dtypes}


def _dims(coordinates: Coordinates) -> tuple[str, ...]:
    return tuple(dim for dim in ("a", "b", "lag") if dim in coordinates)


def _write_coordinates(path: UPath, coordinates: Coordinates) -> None:
    """Start the group. Only a grid's coordinates need xarray, which takes a second to import."""
    import zarr

    if grid := {name: values for name, values in coordinates.items() if name not in ("a", "b")}:
        import xarray as xr

        xr.Dataset(coords=grid).to_zarr(location(path), mode="w", consolidated=False)
    else:
        zarr.create_group(location(path), overwrite=True)
    for dim in ("a", "b"):
        names = coordinates[dim][1]
        create_array(path / dim, names.shape, str, names.shape, dimension_names=[dim])[:] = names


def missed_by_correlation(table: pa.Table, threshold: float) -> pa.Table:
    """The pairs that a correlation screen with this `correlation.threshold` does not find."""
    spearman, n = (table[name].to_numpy() for name in ("spearman", "n"))
    return table.filter(correlation.is_missed(spearman, n, threshold))


def showcase(store: Store, threshold: float) -> list[dict[str, Any]]:
    """The best few pairs, and the best few that a correlation screen does not find."""
    best: list[dict[str, Any]] = []
    missed: list[dict[str, Any]] = []
    for table in store.batches():
        best += table.slice(0, _SHOWN - len(best)).to_pylist()
        missed += missed_by_correlation(table, threshold).slice(0, _SHOWN - len(missed)).to_pylist()
        if len(missed) == _SHOWN:
            break
    return [p | {"missed": False} for p in best] + [p | {"missed": True} for p in missed]
