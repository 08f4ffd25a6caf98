"""A connected graph of each row's nearest neighbours."""

from functools import partial

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from scalehsic.arrays import Floats, Indices, cut
from scalehsic.engine.job import Job, State
from scalehsic.features.variables import Variable
from scalehsic.kernels.gram import diagonal, gram, panels
from scalehsic.models.mvu.unfolding import Graph

_STRIP = 512  # rows whose distances to all the others are held at once: 41 MB at the most
_EDGES = 2048  # measured at once, which is 16 MB for each panel of columns


def neighbour_graph(job: Job, x: Variable, count: int) -> tuple[Graph, int]:
    """The graph of each row's `count` nearest, and how many pieces it had before they were joined.

    Pieces are joined at their closest rows. x must have the linear kernel.
    """
    m, squares = x.m, diagonal(x.form, x.block(slice(0, x.m)))
    strips = cut(m, _STRIP)

    def nearest(groups: Indices, count: int) -> tuple[Indices, Floats]:
        parts = job.collect(
            "Finding neighbours", partial(_nearest, x, squares, groups, count), strips
        )
        pairs = np.c_[np.repeat(np.arange(m), count), np.concatenate([p["rows"] for p in parts])]
        return pairs, np.concatenate([part["squares"] for part in parts])

    edges = nearest(np.arange(m), count)[0]
    pieces, groups = _pieces(edges, m)
    left = pieces
    while left > 1:  # Borůvka: each piece takes its shortest way out
        pairs, distances = nearest(groups, 1)
        order = np.argsort(distances, kind="stable")
        edges = np.vstack([edges, pairs[order[np.unique(groups[order], return_index=True)[1]]]])
        left, groups = _pieces(edges, m)
    edges = np.unique(np.sort(edges, axis=1), axis=0)
    lengths = job.fold("Measuring edges", partial(_lengths, x, edges), panels(x.d))
    return Graph(m, edges, np.sqrt(lengths["squares"])), pieces


def _pieces(edges: Indices, m: int) -> tuple[int, Indices]:
    graph = coo_array((np.ones(len(edges)), tuple(edges.T)), shape=(m, m))
    count, groups = connected_components(graph, directed=False)
    return int(count), groups.astype(np.int64)


def _nearest(x: Variable, squares: Floats, groups: Indices, count: int, rows: slice) -> State:
    """For each row, the `count` nearest outside its group, and their squared distances."""
    distances = squares - 2 * gram(x.form, x.block(rows), x.block(slice(0, x.m)))
    distances[groups[rows, None] == groups] = np.inf
    found = np.argpartition(distances, count - 1, axis=1)[:, :count]
    best = np.take_along_axis(distances, found, axis=1) + squares[rows, None]
    return {"rows": found.ravel(), "squares": best.ravel()}


def _lengths(x: Variable, edges: Indices, columns: slice) -> State:
    """The edges' squared lengths in some columns, by differences, which are 0 for equal rows."""
    points = x.block(slice(0, x.m))[:, columns]
    runs = (edges[run].T for run in cut(len(edges), _EDGES))
    return {
        "squares": np.concatenate([np.square(points[a] - points[b]).sum(axis=1) for a, b in runs])
    }
