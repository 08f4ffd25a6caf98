"""The figures of estimates, tests and fitted models."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from scalehsic.report.canvas import (
    BLUE,
    GREY,
    ORANGE,
    Plot,
    name_ticks,
    panels,
    pvalue_text,
)


def estimate(result: Any) -> Iterator[Plot]:
    figure, (ax,) = panels(1, (5.0, 0.9), margins=(0.9, 0.55, 0.3, 0.15))
    ax.axvline(0, color=GREY, linewidth=1)
    ax.plot([result.unbiased, result.biased], [0, 1], "o", color=BLUE)
    caption = "Independent variables have an HSIC of 0, which the biased estimate always exceeds."
    if result.rows != "series":
        ax.plot(result.confidence_interval(0.95), [0, 0], color=BLUE, linewidth=2)
        caption += " The bar is a 95% confidence interval."
    name_ticks(ax.yaxis, ["unbiased", "biased"])
    ax.set(xlabel="HSIC", ylim=(-0.6, 1.6))
    yield Plot("estimate", "The estimate", caption, figure)


def null(result: Any) -> Iterator[Plot]:
    if result.null_tail is None or np.ptp(result.null_tail[0]) <= 0:
        return
    step = 8 if result.permutations else 1  # counts need wider bins
    edges, tail = (values[::step] for values in result.null_tail)
    x, density = (edges[1:] + edges[:-1]) / 2, -np.diff(tail) / np.diff(edges)
    if result.permutations:
        x, density = np.repeat(edges, 2)[1:-1], np.repeat(density, 2)
    figure, (ax,) = panels(1, (5.4, 2.0), margins=(0.3, 0.55, 0.5, 0.2))
    ax.fill_between(x, density, color=GREY, alpha=0.6, linewidth=0)
    observed = f"observed {result.statistic:.3g}\np = {pvalue_text(result.log10_pvalue)}"
    edge = x[-1] + 1.5 * (x[-1] - x[0])
    text: Any = {"xycoords": ("data", "axes fraction"), "color": ORANGE, "va": "top"}
    if result.statistic > edge:  # drawn to scale, the null would be a hairline
        arrow = {"arrowstyle": "->", "color": ORANGE}
        ax.annotate("", (edge, 0.3), (0.75 * edge + 0.25 * x[0], 0.3), arrowprops=arrow, **text)
        ax.annotate(f"{observed}\nfar beyond this axis", (edge, 0.65), ha="right", **text)
    else:
        ax.axvline(result.statistic, color=ORANGE)
        ax.annotate(observed, (result.statistic, 1), (5, 0), textcoords="offset points", **text)
        edge = max(x[-1], result.statistic + 0.3 * (result.statistic - x[0]))
    ax.set(
        xlim=(min(x[0], result.statistic) - 0.02 * (edge - x[0]), edge), ylim=(0, None), yticks=[]
    )
    ax.set_xlabel("dHSIC" if result.kind == "joint_test" else "HSIC")
    ax.spines["left"].set_visible(False)
    caption = "Grey is what the statistic would be if the variables were independent."
    yield Plot("null", "The null and the observed value", caption, figure)
