"""Trial selection by the built-in acquisition functions."""

import copy
import itertools
import math

import numpy as np
import pytest
from scipy.spatial.distance import pdist
from study.helpers import (
    KRIGING,
    SIMULATORS,
    run_to_completion,
    simulate_high_fidelity,
    simulate_low_fidelity,
)

import ctrs
from ctrs._core.validation import Sample
from ctrs.experiments import signals
from ctrs.study.acquisition.gp import KrigingAcquisition
from ctrs.study.acquisition.gp_posterior import Posterior

BOUNDS_1D, BOUNDS_2D = [(0, 1)], [(0, 1)] * 2
GRID = (np.arange(1000)[:, None] + 0.5) / 1000
WAVELETS = ctrs.MultiFidelityWavelet()
SHOCK = [signals.evaluate_shock_low_fidelity, signals.evaluate_shock_high_fidelity]
parametrize_acquisitions = pytest.mark.parametrize(
    ("model", "goal"),
    [(KRIGING, "explore"), (KRIGING, "minimize"), (WAVELETS, "explore")],
    ids=["explore", "minimize", "wavelets"],
)


def compute_nrmse(model, simulator, X=GRID):
    truth = np.ravel([simulator(x) for x in X])
    return np.sqrt(np.mean((model.predict(X) - truth) ** 2)) / truth.std()


def get_points(study, level):
    history = study.history_
    return history[history.level == level].filter(regex="^x").to_numpy()


def add_noise(simulator, noise_std, seed=0):
    rng = np.random.default_rng(seed)
    return lambda x: simulator(x) + noise_std * rng.standard_normal()


@pytest.mark.parametrize("level", [0, 1])
def test_predicted_mean_shift_matches_conditioning(level):
    X = [np.linspace(0, 1, 9)[:, None], np.array([[0], [0.375], [0.625], [1]])]
    levels = [(x, np.sin(7 * x[:, 0]) + index * x[:, 0]) for index, x in enumerate(X)]
    posterior = Posterior(ctrs.Cokriging("linear", "matern52").fit(levels), [0, 1])
    run = np.array([[0.19]])
    mean, std = posterior.predict(run, level)
    after = posterior.condition_on_samples({level: Sample(run, mean + std)})
    shift = after.predict_mean(GRID, 1) - posterior.predict_mean(GRID, 1)
    predicted_shift = posterior.compute_mean_shifts(GRID, run, level)[:, 0]
    assert np.corrcoef(predicted_shift, shift)[0, 1] > 0.99
    if level == 1:  # Each level has its own interval scale, which cancels only here.
        assert predicted_shift.std() == pytest.approx(shift.std(), rel=0.1)


def test_multi_fidelity_exploration_has_lower_error_than_single_fidelity():
    multi_fidelity = ctrs.Study(BOUNDS_1D, [1, 10], 80).run(SIMULATORS)
    single_fidelity = ctrs.Study(BOUNDS_1D, [10], 80, ctrs.Kriging()).run(simulate_high_fidelity)
    assert (multi_fidelity.spent_, single_fidelity.spent_) == (80, 80)
    assert compute_nrmse(multi_fidelity.model_, simulate_high_fidelity) < 0.3 * compute_nrmse(
        single_fidelity.model_, simulate_high_fidelity
    )


@pytest.mark.parametrize("costs", [[10], [1, 10], [1, 3, 10]])
def test_minimization_converges_with_biased_low_fidelity(costs):
    simulators = [
        *[
            simulate_low_fidelity,
            lambda x: (simulate_low_fidelity(x) + simulate_high_fidelity(x)) / 2,
        ][: len(costs) - 1],
        simulate_high_fidelity,
    ]
    study = ctrs.Study(BOUNDS_1D, costs, 100, goal="minimize").run(simulators)
    assert study.best_.y < -6.02 + 0.2


def test_minimization_converges_on_noisy_quadratic():
    def evaluate_quadratic(x):
        return (x[0] - 0.3) ** 2 + (x[1] - 0.6) ** 2

    simulators = [
        add_noise(lambda x: 2 * evaluate_quadratic(x + 0.1), 0.02),
        add_noise(evaluate_quadratic, 0.01, 1),
    ]
    study = ctrs.Study(BOUNDS_2D, [1, 5], 70, KRIGING, "minimize").run(simulators)
    assert evaluate_quadratic(study.best_.x) < 0.02


@parametrize_acquisitions
def test_trials_are_scale_invariant(model, goal):
    rescaled = [lambda x, f=f: 2.0**-40 * f(x / 2**20) for f in SIMULATORS]
    unscaled = ctrs.Study(BOUNDS_1D, [1, 8], 80, model, goal).run(SIMULATORS)
    scaled = ctrs.Study([(0, 2**20)], [0.5, 4], 40, model, goal).run(rescaled)
    np.testing.assert_allclose(scaled.history_.x0 / 2**20, unscaled.history_.x0)


@pytest.mark.parametrize("model", [None, WAVELETS])
def test_uncorrelated_low_fidelity_gets_small_budget_fraction(model):
    study = ctrs.Study(BOUNDS_1D, [1, 10], 160, model).run(
        [signals.evaluate_unrelated, simulate_high_fidelity]
    )
    assert 10 * len(get_points(study, 1)) >= 0.8 * 160


