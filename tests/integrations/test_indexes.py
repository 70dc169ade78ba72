"""Stream models treat rows as evenly spaced steps, and reject a pandas index that conflicts."""

import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import ctrs
from ctrs.streams.arrays import to_float_array

DAYS = pd.date_range("2024", periods=30)
Y = pd.Series(np.arange(30.0) % 7, DAYS)
LONG = pd.DataFrame({"unique_id": np.repeat([1, 2], 30), "ds": np.tile(range(30), 2), "y": 1.0})
STACKED = pd.concat({"a": Y, "b": Y})


@pytest.mark.parametrize("index", [DAYS, DAYS.to_period(), DAYS.date, DAYS.astype(str)])
@pytest.mark.parametrize("rows", [slice(None, None, -1), [0, 2, 1]])
def test_unsorted_dates_are_rejected(index, rows):
    model, y = ctrs.Forecaster(), Y.set_axis(index)
    calls = model.run, model.run_intervals, lambda y: ctrs.run_many(model, y.to_frame())
    for call in calls:
        with pytest.raises(ValueError, match=r"sort_index.*ctrs\.forecast"):
            call(y.iloc[rows])
    assert model.steps == 0
    assert_array_equal(model.run(y), ctrs.Forecaster().run(y.to_numpy()))


@pytest.mark.parametrize(
    "long",
    [
        LONG,
        pl.DataFrame(LONG.to_dict("list")),
        LONG.set_index(["unique_id", "ds"]),
        STACKED,
        STACKED.to_frame(),
        STACKED.swaplevel().sort_index().to_frame(),
        STACKED.reset_index(),
    ],
)
def test_run_many_rejects_long_format(long):
    with pytest.raises(ValueError, match=r"ctrs\.forecast"):
        ctrs.run_many(ctrs.RLS(), long)


def test_run_rejects_stacked_series_but_accepts_year_month_index():
    with pytest.raises(ValueError, match=r"several series; ctrs\.forecast"):
        ctrs.RLS().run(STACKED)
    by_month = Y.set_axis(pd.MultiIndex.from_product([range(2020, 2025), range(1, 7)]))
    assert len(ctrs.RLS().run(by_month)) == 30


@pytest.mark.parametrize(
    "run_model",
    [
        lambda y, X: ctrs.RLS().run(y, X),
        lambda y, X: ctrs.Forecaster().run_intervals(y, X),
        lambda y, X: ctrs.Detector().run(y, X).score,
        lambda y, X: ctrs.run_many(ctrs.RLS(), [y], X=[X]).predictions,
    ],
)
def test_covariates_are_aligned_by_label(run_model):
    X = pd.DataFrame({"price": np.random.default_rng(0).normal(size=30)}, DAYS)
    expected = run_model(Y[5:].to_numpy(), X[5:].to_numpy())
    assert_array_equal(run_model(Y[5:], X.sample(frac=1, random_state=0)), expected)
    with pytest.raises(ValueError, match="the index of X differs from the index of y"):
        run_model(Y, X.shift(freq="D"))


@pytest.mark.parametrize(
    ("y_index", "X_index"),
    [
        (DAYS, None),
        (None, DAYS),
        (STACKED.index[:30], None),
        (range(1, 31), None),
        ([*range(15)] * 2, None),
        (range(0, 60, 2), None),
        (None, range(100, 130)),
        (None, range(1, 31)),
        (pd.date_range("2024", periods=30), pd.period_range("2024-01-01", periods=30)),
    ],
)
def test_covariates_are_aligned_by_position_if_labels_cannot_pair_them(y_index, X_index):
    y, x = np.random.default_rng(0).normal(size=(2, 30))
    assert_array_equal(
        ctrs.RLS().run(pd.Series(y, y_index), pd.Series(x, X_index)), ctrs.RLS().run(y, x)
    )


@pytest.mark.parametrize(("y_index", "X_index"), [(range(30)[::-1], None), (None, range(30)[::-1])])
def test_ambiguous_integer_index_is_rejected(y_index, X_index):
    with pytest.raises(ValueError, match="pair the rows differently"):
        ctrs.RLS().run(pd.Series(Y.to_numpy(), y_index), pd.Series(Y.to_numpy(), X_index))


DST_END_TIMES = pd.date_range("2024-10-27", periods=30, freq="15min", tz="Europe/Paris")


@pytest.mark.parametrize(
    "index",
    [
        DST_END_TIMES.tz_localize(None),
        DST_END_TIMES.astype(str),
        [f"2024-01-0{1 + hour // 24} {hour % 24}:00" for hour in range(30)],
        pd.MultiIndex.from_arrays([DAYS, DAYS.day_name()]),
        pd.MultiIndex.from_arrays([np.repeat(["train", "test"], 15), DAYS]),
        pd.MultiIndex.from_arrays([DST_END_TIMES.date, DST_END_TIMES.time]),
    ],
)
def test_sorted_single_series_is_accepted_with_any_index_type(index):
    assert_array_equal(ctrs.RLS().run(Y.set_axis(index)), ctrs.RLS().run(Y.to_numpy()))


def test_swapped_timestamps_are_not_treated_as_dst_transition():
    with pytest.raises(ValueError, match="sort_index"):
        ctrs.RLS().run(pd.Series(1.0, DST_END_TIMES.tz_localize(None)[[0, 4, 2, 6]]))


FRAME_CONSTRUCTORS = [pd.DataFrame, pl.DataFrame, pl.LazyFrame, pa.table, pa.record_batch]
A, B, TARGET = np.random.default_rng(0).normal(size=(3, 30))


