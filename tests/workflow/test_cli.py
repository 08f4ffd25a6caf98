import inspect
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import scalehsic as sh
from scalehsic import tasks
from scalehsic.tasks.definition import OPEN_OPTIONS


@pytest.mark.parametrize(
    ("options", "arguments"),
    [
        ("", {}),
        (
            "--bandwidth 1.5 --estimator unbiased",
            {"kernel": sh.Gaussian(1.5), "estimator": "unbiased"},
        ),
        (
            "--kernel laplace,linear --scale rank",
            {"kernel": (sh.Laplace(scale="rank"), sh.Linear("rank"))},
        ),
        ("--bandwidth 1,median", {"kernel": (sh.Gaussian(1), sh.Gaussian())}),
        ("--method nystrom --rank 8 --seed 3", {"method": sh.Nystrom(8), "seed": 3}),
    ],
)
def test_a_command_gives_what_its_function_does(cli, table, options, arguments):
    printed = cli(f"hsic table.csv:a,c table.csv:b --json {options}")
    expected = sh.hsic(table[["a", "c"]], table.b, **arguments)
    assert printed["statistic"] == pytest.approx(expected.statistic, rel=1e-9)
    assert printed["m"] == 80


def test_each_input_has_its_own_options(cli, table):
    table.rename(index="s{}".format).T.to_csv("wide.csv")
    table.rename(index="s{}".format).to_csv("tall.csv")
    expected = pytest.approx(sh.hsic(table.a, table.b).statistic, rel=1e-9)
    for line in (
        "wide.csv:a tall.csv:b --transpose",
        "tall.csv wide.csv --drop b,c,d --y-transpose --y-columns b",
        "wide.csv:a wide.csv:b --transpose",
    ):
        assert cli(f"hsic {line} --json")["statistic"] == expected


def test_a_list_of_columns_may_be_longer_than_a_file_name(cli, table):
    names = {"c": "c" * 150 + ".1", "d": "d" * 150 + ".1"}
    table.rename(columns=names).to_csv("long.csv", index=False)
    listed = ",".join(names.values())
    assert cli(f"screen long.csv --sets both={listed} --json")["tests"] == 3
    assert cli(f"screen long.csv --given {listed} --json")["given"] == list(names.values())


def test_out_saves_any_result_with_its_provenance(cli, table):
    cli("screen table.csv --out found")
    assert {"pairs.csv", "report.html", "matrix.zarr"} <= {p.name for p in Path("found").iterdir()}
    printed = cli("test table.csv:a table.csv:b --out tested --json")
    assert sh.load("tested").pvalue == printed["pvalue"] < 0.01
    assert json.loads(Path("tested/result.json").read_text())["provenance"]["inputs"]["x"][
        "shape"
    ] == [80, 1]
    assert sorted(p.name for p in Path().iterdir()) == ["found", "table.csv", "tested"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("hsic tabel.csv table.csv", "tabel.csv"),
        ("hsic table.csv table.csv --kernel gausian", "Did you mean 'gaussian'"),
        ("hsic table.csv table.csv --kernel linear --bandwidth 2", "no setting 'bandwidth'"),
        ("hsic table.csv table.csv --method exact --rank 2", "--rank does not go"),
        ("hsic table.csv table.csv --memory 2", "memory must be"),
        ("screen table.csv --fdr 5", "--fdr must be"),
        ("screen table.csv --out .", "overlaps the input"),
        ("hsic table.csv table.csv --out table.csv", "overlaps the input"),
        ("run nothing.yaml", "Cannot read nothing.yaml"),
    ],
)
def test_bad_input_exits_2_with_a_message(cli, table, line, message):
    done = cli(line, status=2)
    assert message in done.stderr and "Traceback" not in done.stderr and not done.stdout
    assert [p.name for p in Path().iterdir()] == ["table.csv"]


def test_python_calls_are_checked_like_commands(table):
    with pytest.raises(sh.InputError, match="Did you mean 'unbiased'"):
        sh.hsic(table.a, table.b, estimator="unbaised")
    with pytest.raises(sh.InputError, match="seed must be"):
        sh.hsic(table.a, table.b, seed=True)


def test_every_argument_is_described():
    for name in tasks.TASKS:
        assert all(p.help for p in tasks.find(name).parameters.values()), name
    assert list(OPEN_OPTIONS) == list(inspect.signature(sh.open_data).parameters)[1:]


@pytest.mark.parametrize("line", ["--help", "screen --help", "validate workflow.yaml", "schema"])
def test_help_and_validation_import_nothing_heavy(cli, table, line):
    cli("init")
    command = [sys.executable, "-X", "importtime", "-m", "scalehsic", *line.split()]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "click" in imports and "numpy" not in imports


def test_init_overwrites_nothing(cli, table):
    Path("workflow.yaml").write_text("mine")
    cli("init")
    assert Path("workflow.yaml").read_text() == "mine" and Path("cluster/slurm.yaml").exists()


def test_the_shell_completes_commands_and_values(cli):
    assert "_SCALEHSIC_COMPLETE" in cli("completion zsh").stdout
    words = {"COMP_WORDS": "scalehsic hsic --kernel la", "COMP_CWORD": "3"}
    environment = os.environ | words | {"_SCALEHSIC_COMPLETE": "bash_complete"}
    done = subprocess.run([sys.executable, "-m", "scalehsic"], env=environment, capture_output=True)
    assert done.stdout.split() == [b"plain,laplace"]
