"""After an extreme value, forecasts cover both a new level and the return of the old one."""

import copy

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter

import ctrs
from ctrs._core import storage

SEEDS = range(3)


@pytest.fixture(params=["Forecaster", "RLS", "ContextTree"])
def create_model(request):
    """Return a factory that takes the range of the regular values."""
    if request.param == "ContextTree":
        return lambda *bounds, **settings: ctrs.ContextTree(bounds, combine="mean", **settings)
    return lambda *_, **settings: getattr(ctrs, request.param)(**settings)


@pytest.fixture(params=[ctrs.Forecaster, ctrs.RLS])
def model_class(request):
    """Return a model without bounds. No value within those of a `ContextTree` is extreme."""
    return request.param


def fit_model(model, *segments):
    model.run(np.concatenate(segments))
    return model


def compute_intervals(model, horizon=4):
    """Return the lower and upper bounds of the 90% intervals from every interface."""
    one_step = copy.copy(model).run_intervals([np.nan])[1:]
    quantiles = model.quantiles(horizon, [0.05, 0.95]).T
    samples = np.quantile(model.sample(horizon, 400), [0.05, 0.95], axis=0)
    return np.hstack([one_step, model.forecast(horizon)[1:], quantiles, samples])


def compute_point_forecasts(model, horizon=7):
    medians = model.quantiles(horizon, [0.5]).ravel()
    sample_medians = np.median(model.sample(horizon, 400), axis=0)
    return np.r_[model.predict(), model.forecast(horizon).mean, medians, sample_medians]


@pytest.mark.parametrize(
    ("length", "mean", "std"), [(300, 1000, 15), (60, 80, 3), (2000, 5e6, 2e5)]
)
@pytest.mark.parametrize("seed", SEEDS)
def test_zeros_are_covered_at_once_and_followed_by_the_fifth(model_class, seed, length, mean, std):
    y = np.random.default_rng(seed).normal(mean, std, length)
    model = fit_model(model_class(), y.round() if seed else y)
    for count in range(1, 22):
        model.update(0)
        if count not in (1, 2, 3, 5, 21):
            continue
        lower, upper = compute_intervals(model)
        assert (lower <= 0).all()
        assert (upper >= (mean - std if count <= 3 else 0)).all()
        if count >= 5:
            assert np.abs(compute_point_forecasts(model)).max() < 0.5 * std
    assert upper.max() < std


@pytest.mark.parametrize("price", [998, 999, 999.9, 9999, 32_767])
@pytest.mark.parametrize("duration", [8, 60])
def test_new_price_is_followed_whatever_its_digits(model_class, rng, price, duration):
    prices = rng.choice([779, 789, 799], 300).astype(float)
    model = fit_model(model_class(), prices, np.full(duration, price))
    assert_allclose(compute_point_forecasts(model), price, atol=1)


@pytest.mark.parametrize("value", [-99.9, -127, -9999, 0, 1e30])
@pytest.mark.parametrize(("start", "duration"), [(40, 1), (300, 10), (120, 60), (700, 400)])
def test_ended_excursion_equals_a_gap(create_model, rng, value, start, duration):
    y = rng.normal(55, 4, start + 14)
    model, expected = (
        fit_model(create_model(40, 70), y[:start], np.full(duration, fill), y[start:])
        for fill in (value, np.nan)
    )
    assert_array_equal(model.forecast(12), expected.forecast(12))
    assert_array_equal(model.run_intervals(y), expected.run_intervals(y))


@pytest.mark.parametrize("value", [-99.9, -127, -9999])
@pytest.mark.parametrize("seed", SEEDS)
def test_ended_excursion_costs_under_half_a_standard_deviation(create_model, seed, value):
    y = np.random.default_rng(seed).normal(55, 4, 324)
    expected = fit_model(create_model(40, 70), y).forecast(12).mean
    y[300:310] = value
    assert np.abs(fit_model(create_model(40, 70), y).forecast(12).mean - expected).mean() < 2


@pytest.mark.parametrize(("level", "std"), [(-127, 4), (5000, 300), (0, 0.1)])
@pytest.mark.parametrize("duration", [10, 40, 300])
def test_ended_noisy_excursion_leaves_no_trace(create_model, rng, level, std, duration):
    y = rng.normal(55, 4, 514)
    expected = fit_model(create_model(40, 70), y).forecast(12)
    model = fit_model(create_model(40, 70), y[:500], rng.normal(level, std, duration), y[500:])
    mean, lower, upper = model.forecast(12)
    assert np.abs(mean - expected.mean).mean() < 2
    assert np.mean(upper - lower) == pytest.approx(
        np.mean(expected.upper - expected.lower), rel=0.3
    )


