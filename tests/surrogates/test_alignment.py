"""Surrogates and studies match columns by name and rows by index, for every frame library."""

from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import is_regressor
from sklearn.model_selection import cross_val_score, train_test_split

import ctrs

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.random((14, 2)), [f"case {index}" for index in range(14)], ["a", "b"])
y = np.sin(3 * X["a"]) + 2 * X["b"]
Y = pd.DataFrame({"lift": y, "drag": X["a"] - X["b"]})
NOISE = pd.Series(RNG.uniform(1e-3, 0.1, 14), X.index)
POINTS = RNG.random((5, 2))
BOUNDS = {"a": (0.0, 1.0), "b": (0.0, 1.0)}

parametrize_models = pytest.mark.parametrize(
    "model_class", [ctrs.Kriging, ctrs.WaveletRegressor, ctrs.Cokriging, ctrs.MultiFidelityWavelet]
)
parametrize_libraries = pytest.mark.parametrize(
    "create_frame", [pd.DataFrame, pl.DataFrame, pl.LazyFrame, pa.table, pa.record_batch]
)


def fit_model(model_class, X, y):
    model = model_class()
    return model.fit(X, y) if is_regressor(model) else model.fit([(X, y)])


@cache
def get_fitted_model(model_class):
    return fit_model(model_class, X, y)


def reverse_columns(frame):
    return frame.iloc[:, ::-1].to_dict("list")


@parametrize_models
def test_fit_aligns_y_by_index(model_class):
    actual = fit_model(model_class, X, y.sort_values()).predict(POINTS)
    assert_array_equal(actual, get_fitted_model(model_class).predict(POINTS))


@parametrize_models
def test_fit_rejects_ambiguous_or_missing_labels(model_class):
    with pytest.raises(ValueError, match=r"pair the rows differently: call y\.reindex\(X\.index\)"):
        fit_model(model_class, X.reset_index(drop=True), y.reset_index(drop=True).sort_values())
    with pytest.raises(ValueError, match="no label 'case 3'"):
        fit_model(model_class, X, y.rename({"case 3": "other"}))


def test_fit_matches_rebuilt_training_frame_by_position():
    X_train, _, y_train, _ = train_test_split(X, y.reset_index(drop=True), random_state=0)
    actual = ctrs.Kriging().fit(X_train.reset_index(drop=True), y_train).predict(POINTS)
    assert_array_equal(actual, ctrs.Kriging().fit(X_train, y_train.to_numpy()).predict(POINTS))


def test_cross_validation_accepts_dated_X_with_default_y():
    dated_X = X.set_axis(pd.date_range("2024", periods=len(X)))
    actual = cross_val_score(ctrs.Kriging(), dated_X, y.reset_index(drop=True), cv=2)
    assert_array_equal(actual, cross_val_score(ctrs.Kriging(), X, y, cv=2))


def test_pandas_index_in_arrow_table_is_not_an_input():
    model = fit_model(ctrs.Kriging, pa.Table.from_pandas(X), y)
    assert_array_equal(model.predict(POINTS), get_fitted_model(ctrs.Kriging).predict(POINTS))


def test_fit_and_add_align_noise_by_index():
    def predict(y_head, y_tail, noise):
        model = ctrs.Kriging().fit(X[:10], y_head, noise).add(X[10:], y_tail, noise)
        return model.predict(POINTS)

    expected = ctrs.Kriging().fit(X[:10], y[:10].to_numpy(), NOISE[:10].to_numpy())
    expected.add(X[10:], y[10:].to_numpy(), NOISE[10:].to_numpy())
    assert_array_equal(predict(y[9::-1], y[:9:-1], NOISE.sort_values()), expected.predict(POINTS))
    actual = ctrs.Cokriging().fit(iter([(X, y.sort_values())]), [NOISE.sort_values()])
    expected = ctrs.Cokriging().fit([(X, y)], [NOISE.to_numpy()])
    assert_array_equal(actual.predict(POINTS), expected.predict(POINTS))


@pytest.mark.parametrize("model_class", [ctrs.Kriging, ctrs.WaveletRegressor])
def test_score_aligns_rows_and_outputs(model_class):
    model, observed = model_class().fit(X, Y), Y.add(NOISE, axis=0)
    expected = model.score(X.to_numpy(), observed.to_numpy(), NOISE.to_numpy())
    assert model.score(X, observed.iloc[::-1, ::-1], NOISE.sort_values()) == pytest.approx(expected)


