"""Single files for other programs. Each is marked, so that it replaces only an earlier export."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from scalehsic.engine.guards import refuse_overlap
from scalehsic.errors import InputError
from scalehsic.files import locate, replacing
from scalehsic.results.graphs import HEAD, write_graphml

_MARK = b"scalehsic.export.1"  # a key of the Parquet metadata. Its value is the columns' names.


def export_parquet(tables: Iterable[Any], path: Any, inputs: Iterable[str]) -> None:
    """Write Arrow tables with the same columns as one Parquet file, away from the `inputs`."""
    from pyarrow.parquet import read_schema

    from scalehsic.data.tables import write_parquet

    def is_export(file: IO[bytes]) -> bool:
        with suppress(ValueError):  # Arrow keeps the mark when a user adds a column
            schema = read_schema(file)
            return bool((schema.metadata or {}).get(_MARK) == ",".join(schema.names).encode())
        return False

    with _exporting(path, inputs, is_export) as draft:
        marked = (t.replace_schema_metadata({_MARK: ",".join(t.column_names)}) for t in tables)
        write_parquet(marked, str(draft))


def export_graphml(tables: Iterable[Any], nodes: Any, path: Any, inputs: Iterable[str]) -> None:
    """Write Arrow tables of pairs and a frame of nodes as GraphML, away from the `inputs`."""
    with _exporting(path, inputs, lambda file: file.read(len(HEAD)) == HEAD.encode()) as draft:
        write_graphml(tables, nodes, str(draft))


@contextmanager
def _exporting(
    given: Any, inputs: Iterable[str], is_export: Callable[[IO[bytes]], bool]
) -> Iterator[Path]:
    path = locate(given)
    refuse_overlap(path, inputs)
    path.fs.invalidate_cache()
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is a folder or a device. Name a file.")
    if path.exists() and path.fs.size(path.path):
        with path.open("rb") as file:
            if not is_export(file):
                raise InputError(
                    f"{path} exists, and is not an earlier export by scalehsic. "
                    "Choose another name, or delete it first."
                )
    with replacing(path) as draft:
        yield draft