@pytest.mark.parametrize(("length", "value"), [(35, 320), (35, 150), (200, 320), (20, 1e6)])
@pytest.mark.parametrize("seed", SEEDS)
def test_single_extreme_value_has_bounded_influence(model_class, seed, length, value):
    y = np.random.default_rng(seed).normal(40, 4, length)
    model = fit_model(model_class(), y, [value])
    lower, upper = compute_intervals(model)
    expected = fit_model(model_class(), y, [np.nan]).forecast(7).mean
    assert_array_equal(model.forecast(7).mean, expected)
    assert model.predict() < 60
    assert (model.quantiles(1, [0.5]) < 60).all()
    assert (lower < 40).all()
    assert (upper > value).all()


@pytest.mark.parametrize("gain", [0.1, 1, 10])
def test_seasonal_pattern_carries_over_to_new_level(model_class, rng, gain):
    pattern = np.resize([100.0, 104, 110, 106, 95, 80, 85], 560)
    signal = np.r_[pattern[:490], gain * pattern[490:] + (300 if gain == 1 else 0)]
    y = signal + rng.normal(size=560) * np.repeat([1, gain], [490, 70])
    errors = (model_class().run(y) - signal)[500:]
    assert np.sqrt(np.mean(errors**2)) < 2 * gain


@pytest.mark.parametrize("height", [30, 1000])
def test_irregularly_recurring_spikes_enter_the_distribution(rng, height):
    y = rng.normal(100, 1, 2000) + height * (rng.random(2000) < 0.02)
    y[-20:] = rng.normal(100, 1, 20)
    assert (fit_model(ctrs.Forecaster(), y).quantiles(5, [0.999]) > 110).all()


@pytest.mark.parametrize(("season", "cycle_count"), [(None, 4), (200, 2)])
def test_square_wave_is_signal(rng, season, cycle_count):
    cycle = np.repeat([5.0, 500, 5], [80, 70, 50])
    y = np.tile(cycle, cycle_count) + rng.normal(size=200 * cycle_count)
    medians = fit_model(ctrs.Forecaster(season), y).quantiles(200, [0.5]).ravel()
    assert np.abs(medians - cycle).mean() < 50


def test_extreme_value_that_an_input_explains_is_signal(rng):
    is_promoted = np.isin(np.arange(200), [60, 110, 170]).astype(float)
    model = ctrs.RLS(0)
    model.run(rng.normal(100, 5, 200) + 200 * is_promoted, is_promoted)
    assert model.predict([1]) > 250


@pytest.mark.parametrize("stop", [301, 310, 340, 362, 400])
def test_saved_model_resumes_bit_identically_during_an_excursion(create_model, rng, stop):
    y = rng.normal(55, 4, 600)
    y[300:360] += 200
    y[[420, 480, 540]] += 100
    model = fit_model(create_model(0, 300), y[:stop])
    reloaded, stepped = storage.from_bytes(storage.to_bytes(model)), copy.copy(model)
    expected = model.run_intervals(y[stop:])
    assert_array_equal(reloaded.run_intervals(y[stop:]), expected)
    for value, mean in zip(y[stop:], expected.mean, strict=True):
        assert stepped.predict() == mean
        stepped.update(value)


def test_missing_values_equal_nan_and_are_saved(create_model, rng):
    y = rng.normal(55, 4, 600)
    coded = np.where(rng.random(600) < 0.1, rng.choice([-999, 0], 600), y)
    model = storage.from_bytes(storage.to_bytes(create_model(30, 80, missing_values=[-999, 0])))
    assert model.missing_values == [-999, 0]
    assert "missing_values=[-999.0, 0.0]" in repr(model)
    expected = create_model(30, 80).run_intervals(np.where(coded == y, y, np.nan))
    assert_array_equal(model.run_intervals(coded), expected)


def test_detector_treats_missing_values_as_nan(rng):
    y = rng.normal(55, 4, 600)
    y[400:430] = np.nan
    actual = ctrs.Detector(missing_values=-999).run(np.nan_to_num(y, nan=-999))
    assert_array_equal(actual.score, ctrs.Detector().run(y).score)


@pytest.mark.parametrize("codes", ["NA", [np.inf], range(65)])
def test_invalid_missing_values_are_rejected(create_model, codes):
    with pytest.raises((TypeError, ValueError), match="missing_values"):
        create_model(0, 1, missing_values=codes)


@pytest.mark.parametrize("bounds", [(None, None), (None, 5000), (-500, None)])
@pytest.mark.parametrize("slope", [9.5, 4.2])
def test_explicit_bounds_replace_inferred_floor(bounds, slope):
    y = np.arange(1000, 40, -slope).round()
    model = storage.from_bytes(storage.to_bytes(fit_model(ctrs.Forecaster(bounds=bounds), y)))
    assert model.bounds == bounds
    assert model.forecast(30).mean[-1] == pytest.approx(y[-1] - 30 * slope, abs=3 * slope)
    assert fit_model(ctrs.Forecaster(), y).forecast(30).lower.min() == 0


