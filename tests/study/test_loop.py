"""Model-independent behaviour of ask, tell and run."""

import math
import sys
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from study.helpers import (
    SIMULATORS,
    assert_same_trials,
    create_study,
    run_to_completion,
    simulate_high_fidelity,
    simulate_low_fidelity,
)

import ctrs


@given(
    tenths=st.lists(st.integers(1, 30), min_size=1, max_size=3).map(sorted),
    budget=st.integers(0, 60),
    goal=st.sampled_from(["explore", "minimize"]),
    actions=st.lists(st.sampled_from(["ask", "ask", "tell", "fail"]), max_size=20),
)
def test_budget_is_never_exceeded_for_any_call_order(tenths, budget, goal, actions):
    study = create_study(costs=[cost / 10 for cost in tenths], budget=budget / 10, goal=goal)
    asked, told = [], []
    for action in actions:
        if action == "ask":
            trial = study.ask()
            assert (trial is None) == (sum(asked) + tenths[0] > budget)
            asked += [tenths[trial.level]] if trial else []
        elif study.pending_:
            trial = study.pending_[-1]
            study.tell(trial, math.nan if action == "fail" else 1.0)
            told.append(tenths[trial.level])
        assert sum(asked) <= budget
        assert study.spent_ == float(Fraction(sum(told), 10))


def test_run_matches_ask_and_tell_loop():
    assert_same_trials(
        create_study().run(SIMULATORS).history_, run_to_completion(create_study()).history_
    )


def test_first_trial_is_determined_by_seed():
    assert create_study(seed=1).ask() == create_study(seed=1).ask() != create_study(seed=2).ask()


def test_best_is_observed_high_fidelity_trial():
    study = create_study(runs=[([0.1], [-99.0]), ([], [])])
    assert study.best_ is None
    assert not hasattr(study, "model_")
    history = run_to_completion(study).history_
    assert (
        study.best_.y
        == simulate_high_fidelity(study.best_.x)
        == history.y[history.level == 1].min()
    )


def test_imported_trials_are_uncharged_and_matched_by_name():
    X = pd.DataFrame({"b": [10.0, 20.0], "y": [0.1, 7.0]})
    study = create_study(
        bounds={"y": (0, 1), "b": (10, 30)}, runs=[(X, pd.Series([1, None])), ([], [])]
    )
    history = study.history_
    assert list(history)[:8] == ["level", "x_y", "b", "y", "status", "cost", "spent", "error"]
    assert history[["x_y", "b"]].values.tolist() == [[0.1, 10], [7, 20]]
    assert (list(history.status), study.spent_) == (["done", "failed"], 0)
    assert run_to_completion(study).spent_ == 30


def test_history_has_start_times_and_durations(monkeypatch):
    clock = [1_800_000_000.0]
    monkeypatch.setattr("time.time", lambda: clock[0])

    def advance_clock(x):
        clock[0] += 2.5
        return 1.0

    study = create_study(bounds={"duration": (0, 1)}, costs=[1], budget=2, runs=[([0.5], [1.0])])
    study.tell(study.ask(), advance_clock(None))
    history = study.run(advance_clock).history_
    start = pd.Timestamp("2027-01-15 08:00", tz="UTC")
    assert list(history.start_time) == [pd.NaT, start, start + pd.Timedelta(seconds=2.5)]
    np.testing.assert_array_equal(history.trial_duration, [np.nan, 2.5, 2.5])
    assert history.duration[0] == 0.5


