"""Tables whose columns are all independent of each other, in the shapes that break p-values."""

import numpy as np
import pandas as pd
from scipy import signal


def autoregressive(rng, phi, m, p):
    return signal.lfilter([1], [1, -phi], rng.normal(size=(m + 300, p)), axis=0)[300:]


def season(m):
    return np.sin(2 * np.pi * np.arange(m) / 12)[:, None]


def with_holes(rng, table, share):
    return np.where(rng.random(table.shape) < share, np.nan, table)


def categories(rng, m, p):
    shares = (rng.dirichlet(np.ones(rng.integers(3, 9))) for _ in range(p))
    return pd.DataFrame(
        {j: pd.Categorical(rng.choice(len(s), m, p=s)) for j, s in enumerate(shares)}
    )


def shuffled(rng, table, p):
    """Real columns, repeated as often as needed, each in an order of its own."""
    table = table[:, np.ptp(table, axis=0) > 0]
    return rng.permuted(table[:, np.arange(p) % table.shape[1]], axis=0)


def trend(rng, m, p):
    return np.linspace(-1, 1, m)[:, None] * rng.normal(size=p) + rng.normal(size=(m, p))


def filtered(rng, top, bottom, m, p):
    return signal.lfilter(top, bottom, rng.normal(size=(m + 300, p)), axis=0)[300:]


def long_memory(rng, d, m, p):
    """Fractionally integrated noise, ARFIMA(0, d, 0)."""
    k = np.arange(1, 4 * m)
    weights = np.r_[1, np.cumprod((k - 1 + d) / k)][:, None]
    return signal.fftconvolve(rng.normal(size=(5 * m - 1, p)), weights, "valid", axes=0)


def garch(rng, m, p):
    values, variance = rng.normal(size=(m + 300, p)), np.ones(p)
    for row in values:
        row *= np.sqrt(variance)
        variance = 0.03 + 0.12 * row**2 + 0.85 * variance
    return values[300:]


def square_wave(m):
    return np.where(np.arange(m) % 12 < 6, 1.0, -1.0)[:, None]


def business_days(rng, m, p):
    return pd.DataFrame(rng.normal(size=(m, p)).cumsum(0), pd.bdate_range("2001-01-01", periods=m))


def weekdays(values):
    table = pd.DataFrame(values, pd.date_range("2001-01-01", periods=len(values)))
    return table[table.index.dayofweek < 5]


def growing(rng, m, p):
    """Like prices or output: exponential growth, with steps that grow too."""
    return np.exp(rng.normal(0.01, 0.015, (m, p)).cumsum(0))


# Name -> a function of a random generator and the number of columns.
TABLES = {
    "normal, m=20": lambda rng, p: rng.normal(size=(20, p)),
    "normal, m=100": lambda rng, p: rng.normal(size=(100, p)),
    "normal, m=600": lambda rng, p: rng.normal(size=(600, p)),
    "normal, m=2,000": lambda rng, p: rng.normal(size=(2000, p)),
    "Cauchy": lambda rng, p: rng.standard_cauchy((600, p)),
    "binary, 2% to 50% ones": lambda rng, p: rng.random((600, p)) < rng.uniform(0.02, 0.5, p),
    "binary, m=40": lambda rng, p: rng.random((40, p)) < 0.5,
    "3 to 8 categories": lambda rng, p: categories(rng, 600, p),
    "counts, 99% zeros": lambda rng, p: rng.poisson(0.01, (600, p)),
    "continuous, 90% zeros": lambda rng, p: (
        rng.normal(size=(600, p)) * (rng.random((600, p)) < 0.1)
    ),
    "30% missing": lambda rng, p: with_holes(rng, rng.normal(size=(600, p)), 0.3),
    "AR(0.3)": lambda rng, p: autoregressive(rng, 0.3, 600, p),
    "AR(0.7)": lambda rng, p: autoregressive(rng, 0.7, 600, p),
    "AR(0.95)": lambda rng, p: autoregressive(rng, 0.95, 600, p),
    "AR(0.7), m=54": lambda rng, p: autoregressive(rng, 0.7, 54, p),
    "random walks": lambda rng, p: rng.normal(size=(600, p)).cumsum(0),
    "unlabelled trend plus noise": lambda rng, p: trend(rng, 600, p),
    "shared season plus AR(0.7)": lambda rng, p: 2 * season(600) + autoregressive(rng, 0.7, 600, p),
    "weak season of 11.3 rows plus noise": lambda rng, p: (
        np.sin(np.arange(600) / 1.8)[:, None] * rng.uniform(0, 1, p) + rng.normal(size=(600, p))
    ),
    "shared season and trend": lambda rng, p: (
        5 * season(240) + np.linspace(0, 3, 240)[:, None] + rng.normal(size=(240, p))
    ),
    "four years of days": lambda rng, p: (
        3 * np.sin(np.arange(1461) * 2 * np.pi / 365.25)[:, None]
        + autoregressive(rng, 0.7, 1461, p)
    ),
    "shared season, m=54": lambda rng, p: 2 * season(54) + autoregressive(rng, 0.7, 54, p),
    "AR(0.7), 20% missing": lambda rng, p: with_holes(rng, autoregressive(rng, 0.7, 600, p), 0.2),
    "shared seasonal variance": lambda rng, p: (
        (1.2 + season(600)) * autoregressive(rng, 0.7, 600, p)
    ),
    "rainfall: AR(0.7), 92% zeros": lambda rng, p: np.maximum(
        autoregressive(rng, 0.7, 600, p) - 2, 0
    ),
    "rainfall with a wet season": lambda rng, p: np.maximum(
        autoregressive(rng, 0.5, 600, p) + season(600) - 0.5, 0
    ),
    "ARMA(1, 1)": lambda rng, p: filtered(rng, [1, -0.5], [1, -0.9], 600, p),
    "AR(2) with a cycle": lambda rng, p: filtered(rng, [1], [1, -1.6, 0.9], 600, p),
    "long memory, d=0.4": lambda rng, p: long_memory(rng, 0.4, 600, p),
    "GARCH(1, 1)": lambda rng, p: garch(rng, 600, p),
    "square-wave season, m=54": lambda rng, p: (
        2 * square_wave(54) + autoregressive(rng, 0.7, 54, p)
    ),
    "exponential growth, m=200": lambda rng, p: growing(rng, 200, p),
    "AR(0.7) read on weekdays": lambda rng, p: weekdays(autoregressive(rng, 0.7, 840, p)),
    "random walks on business days": lambda rng, p: business_days(rng, 600, p),
}
