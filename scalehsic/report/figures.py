"""The figures that belong to each kind of result."""

from __future__ import annotations

import html
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import matplotlib
from matplotlib.figure import Figure

from scalehsic.report import models, screens
from scalehsic.report.canvas import STYLE, Plot

if TYPE_CHECKING:
    from scalehsic.results.base import Result

_DRAW: dict[str, Callable[[Any], Iterator[Plot]]] = {
    "screen": screens.screen,
    "direct_links": screens.network,
    "hsic": models.estimate,
    "independence_test": models.null,
    "joint_test": models.null,
    "kernel_cca": models.canonical,
    "coco": models.witnesses,
    "select_features": models.selection,
    "supervised_pca": models.embedding,
    "coloured_mvu": models.embedding,
    "kernel_ica": models.embedding,
}


class Figures(dict[str, Figure]):
    """matplotlib figures by name. A notebook shows them all."""

    def __init__(self, result: Result) -> None:
        self._drawn = plots(result)
        super().__init__((plot.name, plot.figure) for plot in self._drawn)

    def _repr_html_(self) -> str:
        return "".join(
            f'<h4>{html.escape(plot.title)}</h4><img src="{plot.data_url()}">'
            f"<p>{html.escape(plot.caption)}</p>"
            for plot in self._drawn
        )


def plots(result: Result) -> list[Plot]:
    with matplotlib.rc_context(STYLE):
        return list(_DRAW[result.kind](result)) if result.kind in _DRAW else []
