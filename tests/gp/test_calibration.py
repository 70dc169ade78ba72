"""Coverage on structured and small designs, and the accuracy of leave-one-out errors."""

import itertools

import numpy as np
import pytest
from gp.helpers import (
    assert_gradients_match,
    compute_coverage,
    is_round_trip_identical,
    sample_unit_cube,
)

import ctrs

FACTORIAL = np.array(list(itertools.product([0, 0.5, 1], repeat=3)))
ONE_AT_A_TIME = 0.5 + np.vstack([np.zeros(4), np.eye(4) / 2, -np.eye(4) / 2])
DESIGNS = pytest.mark.parametrize("X", [FACTORIAL, ONE_AT_A_TIME], ids=["grid", "one at a time"])


def create_function(seed, input_count):
    rng = np.random.default_rng(seed)
    frequencies, phases = rng.uniform([[1], [0]], [[5], [2 * np.pi]], (2, input_count))
    return lambda X: np.sin(frequencies * X + phases).sum(axis=1) + X[:, 0] * X[:, 1]


@DESIGNS
def test_three_values_per_input_give_at_least_70_percent_coverage(X):
    points = sample_unit_cube(300, 1, X.shape[1])
    for seed in range(12):
        function = create_function(seed, X.shape[1])
        assert compute_coverage(ctrs.Kriging().fit(X, function(X)), points, function) >= 0.7


def test_levels_on_one_grid_give_at_least_70_percent_coverage():
    points = sample_unit_cube(300, 1, 3)
    for seed in range(4):
        function = create_function(seed, 3)
        y = function(FACTORIAL)
        levels = [(FACTORIAL, 0.8 * y + FACTORIAL[:, 0]), (FACTORIAL[::2], y[::2])]
        assert compute_coverage(ctrs.Cokriging().fit(levels), points, function) >= 0.7


@DESIGNS
def test_design_gaps_add_variance_only_between_samples(X):
    y, points = create_function(0, X.shape[1])(X), sample_unit_cube(6, 1, X.shape[1])
    model, plain = (ctrs.Kriging("matern52", calibration=c).fit(X, y) for c in ("auto", "none"))
    assert model.predict(X, True)[1].max() < 1e-3
    (mean, std), (plain_mean, plain_std) = model.predict(points, True), plain.predict(points, True)
    assert np.array_equal(mean, plain_mean)
    assert (std > plain_std).all()
    for other in (None, points.copy()):
        assert model.covariance(points, other).diagonal() == pytest.approx(std**2)
    assert_gradients_match(model, points)
    assert is_round_trip_identical(model, points)
    assert is_round_trip_identical(plain, points)


def test_space_filling_design_has_no_design_gaps():
    X, points = sample_unit_cube(8), sample_unit_cube(6, 1)
    model = ctrs.Kriging("matern52").fit(X, np.sin(6 * X[:, 0]))
    assert model._outputs.emulators[0]._design_gaps[0].compute_variance(points) == 0


def test_leave_one_out_error_estimates_the_test_error():
    def simulate_output(X, rng):
        return np.sin(3 * X[:, 0]) + 2 * X[:, 1] ** 2 - X[:, 2] + rng.normal(0, 0.1, len(X))

    ratios = []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        X, points = rng.random((20, 8)), rng.random((300, 8))
        model = ctrs.Kriging(outliers="keep").fit(X, simulate_output(X, rng))
        observed, mean, _ = model.leave_one_out()
        errors = model.predict(points) - simulate_output(points, rng)
        ratios.append(np.sqrt(np.mean((observed - mean) ** 2) / np.mean(errors**2)))
    assert 0.85 <= np.median(ratios) <= 1.25
