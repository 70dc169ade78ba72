"""SMT on the study benchmarks. It is slow, so `python -m benches.study_peers` records results."""

import contextlib
import json
import warnings
from pathlib import Path

import numpy as np

from benches.problems import PROBLEMS, Problem
from benches.study_problems import (
    COSTS,
    EXPLORATION_PROBLEMS,
    MINIMIZATION_PROBLEMS,
    SEEDS,
    MinimizationProblem,
    compute_relative_rmse,
    generate_space_filling_design,
)
from ctrs._core.validation import Array

RESULTS_PATH = Path(__file__).with_suffix(".json")


class _TargetReached(Exception):
    """Raised to stop a search, because EGO has no early-stopping option."""


def compute_mfk_error(problem: Problem, seed: int) -> float:
    from smt.applications import MFK

    low_fidelity, high_fidelity = generate_space_filling_design(problem, seed)
    model = MFK(theta0=[1.0] * problem.input_count, print_global=False, seed=seed)
    model.set_training_values(*low_fidelity, name=0)
    model.set_training_values(*high_fidelity)
    model.train()
    X, y_true = problem.generate_test_set()
    return compute_relative_rmse(model.predict_values(X), y_true)


def create_ego(input_count: int, seed: int, **options: object):
    from smt.applications import EGO
    from smt.design_space import DesignSpace
    from smt.surrogate_models import KRG

    space = DesignSpace(np.tile([0.0, 1.0], (input_count, 1)))
    return EGO(surrogate=KRG(design_space=space, print_global=False), seed=seed, **options)


def measure_ego_cost(task: MinimizationProblem, seed: int) -> float:
    """Start from 2d + 1 initial samples. Count the cost only until the target is reached."""
    results: list[float] = []

    def evaluate_objective(X: Array) -> Array:
        y = task.problem.high_fidelity(X)
        for value in y:
            results.append(value)
            if value <= task.target:
                raise _TargetReached
        return y[:, None]

    initial_count = 2 * task.problem.input_count + 1
    search = create_ego(
        task.problem.input_count,
        seed,
        n_doe=initial_count,
        n_iter=task.max_evaluations - initial_count,
    )
    with contextlib.suppress(_TargetReached):
        search.optimize(evaluate_objective)
    return COSTS[-1] * len(results) if min(results) <= task.target else np.inf


def record_results() -> None:
    import smt

    warnings.simplefilter("ignore")
    results = {"smt": smt.__version__, "mfk": {}, "ego": {}}
    jobs = [
        ("mfk", name, compute_mfk_error, PROBLEMS[name], SEEDS) for name in EXPLORATION_PROBLEMS
    ]
    jobs += [
        ("ego", name, measure_ego_cost, task, range(task.seed_count))
        for name, task in MINIMIZATION_PROBLEMS.items()
    ]
    for peer, name, score, problem, seeds in jobs:
        for seed in seeds:
            results[peer].setdefault(name, []).append(float(f"{score(problem, seed):.4g}"))
            RESULTS_PATH.write_text(json.dumps(results) + "\n")


if __name__ == "__main__":
    record_results()
