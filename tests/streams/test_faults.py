"""Models fit periodic spikes and sparse counts, and are robust to outliers, sentinels and gaps."""

import numpy as np
import pytest

import ctrs


def compute_rmse(predictions, y):
    return np.sqrt(np.nanmean((predictions - y) ** 2))


def compute_coverage_mask(intervals, y):
    return ((intervals.lower <= y) & (y <= intervals.upper))[~np.isnan(y)]


@pytest.mark.parametrize("season", [None, 288])
@pytest.mark.parametrize("height", [100, -100, 10_000])
def test_periodic_spike_is_predicted(rng, season, height):
    is_spike = np.arange(60 * 288) % 288 == 100
    y = 100 + rng.normal(size=len(is_spike)) + height * is_spike
    errors = (ctrs.Forecaster(season).run(y) - y)[-10 * 288 :]
    assert np.abs(errors).max() < 0.05 * abs(height)


def test_isolated_spike_is_not_predicted_one_period_later(rng):
    y = np.sin(np.arange(3000) * np.pi / 12) + 0.1 * rng.normal(size=3000)
    y[2000] = 60
    assert np.abs(ctrs.Forecaster(24).run(y) - y)[2040:].max() < 1


@pytest.mark.parametrize("kind", ["Poisson", "demand"])
@pytest.mark.parametrize("length", [3000, 60_000])
def test_predictions_preserve_mean_of_sparse_counts(rng, kind, length):
    demand = (rng.random(length) < 0.1) * rng.geometric(0.2, length)
    y = rng.poisson(0.02, length) if kind == "Poisson" else demand
    evaluation_span = slice(length // 3, None)
    assert ctrs.Forecaster().run(y)[evaluation_span].mean() == pytest.approx(
        y[evaluation_span].mean(), rel=0.1
    )


@pytest.mark.parametrize(("sentinel", "length"), [(-9999, 10), (-999, 300), (-500, 10), (1e30, 10)])
def test_consecutive_sentinels_do_not_affect_later_predictions(create_model, rng, sentinel, length):
    y, model = 20 + 5 * rng.normal(size=1500), create_model(0, 40)
    model.run(np.r_[y[:500], np.full(length, sentinel), y[500:514]])
    mean, lower, upper = model.forecast(24)
    assert compute_rmse(mean, y[514:538]) < 2 * 5
    assert np.max(upper - lower) < 2 * 16.5
    assert compute_rmse(model.run(y[514:]), y[514:]) < 1.1 * 5


@pytest.mark.parametrize("create_model", [ctrs.Forecaster, ctrs.RLS])
def test_model_recovers_after_long_outlier_sequence(create_model, rng):
    y, model = 20 + 5 * rng.normal(size=1000), create_model()
    assert model.run(np.r_[y[:500], np.full(200, -5000)])[-1] == pytest.approx(-5000)
    assert compute_rmse(model.run(y[500:])[1:], y[501:]) < 1.1 * 5


def test_recurring_and_leading_missing_values_are_ignored(create_model, rng):
    y = 20 + 5 * rng.normal(size=3000)
    corrupted = np.where((np.arange(3000) % 97 < 3) | (rng.random(3000) < 0.02), -9999, y)
    model = create_model(0, 40, missing_values=[-9999])
    assert compute_rmse(model.run(corrupted)[100:], y[100:]) < 1.1 * 5


@pytest.mark.parametrize("noise", [0, 5])
@pytest.mark.parametrize("level", [500, -20_000])
@pytest.mark.parametrize("create_model", [ctrs.Forecaster, ctrs.RLS])
def test_persistent_level_shift_is_tracked(create_model, rng, level, noise):
    model, y = create_model(), level + noise * rng.normal(size=100)
    model.run(20 + 5 * rng.normal(size=500))
    assert compute_rmse(model.run(y)[30:], y[30:]) < 10
    assert model.quantiles(5, 0.5) == pytest.approx(level, rel=0.05)
    # The mean allows for a return to the old level.
    assert model.forecast(5).mean == pytest.approx(level, rel=0.1)


def test_tree_clamps_out_of_bounds_level_shift(rng):
    tree = ctrs.ContextTree((0, 40), combine="mean")
    tree.run(np.r_[20 + 5 * rng.normal(size=500), np.full(100, 5000)])
    assert tree.predict() == 40


@pytest.mark.parametrize("kind", ["AR", "walk", "noise"])
def test_intervals_are_calibrated_when_alternate_values_are_missing(
    create_model, generate_ar1, rng, kind
):
    innovations = rng.normal(size=4000)
    y = {"AR": generate_ar1(4000), "walk": 0.05 * innovations.cumsum(), "noise": innovations}[kind]
    optimal_std = {"AR": 1.28, "walk": 0.0707, "noise": 1}[kind]
    y[1::2] = np.nan
    intervals = create_model().run_intervals(y)
    assert 0.87 < compute_coverage_mask(intervals, y)[100:].mean() < 0.93
    assert np.median((intervals.upper - intervals.lower)[2000::2]) < 1.25 * 3.29 * optimal_std


@pytest.mark.parametrize("gap_start", [100, 2000])
@pytest.mark.parametrize("create_model", [ctrs.Forecaster, ctrs.RLS])
def test_interval_covers_first_values_after_gap_in_trend(create_model, rng, gap_start):
    y, model = (
        100 + np.arange(gap_start + 1020) + 0.3 * rng.normal(size=gap_start + 1020),
        create_model(),
    )
    model.run(np.r_[y[:gap_start], np.full(1000, np.nan)])
    intervals = model.run_intervals(y[-20:], level=0.99)
    assert compute_coverage_mask(intervals, y[-20:]).all()
    assert compute_rmse(intervals.mean[1:], y[-19:]) < 2
