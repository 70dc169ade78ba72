"""`forecast`, `quantiles` and `sample` describe one distribution, whose totals are calibrated."""

import itertools
import signal

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ctrs

LEVELS = np.array([0.05, 0.3, 0.5, 0.7, 0.95])
GENERATORS = {
    "normal": lambda rng, size: rng.normal(size=size),
    "lognormal": lambda rng, size: rng.lognormal(0, 0.8, size),
    "counts": lambda rng, size: rng.poisson(30, size),
    "sparse counts": lambda rng, size: rng.poisson(0.3, size),
    "binary": lambda rng, size: 1.0 * (rng.random(size) < 0.8),
    "lumpy counts": lambda rng, size: (rng.random(size) < 0.1) * rng.poisson(40, size),
    "zero-inflated": lambda rng, size: (rng.random(size) < 0.4) * rng.gamma(2, 5, size),
}


def fit_forecaster(y, X=None):
    model = ctrs.Forecaster()
    model.run(y, X)
    return model


@pytest.mark.parametrize("history_length", [3, 60, 700])
@pytest.mark.parametrize("family", GENERATORS)
def test_samples_have_the_forecast_mean_and_quantiles(create_model, rng, family, history_length):
    y, path_count = GENERATORS[family](rng, history_length), 10_000
    model = create_model(y.min() - 1, y.max() + 1)
    model.run(y)
    forecast, quantiles = model.forecast(3), model.quantiles(3, LEVELS)
    assert_allclose(quantiles[:, [0, -1]].T, forecast[1:], atol=1e-12)
    paths = model.sample(3, path_count)
    standard_error = paths.std(axis=0) / np.sqrt(path_count)
    assert (np.abs(paths.mean(axis=0) - forecast.mean) <= 4.5 * standard_error + 1e-3).all()
    assert ((paths[:, :, None] < quantiles).mean(axis=0) < LEVELS + 0.025).all()
    assert ((paths[:, :, None] <= quantiles).mean(axis=0) > LEVELS - 0.025).all()


def test_first_count_samples_are_integers(rng):
    assert (fit_forecaster(rng.poisson(30, 700)).sample(1, 100) % 1 == 0).all()


def test_first_step_uses_the_covariate_model_of_later_steps(rng):
    in_stock = np.r_[np.ones(386), np.zeros(14)]
    model = fit_forecaster(in_stock * rng.poisson(50, 400), in_stock)
    mean, lower, upper = model.forecast(5, np.ones(5))
    assert ((lower < mean) & (mean < upper)).all()
    assert mean[0] == pytest.approx(mean[1:].mean(), rel=0.1)


@pytest.mark.parametrize(
    ("family", "history_length"), [("sparse counts", 700), ("lumpy counts", 60)]
)
def test_totals_of_intermittent_demand_are_calibrated(rng, family, history_length):
    generate, last_steps = GENERATORS[family], [27, 83]
    sample_means, forecast_means, services = [], [], []
    for seed in range(120):
        model = fit_forecaster(generate(rng, history_length))
        totals = model.sample(84, 300, seed=seed).cumsum(axis=1)[:, last_steps]
        actual_totals = generate(rng, (200, 84)).cumsum(axis=1)[:, last_steps]
        sample_means.append(totals.mean(axis=0))
        forecast_means.append(model.forecast(84).mean.cumsum()[last_steps])
        services.append((actual_totals <= np.quantile(totals, 0.95, axis=0)).mean(axis=0))
    assert_allclose(np.mean(sample_means, axis=0), np.mean(forecast_means, axis=0), rtol=0.03)
    assert_allclose(np.mean(services, axis=0), 0.95, atol=0.03)


def test_very_rare_events_keep_their_rate():
    model = fit_forecaster(np.isin(np.arange(3000), [400, 1100, 2650]))
    assert_allclose(model.forecast(50).mean, 0.001, rtol=0.01)
    assert model.sample(50, 8000).mean() == pytest.approx(0.001, rel=0.25)


@pytest.mark.parametrize("noise", [0.01, 0.05])
def test_interval_covers_fast_growth(rng, noise):
    hit_count = 0
    for _ in range(20):
        y = 100 * 1.2 ** np.arange(36) * rng.lognormal(0, noise, 36)
        _, lower, upper = fit_forecaster(y[:24]).forecast(12)
        hit_count += lower[-1] <= y[-1] <= upper[-1]
    assert hit_count >= 16


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs an interval timer")
@pytest.mark.parametrize(
    ("method", "arguments"),
    [("forecast", [100_000]), ("quantiles", [100_000]), ("sample", [2000, 30_000])],
)
def test_keyboard_interrupt_stops_long_forecast(generate_ar1, method, arguments):
    model, call_counter = fit_forecaster(generate_ar1(500)), itertools.count(1)
    expected = model.forecast(3)

    def interrupt_second_call(*_):
        # Pending signals are merged, so a call that never polls runs this only once.
        if next(call_counter) == 2:
            raise KeyboardInterrupt

    previous_handler = signal.signal(signal.SIGALRM, interrupt_second_call)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.02, 0.02)
        with pytest.raises(KeyboardInterrupt):
            getattr(model, method)(*arguments)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous_handler)
    assert np.array_equal(model.forecast(3), expected)


@pytest.mark.parametrize("history_length", [4, 30, 400])
@pytest.mark.parametrize(("value", "bounds"), [(0, None), (100, (0, 100))])
def test_series_constant_at_a_limit_is_forecast_exactly(value, bounds, history_length):
    model = ctrs.Forecaster(bounds=bounds)
    model.run(np.full(history_length, value))
    for result in (model.forecast(1), model.forecast(20), model.sample(20, 100)):
        assert (np.array(result) == value).all()
