"""The ranking of trials in `best_` and `front_`, with and without noise."""

import numpy as np
import pandas as pd
import pytest
from study.helpers import SpaceFillingModel

import ctrs

GRID = np.linspace(0, 1, 41)


def create_study(x, y, goal="minimize", model=None):
    return ctrs.Study([(0, 1)], [1], 1, model, goal, runs=[(x[:, None], y)])


@pytest.mark.parametrize(("goal", "sign"), [("minimize", 1), ("maximize", -1)])
def test_best_trial_of_noisy_objective_beats_best_observation(goal, sign):
    truth, regrets = (GRID - 0.4) ** 2, []
    for seed in range(8):
        y = truth + 0.08 * np.random.default_rng(seed).standard_normal(len(GRID))
        best = create_study(GRID, sign * y, goal).best_
        assert best.y == sign * y[best.id]
        regrets.append([truth[best.id], truth[y.argmin()]])
    regret, observed_regret = np.mean(regrets, axis=0)
    assert regret < observed_regret / 2


@pytest.mark.parametrize("model", [None, SpaceFillingModel()])
def test_lucky_replicate_at_worst_point_is_not_best(model):
    x = np.repeat([0, 0.5, 1], 10)
    y = x + 0.4 * np.random.default_rng(0).standard_normal(30)
    y[-1] = y.min() - 0.1
    assert create_study(x, y, model=model).best_.x[0] == 0


@pytest.mark.parametrize(
    "y",
    [
        np.sin(9 * GRID),
        np.abs(GRID - 0.37),
        (GRID - 0.4) ** 2 + (GRID < 0.45),
        GRID - 2 * np.exp(-(((GRID - 0.7) / 0.02) ** 2)),
    ],
    ids=["smooth", "kink", "jump", "narrow well"],
)
def test_best_trial_of_deterministic_objective_is_best_observation(y):
    assert create_study(GRID, y).best_.y == y.min()


@pytest.mark.parametrize("slope", [0, 0.3])
def test_step_function_is_not_treated_as_noise(slope):
    for seed in range(12):
        rng = np.random.default_rng(seed)
        x, centre, step_count = rng.random(40), rng.uniform(0.3, 0.7), rng.integers(4, 9)
        y = (np.floor(step_count * x) / step_count - centre) ** 2 + slope * x / step_count
        assert create_study(x, y).best_.y == y.min()


def compute_rough_objective(x):
    """A bowl with ripples that are far finer than the spacing of the trials."""
    return (x - 0.4) ** 2 + 0.08 * np.sin(1e6 * x**2)


@pytest.mark.parametrize("is_table", [False, True])
def test_run_repeats_best_observation_to_rule_out_noise(is_table):
    outcomes = []
    for seed in range(6):
        table = pd.DataFrame({"x": np.random.default_rng(seed).random(30)})
        space = ctrs.Space(table if is_table else {"x": (0, 1)})
        study = ctrs.Study(space, [1], 32, SpaceFillingModel(), "minimize", seed=seed)
        history = study.run(lambda params: compute_rough_objective(params["x"])).history_
        assert study.spent_ <= 32
        outcomes.append((history.duplicated("x").sum(), study.best_.y == history.y.min()))
    # With no replicate, the last result can still change `best_`.
    assert set(outcomes) <= {(1, True), (0, True), (0, False)}
    assert outcomes.count((0, False)) <= 1 < outcomes.count((1, True))


def test_run_repeats_no_trial_of_smooth_objective():
    study = ctrs.Study([(0, 1)], [1], 20, SpaceFillingModel(), "minimize")
    assert not study.run(lambda x: np.sin(9 * x[0])).history_.duplicated("x0").any()


def test_rows_that_differ_only_in_label_are_not_replicates():
    x = np.repeat(GRID[::4], 2)
    table = pd.DataFrame({"part": [f"P{index}" for index in range(len(x))], "x": x})
    offsets = dict(zip(table.part, 0.2 * np.random.default_rng(0).random(len(x)), strict=True))
    study = ctrs.Study(ctrs.Space(table), [1], 30, SpaceFillingModel(), "minimize")
    study.run(lambda params: (params["x"] - 0.4) ** 2 + offsets[params["part"]])
    assert study.best_.y == study.history_.y.min()


def test_front_of_noisy_objectives_excludes_dominated_region():
    noise = 0.04 * np.random.default_rng(0).standard_normal((2, len(GRID)))
    Y = pd.DataFrame({"f": (GRID - 0.3) ** 2 + noise[0], "g": (GRID - 0.7) ** 2 + noise[1]})
    goal = dict.fromkeys(Y, "minimize")
    study = ctrs.Study({"x": (0, 1)}, [1], 1, goal=goal, runs=[(GRID[:, None], Y)])
    x = np.array([run.x[0] for run in study.front_])
    assert len(x) > 12
    assert (np.abs(x - 0.5) < 0.28).all()


@pytest.mark.parametrize("has_penalty", [False, True])
def test_noise_is_detected_in_scattered_trials(has_penalty):
    regrets = []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        X = rng.uniform(-1, 1, (40, 2))
        truth = (X**2).sum(axis=1)
        y = np.where(has_penalty & (X[:, 0] > 0.7), 1e6, truth + 0.3 * rng.normal(size=40))
        best = ctrs.Study([(-1, 1)] * 2, [1], 1, goal="minimize", runs=[(X, y)]).best_
        regrets.append(truth[[best.id, y.argmin()]] - truth.min())
    regret, observed_regret = np.mean(regrets, axis=0)
    assert regret < 0.8 * observed_regret
