"""Realistic tables: rough outputs, text, log-scaled, missing and irrelevant inputs."""

import numpy as np
import pandas as pd
import pytest
from gp.helpers import (
    GRID_1D,
    assert_gradients_match,
    compute_coverage,
    compute_model_error,
    compute_relative_rmse,
    evaluate_wave,
    is_round_trip_identical,
    sample_unit_cube,
)

import ctrs

POINTS = sample_unit_cube(300, 9)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("repeat_count", [0, 30])
def test_shared_roughness_transfers_to_high_fidelity(repeat_count, seed):
    X = sample_unit_cube(200, seed, 3)
    y_low = X[:, 0] + np.random.default_rng(seed + 5).normal(0, 0.3, 200)
    rows = np.append(np.arange(200), np.arange(10, 10 + repeat_count))
    model = ctrs.Cokriging().fit([(X[rows], y_low[rows]), (X[:20], 2 * y_low[:20])])
    assert compute_relative_rmse(model.predict(X[20:]), 2 * y_low[20:]) < 0.01
    new_points = sample_unit_cube(5, 7, 3)
    std = model.predict(new_points, return_std=True)[1]
    assert std == pytest.approx(0.6, rel=0.5)
    assert model.covariance(new_points, new_points.copy()).diagonal() == pytest.approx(std**2)
    assert_gradients_match(model, new_points)
    assert is_round_trip_identical(model, X)


def test_unshared_low_fidelity_noise_is_averaged_out():
    X = sample_unit_cube(150)
    y_low = evaluate_wave(X) + np.random.default_rng(1).normal(0, 0.2, 150)
    model = ctrs.Cokriging().fit([(X, y_low), (X[:20], 2 * evaluate_wave(X[:20]))])
    assert compute_model_error(model, X[20:], lambda X: 2 * evaluate_wave(X)) < 0.1
    assert np.sqrt(model.noise_[0]) == pytest.approx(0.2, rel=0.2)


@pytest.mark.parametrize("nested", [True, False])
@pytest.mark.parametrize("size", [15, 60])
def test_interval_covers_undersampled_shared_oscillation(nested, size):
    def evaluate_ripple(X):
        return evaluate_wave(X) + 0.1 * np.sin(300 * X[:, 0] + 170 * X[:, 1])

    X_low = sample_unit_cube(120)
    X_high = X_low[:size] if nested else sample_unit_cube(size, 1)
    model = ctrs.Cokriging().fit(
        [(X_low, evaluate_ripple(X_low)), (X_high, 2 * evaluate_ripple(X_high) + X_high[:, 0])]
    )
    assert compute_coverage(model, POINTS, lambda X: 2 * evaluate_ripple(X) + X[:, 0]) >= 0.85


@pytest.mark.parametrize("distant_x", [100, -1e4])
def test_distant_sample_preserves_accuracy(distant_x):
    X = np.vstack([sample_unit_cube(60, input_count=1), [[distant_x]]])
    model = ctrs.Kriging().fit(X, np.sin(12 * X[:, 0]))
    assert compute_model_error(model, GRID_1D, lambda X: np.sin(12 * X[:, 0])) < 0.01
    assert model.predict([[distant_x]]) == pytest.approx(np.sin(12 * distant_x), abs=1e-3)


def test_uncorrelated_middle_level_is_skipped():
    X_low, X_middle, X_high = sample_unit_cube(80), sample_unit_cube(30, 1), sample_unit_cube(10, 2)
    outer_levels = [
        (X_low, evaluate_wave(X_low)),
        (X_high, 2 * evaluate_wave(X_high) + X_high[:, 0]),
    ]
    model = ctrs.Cokriging().fit(
        [outer_levels[0], (X_middle, np.cos(9 * X_middle.prod(axis=1))), outer_levels[1]]
    )
    errors = [
        compute_model_error(m, POINTS, lambda X: 2 * evaluate_wave(X) + X[:, 0])
        for m in (model, ctrs.Cokriging().fit(outer_levels))
    ]
    assert errors[0] < max(2 * errors[1], 1e-4)
    assert is_round_trip_identical(model, POINTS)


def test_low_fidelity_table_may_omit_column():
    def evaluate_high_fidelity(table):
        return 2 * evaluate_wave(table[["a", "b"]].to_numpy()) + table["c"].to_numpy() ** 2

    X_low, X_high, points = (
        pd.DataFrame(sample_unit_cube(n, n, 3), columns=[*"acb"]) for n in (60, 16, 200)
    )
    model = ctrs.Cokriging().fit(
        [
            (X_low[["b", "a"]], evaluate_wave(X_low[["a", "b"]].to_numpy())),
            (X_high, evaluate_high_fidelity(X_high)),
        ]
    )
    assert compute_model_error(model, points, evaluate_high_fidelity) < 0.02
    assert np.isinf(model.length_scales_[0]).tolist() == [False, True, False]
    model.add(points[["a", "b"]][:2], evaluate_wave(points[["a", "b"]].to_numpy()[:2]), level=0)
    assert is_round_trip_identical(model, points)
    with pytest.raises(ValueError, match="must have the columns"):
        model.add(points[["a", "b"]][:1], [1.0])
    with pytest.raises(ValueError, match="is missing the columns"):
        model.add(points[["a"]][:1], [1.0], level=0)


GAINS = {"steel": 1.0, "brass": 1.6, "lead": -0.5}


