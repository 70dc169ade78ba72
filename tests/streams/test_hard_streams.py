"""Every model must stay accurate on degenerate, non-stationary and corrupted streams."""

import numpy as np
import pytest

import ctrs


def compute_mse(predictions, y):
    return np.nanmean((predictions - y) ** 2)


def has_no_forgetting(model):
    return isinstance(model, ctrs.ContextTree)


def test_long_constant_prefix_does_not_reduce_accuracy(create_model, generate_ar1):
    y, model = generate_ar1(500), create_model()
    assert np.isfinite(model.run(np.zeros(500_000))).all()
    assert compute_mse(model.run(y)[-100:], y[-100:]) < 1.2 * compute_mse(
        create_model().run(y)[-100:], y[-100:]
    )


def test_long_constant_segment_does_not_reduce_accuracy(create_model, generate_ar1):
    y, model = generate_ar1(500), create_model()
    model.run(np.r_[generate_ar1(500), np.full(100_000, 1.5)])
    assert compute_mse(model.run(y)[-100:], y[-100:]) < 1.2 * compute_mse(
        create_model().run(y)[-100:], y[-100:]
    )


@pytest.mark.parametrize(
    "model", [ctrs.RLS(8, forgetting=0.9), ctrs.Forecaster(), ctrs.ContextTree((-2, 2), order=8)]
)
def test_pure_sine_causes_no_covariance_windup(model):
    y = np.sin(0.1 * np.arange(100_000))
    assert np.abs(model.run(y) - y)[-10_000:].max() < 1e-3


@pytest.mark.parametrize("scale", [1e-9, 1e9, -1.0])
@pytest.mark.parametrize("offset", [0, 1e6])
def test_accuracy_is_invariant_to_scale_and_offset(create_model, generate_ar1, scale, offset):
    y = generate_ar1(2000)
    low, high = sorted(scale * (np.array([-8, 8]) + offset))
    converted = (
        np.array(create_model(low, high).run_intervals(scale * (y + offset))) / scale - offset
    )
    reference = create_model().run_intervals(y)
    assert compute_mse(converted[0, 20:], y[20:]) == pytest.approx(
        compute_mse(reference.mean[20:], y[20:]), rel=0.01
    )
    widths = np.abs(converted[2] - converted[1]), reference.upper - reference.lower
    assert widths[0][20:].mean() == pytest.approx(widths[1][20:].mean(), rel=0.02)


@pytest.mark.parametrize("factor", [1e-6, 1e6])
@pytest.mark.parametrize("create_model", [ctrs.Forecaster, lambda: ctrs.RLS(forgetting=0.998)])
def test_scale_change_is_tracked(create_model, generate_ar1, factor):
    y, model = factor * generate_ar1(8000), create_model()
    model.run(generate_ar1(3000))
    intervals = model.run_intervals(y)
    assert compute_mse(intervals.mean[-2000:], y[-2000:]) < 1.1 * compute_mse(
        create_model().run(y)[-2000:], y[-2000:]
    )
    assert np.mean((intervals.upper - intervals.lower)[-2000:]) < 4 * factor


def test_constant_is_predicted_with_finite_intervals(create_model):
    model = create_model()
    intervals = model.run_intervals(np.full(100, 7))
    assert np.isfinite(intervals).all()
    if has_no_forgetting(model):  # Equation 3 shrinks towards the midpoint by 1/n.
        assert intervals.mean[-1] == pytest.approx(7, abs=0.1)
    else:
        assert (intervals.mean[1:] == 7).all()
        assert (model.forecast(50).mean == 7).all()


def test_gap_preserves_seasonal_phase(create_model):
    y = np.tile([0.0, 3, 5, -2, -6, 1], 300)
    y_with_gap = y.copy()
    y_with_gap[1500:1503] = np.nan
    assert np.abs(create_model().run(y_with_gap) - y)[1500:1520].max() < 0.3


def test_gap_does_not_update_parameters(generate_ar1):
    rls, tree, forecaster = ctrs.RLS(forgetting=0.9), ctrs.ContextTree((-8, 8)), ctrs.Forecaster()

    def get_parameters():
        return list(rls.coefficients), tree.partition(), forecaster.weights, forecaster.n_nodes

    for model in (rls, tree, forecaster):
        model.run(generate_ar1(500))
    before = get_parameters()
    for model in (rls, tree, forecaster):
        intervals = model.run_intervals(np.full(300, np.nan))
        assert (intervals.upper - intervals.lower)[3] > (intervals.upper - intervals.lower)[0]
    assert get_parameters() == before


