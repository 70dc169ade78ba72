import copy
import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ctrs
from ctrs._core.storage import from_bytes, to_bytes
from ctrs.experiments import signals
from ctrs.surrogates.wavelets import state_v1

FIXTURES = Path(__file__).with_name("fixtures")


def fit_multi_output_model():
    rng = np.random.default_rng(0)
    x, x_high = (
        pd.DataFrame({"x": rng.random(150)}),
        pd.DataFrame({"x": signals.sample_stratified(30, rng)}),
    )
    y_low = np.column_stack(
        [signals.evaluate_thirds_low_fidelity(x.x), signals.evaluate_shock_low_fidelity(x.x)]
    )
    y_high = np.column_stack(
        [
            signals.evaluate_thirds_high_fidelity(x_high.x),
            signals.evaluate_shock_high_fidelity(x_high.x),
        ]
    )
    return ctrs.MultiFidelityWavelet().fit([(x, y_low), (x_high, y_high)])


def fit_front_model():
    X = np.random.default_rng(0).random((120, 2))
    return ctrs.WaveletRegressor().fit(X, signals.evaluate_disc_high_fidelity(X))


def fit_piecewise_model():
    x_low, x_high = np.linspace(0, 1, 40), np.linspace(0, 1, 14)
    levels = [(x_low, np.tanh(12 * x_low - 5) + x_low), (x_high, np.sign(x_high - 0.42) + x_high)]
    return ctrs.MultiFidelityWavelet().fit(levels)


@pytest.mark.parametrize(
    "fit_model", [fit_multi_output_model, fit_front_model, fit_piecewise_model]
)
def test_restored_model_is_bit_identical(fit_model):
    model = fit_model()
    queries = np.random.default_rng(1).random((50, model.n_features_in_))
    for restored in (from_bytes(to_bytes(model)), pickle.loads(pickle.dumps(model))):
        assert np.array_equal(restored.predict(queries, True), model.predict(queries, True))
        for name in ("change_points_", "regions_", "noise_", "rejections_", "feature_names_in_"):
            np.testing.assert_equal(getattr(restored, name, None), getattr(model, name, None))


@pytest.mark.parametrize(
    ("name", "version", "predictions_file"),
    [
        ("regressor", 1, "predictions.json"),
        ("fidelities", 1, "predictions.json"),
        ("regressor", 2, "predictions-v2.json"),
        ("pieces", 2, "predictions-v2.json"),
    ],
)
def test_released_files_reproduce_recorded_predictions(name, version, predictions_file):
    recorded = json.loads((FIXTURES / predictions_file).read_text())[name]
    model = ctrs.load(FIXTURES / f"{name}-v{version}.ctrs")
    actual = np.array(model.predict(recorded["points"], return_std=True))
    # BLAS rounding error scales with the output, not with each mean or (possibly tiny) std.
    tolerance = 1e-6 * model.levels_[-1].y.std(axis=0)
    np.testing.assert_array_less(np.abs(actual - recorded["mean and std"]) / tolerance, 1)


def test_version_1_migration_produces_version_2_fields(monkeypatch):
    def collect_keys(state):
        return {key for _, key in iter_fields(state) if isinstance(key, str)}

    upgraded, upgrade = [], state_v1.upgrade_state
    monkeypatch.setattr(
        state_v1, "upgrade_state", lambda old: upgraded.append(upgrade(old)) or upgraded[0]
    )
    model = ctrs.load(FIXTURES / "fidelities-v1.ctrs")
    version_3_keys = {"log", "outliers", "output_transform"}
    assert collect_keys(upgraded[0]) == collect_keys(model._to_state()) - version_3_keys
    unfitted = {"settings": {"basis": "db2"}, "levels": None}
    assert upgrade(unfitted) == {"settings": {"basis": "db2"}, "runs": None}


def iter_fields(node):
    """Yield each (container, key) under `node`; for a list, only the last entry."""
    for key in node if isinstance(node, dict) else range(len(node))[-1:]:
        yield node, key
        if isinstance(node[key], dict | list):
            yield from iter_fields(node[key])


@pytest.mark.parametrize("name", ["regressor-v1", "fidelities-v1", "pieces-v2"])
def test_corrupted_state_is_rejected_or_predicts_finite_values(name, monkeypatch):
    model = ctrs.load(FIXTURES / f"{name}.ctrs")
    queries, state, rejection_count = model.levels_[0].X, model._to_state(), 0
    monkeypatch.setattr(model, "_to_state", lambda: state)
    for container, key in list(iter_fields(state)):
        original = container[key]
        invalid_values = [None, "x", -1, 1e99, np.nan, [], {}]
        if isinstance(original, np.ndarray):
            invalid_values += [
                original[:0],
                original[::-1],
                original * 0,
                original * 1e9,
                np.repeat(original, 2, axis=0),
            ]
        for invalid_value in invalid_values:
            container[key] = copy.copy(invalid_value)
            try:
                restored = from_bytes(to_bytes(model))
            except ValueError:
                rejection_count += 1
            else:
                if state["runs"] is not None:
                    assert np.isfinite(restored.predict(queries, return_std=True)).all()
        container[key] = original
    assert rejection_count > 150
