"""Every surrogate excludes error codes, and keeps real features."""

import numpy as np
import pytest
from sklearn.base import is_regressor

import ctrs
from ctrs._core.storage import from_bytes, to_bytes
from ctrs._core.validation import Sample
from ctrs.surrogates.outliers import find_gross_outliers

MODELS = pytest.mark.parametrize(
    "model_class", [ctrs.Kriging, ctrs.Cokriging, ctrs.WaveletRegressor, ctrs.MultiFidelityWavelet]
)
POINTS = np.random.default_rng(9).random((50, 2))


def evaluate_wave(X):
    return np.sin(4 * X[:, 0]) + X[:, -1] ** 2


def fit_model(model, X, y):
    return model.fit(X, y) if is_regressor(model) else model.fit([(X, y)])


def find_rows(X, y):
    return find_gross_outliers([Sample(X, y)])[0].tolist()


@MODELS
@pytest.mark.parametrize("layout", ["scattered", "corner"])
def test_error_codes_are_reported_and_have_no_weight(model_class, layout):
    X = np.vstack([np.random.default_rng(0).random((38, 2)), [[0, 0], [1, 1]]])
    y = evaluate_wave(X)
    rows = np.arange(5) if layout == "scattered" else np.sort(np.argsort(X[:38].sum(axis=1))[:2])
    y[rows] = -9999
    with pytest.warns(UserWarning, match="y has outliers in rows"):
        model = fit_model(model_class(), X, y)
    expected = fit_model(model_class(), np.delete(X, rows, axis=0), np.delete(y, rows))
    assert model.outliers_[0].tolist() == rows.tolist()
    assert np.array_equal(model.predict(POINTS, True), expected.predict(POINTS, True))
    restored = from_bytes(to_bytes(model))
    assert restored.outliers_[0].tolist() == rows.tolist()
    assert np.array_equal(restored.predict(POINTS, True), model.predict(POINTS, True))


def test_wavelets_exclude_one_error_code_from_its_output_only():
    X = np.random.default_rng(0).random((200, 1))
    y = np.column_stack([evaluate_wave(X), X[:, 0]])
    y[7, 0] = -9999
    with pytest.warns(UserWarning, match="row 7:"):
        model = ctrs.WaveletRegressor().fit(X, y)
    assert model.predict(X[7:8])[0] == pytest.approx([*evaluate_wave(X[7:8]), y[7, 1]], abs=0.01)
    assert not len(ctrs.WaveletRegressor(outliers="keep").fit(X, y).outliers_[0])


@pytest.mark.parametrize("model_class", [ctrs.Cokriging, ctrs.MultiFidelityWavelet])
def test_error_code_at_one_point_of_both_levels_is_excluded(model_class):
    X = np.random.default_rng(0).random((40, 1))
    y_low, y_high = evaluate_wave(X), 2 * evaluate_wave(X[:12])
    y_low[3] = y_high[3] = -9999
    with pytest.warns(UserWarning, match="row 3 of level"):
        model = model_class().fit([(X, y_low), (X[:12], y_high)])
    assert [rows.tolist() for rows in model.outliers_] == [[3], [3]]


@MODELS
def test_interval_at_excluded_well_includes_the_observation(model_class):
    X = np.random.default_rng(0).random((30, 2))
    y = evaluate_wave(X)
    y[4] -= 3 if model_class in (ctrs.Kriging, ctrs.Cokriging) else 40
    with pytest.warns(UserWarning, match="row 4:"):
        model = fit_model(model_class(), X, y)
    mean, std = model.predict(X, return_std=True)
    assert model.quantiles(X)[4, 0] < y[4]
    assert mean[4] - 1.96 * std[4] < y[4]
    assert np.delete(std, 4).max() < 0.05


@pytest.mark.parametrize("scale", [1e-200, 1, 100])
@pytest.mark.parametrize("codes", [[-9999], [-9999] * 5, [9999, -9999], [1e30, -9999, -9999]])
def test_error_codes_are_found_in_generated_samples(scale, codes):
    for seed in range(20):
        X = np.random.default_rng(seed).random((40, 1 + seed % 4))
        y = scale * evaluate_wave(X)
        y[: len(codes)] = codes
        assert find_rows(X, y) == list(range(len(codes)))


@pytest.mark.parametrize(
    "function",
    [
        lambda X: np.where(X[:, 0] > 0.7, 1000, 0) + evaluate_wave(X),
        lambda X: np.select([X[:, 0] > 0.7, X[:, 0] > 0.3], [1000, 0.1], 0.01),
        lambda X: 10 ** (7 * X.mean(axis=1)),
        lambda X: np.exp(-300 * ((X - 0.5) ** 2).sum(axis=1)),
        lambda X: 1 / (X[:, 0] + 1e-3),
    ],
    ids=["jump", "plateaus", "decades", "peak", "pole"],
)
def test_real_features_are_not_gross_outliers(function):
    for seed in range(20):
        X = np.random.default_rng(seed).random((40, 1 + seed % 2))
        assert find_rows(X, function(X)) == []


def test_dominant_input_of_one_at_a_time_design_is_not_a_gross_outlier():
    X = np.vstack([np.zeros(5), np.eye(5), -np.eye(5)])
    assert find_rows(X, X @ [1000, 1, 2, 3, 4]) == []


def test_spike_in_both_levels_is_not_a_gross_outlier():
    X = np.linspace(0, 1, 101)[:, None]
    y = evaluate_wave(X) + 100 * (np.arange(101) == 50)
    assert not any(map(len, find_gross_outliers([Sample(X, y), Sample(X[::5], 2 * y[::5])])))
