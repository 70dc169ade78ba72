import copy
import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ctrs
from ctrs._core.storage import from_bytes, to_bytes

FIXTURES = Path(__file__).with_name("fixtures")
POINTS = np.random.default_rng(1).random((5, 2))


@pytest.fixture(scope="module")
def model():
    X = pd.DataFrame(np.random.default_rng(0).random((30, 2)), columns=["a", "b"])
    Y = np.column_stack([np.sin(4 * X.a) + X.b, np.cos(3 * X.a * X.b)])
    levels = [(X[:20], Y[:20]), (X[15:], np.exp(Y[15:])), (X[:6], 2 * np.exp(Y[:6]))]
    return ctrs.Cokriging().fit(levels, noise=[1e-4, None, None]).add(POINTS[:1], Y[:1], 1, level=0)


@pytest.mark.parametrize(
    "round_trip", [lambda m: from_bytes(to_bytes(m)), lambda m: pickle.loads(pickle.dumps(m))]
)
def test_restored_model_predictions_are_bit_identical(model, round_trip):
    restored = round_trip(model)
    assert np.array_equal(restored.predict(POINTS, True), model.predict(POINTS, True))
    assert restored.structures_ == model.structures_
    assert list(restored.feature_names_in_) == ["a", "b"]
    extended_models = [
        copy.copy(m).add([[0.5, 0.5]], [[3, 4]], retune=True) for m in (model, restored)
    ]
    assert np.array_equal(*(m.predict(POINTS) for m in extended_models))


def test_unfitted_model_round_trip_preserves_params():
    restored = from_bytes(to_bytes(ctrs.Cokriging("linear", "matern32")))
    assert restored.get_params() == ctrs.Cokriging("linear", "matern32").get_params()


@pytest.mark.parametrize("name", ["kriging", "cokriging"])
def test_version_1_file_reproduces_recorded_predictions(name):
    recorded = json.loads((FIXTURES / "predictions.json").read_text())
    actual = ctrs.load(FIXTURES / f"{name}-v1.ctrs").predict(recorded["points"], return_std=True)
    assert np.array(actual) == pytest.approx(np.array(recorded[name]), rel=1e-6)


@pytest.mark.parametrize("name", ["kriging", "cokriging"])
def test_version_2_file_reproduces_recorded_predictions(name):
    recorded = json.loads((FIXTURES / "predictions-v2.json").read_text())[name]
    actual = ctrs.load(FIXTURES / f"{name}-v2.ctrs").predict(recorded["points"], return_std=True)
    expected = np.array(recorded["mean and std"])
    # A small std is a difference of large variances, so its rounding error scales with the output.
    tolerance = 1e-6 * np.abs(expected[0]).max()
    assert actual[0] == pytest.approx(expected[0], rel=0, abs=tolerance)
    assert actual[1] == pytest.approx(expected[1], rel=1e-4, abs=tolerance / 10)


def test_version_1_migration_produces_current_schema(monkeypatch):
    states = []
    monkeypatch.setattr(ctrs.Cokriging, "_from_state", lambda state: states.append(state))
    with pytest.raises(ValueError, match="contains no model"):
        ctrs.load(FIXTURES / "cokriging-v1.ctrs")
    monkeypatch.undo()
    np.testing.assert_equal(
        ctrs.Cokriging._from_state(states[0])._get_fitted_state(), states[0]["learnt"]
    )


def test_unfitted_version_1_model_is_migrated():
    state = ctrs.Kriging._upgrade({"settings": {"kernel": "matern32"}, "learnt": None}, 1)
    assert ctrs.Kriging._from_state(state).kernel == "matern32"


def iter_paths(node, path=()):
    yield path
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield from iter_paths(node[key], (*path, key))


@pytest.mark.parametrize("invalid_value", [None, "x", -1, 0, 1e99, np.nan, [], {}, np.ones((2, 3))])
def test_corrupted_state_is_rejected_or_predicts_finite_values(invalid_value, monkeypatch):
    model = ctrs.load(FIXTURES / "cokriging-v1.ctrs")
    valid_state = model._to_state()
    for *parents, key in list(iter_paths(valid_state))[1:]:
        node = corrupted = copy.deepcopy(valid_state)
        for parent in parents:
            node = node[parent]
        node[key] = invalid_value
        monkeypatch.setattr(model, "_to_state", lambda corrupted=corrupted: corrupted)
        try:
            restored = from_bytes(to_bytes(model))
        except ValueError:
            continue
        assert key == "runs" or np.isfinite(restored.predict(POINTS, return_std=True)).all()


def test_state_exceeding_factor_limit_is_rejected():
    state = ctrs.load(FIXTURES / "kriging-v1.ctrs")._to_state()
    state["runs"]["levels"][0].update(X=np.zeros((9000, 2)), y=np.zeros(9000))
    state["learnt"]["emulators"][0][0]["members"] *= 6
    with pytest.raises(ValueError, match="would store"):
        ctrs.Kriging._from_state(state)
