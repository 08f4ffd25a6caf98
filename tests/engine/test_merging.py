"""How a pass's results meet: the same bits everywhere, and little of it on the driver."""

import errno
import os
import signal
import time
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import scalehsic as sh
from scalehsic import files
from scalehsic.engine import journal
from scalehsic.engine.clusters.remote import Cluster
from scalehsic.engine.job import add, start
from scalehsic.engine.tree import Node, Tree


def terms(size=4, pause=0.002):
    """A function whose sum depends on the order of addition, and whose blocks finish out of it."""

    def term(key):
        time.sleep(pause * (key % 3))
        return {"sum": np.random.default_rng(key).normal(size=size) * 10.0 ** (key % 9)}

    return term


def pairwise(values):
    while len(values) > 1:
        values = [sum(values[k : k + 2]) for k in range(0, len(values), 2)]
    return values[0]


def first_time():
    """A function, which workers can be sent, that is true once for each path."""

    def create(path):
        with suppress(FileExistsError):
            path.touch(exist_ok=False)
            return True

    return create


@pytest.fixture
def always_due(monkeypatch):
    monkeypatch.setattr(journal, "INTERVAL", 0)
    monkeypatch.setattr(journal, "SHARE", np.inf)


@pytest.fixture(params=["one thread", "threads", "workers"])
def runtime(request):
    if request.param == "workers":
        return request.getfixturevalue("two_workers")
    return sh.Runtime(workers=1) if request.param == "one thread" else None


