"""Input validation specific to wavelets. tests/surrogates covers the shared checks."""

import numpy as np
import pytest

from ctrs import MultiFidelityWavelet, WaveletRegressor
from ctrs._core import limits
from ctrs.surrogates.wavelets import decompose

X = np.random.default_rng(0).random((60, 2))
Y = np.sin(5 * X[:, 0]) + X[:, 1]
DIMENSION_MESSAGE = "at most 3 dimensions"


@pytest.mark.parametrize(
    ("points", "values", "message"),
    [
        (np.hstack([X, X]), Y, f"{DIMENSION_MESSAGE}: use ctrs.Kriging"),
        (X, np.zeros((60, limits.WAVELET_MAX_OUTPUTS + 1)), "outputs in y"),
        (
            np.zeros((limits.WAVELET_MAX_VALUES + 1, 1)),
            np.zeros(limits.WAVELET_MAX_VALUES + 1),
            "values in y",
        ),
    ],
    ids=["dimensions", "outputs", "values"],
)
def test_oversized_data_are_rejected_and_model_is_unchanged(points, values, message):
    model = WaveletRegressor("bell").fit(X, Y)
    expected = model.predict(X)
    with pytest.raises(ValueError, match=message):
        model.fit(points, values)
    assert np.array_equal(model.predict(X), expected)


@pytest.mark.parametrize(
    "settings",
    [
        {"basis": "sym"},
        {"false_alarm": 0},
        {"false_alarm": "a"},
        {"max_level": 27},
        {"max_level": 1.5},
    ],
)
def test_error_names_invalid_setting(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        WaveletRegressor(**settings).fit(X, Y)


def test_too_many_levels_are_rejected():
    with pytest.raises(ValueError, match="11 levels"):
        MultiFidelityWavelet().fit([(X, Y)] * 11)


@pytest.mark.parametrize("arguments", [([],), ([[1, 2]],), ([1, np.nan],), ([1, 2], "bell")])
def test_decompose_rejects_invalid_input(arguments):
    with pytest.raises(ValueError, match=r"values|wavelet"):
        decompose(*arguments)
