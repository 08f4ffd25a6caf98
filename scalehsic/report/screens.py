"""The figures of a screen."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import ListedColormap

from scalehsic.report.canvas import (
    BLUE,
    GREY,
    INK,
    ORANGE,
    Plot,
    colour_bar,
    label,
    legend_above,
    name_ticks,
    panels,
    points,
)
from scalehsic.report.wording import pvalue_text

if TYPE_CHECKING:
    from scalehsic.screening.result import ScreenResult

_MAPS = 4
_MAP_SIDE = 1500  # cells drawn along a side: a screen has no more pixels


def screen(result: ScreenResult) -> Iterator[Plot]:
    if result.map is not None:
        yield from _maps(result.map, result.fdr)
    best = [pair for pair in result.examples if not pair["missed"]]
    missed = [pair for pair in result.examples if pair["missed"]]
    if best:
        caption = "The pairs with the smallest p-values. Each dot is a row, of a sample if many."
        yield Plot("top_pairs", "The strongest evidence", caption, _scatters(best, BLUE))
    if missed:
        caption = (
            "The best discoveries whose Spearman correlation ρ is below 0.2 in size: dependent, "
            "but not by rising or falling together."
        )
        yield Plot("missed", "What correlation misses", caption, _scatters(missed, ORANGE))
    if result.discoveries > 2 and min(result.heat.shape) > 2:
        yield _heat_map(result.heat)
    if len(result.pvalue_histogram["count"]):
        yield _quantiles(result.pvalue_histogram, result.tests, result.fdr)


def _scatters(pairs: list[dict[str, Any]], colour: str) -> Any:
    # A category goes on the vertical axis, where its names have room.
    sides = [
        [(pair["a"], pair["x"], pair["x_levels"]), (pair["b"], pair["y"], pair["y_levels"])]
        for pair in pairs
    ]
    sides = [sorted(two, key=lambda side: len(side[2] or ())) for two in sides]
    longest = max((len(name) for _, y in sides for name in _shown(y[2])), default=0)
    left = max(0.85, 0.5 + 0.062 * min(longest, 28))
    size, across = ((2.25, 1.8), 3) if left < 1.2 else ((2.6, 1.8), 2)
    figure, axes = panels(len(pairs), size, across, (left, 0.65, 0.15, 0.3))
    for ax, pair, (x, y) in zip(axes, pairs, sides, strict=True):
        both = ~np.isnan(x[1] + y[1])
        across_values, near_x = _along(ax, "x", x[0], x[1][both], x[2])
        up_values, near_y = _along(ax, "y", y[0], y[1][both], y[2])
        near = near_x & near_y
        points(ax, across_values[near], up_values[near], color=colour)
        if not near.all():
            far = f"{(~near).sum()} far outside"
            ax.annotate(far, (1, 0.01), xycoords="axes fraction", ha="right", color=GREY, size=7)
        rho = pair["spearman"]
        rho = f",  ρ {rho:.2f}" if rho is not None and np.isfinite(rho) else ""
        p = pvalue_text(pair["log10_pvalue"])
        ax.set_title(f"HSIC {pair['normalized']:.2f}{rho},  p {p}", y=1.04, fontsize=8.5)
    return figure


def _shown(levels: Any) -> Any:
    return levels if levels and len(levels) <= 14 else []


def _along(ax: Any, side: str, name: str, values: Any, levels: Any) -> tuple[Any, Any]:
    """Set up one axis. Returns the dots' places along it, and which of them to draw."""
    axis, near = getattr(ax, f"{side}axis"), np.ones(len(values), dtype=bool)
    axis.set_label_text(label(name, 38 if side == "x" else 32), fontsize=8)
    if levels:
        limit = 28 if side == "y" else max(3, 34 // len(levels))
        name_ticks(axis, _shown(levels), limit, fontsize=7)
        values = values + np.random.default_rng(ord(side)).uniform(-0.28, 0.28, len(values))
    elif _spans_decades(values):
        ax.set(**{f"{side}scale": "log"})
        axis.minorticks_off()
    elif len(values) >= 200:  # a few outliers would squeeze the other dots together
        low, high = np.quantile(values, [0.01, 0.99])
        near = (low == high) | (np.abs(values - (low + high) / 2) <= 1.5 * (high - low))
    return values, near


def _spans_decades(values: Any) -> bool:
    """Whether a linear axis would squeeze most of the dots into a corner."""
    if not len(values) or values.min() <= 0:
        return False
    return bool(values.max() > 100 * values.min() and values.max() > 15 * np.median(values))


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


def _maps(field: Any, fdr: float) -> Iterator[Plot]:
    dims = list(field["normalized"].dims)
    index = [dim for dim in dims if dim in ("a", "b")]
    plane = [dim for dim in dims if dim not in index][-2:]
    if len(plane) == 2 and "lon" in plane[0].lower():
        plane.reverse()
    # Of several indices or levels, show those with the most discoveries.
    rest = [dim for dim in dims if dim not in plane]
    found = (field["qvalue"] <= fdr).sum(plane).transpose(*rest).to_numpy()
    best = np.argsort(-found.ravel(), kind="stable")[:_MAPS]
    shape = [field.sizes[dim] for dim in plane]
    height = float(np.clip(7.8 * shape[0] / shape[-1], 1.6, 4.2)) if len(plane) == 2 else 2.2
    width = min(7.8, max(3.5, 1.3 * height * shape[-1] / shape[0])) if len(plane) == 2 else 7.8
    figure, axes = panels(len(best), (width, height), 1, (0.75, 0.55, 1.0, 0.35))
    thinned = {dim: slice(None, None, -(-field.sizes[dim] // _MAP_SIDE)) for dim in plane}
    top = float(field["normalized"].fillna(0).max()) or 1.0
    for ax, flat in zip(axes, best, strict=True):
        place = dict(zip(rest, np.unravel_index(flat, found.shape), strict=True))
        layer = field.isel(place).transpose(*plane)
        tested = int(layer["qvalue"].count())
        (_map if len(plane) == 2 else _profile)(ax, layer.isel(thinned), plane, fdr, top)
        names = [label(f"{'' if d in index else f'{d} = '}{layer[d].item()}", 40) for d in rest]
        counts = f"{int(found.ravel()[flat]):,} of {tested:,} cells are discoveries"
        ax.set_title(": ".join([*names, counts]), loc="left")
    caption = "How strongly each cell depends on the other variable. " + (
        "Black lines enclose the discoveries; grey cells were not tested."
        if len(plane) == 2
        else "Orange dots are the discoveries."
    )
    if found.size > _MAPS:
        caption += f" These are the {_MAPS} of {found.size:,} layers with the most discoveries."
    yield Plot("map", "Map", caption, figure)


def _axis(layer: Any, dim: str) -> tuple[Any, str]:
    """A coordinate to draw along, which must be in order, and its title."""
    values, units = layer[dim].to_numpy(), layer[dim].attrs.get("units")
    if values.dtype.kind in "iuf":
        values = values.astype(float)
        if "lon" in dim.lower():  # which may wrap round at 360 or at 180
            values = np.unwrap(values, period=360)
            values -= 360 * (values.max() > 360)
        if len(np.unique(np.sign(np.diff(values)))) <= 1:
            return values, label(f"{dim} ({units.replace('_', ' ')})" if units else dim, 40)
    return np.arange(len(values)), label(f"{dim} (position)", 40)


def _map(ax: Any, layer: Any, plane: list[str], fdr: float, top: float) -> None:
    (y, y_title), (x, x_title) = (_axis(layer, dim) for dim in plane)
    ax.set_facecolor("#d9dde2")
    values = layer["normalized"].to_numpy()
    colours = colormaps["YlOrRd"].resampled(16)  # few colours make a small picture
    image = ax.pcolormesh(x, y, values, cmap=colours, vmin=0, vmax=top, rasterized=True)
    found = (layer["qvalue"] <= fdr).to_numpy()
    if found.any() and not found.all() and min(found.shape) > 1:
        ax.contour(x, y, found, [0.5], colors=INK, linewidths=0.7).set_rasterized(True)
    ax.set(xlabel=x_title, ylabel=y_title)
    colour_bar(ax, image, "normalized HSIC")


def _profile(ax: Any, layer: Any, plane: list[str], fdr: float, top: float) -> None:
    x, title = _axis(layer, plane[0])
    values, found = layer["normalized"].to_numpy(), (layer["qvalue"] <= fdr).to_numpy()
    ax.plot(x, values, color=BLUE, linewidth=1)
    points(ax, x[found], values[found], color=ORANGE, zorder=3, alpha=1)
    ax.set(xlabel=title, ylabel="normalized HSIC", ylim=(0, 1.05 * top))
