"""The contract of all stream models: consistent results, clear errors and preserved state."""

import copy
import pickle
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from streams.helpers import query_model, run_model, select_arguments, update_model

import ctrs


def serialize_state(model):
    return pickle.dumps(model)


@pytest.fixture
def generate_stream(generate_ar1, rng):
    """Return a generator of a seasonal `y` and a related `X`, with gaps and a level shift."""

    def generate(length):
        y = generate_ar1(length) + 3 * np.sin(np.arange(length) * np.pi / 6)
        X = y[:, None] + rng.normal(size=(length, 3))
        X[700:, 0] += 20
        y[[0, 299, 400, 401, 800]] = X[[0, 298, 400, 401], 1:] = X[500] = np.nan
        return y, X

    return generate


@pytest.mark.parametrize("has_inputs", [False, True])
def test_batch_chunked_and_stepwise_runs_are_bit_identical(
    create_any_model, generate_stream, has_inputs
):
    y, X = generate_stream(1500)

    def select_steps(index):
        return (y[index], X[index]) if has_inputs else (y[index],)

    models = batch_model, chunked_model, stepwise_model = [create_any_model() for _ in range(3)]
    expected = run_model(batch_model, *select_steps(slice(None)))
    chunks = np.split(np.arange(1500), [0, 1, 7, 300, 300, 1100])
    outputs = [run_model(chunked_model, *select_steps(indices)) for indices in chunks]
    assert_array_equal(np.concatenate(outputs), expected)
    for index in range(1500):
        assert query_model(stepwise_model, *select_steps(index)) == expected[index, 0]
        update_model(stepwise_model, *select_steps(index))
    assert len(set(map(serialize_state, models))) == 1


@pytest.mark.parametrize("has_inputs", [False, True])
def test_run_and_run_intervals_are_bit_identical(create_model, generate_stream, has_inputs):
    (y, X), model, interval_model = generate_stream(1500), create_model(), create_model()
    X = X if has_inputs else X[:, :0]
    assert_array_equal(interval_model.run_intervals(y, X).mean, model.run(y, X))
    assert serialize_state(model) == serialize_state(interval_model)


def test_predict_and_forecast_do_not_affect_later_predictions(create_model, generate_ar1):
    y, model = generate_ar1(600), create_model()
    for value, expected in zip(y, create_model().run(y), strict=True):
        assert model.predict() == expected
        if model.steps % 50 < 3:
            assert model.forecast(20).mean[0] == expected or model.steps < 300
        model.update(value)


def test_first_forecast_interval_is_near_next_run_interval(create_univariate_model, generate_ar1):
    model = create_univariate_model()
    model.run(generate_ar1(500))
    first_step = np.array(model.forecast(5, level=0.8))[:, :1]
    # The forecast is tilted so that its mean is the prediction; the noise has a std of 1.
    assert np.abs(first_step - model.run_intervals([0.0], level=0.8)).max() < 0.2


def test_later_values_do_not_change_earlier_outputs(create_any_model, generate_ar1):
    y = generate_ar1(1000)
    changed = np.r_[y[:700], 1e3 * y[700:]]
    # A prediction precedes its value, but a score depends on it.
    step_count = 700 if create_any_model is ctrs.MultivariateDetector else 701
    earlier = [run_model(create_any_model(), series)[:step_count] for series in (y, changed)]
    assert_array_equal(*earlier)


def test_all_array_types_match_contiguous_float64(create_any_model, rng):
    y, X = rng.integers(-5, 6, 200).astype(float), rng.integers(-5, 6, (200, 2)).astype(float)
    packed = np.zeros(200, dtype=[("flag", "u1"), ("y", "f8"), ("X", "f8", 2)])
    packed["y"], packed["X"] = y, X
    read_only = np.broadcast_to(y, y.shape), np.broadcast_to(X, X.shape)
    expected = run_model(create_any_model(), y, X)
    for other_y, other_X in [
        (y.tolist(), X.tolist()),
        (y.astype(int), X.astype(np.int8)),
        (y.astype(np.float32), X.astype(">f8")),
        (pd.Series(y, index=y).astype("Int64"), pd.DataFrame(X, columns=["a", "b"])),
        (pl.Series(y), pl.DataFrame(X)),
        (np.repeat(y, 2)[::2], np.asfortranarray(X)),
        (y[::-1].copy()[::-1], X[:, ::-1].copy()[:, ::-1]),
        (packed["y"], packed["X"]),
        read_only,
    ]:
        assert_array_equal(run_model(create_any_model(), other_y, other_X), expected)


