import numpy as np
import pytest
from scipy.signal import lfilter

import ctrs
from ctrs.experiments import duffing


def compute_mse(model, y, X=None, start=100):
    return np.mean((model.run(y, X) - y)[start:] ** 2)


def generate_load_series(rng, days, per_day):
    """Generate a daily pattern that is lower at weekends."""
    t = np.arange(days * per_day)
    day = np.exp(np.sin(2 * np.pi * t / per_day)) + 0.6 * (t % per_day > 0.7 * per_day)
    return day * np.where(t // per_day % 7 > 4, 0.6, 1) + 0.05 * rng.normal(size=len(t))


@pytest.mark.parametrize("per_day", [24, 96, 288])
def test_daily_and_weekly_periods_are_detected_and_reduce_error(rng, per_day):
    y, model = generate_load_series(rng, 42, per_day), ctrs.Forecaster()
    assert compute_mse(model, y) < 0.9 * compute_mse(ctrs.Forecaster(season=[]), y)
    assert model.periods == [per_day, 7 * per_day]


def test_no_period_is_detected_in_noise(generate_ar1, rng):
    for y in (generate_ar1(9000), rng.normal(size=9000), np.cumsum(rng.normal(size=9000))):
        model = ctrs.Forecaster()
        for chunk in np.split(y, 30):
            model.run(chunk)
            assert model.periods == []


def test_explicit_period_may_exceed_detection_range(rng):
    pattern, model = rng.normal(size=5000), ctrs.Forecaster(season=5000)
    model.run(np.tile(pattern, 4) + 0.1 * rng.normal(size=20_000))
    assert model.periods == model.season == [5000]
    assert np.mean((model.forecast(500).mean - pattern[:500]) ** 2) < 0.05


@pytest.mark.parametrize("memory", [100_000, 4_000_000])
def test_forecaster_beats_paper_configuration_on_duffing_map(rng, memory):
    clean, noisy = duffing.signal(10_000, rng)
    forecaster_predictions = ctrs.Forecaster(memory=memory).run(noisy)
    tree_predictions = ctrs.ContextTree((-1.85, 1.85), learning_rate=1.0).run(noisy)
    assert np.mean((forecaster_predictions - clean) ** 2) < 0.7 * np.mean(
        (tree_predictions - clean) ** 2
    )


def test_error_is_close_to_true_linear_model(generate_ar1):
    y = generate_ar1(8000)
    assert compute_mse(ctrs.Forecaster(), y) < 1.02 * np.mean((y[100:] - 0.8 * y[99:-1]) ** 2)


def test_heavy_tailed_spike_is_not_treated_as_level_shift(rng):
    y = rng.standard_cauchy(5000)
    assert compute_mse(ctrs.Forecaster(), y) < 1.1 * np.mean(y[100:] ** 2)


def test_tree_splits_on_covariate(rng):
    X = rng.normal(size=(5000, 2))
    y, model = (
        np.where(X[:, 0] > 0.3, X[:, 1], -X[:, 1]) + 0.1 * rng.normal(size=5000),
        ctrs.Forecaster(),
    )
    assert compute_mse(model, y, X, start=2000) < 0.1 * compute_mse(ctrs.RLS(), y, X, start=2000)


def test_model_at_memory_limit_stays_within_budget_and_adapts_to_new_regime(rng):
    def generate_logistic_map(length):
        orbit = [0.3]
        for _ in range(length - 1):
            orbit.append(3.9 * orbit[-1] * (1 - orbit[-1]))
        return 10 + 3 * np.array(orbit) + 0.03 * rng.normal(size=length)

    model, y = ctrs.Forecaster(memory=100_000), generate_logistic_map(12_000)
    for chunk in np.split(duffing.signal(20_000, rng)[1], 40):
        model.run(chunk)
        assert model.nbytes <= 100_000
    assert model.nbytes > 60_000
    assert compute_mse(model, y, start=8000) < 1.2 * compute_mse(
        ctrs.Forecaster(memory=100_000), y, start=8000
    )


def test_interval_width_tracks_heteroscedastic_noise(rng):
    t = np.arange(8000)
    is_peak = t % 48 < 12
    y = 5 * is_peak + np.where(is_peak, 1, 0.1) * rng.normal(size=8000)
    _, lower, upper = ctrs.Forecaster().run_intervals(y)
    assert np.median((upper - lower)[is_peak]) > 5 * np.median((upper - lower)[~is_peak])


def test_member_with_negligible_weight_recovers(rng):
    model, innovations = ctrs.Forecaster(season=[]), rng.normal(size=8000)
    model.run(duffing.signal(3000, rng)[1])
    assert model.weights["linear"] < 0.01
    # Only the linear member uses lag 30.
    y = 0.3 * lfilter([1], np.r_[1, np.zeros(29), -0.9], innovations)
    assert compute_mse(model, y, start=6000) < 0.25 * y.var()


def test_subsampled_updates_of_long_running_model_do_not_reduce_accuracy(rng):
    long_running_model, recent_model = ctrs.Forecaster(), ctrs.Forecaster()
    y = duffing.signal(120_000, rng)[1]
    long_running_model.run(y[:-20_000])
    recent_model.run(y[-30_000:-20_000])
    assert compute_mse(long_running_model, y[-20_000:]) < compute_mse(recent_model, y[-20_000:])


@pytest.mark.parametrize("period", [1440, 365.25])
def test_detected_period_is_as_accurate_as_explicit_period(rng, period):
    y = np.sin(2 * np.pi * np.arange(16_000) / period) + 0.3 * rng.normal(size=16_000)
    automatic_model, explicit_model = ctrs.Forecaster(), ctrs.Forecaster(period)
    assert compute_mse(automatic_model, y, start=12_000) < 1.02 * compute_mse(
        explicit_model, y, start=12_000
    )
    assert automatic_model.periods == explicit_model.periods == [period]
    assert type(automatic_model.periods[0]) is type(period)


def test_period_search_can_supplement_explicit_periods(rng):
    y, search_model, explicit_model = (
        generate_load_series(rng, 42, 24),
        ctrs.Forecaster(24, search=True),
        ctrs.Forecaster(24),
    )
    assert compute_mse(search_model, y) < compute_mse(explicit_model, y)
    assert (search_model.periods, explicit_model.periods) == ([24, 168], [24])


def test_weights_and_size_attributes_reflect_fitted_state(rng):
    model = ctrs.Forecaster()
    initial_nbytes, initial_node_count = model.nbytes, model.n_nodes
    model.run(duffing.signal(3000, rng)[1])
    assert sum(model.weights.values()) == pytest.approx(1)
    assert min(model.weights.values()) >= 0
    assert initial_nbytes < 40_000 < model.nbytes
    assert initial_node_count < model.n_nodes


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"season": 1}, "season must be from 2"),
        ({"season": 10**7}, "season must be from 2"),
        ({"season": np.nan}, "season must be from 2"),
        ({"season": "daily"}, "season must be a number"),
        ({"season": [2, 3, 4, 5]}, "season has 4"),
        ({"memory": 99_999}, "memory must be from"),
        ({"memory": 100_000, "season": 50_000}, "memory must be at least"),
    ],
)
def test_invalid_settings_are_rejected(settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ctrs.Forecaster(**settings)


def test_inputs_exceeding_memory_budget_are_rejected():
    with pytest.raises(ValueError, match=r"memory must be at least \d+ bytes for 40 inputs"):
        ctrs.Forecaster(memory=100_000).update(1.0, np.ones(40))
    model = ctrs.Forecaster()
    model.update(1.0, np.ones(64))
    assert model.nbytes <= model.memory
