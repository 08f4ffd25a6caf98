"""Python values to JSON and back, with large arrays in zarr beside it. Nothing is pickled."""

import dataclasses
import math
import sys
from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np
from upath import UPath

from scalehsic.errors import InputError
from scalehsic.results.kinds import class_of, kind_of

_INLINE = 64  # arrays up to this size stay in the JSON
_CHUNK = 2**20  # values in a chunk of a larger one: 8 MB, at which zarr reads at full speed


def _unsaved(*_: object) -> NoReturn:
    raise InputError("A custom kernel's function is not saved with a result. Fit it again.")


def encode(value: Any, folder: UPath, name: str) -> Any:
    """JSON for `value`. Its arrays go to `folder`, under names that start with `name`."""

    def each(items: Any) -> list[Any]:
        return [encode(item, folder, f"{name}.{i}") for i, item in enumerate(items)]

    pandas = sys.modules.get("pandas")
    if isinstance(value, np.generic) and value.dtype.kind not in "mM":
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list):
        return each(value)
    if isinstance(value, tuple):
        return {"tuple": each(value)}
    if isinstance(value, Mapping):
        return {"dict": each(map(list, value.items()))}
    if isinstance(value, np.ndarray):
        return _encode_array(value, folder, name)
    if pandas and isinstance(value, pandas.RangeIndex):
        return {"range": [value.start, value.stop, value.step]}
    if pandas and isinstance(value, pandas.Index):
        return {"index": each([value.to_numpy(), value.name])}
    if pandas and isinstance(value, pandas.Series):
        return {"series": each([value.to_numpy(na_value=np.nan), value.index, value.name])}
    if pandas and isinstance(value, pandas.DataFrame):
        columns = [column.to_numpy() for _, column in value.items()]
        return {"frame": each([columns, value.index, value.columns])}
    if pandas and (value is pandas.NA or value is pandas.NaT):
        return None
    if dataclasses.is_dataclass(value):
        return {"object": kind_of(value), "fields": encode_fields(value, folder, f"{name}.")}
    if callable(value):
        return {"function": getattr(value, "__qualname__", "")}
    if hasattr(value, "isoformat"):  # a date in any calendar: labels are compared as text
        return str(value)
    raise TypeError(f"{name} is a {type(value).__name__}, which cannot be stored.")


def encode_fields(value: Any, folder: UPath, prefix: str = "") -> dict[str, Any]:
    """JSON for a dataclass's fields, but for those with `metadata={"stored": False}`."""
    names = [f.name for f in dataclasses.fields(value) if f.init and f.metadata.get("stored", True)]
    return {name: encode(getattr(value, name), folder, prefix + name) for name in names}


def _encode_array(array: Any, folder: UPath, name: str) -> dict[str, Any]:
    if array.dtype.kind in "mM":
        return {"view": [_encode_array(array.view("int64"), folder, name), array.dtype.str]}
    if array.size <= _INLINE or array.dtype.kind not in "biuf":
        items = encode(array.ravel().tolist(), folder, name)
        return {"array": [items, array.dtype.str, list(array.shape)]}
    from scalehsic.data.store import create_array

    rows = min(len(array), max(1, _CHUNK * len(array) // array.size))
    path = folder / f"{name}.zarr"
    chunks = rows, *array.shape[1:]
    create_array(path, array.shape, array.dtype, chunks, overwrite=True)[...] = array
    return {"zarr": path.name}


def decode(stored: Any, folder: UPath) -> Any:
    if isinstance(stored, list):
        return [decode(item, folder) for item in stored]
    if not isinstance(stored, dict):
        return stored
    if "object" in stored:
        return class_of(stored["object"])(**decode_fields(stored["fields"], folder))
    ((tag, content),) = stored.items()
    content = decode(content, folder)
    match tag:
        case "float":
            return float(content)
        case "tuple":
            return tuple(content)
        case "dict":
            return dict(content)
        case "function":
            return _unsaved
        case "view":
            return content[0].view(content[1])
        case "array":
            return np.array(content[0], content[1]).reshape(content[2])
        case "zarr" if "/" not in content:
            from scalehsic.data.store import open_array

            return open_array(folder / content)[...]
    return _decode_pandas(tag, content)


def decode_fields(stored: Mapping[str, Any], folder: UPath) -> dict[str, Any]:
    return {name: decode(value, folder) for name, value in stored.items()}


def _decode_pandas(tag: str, content: Any) -> Any:
    import pandas as pd

    match tag:
        case "range":
            return pd.RangeIndex(*content)
        case "index":
            return pd.Index(content[0], name=content[1])
        case "series":
            return pd.Series(content[0], index=content[1], name=content[2])
        case "frame":
            columns, index, names = content
            return pd.DataFrame(dict(enumerate(columns)), index=index).set_axis(names, axis=1)
    raise ValueError(f"unknown entry {tag!r}")
