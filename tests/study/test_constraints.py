"""Known constraints on the inputs."""

import copy
import itertools
import math

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog
from study.helpers import KRIGING, SpaceFillingModel

import ctrs
from ctrs import LinearConstraint
from ctrs.study import Candidates

TOTAL = LinearConstraint({"a": 1, "b": 1, "c": 1}, 100, 100)
MIXTURE = ctrs.Space(dict.fromkeys("abc", (0, 100)), [TOTAL])
SQUARE = ctrs.Space({"a": (0, 1), "b": (0, 1)})


class RandomModel(SpaceFillingModel):
    """A custom model that ignores the constraints."""

    def offers(self, state):
        X = state.create_rng().random((4, state.dimensions))
        return [Candidates(state.highest_level, X, np.ones(4))]


def simulate_blend(p):
    return (p["a"] - 20) ** 2 + (p["b"] - 30) ** 2 + (p["c"] - 80) ** 2


def is_in_disc(p):
    return p["a"] ** 2 + p["b"] ** 2 < 0.5


def sample_params(space, count=200):
    U = space.sample_designs(np.random.default_rng(0), count)
    return pd.DataFrame(map(space.decode_point, U), columns=space.names)


@pytest.mark.parametrize(
    ("model", "goal"),
    [
        (KRIGING, "explore"),
        (KRIGING, "minimize"),
        (ctrs.MultiFidelityWavelet(), "explore"),
        (RandomModel(), "minimize"),
    ],
)
def test_every_trial_satisfies_constraints_and_predicate(model, goal):
    space = ctrs.Space(
        {"a": (0, 100), "b": ctrs.Log(1, 100), "c": range(101)},
        [TOTAL, LinearConstraint({"a": 1, "b": -2}, lower=0)],
    )
    study = ctrs.Study(space, [1, 3], 40, model, goal, is_feasible=lambda p: p["a"] * p["c"] < 1500)
    history = study.run([simulate_blend] * 2).history_
    assert study.spent_ > 37
    np.testing.assert_allclose(history.a + history.b + history.c, 100, 1e-12)
    assert ((history.a >= 2 * history.b) & (history.a * history.c < 1500)).all()
    assert not history.duplicated(["level", "a", "b", "c"]).any()


def test_minimum_on_equality_is_found():
    study = ctrs.Study(MIXTURE, [1], 16, goal="minimize").run(simulate_blend)
    assert study.best_.x == pytest.approx([10, 20, 70], abs=0.5)


def test_minimum_at_vertex_of_inequalities_is_found():
    constraints = [
        LinearConstraint({"a": 2, "b": 1}, upper=1.3),
        LinearConstraint({"a": 1, "b": 3}, upper=1.9),
    ]
    space = ctrs.Space({"a": (0, 1), "b": (0, 1)}, constraints)
    study = ctrs.Study(space, [1], 9, goal="maximize").run(lambda p: p["a"] + p["b"])
    assert study.best_.x == pytest.approx([0.4, 0.5], abs=1e-6)


def test_minimum_on_predicate_boundary_is_found():
    study = ctrs.Study(SQUARE, [1], 12, goal="maximize", is_feasible=is_in_disc)
    assert study.run(lambda p: p["a"] + p["b"]).best_.y == pytest.approx(1, abs=1e-3)


def test_initial_design_covers_interior_of_simplex():
    study = ctrs.Study(MIXTURE, [1], 100)
    X = np.array([study.ask().x for _ in range(8)])
    assert X.min() > 0
    assert (X.max(axis=0) > 55).all()


@pytest.mark.parametrize("seed", range(10))
def test_samples_satisfy_random_mixed_constraints(seed):
    rng = np.random.default_rng(seed)
    variables = {"a": (-5, 5), "b": ctrs.Log(0.01, 10), "c": range(9), "d": [1, 2, 7], "e": (0, 9)}
    matrix = rng.normal(size=(4, 5))
    sums = matrix @ [1, 0.5, 3, 2, 4]
    constraints = [
        LinearConstraint(dict(zip(variables, row, strict=True)), total - slack, total + slack)
        for row, total, slack in zip(matrix, sums, [0, 0.1, 1, 3], strict=True)
    ]
    samples = sample_params(ctrs.Space(variables, constraints), 20)
    assert len(samples.drop_duplicates()) > 1
    assert (np.abs(samples.to_numpy() @ matrix.T - sums) <= [1e-9, 0.1, 1, 3]).all()


def test_samples_approach_extremes_of_linear_program():
    constraints = [TOTAL, LinearConstraint({"a": 1, "b": -1}, upper=-20)]
    samples = sample_params(ctrs.Space(dict.fromkeys("abc", (0, 100)), constraints), 1000)
    for index, name in enumerate("abc"):
        program = linprog(-np.eye(3)[index], [[1, -1, 0]], [-20], [[1, 1, 1]], [100], (0, 100))
        assert -0.9 * program.fun < samples[name].max() <= -program.fun


def test_integer_equality_with_unique_solution_is_solved():
    constraint = LinearConstraint(
        {"a": 1009, "b": 1013}, 1009 * 700 + 1013 * 3, 1009 * 700 + 1013 * 3
    )
    space = ctrs.Space({"a": range(1000), "b": range(1000)}, [constraint])
    study = ctrs.Study(space, [1], 5, SpaceFillingModel())
    assert (study.ask().params, study.ask()) == ({"a": 700, "b": 3}, None)


