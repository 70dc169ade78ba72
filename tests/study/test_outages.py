"""Outages stop `run`, failing regions do not, and `retry_failed` repeats failed trials."""

import itertools
import math

import joblib
import numpy as np
import pytest
from study.helpers import SIMULATORS, assert_same_trials, create_study

pytestmark = pytest.mark.filterwarnings("ignore:.*of the trials failed:RuntimeWarning")


def create_expiring_simulators(success_count, failing_levels=(0, 1)):
    """Return simulators that raise after `success_count` calls, and the list of failed calls."""
    call_indices, failed_calls = itertools.count(), []

    def create_simulator(level):
        def simulate_trial(x):
            if level in failing_levels and next(call_indices) >= success_count:
                failed_calls.append(x)
                raise RuntimeError(f"no licence for request {len(failed_calls)}")
            return SIMULATORS[level](x)

        return simulate_trial

    return [create_simulator(0), create_simulator(1)], failed_calls


@pytest.mark.parametrize("n_jobs", [1, 3, 4])
@pytest.mark.parametrize("failing_levels", [(0, 1), (0,), (1,)])
def test_outage_stops_run_within_eight_failures(n_jobs, failing_levels):
    study = create_study(costs=[1, 2], budget=200)
    simulators, failed_calls = create_expiring_simulators(5, failing_levels)
    with (
        joblib.parallel_config(backend="threading"),
        pytest.raises(RuntimeError, match=r"where it had succeeded.*retry_failed.*no licence"),
    ):
        study.run(simulators, n_jobs)
    assert len(failed_calls) <= 8
    assert study.pending_ == []
    assert study.history_.cost[study.history_.status == "retracted"].tolist() == [0]


@pytest.mark.parametrize(
    ("n_jobs", "asynchronous"), [(1, False), (3, False), (5, True), (12, False)]
)
@pytest.mark.parametrize("failing_levels", [(0, 1), (1,)])
def test_simulator_that_never_succeeds_stops_run(n_jobs, asynchronous, failing_levels):
    simulators, failed_calls = create_expiring_simulators(0, failing_levels)
    with (
        joblib.parallel_config(backend="threading"),
        pytest.raises(RuntimeError, match=r"retry_failed.*no licence"),
    ):
        create_study(costs=[1, 2], budget=200).run(simulators, n_jobs, asynchronous=asynchronous)
    assert len(failed_calls) == max(n_jobs, 8)


@pytest.mark.parametrize("imported_y", [[], [1.0]])
def test_run_with_no_success_raises_under_small_budget(imported_y):
    study = create_study(costs=[1], budget=3, runs=[(imported_y, imported_y)])
    with pytest.raises(RuntimeError, match=r"3 of the trials failed, and none.*result is nan"):
        study.run(lambda x: math.nan)
    assert study.retry_failed().run(SIMULATORS[1]).spent_ == 3


def test_run_with_no_high_fidelity_success_raises_under_small_budget():
    simulators, _ = create_expiring_simulators(0, failing_levels=(1,))
    with pytest.raises(RuntimeError, match=r"highest-fidelity level has no success.*no licence"):
        create_study(budget=12).run(simulators)


@pytest.mark.parametrize("dimension_count", [1, 2, 4])
def test_eight_failures_leave_few_regions_of_a_fifth_of_the_space_unvisited(dimension_count):
    study = create_study(bounds=[(0, 1)] * dimension_count, costs=[1])
    with pytest.raises(RuntimeError, match="8 of the trials failed"):
        study.run(lambda x: math.nan)
    X, rng = study.history_.filter(regex="^x").to_numpy(), np.random.default_rng(0)
    for axis_count in (1, dimension_count):  # A slab, then a box.
        width = 0.2 ** (1 / axis_count)
        centres = rng.uniform(width / 2, 1 - width / 2, (500, 1, axis_count))
        is_visited = (abs(X[:, :axis_count] - centres) < width / 2).all(axis=2).any(axis=1)
        assert is_visited.mean() > 0.9  # Random points give 0.83.


@pytest.mark.parametrize(
    ("result", "expected_cause"),
    [
        (np.float64("nan"), "the result is nan"),
        (-math.inf, "the result is -inf"),
        ({"mass": 1.0, "stress": math.inf, "lift": math.nan}, "output 'stress' is inf"),
        ({"mass": 1e200, "stress": math.nan}, "output 'mass' is 1e+200, output 'stress' is nan"),
    ],
)
def test_error_column_names_non_finite_result(result, expected_cause):
    goal = {"mass": "minimize", "stress": "minimize"}
    study = create_study(costs=[1], budget=2, model=None, goal=goal)
    study.add([0.5], result)
    study.tell(study.ask(), result)
    with pytest.raises(RuntimeError, match="expected a finite number"):
        study.run(lambda x: result)
    assert [error.partition(";")[0] for error in study.history_.error] == [expected_cause] * 3


