import copy

import joblib
import numpy as np
import pandas as pd
import pytest
from cluster import cluster, create_worker_killer  # noqa: F401
from numpy.testing import assert_array_equal

import ctrs
from ctrs.streams import many

MODELS = [ctrs.Forecaster(), ctrs.ContextTree((-9, 9), seed=3), ctrs.RLS()]
WALKS = np.random.default_rng(0).normal(size=(24, 120)).cumsum(axis=1)


def run_sequentially(model, series):
    return [copy.copy(model).run(values) for values in series]


def assert_ragged_equal(actual, expected):
    assert list(map(len, actual)) == list(map(len, expected))
    assert_array_equal(np.concatenate(actual), np.concatenate(expected))


@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
def test_ragged_series_results_are_independent_of_n_jobs(model):
    rng = np.random.default_rng(1)
    series = [rng.normal(size=length) for length in rng.integers(1, 12, 10_000)]
    series[77] = []
    expected = run_sequentially(model, series)
    for n_jobs in (1, 3):
        result = ctrs.run_many(model, series, n_jobs)
        assert_ragged_equal(result.predictions, expected)
        assert [fitted.steps for fitted in result.models] == list(map(len, series))
        del result
    assert model.steps == 0


@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
def test_resuming_matches_single_run_and_does_not_mutate_models(model):
    first = ctrs.run_many(model, WALKS[:, :50])
    second = ctrs.run_many(first.models, WALKS[:, 50:])
    assert_array_equal(
        np.hstack([first.predictions, second.predictions]), run_sequentially(model, WALKS)
    )
    assert {fitted.steps for fitted in first.models} == {50}


def test_named_series_are_matched_by_name():
    frame = pd.DataFrame(WALKS[:3].T, columns=["a", "b", "c"])
    first = ctrs.run_many(ctrs.RLS(), frame[:50])
    second = ctrs.run_many(first.models, frame[50:][["c", "a"]])
    assert list(second.predictions.index) == list(range(50, 120))
    assert_array_equal(second.predictions["a"], ctrs.RLS().run(frame["a"])[50:])
    by_dict = ctrs.run_many(first.models, {"c": frame["c"][50:]})
    assert_array_equal(by_dict.predictions["c"], second.predictions["c"])


def test_each_series_uses_its_covariates():
    X = np.random.default_rng(2).normal(size=(*WALKS.shape, 2))
    expected = [ctrs.RLS().run(y, inputs) for y, inputs in zip(WALKS, X, strict=True)]
    assert_array_equal(ctrs.run_many(ctrs.RLS(), WALKS, X=X).predictions, expected)


def test_empty_input_returns_empty_result():
    assert ctrs.run_many(ctrs.RLS(), []) == ([], [])


