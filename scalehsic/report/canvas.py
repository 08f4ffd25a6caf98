"""The look that all figures share. They are laid out by hand: a layout engine triples the time."""

import base64
import io
import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

BLUE, ORANGE, GREY, INK = "#2563a8", "#d95f02", "#9aa3ad", "#1f2933"
PALETTE = (BLUE, "#1b9e77", "#c0398f", "#e6ab02", "#7570b3", "#17becf", "#8c564b", "#66a61e")

STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.labelcolor": INK,
    "axes.formatter.limits": (-3, 6),
    "text.color": INK,
    "xtick.color": GREY,
    "ytick.color": GREY,
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
    "xtick.labelsize": 8,
    "ytick.labelsize": 8,
    "legend.frameon": False,
}
# Text stays text, so that the browser's fonts draw names in any script.
_SVG: Any = {"svg.fonttype": "none", "svg.hashsalt": "scalehsic"}


@dataclass(frozen=True)
class Plot:
    name: str
    title: str
    caption: str  # how to read it
    figure: Figure

    def data_url(self) -> str:
        image = io.BytesIO()
        with matplotlib.rc_context(_SVG), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            self.figure.savefig(image, format="svg", dpi=140, metadata={"Date": None})
        return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()


def label(text: object, limit: int = 30) -> str:
    """A user's text for matplotlib: short, on one line, and never read as a formula."""
    shown = "".join(c if c.isprintable() else " " for c in str(text))
    if len(shown) > limit:
        shown = f"{shown[: limit - limit // 3 - 1]}…{shown[-(limit // 3) :]}"
    return shown.replace("$", r"\$")


def panels(
    count: int,
    size: tuple[float, float],
    across: int = 3,
    margins: tuple[float, float, float, float] = (0.75, 0.55, 0.2, 0.3),
) -> tuple[Figure, list[Any]]:
    """A figure of `count` axes. Each has `size`, inside left, bottom, right and top margins."""
    across = min(across, count)
    left, bottom, right, top = margins
    cell = (left + size[0] + right, bottom + size[1] + top)
    width, height = cell[0] * across, cell[1] * math.ceil(count / across)
    figure, axes = Figure(figsize=(width, height)), []
    for k in range(count):
        x, y = cell[0] * (k % across) + left, height - cell[1] * (k // across + 1) + bottom
        axes.append(figure.add_axes((x / width, y / height, size[0] / width, size[1] / height)))
        for axis in (axes[-1].xaxis, axes[-1].yaxis):
            bins = max(5, int(1.7 * size[axis is axes[-1].yaxis]))
            axis.set_major_locator(MaxNLocator(bins, steps=[1, 2, 5, 10]))
    return figure, axes


def colour_bar(axes: Any, image: Any, text: str) -> None:
    width = axes.get_position().width * axes.figure.get_figwidth()
    bar = axes.figure.colorbar(image, cax=axes.inset_axes((1 + 0.12 / width, 0, 0.12 / width, 1)))
    bar.set_label(text)
    bar.outline.set_visible(False)


def legend_above(axes: Any) -> None:
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, fontsize=8, borderaxespad=0)


def points(axes: Any, x: Any, y: Any, **style: Any) -> Any:
    """A scatter plot whose dots shrink as they multiply, drawn as one picture to stay small."""
    count = max(1, len(x))
    style = {
        "s": np.clip(300 / count**0.6, 4, 22),
        "alpha": np.clip(4 / count**0.3, 0.4, 0.9),
    } | style
    return axes.scatter(x, y, linewidths=0, rasterized=True, **style)


def name_ticks(axis: Any, names: Sequence[object], limit: int = 24, **style: Any) -> None:
    axis.set_ticks(range(len(names)), [label(name, limit) for name in names], **style)