def test_all_missing_value_representations_equal_nan(create_any_model, rng):
    values = rng.integers(-5, 6, (100, 3)).astype(float)
    values[[1, 70, 80], [0, 1, 0]] = np.nan
    y, X = values[:, 0], values[:, 1:]
    expected = run_model(create_any_model(), y, X)
    for other_y, other_X in [
        [np.where(np.isnan(array), None, array).tolist() for array in (y, X)],
        [np.ma.masked_equal(np.nan_to_num(array, nan=99), 99) for array in (y, X)],
        (pd.Series(y).astype("Int64"), pd.DataFrame(X).astype("Int64")),
        (pl.Series(y).fill_nan(None), pl.DataFrame(X).fill_nan(None)),
    ]:
        assert_array_equal(run_model(create_any_model(), other_y, other_X), expected)


def test_empty_input_leaves_model_unchanged(create_any_model):
    model = create_any_model()
    assert len(run_model(model, [])) == len(run_model(model, [], np.empty((0, 3)))) == 0
    model.run(*select_arguments(model, []))
    assert serialize_state(model) == serialize_state(create_any_model())


def assert_rejected_without_change(model, call, message):
    rng = np.random.default_rng(0)
    run_model(model, rng.normal(size=100), rng.normal(size=(100, 2)))
    before = serialize_state(model)
    with pytest.raises((TypeError, ValueError), match=message):
        call(model)
    assert serialize_state(model) == before


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.run([1, 2, np.inf, 3], np.ones((4, 2))), r"y\[2\]"),
        (lambda m: m.run([1, 2, 1e200, 3], np.ones((4, 2))), r"y\[2\]"),
        (lambda m: m.run([1, "two", 3], np.ones((3, 2))), r"y\[1\]"),
        (lambda m: m.run([1, 2j], np.ones((2, 2))), "y must hold real"),
        (lambda m: m.run(np.ones((3, 2)), np.ones((3, 2))), "y must be one-dim"),
        (lambda m: m.run([1, 2], [[1, 2], [3, -np.inf]]), r"X\[1, 1\]"),
        (lambda m: m.run([1, 2], [[1, 2], ["a", 4]]), r"X\[1, 0\]"),
        (lambda m: m.run([1, 2, 3], [[1, 2], [3], [5, 6]]), r"X\[1\]"),
        (lambda m: m.run([1, 2], np.ones((2, 3))), "X has 3 inputs"),
        (lambda m: m.run([1, 2], np.ones((3, 2))), "X must have 2 rows"),
        (lambda m: m.run([1, 2]), "X has 0 inputs"),
        (lambda m: m.run_intervals([1], [[1, 2]], level=90), "level"),
        (lambda m: m.update(np.inf, [1, 2]), "y is inf"),
        (lambda m: m.update("1", [1, 2]), "y must be a number"),
        (lambda m: m.update(1, [1]), "x has 1 inputs"),
        (lambda m: m.predict([1, np.inf]), r"x\[1\]"),
        (lambda m: m.forecast(0), "horizon"),
        (lambda m: m.forecast(2.5), "horizon"),
        (lambda m: m.forecast(10**12), "horizon"),
        (lambda m: m.forecast(3), "X has 0 inputs"),
    ],
)
def test_invalid_input_is_reported_and_leaves_model_unchanged(
    create_univariate_model, call, message
):
    assert_rejected_without_change(create_univariate_model(), call, message)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.run([[1, 2], [3, np.inf]]), r"Y\[1, 1\]"),
        (lambda m: m.run([[1, 2], ["a", 4]]), r"Y\[1, 0\]"),
        (lambda m: m.run([[1, 2], [3]]), r"Y\[1\]"),
        (lambda m: m.run([1, 2]), r"shape \(n, channels\)"),
        (lambda m: m.run(np.ones((2, 3))), "Y has 3 channels"),
        (lambda m: m.run(pd.DataFrame({"t": pd.to_datetime(["2024"]), "a": 1})), "joint=True"),
        (lambda m: m.update([1]), "row has 1 channels"),
        (lambda m: m.update(np.ones((1, 2))), "one-dimensional"),
        (lambda m: m.score([1, 1e200]), r"row\[1\]"),
        (lambda m: setattr(m, "threshold", 1), "threshold"),
        (lambda _: ctrs.MultivariateDetector().run(np.ones((5, 501))), "1 to 500 channels"),
        (lambda _: ctrs.MultivariateDetector().update([]), "1 to 500 channels"),
    ],
)
def test_invalid_channels_are_reported_and_leave_model_unchanged(call, message):
    assert_rejected_without_change(ctrs.MultivariateDetector(), call, message)


def test_named_columns_are_matched_by_name(create_any_model, rng):
    y, X = rng.normal(size=100), pd.DataFrame(rng.normal(size=(100, 2)), columns=["heat", "wind"])
    model, swapped = create_any_model(), X[["wind", "heat"]]
    run_model(model, y, X)
    model = pickle.loads(serialize_state(model))
    if isinstance(model, ctrs.MultivariateDetector):
        assert (model.channel_names, model.n_channels) == (("heat", "wind"), 2)
    else:
        assert model.input_names == ("heat", "wind")
        assert_array_equal(model.forecast(100, swapped), model.forecast(100, X.to_numpy()))
    assert query_model(model, 0, {"wind": 9, "heat": 1}) == query_model(model, 0, [1, 9])
    assert_array_equal(run_model(copy.copy(model), y, swapped), run_model(model, y, X.to_numpy()))
    with pytest.raises(ValueError, match="rain"):
        run_model(model, y, X.rename(columns={"wind": "rain"}))


