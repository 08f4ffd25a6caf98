"""One small picture for each of some pairs, in the form that suits its two variables."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from matplotlib.colors import LinearSegmentedColormap

from scalehsic.report.canvas import GREY, INK, label, name_ticks, panels, points
from scalehsic.report.markers import marker
from scalehsic.report.wording import pvalue_text

_MOST_LEVELS, _BINS, _BIN_ROWS = 14, 10, 12


class _Variable(NamedTuple):
    name: str
    values: Any  # rows, or for a position rows × 2
    levels: list[str] | None  # of a category, or of a number that takes two values

    @classmethod
    def of(cls, pair: dict[str, Any], side: str, axis: str, rows: Any) -> _Variable:
        name, values, levels = pair[side], pair[axis][rows], pair[f"{axis}_levels"]
        if pair.get(f"{axis}_columns", 1) > 2:
            name = f"{name}, first component"
        if side == "b" and pair.get("lag"):
            name = f"{label(name, 20)} at lag {pair['lag']}"
        if not levels and values.ndim == 1 and len(two := np.unique(values)) == 2:
            values, levels = two.searchsorted(values), [f"{value:g}" for value in two]
        return cls(name, values, levels)


def draw(shown: list[dict[str, Any]], colour: str) -> Any:
    """A figure of the pairs that `ScreenResult.examples` gives."""
    sides = [_sides(pair) for pair in shown]
    names = [
        name for _, y in sides if len(y.levels or ()) <= _MOST_LEVELS for name in y.levels or ()
    ]
    left = max(0.85, 0.5 + 0.062 * min(max(map(len, names), default=0), 28))
    size, across = ((2.25, 1.8), 3) if left < 1.2 else ((2.6, 1.8), 2)
    figure, axes = panels(len(shown), size, across, (left, 0.65, 0.15, 0.45))
    for ax, pair, (x, y) in zip(axes, shown, sides, strict=True):
        ax.set_xlabel(label(x.name, 38), fontsize=8)
        ax.set_ylabel(label(y.name, 32), fontsize=8)
        note = _form(x, y)(ax, x, y, colour) if len(x.values) else ""
        rho = pair["spearman"]
        rho = f",  ρ {rho:.2f}" if rho is not None and np.isfinite(rho) else ""
        facts = f"HSIC {pair['normalized']:.2f}{rho},  p {pvalue_text(pair['log10_pvalue'])}"
        ax.set_title(f"{label(note, 40)}\n{facts}" if note else facts, y=1.02, fontsize=8.5)
    return figure


def _sides(pair: dict[str, Any]) -> list[_Variable]:
    """The variables across and up, on the rows that have both. Names have more room going up."""
    rows = ~np.isnan(np.column_stack([pair["x"], pair["y"]])).any(axis=1)
    both = [_Variable.of(pair, side, axis, rows) for side, axis in (("a", "x"), ("b", "y"))]
    return sorted(both, key=lambda v: (-v.values.ndim, len(v.levels or ())))


def _form(x: _Variable, y: _Variable) -> Any:
    if x.values.ndim == 2:
        return _in_space
    if not y.levels or len(y.levels) > _MOST_LEVELS:
        return _scatter
    return _shares if x.levels else _rates if len(y.levels) == 2 else _distributions


def _scatter(ax: Any, x: _Variable, y: _Variable, colour: str) -> str:
    near = _scale(ax, "x", x.values) & _scale(ax, "y", y.values)
    points(ax, _spread(x.values, 0)[near], _spread(y.values, 1)[near], color=colour)
    if y.levels:
        ax.set_yticks([])
    if not near.all():
        far = f"{(~near).sum()} far outside"
        ax.annotate(far, (1, 0.01), xycoords="axes fraction", ha="right", color=GREY, size=7)
    return ""


def _rates(ax: Any, x: _Variable, y: _Variable, colour: str) -> str:
    """The share of the second class in quantile bins of a number, with Wilson's intervals."""
    assert y.levels
    count = int(np.clip(len(x.values) // _BIN_ROWS, 2, _BINS))
    edges = np.unique(np.quantile(x.values, np.arange(1, count) / count, method="lower"))
    bins = np.unique(edges.searchsorted(x.values), return_inverse=True)[1]
    n, centres = np.bincount(bins), [np.median(x.values[bins == k]) for k in range(bins.max() + 1)]
    share = np.bincount(bins, y.values) / n
    middle, half = (n * share + 2) / (n + 4), 2 * np.sqrt(n * share * (1 - share) + 1) / (n + 4)
    ax.vlines(centres, middle - half, middle + half, color=colour, alpha=0.35, linewidth=2)
    ax.plot(centres, share, "o-", color=colour, markersize=4, linewidth=1)
    _scale(ax, "x", np.array(centres))
    ax.set_ylabel(f"share with {label(y.name, 14)} = {label(y.levels[1], 12)}", fontsize=8)
    ax.set_ylim(-0.04, 1.04 * (middle + half).max())
    named = [
        f"{label(y.name, 16)} = {level}" if level[:1].isdigit() else level for level in y.levels
    ]
    return marker(x.values, y.values, named)


def _distributions(ax: Any, x: _Variable, y: _Variable, colour: str) -> str:
    """A box for each class, over its rows."""
    assert y.levels
    near = _scale(ax, "x", x.values)
    points(ax, _spread(x.values, 0)[near], _spread(y.values, 1)[near], color=colour, alpha=0.25)
    for code in np.unique(y.values):
        low, median, high = np.quantile(x.values[y.values == code], [0.25, 0.5, 0.75])
        ax.plot([low, high], [code] * 2, color=INK, linewidth=1.5)
        ax.plot(median, code, "o", color=INK, markersize=4)
    name_ticks(ax.yaxis, y.levels, 28, fontsize=7)
    return marker(x.values, y.values, y.levels)


def _shares(ax: Any, x: _Variable, y: _Variable, colour: str) -> str:
    """For each class that goes up, how it is shared among the classes that go across."""
    assert x.levels and y.levels
    counts = np.zeros((len(y.levels), len(x.levels)))
    np.add.at(counts, (y.values.astype(int), x.values.astype(int)), 1)
    shares = counts / counts.sum(axis=1, keepdims=True).clip(1)
    colours = LinearSegmentedColormap.from_list("", ["white", colour])
    ax.imshow(shares, colours, vmin=0, vmax=1, aspect="auto", origin="lower", interpolation="none")
    for (i, j), share in np.ndenumerate(shares) if shares.size <= 36 else ():
        ink = "white" if share > 0.6 else INK
        ax.text(j, i, f"{share:.0%}", ha="center", va="center", size=7, color=ink)
    name_ticks(ax.xaxis, x.levels, max(3, 34 // len(x.levels)), fontsize=7)
    name_ticks(ax.yaxis, y.levels, 28, fontsize=7)
    return "each row adds up to 100%"


def _in_space(ax: Any, x: _Variable, y: _Variable, colour: str) -> str:
    """A set of two columns as a plane, coloured by the other variable."""
    values = y.values if y.values.ndim == 1 else y.values[:, 0]
    low, high = np.quantile(values, [0.02, 0.98]) if not y.levels else (0, len(y.levels) - 1)
    style = {"cmap": "viridis", "vmin": low, "vmax": high if high > low else None, "alpha": 1}
    points(ax, *x.values.T, c=values, s=min(22, 26_000 / len(values)), marker="s", **style)
    ax.set_ylabel("")
    return f"{y.name}, from dark to bright"


def _spread(values: Any, seed: int) -> Any:
    """Whole numbers with a little noise, so that equal rows do not hide each other."""
    few = len(np.unique(values)) < min(30, len(values) / 4) and (values % 1 == 0).all()
    return values + few * np.random.default_rng(seed).uniform(-0.28, 0.28, len(values))


def _scale(ax: Any, side: str, values: Any) -> Any:
    """Choose one axis's scale, and return which of the values to draw."""
    if _spans_decades(values):
        ax.set(**{f"{side}scale": "log"})
        getattr(ax, f"{side}axis").minorticks_off()
    elif len(values) >= 200:  # a few outliers would squeeze the other dots together
        low, high = np.quantile(values, [0.01, 0.99])
        return (low == high) | (np.abs(values - (low + high) / 2) <= 1.5 * (high - low))
    return np.ones(len(values), bool)


def _spans_decades(values: Any) -> bool:
    """Whether a linear axis would squeeze most of the dots into a corner."""
    if not len(values) or values.min() <= 0:
        return False
    return bool(values.max() > 100 * values.min() and values.max() > 15 * np.median(values))
