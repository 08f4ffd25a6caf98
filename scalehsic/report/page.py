"""A result, or a workflow's results, as one HTML page that needs nothing else."""

from __future__ import annotations

import base64
import hashlib
import math
from collections.abc import Mapping
from importlib import resources
from itertools import groupby
from typing import TYPE_CHECKING, Any

import jinja2
from upath import UPath

from scalehsic.files import write_whole
from scalehsic.report.figures import plots
from scalehsic.report.seal import sealed

if TYPE_CHECKING:
    from scalehsic.results.base import Result

LIMIT = 4_500_000  # bytes for all the sections together, so that a page stays under 5 MB
LISTED = 5000  # discoveries in a page's table

_TITLES = {"screen": "Dependence screen", "hsic": "HSIC", "kernel_cca": "Kernel CCA"}
_TITLES |= {"coco": "COCO", "kernel_ica": "Kernel ICA", "coloured_mvu": "Coloured MVU"}
_TITLES |= {"supervised_pca": "Supervised PCA", "select_features": "Feature selection"}
# The columns of a screen's table, with their headings. The page's script formats each by its name.
_PAIR_COLUMNS = {"a": "a", "b": "b", "lag": "lag", "normalized": "HSIC", "spearman": "Spearman ρ"}
_PAIR_COLUMNS |= {"log10_pvalue": "p", "qvalue": "q", "n": "rows", "kind": "kind"}
_ROWS = 25  # of any other table
_TEXT = 2000  # characters of a sentence; a cell has a tenth as many


def write_page(
    results: Result | Mapping[str, Result | None],
    path: UPath | str,
    title: str | None = None,
    steps: Mapping[str, Mapping[str, Any]] | None = None,
) -> None:
    """Write the page for one result, or for results by step name.

    `steps` gives each step's `status`, and perhaps its `task`, `seconds` and `error`.
    """
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("scalehsic.report", "assets"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    template = environment.get_template("section.html")
    if isinstance(results, Mapping):
        named, title = dict(results), title or "Workflow"
        steps = {name: (steps or {}).get(name, {}) for name in {**(steps or {}), **named}}
    else:
        plain = results.kind.replace("_", " ").capitalize()
        named, title = {"": results}, title or _TITLES.get(results.kind, plain)
    shown = [(name, result) for name, result in named.items() if result is not None]
    sections, room = {}, LIMIT
    for number, (name, result) in enumerate(shown):
        share = room // (len(shown) - number)
        sections[name] = _section(template, result, share)
        room -= len(sections[name].encode())

    style, script = (
        (resources.files("scalehsic.report") / "assets" / name).read_text("utf-8")
        for name in ("page.css", "page.js")
    )
    page = environment.get_template("page.html").render(
        title=title,
        steps=steps,
        sections=sections,
        style=style,
        script=script,
        digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    write_whole(UPath(path), sealed(page.encode(errors="replace")))


def _section(template: jinja2.Template, result: Any, room: int) -> str:
    """A result's part of the page. To fit, it lists fewer pairs, and then drops figures."""
    parts, screen = [*result.describe(), *result.remarks], result.kind == "screen"
    if screen:  # its tables, and the sentences that lead to them, give way to the searchable one
        tables = [k for k, part in enumerate(parts) if hasattr(part, "columns")]
        parts = [part for k, part in enumerate(parts) if k not in tables and k + 1 not in tables]
    blocks = [_block(kind, list(run)) for kind, run in groupby(parts, type)]
    images = [vars(plot) | {"url": plot.data_url()} for plot in plots(result)]
    columns, rows = _pairs(result) if screen else ({}, [])
    left_out = _left_out(result.features) if screen else []
    dropped = 0
    while True:
        text = template.render(
            blocks=blocks,
            images=images,
            columns=columns,
            rows=rows,
            discoveries=result.discoveries if screen else 0,
            left_out=left_out,
            dropped=dropped,
        )
        if len(text.encode(errors="replace")) <= room or not (images or len(rows) > 10):
            return text
        if len(rows) > (200 if images else 10):
            rows = rows[: len(rows) // 2]
        else:
            images.remove(max(images, key=lambda image: len(image["url"])))
            dropped += 1


def _block(kind: type, run: list[Any]) -> dict[str, Any]:
    if kind is str:
        return {"sentences": [_short(sentence, _TEXT) for sentence in run]}
    if kind is tuple:
        return {"facts": [(label, _short(value, _TEXT)) for label, value in run]}
    return {"tables": [_table(frame) for frame in run if len(frame)]}


def _table(frame: Any) -> dict[str, Any]:
    if frame.index.name or frame.index.dtype.kind not in "iu":
        frame = frame.reset_index(names=frame.index.name or "", allow_duplicates=True)
    frame = frame.iloc[:_ROWS, :_ROWS]
    return {
        "columns": [(_short(name), dtype.kind in "iuf") for name, dtype in frame.dtypes.items()],
        "rows": [list(map(_short, row)) for row in frame.itertuples(index=False)],
    }


def _short(value: object, limit: int = _TEXT // 10) -> str:
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:.4g}"
    return str(value) if len(str(value)) <= limit else f"{str(value)[: limit - 1]}…"


def _pairs(result: Any) -> tuple[dict[str, str], list[list[Any]]]:
    """The table's columns, and its rows. Each row ends with whether correlation misses the pair."""
    pairs = result.top_pairs(LISTED)
    columns = {name: heading for name, heading in _PAIR_COLUMNS.items() if name in pairs}

    def cell(value: Any) -> Any:
        if isinstance(value, str):
            return _short(value)
        return float(f"{value:.7g}") if math.isfinite(value) else None

    rows = pairs[list(columns)].assign(missed=result.is_missed(pairs)).itertuples(index=False)
    return columns, [list(map(cell, row)) for row in rows]


def _left_out(features: Any) -> list[tuple[str, int, list[str]]]:
    reasons = features["left_out"]
    return [
        (reason, len(names), [_short(name) for name in names[:100]])
        for reason in reasons.unique()
        if reason and len(names := features.index[reasons == reason])
    ]