def test_saved_model_resumes_bit_identically_in_new_process(
    create_any_model, generate_stream, tmp_path
):
    y, X = generate_stream(4700)
    paths, expected = [], []
    # The last split is after the history of a `MultivariateDetector` wraps around.
    for columns in ([y], [y, X]):
        model, splits = create_any_model(), [0, 1, 100, 401, 720, 4600]
        for chunk in zip(*(np.split(array, splits) for array in columns), strict=True):
            paths.append(tmp_path / f"{len(paths)}.ctrs")
            ctrs.save(model, paths[-1])
            np.savez(paths[-1].with_suffix(".npz"), *chunk)
            expected.append(run_model(model, *chunk))
    script = """
import sys, ctrs, numpy as np
from pathlib import Path
from streams.helpers import run_model
for path in map(Path, sys.argv[1:]):
    chunk = np.load(path.with_suffix(".npz")).values()
    np.save(path.with_suffix(".npy"), run_model(ctrs.load(path), *chunk))
"""
    subprocess.run(
        [sys.executable, "-c", script, *paths], cwd=Path(__file__).parents[1], check=True
    )
    for path, outputs in zip(paths, expected, strict=True):
        assert_array_equal(np.load(path.with_suffix(".npy")), outputs)


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda m: pickle.loads(serialize_state(m))]
)
def test_copy_is_independent_and_bit_identical(create_any_model, generate_stream, duplicate):
    (y, X), model = generate_stream(900), create_any_model()
    run_model(model, y[:500], X[:500])
    clone = duplicate(model)
    assert repr(clone) == repr(model)
    assert_array_equal(run_model(clone, y[500:], X[500:]), run_model(model, y[500:], X[500:]))


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs an interval timer")
def test_keyboard_interrupt_stops_run_and_restores_model(create_any_model, generate_ar1):
    model, y = create_any_model(), np.tile(generate_ar1(1000), 20_000)
    run_model(model, y[:100])
    before = serialize_state(model)
    previous_handler = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        with pytest.raises(KeyboardInterrupt):
            model.run(*select_arguments(model, y))
    finally:
        signal.signal(signal.SIGALRM, previous_handler)
    assert serialize_state(model) == before


def test_run_releases_gil_and_concurrent_calls_raise(create_any_model, generate_ar1):
    model, error_messages = create_any_model(), set()
    y = np.tile(generate_ar1(1000), 1000 if isinstance(model, ctrs.ContextTree | ctrs.RLS) else 50)
    thread = threading.Thread(target=model.run, args=select_arguments(model, y))
    thread.start()
    while thread.is_alive():
        try:
            query_model(model, 0.0)
        except RuntimeError as error:
            error_messages.add(str(error))
    assert error_messages == {"the model is in use by another thread; use one model per thread"}
    assert model.steps == len(y)


extreme_floats = st.one_of(
    st.floats(-1e100, 1e100), st.floats(-3, 3), st.sampled_from([np.nan, 0.0, 5e-324, 1e100])
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    segments=st.lists(st.tuples(extreme_floats, extreme_floats, st.integers(1, 30)), max_size=25),
    use_x=st.booleans(),
)
def test_any_finite_stream_yields_ordered_finite_intervals_and_serializable_model(
    create_model, segments, use_x
):
    rows = np.array([segment[:2] for segment in segments for _ in range(segment[2])]).reshape(-1, 2)
    model, X = create_model(), rows[:, 1:] if use_x else None
    past = model.run_intervals(rows[:, 0], X)
    future = pickle.loads(serialize_state(model)).forecast(30, np.ones(30) if use_x else None)
    for forecast in (past, future):
        assert np.isfinite(forecast).all()
        assert (forecast.lower <= forecast.upper).all()
    # The mean of a skewed forecast, as for rare events, can lie outside its interval.
    assert ((past.lower <= past.mean) & (past.mean <= past.upper)).all()


@settings(deadline=None)
@given(st.lists(st.tuples(*[extreme_floats] * 3, st.integers(1, 60)), min_size=1, max_size=20))
def test_any_finite_stream_yields_valid_detections_and_serializable_model(segments):
    values = np.array([segment[:3] for segment in segments for _ in range(segment[3])])
    model = ctrs.MultivariateDetector()
    for _ in range(2):
        result, model = model.run(values), pickle.loads(pickle.dumps(model))
        assert ((result.score >= 0) & (result.score <= 1)).all()
        assert (result.contributions >= 0).all()
        assert_allclose(result.contributions.sum(axis=1), 1)
