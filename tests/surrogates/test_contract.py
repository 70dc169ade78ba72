"""The contract that all surrogates satisfy."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.base import clone, is_regressor
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from threadpoolctl import threadpool_info, threadpool_limits

import ctrs
from ctrs._core.storage import from_bytes, to_bytes

REGRESSORS = [ctrs.Kriging, ctrs.WaveletRegressor]
MULTI_LEVEL = [ctrs.Cokriging, ctrs.MultiFidelityWavelet]
parametrize_models = pytest.mark.parametrize("model_class", REGRESSORS + MULTI_LEVEL)

X = np.random.default_rng(0).integers(0, 64, (24, 2)).astype(float)
y = np.round(100 * np.sin(X[:, 0] / 20) + X[:, 1])
FRAME = pd.DataFrame(X, columns=["a", "b"])


def fit_model(model, X, y):
    """Fit `model`. A multi-level model also gets the first ten samples as a second level."""
    return model.fit(X, y) if is_regressor(model) else model.fit([(X, y), (X[:10], y[:10])])


@cache
def get_fitted_model(model_class):
    return fit_model(model_class(), FRAME, y)


@parametrize_with_checks([model_class() for model_class in REGRESSORS])
def test_scikit_learn_estimator_checks_pass(estimator, check):
    try:
        check(estimator)
    except (AssertionError, ValueError) as error:
        if "at most 3 dimensions" not in f"{error}{error.__cause__}":
            raise
        pytest.skip("the check's input count exceeds the wavelet limit of 3")


@pytest.mark.parametrize("model_class", REGRESSORS)
def test_pipelines_and_cross_validation(model_class):
    points = np.random.default_rng(0).random((60, 2))
    values = pd.Series(np.sin(5 * points[:, 0]) + points[:, 1])
    assert (
        cross_val_score(make_pipeline(StandardScaler(), model_class()), points, values, cv=3).min()
        > 0.99
    )


@parametrize_models
@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        lambda a: a.astype(int),
        lambda a: a.astype(np.float32),
        lambda a: np.repeat(a, 2, axis=0)[::2],
        lambda a: np.broadcast_to(a, a.shape),
        lambda a: (pd.DataFrame if a.ndim == 2 else pd.Series)(a).astype("Float64"),
    ],
)
def test_result_is_independent_of_container_type(model_class, convert):
    actual = fit_model(model_class(), convert(X), convert(y)).predict(convert(X + 1))
    assert np.array_equal(actual, get_fitted_model(model_class).predict(X + 1))


@parametrize_models
def test_queries_are_matched_by_name(model_class):
    model = get_fitted_model(model_class)
    assert list(model.feature_names_in_) == ["a", "b"]
    assert np.array_equal(model.predict(FRAME[["b", "a"]] + 1), model.predict(X + 1))
    with pytest.raises(ValueError, match="must have the columns"):
        model.predict(FRAME.rename(columns={"b": "c"}))


@pytest.mark.parametrize("model_class", MULTI_LEVEL)
def test_levels_are_matched_by_name(model_class):
    outputs = pd.DataFrame({"lift": y, "drag": X[:, 1] ** 2})
    model = model_class().fit(
        [(FRAME, outputs), (FRAME[["b", "a"]][:8], outputs[["drag", "lift"]][:8])]
    )
    assert np.array_equal(model.levels_[1].X, X[:8])
    assert np.array_equal(model.levels_[1].y, outputs[:8])


@pytest.mark.parametrize("model_class", MULTI_LEVEL)
def test_reversed_level_order_warns(model_class):
    with pytest.warns(UserWarning, match="in order of increasing fidelity"):
        model_class().fit([(X[:4], y[:4]), (X, y)])


@parametrize_models
def test_several_outputs_add_a_last_axis(model_class):
    model = fit_model(model_class(), X, np.column_stack([y, X[:, 0] ** 2]))
    mean, std = model.predict(X + 1, return_std=True)
    assert mean.shape == std.shape == (24, 2)
    assert model.quantiles(X, [0.1, 0.5, 0.9]).shape == (24, 3, 2)
    assert np.shape(model.noise_) == (*np.shape(get_fitted_model(model_class).noise_), 2)
    assert np.array_equal(mean[:, 0], get_fitted_model(model_class).predict(X + 1))


@parametrize_models
def test_quantiles_cover_function_and_new_observations(model_class):
    rng = np.random.default_rng(0)
    points, noise = rng.random((1120, 1)), rng.normal(0, 0.2, 1120)
    truth = np.sin(5 * points[:, 0])
    sample = points[:120], (truth + noise)[:120]
    model = model_class().fit(*sample) if model_class in REGRESSORS else model_class().fit([sample])
    for noisy, values in ((False, truth), (True, truth + noise)):
        lower, median, upper = model.quantiles(points, [0.025, 0.5, 0.975], noisy=noisy).T
        assert median == pytest.approx(model.predict(points))
        assert 0.9 < np.mean((lower < values) & (values < upper)) <= 1 - 0.015 * noisy


@parametrize_models
def test_model_copies_training_data(model_class):
    X_copy = X.copy()
    model = fit_model(model_class(), X_copy, y)
    X_copy[:] = model.levels_[0].X[:] = 0
    assert np.array_equal(model.levels_[0].X, X)


@parametrize_models
def test_empty_query_returns_empty_results(model_class):
    assert np.shape(get_fitted_model(model_class).predict(X[:0], return_std=True)) == (2, 0)


@parametrize_models
def test_distant_queries_return_finite_values(model_class):
    distant_points = [[-1e99, 0], [-500, 4000], [1e99, 1e99]]
    assert np.isfinite(get_fitted_model(model_class).predict(distant_points, return_std=True)).all()


@parametrize_models
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda m: fit_model(m, X, np.where(np.isin(range(24), [3, 5]), np.nan, y)),
            "NaN in rows 3, 5",
        ),
        (lambda m: fit_model(m, X + np.inf, y), "X.* has infinity"),
        (lambda m: fit_model(m, X[:0], y[:0]), "0 samples"),
        (lambda m: fit_model(m, X, y[:5]), "24 rows, but y has 5"),
        (lambda m: fit_model(m, X, y.astype(str)), "real numbers"),
        (lambda m: m.predict([[1, np.nan]]), "X has NaN in row 0"),
        (lambda m: m.predict(X[:, :1]), "1 features"),
        (lambda m: m.quantiles(X, [0.5, 1]), "q must lie strictly between"),
        (lambda m: m.predict(X, level=2), "level must be from 0"),
        (lambda m: m.predict(X, level=0.5), "level must be an integer"),
    ],
)
def test_invalid_input_raises_and_leaves_model_unchanged(model_class, call, message):
    before = get_fitted_model(model_class).predict(X + 1)
    with pytest.raises((ValueError, TypeError), match=message):
        call(get_fitted_model(model_class))
    assert np.array_equal(get_fitted_model(model_class).predict(X + 1), before)


@pytest.mark.parametrize("model_class", MULTI_LEVEL)
@pytest.mark.parametrize(("levels", "message"), [(X, "pairs"), ([(X, y)] * 11, "11 levels")])
def test_invalid_levels_raise(model_class, levels, message):
    with pytest.raises((ValueError, TypeError), match=message):
        model_class().fit(levels)


@parametrize_models
def test_unfitted_model_raises_not_fitted_error(model_class):
    for access in (lambda m: m.predict(X), lambda m: m.levels_, lambda m: m.noise_):
        with pytest.raises(NotFittedError):
            access(clone(get_fitted_model(model_class)))


@parametrize_models
def test_concurrent_predictions_match_and_restore_blas_threads(model_class):
    model = get_fitted_model(model_class)
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(3) as pool:
        before = threadpool_info()
        results = list(pool.map(model.predict, [X + 1] * 12))
        assert threadpool_info() == before
    assert np.array_equal(results, [model.predict(X + 1)] * 12)


@parametrize_models
@pytest.mark.parametrize(
    "round_trip", [lambda m: from_bytes(to_bytes(m)), lambda m: pickle.loads(pickle.dumps(m))]
)
def test_restored_model_predictions_are_bit_identical(model_class, round_trip):
    model, restored = get_fitted_model(model_class), round_trip(get_fitted_model(model_class))
    assert np.array_equal(restored.predict(X + 1, True), model.predict(X + 1, True))
    assert list(restored.feature_names_in_) == ["a", "b"]


@parametrize_models
def test_invalid_params_round_trip_unchanged(model_class):
    invalid_params = {next(iter(model_class().get_params())): "no such setting"}
    for model in (
        model_class(**invalid_params),
        copy.copy(get_fitted_model(model_class)).set_params(**invalid_params),
    ):
        assert from_bytes(to_bytes(model)).get_params() == model.get_params()


VALUES = st.sampled_from([0.0, 1.0, 1 + 1e-15, 1e-200, 5e-324, 1e100, -1e100]) | st.floats(-10, 10)


@parametrize_models
@settings(max_examples=12)
@given(table=arrays(float, (12, 3), elements=VALUES), row_count=st.integers(1, 12))
@pytest.mark.filterwarnings("ignore:y has outliers")
def test_model_fitted_to_extreme_values_round_trips(model_class, table, row_count):
    model = fit_model(model_class(), table[:row_count, :2], table[:row_count, 2])
    expected = model.predict(table[:, :2], return_std=True)
    assert np.isfinite(expected).all()
    assert np.array_equal(from_bytes(to_bytes(model)).predict(table[:, :2], True), expected)