@parametrize_acquisitions
@pytest.mark.parametrize("failing", [{0, 1}, {1}])
def test_failure_region_is_avoided(model, goal, failing):
    def create_failing_simulator(level):
        return lambda x: math.nan if x[0] > 0.8 and level in failing else SIMULATORS[level](x)

    with pytest.warns(RuntimeWarning, match="trials failed"):
        study = ctrs.Study(BOUNDS_1D, [1, 10], 200, model, goal).run(
            [create_failing_simulator(0), create_failing_simulator(1)]
        )
    history = study.history_
    assert study.spent_ == 200
    assert history.cost[history.status == "failed"].sum() <= 0.2 * 200
    assert not history.duplicated(["level", "x0"]).any()
    assert study.model_.levels_[1].X.max() <= 0.8
    assert compute_nrmse(study.model_, simulate_high_fidelity, GRID[650:790]) < 0.1


@parametrize_acquisitions
@pytest.mark.parametrize("bounds", [BOUNDS_1D, BOUNDS_2D])
def test_pending_trials_are_distinct(model, goal, bounds):
    study = ctrs.Study(bounds, [1, 5], 45, model, goal).run(SIMULATORS)
    study.budget = math.inf
    trials = [study.ask() for _ in range(6)]
    assert pdist([[*trial.x, trial.level] for trial in trials]).min() > 1e-4


@parametrize_acquisitions
@pytest.mark.parametrize("bounds", [BOUNDS_1D, BOUNDS_2D])
def test_entire_budget_can_be_pending(model, goal, bounds):
    study = ctrs.Study(bounds, [1, 5], 60, model, goal)
    levels = [trial.level for trial in iter(study.ask, None)]
    assert sum([1, 5][level] for level in levels) == 60
    assert set(levels) == {0, 1}


@parametrize_acquisitions
@pytest.mark.parametrize("bounds", [BOUNDS_1D, BOUNDS_2D])
@pytest.mark.parametrize("budget", [13, 70])
def test_model_fits_constant_outputs_with_small_budget(model, goal, bounds, budget):
    study = ctrs.Study(bounds, [1, 10], budget, model, goal).run([lambda x: 0, lambda x: 7])
    assert study.spent_ == budget
    assert study.model_.predict([study.best_.x]) == pytest.approx(7)


@parametrize_acquisitions
@pytest.mark.parametrize("d", [1, 2])
def test_degenerate_imported_trials_are_accepted(model, goal, d):
    # The points are duplicated, collinear and partly out of bounds.
    X = np.repeat(np.linspace(-1, 3, 12), 2)[:, None] * np.ones(d)
    runs = [(X, np.sin(X[:, 0])), (X[-8:], np.cos(X[-8:, 0]))]
    study = ctrs.Study([(0, 1)] * d, [1, 5], 30, model, goal, runs=runs)
    run_to_completion(study, [lambda x: np.sin(x[0]), lambda x: np.cos(x[0])])
    new = study.history_[32:].filter(regex="^x")
    assert study.spent_ == 30
    assert ((new >= 0) & (new <= 1)).all(axis=None)


def test_wavelets_sample_high_fidelity_where_levels_differ():
    study = ctrs.Study(BOUNDS_1D, [1, 20], 800, WAVELETS)
    study.run([signals.evaluate_thirds_with_ripple, signals.evaluate_thirds_high_fidelity])
    low_fidelity_counts, high_fidelity_counts = (
        np.histogram(get_points(study, n), 3, (0, 1))[0] for n in (0, 1)
    )
    assert high_fidelity_counts[1] > high_fidelity_counts[0] + high_fidelity_counts[2]
    assert (low_fidelity_counts / high_fidelity_counts).argmin() == 1


@pytest.mark.parametrize("noise_std", [0, 0.05])
def test_wavelets_localize_discontinuity(noise_std):
    study = ctrs.Study(BOUNDS_1D, [1, 20], 800, WAVELETS).run(
        [add_noise(f, noise_std) for f in SHOCK]
    )
    x = get_points(study, 1)
    assert x[x > 0.62].min() - x[x <= 0.62].max() < 0.002
    assert compute_nrmse(study.model_, signals.evaluate_shock_high_fidelity) < 0.1


def test_wavelet_trials_do_not_cluster_on_noise():
    study = ctrs.Study(BOUNDS_1D, [1], 200, ctrs.WaveletRegressor()).run(
        add_noise(lambda x: x[0], 0.3)
    )
    assert np.histogram(get_points(study, 0), 5, (0, 1))[0].min() >= 20


@pytest.mark.parametrize("noise_std", [0, 0.05])
def test_wavelet_trials_cluster_at_2d_edge(noise_std):
    study = ctrs.Study(BOUNDS_2D, [1], 250, WAVELETS).run(
        add_noise(signals.evaluate_disc_high_fidelity, noise_std)
    )
    near_edge = np.abs(np.linalg.norm(get_points(study, 0) - 0.5, axis=1) - 0.3) < 0.05
    assert near_edge.mean() > 2 * (2 * np.pi * 0.3 * 0.1)