def test_outage_is_detected_on_resuming_and_after_import(tmp_path):
    create_study(tmp_path / "study.db", budget=10).run(SIMULATORS)
    for study in (
        create_study(tmp_path / "study.db", budget=200),
        create_study(budget=200, runs=[([], []), ([0.5, 7.0], [1.0, 2.0])]),
    ):
        simulators, failed_calls = create_expiring_simulators(0)
        with pytest.raises(RuntimeError, match="where it had succeeded"):
            study.run(simulators)
        assert len(failed_calls) == 8


@pytest.mark.parametrize("n_jobs", [1, 4])
@pytest.mark.parametrize("failing_fraction", [0.3, 0.7])
def test_failing_region_does_not_stop_run(n_jobs, failing_fraction):
    study = create_study(bounds=[(0, 1)] * 2, costs=[1], budget=20)
    with joblib.parallel_config(backend="threading"):
        study.run(lambda x: math.sqrt(x[0] - failing_fraction), n_jobs)
    assert study.spent_ == 20


def test_first_success_is_found_when_every_edge_fails():
    study = create_study(bounds=[(-1, 1)] * 6, costs=[1], budget=14)
    assert study.run(lambda x: math.sqrt(0.7 - abs(x - 0.1).max())).best_ is not None


@pytest.mark.parametrize("budget", [8, 12])
def test_successful_control_trial_is_charged_within_budget(budget):
    call_indices = itertools.count()
    study = create_study(costs=[1], budget=budget)
    history = study.run(lambda x: math.nan if 1 <= next(call_indices) <= 7 else 1.0).history_
    assert study.spent_ == len(history) == budget
    assert list(history.index[history.duplicated("x0")]) == ([8] if budget > 8 else [])


@pytest.mark.parametrize("costs", [[1], [1, 4]])
def test_retry_after_typo_leaves_no_failures_and_uses_every_level(tmp_path, costs):
    path, simulators = tmp_path / "study.db", SIMULATORS[-len(costs) :]
    with (
        create_study(path, costs=costs, budget=60) as study,
        pytest.raises(RuntimeError, match=r"8 of the trials failed.*AttributeError"),
    ):
        study.run([lambda x: x.typo] * len(costs))
    failed_points = list(study.history_.x0)
    study = create_study(path, costs=costs, budget=60).retry_failed()
    assert (study.spent_, len(study.pending_)) == (0, 8)
    history = study.run(simulators).history_
    assert (set(history.status), set(history.error), study.spent_) == ({"done"}, {""}, 60)
    assert list(history.x0[:8]) == failed_points
    assert set(history.level[8:]) == set(range(len(costs)))


def test_retried_trial_gives_same_history_as_first_success():
    study = create_study()
    study.tell(study.ask(), math.nan)
    study.retry_failed().run(SIMULATORS)
    assert_same_trials(study.history_, create_study().run(SIMULATORS).history_)


def test_retry_failed_validates_selection_and_budget():
    study = create_study(costs=[1], budget=2, runs=[([0.5], [math.nan])])
    for y, cost in [(math.nan, 0), (math.nan, 1), (1.0, 1)]:
        study.tell(study.ask(), y, cost=cost)
    for trials, message in [([2, 3], "trial 3 is not"), ([0], "trial 0 is"), (None, "budget of 3")]:
        with pytest.raises(ValueError, match=message):
            study.retry_failed(trials)
        assert (study.pending_, study.spent_) == ([], 2)
    assert [trial.id for trial in study.retry_failed([2]).pending_] == [2]


def test_trials_excluded_by_new_predicate_are_not_resumed_or_retried(tmp_path):
    arguments = {"costs": [1], "budget": 10, "path": tmp_path / "study.db"}
    with create_study(**arguments) as study:
        trials = [study.ask() for _ in range(3)]
        for trial in trials[:2]:
            study.tell(trial, math.nan)
    excluded_values = {trials[0].x[0], trials[2].x[0]}
    with create_study(**arguments, is_feasible=lambda x: x[0] not in excluded_values) as study:
        with pytest.raises(ValueError, match="trial 0 violates"):
            study.retry_failed([0])
        study.retry_failed()
        assert [study.ask().id, study.ask().id] == [1, 3]
        study.tell(2, 1.0)
        assert list(study.history_.status) == ["failed", "pending", "done", "pending"]
