"""Dependent pairs as a network: a node for each feature and an edge for each pair."""

import math
import re
from collections.abc import Iterable, Iterator
from typing import Any
from xml.sax.saxutils import escape, quoteattr

from upath import UPath

# The attributes, with their types in GraphML. An edge has those of its pair that are known.
_OF_NODES = {"name": "string", "module": "long", "degree": "long", "strength": "double"}
_OF_EDGES = dict.fromkeys(
    ("weight", "normalized", "spearman", "pvalue", "log10_pvalue", "qvalue"), "double"
) | {"n": "long", "lag": "long", "kind": "string"}
_NOT_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
HEAD = '<?xml version="1.0" encoding="UTF-8"?>\n<!-- scalehsic.export.1 -->\n'


def _edges(tables: Iterable[Any]) -> Iterator[tuple[str, str, dict[str, Any]]]:
    for table in tables:
        for batch in table.to_batches(10_000):
            for pair in batch.to_pylist():
                pair["weight"] = pair["normalized"]
                yield (
                    pair["a"],
                    pair["b"],
                    {k: pair[k] for k in _OF_EDGES if _is_known(pair.get(k))},
                )


def _is_known(value: Any) -> bool:
    return math.isfinite(value) if isinstance(value, float) else value is not None


def to_networkx(tables: Iterable[Any], nodes: Any) -> Any:
    """A `networkx.Graph` from Arrow tables of pairs and a frame of their nodes' attributes.

    An edge's weight is its normalized HSIC. Of several lags it has the best, and `leader` then says
    which end was `a`.
    """
    import networkx

    graph = networkx.Graph()
    for a, b, values in _edges(tables):
        if not graph.has_edge(a, b):
            graph.add_edge(a, b, **values, **({"leader": a} if "lag" in values else {}))
    graph.add_nodes_from(nodes.to_dict("index").items())
    return graph


def write_graphml(tables: Iterable[Any], nodes: Any, path: UPath | str) -> None:
    """Write the same network for Cytoscape, Gephi or igraph, without holding its edges."""

    def data(values: dict[str, Any]) -> str:
        return "".join(f'<data key="{k}">{escape(str(v))}</data>' for k, v in values.items())

    ids = {}
    with UPath(path).open("w", encoding="utf-8") as file:
        file.write(HEAD)
        file.write('<graphml xmlns="http://graphml.graphdrawing.org/xmlns">\n')
        for owner, attributes in (("node", _OF_NODES), ("edge", _OF_EDGES)):
            for key, kind in attributes.items():
                file.write(
                    f'<key id="{key}" for="{owner}" attr.name="{key}" attr.type="{kind}"/>\n'
                )
        file.write('<graph edgedefault="undirected">\n')
        for name, values in nodes.to_dict("index").items():
            text = _NOT_XML.sub("\ufffd", name)
            ids[name] = quoteattr(text)
            file.write(f"<node id={ids[name]}>{data({'name': text} | values)}</node>\n")
        for a, b, values in _edges(tables):
            file.write(f"<edge source={ids[a]} target={ids[b]}>{data(values)}</edge>\n")
        file.write("</graph>\n</graphml>\n")
