"""zarr arrays that we write: checksummed, and with every chunk present."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from scalehsic.data.source import PIECE
from scalehsic.files import is_local

if TYPE_CHECKING:
    from upath import UPath

ENDLESS = 2**40  # rows, as the length of an array whose real length is not yet known


def location(path: UPath | str, read_only: bool = False) -> Any:
    """What zarr takes as the store at `path`."""
    from zarr.storage import FsspecStore, LocalStore

    if isinstance(path, str):
        return path
    if is_local(path):
        return LocalStore(path.path, read_only=read_only)
    # A cached listing would hide what another process has written since.
    options = {**path.storage_options, "use_listings_cache": False}
    return FsspecStore.from_url(str(path), options, read_only=read_only)


def create_array(
    path: UPath | str,
    shape: tuple[int, ...],
    dtype: Any,
    chunks: tuple[int, ...],
    *,
    compress: bool = True,
    **options: Any,
) -> Any:
    """A new `zarr.Array`. `options` (attributes, dimension_names, overwrite) go to zarr."""
    import zarr
    from zarr.codecs import Crc32cCodec, ZstdCodec

    if dtype is not str and np.dtype(dtype).kind == "f":
        options.setdefault("fill_value", np.nan)
    return zarr.create_array(
        location(path),
        shape=shape,
        dtype=dtype,
        chunks=tuple(max(1, int(n)) for n in chunks),
        compressors=ZstdCodec(level=1, checksum=True) if compress else Crc32cCodec(),
        config={"write_empty_chunks": True},
        **options,
    )


def open_array(path: UPath | str, writable: bool = False) -> Any:
    """The `zarr.Array` at `path`, which must exist."""
    import zarr

    array = zarr.open_array(location(path, not writable), mode="r+" if writable else "r")
    return array.with_config({"write_empty_chunks": True}) if writable else array


def resumable_array(
    path: UPath, shape: tuple[int, ...], dtype: Any, chunks: tuple[int, ...], **options: Any
) -> Any:
    """`create_array`, or the array that an interrupted run left, with the chunks that it wrote."""
    if (path / "zarr.json").exists():
        return open_array(path, writable=True)
    return create_array(path, shape, dtype, chunks, **options)


class GrowingArray:
    """An array that is written in order, before its length is known."""

    def __init__(self, path: UPath, dtype: Any, chunks: tuple[int, ...], **options: Any) -> None:
        self.path, self.dtype, self.chunks, self.options = path, dtype, chunks, options
        self.parts: list[Any] = []
        self.held = self.written = 0
        self.array: Any = None
        self.own = True

    @classmethod
    def at(cls, path: UPath, start: int) -> GrowingArray:
        """A writer of one run of an array that exists. It starts where a chunk does."""
        array = open_array(path, writable=True)
        run = cls(path, array.dtype, array.chunks)
        run.array, run.written, run.own = array, start, False
        return run

    def append(self, part: Any) -> None:
        self.parts.append(part)
        self.held += len(part)
        if self.held >= self.chunks[0]:
            self._flush(self.held - self.held % self.chunks[0])

    def close(self) -> None:
        if self.array is None:  # a short array gets no padding
            self.chunks = (self.held, *self.chunks[1:])
        self._flush(self.held)
        if not self.own:
            return
        # `resize` would visit every chunk of the provisional shape, so describe it afresh.
        (self.path / "zarr.json").unlink()
        self._create(self.written, self.array.shape[1:])

    def _create(self, length: int, rest: tuple[int, ...]) -> None:
        self.array = create_array(
            self.path, (length, *rest), self.dtype, self.chunks, **self.options
        )

    def _flush(self, count: int) -> None:
        held = self.parts[0] if len(self.parts) == 1 else np.concatenate(self.parts)
        if self.array is None:
            self._create(ENDLESS, held.shape[1:])
        self.array[self.written : self.written + count] = held[:count]
        self.parts = [held[count:].copy(order="K")]
        self.held, self.written = self.held - count, self.written + count


def tiles(
    shape: tuple[int, int], read: tuple[int, int], write: tuple[int, int], budget: int
) -> Iterator[tuple[slice, slice]]:
    """Cover a table of `shape` with blocks, as (rows, columns) slices, for copying it.

    Each block is made of whole `write` chunks, fits `budget` bytes, and cuts few `read` chunks.
    """
    cells = max(1, budget // 32)  # a block, its cast, and zarr's encoded copies
    height, width = (max(1, min(w, n)) for w, n in zip(write, shape, strict=True))
    # A read chunk is decoded once for each block that it touches, so grow along it first.
    width *= max(1, min(-(-read[1] // width), cells // (height * width)))
    height *= max(1, min(-(-read[0] // height), cells // (height * width)))
    spare = min(cells, 4 * PIECE)  # beyond this, a larger block is no faster
    width *= max(1, min(-(-shape[1] // width), spare // (height * width)))
    height *= max(1, spare // (height * width))
    for row in range(0, shape[0], height):
        for column in range(0, shape[1], width):
            yield slice(row, row + height), slice(column, column + width)
