"""Studies whose goal is a `Contour`."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats

import ctrs

BOUNDS = [(-5, 5)] * 2
MODEL = ctrs.Cokriging("linear", "matern52")


def compute_four_branch_margin(x):
    total, difference = (x[0] + x[1]) / 2**0.5, x[0] - x[1]
    return min(3 + 0.1 * difference**2 - abs(total), 6 / 2**0.5 - abs(difference))


def test_four_branch_failure_probability():
    # Along the diagonal, the failure probability is a closed-form tail; integrate across it.
    offsets = np.linspace(-3, 3, 2001)
    tails = 2 * stats.norm.sf(3 + 0.2 * offsets**2) * stats.norm.pdf(offsets)
    expected = 2 * stats.norm.sf(3) + np.trapezoid(tails, offsets)
    errors = []
    for seed in range(3):
        study = ctrs.Study(BOUNDS, [1], 40, MODEL, ctrs.Contour(0), seed=seed)
        model = study.run(compute_four_branch_margin).model_
        result = ctrs.propagate(model, [stats.norm()] * 2, (0, None))
        lower, upper = result.failure_probability_interval
        assert lower < expected < upper
        errors.append(abs(result.failure_probability / expected - 1))
    assert np.median(errors) < 0.1


def test_contour_in_a_corner_is_found():
    study = ctrs.Study([(0, 1)] * 2, [1], 16, MODEL, ctrs.Contour(0.04))
    study.run(lambda x: (1 - x[0]) ** 2 + (1 - x[1]) ** 2 - 0.001)
    angles = np.linspace(0, np.pi / 2, 9)
    contour = 1 - 0.041**0.5 * np.column_stack([np.cos(angles), np.sin(angles)])
    assert study.model_.predict(contour) == pytest.approx(0.04, abs=0.004)


def test_error_code_does_not_attract_trials():
    study = ctrs.Study(BOUNDS, [1], 12, MODEL, ctrs.Contour(2))
    study.add([-3, -3], -9999)
    history = study.run(lambda x: x[0] + x[1]).history_
    assert history.y.iloc[-4:].tolist() == pytest.approx([2] * 4, abs=0.2)


def test_two_levels_locate_the_crossing_of_a_positive_output():
    simulators = [lambda x: np.exp(4 * x[0]) * 1.3 + 2, lambda x: np.exp(4 * x[0])]
    study = ctrs.Study([(0, 1)], [0.2, 1], 8, MODEL, {"stress": ctrs.Contour(30)}).run(simulators)
    crossing, history = np.log(30) / 4, study.history_
    assert study.model_.predict([crossing]) == pytest.approx([30], rel=0.01)
    assert set(history.level) == {0, 1}
    assert (history.x0[history.level == 1] - crossing).abs().min() < 0.01
    ax = ctrs.plot.study_progress(study, Figure().subplots())
    assert [line.get_ydata()[0] for line in ax.lines] == [30]


def test_several_contours_in_a_constrained_mixed_space():
    def simulate(params):
        return {"stress": params["a"] + params["n"], "sag": params["a"] * (params["kind"] == "p")}

    space = ctrs.Space(
        {"a": (0.0, 4.0), "n": range(4), "kind": ["p", "q"]},
        [ctrs.LinearConstraint({"a": 1, "n": 1}, upper=5)],
    )
    goal = {"stress": ctrs.Contour(3), "sag": ctrs.Contour(1e9)}
    history = ctrs.Study(space, [1], 12, MODEL, goal).run(simulate).history_
    assert history.status.tolist() == ["done"] * 12
    assert history.stress.max() <= 5 + 1e-9


def test_saved_and_resumed_studies_continue_identically(tmp_path):
    def create_study(budget):
        return ctrs.Study(BOUNDS, [1], budget, MODEL, ctrs.Contour(0), tmp_path / "journal.db")

    with create_study(18) as study:
        for _ in range(8):
            trial = study.ask()
            study.tell(trial, compute_four_branch_margin(trial.x))
        ctrs.save(study, tmp_path / "study.ctrs")
    loaded = ctrs.load(tmp_path / "study.ctrs")
    assert loaded.goal == ctrs.Contour(0)
    with create_study(18) as resumed:
        batch = np.array([resumed.ask().x for _ in range(3)])
    np.testing.assert_array_equal(batch, [loaded.ask().x for _ in range(3)])
    assert np.linalg.norm(batch - np.roll(batch, 1, axis=0), axis=1).min() > 0.1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"goal": {"a": ctrs.Contour(0), "b": "minimize"}}, "only with other Contours"),
        ({"goal": {"a": ctrs.Contour(0)}, "constraints": {"b": (0, 1)}}, "no constraints"),
        ({"goal": ctrs.Contour(0), "model": ctrs.WaveletRegressor()}, "needs a kriging model"),
        ({"goal": 250.0}, "a ctrs.Contour"),
    ],
)
def test_invalid_goals_raise(options, message):
    with pytest.raises(ValueError, match=message):
        ctrs.Study(BOUNDS, [1], 10, **options)


@pytest.mark.parametrize("threshold", [np.nan, np.inf, "250", None])
def test_invalid_threshold_raises(threshold):
    with pytest.raises((TypeError, ValueError), match="threshold"):
        ctrs.Contour(threshold)
