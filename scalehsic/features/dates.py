"""Row labels that are dates on a regular step, as whole numbers of steps."""

from collections.abc import Sequence

import numpy as np

from scalehsic.arrays import Floats, Indices
from scalehsic.data.labels import ISO_DATE, as_text, is_time_name
from scalehsic.data.source import Source

_SPELLED_ROWS = 2**21  # longer labels are not read as text, which would take minutes
_JITTER = 0.12  # of a step, since months have 28 to 31 days
_STEPS_A_ROW = 4  # a record with longer gaps than this on average is taken row by row


def time_steps(sources: Sequence[Source], repeats: bool = False) -> Indices | None:
    """Each row's time step from 0, if the rows have dates that are mostly one step apart.

    The dates must be distinct, unless `repeats` are allowed. Others, such as birthdays, are no
    time axis.
    """
    if (dated := _first_moments(sources)) is None:
        return None
    moments, places = np.unique(dated, return_inverse=True)
    if len(moments) < 3 or (len(moments) < len(dated) and not repeats):
        return None
    gaps = np.diff(moments)
    single = gaps < (1 + 2 * _JITTER) * gaps.min()
    steps = gaps / gaps[single].mean()
    whole = np.rint(steps)
    if single.mean() < 0.5 or (np.abs(steps - whole) > _JITTER * whole).any():
        return None
    if whole.sum() > _STEPS_A_ROW * len(moments):
        whole = np.minimum(whole, _STEPS_A_ROW)
    return np.asarray(np.r_[0, np.cumsum(whole)].astype(np.int64)[places])


def repeat(sources: Sequence[Source]) -> bool:
    """Whether the rows have dates, and some have the same."""
    dated = _first_moments(sources)
    return dated is not None and len(np.unique(dated)) < len(dated)


def _first_moments(sources: Sequence[Source]) -> Floats | None:
    found = next((found for s in sources if (found := _moments(s)) is not None), None)
    return None if found is None or np.isnan(found).any() else found


def _moments(source: Source) -> Floats | None:
    """The row labels on a numeric scale, if they are dates or times."""
    labels = source.labels
    if labels is None:
        return None
    if isinstance(labels.key, np.ndarray) and labels.key.dtype.kind == "M":
        return np.asarray((labels.key - labels.key[0]) / np.timedelta64(1, "s"))
    if source.shape[0] > _SPELLED_ROWS or not source.shape[0]:
        return None
    named = labels.timed or is_time_name(labels.name)
    if isinstance(labels.key, np.ndarray) and not (
        named or ISO_DATE.match(as_text(labels.key[:1])[0])
    ):
        return None
    texts = labels.load()
    if all(ISO_DATE.fullmatch(text) for text in texts):
        try:
            return np.array(texts, "datetime64[ms]").astype(np.float64)
        except ValueError:  # only a calendar of 360 days has a 30th of February
            days = [(int(t[:4]) * 12 + int(t[5:7])) * 30 + int(t[8:10]) for t in texts]
            hours = np.array(["1970-01-01" + text[10:] for text in texts], "datetime64[s]")
            return np.asarray(np.multiply(days, 86_400.0) + hours.astype(np.float64))
    try:
        return texts.astype(np.float64) if named else None
    except ValueError:
        return None
