"""Log-transformed outputs and heteroscedastic noise."""

import numpy as np
import pytest
from gp.helpers import (
    assert_gradients_match,
    compute_model_error,
    evaluate_wave,
    is_round_trip_identical,
    sample_unit_cube,
)
from scipy.stats import norm

import ctrs
from ctrs.surrogates.transforms import Transform

POINTS = sample_unit_cube(400, 9)


def evaluate_log_range(X):
    return 10 ** (3.5 * np.sin(3 * X[:, 0] + 2 * X[:, 1] - 2))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("sign", [1, -1])
def test_output_spanning_seven_decades_is_log_transformed(seed, sign):
    X, truth = sample_unit_cube(30, seed), evaluate_log_range(POINTS)
    model = ctrs.Kriging().fit(X, sign * evaluate_log_range(X))
    reference = np.exp(ctrs.Kriging().fit(X, np.log(evaluate_log_range(X))).predict(POINTS))
    actual = sign * model.predict(POINTS)
    assert model.transform_ == "log"
    assert (actual > 0).all()
    assert np.median(np.abs(actual / truth - 1)) < 1.2 * np.median(np.abs(reference / truth - 1))


def test_low_fidelity_samples_inform_transform_selection():
    X_low, X_high = sample_unit_cube(60), sample_unit_cube(5, 1)
    levels = [(X_low, evaluate_log_range(X_low) ** 0.9), (X_high, 3 * evaluate_log_range(X_high))]
    actual = ctrs.Cokriging().fit(levels).predict(POINTS)
    assert np.median(np.abs(actual / (3 * evaluate_log_range(POINTS)) - 1)) < 0.01


@pytest.mark.parametrize(
    "function", [lambda X: 0.1 + X[:, 0] + X[:, 1], lambda X: evaluate_wave(X) - 1]
)
def test_linear_or_mixed_sign_output_is_not_transformed(function):
    assert (
        ctrs.Kriging().fit(sample_unit_cube(20), function(sample_unit_cube(20))).transform_
        == "none"
    )


def test_output_transform_overrides_automatic_selection():
    X = sample_unit_cube(20)
    assert ctrs.Kriging(output_transform="none").fit(X, evaluate_log_range(X)).transform_ == "none"
    assert ctrs.Kriging(output_transform="log").fit(X, 1 + X[:, 0]).transform_ == "log"
    with pytest.raises(ValueError, match="positive"):
        ctrs.Kriging(output_transform="log").fit(X, X[:, 0] - 0.5)


@pytest.fixture(scope="module")
def uncertain_model():
    """A two-level model with wide prediction intervals on the log scale."""
    X_low, X_high = sample_unit_cube(14), sample_unit_cube(7, 1)
    levels = [
        (X_low, np.exp(2 * evaluate_wave(X_low))),
        (X_high, np.exp(2 * evaluate_wave(X_high) + np.sin(5 * X_high[:, 0]))),
    ]
    return ctrs.Cokriging(output_transform="log").fit(levels, noise=[1e-2, 1e-2])


@pytest.mark.parametrize("level", [0, 1])
def test_samples_match_lognormal_moments_and_quantiles(uncertain_model, level):
    X = np.array([[0.4, 0.5], [0.45, 0.55], [0.7, 0.4]])
    draws, (mean, std) = (
        uncertain_model.sample(X, 200_000, level=level),
        uncertain_model.predict(X, True, level=level),
    )
    quantiles = uncertain_model.quantiles(X, [0.025, 0.5, 0.975], level=level)
    assert draws.mean(axis=0) == pytest.approx(mean, rel=0.01)
    assert pytest.approx(quantiles, rel=0.02) == np.quantile(draws, [0.025, 0.5, 0.975], axis=0).T
    scaled = (np.cov(draws.T) - uncertain_model.covariance(X, level=level)) / np.outer(std, std)
    assert scaled == pytest.approx(0, abs=0.04)
    assert (np.diff(quantiles, 2) > 0).all()


@pytest.mark.parametrize("level", [0, 1])
def test_gradients_are_in_original_units(uncertain_model, level):
    assert_gradients_match(uncertain_model, 3 * sample_unit_cube(8, 2) - 1, level=level)
    assert is_round_trip_identical(uncertain_model, POINTS)