@pytest.mark.parametrize("costs", [[1], [1, 4]])
def test_corner_minimum_is_not_resampled(costs):
    study = ctrs.Study(BOUNDS_2D, costs, 25 * costs[-1], KRIGING, "minimize")
    study.run([lambda x: 2 * x.sum(), lambda x: x.sum()][-len(costs) :])
    assert study.best_.y == 0
    assert all(pdist(get_points(study, level)).min() > 1e-3 for level in range(len(costs)))


@pytest.mark.parametrize("bounds", [BOUNDS_2D, ctrs.Space({"a": (0, 1), "b": range(1000)})])
@pytest.mark.parametrize("corruption", ["discontinuity", 1e6, -1e6])
def test_minimization_is_robust_to_outliers_and_penalties(bounds, corruption):
    study = ctrs.Study(bounds, [1], 24, KRIGING, "minimize")
    best_y = math.inf
    for trial in iter(study.ask, None):
        a, b = trial.x / (1 if bounds is BOUNDS_2D else [1, 1000])
        y = (a - 0.45) ** 2 + (b - 0.3) ** 2
        is_corrupt = a + b > 0.9 if corruption == "discontinuity" else trial.id == 3
        best_y = best_y if is_corrupt else min(best_y, y)
        study.tell(
            trial, (1e6 if corruption == "discontinuity" else corruption) if is_corrupt else y
        )
    assert best_y < 1e-4


def test_minimization_escapes_narrow_local_minimum():
    def evaluate_wells(X):
        shallow, deep = (((X - centre) ** 2).sum(axis=-1) for centre in ([0.2, 0.2], [0.75, 0.8]))
        return -np.exp(-60 * shallow) - 1.3 * np.exp(-120 * deep)

    X = np.vstack([np.random.default_rng(0).normal(0.2, 0.07, (12, 2)), [[0, 1], [1, 0], [1, 1]]])
    study = ctrs.Study(BOUNDS_2D, [1], 40, goal="minimize", runs=[(X, evaluate_wells(X))]).run(
        evaluate_wells
    )
    assert study.best_.y < -1.2


@pytest.mark.parametrize("goal", ["explore", "minimize"])
def test_low_fidelity_batches_are_reproducible_after_restart(goal, monkeypatch):
    decisions, offers = [], KrigingAcquisition.offers
    monkeypatch.setattr(KrigingAcquisition, "offers", lambda *a: decisions.append(1) or offers(*a))
    study = ctrs.Study(BOUNDS_2D, [1, 1000], 5000, KRIGING, goal).run(SIMULATORS)
    study.budget = 5500
    for trial in itertools.islice(iter(study.ask, None), 100):
        study.tell(trial, SIMULATORS[trial.level](trial.x))
    assert copy.copy(study).ask() == study.ask()
    assert len(decisions) < len(study.history_) / 8
    assert not study.history_.duplicated(["level", "x0", "x1"]).any()


@pytest.mark.parametrize("goal", ["explore", "minimize"])
def test_long_history_is_subsampled(goal, monkeypatch):
    sizes, fit = [], ctrs.Cokriging.fit

    def record_fit(model, levels):
        sizes.append(len(levels[-1].y))
        return fit(model, levels)

    monkeypatch.setattr(ctrs.Cokriging, "fit", record_fit)
    X = np.random.default_rng(0).random((5000, 2))
    y = ((X - 0.3) ** 2).sum(axis=1)
    trial = ctrs.Study(BOUNDS_2D, [1], 1, KRIGING, goal, runs=[(X, y)]).ask()
    assert 0 < max(sizes) <= 700
    assert np.linalg.norm(X - trial.x, axis=1).min() > (5e-3 if goal == "explore" else 0)


def test_inactive_constraint_does_not_change_best_design():
    def simulate(x):
        return {"y": simulate_high_fidelity(x), "load": x[0]}

    for limits in (None, {"load": (None, 100)}):
        study = ctrs.Study(BOUNDS_1D, [1], 10, goal={"y": "minimize"}, constraints=limits)
        assert study.run(simulate).best_.x == pytest.approx(0.7572, abs=0.005)


@pytest.mark.parametrize("seed", range(3))
def test_one_surprising_result_keeps_search_near_best_region(seed):
    def compute_loss(X):
        return ((X - 0.4) ** 2).sum(axis=-1)

    rng = np.random.default_rng(seed)
    low_X, high_X = rng.random((20, 3)), rng.normal(0.4, 0.08, (4, 3))
    high_y = compute_loss(high_X) + np.array([0, 0, 0, 0.3])
    runs = [(low_X, compute_loss(low_X + 0.02)), (high_X, high_y)]
    study = ctrs.Study([(0, 1)] * 3, [1, 10], 200, goal="minimize", runs=runs)
    while (trial := study.ask()).level == 0:
        study.tell(trial, compute_loss(trial.x + 0.02))
    assert np.linalg.norm(trial.x - 0.4) < 0.3
