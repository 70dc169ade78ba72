"""All variable types, and tables of candidates."""

import numpy as np
import pandas as pd
import pytest
from study.helpers import create_study, run_to_completion

import ctrs

MIXED = ctrs.Space(
    {
        "wall": (1, 5),
        "rate": ctrs.Log(1e-4, 1),
        "ribs": range(2, 9, 2),
        "alloy": ["steel", "titanium", None],
        "bolt": [12, 6, 8.5],
    }
)


def test_trials_have_correct_types_and_cover_space():
    study = create_study(bounds=MIXED, costs=[1], budget=40)
    params = [trial.params for trial in iter(study.ask, None)]
    assert all(type(p["ribs"]) is int and 1 <= p["wall"] <= 5 for p in params)
    assert {p["ribs"] for p in params} == {2, 4, 6, 8}
    assert {p["alloy"] for p in params} == {"steel", "titanium", None}
    assert {p["bolt"] for p in params} == {6, 8.5, 12}
    assert 0.3 < np.mean([p["rate"] < 1e-2 for p in params]) < 0.7


def test_params_are_passed_to_simulator_and_stored_in_history():
    study = create_study(bounds=MIXED, costs=[1], budget=5).run(lambda p: p.pop("ribs") * p["wall"])
    history = study.history_
    assert list(history.y) == list(history.ribs * history.wall)
    assert study.best_.outputs == {"y": history.y.min()}
    assert list(study.best_.params) == list(MIXED.names)


@pytest.mark.parametrize("goal", ["explore", "minimize"])
def test_small_space_is_enumerated_without_duplicates(goal):
    space = ctrs.Space({"n": range(3), "kind": ["a", "b"], "fixed": ["only"]})
    study = ctrs.Study(space, [1], 100, goal=goal).run(lambda p: p["n"] + (p["kind"] == "a"))
    assert (study.spent_, study.best_.params) == (6, {"n": 0, "kind": "b", "fixed": "only"})
    assert not study.history_.duplicated(["n", "kind"]).any()


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_best_row_of_candidate_table_is_found(library):
    rng = np.random.default_rng(0)
    columns = {"name": [f"m{n}" for n in range(500)], "a": rng.random(500), "b": rng.random(500)}
    columns |= {"rings": rng.integers(1, 4, 500), "family": rng.choice(["x", "y"], 500).tolist()}
    table = pytest.importorskip(library).DataFrame(columns)

    def compute_uptake(p):
        return p["rings"] / 4 - (p["a"] - 0.6) ** 2 - (p["b"] - 0.2) ** 2 + (p["family"] == "y") / 9

    study = ctrs.Study(ctrs.Space(table), [1], 20, goal="maximize").run(compute_uptake)
    rows = pd.DataFrame(columns).to_dict("records")
    assert study.best_.params == max(rows, key=compute_uptake)
    assert all(row in rows for row in study.history_[list(columns)].to_dict("records"))


def test_imported_trials_are_matched_by_name():
    space = ctrs.Space({"n": range(5), "kind": ["a", "b"]})
    runs = pd.DataFrame({"mass": [2, np.nan], "kind": ["b", "a"], "n": [3.0, 1.0]})
    study = create_study(
        bounds=space, costs=[1], goal={"mass": "minimize"}, runs=[(runs, runs[["mass"]])]
    )
    assert study.best_.params == {"n": 3, "kind": "b"}
    assert len(run_to_completion(study, [lambda x: 5.0]).history_) == 10


@pytest.mark.parametrize(
    ("variables", "error", "message"),
    [
        ([(0, 1)], TypeError, "dict of variables"),
        ({}, ValueError, "one or more"),
        ({1: (0, 1)}, TypeError, "must be strings"),
        ({"a": (2, 1)}, ValueError, "'a' must have low < high"),
        ({"a": (1, 2, 3)}, ValueError, "'a' must be a .* pair, or a list"),
        ({"a": (0, np.inf)}, ValueError, "'a' must be finite"),
        ({"a": range(0)}, ValueError, "at least one"),
        ({"a": []}, ValueError, "at least one"),
        ({"a": {"x", "y"}}, TypeError, "a range or a list"),
        ({"a": [print]}, TypeError, "must be a string, a number"),
        (pd.DataFrame({"a": [1.0, np.nan]}), ValueError, "column 'a' has a missing number"),
        (pd.DataFrame({"a": []}), ValueError, "candidates"),
    ],
)
def test_invalid_space_is_rejected(variables, error, message):
    with pytest.raises(error, match=message):
        ctrs.Space(variables)


def test_log_rejects_nonpositive_bound():
    with pytest.raises(ValueError, match="0 < low < high"):
        ctrs.Log(0, 1)
