"""Edge cases of the training data and queries."""

import tracemalloc

import numpy as np
import pytest
from gp.helpers import (
    GRID_1D,
    compute_coverage,
    compute_model_error,
    evaluate_wave,
    sample_unit_cube,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import ctrs


def evaluate_forrester(X):
    return (6 * X[:, 0] - 2) ** 2 * np.sin(12 * X[:, 0] - 4)


def create_forrester_levels(x_high=(0.05, 0.45, 0.65, 0.95), low_count=11):
    X_low, X_high = np.linspace(0, 1, low_count)[:, None], np.array(x_high)[:, None]
    return [
        (X_low, evaluate_forrester(X_low) / 2 + 10 * X_low[:, 0] - 10),
        (X_high, evaluate_forrester(X_high)),
    ]


def test_dense_grid_error_does_not_exceed_coarse_grid_error():
    errors = []
    for points_per_axis in (10, 30):
        grid = np.stack(np.meshgrid(*[np.linspace(0, 1, points_per_axis)] * 2), axis=-1).reshape(
            -1, 2
        )
        errors.append(
            compute_model_error(
                ctrs.Kriging().fit(grid, evaluate_wave(grid)), sample_unit_cube(300), evaluate_wave
            )
        )
    assert errors[1] <= errors[0] < 1e-4


X_REPEATED = np.array([[0], [0.5], [0.5], [0.5 + 1e-12], [1]])


def test_repeated_points_with_equal_values_are_interpolated():
    y = [0, 1, 1, 1, 0.3]
    assert ctrs.Kriging().fit(X_REPEATED, y).predict(X_REPEATED) == pytest.approx(y, abs=1e-6)


@pytest.mark.parametrize("gap", [1e-3, 0.1])
def test_unequal_repeats_are_estimated_as_noise(gap):
    model = ctrs.Kriging().fit(X_REPEATED, [0, 1 - gap, 1, 1 + gap, 0.3])
    assert model.predict([[0.5]]) == pytest.approx(1, abs=gap / 2)
    assert gap / 2 < np.sqrt(model.noise_) < 2 * gap
    assert np.abs(model.predict(GRID_1D)).max() < 1.5


@pytest.mark.parametrize("link", ["auto", "linear", "local_polynomial"])
def test_non_nested_levels_outperform_single_level(link):
    levels = create_forrester_levels()
    model = ctrs.Cokriging(link).fit(levels)
    assert model.predict(levels[1][0]) == pytest.approx(levels[1][1], abs=1e-4)
    single_level_error = compute_model_error(
        ctrs.Kriging().fit(*levels[1]), GRID_1D, evaluate_forrester
    )
    assert compute_model_error(model, GRID_1D, evaluate_forrester) < single_level_error / 3


def test_variance_is_small_and_finite_near_samples():
    levels = create_forrester_levels(low_count=41)
    model = ctrs.Cokriging().fit(levels)
    for level, (X, _) in enumerate(levels):
        points = np.vstack([X, X + 1e-9])
        std = model.predict(points, return_std=True, level=level)[1]
        assert ((std >= 0) & (std < 1e-2)).all()
        assert np.isfinite(model.predict_gradient(points, return_std=True, level=level)).all()
        assert np.isfinite(model.sample(points, level=level)).all()


@pytest.mark.parametrize("x_high", [(0.3,), (0.2, 0.5), (0.1, 0.6), (0.1, 0.3, 0.5), (0, 0.5, 1)])
def test_coverage_with_few_high_fidelity_samples(x_high):
    assert (
        compute_coverage(
            ctrs.Cokriging().fit(create_forrester_levels(x_high, 21)), GRID_1D, evaluate_forrester
        )
        > 0.85
    )


def test_accuracy_with_mixed_input_ranges_and_constant_input():
    ranges = np.logspace(-2, 3, 10)

    def evaluate_function(X):
        return np.sin(X[:, :10] / ranges @ np.linspace(0.1, 0.6, 10))

    X, points = (np.insert(sample_unit_cube(n, n, 10) * ranges, 10, 7.0, axis=1) for n in (120, 50))
    model = ctrs.Kriging().fit(X, evaluate_function(X))
    unit_scale_mean = (
        ctrs.Kriging()
        .fit(X[:, :10] / ranges, evaluate_function(X))
        .predict(points[:, :10] / ranges)
    )
    expected = np.std(unit_scale_mean - evaluate_function(points)) / evaluate_function(points).std()
    assert compute_model_error(model, points, evaluate_function) < min(1.2 * expected, 0.1)
    steps = np.diag([*ranges, 1]) * 1e-3
    differences = np.array([model.predict(points + h) - model.predict(points - h) for h in steps]).T
    assert model.predict_gradient(points) @ (2 * steps) == pytest.approx(differences, abs=1e-7)


@pytest.mark.parametrize("value", [0.0, 0.1, -3e7])
def test_constant_output_is_reproduced(value):
    X = sample_unit_cube(12)
    constant = np.full(12, value)
    for model in (
        ctrs.Kriging().fit(X, constant),
        ctrs.Cokriging().fit(
            [(sample_unit_cube(30, 1), evaluate_wave(sample_unit_cube(30, 1))), (X, constant)]
        ),
    ):
        mean, std = model.predict(sample_unit_cube(20, 2), return_std=True)
        assert mean == pytest.approx(value, abs=1e-5)
        assert (std <= 1e-3 * max(1, abs(value))).all()


def test_constant_low_fidelity_level_preserves_accuracy():
    X = sample_unit_cube(25)
    model = ctrs.Cokriging().fit([(sample_unit_cube(40, 1), np.ones(40)), (X, evaluate_wave(X))])
    assert compute_model_error(model, sample_unit_cube(200, 2), evaluate_wave) < 0.05


def test_fit_is_invariant_to_row_order_and_global_seed():
    levels = [
        (X, scale * evaluate_wave(X) + X[:, 0])
        for X, scale in ((sample_unit_cube(230), 1), (sample_unit_cube(9, 1), 2))
    ]
    np.random.seed(1)  # noqa: NPY002
    first = ctrs.Cokriging().fit(levels)
    np.random.seed(2)  # noqa: NPY002
    second = ctrs.Cokriging().fit([(X[::-1], y[::-1]) for X, y in levels])
    assert np.array_equal(
        first.predict(sample_unit_cube(9, 2), True), second.predict(sample_unit_cube(9, 2), True)
    )


@pytest.mark.parametrize(("factor", "offset"), [(1e-9, 0), (1e9, 1e12), (-1, 5)])
def test_fit_is_invariant_to_affine_rescaling(factor, offset):
    levels = create_forrester_levels((0.05, 0.3, 0.45, 0.65, 0.8, 0.95))
    rescaled_model = ctrs.Cokriging().fit([(X * 1e4 - 7, factor * y + offset) for X, y in levels])
    expected = ctrs.Cokriging().fit(levels).predict(GRID_1D)
    assert (rescaled_model.predict(GRID_1D * 1e4 - 7) - offset) / factor == pytest.approx(
        expected, abs=1e-3
    )


def test_multi_output_fit_equals_separate_fits():
    X = 3 * sample_unit_cube(20, input_count=1)
    Y = np.hstack([np.sin(X), 1e6 * np.cos(5 * X)])
    model = ctrs.Kriging().fit(X, Y)
    mean, std = model.predict(GRID_1D, return_std=True)
    for column in range(2):
        expected = ctrs.Kriging().fit(X, Y[:, column]).predict(GRID_1D, return_std=True)
        assert np.array_equal((mean[:, column], std[:, column]), expected)
    assert mean.shape == (101, 2)
    assert model.predict_gradient(GRID_1D).shape == (101, 1, 2)
    assert model.covariance(GRID_1D[:3]).shape == (3, 3, 2)
    assert model.sample(GRID_1D[:3], 5).shape == (5, 3, 2)
    assert model.leave_one_out().z_scores.shape == (20, 2)
    assert model.noise_.shape == (2,)


def test_uncorrelated_low_fidelity_level_is_ignored():
    ratios = []
    for seed in range(3):
        X_low, X_high = sample_unit_cube(60, seed), sample_unit_cube(18, seed + 10)
        model = ctrs.Cokriging().fit(
            [(X_low, np.cos(11 * X_low[:, 0] * X_low[:, 1])), (X_high, evaluate_wave(X_high))]
        )
        single_level_model = ctrs.Kriging().fit(X_high, evaluate_wave(X_high))
        ratios.append(
            compute_model_error(model, sample_unit_cube(300), evaluate_wave)
            / compute_model_error(single_level_model, sample_unit_cube(300), evaluate_wave)
        )
        assert model.link_weights_["none"] > 0.5
    assert max(ratios) < 1.25


@pytest.mark.parametrize("seed", [9, 10, 13])  # Designs on which a transform helps.
def test_uncorrelated_mixed_sign_level_does_not_prevent_transform(seed):
    def evaluate_currin(X):
        ratio = np.polyval([2300, 1900, 2092, 60], X[:, 0]) / np.polyval([100, 500, 4, 20], X[:, 0])
        return (1 - np.exp(-0.5 / X[:, 1])) * ratio

    X_low, X_high = sample_unit_cube(30, seed), sample_unit_cube(14, seed + 10)
    model = ctrs.Cokriging().fit(
        [(X_low, np.cos(11 * X_low[:, 0] * X_low[:, 1])), (X_high, evaluate_currin(X_high))]
    )
    single_level_model = ctrs.Kriging().fit(X_high, evaluate_currin(X_high))
    assert model.transform_ == single_level_model.transform_ != "none"
    assert compute_model_error(
        model, sample_unit_cube(300), evaluate_currin
    ) < 1.25 * compute_model_error(single_level_model, sample_unit_cube(300), evaluate_currin)


def test_linear_link_is_recovered():
    model = ctrs.Cokriging("linear").fit(create_forrester_levels(np.linspace(0.02, 0.98, 8), 30))
    assert model.predict_link([-5, 0, 5]).slope == pytest.approx(2, abs=1e-3)
    assert model.link_weights_["linear"] == pytest.approx(1)


@pytest.mark.parametrize("link", ["auto", "local_polynomial"])
def test_nonlinear_link_is_recovered(link):
    X_low, X_high = sample_unit_cube(60), sample_unit_cube(14, 1)
    levels = [(X_low, evaluate_wave(X_low)), (X_high, np.tanh(2 * evaluate_wave(X_high) - 2))]
    model, values = ctrs.Cokriging(link).fit(levels), np.linspace(0.8, 1.8, 6)
    actual = model.predict_link(values)
    assert actual.mean == pytest.approx(np.tanh(2 * values - 2), abs=0.02)
    assert actual.slope == pytest.approx(2 / np.cosh(2 * values - 2) ** 2, abs=0.1)
    assert model.link_weights_["local_polynomial"] > 0.9


def test_noise_is_estimated_and_interval_is_calibrated():
    X = sample_unit_cube(300)
    y = evaluate_wave(X) + 0.1 * np.random.default_rng(1).standard_normal(300)
    model = ctrs.Kriging().fit(X, y)
    assert np.sqrt(model.noise_) == pytest.approx(0.1, rel=0.15)
    assert np.std(model.predict(X) - evaluate_wave(X)) < 0.1 / 3
    assert compute_coverage(model, sample_unit_cube(500, 2), evaluate_wave) > 0.85
    assert model.leave_one_out().z_scores.std() == pytest.approx(1, abs=0.1)


def test_known_noise_downweights_outlier():
    X, noise = np.linspace(0, 1, 15)[:, None], np.zeros(15)
    y = np.sin(3 * X[:, 0])
    y[7], noise[7] = 50, 1e4
    assert (
        compute_model_error(ctrs.Kriging().fit(X, y, noise), GRID_1D, lambda X: np.sin(3 * X[:, 0]))
        < 0.01
    )


def test_retune_reduces_error_after_add():
    X = sample_unit_cube(40)
    fixed, retuned = (
        ctrs.Kriging("matern52")
        .fit(X[:3], evaluate_wave(X[:3]))
        .add(X[3:], evaluate_wave(X[3:]), retune=retune)
        for retune in (False, True)
    )
    assert compute_model_error(
        retuned, sample_unit_cube(300, 1), evaluate_wave
    ) < 0.8 * compute_model_error(fixed, sample_unit_cube(300, 1), evaluate_wave)


def test_inconsistent_added_sample_does_not_distort_mean():
    X = np.linspace(0, 1, 12)[:, None]
    model = ctrs.Kriging().fit(X, np.sin(3 * X[:, 0])).add(X[[3]], [0.9])
    assert model.predict(GRID_1D) == pytest.approx(np.sin(3 * GRID_1D[:, 0]), abs=0.1)


def test_high_frequency_signal_is_not_estimated_as_noise():
    def evaluate_ripple(X):
        return np.sin(5 * X[:, 0]) + 0.1 * np.sin(150 * X[:, 0])

    X = sample_unit_cube(400, input_count=1)
    assert (
        compute_model_error(
            ctrs.Kriging().fit(X, evaluate_ripple(X)), GRID_1D[1:-1], evaluate_ripple
        )
        < 1e-3
    )


@pytest.mark.parametrize(("size", "max_overshoot"), [(50, 1 / 2), (200, 1 / 7), (400, 1 / 7)])
def test_overshoot_at_discontinuity_is_bounded(size, max_overshoot):
    X = sample_unit_cube(size, input_count=1)
    model = ctrs.Kriging().fit(X, X[:, 0] > 0.4)
    actual = model.predict(sample_unit_cube(2000, 1, 1))
    assert not len(model.outliers_[0])
    assert max(actual.max() - 1, -actual.min()) < max_overshoot


def test_standard_forrester_design_has_small_error():
    assert (
        compute_model_error(
            ctrs.Cokriging().fit(create_forrester_levels((0, 0.4, 0.6, 1))),
            GRID_1D,
            evaluate_forrester,
        )
        < 0.03
    )


def test_distant_queries_return_finite_values():
    model = ctrs.Cokriging().fit(create_forrester_levels())
    assert np.isfinite(model.predict([-1e99, -5, 40, 1e99], return_std=True)).all()


def test_prediction_memory_is_bounded():
    model, points = (
        ctrs.Kriging("gaussian").fit(sample_unit_cube(100), evaluate_wave(sample_unit_cube(100))),
        sample_unit_cube(100_000),
    )
    tracemalloc.start()
    model.predict(points, return_std=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100 * 100_000 * 8 / 4


VALUES = st.sampled_from([0.0, 1.0, 1 + 1e-15, 1e-200, -1e90]) | st.floats(-10, 10)


@settings(max_examples=30)
@given(arrays(float, (9, 3), elements=VALUES), st.integers(1, 4))
@pytest.mark.filterwarnings("error", "ignore:y has outliers")
def test_finite_data_give_finite_predictions(table, high_count):
    X, y = table[:, :2], table[:, 2]
    model = ctrs.Cokriging().fit(
        [(X[high_count:], y[high_count:]), (X[:high_count], y[:high_count])]
    )
    assert np.isfinite(model.predict(np.vstack([X, sample_unit_cube(3)]), return_std=True)).all()
