"""Modifying an open study: added and retracted trials, wider bounds and actual costs."""

import math

import pytest
from pandas.testing import assert_frame_equal
from study.helpers import SIMULATORS, create_study, run_to_completion

import ctrs


@pytest.fixture
def path(tmp_path):
    return tmp_path / "study.db"


def test_retracted_result_stays_in_history_but_is_not_fitted(path):
    study = create_study(path, costs=[1], goal="maximize")
    valid_trial, invalid_trial = study.ask(), study.ask()
    study.tell(valid_trial, 1.0)
    study.tell(invalid_trial, 1e6)
    assert len(study.model_[0].y) == 2
    study.retract(invalid_trial.id)
    with pytest.raises(ValueError, match="retracted"):
        study.tell(invalid_trial, 2.0)
    assert study.add(invalid_trial.params, 2.0) == 2
    for instance in (study, create_study(path, costs=[1], goal="maximize")):
        assert instance.history_[["y", "status"]].values.tolist()[1] == [1e6, "retracted"]
        assert (instance.best_.id, instance.spent_, list(instance.model_[0].y)) == (2, 2, [1, 2])


def test_retracting_pending_trial_releases_reserved_cost():
    study = create_study(costs=[1], budget=1)
    trial = study.ask()
    assert study.ask() is None
    study.retract(trial)
    assert (study.pending_, study.ask().id) == ([], 1)


def test_changed_imported_result_conflicts_until_retracted(path):
    def reopen_study(y):
        return create_study(path, runs=[([], []), ([0.2, 0.4], [1.0, y])])

    reopen_study(1e6)
    with pytest.raises(ValueError, match=r"conflicts with trial 1 .*1000000.*retract\(1\)"):
        reopen_study(2.0)
    create_study(path).retract(1)
    for y in (1e6, 2.0, 2.0):
        study = reopen_study(y)
    assert list(study.history_.status) == ["done", "retracted", "done"]


def test_invalid_add_leaves_history_unchanged():
    study = create_study(bounds=ctrs.Space({"n": range(5), "kind": ["a", "b"]}))
    for params, arguments, error, message in [
        ({"n": 1}, (1.0,), ValueError, "missing 'kind'"),
        ({"n": 1, "kind": "c"}, (1.0,), ValueError, "'kind' must be one of 'a', 'b'"),
        ({"n": 1.5, "kind": "a"}, (1.0,), ValueError, "must be an integer"),
        ([1, "a"], ("1",), TypeError, "one real number"),
        ([1, "a"], (1.0, 2), ValueError, "level"),
    ]:
        with pytest.raises(error, match=message):
            study.add(params, *arguments)
    assert study.history_.empty


def test_bounds_can_be_widened_in_open_and_resumed_study(path):
    study = run_to_completion(create_study(path, budget=10))
    with pytest.raises(ValueError, match="wider"):
        study.bounds = [(0, 0.5)]
    study.bounds, study.budget = [(-1, 2)], 20
    history = study.run(SIMULATORS).history_
    assert history.x0.min() < -0.5 < 1.5 < history.x0.max()
    assert_frame_equal(create_study(path, bounds=[(-1, 3)]).history_, history)
    assert 0 <= create_study(path).best_.x[0] <= 1


def test_an_option_can_be_added_while_a_trial_is_pending(path):
    narrow, wide = (ctrs.Space({"alloy": options}) for options in (["b", "c"], ["a", "b", "c"]))
    study = create_study(path, bounds=narrow, costs=[1])
    trial = study.ask()
    study.bounds = wide
    study.tell(trial, 1.0)
    assert sorted(study.run(lambda p: ord(p["alloy"]) - 98.0).history_.alloy) == ["a", "b", "c"]
    assert study.best_.params == {"alloy": "a"}
    resumed = create_study(path, bounds=narrow, costs=[1])
    assert (resumed.best_.params["alloy"], resumed.ask(), resumed.spent_) in [
        ("b", None, 3),
        ("c", None, 3),
    ]


def test_actual_costs_are_charged_and_update_expected_cost(path):
    study = create_study(path, costs=[1], budget=10)
    trial = study.ask()
    with pytest.raises(ValueError, match="cost must be non-negative"):
        study.tell(trial, 1.0, cost=math.nan)
    study.tell(trial, 1.0, cost=2)
    study.tell(trial, 1.0, cost=5)
    study.add([0.5], 1.0, cost=0.5)
    assert list(create_study(path, costs=[1]).history_.spent) == [5, 5.5]
    # The expected cost per trial is (1 + 5) / 2, so the remaining budget allows one.
    assert len(list(iter(study.ask, None))) == 1


def test_low_actual_costs_do_not_cause_budget_overrun():
    study = create_study(costs=[10], budget=50)
    for _ in range(4):
        study.tell(study.ask(), 1.0, cost=1)
    assert study.run(lambda x: 1.0).spent_ == 44


def test_goal_with_output_missing_from_journal_is_rejected(path):
    create_study(path, goal={"mass": "minimize"}).add([0.5], {"mass": 1.0, "sag": 2.0})
    assert create_study(path, goal={"sag": "minimize"}).best_.y == 2
    with pytest.raises(ValueError, match=r"no output 'weight'.*'mass', 'sag'"):
        create_study(path, goal={"weight": "minimize"})
