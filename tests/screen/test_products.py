"""The products that stand in for BLAS, run whatever this processor would choose."""

import numpy as np
import pytest
from pytest import approx

import scalehsic as sh
from scalehsic.native import rough
from scalehsic.native.pairs import AllPairs, SomePairs
from scalehsic.nulls import overlaps


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("terms", [3, 511, 1025, 2048])
def test_rough_products_have_small_errors_of_mean_zero(rng, terms):
    """Tied rows would be rounded alike without dither, and a spiked row cannot be rounded."""
    rows = np.float32(rng.uniform(-1, 1, (200, terms)) * rng.uniform(0.5, 2, (200, 1)))
    rows[:20] = rows[100:120] = rng.choice([-0.57, 0.1, 1], (20, terms))
    rows[[20, 21, 150]], rows[[25, 199], 0], rows[30] = np.array([[1], [-1], [1]]), 1e3, 0
    a, b, scale = rows[:71], rows[71:], np.linalg.norm(rows, axis=1) + 1e-9
    errors = (rough.product(a, b) - a @ b.T) * terms**0.5 / np.outer(scale[:71], scale[71:])
    assert errors.std() < 0.08 and np.abs(errors).max() < 0.4 and abs(errors.mean()) < 0.02
    errors = np.triu(rough.product(b, b) - b @ b.T) * terms**0.5 / np.outer(scale[71:], scale[71:])
    assert np.abs(errors).max() < 0.4


def test_rough_products_count_marks_exactly(rng):
    marks = np.float32(rng.random((50, 2048)) < np.linspace(0, 1, 50)[:, None])
    assert (rough.product(marks[::2].copy(), marks).round() == marks[::2] @ marks.T).all()


@pytest.mark.parametrize("share", [0.02, 0.9])
def test_the_blocks_of_listed_pairs(rng, share):
    """A short list is multiplied block by block, and a long one as a whole."""
    down, across = rng.integers(8, size=(2, 40))
    left, right = (np.float32(rng.normal(size=(rank.sum(), 333))) for rank in (down, across))
    pairs = SomePairs.where(rng.random((40, 40)) < share)
    f, g = np.split(left, down.cumsum()), np.split(right, across.cumsum())
    expected = [f[a] @ g[b].T for a, b in zip(pairs.a, pairs.b, strict=True)]
    blocks = pairs.products(left, right, down, across)
    assert blocks == approx(np.concatenate([block.ravel() for block in expected]), abs=1e-3)
    squares = [np.square(block).sum() for block in expected]
    assert pairs.squared_norms(blocks, down, across)[0] == approx(squares, 1e-4, 1e-3)
    grid = AllPairs(np).squared_norms(left @ right.T, down, across)[0]
    assert grid[pairs.a, pairs.b] == approx(squares, 1e-4, 1e-3)


def test_extremes_are_counted_alike_for_a_grid_and_a_list(rng):
    x, y = np.float32(rng.integers(-3, 4, (2, 9, 300)) * (rng.random((2, 9, 300)) < 0.3))
    tails = [[[sign * v > depth for sign in (-1, 1)] for depth in range(3)] for v in (x, y)]
    expected = np.einsum("diar,djbr->diajb", *np.int64(tails))
    assert (overlaps.count_extremes(x, y) == expected).all()
    listed = overlaps.count_extremes_of(SomePairs.where(np.ones((9, 9), bool)), x, y)
    assert (listed == expected.transpose(2, 4, 0, 1, 3).reshape(81, -1)).all()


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
