"""Which values meet a condition of the `where` option."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from scalehsic.arrays import Mask
from scalehsic.data.conditions import Condition
from scalehsic.data.labels import ISO_DATE
from scalehsic.errors import InputError

_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_ZONE = re.compile(r":\d\d(\.\d+)?(Z|[-+]\d\d:?\d\d)$")


def meets(cells: Any, condition: Condition) -> Mask:
    """Whether each cell of an Arrow array meets the condition. A missing one never does.

    A date stands for its whole day, month or year, so "to 2030-01" takes in all of January.
    """
    import pyarrow as pa

    kind = cells.type
    try:
        if pa.types.is_dictionary(kind):
            found = np.append(meets(cells.dictionary, condition), False)
            return np.asarray(found[cells.indices.cast(pa.int64()).fill_null(-1).to_numpy()])
        if pa.types.is_timestamp(kind):
            return _times(cells, condition)
        return (_texts if pa.types.is_string(kind) else _numbers)(cells, condition)
    except (ValueError, OverflowError, pa.ArrowException):
        sample = cells.drop_null()[:1].to_pylist()
        dated = any(
            re.search(r"\d[-/.]\d+[-/.]\d", str(text)) for text in (*sample, *condition.given)
        )
        raise InputError(
            f"where {condition} does not fit the values of {condition.name!r}"
            f"{f', such as {sample[0]}' if sample else ''}.{' Write dates as 2001-12-31.' * dated}"
        ) from None


def covers(ends: Any, condition: Condition) -> bool | None:
    """True if all values between two `ends` meet the condition, False if none, else None."""
    import pyarrow as pa

    if ends[0] == ends[1]:
        return bool(meets(ends, condition)[0])
    # Text may be compared as numbers, and a local clock goes back in autumn.
    text, zoned = pa.types.is_string(ends.type), getattr(ends.type, "tz", None)
    if (text and not ISO_DATE.match(ends[0].as_py())) or (
        zoned and "T" in "".join(condition.given)
    ):
        return None
    for low, high in condition.ranges:
        late, early = (
            meets(ends, Condition(condition.name, (), *e)) for e in ((low,), (None, high))
        )
        if late[1] and early[0]:
            return bool(late[0] and early[1]) or None
    return False


def _numbers(cells: Any, condition: Condition) -> Mask:
    values = cells.fill_null(False if cells.type == "bool" else 0).to_numpy(False)
    if values.dtype.kind not in "iufb":
        raise ValueError

    def number(text: str) -> Any:
        text = {"true": "1", "false": "0"}.get(text.lower(), text)
        if re.fullmatch(r"\d{4}-\d\d-\d\d", text) and (values.size == 0 or values.max() > 10**7):
            text = text.replace("-", "")  # dates that are stored as 20011231
        whole = values.dtype.kind in "iu" and re.fullmatch(r"[-+]?\d+", text)
        return int(text) if whole else np.result_type(values, np.float32).type(text)

    found = np.isin(values, list(map(number, condition.values))) | (not condition.values)
    if condition.low is not None:
        found &= values >= number(condition.low)
    if condition.high is not None:
        found &= values <= number(condition.high)
    return np.asarray(found & cells.is_valid().to_numpy(False))


def _times(cells: Any, condition: Condition) -> Mask:
    """Times with a zone are compared by their local clock."""
    import pandas as pd

    zone = cells.type.tz
    times = cells.to_pandas().dt.tz_localize(None).to_numpy()

    def period(text: str) -> Any:
        if _ZONE.search(text):
            return pd.Timestamp(text).tz_convert(zone).tz_localize(None).to_datetime64()
        if not re.match(r"\d{4}($|-)", text):
            raise ValueError
        return np.datetime64(text)

    found = np.zeros(len(times), bool)
    for low, high in condition.ranges:
        after = ~np.isnat(times) if low is None else times >= period(low)
        found |= after if high is None else after & (times < period(high) + 1)
    return found


def _texts(cells: Any, condition: Condition) -> Mask:
    import pyarrow as pa
    import pyarrow.compute as pc

    first = cells.drop_null()[:1].to_pylist()
    dated = bool(first and ISO_DATE.match(first[0]))  # in any calendar, so they stay text
    if not dated and condition.values:
        return np.asarray(pc.is_in(cells, pa.array(condition.values)).to_numpy(False))
    if dated:
        if not all(ISO_DATE.fullmatch(t) or re.fullmatch(r"\d{4}", t) for t in condition.given):
            raise ValueError
        cells = pc.replace_substring(cells, " ", "T", max_replacements=1)
    elif all(re.match(_NUMBER, text) for text in condition.given):
        return _numbers(pc.if_else(pc.equal(cells, ""), None, cells).cast(pa.float64()), condition)
    elif first and any(map(ISO_DATE.match, condition.given)):  # 01/02/2024 has no order as text
        raise ValueError
    found = np.zeros(len(cells), bool)
    for low, high in condition.ranges:
        inside = pc.greater_equal(cells, _as_label(low) if dated and low else low or "")
        if high is not None:
            start = pc.utf8_slice_codeunits(cells, 0, len(high)) if dated else cells
            inside = pc.and_(inside, pc.less_equal(start, high))
        found |= inside.fill_null(False).to_numpy(False)
    return found


def _as_label(time: str) -> str:
    """The time as a label spells it, which leaves out the clock at the start of a day."""
    return re.sub(r"T00:00(:00)?$", "", time)
