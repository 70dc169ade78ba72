"""Kriging-specific input validation, beyond the contract of all surrogates."""

import numpy as np
import pandas as pd
import pytest

import ctrs
from ctrs._core import limits

X = np.random.default_rng(0).integers(0, 64, (24, 2)).astype(float)
y = np.round(100 * np.sin(X[:, 0] / 20) + X[:, 1])
LEVELS = [(X, y), (X[:8], 2 * y[:8])]
FRAME = pd.DataFrame(X, columns=["a", "b"])


def test_columns_are_matched_by_name():
    swapped = FRAME[["b", "a"]]
    model = ctrs.Cokriging().fit([(FRAME, y), (swapped[:8], 2 * y[:8])])
    array_model = ctrs.Cokriging().fit(LEVELS)
    assert np.array_equal(model.predict(swapped + 1), array_model.predict(X + 1))
    model.add(swapped[8:9], 2 * y[8:9])
    assert np.array_equal(model.levels_[1].X, X[:9])
    with pytest.raises(ValueError, match="must have the columns"):
        model.predict(FRAME.rename(columns={"b": "c"}))


def test_outputs_are_matched_by_name():
    outputs = pd.DataFrame({"lift": y, "drag": X[:, 1] ** 2})
    model = ctrs.Cokriging().fit([(X, outputs), (X[:8], outputs[["drag", "lift"]][:8])])
    model.add(X[8:9], outputs[["drag", "lift"]][8:9])
    assert np.array_equal(model.levels_[1].y, outputs[:9])


def test_empty_query_returns_empty_results():
    model = ctrs.Cokriging().fit(LEVELS)
    assert model.predict(X[:0], return_std=True)[1].shape == (0,)
    assert model.covariance(X[:0]).shape == (0, 0)
    assert model.sample(X[:0], 2).shape == (2, 0)


Y_WITH_NAN = np.where(np.isin(np.arange(24), [3, 5]), np.nan, y)
X_OVERSIZED = np.zeros((limits.KRIGING_MAX_FIRST_LEVEL_SAMPLES + 1, 2))


@pytest.fixture(scope="module")
def fitted_model():
    return ctrs.Cokriging().fit(LEVELS)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda model: model.fit([(X, Y_WITH_NAN), LEVELS[1]]),
            r"y in levels\[0\] has NaN in rows 3, 5",
        ),
        (
            lambda model: model.fit([LEVELS[0], (X[:8] + np.inf, y[:8])]),
            "X in levels.1. has infinity",
        ),
        (lambda model: model.fit([LEVELS[0], (X[:8, :1], y[:8])]), "1 features"),
        (lambda model: model.fit(LEVELS, noise=0.1), "an entry for each"),
        (lambda model: model.fit(LEVELS, noise=[-1, None]), "negative"),
        (lambda model: model.fit(LEVELS, noise=[None, [1, 2]]), r"noise\[1\] must be one variance"),
        (
            lambda model: model.fit([(X[[0, 1, 0]], [1, 2, 3])], noise=[0]),
            "rows 0 and 2, which have the same X",
        ),
        (lambda model: model.predict_link([1], level=0), "has no link"),
        (lambda model: model.sample(X, 0), "n_samples"),
        (lambda model: model.add(X, Y_WITH_NAN), "NaN in rows 3, 5"),
        (lambda model: model.add(X, X), "2 outputs"),
        (lambda model: model.add(X, y, noise=1), "noise must be passed to add if"),
        (lambda model: model.fit([(X_OVERSIZED, X_OVERSIZED[:, 0])]), "500,001 rows in X"),
        (
            lambda model: model.fit([(X_OVERSIZED[:8000], X_OVERSIZED[:8000])] * 2),
            "limit for kriging 2 outputs is 7,071",
        ),
        (lambda model: model.fit([(np.zeros((2, 201)), [0, 1])]), "201 inputs"),
        (lambda model: ctrs.Kriging(basis="none").fit(X, np.zeros((24, 501))), "501 outputs"),
        (lambda model: model.fit([LEVELS[0]] * 11), "11 levels"),
        (lambda model: model.add(X_OVERSIZED, X_OVERSIZED[:, 0]), "rows above level 0"),
        (lambda model: model.covariance(X_OVERSIZED), "limit is 25,000,000"),
        (lambda model: model.sample(X_OVERSIZED), "limit is 25,000,000"),
        (lambda model: model.sample(X, 10**9), "limit is 25,000,000"),
    ],
)
def test_invalid_input_raises_and_leaves_model_unchanged(fitted_model, call, message):
    before = fitted_model.predict(X + 1)
    with pytest.raises((ValueError, TypeError), match=message):
        call(fitted_model)
    assert np.array_equal(fitted_model.predict(X + 1), before)


@pytest.mark.parametrize("setting", ["link", "kernel", "output_transform", "outliers", "basis"])
def test_unknown_parameter_value_raises(setting):
    with pytest.raises(ValueError, match=f"{setting} must be one of auto"):
        ctrs.Cokriging(**{setting: "cubic"}).fit(LEVELS)
