"""A result's description as plain text and as HTML."""

import html
from collections.abc import Iterable
from itertools import groupby
from typing import Any

from scalehsic.engine.progress import printable


def _number(value: float) -> str:
    return f"{value:.4g}"


def _runs(parts: Iterable[Any]) -> Iterable[tuple[type, list[Any]]]:
    return ((kind, list(run)) for kind, run in groupby(parts, type))


def _labelled(table: Any) -> bool:
    return bool(table.index.name or table.index.dtype.kind not in "iu")


def as_text(parts: Iterable[Any]) -> str:
    blocks = []
    for kind, run in _runs(parts):
        if kind is tuple:
            width = max(len(label) for label, _ in run)
            blocks.append("\n".join(f"  {label:<{width}}  {value}" for label, value in run))
        elif kind is str:
            blocks.append("\n".join(run))
        else:
            tables = [table for table in run if len(table)]
            blocks += [t.to_string(index=_labelled(t), float_format=_number) for t in tables]
    return printable("\n\n".join(blocks))


def as_html(parts: Iterable[Any]) -> str:
    blocks = []
    for kind, run in _runs(parts):
        if kind is tuple:
            row = '<tr><th style="text-align:left">{}</th><td style="text-align:left">{}</td></tr>'
            rows = "".join(row.format(html.escape(a), html.escape(str(b))) for a, b in run)
            blocks.append(f"<table>{rows}</table>")
        elif kind is str:
            blocks += [f"<p>{html.escape(sentence)}</p>" for sentence in run]
        else:
            tables = [table for table in run if len(table)]
            blocks += [t.to_html(index=_labelled(t), float_format=_number) for t in tables]
    return "\n".join(blocks)
