from pathlib import Path

import pytest

import scalehsic as sh
from scalehsic.workflow.load import load_workflow

HEAD = """version: 1
inputs:
  genes: {path: table.csv, drop: [a, b]}
  label: {path: table.csv, columns: [a]}
  again: {path: ./table.csv, columns: [a, b]}
  other: {path: table.csv, columns: [b]}
steps:
  markers: {task: select_features, x: genes, y: label, k: 1}
"""
BOMB = "".join(f"  s{n}: &s{n} [{', '.join([f'*s{n - 1}'] * 9)}]\n" for n in range(1, 12))


def load(steps, *changes):
    Path("flow.yaml").write_text(HEAD + steps)
    return load_workflow("flow.yaml", changes)


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ("  s: {task: scren, x: genes}", "9: .*Did you mean 'screen'"),
        ("  s: {task: test, x: genes}", "9: .*Did you mean 'independence_test'"),
        ("  s:\n    task: screen\n    x: genes\n    frd: 0.1", "12: .*Did you mean 'fdr'"),
        ("  s:\n    task: screen\n    x: gene", "11: .*Did you mean 'genes'"),
        ("  s: {task: screen, x: marker.data}", "9: .*Did you mean 'markers.data'"),
        ("  s: {task: screen, x: genes, fdr: 2}", "9: fdr must be"),
        (
            "  s: {task: screen, x: genes, kernel: {name: gaussian, bandwith: 1}}",
            "9: .*'bandwidth'",
        ),
        ("  s: {task: hsic, x: genes}", "9: step 's' needs y"),
        ("  s: {task: screen, x: genes}\n  t: {task: screen, x: s.data}", "10: .*has no data"),
        (
            "  s: {task: ingest, x: t.data}\n  t: {task: ingest, x: s.data}",
            r"\d+: .*steps form a cycle: . -> . -> .",
        ),
        ("  markers: {task: screen, x: genes}", "9: 'markers' is repeated from flow.yaml:8"),
        ("  ../x: {task: screen, x: genes}", "9: '../x' cannot name a step"),
        ("  s: {task: screen, x: genes, out: /}", "9: screen has no argument 'out'"),
        ("  s: {task: screen, x: genes\nseed: 1", "10: .*flow mapping"),
        ("  s0: &s0 [0]\n" + BOMB, r"\d+: with its aliases"),
        ("  s: &s [*s]", "9: with its aliases"),
        (f"  s: [&s {'x' * 99_000}{', *s' * 200}]", "9: with its aliases"),
        (f"  s: [&s {{? {'x' * 99_000}: 1}}{', *s' * 200}]", "9: with its aliases"),
        (
            f"  s: {{task: screen, x: 'genes:{'c' * 99_000}', each: {{top: {[*range(1, 200)]}}}}}",
            "9: written out",
        ),
        ("  s: " + "[" * 5000, "9: nested past"),
        ("  s: !!python/name:os.getcwd ''", "9: .*constructor"),
        ("runtime: {worker: 2}", "9: .*Did you mean 'workers'"),
        ("  s: {task: screen, x: genes, each: {fdr: [0.1, 0.1]}}", "9: two steps"),
    ],
    ids=lambda text: text[:30],
)
def test_a_mistake_is_reported_with_its_line(table, steps, message):
    with pytest.raises(sh.InputError, match=f"^flow.yaml:{message}"):
        load(steps)


@pytest.mark.parametrize(
    "steps",
    [
        "  s: {task: independence_test, x: markers.data, y: label}",
        "  s: {task: screen, x: again, y: markers.data}",
        "  c: {task: ingest, x: markers.data}\n"
        "  s: {task: joint_test, views: [other, c.data, label]}",
        "  m: {task: supervised_pca, x: genes, y: other}\n"
        "  t: {task: transform, model: m, views: [genes]}\n"
        "  s: {task: independence_test, x: t.data, y: other}",
    ],
)
def test_a_test_against_what_chose_the_data_is_refused(table, steps):
    with pytest.raises(sh.InputError, match="invalid"):
        load(steps)


def test_steps_run_after_those_they_use(table):
    steps = (
        "  s: {task: independence_test, x: t.data, y: other}\n  t: {task: ingest, x: markers.data}"
    )
    assert list(load(steps).steps) == ["markers", "t", "s"]


def test_each_anchors_and_set(table):
    steps = (
        "  s: &base {task: screen, x: genes}\n  t: {<<: *base, each: {fdr: [0.1, 1e-3], top: [5]}}"
    )
    flow = load(
        steps, "s.top=2", "steps.markers.k=2", "seed=7", "date=2030-01-31", "output=r/{date}"
    )
    assert flow.steps["s"].settings == {"seed": 7, "top": 2}
    assert flow.steps["t-0.001-5"].settings == {"seed": 7, "top": 5, "fdr": 0.001}
    assert flow.steps["markers"].settings["k"] == 2
    assert flow.output == str(Path.cwd() / "r" / "2030-01-31")
    with pytest.raises(sh.InputError, match=r"--set steps\.marker\.k: .*'markers'"):
        load("", "steps.marker.k=2")
    with pytest.raises(sh.InputError, match=r"--set markers\.k: k must be"):
        load("", "markers.k=many")


def test_validate_finds_a_missing_file(cli, table):
    load("")
    assert "is valid" in cli("validate flow.yaml").stdout
    assert (
        "Did you mean 'table.csv'" in cli("validate flow.yaml --set genes.path=tabel.csv", 2).stderr
    )