def test_invalid_tell_leaves_state_unchanged():
    study = create_study()
    trial = study.ask()
    for trial_argument, y, error, message in [
        (trial, "1.0", TypeError, "y must be one real number"),
        (trial, None, TypeError, "y must be one real number"),
        (trial, [1.0, 2.0], TypeError, r"shape \(2,\)"),
        (trial.x, 1.0, TypeError, "trial must be"),
        (5, 1.0, ValueError, "does not exist"),
        (create_study(seed=9).ask(), 1.0, ValueError, "different x or level"),
    ]:
        with pytest.raises(error, match=message):
            study.tell(trial_argument, y)
    assert (study.pending_, study.spent_) == ([trial], 0)
    study.tell(trial.id, np.array([2]))
    study.tell(trial, 2.0)
    with pytest.raises(ValueError, match="already has the result"):
        study.tell(trial, 3.0)
    assert (list(study.history_.y), study.spent_) == ([2.0], 1)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"bounds": (0, 1)}, ValueError, r"one \(low, high\) pair per input"),
        ({"bounds": [(1, 1)]}, ValueError, r"bounds\[0\] must have low < high"),
        ({"bounds": [(0, np.inf)]}, ValueError, "bounds has infinity"),
        ({"bounds": [(0, 1)] * 101}, ValueError, "the limit is 100"),
        ({"costs": [4, 1]}, ValueError, "non-decreasing"),
        ({"costs": [0, 1]}, ValueError, "positive"),
        ({"costs": range(1, 12)}, ValueError, "1 to 10 levels"),
        ({"budget": math.nan}, ValueError, "budget"),
        ({"budget": "30"}, TypeError, "budget"),
        ({"goal": "maximise"}, ValueError, "goal"),
        ({"goal": dict.fromkeys("abcd", "minimize")}, ValueError, "1 to 3 objectives"),
        ({"constraints": {"a": (0, 1)}}, ValueError, "goal must name its output"),
        ({"goal": {"a": "minimize"}, "constraints": {"b": 250}}, TypeError, r"\(low, high\)"),
        ({"goal": {"a": "minimize"}, "constraints": {"b": (2, 1)}}, ValueError, "low < high"),
        ({"goal": {"a": "explore"}, "constraints": {"b": (0, 1)}}, ValueError, "no constraints"),
        ({"goal": {"a": "minimize"}, "constraints": {"b": (0, 1)}}, ValueError, "Cokriging"),
        ({"bounds": {"n": range(2, 4)}}, ValueError, "ctrs.Space"),
        ({"bounds": {"alloy": ["steel", "brass"]}}, ValueError, "ctrs.Space"),
        ({"bounds": [ctrs.Log(1, 2)]}, ValueError, "ctrs.Space"),
        ({"seed": 0.5}, TypeError, "seed"),
        ({"model": ctrs.Cokriging}, TypeError, "model must be a surrogate"),
        ({"model": ctrs.Cokriging(link="liner")}, ValueError, "link"),
        ({"model": ctrs.MultiFidelityWavelet(basis="bel")}, ValueError, "basis"),
        ({"model": ctrs.Kriging()}, ValueError, "Cokriging"),
        ({"model": ctrs.WaveletRegressor()}, ValueError, "MultiFidelityWavelet"),
        ({"model": ctrs.MultiFidelityWavelet(), "bounds": [(0, 1)] * 4}, ValueError, "at most 3"),
        ({"runs": [([0.5], [1])]}, ValueError, "one per cost"),
        ({"runs": [([0.5], [1, 2]), ([], [])]}, ValueError, "1 rows, but y has 2"),
        ({"runs": [(np.zeros(10**6), np.zeros(10**6)), ([], [])]}, ValueError, "at most 100,000"),
    ],
)
def test_invalid_arguments_are_rejected_before_creating_journal(tmp_path, change, error, message):
    with pytest.raises(error, match=message):
        create_study(tmp_path / "study.db", **change)
    assert not list(tmp_path.iterdir())


def test_run_rejects_invalid_arguments_before_first_trial():
    study = create_study()
    with pytest.raises(ValueError, match="one function per cost"):
        study.run(simulate_high_fidelity)
    with pytest.raises(TypeError, match="list of functions"):
        study.run([simulate_low_fidelity, 3])
    with pytest.raises(TypeError, match="n_jobs"):
        study.run(SIMULATORS, n_jobs=1.5)
    with pytest.raises(ValueError, match="finite"):
        create_study(budget=math.inf).run(SIMULATORS)
    assert study.history_.empty


