"""Outliers are excluded and reported; real features are not."""

import numpy as np
import pandas as pd
import pytest
from gp.helpers import (
    GRID_1D,
    assert_gradients_match,
    compute_model_error,
    evaluate_wave,
    is_round_trip_identical,
    sample_unit_cube,
)

import ctrs

POINTS = sample_unit_cube(300, 9)


def evaluate_high_fidelity(X):
    return 2 * evaluate_wave(X) + np.sin(2 * X[:, 0])


def create_levels(seed, sizes=(50, 14)):
    X_low, X_high = sample_unit_cube(sizes[0], seed), sample_unit_cube(sizes[1], seed + 100)
    return [(X_low, evaluate_wave(X_low)), (X_high, evaluate_high_fidelity(X_high))]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("level", [0, 1])
def test_single_outlier_is_excluded_and_reported(level, seed):
    levels = create_levels(seed)
    clean_levels = [
        tuple(a[int(index == level) :] for a in pair) for index, pair in enumerate(levels)
    ]
    levels[level][1][0] = 3 * levels[level][1].max()
    with pytest.warns(UserWarning, match=f"outliers in row 0 of level {level}"):
        model = ctrs.Cokriging().fit(levels)
    assert [rows.tolist() for rows in model.outliers_] == [
        [0] * (level == index) for index in (0, 1)
    ]
    assert compute_model_error(model, POINTS, evaluate_high_fidelity) < 1.05 * compute_model_error(
        ctrs.Cokriging().fit(clean_levels), POINTS, evaluate_high_fidelity
    )
    assert abs(model.leave_one_out(level=level).z_scores[0]) > 10
    assert is_round_trip_identical(model, POINTS)


@pytest.mark.parametrize("size", [80, 400])
@pytest.mark.parametrize("values", [(-9999, -9999, -9999), (1e30, 9, -7)])
def test_multiple_outliers_are_excluded(size, values):
    X = sample_unit_cube(size)
    y = evaluate_wave(X)
    y[[5, 17, 40]] = values
    with pytest.warns(UserWarning, match="rows 5, 17, 40"):
        model = ctrs.Kriging().fit(X, y)
    assert compute_model_error(model, POINTS, evaluate_wave) < 1e-3


def test_outlier_does_not_inflate_noise_estimate():
    X = sample_unit_cube(100)
    y = evaluate_wave(X) + 0.1 * np.random.default_rng(1).standard_normal(100)
    y[3] = 3 * y.max()
    with pytest.warns(UserWarning, match="row 3:"):
        assert np.sqrt(ctrs.Kriging().fit(X, y).noise_) == pytest.approx(0.1, rel=0.25)


@pytest.mark.parametrize("width", [0.008, 0.012, 0.02])
@pytest.mark.parametrize("centre", [0.5, 0.505])
def test_narrow_peak_with_several_samples_is_retained(width, centre):
    x = GRID_1D[:, 0]
    y = np.sin(3 * x) + 4 * np.exp(-(((x - centre) / width) ** 2))
    model = ctrs.Kriging().fit(GRID_1D, y)
    assert model.predict(GRID_1D).max() > 0.9 * y.max()


def test_peak_sampled_once_per_level_is_retained():
    y = np.sin(3 * GRID_1D[:, 0]) + 4 * (np.arange(101) == 50)
    model = ctrs.Cokriging().fit([(GRID_1D, y), (GRID_1D[::5], 2 * y[::5])])
    assert model.predict([0.5]) == pytest.approx(2 * y[50], rel=0.05)


def test_discontinuity_is_not_flagged_as_outlier():
    X = sample_unit_cube(60)
    assert not len(
        ctrs.Kriging().fit(X, np.where(X.sum(axis=1) > 1.6, 50, evaluate_wave(X))).outliers_[0]
    )


def test_outliers_keep_disables_detection():
    y = np.sin(3 * GRID_1D[:, 0]) + 4 * (np.arange(101) == 50)
    assert not len(ctrs.Kriging(outliers="keep").fit(GRID_1D, y).outliers_[0])


def test_added_outlier_is_restored_when_corroborated():
    X = sample_unit_cube(40)
    model = ctrs.Kriging().fit(X, evaluate_wave(X))
    before = model.predict(POINTS)
    with pytest.warns(UserWarning, match="row 40"):
        model.add([[0.5, 0.5]], [9.0])
    assert np.array_equal(model.predict(POINTS), before)
    assert not len(model.add([[0.501, 0.5]], [8.9]).outliers_[0])


def test_extreme_value_near_pole_is_retained():
    x = np.linspace(0.01, 1, 10)[:, None]
    y = 1 / x[:, 0]
    assert ctrs.Kriging().fit(x, y).predict(x[:1]) == pytest.approx(100, rel=0.05)
    y[0] = 9999
    with pytest.warns(UserWarning, match="row 0"):
        ctrs.Kriging().fit(x, y)


@pytest.mark.parametrize("count", [1, 2])
def test_samples_of_new_label_are_retained(count):
    x = np.random.default_rng(5).random(24)
    table = pd.DataFrame({"x": x, "alloy": ["a", "b", "c"] * 8})
    model = ctrs.Kriging().fit(table, x + (table["alloy"] == "b"))
    new_rows = table[:count].assign(alloy="d")
    assert model.add(new_rows, 5 + x[:count]).predict(new_rows) == pytest.approx(
        5 + x[:count], rel=0.02
    )


def test_sample_adjacent_to_discontinuity_is_retained():
    x = np.append(np.linspace(0, 0.39, 30), np.linspace(0.42, 1, 9))[:, None]
    model = ctrs.Kriging().fit(x, x[:, 0] > 0.4)
    assert model.predict([[0.42]]) == pytest.approx(1, abs=0.1)


def test_rare_nonzero_counts_are_retained():
    X, y = sample_unit_cube(120), np.zeros(120)
    y[[3, 50, 77, 90]] = 1
    interval = ctrs.Kriging().fit(X, y).quantiles(POINTS, noisy=True)
    assert np.median(interval[:, 1]) > 0.1
    y[3] = -9999
    with pytest.warns(UserWarning, match="row 3:"):
        ctrs.Kriging().fit(X, y)


def test_uncertainty_at_outlier_is_consistent_across_methods():
    X = sample_unit_cube(30)
    y = evaluate_wave(X)
    y[4] -= 5
    with pytest.warns(UserWarning, match="row 4:"):
        model = ctrs.Kriging().fit(X, y)
    points = X[4] + [[0.002, 0], [0.01, -0.01], [-0.3, 0]]
    covariance = model.covariance(points)
    assert covariance.diagonal() == pytest.approx(model.predict(points, True)[1] ** 2, abs=1e-9)
    assert np.cov(model.sample(points, 20_000).T) == pytest.approx(covariance, rel=0.05, abs=0.01)
    assert_gradients_match(model, points)
    assert is_round_trip_identical(model, points)


def test_added_error_codes_are_excluded():
    X = sample_unit_cube(30)
    model = ctrs.Kriging().fit(X, evaluate_wave(X))
    before = model.predict(POINTS, True)
    with pytest.warns(UserWarning, match="rows 30, 31"):
        model.add([[0.5, 0.5], [0.51, 0.5]], [-9999, -9999])
    assert np.array_equal(model.predict(POINTS, True), before)
