"""Dependent pairs as a network: a node for each feature and an edge for each pair."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator
from typing import Any
from xml.sax.saxutils import escape, quoteattr

from upath import UPath

from scalehsic.errors import needs_extra

# Edge attribute -> the column of pairs that it comes from.
_ATTRIBUTES = {"weight": "normalized"} | {
    name: name for name in ("normalized", "spearman", "pvalue", "log10_pvalue", "qvalue", "n")
}
_NOT_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
HEAD = '<?xml version="1.0" encoding="UTF-8"?>\n<!-- scalehsic.export.1 -->\n'


def _edges(tables: Iterable[Any]) -> Iterator[tuple[str, str, dict[str, float]]]:
    for table in tables:
        for batch in table.to_batches(10_000):
            for pair in batch.to_pylist():
                values = {key: pair[column] for key, column in _ATTRIBUTES.items()}
                known = {k: v for k, v in values.items() if v is not None and math.isfinite(v)}
                yield pair["a"], pair["b"], known


def to_networkx(tables: Iterable[Any]) -> Any:
    """A `networkx.Graph` from Arrow tables of pairs. An edge's weight is its normalized HSIC."""
    try:
        import networkx
    except ImportError as error:
        raise needs_extra("to_networkx", "networkx", "networkx") from error
    graph = networkx.Graph()
    graph.add_edges_from(_edges(tables))
    return graph


def write_graphml(tables: Iterable[Any], path: UPath | str) -> None:
    """Write the same network for Cytoscape, Gephi or igraph, without holding its edges."""
    ids: dict[str, str] = {}
    with UPath(path).open("w", encoding="utf-8") as file:
        file.write(HEAD)
        file.write('<graphml xmlns="http://graphml.graphdrawing.org/xmlns">\n')
        file.write('<key id="name" for="node" attr.name="name" attr.type="string"/>\n')
        for key in _ATTRIBUTES:
            kind = "long" if key == "n" else "double"
            file.write(f'<key id="{key}" for="edge" attr.name="{key}" attr.type="{kind}"/>\n')
        file.write('<graph edgedefault="undirected">\n')
        for a, b, values in _edges(tables):
            for name in dict.fromkeys((a, b)):
                if name not in ids:
                    text = _NOT_XML.sub("\ufffd", name)
                    ids[name] = quoteattr(text)
                    file.write(
                        f'<node id={ids[name]}><data key="name">{escape(text)}</data></node>\n'
                    )
            data = "".join(f'<data key="{key}">{value}</data>' for key, value in values.items())
            file.write(f"<edge source={ids[a]} target={ids[b]}>{data}</edge>\n")
        file.write("</graph>\n</graphml>\n")
