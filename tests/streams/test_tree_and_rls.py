"""`ContextTree` and `RLS` through Python. tests/context_tree.rs has the Rust reference tests."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ctrs
from ctrs.experiments import duffing


def test_tree_matches_paper_formulas_in_signal_units(rng):
    _, noisy = duffing.signal(3000, rng)
    level_predictions, weights = duffing.predict_tree_levels(noisy, noisy)
    tree = ctrs.ContextTree((-1.85, 1.85), learning_rate=1.0, combine="mean")
    assert_allclose(tree.run(noisy[:-1]), (level_predictions * weights).sum(axis=0)[:-1], atol=1e-8)
    assert_allclose(tree.path_weights(), weights[:, -1], atol=1e-8)


def test_partition_recovers_both_segments_of_tent_map(rng):
    y = [105.0]
    for noise in rng.uniform(-0.4, 0.4, 5000):
        y.append(109 - 1.7 * abs(y[-1] - 100) + noise)
    tree = ctrs.ContextTree((90, 110))
    tree.run(y)
    lower, upper = tree.partition()
    assert (lower.lower, lower.upper, upper.upper) == ((90,), (100,), (110,))
    assert_allclose([*lower.coefficients, *upper.coefficients], [1.7, -1.7], atol=0.02)
    assert upper.intercept + 100 * upper.coefficients[0] == pytest.approx(109, abs=0.05)


def test_deep_tree_allocates_nodes_lazily_within_memory_budget(rng):
    tree = ctrs.ContextTree((0, 1), depth=32)
    tree.run(np.full(1000, 0.5))
    assert tree.n_nodes == 33
    limited_tree = ctrs.ContextTree((0, 1), depth=32, memory=50_000)
    assert np.isfinite(limited_tree.run(rng.random(5000))).all()
    assert 400 < limited_tree.n_nodes < 50_000 / 64


@pytest.mark.parametrize("forgetting", [1.0, 0.99])
def test_rls_equals_weighted_least_squares(generate_ar1, rng, forgetting):
    x = 50 + rng.normal(size=3000)
    y, model = 1000 + 10 * generate_ar1(3000) + 3 * x, ctrs.RLS(3, forgetting)
    model.run(y, x)
    design = np.c_[np.ones(2997), y[2:-1], y[1:-2], y[:-3], x[3:]]
    root_weights = np.sqrt(forgetting) ** np.arange(2997)[::-1]
    solution = np.linalg.lstsq(design * root_weights[:, None], y[3:] * root_weights)[0]
    # The first three rows have imputed lags, which bias the fit unless they are forgotten.
    tolerance = {"atol": 1e-7} if forgetting < 1 else {"atol": 0.01, "rtol": 0.01}
    assert_allclose([model.intercept, *model.coefficients], solution, **tolerance)


@pytest.mark.parametrize(
    ("create_model", "message"),
    [
        (lambda: ctrs.ContextTree((1, 1)), "bounds"),
        (lambda: ctrs.ContextTree((0, np.nan)), "bounds"),
        (lambda: ctrs.ContextTree(5), "bounds"),
        (lambda: ctrs.ContextTree((0, 1), depth=33), "depth"),
        (lambda: ctrs.ContextTree((0, 1), depth=-1), "depth"),
        (lambda: ctrs.ContextTree((0, 1), order=10**9), "order"),
        (lambda: ctrs.ContextTree((0, 1), context=0), "context"),
        (lambda: ctrs.ContextTree((0, 1), ridge=0), "ridge"),
        (lambda: ctrs.ContextTree((0, 1), learning_rate="fast"), "learning_rate"),
        (lambda: ctrs.ContextTree((0, 1), learning_rate=-1), "learning_rate"),
        (lambda: ctrs.ContextTree((0, 1), combine="median"), "combine"),
        (lambda: ctrs.RLS(order=257), "order"),
        (lambda: ctrs.RLS(forgetting=1.1), "forgetting"),
        (lambda: ctrs.RLS().update(0, np.zeros(65)), "limit is 64"),
    ],
)
def test_invalid_settings_are_rejected(create_model, message):
    with pytest.raises((TypeError, ValueError), match=message):
        create_model()


def test_duffing_experiment_reports_expected_errors_and_failed_claims():
    table, figure, findings = duffing.run(runs=6)
    final = table.set_index("predictor")["MSE after 10,000"]
    assert_allclose(final[["alg", "clean alg", "RLS"]], [0.0206, 0.0206, 0.183], rtol=0.1)
    assert any(line.startswith("Does not hold: alg beats NRLS over the whole") for line in findings)
    assert len(figure.axes) == 3


def test_first_prediction_imports_only_numpy():
    script = (
        "import sys, numpy; before = set(sys.modules); import ctrs; ctrs.Forecaster().run([1, 2]);"
        "print(*{name.split('.')[0] for name in set(sys.modules) - before})"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert set(loaded) - sys.stdlib_module_names <= {"ctrs", "numpy"}
