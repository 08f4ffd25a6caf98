"""Our test inside the real causal-learn and tigramite."""

import numpy as np
import pytest

from scalehsic import plugins


def test_causal_learns_pc_finds_a_curved_chain():
    from causallearn.search.ConstraintBased.PC import pc

    a, *noise = np.random.default_rng(0).normal(size=(3, 600))
    b = a**2 + 0.5 * noise[0]
    table = np.c_[a, b, np.tanh(b - 1) + 0.5 * noise[1]]

    def skeleton(test):
        return np.argwhere(np.triu(pc(table, 0.01, test, show_progress=False).G.graph)).tolist()

    assert skeleton(plugins.CAUSAL_LEARN) == [[0, 1], [1, 2]]
    assert skeleton("fisherz") == [[1, 2]]


def test_causal_learn_with_categories_and_a_determined_column():
    rng = np.random.default_rng(1)
    kind = rng.integers(12, size=600)
    u, v = rng.normal(size=12)[kind] + rng.normal(size=(2, 600))
    test = plugins.CausalLearnTest(np.c_[u, v, kind, 2 * u], categorical=[2])
    assert test(0, 1) < 1e-6 and test(0, 1, [2]) > 0.01 and test(3, 1, [0]) == 1


@pytest.mark.slow
def test_tigramites_pcmci_finds_a_curved_lag():
    from tigramite.data_processing import DataFrame
    from tigramite.pcmci import PCMCI

    table = np.random.default_rng(2).normal(size=(500, 3))
    for t in range(2, 500):
        table[t] += 0.5 * table[t - 1]
        table[t, 1] += 0.5 * table[t - 2, 0] ** 2
    found = PCMCI(DataFrame(table), plugins.TigramiteTest()).run_pcmci(
        tau_min=1, tau_max=2, pc_alpha=0.05
    )
    assert np.argwhere(found["p_matrix"] < 1e-3).tolist() == [
        [0, 0, 1],
        [0, 1, 2],
        [1, 1, 1],
        [2, 2, 1],
    ]
