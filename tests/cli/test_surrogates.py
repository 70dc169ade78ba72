"""`ctrs surrogate` and `ctrs suggest` match the results of the models and of `Study`."""

import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import ctrs
from ctrs.io.messages import Note
from ctrs.io.runs import read_runs
from ctrs.io.table import Dialect

PREDICT = "surrogate low_fidelity.csv high_fidelity.csv --target y --at points.csv"
SUGGEST = "suggest low_fidelity.csv high_fidelity.csv --target y --costs 1,5"


def evaluate_target(points):
    return np.sin(3 * points["a"]) + points["b"] / 100


def write_csv_files(**frames):
    for name, frame in frames.items():
        frame.to_csv(f"{name}.csv", index=False)


def split_levels(*frames, inputs=("a", "b")):
    return [(frame[list(inputs)], frame["y"]) for frame in frames]


@pytest.fixture
def runs(shell):
    rng = np.random.default_rng(0)
    low_fidelity, high_fidelity, points = (
        pd.DataFrame(rng.random((size, 2)) * [1, 100], columns=["a", "b"]) for size in (25, 8, 4)
    )
    low_fidelity["y"], high_fidelity["y"] = (
        0.5 * evaluate_target(low_fidelity) + 1,
        evaluate_target(high_fidelity),
    )
    write_csv_files(low_fidelity=low_fidelity, high_fidelity=high_fidelity, points=points)
    return low_fidelity, high_fidelity, points


def test_surrogate_matches_cokriging(shell, runs):
    low_fidelity, high_fidelity, points = runs
    table = shell(PREDICT + " --plot slices.png").table
    assert list(table) == ["mean", "std"]
    model = ctrs.Cokriging().fit(split_levels(low_fidelity, high_fidelity))
    assert_allclose(table.T, model.predict(points, return_std=True), rtol=1e-6)
    assert_allclose(table["mean"], evaluate_target(points), atol=0.05)
    assert Path("slices.png").read_bytes().startswith(b"\x89PNG")


def test_columns_are_matched_by_name_and_labels_are_ignored(shell, runs):
    low_fidelity, high_fidelity, points = runs
    clean = shell(PREDICT).out
    write_csv_files(
        low_fidelity=low_fidelity[["b", "y", "a"]].assign(Case=range(25), remark="ok"),
        high_fidelity=high_fidelity[["y", "a", "b"]].rename(columns=str.upper).assign(seconds=3.5),
    )
    points[["b", "a"]].to_csv("points.csv", sep=";", decimal=",")
    result = shell(PREDICT)
    assert result.out == clean
    assert "inputs are 'a', 'b'; ignored 'Case', 'remark', 'seconds'" in result.err


def test_input_may_have_a_row_id_name(shell, runs):
    for name, frame in zip(("low_fidelity", "high_fidelity", "points"), runs, strict=True):
        write_csv_files(**{name: frame.rename(columns={"b": "index"})})
    assert "inputs are 'a', 'index' (" in shell(PREDICT).err


def test_failed_sample_is_skipped(shell, runs):
    _, high_fidelity, _ = runs
    clean = shell(PREDICT).out
    write_csv_files(high_fidelity=pd.concat([high_fidelity, pd.DataFrame({"a": [0.5], "b": [50]})]))
    result = shell(PREDICT)
    assert result.out == clean
    assert "skipped 1 sample" in result.err


def test_outlier_is_reported_with_line_number(shell, runs):
    low_fidelity, _, points = runs
    write_csv_files(low_fidelity=low_fidelity.assign(y=[None, 1e4, *low_fidelity["y"][2:]]))
    result = shell(PREDICT)
    assert "low_fidelity.csv: excluded the outlier 'y' in line 3" in result.err
    assert_allclose(result.table["mean"], evaluate_target(points), atol=0.05)
    assert "outlier" not in shell(PREDICT + " --keep-outliers").err


def test_low_fidelity_file_may_lack_an_input(shell, runs):
    low_fidelity, _, points = runs
    write_csv_files(low_fidelity=low_fidelity[["a"]].assign(y=np.sin(3 * low_fidelity["a"])))
    for options in ("", " --input a,b"):
        assert_allclose(shell(PREDICT + options).table["mean"], evaluate_target(points), atol=0.05)


