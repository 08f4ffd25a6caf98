"""The products that stand in for BLAS, run whatever this processor would choose."""

import numpy as np
import pytest
from pytest import approx

import scalehsic as sh
from scalehsic.native import multiply


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("terms", [3, 511, 1025, 2048])
def test_multiples_at_their_largest_and_among_other_rows(rng, monkeypatch, terms):
    monkeypatch.setattr(multiply, "SHORT_PRODUCTS", True)
    steps = rng.uniform(0.5, 2, 200)
    rows = rng.integers(-multiply.LARGEST, multiply.LARGEST + 1, (200, terms)) * 1.0
    rows[[0, 1, 150]] = np.array([[1], [-1], [1]]) * multiply.LARGEST
    rows *= steps[:, None]
    rows[[5, 199]], steps[[5, 199]] = rng.normal(size=(2, terms)), 0
    a, b, scale = np.float32(rows[:71]), np.float32(rows[71:]), np.linalg.norm(rows, axis=1)
    error = (multiply.multiples(a, steps[:71], b, steps[71:]) - rows[:71] @ rows[71:].T) / scale[
        71:
    ]
    assert np.abs(error.T / scale[:71]).max() < 1e-6
    error = multiply.multiples(b, steps[71:], b, steps[71:]) - rows[71:] @ rows[71:].T
    assert np.abs(np.triu(error) / np.outer(scale[71:], scale[71:])).max() < 1e-6


@pytest.mark.parametrize("gaps", [False, True])
def test_a_screen_is_the_same_with_integer_products_and_without(rng, monkeypatch, gaps):
    table = rng.normal(size=(2500, 40))
    table[:, 1], table[:, 2], table[:, 3] = table[:, 0] ** 2, table[:, 0] > 0, table[:, 3].round(2)
    table[::7, 4] = np.nan if gaps else 0
    found = []
    for short in (True, False):
        monkeypatch.setattr(multiply, "SHORT_PRODUCTS", short)
        found.append(sh.screen(table, rows="independent").matrix)
    np.testing.assert_allclose(found[0].statistic, found[1].statistic, 1e-4)
    np.testing.assert_allclose(found[0].pvalue, found[1].pvalue, 1e-3)


def test_distance_screens_give_distance_correlation_by_either_product(rng):
    table = rng.normal(size=(300, 6))
    table[:, 1] = table[:, 0] ** 2 + rng.normal(size=300)
    grams = np.abs(table.T[:, :, None] - table.T[:, None])
    grams -= grams.mean(axis=1, keepdims=True)
    grams -= grams.mean(axis=2, keepdims=True)
    products = np.tensordot(grams, grams, ([1, 2], [1, 2]))
    expected = products / np.sqrt(np.outer(products.diagonal(), products.diagonal()))
    by_grams = sh.screen(table, kernel=sh.Distance()).matrix.normalized.values
    by_factors = sh.screen(table, kernel=sh.Distance(), within=np.zeros(300)).matrix.normalized
    assert by_grams == approx(expected, abs=2e-3) and by_grams == approx(by_factors.values, 1e-4)