@pytest.mark.parametrize(
    ("size", "rise_steps", "skipped_steps"),
    [(10, 1, 0), (100, 20, 0), (1000, 500, 0), (100, 1, 100)],
)
def test_burst_after_long_quiet_stream_is_fitted(size, rise_steps, skipped_steps):
    # An abrupt onset is an excursion at first, which delays the fit.
    rng, quiet_length, burst_length = np.random.default_rng(size + rise_steps), 17_000, 3000
    y = lfilter([1], [1, -0.7, 0.5], rng.normal(size=quiet_length + burst_length))
    poles = np.array([0.97, 0.93]) * np.exp(1j * rng.uniform([0.1, 0.7], [0.6, 1.5]))
    burst = lfilter([1], np.poly([*poles, *poles.conj()]).real, rng.normal(size=burst_length))
    envelope = np.minimum(np.arange(1, burst_length + 1) / rise_steps, 1)
    y[quiet_length:] += size * envelope * burst / burst.std()
    actual, reference = (
        np.mean((model.run(y) - y)[quiet_length + skipped_steps :] ** 2)
        for model in (ctrs.Forecaster(), ctrs.RLS(32, forgetting=0.999))
    )
    assert actual < 1.02 * reference


def forecast_daily_values(*segments, **options):
    y = np.concatenate(segments)
    return ctrs.forecast(pd.Series(y, pd.date_range("2022", periods=len(y))), 14, **options)


@pytest.mark.parametrize("length", [100, 300, 900])
def test_table_forecast_treats_extreme_values_as_the_model_does(rng, length):
    y = rng.normal(55, 4, length + 14)
    for value in (-99.9, -127, -9999):
        result = forecast_daily_values(y[:length], np.full(10, value), y[length:])
        assert np.abs(result["mean"] - 55).mean() < 2
    for value in (0, 999):
        assert_allclose(forecast_daily_values(y, np.full(21, value))["mean"], value, atol=2)
    result = forecast_daily_values(y, [320])
    assert (result["mean"] < 70).all()
    assert (result["lower"] < 55).all()


def test_table_forecast_rejects_a_code_that_recurs_or_is_in_an_input(rng):
    y, streak = rng.normal(55, 4, 100), np.full(10, -999)
    for segments in [(y, streak, y, streak, y), (streak, y)]:
        with pytest.raises(ValueError, match=r"missing_values=\[-999\]"):
            forecast_daily_values(*segments)
    columns = {"y": np.r_[y, y[:7], [np.nan] * 3], "x": np.r_[y[:50], streak, y[50:]]}
    frame = pd.DataFrame(columns, pd.date_range("2022", periods=110))
    with pytest.raises(ValueError, match="column 'x' has -999"):
        ctrs.forecast(frame, 3, inputs=["x"])


@pytest.mark.parametrize("code", [-9999, 9999])
@pytest.mark.parametrize("seed", SEEDS)
def test_outlier_does_not_discard_new_level(seed, code):
    rng = np.random.default_rng(seed)
    model = fit_model(ctrs.Forecaster(), rng.normal(100, 2, 300), rng.normal(200, 2, 8), [code])
    assert_allclose(compute_point_forecasts(model), 200, atol=6)


@pytest.mark.parametrize(("code", "duration"), [(-9999, 1), (-9999, 5), (-99.9, 2)])
@pytest.mark.parametrize("seed", SEEDS)
def test_leading_excursion_costs_under_half_a_standard_deviation(seed, code, duration):
    y = np.random.default_rng(seed).normal(55, 4, 30)
    expected = fit_model(ctrs.Forecaster(), y).forecast(7).mean
    actual = fit_model(ctrs.Forecaster(), np.full(duration, code), y).forecast(7).mean
    assert np.abs(actual - expected).mean() < 2


@pytest.mark.parametrize("seed", SEEDS)
def test_recurring_spikes_do_not_move_the_first_median(rng, seed):
    y = np.random.default_rng(seed).normal(55, 4, 600)
    y[:-5][rng.random(595) < 0.05] = -9999
    assert_allclose(fit_model(ctrs.Forecaster(), y).quantiles(3, [0.5]), 55, atol=8)


@pytest.mark.parametrize("period", [24, 100])
@pytest.mark.parametrize("phase", [0, 0.3, 0.6])
@pytest.mark.parametrize("power", [1, 2])
def test_sawtooth_is_signal(rng, period, phase, power):
    steps = np.arange(12 * period) + int(phase * period)
    y = 500 + 400 * (steps % period / period) ** power + rng.normal(size=len(steps))
    mean = fit_model(ctrs.Forecaster(), y[:-period]).forecast(period).mean
    assert np.abs(mean - y[-period:]).mean() < 3
