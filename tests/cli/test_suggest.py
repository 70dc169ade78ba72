"""`ctrs suggest` on design problems."""

import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ctrs
from ctrs.cli.input_constraints import find_constant_sums, parse_input_constraint

MINIMIZE_MASS = "suggest runs.csv --target mass --goal minimize --constraint stress<=100 --count 2"


@pytest.fixture
def runs(shell):
    rng = np.random.default_rng(0)
    runs = pd.DataFrame({"wall": rng.uniform(1, 5, 14).round(2), "ribs": np.arange(14) % 7 + 2})
    runs["alloy"], runs["name"] = ["steel", "=zinc"] * 7, [f"part {n}" for n in range(14)]
    runs["mass"] = (runs.wall + runs.ribs / 4) * np.where(runs.alloy == "steel", 8, 7)
    runs["stress"] = 900 / runs.wall / runs.ribs
    runs[["mass", "stress"]] = runs[["mass", "stress"]].round(3)
    runs.to_csv("runs.csv", index=False)
    return runs


def test_matches_study_with_integers_categories_and_constraints(shell, runs):
    result = shell(f"{MINIMIZE_MASS} --bounds wall=1:5 --plot next.png")
    study = ctrs.Study(
        ctrs.Space({"alloy": ["=zinc", "steel"], "ribs": range(2, 9), "wall": (1, 5)}),
        [1],
        math.inf,
        goal={"mass": "minimize"},
        constraints={"stress": (None, 100)},
        runs=[(runs, runs[["mass", "stress"]])],
    )
    expected = pd.DataFrame([{"level": 0, **study.ask().params} for _ in range(2)])
    pd.testing.assert_frame_equal(result.table, expected.replace("=zinc", "'=zinc"))
    assert "treating 'ribs' as integer" in result.err
    assert Path("next.png").exists()


def test_file_format_does_not_change_suggestions(shell, runs):
    expected = shell(MINIMIZE_MASS).table
    runs.loc[2, "alloy"] = " STEEL "
    runs.iloc[:, ::-1].to_csv("runs.csv", index=False, sep=";", decimal=",")
    pd.testing.assert_frame_equal(shell(MINIMIZE_MASS).table, expected)


def test_low_fidelity_file_may_lack_one_of_two_targets(shell, runs):
    runs.drop(columns="stress").to_csv("low.csv", index=False)
    command = "suggest low.csv runs.csv --costs 1,5 --target mass --target stress --count 1"
    assert list(shell(f"{command} --goal minimize").table) == ["level", "alloy", "ribs", "wall"]
    assert "need --goal" in shell.assert_fails(command)


def test_bounds_determine_input_type(shell):
    Path("runs.csv").write_text("alloy,bolt,ribs,wall,mass,stress\n")
    bounds = "--bounds alloy=a,b --bounds bolt=6,8 --bounds ribs=2:8 --bounds wall=1:5"
    table = shell(f"{MINIMIZE_MASS} --count 8 {bounds} --integer ribs").table
    assert (set(table.alloy), set(table.bolt)) == ({"a", "b"}, {6, 8})
    assert (table.ribs.dtype.kind, table.wall.dtype.kind) == ("i", "f")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--constraint stress", "NAME<=HIGH"),
        ("--constraint wall*ribs<=9", "linear expression"),
        ("--constraint wall+ribs=99", "satisfies the constraints"),
        ("--constraint strain<=1", "no column 'strain'"),
        ("--constraint stress>=200", "low < high"),
        ("--goal maximize", "one --goal"),
        ("--integer spars", "unknown input 'spars'"),
        ("--bounds alloy=1:2", "is categorical"),
        ("--model wavelets", "Cokriging"),
    ],
)
def test_invalid_options_are_rejected(shell, runs, options, cause):
    assert cause in shell.assert_fails(f"{MINIMIZE_MASS} {options}")


def test_bounds_may_exclude_observed_categories(shell, runs):
    assert set(shell(f"{MINIMIZE_MASS} --bounds alloy=steel,brass").table.alloy) <= {
        "steel",
        "brass",
    }


def test_samples_at_unit_interval_endpoints_do_not_imply_integer_input(shell):
    Path("ends.csv").write_text("x,y\n0,3.0\n1,15.8\n")
    assert 0 < shell("suggest ends.csv --target y --bounds x=0:1 --count 1").table.x[0] < 1


def write_mixture(row_count, decimals):
    rng = np.random.default_rng(0)
    runs = pd.DataFrame(100 * rng.dirichlet([2, 2, 2], row_count), columns=["a", "b", "c"])
    runs["heat"] = rng.uniform(20, 80, row_count)
    runs["y"] = np.sin(runs.a / 30) + np.cos(runs.b * runs.heat / 900) + rng.random(row_count)
    runs.round(decimals).to_csv("mix.csv", index=False)


