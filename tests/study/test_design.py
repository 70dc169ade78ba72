"""Named outputs, constraints and trade-offs."""

import copy
import math

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy.integrate import quad
from scipy.spatial.distance import pdist
from scipy.stats import norm

import ctrs
from ctrs.study.acquisition import criteria
from ctrs.study.goal import find_nondominated

SQUARE = ctrs.Space({"a": (0, 1), "b": (0, 1)})
PANEL = ctrs.Space(
    {"wall": (1.0, 5.0), "ribs": range(2, 9), "alloy": ["steel", "titanium", "zinc"]}
)
MIN_MASS = {"goal": {"mass": "minimize"}, "constraints": {"stress": (None, 100)}}
TWO_OBJECTIVES = {"goal": {"price": "minimize", "life": "maximize"}}


def simulate_panel(p, error=0.0):
    density = {"steel": 7.8, "titanium": 4.5, "zinc": 7.1}[p["alloy"]]
    stress = 900 / p["wall"] / p["ribs"] ** (1 + error)
    return {"mass": density * (p["wall"] + p["ribs"] / 4), "stress": stress, "note": "fine"}


def simulate_wear(p):
    return {"price": p["a"] ** 2 + (p["b"] - 0.4) ** 2, "life": p["a"]}


@pytest.mark.parametrize("sign", [0, 1, -1])
@pytest.mark.parametrize(("mean", "std"), [(0, 1), (-2, 0.7), (3, 0.5), (0.31, 1e-3)])
def test_log_improvement_matches_quadrature(mean, std, sign):
    def compute_loss(y):
        return sign * math.exp(sign * y) if sign else y

    def compute_weighted_gain(z):
        return (compute_loss(0.3) - compute_loss(mean + std * z)) * norm.pdf(z)

    integral = quad(compute_weighted_gain, -15, (0.3 - mean) / std, epsabs=0)[0]
    actual = criteria.compute_log_improvement(np.array(mean), np.array(std), 0.3, sign)
    assert actual == pytest.approx(math.log(integral), abs=1e-6)


@pytest.mark.parametrize("sign", [0, 1, -1])
def test_log_criteria_are_finite_and_monotonic_in_tails(sign):
    mean, std = np.geomspace(10, 1e7, 50), np.full(50, 0.1)
    for logs in (
        criteria.compute_log_improvement(mean, std, 0.0, sign),
        criteria.compute_log_feasibility(mean, std, 0, 1),
    ):
        assert np.isfinite(logs).all()
        assert (np.diff(logs) < 0).all()


def test_feasibility_between_two_limits():
    mean = np.linspace(-3, 4, 15)
    expected = norm.cdf(1, mean, 0.8) - norm.cdf(0, mean, 0.8)
    np.testing.assert_allclose(
        np.exp(criteria.compute_log_feasibility(mean, np.full(15, 0.8), 0, 1)), expected
    )


@pytest.mark.parametrize("objectives", [2, 3])
def test_hypervolume_improvement_matches_grid_sum(objectives):
    rng = np.random.default_rng(0)
    front = rng.integers(0, 20, (7, objectives)) / 20
    mean, std = rng.random((3, objectives)), rng.uniform(0.1, 0.2, (3, objectives))
    grid = np.stack(np.meshgrid(*[np.arange(-0.975, 1, 0.05)] * objectives), -1).reshape(
        -1, objectives
    )
    nondominated_cells = grid[~(front[:, None] <= grid).all(axis=2).any(axis=0)]
    sums = (
        norm.cdf(nondominated_cells[:, None], mean, std).prod(axis=2).sum(axis=0) * 0.05**objectives
    )
    volume = criteria.HypervolumeImprovement(front, np.ones(objectives), [0] * objectives)
    np.testing.assert_allclose(np.exp(volume.compute_log_expectation(mean, std)), sums, rtol=0.1)


def test_pareto_front_matches_pairwise_comparison():
    losses = np.random.default_rng(0).integers(0, 6, (60, 3))
    dominated = (
        (losses[:, None] <= losses).all(axis=2) & (losses[:, None] < losses).any(axis=2)
    ).any(0)
    np.testing.assert_array_equal(
        losses[find_nondominated(losses)], np.unique(losses[~dominated], axis=0)
    )


def test_constrained_minimum_is_found_in_mixed_space():
    study = ctrs.Study(PANEL, [1, 10], 130, **MIN_MASS).run(
        [lambda p: simulate_panel(p, 0.1), simulate_panel]
    )
    best, history = study.best_, study.history_
    assert best.params == {"wall": pytest.approx(1.5, abs=0.01), "ribs": 6, "alloy": "titanium"}
    assert best.outputs == {name: simulate_panel(best.params)[name] for name in ("mass", "stress")}
    assert best.y == history.mass[history.feasible & (history.level == 1)].min()
    assert study.front_ == [best]
    labels = ctrs.plot.study_progress(study, Figure().subplots()).get_legend_handles_labels()[1]
    assert {"level 0, infeasible", "best so far"} <= set(labels)


def test_copy_selects_same_distinct_trials():
    study = ctrs.Study(SQUARE, [1, 4], 40, **TWO_OBJECTIVES).run([simulate_wear, simulate_wear])
    study.budget = math.inf
    study_copy, trials = copy.copy(study), [study.ask() for _ in range(4)]
    assert trials == [study_copy.ask() for _ in range(4)]
    assert pdist([[*trial.x, trial.level] for trial in trials]).min() > 1e-3


