"""Failure probabilities: the accuracy of `Contour` studies, and interval coverage."""

from collections.abc import Iterator

import numpy as np
from scipy import stats

import ctrs
from benches.harness import Case
from benches.reliability_problems import PROBLEMS, Problem

COSTS = (0.1, 1)
# The problem, the budget, the number of levels and the number of seeds.
STUDIES = [
    ("four-branch", 40, 1, 20),
    ("multimodal", 15, 2, 5),
    ("multimodal", 15, 1, 5),
    ("multimodal", 30, 1, 5),
    ("oscillator", 12, 2, 5),
    ("oscillator", 12, 1, 5),
    ("oscillator", 24, 1, 5),
]
COVERAGE_PROBLEM_COUNT = 36


def run_study(problem: Problem, budget: float, level_count: int, seed: int) -> ctrs.Propagation:
    functions = [problem.compute_low_fidelity_margin, problem.compute_margin][-level_count:]
    study = ctrs.Study(
        problem.bounds, COSTS[-level_count:], budget, goal=ctrs.Contour(0), seed=seed
    )
    study.run([lambda x, function=function: function(x[None]).item() for function in functions])
    return ctrs.propagate(study.model_, problem.distributions, limits=(0, None))


def contains_truth(result: ctrs.Propagation, expected: float) -> bool:
    lower, upper = result.failure_probability_interval
    return lower <= expected <= upper


def measure_study(name: str, budget: float, level_count: int, seed_count: int) -> dict[str, object]:
    problem = PROBLEMS[name]
    expected = problem.failure_probability
    results = [run_study(problem, budget, level_count, seed) for seed in range(seed_count)]
    errors = [abs(result.failure_probability / expected - 1) for result in results]
    return {
        "Problem": name,
        "Probability": expected,
        "Levels": level_count,
        "Budget": budget,
        "Median error": np.median(errors),
        "Worst error": max(errors),
        "Covered": f"{sum(contains_truth(result, expected) for result in results)} of {seed_count}",
    }


def measure_coverage(seed: int) -> tuple[bool, bool, float, float]:
    """Propagate through a generated problem whose failure probability has a closed form.

    The output is a random increasing function of one direction in standard normal space, or of the
    length of its projection onto a plane. Every third design spans only ±3 stds.
    """
    rng = np.random.default_rng(seed)
    dimensions, expected = int(rng.integers(2, 6)), 10 ** rng.uniform(-6, -1)
    is_radial, is_narrow = seed % 2, seed % 3 == 0
    axes = stats.ortho_group.rvs(dimensions, random_state=rng)[:, :2]
    knot, kink, amplitude, frequency = rng.uniform([0, -0.7, 0, 0.5], [5, 2, 0.25, 2])

    def compute_response(t):
        ripple = amplitude * np.sin(frequency * t) / frequency
        return t + ripple + kink * np.logaddexp(0, 3 * (t - knot)) / 3

    U = stats.qmc.LatinHypercube(dimensions, rng=rng).random(dimensions * int(rng.integers(8, 21)))
    X = (2 * U - 1) * (3 if is_narrow else 6)
    y = compute_response(np.linalg.norm(X @ axes, axis=1) if is_radial else X @ axes[:, 0])
    limit = compute_response((stats.rayleigh if is_radial else stats.norm).isf(expected))
    model = ctrs.Kriging().fit(X, y)
    result = ctrs.propagate(model, [stats.norm()] * dimensions, (None, limit))
    lower, upper = result.failure_probability_interval
    return is_narrow, contains_truth(result, expected), lower / expected, upper / expected


def generate_coverage_rows() -> Iterator[dict[str, object]]:
    results = np.array([measure_coverage(seed) for seed in range(COVERAGE_PROBLEM_COUNT)])
    for label, is_narrow in (("±6 stds", False), ("±3 stds", True)):
        _, is_covered, lower, upper = results[results[:, 0] == is_narrow].T
        yield {
            "Design": label,
            "Covered": f"{is_covered.sum():.0f} of {len(is_covered)}",
            "Median lower / truth": np.median(lower),
            "Median upper / truth": np.median(upper),
            "Smallest upper / truth": upper.min(),
            "Largest lower / truth": lower.max(),
        }


def generate_accuracy_rows() -> Iterator[dict[str, object]]:
    yield from (measure_study(*arguments) for arguments in STUDIES)
    yield from generate_coverage_rows()


def generate_speed_cases() -> Iterator[Case]:
    problem = PROBLEMS["oscillator"]
    X = stats.qmc.scale(stats.qmc.LatinHypercube(6, rng=0).random(60), *problem.bounds.T)
    model, size = ctrs.Kriging().fit(X, problem.compute_margin(X)), "60 samples, 6 inputs"
    yield Case("cross_validate", "array", size, lambda: ctrs.cross_validate(model))
    yield Case(
        "propagate",
        "array",
        size,
        lambda: ctrs.propagate(model, problem.distributions, (-0.6, None)),
    )