def test_simulator_may_mutate_its_argument():
    def mutate_argument(x):
        y, x[:] = simulate_high_fidelity(x), 0
        return y

    assert_same_trials(
        create_study().run([simulate_low_fidelity, mutate_argument]).history_,
        create_study().run(SIMULATORS).history_,
    )


def test_interrupted_trial_is_uncharged_and_resumed():
    def raise_interrupt(x):
        raise KeyboardInterrupt

    study = create_study()
    with pytest.raises(KeyboardInterrupt):
        study.run([simulate_low_fidelity, raise_interrupt])
    assert [trial.level for trial in study.pending_] == [1]
    assert_same_trials(study.run(SIMULATORS).history_, create_study().run(SIMULATORS).history_)


def test_run_stops_when_high_fidelity_always_fails():
    study = create_study(costs=[1], budget=1000)
    with pytest.raises(RuntimeError, match=r"none succeeded.*ZeroDivisionError"):
        study.run(lambda x: 1 / 0)
    assert study.spent_ == 8
    assert study.history_.error[0] == "ZeroDivisionError: division by zero"


def test_system_exit_in_simulator_fails_trial():
    with pytest.warns(RuntimeWarning, match="SystemExit: 0") as caught:
        study = create_study(costs=[1], budget=6).run(lambda x: sys.exit(0) if x[0] > 0.5 else 1.0)
    assert caught[0].filename == __file__
    history = study.history_
    assert list(history.status == "failed") == list(history.x0 > 0.5)


@pytest.mark.parametrize("result", [None, "1.0", [1.0, 2.0], {"drag": 1.0}])
def test_invalid_result_type_raises_on_first_trial(result):
    study = create_study(costs=[1], budget=24)
    with pytest.raises((TypeError, ValueError), match="simulator of level 0, y must be one real"):
        study.run(lambda x: result)
    assert (study.spent_, len(study.pending_)) == (0, 1)


def test_invalid_result_type_fails_trial_after_success():
    results = iter([1.0, None, 2.0])
    with pytest.warns(RuntimeWarning, match="got None"):
        study = create_study(costs=[1], budget=3).run(lambda x: next(results))
    assert list(study.history_.status) == ["done", "failed", "done"]


def test_budget_above_model_capacity_is_rejected():
    study = create_study(costs=[1], budget=20_000, model=None)
    with pytest.raises(ValueError, match="20,000 high-fidelity trials"):
        study.run(simulate_high_fidelity)
    assert study.history_.empty


def test_best_lies_within_the_bounds():
    study = create_study(goal="maximize", runs=[([], []), ([0.5, 0.7, 1.5], [1.0, 2.0, 9.0])])
    assert (study.best_.y, study.best_.params) == (2, {"x0": 0.7})


def test_threads_share_one_study():
    study = create_study(budget=80)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(run_to_completion, [study] * 4))
    assert study.spent_ == 80
    assert not study.history_.duplicated(["level", "x0"]).any()


def test_progress_bar_writes_to_stderr(capsys):
    create_study().run(SIMULATORS)
    assert capsys.readouterr() == ("", "")
    create_study().run(SIMULATORS, progress=True)
    assert "30/30 spent" in capsys.readouterr().err


def test_progress_plot_shows_results_failures_and_best():
    study = create_study(goal="minimize")
    assert not ctrs.plot.study_progress(study, Figure().subplots()).has_data()
    study.tell(study.ask(), math.nan)
    history = run_to_completion(study).history_.dropna()
    ax = ctrs.plot.study_progress(study, Figure().subplots())
    for level, points in enumerate(ax.collections):
        np.testing.assert_array_equal(
            points.get_offsets(), history[history.level == level][["spent", "y"]]
        )
    best, failed = ax.lines
    assert tuple(best.get_xydata()[-1]) == (30, study.best_.y)
    assert list(failed.get_xdata()) == [1]
