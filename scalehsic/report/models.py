"""The figures of estimates, tests and fitted models."""

from collections.abc import Iterator
from itertools import combinations, islice
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.lines import Line2D

from scalehsic.report import maps
from scalehsic.report.canvas import (
    BLUE,
    GREY,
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

_SHOWN = 30  # features in a bar chart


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
        ax.annotate(f"{observed}\nbeyond this axis", (edge, 0.65), ha="right", **text)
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


def canonical(result: Any) -> Iterator[Plot]:
    training, heldout = result.training_correlations, result.heldout_correlations
    components = np.arange(1, len(training) + 1)
    figure, (ax,) = panels(1, (min(7.0, 2.2 + 0.5 * len(training)), 2.0))
    ax.bar(components - 0.19, training, 0.36, color=GREY, label="rows that were fitted")
    if heldout is not None:
        ax.bar(components + 0.19, heldout, 0.36, color=BLUE, label="held-out rows")
    ax.set(xlabel="component", ylabel="correlation", xticks=components[:: 1 + len(training) // 20])
    ax.set_ylim(top=1)
    legend_above(ax)
    caption = "Believe the held-out correlations: a fit can correlate even noise on its own rows."
    yield Plot("correlations", "Canonical correlations", caption, figure)

    names = [label(name.rstrip("/").rpartition("/")[2]) for name in result.names]
    views = combinations(range(len(result.sample)), 2)
    shown = list(islice(((k, *pair) for pair in views for k in range(min(3, len(training)))), 9))
    figure, axes = panels(len(shown), (2.25, 2.0))
    sample = result._heldout_sample or result.sample
    for ax, (k, a, b) in zip(axes, shown, strict=True):
        points(ax, sample[a][:, k], sample[b][:, k], color=BLUE)
        ax.set(xlabel=names[a], ylabel=names[b])
        ax.set_title(f"component {k + 1}")
    caption = "Each dot is a row, scored in two views by a fit that had not seen it."
    if sample is result.sample:
        caption = (
            "Each dot is a fitted row, placed by its scores in two views. New rows agree less."
        )
    yield Plot("variates", "Canonical variates", caption, figure)
    fields = {k + 1: field for k, field in enumerate(result.patterns) if field is not None}
    for view, field in fields.items():
        figure, _ = maps.draw(
            field["correlation"][:3], maps.Colours("correlation", "RdBu_r", -1, 1)
        )
        caption = "The correlation of each cell with the scores of its own view."
        yield Plot(f"patterns{view}", f"The patterns of {names[view - 1]}", caption, figure)
    table = result.associations
    if len(table := table[~table["view"].isin(fields) & (table["view"] <= 3)]):
        yield _associations(table[table["component"] <= 3], names)


def _associations(table: Any, names: list[str]) -> Plot:
    groups = list(table.groupby(["component", "view"]))
    figure, axes = panels(
        len(groups),
        (1.7, 1.3),
        max(table["view"].nunique(), 3 * (table["view"].nunique() == 1)),
        (1.45, 0.35, 0.15, 0.3),
    )
    for ax, ((component, view), group) in zip(axes, groups, strict=True):
        best = group.head(8)
        ax.barh(range(len(best)), best["association"], color=GREY)
        ax.barh(range(len(best)), best["heldout"], 0.45, color=BLUE)
        name_ticks(ax.yaxis, best["column"], 20)
        ax.set(xlim=(0, 1), ylim=(7.6, -0.6), xticks=[0, 0.5, 1])
        ax.set_title(f"component {component}, {names[view - 1]}", loc="right")
    caption = (
        "Grey: the columns that each view's scores depend on most, in any shape, from 0 to 1. That "
        "is as high on noise. Blue is the part of it that holds on rows left out of the fit."
    )
    return Plot("associations", "What the components follow", caption, figure)


def witnesses(result: Any) -> Iterator[Plot]:
    figure, (left, right) = panels(2, (2.8, 2.2))
    points(left, *(np.ravel(values) for values in result.sample), color=BLUE)
    left.set(xlabel="f(x)", ylabel="g(y)")
    spectrum = result.spectrum[:10]
    right.bar(np.arange(1, len(spectrum) + 1), spectrum, color=BLUE)
    right.set(xlabel="pair of functions", ylabel="covariance", xticks=range(1, len(spectrum) + 1))
    caption = (
        "Left: the two smooth functions that covary most, a dot for each row. "
        "Right: their covariance, which is COCO, and that of the next pairs."
    )
    yield Plot("witnesses", "The witness functions", caption, figure)


def selection(result: Any) -> Iterator[Plot]:
    names, scores = list(result.selected)[:_SHOWN], np.asarray(result.scores)[:_SHOWN]
    if not names:
        return
    left = 0.3 + 0.075 * min(30, max(len(str(name)) for name in names))
    figure, (ax,) = panels(1, (4.5, 0.2 * len(names) + 0.2), margins=(left, 0.55, 1.6, 0.1))
    sure = np.ones(len(names)) if result.qvalues is None else result.qvalues[:_SHOWN] <= 0.05
    bars = ax.barh(range(len(names)), scores, color=[BLUE if each else GREY for each in sure])
    if result.marks:
        ax.bar_label(bars, [label(mark, 28) for mark in result.marks[:_SHOWN]], padding=3, size=7.5)
    name_ticks(ax.yaxis, names, 30)
    ax.set(xlabel="score", ylim=(len(names) - 0.4, -0.6))
    caption = (
        "The best is at the top. A grey one, taken alone, is no better than chance would give."
    )
    yield Plot("selected", "The selected features", caption, figure)

    path = result.path
    if path is None or len(path) < 2:
        return
    figure, (ax,) = panels(1, (5.0, 2.6), margins=(0.75, 0.55, 2.3, 0.2))
    named = [name for name in names if name in path][:10] or list(path.columns[:10])
    others = path.drop(columns=named).iloc[:, :100]
    ax.plot(path.index, others.to_numpy(), color=GREY, linewidth=0.6)
    lines = ax.plot(path.index, path[named].to_numpy(), marker="." if len(path) < 30 else "")
    penalised = path.index.dtype.kind == "f"
    if path.index[0] > path.index[-1]:
        ax.invert_xaxis()
    ax.set(xlabel=path.index.name, ylabel="weight" if penalised else "HSIC")
    if penalised:
        ax.legend(lines, map(label, named), loc="upper left", bbox_to_anchor=(1, 1), fontsize=8)
    caption = (
        "Features enter as the penalty falls. Those that enter early and stay large matter most."
        if penalised
        else "Normalized HSIC between the target and the features chosen, at each size of the set."
    )
    yield Plot("path", "The selection path", caption, figure)


def embedding(result: Any) -> Iterator[Plot]:
    sample, sources = result.sample, result.kind == "kernel_ica"
    place, colour, levels = sample["points"], sample["colour"], sample["levels"]
    word = "source" if sources else "component"
    pairs = list(islice(combinations(range(min(4, place.shape[1])), 2), 6 if sources else 1))
    size, right = ((2.25, 2.25), 0.2) if sources else ((4.6, 3.8), 2.4)
    figure, axes = panels(max(1, len(pairs)), size, margins=(0.75, 0.55, right, 0.2))
    for ax, (a, b) in zip(axes, pairs or [(0, 0)], strict=True):
        x, y = place[:, a], np.arange(len(place)) if a == b else place[:, b]
        ax.set(xlabel=f"{word} {a + 1}", ylabel="row" if a == b else f"{word} {b + 1}")
        if colour is None:
            points(ax, x, y, color=BLUE)
        elif levels is None:
            colours = colormaps["viridis"].with_extremes(bad=GREY)
            dots = points(ax, x, y, c=colour, cmap=colours, alpha=0.9, plotnonfinite=True)
            colour_bar(ax, dots, label(sample["label"]))
        else:
            _by_level(ax, x, y, colour, levels, sample["label"])
    if sources:
        caption = "Each dot is a row. Independent sources spread along the axes, with no slant."
        yield Plot("sources", "The sources", caption, figure)
    else:
        yield Plot("embedding", "The embedding", "Each dot is a row.", figure)


def _by_level(ax: Any, x: Any, y: Any, codes: Any, levels: Any, title: str) -> None:
    palette = np.array(colormaps["tab20"].colors)[np.r_[0:20:2, 1:20:2]]  # type: ignore[attr-defined]
    known = np.isfinite(codes)
    points(ax, x[~known], y[~known], color=GREY, s=8, alpha=0.35)
    points(ax, x[known], y[known], c=palette[codes[known].astype(int) % 20], alpha=0.85)
    if len(levels) <= 20:
        keys = [Line2D([], [], marker="o", linestyle="", color=c) for c in palette[: len(levels)]]
        where: Any = {"loc": "upper left", "bbox_to_anchor": (1, 1), "alignment": "left"}
        ax.legend(keys, map(label, levels), title=label(title), fontsize=8, **where)
