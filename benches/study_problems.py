"""Exploration and minimization problems on the unit cube, for the study benchmarks."""

from functools import partial
from typing import NamedTuple

import numpy as np

from benches.problems import PROBLEMS, Problem
from ctrs._core.validation import Array

COSTS = (1, 10)
EXPLORATION_PROBLEMS = ("forrester", "currin", "park", "borehole")
SEEDS = range(5)


def compute_budget(problem: Problem) -> int:
    return 40 * (problem.input_count + 2)


def generate_space_filling_design(problem: Problem, seed: int) -> list[tuple[Array, Array]]:
    """Generate one Latin hypercube per level, each costing half of the budget."""
    low_count, high_count = (compute_budget(problem) // 2 // cost for cost in COSTS)
    return problem.generate_design(seed, (low_count, high_count))


def compute_relative_rmse(predicted: Array, y_true: Array) -> float:
    return float(np.sqrt(np.mean((predicted.ravel() - y_true) ** 2)) / y_true.std())


class MinimizationProblem(NamedTuple):
    """A problem to minimize, with the range of its high-fidelity level."""

    problem: Problem
    minimum: float
    maximum: float
    # Number of high-fidelity evaluations after which a search counts as failed.
    max_evaluations: int
    seed_count: int

    @property
    def target(self) -> float:
        return self.minimum + 0.01 * (self.maximum - self.minimum)


def evaluate_branin(X: Array, bias: float = 0.0) -> Array:
    a, b = 15 * X[:, 0] - 5, 15 * X[:, 1]
    residual = b - (5.1 / (4 * np.pi**2) - 0.01 * bias) * a**2 + (5 / np.pi - 0.1 * bias) * a - 6
    return residual**2 + 10 * (1 - 1 / (8 * np.pi) - 0.05 * bias) * np.cos(a) + 10


_EXPONENTS = [
    [10, 3, 17, 3.5, 1.7, 8],
    [0.05, 10, 17, 0.1, 8, 14],
    [3, 3.5, 1.7, 10, 17, 8],
    [17, 8, 0.05, 10, 0.1, 14],
]
_CENTRES = 1e-4 * np.array(
    [
        [1312, 1696, 5569, 124, 8283, 5886],
        [2329, 4135, 8307, 3736, 1004, 9991],
        [2348, 1451, 3522, 2883, 3047, 6650],
        [4047, 8828, 8732, 5743, 1091, 381],
    ]
)


def evaluate_hartmann6(X: Array, bias: float = 0.0) -> Array:
    """With `bias` of 1 or more, the global minimum moves to a different basin."""
    amplitudes = np.array([1, 1.2, 3, 3.2]) + bias * np.array([0.01, -0.01, -0.1, 0.1])
    return -np.exp(-(_EXPONENTS * (X[:, None] - _CENTRES) ** 2).sum(axis=2)) @ amplitudes


MINIMIZATION_PROBLEMS = {
    "forrester": MinimizationProblem(PROBLEMS["forrester"], -6.02074, 15.8297, 30, 21),
    "branin": MinimizationProblem(
        Problem(2, partial(evaluate_branin, bias=1), evaluate_branin), 0.397887, 308.129, 40, 21
    ),
    "hartmann6": MinimizationProblem(
        Problem(6, partial(evaluate_hartmann6, bias=3), evaluate_hartmann6), -3.32237, 0, 80, 3
    ),
}
