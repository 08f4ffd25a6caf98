"""What a file says of its samples outside its matrix, such as AnnData's obs."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from scalehsic.data.request import Request


def asked_of(
    request: Request, annotations: Sequence[str], features: Collection[str]
) -> Request | None:
    """The request as one of the annotations' table, if it is for them and not for the matrix.

    `variable` names one of them, or all as "obs". So may `columns`, unless a feature has the name.
    """
    known = {f"obs.{name}": name for name in annotations} | {name: name for name in annotations}
    variable = (request.variable or "").replace("obs/", "obs.")
    asked = [variable] if variable in known else [str(column) for column in request.columns or ()]
    by_columns = asked and not variable and all(c in known and c not in features for c in asked)
    if not (variable == "obs" or variable in known or by_columns):
        return None
    columns = tuple(known.get(column, column) for column in asked) or None
    return replace(request, columns=columns, variable=None, layer=None, transpose=False)