@pytest.mark.parametrize("n_jobs", [1, 2])
@pytest.mark.parametrize("invalid_series", [[1, np.inf], [1, "x"], [[1, 2]], None])
def test_error_identifies_invalid_series(invalid_series, n_jobs):
    with pytest.raises((ValueError, TypeError), match=r"series\[24\]: y"):
        ctrs.run_many(ctrs.RLS(), [*WALKS, invalid_series, *WALKS], n_jobs)
    with pytest.raises((ValueError, TypeError), match=r"series\['pump'\]: y"):
        ctrs.run_many(ctrs.RLS(), {"fan": [1], "pump": invalid_series}, n_jobs)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((ctrs.RLS(), WALKS[0]), "for one, call model.run"),
        ((ctrs.RLS(), 5), "series must be"),
        ((ctrs.RLS, WALKS), "model must be a stream model"),
        ((["rls"], [[1]]), r"model\[0\] must be a stream model"),
        (([ctrs.RLS()], WALKS), "1 entries for 24 series"),
        (([ctrs.RLS()], {"a": [1]}), "must be a dict"),
        (({"a": ctrs.RLS()}, {"b": [1]}), "no entry for the series 'b'"),
        ((ctrs.RLS(), pd.DataFrame([[1, 2]], columns=["a", "a"])), "same name"),
        ((ctrs.RLS(), WALKS, 0), "n_jobs"),
        ((ctrs.RLS(), WALKS, "2"), "n_jobs"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ctrs.run_many(*arguments)


@pytest.mark.parametrize(
    ("configured", "n_jobs", "thread_count"), [(1, None, 1), (1, 3, 3), (5, None, 5)]
)
def test_joblib_sets_the_default_number_of_threads(monkeypatch, configured, n_jobs, thread_count):
    requested_threads, native = [], many._run_many
    monkeypatch.setattr(
        many, "_run_many", lambda *args: requested_threads.append(args[3][1]) or native(*args)
    )
    with joblib.parallel_config(n_jobs=configured):
        ctrs.run_many(ctrs.RLS(), WALKS, n_jobs)
    ctrs.run_many(ctrs.RLS(), WALKS)
    assert requested_threads == [thread_count, joblib.cpu_count()]


def test_detectors_return_detections():
    series = WALKS.copy()
    series[:, 100] += 500
    expected = run_sequentially(ctrs.Detector(), series)
    as_array = ctrs.run_many(ctrs.Detector(), series).predictions
    as_list = ctrs.run_many(ctrs.Detector(), list(series)).predictions
    as_frame = ctrs.run_many(ctrs.Detector(), pd.DataFrame(series.T)).predictions
    assert (as_array.score[:, 100] > 0.5).all()
    for field in ("score", "alert", "kind", "expected"):
        rows = [getattr(detection, field) for detection in expected]
        assert_array_equal(getattr(as_array, field), rows)
        assert_array_equal([getattr(detection, field) for detection in as_list], rows)
        assert_array_equal(getattr(as_frame, field).T, rows)
    with pytest.raises(ValueError, match=r"series\[1\]: model must be a Detector for every"):
        ctrs.run_many([ctrs.Detector(), ctrs.RLS()], series[:2])


def test_fitted_models_store_input_names():
    X = pd.DataFrame(WALKS[:2].T, columns=["heat", "wind"])
    first = ctrs.run_many(ctrs.RLS(), WALKS[2:4], X=[X, X[["wind"]]])
    assert [model.input_names for model in first.models] == [("heat", "wind"), ("wind",)]
    second = ctrs.run_many(first.models[0], WALKS[[4, 4]], X=[X, X[["wind", "heat"]]])
    assert_array_equal(*second.predictions)


def test_error_identifies_first_invalid_series():
    series = np.zeros((400, 1000))
    series[[201, 202, 399], -1] = np.inf
    with pytest.raises(ValueError, match=r"series\[201\]: y\[999\]"):
        ctrs.run_many(ctrs.RLS(), series, 4)


def test_multiprocessing_backend_matches_sequential_results():
    with joblib.parallel_config("multiprocessing", n_jobs=2):
        result = ctrs.run_many(ctrs.RLS(), WALKS)
    assert_array_equal(result.predictions, run_sequentially(ctrs.RLS(), WALKS))


def test_dask_results_are_unchanged_after_worker_failure(cluster, tmp_path):  # noqa: F811
    kill = create_worker_killer(tmp_path / "killed", after=10)

    class WorkerKillingSeries:
        """A series that may kill the worker that reads it."""

        def __init__(self, values):
            self.values = values

        def __array__(self, dtype=None, copy=None):
            kill()
            return self.values

    series = np.tile(WALKS, 3)  # Large enough that Dask would scatter it as a task argument.
    first = ctrs.run_many(
        ctrs.Forecaster(), [WorkerKillingSeries(values) for values in series[:, :300]]
    )
    assert (tmp_path / "killed").exists()
    second = ctrs.run_many(first.models, series[:, 300:])
    predictions = np.hstack([first.predictions, second.predictions])
    assert_array_equal(predictions, run_sequentially(ctrs.Forecaster(), series))
    with pytest.raises(ValueError, match=r"series\[1\]"):
        ctrs.run_many(ctrs.RLS(), [[1], [np.inf]])
