"""Compare a fleet with a reference: separate models, updated in a Python loop."""

import copy
import os
import pickle
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import ctrs
from ctrs._core import storage

MODELS = [ctrs.Forecaster(), ctrs.ContextTree((-9, 9), seed=3), ctrs.RLS(), ctrs.Detector()]
parametrize_models = pytest.mark.parametrize(
    "model", MODELS, ids=lambda model: type(model).__name__
)
serialize_state = pickle.dumps


def get_detection_fields(detection):
    return detection.score, detection.alert, detection.kind, detection.expected


@parametrize_models
@pytest.mark.parametrize("n_inputs", [0, 2])
def test_updates_are_bit_identical_to_separate_models(model, n_inputs, rng):
    y, X = rng.normal(size=(5, 150)).cumsum(axis=1), rng.normal(size=(5, 156, n_inputs))
    y[rng.random(y.shape) < 0.05], y[2, 120] = np.nan, 99
    fleet, reference_models = ctrs.Fleet(model, 5), [copy.copy(model) for _ in y]
    for t in range(150):
        x = X[:, t]
        assert fleet.predict(x).tolist() == [
            m.predict(x[index]) for index, m in enumerate(reference_models)
        ]
        detection = fleet.update(y[:, t], x)
        expected = [m.update(y[index, t], x[index]) for index, m in enumerate(reference_models)]
        if isinstance(model, ctrs.Detector):
            assert list(zip(*get_detection_fields(detection), strict=True)) == list(
                map(get_detection_fields, expected)
            )
    assert [serialize_state(fleet[index]) for index in fleet] == list(
        map(serialize_state, reference_models)
    )
    forecasts = [m.forecast(6, X[index, 150:], 0.8) for index, m in enumerate(reference_models)]
    assert_array_equal(fleet.forecast(6, X[:, 150:], 0.8), np.swapaxes(forecasts, 0, 1))
    quantiles = [
        m.quantiles(6, [0.2, 0.7], X[index, 150:]) for index, m in enumerate(reference_models)
    ]
    assert_array_equal(fleet.quantiles(6, [0.2, 0.7], X[:, 150:]), quantiles)
    assert fleet.nbytes == sum(m.nbytes for m in reference_models)
    assert model.steps == 0


def test_results_are_independent_of_thread_count(rng):
    y = rng.normal(size=(6000, 3))
    serial_fleet, parallel_fleet = (
        ctrs.Fleet(ctrs.Detector(), len(y), n_jobs=n_jobs) for n_jobs in (1, 3)
    )
    for values in y.T:
        assert_array_equal(
            serial_fleet.update(values).expected, parallel_fleet.update(values).expected
        )
    assert_array_equal(serial_fleet.predict(), parallel_fleet.predict())


@parametrize_models
def test_run_matches_stepwise_updates(model, rng):
    y, stepwise_fleet, batch_fleet = (
        rng.normal(size=(3, 80)),
        ctrs.Fleet(model, 3),
        ctrs.Fleet(model, 3),
    )
    for values in y.T:
        stepwise_fleet.update(values)
    assert_array_equal(
        np.moveaxis(batch_fleet.run(y), -2, 0), [copy.copy(model).run(row) for row in y]
    )
    assert serialize_state(batch_fleet) == serialize_state(stepwise_fleet)


def test_series_can_be_added_and_removed(rng):
    fleet, reference_models = ctrs.Fleet(ctrs.RLS()), {}
    for _ in range(300):
        id = f"meter {rng.integers(12)}"
        if id not in fleet:
            fleet.add(id)
            reference_models[id] = ctrs.RLS()
        elif rng.random() < 0.3:
            fleet.remove(id)
            del reference_models[id]
        values = {id: rng.normal() for id in reversed(reference_models) if rng.random() < 0.8}
        fleet.update(values)
        for id, model in reference_models.items():
            model.update(values.get(id, np.nan))
        assert fleet.ids == list(reference_models)
        assert fleet.predict().tolist() == [model.predict() for model in reference_models.values()]
    assert all(
        serialize_state(fleet[id]) == serialize_state(model)
        for id, model in reference_models.items()
    )


def test_fleet_resumes_from_run_many_models(rng):
    history = {"a": rng.normal(size=50), ("b", 1): rng.normal(size=9)}
    models = ctrs.run_many(ctrs.Forecaster(), history).models
    fleet = pickle.loads(serialize_state(ctrs.Fleet(models)))
    assert fleet.ids == ["a", ("b", 1)]
    assert fleet.predict().tolist() == [model.predict() for model in models.values()]
    with pytest.raises(TypeError, match="pass a model"):
        fleet.add("c")
    fleet.add("c", ctrs.Forecaster())
    fleet["a"] = fleet["b", 1]
    assert [fleet[id].steps for id in fleet] == [9, 9, 0]


