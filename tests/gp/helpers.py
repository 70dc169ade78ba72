"""Shared helpers for the kriging tests."""

import numpy as np

from ctrs._core.storage import from_bytes, to_bytes

GRID_1D = np.linspace(0, 1, 101)[:, None]


def evaluate_wave(X):
    return np.sin(4 * X[:, 0]) * np.cos(3 * X[:, 1]) + np.exp(X[:, 1] / 2)


def sample_unit_cube(count, seed=0, input_count=2):
    return np.random.default_rng(seed).random((count, input_count))


def compute_relative_rmse(mean, truth):
    return np.sqrt(np.mean((mean - truth) ** 2) / np.mean(np.var(truth, axis=0)))


def compute_model_error(model, X, function):
    return compute_relative_rmse(model.predict(X), function(X))


def compute_coverage(model, X, function):
    mean, std = model.predict(X, return_std=True)
    return np.mean(np.abs(mean - function(X)) <= 1.96 * std)


def compute_central_difference(function, point, step):
    offsets = step * np.eye(point.shape[-1])
    differences = [function(point + h) - function(point - h) for h in offsets]
    return np.stack(differences, axis=min(1, np.ndim(differences[0]))) / (2 * step)


def assert_gradients_match(model, X, step=1e-4, **level):
    for moment_index, actual in enumerate(model.predict_gradient(X, return_std=True, **level)):
        expected = compute_central_difference(
            lambda point, i=moment_index: model.predict(point, True, **level)[i], X, step
        )
        np.testing.assert_allclose(actual, expected, rtol=2e-3, atol=2e-3 * np.abs(expected).max())


def is_round_trip_identical(model, X):
    restored = from_bytes(to_bytes(model))
    return np.array_equal(restored.predict(X, True), model.predict(X, True))
