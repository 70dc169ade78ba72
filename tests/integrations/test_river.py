import copy

import numpy as np
import pytest
from numpy.testing import assert_array_equal

pytest.importorskip("river")

from river import (
    checks,
    compose,
    datasets,
    evaluate,
    linear_model,
    metrics,
    preprocessing,
)

import ctrs
import ctrs.river

RNG = np.random.default_rng(0)
X = RNG.normal(size=(400, 2))
Y = 3 * X[:, 0] - X[:, 1] + RNG.normal(0, 0.1, 400)
ROWS = [{"b": b, "a": a} for a, b in X]


@pytest.mark.parametrize(
    "model_class", [ctrs.river.Forecaster, ctrs.river.Regressor, ctrs.river.Detector]
)
def test_river_estimator_checks_pass_without_skips(model_class):
    assert not model_class()._unit_test_skips()
    checks.check_estimator(model_class())


@pytest.mark.parametrize(
    "model_class", [ctrs.river.FeatureDetector, ctrs.river.MultivariateDetector]
)
def test_river_estimator_checks_pass_for_unsupervised_detectors(monkeypatch, model_class):
    # Stub the dataset for these checks, which river would download (150 MB).
    rows = [
        ({**x, "c": y + 40 * (index == 300)}, index == 300)
        for index, (x, y) in enumerate(zip(ROWS, Y, strict=True))
    ]
    monkeypatch.setattr(datasets.CreditCard, "__iter__", lambda _: iter(copy.deepcopy(rows)))
    assert not model_class()._unit_test_skips()
    checks.check_estimator(model_class())


def test_multivariate_detector_matches_native_detector_when_features_appear():
    values = np.random.default_rng(0).normal(size=(300, 3))
    values[:100, 2] = values[150, 0] = np.nan
    adapter, scores = ctrs.river.MultivariateDetector(), []
    for row in values:
        x = {name: value for name, value in zip("abc", row, strict=True) if not np.isnan(value)}
        scores.append(adapter.score_one(x))
        adapter.learn_one(x)
    assert scores[101:] == ctrs.MultivariateDetector().run(values).score[101:].tolist()


def test_multivariate_detector_accepts_none_and_rejects_text():
    adapter = ctrs.river.MultivariateDetector()
    for x in ROWS:
        adapter.learn_one(x)
    assert adapter.score_one({"a": 50, "b": None}) == adapter.score_one({"a": 50}) > 0.5
    with pytest.raises(TypeError, match=r"x\['b'\] must be a number"):
        adapter.learn_one({"a": 1, "b": "2"})
    assert adapter.model.steps == len(ROWS)


def test_detector_scores_match_native_detector():
    y, target_detector, feature_detector = (
        Y + 9 * (np.arange(400) == 300),
        ctrs.river.Detector(),
        ctrs.river.FeatureDetector(),
    )
    scores = []
    for x, value in zip(ROWS, y, strict=True):
        scores.append(
            (target_detector.score_one(x, value), feature_detector.score_one(x | {"y": value}))
        )
        target_detector.learn_one(x, value)
        feature_detector.learn_one(x | {"y": value})
    feature_scores = [ctrs.Detector().run(stream).score for stream in (*X.T, y)]
    assert_array_equal(
        np.transpose(scores), [ctrs.Detector().run(y, X).score, np.max(feature_scores, axis=0)]
    )
    assert scores[300][0] > 0.5
    with pytest.raises(ValueError, match="inf"):
        feature_detector.learn_one({"a": 1, "b": 2, "y": np.inf})
    assert {model.steps for model in feature_detector.models.values()} == {400}


def test_regressor_matches_native_forecaster():
    model, predictions = ctrs.river.Regressor(season=12, memory=500_000), []
    for x, y in zip(ROWS, Y, strict=True):
        predictions.append(model.predict_one(x))
        model.learn_one(x, y)
    assert predictions == list(ctrs.Forecaster(season=12, memory=500_000).run(Y, X))


def test_recursive_forecast_starts_with_one_step_prediction():
    y, model = 50 + np.sin(np.arange(412) / 3), ctrs.river.Forecaster(recursive=True)
    for value in y[:400]:
        model.learn_one(value)
    first_prediction = model.model.predict()
    assert model.forecast(12) == pytest.approx(y[400:], abs=0.02)
    assert model.forecast(3)[0] == first_prediction == model.model.predict()


def test_forecaster_matches_native_forecaster():
    model, native = ctrs.river.Forecaster(), ctrs.Forecaster()
    for x, y in zip(ROWS, Y, strict=True):
        model.learn_one(y, x)
    native.run(Y, X)
    assert model.forecast(3, ROWS[:3]) == list(native.forecast(3, X[:3]).mean)
    assert model.forecast(2) == list(native.forecast(2, np.full((2, 2), np.nan)).mean)
    with pytest.raises(ValueError, match="xs"):
        model.forecast(3, ROWS[:2])


def test_absent_feature_is_treated_as_nan():
    inputs = X.copy()
    inputs[:100, 1] = inputs[300:310, 0] = np.nan
    model, native = ctrs.river.Regressor(), ctrs.Forecaster()
    for row, y in zip(inputs, Y, strict=True):
        model.learn_one({k: v for k, v in zip("ab", row, strict=True) if not np.isnan(v)}, y)
    native.run(Y, inputs)
    assert model.predict_one(ROWS[0]) == native.predict(X[0])


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        ({"a": 1, "town": "Oslo"}, 1, r"x\['town'\].*OneHotEncoder"),
        ({"a": 1, "new": 2}, np.inf, "y"),
        (dict.fromkeys(range(70), 1), 1, "64"),
    ],
)
def test_invalid_sample_leaves_model_unchanged(x, y, message):
    model = ctrs.river.Regressor()
    for row, value in zip(ROWS[:50], Y, strict=False):
        model.learn_one(row, value)
    before = model.predict_one(ROWS[0])
    with pytest.raises((ValueError, TypeError), match=message):
        model.learn_one(x, y)
    assert (model.predict_one(ROWS[0]), model.model.steps) == (before, 50)


def test_progressive_validation_of_a_pipeline():
    def compute_mae(model):
        pipeline = preprocessing.StandardScaler() | model
        return evaluate.progressive_val_score(
            datasets.TrumpApproval(), pipeline, metrics.MAE()
        ).get()

    assert compute_mae(ctrs.river.Regressor()) < compute_mae(
        linear_model.LinearRegression(intercept_lr=0.1)
    )


def test_one_hot_features_can_appear_incrementally():
    towns = RNG.choice(["Oslo", "Lima", "Pune"], 600)
    stream = [({"town": town}, {"Oslo": 0, "Lima": 10, "Pune": 30}[town]) for town in towns]
    model = preprocessing.OneHotEncoder() | ctrs.river.Regressor()
    for x, y in stream:
        model.learn_one(x, y)
    assert model.predict_one({"town": "Pune"}) == pytest.approx(30, abs=1)


class Persistence:
    def learn_one(self, y, x=None):
        self.last = y

    def forecast(self, horizon, xs=None):
        return [self.last] * horizon


@pytest.mark.parametrize("use_pipeline", [False, True])
def test_river_forecast_evaluation_beats_persistence(use_pipeline):
    model = ctrs.river.Forecaster(season=12)
    if use_pipeline:
        model = compose.FuncTransformer(lambda x: {"month": x["month"].month}) | model

    def compute_horizon_errors(model):
        return evaluate.evaluate(datasets.AirlinePassengers(), model, metrics.MAE(), 3).get()

    assert np.less(compute_horizon_errors(model), compute_horizon_errors(Persistence())).all()