@parametrize_models
@parametrize_libraries
def test_predict_matches_columns_by_name(model_class, create_frame):
    model = get_fitted_model(model_class)
    assert_array_equal(model.predict(create_frame(reverse_columns(X))), model.predict(X))
    with pytest.raises(ValueError, match=r"must have the columns \['a', 'b'\]"):
        model.predict(create_frame({"a": [0.5], "c": [0.5]}))


@parametrize_libraries
def test_levels_match_inputs_outputs_and_labels_by_name(create_frame):
    table = X.assign(alloy=["steel", "brass"] * 7)
    levels = [
        (create_frame(table.to_dict("list")), create_frame(Y.to_dict("list"))),
        (create_frame(reverse_columns(table[:6])), create_frame(reverse_columns(Y[:6]))),
    ]
    model = ctrs.Cokriging(link="linear").fit(levels)
    assert list(model.feature_names_in_) == ["a", "b", "alloy"]
    assert_array_equal(model.levels_[1].X, table[:6])
    assert_array_equal(model.levels_[1].y, Y[:6])


@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame({"mesh": pd.Categorical([1, 2] * 3)}),
        pl.DataFrame({"mesh": ["1", "2"] * 3}, {"mesh": pl.Categorical}),
        pl.DataFrame({"mesh": ["fine", "coarse"] * 3}, {"mesh": pl.Enum(["fine", "coarse"])}),
        pa.table({"mesh": pa.array([1, 2] * 3).dictionary_encode()}),
    ],
)
def test_categorical_dtype_gives_labels(table):
    model = ctrs.Kriging().fit(table, [0.0, 1.0] * 3)
    assert len(model.columns_.categories[0]) == 2
    assert_allclose(model.predict(table), [0, 1] * 3, atol=0.01)


def get_history(space, X, y, **options):
    return ctrs.Study(space, [1], 5, runs=[(X, y)], **options).history_


@pytest.mark.parametrize("space", [list(BOUNDS.values()), BOUNDS, ctrs.Space(BOUNDS)])
def test_study_aligns_imported_results_by_index(space):
    assert get_history(space, X, y.sort_values()).equals(get_history(space, X, y.to_numpy()))


def test_study_aligns_dicts_of_series():
    space, goal = ctrs.Space(BOUNDS), {"lift": "maximize", "drag": "minimize"}
    inputs = {"a": X["a"], "b": X["b"].sort_values()}
    outputs = {name: column.sort_values() for name, column in Y.items()}
    actual = get_history(space, inputs, outputs, goal=goal)
    assert actual.equals(get_history(space, X, Y, goal=goal))


@parametrize_libraries
@pytest.mark.parametrize("space", [BOUNDS, ctrs.Space(BOUNDS)])
def test_study_matches_imported_columns_by_name(create_frame, space):
    goal = {"lift": "maximize", "drag": "minimize"}
    inputs, outputs = create_frame(reverse_columns(X)), create_frame(reverse_columns(Y))
    history = get_history(space, inputs, outputs, goal=goal)
    assert_array_equal(history[[*X, *Y]], X.join(Y))


def test_denoise_rejects_shuffled_dates():
    signal = pd.Series(np.sin(np.arange(64) ** 2), pd.date_range("2024", periods=64))
    with pytest.raises(ValueError, match="sort_index"):
        ctrs.wavelets.denoise(signal.sample(frac=1, random_state=0))
    for ordered in (signal, signal[::-1]):
        assert_array_equal(
            ctrs.wavelets.denoise(ordered), ctrs.wavelets.denoise(ordered.to_numpy())
        )


def test_index_levels_are_matched_by_name():
    index = pd.MultiIndex.from_product([range(3)] * 2, names=["row", "column"])
    inputs, values = X[:9].set_axis(index), y[:9].set_axis(index)
    model = ctrs.Kriging().fit(inputs, values.swaplevel().sort_index())
    assert_array_equal(model.levels_[0].y, values)


def test_null_beside_text_column_is_reported_by_row():
    table = pd.DataFrame({"ribs": pd.array([1, None, 2]), "alloy": ["steel", "brass", "steel"]})
    with pytest.raises(ValueError, match="X has NaN in row 1"):
        ctrs.Kriging().fit(table, [1, 2, 3])
