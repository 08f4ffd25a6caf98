"""Fields on their own coordinates: a screen's strength and best lag, and a model's patterns."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps

from scalehsic.report.canvas import BLUE, INK, ORANGE, Plot, colour_bar, label, panels, points

_MAPS = 4
_MAP_SIDE = 1500  # cells drawn along a side: a screen has no more pixels
# A map is signed if in this share of the discoveries ρ² is at least half of the normalized HSIC.
_MONOTONE = 0.8


class Colours(NamedTuple):
    title: str
    name: str  # of matplotlib's colour map
    low: float
    high: float


def of_screen(field: Any, fdr: float) -> Iterator[Plot]:
    """The map of strength, and that of the best lag if there are lags, of a `ScreenResult.map`."""
    lags = field["lag"].to_numpy() if "best_lag" in field else None
    if lags is not None:
        best = field["best_lag"]
        field = field.drop_vars("best_lag").sel(lag=best.fillna(lags[0])).drop_vars("lag")
    found, strength = field["qvalue"] <= fdr, field["normalized"].where(field["qvalue"].notnull())
    colours = Colours("normalized HSIC", "YlOrRd", 0, float(strength.fillna(0).max()) or 1.0)
    caption = "How strongly each cell depends on the other variable"
    rho = field.get("spearman")
    if rho is not None and (found & (2 * rho**2 >= strength)).sum() >= _MONOTONE * found.sum() > 0:
        top = float(abs(rho).max())
        strength, colours = rho, Colours("Spearman ρ", "RdBu_r", -top, top)
        caption = "Red cells rise with the other variable, and blue cells fall"
    figure, note = draw(strength, colours, found)
    yield Plot(
        "map", "Map", f"{caption}{', at their best lag' * (lags is not None)}. {note}", figure
    )
    if lags is not None and len(lags) > 1 and found.any():
        colours, reach = Colours("best lag", "viridis", lags[0], lags[-1]), np.abs(lags).max()
        if lags[0] < 0 < lags[-1]:
            colours = Colours("best lag", "PuOr", -reach, reach)
        figure, _ = draw(best.where(found), colours, found, outline=False)
        caption = (
            "The lag with the smallest p-value, in the cells that are discoveries. At a positive "
            "lag, the first input leads the second."
        )
        yield Plot("best_lag", "What leads what", caption, figure)


def draw(values: Any, colours: Colours, found: Any = None, outline: bool = True) -> tuple[Any, str]:
    """Maps of a DataArray's last two dimensions, and sentences on how to read them.

    Of several layers, those with the most cells that are `found` are drawn, or else the first.
    """
    index = [dim for dim in values.dims if dim in ("a", "b", "component")]
    plane = [dim for dim in values.dims if dim not in index][-2:]
    if len(plane) == 2 and "lon" in plane[0].lower():
        plane.reverse()
    rest = [dim for dim in values.dims if dim not in plane]
    marked = (values.isnull() & False if found is None else found).transpose(*rest, *plane)
    counts = marked.sum(plane).to_numpy()
    best, shape = np.argsort(-counts.ravel(), kind="stable")[:_MAPS], marked.shape[len(rest) :]
    height = float(np.clip(7.8 * shape[0] / shape[-1], 1.6, 4.2)) if len(plane) == 2 else 2.2
    width = min(7.8, max(3.5, 1.3 * height * shape[-1] / shape[0])) if len(plane) == 2 else 7.8
    figure, axes = panels(len(best), (width, height), 1, (0.75, 0.55, 1.0, 0.35))
    thinned = {dim: slice(None, None, -(-values.sizes[dim] // _MAP_SIDE)) for dim in plane}
    for ax, flat in zip(axes, best, strict=True):
        place = dict(zip(rest, np.unravel_index(flat, counts.shape), strict=True))
        layer, marks = values.isel(place).transpose(*plane), marked.isel(place | thinned).to_numpy()
        (_map if len(plane) == 2 else _profile)(ax, layer.isel(thinned), marks & outline, colours)
        names = [label(f"{'' if d in ('a', 'b') else f'{d} '}{layer[d].item()}", 40) for d in rest]
        if found is not None and outline:
            names.append(
                f"{int(counts.ravel()[flat]):,} of {int(layer.count()):,} cells are discoveries"
            )
        ax.set_title(": ".join(names), loc="left")
    lines = "Black lines enclose the discoveries. Other cells are paler, or grey if not tested."
    note = "" if found is None else lines if len(plane) == 2 else "Orange dots are the discoveries."
    if counts.size > _MAPS:
        note += f" These are {_MAPS} of the {counts.size:,} layers."
    return figure, note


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


def _map(ax: Any, layer: Any, found: Any, colours: Colours) -> None:
    (y, y_title), (x, x_title) = (_axis(layer, dim) for dim in layer.dims)
    ax.set_facecolor("#c9ced6")
    few = colormaps[colours.name].resampled(17)  # few colours make a small picture
    limits = {"vmin": colours.low, "vmax": colours.high}
    image = ax.pcolormesh(x, y, layer.to_numpy(), cmap=few, rasterized=True, **limits)
    if found.any() and not found.all() and min(found.shape) > 1:
        veil = np.where(found | np.isnan(layer.to_numpy()), np.nan, 0)
        ax.pcolormesh(x, y, veil, cmap="Greys", vmin=0, vmax=1, alpha=0.45, rasterized=True)
        ax.contour(x, y, found, [0.5], colors=INK, linewidths=0.7).set_rasterized(True)
    ax.set(xlabel=x_title, ylabel=y_title)
    colour_bar(ax, image, colours.title)


def _profile(ax: Any, layer: Any, found: Any, colours: Colours) -> None:
    (x, title), values = _axis(layer, layer.dims[0]), layer.to_numpy()
    ax.plot(x, values, color=BLUE, linewidth=1)
    points(ax, x[found], values[found], color=ORANGE, zorder=3, alpha=1)
    ax.set(xlabel=title, ylabel=colours.title, ylim=(1.05 * colours.low, 1.05 * colours.high))
