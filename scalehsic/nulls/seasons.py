"""The trend and the seasons of a table's series, as functions of time to regress on.

Trends and seasons line up in series that have nothing to do with each other. They are found once,
from all the series together, so that a season too weak to show in one is still taken out.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.polynomial.legendre import legvander

from scalehsic.arrays import Floats, Indices, Singles, cut, singles

_ROWS_A_DEGREE, _DEGREE = 25, 10  # of the trend's polynomial
_SEASONS = 3  # such as a day, a week and a year
# Harmonics that a season always has, which is all of them in monthly data, and the most it has.
_HARMONICS, _MOST_HARMONICS = 6, 48
_DRIFTING = 100  # from this many rows, a season may grow or shift with time
_ROWS_A_TERM = 3.5  # so that 54 months can give up their 12 monthly means and a trend
_NEIGHBOURS = 8  # frequencies on each side that a spectral line is compared with
_POOLED = 8  # related columns say less than their number, so no more than this many are counted
_LEVEL = 0.01  # the chance of finding a season where there is none


@dataclass(frozen=True)
class Season:
    period: float  # in time steps
    harmonics: int


@dataclass(frozen=True)
class Calendar:
    """A polynomial trend and some seasons over `span` time steps, of which `rows` have data."""

    span: int
    rows: int
    seasons: tuple[Season, ...] = ()
    degree: int = _DEGREE  # the most that the trend may have

    def terms(self, times: Indices) -> Floats:
        """The regressors at some times, as terms × times, without the constant."""
        along = 2 * times / max(self.span - 1, 1) - 1
        terms = list(
            legvander(along, int(np.clip(self.rows // _ROWS_A_DEGREE, 1, self.degree))).T[1:]
        )
        for season in self.seasons:
            turn = wave = np.exp(2j * math.pi / season.period * times)
            if self.rows >= _DRIFTING:
                terms += [along * turn.real, along * turn.imag]
            for harmonic in range(1, season.harmonics + 1):
                terms += [wave.real] if 2 * harmonic == season.period else [wave.real, wave.imag]
                wave = wave * turn
        return np.array(terms)


def find_seasons(series: Singles, times: Indices) -> tuple[Season, ...]:
    """The seasons of bounded, centred series (variables × rows, 0 where missing) at `times`.

    Seasons are sought in their levels and then, if those have none, in their spreads.
    """
    series = series.copy()
    for values in (series[v] for v in np.flatnonzero(~series.all(axis=1))):
        values[:] = np.interp(times, times[values != 0], values[values != 0])
    # A trend of high degree would swallow a season of which there are only a few cycles.
    calendar = Calendar(int(times[-1]) + 1, len(times), degree=3)
    while len(calendar.seasons) < _SEASONS:
        rest = _residuals(series, times, calendar)
        season = _strongest(rest, times, calendar)
        if season is None and not calendar.seasons:
            season = _strongest(_residuals(np.abs(rest), times, calendar), times, calendar)
        if season is None:
            break
        calendar = replace(calendar, seasons=(*calendar.seasons, season))
    return calendar.seasons


def _residuals(series: Singles, times: Indices, calendar: Calendar) -> Singles:
    blocks, gram, products = cut(len(times), 2**14), np.zeros(()), np.zeros(())

    def terms(rows: slice) -> Floats:
        return np.vstack([np.ones(rows.stop - rows.start), calendar.terms(times[rows])])

    for rows in blocks:
        part = terms(rows)
        gram, products = gram + part @ part.T, products + series[:, rows] @ part.T
    slopes = products @ np.linalg.pinv(gram, 1e-10, hermitian=True)
    return np.hstack([singles(series[:, rows] - slopes @ terms(rows)) for rows in blocks])


def _strongest(series: Singles, times: Indices, calendar: Calendar) -> Season | None:
    """The clearest spectral line, if there is one and the rows can afford to take it out."""
    from scipy.fft import rfft

    room = int(calendar.rows / _ROWS_A_TERM - len(calendar.terms(times[:1])) + 1) // 2
    # Taking out each series' first lag flattens its spectrum, so that a line stands out of it.
    whitened = series.copy()
    if calendar.span > len(times):  # straight lines across the gaps keep the spectrum's shape
        whitened = singles([np.interp(np.arange(calendar.span), times, row) for row in series])
    squares = np.vecdot(whitened, whitened) + 1e-30
    first_lag = np.vecdot(whitened[:, 1:], whitened[:, :-1]) / squares
    whitened[:, 1:] -= first_lag[:, None] * whitened[:, :-1]
    whitened[:, 0] *= np.sqrt(np.maximum(1 - first_lag**2, 0))
    if room < 1 or calendar.span < 3 * _NEIGHBOURS:
        return None
    # Frequencies go in half steps, as a line between two whole ones would lose half its height.
    power = np.abs(rfft(whitened, 2 * calendar.span)) ** 2
    background, neighbours = _background(power)
    surprise = neighbours * np.log1p(power / (background * neighbours))  # −log p, by Fisher's F
    surprise[:, :5] = 0  # fewer than 2.5 cycles are the trend's to take
    evidence = _pooled(surprise)
    line = int(evidence.argmax())
    if evidence[line] < math.log(calendar.span / _LEVEL):
        return None
    weights = surprise[:, line] ** 2 / background[:, line]
    height = float(np.average(power[:, line] / background[:, line], weights=surprise[:, line] ** 2))
    period = _period(whitened, weights, line / 2, height)
    multiples = np.arange(1, min(int(period / 2 + 1e-9), _MOST_HARMONICS, room) + 1)
    seen = evidence[np.rint(2 * calendar.span / period * multiples).astype(int)] > -math.log(_LEVEL)
    return Season(period, int(multiples[seen | (multiples <= _HARMONICS)].max(initial=1)))


def _background(power: Singles) -> tuple[Floats, Floats]:
    """The mean power around each frequency, and how many independent frequencies that rests on."""
    size, totals = power.shape[1], np.cumsum(np.pad(power, ((0, 0), (1, 0))), axis=1, dtype=float)
    near = np.arange(size) + np.array([[-2 * _NEIGHBOURS - 2], [-2], [3], [2 * _NEIGHBOURS + 3]])
    a, b, c, d = near.clip(2, size)
    around = totals[:, b] - totals[:, a] + totals[:, d] - totals[:, c]
    return (around + 1e-9 * totals[:, -1:] + 1e-300) / (b - a + d - c), (b - a + d - c) / 2


def _pooled(surprise: Floats) -> Floats:
    """−log p at each frequency: of the one most surprising series, or of all by Fisher's method."""
    count, mean = min(len(surprise), _POOLED), np.maximum(surprise.mean(axis=0), 1)
    together = count * (mean - 1 - np.log(mean)) + np.log(np.maximum(count * (mean - 1), 1)) / 2
    evidence: Floats = np.maximum(surprise.max(axis=0) - math.log(len(surprise)), together)
    return evidence


def _period(series: Singles, weights: Floats, cycles: float, height: float) -> float:
    """The period near so many cycles with the most power; a whole one if that fits as well."""
    span = series.shape[1]
    for step in (0.25, 0.03, 0.002):  # Newton's method, on a parabola through three trials
        trials = cycles + step * np.array([-1, 0, 1])
        angles = np.outer(np.arange(span), 2 * math.pi * trials / span)
        waves = singles(np.hstack([np.cos(angles), np.sin(angles)]))
        low, middle, high = (weights @ np.square(series @ waves)).reshape(2, 3).sum(axis=0)
        curvature = 2 * middle - low - high
        cycles += float(np.clip(step * (high - low) / (2 * curvature), -0.4, 0.4)) * (curvature > 0)
    whole = max(round(span / cycles), 2)
    error = min(1.5 / math.sqrt(height), 0.25)  # three standard errors of the count of cycles
    return float(whole if abs(span / whole - cycles) < error else max(span / cycles, 2.0))
