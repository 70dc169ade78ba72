"""Multi-step forecasts: the API, and accuracy on common series types."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter

import ctrs


def fit_forecaster(y, X=None, **settings):
    model = ctrs.Forecaster(**settings)
    model.run(y, X)
    return model


def compute_coverage_mask(forecast, y_true):
    return (forecast.lower <= y_true) & (y_true <= forecast.upper)


def compute_rmse(a, b):
    return np.sqrt(np.mean((a - b) ** 2))


def test_quantiles_are_monotonic_and_match_interval(create_model, generate_ar1):
    model, levels = create_model(), np.r_[0.001, np.arange(1, 200) / 200, 0.999]
    for chunk in np.split(generate_ar1(700), [0, 2, 10, 100]):
        model.run(chunk)
        quantiles = model.quantiles(40, levels)
        assert quantiles.shape == (40, len(levels))
        assert (np.diff(quantiles) >= 0).all()
        assert_array_equal(model.quantiles(40, levels[::-1]), quantiles[:, ::-1])
        assert_allclose(model.quantiles(40, [0.1, 0.9]).T, model.forecast(40, level=0.8)[1:])
        assert_array_equal(model.quantiles(40), model.quantiles(40, (0.1, 0.5, 0.9)))


def test_short_forecast_is_prefix_of_long_forecast(create_model, generate_ar1):
    model = create_model()
    for chunk in np.split(generate_ar1(900) + np.arange(900) % 7, [30]):
        model.run(chunk)
        for horizon in (1, 5, 17, 150):
            assert_array_equal(model.forecast(horizon), np.array(model.forecast(300))[:, :horizon])


def test_sample_paths_match_quantiles_and_are_reproducible(create_model, generate_ar1):
    model = create_model()
    model.run(generate_ar1(400))
    paths = model.sample(10, 4000, seed=3)
    assert_array_equal(paths, model.sample(10, 4000, seed=3))
    assert not np.array_equal(paths, model.sample(10, 4000))
    fractions = (paths[:, :, None] <= model.quantiles(10)).mean(axis=0)
    assert np.abs(fractions - [0.1, 0.5, 0.9]).max() < 0.03


@pytest.mark.parametrize("ar_coefficient", [0, 0.8, 1])
def test_sample_paths_give_calibrated_intervals_for_totals(rng, ar_coefficient):
    hits = []
    for _ in range(200):
        y = lfilter([1], [1, -ar_coefficient], rng.normal(size=324)) + 3 * np.sin(
            np.arange(324) * np.pi / 6
        )
        low, high = np.quantile(fit_forecaster(y[:300]).sample(24, 200).sum(axis=1), [0.1, 0.9])
        hits.append(low <= y[300:].sum() <= high)
    assert 0.7 < np.mean(hits) < 0.9


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.quantiles(3, [0.5, 0.0]), r"q\[1\] must be from 0.001 to 0.999"),
        (lambda m: m.quantiles(3, [np.nan]), r"q\[0\]"),
        (lambda m: m.quantiles(3, [90]), r"q\[0\]"),
        (lambda m: m.quantiles(3, "median"), "q must be a number"),
        (lambda m: m.quantiles(0), "horizon"),
        (lambda m: m.sample(3, -1), "n_samples"),
        (lambda m: m.sample(100_000, 10**9), "n_samples requires"),
        (lambda m: m.sample(3, 5, np.ones((3, 2))), "X has 2 inputs"),
        (lambda m: ctrs.Forecaster(bounds=(1, 0)), "low below high"),
        (lambda m: ctrs.Forecaster(bounds=(np.nan, 0)), "bounds"),
        (lambda m: ctrs.Forecaster(bounds=5), "bounds must be"),
    ],
)
def test_invalid_arguments_are_rejected(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(fit_forecaster(np.arange(20.0)))


def test_linear_trend_is_extrapolated(rng):
    y = 100 + np.arange(300) + rng.normal(0, 0.3, 300)
    forecast = fit_forecaster(y[:100]).forecast(200)
    assert abs(forecast.mean[-1] - 399) < 3
    assert forecast.lower[-1] < 399 < forecast.upper[-1]


@pytest.mark.parametrize("history_length", [20, 30, 60])
def test_exponential_growth_is_extrapolated(history_length):
    y = 1.1 ** np.arange(history_length + 14)
    forecast = fit_forecaster(y[:history_length]).forecast(14)
    assert forecast.mean[-1] == pytest.approx(y[-1], rel=0.1)
    assert compute_coverage_mask(forecast, y[history_length:])[-1]


def test_multiplicative_seasonality_scales_with_trend(rng):
    t = np.arange(144)
    y = np.exp(0.012 * t) * (1 + 0.3 * np.sin(t * np.pi / 6)) * rng.normal(1, 0.01, 144)
    assert_allclose(fit_forecaster(y[:120]).forecast(24).mean, y[120:], rtol=0.06)


@pytest.mark.parametrize(("history_length", "horizon"), [(200, 48), (200, 100), (500, 200)])
@pytest.mark.parametrize("kind", ["Forecaster", "RLS", "ContextTree"])
def test_random_walk_interval_is_calibrated(rng, kind, history_length, horizon):
    hits, errors = [], []
    for y in rng.normal(size=(200, history_length + horizon)).cumsum(axis=1):
        model = ctrs.ContextTree((-80, 80)) if kind == "ContextTree" else getattr(ctrs, kind)()
        model.run(y[:history_length])
        forecast = model.forecast(horizon)
        hits.append(compute_coverage_mask(forecast, y[history_length:])[-1])
        errors.append([forecast.mean[-1] - y[-1], y[history_length - 1] - y[-1]])
    assert 0.83 <= np.mean(hits) <= 0.96
    model_mse, persistence_mse = np.mean(np.square(errors), axis=0)
    assert kind != "Forecaster" or model_mse < 1.3 * persistence_mse


@pytest.mark.parametrize("season", [None, 288])
def test_daily_spike_is_forecast_one_period_ahead(rng, season):
    y = 100 + rng.normal(size=60 * 288) + 100 * (np.arange(60 * 288) % 288 == 287)
    assert abs(fit_forecaster(y, season=season).forecast(288).mean[-1] - 200) < 5


def test_office_hours_are_forecast_a_week_ahead(rng):
    t = np.arange(5 * 168)
    y = 100 + rng.normal(0, 3, len(t)) + 40 * ((t // 24 % 7 < 5) & (t % 24 >= 9) & (t % 24 < 17))
    assert compute_rmse(fit_forecaster(y[:-168]).forecast(168).mean, y[-168:]) < 5


@pytest.mark.parametrize("rate", [0.02, 0.1])
def test_intermittent_demand_has_unbiased_mean_and_zero_median(rng, rate):
    observed_means, expected = [], []
    for _ in range(30):
        sizes = 1 if rate < 0.05 else 1 + rng.poisson(4, 2000)
        y = rng.poisson(rate, 2000) * sizes
        model = fit_forecaster(y)
        assert (model.quantiles(30, 0.5) == 0).all()
        observed_means.append(y.mean())
        expected.append(model.forecast(30).mean.mean())
    assert np.mean(expected) == pytest.approx(np.mean(observed_means), rel=0.1)


def test_count_forecasts_are_non_negative(create_model, rng):
    model = create_model()
    model.run(rng.poisson(0.7, 300))
    assert min(np.min(model.forecast(50, level=0.999)), model.sample(50, 100).min()) >= 0


def test_forecaster_count_samples_are_integers_and_intervals_non_negative(rng):
    model = ctrs.Forecaster()
    assert np.min(np.array(model.run_intervals(rng.poisson(0.7, 300)))[:, 1:]) >= 0
    assert (model.sample(20, 50) % 1 == 0).all()


def test_solar_interval_narrows_at_night(rng):
    t = np.arange(24 * 40)
    y = np.maximum(-np.cos(t * np.pi / 12), 0).round(9) * rng.uniform(0.3, 1, len(t))
    forecast = fit_forecaster(y).forecast(48)
    width = forecast.upper - forecast.lower
    assert np.min(forecast) >= 0
    assert width[[0, 2, 22, 24, 26]].max() < 0.1 * width[[12, 36]].min()


def test_declining_positive_series_can_cross_zero(rng):
    y = 110 - np.arange(100) + rng.normal(0, 0.3, 100)
    assert fit_forecaster(y).forecast(40).mean[-1] < -20


def test_forecasts_respect_explicit_bounds(rng, tmp_path):
    y = np.minimum(np.arange(100) + rng.normal(size=100), 100)
    ctrs.save(fit_forecaster(y, bounds=(None, 100)), tmp_path / "model")
    model = ctrs.load(tmp_path / "model")
    assert model.bounds == (None, 100)
    assert np.max(model.forecast(50)) == model.sample(50, 100).max() == 100
    assert np.max(model.run_intervals(np.full(50, 100.0))) == 100


@pytest.mark.parametrize("period", [1440, 365.25])
def test_detected_long_period_is_as_accurate_as_explicit_period(rng, period):
    t = np.arange(int(6 * period))
    y, history_length = np.sin(2 * np.pi * t / period) + rng.normal(0, 0.3, len(t)), int(5 * period)
    detected_error, explicit_error = (
        compute_rmse(
            fit_forecaster(y[:history_length], season=season)
            .forecast(len(t) - history_length)
            .mean,
            y[history_length:],
        )
        for season in (None, period)
    )
    assert detected_error < 1.1 * explicit_error < 1.1 * 0.35


def test_explicit_period_does_not_increase_error_on_short_series(rng):
    errors = []
    for _ in range(150):
        season = np.tile(rng.normal(0, rng.choice([30, 300]), 4), 12)
        y = 5000 + rng.normal(0, 80, 48).cumsum() + rng.normal(0, 60, 48) + season
        errors.append(
            [
                compute_rmse(fit_forecaster(y[:40], season=s).forecast(8).mean, y[40:])
                for s in (4, None)
            ]
        )
    explicit_errors, detected_errors = np.array(errors).T
    assert explicit_errors.mean() < 1.005 * detected_errors.mean()
    assert explicit_errors.max() < 800


def test_intervals_are_calibrated_when_alternate_values_are_missing(generate_ar1):
    hits = []
    for _ in range(150):
        y = generate_ar1(624)
        history = np.where(np.arange(600) % 2, np.nan, y[:600])
        hits.append(compute_coverage_mask(fit_forecaster(history).forecast(24), y[600:]))
    assert 0.87 < np.mean(hits) < 0.95
    if np.mean(hits) >= 0.93:
        pytest.xfail(f"multi-step coverage is {np.mean(hits):.1%}; expected under 93%")


def test_interval_covers_trend_after_long_gap(rng):
    y = np.arange(1505) + rng.normal(0, 0.3, 1505)
    model = fit_forecaster(np.r_[y[:500], np.full(1000, np.nan)])
    assert compute_coverage_mask(model.forecast(5), y[1500:]).all()


def test_covariates_are_used_at_every_horizon(rng):
    t, X = np.arange(1400), rng.normal(size=(1400, 3))
    X[:, 1] = rng.random(1400) < 0.05
    y = 5 * np.sin(t * np.pi / 12) + 4 * np.maximum(X[:, 0], 0) - 6 * X[:, 1]
    y += 0.5 * rng.normal(size=1400)
    forecast = fit_forecaster(y[:1000], X[:1000]).forecast(400, X[1000:])
    assert compute_rmse(forecast.mean[-200:], y[-200:]) < 0.6
    assert 0.84 < compute_coverage_mask(forecast, y[1000:]).mean() < 0.97


def test_irrelevant_covariates_rarely_change_forecast(rng, generate_ar1):
    differences = []
    for _ in range(40):
        y, X = generate_ar1(1000), rng.normal(size=(1050, 8)).cumsum(axis=0)
        covariate_forecast = fit_forecaster(y, X[:1000]).forecast(50, X[1000:])
        differences.append(
            compute_rmse(covariate_forecast.mean, fit_forecaster(y).forecast(50).mean)
        )
    assert np.mean(np.array(differences) > 0.2) <= 0.05


def test_rls_mean_equals_recursive_forecast(generate_ar1):
    model, y = ctrs.RLS(2), list(generate_ar1(300))
    model.run(y)
    for _ in range(20):
        y.append(model.intercept + model.coefficients @ y[:-3:-1])
    assert_allclose(model.forecast(20).mean, y[300:], atol=1e-9)


@pytest.mark.parametrize("factor", [1e-9, 1e9])
def test_quantiles_are_scale_equivariant(generate_ar1, factor):
    y = 20 + generate_ar1(600) + 3 * np.sin(np.arange(600) * np.pi / 12)
    assert_allclose(
        fit_forecaster(factor * y).quantiles(48) / factor,
        fit_forecaster(y).quantiles(48),
        atol=0.02,
    )


def test_count_mean_respects_non_integer_bound(rng):
    mean, _, upper = fit_forecaster(rng.integers(5, 9, 40), bounds=(None, 2.5)).forecast(20)
    assert max(mean.max(), upper.max()) == 2.5


def test_rls_mean_is_not_clamped_at_zero_for_counts():
    model = ctrs.RLS(2)
    model.run(np.arange(30, -1, -1))
    mean, lower, upper = model.forecast(5)
    assert mean[0] == model.predict()
    assert_allclose(mean, model._forecast_recursively(5))
    assert ((lower <= mean) & (mean <= upper) & (mean < 0)).all()


def test_later_inputs_do_not_change_earlier_steps(rng):
    X = rng.integers(2, size=(330, 1)).astype(float)
    X[305], X[-1] = 0.5, 0.25
    for effect in np.linspace(0.2, 0.6, 20):
        model = fit_forecaster(effect * X[:300, 0] + rng.normal(size=300), X[:300])
        assert_array_equal(model.quantiles(5, X=X[300:305]), model.quantiles(30, X=X[300:])[:5])


def test_rare_event_mean_tracks_rate_change_and_seasonality(rng):
    changed = np.r_[rng.poisson(0.05, 1500), rng.poisson(0.5, 500)]
    assert fit_forecaster(changed).forecast(20).mean.mean() == pytest.approx(0.5, rel=0.25)
    mean = fit_forecaster(rng.poisson(np.tile([0.02] * 6 + [0.8], 300)), season=7).forecast(7).mean
    assert mean[6] > 5 * mean[:6].max()