@pytest.mark.parametrize("is_table", [False, True])
def test_finite_space_ends_after_its_feasible_designs(is_table):
    grid = pd.DataFrame(itertools.product(range(4), repeat=2), columns=["a", "b"])
    variables = grid if is_table else {"a": range(4), "b": range(4)}
    space = ctrs.Space(variables, [LinearConstraint({"a": 1, "b": 1}, upper=2)])
    study = ctrs.Study(space, [1], 50, goal="maximize", is_feasible=lambda p: p["a"] != 1)
    history = study.run(lambda p: p["a"] + 2 * p["b"]).history_
    assert sorted(zip(history.a, history.b, strict=True)) == [(0, 0), (0, 1), (0, 2), (2, 0)]


def test_small_feasible_region_of_predicate_is_sampled():
    study = ctrs.Study([(0, 1)] * 2, [1], 3, is_feasible=lambda x: math.dist(x, (0.3, 0.6)) < 0.02)
    assert [math.dist(trial.x, (0.3, 0.6)) < 0.02 for trial in iter(study.ask, None)] == [True] * 3


def test_infeasible_imported_trial_is_never_best():
    study = ctrs.Study(MIXTURE, [1], 5, goal="minimize", is_feasible=lambda p: p["a"] < 50)
    for values, y in [([10, 10, 10], 0), ([60, 20, 20], 1), ([20, 20, 60], 2)]:
        study.add(values, y)
    assert study.best_.y == 2


def test_constraints_survive_save_and_resume(tmp_path):
    with ctrs.Study(MIXTURE, [1], 5, path=tmp_path / "study.db") as study:
        study.tell(study.ask(), 1)
        ctrs.save(study, tmp_path / "study.ctrs")
    loaded = ctrs.load(tmp_path / "study.ctrs")
    assert loaded.bounds == MIXTURE
    with ctrs.Study(MIXTURE, [1], 5, path=tmp_path / "study.db") as resumed:
        assert resumed.ask() == loaded.ask()
    narrower = ctrs.Space(dict.fromkeys("abc", (0, 100)), [TOTAL, LinearConstraint({"a": 1}, 5)])
    with pytest.raises(ValueError, match="same bounds or wider"):
        ctrs.Study(narrower, [1], 5, path=tmp_path / "study.db")


def test_predicate_survives_copy_and_new_bounds_but_is_not_saved(tmp_path):
    study = ctrs.Study(SQUARE, [1], 30, is_feasible=is_in_disc)
    study.bounds = ctrs.Space({"a": (0, 3), "b": (0, 3)})
    study_copy = copy.copy(study)
    assert all(is_in_disc(s.ask().params) for s in (study, study_copy) for _ in range(3))
    with pytest.raises(TypeError, match="is_feasible"):
        ctrs.save(study, tmp_path / "study.ctrs")


@pytest.mark.parametrize(
    ("create", "error", "message"),
    [
        (lambda: LinearConstraint({"a": 1}), ValueError, "requires lower, upper or both"),
        (lambda: LinearConstraint({"a": 0}, 1), ValueError, "non-zero"),
        (lambda: LinearConstraint({"a": 1}, 2, 1), ValueError, "lower <= upper"),
        (lambda: LinearConstraint({"a": math.nan}, 1), ValueError, "must be finite"),
        (lambda: LinearConstraint([1, 1], 1), TypeError, "dict by name"),
        (lambda: ctrs.Space({"a": (0, 1)}, [TOTAL]), ValueError, "unknown variable 'b'"),
        (lambda: ctrs.Space({"a": (0, 1)}, {"a": (0, 1)}), TypeError, "LinearConstraint"),
        (lambda: ctrs.Space(dict.fromkeys("abc", "xy"), [TOTAL]), TypeError, "variable 'a'"),
        (lambda: ctrs.Space({n: ["x", "y"] for n in "abc"}, [TOTAL]), ValueError, "not numeric"),
        (lambda: ctrs.Space(dict.fromkeys("abc", (0, 30)), [TOTAL]), ValueError, "none of"),
        (lambda: ctrs.Study(SQUARE, [1], 5, is_feasible=True), TypeError, "must be a function"),
        (lambda: ctrs.Study(SQUARE, [1], 5, is_feasible=len).ask(), TypeError, "True or False"),
        (
            lambda: ctrs.Study(SQUARE, [1], 5, is_feasible=lambda p: False).ask(),
            ValueError,
            "none of",
        ),
    ],
)
def test_invalid_constraints_are_rejected(create, error, message):
    with pytest.raises(error, match=message):
        create()


def test_inequality_on_large_integers_is_exact():
    variables = {"n": range(10**9, 10**9 + 20), "k": range(20)}
    space = ctrs.Space(variables, [LinearConstraint({"n": 1, "k": 1}, upper=10**9 + 10)])
    assert sample_params(space).sum(axis=1).max() == 10**9 + 10


def test_imported_trial_may_have_rounded_values():
    study = ctrs.Study(MIXTURE, [1], 5, goal="minimize")
    study.add([33.3333] * 3, 1.0)
    assert study.best_.y == 1
