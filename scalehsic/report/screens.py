"""The figures of a screen, and of a search for direct links."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import ListedColormap

from scalehsic.report import maps, pairs
from scalehsic.report.canvas import (
    BLUE,
    GREY,
    ORANGE,
    PALETTE,
    Plot,
    colour_bar,
    label,
    legend_above,
    name_ticks,
    panels,
)
from scalehsic.report.wording import given_clause

if TYPE_CHECKING:
    from scalehsic.screening.result import ScreenResult

_LAGGED_PAIRS = 6
_NODES, _NAMED_NODES = 150, 60
_DRAWN_LINKS = 3  # for each node, if there are too many to draw them all
_MODULE_FEATURES = 3000  # with more, finding the modules would hold up the page


def screen(result: ScreenResult) -> Iterator[Plot]:
    if result.map is not None:
        yield from maps.of_screen(result.map, result.fdr)
    if result.lags and len(result.lags) > 1 and result.discoveries:
        yield _lags(result)
    rows = " Many rows are shown by a sample."
    if result.given:
        rows += f" Numbers are shown less their fit{given_clause(result.given)}."
    if best := [pair for pair in result.examples if not pair["missed"]]:
        caption = f"The pairs with the smallest p-values.{rows}"
        yield Plot("top_pairs", "The strongest evidence", caption, pairs.draw(best, BLUE))
    if missed := [pair for pair in result.examples if pair["missed"]]:
        caption = (
            "The best discoveries that a screen by Spearman's correlation ρ does not make at the "
            "same false discovery rate."
        )
        yield Plot("missed", "What correlation misses", caption, pairs.draw(missed, ORANGE))
    if result.discoveries > 2 and min(result.heat.shape) > 2:
        if set(result.features["table"]) == {"x"}:
            yield from network(result)
        yield _heat_map(result.heat)
    if len(result.pvalue_histogram["count"]):
        yield _quantiles(result.pvalue_histogram, result.tests, result.fdr)


def network(result: Any) -> Iterator[Plot]:
    """The best pairs of a screen or a search for direct links, each node in its module's colour."""
    import networkx
    from matplotlib.collections import LineCollection

    graph, links = networkx.Graph(), result.top_pairs(20_000)
    if "depth" in result.given:  # as in the modules of genes
        links = links[~(links.spearman < 0)]
    every = len(links) <= _NODES * _DRAWN_LINKS / 2
    for a, b, weight, rho in links[["a", "b", "normalized", "spearman"]].to_numpy():
        room = len(graph) + (a not in graph) + (b not in graph) <= _NODES
        if room and (every or min(len(graph.adj.get(end, ())) for end in (a, b)) < _DRAWN_LINKS):
            graph.add_edge(a, b, weight=weight, rho=rho)
    if not graph:
        return
    places, nodes = _layout(graph), list(graph)
    modules = result.hubs(None).module if len(result.features) <= _MODULE_FEATURES else {}
    colours = [
        PALETTE[k] if (k := modules.get(node, 99)) < len(PALETTE) else GREY for node in nodes
    ]
    side = float(np.clip(0.9 * len(nodes) ** 0.5 + 0.5, 2.5, 7))
    figure, (ax,) = panels(1, (1.25 * side, side), margins=(0.4, 0.1, 0.4, 0.1))
    edges = list(graph.edges(data=True))
    widths = [0.4 + 2.6 * edge["weight"] ** 0.5 for *_, edge in edges]
    shades = [ORANGE if edge["rho"] < -0.5 * edge["weight"] ** 0.5 else GREY for *_, edge in edges]
    lines = [(places[a], places[b]) for a, b, _ in edges]
    ax.add_collection(LineCollection(lines, colors=shades, linewidths=widths, alpha=0.55))
    ax.scatter(*np.array([places[node] for node in nodes]).T, 45, colours, zorder=2, edgecolors="w")
    named: list[Any] = []
    span = np.ptp(list(places.values()), axis=0) / (1.25 * side, side)  # of an inch
    for node in sorted(nodes, key=graph.degree, reverse=True):
        clear = all((np.abs(places[node] - other) > span * (0.5, 0.12)).any() for other in named)
        if len(nodes) <= _NAMED_NODES / 2 or (clear and len(named) < _NAMED_NODES):
            named.append(places[node])
            text: Any = {"textcoords": "offset points", "ha": "center", "fontsize": 7.5}
            ax.annotate(label(node, 18), places[node], (0, 5), **text)
    ax.set_axis_off()
    caption = "Colours are modules. Thicker lines are stronger."
    caption += " Orange ones are negative correlations." * (ORANGE in shades)
    if len(edges) < len(links):
        caption += f" These are the best few links of the best {len(nodes)} features."
    yield Plot("network", "The network", caption, figure)


