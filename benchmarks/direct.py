"""Direct links beside causal-learn's PC with RCIT, on random graphs and on Sachs' proteins."""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import scalehsic as sh

SHAPES = [lambda u: u, lambda u: np.tanh(2 * u), np.square, lambda u: np.sin(2 * u), np.abs]


def graph(rng, m, p):
    """A table in which each column has up to two earlier ones as parents, and those pairs."""
    table, edges = rng.normal(size=(m, p)), set()
    for child in range(1, p):
        for parent in rng.choice(child, min(child, rng.choice([0, 1, 1, 2])), replace=False):
            effect = stats.zscore(SHAPES[rng.integers(5)](table[:, parent].clip(-3, 3)))
            table[:, child] += rng.choice([-1, 1]) * rng.uniform(0.6, 1.2) * effect
            edges.add((int(parent), child))
        table[:, child] = stats.zscore(table[:, child])
    return table, edges


def f1(found, edges):
    return 2 * len(found & edges) / (len(found) + len(edges))


def ours(table, workers=1):
    pairs = sh.direct_links(table, runtime=sh.Runtime(workers=workers)).pairs
    return set(zip(map(int, pairs.a), map(int, pairs.b), strict=True))


def peer(table):
    from causallearn.search.ConstraintBased.PC import pc

    links = pc(table, 1e-3, "rcit", show_progress=False).G.graph
    return {(a, b) for a, b in zip(*np.nonzero(links), strict=True) if a < b}


def timed(search, table, edges):
    start = time.process_time()
    found = search(table)
    return f1(found, edges), time.process_time() - start, len(found & edges), len(found - edges)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graphs", type=int, default=10)
    parser.add_argument("--peer", type=int, default=10, help="graphs that the peer is run on")
    parser.add_argument("--large", type=int, help="also this many columns, on two workers")
    parser.add_argument("--data", type=Path, help="a folder with sachs.csv and sachs_edges.csv")
    options = parser.parse_args()
    warnings.simplefilter("ignore")  # the peer's
    graphs = [graph(np.random.default_rng(seed), 2000, 25) for seed in range(options.graphs)]
    ours(graph(np.random.default_rng(99), 500, 8)[0])  # which loads the compiled loops
    for search, some in ((ours, graphs), (peer, graphs[: options.peer])):
        if some:
            found = np.mean([timed(search, *each) for each in some], axis=0)
            print(f"{search.__name__}: F1 {found[0]:.3f} in {found[1]:.2f} s a graph", flush=True)
    if options.large:
        (table, edges), start = graph(np.random.default_rng(0), 2000, options.large), time.time()
        score = f1(ours(table, 2), edges)
        print(f"{options.large:,} columns: F1 {score:.3f} in {time.time() - start:.0f} s")
    if options.data:
        table, known = (pd.read_csv(options.data / f"sachs{end}.csv") for end in ("", "_edges"))
        edges = {tuple(sorted(map(table.columns.get_loc, ends[:2]))) for ends in known.to_numpy()}
        for name, rows in (("first 853 rows", table[:853]), ("all rows", table)):
            for search in (ours, peer)[: 1 + bool(options.peer)]:
                words = "F1 {:.2f} in {:.1f} s, with {} known edges and {} others"
                found = timed(search, np.log(rows.to_numpy()), edges)
                print(f"Sachs, {name}, {search.__name__}:", words.format(*found), flush=True)


if __name__ == "__main__":
    main()