def test_categorical_inputs_multiple_targets_and_interval(shell, runs):
    low_fidelity, _, points = runs
    low_fidelity = low_fidelity.assign(alloy=["Steel", "=brass", "steel", "=brass", "steel"] * 5)
    low_fidelity["z"] = low_fidelity["a"] + (low_fidelity["alloy"] == "=brass")
    write_csv_files(low_fidelity=low_fidelity, points=points.assign(alloy=["STEEL", "=brass"] * 2))
    options = "--target y --target z --at points.csv --level 0.9 --keep-inputs --plot slices.png"
    table = shell(f"surrogate low_fidelity.csv {options}").table
    assert list(table)[3:8] == ["y_mean", "y_std", "y_lower", "y_upper", "z_mean"]
    assert list(table["alloy"][:2]) == ["Steel", "'=brass"]
    assert_allclose(table["z_mean"], points["a"] + [0, 1, 0, 1], atol=0.01)
    assert table["y_mean"].between(table["y_lower"], table["y_upper"]).all()


def test_sensitivity_matches_library(shell, runs):
    table = shell(
        "surrogate low_fidelity.csv high_fidelity.csv --target y --sensitivity --plot bars.png"
    ).table
    expected = ctrs.sensitivity(ctrs.Cokriging().fit(split_levels(*runs[:2])))
    assert list(table["input"]) == ["a", "b"]
    assert_allclose(table["first_order"], expected.first_order, rtol=1e-4)
    assert_allclose(table[["total_lower", "total_upper"]], expected.total_interval, rtol=1e-3)
    assert Path("bars.png").read_bytes().startswith(b"\x89PNG")
    assert "one of --at, --sensitivity and --validate" in shell.assert_fails(
        "surrogate low_fidelity.csv --target y"
    )


def test_single_file_matches_kriging(shell, runs):
    low_fidelity, _, points = runs
    table = shell("surrogate low_fidelity.csv --target y --at points.csv --keep-inputs").table
    assert_allclose(table[["a", "b"]], points)
    assert_allclose(
        table["mean"], ctrs.Kriging().fit(*split_levels(low_fidelity)[0]).predict(points)
    )


def test_wavelet_option_matches_library(shell):
    low_fidelity, high_fidelity, points = (
        pd.DataFrame({"a": np.linspace(0, 1, n)}) for n in (200, 30, 7)
    )
    low_fidelity["y"], high_fidelity["y"] = (
        (low_fidelity["a"] > 0.4) * 1.0,
        (high_fidelity["a"] > 0.4) + 2.0,
    )
    write_csv_files(low_fidelity=low_fidelity, high_fidelity=high_fidelity, points=points)
    model = ctrs.MultiFidelityWavelet().fit(split_levels(low_fidelity, high_fidelity, inputs="a"))
    table = shell(PREDICT + " --model wavelets --plot step.png").table
    assert_allclose(table.T, model.predict(points, return_std=True), rtol=1e-6, atol=1e-12)


def test_reversed_fidelity_order_prints_note(shell, runs):
    assert (
        "reverse order"
        in shell("surrogate high_fidelity.csv low_fidelity.csv --target y --at points.csv").err
    )


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("points", lambda frame: frame[["a"]], "points.csv has no column 'b'"),
        ("high_fidelity", lambda frame: frame[["a", "y"]], "specify the inputs: --input a"),
        ("low_fidelity", lambda frame: frame[["y"]], "low_fidelity.csv has no numeric column"),
        ("high_fidelity", lambda frame: frame[["a", "b"]], "high_fidelity.csv has no column 'y'"),
        ("high_fidelity", lambda frame: frame.assign(y=None), "high_fidelity.csv has no sample"),
        ("low_fidelity", lambda frame: frame.assign(a=frame["a"][1:]), "line 2, column 'a'"),
        ("points", lambda frame: frame[:0], "no rows"),
    ],
)
def test_error_names_the_incomplete_file(shell, runs, name, change, cause):
    write_csv_files(**{name: change(pd.read_csv(f"{name}.csv"))})
    assert cause in shell.assert_fails(PREDICT)