@pytest.mark.parametrize(("row_count", "decimals"), [(3, 15), (12, 1)])
def test_sum_shared_by_all_rows_is_kept(shell, row_count, decimals):
    write_mixture(row_count, decimals)
    result = shell("suggest mix.csv --target y --goal maximize --count 3")
    np.testing.assert_allclose(result.table[["a", "b", "c"]].sum(axis=1), 100, 1e-12)
    assert "keeping 'a + b + c' at 100" in result.err


def test_input_constraints_override_shared_sum(shell):
    write_mixture(8, 3)
    options = "--constraint a+b+c=90 --constraint 2*a<=heat-10 --count 3"
    table = shell(f"suggest mix.csv --target y {options}").table
    np.testing.assert_allclose(table.a + table.b + table.c, 90)
    assert (2 * table.a <= table.heat - 10).all()


def test_output_name_may_contain_operator(shell, runs):
    expected = shell(MINIMIZE_MASS).table
    runs.rename(columns={"stress": "wall+ribs"}).to_csv("runs.csv", index=False)
    actual = shell(MINIMIZE_MASS.replace("stress", "wall+ribs")).table
    pd.testing.assert_frame_equal(actual, expected)


@pytest.mark.parametrize(
    ("text", "coefficients", "lower", "upper"),
    [
        ("a + 2 a-b == 1e-2", {"a": 1, "a-b": 2}, 0.01, 0.01),
        ("-A + 3 >= .5*b - 1", {"a": -1, "b": -0.5}, -4, None),
        ("a - b<2b", {"a": 1, "b": -3}, None, 0),
    ],
)
def test_linear_expression_is_parsed(text, coefficients, lower, upper):
    expected = ctrs.LinearConstraint(coefficients, lower, upper)
    assert parse_input_constraint(text, ["a", "b", "a-b"]) == expected


@pytest.mark.parametrize("row_count", [3, 6, 40])
def test_constant_sums_are_found_only_where_present(row_count):
    for seed in range(5):
        rng = np.random.default_rng(seed)
        independent = pd.DataFrame(rng.integers(1, 9, (row_count, 6)), columns=list("uvwxyz"))
        assert not list(find_constant_sums(independent))
        fractions = pd.DataFrame(rng.dirichlet([1] * 4, row_count).round(3), columns=list("abcd"))
        expected = ctrs.LinearConstraint(dict.fromkeys("abcd", 1), 1, 1)
        assert list(find_constant_sums(fractions.join(independent))) == [expected]


MIXTURE_VARIANTS = {
    "float32": lambda X: X.astype(np.float32),
    "mixed precision": lambda X: np.vstack([X[:8].round(1), X[8:]]),
    "narrow ranges": lambda X: (0.05 * X + [80, 10, 5]).round(1),
    "integers": lambda X: (0.3 * X + [50, 15, 5]).round(),
}


@pytest.mark.parametrize("variant", MIXTURE_VARIANTS)
@pytest.mark.parametrize("pressure_scale", [1, 1e9])
def test_constant_sum_is_found_at_any_precision_and_scale(variant, pressure_scale):
    rng = np.random.default_rng(0)
    X = MIXTURE_VARIANTS[variant](100 * rng.dirichlet([2] * 3, 12))
    inputs = pd.DataFrame(X, columns=list("abc"), dtype=float)
    inputs[["inlet", "outlet"]] = pressure_scale * rng.uniform(1, 9, (12, 2))
    expected = ctrs.LinearConstraint(dict.fromkeys("abc", 1), 100, 100)
    assert list(find_constant_sums(inputs)) == [expected]


def test_constant_sum_includes_component_below_rounding_error():
    rng = np.random.default_rng(0)
    inputs = pd.DataFrame(rng.integers(10, 40, (12, 2)), columns=["a", "b"])
    inputs["trace"] = rng.uniform(0.1, 0.4, 12).round(2)
    inputs["c"] = 100 - inputs.sum(axis=1)
    assert [set(c.coefficients) for c in find_constant_sums(inputs)] == [set(inputs)]


def test_mirrored_columns_of_short_latin_hypercube_are_not_a_mixture():
    inputs = pd.DataFrame({"a": [0, 50, 100], "b": [100, 50, 0], "c": [50, 0, 100]})
    assert not list(find_constant_sums(inputs))
    assert len(list(find_constant_sums(inputs[["a", "b"]]))) == 1


def test_limit_on_mixture_component_is_not_read_as_output_constraint(shell):
    write_mixture(12, 1)
    command = "suggest mix.csv --target y --goal maximize --constraint a<=40"
    assert "'a' may be an input" in shell.assert_fails(command)
    table = shell(f"{command} --bounds a=0.0:100.0").table
    np.testing.assert_allclose(table.a + table.b + table.c, 100)
    assert (table.a <= 40).all()


def test_contour_suggests_trials_near_the_threshold(shell, runs):
    command = "suggest runs.csv --target stress --input wall --input ribs --contour 100"
    table = shell(f"{command} --count 2").table
    assert (900 / table.wall / table.ribs).tolist() == pytest.approx([100, 100], rel=0.2)
    assert "excludes --goal" in shell.assert_fails(f"{command} --goal minimize")
    assert "one --contour for each" in shell.assert_fails(f"{command} --target mass")