@settings(derandomize=True, deadline=None, database=None)
@given(st.integers(1, 70).flatmap(lambda n: st.permutations(range(n))), st.integers(1, 5))
def test_the_tree_has_one_shape_however_its_parts_are_shared_out(order, workers):
    def bracket(left, right):
        return {"text": f"({left['text']} {right['text']})"}

    whole, *parts = (Tree(len(order), bracket) for _ in range(workers + 1))
    for turn, block in enumerate(order):
        parts[turn * workers // len(order)].add(Node(block, block + 1, {"text": str(block)}))
    for node in (node for part in parts for node in part.nodes):
        whole.add(node)
    level = [{"text": str(block)} for block in range(len(order))]
    while len(level) > 1:
        level = [*map(bracket, level[::2], level[1::2]), *level[len(level) // 2 * 2 :]]
    assert whole.nodes == [Node(0, len(order), level[0])]


@pytest.mark.parametrize("count", [1, 2, 37, 150])
def test_the_sum_is_the_same_to_the_bit_wherever_it_runs(runtime, count):
    values = [terms(pause=0)(key)["sum"] for key in range(count)]
    with start(runtime) as job:
        tree = job.fold("sum", terms(), range(count))
    assert tree["sum"].tolist() == pairwise(values).tolist()


def test_a_pass_of_no_blocks_gives_nothing(runtime):
    with start(runtime) as job:
        assert job.fold("none", terms(), []) == {} and job.collect("none", terms(), []) == []


def test_the_driver_merges_nothing_and_fetches_no_blocks_result(two_workers, monkeypatch):
    def merge(total, part, driver=os.getpid()):  # noqa: B008
        assert os.getpid() != driver
        return add(total, part)

    def fetch(cluster, future, real=Cluster.fetch):
        found = real(cluster, future)
        fetched.append(found.__sizeof__())
        return found

    fetched = []
    monkeypatch.setattr(Cluster, "fetch", fetch)
    monkeypatch.setattr(journal, "INTERVAL", 0.05)
    with start(two_workers) as job:
        total = job.fold("sum", terms(10_000), range(200), merge)
    assert sum(fetched) == total["sum"].nbytes


def test_results_too_large_to_wait_in_memory_wait_on_disk(runtime, monkeypatch):
    def stored(checkpoints, tree, seconds, real=journal.Checkpoints.stored):
        written.append(files.names_in(checkpoints.stem.parent))
        real(checkpoints, tree, seconds)

    size, written = 2**14, []
    monkeypatch.setattr(journal.Checkpoints, "stored", stored)
    monkeypatch.setattr(journal, "INTERVAL", np.inf)
    with start(runtime) as job:
        job.budget = 16 * 8 * size  # room for one result
        total = job.fold("sum", terms(size, 0.005), range(75))
        assert written[0] and not files.names_in(job._scratch.home / "journal")
    assert total["sum"].tolist() == pairwise([terms(size, 0)(k)["sum"] for k in range(75)]).tolist()


def test_a_slow_block_holds_up_no_other(runtime, tmp_path):
    def block(key):
        (tmp_path / str(key)).touch()
        deadline = time.monotonic() + 20
        while key == 1 and len(os.listdir(tmp_path)) < 290:  # noqa: PTH208
            assert time.monotonic() < deadline
            time.sleep(0.01)
        return {"n": 1}

    with start(runtime) as job:
        if job.dispatcher.workers == 1 and (runtime or job.dispatcher._threads() == 1):
            pytest.skip("one thread runs one block at a time")
        assert job.fold("count", block, range(300)) == {"n": 300}


def test_the_error_is_that_of_the_first_bad_block(runtime):
    def refuse(key):
        time.sleep(0.1 * (key == 1))
        if key:
            raise sh.InputError(f"row {key}")

    with pytest.raises(sh.InputError, match=r"row 1$"), start(runtime) as job:
        job.run("refuse", refuse, range(30))


def test_a_passing_storage_error_is_tried_again(runtime, tmp_path):
    def block(key, once=first_time()):  # noqa: B008
        if key == 3 and once(tmp_path / "failed"):
            raise sh.InputError("Cannot read x.") from OSError(errno.ESTALE, "Stale file handle")
        return {"n": 1}

    with start(runtime) as job:
        assert job.fold("count", block, range(8)) == {"n": 8}
    assert (tmp_path / "failed").exists()


@pytest.mark.parametrize(
    ("error", "attempts"),
    [(TimeoutError(), 3), (OSError(errno.ENOSPC, ""), 1), (FileNotFoundError(), 1)],
)
def test_other_errors_are_not_and_a_lasting_one_gets_through(monkeypatch, error, attempts):
    def fail():
        calls.append(1)
        raise error

    calls = []
    monkeypatch.setattr(files, "PAUSES", (0, 0))
    with pytest.raises(type(error)):
        files.retrying(fail)
    assert len(calls) == attempts


def test_a_large_array_is_sent_once_for_many_passes_and_again_if_it_changes(
    two_workers, monkeypatch
):
    def submit(function, *arguments, **options):
        sent.append(sum(len(a) for a in arguments if isinstance(a, bytes | np.ndarray)))
        return real(function, *arguments, **options)

    table, sent = np.ones((8, 100_000)), []
    with start(two_workers) as job:
        real = job.dispatcher.cluster.client.submit
        monkeypatch.setattr(job.dispatcher.cluster.client, "submit", submit)
        for power, expected in ((1, 1), (2, 1), (3, 8), (4, 16)):
            table[0, 0] = 1 if power < 3 else 2
            corner = job.fold(
                "power",
                lambda i, p=power: {"v": table[0, 0] ** p * table.flags.writeable},
                range(8),
            )
            assert corner["v"] == 8 * expected
    assert 2 * table.nbytes < sum(sent) < 2.1 * table.nbytes


def test_a_cluster_carries_on_from_its_workers_checkpoints(two_workers, tmp_path, always_due):
    from scalehsic.tasks.definition import Runtime, task

    def block(key, term=terms(), once=first_time()):  # noqa: B008
        if key == 90 and once(tmp_path / "failed"):
            raise OSError(errno.ENOSPC, "No space left")
        return term(key)

    @task("total")
    def total(runtime: Runtime | None = None):
        with start(runtime) as job:
            found = job.fold("sum", block, range(100))
            return found["sum"].tolist(), job.call.passes["sum"].resumed

    runtime = two_workers.with_defaults({"workdir": tmp_path / "work"})
    with pytest.raises(OSError, match="No space"):
        total(runtime)
    found, resumed = total(runtime)
    assert found == total(sh.Runtime(workers=1))[0] and 0 < resumed <= 90


def test_a_worker_killed_in_a_merge_costs_little_and_changes_no_bit(tmp_path, always_due, caplog):
    def block(key, term=terms(pause=0.005)):  # noqa: B008
        with (tmp_path / "ran").open("a") as file:
            file.write(".")
        return term(key) | {"first": key}

    def merge(left, right, once=first_time()):  # noqa: B008
        if right["first"] == 250 and once(tmp_path / "killed"):
            os.kill(os.getpid(), signal.SIGKILL)
        return {"sum": left["sum"] + right["sum"], "first": left["first"]}

    with start(sh.Runtime(workers=2)) as job:
        job.expect(30)
        total = job.fold("sum", block, range(300), merge)
    assert total["sum"].tolist() == pairwise([terms(4, 0)(k)["sum"] for k in range(300)]).tolist()
    assert (tmp_path / "killed").exists() and len((tmp_path / "ran").read_text()) < 450