@pytest.mark.parametrize(("goal", "sign"), [("explore", 1), ("minimize", 1), ("maximize", -1)])
def test_suggest_matches_study_with_imported_trials(shell, runs, goal, sign):
    low_fidelity, high_fidelity, _ = runs
    table = shell(f"{SUGGEST} --count 2 --goal {goal} --bounds a=0:1 --bounds B=-5:100").table
    study = ctrs.Study(
        {"a": (0, 1), "b": (-5, 100)},
        [1, 5],
        math.inf,
        goal=goal.replace("max", "min"),
        runs=[(X, sign * y) for X, y in split_levels(low_fidelity, high_fidelity)],
    )
    assert list(table) == ["level", "a", "b"]
    assert_allclose(table, [[trial.level, *trial.x] for trial in (study.ask(), study.ask())])


def test_suggest_respects_budget_and_sampled_range(shell, runs):
    result = shell(f"{SUGGEST} --count 20 --budget 7 --plot next.png")
    assert 0 < result.table["level"].map({0: 1, 1: 5}).sum() <= 7
    assert result.table["b"].between(0, 100).all()
    assert "--budget" in result.err
    assert Path("next.png").read_bytes().startswith(b"\x89PNG")


def test_suggest_accepts_empty_files_and_escapes_names(shell):
    for name in ("low_fidelity", "high_fidelity"):
        Path(f"{name}.csv").write_text("=a,level,y\n")
    assert "--bounds" in shell.assert_fails(SUGGEST)
    table = shell(f"{SUGGEST} --bounds =a=2:3 --bounds level=0:1").table
    assert list(table) == ["fidelity level", "'=a", "level"]
    assert table["'=a"].between(2, 3).all()
    assert table["'=a"].nunique() > 1


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--costs 1", "--costs"),
        ("--costs one,two", "--costs"),
        ("--costs 1,-2", "costs"),
        ("--bounds a", "NAME=LOW:HIGH"),
        ("--bounds c=0:1", "unknown input 'c'; expected one of 'a', 'b'"),
        ("--bounds a=1:0", "no range"),
        ("--input y", "both the target and an input"),
    ],
)
def test_suggest_rejects_invalid_options(shell, runs, options, cause):
    assert cause in shell.assert_fails(f"{SUGGEST} {options}")


@pytest.mark.parametrize("name", ["Sample Index", "number", "Run #", "DesignPoint"])
def test_row_counter_is_not_an_input(shell, runs, name):
    low_fidelity, high_fidelity, _ = runs
    write_csv_files(
        low_fidelity=low_fidelity.assign(**{name: range(1, 26)}),
        high_fidelity=high_fidelity.assign(**{name: range(26, 34)}),
    )
    assert list(shell(SUGGEST).table) == ["level", "a", "b"]


@pytest.mark.parametrize("name", ["lift", "z", "Versuch"])
def test_possible_output_or_counter_requires_input_option(shell, runs, name):
    low_fidelity = runs[0]
    extra = range(25) if name == "Versuch" else np.exp(low_fidelity["a"]) * low_fidelity["b"]
    write_csv_files(low_fidelity=low_fidelity.assign(**{name: extra}))
    command = "suggest low_fidelity.csv --target y --costs 1"
    advice = shell.assert_fails(command).partition("specify the inputs: ")[2]
    assert advice == "--input a --input b"
    assert list(shell(f"{command} {advice}").table)[-2:] == ["a", "b"]


def test_mixture_and_integer_inputs_are_inputs(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame((100 * rng.dirichlet([1, 1, 1], 30)).round(1), columns=list("abc"))
    frame["blade number"], frame["y"] = rng.integers(2, 6, 30), rng.random(30)
    frame.to_csv(path := tmp_path / "runs.csv", index=False)
    with pytest.warns(Note, match="the inputs are"):
        assert read_runs([str(path)], Dialect(), ["y"], []).inputs == [
            "a",
            "b",
            "blade number",
            "c",
        ]


def test_validate_matches_cross_validate(shell):
    runs = pd.DataFrame({"a": np.linspace(0, 1, 5)}).assign(y=lambda runs: np.sin(3 * runs.a))
    write_csv_files(runs=runs)
    table = shell("surrogate runs.csv --target y --validate --level 0.8 --plot scores.png").table
    report = ctrs.cross_validate(ctrs.Kriging().fit(runs[["a"]], runs.y), confidence=0.8)
    assert table.columns.tolist() == ["target", "samples", "rmse", "r2", "coverage"]
    assert table.iloc[0, 1:].tolist() == pytest.approx([5, report.rmse, report.r2, report.coverage])
    assert Path("scores.png").stat().st_size > 1000
