"""The effects of inputs, through both `Forecaster` and the table API."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ctrs


def forecast_stream(y, X, level=0.9):
    """Forecast the rows of `X` beyond `y`; return the means, and the lower and upper limits."""
    model, X = ctrs.Forecaster(), np.reshape(X, (len(X), -1))
    model.run(y, X[: len(y)])
    return np.array(model.forecast(len(X) - len(y), X[len(y) :], level))


def forecast_table(y, X, level=0.9):
    frame = pd.DataFrame(np.reshape(X, (len(X), -1))).add_prefix("x")
    inputs, horizon = list(frame), len(X) - len(y)
    frame = frame.assign(ds=np.arange(len(X)), y=np.append(y, np.full(horizon, np.nan)))
    result = ctrs.forecast(frame, horizon, inputs=inputs, level=level)
    return result[["mean", "lower", "upper"]].to_numpy().T


@pytest.fixture(params=[forecast_stream, forecast_table])
def forecast(request):
    return request.param


@pytest.fixture(params=range(3))
def rng(request):
    return np.random.default_rng(request.param)


def create_flag(length, rows):
    return np.isin(np.arange(length), rows).astype(float)


def test_constant_elasticity_extrapolates(forecast, rng):
    price = np.append(rng.uniform(2, 3, 104), [4, 2.5])
    expected = 1000 * (price / 2) ** -4
    mean, lower, upper = forecast(rng.poisson(expected[:104]).astype(float), price)
    assert_allclose(mean, expected[104:], rtol=0.2)
    assert lower[0] < expected[104] < upper[0]


def test_multiplicative_effect_follows_level_shift(forecast, rng):
    promotion = create_flag(106, [*range(3, 104, 8), 104])
    expected = np.where(np.arange(106) < 70, 1000, 100) * (1 + promotion)
    mean, _, _ = forecast(rng.poisson(expected[:104]).astype(float), promotion)
    assert_allclose(mean, [200, 100], rtol=0.15)


@pytest.mark.parametrize("rows", [[30, 90, 150], [70, 71, 72], [10, 50, 80, 120, 160, 199]])
def test_rare_flag_has_its_full_effect_at_every_step(forecast, rng, rows):
    flag = create_flag(204, [*rows, 200, 201, 202, 203])
    mean, lower, upper = forecast(rng.normal(100, 5, 200) + 200 * flag[:200], flag)
    assert_allclose(mean, 300, rtol=0.05)
    assert ((lower < 300) & (upper > 300)).all()


@pytest.mark.parametrize("length", [100, 1001])
def test_stockout_does_not_lower_the_forecast(forecast, rng, length):
    in_stock = 1 - create_flag(length + 3, range(length - 14, length))
    mean, lower, upper = forecast(rng.poisson(50, length) * in_stock[:length], in_stock)
    assert_allclose(mean, 50, rtol=0.1)
    assert ((lower < 45) & (upper > 55)).all()


def test_closed_days_are_exactly_zero(forecast, rng):
    is_open = np.append(rng.random(300) > 0.1, [1, 0, 1, 0])
    predicted = forecast(rng.lognormal(8, 0.3, 300) * is_open[:300], is_open)
    assert_array_equal(predicted[:, 1::2], 0)
    assert_allclose(predicted[0, ::2], np.exp(8.045), rtol=0.2)


def test_effect_seen_once_has_an_interval_down_to_the_usual_level(forecast, rng):
    promotion = create_flag(9, [4, 8])
    y = rng.normal(100, 5, 8) * (1 + 49 * promotion[:8])
    [mean], [lower], [upper] = forecast(y, promotion)
    assert lower <= 110
    assert 200 < mean < 5500
    assert upper > 4000


@pytest.mark.parametrize("horizon", [1, 12])
def test_delayed_effect_is_fitted(forecast, rng, horizon):
    x = rng.normal(size=500 + horizon)
    expected = 10 * np.roll(x, 2)
    mean, lower, upper = forecast(expected[:500] + rng.normal(0, 0.1, 500), x)
    assert_allclose(mean, expected[500:], atol=0.1)
    assert (upper - lower < 0.6).all()


def test_load_that_follows_smoothed_temperature_is_calibrated_in_heat_waves(forecast):
    rng, hours = np.random.default_rng(0), np.arange(24 * 63)
    weather = np.interp(hours, hours[::24], rng.normal(0, 4, 63))
    temperature = 20 + 5 * np.sin(2 * np.pi * hours / 24) + weather
    temperature[-48:] += np.minimum(np.arange(48) / 3, 7) - weather[-48:]
    smoothed = pd.Series(temperature).ewm(halflife=8).mean().to_numpy()
    load = 1000 + 100 * np.sin(2 * np.pi * hours / 24 + 1) + 60 * (smoothed - 22).clip(0)
    load += rng.normal(0, 15, len(hours))
    mean, lower, upper = forecast(load[:-48], temperature, level=0.8)
    assert np.abs(mean - load[-48:]).mean() < 25
    assert np.mean((lower < load[-48:]) & (load[-48:] < upper)) > 0.7


@pytest.mark.parametrize("sign", [1, -1])
def test_input_far_outside_its_range_has_a_bounded_effect_and_a_wide_interval(forecast, rng, sign):
    x = np.append(rng.uniform(0, 1, 150), [0.5, 17, 1e9])
    mean, lower, upper = forecast(rng.normal(100, 2, 150) + sign * 20 * x[:150], x)
    assert_allclose(mean[0], 100 + sign * 10, rtol=0.03)
    assert (sign * (mean[1:] - mean[0]) > 0).all()
    assert (np.abs(mean - 100) < 80).all()
    assert (upper[1:] - lower[1:] > 5 * (upper[0] - lower[0])).all()


def test_unknown_future_input_widens_the_interval(rng):
    x = np.append(rng.normal(size=300), [0, np.nan])
    mean, lower, upper = forecast_stream(10 * x[:300] + rng.normal(size=300), x)
    assert_allclose(mean, 0, atol=2.5)
    assert_allclose(upper - lower, [3.3, 33], rtol=0.3)


def test_useless_inputs_do_not_raise_the_loss():
    losses = np.zeros(2)
    for seed in range(40):
        rng, length = np.random.default_rng(seed), [30, 60, 200][seed % 3]
        y = 100 + rng.normal(0, 3, length + 8) + seed % 2 * rng.normal(size=length + 8).cumsum()
        X = rng.normal(size=(length + 8, 5))
        X[:, :2], X[:, 2] = X[:, :2].cumsum(axis=0), X[:, 2] > 1
        for index, inputs in enumerate([X, X[:, :0]]):
            losses[index] += np.abs(forecast_stream(y[:length], inputs)[0] - y[length:]).mean()
    assert losses[0] <= 1.02 * losses[1]


def test_live_forecasts_do_not_depend_on_earlier_calls(rng):
    X = rng.normal(size=(330, 2))
    y = 5 * X[:, 0] + rng.normal(size=330)
    live, batch = ctrs.Forecaster(), ctrs.Forecaster()
    live.run(y[:300], X[:300])
    for row in range(300, 329):
        live.forecast(1, X[row : row + 1])
        live.update(y[row], X[row])
    batch.run(y[:329], X[:329])
    expected = live.forecast(1, X[329:])
    for length in range(20, 30):  # Evict the memoized fits.
        forecast_stream(y[:length], X[:31])
    assert_array_equal(batch.forecast(1, X[329:]), expected)


@pytest.mark.parametrize("autocorrelation", [0, 0.7, 1])
def test_effects_match_generalized_least_squares(rng, autocorrelation):
    X, errors = rng.normal(size=(600, 2)), rng.normal(size=600)
    for row in range(1, 600):
        errors[row] += autocorrelation * errors[row - 1]
    y = X @ [2, -1] + errors
    columns = np.column_stack([X, y])
    whitened = columns[1:] - autocorrelation * columns[:-1]
    expected = np.linalg.lstsq(whitened[:, :2], whitened[:, 2])[0]
    means = [forecast_stream(y, np.vstack([X, row]))[0, 0] for row in ([0, 0], [1, 0], [0, 1])]
    assert_allclose(np.subtract(means[1:], means[0]), expected, atol=0.06)


def test_typo_in_an_input_does_not_remove_its_effect(forecast, rng):
    x = np.append(rng.normal(size=300), [-2, 2])
    y = 50 + 10 * x[:300] + rng.normal(size=300)
    x[100] = 5000
    assert_allclose(forecast(y, x)[0], [30, 70], atol=1.5)


def test_input_of_zero_can_mark_a_closure(forecast, rng):
    price = np.append(np.zeros(40), rng.uniform(90, 110, 42))
    price[-2] = 0
    mean, _, upper = forecast(rng.normal(50, 2, 80) * (price[:80] > 0), price)
    assert upper[0] == 0
    assert_allclose(mean[1], 50, rtol=0.05)


def test_quantiles_of_counts_are_integers(forecast, rng):
    flag = np.append(rng.random(300) < 0.2, [0, 1])
    _, *limits = forecast(rng.poisson(2 + 10 * flag[:300]).astype(float), flag)
    assert_array_equal(np.round(limits), limits)


def test_trailing_missing_values_are_history_with_only_past_inputs():
    y, wind = np.random.default_rng(0).normal(size=(2, 50))
    y[-2:] = np.nan
    frame = pd.DataFrame({"ds": np.arange(50), "y": y, "wind": wind})
    assert_array_equal(ctrs.forecast(frame, 2, past_inputs="wind")["time"], [50, 51])
