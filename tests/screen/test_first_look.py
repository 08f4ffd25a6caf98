"""A large screen scores only some pairs in full. That must change no discovery."""

import numpy as np
import pandas as pd
import pytest

import scalehsic as sh
from benchmarks.independent_tables import autoregressive, with_holes
from scalehsic.screening import glance, pairs, scoring

ROWS, COLUMNS = 520, 96


def table_of(form, strength=1.0):
    """Lines, parabolas, waves and joint extremes of every strength, among columns of noise."""
    rng, options = np.random.default_rng(0), {}
    noise = autoregressive(rng, 0.7 * (form == "series"), ROWS, COLUMNS)
    x = noise[:, :32] / noise.std()
    shapes = [x[:, :8], x[:, 8:16] ** 2, 1.5 * np.sin(5 * x[:, 16:24]), 9.0 * (x[:, 24:] > 2.4)]
    noise[:, 32:64] += np.hstack(shapes) * np.tile(np.linspace(0.1, 0.6, 8), 4) * strength
    table = noise
    if form == "counts":
        table = rng.poisson(np.exp(noise.clip(max=3)) * np.tile(np.geomspace(0.02, 20, 8), 12))
    elif form == "gaps":
        table = with_holes(rng, noise, 0.1)
    elif form == "telling gaps":  # a column is missing where its neighbour is high
        table = np.where(np.roll(noise, 1, axis=1) > 0.8, np.nan, noise)
    elif form == "mixed":
        table = pd.DataFrame(noise).assign(
            id=np.arange(ROWS),
            same=1,
            kind=pd.cut(noise[:, 0], 5).astype(str),
            walk=noise[:, 1].cumsum(),
        )
    elif form == "given":
        options["given"] = rng.normal(size=ROWS)
        table = noise + options["given"][:, None] ** 2
    elif form == "gaps given":  # some columns lack a whole range of the covariate
        options["given"] = z = rng.normal(size=ROWS)
        table = with_holes(rng, noise + np.tile([0, 0.3, 2], 32) * z[:, None], 0.03)
        table[z > 1, ::5] = np.nan
    elif form in ("within", "named"):
        options = {"within": np.arange(ROWS) % 7} if form == "within" else {"kernel": sh.Gaussian()}
    return table, options


def screen(monkeypatch, table, glancing, **options):
    monkeypatch.setattr(pairs, "_MANY_PAIRS", 1 if glancing else np.inf)
    return sh.screen(table, **options)


def assert_same_discoveries(found, expected):
    assert found.tests == expected.tests and found.discoveries == expected.discoveries >= 8
    found, expected = (
        r.pairs.sort_values(["a", "b"], ignore_index=True) for r in (found, expected)
    )
    pd.testing.assert_frame_equal(found, expected, rtol=1e-2, atol=0)


@pytest.mark.parametrize(
    "form",
    [
        "plain",
        "counts",
        "gaps",
        "telling gaps",
        "mixed",
        "series",
        "given",
        "gaps given",
        "within",
        "named",
    ],
)
def test_only_pairs_far_from_significance_are_rough(monkeypatch, form):
    table, options = table_of(form)
    rough, full = (screen(monkeypatch, table, glancing, **options) for glancing in (True, False))
    assert_same_discoveries(rough, full)
    assert_same_discoveries(screen(monkeypatch, table, True, keep="pairs", **options), full)
    p, about = full.matrix.pvalue.values, rough.matrix.pvalue.values
    assert (np.isnan(p) == np.isnan(about)).all()
    assert (p != about)[p > 0.05].mean() > (0.01 if " " in form else 0.5)
    np.testing.assert_allclose(about[p < 0.04], p[p < 0.04], rtol=1e-2)
    assert np.nanquantile(np.maximum(p / about, about / p), 0.99) < 1.35
    bound = 1e-3 + np.sqrt(
        full.matrix.normalized / full.matrix.n.values.clip(1)
        if "n" in full.matrix
        else full.matrix.normalized / ROWS
    )
    assert not (abs(rough.matrix.normalized - full.matrix.normalized) > bound).any()
    assert (rough.matrix.statistic.isnull() == full.matrix.statistic.isnull()).all()
    if "gaps" not in form:
        np.testing.assert_allclose(rough.matrix.spearman, full.matrix.spearman, atol=1e-5)


@pytest.mark.parametrize("cached", [10, 512])
def test_memory_and_parts_change_no_rough_value(monkeypatch, cached):
    table = table_of("mixed")[0]
    table.iloc[::9, 70] = np.nan
    whole = screen(monkeypatch, table, True).matrix
    monkeypatch.setattr(glance, "_CACHED", cached)
    tiled = screen(monkeypatch, table, True, runtime=sh.Runtime(memory="100MB")).matrix
    np.testing.assert_allclose(tiled.pvalue, whole.pvalue, rtol=2e-3)
    np.testing.assert_allclose(tiled.normalized, whole.normalized, atol=1e-6)
    assert tiled.n.equals(whole.n)


def test_hurried_tiles_are_gone_through_again_if_others_hold_many_discoveries(monkeypatch):
    """A module in one tile moves the threshold past where the other tiles were scored in full."""
    table = table_of("plain", strength=0.4)[0]
    table[:, 64:] += table[:, [-1]]
    repeats, call = [], scoring.ScoreTile.__call__
    monkeypatch.setattr(
        scoring.ScoreTile,
        "__call__",
        lambda self, tile: repeats.append(self.again) or call(self, tile),
    )
    runtime = sh.Runtime(memory="100MB")
    found = screen(monkeypatch, table, True, keep="pairs", runtime=runtime)
    assert 0 < sum(repeats) < len(repeats) / 2
    assert_same_discoveries(found, screen(monkeypatch, table, False))


def test_a_tighter_tolerance_scores_every_pair_in_full(monkeypatch):
    table = table_of("plain")[0]
    found = [screen(monkeypatch, table, glancing, tolerance=5e-4) for glancing in (True, False)]
    assert found[0].matrix.equals(found[1].matrix)