@pytest.mark.parametrize("create_frame", FRAME_CONSTRUCTORS)
def test_covariates_are_matched_by_name(create_frame):
    model, fleet = ctrs.RLS(), ctrs.Fleet(ctrs.RLS(), 1)
    model.run(TARGET, create_frame({"a": A, "b": B}))
    fleet.run([TARGET], [create_frame({"a": A, "b": B})])
    swapped = create_frame({"b": B[:1], "a": A[:1]})
    expected = model.forecast(1, [[A[0], B[0]]]).mean
    assert_array_equal(model.forecast(1, swapped).mean, expected)
    assert_array_equal(fleet.forecast(1, [swapped]).mean[0], expected)
    assert fleet.predict(swapped) == model.predict([A[0], B[0]])
    with pytest.raises(ValueError, match=r"must have the columns \['a', 'b'\]"):
        model.forecast(1, create_frame({"a": [1], "c": [2]}))


@pytest.mark.parametrize("create_frame", FRAME_CONSTRUCTORS)
def test_wide_frame_gives_frame_of_same_library(create_frame):
    frame = create_frame({"b": B, "a": A})
    fleet = ctrs.Fleet(ctrs.RLS(), ["a", "b"])
    for predictions in (ctrs.run_many(ctrs.RLS(), frame).predictions, fleet.run(frame)):
        assert type(predictions).__module__.split(".")[0] == type(frame).__module__.split(".")[0]
        assert_array_equal(predictions["a"], ctrs.RLS().run(A))
        assert_array_equal(predictions["b"], ctrs.RLS().run(B))


@pytest.mark.parametrize("create_frame", FRAME_CONSTRUCTORS)
def test_date_column_is_not_converted_to_numbers(create_frame):
    frame = create_frame({"day": DAYS.to_numpy("M8[us]"), "a": A})
    with pytest.raises(TypeError, match="must be a number"):
        ctrs.RLS().run(TARGET, frame)
    with pytest.raises(ValueError, match="column of dates, 'day'"):
        ctrs.run_many(ctrs.RLS(), frame)


@pytest.mark.parametrize(
    "column",
    [
        pd.Series([1, None, 0], dtype="Int8"),
        pd.Series([True, None, False], dtype="boolean"),
        pd.Series([1, None, 0], dtype="int64[pyarrow]"),
        pd.Series([1, None, 0], dtype="Sparse[float]"),
        pl.Series([1, None, 0], dtype=pl.Int128),
        pl.Series([1, None, 0], dtype=pl.Int64),
        pl.Series([True, None, False]),
        pl.Series([Decimal(1), None, Decimal(0)]),
        pa.chunked_array([[1, None], [0]]),
        pa.chunked_array([[True, None], [False]]),
        pa.chunked_array([[Decimal(1), None], [Decimal(0)]]),
        pa.chunked_array([pa.array([1, None, 0]).dictionary_encode()]),
    ],
)
def test_numeric_dtypes_become_float64_with_nan_for_null(column):
    assert_array_equal(to_float_array(column, "y"), [1, np.nan, 0])
    create_frame = {pd.Series: pd.DataFrame, pl.Series: pl.DataFrame}.get(type(column), pa.table)
    frame = create_frame({"a": column, "b": [2**60] * 3})
    assert_array_equal(to_float_array(frame, "X"), [[1, 2**60], [np.nan, 2**60], [0, 2**60]])


def test_array_input_imports_no_frame_library():
    script = """
import sys, numpy as np, ctrs
y, X = np.arange(9), np.ones((9, 2), np.float32)
ctrs.Forecaster().run(y, X), ctrs.RLS().update(1, {"a": 2}), ctrs.Fleet(ctrs.RLS(), 1).run([y], [X])
assert not {"narwhals", "pandas", "polars", "pyarrow"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_polars_array_series_has_one_input_per_element():
    inputs = np.column_stack([A, B])
    assert_array_equal(ctrs.RLS().run(TARGET, pl.Series(inputs)), ctrs.RLS().run(TARGET, inputs))


@pytest.mark.parametrize(
    ("frequency", "date_format", "dtype"),
    [
        ("Q", "%YQ%q", str),
        ("W", "%Y-W%W", str),
        ("M", "%b %Y", str),
        ("M", "%b %Y", "category"),
        ("M", "01/%m/%Y", str),
        ("D", "%d.%m.%Y", str),
        ("W", "Week %W", str),
        ("D", "%d.%m", str),
        ("D", "%d.%m", float),
        ("M", "%Y%m", int),
        ("Y", "%Y", int),
    ],
)
def test_descending_period_labels_are_rejected(frequency, date_format, dtype):
    labels = pd.period_range("2024-02-20", periods=20, freq=frequency).strftime(date_format)
    descending = pd.Series(np.arange(20.0), labels.astype(dtype).rename("period"))[::-1]
    with pytest.raises(ValueError, match=r"newest first.*y\.iloc\[::-1\]"):
        ctrs.RLS().run(descending)
    assert_array_equal(ctrs.RLS().run(descending.iloc[::-1]), ctrs.RLS().run(np.arange(20.0)))


def test_alphabetically_sorted_month_labels_are_rejected():
    labels = pd.period_range("2023-01", periods=20, freq="M").strftime("%b %Y")
    with pytest.raises(ValueError, match="to_datetime and call sort_index"):
        ctrs.RLS().run(pd.Series(1.0, labels).sort_index())


def test_index_of_letters_is_not_read_as_periods():
    y = pd.Series(np.arange(12.0), list("lkjihgfedcba"))
    assert_array_equal(ctrs.RLS().run(y), ctrs.RLS().run(y.to_numpy()))
