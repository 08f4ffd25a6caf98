"""zarr arrays that we write: checksummed, and with every chunk present."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from scalehsic.data.source import Source

if TYPE_CHECKING:
    from upath import UPath


def location(path: UPath | str) -> Any:
    """What zarr takes as the store at `path`."""
    from zarr.storage import FsspecStore

    if getattr(path, "protocol", "") in ("", "file", "local"):
        return getattr(path, "path", str(path))
    return FsspecStore.from_url(str(path), storage_options=dict(getattr(path, "storage_options")))  # noqa: B009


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
    import zarr

    array = zarr.open_array(location(path), mode="r+" if writable else "r")
    return array.with_config({"write_empty_chunks": True}) if writable else array


def tiles(
    shape: tuple[int, int], read: tuple[int, int], write: tuple[int, int], budget: int
) -> Iterator[tuple[slice, slice]]:
    """Blocks of whole `write` chunks that fit the budget and cut few `read` chunks."""
    cells = max(1, budget // 32)  # a block, its cast, and zarr's encoded copies
    height, width = (max(1, min(w, n)) for w, n in zip(write, shape, strict=True))
    # A read chunk is decoded once for each block that it touches, so grow along it first.
    width *= max(1, min(-(-read[1] // width), cells // (height * width)))
    height *= max(1, min(-(-read[0] // height), cells // (height * width)))
    spare = min(cells, 2**22)
    width *= max(1, min(-(-shape[1] // width), spare // (height * width)))
    height *= max(1, spare // (height * width))
    for row in range(0, shape[0], height):
        for column in range(0, shape[1], width):
            yield slice(row, row + height), slice(column, column + width)


def retile(source: Source, target: Any, budget: int) -> None:
    """Copy a source into an array with other chunks, in one pass of bounded memory."""
    for block in tiles(source.shape, source.chunks, getattr(target, "chunks", (1, 1)), budget):
        target[block] = source.read(*block)
