"""What any list of dependent pairs can do as a network: modules, hubs, and exports."""

import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from scalehsic.arrays import Floats, Indices
from scalehsic.errors import InputError
from scalehsic.results.exports import export_graphml, export_parquet

if TYPE_CHECKING:
    import pandas as pd

# Modules are found among each feature's best links, as single-cell clustering uses each cell's
# nearest neighbours. That keeps many weak links from drowning a few strong ones.
_BEST_LINKS = 10


class _Links(NamedTuple):
    a: Indices
    b: Indices
    weight: Floats
    spearman: Floats


class Network:
    """A result whose pairs come in `_tables`, best first, among the features `_node_names`."""

    _origins: Sequence[str]
    given: list[str]

    def _tables(self, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        raise NotImplementedError

    def _node_names(self) -> Sequence[str]:
        raise NotImplementedError

    def modules(
        self, resolution: float = 1.0, signed: bool | None = None, seed: int = 0
    ) -> "pd.Series[int]":
        """Groups of features that depend on each other, by Louvain's method.

        The Series gives a module for each feature that is in any pair. Modules are numbered from 0,
        the largest first, and each lists its best-connected features first. A higher `resolution`
        makes smaller modules.

        If `signed`, pairs with a negative correlation join nothing. That is the default for genes
        given depth, where such pairs mark different kinds of cell.
        """
        import networkx
        import pandas as pd

        nodes, graph = self._nodes, networkx.Graph()
        best = self._best_links("depth" in self.given if signed is None else signed)
        # In order of name, so that the order of the columns changes nothing.
        names = nodes.index.to_numpy()
        graph.add_nodes_from(sorted(names[nodes.degree > 0]))
        ends = np.sort([names[best.a], names[best.b]], axis=0)
        weights = np.sqrt(best.weight + 1e-12)  # on the scale of a correlation
        graph.add_weighted_edges_from(sorted(zip(*ends, weights, strict=True)))
        found = networkx.community.louvain_communities(graph, resolution=resolution, seed=seed)
        strength = nodes.strength.to_dict()
        numbers = {
            name: number
            for number, members in enumerate(sorted(found, key=lambda m: (-len(m), min(m))))
            for name in sorted(members, key=lambda name: (-strength[name], name))
        }
        return pd.Series(numbers, dtype=np.int64, name="module").rename_axis("feature")

    def hubs(self, n: int | None = 20) -> "pd.DataFrame":
        """The n features with the most partners, or with None all that have any.

        `degree` counts the partners, and `strength` adds up their normalized scores.
        """
        nodes = self._nodes.join(self._modules, how="inner")
        return nodes.sort_values(["degree", "strength"], ascending=False, kind="stable")[:n]

    def annotate(self, adata: Any, prefix: str = "") -> None:
        """Write `module` and `degree` to an AnnData's `var`, and `dependence` to its `varp`.

        The last is a sparse matrix of the pairs' normalized scores. `prefix` goes before each name.
        """
        import pandas as pd
        from scipy.sparse import csr_matrix

        from scalehsic.data.labels import distinct

        nodes, genes = self._nodes, pd.Index(distinct(adata.var_names))
        places = genes.get_indexer(nodes.index)
        if (places < 0).all():
            raise InputError(
                f"The AnnData has none of the tested features, such as {nodes.index[0]!r}."
            )
        a, b, weight, _ = map(np.concatenate, zip(*self._links(), strict=True))
        known = (places[a] >= 0) & (places[b] >= 0)
        links = csr_matrix((weight[known], (places[a[known]], places[b[known]])), (len(genes),) * 2)
        modules = self._modules.astype(str)
        adata.var[f"{prefix}module"] = pd.Categorical(modules.reindex(genes), modules.unique())
        adata.var[f"{prefix}degree"] = nodes.degree.reindex(genes, fill_value=0).to_numpy()
        adata.varp[f"{prefix}dependence"] = (links + links.T).astype(np.float32)

    def to_parquet(self, path: str | os.PathLike[str]) -> None:
        """Write `pairs` as one Parquet file, without holding them all in memory."""
        export_parquet(self._tables(), path, self._origins)

    def to_graphml(self, path: str | os.PathLike[str]) -> None:
        """Write the pairs as a network for Cytoscape or Gephi, with `hubs` on its nodes."""
        export_graphml(self._tables(), self.hubs(None), path, self._origins)

    def to_networkx(self) -> Any:
        """A `networkx.Graph`, with the columns of `pairs` on its edges and `hubs` on its nodes."""
        from scalehsic.results.graphs import to_networkx

        return to_networkx(self._tables(), self.hubs(None))

    @cached_property
    def _modules(self) -> "pd.Series[int]":
        return self.modules()

    @cached_property
    def _nodes(self) -> "pd.DataFrame":
        import pandas as pd

        names = pd.Index(dict.fromkeys(self._node_names()), name="feature")
        degree, strength = np.zeros(len(names), np.int64), np.zeros(len(names))
        for links in self._links():
            for end in (links.a, links.b):
                degree += np.bincount(end, minlength=len(names))
                strength += np.bincount(end, links.weight, len(names))
        return pd.DataFrame({"degree": degree, "strength": strength}, names)

    def _best_links(self, signed: bool) -> _Links:
        """The links that are among the first few of either end."""
        import pandas as pd

        taken, best = np.zeros(len(self._nodes), np.int64), []
        for links in self._links():
            hungry = (taken[links.a] < _BEST_LINKS) | (taken[links.b] < _BEST_LINKS)
            wanted = np.flatnonzero(hungry & ~(signed & (links.spearman < 0)))
            ends = np.column_stack([links.a[wanted], links.b[wanted]]).ravel()
            earlier = taken[ends] + pd.Series(ends).groupby(ends).cumcount().to_numpy()
            kept = wanted[(earlier < _BEST_LINKS).reshape(-1, 2).any(axis=1)]
            best.append([array[kept] for array in links])
            taken += np.bincount(ends, minlength=len(taken))
        return _Links._make(map(np.concatenate, zip(*best, strict=True)))

    def _links(self) -> Iterator[_Links]:
        """The pairs as numbers of features. One that passes at several lags comes once."""
        names = pa.array(dict.fromkeys(self._node_names()), pa.large_string())
        seen = np.empty(0, np.int64)
        for table in self._tables():
            a, b = (pc.index_in(table[side], names).to_numpy().astype(np.int64) for side in "ab")
            links = _Links(a, b, table["normalized"].to_numpy(), table["spearman"].to_numpy())
            if "lag" in table.column_names:
                keys, first = np.unique(np.minimum(a, b) * len(names) + np.maximum(a, b), True)
                new, seen = np.sort(first[~np.isin(keys, seen)]), np.union1d(seen, keys)
                links = _Links._make(array[new] for array in links)
            yield links