def _layout(graph: Any) -> dict[str, Any]:
    """Places for the nodes. The connected parts go in rows, the largest first."""
    import networkx

    parts = sorted(networkx.connected_components(graph), key=lambda part: (-len(part), min(part)))
    places, corner, height = dict[str, Any](), np.zeros(2), 0.0
    for part in parts:
        side, own = len(part) ** 0.5, graph.subgraph(part)
        if corner[0] and corner[0] + side > 1.4 * len(graph) ** 0.5:
            corner, height = np.array([0, corner[1] - height]), 0.0
        found = networkx.kamada_kawai_layout(own, weight=None, scale=0.42 * side)
        places |= {node: corner + at + (side / 2, -side / 2) for node, at in found.items()}
        corner, height = np.add(corner, (side + 0.3, 0)), max(height, side)
    return places


def _lags(result: ScreenResult) -> Plot:
    """The evidence at each lag, for the best few pairs."""
    listed = result.top_pairs(100_000)
    best = listed.drop_duplicates(["a", "b"]).head(_LAGGED_PAIRS)
    figure, axes = panels(len(best), (2.25, 1.5), 3, (0.7, 0.55, 0.15, 0.45))
    for ax, (a, b, lag) in zip(axes, best[["a", "b", "lag"]].to_numpy(), strict=True):
        own = listed[(listed.a == a) & (listed.b == b)]
        if result.matrix is not None:
            p = result.matrix.pvalue.sel(a=a, b=b).to_numpy()
            ax.bar(result.lags, -np.log10(p), color=GREY)
        ax.bar(own.lag, -own.log10_pvalue, color=BLUE)
        ax.set(xlabel="lag", ylabel="−log₁₀ p")
        ax.xaxis.get_major_locator().set_params(integer=True)
        first, second = (a, b) if lag >= 0 else (b, a)
        how = (
            f"leads {label(second, 24)} by {abs(lag)}" if lag else f"goes with {label(second, 24)}"
        )
        ax.set_title(f"{label(first, 30)}\n{how}", fontsize=8.5)
    caption = "The evidence at each lag, for the best pairs. Blue lags are discoveries."
    return Plot("lags", "Lags", caption, figure)


def _clustered(profiles: Any) -> Any:
    from scipy.cluster.hierarchy import leaves_list, linkage

    return leaves_list(linkage(np.nan_to_num(profiles), "average", optimal_ordering=True))


def _heat_map(heat: Any) -> Plot:
    values, symmetric = heat.to_numpy(dtype=float, copy=True), heat.index.equals(heat.columns)
    down = _clustered(values)
    across = down if symmetric else _clustered(values.T)
    if symmetric:
        np.fill_diagonal(values, np.nan)
    cell = min(0.24, 6.6 / max(values.shape))
    font = min(8.0, 62 * cell)
    left, bottom = (
        0.3 + font * 0.0088 * min(30, max(len(str(name)) for name in names))
        for names in (heat.index, heat.columns)
    )
    size = (cell * len(across), cell * len(down))
    figure, (ax,) = panels(1, size, margins=(left, bottom, 1.0, 0.15))
    # The palest colours would be lost among the grey.
    colours = ListedColormap(colormaps["YlGnBu"](np.linspace(0.18, 1))).with_extremes(bad="#f1f2f5")
    image = ax.imshow(values[np.ix_(down, across)], colours, vmin=0, interpolation="none")
    name_ticks(ax.yaxis, heat.index[down], 30, fontsize=font)
    name_ticks(ax.xaxis, heat.columns[across], 30, fontsize=font, rotation=90)
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    colour_bar(ax, image, "normalized HSIC")
    caption = (
        "The features of the best discoveries, ordered so that those which depend on the same "
        "things lie together. Grey cells are not among the listed discoveries."
    )
    return Plot("heat_map", "Clusters", caption, figure)


def _quantiles(histogram: dict[str, Any], tests: int, fdr: float) -> Plot:
    expected = -np.log10(np.cumsum(histogram["count"]) / (tests + 1))
    observed = -np.asarray(histogram["log10_pvalue"], dtype=float)
    figure, (ax,) = panels(1, (4.6, 3.0))
    line = np.linspace(0, max(1.0, expected.max()), 50)
    ax.plot(line, line, color=GREY, label="if every pair were independent")
    limit = f"{100 * fdr:g}% false discovery rate"
    ax.plot(line, line - np.log10(fdr), color=ORANGE, linestyle="--", linewidth=1, label=limit)
    ax.plot(expected, observed, "o", color=BLUE, markersize=3, markeredgewidth=0)
    if observed.max() > 30:  # keep the lines readable beneath very strong evidence
        ax.set_yscale("symlog", linthresh=10, linscale=1.5)
        ax.set_yticks([0, 5, *10 ** np.arange(1, np.log10(observed.max()) + 0.5)])
        ax.yaxis.set_major_formatter("{x:,.0f}")
    ax.set(xlabel="expected −log₁₀ p", ylabel="observed −log₁₀ p", xlim=(0, None), ylim=(0, None))
    legend_above(ax)
    caption = (
        "Dots on the grey line are what chance gives, and dots below it mean a cautious test. A "
        "lift at the right end means a few dependent pairs; a lift all along means many, or "
        "something shared by all, such as a batch or a season."
    )
    return Plot("pvalues", "All the p-values", caption, figure)