def test_small_feasible_region_is_found():
    def simulate_small_feasible_region(p):
        return {"mass": p["a"], "stress": 99 + 4e3 * ((p["a"] - 0.8) ** 2 + (p["b"] - 0.3) ** 2)}

    study = ctrs.Study(SQUARE, [1], 6, **MIN_MASS).run(simulate_small_feasible_region)
    assert (study.best_, study.front_) == (None, [])
    study.budget = 22
    assert study.run(simulate_small_feasible_region).best_.y == pytest.approx(
        0.8 - 4e3**-0.5, abs=0.005
    )


def test_infeasible_constant_problem_gives_distinct_trials():
    study = ctrs.Study(SQUARE, [1, 4], 40, **MIN_MASS)
    history = study.run([lambda p: {"mass": 0, "stress": 200}] * 2).history_
    assert (study.best_, study.spent_) == (None, 40)
    assert pdist(history[["level", "a", "b"]]).min() > 1e-3


def test_low_fidelity_level_may_omit_output():
    def simulate_low_fidelity(p):
        return {"stress": simulate_panel(p, 0.1)["stress"]}

    study = ctrs.Study(PANEL, [1, 10], 180, **MIN_MASS).run([simulate_low_fidelity, simulate_panel])
    assert study.best_.y < 1.02 * 13.5


def test_low_fidelity_is_sampled_only_if_correlated():
    def simulate_high_fidelity(p):
        return {"mass": math.sin(9 * p["a"]) * math.cos(7 * p["b"]), "stress": 150 * p["b"]}

    def simulate_uncorrelated_level(p):
        return {"mass": math.cos(2 * p["b"] + p["a"]), "stress": 150 * p["a"] ** 2}

    def count_later_low_fidelity_trials(simulate_low_fidelity):
        history = (
            ctrs.Study(SQUARE, [1, 10], 150, **MIN_MASS)
            .run([simulate_low_fidelity, simulate_high_fidelity])
            .history_
        )
        return (history.level[history.spent > 10] == 0).sum()

    assert count_later_low_fidelity_trials(simulate_high_fidelity) >= 20
    assert count_later_low_fidelity_trials(simulate_uncorrelated_level) <= 10


def test_front_covers_true_pareto_front():
    study = ctrs.Study(SQUARE, [1], 18, **TWO_OBJECTIVES).run(simulate_wear)
    price, life = np.array([list(run.outputs.values()) for run in study.front_]).T
    assert np.diff([0, *life, 1]).max() < 0.25
    assert np.median(price - life**2) < 1e-3
    assert study.best_ == study.front_[0]
    line = ctrs.plot.front(study, Figure().subplots()).lines[0]
    np.testing.assert_array_equal(line.get_xydata().T, [price, life])
    assert study.model_.predict([[0.5, 0.4]])[0] == pytest.approx([0.25, 0.5], abs=0.01)


def test_three_objectives():
    corners = {"left": (0.1, 0.1), "right": (0.9, 0.1), "top": (0.5, 0.9)}
    study = ctrs.Study(SQUARE, [1], 16, goal=dict.fromkeys(corners, "minimize"))
    study.run(lambda p: {n: math.dist(p.values(), corner) ** 2 for n, corner in corners.items()})
    assert len(study.front_) >= 11
    assert len(ctrs.plot.front(study, Figure().subplots()).figure.axes) == 2


def test_results_must_name_every_output():
    study = ctrs.Study(SQUARE, [1], 5, **MIN_MASS)
    trial = study.ask()
    for result, error, message in [
        (1.0, TypeError, "a dict with 'mass', 'stress'"),
        ({"mass": 1.0, "Stress": 2.0}, ValueError, "got 'mass', 'Stress'"),
        ({"mass": 1.0, "stress": "high"}, TypeError, "output 'stress'"),
    ]:
        with pytest.raises(error, match=message):
            study.tell(trial, result)
    study.tell(trial, {"mass": 1.0, "stress": math.nan, "cost": 3})
    study.tell(study.ask(), math.nan)
    assert list(study.history_.status) == ["failed"] * 2
    assert (study.history_.y_cost[0], study.best_) == (3, None)


def test_ask_returns_none_when_space_is_exhausted():
    study = ctrs.Study(ctrs.Space({"n": range(3)}), [1, 10], 100, goal="minimize")
    for n in range(3):
        study.add({"n": n}, float(n))
    assert study.ask() is None


def test_journal_capacity_is_reserved_for_high_fidelity(monkeypatch):
    monkeypatch.setattr("ctrs.study.policy.MAX_RUNS", 8)
    study = ctrs.Study([(0, 1)], [1, 1000], 2500, goal="minimize").run([lambda x: x[0]] * 2)
    assert np.bincount(study.history_.level).tolist() == [6, 2]


def test_search_leaves_region_where_only_high_fidelity_fails():
    space = ctrs.Space({"a": (0.1, 1), "b": (0.1, 1)})
    study, failure_count = ctrs.Study(space, [1, 10], 120, **MIN_MASS), 0
    while study.best_ is None:
        trial = study.ask()
        outputs = {"mass": sum(trial.x), "stress": 30 / trial.params["a"]}
        is_failure = trial.level == 1 and outputs["mass"] < 0.9
        study.tell(trial, math.nan if is_failure else outputs)
        failure_count += is_failure
        assert failure_count <= 3
