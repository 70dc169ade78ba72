"""Behaviour common to all commands, and `ctrs reproduce`."""

import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from matplotlib.figure import Figure

from ctrs import experiments

COMMANDS = ["forecast", "backtest", "stream", "surrogate", "suggest", "reproduce"]
PNG = b"\x89PNG"


@pytest.mark.parametrize("command", COMMANDS)
def test_help_shows_an_example(shell, command):
    assert f"ctrs {command} " in shell(f"{command} --help").out.partition("Example")[2]
    assert command in shell("--help").out


def test_help_imports_no_numerical_library():
    command = [sys.executable, "-X", "importtime", "-m", "ctrs.cli", "--help"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"numpy", "pandas", "matplotlib", "scipy"}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("predict", "No such command"),
        ("forecast", "FILE"),
        ("forecast absent.csv", "absent.csv"),
        ("forecast y.csv --colum y", "--column"),
        ("forecast y.csv --column z", "no column 'z'"),
        ("forecast y.csv --horizon 0", "--horizon"),
        ("forecast y.csv --horizon 100001", "--horizon"),
        ("forecast y.csv --level 90", "--level"),
        ("forecast y.csv --level nan", "--level"),
        ("forecast y.csv --season -3", "season"),
        ("forecast y.csv --season 7 --model rls", "--season"),
        ("forecast y.csv --encoding base64", "--encoding"),
        ("forecast y.csv --delimiter x", "--delimiter"),
        ("forecast y.csv --plot figure.txt", ".png"),
        ("forecast y.csv --out absent/out.csv", "directory"),
        ("forecast y.csv --out ./y.csv", "overwritten"),
        ("backtest y.csv --out a.csv --predictions a.csv", "overwritten"),
        ("backtest y.csv --warm-up 3", "too few values"),
        ("reproduce duffin", "'duffing'"),
    ],
)
def test_error_is_one_line_that_names_the_cause(shell, line, cause):
    Path("y.csv").write_text("A title, which triggers a note\ny\n1\n2\n3\n")
    assert cause in shell.assert_fails(line)
    assert [path.name for path in Path().iterdir()] == ["y.csv"]


def test_reproduce_lists_the_experiments(shell):
    listed = [line.split()[0] for line in shell("reproduce").out.splitlines()]
    assert listed == list(experiments.SUMMARIES)


def test_reproduce_prints_the_report_and_writes_its_figure(shell, monkeypatch):
    def run_experiment(name, *, progress):
        assert (name, progress) == ("sine", True)
        table = pd.DataFrame({"error": [0.25]}, pd.Index(["joint"], name="fit"))
        return experiments.Report(table, Figure(), ["The joint fit wins."])

    monkeypatch.setattr(experiments, "run", run_experiment)
    assert shell("reproduce sine").out == "fit    error\njoint   0.25\n\n- The joint fit wins.\n"
    assert Path("sine.png").read_bytes().startswith(PNG)
    shell("reproduce sine --plot other.svg --out table.csv")
    assert "<svg" in Path("other.svg").read_text()
    assert Path("table.csv").read_text() == "fit,error\njoint,0.25\n"


def test_reproduce_runs_a_real_experiment(shell):
    assert len(shell("reproduce haar").out.splitlines()) > 3
    assert Path("haar.png").read_bytes().startswith(PNG)
