"""The products that stand in for BLAS, run whatever this processor would choose."""

import numpy as np
import pytest
from pytest import approx

import scalehsic as sh
from scalehsic.arrays import Memo
from scalehsic.native import rough
from scalehsic.native.pairs import AllPairs, SomePairs
from scalehsic.nulls import overlaps


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def stepped(rng, terms):
    """The axes, which are waves, of variables that are continuous, tied, sparse or constant."""
    codes = rng.integers(1, np.tile([1000, 50, 3, 2], 15)[:, None], (60, terms), np.uint16)
    codes[:8] *= rng.random((8, terms)) < 0.05
    rank, table = np.arange(60) % 7, np.zeros((7, 1000), np.float32)
    table[:6] = np.cos(np.arange(1, 7)[:, None] * np.linspace(0, 3, 1000) + rng.normal(size=(6, 1)))
    rows = np.concatenate([np.arange(r) for r in rank])
    axes = table[rows[:, None], codes.repeat(rank, axis=0)]
    axes[::11], rows[::11] = rng.normal(size=axes[::11].shape), -1
    return axes, lambda: rough.Steps(codes, table, rows, rank, 0.08**2 * rank / 2)


@pytest.mark.parametrize("terms", [3, 511, 1025, 2048])
def test_rough_products_have_the_error_that_was_asked_for(rng, terms):
    (a, steps), b = stepped(rng, terms), np.float32(rng.normal(size=(300, terms)))
    b[:20], b[20:30, 0], b[30] = rng.choice([-0.57, 0.1, 1], (20, terms)), 30, 0
    errors = (rough.product(a, steps, b, Memo()) - a @ b.T) / (np.linalg.norm(b, axis=1) + 1e-9)
    assert errors.std() < 0.08 / 2**0.5 and abs(errors.mean()) < 0.01
    assert np.abs(errors[::11]).max() < 1e-5
    errors = np.triu(rough.product(a, steps, a, Memo()) - a @ a.T)
    assert np.abs(errors).max() < 0.02 * terms + 0.4 * terms**0.5


def test_rough_norms_are_those_of_the_rough_products(rng):
    (a, steps), b = stepped(rng, 700), np.float32(rng.normal(size=(130, 700)))
    each = np.split(rough.product(a, steps, b, Memo()), steps().rank.cumsum()[:-1])
    expected = np.array([np.linalg.norm(block, axis=0) for block in each])
    assert rough.product(a, steps, b, Memo(), norms=True) == approx(expected, 1e-4, 1e-3)


def test_rough_products_count_marks_exactly(rng):
    marks, zeros = rng.random((50, 2048)) < np.linspace(0, 1, 50)[:, None], np.zeros(50, int)
    steps = rough.Steps(np.uint16(marks), np.float32([[0, 1], [0, 0]]), zeros, zeros + 1, zeros)
    found = rough.product(np.float32(marks), lambda: steps, np.float32(marks), Memo())
    assert (found.round() == np.int64(marks) @ marks.T).all()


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
    assert pairs.squared_norms(blocks, down, across) == approx(squares, 1e-4, 1e-3)
    grid = AllPairs(np).squared_norms(left @ right.T, down, across)
    assert grid[pairs.a, pairs.b] == approx(squares, 1e-4, 1e-3)


def test_extremes_are_counted_alike_for_a_grid_and_a_list(rng):
    x, y = np.float32(rng.integers(-3, 4, (2, 9, 3000)) * (rng.random((2, 9, 3000)) < 0.3))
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
