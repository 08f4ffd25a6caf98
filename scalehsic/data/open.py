"""What users bring, as a `Source`."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from scalehsic.data.readers import Flattened
from scalehsic.data.source import Source, Table


def open_data(
    path: Any,
    variable: Any = None,
    columns: Any = None,
    drop: Any = None,
    sample_dim: Any = None,
    transpose: bool = False,
    categorical: Any = None,
    layer: Any = None,
    sep: Any = None,
    decimal: Any = None,
) -> Source:
    source = as_source(path, str(path) if isinstance(path, str | os.PathLike) else "data")
    names = list(source.columns)
    picked = [names.index(n) for n in columns or names if n not in (drop or ())]
    return source.select(columns=picked)


def as_source(data: Any, name: str, workdir: Any = None, memory: int | None = None) -> Source:
    if isinstance(data, Source):
        return data
    if isinstance(data, str | os.PathLike):
        if str(data).rstrip("/").endswith(".zarr"):
            from scalehsic.data.store import open_array

            array = open_array(str(data))
            return Source(name, Table(Flattened(array, 0, array.chunks, name), identity=str(data)))
        import pandas as pd

        data = pd.read_csv(data)
    if type(data).__module__.startswith("pandas"):
        import pandas as pd

        from scalehsic.data.frames import from_frame

        return from_frame(pd.DataFrame(data), name)
    array = np.asarray(data)
    return Source(name, Table(array[:, None] if array.ndim == 1 else array))