def test_leave_one_out_and_link_are_in_original_units():
    X_low, X_high = sample_unit_cube(60), sample_unit_cube(12, 1)
    model = ctrs.Cokriging().fit(
        [(X_low, evaluate_log_range(X_low)), (X_high, 3 * evaluate_log_range(X_high))]
    )
    assert model.leave_one_out().mean == pytest.approx(3 * evaluate_log_range(X_high), rel=0.01)
    assert np.array(model.predict_link([1, 10])) == pytest.approx(
        np.array([[3, 30], [3, 3]]), rel=0.01
    )


@pytest.mark.parametrize("sign", [-1, 0, 1])
def test_moments_equal_quadrature(sign):
    transform, z = Transform(0.3, 0.8, sign, -2.0), np.linspace(-12, 12, 20_001)
    y, weights = transform.inverse_transform(z), norm.pdf(z, 0.4, 0.4) * (z[1] - z[0])
    expected = weights @ y, np.sqrt(weights @ (y - weights @ y) ** 2)
    assert np.ravel(transform.compute_moments(np.array([0.4]), np.array([0.16]))) == pytest.approx(
        expected
    )


def test_adding_negative_value_disables_log_transform():
    X = sample_unit_cube(20)
    model = (
        ctrs.Kriging(outliers="keep").fit(X, np.exp(3 * evaluate_wave(X))).add([[2.0, 2.0]], [-1.0])
    )
    assert model.transform_ == "none"
    assert model.predict([[2.0, 2.0]]) == pytest.approx(-1, abs=0.1)


def test_mean_is_unbiased_under_multiplicative_noise():
    X, factors = sample_unit_cube(300), np.random.default_rng(1).lognormal(-0.32, 0.8, 300)
    model = ctrs.Kriging().fit(X, np.exp(evaluate_wave(X)) * factors)
    assert np.mean(model.predict(POINTS) / np.exp(evaluate_wave(POINTS))) == pytest.approx(
        factors.mean(), abs=0.05
    )


def test_interval_is_calibrated_under_heteroscedastic_noise():
    def simulate_output(X, seed):
        std = 0.01 * 40 ** X[:, 0]
        return evaluate_wave(X) - 1 + std * np.random.default_rng(seed).standard_normal(len(X))

    model, points = (
        ctrs.Kriging().fit(sample_unit_cube(250), simulate_output(sample_unit_cube(250), 1)),
        sample_unit_cube(3000, 2),
    )
    lower, upper = model.quantiles(points, noisy=True).T
    is_covered = (lower <= simulate_output(points, 3)) & (simulate_output(points, 3) <= upper)
    is_low_noise, is_high_noise = points[:, 0] < 0.25, points[:, 0] > 0.75
    assert 0.9 < is_covered[is_low_noise].mean() < 0.995
    assert 0.9 < is_covered[is_high_noise].mean() < 0.995
    known_noise_model = ctrs.Kriging().fit(
        *model.levels_[0], noise=(0.01 * 40 ** sample_unit_cube(250)[:, 0]) ** 2
    )
    error, reference_error = (
        compute_model_error(m, points[is_low_noise], lambda X: evaluate_wave(X) - 1)
        for m in (model, known_noise_model)
    )
    assert error < 1.2 * reference_error
    assert is_round_trip_identical(model, POINTS)


@pytest.mark.parametrize(
    "function",
    [
        lambda X: np.logaddexp(0, 15 * (X.sum(axis=1) - 1)),
        lambda X: 1 / (1 + np.exp(10 * (1 - X.sum(axis=1)))),
    ],
    ids=["softplus", "sigmoid"],
)
def test_automatic_transform_rarely_increases_the_error(function):
    harmful_count = 0
    for seed in range(20):
        X = sample_unit_cube(20, seed)
        model = ctrs.Kriging(outliers="keep").fit(X, function(X))
        if model.transform_ != "none":
            plain = ctrs.Kriging(output_transform="none", outliers="keep").fit(X, function(X))
            error, plain_error = (compute_model_error(m, POINTS, function) for m in (model, plain))
            harmful_count += error > 1.5 * plain_error
    assert harmful_count <= 2
