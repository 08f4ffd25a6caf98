import pytest

from benchmarks import faults


@pytest.mark.slow
def test_each_kind_of_kill_leads_to_the_same_bits(tmp_path):
    assert [step for step, *_ in faults.trials(tmp_path, 3)] == list(faults.STEPS)