def test_labelled_inputs_are_matched_by_name(rng):
    y, X = rng.normal(size=(2, 30)), rng.normal(size=(2, 30, 2))
    positional_fleet, named_fleet = (ctrs.Fleet(ctrs.RLS(), ["a", "b"]) for _ in range(2))
    expected = positional_fleet.run(y, X)
    tables = {id: pd.DataFrame(x, columns=["u", "v"]) for id, x in zip("ab", X, strict=True)}
    frame = pd.DataFrame({"b": y[1], "a": y[0]})
    predictions = named_fleet.run(frame[:28], {id: table[:28] for id, table in tables.items()})
    assert_array_equal(predictions[["a", "b"]].T, expected[:, :28])
    named_fleet.update(frame.iloc[28], pd.DataFrame(X[::-1, 28, ::-1], ["b", "a"], ["v", "u"]))
    named_fleet.update(
        dict(frame.iloc[29]), {id: dict(t.iloc[29, ::-1]) for id, t in tables.items()}
    )
    future_inputs = {id: table[["v", "u"]] for id, table in tables.items()}
    assert_array_equal(named_fleet.forecast(30, future_inputs), positional_fleet.forecast(30, X))
    assert named_fleet["a"].input_names == ("u", "v")
    assert list(named_fleet.run({"b": y[1]}, {"b": X[1]})) == ["b"]
    assert (named_fleet["a"].steps, named_fleet["b"].steps) == (30, 60)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda f: f.update([1, np.inf]), r"series\['b'\]: the value is inf"),
        (lambda f: f.update([1, "x"]), r"values\[1\] must be a number"),
        (lambda f: f.update([1]), "1 entries for 2 series"),
        (lambda f: f.update(1.0), "one-dimensional"),
        (lambda f: f.update({"c": 1}), "unknown series 'c'"),
        (lambda f: f.update(pd.Series([1, 2], ["a", "a"])), "two entries"),
        (lambda f: f.update([1, 2], [[1], [2]]), r"series\['a'\]: X has 1 inputs"),
        (lambda f: f.update([1, 2], [[1]]), "1 rows for 2 series"),
        (lambda f: f.run([[1, 2], [3, np.inf]]), r"series\['b'\]: y\[1\]"),
        (lambda f: f.run([[1, 2]]), "1 entries for 2 series"),
        (lambda f: f.forecast(0), "horizon"),
        (lambda f: f.forecast(10**12), "horizon"),
        (lambda f: f.forecast(3, level=90), "level"),
        (lambda f: f.add("a"), "two series have the id 'a'"),
        (lambda f: f.add(1.5), "an id must be"),
        (lambda f: f.add("c", ctrs.Forecaster()), "same class"),
        (lambda f: f.remove("c"), "no series 'c'"),
        (lambda f: ctrs.Fleet(ctrs.RLS, 2), "model must be"),
        (lambda f: ctrs.Fleet(ctrs.RLS(), "ab"), "series must be"),
        (lambda f: ctrs.Fleet(ctrs.RLS(), -1), "series must be"),
        (lambda f: ctrs.Fleet(ctrs.RLS(), 2, n_jobs=0), "n_jobs"),
    ],
)
def test_invalid_input_is_reported_and_leaves_fleet_unchanged(call, message):
    fleet = ctrs.Fleet(ctrs.RLS(), ["a", "b"])
    fleet.update([1, 2])
    before = serialize_state(fleet)
    with pytest.raises((KeyError, TypeError, ValueError), match=message):
        call(fleet)
    assert serialize_state(fleet) == before


def test_empty_fleet_returns_empty_arrays():
    fleet = storage.from_bytes(storage.to_bytes(ctrs.Fleet(ctrs.Detector(), 0)))
    assert fleet.update([]).alert.shape == fleet.predict().shape == (0,)
    assert fleet.forecast(4).mean.shape == (0, 4)


@parametrize_models
def test_saved_fleet_resumes_bit_identically(model, rng, tmp_path):
    y, fleet = rng.normal(size=(3, 200)), ctrs.Fleet(model, np.array(["a", "b", "c"]))
    fleet.run(y[:, :100])
    ctrs.save(fleet, tmp_path / "fleet.ctrs")
    loaded = ctrs.load(tmp_path / "fleet.ctrs")
    assert_array_equal(loaded.run(y[:, 100:]), fleet.run(y[:, 100:]))
    for instance in (fleet, loaded):
        instance.add(7)
    assert storage.to_bytes(loaded) == storage.to_bytes(fleet)


def test_version_2_file_loads():
    fleet = ctrs.load(Path(__file__).with_name("fixtures") / "Fleet-2.ctrs")
    fleet.add("new")
    assert {id: fleet[id].steps for id in fleet} == {"fan": 30, ("pump", 1): 20, "new": 0}
    assert fleet.predict()[:2] == pytest.approx([30, 7], abs=0.01)


def test_copy_is_independent():
    fleet = ctrs.Fleet(ctrs.RLS(), 1)
    copy.copy(fleet).update([1.0])
    assert fleet[0].steps == 0


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs an interval timer")
@pytest.mark.parametrize("n_jobs", [1, 2])
def test_keyboard_interrupt_stops_run_and_leaves_fleet_unchanged(generate_ar1, n_jobs):
    # The calling thread finishes the short series first, and must keep polling for signals.
    fleet, series = (
        ctrs.Fleet(ctrs.Forecaster(), 2, n_jobs=n_jobs),
        [generate_ar1(9000), generate_ar1(5_000_000)],
    )
    previous_handler = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        with pytest.raises(KeyboardInterrupt):
            fleet.run(series)
    finally:
        signal.signal(signal.SIGALRM, previous_handler)
    assert [fleet[index].steps for index in fleet] == [0, 0]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork")
def test_a_forked_child_can_use_threads_after_its_parent_has(rng):
    fleet, y = ctrs.Fleet(ctrs.RLS(), 200, n_jobs=2), rng.normal(size=(200, 500))
    fleet.run(y)
    if not (child_pid := os.fork()):
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(30)
        try:
            fleet.run(y)
        finally:
            os._exit(fleet[0].steps != 1000)
    assert os.waitpid(child_pid, 0)[1] == 0