def create_alloy_table(count, seed):
    rng = np.random.default_rng(seed)
    return pd.DataFrame({"x": rng.random(count), "alloy": rng.choice(list(GAINS), count)})


def compute_strength(table):
    return np.array([GAINS[alloy] for alloy in table["alloy"]]) * np.sin(4 * table["x"].to_numpy())


@pytest.mark.parametrize(
    "convert",
    [
        lambda table: table,
        lambda table: table.astype({"alloy": "category"}),
        lambda table: table.assign(alloy=table["alloy"].map(GAINS).astype("category")),
        lambda table: table.to_numpy(),
        lambda table: table.to_numpy().tolist(),
    ],
)
def test_text_and_categorical_columns_are_supported(convert):
    table, points = create_alloy_table(36, 0), create_alloy_table(100, 1)
    model = ctrs.Kriging().fit(convert(table), compute_strength(table))
    assert compute_relative_rmse(model.predict(convert(points)), compute_strength(points)) < 0.02
    assert model.predict(model.levels_[0].X) == pytest.approx(compute_strength(table), abs=1e-4)
    assert not model.predict_gradient(convert(points))[:, 1].any()
    assert is_round_trip_identical(model, convert(points))


def test_low_fidelity_only_and_added_labels_are_predicted():
    X_low, X_high = create_alloy_table(60, 0), create_alloy_table(16, 1).query("alloy != 'brass'")
    model = ctrs.Cokriging().fit(
        [(X_low, compute_strength(X_low)), (X_high[["alloy", "x"]], 2 * compute_strength(X_high))]
    )
    assert (
        compute_model_error(
            model, create_alloy_table(100, 2), lambda table: 2 * compute_strength(table)
        )
        < 0.02
    )
    tin = pd.DataFrame({"x": [0.5], "alloy": ["tin"]})
    with pytest.raises(ValueError, match="column 'alloy' of X has 'tin' in row 0"):
        model.predict(tin)
    assert model.add(tin, [0.3]).predict(tin) == pytest.approx(0.3, abs=0.01)


@pytest.mark.parametrize(
    ("column", "cell", "message"),
    [("alloy", None, "has no value in row 4"), ("x", "n/a", "holds numbers, but row 4 has 'n/a'")],
)
def test_invalid_cell_error_names_row_and_column(column, cell, message):
    table = create_alloy_table(20, 0).astype(object)
    table.loc[4, column] = cell
    with pytest.raises(ValueError, match=f"column '{column}' of X {message}"):
        ctrs.Kriging().fit(table, np.arange(20))


def test_input_spanning_eight_decades_is_log_scaled():
    def map_to_log_range(U):
        return np.column_stack([10 ** (8 * U[:, 0] - 5), U[:, 1]])

    model = ctrs.Kriging().fit(
        map_to_log_range(sample_unit_cube(50)), evaluate_wave(sample_unit_cube(50)), noise=1e-6
    )
    assert (
        compute_relative_rmse(model.predict(map_to_log_range(POINTS)), evaluate_wave(POINTS)) < 0.01
    )
    assert_gradients_match(model, map_to_log_range(0.7 + 0.2 * sample_unit_cube(4)), step=1e-3)
    assert np.isfinite(model.predict([[0, 0], [-1e99, 0]], return_std=True)).all()


def test_irrelevant_inputs_are_deactivated():
    X, points = sample_unit_cube(70, input_count=30), sample_unit_cube(300, 1, 30)
    model = ctrs.Kriging().fit(X, evaluate_wave(X))
    assert compute_model_error(model, points, evaluate_wave) < 0.002
    assert model.length_scales_[2:].min() > 100 * model.length_scales_[:2].max()
    assert is_round_trip_identical(model, points)


def test_length_scales_are_in_the_inputs_units():
    X = sample_unit_cube(40)
    original, rescaled = (
        ctrs.Kriging().fit(X * s, evaluate_wave(X)).length_scales_ for s in (1, [1e3, 0.1])
    )
    assert rescaled == pytest.approx(original * [1e3, 0.1], rel=1e-2)
    model = ctrs.Kriging("gaussian", output_transform="none").fit(X, evaluate_wave(X))
    theta = model._outputs.emulators[0].members[0][0].theta
    assert model.length_scales_ == pytest.approx(np.ptp(X, axis=0) * np.exp(-theta[1:3]), rel=1e-3)


def test_flat_label_list_is_parsed_as_one_input():
    table = pd.DataFrame({"alloy": ["a", "b", "c"] * 4})
    y = np.tile([1.0, 5.0, 2.0], 4)
    model = ctrs.Cokriging().fit([(table, y), (table[:3], 2 * y[:3])])
    assert model.predict(["b", "c", "a"]) == pytest.approx([10, 4, 2], rel=1e-3)
    with pytest.raises(ValueError, match="none of the categories"):
        model.predict(["d"])


@pytest.mark.parametrize("seed", range(4))
def test_hinge_output_uses_fallback_kernel(seed):
    def evaluate_hinge(X):
        return np.maximum(X.sum(axis=1) - 0.7, 0)

    X = np.random.default_rng(seed).random((42, 2))
    model = ctrs.Kriging().fit(X[:40], evaluate_hinge(X[:40]))
    assert compute_relative_rmse(model.predict(POINTS), evaluate_hinge(POINTS)) < 0.1
    model.add(X[40:], evaluate_hinge(X[40:]), retune=True)
    assert "matern32" in [structure.kernel for structure in model.structures_]
    assert is_round_trip_identical(model, POINTS)