@pytest.mark.parametrize("kind", ["sometimes NaN", "always NaN", "constant", "twice", "last value"])
def test_irrelevant_covariate_adds_little_error(create_model, generate_ar1, rng, kind):
    y, noise = generate_ar1(3000), rng.normal(size=3000)
    X = {
        "sometimes NaN": np.where(rng.random(3000) < 0.3, np.nan, 1e6 * noise),
        "always NaN": np.full(3000, np.nan),
        "constant": np.full(3000, 1e9),
        "twice": np.c_[noise, 2 * noise],
        "last value": np.r_[0, y[:-1]],
    }[kind]
    assert compute_mse(create_model().run(y, X)[100:], y[100:]) < 1.03 * compute_mse(
        create_model().run(y)[100:], y[100:]
    )


def test_relevant_covariate_is_used_at_any_scale(create_model, generate_ar1, rng):
    x = rng.normal(size=3000)
    y = 0.1 * generate_ar1(3000) + x
    assert compute_mse(create_model().run(y, 1e-7 * x + 1)[1000:], y[1000:]) < 0.05


@pytest.mark.parametrize("magnitude", [30, 300, 1e6])
@pytest.mark.parametrize("outlier_index", [0, 1, 5, 2000])
def test_model_recovers_from_single_outlier(create_model, generate_ar1, outlier_index, magnitude):
    y = generate_ar1(outlier_index + 1000)
    spiked = y.copy()
    spiked[outlier_index] = magnitude * 2
    corrupted, clean = create_model().run_intervals(spiked), create_model().run_intervals(y)
    evaluation_span = slice(outlier_index + 400, None)
    assert compute_mse(corrupted.mean[evaluation_span], y[evaluation_span]) < 1.15 * compute_mse(
        clean.mean[evaluation_span], y[evaluation_span]
    )
    assert np.mean((corrupted.upper - corrupted.lower)[evaluation_span]) < 1.2 * np.mean(
        (clean.upper - clean.lower)[evaluation_span]
    )


def test_model_recovers_from_single_covariate_outlier(create_model, generate_ar1, rng):
    x = rng.normal(size=3000)
    y, spiked = 0.3 * generate_ar1(3000) + x, x.copy()
    spiked[2000] = 1e6
    assert compute_mse(create_model().run(y, spiked)[2300:], y[2300:]) < 1.15 * compute_mse(
        create_model().run(y, x)[2300:], y[2300:]
    )


@pytest.mark.parametrize("history_length", range(5))
def test_intervals_are_ordered_after_few_values(create_model, history_length):
    model = create_model()
    model.run([3.0, -1.0, 2.5, 2.5][:history_length])
    for mean, lower, upper in (model.forecast(10), model.run_intervals([1.0])):
        assert np.isfinite([lower, upper]).all()
        assert ((lower < mean) & (mean < upper)).all()


@pytest.mark.parametrize(
    "y", [[1, 2, 4, 8], [0.1, -3, 7, -7.5, 0, 8], 1.05 ** np.arange(42), (-1.3) ** np.arange(8)]
)
def test_long_forecast_stays_near_observed_scale(create_model, y):
    model = create_model()
    model.run(y)
    mean, lower, upper = model.forecast(5000)
    assert np.abs(mean).max() < 4 * 8
    assert np.abs([lower, upper]).max() < 20 * 8


@pytest.mark.parametrize("level", [0.5, 0.9, 0.99])
def test_intervals_are_calibrated_under_skewed_heteroscedastic_noise(create_model, rng, level):
    y = (rng.exponential(size=12_000) - 1) * (0.3 + 0.25 * np.sin(np.arange(12_000) / 200))
    _, lower, upper = create_model().run_intervals(y, level=level)
    assert np.mean((lower <= y) & (y <= upper)) == pytest.approx(
        level, abs=min(0.015, 0.5 - level / 2)
    )


def test_multi_step_intervals_are_calibrated(create_model, generate_ar1):
    y, model, hits = generate_ar1(9000), create_model(), []
    model.run(y[:1000])
    for future in y[1000:].reshape(-1, 20):
        _, lower, upper = model.forecast(20)
        hits.append((lower <= future) & (future <= upper))
        model.run(future)
    assert 0.86 < np.mean(np.array(hits)[:, 1:]) < 0.94


def test_memory_stops_growing_on_a_random_walk(create_model, rng):
    model, sizes = create_model(), []
    for chunk in np.cumsum(rng.normal(size=150_000) / 50).reshape(3, -1):
        model.run(chunk)
        sizes.append(model.nbytes)
    assert max(sizes) <= min(getattr(model, "memory", 50_000), 4_000_000)
